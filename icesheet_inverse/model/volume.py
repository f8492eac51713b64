"""Ice in three dimensions, over a rectangle or any triangulated domain."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.mesh.domain import Domain, edge_keys
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import End, Velocity, WaterLevel
from icesheet_inverse.model.flotation import Flotation, float_ice
from icesheet_inverse.model.flowline import MAX_THICKNESS, PERIODIC_MISMATCH
from icesheet_inverse.model.footprint import Footprint, Grid

SIDE_CHOICES = (
    '{ vx = ..., vy = ... }, { water_level = ... }, "divide", "wall", "overburden" or "free"'
)
_WORDS = ("divide", "wall", "overburden", "free")
# A surface within this height of the bed, above or below, is bare ground, in m.
BARE = 1.0

# A function of x and y; a number; or one for each column, perhaps as a grid.
type Elevation = Callable[[Array, Array], ArrayLike] | ArrayLike


class Volume(IceBody):
    """Ice in x, y and z. It need not cover its footprint. `Volume.of` or `Volume.over` makes one.

    Attributes:
        bed: The mesh of beta: triangles in x and y. Its vertices are the columns.
        body: The mesh of the flow, and of fields within the ice: tetrahedra.
        footprint: The triangles that the columns stand on, with their named sides.
        base, surface: Of each column, in m. The base is the bed, or floating ice's underside.
        layers: The cells in a column.
        afloat: Whether each column floats.
        grounding: Linear between the columns, and above zero where the ice is grounded.
        ends: What lies beyond each side, by its name.
        width, track: None. Only a flowline has these.
        density: Of the ice, in kg/m^3.
        raised: How far each column's surface was moved up so that it floats, in m.
        surveyed_heights: Each column's height above flotation before that, in m, if the errors of
            a survey leave the grounding line in doubt.
    """

    @classmethod
    def of(
        cls,
        x: Sequence[float],
        y: Sequence[float],
        bed: Elevation,
        surface: Elevation,
        cells: Sequence[int],
        *,
        periodic: bool | str = False,
        west: End | None = None,
        east: End | None = None,
        south: End | None = None,
        north: End | None = None,
        flotation: Flotation | None = None,
    ) -> Volume:
        """Ice over a rectangle, on an even grid.

        Args:
            x: (from, to), in m.
            y: Likewise.
            bed: Its elevation in m: a function of x and y, a number, or a grid with a row for
                each x.
            surface: Likewise. Where it is within 1 m of the bed, the ground is bare.
            cells: How many, along x, along y and through the thickness.
            periodic: True, "x" or "y", if opposite sides match up to a vertical shift.
            west: What lies beyond the lowest x: a Velocity, a WaterLevel, "divide", "wall",
                "overburden" or "free". It is needed if the side has ice and is not periodic.
            east: Likewise, beyond the highest x.
            south: Beyond the lowest y.
            north: Beyond the highest y.
            flotation: The ice's density, and how it floats. By default, `Flotation()`.

        Returns:
            The ice, with its floating part raised to flotation.
        """
        sides = {"west": west, "east": east, "south": south, "north": north}
        return cls.over(rectangle(x, y, cells, periodic), bed, surface, cells[2], sides, flotation)

    @classmethod
    def over(
        cls,
        domain: Domain,
        bed: Elevation,
        surface: Elevation,
        layers: int,
        sides: Mapping[str, End | None] | None = None,
        flotation: Flotation | None = None,
    ) -> Volume:
        """Ice over any triangulation.

        Args:
            domain: Triangles in m, with named edges, as `mesh_outline` makes them.
            bed: Its elevation in m: a function of x and y, a number, or one for each vertex.
            surface: Likewise.
            layers: The number of cells through the thickness.
            sides: What lies beyond each named edge that has ice, as for `Volume.of`.
            flotation: The ice's density, and how it floats. By default, `Flotation()`.

        Returns:
            The ice, with its floating part raised to flotation.
        """
        footprint = domain if isinstance(domain, Footprint) else _outlined(domain)
        ends = dict(sides or {})
        if unknown := ends.keys() - footprint.edges.keys():
            raise InputError(f"sides.{min(unknown)}: is not among {', '.join(footprint.edges)}.")
        if layers < 1:
            raise InputError("layers: use at least 1 through the ice.")
        base, top = (
            np.zeros(len(footprint.points)) + np.ravel(z(*footprint.points.T) if callable(z) else z)
            for z in (bed, surface)
        )
        _check_thickness(footprint, top - base)
        for seam in footprint.seams.values():
            _match_sides(footprint, seam, base, top)
        top = np.where(top - base < BARE, base, top)

        for name in footprint.edges:
            is_periodic = any(name in seam for seam in footprint.seams.values())
            _check_side(name, ends.get(name), is_periodic, (top - base)[footprint.side(name)].max())
        flotation = flotation or Flotation()
        grounding, raised = float_ice(flotation, footprint, base, top, ends, "sides")
        return cls(
            footprint, base, top, layers, grounding, ends, density=flotation.density, raised=raised
        )


def rectangle(
    x: Sequence[float], y: Sequence[float], cells: Sequence[int], periodic: bool | str
) -> Grid:
    if len(cells) != 3 or min(cells[:2]) < 3 or cells[2] < 1:
        raise InputError("geometry.cells: use at least 3 along x, 3 along y and 1 through the ice.")
    axes = []
    for name, (low, high), count in zip("xy", (x, y), cells, strict=False):
        if not high - low >= count:
            raise InputError(
                f"geometry.{name}: {low:g} to {high:g} leaves under a metre for each cell. Give "
                "rising coordinates in metres, not degrees or kilometres."
            )
        axes.append(np.linspace(low, high, count + 1))
    return Grid.of(axes, [periodic in (True, name) for name in "xy"])


def _outlined(domain: Domain) -> Footprint:
    """Its sides are the named edges that lie on its rim. They must leave none of the rim out."""
    rim = edge_keys(domain.mesh.boundary)
    sides = {name: e for name, e in domain.edges.items() if np.isin(edge_keys(e), rim).all()}
    named = [key for edges in sides.values() for key in edge_keys(edges)]
    if (lost := ~np.isin(rim, named)).any():
        x, y = domain.mesh.points[domain.mesh.boundary[lost.argmax()]].mean(axis=0)
        raise InputError(f"domain: its edge at x = {x:.10g}, y = {y:.10g} needs a name.")
    return Footprint(domain.mesh, sides)


def _check_thickness(footprint: Footprint, thickness: Array) -> None:
    for wrong, fault in (
        (~np.isfinite(thickness), "an elevation is not finite. Give one everywhere"),
        (thickness < -BARE, "the surface is below the bed. Correct it; both are elevations, in m"),
        (thickness > MAX_THICKNESS, "the ice is over 10 km thick. Give elevations in metres"),
    ):
        if wrong.any():
            x, y = footprint.points[wrong.argmax()]
            raise InputError(f"geometry: at x = {x:.10g}, y = {y:.10g}, {fault}.")
    if thickness.max() < BARE:
        raise InputError("geometry: holds no ice. Put the surface above the bed.")


def _match_sides(footprint: Footprint, seam: tuple[str, str], base: Array, surface: Array) -> None:
    """Makes the high side an exact copy of the low one, shifted vertically."""
    low, high = map(footprint.side, seam)
    shift, thickest = np.mean(surface[high] - surface[low]), (surface - base).max()
    for name, elevation in (("surface", surface), ("bed", base)):
        gap = np.abs(elevation[high] - elevation[low] - shift).max()
        if gap > PERIODIC_MISMATCH * thickest:
            raise InputError(
                f"geometry.{name}: its {' and '.join(seam)} sides "
                f"differ by up to {gap:.3g} m, beyond a vertical shift. Make them match, or "
                "describe the sides in place of geometry.periodic."
            )
        elevation[high] = elevation[low] + shift


def _check_side(name: str, end: End | None, periodic: bool, thickest: float) -> None:
    if end is None and not periodic and thickest > 0:
        raise InputError(
            f"sides.{name} is missing, and the ice there is up to {thickest:g} m thick. Give it "
            f"{SIDE_CHOICES}."
        )
    if end is not None and periodic:
        raise InputError(f"sides.{name}: this side is periodic. Remove the key.")
    if not isinstance(end, Velocity | WaterLevel | None) and end not in _WORDS:
        raise InputError(f"sides.{name}: {end!r} is not {SIDE_CHOICES}.")
