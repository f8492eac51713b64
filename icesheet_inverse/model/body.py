"""The ice as a mesh, with what lies beyond each of its sides."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.extrusion import Extrusion
from geobayes.mesh.nodes import NodeMesh
from geobayes.parallel.layout import Part
from icesheet_inverse.model.ends import End, WaterLevel
from icesheet_inverse.model.flotation import sea_of
from icesheet_inverse.model.footprint import Footprint
from icesheet_inverse.model.track import Track
from icesheet_inverse.physics import GRAVITY, ICE_DENSITY

_ROUND_OFF = 1e-6  # m


@dataclass(frozen=True)
class IceBody(Extrusion):
    """What a Section and a Volume share. Arrays have a value for each column, in m."""

    footprint: Footprint
    grounding: Array  # linear between the columns, and above zero where the ice is grounded
    ends: dict[str, End | None]
    width: Array | None = None
    track: Track | None = None
    density: float = ICE_DENSITY  # kg/m^3
    raised: Array | float = 0.0  # how far each column's surface was moved up, to float
    surveyed_heights: Array | None = None  # above flotation, if errors leave the line in doubt

    @property
    def afloat(self) -> Mask:
        return self.grounding < 0

    @property
    def is_all_afloat(self) -> bool:
        return bool(self.afloat[self.covered].all())

    @property
    def _steps_afloat(self) -> Indices:
        """The grounded columns that have a floating neighbour, and those neighbours."""
        start, end = steps = self.footprint.steps.T
        return steps[:, ~self.afloat[start] & self.afloat[end]]

    @property
    def grounding_line(self) -> Array:
        """The places at which it crosses from one column to the next."""
        start, end = self._steps_afloat
        share = self.grounding[start] / (self.grounding[start] - self.grounding[end])
        points = self.footprint.points
        return points[start] + share[:, None] * (points[end] - points[start])

    @property
    def sea(self) -> WaterLevel | None:
        """The water at its fronts. With none, a sea at level 0, if that is under all the surface.

        Periodic ice has no true elevation, and so no such sea.
        """
        is_above = (self.surface[self.covered] > 0).all() and not self.footprint.seams
        return sea_of(self.ends) or (WaterLevel(0.0) if is_above else None)

    @property
    def base_share(self) -> Array:
        """The share of a thinning by which the base rises. A floating surface sinks by the rest."""
        water = self.sea or WaterLevel(0.0)
        return np.where(self.afloat, self.density / water.water_density, 1.0)

    def thinned(self, loss: Array) -> IceBody:
        """With each column thinner by so many m. One that floats settles at its new height."""
        sinks = loss * (1 - self.base_share)
        return replace(self, base=self.base + loss - sinks, surface=self.surface - sinks)

    @property
    def effective_pressure(self) -> Array:
        """The weight of each column less the sea's pressure at its base, in Pa."""
        sea, load = self.sea, self.density * self.thickness
        if sea:
            load = load - sea.water_density * np.maximum(sea.water_level - self.base, 0.0)
        return GRAVITY * np.maximum(load, 0.0)

    @property
    def base_points(self) -> Array:
        return np.column_stack([self.footprint.points, self.base])

    @property
    def velocity_names(self) -> list[str]:
        return [f"v{axis}" for axis in (*self.footprint.names, "z")]

    @property
    def bed(self) -> NodeMesh:
        """The mesh of beta: intervals in x, or triangles in x and y."""
        return self.footprint.mesh

    @property
    def divides(self) -> Indices:
        """The facets of the footprint that no ice crosses."""
        named = [self.footprint.edges[name] for name, end in self.ends.items() if end == "divide"]
        return np.vstack([np.empty((0, self.footprint.dimension), int), *named])

    @property
    def unknowns(self) -> int:
        """Of the flow, before its conditions: exact for a section, and close for a volume."""
        vertices, cells = len(self.column_and_level), len(self.body.cells)
        # Euler's formula gives the edges, from the cells and the faces of the base and the surface.
        faces = len(self.covered_cells) + self.layers * len(self.footprint.mesh.boundary)
        edges = vertices + cells - 1 + faces * (self.body.dimension == 3)
        return self.body.dimension * (vertices + edges) + vertices

    @cached_property
    def depth_means(self) -> sparse.csr_array:
        """From a field at the body's nodes to its mean through each covered column."""
        weights = np.ones(self.layers + 1) / self.layers
        weights[[0, -1]] /= 2
        (columns,) = np.nonzero(self.covered)
        nodes = self.body.node_of_vertex[self.vertex_at[columns]]
        entries = np.tile(weights, len(columns)), (columns.repeat(len(weights)), nodes.ravel())
        return sparse.csr_array(entries, (len(self.base), self.body.size))

    def past_grounding_line(self, values: Array) -> Array:
        """Each floating column beside grounded ones takes their mean, to draw up to that line."""
        start, end = self._steps_afloat
        counts = np.bincount(end, minlength=len(values))
        means = np.bincount(end, values[start], len(values)) / counts.clip(1)
        return np.where(counts > 0, means, values)

    def is_within(self, part: Part) -> bool:
        """Whether this part of the parameters lies on the body, and not on the bed."""
        if part.coordinates is None:
            return part.size == self.body.size
        return part.coordinates.shape[1] == self.body.dimension

    def slopes(self, elevation: Array, pairs: Indices | None = None) -> Array:
        """Its gradient midway between these pairs of columns, or else at each column.

        That is the mean over the cells there, by their size, which keeps level ice still.
        """
        if pairs is None:
            pairs = np.column_stack([np.arange(len(elevation))] * 2)
        cells, footprint = self.covered_cells, self.footprint
        sizes = self.bed.measures(cells)[:, None]
        sums = footprint.sum_around(pairs, cells, sizes * footprint.gradients(elevation, cells))
        return sums / np.maximum(footprint.sum_around(pairs, cells, sizes), 1e-300)

    @cached_property
    def slope_matrices(self) -> list[sparse.csr_array]:
        """`slopes` at each column as a matrix, for each axis."""
        return self.slope_matrices_at(np.column_stack([np.arange(len(self.base))] * 2))

    def slope_matrices_at(self, pairs: Indices) -> list[sparse.csr_array]:
        """Likewise, midway between these pairs of columns."""
        cells, footprint = self.covered_cells, self.footprint
        corners, shape = cells.shape[1], (len(cells), len(self.base))
        edges = np.diff(footprint.points[cells], axis=1)
        of_corners = np.linalg.solve(edges, np.diff(np.eye(corners), axis=0))
        where = np.arange(len(cells)).repeat(corners), cells.ravel()
        sizes = footprint.sum_around(pairs, cells, sparse.diags_array(self.bed.measures(cells)))
        means = sparse.diags_array(1 / np.maximum(sizes.sum(axis=1), 1e-300)) @ sizes
        return [
            means @ sparse.csr_array((of_corners[:, axis].ravel(), where), shape)
            for axis in range(footprint.dimension)
        ]

    def onto(self, other: IceBody, points: Array) -> Array:
        """The nearest points of some other ice, at the same share of the depth."""
        places, place = np.unique(points[:, :-1], axis=0, return_inverse=True)
        ours, theirs = (ice.footprint.interpolation(places)[place] for ice in (self, other))
        share = (points[:, -1] - ours @ self.base) / np.maximum(ours @ self.thickness, 1e-300)
        z = theirs @ other.base + share.clip(0, 1) * (theirs @ other.thickness)
        return np.column_stack([theirs @ other.footprint.points, z])

    def positions(self, *coordinates: Array) -> dict[str, Array]:
        """What a formula for a field may use, from x and z, or from x, y and z."""
        *horizontal, z = coordinates
        base = self.footprint.interpolation(np.column_stack(horizontal)) @ self.base
        return dict(zip(self.footprint.names, horizontal, strict=True), z=z, height=z - base)

    def on_surface(self, *horizontal: ArrayLike) -> Array:
        """The points of the surface above some places.

        Args:
            *horizontal: x, or x and y, in m: numbers or arrays.

        Returns:
            A row of (x, z) or (x, y, z) for each place, in m.
        """
        places = np.column_stack(np.broadcast_arrays(*horizontal)).astype(float)
        return np.column_stack([places, self.footprint.interpolation(places) @ self.surface])

    def has_ice(self, places: Array) -> Mask:
        """For rows of x, or of x and y. A flowline's tips count as ice."""
        weights = self.footprint.interpolation(places)
        inside = (np.abs(weights @ self.footprint.points - places) < _ROUND_OFF).all(axis=1)
        return inside & ((weights @ self.thickness > _ROUND_OFF) | (self.footprint.dimension == 1))
