"""The flow of ice along a flowline or in 3-D, for inferring its basal sliding."""

from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.depth_integrated import DepthIntegrated
from icesheet_inverse.model.ends import Speed, Velocity, WaterLevel
from icesheet_inverse.model.flotation import Flotation
from icesheet_inverse.model.flowline import Flowline
from icesheet_inverse.model.glacier import Glacier
from icesheet_inverse.model.section import Section
from icesheet_inverse.model.sensors import Sensors
from icesheet_inverse.model.volume import Volume

__all__ = [
    "DepthIntegrated",
    "Flotation",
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
