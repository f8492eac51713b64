"""Water tables, rivers, weather and dry wells, from case files, against closed forms."""

import numpy as np
import pytest
from scipy import special

from support import assert_close, write_csv

STRIP = "domain.outline = [[0, 0], [400, 0], [400, 60], [0, 60]]\n"
LAKES = "boundary = [{ edges = [1, 3], head = 5, name = 'Lakes' }]\n"
PUMPED = "aquifer = { thickness = 10, conductivity = 20, specific_yield = 0.15 }\n"


def theis(rate, transmissivity, storativity, radius, time):
    u = radius**2 * storativity / (4 * transmissivity * time)
    return rate / (4 * np.pi * transmissivity) * special.exp1(u)


def test_dupuits_mound(solve):
    x = np.array([20, 100, 200])
    aquifer = "aquifer = { bottom = 0, conductivity = 2, recharge = 2e-3, steady = true }\n"
    table, summary = solve(STRIP + LAKES + aquifer, x=x, y=30)
    assert_close(table["predicted_head"] - 5, np.sqrt(25 + 1e-3 * x * (400 - x)) - 5, 1e-3)
    budget = summary["water_budget"]["run"]
    assert budget["unit"] == "m3/d" and budget["inflows"]["Lakes (head)"] == pytest.approx(-48)


@pytest.mark.parametrize("river", ["head = 0", "river = { stage = 0, conductance = 3 }"])
def test_glovers_and_hunts_depletion(solve, river):
    times = np.array([2.0, 10, 100, 1000])
    case = f"""
        aquifer = {{ thickness = 20, conductivity = 15, specific_storage = 5e-3 }}
        well = [{{ x = 100, y = 0, rate = 500 }}]
        boundary = [{{ along = [[0, -3e4], [0, 3e4]], {river} }}]
        [[prediction]]
        name = "loss"
        quantity = "depletion"
        time = {times.tolist()}
        threshold = "3 L/s"
    """
    loss = solve(case, x=50, y=0, time=10.0)[1]["predictions"]["loss"]
    a, b = np.sqrt(0.1 * 100**2 / (4 * 300 * times)), np.sqrt(3**2 * times / (4 * 0.1 * 300))
    share = special.erfc(a) - ("river" in river) * np.exp(-(a**2)) * special.erfcx(a + b)
    assert loss["p50"] == pytest.approx(500 * share, rel=0.01)
    assert loss["probability_above"] == (500 * share > 259.2).tolist()


def test_a_river_across_an_outline_acts_as_an_image_well(solve):
    case = """
        domain.outline = [[-9e3, -9e3], [9e3, -9e3], [9e3, 9e3], [-9e3, 9e3]]
        aquifer = { thickness = 30, conductivity = 3, specific_yield = 0.1 }
        boundary = [{ along = [[0, -1e4], [0, 1e4]], head = 0 }]
        well = [{ x = 900, y = 0, rate = 40 }]
    """
    x, y = np.array([150, 600, 1800]), np.array([0, 450, 0])
    table, summary = solve(case, x=x, y=y, time=3650.0)
    real, image = (theis(40, 90, 0.1, np.hypot(x - at, y), 3650) for at in (900, -900))
    assert table["predicted_drawdown"] == pytest.approx(real - image, rel=0.01)
    assert summary["water_table"] == "linear"


def test_the_thickness_follows_the_head_only_where_that_matters(solve):
    def run(rate, further=""):
        case = PUMPED + f"well = [{{ x = 0, y = 0, rate = {rate} }}]\n" + further
        return solve(case, x=10, y=0, time=1.0)

    assert run(20)[1]["water_table"] == "linear"
    later = 'prediction = [{ name = "a", quantity = "head", x = 10, y = 0, time = 1e6 }]'
    assert run(20, later)[1]["water_table"] == "true"
    table, summary = run(500)
    linear = theis(500, 200, 0.15, 10, 1.0)
    # Jacob's correction leaves the storage as it was, which matters little this late.
    assert table["predicted_drawdown"] == pytest.approx(10 - np.sqrt(100 - 20 * linear), rel=0.01)
    assert summary["water_table"] == "true" and summary["passed"]


@pytest.mark.parametrize(
    "domain", ["", "domain.outline = [[-2e3, -2e3], [2e3, -2e3], [2e3, 2e3], [-2e3, 2e3]]\n"]
)
def test_a_well_that_runs_dry_fails_the_forecasts_after_that(solve, domain):
    case = f"""{domain}{PUMPED}
        model_error = "none"
        well = [{{ name = "PW", x = 0, y = 0, rate = 900, radius = 0.15 }}]
        prediction = [{{ name = "a", quantity = "drawdown", x = 40, y = 0, time = [2, 100] }}]
    """
    summary = solve(case, x=60, y=0, time=1.0)[1]
    # By Jacob's correction it is dry at a linear drawdown of half the thickness, after 8.7 d.
    assert summary["dry_wells"][0]["time"] == pytest.approx(8.7, rel=0.35)
    (failure,) = summary["failed_checks"]
    assert failure.startswith("Well PW runs dry after")
    early, late = summary["predictions"]["a"]["p50"]
    assert early == pytest.approx(theis(900, 200, 0.15, 40, 2), rel=0.05) and late is None


def test_rain_from_before_the_start_fills_a_reservoir_and_its_mean_fills_gaps(solve):
    days = np.arange(-400, 200)
    rain = np.random.default_rng(0).exponential(2.0, len(days))
    is_read = (days < 50) | (days > 70)
    dates = (np.datetime64("2020-01-01") + days).astype(str)
    write_csv("rain.csv", date=dates[is_read], **{"rain (mm/d)": rain[is_read]})
    case = """
        start = 2020-01-01
        [aquifer]
        thickness = 10
        conductivity = 10
        specific_yield = 0.2
        leakage_resistance = 300
        leakage_head = 3
        recharge = "rain.csv"
        evaporation = 1e-3
        evaporation_factor = 0.8
    """
    times = np.array([0, 60, 150, 260])
    table, summary = solve(case, x=0, y=0, time=times)
    mean = rain[is_read].mean()
    net = np.append(np.where(is_read, rain, mean), np.full(60, mean)) / 1e3 - 8e-4
    heads = [300 * (mean / 1e3 - 8e-4)]
    for today in net:
        heads.append(300 * today + (heads[-1] - 300 * today) * np.exp(-1 / 60))
    assert_close(table["predicted_head"] - 3, np.take(heads, times + 400), 1e-4)
    assert summary["passed"] and any("for 81 d of the run" in line for line in summary["verdict"])


def test_a_flow_reading_gives_what_heads_cannot(solve):
    """Heads tell only recharge over conductivity, and over conductance."""
    case = """
        aquifer = { thickness = 10, steady = true }
        boundary = [{ edges = [1], name = "Brook", river = { stage = 5 } }]
        prior.conductivity = { median = 10, sd = 1 }
        prior.recharge = { median = 3e-4, sd = 1 }
        prior.conductance = { median = 1, sd = 1 }
    """
    x = np.array([0, 200, 400])
    heads = 5 + 1e-3 * 400 / 0.5 + 1e-3 * (400**2 - x**2) / (2 * 40)
    columns = {
        "x": [*x, ""],
        "y": [30, 30, 30, ""],
        "head": [*heads, ""],
        "boundary": ["", "", "", "brook"],
    }
    columns |= {"flow (L/s)": ["", "", "", -24 / 86.4], "sigma": [0.01, 0.01, 0.01, 0.002]}
    table, summary = solve(STRIP + case, "invert", **columns)
    found = [
        summary["parameters"][n]["median"] for n in ("conductivity", "recharge", "conductance")
    ]
    assert found == pytest.approx([4, 1e-3, 0.5], rel=0.01)
    assert summary["parameters"]["transmissivity"]["median"] == pytest.approx(10 * found[0])
    assert summary["sizes"]["dropped_readings"] == 0
    assert float(table["predicted_flow"][3]) == pytest.approx(-24, rel=0.01)


@pytest.mark.parametrize("skin", [-2.0, 3.0])
def test_each_wells_skin_is_inferred_at_either_sign(solve, skin):
    case = """
        aquifer = { thickness = 10, specific_storage = 1e-5 }
        well = [{ x = 0, y = 0, rate = 500, radius = 0.1 }]
        prior = { conductivity = { median = 10, sd = 1 }, skin = { mean = 0, sd = 5 } }
        observations.sigma = 0.005
    """
    x, time = np.array([0, 30]), np.array([[0.01], [0.1], [1]])
    drawdown = theis(500, 200, 1e-4, np.maximum(x, 0.1), time) + (x == 0) * skin * 500 / (
        400 * np.pi
    )
    found = solve(case, "invert", x=x, y=0, time=time, drawdown=drawdown)[1]["parameters"]
    assert found["skin"]["median"] == pytest.approx(skin, abs=0.05)
    assert found["conductivity"]["median"] == pytest.approx(20, rel=0.005)


LAYERS = """
    aquifer = { initial_head = 0, conductivity = 5, specific_storage = 1e-4 }
    well = [{ x = 0, y = 0, rate = 10, layer = "b" }]
    layer = [{ name = "a", top = 0, bottom = -10 }, { name = "b", bottom = -30, resistance = 50 }]
"""


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (
            "well.0.screen=[2, 15]",
            "well[0]: its screen, from 2 to 15 m, is outside layer b, from 10",
        ),
        ("well.0.screen=[15, 12]", "screen needs two depths, the shallower first"),
        ("well.0.layer=c", "no layer"),
        ("well=[{x=0, y=0, rate=1}]", "needs a layer or a screen. Name one of: a, b"),
        ("well=[{x=0, y=0, rate=1, screen=[0, 30]}]", "several layers, so it needs a radius"),
        ("well.0.skin=2", "skin needs the radius of its screen"),
        ("layer.0.bottom=5", "layer a: bottom is not below its top"),
        ("layer.1.top=-5", "layer b: top is in the layer above"),
        ("aquifer.initial_head=-40", "initial_head: is below the bottom everywhere"),
        ("layer.1.name=A", "give it a name of its own"),
        ("layer.0.resistance=5", "layer[0].resistance: no layer lies above this one"),
        ("layer.1.thickness=5", "layer[1]: give a thickness; or a bottom"),
        ("aquifer.thickness=5", "aquifer.thickness: each layer has its own"),
        ("aquifer.evaporation_factor=2", "evaporation_factor needs evaporation"),
        ("prior.conductance={sd=1}", "prior.conductance: the case has no river or drain"),
        (
            "boundary=[{along=[[9, 0], [9, 9]], river={stage=1, bottom=2, conductance=1}}]",
            "its stage is 1 m below its bottom",
        ),
    ],
)
def test_bad_input_is_refused_by_name(solve, setting, message):
    assert message in solve(LAYERS, "forward", setting, refused=True, x=5, y=0, time=1, layer="a")


def test_a_reading_among_layers_must_say_where_it_is(solve):
    assert "heads.csv, line 2: the sensor: needs a layer" in solve(
        LAYERS, refused=True, x=5, y=0, time=1
    )


def test_a_skin_in_one_of_two_wells_changes_no_drawdown_outside_it(solve):
    case = """
        aquifer = { thickness = 10, conductivity = 20, specific_storage = 1e-5 }
        well = [{ x = 0, y = 0, rate = 500, radius = 0.1, skin = 2 }, { x = 80, y = 0, rate = 0 }]
        model_error = "none"
    """
    table, _ = solve(case, x=0, y=30, time=0.1)
    assert table["predicted_drawdown"] == pytest.approx(theis(500, 200, 1e-4, 30, 0.1), rel=0.01)


def test_one_dry_spell_in_ten_years_stops_a_drain(solve):
    days = np.arange(3650)
    rain = np.where((days >= 1130) & (days < 1200), -4e-3, 1e-3 + 1e-4 * np.sin(days))
    write_csv("rain.csv", time=days, recharge=rain)
    case = f"""{STRIP}
        domain.cell_size = 100
        model_error = "none"
        aquifer.recharge = "rain.csv"
        aquifer.thickness = 50
        aquifer.conductivity = 50
        aquifer.specific_yield = 0.1
        boundary = [{{ edges = [1], drain = {{ elevation = 5, conductance = 5 }} }}]
        prediction = [{{ name = "q", quantity = "river_flow", time = [1190, 3650] }}]
    """
    flows = solve(case, x=200, y=30, time=3650.0)[1]["predictions"]["q"]["p50"]
    assert flows == pytest.approx([0, -24], abs=1)


def test_weather_that_is_dated_at_its_end_holds_since_the_row_before(solve):
    write_csv("rain.csv", time=[10, 20, 30, 100], recharge=[0, 0, 0, 1e-3])
    case = PUMPED.replace(
        " }", ', initial_head = 0, recharge = "rain.csv", weather_dates = "end" }'
    )
    assert solve(case, x=0, y=0, time=100.0)[0]["predicted_head"] == pytest.approx(
        0.07 / 0.15, rel=1e-3
    )
    write_csv("rain.csv", time=[0, 1], rain=[1e-3, -0.0999])
    assert "line 3: rain = '-0.0999' is negative" in solve(case, refused=True)


def test_sites_that_cannot_tell_their_layer_are_refused(solve):
    write_csv("sites.csv", name="P", x=5, y=0, layer=["a", "b"])
    message = solve(LAYERS, "forward", "sites=sites.csv", refused=True, site="P", time=1)
    assert "line 3: site = 'P' has another layer or screen above" in message
    prior = "layer.0.prior.conductivity={median=5, sd=1}"
    columns = {
        "x": 5,
        "y": 0,
        "time": 1,
        "screen_top": 0,
        "screen_bottom": 30,
        "head": 0,
        "sigma": 1,
    }
    assert "Add it as a well" in solve(LAYERS, "invert", prior, refused=True, **columns)


def test_a_well_that_has_always_pumped_and_is_dry_withholds_only_the_heads_near_it(solve):
    case = f"""{STRIP}{LAKES}
        model_error = "none"
        aquifer = {{ bottom = 0, conductivity = 2, specific_yield = 0.1 }}
        well = [{{ x = 100, y = 30, rate = 20, radius = 0.01, before_start = true }}]
        prediction = [
          {{ name = "near", quantity = "head", x = 110, y = 30, time = 1 }},
          {{ name = "far", quantity = "head", x = 350, y = 30, time = 1 }},
        ]
    """
    summary = solve(case, x=350, y=30, time=1.0)[1]
    assert not summary["passed"] and summary["predictions"]["near"]["p50"] is None
    hopeless = solve(case, "forward", "well.0.rate=200")[1]
    assert "runs dry" in hopeless["failed_checks"][0]
    assert hopeless["predictions"]["far"]["p50"] is None
    # In the square of the head, a quarter of the rate comes from the far lake.
    assert summary["predictions"]["far"]["p50"] == pytest.approx(
        np.sqrt(25 - 5 * 50 / 60), rel=0.01
    )
