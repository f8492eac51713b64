"""3-D ice over an outline: a mesh that is finer where the ice changes fast, and its columns."""

import dataclasses

import numpy as np
import shapely

from geobayes.arrays import Array
from geobayes.case.fields import evaluate
from geobayes.case.places import Places
from geobayes.errors import InputError, blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.mesh.domain import SIDES, Domain, longest_sides
from geobayes.mesh.meshing import mesh_outline
from geobayes.mesh.refinement import Sizing, bisect
from icesheet_inverse.case.elevations import floating_share
from icesheet_inverse.case.extent import Columns
from icesheet_inverse.case.geometry_keys import Geometry
from icesheet_inverse.case.observed_flow import ObservedFlow
from icesheet_inverse.case.outline import USUAL_TRIANGLES, Outline, side_of_cells
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.sides import THIN_BESIDE_BARE, recognise_sides
from icesheet_inverse.model.flotation import Flotation
from icesheet_inverse.model.footprint import Footprint
from icesheet_inverse.model.volume import BARE, Volume

# A cell is halved if the thickness or the speed changes across it by over this share of its peak,
# or departs from a straight line by over the second.
MAX_CHANGE, MAX_BEND = 0.3, 0.02
SHRINKING = 6  # the largest cells' side over the smallest's
# Halving stops at this many times the even mesh's vertices; or later, up to so many in all.
MAX_GROWTH, FREE_VERTICES = 1.3, 700
CLIFF = 2 * THIN_BESIDE_BARE[0]  # m. Half of a step this high is still no margin
THINNEST = 2 * BARE  # m. No column is thinner, so that the ice covers all of its outline
# For flow that is solved on the plane: the least and the most triangles of a default mesh; and the
# share of them that its even mesh has, which leaves the others to where the ice changes fast.
PLANE_TRIANGLES, EVEN_SHARE = (1500, 14_000), 0.4


def detailed(outline: Outline, case: IceCase, flow: ObservedFlow, frame: Frame) -> Outline:
    """The outline with the default mesh of depth-integrated flow, which can afford many cells.

    That has about a vertex for each place of the readings. But its cells are on average no smaller
    than the mean thickness, since the surface shows little detail that is shorter.
    """
    domain = _even_mesh(outline, outline.cell_size)
    with intake.recording():  # the columns are read again later, with remarks
        centres = domain.mesh.points[domain.mesh.cells].mean(axis=1)
        thickness = np.nan_to_num(Columns.at(case.geometry, centres, frame).thickness).clip(0)
    mean = np.average(thickness, weights=domain.mesh.measures(domain.mesh.cells))
    useful = (side_of_cells(outline.given.area, 1) / max(float(mean), 1.0)) ** 2
    triangles = min(float(np.clip(2 * len(flow.speed.places), *PLANE_TRIANGLES)), useful)
    cell_size = min(side_of_cells(outline.given.area, EVEN_SHARE * triangles), outline.cell_size)
    return dataclasses.replace(outline.drawn_for(cell_size), triangles=triangles)


def outlined_ice(
    case: IceCase, outline: Outline, flow: ObservedFlow, frame: Frame, fineness: float
) -> tuple[Volume, list[str]]:
    """With `fineness` times the first mesh's cells along each axis. Also a note on each side."""
    keys = case.geometry
    with blaming("geometry.outline"):
        domain = _even_mesh(outline, outline.cell_size / fineness)
    with intake.recording():  # the columns are read again below, with remarks
        domain = _adapted(domain, keys, outline, flow, frame, fineness)
    footprint = Footprint(domain.mesh, {})
    surface, thickness = _elevations(keys, outline, footprint, frame)

    def places(points: Array) -> Places:
        return _near_edge(outline, points, frame)

    measured = None if keys.thickness is None else thickness
    flotation = Flotation(case.ice.density, measured, floating_share(keys, footprint, places))
    base = surface - thickness
    sides = recognise_sides(case.side, outline, flow, footprint, base, surface, flotation, frame)
    footprint, layers = Footprint(domain.mesh, sides.edges), max(round(keys.layers * fineness), 1)
    if case.flow != "stokes":  # more would only leave Stokes's coarse mesh fewer columns
        layers = min(layers, keys.layers + 1)
    try:
        ice = Volume.over(footprint, base, surface, layers, sides.ends, sides.flotation)
    except InputError as error:  # an outline's case has no [sides]
        raise InputError(str(error).replace("sides.", "geometry.outline: ", 1)) from None
    return dataclasses.replace(ice, surveyed_heights=sides.heights), sides.notes


def _even_mesh(outline: Outline, cell_size: float) -> Domain:
    points, cells = np.empty((0, 2)), np.empty((0, 3), int)
    for piece in shapely.get_parts(outline.drawn):
        rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(piece)]
        mesh = mesh_outline(rings, Sizing(cell_size)).mesh
        points, cells = (
            np.vstack([points, mesh.points]),
            np.vstack([cells, len(points) + mesh.cells]),
        )
    return Domain.ordered(points, cells, {}, {})


def _adapted(
    domain: Domain,
    keys: Geometry,
    outline: Outline,
    flow: ObservedFlow,
    frame: Frame,
    fineness: float,
) -> Domain:
    """The worst cells are halved first, a few at a time."""
    most = max(MAX_GROWTH * domain.mesh.size, FREE_VERTICES * fineness**2)
    most = max(most, outline.triangles / 2 * fineness**2)
    sharpness = fineness * max(np.sqrt(outline.triangles / USUAL_TRIANGLES), 1)
    smallest = max(outline.cell_size / SHRINKING, outline.extent.step) / fineness
    while domain.mesh.size < most:
        corners = domain.mesh.points[domain.mesh.cells]
        points = np.hstack([corners, corners[:, SIDES].mean(axis=2)]).reshape(-1, 2)
        thickness = Columns.at(keys, points, frame).thickness.clip(0)
        fields = thickness, flow.speed.at(points, 0.0)[:, 0]
        excess = np.max([_excess(field.reshape(-1, 6), sharpness) for field in fields], axis=0)
        sides = longest_sides(corners)
        # Detail that is much shorter than the thickness hardly reaches the surface.
        excess[sides < 1.5 * np.fmax(smallest, thickness[::6] / 4 / fineness)] = 0
        if len(worst := np.flatnonzero(excess > 1)) == 0:
            break
        worst = worst[np.argsort(-(excess * sides)[worst].round(6), kind="stable")]
        room = max(int((most - domain.mesh.size) / 2), len(sides) // 25, 1)
        domain = bisect(domain, 1 + np.isin(np.arange(len(sides)), worst[:room]))
    return domain


def _excess(values: Array, fineness: float) -> Array:
    """From a field at each cell's corners and its sides' middles: over 1 if it is too large."""
    peak = np.quantile(np.abs(np.nan_to_num(values)), 0.99) or np.inf
    change = np.ptp(values, axis=1) * fineness / MAX_CHANGE
    bend = (
        np.abs(values[:, 3:] - values[:, SIDES].mean(axis=2)).max(axis=1) * fineness**2 / MAX_BEND
    )
    return np.nan_to_num(np.maximum(change, bend) / peak)


def _elevations(
    keys: Geometry, outline: Outline, footprint: Footprint, frame: Frame
) -> tuple[Array, Array]:
    """The surface and the thickness of each column, in m, such that the ice keeps its volume."""
    to_places, to_columns = footprint.conserving(footprint.mesh.cells)
    points = _off_cliffs(to_places @ footprint.points, keys, outline, frame)
    columns = Columns.at(keys, points, frame)
    places = _near_edge(outline, points, frame)
    assert places.spare is not None
    places = dataclasses.replace(places, spare=places.spare | columns.is_bare)
    remedy = (
        "Fill the gap; or if it is bare ground, give it a thickness of 0, or a hole in an outline"
    )
    values = {
        name: evaluate(sample, f"geometry.{name}", places, remedy=remedy)
        for name, sample in columns.samples.items()
    }
    thickness = values["surface"] - values["bed"] if "bed" in values else values["thickness"]
    if np.median(thickness) < 0:
        raise InputError("geometry: the surface is below the bed. Both are elevations, in m.")
    # The correction must not sink a low surface into the sea.
    surface = (to_columns @ values["surface"]).clip(values["surface"].min())
    return surface, (to_columns @ thickness.clip(0)).clip(THINNEST)


def _off_cliffs(points: Array, keys: Geometry, outline: Outline, frame: Frame) -> Array:
    """Where a map's ice ends in a step, places at the edge move inward, past the pixels' blend."""
    core = outline.extent.ice.buffer(-1.1 * outline.extent.step)
    shapely.prepare(core)
    (chosen,) = np.nonzero(outline.is_beside_bare(points) & ~shapely.contains_xy(core, points))
    if core.is_empty or len(chosen) == 0:
        return points
    lines = shapely.shortest_line(core, shapely.points(points[chosen]))
    inside = shapely.get_coordinates(lines)[::2]
    with intake.recording():
        columns = Columns.at(keys, inside, frame)
    surface, thickness = columns.samples["surface"].values, columns.thickness
    is_cliff = (thickness > CLIFF) | ((surface > 0) & (surface < thickness))  # or it is in the sea
    points[chosen[is_cliff]] = inside[is_cliff]
    return points


def _near_edge(outline: Outline, points: Array, frame: Frame) -> Places:
    return dataclasses.replace(Places.of_map(points, frame), spare=outline.is_near_edge(points))
