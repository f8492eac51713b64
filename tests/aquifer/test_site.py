"""What the Python API refuses, where it would otherwise ignore or misread it."""

import re

import numpy as np
import pytest
from mpi4py import MPI

import geobayes as gb
from aquifer_inverse import AquiferModel, Boundary, HeadElements, Sensors, Site, Well
from support import assert_close, rectangle

MESH = rectangle(4, 4, 100.0, 100.0)
ELEMENTS, EDGES, CELLS = HeadElements(MESH, 2), MESH.boundary[:3], len(MESH.cells)
VALUES = {"conductivity": 5.0, "thickness": 10, "specific_storage": 1e-4}
LAKE = Boundary("lake", EDGES, "head", 0.0)
RIVER = Boundary("river", MESH.boundary[3:6], "river", [[0, 1], [1, 3]], 2.0)


def site(values=None, **keys):
    return Site(ELEMENTS, VALUES | (values or {}), **keys)


def model(given=None, sensors=None, parameter=None):
    parts = [gb.Part(parameter, 1)] if parameter else []
    given = given or site(boundaries=[LAKE, RIVER])
    return AquiferModel(given, sensors or Sensors.of(50, 50, 1), gb.Layout(parts, MPI.COMM_SELF))


def reading(*place, **keys):
    return model(sensors=Sensors.of(*place, **keys))


FAULTS = {
    "'rechrge' is not known. Did you mean 'recharge'?": lambda: site({"rechrge": 1e-3}),
    "Did you mean 'initial_head'?": lambda: site({"Initial head": 3}),
    "'porosity' is not known. Use one of: conductivity,": lambda: site({"porosity": 0.3}),
    "detail: 'conductivty' is not known": lambda: site(detail={"conductivty": np.ones(CELLS)}),
    "detail['thickness']: is 0 at entry 0": lambda: site(detail={"thickness": np.zeros(CELLS)}),
    "Did you mean 'log_conductivity'?": lambda: model(parameter="log_conductivty"),
    "needs thickness": lambda: model(Site(ELEMENTS, {"conductivity": 1}, steady=True)),
    "needs specific_storage or": lambda: model(Site(ELEMENTS, {"conductivity": 1, "thickness": 1})),
    "needs leakage_resistance": lambda: model(site({"leakage_head": 2})),
    "values['conductivity']: is -5. It must be finite and": lambda: site({"conductivity": -5}),
    "values['recharge']: is nan": lambda: site({"recharge": np.nan}),
    "values['thickness']: is not made of numbers": lambda: site({"thickness": "10 m"}),
    "is over 1": lambda: Site(ELEMENTS, {"specific_yield": 20}),
    f"each of the {CELLS} cells": lambda: site({"thickness": np.ones(MESH.size)}),
    f"each of the {ELEMENTS.size} dofs": lambda: site({"initial_head": np.ones(MESH.size)}),
    "zones: give an integer": lambda: site(zones=np.full(CELLS, -1)),
    "degree: is 3": lambda: HeadElements(MESH, 3),
    "well A: x: is nan": lambda: Well("A", np.nan, 0, 1),
    "well A: rate: is inf": lambda: Well("A", 0, 0, [[0, 1], [1, np.inf]]),
    "well A: rate: has the shape (2,)": lambda: Well("A", 0, 0, [0, 500]),
    "well A: rate: has rows of different": lambda: Well("A", 0, 0, [[0, 1], [1]]),
    "well A: rate's times must rise": lambda: Well("A", 0, 0, [[1, 1], [0, 2]]),
    "well A: radius: is 0": lambda: Well("A", 0, 0, 1, radius=0),
    "well A: test is ''": lambda: Well("A", 0, 0, 1, test=""),
    "Remove test": lambda: Well("A", 0, 0, 1, test="a", before_start=True),
    "boundary river: a steady site has no": lambda: site(boundaries=[RIVER], steady=True),
    "kind: 'Head' is not known. Did you mean 'head'?": lambda: Boundary("B", EDGES, "Head", 0),
    "boundary B: conductance: is 0": lambda: Boundary("B", EDGES, "river", 0),
    "boundary B: has a conductance": lambda: Boundary("B", EDGES, "flux", 0, 2.0),
    "boundary B: has no edges": lambda: Boundary("B", EDGES[:0], "head", 0),
    "boundary river: that name is taken": lambda: site(boundaries=[RIVER, RIVER]),
    "shares an edge with lake": lambda: site(boundaries=[LAKE, Boundary("B", EDGES, "flux", 1)]),
    "has an edge twice": lambda: site(boundaries=[Boundary("B", EDGES[[0, 0]], "flux", 1)]),
    "edges: give an integer array": lambda: site(boundaries=[Boundary("B", [0, 1], "head", 0)]),
    "joins the vertices [0, 99]": lambda: site(far_edges=np.array([[0, 99]])),
    "profile: has the shape (3,)": lambda: site(
        boundaries=[Boundary("B", EDGES, "head", 1, profile=np.ones(3))]
    ),
    "x (2,), y (2,), time (3,)": lambda: Sensors.of([1, 2], [1, 2], [1, 2, 3]),
    "Give True or False": lambda: Sensors.of(1, 2, 3, drawdown=0.35),
    "there are none": lambda: reading([], []),
    "Datum 1: x and y must be finite": lambda: reading([1, np.nan], 5),
    "Datum 0: time must be": lambda: reading(5, 5, -1),
    "Datum 0: patch_radius must be": lambda: reading(5, 5, 1, patch_radius=-1),
    "or a fixed head: [0, 1]": lambda: reading(5, 5, 1, river=2),
    "a river's flow has no patch_radius": lambda: reading(5, 5, 1, river=1, patch_radius=1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_refused_by_name(message):
    with pytest.raises(gb.InputError, match=re.escape(message)):
        FAULTS[message]()


def test_numpy_numbers_and_flags_of_0_and_1_mean_what_plain_ones_do():
    def predict(rate, drawdown):
        given = site(wells=[Well("A", 30, 30, rate)], boundaries=[LAKE])
        return model(given, Sensors.of(50, 50, 1, drawdown=drawdown)).predict(np.empty(0))

    assert_close(predict(np.int64(50), [0, 1]), predict(50.0, [False, True]), 1e-14)


def test_a_rivers_flow_at_many_times_equals_each_alone():
    times = [0.5, 1.0, 1.001, 2.0]
    together = reading(5, 5, times, river=1).predict(np.empty(0))
    alone = [reading(5, 5, time, river=1).predict(np.empty(0))[0] for time in times]
    assert_close(together, alone, 1e-4)


def test_a_steady_case_file_may_give_both_storages(solve):
    case = (
        "aquifer = { thickness = 7, conductivity = 60, leakage_resistance = 300, steady = true, "
        "specific_storage = 1e-5, specific_yield = 0.2 }\nwell = [{ x = 0, y = 0, rate = 50 }]"
    )
    assert solve(case, x=10, y=0)[0]["predicted_drawdown"] > 0
