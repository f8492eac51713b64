"""The outline of 3-D ice: as a case gives it, and as cells can follow it."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
import shapely

from geobayes.arrays import Array, Mask
from geobayes.case.maps import polygons_of
from geobayes.errors import InputError, blaming
from geobayes.io.geo.crs import Frame
from icesheet_inverse.case.columns import CELLS_PER_RANGE
from icesheet_inverse.case.extent import Extent
from icesheet_inverse.case.geometry_keys import MAX_CELLS
from icesheet_inverse.case.schema import IceCase

# The triangles of a default mesh, before any shrink; and the most that a short prior range gets.
USUAL_TRIANGLES, MOST_TRIANGLES = 400, 2000
MAX_CORNERS = 1_000_000
_TRIANGLE = np.sqrt(3) / 4  # its area, for a side of 1


@dataclass(frozen=True)
class Outline:
    """Attributes:
    given: Polygons of the ice, as the case has it.
    drawn: The same, with few enough corners for the cells. All meshes of a case fill these.
    tolerance: About how far the two lie apart, in m.
    cell_size: The side of the first mesh's largest cells, in m.
    extent: Where the fields have ice and bare ground, in and around it.
    remarks: What the user should know of how it was read.
    triangles: How many the first mesh may have after its cells are halved, if that is chosen.
    """

    given: shapely.Geometry
    drawn: shapely.Geometry
    tolerance: float
    cell_size: float
    extent: Extent
    remarks: list[str]
    triangles: float = 0.0

    @classmethod
    def of(cls, case: IceCase, frame: Frame) -> Outline:
        given, extent, remarks = _ice_of(case, frame)
        return cls(given, given, 0.0, 0.0, extent, remarks).drawn_for(_cell_size(case, given))

    def drawn_for(self, cell_size: float) -> Outline:
        drawn, tolerance = _simplified(self.given, cell_size)
        if drawn.is_empty:
            raise InputError("geometry.cell_size: is too large for this outline. Lower it.")
        return dataclasses.replace(self, drawn=drawn, tolerance=tolerance, cell_size=cell_size)

    @property
    def notes(self) -> list[str]:
        pieces = shapely.get_parts(self.drawn)
        holes = shapely.get_num_interior_rings(pieces).sum()
        return [
            *self.remarks,
            f"The ice covers {self.given.area / 1e6:.4g} km². The mesh has "
            f"{self.drawn.area / 1e6:.4g} km², in {len(pieces)} piece(s) with {holes} hole(s), and "
            f"cells of up to {self.cell_size:.0f} m.",
        ]

    def holds(self, places: Array) -> Mask:
        """Whether each lies on the ice, and on the mesh or hardly off it."""
        points = shapely.points(places)
        shapely.prepare([self.given, self.drawn])
        is_near = shapely.dwithin(self.drawn, points, 2 * self.tolerance)
        return is_near & shapely.dwithin(self.given, points, 1e-3 * self.cell_size)

    def is_near_edge(self, places: Array) -> Mask:
        """There a field that was clipped to the ice may have no value."""
        shapely.prepare(edge := self.drawn.boundary)
        return shapely.dwithin(edge, shapely.points(places), self._doubt)

    def is_beside_bare(self, places: Array) -> Mask:
        shapely.prepare(self.extent.bare)
        return shapely.dwithin(self.extent.bare, shapely.points(places), self._doubt)

    @property
    def _doubt(self) -> float:
        """How far the drawn edge may lie from where the fields end, in m."""
        return 2 * self.tolerance + 1.5 * self.extent.step


def _ice_of(case: IceCase, frame: Frame) -> tuple[shapely.Geometry, Extent, list[str]]:
    """Its polygons; what the fields say there; and any notes."""
    keys = case.geometry
    assert keys.outline is not None
    box = shapely.box(*np.ravel([keys.x, keys.y], "F")) if keys.x and keys.y else None
    if keys.outline == "ice":
        extent = Extent.of(keys, frame, _bounds(box, 0.02) if box else None)
        ice = _areas(extent.ice & box if box else extent.ice)
        if ice.is_empty:
            raise InputError("geometry: holds no ice. Put the surface above the bed.")
        return ice, extent, []

    with blaming("geometry.outline"):
        outline = _joined(polygons_of(keys.outline, frame))
    frame.check({"geometry.outline": _bounds(outline)})
    if (outline := _areas(outline & box if box else outline)).is_empty:
        raise InputError("geometry.outline: lies outside geometry.x and y. Remove those.")
    extent = Extent.of(keys, frame, _bounds(outline, 0.05))
    if (outline & extent.ice).area < outline.area / 4:
        raise InputError(
            "geometry.outline: misses the ice: most of it is bare, or lies beyond the thickness "
            "or the bed. Check crs, in the case and beside each file's name."
        )
    extent = dataclasses.replace(extent, bare=extent.bare | (extent.holes - outline))
    # A grid that was clipped to the outline leaves slivers of bare ground within it.
    bare = _opened(outline & extent.bare, extent.step)
    if bare.area < 1e-3 * outline.area:
        return outline, extent, []
    note = f"{bare.area / 1e6:.3g} km² within the outline has no thickness, and is left out."
    return _areas(outline - bare), extent, [note]


def _joined(polygons: list[list[Array]]) -> shapely.Geometry:
    """Inventories let a ring touch itself, so only a crossing is refused."""
    rings = [ring for polygon in polygons for ring in polygon]
    if sum(map(len, rings)) > MAX_CORNERS:
        raise InputError(f"has over {MAX_CORNERS} vertices. Simplify it.")
    if min(len(np.unique(ring, axis=0)) for ring in rings) < 3:
        raise InputError("needs at least three distinct vertices in each ring. Add some.")
    shapes = [shapely.Polygon(outer, holes) for outer, *holes in polygons]
    for reason in shapely.is_valid_reason(shapes):
        if reason.startswith("Self-intersection"):
            place = reason.partition("[")[2].rstrip("]").replace(" ", ", y = ")
            raise InputError(
                f"crosses itself at x = {place}. List the vertices in order around the ice."
            )
    return shapely.union_all(shapely.make_valid(shapes))


def side_of_cells(area: float, triangles: float) -> float:
    """That of so many even ones that fill this area."""
    return float(np.sqrt(area / (_TRIANGLE * triangles)))


def _cell_size(case: IceCase, ice: shapely.Geometry) -> float:
    side = functools.partial(side_of_cells, ice.area)
    if (given := case.geometry.cell_size) is not None:
        if given < (least := side(MAX_CELLS / case.geometry.layers)):
            raise InputError(
                f"geometry.cell_size: {given:g} m gives over {MAX_CELLS} cells. Use {least:.2g} m "
                "or more."
            )
        return min(given, side(20))
    reach = min(case.prior.beta.ranges(2)) if case.prior.beta else np.inf
    return float(np.clip(reach / CELLS_PER_RANGE, side(MOST_TRIANGLES), side(USUAL_TRIANGLES)))


def _simplified(ice: shapely.Geometry, cell_size: float) -> tuple[shapely.Geometry, float]:
    """The closest outline that has about one corner for each cell along it; and how close it is."""
    most_corners = 20 + ice.length / cell_size
    loosest = min(cell_size / 4, ice.area / ice.length / 3)
    for tolerance in loosest / 2.0 ** np.array([8, 4, 3, 2, 1, 0]):
        # Gaps are closed before necks are cut, so that what touches is joined.
        closed = _opened(ice, -tolerance / 2)
        drawn = _without_specks(_opened(closed, tolerance / 3), cell_size).simplify(tolerance)
        if shapely.get_num_coordinates(drawn) <= most_corners:
            break
    # Cutting corners and filling holes change the area, and with it every flux.
    if drawn.area and abs(gap := ice.area - drawn.area) > 1e-3 * ice.area:
        shift = np.clip(gap / drawn.length, -tolerance / 2, tolerance / 2)
        drawn = drawn.buffer(shift, join_style="mitre").simplify(tolerance / 4)
    return _without_specks(drawn, cell_size), float(tolerance)


def _opened(shape: shapely.Geometry, radius: float) -> shapely.Geometry:
    """Without the parts that are under twice as wide; with a negative radius, without such gaps."""
    return shape.buffer(-radius, join_style="mitre").buffer(radius, join_style="mitre")


def _without_specks(shape: shapely.Geometry, cell_size: float) -> shapely.Geometry:
    """Pieces under the size of a cell go, and holes under half of that."""
    least = _TRIANGLE * cell_size**2
    return shapely.MultiPolygon(
        [
            (piece.exterior, [h for h in piece.interiors if shapely.Polygon(h).area > least / 2])
            for piece in shapely.get_parts(shape)
            if piece.area > least
        ]
    )


def _areas(shape: shapely.Geometry) -> shapely.Geometry:
    """Without the lines and points that an intersection may leave."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([part for part in parts if part.area > 0])


def _bounds(shape: shapely.Geometry, padding: float = 0.0) -> Array:
    corners = np.reshape(shape.bounds, (2, 2))
    return corners + padding * np.outer([-1, 1], np.ptp(corners, axis=0))
