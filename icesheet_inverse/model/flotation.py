"""Where the ice floats, and at what height."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from geobayes.arrays import Array, Mask
from geobayes.errors import InputError, blaming
from icesheet_inverse.model.ends import End, WaterLevel
from icesheet_inverse.model.footprint import Footprint
from icesheet_inverse.physics import ICE_DENSITY

# Ice within this height of floating floats, in m. Surveys cannot tell the difference.
FLOTATION_MARGIN = 1.0
# But ice that nears flotation steadily, by at least this much in each metre, stays grounded until
# it is there. Otherwise the margin would move a gentle grounding line far upstream.
MIN_APPROACH = 1e-4
_ROUND_OFF = 0.01  # m
# Firn and the geoid lift a surveyed shelf by 15 m, give or take 10. Up to the first height above
# flotation, in m, it is taken to float; up to the second it may; a shift past the third is a slip.
SURVEY_MARGIN, DOUBTFUL_MARGIN, MAX_SHIFT = 25.0, 50.0, 100.0


@dataclass(frozen=True)
class Flotation:
    """How the ice meets the water at its fronts.

    Attributes:
        density: Of the ice, in kg/m^3.
        thickness: The measured one of each column, in m. A floating column keeps it, and is
            shifted up or down. Without it, or where it is NaN, the surface says how thick that is.
        floating: Whether each column floats; or a number for each, which is over 0.5 if it does.
            The grounding line is where that passes 0.5. With no front, such ice floats in a sea
            at level 0. By default those columns float that the water would lift.
        sea: Water that reaches every side, for ice with no front.
        margin: Ice that is within this height of floating floats, in m.
    """

    density: float = ICE_DENSITY
    thickness: Array | None = None
    floating: Mask | Array | None = None
    sea: WaterLevel | None = None
    margin: float = FLOTATION_MARGIN


def float_ice(
    flotation: Flotation,
    footprint: Footprint,
    base: Array,
    surface: Array,
    ends: Mapping[str, End | None],
    table: str,
) -> tuple[Array, Array]:
    """Moves `base` and `surface` to flotation, in place. `table` names the ends in errors.

    Returns:
        The `grounding` of an IceBody; and how far each column's surface was raised, in m.
    """
    fronts = {name: end for name, end in ends.items() if isinstance(end, WaterLevel)}
    if flotation.sea and not fronts:
        fronts = dict.fromkeys(ends, flotation.sea)
    heights, given = np.maximum(surface - base, 2 * FLOTATION_MARGIN), surface.copy()
    for name, water in fronts.items():
        with blaming(f"{table}.{name}"):
            if water.water_density <= flotation.density:
                raise InputError("the water must be denser than the ice. Correct water_density.")
            reached = _reached(water, name, footprint, base, surface)
        if flotation.floating is None:
            above = above_flotation(flotation, water, base, surface)
            above -= flotation.margin - FLOTATION_MARGIN
            _settle(flotation, water, reached & (above < 0), base, surface)
            heights[reached] = np.minimum(heights, above)[reached]
    if flotation.floating is None:
        grounding = _grounding(heights, footprint)
    else:
        afloat = (flotation.floating > 0.5) & (surface > base)
        water, distance = sea_of(ends) or WaterLevel(0.0), np.abs(flotation.floating - 0.5) + 1e-9
        with blaming("geometry.floating"):
            _require_freeboard(water, footprint, afloat, surface)
        _settle(flotation, water, afloat, base, surface)
        grounding = np.where(afloat, -distance, distance)
    raised = surface - given
    if abs(raised[worst := int(np.abs(raised).argmax())]) > MAX_SHIFT:
        raise InputError(
            f"geometry: to float, the surface at {_place(footprint, worst)} would move by "
            f"{raised[worst]:.0f} m. Correct the thickness or the water's level; and give any "
            "geometry.floating as 0 for grounded ice, and 1 for floating."
        )
    return grounding, raised


def above_flotation(flotation: Flotation, water: WaterLevel, base: Array, surface: Array) -> Array:
    """By how much each column is too thick for this water to lift, in m."""
    draught = (water.water_level - base) * water.water_density / flotation.density
    measured = np.inf if flotation.thickness is None else flotation.thickness
    return np.fmin(surface - base, measured) - draught


def margin_of_survey(heights: Array) -> float:
    """The `margin` that holds nine tenths of a shelf, from all columns' heights above flotation.

    Fields that reach flotation and never pass it were made to agree, and need none.
    """
    near = heights[heights < SURVEY_MARGIN]
    if len(near) == 0 or abs(near.min()) <= FLOTATION_MARGIN:
        return FLOTATION_MARGIN
    return float(np.clip(np.quantile(near, 0.9), 0, SURVEY_MARGIN - 1) + FLOTATION_MARGIN)


def _grounding(heights: Array, footprint: Footprint) -> Array:
    """The heights above flotation, changed so that they pass zero at the grounding line."""
    grounded = heights > FLOTATION_MARGIN
    if grounded.all():
        return heights
    start, end = footprint.steps.T
    steps, falls = footprint.points[end] - footprint.points[start], heights[start] - heights[end]
    is_steady = (falls > MIN_APPROACH * np.linalg.norm(steps, axis=1)) & (heights[end] > _ROUND_OFF)
    is_steady &= falls <= 2 * FLOTATION_MARGIN
    while (spreading := is_steady & grounded[start] & ~grounded[end]).any():
        grounded[end[spreading]] = True

    # All of a shelf has a height of zero, so the trend on the grounded side must place the line.
    crosses, cells = grounded[start] & ~grounded[end], footprint.mesh.cells
    start, end, cells = start[crosses], end[crosses], cells[grounded[cells].all(axis=1)]
    gradients = np.column_stack([footprint.gradients(heights, cells), np.ones(len(cells))])
    sums = footprint.sum_around(np.column_stack([start, start]), cells, gradients)
    trend = heights[start] + (sums[:, :-1] * steps[crosses]).sum(axis=1) / sums[:, -1].clip(1)
    mean = np.bincount(end, trend, len(heights)) / np.bincount(end, minlength=len(heights)).clip(1)
    return np.where(grounded, heights, np.minimum(np.minimum(heights, mean), -1e-9))


def sea_of(ends: Mapping[str, End | None]) -> WaterLevel | None:
    """The lowest water at any front."""
    waters = [end for end in ends.values() if isinstance(end, WaterLevel)]
    return min(waters, key=lambda water: water.water_level, default=None)


def _reached(
    water: WaterLevel, side: str, footprint: Footprint, base: Array, surface: Array
) -> Mask:
    """The columns whose base is under this water, and joined to its front."""
    is_deep = base < water.water_level
    pairs = footprint.steps[is_deep[footprint.steps].all(axis=1)]
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(base), len(base)))
    basin = csgraph.connected_components(links, directed=False)[1]
    reached = is_deep & np.isin(basin, basin[footprint.side(side)])
    _require_freeboard(water, footprint, reached, surface)
    return reached


def _require_freeboard(water: WaterLevel, footprint: Footprint, wet: Mask, surface: Array) -> None:
    if (sunken := wet & (surface <= water.water_level)).any():
        raise InputError(
            f"the surface at {_place(footprint, int(sunken.argmax()))} is not above water_level. "
            "Lower the level, or end the domain at the ice front."
        )


def _place(footprint: Footprint, column: int) -> str:
    place = zip(footprint.names, footprint.points[column], strict=True)
    return ", ".join(f"{name} = {value:g}" for name, value in place)


def _settle(
    flotation: Flotation, water: WaterLevel, chosen: Mask, base: Array, surface: Array
) -> None:
    submerged = flotation.density / water.water_density
    # It can be no thicker than the sea floor allows.
    thickness = np.minimum(surface - base, (surface - water.water_level) / (1 - submerged))[chosen]
    if flotation.thickness is not None:
        measured = flotation.thickness[chosen]
        thickness = np.where(np.isnan(measured), thickness, measured)
    base[chosen] = water.water_level - submerged * thickness
    surface[chosen] = base[chosen] + thickness
