"""The ice as a mesh, with what lies beyond each of its sides."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.extrusion import Extrusion
from geobayes.mesh.nodes import NodeMesh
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
    afloat: Mask
    ends: dict[str, End | None]
    width: Array | None = None
    track: Track | None = None
    density: float = ICE_DENSITY  # kg/m^3
    raised: Array | float = 0.0  # how far each column's surface was moved up, to float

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
