"""A posterior's cost and gradient at a point, and the search along a step for a better point."""

from dataclasses import dataclass, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import Hessian
from geobayes.inference.steps import Step
from geobayes.model import Linearization
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior

# A point this near the MAP, in posterior sds, is converged if round-off bars further progress.
NEAR_ENOUGH = 1e-2
LARGE_FALL = 5.0  # of the cost; a step that promises this is judged by a rough solve


@dataclass(frozen=True)
class Point:
    parameters: Array
    linearization: Linearization
    cost: float
    gradient: Array
    pull: Array  # the weighted residual, as a block of one row
    misfit_gradient: Array  # J' pull


def evaluate(
    posterior: Posterior, parameters: Array, groups: Groups, *, rough: bool = False
) -> Point:
    model = posterior.model

    def own_point() -> Point:
        linearization = (model.linearize_roughly if rough else model.linearize)(parameters)
        with np.errstate(over="ignore", invalid="ignore"):
            cost = posterior.cost(parameters, linearization.value)
        if not np.isfinite(cost):
            raise SolveError("The misfit overflows. Check the units of the data and of sigma.")
        pull = posterior.tempered_noise.precision(posterior.residual(linearization.value)[None])
        restraint = posterior.tempered_prior.precision((parameters - posterior.prior.mean)[None])
        misfit = linearization.vjp(pull)[0]
        return Point(parameters, linearization, cost, misfit + restraint[0], pull, misfit)

    own = groups.attempt(own_point)
    cost, gradient = groups.agree((own.cost, own.gradient))
    return replace(own, cost=cost, gradient=gradient)


def line_search(
    posterior: Posterior, hessian: Hessian, point: Point, step: Step
) -> tuple[Point, float] | None:
    """A better point, and the fraction of the step that reaches it."""
    groups, slope, fraction = hessian.groups, step.slope, 1.0
    bent: Array | None = None
    while slope < 0 and fraction > 1e-6:
        move = bent if bent is not None and fraction == 1 else fraction * step.move
        try:
            rough = fraction * step.promised < -LARGE_FALL
            trial = evaluate(posterior, point.parameters + move, groups, rough=rough)
        except SolveError:
            fraction /= 4
            continue
        rise, is_near = trial.cost - point.cost, -slope < NEAR_ENOUGH**2
        if is_near:
            # Round-off hides so small a change of the cost, but not that of its slope.
            final_slope = groups.agree(hessian.layout.dot(trial.gradient, step.move))
            if fraction < 0.01 or final_slope < 1.5 * slope:
                return None
            rise = fraction * (slope + final_slope) / 2
        if rise <= 1e-4 * fraction * slope:
            return trial, fraction
        reached = trial.linearization.value
        del trial  # frees its factor
        if fraction == 1 and bent is None and not is_near:
            bent = _bent(hessian, point, step, reached)
            if bent is not None:
                continue
        parabola_minimum = -slope * fraction / (2 * (rise - slope * fraction))
        fraction *= float(np.clip(parabola_minimum, 0.1, 0.5))
    return None


def _bent(hessian: Hessian, point: Point, step: Step, reached: Array) -> Array | None:
    """Sharp data make a narrow valley, which a straight step leaves where the valley curves.

    This move returns to the data that the step aimed for, unless that is a large change.
    """
    linearization = point.linearization

    def correction() -> tuple[Array, float]:
        missed = reached - linearization.value - linearization.jvp(step.move[None])
        gradient = linearization.vjp(hessian.noise.precision(missed))[0]
        back = -hessian.solve(gradient, 0.1, step.stiffening)
        return back, hessian.layout.largest(back / hessian.prior.sd())

    back, longest = hessian.groups.agree(hessian.groups.attempt(correction))
    return step.move + back if longest < step.longest / 2 else None
