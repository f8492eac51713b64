"""An aquifer case's predictions and candidate sensors, as further sensors."""

import dataclasses
import functools

import numpy as np

from aquifer_inverse.case.boundaries import find_boundary
from aquifer_inverse.case.locations import Locations
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.sensors import Sensors
from geobayes import InputError
from geobayes.arrays import Array
from geobayes.case.predictions import Predictions
from geobayes.case.readings import candidates_of
from geobayes.errors import blaming

_UNITS = {"head": "m", "drawdown": "m", "river_flow": "m3/d", "depletion": "m3/d"}


def further_sensors(
    case: AquiferCase, sites: Locations, somewhere: Array
) -> tuple[list[Sensors], Predictions]:
    """`somewhere` is a place within the domain, which a river's flow takes as its own."""
    found, units, thresholds, series = [], {}, {}, {}
    for number, keys in enumerate(case.prediction):
        key, is_river, river = f"prediction[{number}]", _UNITS[keys.quantity] != "m", -1
        if keys.time is None and not case.aquifer.steady:
            raise InputError(f"{key}.time is missing. Add it.")
        given = [name for name in ("x", "y", "site", "river") if getattr(keys, name) is not None]
        is_placed = given in ([[], ["river"]] if is_river else [["x", "y"], ["site"]])
        if not is_placed or (is_river and (keys.layer or keys.screen)):
            raise InputError(
                f"{key}: a head or a drawdown needs x and y, or a site; and a river_flow or a "
                "depletion only its river's name."
            )
        if is_river:
            with blaming(f"{key}.river"):
                river = find_boundary(case, keys.river)
        x, y = somewhere if is_river else (keys.x or 0.0, keys.y or 0.0)
        layer, (top, bottom) = keys.layer or "", keys.screen or [np.nan, np.nan]
        if keys.site:
            with blaming(f"{key}.site"):
                x, y, _ = sites.find(keys.site)
            if not (keys.layer or keys.screen):
                layer, top, bottom = sites.opening(keys.site)
        if isinstance(keys.time, list):
            if case.aquifer.steady or (np.diff(keys.time) <= 0).any():
                raise InputError(f"{key}.time: a series needs rising times, in a transient case.")
            series[keys.name] = keys.time
        units[keys.name] = _UNITS[keys.quantity]
        with blaming(f"{key}.threshold"):
            if (threshold := keys.threshold_in(units[keys.name])) is not None:
                thresholds[keys.name] = threshold
        sensor = Sensors.of(
            x,
            y,
            0.0 if case.aquifer.steady else keys.time or 0.0,
            drawdown=keys.quantity in ("drawdown", "depletion"),
            test=keys.test or "",
            river=river,
            layer=layer,
            screen_top=top,
            screen_bottom=bottom,
        )
        describe = functools.partial(_name, keys.name)
        found.append(dataclasses.replace(sensor, describe=describe))
    candidates = None
    if case.candidates:
        survey = Survey.of_candidates(case, sites)
        table, rows = survey.readings.table, survey.placed
        # A sensor is a place, with all its times.
        places, first, sensor_of = np.unique(
            survey.rows.places, axis=0, return_index=True, return_inverse=True
        )
        labels = {"site": table.text("site")[rows[first]], "x": places[:, 0], "y": places[:, 1]}
        candidates = candidates_of(table, case.candidates.sigma, sensor_of, labels, rows)
        found.append(
            survey.pick(
                np.arange(len(rows)), np.full(len(rows), case.candidates.quantity == "drawdown")
            )
        )
    return found, Predictions(
        units, candidates, thresholds=thresholds, times=series, start=case.start
    )


def _name(name: str, datum: int) -> str:
    return f"the prediction {name}"
