"""Where a glacier is read, and what is read there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from geobayes import InputError
from geobayes.arrays import Array, Mask
from icesheet_inverse.model.footprint import Footprint

QUANTITIES = ("vx", "vy", "vz", "speed")
HORIZONTAL = ("vx", "vy", "speed")
THICKNESS = "thickness"
OVER_AREA = ("basal_drag", "sliding_speed", "volume")


@dataclass(frozen=True)
class Sensors:
    """Where a glacier is read. Each array has an entry for each output.

    Attributes:
        x: In m.
        quantity: At the surface, in m/a: "vx", "vy", "vz", or the horizontal "speed". The
            "thickness", in m. The mean "basal_drag", in kPa; the mean "sliding_speed", in m/a; or
            the "volume" of ice. Or the "flux" along the axis on which a gate has no width, in
            m^3/a. On a Section, volumes and fluxes are for each metre of width.
        x_end: Where a mean, a volume or a gate ends, in m. By default, the first two reach the far
            side. A sliding speed that ends where it starts is that of one place.
        y: In m, on a Volume.
        y_end: Like `x_end`. By default, a gate too reaches the far side.
        paths: For a flux, by its number: rows of x and y along which its gate runs, in m. It then
            reads the size of the net flux across that line.
    """

    x: Array
    quantity: NDArray[np.str_]
    x_end: Array | None = None
    y: Array | None = None
    y_end: Array | None = None
    paths: Mapping[int, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = [*QUANTITIES, THICKNESS, "flux", *OVER_AREA]
        if self.y is None:
            known.remove("vy")
        if np.shape(self.x) != np.shape(self.quantity) or not np.isin(self.quantity, known).all():
            raise InputError(f"Each sensor needs an x, and a quantity among {known}.")

    @classmethod
    def at(cls, places: Array, quantity: NDArray[np.str_], ends: Array | None = None) -> Sensors:
        """From rows of x, or of x and y."""
        (x, *y), (x_end, *y_end) = places.T, (places if ends is None else ends).T
        return cls(x, quantity, x_end, *y, *y_end)

    @property
    def places(self) -> Array:
        return np.column_stack([self.x] if self.y is None else [self.x, self.y]).astype(float)

    def boxes(self, footprint: Footprint) -> tuple[Array, Array]:
        """The two corners of each. With no end, an area or a gate reaches the far side."""
        lows = self.places
        if lows.shape[1] != footprint.dimension:
            raise InputError("Sensors on a Volume need x and y, and those on a Section x alone.")
        highs = lows.copy()
        for axis, end in enumerate((self.x_end, self.y_end)[: footprint.dimension]):
            if end is None:
                is_gate = (self.quantity == "flux") & (axis == 1)
                highs[np.isin(self.quantity, OVER_AREA) | is_gate, axis] = footprint.bounds[1, axis]
            else:
                wide = [*OVER_AREA, "flux"] if footprint.dimension == 2 else OVER_AREA
                highs[:, axis] = np.where(np.isin(self.quantity, wide), end, lows[:, axis])
        return lows, highs

    def joined(self, other: Sensors, footprint: Footprint) -> Sensors:
        lows, highs = map(np.vstack, zip(*(s.boxes(footprint) for s in (self, other)), strict=True))
        paths = {**self.paths, **{len(self.x) + row: path for row, path in other.paths.items()}}
        both = Sensors.at(lows, np.append(self.quantity, other.quantity), highs)
        return replace(both, paths=paths)

    def subset(self, chosen: Mask, footprint: Footprint) -> Sensors:
        lows, highs = (corner[chosen] for corner in self.boxes(footprint))
        paths = {int(chosen[:row].sum()): path for row, path in self.paths.items() if chosen[row]}
        return replace(Sensors.at(lows, self.quantity[chosen], highs), paths=paths)
