"""What lies beyond each stretch of an outline: as [[side]] says, or as the ice itself shows."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from geobayes.arrays import Array, Indices, Mask
from geobayes.case.fields import evaluate
from geobayes.case.maps import line_of
from geobayes.case.places import Places
from geobayes.errors import InputError, blaming
from geobayes.io.geo.crs import Frame
from icesheet_inverse.case.geometry_keys import Side, SideTable
from icesheet_inverse.case.observed_flow import ObservedFlow
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.velocity_maps import raster_axes
from icesheet_inverse.model.ends import End, Velocity, WaterLevel
from icesheet_inverse.model.flotation import Flotation, above_flotation, margin_of_survey, sea_of
from icesheet_inverse.model.footprint import Footprint

# An edge is a margin if it is thinner than both of these: in m, and as a share of the thickest ice.
# A map's last pixels can be thick, so more is allowed where the fields show bare ground beyond.
THIN, THIN_BESIDE_BARE = (30.0, 0.2), (150.0, 1.1)
# Floating ice flows out of a front at over this angle to it. Otherwise it flows in, or past.
MIN_OUTFLOW = np.radians(10)
HIGHEST_CLIFF = 120.0  # m above the water; ice that stands higher was cut out of a larger map
MAX_OFF_SHELF = 50.0  # m; no real shelf is thinner than its draught calls for by more
MAX_SUNKEN = 0.02  # if more of the surface is under level 0, no sea is assumed there


@dataclass(frozen=True)
class Recognised:
    """Attributes:
    edges: Those of the footprint, by the name of their side.
    ends: What lies beyond each.
    flotation: With its margin, and the water in which the ice may float though it has no front.
    heights: Above flotation in m, if the fields' errors leave in doubt what floats.
    notes: What the user should know of how they were taken.
    """

    edges: dict[str, Indices]
    ends: dict[str, End]
    flotation: Flotation
    heights: Array | None
    notes: list[str]


def recognise_sides(
    sides: Sequence[Side],
    outline: Outline,
    flow: ObservedFlow,
    footprint: Footprint,
    base: Array,
    surface: Array,
    flotation: Flotation,
    frame: Frame,
) -> Recognised:
    """Each edge goes to the first side that fits it."""
    rim, points, thickness = footprint.mesh.boundary, footprint.points, surface - base
    chosen: dict[str, Mask] = {}
    is_open = np.ones(len(rim), bool)

    def take(name: str, edges: Mask) -> None:
        if (edges := edges & is_open).any():
            chosen[name] = edges
            is_open[edges] = False

    described = {f"side[{number}]": side for number, side in enumerate(sides)}
    for name, side in described.items():
        if side.along is not None:
            with blaming(f"{name}.along"):
                line = line_of(side.along, frame)
                take(name, _along(line, points[rim], outline.cell_size / 2, is_open))

    sea = sea_of({name: side.front() for name, side in described.items()})
    if sea is None and np.mean(surface <= 0) <= MAX_SUNKEN:
        sea = WaterLevel(0.0)
    heights = above_flotation(flotation, sea, base, surface) if sea else thickness
    if sea and flotation.thickness is not None:
        margin = margin_of_survey(heights[base < sea.water_level])
        flotation = dataclasses.replace(flotation, margin=margin)
    floats = heights <= flotation.margin if flotation.floating is None else flotation.floating > 0.5
    middles = points[rim].mean(axis=1)
    beside_bare = outline.is_beside_bare(middles) & ~floats[rim].all(axis=1)
    level = sea.water_level if sea else -np.inf
    in_water = ((base < level - THIN[0]) & (surface < level + HIGHEST_CLIFF))[rim].all(axis=1)

    def is_under(limits: tuple[float, float]) -> Mask:
        return thickness[rim].mean(axis=1) < min(limits[0], limits[1] * thickness.max())

    may_flow_out = _may_flow_out(outline, points[rim], flow.velocity.at(middles, np.inf))
    take("front", may_flow_out & (floats[rim].all(axis=1) | (beside_bare & in_water)))
    take("margin", is_under(THIN) | (beside_bare & is_under(THIN_BESIDE_BARE)))
    for name, side in described.items():
        if side.along is None:
            if not is_open.any():
                raise InputError(f"{name}: no edge is left for it. Give its line as along.")
            take(name, is_open)
    take("cut", is_open)

    edges = {name: rim[among] for name, among in chosen.items()}
    ends: dict[str, End] = {}
    for name, pairs in edges.items():
        columns = np.unique(pairs)
        if name in described:
            side = described[name]
            # All of a side is near the edge, and yet its velocities are needed.
            on_side = Places.of_map(points[columns], frame)
            on_side = dataclasses.replace(on_side, rim=points[pairs])
            ends[name] = (
                side.condition or side.front() or Velocity(*side_velocity(side, name, on_side).T)
            )
        elif name == "cut":
            ends[name] = _observed_cut(flow, points[columns], thickness[columns])
        else:
            # Ice at rest stands in for the wedge beyond a margin, where a cliff would spread.
            ends[name] = (sea or WaterLevel(0.0)) if name == "front" else "overburden"
    notes = [_note(footprint, edges, ends)]
    if sea is None and flotation.floating is None and (surface > 0).any():
        notes.append("No sea is assumed, since part of the surface is below level 0.")
    # Sides that are all described, with no water, may be those of a slab that merely lies low.
    is_shelf = "cut" in ends or (flotation.thickness is not None and heights.min() > -MAX_OFF_SHELF)
    if is_in_doubt := is_shelf and flotation.floating is None and flotation.margin > 2:
        notes.append(
            f"Ice within {flotation.margin:.0f} m of flotation is taken to float, as the surface "
            "and the thickness disagree by that much. To overrule that, give geometry.floating."
        )
    flotation = dataclasses.replace(flotation, sea=sea if is_shelf else None)
    return Recognised(edges, ends, flotation, heights if is_in_doubt else None, notes)


def side_velocity(side: SideTable, key: str, places: Places) -> Array:
    """A raster's component lies along that raster's own axis."""
    assert places.on_map is not None
    velocity = np.zeros(places.on_map.shape)
    for axis, (name, field) in enumerate((("vx", side.vx), ("vy", side.vy))):
        direction = raster_axes(field, name, places.on_map, places.frame)[..., axis]
        velocity += evaluate(field or 0.0, f"{key}.{name}", places)[:, None] * direction
    return velocity


def _along(line: Array, edges: Array, reach: float, is_open: Mask) -> Mask:
    """Those edges that lie within reach of the line, and run with it rather than across."""
    if len(np.unique(line, axis=0)) < 2:
        raise InputError("needs at least two vertices. Add some.")
    path, ends = shapely.LineString(line), shapely.points(edges)
    feet = shapely.line_interpolate_point(path, shapely.line_locate_point(path, ends))
    is_near = (shapely.distance(ends, feet) <= reach).all(axis=1)
    follows = is_near & (shapely.distance(*feet.T) > shapely.distance(*ends.T) / 2)
    if not follows.any():
        raise InputError(
            f"follows no part of the outline to within {reach:.3g} m. Snap it to that."
        )
    if not (follows & is_open).any():
        raise InputError("follows only what an earlier side describes. Remove one of them.")
    return follows


def _may_flow_out(outline: Outline, edges: Array, velocity: Array) -> Mask:
    """True also if no velocity is known."""
    normals = (edges[:, 1] - edges[:, 0]) @ [[0, -1], [1, 0]]
    normals[shapely.contains_xy(outline.drawn, edges.mean(axis=1) + 1e-4 * normals)] *= -1
    sizes = np.linalg.norm(normals, axis=1) * np.linalg.norm(velocity, axis=1)
    return ~((normals * velocity).sum(axis=1) <= np.sin(MIN_OUTFLOW) * sizes)


def _observed_cut(flow: ObservedFlow, points: Array, thickness: Array) -> Velocity:
    velocity = flow.velocity.at(points, 2 * thickness)
    if (is_unknown := np.isnan(velocity[:, 0])).any():
        worst = np.argmax(thickness * is_unknown)
        raise InputError(
            f"geometry.outline: cuts through {thickness[worst]:.0f} m of ice at x = "
            f"{points[worst, 0]:.8g}, y = {points[worst, 1]:.8g}, and no velocity is read near "
            "there. Give both vx and vy in [observations]; or describe the cut in a [[side]], "
            'as with condition = "divide".'
        )
    return Velocity(*velocity.T)


def _note(footprint: Footprint, edges: dict[str, Indices], ends: dict[str, End]) -> str:
    kinds = []
    for name, end in ends.items():
        kind = {"margin": "margin", "cut": "cut, at the observed velocity"}.get(name, f"{end}")
        if isinstance(end, WaterLevel):
            kind = f"front, in water at level {end.water_level:g}"
        elif isinstance(end, Velocity) and name != "cut":
            kind = "cut, at the given velocity"
        length = footprint.mesh.measures(edges[name]).sum() / 1000
        kinds.append(f"{length:.4g} km of {kind}" + f" ({name})" * name.startswith("side"))
    return f"The outline is taken as {'; '.join(kinds)}."
