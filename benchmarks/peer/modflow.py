"""One ensemble member in MODFLOW 6: a cell around each of our nodes, and a step for each time."""

import resource
import subprocess

import flopy
import numpy as np
from harness import Record, serve
from scipy.interpolate import RegularGridInterpolator


def member(given: Record) -> Record:
    line = np.unique(given["points"])
    shape, size, steps = (len(line),) * 2, line[1], len(given["times"])
    simulation = flopy.mf6.MFSimulation(sim_ws="modflow", verbosity_level=0)
    flopy.mf6.ModflowTdis(simulation, perioddata=[(given["times"][-1], steps, 1)])
    # About the accuracy of our series: 1e-5 of the drawdown. The equation is linear.
    flopy.mf6.ModflowIms(simulation, complexity="simple", outer_dvclose=1e-4, inner_dvclose=1e-5)
    flow = flopy.mf6.ModflowGwf(simulation, modelname="flow")
    grid = {"nrow": shape[0], "ncol": shape[1], "delr": size, "delc": size}
    flopy.mf6.ModflowGwfdis(flow, **grid, top=0, botm=-given["thickness"], nogrb=True)
    flopy.mf6.ModflowGwfic(flow, strt=0)
    flopy.mf6.ModflowGwfnpf(flow, k=np.exp(given["truth"]).reshape(shape))
    flopy.mf6.ModflowGwfsto(flow, ss=given["specific_storage"], transient={0: True})
    edge = [((0, *cell), 0) for cell in np.ndindex(shape) if {0, len(line) - 1} & set(cell)]
    flopy.mf6.ModflowGwfchd(flow, stress_period_data=edge)
    # The well lies midway between two nodes of one of our diagonals.
    column, row = (given["well"] // size).astype(int)
    wells = [((0, row + i, column + i), -given["rate"] / 2) for i in (0, 1)]
    flopy.mf6.ModflowGwfwel(flow, stress_period_data=wells)
    flopy.mf6.ModflowGwfoc(flow, head_filerecord="flow.hds", saverecord=[("HEAD", "LAST")])
    simulation.write_simulation(silent=True)

    totals = [_processor_seconds()]
    for _ in range(5):
        subprocess.run("mf6", cwd="modflow", check=True, stdout=subprocess.DEVNULL)
        totals.append(_processor_seconds())
    heads = RegularGridInterpolator((line, line), flow.output.head().get_data()[0].T)
    return {"seconds": np.diff(totals[1:]).mean(), "last_drawdown": -heads(given["sensors"])}


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    serve(member)
