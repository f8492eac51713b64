"""The cases that `init` writes. Their data are simulated from the beta in [sliding]."""

from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

import numpy as np
from mpi4py import MPI

from geobayes import Stream
from geobayes.arrays import Array
from geobayes.case.schema import load_case
from geobayes.report.files import write_table
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.examples.valley import valley_maps
from icesheet_inverse.model.flow import LOG_RATE_CHANGE
from icesheet_inverse.model.observation import BETA
from icesheet_inverse.model.sensors import Sensors
from icesheet_inverse.problem import IceProblem

SLAB_LENGTH, SLAB_THICKNESS = 10_000.0, 250.0


def slab(folder: Path, log_rate_change: Callable[..., Array] | None = None) -> None:
    """Example 1a of Babaniyi et al. (2021). The true rheology is a draw from its prior."""
    x = np.array([0.0, SLAB_LENGTH])
    surface = -x * np.tan(np.radians(0.1))
    flowline = {"x": x, "bed": surface - SLAB_THICKNESS, "surface": surface}
    write_table(folder / "flowline.csv", flowline)
    _write(folder, "slab.toml", ["vx", "vz"], 80, log_rate_change)


def slab_s1(folder: Path) -> None:
    """The same, with the true rheology of their figure S1."""

    def log_rate_change(x: Array, z: Array, height: Array) -> Array:
        return -np.sin(2 * np.pi * x / SLAB_LENGTH) - np.sin(2 * np.pi * height / SLAB_THICKNESS)

    slab(folder, log_rate_change)


def tidewater(folder: Path) -> None:
    """A made-up glacier with Glen's law, cut upstream, whose front stands in the sea."""
    x = np.linspace(0.0, 20_000.0, 81)
    bed = -50 - 0.012 * x + 50 * np.sin(2 * np.pi * x / 7000)
    surface = np.sqrt(70**2 + 18 * (x[-1] - x) + (0.015 * (x[-1] - x)) ** 2)
    write_table(folder / "flowline.csv", {"x": x, "bed": bed, "surface": surface})
    _write(folder, "tidewater.toml", ["speed"], 80)


def tongue(folder: Path) -> None:
    """A made-up glacier whose lower half floats. Its true rate factor is a draw from its prior."""
    x = np.linspace(0.0, 40_000.0, 161)
    thickness, grounded = 900 - 0.015 * x, np.maximum(21_000 - x, 0)
    surface = (1 - 910 / 1028) * thickness + 0.008 * grounded
    write_table(folder / "flowline.csv", {"x": x, "surface": surface, "thickness": thickness})
    _write(folder, "tongue.toml", ["vx"], 60)


def ice_stream(folder: Path, overrides: Sequence[str] = ()) -> None:
    """A made-up 3-D slab, with a slippery stream that winds down its middle."""
    _write(folder, "ice-stream.toml", ["vx", "vy"], 100, overrides=overrides)


def _write(
    folder: Path,
    template: str,
    quantities: list[str],
    count: int,
    log_rate_change: Callable[..., Array] | None = None,
    overrides: Sequence[str] = (),
) -> None:
    """Reads the quantities at `count` random points, with noise of 1 % of the data's range."""
    (folder / "case.toml").write_bytes(resources.files(__name__).joinpath(template).read_bytes())
    geometry = load_case(IceCase, folder / "case.toml").geometry
    axes = ["x"] if geometry.flowline else ["x", "y"]
    write_table(folder / "velocities.csv", dict.fromkeys(axes, np.zeros(1)))
    problem = IceProblem(folder / "case.toml", overrides, "forward")
    ice = problem.ice
    stream = Stream(problem.case.seed).child("example")
    joint = problem.uncertainty.build(MPI.COMM_SELF).joint()

    assert problem.drag_coefficient is not None
    truth = joint.layout.split(joint.draw(stream.child("truth"), [0])[0])
    truth[BETA] = np.log(problem.drag_coefficient)
    if log_rate_change:
        truth[LOG_RATE_CHANGE] = log_rate_change(**ice.positions(*ice.body.node_points.T))

    shares = stream.child("places").uniform(range(len(axes)), slice(0, count)).T
    low, high = ice.footprint.bounds
    places = np.round(low + shares[np.argsort(shares[:, 0])] * (high - low), 1)
    sensors = Sensors.at(np.tile(places, (len(quantities), 1)), np.repeat(quantities, count))
    exact = problem.glacier(MPI.COMM_SELF).model(sensors, joint).predict(joint.layout.join(truth))
    sigma = float(f"{0.01 * np.ptp(exact):.3g}")
    data = exact + sigma * stream.child("noise").normal([0], slice(0, len(exact)))[0]
    readings = dict(zip(quantities, data.round(5).reshape(len(quantities), -1), strict=True))
    where = dict(zip(axes, places.T, strict=True))
    write_table(folder / "velocities.csv", where | readings | {"sigma": np.full(count, sigma)})


EXAMPLES: dict[str, Callable[[Path], None]] = {
    "slab": slab,
    "slab-s1": slab_s1,
    "tidewater": tidewater,
    "tongue": tongue,
    "maps": valley_maps,
    "ice-stream": ice_stream,
}
