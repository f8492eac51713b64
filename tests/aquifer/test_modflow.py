"""A heterogeneous, transient case with every kind of boundary, against MODFLOW 6."""

import flopy
import numpy as np

from support import BIN

CASE = """
domain.outline = [[0, 0], [1500, 0], [1500, 1000], [0, 1000]]
boundary = [
    { edges = [3], head = 10.0 },
    { edges = [1], river = { stage = [[0, 9.0], [2, 9.6]], conductance = 1.5 } },
    { edges = [0], flux = 0.05 },
]
well = [{ x = 505, y = 505, schedule = [[0, 900], [2, 0]] }, { x = 1105, y = 305, rate = 400 }]

[aquifer]
thickness = 10
conductivity = "15 * exp(1.2 * sin(x / 170) * cos(y / 130))"
specific_storage = "1e-4 * exp(0.7 * cos(x / 300 + y / 200))"
leakage_resistance = 5000
leakage_head = 11
recharge = 3e-4
"""
SENSORS = np.array([[555, 535], [305, 805], [905, 405], [1205, 355], [1455, 705], [705, 45]])


def modflow(folder):
    """Heads at the sensors: in the steady state, and after each step of two periods of 2 days."""
    size, shape = 10.0, (100, 150)
    y, x = (np.mgrid[: shape[0], : shape[1]] + 0.5) * size
    conductivity = 15 * np.exp(1.2 * np.sin(x / 170) * np.cos(y / 130))
    simulation = flopy.mf6.MFSimulation(sim_ws=folder, exe_name=BIN / "mf6", verbosity_level=0)
    flopy.mf6.ModflowTdis(simulation, nper=3, perioddata=[(1, 1, 1), (2, 80, 1.05), (2, 80, 1.05)])
    flopy.mf6.ModflowIms(simulation, outer_dvclose=1e-6, inner_dvclose=1e-7, inner_maximum=500)
    flow = flopy.mf6.ModflowGwf(simulation, modelname="flow")
    flopy.mf6.ModflowGwfdis(
        flow, nrow=shape[0], ncol=shape[1], delr=size, delc=size, top=0, botm=-10
    )
    flopy.mf6.ModflowGwfic(flow, strt=10)
    flopy.mf6.ModflowGwfnpf(flow, k=conductivity)
    storage = 1e-4 * np.exp(0.7 * np.cos(x / 300 + y / 200))
    flopy.mf6.ModflowGwfsto(flow, ss=storage, steady_state={0: True}, transient={1: True})
    flopy.mf6.ModflowGwfrcha(flow, recharge=3e-4 + 0.05 / size * (y < size))

    # Our boundaries lie on the edge, half a cell beyond the centres.
    half_cell = 2 * 10 * conductivity
    leak = [((0, i, j), 11, size**2 / 5000) for i, j in np.ndindex(shape)]
    fixed = [((0, i, 0), 10, half_cell[i, 0]) for i in range(shape[0])]
    bed = 1 / (1 / half_cell[:, -1] + 1 / (1.5 * size))
    river = {
        period: [((0, i, shape[1] - 1), stage, bed[i]) for i in range(shape[0])]
        for period, stage in ((0, 9.0), (2, 9.6))
    }
    flopy.mf6.ModflowGwfghb(flow, stress_period_data=leak + fixed, pname="leak")
    flopy.mf6.ModflowGwfghb(flow, stress_period_data=river, pname="river")
    second = ((0, 30, 110), -400)
    flopy.mf6.ModflowGwfwel(
        flow, stress_period_data={1: [((0, 50, 50), -900), second], 2: [second]}
    )
    flopy.mf6.ModflowGwfoc(flow, head_filerecord="flow.hds", saverecord=[("HEAD", "ALL")])
    simulation.write_simulation(silent=True)
    assert simulation.run_simulation(silent=True)[0]
    with flow.output.head() as output:
        series = output.get_ts([(0, y // 10, x // 10) for x, y in SENSORS])
    return series[:, 0] - 1, series[:, 1:].T


def test_heads_match_to_2_percent_of_their_change(solve, tmp_path):
    times, expected = modflow(tmp_path / "modflow")
    table, summary = solve(CASE, x=SENSORS[:, :1], y=SENSORS[:, 1:], time=times.round(9))
    errors = np.abs(table["predicted_head"].reshape(expected.shape) - expected).max(axis=1)
    error = (errors / np.ptp(expected, axis=1)).max()
    print(f"MODFLOW 6: {100 * error:.2f} % of each sensor's range")
    assert error < 0.02
    assert abs(summary["water_budget"]["run"]["relative_error"]) < 1e-4
