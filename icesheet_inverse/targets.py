"""An ice case's predictions and candidate sensors, as further sensors."""

import numpy as np

from geobayes import InputError
from geobayes.app.readings import candidates_of
from geobayes.app.study import Targets
from icesheet_inverse.schema import IceCase
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Sensors, Survey

_UNITS = {"flux": "m2/a", "basal_drag": "kPa", "vx": "m/a", "vz": "m/a", "speed": "m/a"}


def further_sensors(case: IceCase, section: Section) -> tuple[Sensors, Targets]:
    first, last = section.x[[0, -1]]
    rows = []
    for number, keys in enumerate(case.prediction):
        is_mean = keys.quantity == "basal_drag"
        if is_mean != (keys.x is None or isinstance(keys.x, list)):
            place = "x = [from, to], or none for the whole bed" if is_mean else "one x"
            raise InputError(f"prediction[{number}].x: {keys.quantity} needs {place}.")
        start, end = [first, last] if keys.x is None else np.broadcast_to(keys.x, 2)
        if not first <= start <= end <= last or (is_mean and start == end):
            raise InputError(
                f"prediction[{number}].x: must lie on the ice, rising within {first:.10g} to "
                f"{last:.10g}."
            )
        rows.append((start, keys.quantity, end))
    candidates = None
    if case.candidates:
        survey = Survey.read(case.candidates.file, section)
        survey.readings.table.require(~np.isnan(survey.x), "x", "is missing. Fill it in")
        candidates = candidates_of(
            survey.readings.table, case.candidates.sigma, np.arange(len(survey.x)), {"x": survey.x}
        )
        rows += [(x, case.candidates.quantity, x) for x in survey.x]
    x, quantity, x_end = (np.array([row[i] for row in rows]) for i in range(3))
    return Sensors(x, quantity.astype(str), x_end), Targets(
        {p.name: _UNITS[p.quantity] for p in case.prediction}, candidates
    )
