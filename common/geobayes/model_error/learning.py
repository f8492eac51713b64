"""Fitting and learning in turn: each fit shows the errors, and they change the next fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian, LowRankUpdate, factors_of
from geobayes.inference.hessian import BLOCK
from geobayes.inference.laplace import MAX_ITERATIONS, Laplace, Solver, laplace
from geobayes.model_error.bins import Bins
from geobayes.model_error.errors import Errors
from geobayes.model_error.hyperparameters import BinnedProblem, learn_hyperparameters
from geobayes.model_error.linearised import next_slope
from geobayes.model_error.outliers import find_outliers
from geobayes.model_error.points import rms
from geobayes.parallel.groups import Groups

MAX_ROUNDS = 10
# A round's fit only has to show the residuals. One to errors that are far too small would crawl.
ROUGH_TOLERANCE, ROUGH_STEPS, FIRST_STEPS = 0.3, 10, 2
SETTLED = 0.15  # the relative change of every sd and range under which no further round is needed
SMALL_MOVE = 0.5  # likewise, how far a slope may be off, in posterior sds
WEAK = 1e-3  # an eigenvalue of a direction that the data cannot tell from the prior

# From the parameters and the outputs to the mesh's error in those, and the share that is doubted.
type MeshError = Callable[[Array, Array], tuple[Array, float]]


def learn(
    errors: Errors,
    groups: Groups,
    mesh_error: MeshError | None = None,
    *,
    solver: Solver | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Errors:
    """The errors as a settled fit shows them."""
    if not (mesh_error or errors.unknowns.is_learning or errors.slopes):
        return errors
    for _ in range(MAX_ROUNDS):
        previous, earlier = errors, errors.fit
        # Without its slopes a search would go far astray, so a few steps are taken to find them.
        is_scouting = bool(errors.slopes) and earlier is None
        steps = min(
            FIRST_STEPS if is_scouting else ROUGH_STEPS,
            max_iterations - (earlier.iterations if earlier else 0),
        )
        fit = laplace(
            errors.posterior,
            groups,
            solver=solver,
            start=earlier.law.mean if earlier else None,
            tolerance=ROUGH_TOLERANCE,
            max_iterations=steps,
        )
        if not is_scouting:
            errors = _after(errors, fit, groups, mesh_error)
        errors = replace(errors, fit=fit.after(earlier))
        has_settled = _shared(groups, _has_settled(errors, previous))
        if errors.slopes and has_settled:  # a slope holds only for the noise of its fit
            posterior, slopes, moves = previous.posterior, {}, {}
            for name, slope in errors.slopes.items():
                slopes[name], moves[name] = next_slope(posterior, fit, name, slope, groups)
            errors = replace(errors, slopes=slopes)
            has_settled = not is_scouting and max(moves.values()) < SMALL_MOVE
        if has_settled and (fit.converged or steps < ROUGH_STEPS):
            break
    return errors


def _has_settled(errors: Errors, previous: Errors) -> bool:
    def sizes(errors: Errors) -> Array:
        learnt = errors.learnt
        numbers = [learnt.scale, learnt.length or 1.0, learnt.time or 1.0]
        numbers += [number for pair in learnt.priors.values() for number in pair]
        if learnt.discrepancy:
            numbers.append(rms(learnt.discrepancy.sd(errors.unknowns.points, errors.signal)))
        return np.log(numbers)

    def in_sds(values: Array) -> float:
        return rms((values / errors.noise_sd)[: len(errors.used)][errors.used])

    new, old = sizes(errors), sizes(previous)
    # The mesh's error may change by a little of the noise, or of what is doubted of it.
    allowed = max(0.5, errors.mesh_doubt / 2 * in_sds(errors.of_mesh))
    return bool(
        np.array_equal(errors.used, previous.used)
        and len(new) == len(old)
        and np.abs(new - old).max() < SETTLED
        and in_sds(errors.of_mesh - previous.of_mesh) < allowed
    )


def _after(errors: Errors, fit: Laplace, groups: Groups, mesh_error: MeshError | None) -> Errors:
    """What one fit shows."""
    unknowns, law, count = errors.unknowns, fit.law, len(errors.used)
    is_first = not errors.signal.any()
    linearization = groups.attempt(lambda: errors.outputs.linearize(law.mean))
    values = groups.agree(linearization.value)
    is_negligible = (
        fit.iterations <= 2
        and errors.mesh_doubt > 0
        and rms(errors.of_mesh[:count] / errors.noise_sd[:count]) < 0.02
    )
    if mesh_error and not _shared(groups, is_negligible):
        of_mesh, doubt = groups.agree(groups.attempt(lambda: mesh_error(law.mean, values)))
        errors = replace(errors, of_mesh=of_mesh, mesh_doubt=doubt)
    corrected = values + errors.of_mesh + errors.stated.mean
    errors = replace(errors, signal=unknowns.points.signal(corrected))
    if not (unknowns.is_learning or (errors.slopes and unknowns.noise.estimated)):
        return errors

    # J C J' is responses' responses, as far as the data can tell.
    assert isinstance(law, LowRankUpdate)
    changes = np.vstack(
        [law.mean - errors.problem.prior.mean, law.directions[fit.eigenvalues > WEAK]]
    )
    rows = groups.deal(len(changes), lambda some: linearization.jvp(changes[some]), batch=BLOCK)
    anomaly, responses = errors.problem.data - (corrected - rows[0])[:count], rows[1:, :count]
    learnt = errors.learnt
    if unknowns.outliers:
        learnt = replace(learnt, outliers=_shared(groups, _outliers(errors, anomaly, responses)))
    # A first fit that outliers have pulled aside shows little else.
    is_pulled = is_first and learnt.outliers.any()
    if (unknowns.has_hyperparameters or unknowns.noise.estimated) and not is_pulled:
        problem = _in_bins(errors, ~(errors.left_out | learnt.outliers), fit, anomaly, responses)
        learnt = _shared(groups, learn_hyperparameters(problem, unknowns, learnt))
    return replace(errors, learnt=learnt)


def _outliers(errors: Errors, anomaly: Array, responses: Array) -> Mask:
    unknowns, count = errors.unknowns, len(anomaly)
    shared = np.vstack([errors.stated.patterns, errors.unstated.patterns])[:, :count]
    sd, is_known = errors.own_sd, "sd" not in unknowns.noise.estimated
    if is_known:  # outliers that are still unfound may have raised the scale
        sd = np.sqrt(unknowns.noise.sd**2 + errors.discrepancy[1])
    patterns = np.vstack([responses, shared])
    return find_outliers(
        unknowns.points[:count],
        anomaly,
        patterns,
        sd[:count],
        ~errors.left_out,
        sd_is_known=is_known,
    )


def _in_bins(
    errors: Errors, used: Mask, fit: Laplace, anomaly: Array, responses: Array
) -> BinnedProblem:
    unknowns, learnt, law, count = errors.unknowns, errors.learnt, fit.law, len(used)
    sd = np.sqrt(errors.noise_inflation) * unknowns.noise.sd[:count]
    is_white = not (learnt.length or learnt.time)
    bins = Bins.of(unknowns.points[:count], sd, np.flatnonzero(used), is_white=is_white)
    residual = errors.problem.data - fit.fitted - errors.budget.mean[:count]
    residual -= errors.expected(errors.stated.patterns, fit.fitted)
    within = bins.within(residual) / sd[bins.members]
    freedom = max(len(bins.members) - max(len(bins.sd), fit.resolved), 0.0)
    of_errors = np.vstack([errors.stated.patterns, errors.mesh_doubt * errors.of_mesh])[:, :count]
    responses, of_errors = (rows @ bins.mean.T for rows in (responses, of_errors))

    def through_model(prior: Gaussian) -> Array:
        """The covariance that this prior of one part gives the bins. It needs no solve of J."""
        assert isinstance(law, LowRankUpdate)
        duals = law.duals[: len(responses), law.layout.columns[prior.layout.parts[0].name]]
        gram = prior.layout.inner(duals, prior.covariance(duals)) if len(duals) else np.eye(0)
        return responses.T @ gram @ responses

    by_range = {
        prior.name: np.array([through_model(prior.build(1.0, reach)) for reach in prior.ranges])
        for prior in unknowns.priors
    }
    of_known = responses.T @ responses
    if by_range:
        known = [prior for name, prior in factors_of(errors.prior).items() if name not in by_range]
        of_known = sum(map(through_model, known), np.zeros_like(of_known))
    return BinnedProblem(
        bins,
        bins.mean @ anomaly,
        bins.mean @ errors.signal[:count],
        (float(within @ within) * (freedom > 0), freedom),
        of_errors.T @ of_errors,
        of_known,
        by_range,
    )


def _shared[T](groups: Groups, value: T) -> T:
    """Every rank has worked it out, and round-off must not make them differ."""
    return groups.world.bcast(value) if groups.world.size > 1 else value
