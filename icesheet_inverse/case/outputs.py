"""All that an ice inversion's models give, and the sensors that read it."""

import numpy as np

from geobayes.case.outputs import Outputs, Relative
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.footprint import Footprint
from icesheet_inverse.model.sensors import Sensors

# Where one of these is predicted but not read, it takes its discrepancy from those that are.
RELATIVES = {
    "speed": [Relative("vx", power=1), Relative("vy", power=1)],
    "vx": [Relative("speed", power=-1)],
    "vy": [Relative("speed", power=-1)],
}


def outputs_of(
    survey: Survey, further: Sensors, footprint: Footprint, *, has_all: bool
) -> tuple[Outputs, Sensors]:
    """The readings and the `further` sensors; and if it `has_all`, blank rows and relatives."""
    is_placed = ~np.isnan(survey.places[:, 0]) & has_all
    outputs = Outputs.of(survey.readings, further.quantity, is_placed, RELATIVES if has_all else {})
    numbers = [number for number, _ in outputs.relatives]
    quantity = [*outputs.blank_quantity, *(each.quantity for _, each in outputs.relatives)]
    places = np.vstack([survey.places[outputs.blank_rows], further.places[numbers]])
    rest = Sensors.at(places, np.array(quantity, str))
    return outputs, survey.sensors.joined(further, footprint).joined(rest, footprint)
