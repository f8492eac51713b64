"""What lies beyond each end of a flowline."""

from dataclasses import dataclass
from typing import Literal

from icesheet_inverse.physics import ICE_DENSITY, SEA_WATER_DENSITY


@dataclass(frozen=True)
class Speed:
    """A cut through the glacier, where the surface moves at this speed along x, in m/a."""

    speed: float


@dataclass(frozen=True)
class WaterLevel:
    """A front that stands in water. Ice that this water lifts has no drag."""

    water_level: float
    water_density: float = SEA_WATER_DENSITY


# "divide": no ice crosses. "overburden": ice at rest lies beyond. "free": a dry cliff.
type End = Speed | WaterLevel | Literal["divide", "overburden", "free"]


def outside_load(end: End | None, surface: float) -> tuple[float, float]:
    """The density and the level of what presses on this end."""
    if isinstance(end, WaterLevel):
        return end.water_density, end.water_level
    if isinstance(end, Speed) or end == "overburden":
        return ICE_DENSITY, surface
    return 0.0, surface
