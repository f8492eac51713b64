"""What the radar alone says of the thickness's prior: its centre, its sd and its range.

Velocities far outnumber the radar. Left to them, the prior would grow rough enough for the
thickness to take up every error of the surface's slope.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, spatial, special

from geobayes.arrays import Array, Mask
from geobayes.case.priors import Spread
from geobayes.model_error.points import labels
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.sensors import THICKNESS

PATCH = 3  # mean thicknesses. Readings within one such square count as one
# The given thickness weighs as much as so many patches: against an offset, and against a factor.
PRIOR_PATCHES = (2.0, 0.5)
THINNEST = 0.1  # of the mean thickness. A ratio of thinner ice means little
MIN_PATCHES, MAX_READINGS = 15, 600  # that tell an sd and a range


@dataclass(frozen=True)
class RadarPrior:
    """Attributes:
    mean: The logarithm of a factor on the given thickness, at each node.
    spread: The sd of that logarithm, and its range in m; or None, if the radar is too sparse
        or neither is asked for.
    """

    mean: Array
    spread: tuple[float, float] | None

    @classmethod
    def of(cls, ice: IceBody, survey: Survey, used: Mask, stated: Spread) -> RadarPrior | None:
        """From the `used` readings. An sd or a range that is `stated` as a number is held.

        A modelled map is often too thick or too thin throughout, and has too much contrast. So the
        centre is a straight line through the radar's thickness against the map's.
        """
        if not (used := used & (survey.sensors.quantity == THICKNESS)).any():
            return None
        places, typical = survey.sensors.places[used], float(ice.thickness[ice.covered].mean())
        mapped = ice.footprint.interpolation(places) @ ice.thickness / typical
        read = survey.readings.values[used] / typical
        patch = labels(*np.floor((places - places.min(axis=0)) / (PATCH * typical)).T)
        terms = np.column_stack([np.ones(len(mapped)), mapped])
        weighted = terms.T / np.bincount(patch)[patch]
        normal = weighted @ terms + np.diag(PRIOR_PATCHES)
        added, share = np.linalg.solve(normal, weighted @ (read - mapped))

        def factors(given: Array) -> Array:
            """Beyond the thicknesses that the radar has seen, they stay as they are there."""
            given = np.maximum(given.clip(mapped.min(), mapped.max()), THINNEST)
            return np.maximum(1 + share + added / given, THINNEST)

        mean = np.log(factors(ice.thickness[ice.footprint.node_columns] / typical))
        if patch.max() + 1 < MIN_PATCHES or not stated.estimated:
            return cls(mean, None)
        some = slice(None, None, len(read) // MAX_READINGS + 1)
        fitted, read = np.maximum([mapped * factors(mapped), read], THINNEST)[:, some]
        sd, reach = (v if isinstance(v, float) else np.nan for v in (stated.sd, stated.range))
        held = np.log([sd, reach / typical, np.nan])
        sd, reach = _most_likely(places[some] / typical, np.log(read / fitted), fitted, held)
        return cls(mean, (sd, float(f"{reach * typical:.3g}")))


def _most_likely(places: Array, logs: Array, thickness: Array, held: Array) -> tuple[float, float]:
    """The sd and the range of a Matérn field, from its values `logs`. Lengths are in one unit.

    The readings also have an error of their own, which is as long at any `thickness`. `held` has
    the logarithms of those three, or NaN for each that is sought.
    """
    order, distances = 2 - places.shape[1] / 2, spatial.distance.cdist(places, places)
    # Wide priors, for the sd, the range and that error.
    centres, sds = np.log([0.3, 10.0, 0.05]), np.array([1.0, 1.0, 1.5])

    def cost(unknowns: Array) -> float:
        sd, reach, own = np.exp(unknowns)
        d = np.sqrt(8 * order) * distances / reach + 1e-9
        correlation = 2 ** (1 - order) / special.gamma(order) * d**order * special.kv(order, d)
        root = linalg.cholesky(sd**2 * correlation + np.diag((own / thickness) ** 2 + 1e-6), True)
        white = linalg.solve_triangular(root, logs, lower=True)
        return (
            white @ white
            + 2 * np.log(root.diagonal()).sum()
            + np.sum(((unknowns - centres) / sds) ** 2)
        )

    bounds = np.where(np.isnan(held), [centres - 3 * sds, centres + 3 * sds], held).T
    sd, reach, _ = np.exp(optimize.minimize(cost, bounds.mean(axis=1), bounds=bounds, tol=1e-5).x)
    return float(f"{sd:.3g}"), float(reach)
