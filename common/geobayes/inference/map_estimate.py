"""The maximum a posteriori (MAP) point, by Gauss-Newton steps with a line search."""

from dataclasses import dataclass, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import Hessian
from geobayes.inference.steps import Stepper
from geobayes.model import Linearization
from geobayes.parallel.checkpoint import Record, State, Vectors
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior

# A point this near the MAP, in posterior sds, is converged if round-off bars further progress.
NEAR_ENOUGH = 1e-2


@dataclass(frozen=True)
class Point:
    parameters: Array
    linearization: Linearization
    cost: float
    gradient: Array
    pull: Array  # the weighted residual, as a block of one row
    misfit_gradient: Array  # J' pull


@dataclass(frozen=True)
class MapEstimate:
    parameters: Array
    fitted: Array  # the model's value there
    hessian: Hessian
    converged: bool
    costs: list[float]  # at the start, and after each step


def find_map(
    posterior: Posterior,
    hessian_type: type[Hessian],
    groups: Groups,
    *,
    start: Array,
    tolerance: float,
    max_iterations: int,
    record: Record,
) -> MapEstimate:
    """The last step is the first that is shorter than `tolerance`, measured in posterior sds."""
    layout = posterior.prior.layout
    prior_sd = posterior.tempered_prior.sd()
    stepper, distance, costs = Stepper(), np.inf, []
    anchor, focus = start, None  # where the Hessian was made, and from which patterns of data
    if saved := record.load(groups, points=layout, moves=layout, omitted=layout):
        stepper = Stepper(saved["reach"], list(zip(saved["moves"], saved["omitted"], strict=True)))
        (start, anchor), focus = saved["points"], saved.get("focus")
        distance, costs = saved["distance"], saved["costs"].tolist()[:-1]
        record.checkpoint.resumed["map_steps"] += len(costs)
    point = _evaluate(posterior, anchor, groups)
    hessian = hessian_type(posterior, point.linearization, groups, focus)
    if saved:
        point = _evaluate(posterior, start, groups)
    costs.append(point.cost)

    def state() -> State:
        secants = np.reshape(stepper.secants, (len(stepper.secants), 2, layout.local_size))
        return {
            "points": Vectors(layout, np.array([point.parameters, anchor])),
            "moves": Vectors(layout, secants[:, 0]),
            "omitted": Vectors(layout, secants[:, 1]),
            "reach": stepper.reach,
            "distance": distance,
            "costs": costs,
            **({} if focus is None else {"focus": focus}),
        }

    def moved() -> float:
        return groups.agree(layout.largest((point.parameters - anchor) / prior_sd))

    with groups.progress_bar("MAP") as bar:
        while True:
            if moved() > hessian.validity:
                anchor, focus = point.parameters, hessian.focus
                del hessian  # so that two are never held
                hessian = hessian_type(posterior, point.linearization, groups, focus)
            accuracy = float(np.clip(distance / 10, 1e-3, 0.1))
            step = stepper.propose(hessian, point.gradient, prior_sd, accuracy)
            distance = step.distance
            if distance <= tolerance or len(costs) > max_iterations:
                converged = distance <= tolerance
                break

            found = _line_search(posterior, groups, point, step.move, step.slope)
            if found is None and stepper.secants:
                stepper.secants.clear()
                continue
            if found is None:
                converged = distance <= NEAR_ENOUGH
                break
            earlier, (point, fraction) = point, found
            stepper.adapt_reach(step, fraction, point.cost - earlier.cost)
            # While the cost falls fast, the residual is on its way out (Fletcher and Xu's switch).
            if point.cost < 0.8 * earlier.cost:
                stepper.secants.clear()
            else:
                kept = hessian if moved() <= hessian.validity else None
                stepper.remember(*_secant(earlier, point, kept))
                del kept
            del earlier
            costs.append(point.cost)
            bar.set_postfix_str(f"cost {point.cost:.6g}", refresh=False)
            bar.update()
            record.offer(groups, state)
    if moved() or hessian.is_partial:
        del hessian
        hessian = hessian_type(posterior, point.linearization, groups)
    parameters, fitted = point.parameters, point.linearization.value
    if distance <= tolerance:  # so short a step needs no solve of the model
        parameters = parameters + step.move
        fitted = fitted + point.linearization.jvp(step.move[None])[0]
    return MapEstimate(parameters, groups.agree(fitted), hessian, bool(converged), costs)


def _secant(old: Point, new: Point, kept: Hessian | None) -> tuple[Array, Array]:
    """A move, and the change of the gradient along it that the next Hessian does not explain."""
    move = new.parameters - old.parameters
    if kept:
        return move, new.misfit_gradient - old.misfit_gradient - kept.misfit_action(move[None])[0]
    return move, new.misfit_gradient - old.linearization.vjp(new.pull)[0]


def _evaluate(posterior: Posterior, parameters: Array, groups: Groups) -> Point:
    def evaluate() -> Point:
        linearization = posterior.model.linearize(parameters)
        with np.errstate(over="ignore", invalid="ignore"):
            cost = posterior.cost(parameters, linearization.value)
        if not np.isfinite(cost):
            raise SolveError("The misfit overflows. Check the units of the data and of sigma.")
        pull = posterior.tempered_noise.precision(posterior.residual(linearization.value)[None])
        restraint = posterior.tempered_prior.precision((parameters - posterior.prior.mean)[None])
        misfit = linearization.vjp(pull)[0]
        return Point(parameters, linearization, cost, misfit + restraint[0], pull, misfit)

    own = groups.attempt(evaluate)
    cost, gradient = groups.agree((own.cost, own.gradient))
    return replace(own, cost=cost, gradient=gradient)


def _line_search(
    posterior: Posterior, groups: Groups, point: Point, step: Array, slope: float
) -> tuple[Point, float] | None:
    """A better point, and the fraction of the step that reaches it."""
    layout = posterior.prior.layout
    fraction = 1.0
    while slope < 0 and fraction > 1e-6:
        try:
            trial = _evaluate(posterior, point.parameters + fraction * step, groups)
        except SolveError:
            fraction /= 4
            continue
        rise = trial.cost - point.cost
        if -slope < NEAR_ENOUGH**2:
            # Round-off hides so small a change of the cost, but not that of its slope.
            final_slope = groups.agree(layout.dot(trial.gradient, step))
            if fraction < 0.01 or final_slope < 1.5 * slope:
                return None
            rise = fraction * (slope + final_slope) / 2
        if rise <= 1e-4 * fraction * slope:
            return trial, fraction
        parabola_minimum = -slope * fraction / (2 * (rise - slope * fraction))
        fraction *= float(np.clip(parabola_minimum, 0.1, 0.5))
    return None
