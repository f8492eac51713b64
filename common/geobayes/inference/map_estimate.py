"""The maximum a posteriori (MAP) point, by Gauss-Newton steps with a line search."""

from dataclasses import dataclass, field, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import Hessian
from geobayes.model import Linearization
from geobayes.parallel.checkpoint import Record, State, Vectors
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
    pull: Array  # the weighted residual, as a block of one row
    misfit_gradient: Array  # J' pull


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
    record: Record,
) -> MapEstimate:
    """Stops when the next step is shorter than `tolerance`, measured in posterior sds."""
    layout = posterior.prior.layout
    prior_sd = posterior.tempered_prior.sd()
    stepper, distance, costs = _Stepper(), np.inf, []
    anchor = start  # where the Hessian was made
    if saved := record.load(groups, points=layout, moves=layout, omitted=layout):
        secants = list(zip(saved["moves"], saved["omitted"], strict=True))
        stepper = _Stepper(saved["reach"], saved["stiffening"], secants)
        start, anchor = saved["points"]
        distance, costs = saved["distance"], saved["costs"].tolist()[:-1]
        record.checkpoint.resumed["map_steps"] += len(costs)
    point = _evaluate(posterior, anchor, groups)
    hessian = hessian_type(posterior, point.linearization, groups)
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
            "stiffening": stepper.stiffening,
            "distance": distance,
            "costs": costs,
        }

    with groups.progress_bar("MAP") as bar:
        while True:
            moved = groups.agree(layout.largest((point.parameters - anchor) / prior_sd))
            if moved > hessian.validity:
                del hessian  # so that two are never held
                hessian, moved = hessian_type(posterior, point.linearization, groups), 0.0
                anchor = point.parameters
            step = stepper.propose(
                hessian, point.gradient, float(np.clip(distance / 10, 1e-3, 0.1))
            )
            step, slope, longest = groups.agree(
                (step, layout.dot(point.gradient, step), layout.largest(step / prior_sd))
            )
            distance = np.sqrt(abs(slope) * stepper.stiffening)  # no less than the undamped step's
            if distance <= tolerance or len(costs) > max_iterations:
                converged = distance <= tolerance
                break

            length = min(1.0, stepper.reach / longest)
            found = _line_search(posterior, groups, point, length * step, length * slope)
            if found is None and stepper.secants:
                stepper.secants.clear()
            elif found is None:
                converged = distance <= NEAR_ENOUGH
                break
            else:
                following, fraction = found
                stepper.learn(point, following, slope, length, fraction)
                point = following
                costs.append(point.cost)
                bar.set_postfix_str(f"cost {point.cost:.6g}", refresh=False)
                bar.update()
                record.offer(groups, state)
    if moved:
        del hessian
        hessian = hessian_type(posterior, point.linearization, groups)
    return MapEstimate(point, hessian, bool(converged), costs)


@dataclass
class _Stepper:
    """Gauss-Newton steps, with three safeguards that an easy problem never calls on."""

    # Far from the data a step can be huge. This limits it, in prior sds.
    reach: float = 2.0
    # After a step that had to be cut, the prior counts this many times in the Hessian
    # (Levenberg and Marquardt).
    stiffening: float = 1.0
    # Gauss-Newton omits curvature in proportion to the residual. Each secant is a past move, with
    # the change of the gradient that was omitted.
    secants: list[tuple[Array, Array]] = field(default_factory=list)

    def propose(self, hessian: Hessian, gradient: Array, accuracy: float) -> Array:
        return hessian.groups.attempt(lambda: self._recursion(hessian, gradient, accuracy))

    def learn(self, old: Point, new: Point, slope: float, length: float, fraction: float) -> None:
        """From a step that `reach` cut to `length`, and the line search to a `fraction` of that."""
        promised = slope * length * (1 - length / 2)
        if fraction < 1:
            self.stiffening /= fraction
        elif new.cost - old.cost < promised / 2 or -slope < NEAR_ENOUGH**2:
            self.stiffening = max(self.stiffening / 2, 1.0)
        if length < 1 and fraction == 1:
            self.reach *= 2
        # While the cost falls fast, the residual is on its way out (Fletcher and Xu's switch).
        if new.cost < 0.8 * old.cost:
            self.secants.clear()
        else:
            omitted = new.misfit_gradient - old.linearization.vjp(new.pull)[0]
            self.secants = [(new.parameters - old.parameters, omitted), *self.secants][
                :SECANT_MEMORY
            ]

    def _recursion(self, hessian: Hessian, gradient: Array, accuracy: float) -> Array:
        """L-BFGS, with the Gauss-Newton Hessian as its start."""
        dot, corrections = hessian.layout.dot, []
        if self.secants:
            moves, omitted = np.swapaxes(self.secants, 0, 1)
            modelled = hessian.misfit_action(moves) + self.stiffening * hessian.prior.precision(
                moves
            )
            for move, known, extra in zip(moves, modelled, omitted, strict=True):
                # Powell's damping keeps the curvature positive.
                limit, added = -0.8 * dot(move, known), dot(move, extra)
                turn = known + extra * (1 if added > limit else limit / added)
                curvature = dot(move, turn)
                along = dot(move, gradient) / curvature
                gradient = gradient - along * turn
                corrections.append((move, turn / curvature, along))
        step = -hessian.solve(gradient, accuracy, self.stiffening)
        for move, turn, along in reversed(corrections):
            step = step - (along + dot(turn, step)) * move
        return step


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
