"""Fitting and learning in turn: each fit shows the errors, and they change the next fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian, LowRankUpdate, factors_of
from geobayes.inference.hessian import BLOCK
from geobayes.inference.laplace import MAX_ITERATIONS, Laplace, Solver, laplace, solver_for
from geobayes.inference.optimality import is_sparse
from geobayes.model import Linearization
from geobayes.model_error.apart import learn_apart
from geobayes.model_error.bins import Bins
from geobayes.model_error.errors import Errors
from geobayes.model_error.hyperparameters import BinnedProblem, learn_hyperparameters
from geobayes.model_error.linearised import next_slope
from geobayes.model_error.outliers import find_outliers, pattern_scores
from geobayes.model_error.points import rms
from geobayes.model_error.recentring import is_current, likely_miss, recentred
from geobayes.model_error.scoring import LinearProblem, outliers_of, score_hyperparameters
from geobayes.parallel.groups import Groups
from geobayes.partial_models import PartialModel
from geobayes.posterior import Posterior

MAX_ROUNDS, MAX_LONG_ROUNDS = 10, 15  # the second with many data, or with a correction
# A round's fit only has to show the residuals. One to errors that are far too small would crawl.
ROUGH_TOLERANCE, ROUGH_STEPS, FIRST_STEPS = 0.3, 10, 2
WARM_STEPS = 20  # after so many, a fit has done most of what the model can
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
    if not (mesh_error or errors.unknowns.is_learning or errors.slopes or errors.reference):
        return errors
    is_long = errors.reference or solver_of(errors, solver) == "sparse"
    warm_rounds = 0
    for _ in range(MAX_LONG_ROUNDS if is_long else MAX_ROUNDS):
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
            solver=(chosen := solver_of(errors, solver)),
            start=earlier.law.mean if earlier else None,
            tolerance=tolerance_for(errors.posterior, chosen, ROUGH_TOLERANCE),
            max_iterations=steps,
        ).after(earlier)
        is_last = steps < ROUGH_STEPS and not is_scouting
        # From a cold start, a discrepancy would hide a flow that does not fit yet.
        is_warm = not is_long or fit.converged or is_last or fit.iterations >= WARM_STEPS
        point, is_corrected = fit.law.mean, is_current(errors, fit, groups)
        is_exhausted = errors.correction and errors.correction.is_last
        is_recentred = is_warm and not (is_scouting or is_corrected or is_exhausted)
        if is_recentred:
            errors, point = recentred(errors, fit, groups)
        if not is_scouting:
            # A corrected model's mesh error needs the reference, so it is measured as seldom.
            measure = mesh_error if is_recentred or not errors.reference else None
            warm_rounds += is_warm
            errors = _after(errors, fit, point, groups, measure, warm_rounds)
        errors = replace(errors, fit=replace(fit, law=errors.prior.centred_at(point), hessian=None))
        has_settled = _shared(groups, _has_settled(errors, previous))
        # A slope holds only for the noise of its fit, but a long search cannot wait for that.
        if errors.slopes and (has_settled or (is_long and fit.converged)):
            posterior, slopes, moves = previous.posterior, {}, {}
            for name, slope in errors.slopes.items():
                slopes[name], moves[name] = next_slope(posterior, fit, name, slope, groups)
            errors = replace(errors, slopes=slopes)
            has_settled &= not is_scouting and max(moves.values()) < SMALL_MOVE
        if has_settled and (is_last or (fit.converged and not is_recentred)):
            break
        del fit, previous  # frees their factors
    if errors.correction and errors.fit and not (is_recentred or errors.correction.is_last):
        left = likely_miss(errors, errors.fit.law.mean)
        errors = replace(errors, correction=replace(errors.correction, missed=left))
    return errors


def solver_of(errors: Errors, asked: Solver | None) -> Solver:
    """The sparse solver is preferred for readings in two units, whose errors it learns together."""
    posterior = errors.posterior
    if asked is None and errors.is_apart.any() and is_sparse(posterior):
        return "sparse"
    return solver_for(posterior, asked)


def tolerance_for(posterior: Posterior, solver: Solver, tolerance: float) -> float:
    """A step's length sums over all that the data resolve, so many data allow a longer one."""
    return (
        tolerance * max(len(posterior.data) / 100, 1.0) ** 0.5 if solver == "sparse" else tolerance
    )


def _has_settled(errors: Errors, previous: Errors) -> bool:
    def sizes(errors: Errors) -> Array:
        learnt = errors.learnt
        numbers = [learnt.scale, learnt.scale_apart, learnt.length or 1.0, learnt.time or 1.0]
        numbers += [number for pair in learnt.priors.values() for number in pair]
        if learnt.discrepancy:
            numbers.append(rms(errors.discrepancy_sd))
        if learnt.discrepancy_apart:
            numbers.append(rms(errors.discrepancy_sd_apart))
        return np.log(numbers)

    def in_sds(values: Array) -> float:
        return rms((values / errors.noise_sd)[: len(errors.used)][errors.used])

    new, old = sizes(errors), sizes(previous)
    # The mesh's error may change by a little of the noise, or of what is doubted of it.
    allowed = max(0.5, errors.mesh_doubt / 2 * in_sds(errors.of_mesh))
    return bool(
        np.sum(errors.used != previous.used)
        <= len(errors.used) // (300 if errors.has_field else 1000)
        and len(new) == len(old)
        and np.abs(new - old).max() < SETTLED
        and in_sds(errors.of_mesh - previous.of_mesh) < allowed
    )


def _after(
    errors: Errors,
    fit: Laplace,
    point: Array,
    groups: Groups,
    mesh_error: MeshError | None,
    warm_rounds: int,
) -> Errors:
    """What one fit shows, with the model linearised at a `point` that is its mean or near it."""
    unknowns, law, count = errors.unknowns, fit.law, len(errors.used)
    is_first = not errors.signal.any()
    linearization = groups.attempt(lambda: errors.outputs.linearize(point))
    values = groups.agree(linearization.value)
    is_negligible = (
        fit.iterations <= 2 + (errors.fit.iterations if errors.fit else 0)
        and errors.mesh_doubt > 0
        and rms(errors.of_mesh[:count] / errors.noise_sd[:count]) < 0.02
    )
    if mesh_error and not _shared(groups, is_negligible):
        of_mesh, doubt = groups.agree(groups.attempt(lambda: mesh_error(point, values)))
        errors = replace(errors, of_mesh=of_mesh, mesh_doubt=doubt)
    corrected = values + errors.of_mesh + errors.stated.mean
    errors = replace(errors, signal=unknowns.points.signal(corrected))
    if not (unknowns.is_learning or (errors.slopes and unknowns.noise.estimated)):
        return errors

    if fit.hessian:
        return _after_sparse(errors, linearization, point, groups, warm_rounds)
    errors = replace(errors, has_field=False)

    # J C J' is responses' responses, as far as the data can tell.
    assert isinstance(law, LowRankUpdate)
    changes = np.vstack([point - errors.problem.prior.mean, law.directions[fit.eigenvalues > WEAK]])
    rows = groups.deal(len(changes), lambda some: linearization.jvp(changes[some]), batch=BLOCK)
    anomaly, responses = errors.problem.data - (corrected - rows[0])[:count], rows[1:, :count]
    learnt = errors.learnt
    if unknowns.outliers:
        learnt = replace(learnt, outliers=_shared(groups, _outliers(errors, anomaly, responses)))
    # A first fit that outliers have pulled aside shows little else.
    is_pulled = is_first and learnt.outliers.any()
    if (unknowns.has_hyperparameters or unknowns.noise.estimated) and not is_pulled:
        used = ~(errors.left_out | learnt.outliers | errors.is_apart)
        problem = _in_bins(errors, used, fit, anomaly, responses)
        unknowns = replace(unknowns, discrepancy=unknowns.discrepancy and warm_rounds > 0)
        learnt = _shared(groups, learn_hyperparameters(problem, unknowns, learnt))
        if unknowns.discrepancy and errors.is_apart.any():
            learnt = _shared(
                groups, learn_apart(replace(errors, learnt=learnt), anomaly, responses)
            )
    return replace(errors, learnt=learnt)


def _after_sparse(
    errors: Errors, of_outputs: Linearization, point: Array, groups: Groups, warm_rounds: int
) -> Errors:
    unknowns, count = errors.unknowns, len(errors.used)
    errors = replace(errors, has_field=True)
    of_data = PartialModel(errors.cheap_outputs, count).chained(of_outputs)
    residual = errors.problem.data - errors.budget.mean[:count] - groups.agree(of_data.value)
    problem = LinearProblem(errors, of_data, residual, point - errors.problem.prior.mean, groups)
    if unknowns.outliers and not np.array_equal(
        found := outliers_of(problem), errors.learnt.outliers
    ):
        problem = problem.having(replace(errors.learnt, outliers=found))
    may_be_smooth = unknowns.discrepancy and warm_rounds > 0 and unknowns.error_mesh is not None
    gain = 2 / max(warm_rounds, 2)  # Robbins and Monro's sequence
    learnt = score_hyperparameters(problem, may_be_smooth=may_be_smooth, gain=gain)
    return replace(errors, learnt=learnt)


def _outliers(errors: Errors, anomaly: Array, responses: Array) -> Mask:
    unknowns, count = errors.unknowns, len(anomaly)
    shared = np.vstack([errors.stated.patterns, errors.unstated.patterns])[:, :count]
    sd, is_known = errors.own_sd, "sd" not in unknowns.noise.estimated
    if is_known:  # outliers that are still unfound may have raised the scale
        sd = np.sqrt(unknowns.noise.sd**2 + errors.discrepancy[1])
    patterns = np.vstack([responses, shared])

    def scores(set_aside: Mask) -> Array:
        return pattern_scores(anomaly, patterns, sd[:count], set_aside | errors.left_out)

    return find_outliers(unknowns.points[:count], scores, ~errors.left_out, sd_is_known=is_known)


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
    of_errors = np.vstack([errors.stated.patterns, errors.doubts])[:, :count]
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
