"""A search for other minima of the cost, which a Gaussian around the MAP would miss."""

import contextlib

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.laplace import laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

DISTANCES = (1.5, 2.5)  # in prior sds, of pairs of starts on either side of the prior's mean
MANY_DATA = 10  # for each parameter. So many are seldom fitted in two ways, and get one pair
MAX_PARAMETERS = 20  # among more, a few starts find nothing, and each costs a whole inversion
MAX_STEPS = 15
MAX_RISE = 3.0  # of the cost; a minimum that is higher by this has a twentieth of the density


def other_minimum(
    posterior: Posterior, found: Array, groups: Groups, stream: Stream
) -> Array | None:
    """One that is about as deep as `found` or deeper, with a ridge between the two."""
    prior = posterior.tempered_prior
    alone = Groups.single(groups.comm)

    def cost(parameters: Array) -> float:
        return posterior.cost(parameters, posterior.model.predict(parameters))

    def search(numbers: range) -> Array:
        """The cost at the end, if that is another minimum; and the parameters there."""
        pair, side = divmod(numbers[0], 2)
        (step,) = prior.deviations(stream, [pair])
        step *= (-1) ** side * DISTANCES[pair] / prior.layout.largest(step / prior.sd())
        with contextlib.suppress(SolveError):
            fit = laplace(
                posterior, alone, start=prior.mean + step, tolerance=1.0, max_iterations=MAX_STEPS
            )
            end = fit.law.mean
            gap = (end - found)[None]
            is_apart = prior.layout.dot(gap[0], fit.law.precision(gap)[0]) > 9
            is_deep = is_apart and fit.converged and fit.cost < cost(found) + MAX_RISE
            if is_deep and cost((end + found) / 2) > max(fit.cost, cost(found)) + 1:
                return np.append(fit.cost, end)[None]
        return np.append(np.inf, found)[None]

    pairs = 1 if len(posterior.data) > MANY_DATA * prior.layout.size else len(DISTANCES)
    ends = groups.deal(2 * pairs, search, batch=1)
    best = ends[ends[:, 0].argmin()]
    return best[1:] if np.isfinite(best[0]) else None
