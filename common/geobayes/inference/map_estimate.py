"""The maximum a posteriori (MAP) point, by Gauss-Newton steps with a line search."""

from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import Hessian
from geobayes.model import Linearization
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior

SECANT_MEMORY = 10
# A point this near the MAP, in posterior sds, is converged if round-off bars further progress.
NEAR_ENOUGH = 1e-2


@dataclass(frozen=True)
class Point:
    parameters: Array
    linearization: Linearization
    cost: float
    gradient: Array


@dataclass(frozen=True)
class MapEstimate:
    point: Point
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
) -> MapEstimate:
    """Stops when the next step is shorter than `tolerance`, measured in posterior sds."""
    layout, prior_sd = posterior.prior.layout, posterior.tempered_prior.sd()
    point = _evaluate(posterior, start, groups)
    costs = [point.cost]
    secants: list[tuple[Array, Array]] = []
    # Far from the data a Gauss-Newton step can be huge, so limit it, in prior sds.
    reach, distance = 2.0, np.inf
    with groups.progress_bar("MAP") as bar:
        while True:
            hessian = hessian_type(posterior, point.linearization, groups)
            accuracy = float(np.clip(distance / 10, 1e-3, 0.1))
            step = groups.attempt(lambda: _step(hessian, point.gradient, secants, accuracy))  # noqa: B023
            step, slope, longest = groups.agree(
                (step, layout.dot(point.gradient, step), layout.largest(step / prior_sd))
            )
            distance = np.sqrt(abs(slope))
            if distance <= tolerance or len(costs) > max_iterations:
                return MapEstimate(point, hessian, bool(distance <= tolerance), costs)

            length = min(1.0, reach / longest)
            found = _line_search(posterior, groups, point, length * step, length * slope)
            if found is None and secants:
                secants.clear()
                continue
            if found is None:
                return MapEstimate(point, hessian, bool(distance <= NEAR_ENOUGH), costs)
            following, fraction = found
            if length < 1 and fraction == 1:
                reach *= 2

            # Gauss-Newton omits curvature in proportion to the residual. Where the cost has stopped
            # falling fast, the residual is there to stay, and secants supply that curvature
            # (the switch of Fletcher and Xu).
            moved, turned = (
                following.parameters - point.parameters,
                following.gradient - point.gradient,
            )
            if following.cost > 0.8 * point.cost and groups.agree(layout.dot(moved, turned) > 0):
                secants = [*secants, (moved, turned)][-SECANT_MEMORY:]
            else:
                secants.clear()
            point = following
            costs.append(point.cost)
            bar.set_postfix_str(f"cost {point.cost:.6g}", refresh=False)
            bar.update()


def _evaluate(posterior: Posterior, parameters: Array, groups: Groups) -> Point:
    def evaluate() -> Point:
        linearization = posterior.model.linearize(parameters)
        with np.errstate(over="ignore", invalid="ignore"):
            cost = posterior.cost(parameters, linearization.value)
        if not np.isfinite(cost):
            raise SolveError("The misfit overflows. Check the units of the data and of sigma.")
        pull = posterior.tempered_noise.precision(posterior.residual(linearization.value)[None])
        restraint = posterior.tempered_prior.precision((parameters - posterior.prior.mean)[None])
        return Point(parameters, linearization, cost, (linearization.vjp(pull) + restraint)[0])

    own = groups.attempt(evaluate)
    return Point(parameters, own.linearization, *groups.agree((own.cost, own.gradient)))


def _step(
    hessian: Hessian, gradient: Array, secants: list[tuple[Array, Array]], accuracy: float
) -> Array:
    """The L-BFGS recursion, which ends in the Gauss-Newton step."""
    if not secants:
        return -hessian.solve(gradient, accuracy)
    dot = hessian.layout.dot
    moved, turned = secants[-1]
    curvature = dot(moved, turned)
    along = dot(moved, gradient) / curvature
    step = _step(hessian, gradient - along * turned, secants[:-1], accuracy)
    return step - (along + dot(turned, step) / curvature) * moved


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
