"""The errors and the priors of a problem, as far as they have been learnt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian, factors_of, with_factors
from geobayes.inference.approximation_error import ModelPair
from geobayes.inference.error_budget import ErrorBudget
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.laplace import Laplace
from geobayes.model import Model
from geobayes.model_error.linearised import linearised_error, tilted
from geobayes.model_error.points import rms
from geobayes.model_error.unknowns import Learnt, Unknowns
from geobayes.parallel.groups import Groups
from geobayes.partial_models import PartialModel
from geobayes.posterior import Posterior

SET_ASIDE = 1e4  # a reading is set aside by an sd this many times the spread of the readings


@dataclass(frozen=True)
class Errors:
    """All that is known of a problem's errors and priors, at one stage of the learning.

    Attributes:
        problem: As the case states it. Its noise is not used.
        outputs: Its model, with all further outputs after the data.
        unknowns: What is to be learnt.
        learnt: What has been.
        left_out: The readings that are not to be seen.
        stated: The errors of the quantities that are uncertain but not inferred. Its measurement
            noise is not used.
        noise_inflation: The factor on the noise's variance that too few samples of those call for.
        signal: At each output, in the last fit.
        of_mesh: The mesh's error at each output.
        mesh_doubt: The sd of that, as a share of it.
        slopes: For each part whose plain MAP would be biased: see `linearised`.
        held: All the accurate model's parameters, once such parts are held.
        fit: The last rough one, from whose mean the next search starts.
    """

    problem: Posterior
    outputs: Model
    unknowns: Unknowns
    learnt: Learnt
    left_out: Mask
    stated: ErrorBudget
    signal: Array
    of_mesh: Array
    noise_inflation: float = 1.0
    mesh_doubt: float = 0.0
    slopes: Mapping[str, float] = field(default_factory=dict)
    held: Array | None = None
    fit: Laplace | None = None

    @classmethod
    def of(
        cls, problem: Posterior, outputs: Model, unknowns: Unknowns, left_out: Mask | None = None
    ) -> Errors:
        nobody, zeros = np.zeros(len(problem.data), bool), np.zeros(len(unknowns.points))
        if left_out is not None:  # so that no trace of them is left
            data = np.where(left_out, np.median(problem.data[~left_out]), problem.data)
            problem = replace(problem, data=data)
        learnt = Learnt(nobody, 1.0, unknowns.noise.length, unknowns.noise.time)
        stated = ErrorBudget.of_noise(problem.noise, len(zeros))
        left_out = nobody if left_out is None else left_out
        return cls(problem, outputs, unknowns, learnt, left_out, stated, zeros, zeros)

    @property
    def used(self) -> Mask:
        return ~(self.left_out | self.learnt.outliers)

    @property
    def noise_sd(self) -> Array:
        """Of a new reading at each output, apart from the errors that it shares with others."""
        return self.learnt.scale * self.unknowns.noise.sd

    def measurement(self, sd: Array | None = None) -> Gaussian:
        """The noise of the readings. Those that are not used count for nothing in it."""
        data, used = self.problem.data, self.used
        sd = (self.noise_sd if sd is None else sd)[: len(data)]
        sd = np.where(used, sd, SET_ASIDE * (np.ptp(data) + sd))
        return self.unknowns.points[: len(data)].noise(
            sd, self.learnt.length, self.learnt.time, ~used
        )

    @cached_property
    def discrepancy(self) -> tuple[Array, Array]:
        """Its patterns over the outputs, and the variance of each that they leave out."""
        if (discrepancy := self.learnt.discrepancy) is None:
            return np.zeros((0, len(self.signal))), np.zeros(len(self.signal))
        signal = self.signal
        patterns, left = discrepancy.patterns(self.unknowns.points, signal, self.measurement().sd())
        for link in self.unknowns.links:
            source, target = signal[link.source], signal[link.target]
            factor = link.sign * (
                (source / target) ** link.power if source and target else not link.power
            )
            patterns[:, link.target] += factor * patterns[:, link.source]
            left[link.target] += factor**2 * left[link.source]
        return patterns, left

    @property
    def own_sd(self) -> Array:
        """As `noise_sd`, with the little of the other errors that is counted as noise."""
        return np.sqrt(self.noise_inflation * self.noise_sd**2 + self.discrepancy[1])

    @cached_property
    def unstated(self) -> ErrorBudget:
        """The noise, the discrepancy and the mesh's error."""
        doubt = self.mesh_doubt * self.of_mesh[None][: int(self.mesh_doubt > 0)]
        patterns = np.vstack([self.discrepancy[0], doubt])
        return ErrorBudget(self.measurement(self.own_sd), self.of_mesh, patterns)

    @cached_property
    def budget(self) -> ErrorBudget:
        return self.unstated.plus(self.stated.mean, self.stated.patterns)

    @cached_property
    def estimated_priors(self) -> list[Gaussian]:
        learnt = self.learnt.priors
        return [p.build(*learnt[p.name]) for p in self.unknowns.priors if p.name in learnt]

    @cached_property
    def prior(self) -> Gaussian:
        prior = with_factors(self.problem.prior, self.estimated_priors)
        factors = factors_of(prior)
        return with_factors(prior, [tilted(factors[n], slope) for n, slope in self.slopes.items()])

    @property
    def posterior(self) -> Posterior:
        return replace(self.problem, prior=self.prior, noise=self.budget.noise)

    @property
    def stated_sigma(self) -> Array:
        """Of each reading; NaN if it is to be estimated."""
        noise, count = self.unknowns.noise, len(self.used)
        return np.full(count, np.nan) if "sd" in noise.estimated else noise.sd[:count]

    @property
    def observed_signal(self) -> float:
        """The RMS of the signal in the readings that are used."""
        points = self.unknowns.points[: len(self.used)][self.used]
        return rms(points.signal(self.problem.data[self.used]))

    def with_samples(self, error: ApproximationError) -> Errors:
        return replace(self, stated=error.budget(), noise_inflation=error.noise_inflation)

    def with_noise(self, noise: Gaussian) -> Errors:
        """With the size of this estimate of the noise."""
        ratios = (noise.sd() / self.unknowns.noise.sd[: len(self.used)])[self.used]
        return replace(self, learnt=replace(self.learnt, scale=float(ratios.min())))

    def fitting_all(self, pair: ModelPair) -> Errors:
        """With the quantities that are left to model error fitted too."""
        model, names = PartialModel(pair.accurate, len(self.used)), pair.accurate.layout.columns
        return replace(
            self,
            problem=replace(self.problem, model=model, prior=pair.joint_prior),
            outputs=pair.accurate,
            slopes={
                **self.slopes,
                **{n: 0.0 for n in names if n not in pair.simple.layout.columns},
            },
        )

    def holding(self, pair: ModelPair, prior: Gaussian, groups: Groups) -> tuple[Errors, ModelPair]:
        """With those held at the last fit, and their effect in the noise. `prior` is the others'.

        Also returns the pair, with the joint prior that the fit had.
        """
        assert self.fit is not None
        pair, point = replace(pair, joint_prior=self.prior), self.fit.law.mean
        of_data, outputs = (
            PartialModel(pair.accurate, size, prior.layout, point)
            for size in (len(self.used), len(self.signal))
        )
        errors = replace(
            self,
            problem=replace(self.problem, model=of_data, prior=prior),
            outputs=outputs,
            stated=self.stated.plus(*linearised_error(pair, len(self.used), point, groups)),
            slopes={n: slope for n, slope in self.slopes.items() if n in prior.layout.columns},
            held=point,
            fit=replace(self.fit, law=prior.centred_at(pair.inferred(point))),
        )
        return errors, pair

    def weighted(self, fitted: Array) -> Array:
        """The whole noise's precision, times the readings less these `fitted` data."""
        noise = self.budget.noise
        return noise.precision((self.problem.data - noise.mean - fitted)[None])[0]

    def expected(self, patterns: Array, fitted: Array) -> Array:
        """What the error with some of the `patterns` is expected to be, at the readings."""
        rows = patterns[:, : len(fitted)]
        return self.weighted(fitted) @ rows.T @ rows
