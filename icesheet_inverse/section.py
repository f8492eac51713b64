"""A vertical section through the ice: its mesh, its ends, and where it floats."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.fem.nodes import NodeMesh
from icesheet_inverse.ends import End, Speed, WaterLevel
from icesheet_inverse.flowline import Flowline
from icesheet_inverse.physics import ICE_DENSITY

# Ice within this height of floating floats, in m. Surveys cannot tell the difference.
FLOTATION_MARGIN = 1.0
END_NAMES = ("upstream", "downstream")


@dataclass(frozen=True)
class Section:
    """Evenly spaced columns of ice, each cut into equal layers. Arrays have a value a column."""

    x: Array
    base: Array  # the bed, or the underside of floating ice
    surface: Array
    afloat: Mask
    layers: int
    periodic: bool
    ends: tuple[End | None, End | None]

    @classmethod
    def of(
        cls,
        flowline: Flowline,
        cells: tuple[int, int],
        *,
        upstream: End | None = None,
        downstream: End | None = None,
    ) -> Section:
        """`cells` counts them along the flow and through the thickness."""
        if cells[0] < 3 or cells[1] < 1:
            raise InputError("geometry.cells: use at least 3 along the flow and 1 through the ice.")
        x = np.linspace(flowline.x[0], flowline.x[-1], cells[0] + 1)
        base, surface = (np.interp(x, flowline.x, z) for z in (flowline.bed, flowline.surface))
        if flowline.periodic:
            base[-1] = surface[-1] - (surface[0] - base[0])
        afloat = np.zeros(len(x), bool)
        ends = (upstream, downstream)
        for name, end, inward in zip(END_NAMES, ends, (1, -1), strict=True):
            _check_end(name, end, flowline, flowline.thickness[::inward][0])
            if isinstance(end, WaterLevel):
                _float(name, end, x[::inward], base[::inward], surface[::inward], afloat[::inward])
        return cls(x, base, surface, afloat, cells[1], flowline.periodic, ends)

    @property
    def thickness(self) -> Array:
        return self.surface - self.base

    @property
    def base_points(self) -> Array:
        return np.column_stack([self.x, self.base])

    @cached_property
    def vertex_grid(self) -> Indices:
        """The vertex of each column and level. A column with no thickness has only one."""
        is_new = np.ones((len(self.x), self.layers + 1), bool)
        is_new[self.thickness == 0, 1:] = False
        return np.cumsum(is_new).reshape(is_new.shape) - 1

    @cached_property
    def column_and_level(self) -> Indices:
        """Of each vertex. Level 0 is the base."""
        first = np.unique(self.vertex_grid, return_index=True)[1]
        return np.column_stack(np.unravel_index(first, self.vertex_grid.shape))

    @cached_property
    def body(self) -> NodeMesh:
        """Triangles in x and z: the mesh of the flow, and of fields within the ice."""
        grid, (column, level) = self.vertex_grid, self.column_and_level.T
        z = self.base[column] + self.thickness[column] * level / self.layers
        lower = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:]], axis=-1)
        upper = np.stack([grid[:-1, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=-1)
        cells = np.stack([lower, upper], axis=2).reshape(-1, 3)
        has_area = (cells != np.roll(cells, 1, axis=1)).all(axis=1)
        nodes = grid[self._distinct_column[column], level]
        return NodeMesh(np.column_stack([self.x[column], z]), cells[has_area], nodes)

    @cached_property
    def bed(self) -> NodeMesh:
        """Intervals in x: the mesh of beta."""
        cells = np.arange(len(self.x) - 1)[:, None] + np.arange(2)
        return NodeMesh(self.x[:, None], cells, self._distinct_column)

    @property
    def _distinct_column(self) -> Indices:
        return np.arange(len(self.x)) % (len(self.x) - self.periodic)

    @cached_property
    def base_slope(self) -> Array:
        """dz/dx of the base at each column and, between them, at the middle of each facet.

        At a column it weights the two facets' normals by their length. Any other normal lets the
        pressure push still ice along a bumpy bed.
        """
        rise = np.diff(self.base) / np.diff(self.x)
        around = np.pad(rise, 1, mode="wrap" if self.periodic else "edge")
        slopes = np.empty(2 * len(self.x) - 1)
        slopes[0::2], slopes[1::2] = (around[:-1] + around[1:]) / 2, rise
        return slopes

    def positions(self, x: Array, z: Array) -> dict[str, Array]:
        """What a formula for a field may use."""
        return {"x": x, "z": z, "height": z - np.interp(x, self.x, self.base)}

    def on_surface(self, x: Array) -> Array:
        return np.column_stack([x, np.interp(x, self.x, self.surface)])


def _check_end(name: str, end: End | None, flowline: Flowline, thickness: float) -> None:
    if end is None and not flowline.periodic and thickness > 0:
        raise InputError(
            f"ends.{name} is missing, and the ice there is {thickness:g} m thick. Give it "
            '{ speed = ... }, { water_level = ... }, "divide", "overburden" or "free".'
        )
    if end is not None and flowline.periodic:
        raise InputError(f"ends.{name}: a periodic flowline has no ends. Remove the key.")
    if not isinstance(end, Speed | WaterLevel | None) and end not in (
        "divide",
        "overburden",
        "free",
    ):
        raise InputError(f'ends.{name}: {end!r} is not "divide", "overburden" or "free".')
    if isinstance(end, Speed) and thickness == 0:
        raise InputError(f"ends.{name}: the ice thins to nothing there. Remove the key.")
    climb = flowline.surface[-1] - flowline.surface[0]
    if isinstance(end, Speed) and np.sign(end.speed) * climb > 0.1 * flowline.thickness.mean():
        raise InputError(
            f"ends.{name}: a speed of {end.speed:g} m/a along x runs uphill, by {abs(climb):g} m. "
            "Make x rise along the flow, or change the sign of the speed."
        )


def _float(name: str, end: WaterLevel, x: Array, base: Array, surface: Array, afloat: Mask) -> None:
    """Marks the columns that the water lifts, and raises their base to its floating depth."""
    reached = np.logical_and.accumulate(base < end.water_level)
    freeboard, ratio = surface - end.water_level, end.water_density / ICE_DENSITY
    if (reached & (freeboard <= 0)).any():
        raise InputError(
            f"ends.{name}: the surface at x = {x[(reached & (freeboard <= 0)).argmax()]:g} is not "
            "above water_level. Lower the level, or end the flowline at the ice front."
        )
    above_flotation = (surface - base) - ratio * (end.water_level - base)
    afloat |= reached & (above_flotation <= FLOTATION_MARGIN)
    lifted = reached & (above_flotation < 0)
    base[lifted] = end.water_level - freeboard[lifted] / (ratio - 1)
