"""Cutting layers into sub-layers, where sensors feel water flow vertically.

That is near a well that is open to part of a layer; and under a water table, until the delayed
yield has caught up with a change of a well's rate (Neuman 1972).
"""

import dataclasses
import itertools
from collections.abc import Collection

import numpy as np

from aquifer_inverse.model.parameters import quantities_by_layer
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stack import MAX_REACH
from aquifer_inverse.model.stresses import Well, changes
from geobayes.arrays import Array

# Sizes are shares of the layer's thickness. They grow away from the water table and screens' ends.
THINNEST, AT_WATER_TABLE, THICKEST, GROWTH = 0.004, 0.02, 0.2, 0.5
MAX_SUBLAYERS = 24
# Vertical flow is under 1 % of the drawdown past so many times thickness / sqrt(anisotropy) from a
# well (Hantush 1964), and so many times specific_yield * thickness / the vertical conductivity.
DISTANCE, DELAY = 2.0, 10.0
DOUBT = {"conductivity": 5.0, "anisotropy": 10.0}  # factors by which inferred values may be lower


def fitted_to(site: Site, sensors: Sensors, parts: Collection[str]) -> Site:
    """The site with the detail that these sensors need. `parts` names the parameters."""
    known = quantities_by_layer(site, parts)
    cuts = site.sublayers or [
        _cuts(_features(site, layer, sensors, known[layer], parts), site.fineness)
        for layer in range(len(known))
    ]
    boundaries = [
        dataclasses.replace(b, is_gauged=True) if b.kind == "head" and n in sensors.river else b
        for n, b in enumerate(site.boundaries)
    ]
    reaches = {n: _skin_reach(well, sensors) for n, well in enumerate(site.wells) if well.radius}
    return dataclasses.replace(
        site, sublayers=cuts, boundaries=boundaries, skin_reaches=site.skin_reaches or reaches
    )


def _features(
    site: Site, layer: int, sensors: Sensors, known: Collection[str], parts: Collection[str]
) -> dict[float, float]:
    """The depths that need thin sub-layers, each with how thin."""
    values, heads = site.values_of(layer), sensors.take(np.flatnonzero(sensors.river < 0))

    def least(quantity: str) -> float:
        doubt = DOUBT[quantity] if any(quantity in part for part in parts) else 1.0
        return float(np.median(np.ravel(values.get(quantity, 1.0)))) / doubt

    features: dict[float, float] = {}
    for well, cell, opening in zip(site.wells, site.well_cells, site.well_openings, strict=True):
        ends = np.clip(opening - layer, 0, 1)
        if ends[0] == ends[1] or len(heads.time) == 0:
            continue
        thickness = float(site.strata.rough_thickness(layer)[cell])
        nearest = max(well.distances(heads.places).min(), well.radius or 0.0)
        scaled = nearest * np.sqrt(least("anisotropy")) / thickness
        if scaled < DISTANCE:
            for end in ends[(ends > 1e-6) & (ends < 1 - 1e-6)].round(6).tolist():
                size = np.clip(scaled / 2, THINNEST, np.ptp(ends) / 5)
                features[end] = min(size, features.get(end, THICKEST))
        has_both = {"specific_yield", "specific_storage"} <= set(known) and not site.steady
        if has_both and layer == 0 and not site.strata.is_confined[layer, cell]:
            stored = float(np.median(np.ravel(values.get("specific_yield", 0.3)))) * thickness
            delay = stored / (least("conductivity") * least("anisotropy"))
            if site.radial or _shortest_lag(well, heads.time) < DELAY * delay:
                features[0.0] = AT_WATER_TABLE
    if features and "specific_yield" in known and not site.steady:
        features[0.0] = AT_WATER_TABLE
    return features


def _cuts(features: dict[float, float], fineness: float) -> Array:
    """The screens' ends are among them."""
    if not features:
        return np.array([0.0, 1.0])
    depths = np.linspace(0, 1, 4001)
    sizes = [size + GROWTH * np.abs(depths - depth) for depth, size in features.items()]
    counts = np.cumsum(1 / np.min(sizes, axis=0).clip(max=THICKEST)) * depths[1]
    counts *= min(MAX_SUBLAYERS / counts[-1], 1.0)
    cuts = [0.0]
    for ends in itertools.pairwise(sorted({0.0, 1.0, *features})):
        first, last = np.interp(ends, depths, counts)
        if last - first > 0.3 or ends[1] == 1:  # an end just below another shares its cut
            number = int(np.ceil(np.ceil(last - first) * fineness))
            cuts += [
                *np.interp(np.linspace(first, last, number + 1)[1:-1], counts, depths),
                ends[1],
            ]
    return np.array(cuts)


def _shortest_lag(well: Well, times: Array) -> float:
    """From a change of its rate, or its slug, to the next reading."""
    moments, sizes = (each[int(well.before_start) :] for each in changes(well.rate))
    moments = np.concatenate([[-np.inf], [0.0] * bool(well.slug), moments[sizes != 0]])
    return float((times - moments[np.searchsorted(moments, times) - 1]).min())


def _skin_reach(well: Well, sensors: Sensors) -> float:
    """A negative skin's shortcut ends halfway to the nearest sensor outside the well, if it can."""
    assert well.radius
    nearest = sensors.clearance(well)
    return float(max(np.clip(np.log(nearest / 2 / well.radius), 1.0, MAX_REACH), 0.5 - well.skin))
