"""Bayesian approximation error (BAE): what a simpler model leaves out joins the noise.

The error is e = accurate(m, a) - simple(m), where m is inferred, and a is uncertain but not
inferred (Kaipio and Somersalo 2007; Babaniyi et al. 2021). Those authors draw m from its prior. But
the error's size depends on m, of which the data soon say much, so by default later samples draw m
from the posterior so far.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.errors import InputError, SolveError
from geobayes.gaussian import Gaussian, factors_of
from geobayes.inference.error_covariance import ApproximationError, add_errors
from geobayes.inference.laplace import Laplace, laplace
from geobayes.inference.noise_size import estimate_noise
from geobayes.model import Linearization, Model
from geobayes.parallel.checkpoint import Vectors
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.partial_models import resized
from geobayes.posterior import Posterior

type Method = Literal["posterior", "prior"]

# Failures fall on extreme draws, so leaving out many of them would understate the error.
MAX_FAILED_SHARE = 0.02
# The shares of the samples in the pilot rounds, which only serve to locate the posterior.
PILOT_SHARES = (0.15, 0.15)
MIN_PILOT_SIZE = 10  # samples; a covariance from fewer is too rough to locate anything
# Past this, a large residual is a fault for the checks to report, and not a tail to allow for.
MAX_WIDENING = 3.0


@dataclass(frozen=True)
class ModelPair:
    """A simple model to invert with, and an accurate one that shows what it leaves out.

    Both give the data first. Any further outputs, such as predictions, get their errors too.

    Attributes:
        simple: A model of the inferred parameters m.
        accurate: A model of m and of further parameters a, with the same outputs.
        joint_prior: The prior of m and a, on the accurate model's layout.
    """

    simple: Model
    accurate: Model
    joint_prior: Gaussian

    def __post_init__(self) -> None:
        layout = self.joint_prior.layout
        if not (
            self.accurate.layout.matches(layout)
            and set(self.simple.layout.parts) <= set(layout.parts)
        ):
            raise InputError(
                f"The accurate model takes {self.accurate.layout}, and the joint prior is on "
                f"{layout}. They must match, and include the inferred {self.simple.layout}."
            )

    def inferred(self, joint: Array) -> Array:
        """Returns the parts m of `joint`, which holds the accurate model's parameters."""
        return self.simple.layout.join(self.joint_prior.layout.split(joint))

    def with_inferred(self, joint: Array, inferred: Array) -> Array:
        """Returns `joint`, with its parts m replaced by `inferred`."""
        layout = self.joint_prior.layout
        return layout.join(layout.split(joint) | self.simple.layout.split(inferred))

    def errors(self, joint: Array) -> Array:
        """Returns accurate less simple outputs for each row of `joint`; NaN where a solve fails."""
        try:
            # In this order, a simple model that condenses itself frees its factor first.
            return -self.simple(self.inferred(joint)) + self.accurate(joint)
        except SolveError:
            if len(joint) == 1:
                return np.full((1, self.simple.data_size), np.nan)
            return np.vstack([self.errors(row[None]) for row in joint])


def approximation_error(
    posterior: Posterior,
    accurate: Model,
    joint_prior: Gaussian,
    groups: Groups | None = None,
    *,
    samples: int,
    stream: Stream,
    method: Method = "posterior",
) -> ApproximationError:
    """Samples the error of the posterior's model, and adds it to the noise (Babaniyi et al. 2021).

    Args:
        posterior: The problem, with the simple model and the measurement noise alone.
        accurate: A model with the same outputs. It takes the simple model's parameters, and further
            ones that are uncertain but not inferred.
        joint_prior: The prior of all the accurate model's parameters.
        groups: They share the samples.
        samples: The number of draws, at least 2. Each costs a solve of both models.
        stream: For the draws.
        method: Where the inferred parameters are drawn. "prior" draws them from their prior.
            "posterior" spends 30 % of the samples on locating the posterior, and draws the rest
            there; with under 64 samples it is "prior".

    Returns:
        An `ApproximationError`. Invert with its `noise`.

    Raises:
        SolveError: If over 2 % of a round's samples have no solution.
    """
    groups = groups or Groups.single(joint_prior.layout.comm)
    pair = ModelPair(posterior.model, accurate, joint_prior)
    sampler = ErrorSampler(pair, groups, samples, stream, method)
    return next(sampler.errors_for([posterior], groups))


@dataclass
class _Trial:
    """One set of data, with its latest error samples."""

    posterior: Posterior
    first_noise: Gaussian
    samples: Array
    failed: list[int]
    start: Array | None = None

    def fit(self, error: ApproximationError, groups: Groups) -> Laplace:
        with_error = replace(self.posterior, noise=error.noise)
        rough = laplace(with_error, groups, start=self.start, tolerance=1e-2)
        self.start = rough.law.mean
        return rough


class ErrorSampler:
    """Draws the first round, from the prior, when it is made. Many data sets can share it."""

    def __init__(
        self, pair: ModelPair, groups: Groups, samples: int, stream: Stream, method: Method
    ) -> None:
        if samples < 2:
            raise InputError("A covariance needs at least 2 samples.")
        self.pair = pair
        self._stream = stream.child("approximation error")
        pilot_sizes = [round(share * samples) for share in PILOT_SHARES]
        if method == "prior" or min(pilot_sizes) < MIN_PILOT_SIZE:
            pilot_sizes = []
        cuts = np.cumsum([0, *pilot_sizes, samples - sum(pilot_sizes)]).tolist()
        self._rounds = [range(first, stop) for first, stop in itertools.pairwise(cuts)]
        (self._first,) = self._sample(groups, self._rounds[0], [None], [None])

    def first_error(self, noise: Gaussian) -> ApproximationError:
        """From the first round alone."""
        return add_errors(noise, *self._first)

    def draws(self, error: ApproximationError, name: str) -> Array:
        """The whole values of one part of a, in each of the samples that `error` holds."""
        law = factors_of(self.pair.joint_prior)[name]
        solved = [number for number in self._rounds[-1] if number not in error.failed]
        return law.layout.gather(law.draw(self._stream.child(name), solved))

    def errors_for(
        self, posteriors: Sequence[Posterior], groups: Groups, *, unknown_noise: bool = False
    ) -> Iterator[ApproximationError]:
        """With `unknown_noise`, the size of each posterior's noise is estimated along the way."""
        trials = [_Trial(posterior, posterior.noise, *self._first) for posterior in posteriors]

        def error_of(trial: _Trial) -> ApproximationError:
            if unknown_noise:
                noise = estimate_noise(
                    trial.posterior,
                    groups,
                    self._stream,
                    errors=trial.samples,
                    start=trial.start,
                    first_guess=trial.first_noise,
                )
                trial.posterior = replace(trial.posterior, noise=noise)
            return add_errors(trial.posterior.noise, trial.samples, trial.failed)

        for members in self._rounds[1:]:
            laws, controls = [], []
            for trial in trials:
                error = error_of(trial)
                fit = trial.fit(error, groups)
                laws.append(fit.law)
                is_last = members is self._rounds[-1]
                controls.append(
                    self._controls(groups, fit, error, len(members)) if is_last else None
                )
            found = self._sample(groups, members, laws, controls)
            for trial, (samples, failed) in zip(trials, found, strict=True):
                trial.samples, trial.failed = samples, trial.failed + failed

        for trial in trials:
            error = error_of(trial)
            if len(self._rounds) > 1:
                # Model errors have heavy tails, and a large one shows in the residual.
                fitted = trial.fit(error, groups).fitted
                residual = replace(trial.posterior, noise=error.noise).residual(fitted)
                widening = float(np.clip((1 + error.excess(residual)) / 2, 1.0, MAX_WIDENING))
                error = add_errors(trial.posterior.noise, trial.samples, trial.failed, widening)
            yield error

    def _controls(
        self, groups: Groups, fit: Laplace, error: ApproximationError, samples: int
    ) -> Array | None:
        if not self.pair.accurate.has_adjoint:
            return None
        # They are always saved: found again, their signs could differ from the saved samples'.
        record, layout = groups.checkpoint.record("controls"), self.pair.joint_prior.layout
        if saved := record.load(groups, rows=layout):
            return saved["rows"]
        leading = error.patterns[: min(samples // 8, 100)]  # 8 samples to fit each slope
        point = self.pair.with_inferred(self.pair.joint_prior.mean, fit.law.mean)
        linearization = groups.attempt(lambda: self.pair.accurate.linearize(point))
        rows = groups.agree(linear_controls(self.pair, linearization, leading))
        record.save(groups, {"rows": Vectors(layout, rows)})
        return rows

    def _sample(
        self,
        groups: Groups,
        members: range,
        laws: Sequence[Gaussian | None],
        controls: Sequence[Array | None],
    ) -> list[tuple[Array, list[int]]]:
        """For each law of m: the errors of the samples that were solved, and the others' numbers.

        The laws share each draw of a, which lets a model solve for all of them at once.
        """
        pair, layout, width = self.pair, self.pair.joint_prior.layout, self.pair.simple.data_size

        def work(tasks: range) -> Array:
            numbers = members[tasks.start : tasks.stop]
            joint = pair.joint_prior.draw(self._stream, numbers)
            blocks = [
                joint
                if law is None
                else pair.with_inferred(joint, law.draw(self._stream.child("m"), numbers))
                for law in laws
            ]
            errors = np.array([pair.errors(block) for block in np.stack(blocks, axis=1)])
            scores = [
                layout.inner(joint - pair.joint_prior.mean, rows)
                for rows in controls
                if rows is not None
            ]
            return np.hstack([errors.reshape(len(numbers), -1), *scores])

        # A large model is saved, and can be stopped, after every sample.
        batch = 32 if len(laws) > 1 else 4 if layout.size < 2000 else 1
        record = groups.checkpoint.record("errors")
        table = groups.deal(len(members), work, batch=batch, title="Model error", record=record)
        widths = [width] * len(laws) + [0 if rows is None else len(rows) for rows in controls]
        pieces = np.split(table, np.cumsum(widths)[:-1], axis=1)
        found = []
        for errors, scores in zip(pieces[: len(laws)], pieces[len(laws) :], strict=True):
            solved = np.isfinite(errors).all(axis=1)
            failed = np.array(members)[~solved].tolist()
            if len(failed) > max(MAX_FAILED_SHARE * len(members), len(self._rounds) > 1):
                raise SolveError(
                    f"The model has no solution for {len(failed)} of {len(members)} error samples "
                    f"(the first is number {failed[0]}). Narrow the priors to values that are "
                    "physically possible."
                )
            found.append((match_moments(errors[solved], scores[solved]), failed))
        return found


def linear_controls(pair: ModelPair, linearization: Linearization, weights: Array) -> Array:
    """Rows g such that the scores g . (a - its mean) are independent and standard normal.

    They span the accurate model's `linearization` in a, as the rows `weights` read it.
    """
    rows = linearization.vjp(resized(weights, pair.accurate.data_size))
    rows = pair.with_inferred(rows, np.zeros((len(rows), pair.simple.layout.local_size)))
    return standardised(rows, pair.joint_prior)


def standardised(rows: Array, prior: Gaussian) -> Array:
    """Rows that span the same, and whose scores under the `prior` are independent, of sd 1."""
    if len(rows) == 0:
        return rows
    variances, axes = linalg.eigh(prior.layout.inner(rows, prior.covariance(rows)))
    kept = variances > 1e-8 * max(variances[-1], 1e-300)
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ rows


def match_moments(errors: Array, scores: Array) -> Array:
    """A control variate: the errors as they would be if the scores had their exact moments."""
    if scores.shape[1] == 0:
        return errors
    centred = scores - scores.mean(axis=0)
    left, singular, right = linalg.svd(centred, full_matrices=False)
    slopes = right.T @ (left.T @ errors / singular[:, None])
    return errors + (np.sqrt(len(scores) - 1) * left @ right - scores) @ slopes
