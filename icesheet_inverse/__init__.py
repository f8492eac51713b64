"""Stokes flow of ice along a flowline or in 3-D, for inferring its basal sliding."""

from icesheet_inverse.ends import Speed, Velocity, WaterLevel
from icesheet_inverse.flowline import Flowline
from icesheet_inverse.glacier import Glacier
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Sensors, Survey
from icesheet_inverse.volume import Volume

__all__ = [
    "Flowline",
    "Glacier",
    "Section",
    "Sensors",
    "Speed",
    "Survey",
    "Velocity",
    "Volume",
    "WaterLevel",
]
