"""All that an inversion's model gives: the readings, and what is predicted beside them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aquifer_inverse.case.readings import QUANTITIES
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Site
from geobayes.arrays import Array
from geobayes.case.outputs import Outputs, Relative


def all_outputs(
    survey: Survey, further: Sequence[Sensors], steady: bool, is_whole: bool
) -> tuple[Outputs, Sensors]:
    """`further` are the predictions and the candidates. Unless `is_whole`, they come last."""
    count = len(survey.readings.values)
    known = Sensors.join([survey.sensors, *further])
    is_flow, table_rows = survey.rows.river >= 0, np.arange(len(survey.readings.table))
    is_placed = np.array(
        [
            np.isin(table_rows, survey.placed[is_flow == (name == "flow")])
            for name in np.unique(survey.readings.quantity)
        ]
    )
    relatives = {"head": [Relative("drawdown", -1)]}
    if not steady:
        relatives["drawdown"] = [Relative("head", -1), Relative("head", at_start=True)]
    if not is_whole:
        is_placed, relatives = is_placed & False, {}
    outputs = Outputs.of(survey.readings, _quantities(known)[count:], is_placed, relatives)
    beside = [
        dataclasses.replace(
            known.take(np.array([count + number])),
            time=known.time[[count + number]] * (not relative.at_start),
            is_drawdown=np.array([relative.quantity == "drawdown"]),
        )
        for number, relative in outputs.relatives
    ]
    blanks = survey.at_cells(outputs.blank_rows, outputs.blank_quantity)
    return outputs, Sensors.join([known, blanks, *beside])


def describe_outputs(site: Site, sensors: Sensors) -> tuple[NDArray, Array, Array, NDArray, Array]:
    """The arguments of `Outputs.points`."""
    quantity, places = _quantities(sensors), sensors.places.copy()
    tests = sensors.test if len(site.tests) > 1 else np.full(len(quantity), "")
    sources = np.full(places.shape, np.nan)
    for test in filter(None, np.unique(tests)):
        well, *others = (well for well in site.wells if well.test in (test, None))
        if not others:
            sources[(tests == test) & (quantity == "drawdown")] = well.x, well.y
    # Each boundary's flows have a place of their own, and so their own errors.
    for number in np.unique(sensors.river[sensors.river >= 0]):
        vertices = site.boundaries[number].edges.ravel()
        places[sensors.river == number] = site.elements.mesh.points[vertices].mean(axis=0)
    return quantity, places, sensors.time, tests, sources


def _quantities(sensors: Sensors) -> NDArray[np.str_]:
    names = [*QUANTITIES, "flow", "depletion"]
    return np.take(names, sensors.is_drawdown + 2 * (sensors.river >= 0))
