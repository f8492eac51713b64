"""Fitting and learning in turn: each fit shows the errors, and they change the next fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian, LowRankUpdate, factors_of, with_factors
from geobayes.inference.error_budget import ErrorBudget
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.hessian import BLOCK
from geobayes.inference.laplace import MAX_ITERATIONS, Laplace, Solver, laplace
from geobayes.model import Linearization, Model
from geobayes.model_error.bins import Bins
from geobayes.model_error.hyperparameters import Linearised, learn_hyperparameters
from geobayes.model_error.outliers import find_outliers
from geobayes.model_error.points import rms
from geobayes.model_error.unknowns import Learnt, Unknowns
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior

MAX_ROUNDS = 6
# A round's fit only has to show the residuals. One to errors that are far too small would crawl.
ROUGH_TOLERANCE, ROUGH_STEPS = 0.1, 10
SETTLED = 0.1  # the relative change of every sd and range under which no further round is needed
WEAK = 1e-3  # an eigenvalue of a direction that the data cannot tell from the prior
SET_ASIDE = 1e4  # a reading is set aside by an sd this many times the spread of the readings

# From the parameters and the outputs to the mesh's error in those, and the share that is doubted.
type MeshError = Callable[[Array, Array], tuple[Array, float]]


@dataclass(frozen=True)
class Errors:
    """All that is known of a problem's errors and priors, at one stage of the learning.

    Attributes:
        problem: As the case states it. Its noise is not used.
        unknowns: What is to be learnt.
        learnt: What has been.
        left_out: The readings that are not to be seen.
        stated: The errors of the quantities that are uncertain but not inferred. Its measurement
            noise is not used.
        noise_inflation: The factor on the noise's variance that too few samples of those call for.
        signal: At each output, in the last fit.
        of_mesh: The mesh's error at each output.
        mesh_doubt: The sd of that, as a share of it.
        fit: The last rough one.
    """

    problem: Posterior
    unknowns: Unknowns
    learnt: Learnt
    left_out: Mask
    stated: ErrorBudget
    signal: Array
    of_mesh: Array
    noise_inflation: float = 1.0
    mesh_doubt: float = 0.0
    fit: Laplace | None = None

    @classmethod
    def of(cls, problem: Posterior, unknowns: Unknowns, left_out: Mask | None = None) -> Errors:
        nobody, zeros = np.zeros(len(problem.data), bool), np.zeros(len(unknowns.points))
        if left_out is not None:  # so that no trace of them is left
            data = np.where(left_out, np.median(problem.data[~left_out]), problem.data)
            problem = replace(problem, data=data)
        learnt = Learnt(nobody, 1.0, unknowns.noise.length, unknowns.noise.time)
        stated = ErrorBudget.of_noise(problem.noise, len(zeros))
        left_out = nobody if left_out is None else left_out
        return cls(problem, unknowns, learnt, left_out, stated, zeros, zeros)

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
        return discrepancy.patterns(self.unknowns.points, self.signal, self.measurement().sd())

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

    @property
    def prior(self) -> Gaussian:
        return with_factors(self.problem.prior, self.estimated_priors)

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

    def is_near(self, other: Errors) -> bool:
        """Whether a fit with the one would do for the other."""

        def sizes(errors: Errors) -> Array:
            learnt = errors.learnt
            numbers = [learnt.scale, learnt.length or 1.0, learnt.time or 1.0]
            numbers += [number for pair in learnt.priors.values() for number in pair]
            if learnt.discrepancy:
                numbers.append(rms(learnt.discrepancy.sd(errors.unknowns.points, errors.signal)))
            return np.log(numbers)

        ours, theirs, count = sizes(self), sizes(other), len(self.used)
        shift = ((self.of_mesh - other.of_mesh) / self.noise_sd)[:count][self.used]
        return (
            np.array_equal(self.used, other.used)
            and len(ours) == len(theirs)
            and np.abs(ours - theirs).max() < SETTLED
            # Beside the rest of the error of the mesh, which is counted, or beside the noise.
            and rms(shift)
            < max(0.5, self.mesh_doubt / 2 * rms(self.of_mesh[:count] / self.noise_sd[:count]))
        )


def learn(
    errors: Errors,
    outputs: Model,
    groups: Groups,
    mesh_error: MeshError | None = None,
    *,
    solver: Solver | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Errors:
    """The errors as a settled fit shows them. `outputs` gives the data, and all further outputs."""
    unknowns = errors.unknowns
    if not (mesh_error or unknowns.is_learning):
        return errors
    for _ in range(MAX_ROUNDS):
        earlier = errors.fit
        steps = min(ROUGH_STEPS, max_iterations - (earlier.iterations if earlier else 0))
        fit = laplace(
            errors.posterior,
            groups,
            solver=solver,
            start=earlier.law.mean if earlier else None,
            tolerance=ROUGH_TOLERANCE,
            max_iterations=steps,
        )
        previous, errors = errors, _after(errors, fit, outputs, groups, mesh_error)
        errors = replace(errors, fit=fit.after(earlier))
        if groups.agree(errors.is_near(previous)) and (fit.converged or steps < ROUGH_STEPS):
            break
    return errors


def _after(
    errors: Errors, fit: Laplace, outputs: Model, groups: Groups, mesh_error: MeshError | None
) -> Errors:
    """What one fit shows."""
    unknowns, prior, data = errors.unknowns, errors.prior, errors.problem.data
    law, count = fit.law, len(data)
    linearization = groups.attempt(lambda: outputs.linearize(law.mean))
    values = groups.agree(linearization.value)
    if mesh_error:
        of_mesh, doubt = groups.agree(groups.attempt(lambda: mesh_error(law.mean, values)))
        errors = replace(errors, of_mesh=of_mesh, mesh_doubt=doubt)
    values = values + errors.of_mesh + errors.stated.mean
    errors = replace(errors, signal=unknowns.points.signal(values))
    if not unknowns.is_learning:
        return errors

    # J C J' is responses' responses, as far as the data can tell.
    assert isinstance(law, LowRankUpdate)
    seen = fit.eigenvalues > WEAK
    responses = _responses(
        linearization, np.vstack([law.mean - prior.mean, law.directions[seen]]), groups
    )
    residual = data - values[:count]
    anomaly, responses = residual + responses[0, :count], responses[1:, :count]
    of_errors = np.vstack([errors.stated.patterns, errors.mesh_doubt * errors.of_mesh])[:, :count]
    points, learnt = unknowns.points[:count], errors.learnt

    if unknowns.outliers:
        patterns = np.vstack([responses, of_errors, errors.discrepancy[0][:, :count]])
        sd, is_known = errors.own_sd[:count], "sd" not in unknowns.noise.estimated
        if is_known:  # outliers that are still unfound may have raised the scale
            sd = np.sqrt(unknowns.noise.sd**2 + errors.discrepancy[1])[:count]
        found = find_outliers(points, anomaly, patterns, sd, ~errors.left_out, sd_is_known=is_known)
        learnt = replace(learnt, outliers=_shared(groups, found))
        # A fit that they have pulled aside shows little else.
        if (learnt.outliers & ~errors.learnt.outliers).any() and errors.fit is None:
            return replace(errors, learnt=learnt)
    if not (unknowns.has_hyperparameters or unknowns.noise.estimated):
        return replace(errors, learnt=learnt)

    sd = np.sqrt(errors.noise_inflation) * unknowns.noise.sd[:count]
    chosen = np.flatnonzero(~(errors.left_out | learnt.outliers))
    bins = Bins.of(points, sd, chosen, is_white=not (learnt.length or learnt.time))
    within = bins.within(residual - _expected(errors, residual)) / sd[bins.members]
    freedom = max(len(bins.members) - max(len(bins.sd), fit.resolved), 0.0)
    responses, of_errors = (rows @ bins.mean.T for rows in (responses, of_errors))

    def through_model(part: Gaussian) -> Array:
        """The covariance that this prior of one part gives the bins."""
        duals = law.duals[seen][:, law.layout.columns[part.layout.parts[0].name]]
        gram = part.layout.inner(duals, part.covariance(duals)) if len(duals) else np.zeros((0, 0))
        return responses.T @ gram @ responses

    by_range = {
        unknown.name: np.array(
            [through_model(unknown.build(1.0, reach)) for reach in unknown.ranges]
        )
        for unknown in unknowns.priors
    }
    of_known = responses.T @ responses
    if by_range:
        known = [law for name, law in factors_of(prior).items() if name not in by_range]
        of_known = sum(map(through_model, known), np.zeros_like(of_known))
    problem = Linearised(
        bins,
        bins.mean @ anomaly,
        bins.mean @ errors.signal[:count],
        (float(within @ within) * (freedom > 0), freedom),
        of_errors.T @ of_errors,
        of_known,
        by_range,
    )
    return replace(errors, learnt=_shared(groups, learn_hyperparameters(problem, unknowns, learnt)))


def _expected(errors: Errors, residual: Array) -> Array:
    """The part of a residual that the stated model errors explain."""
    rows = errors.stated.patterns[:, : len(residual)]
    return (
        errors.budget.noise.precision(residual[None])[0] @ rows.T @ rows
        if len(rows)
        else 0 * residual
    )


def _responses(linearization: Linearization, changes: Array, groups: Groups) -> Array:
    return groups.deal(len(changes), lambda rows: linearization.jvp(changes[rows]), batch=BLOCK)


def _shared[T](groups: Groups, value: T) -> T:
    """Every rank has worked it out, and round-off must not make them differ."""
    return groups.world.bcast(value) if groups.world.size > 1 else value
