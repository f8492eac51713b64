"""Stokes flow of ice along a flowline, for inferring its basal sliding."""

from icesheet_inverse.ends import Speed, WaterLevel
from icesheet_inverse.flowline import Flowline
from icesheet_inverse.glacier import Glacier
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Sensors, Survey

__all__ = ["Flowline", "Glacier", "Section", "Sensors", "Speed", "Survey", "WaterLevel"]
