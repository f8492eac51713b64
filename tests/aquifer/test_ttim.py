"""Wells and layers against TTim, whose curves benchmarks/peer/ttim_side.py writes to ttim.json."""

import json
from pathlib import Path

import numpy as np
import pytest

TTIM = json.loads(Path(__file__).with_name("ttim.json").read_text())["cases"]
WELL = "[[well]]\nx = 0\ny = 0\nradius = 0.1\n"
CONFINED = "aquifer = { thickness = 10, conductivity = 20, specific_storage = 1e-4 }\n"
TWO_AQUIFERS = """
aquifer.initial_head = 0
layer = [
    {name = "Upper", thickness = 10, conductivity = 10, specific_storage = 5e-4},
    {name = "Lower", thickness = 20, conductivity = 30, specific_storage = 1e-4, resistance = 200},
]
"""
SLUG = """
aquifer = { thickness = 10, conductivity = 1, specific_storage = 1e-4, initial_head = 0 }
"""
# The drawdown stays under 1 % of the thickness.
DELAYED = """
[aquifer]
thickness = 12
conductivity = 180
specific_yield = 0.15
specific_storage = 5e-4
anisotropy = 0.25
"""
PARTIAL = """
[aquifer]
thickness = 10
conductivity = 8.64
specific_yield = 0.2
specific_storage = 2e-5
anisotropy = 0.5
water_table = "linear"
"""
STEPS = "[[0, 200], [0.1, 400], [0.2, 700], [0.3, 0]]"
CASES = {
    "well-storage": CONFINED + WELL + "rate = 500\ncasing_radius = 0.3\n",
    "skin": CONFINED + WELL + "rate = 500\ncasing_radius = 0.15\nskin = 5\n",
    "slug": SLUG + WELL + "casing_radius = 0.05\nslug = 0.5\n",
    "step-test": CONFINED + WELL + f"schedule = {STEPS}\nskin = 3\n",
    "two-aquifers": TWO_AQUIFERS + WELL + 'rate = 1000\nlayer = "Lower"\n',
    "screened-in-both": TWO_AQUIFERS + WELL + "rate = 1000\nscreen = [0, 30]\n",
    "delayed-yield": DELAYED + WELL + "rate = 100\n",
    "partial-penetration": PARTIAL + WELL + "rate = 172.8\ncasing_radius = 0.1\nscreen = [5, 10]\n",
}
OUTLINE = "domain.outline = [[-3000, -3000], [3000, -3000], [3000, 3000], [-3000, 3000]]\n"
QUICK_IN_AN_OUTLINE = ("skin", "screened-in-both")


def readings(name):
    """The table's columns, with a row of each array for each sensor."""
    sensors = TTIM[name]["sensors"]
    keys = [key for key in sensors[0] if key != "drawdown"]
    columns = {key: np.array([[sensor[key]] for sensor in sensors]) for key in keys}
    return columns | {"y": 0, "time": TTIM[name]["time"]}


def assert_matches(solve, name, domain=""):
    expected = np.array([sensor["drawdown"] for sensor in TTIM[name]["sensors"]])
    table, _ = solve(domain + CASES[name], **readings(name))
    found = -table["predicted_head"] if name == "slug" else table["predicted_drawdown"]
    errors = np.abs(found.reshape(expected.shape) - expected).max(axis=1)
    errors /= np.abs(expected).max(axis=1)
    print(f"{name}, in % of each sensor's peak: {100 * errors.round(4)}")
    assert errors.max() < 0.01


@pytest.mark.parametrize("name", CASES)
def test_an_unbounded_aquifer(solve, name):
    assert_matches(solve, name)


@pytest.mark.parametrize(
    "name",
    [n if n in QUICK_IN_AN_OUTLINE else pytest.param(n, marks=pytest.mark.slow) for n in CASES],
)
def test_within_a_far_outline(solve, name):
    assert_matches(solve, name, OUTLINE)
