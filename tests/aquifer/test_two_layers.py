"""A water table over a second layer, with a river, a drain, a well and seasons, against MODFLOW 6.

As in MODFLOW's default, the flow between the layers is their difference in head over the
resistance, even where the upper one is dry.
"""

import flopy
import numpy as np
import pytest

from support import BIN

MONTHS = 30 * np.arange(12)
RECHARGE = np.round(1e-3 * (1 + 0.9 * np.sin(2 * np.pi * MONTHS / 360)), 6)
TIMES = np.arange(0, 361, 30)
CASE = f"""
domain.outline = [[0, 0], [1000, 0], [1000, 600], [0, 600]]
aquifer.recharge = {np.c_[MONTHS, RECHARGE].tolist()}
well = [{{ x = 500, y = 200, layer = "Lower", schedule = [[150, 900], [300, 0]] }}]

[[boundary]]
edges = [1]
head = 20.0

[[boundary]]
name = "River"
along = [[300, 0], [300, 600]]
river = {{ stage = "21 + y / 2000", bottom = "20.6 + y / 2000", conductance = 0.8 }}

[[boundary]]
name = "Drain"
along = [[500, 450], [800, 450]]
drain = {{ elevation = "21.5 - x / 1000", conductance = 2.0 }}

[[prediction]]
name = "River"
quantity = "river_flow"
river = "River"
time = {TIMES.tolist()}

[[prediction]]
name = "Drain"
quantity = "river_flow"
river = "Drain"
time = {TIMES.tolist()}
"""
LAYERS = """
[[layer]]
name = "Upper"
top = 30
bottom = "{contact}"
conductivity = 8
specific_yield = 0.1

[[layer]]
name = "Lower"
top = "{contact}"
bottom = -10
resistance = 100
conductivity = 15
specific_storage = 1e-4
"""
HUMP = "10 + 13 * exp(-((x - 600)**2 + (y - 150)**2) / 300**2)"
WET = CASE + LAYERS.format(contact=10)
DRYING = CASE + LAYERS.format(contact=HUMP) + "specific_yield = 0.15\n"
# x, y and the layer. The upper layer stays wet at its sensors.
SENSORS = np.array(
    [
        [100, 300, 0],
        [350, 200, 0],
        [650, 500, 0],
        [800, 350, 0],
        [200, 500, 1],
        [500, 350, 1],
        [650, 150, 1],
    ]
)


def flat(x, y):
    return np.full(x.shape, 10.0)


def hump(x, y):
    return 10 + 13 * np.exp(-((x - 600) ** 2 + (y - 150) ** 2) / 300**2)


class Modflow:
    """Cells are centred on multiples of `size`, and cut in half at the three closed edges."""

    def __init__(self, folder, contact, size, steps):
        x, y = np.meshgrid(np.arange(0, 1001, size), np.arange(0, 601, size))
        self.size, self.contact = size, contact(x, y)
        widths, heights = np.where(x[0] == 0, size / 2, size), np.full(len(y), float(size))
        heights[[0, -1]] /= 2
        simulation = flopy.mf6.MFSimulation(sim_ws=folder, exe_name=BIN / "mf6", verbosity_level=0)
        flopy.mf6.ModflowTdis(simulation, nper=13, perioddata=[(1, 1, 1)] + 12 * [(30, steps, 1)])
        flopy.mf6.ModflowIms(
            simulation,
            complexity="moderate",
            outer_dvclose=1e-5,
            outer_maximum=200,
            under_relaxation="none",
            inner_dvclose=1e-6,
            linear_acceleration="bicgstab",
        )
        flow = flopy.mf6.ModflowGwf(simulation, modelname="flow", newtonoptions="newton")
        flopy.mf6.ModflowGwfdis(
            flow,
            nlay=2,
            nrow=len(heights),
            ncol=len(widths),
            delr=widths,
            delc=heights,
            top=30,
            botm=[self.contact, -10],
        )
        flopy.mf6.ModflowGwfic(flow, strt=22)
        # The two half layers, 20 m in all, make up the resistance.
        flopy.mf6.ModflowGwfnpf(flow, icelltype=1, k=[8, 15], k33=20 / 100)
        flopy.mf6.ModflowGwfsto(
            flow,
            iconvert=1,
            ss=[0, 1e-4],
            sy=[0.1, 0.15],
            steady_state={0: True},
            transient={1: True},
        )
        flopy.mf6.ModflowGwfrcha(flow, recharge=dict(enumerate([RECHARGE[0], *RECHARGE])))
        fixed = [(self.cell(1000, at, layer), 20) for layer in (0, 1) for at in y[:, 0]]
        flopy.mf6.ModflowGwfchd(flow, stress_period_data=fixed)
        river = [
            (self.cell(300, at, 0), 21 + at / 2000, 0.8 * length, 20.6 + at / 2000)
            for at, length in zip(y[:, 0], heights, strict=True)
        ]
        flopy.mf6.ModflowGwfriv(flow, stress_period_data=river)
        drain = [
            (self.cell(at, 450, 0), 21.5 - at / 1000, 2.0 * size / (1 + (at in (500, 800))))
            for at in np.arange(500, 801, size)
        ]
        flopy.mf6.ModflowGwfdrn(flow, stress_period_data=drain)
        well = self.cell(500, 200, 1)
        flopy.mf6.ModflowGwfwel(flow, stress_period_data={6: [(well, -900)], 11: [(well, 0)]})
        flopy.mf6.ModflowGwfoc(flow, head_filerecord="flow.hds", saverecord=[("HEAD", "LAST")])
        simulation.write_simulation(silent=True)
        assert simulation.run_simulation(silent=True)[0]
        with flow.output.head() as output:
            self.heads = output.get_alldata()

        # By time, and then by cell along the line.
        cells, stage, bed, bottom = map(np.array, zip(*river, strict=True))
        self.is_connected = self.heads[:, *cells.T] > bottom
        river_flow = (stage - np.maximum(self.heads[:, *cells.T], bottom)) @ bed
        cells, elevation, bed = map(np.array, zip(*drain, strict=True))
        self.is_draining = self.heads[:, *cells.T] > elevation
        drain_flow = np.minimum(elevation - self.heads[:, *cells.T], 0) @ bed
        levels = [self.heads[:, *self.cell(*sensor)] for sensor in SENSORS]
        self.series = np.array([*levels, river_flow, drain_flow])

    def cell(self, x, y, layer):
        return int(layer), round(y / self.size), round(x / self.size)


def readings():
    layers = np.array(["Upper", "Lower"])[SENSORS[:, 2:]]
    sites = np.array([[f"P{number}"] for number in range(len(SENSORS))])
    return {
        "site": sites,
        "x": SENSORS[:, :1],
        "y": SENSORS[:, 1:2],
        "layer": layers,
        "time": TIMES,
    }


def converged(folder, contact, size=12.5):
    """The finer run, and the series extrapolated from two to time steps of no length."""
    coarse, fine = (Modflow(folder / str(steps), contact, size, steps) for steps in (5, 10))
    return fine, 2 * fine.series - coarse.series


def assert_matches(solve, case, expected):
    table, summary = solve(case, **readings())
    flows = [summary["predictions"][name]["p50"] for name in ("River", "Drain")]
    found = np.vstack([table["predicted_head"].reshape(len(SENSORS), -1), flows])
    errors = np.abs(found - expected).max(axis=1) / np.ptp(expected, axis=1)
    print(f"MODFLOW 6, in % of the range of each sensor, river and drain: {100 * errors.round(4)}")
    assert errors.max() < 0.02


def test_a_river_that_disconnects_and_a_drain_that_stops(solve, tmp_path):
    run, expected = converged(tmp_path, flat)
    assert run.is_connected[0].all() and not run.is_connected[-1].any()
    assert run.is_draining.mean(axis=1).max() > 0.5 and not run.is_draining[-1].any()
    assert_matches(solve, WET, expected)


@pytest.mark.slow
def test_an_upper_layer_that_dries_over_a_lower_one_that_turns_unconfined(solve, tmp_path):
    run, expected = converged(tmp_path, hump)
    for share in (run.heads < run.contact).mean(axis=(2, 3)).T:
        assert share.max() > 0.1 and share.max() > 1.5 * share.min()
    assert_matches(solve, DRYING, expected)
