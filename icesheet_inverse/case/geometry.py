"""From a case file's [geometry], [ends] and [sides] to the body of ice."""

import dataclasses
from pathlib import Path

import numpy as np

from geobayes import InputError
from geobayes.arrays import Array, Mask
from geobayes.case.fields import evaluate
from geobayes.case.maps import is_vector, line_of
from geobayes.case.places import Places
from geobayes.errors import blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.sources import DataFile, FieldTable
from icesheet_inverse.case.columns import along_flowline, over_rectangle
from icesheet_inverse.case.elevations import bed_and_surface, floating_share, margin
from icesheet_inverse.case.geometry_keys import EndTable, Geometry, SideTable
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.sides import side_velocity
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import End, Speed, Velocity
from icesheet_inverse.model.flotation import Flotation
from icesheet_inverse.model.flowline import Flowline
from icesheet_inverse.model.footprint import Grid
from icesheet_inverse.model.section import Section
from icesheet_inverse.model.track import Track
from icesheet_inverse.model.volume import BARE, Volume, rectangle

MAX_SAMPLES_ALONG = 20_000
MIN_LENGTH = 10.0  # m; a shorter flowline is in degrees or kilometres
# By the axes of the footprint: how many times the user's columns a finer mesh takes for detail.
MAX_FACTOR_FOR_DETAIL = {1: 8, 2: 2}


def build_ice(case: IceCase, path: Path, frame: Frame, fineness: float = 1.0) -> IceBody:
    """The ice, with `fineness` times the first mesh's cells along each axis and through it.

    An end whose speed is "observed" stands still for now.
    """
    keys = case.geometry
    flowline = None
    if isinstance(keys.flowline, DataFile) and keys.surface is None:
        if is_vector(keys.flowline):
            raise InputError(
                f"{path}: geometry: a line on the map needs surface and bed. Add them."
            )
        flowline = Flowline.read(keys.flowline, periodic=bool(keys.periodic), frame=frame)
    with blaming(path):
        if keys.flowline is None:
            return _volume(case, frame, _cells(case, None, frame, fineness))
        flowline = flowline or _sampled_flowline(keys, frame)
        cells = _cells(case, flowline, frame, fineness)
        if keys.surface is not None and cells[0] != keys.cells[0]:
            flowline = _resampled(keys, flowline, cells[0], frame)
        return _section(case, flowline, frame, cells)


def _cells(case: IceCase, flowline: Flowline | None, frame: Frame, fineness: float) -> list[int]:
    """Along each axis, and then through the ice."""
    keys = case.geometry
    is_own = "cells" in keys.model_fields_set
    if not case.model_error.mesh or (is_own and fineness <= 1):
        return _scaled(keys.cells, fineness)
    if flowline is None:
        needed = over_rectangle(case, frame)
    else:
        needed = [along_flowline(case, flowline, frame)]
    if not is_own:
        return _scaled([*needed, keys.cells[-1]], fineness)
    # The finer mesh is the measure of the user's, so it must see the detail that theirs misses.
    *scaled, layers = _scaled(keys.cells, fineness)
    most = MAX_FACTOR_FOR_DETAIL[len(needed)] * np.array(keys.cells[:-1])
    return [*np.maximum(scaled, np.minimum(needed, most)).tolist(), layers]


def _scaled(cells: list[int], fineness: float) -> list[int]:
    """A count that rounding would leave as it is changes by one, down to the least allowed."""
    if fineness == 1:
        return cells
    step = 1 if fineness > 1 else -1
    counts = [round(n * fineness) if round(n * fineness) != n else n + step for n in cells]
    return [max(count, 3) for count in counts[:-1]] + [max(counts[-1], 1)]


def places_in(ice: IceBody, points: Array, frame: Frame, outline: Outline | None = None) -> Places:
    """Of points in the ice, with z last. A field needs no value where the thickness is zero."""
    along = ice.track.at(points[:, 0]) if ice.track else None
    spare = ice.footprint.interpolation(points[:, :-1]) @ ice.thickness < 1e-6
    if outline:
        spare |= outline.is_near_edge(points[:, :-1])
    return Places(
        ice.positions(*points.T), frame=frame, along_line=along, rim=rim(ice), spare=spare
    )


def rim(ice: IceBody, is_needed: Mask | bool = True) -> Array | None:
    """Where a map may end, that needs values only in these columns of the ice."""
    footprint = ice.footprint
    if ice.track is None and footprint.dimension == 1:
        return None
    on_map = ice.track.at(footprint.points[:, 0]) if ice.track else footprint.points
    return margin(footprint, on_map, (ice.thickness > 0) & is_needed)


def _section(case: IceCase, flowline: Flowline, frame: Frame, cells: list[int]) -> Section:
    ends: dict[str, End | None] = {}
    for name, end in case.ends:
        ends[name] = end
        if isinstance(end, EndTable):
            ends[name] = end.front() or Speed(end.speed if isinstance(end.speed, float) else 0.0)
    count, through = cells
    x, track = np.linspace(flowline.x[0], flowline.x[-1], count + 1), flowline.track

    def on_line(points: Array) -> Places:
        x, along = points[:, 0], track.at(points[:, 0]) if track else None
        is_bare = np.interp(x, flowline.x, flowline.thickness) < BARE
        return Places({"x": x}, frame=frame, along_line=along, spare=is_bare)

    floating = floating_share(case.geometry, Grid.of([x], [flowline.periodic]), on_line)
    section = Section.of(
        flowline, (count, through), **ends, density=case.ice.density, floating=floating
    )
    if case.geometry.width is None:
        return section
    places = places_in(section, section.base_points, frame)
    width = evaluate(case.geometry.width, "geometry.width", places, positive=True, low=MIN_LENGTH)
    return dataclasses.replace(section, width=width)


def _sampled_flowline(keys: Geometry, frame: Frame) -> Flowline:
    assert keys.flowline is not None
    with blaming("geometry.flowline"):
        track = Track.of(line_of(keys.flowline, frame)[:: -1 if keys.reverse else 1])
        if track.x[-1] < MIN_LENGTH:
            raise InputError(
                f"is {track.x[-1]:.2g} m long, so its x and y look like degrees or kilometres. "
                "Give metres; or give it as GeoJSON, or as a table of lon and lat."
            )
    # Each pixel is seen, and the mesh's columns are among the points if all of the line has ice.
    step = min(
        _pixel_size(name, getattr(keys, name), track, frame) for name in keys.model_fields_set
    )
    count = np.clip(track.x[-1] / step, 1000, MAX_SAMPLES_ALONG)
    x = np.linspace(0, track.x[-1], keys.cells[0] * int(np.ceil(count / keys.cells[0])) + 1)
    points = track.at(x)
    # As in any field along a flowline, x in a formula, or in a table with no y, is the distance.
    places = Places({"x": x}, frame=frame, along_line=points)
    bed, surface = bed_and_surface(keys, places, Grid.of([x], [False]))

    # Beyond the glacier, two elevation models differ by their errors, to either side.
    (iced,) = np.nonzero(surface - bed >= BARE)
    is_beyond = (x < x[iced[0]]) | (x > x[iced[-1]]) if len(iced) else np.ones(len(x), bool)
    bed = np.where(is_beyond, surface, bed)

    def where(i: int) -> str:
        return f"geometry.flowline: {x[i]:.0f} m along, at ({points[i, 0]:.0f}, {points[i, 1]:.0f})"

    line = Flowline.of_profile(x, bed, surface, bool(keys.periodic), "geometry.flowline", where)
    rise = line.surface[-1] - line.surface[0]
    if keys.reverse is None and rise > 0.1 * line.thickness.mean():
        raise InputError(
            f"geometry.flowline: the surface rises by {rise:.0f} m along it, so it seems drawn "
            "upstream. Set geometry.reverse = true; or false, to take it as it is."
        )
    measured = None if keys.thickness is None else line.thickness
    return dataclasses.replace(line, track=track, measured_thickness=measured)


def _resampled(keys: Geometry, line: Flowline, count: int, frame: Frame) -> Flowline:
    """The same stretch of ice, with its fields read at the columns of `count` cells."""
    assert line.track is not None
    x = np.linspace(line.x[0], line.x[-1], count + 1)
    places = Places({"x": x}, frame=frame, along_line=line.track.at(x))
    with intake.recording():  # the first sampling has made the remarks on these files
        bed, surface = bed_and_surface(keys, places, Grid.of([x], [False]))
    # The ends stay as they were, and no new gap by a margin may cut the ice in two.
    is_kept = surface - bed < BARE
    is_kept[[0, -1]] = True
    bed = np.where(is_kept, np.interp(x, line.x, line.bed), bed)
    surface = np.where(is_kept, np.interp(x, line.x, line.surface), surface)
    measured = None if keys.thickness is None else surface - bed
    return dataclasses.replace(line, x=x, bed=bed, surface=surface, measured_thickness=measured)


def _pixel_size(name: str, field: object, track: Track, frame: Frame) -> float:
    if not (isinstance(field, FieldTable) and is_raster(field.file)):
        return np.inf
    with blaming(f"geometry.{name}"), open_raster(field, [name]) as raster:
        return raster.pixel_size(track.vertices[0], frame)


def _volume(case: IceCase, frame: Frame, cells: list[int]) -> Volume:
    keys = case.geometry
    assert keys.x and keys.y
    footprint = rectangle(keys.x, keys.y, cells, keys.periodic)
    columns = Places.of_map(footprint.points, frame)
    bed, surface = bed_and_surface(keys, columns, footprint)

    def on_grid(points: Array) -> Places:
        """Maps have no values off the ice."""
        is_bare = footprint.interpolation(points) @ (surface - bed < BARE) > 1e-6
        return dataclasses.replace(Places.of_map(points, frame), spare=is_bare)

    sides: dict[str, End | None] = {}
    for name, side in case.sides:
        sides[name] = side.front() if isinstance(side, SideTable) else side
        if isinstance(side, SideTable) and side.water_level is None:
            on_side = footprint.side(name)
            has_ice = (surface - bed)[on_side] >= BARE
            velocity = np.zeros((len(on_side), 2))
            if has_ice.any():
                places = columns.subset(on_side[has_ice])
                velocity[has_ice] = side_velocity(side, f"sides.{name}", places)
            sides[name] = Velocity(*velocity.T)
    measured = None if keys.thickness is None else surface - bed
    flotation = Flotation(case.ice.density, measured, floating_share(keys, footprint, on_grid))
    return Volume.over(footprint, bed, surface, cells[2], sides, flotation)
