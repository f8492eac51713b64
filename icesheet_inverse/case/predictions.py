"""An ice case's predictions and candidate sensors, as further sensors."""

import dataclasses

import numpy as np

from geobayes import InputError
from geobayes.arrays import Array
from geobayes.case.maps import line_of
from geobayes.case.predictions import Predictions
from geobayes.case.readings import candidates_of
from geobayes.errors import blaming
from geobayes.io.geo.crs import Frame
from icesheet_inverse.case.grounding_line import contour, flux_doubt
from icesheet_inverse.case.observed_flow import ObservedFlow
from icesheet_inverse.case.schema import IceCase, Prediction
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.footprint import Grid
from icesheet_inverse.model.quadrature import along_path, over_box
from icesheet_inverse.model.sensors import Sensors

MAX_GATE_VERTICES = 10_000


def further_sensors(
    case: IceCase, ice: IceBody, frame: Frame, observed: ObservedFlow | None
) -> tuple[Sensors, Predictions]:
    axes = ice.footprint.names
    quantities = [keys.quantity.removeprefix("grounding_line_") for keys in case.prediction]
    boxes, paths, doubts = [], {}, {}
    for number, keys in enumerate(case.prediction):
        if keys.quantity == "grounding_line_flux":
            if len(line := ice.grounding_line) == 0:
                raise InputError(
                    f"prediction[{number}]: this ice has no grounding line. Give a flux's gate."
                )
            if len(axes) == 1:
                line = line[-1:]  # the one nearest the front
            else:
                paths[number] = contour(ice, ice.grounding)
                doubts[keys.name] = flux_doubt(ice, observed.velocity) if observed else 0.0
            boxes.append(np.array([line.min(axis=0), line.max(axis=0)]))
        elif keys.along is None:
            boxes.append(_box(keys, f"prediction[{number}]", ice))
        else:
            with blaming(f"prediction[{number}].along"):
                paths[number] = path = _path(line_of(keys.along, frame), ice)
            boxes.append(np.array([path.min(axis=0), path.max(axis=0)]))

    candidates = None
    if case.candidates:
        with blaming("candidates.quantity"):
            _check_quantity(case.candidates.quantity, ice)
        survey = Survey.read(case.candidates, ice, frame)
        table, places = survey.readings.table, survey.places
        table.require(~np.isnan(places[:, 0]), "x", "is missing, or not on the ice. Correct it")
        labels = dict(zip(axes, places.T, strict=True))
        candidates = candidates_of(table, case.candidates.sigma, np.arange(len(places)), labels)
        boxes += [np.array([place, place]) for place in places]
        quantities += [case.candidates.quantity] * len(places)

    lows, highs = np.reshape(boxes, (-1, 2, len(axes))).swapaxes(0, 1)
    sensors = dataclasses.replace(Sensors.at(lows, np.array(quantities, str), highs), paths=paths)
    power = len(axes) + 1
    units = {"flux": f"m{power}/a", "volume": f"m{power}", "basal_drag": "kPa", "thickness": "m"}
    masses = {"flux": "Gt/a", "volume": "Gt"} if len(axes) == 2 else {}
    named = {keys.name: kind for keys, kind in zip(case.prediction, quantities, strict=False)}
    unit_of = {name: units.get(kind, "m/a") for name, kind in named.items()}
    beside = {
        name: (masses[kind], ice.density / 1e12) for name, kind in named.items() if kind in masses
    }
    thresholds = {
        keys.name: value
        for keys in case.prediction
        if (value := _threshold(keys, unit_of[keys.name], beside.get(keys.name))) is not None
    }
    return sensors, Predictions(unit_of, candidates, beside, doubts, thresholds)


def _threshold(keys: Prediction, unit: str, mass: tuple[str, float] | None) -> float | None:
    """In `unit`. It may be stated in the unit of the `mass` that is reported beside it."""
    if mass and "Gt" in str(keys.threshold):
        return (keys.threshold_in(mass[0]) or 0.0) / mass[1]
    return keys.threshold_in(unit)


def _path(line: Array, ice: IceBody) -> Array:
    if ice.footprint.dimension == 1:
        raise InputError("a flowline's gate is at one x. Give that.")
    if not 2 <= len(line) <= MAX_GATE_VERTICES:
        raise InputError(f"has {len(line)} vertices. Give 2 to {MAX_GATE_VERTICES}.")
    if len(along_path(ice, line)[0]) == 0:
        raise InputError("does not cross the ice. Move it, or check crs.")
    return line


def _check_quantity(quantity: str, ice: IceBody) -> None:
    if quantity == "vy" and ice.footprint.dimension == 1:
        raise InputError("a flowline has no vy. Use vx.")


def _box(keys: Prediction, key: str, ice: IceBody) -> Array:
    """The lowest corner of a prediction's place, and the highest."""
    axes, box = ice.footprint.names, ice.footprint.bounds
    with blaming(key):
        _check_quantity(keys.quantity, ice)
    if keys.y is not None and "y" not in axes:
        raise InputError(f"{key}.y: a flowline has no y. Remove it.")

    given = [getattr(keys, axis) for axis in axes]
    is_wide = [place is None or isinstance(place, list) for place in given]
    area = len(axes), "{} = [from, to], or none for the whole bed"
    gate = "one x" + " or one y, and the other as [from, to]; or a line, as along" * ("y" in axes)
    wide, need = {"basal_drag": area, "volume": area, "flux": (len(axes) - 1, gate)}.get(
        keys.quantity, (0, "one {}")
    )
    if keys.quantity == "sliding_speed":
        wide, need = len(axes) * any(is_wide), f"one {{0}}; or for a mean, {area[1].format('{0}')}"
    if sum(is_wide) != wide:
        raise InputError(f"{key}.x: {keys.quantity} needs {need.format(' and '.join(axes))}.")

    for axis, place, limits, has_width in zip(axes, given, box.T, is_wide, strict=True):
        first, last = limits
        limits[:] = limits if place is None else place
        if has_width and not isinstance(ice.footprint, Grid):  # a range may overhang an outline
            limits[:] = limits.clip(first, last)
        if not first <= limits[0] <= limits[1] <= last or (has_width and limits[0] == limits[1]):
            raise InputError(
                f"{key}.{axis}: must lie on the ice, rising within {first:.10g} to {last:.10g}."
            )
    if len(over_box(ice, *box)[0]) == 0:
        raise InputError(f"{key}: lies on bare ground. Move it onto the ice.")
    return box
