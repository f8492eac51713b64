"""A vertical section through the ice, along a flowline."""

from __future__ import annotations

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.errors import InputError
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import End, Speed, WaterLevel
from icesheet_inverse.model.flotation import Flotation, float_ice
from icesheet_inverse.model.flowline import Flowline
from icesheet_inverse.model.footprint import Grid
from icesheet_inverse.physics import ICE_DENSITY


class Section(IceBody):
    """Ice in x and z. `Section.of` makes one.

    Attributes:
        bed: The mesh of beta: intervals in x.
        body: The mesh of the flow, and of fields within the ice: triangles.
        footprint, x: The line that the columns stand on, and the place of each along it, in m.
        base, surface: Of each column, in m. The base is the bed, or floating ice's underside.
        layers: The cells in a column.
        afloat: Whether each column floats.
        grounding: Linear between the columns, and above zero where the ice is grounded.
        ends: What lies beyond each end, by its name.
        width: Of the valley at each column, in m, if its walls hold the ice back.
        track: The flowline's course on the map, if it has one.
        density: Of the ice, in kg/m^3.
        raised: How far each column's surface was moved up so that it floats, in m.
        surveyed_heights: Each column's height above flotation before that, in m, if the errors of
            a survey leave the grounding line in doubt.
    """

    @classmethod
    def of(
        cls,
        flowline: Flowline,
        cells: tuple[int, int],
        *,
        upstream: End | None = None,
        downstream: End | None = None,
        density: float = ICE_DENSITY,
        floating: Mask | Array | None = None,
    ) -> Section:
        """Meshes a flowline with evenly spaced columns.

        Args:
            flowline: Its bed and surface.
            cells: How many, along the flow and through the thickness.
            upstream: What lies beyond the lowest x: a Speed, a WaterLevel, "divide", "overburden"
                or "free". It is needed if the ice has thickness there and is not periodic.
            downstream: Likewise, beyond the highest x.
            density: Of the ice, in kg/m^3.
            floating: Whether each column floats, as for a `Flotation`.

        Returns:
            The ice, with its floating part raised to flotation.
        """
        if cells[0] < 3 or cells[1] < 1:
            raise InputError("geometry.cells: use at least 3 along the flow and 1 through the ice.")
        x = np.linspace(flowline.x[0], flowline.x[-1], cells[0] + 1)
        footprint = Grid.of([x], [flowline.periodic])
        base, surface = (np.interp(x, flowline.x, z) for z in (flowline.bed, flowline.surface))
        if flowline.periodic:
            base[-1] = surface[-1] - (surface[0] - base[0])

        ends = {"upstream": upstream, "downstream": downstream}
        for (name, end), thickness in zip(ends.items(), flowline.thickness[[0, -1]], strict=True):
            _check_end(name, end, flowline, thickness)
        measured = flowline.measured_thickness
        flotation = Flotation(
            density, None if measured is None else np.interp(x, flowline.x, measured), floating
        )
        grounding, raised = float_ice(flotation, footprint, base, surface, ends, "ends")
        width = None if flowline.width is None else np.interp(x, flowline.x, flowline.width)
        track = flowline.track
        return cls(
            footprint, base, surface, cells[1], grounding, ends, width, track, density, raised
        )

    @property
    def x(self) -> Array:
        return self.footprint.points[:, 0]


def _check_end(name: str, end: End | None, flowline: Flowline, thickness: float) -> None:
    if end is None and not flowline.periodic and thickness > 0:
        raise InputError(
            f"ends.{name} is missing, and the ice there is {thickness:g} m thick. Give it "
            '{ speed = ... }, { water_level = ... }, "divide", "overburden" or "free".'
        )
    if end is not None and flowline.periodic:
        raise InputError(f"ends.{name}: a periodic flowline has no ends. Remove the key.")
    if not (isinstance(end, Speed | WaterLevel) or end in (None, "divide", "overburden", "free")):
        raise InputError(f'ends.{name}: {end!r} is not "divide", "overburden" or "free".')
    if isinstance(end, Speed) and thickness == 0:
        raise InputError(f"ends.{name}: the ice thins to nothing there. Remove the key.")
    climb = flowline.surface[-1] - flowline.surface[0]
    if isinstance(end, Speed) and np.sign(end.speed) * climb > 0.1 * flowline.thickness.mean():
        raise InputError(
            f"ends.{name}: a speed of {end.speed:g} m/a along x runs uphill, by {abs(climb):g} m. "
            "Make x rise along the flow, or change the sign of the speed."
        )
