"""The maximum a posteriori (MAP) point, by Gauss-Newton steps in a trust region."""

import contextlib
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import Hessian
from geobayes.inference.line_search import NEAR_ENOUGH, Point, evaluate, line_search
from geobayes.inference.steps import TrustRegion
from geobayes.parallel.checkpoint import Record, State, Vectors
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

# Over more steps than this, round-off can grow until the path depends on the number of ranks. So
# that the end does not, the search then goes a hundred times as near the MAP.
LONG_SEARCH = 15
# A fall of the cost by this for each datum moves the fit by under 2 % of the noise's sd, RMS.
CRAWL = 1e-4
# If one draw in ten lies off a plateau, so many miss it once in a thousand runs.
PLATEAU_DRAWS = 64


@dataclass(frozen=True)
class MapEstimate:
    parameters: Array
    fitted: Array  # the model's value there
    hessian: Hessian
    hessian_point: Array  # where that was made: at most a last, short step away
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
    """The last step is the first that is shorter than `tolerance`, measured in posterior sds.

    A checkpoint holds the trust region's radius as "reach", and the data basis as "focus".
    """
    layout = posterior.prior.layout
    prior_sd = posterior.tempered_prior.sd()
    region, distance, costs = TrustRegion(), np.inf, []
    hessian_point, data_basis = start, None  # the point and the basis of the present Hessian
    if saved := record.load(groups, points=layout, moves=layout, omitted=layout):
        secants = list(zip(saved["moves"], saved["omitted"], strict=True))
        region = TrustRegion(saved["reach"], secants)
        (start, hessian_point), data_basis = saved["points"], saved.get("focus")
        distance, costs = saved["distance"], saved["costs"].tolist()[:-1]
        record.checkpoint.resumed["map_steps"] += len(costs)
    point = evaluate(posterior, hessian_point, groups, rough=not saved)
    hessian = hessian_type(posterior, point.linearization, groups, data_basis)
    if saved:
        point = evaluate(posterior, start, groups)
    costs.append(point.cost)

    def state() -> State:
        secants = np.reshape(region.secants, (len(region.secants), 2, layout.local_size))
        return {
            "points": Vectors(layout, np.array([point.parameters, hessian_point])),
            "moves": Vectors(layout, secants[:, 0]),
            "omitted": Vectors(layout, secants[:, 1]),
            "reach": region.radius,
            "distance": distance,
            "costs": costs,
            **({} if data_basis is None else {"focus": data_basis}),
        }

    def moved() -> float:
        return groups.agree(layout.largest((point.parameters - hessian_point) / prior_sd))

    with groups.progress_bar("MAP") as bar:
        while True:
            if moved() > hessian.reuse_radius:
                hessian_point, data_basis = point.parameters, hessian.data_basis
                del hessian  # so that two are never held
                hessian = hessian_type(posterior, point.linearization, groups, data_basis)
            accuracy = float(np.clip(distance / 10, *hessian.step_errors))  # a forcing term
            step = region.propose(hessian, point.gradient, accuracy)
            distance = step.distance
            found = None
            is_long = len(costs) > LONG_SEARCH and hessian.polishes
            aim = tolerance / 100 if is_long else tolerance
            crawls = not hessian.polishes and _crawls(costs, distance, len(posterior.data))
            if distance > aim and len(costs) <= max_iterations and not crawls:
                found = line_search(posterior, hessian, point, step)
                if found is None and region.secants:
                    region.secants.clear()
                    continue
            if found is None and point.linearization.is_rough:
                point = evaluate(posterior, point.parameters, groups)
                continue
            if found is None:
                break
            earlier, (point, fraction) = point, found
            region.adapt_radius(step, fraction, point.cost - earlier.cost)
            # While the cost falls by 20 % a step, Gauss-Newton is enough (Fletcher and Xu 1987).
            if point.cost < 0.8 * earlier.cost or distance > hessian.secant_reach:
                region.secants.clear()
            elif moved() > hessian.reuse_radius:
                region.remember(*_secant(earlier, point))
            else:
                region.remember(*_secant(earlier, point, hessian))
            del earlier  # frees its factor
            costs.append(point.cost)
            bar.set_postfix_str(f"cost {point.cost:.6g}", refresh=False)
            bar.update()
            record.offer(groups, state)
    if moved() or not hessian.is_exact:
        del hessian
        hessian = hessian_type(posterior, point.linearization, groups)
    is_stuck = len(costs) <= max_iterations and distance <= NEAR_ENOUGH  # on round-off
    parameters, fitted = point.parameters, point.linearization.value
    if distance <= tolerance:  # so short a step needs no solve of the model
        parameters = parameters + step.move
        fitted = fitted + point.linearization.jvp(step.move[None])[0]
    converged = bool(distance <= tolerance or is_stuck or crawls)
    return MapEstimate(
        parameters, groups.agree(fitted), hessian, point.parameters, converged, costs
    )


def _crawls(costs: list[float], distance: float, count: int) -> bool:
    """Whether three steps have gained next to nothing among `count` data, and so would more."""
    return len(costs) > 3 and max(costs[-4] - costs[-1], distance**2 / 20) < CRAWL * count


def off_the_plateau(posterior: Posterior, found: MapEstimate, groups: Groups) -> Array | None:
    """A draw from the prior that fits better, if a search ended with a bad fit and hardly gained.

    Where no drawdown reaches a sensor, say, the data do not feel the parameters at all.
    """
    misfit, prior = posterior.misfit(found.fitted), posterior.tempered_prior
    is_bad = posterior.likelihood_weight * misfit > 2 * len(posterior.data)
    if not (is_bad and found.converged and found.costs[-1] > 0.9 * found.costs[0]):
        return None
    stream = Stream(0).child("plateau")

    def misfit_of(numbers: range) -> Array:
        with contextlib.suppress(SolveError), np.errstate(over="ignore", invalid="ignore"):
            return np.array([posterior.misfit(posterior.model(prior.draw(stream, numbers))[0])])
        return np.array([np.inf])

    misfits = np.nan_to_num(groups.deal(PLATEAU_DRAWS, misfit_of, batch=1), nan=np.inf)
    best = int(misfits.argmin())
    return prior.draw(stream, [best])[0] if misfits[best] < misfit else None


def _secant(old: Point, new: Point, kept: Hessian | None = None) -> tuple[Array, Array]:
    """A move, and the change of the gradient along it that the next Hessian does not explain."""
    move = new.parameters - old.parameters
    if kept:
        return move, new.misfit_gradient - old.misfit_gradient - kept.misfit_action(move[None])[0]
    return move, new.misfit_gradient - old.linearization.vjp(new.weighted_residual)[0]
