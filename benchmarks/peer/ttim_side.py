"""TTim's side of the pumping tests. It runs in a process of its own, with TTim on its path.

drawdowns: writes the curves that tests/aquifer/test_ttim.py compares with.
fits: prints, as JSON, the warm least-squares fits that pumping_tests.py sets beside ours.
"""

import argparse
import contextlib
import io
import json
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import ttim
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

type Array = NDArray[np.float64]
type Record = dict[str, Any]

STORED = Path(__file__).resolve().parents[2] / "tests/aquifer/ttim.json"
CREDIT = (
    f"Computed by benchmarks/peer/ttim_side.py with TTim {ttim.__version__} (M. Bakker and others, "
    "github.com/mbakker7/ttim, MIT). Times are in days and drawdowns in metres."
)
RADIUS = 0.1
SUB_LAYERS = 64  # in all; half as many must give the same curves, to TOLERANCE of each peak
TOLERANCE = 0.003
TERMS = 20  # of the inverse Laplace transform


def curve(site: str, x: float, head: Array, **place: Any) -> Record:
    return {"site": site, "x": x, **place, "drawdown": [float(f"{-h:.5g}") for h in head]}


def log_times(first: float, last: float) -> Array:
    return np.array([float(f"{t:.3g}") for t in np.geomspace(first, last, 16)])


def confined(
    times: Array, rates: list, conductivity: float = 20, skin: float = 0, **well: Any
) -> Record:
    model = ttim.ModelMaq(kaq=conductivity, z=[0, -10], Saq=1e-4, tmin=1e-6, tmax=10, M=TERMS)
    pumped = ttim.Well(model, rw=RADIUS, tsandQ=rates, res=skin * RADIUS / conductivity, **well)
    model.solve(silent=True)
    sensors = [curve("well", 0, pumped.headinside(times)[0])]
    distances = (1, 3) if well.get("wbstype") == "slug" else (3, 30)
    sensors += [curve(f"at {x} m", x, model.head(x, 0, times)[0]) for x in distances]
    return {"time": times.tolist(), "sensors": sensors}


def two_aquifers(screened: list[int]) -> Record:
    times = log_times(1e-3, 3)
    model = ttim.ModelMaq(
        kaq=[10, 30], z=[0, -10, -10, -30], c=200, Saq=[5e-4, 1e-4], tmin=1e-4, tmax=10, M=TERMS
    )
    pumped = ttim.Well(model, rw=RADIUS, tsandQ=[(0, 1000)], layers=screened)
    model.solve(silent=True)
    sensors = [curve("well", 0, pumped.headinside(times)[0], layer="Lower")]
    for x in (10, 100):
        for layer, head in zip(("Upper", "Lower"), model.head(x, 0, times), strict=True):
            sensors.append(curve(f"{layer} at {x} m", x, head, layer=layer))
    return {"time": times.tolist(), "sensors": sensors}


def water_table(
    depths: Array, k: float, sy: float, ss: float, anisotropy: float, **span: Any
) -> ttim.Model3D:
    """Sub-layers between these depths, with the specific yield in the first."""
    storage = np.r_[sy, np.full(len(depths) - 2, ss)]
    return ttim.Model3D(k, -depths, storage, anisotropy, phreatictop=True, **span)


def delayed_yield(
    count: int, times: Array, aquifer: tuple, screen: tuple, sensors: list[tuple], **well: Any
) -> Record:
    """The screen reaches the bottom. The level is the same all along it.

    Each sensor is a distance and two depths, between which the head is averaged.
    """
    breaks = sorted({0, *screen})
    share = np.linspace(0, 1, count // (len(breaks) - 1) + 1)[1:]
    # Thin at the water table and at the screen's top, where the flow is singular.
    parts = [
        a + (b - a) * (share**2 if b == breaks[-1] else np.sin(np.pi / 2 * share) ** 2)
        for a, b in pairwise(breaks)
    ]
    depths = np.concatenate([[0], *parts])
    centres = (depths[1:] + depths[:-1]) / 2
    model = water_table(depths, *aquifer, tmin=times[0], tmax=times[-1], M=TERMS)
    pumped = ttim.Well(model, rw=RADIUS, layers=np.flatnonzero(centres > screen[0]), **well)
    pumped.rzero = 600  # by default, modes that fade within a thirtieth of the radius are dropped
    model.solve(silent=True)
    level = pumped.headinside(times)[0]
    curves = [curve("well", 0, level, screen_top=screen[0], screen_bottom=screen[1])]
    for x, top, bottom in sensors:
        profile = CubicSpline(centres, model.head(x, 0, times))
        head = profile(top) if top == bottom else profile.integrate(top, bottom) / (bottom - top)
        site = f"at {x} m from {top} to {bottom}"
        curves.append(curve(site, x, head, screen_top=top, screen_bottom=bottom))
    return {"time": times.tolist(), "sensors": curves}


def converged(*arguments: Any, **well: Any) -> Record:
    coarse, fine = (delayed_yield(n, *arguments, **well) for n in (SUB_LAYERS // 2, SUB_LAYERS))
    a, b = (np.array([s["drawdown"] for s in case["sensors"]]) for case in (coarse, fine))
    changes = np.abs(a - b).max(axis=1) / b.max(axis=1)
    print("With half the sub-layers, in % of each peak:", (100 * changes).round(3))
    assert changes.max() < TOLERANCE
    return fine


def drawdowns() -> None:
    times = log_times(1e-5, 1)
    steps = [(0, 200), (0.1, 400), (0.2, 700), (0.3, 0)]
    after_steps = np.add.outer([0, 0.1, 0.2, 0.3], [0.001, 0.005, 0.02, 0.095]).ravel().round(6)
    slug = [(0, -np.pi * 0.05**2 * 0.5)]  # the volume that is taken out
    cases = {
        "well-storage": confined(times, [(0, 500)], rc=0.3),
        "skin": confined(times, [(0, 500)], skin=5, rc=0.15),
        "slug": confined(log_times(1e-5, 0.03), slug, conductivity=1, rc=0.05, wbstype="slug"),
        "step-test": confined(after_steps, steps, skin=3),
        "two-aquifers": two_aquifers([1]),
        "screened-in-both": two_aquifers([0, 1]),
        "delayed-yield": converged(
            log_times(1e-4, 3),
            (180, 0.15, 5e-4, 0.25),
            (0, 12),
            [(5, 0, 12), (20, 0, 12), (20, 2, 2), (20, 6, 6), (60, 9, 9)],
            tsandQ=[(0, 100)],
        ),
        "partial-penetration": converged(
            log_times(1e-4, 3),
            (8.64, 0.2, 2e-5, 0.5),
            (5, 10),
            [(3.16, 1, 1), (3.16, 7.5, 7.5), (10, 2, 6), (31.6, 1, 1), (31.6, 7.5, 7.5)],
            tsandQ=[(0, 172.8)],
            rc=0.1,
        ),
    }
    text = json.dumps({"credit": CREDIT, "cases": cases})
    STORED.write_text(text.replace(' {"site', '\n{"site').replace("]}]}, ", "]}]},\n\n") + "\n")


def sioux_flats(folder: Path) -> Callable[[], Record]:
    readings = {r: np.loadtxt(folder / f"sioux{r}.txt").T for r in (100, 200, 400)}

    def fit() -> Record:
        model = ttim.ModelMaq(kaq=30, z=[0, -15.24], Saq=1e-4, tmin=1e-3, tmax=10)
        ttim.Well(model, tsandQ=[(0, 6605.754)])
        calibration = ttim.Calibrate(model)
        calibration.set_parameter("kaq", layers=0, initial=30)
        calibration.set_parameter("Saq", layers=0, initial=1e-4)
        for feet, (times, head) in readings.items():
            calibration.series(str(feet), 0.3048 * feet, 0, 0, times, head)
        return fitted(calibration, "conductivity", "specific_storage")

    return fit


def moench(folder: Path) -> Callable[[], Record]:
    above = [0, 0.05, 0.3, 0.75, 1.25, 2, 3, 3.75, 4.4, 4.8]
    depths = np.array([*above, 5, 5.2, 5.6, 6.25, 7.1, 7.9, 8.6, 9.3, 10])
    places = {"ps1": (3.16, 3), "pd1": (3.16, 14), "ps2": (31.6, 3), "pd2": (31.6, 14)}
    readings = {
        name: (np.loadtxt(folder / f"moench_{name}.txt") * [1 / 86400, -1]).T
        for name in (*places, "pumped")
    }

    def fit() -> Record:
        model = water_table(depths, 30, 0.1, 1e-4, 0.3, tmin=1e-4, tmax=3)
        layers = list(range(18))
        well = ttim.Well(model, rw=0.1, rc=0.1, tsandQ=[(0, 172.8)], layers=layers[len(above) :])
        calibration = ttim.Calibrate(model)
        calibration.set_parameter("kaq", layers=layers, initial=30, pmin=0)
        calibration.set_parameter("Saq", layers=0, initial=0.1, pmin=0)
        calibration.set_parameter("Saq", layers=layers[1:], initial=1e-4, pmin=0)
        calibration.set_parameter("kzoverkh", layers=layers, initial=0.3, pmin=0)
        calibration.seriesinwell("pumped", well, *readings["pumped"])
        for name, (x, layer) in places.items():
            calibration.series(name, x, 0, layer, *readings[name])
        names = "conductivity", "specific_yield", "specific_storage", "anisotropy"
        return fitted(calibration, *names)

    return fit


def fitted(calibration: ttim.Calibrate, *names: str) -> Record:
    with contextlib.redirect_stdout(io.StringIO()):
        calibration.fit(printdot=False)
    assert calibration.fitresult.success
    return dict(zip(names, calibration.parameters["optimal"], strict=True))


def timed(fit: Callable[[], Record]) -> Record:
    """The first fit compiles TTim's functions. It starts from the medians of our priors."""
    fit()
    seconds: list[float] = []
    while sum(seconds) < 4:
        started = time.perf_counter()
        parameters = fit()
        seconds.append(time.perf_counter() - started)
    return {"seconds": np.mean(seconds), "parameters": parameters}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = parser.add_subparsers(dest="task", required=True)
    tasks.add_parser("drawdowns")
    tasks.add_parser("fits").add_argument("reference", type=Path)
    options = parser.parse_args()
    if options.task == "drawdowns":
        drawdowns()
    else:
        folder = options.reference / "pumping_tests"
        fits = {"sioux-flats": sioux_flats(folder), "moench": moench(folder)}
        print(json.dumps({name: timed(fit) for name, fit in fits.items()}))
