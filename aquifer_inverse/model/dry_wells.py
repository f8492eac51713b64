"""How near wells come to running dry, and when.

It goes by Girinskii's potential: the integral of the saturated thickness over the head, in m^2. In
it, the steady flow to a well is linear, under a water table or not. So Thiem's formula carries it
from where the mesh resolves the cone to the wall of the well.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stresses import Well, changes
from aquifer_inverse.model.water_table import NEAR_A_WELL
from geobayes.arrays import Array

MOST_TURNS = 200  # of a well's schedule, that are looked at


@dataclass(frozen=True)
class WellLevels:
    """One well in one test. Arrays go by time.

    Attributes:
        sensors: That read its head.
        left: The share that is left of its potential at rest, above the bottom of its screen.
        by_head: The derivative of that by the head.
        radius: At which that holds, in m: the well's own, if it has one.
        by_radius: Its derivative by the logarithm of that.
        reach: The distance within which heads mean nothing once it is dry, in m.
    """

    well: Well
    test: str
    sensors: Sensors
    left: Array
    by_head: Array
    radius: float
    by_radius: Array
    reach: float

    @property
    def dry_time(self) -> float | None:
        """When it first runs dry, in d."""
        if self.left.min() > 0:
            return None
        last, times = int((self.left <= 0).argmax()), self.sensors.time
        around = [last, max(last - 1, 0)]
        return float(np.interp(0.0, self.left[around], times[around]))

    @property
    def narrowest(self) -> float:
        """The radius below which it would run dry, in m."""
        return self.radius * float(np.exp(-(self.left / np.maximum(self.by_radius, 1e-30)).min()))


def well_levels(model: AquiferModel, parameters: Array, end: float) -> list[WellLevels]:
    """Up to the time `end`, of the wells that take water from a layer whose bottom is known."""
    aquifer, site = model.aquifer, model.aquifer.site
    strata, watched = site.strata, []
    for number, (well, (_, last)) in enumerate(zip(site.wells, site.well_openings, strict=True)):
        has_bottom = strata.has_elevations or (last <= 1 and "specific_yield" in aquifer.known[0])
        if has_bottom and np.cumsum(changes(well.rate)[1]).max() > 0:
            tests = [test for test in site.tests if well.test in (None, test)]
            watched += [(number, test, *_sensors(model, number, test, end)) for test in tests]
    if not watched:
        return []
    sensors = [own for *_, own in watched]
    joined = Sensors.join(sensors)
    if _counts_from_start(site) and site.steady:
        joined = replace(joined, is_drawdown=np.ones(len(joined.time), bool))
    heads = model.observing(joined).predict(parameters) * np.where(joined.is_drawdown, -1, 1)
    pieces = np.split(heads, np.cumsum([len(own.time) for own in sensors])[:-1])
    return [
        _levels(model, parameters, *each, own) for each, own in zip(watched, pieces, strict=True)
    ]


def _counts_from_start(site: Site) -> bool:
    """Whether the site has only a thickness, which lies below whatever head it starts from."""
    return not (site.has_water_table or site.strata.has_elevations)


def _sensors(model: AquiferModel, number: int, test: str, end: float) -> tuple[float, Sensors]:
    """The radius that they stand for. They read in the well, or over a disc of a few cells."""
    site, stack = model.aquifer.site, model.aquifer.stack
    well = site.wells[number]
    turns, sizes = changes(well.rate)
    # A level is lowest as a high rate ends.
    highest = np.argsort(-np.cumsum(sizes)[:-1], kind="stable")[:MOST_TURNS]
    times = np.concatenate([turns[1:][highest], np.linspace(0, end, 13)])
    times = np.append(times, turns[0] + max(end - turns[0], 0) * np.geomspace(1e-4, 1, 17))
    times = np.zeros(2) if site.steady else np.unique(times[times <= end])
    radius = stack.nominal_radii[number] * (1 if site.radial else 2)
    if well.radius and (radius <= well.radius or number in stack.casings):
        return well.radius, Sensors.of(well.x, well.y, times, test=test)
    top, bottom = well.screen or (np.nan, np.nan)
    # The mean of a logarithmic cone over a disc is its value at exp(-1/2) of the disc's radius.
    return 2 * radius * np.exp(-0.5), Sensors.of(
        well.x,
        well.y,
        times,
        test=test,
        patch_radius=2 * radius,
        layer=well.layer or "",
        screen_top=top,
        screen_bottom=bottom,
    )


def _levels(
    model: AquiferModel,
    parameters: Array,
    number: int,
    test: str,
    radius: float,
    sensors: Sensors,
    heads: Array,
) -> WellLevels:
    aquifer, site = model.aquifer, model.aquifer.site
    well, cell, strata = site.wells[number], site.well_cells[number], site.strata
    first, last = site.well_openings[number]
    layer = int(np.ceil(last)) - 1
    thickness = aquifer.in_cells("thickness", parameters, layer)[cell]
    # The cells count as in Thiem's formula, evenly in the logarithm of the distance.
    mesh = site.elements.mesh
    distances = well.distances(mesh.points[mesh.cells].mean(axis=1))
    near = np.union1d(np.flatnonzero(distances < radius), [cell])
    weights = mesh.measures(mesh.cells[near]) / distances[near].clip(radius / 3) ** 2
    logs = np.log(aquifer.in_cells("conductivity", parameters, layer)[near])
    conductivity = np.exp(np.average(logs, weights=weights))
    surface, top = strata.surface[layer, cell], strata.top[layer, cell]
    bottom, foot = surface - thickness, surface - (last - layer) * thickness
    if _counts_from_start(site):
        heads = surface + heads - heads[0] * (not site.steady)

    def potential(head: Array | float) -> Array:
        wet = np.clip(head, bottom, top) - bottom
        return wet * (head - bottom - wet / 2)

    if site.has_water_table or last - first < 1:
        values, slopes = potential(heads), np.clip(heads, bottom, top) - bottom
        values += thickness * np.minimum(heads - bottom, 0) / 20  # so that it goes on falling
    else:  # a fixed thickness gives the change of the potential, and not that of the head
        values, slopes = potential(surface) + thickness * (heads - surface), thickness + 0 * heads
    rates = well.rates(sensors.time + site.steady)
    by_radius = rates / (2 * np.pi * conductivity * min(last - first, 1))
    values -= by_radius * np.log(radius / (well.radius or radius))
    full = potential(max(heads[0], surface)) - potential(foot)
    left = (values - potential(foot)) / full
    return WellLevels(
        well,
        test,
        sensors,
        left,
        slopes / full,
        well.radius or radius,
        by_radius / full,
        max(radius, NEAR_A_WELL * thickness),
    )
