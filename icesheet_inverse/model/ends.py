"""What lies beyond each end of a flowline, or each side of a volume."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from geobayes.arrays import Array
from icesheet_inverse.physics import SEA_WATER_DENSITY


@dataclass(frozen=True)
class Speed:
    """A cut through a flowline.

    Attributes:
        speed: Of the surface there, along x, in m/a.
    """

    speed: float

    @property
    def components(self) -> tuple[ArrayLike, ...]:
        return (self.speed,)


@dataclass(frozen=True)
class Velocity:
    """A cut through a volume.

    Attributes:
        vx: The surface's velocity along x, in m/a: a number, or one for each column of the side,
            in the order of their numbers.
        vy: Likewise, along y.
    """

    vx: ArrayLike = 0.0
    vy: ArrayLike = 0.0

    @property
    def components(self) -> tuple[ArrayLike, ...]:
        return (self.vx, self.vy)


@dataclass(frozen=True)
class WaterLevel:
    """A front that stands in water. Ice that this water lifts has no drag.

    Attributes:
        water_level: The elevation of the water's surface, in m.
        water_density: In kg/m^3.
    """

    water_level: float
    water_density: float = SEA_WATER_DENSITY


# "divide": no ice crosses. "wall": ice sticks to it. "overburden": ice at rest lies beyond.
# "free": a dry cliff.
type End = Speed | Velocity | WaterLevel | Literal["divide", "wall", "overburden", "free"]


def outside_load(end: End | None, surface: Array, ice_density: float) -> tuple[float, Array]:
    """The density of what presses on this end, and its level at each column."""
    if isinstance(end, WaterLevel):
        return end.water_density, np.full_like(surface, end.water_level)
    if isinstance(end, Speed | Velocity) or end == "overburden":
        return ice_density, surface
    return 0.0, surface
