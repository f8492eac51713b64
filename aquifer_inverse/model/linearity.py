"""Whether the linear equation can stand for a site's true water table, and its rivers' beds.

A thickness that is off by a share d puts the heads off by up to d / 2 times their range in space.
Where that bound does not settle it, both equations are solved. Right beside a well, the thinning
changes only the heads there, so the judgement starts halfway to the nearest sensor.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.balance import snapshot_times
from aquifer_inverse.model.dry_wells import well_levels
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from geobayes import SolveError
from geobayes.arrays import Array, Mask

# The error that is put up with is half the noise, within these shares of the heads' change.
LEAST_ERROR, MOST_ERROR = 0.002, 0.006
CLEARLY_NONLINEAR = 0.05  # likewise
LEFT_IN_WELLS = 0.5  # of their potential: see `dry_wells`
FLAT = 0.03  # of the thickness, by which heads at rest may vary and still not depend on it


def linearised(site: Site) -> Site:
    """With its thickness at rest, and with heads that stay above every bed."""
    boundaries = [
        dataclasses.replace(b, kind="river", bottom=None) if b.switches else b
        for b in site.boundaries
    ]
    return dataclasses.replace(site, water_table=False, boundaries=boundaries)


def heads_on_map(aquifer: Aquifer, states: Array) -> Array:
    """From `AquiferModel.history`, to those at each layer's top: by layer, time, test and vertex.

    The first test is that without wells.
    """
    runs = states + states[:, :1] * (np.arange(states.shape[1]) > 0)[:, None]
    layers = range(len(aquifer.site.layer_names))
    flat = [(aquifer.stack.on_map((n, n)) @ runs.reshape(-1, runs.shape[2]).T).T for n in layers]
    return np.reshape(flat, (len(layers), *runs.shape[:2], -1))


def is_nonlinear_at_rest(site: Site, heads: Array) -> bool:
    """From `heads_on_map`, at the start alone. Then no parameters would make it linear."""
    if _leaves_a_bed(site, heads):
        return True
    if not (site.has_water_table and site.strata.has_elevations):
        return False
    strata, in_cells = site.strata, heads[:, 0, 0][:, site.elements.mesh.cells].mean(axis=-1)
    surface = np.minimum(in_cells, strata.top)
    is_open = in_cells < strata.top
    return any(
        np.ptp(level[own]) > FLAT * (level - bottom)[own].min()
        for level, bottom, own in zip(surface, strata.bottom, is_open, strict=True)
        if own.any()
    )


def is_outgrown(
    model: AquiferModel, site: Site, sensors: Sensors, parameters: Array, noise: float
) -> bool:
    """Up to the last sensor. `model` is that of the `linearised` site; `noise` is in m."""
    aquifer, end = model.aquifer, float(sensors.time.max())
    read = np.quantile(np.unique(sensors.time), np.linspace(0, 1, 8), method="nearest")
    times = np.union1d(snapshot_times(aquifer, end), [end / 100, end / 10, *read])
    heads = heads_on_map(aquifer, model.history(parameters, times)[0])
    if _leaves_a_bed(site, heads):
        return True
    if not site.has_water_table:
        return False
    if any(each.left.min() < LEFT_IN_WELLS for each in well_levels(model, parameters, end)):
        return True

    strata, cells, far = site.strata, site.elements.mesh.cells, is_far(site, sensors, 0.5)
    (chosen,) = np.nonzero(far[cells].all(axis=1))
    thinning = 0.0
    for layer in range(len(strata.names) if strata.has_elevations else 1):
        lowest, highest = (
            extreme(heads[layer], axis=(0, 1))[cells[chosen]].mean(axis=1)
            for extreme in (np.min, np.max)
        )
        top, surface = strata.top[layer, chosen], strata.surface[layer, chosen]
        is_confined = strata.is_confined[layer, chosen]
        crosses = np.where(is_confined, lowest < top, highest > top + 1e-3).any()
        if crosses and {"specific_yield", "specific_storage"} <= aquifer.known[layer]:
            return True
        moved = np.abs(np.minimum([lowest, highest], top) - surface)
        thickness = aquifer.in_cells("thickness", parameters, layer)[chosen]
        thinning = max(thinning, (moved / thickness).max(initial=0.0))

    heads = heads[..., far]
    spread = np.ptp(heads, axis=-1).max()
    change = np.abs(heads - heads[:, :1, :1]).max() or spread
    bound = thinning * spread / 2
    allowed = np.clip(noise / 2, LEAST_ERROR * change, MOST_ERROR * change) + 1e-9
    if bound <= allowed:
        return False
    if site.radial or thinning * min(spread, change) / 2 > CLEARLY_NONLINEAR * change:
        return True
    try:
        true = AquiferModel(site, sensors, model.layout)
        true_heads = heads_on_map(true.aquifer, true.history(parameters, times)[0])
        return bool(np.abs(true_heads[..., far] - heads).max() > allowed)
    except SolveError:
        return True


def _leaves_a_bed(site: Site, heads: Array) -> bool:
    elements = site.elements
    for boundary in (b for b in site.boundaries if b.switches):
        vertices = np.unique(boundary.edges)
        dofs = elements.vertex_dofs[vertices]
        bed = boundary.levels(dofs).max(axis=0)
        if boundary.bottom is not None:
            bed = np.broadcast_to(boundary.bottom, elements.size)[dofs]
        if (heads[site.layers_of(boundary)[0]][..., vertices] < bed + 0.01).any():
            return True
    return False


def is_far(site: Site, sensors: Sensors, share: float) -> Mask:
    """By vertex: whether it is further from each well than this share of the nearest sensor."""
    points = site.elements.mesh.points
    far = np.ones(len(points), bool)
    for well in site.wells:
        near = (
            well.radius
            if well.radius and sensors.inside(well).any()
            else share * sensors.clearance(well)
        )
        far &= well.distances(points) >= near
    return far if far.any() else ~far
