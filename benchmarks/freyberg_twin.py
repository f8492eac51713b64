"""Twins of the regional model of Freyberg (1988), with MODFLOW 6 making the readings.

The true ln K is the model's plus a Matérn field. Heads and the river's flow are read for 24
months of seasonal recharge. Then the recharge is back at its mean, and a new well pumps for five
years. The truth comes from cells a third as wide as the model's, in monthly steps. A
field in which a well's cell runs dry is drawn again, since the stated rates could not be pumped.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flopy
import numpy as np
import rasterio
import shapely
from scipy import ndimage, special

from geobayes.arrays import Array

type Record = dict[str, Any]

REFERENCE = Path(
    os.environ.get("GEOBAYES_REFERENCE", Path(__file__).parents[2] / "shared/reference")
)
MF6 = Path(sys.executable).parent / "mf6"
DAY, WIDTH, ROWS, COLUMNS = 86400, 250, 40, 20
SD, RANGE, SPECIFIC_YIELD = 0.7, 3000, 0.1
SIGMA, FLOW_ERROR = 0.1, 0.05
READ_MONTHS, MONTHS = 24, 84
DATES = (np.datetime64("2020-01") + np.arange(MONTHS + 1)).astype("datetime64[D]")
DAYS = (DATES - DATES[0]).astype(float)
# Rows and columns count from 0, from the north-west.
SENSORS = [(2, 15), (2, 9), (3, 8), (9, 1), (13, 10), (15, 16), (21, 10)]
SENSORS += [(22, 15), (24, 4), (26, 6), (29, 15), (33, 7), (34, 10)]
NEW_WELL, NEW_RATE, FORECAST = (14, 10), 500, (14, 8)
TOP = 100  # above any water table
DRY = 0.01  # below this share of a cell's height, MODFLOW cuts a well's rate

CASE = """\
start = 2020-01-01
sites = "sites.csv"
domain.outline = "outline.geojson"

[aquifer]
bottom = { file = "bottom.tif" }
specific_yield = 0.1
recharge = { file = "recharge.csv" }

[prior.conductivity]
median = { file = "conductivity.tif" }
sd = 0.7
range = 3000

[[boundary]]
name = "River"
along = "river.geojson"
river.stage = { file = "river.csv", column = "stage" }
river.bottom = { file = "river.csv", column = "bottom" }
river.conductance = 17.28

[[boundary]]
name = "South"
along = "south.geojson"
head = { file = "south.csv" }

[[well]]
file = "wells.csv"
before_start = true
radius = 50    # a well field: what a well in a 250 m cell of MODFLOW stands for

[[well]]
name = "New"
radius = 50
schedule = [[2022-01-01, 500]]

[observations]
files = [{ file = "heads.csv", sigma = 0.1 }, { file = "flows.csv" }]

[[prediction]]
name = "head"
quantity = "head"
site = "Farm"
time = 2027-01-01

[[prediction]]
name = "depletion"
quantity = "depletion"
river = "River"
time = 2027-01-01
"""


def centre(row: Any, column: Any) -> tuple[Any, Any]:
    return (column + 0.5) * WIDTH, (ROWS - row - 0.5) * WIDTH


class Freyberg:
    """The published files, in metres and days."""

    def __init__(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # of MODFLOW-2005's missing program
            model = flopy.modflow.Modflow.load(
                "freyberg.nam", model_ws=REFERENCE / "freyberg", check=False
            )
        kinds = model.bas6.ibound.array[0]
        self.is_active = kinds != 0
        _, nearest = ndimage.distance_transform_edt(~self.is_active, return_indices=True)
        self.bottom = model.dis.botm.array[0][*nearest].astype(float)
        self.conductivity = DAY * model.lpf.hk.array[0][*nearest].astype(float)
        self.fixed_columns = np.flatnonzero(kinds[-1] < 0)
        self.fixed_heads = model.bas6.strt.array[0, -1, self.fixed_columns].astype(float)
        river = model.riv.stress_period_data[0]
        self.river_column, self.conductance = river["j"][0], DAY * float(river["cond"][0]) / WIDTH
        self.stage, self.bed = river["stage"].astype(float), river["rbot"].astype(float)
        wells = model.wel.stress_period_data[0]
        self.wells = {(int(w["i"]), int(w["j"])): -DAY * float(w["flux"]) for w in wells}
        # From each date on. The first is the mean, with which the heads start in balance.
        season = 0.8 * np.sin(2 * np.pi * DAYS / 365.25) * (np.arange(MONTHS + 1) < READ_MONTHS)
        self.recharge = DAY * float(model.rch.rech.array.max()) * (1 + season)


class Modflow:
    """A model with `split` by `split` cells in each of Freyberg's, and ln K raised by `departure`.

    Fields are bilinear between the published cells' centres, as rasters are. The aquifer ends at
    the centres of the fixed heads, and the river at the edge of their row.
    """

    def __init__(
        self, folder: Path, site: Freyberg, split: int, departure: Array, new_rate: float
    ) -> None:
        self.folder, self.split, size = folder, split, WIDTH / split
        # The centres of the cells, as rows and columns of the published ones.
        rows, columns = (np.indices(departure.shape) + 0.5) / split - 0.5
        is_active = np.kron(site.is_active, np.ones((split, split))) * (rows < ROWS - 0.99)
        self.bottom, conductivity = (
            ndimage.map_coordinates(field, [rows, columns], order=1, mode="nearest")
            for field in (site.bottom, site.conductivity)
        )
        simulation = flopy.mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
        periods = [(length, 1, 1) for length in (1, *np.diff(DAYS))]
        flopy.mf6.ModflowTdis(simulation, nper=len(periods), perioddata=periods)
        flopy.mf6.ModflowIms(
            simulation,
            complexity="moderate",
            outer_dvclose=1e-3,
            outer_maximum=200,
            inner_dvclose=1e-4,
        )
        flow = flopy.mf6.ModflowGwf(simulation, "flow", newtonoptions="newton under_relaxation")
        flopy.mf6.ModflowGwfdis(
            flow,
            nrow=ROWS * split,
            ncol=COLUMNS * split,
            delr=size,
            delc=size,
            top=TOP,
            botm=self.bottom,
            idomain=is_active.astype(int),
            nogrb=True,
        )
        flopy.mf6.ModflowGwfic(flow, strt=35)
        flopy.mf6.ModflowGwfnpf(flow, icelltype=1, k=conductivity * np.exp(departure))
        flopy.mf6.ModflowGwfsto(
            flow, iconvert=1, ss=0, sy=SPECIFIC_YIELD, steady_state={0: True}, transient={1: True}
        )
        recharge = [site.recharge[0], *site.recharge[: READ_MONTHS + 1]]
        flopy.mf6.ModflowGwfrcha(flow, recharge=dict(enumerate(recharge)))

        last, _ = self.cell(ROWS - 1, 0)
        fixed = [
            ((0, last, j), np.interp(columns[last, j], site.fixed_columns, site.fixed_heads))
            for j in np.flatnonzero(is_active[last])
        ]
        flopy.mf6.ModflowGwfchd(flow, stress_period_data=fixed)
        _, self.river_column = self.cell(0, site.river_column)
        along = rows[: (ROWS - 1) * split, 0]
        self.stage, self.bed = (np.interp(along, range(ROWS), z) for z in (site.stage, site.bed))
        self.conductance = site.conductance * size
        river = [
            ((0, i, self.river_column), self.stage[i], self.conductance, self.bed[i])
            for i in range(len(along))
        ]
        flopy.mf6.ModflowGwfriv(flow, stress_period_data=river)
        old = [((0, *self.cell(*place)), -rate) for place, rate in site.wells.items()]
        new = ((0, *self.cell(*NEW_WELL)), -new_rate)
        flopy.mf6.ModflowGwfwel(
            flow, auto_flow_reduce=DRY, stress_period_data={0: old, READ_MONTHS + 1: [*old, new]}
        )
        flopy.mf6.ModflowGwfoc(flow, head_filerecord="flow.hds", saverecord=[("HEAD", "LAST")])
        simulation.write_simulation(silent=True)

    def cell(self, row: int, column: int) -> tuple[int, int]:
        return row * self.split + self.split // 2, column * self.split + self.split // 2

    def run(self) -> float:
        """Returns the seconds that it took."""
        started = time.perf_counter()
        subprocess.run(MF6, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        with flopy.utils.HeadFile(self.folder / "flow.hds") as file:
            self.heads = file.get_alldata()[:, 0]
        return seconds

    def head(self, place: tuple[int, int]) -> Array:
        return self.heads[:, *self.cell(*place)]

    def least_thickness(self, place: tuple[int, int]) -> float:
        return float(self.head(place).min() - self.bottom[self.cell(*place)])

    def river_flow(self) -> Array:
        heads = self.heads[:, : len(self.stage), self.river_column]
        return self.conductance * (self.stage - np.maximum(heads, self.bed)).sum(axis=1)


def matern(random: np.random.Generator, split: int) -> Array:
    """A field of smoothness 1, cut from a periodic one that is far wider."""
    count = 4 * ROWS * split
    lags = np.fft.fftfreq(count) * count * WIDTH / split
    scaled = np.maximum(np.hypot(lags, lags[:, None]) * np.sqrt(8) / RANGE, 1e-12)
    spectrum = np.fft.fft2(SD**2 * scaled * special.k1(scaled)).real
    field = np.fft.ifft2(np.sqrt(spectrum) * np.fft.fft2(random.normal(size=scaled.shape))).real
    return field[: ROWS * split, : COLUMNS * split]


def write_table(path: Path, header: str, rows: Iterable[Iterable]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header.split(","))
        writer.writerows([f"{v:.6g}" if isinstance(v, float) else v for v in row] for row in rows)


def write_raster(path: Path, values: Array) -> None:
    size = WIDTH * ROWS / len(values)
    transform = rasterio.Affine(size, 0, 0, 0, -size, ROWS * WIDTH)
    with rasterio.open(path, "w", "GTiff", *values.T.shape, 1, None, transform, "float32") as file:
        file.write(values, 1)


def write_site(folder: Path, site: Freyberg) -> None:
    """All that the user has but the readings."""
    (folder / "case.toml").write_text(CASE)
    write_raster(folder / "bottom.tif", site.bottom)
    write_raster(folder / "conductivity.tif", site.conductivity)
    x, y = centre(*np.nonzero(site.is_active))
    half, north = WIDTH / 2, ROWS * WIDTH
    cells = shapely.box(x - half, np.maximum(y - half, half), x + half, y + half)
    river_x, river_y = centre(np.arange(ROWS), site.river_column)
    fixed_x, south = centre(ROWS - 1, site.fixed_columns)
    ends = fixed_x[0] - half, fixed_x[-1] + half
    shapes = {
        "outline": shapely.union_all(cells).simplify(0),
        "river": shapely.LineString([(river_x, north), (river_x, WIDTH)]),
        "south": shapely.LineString([(end, south) for end in ends]),
    }
    for name, shape in shapes.items():
        (folder / f"{name}.geojson").write_text(shapely.to_geojson(shape))

    # The first and last levels hold out to the lines' ends.
    levels = [
        (river_x, at, *(np.interp(-at, -river_y, z) for z in (site.stage, site.bed)))
        for at in (north, *river_y)
    ]
    write_table(folder / "river.csv", "x,y,stage,bottom", levels)
    heads = [
        (at, south, np.interp(at, fixed_x, site.fixed_heads)) for at in sorted([*ends, *fixed_x])
    ]
    write_table(folder / "south.csv", "x,y,head", heads)
    wells = [(f"W{n}", *centre(*at), rate) for n, (at, rate) in enumerate(site.wells.items(), 1)]
    write_table(folder / "wells.csv", "name,x,y,rate", wells)
    places = {f"P{n}": at for n, at in enumerate(SENSORS, 1)} | {"New": NEW_WELL, "Farm": FORECAST}
    write_table(folder / "sites.csv", "name,x,y", [(n, *centre(*at)) for n, at in places.items()])
    months = zip(DATES[: READ_MONTHS + 1], site.recharge, strict=False)
    write_table(folder / "recharge.csv", "date,recharge (m/d)", months)


def write_twin(folder: Path, site: Freyberg, seed: int) -> Record:
    """Returns the true forecasts, and the least saturated thickness in each well's cell."""
    folder.mkdir(parents=True, exist_ok=True)
    write_site(folder, site)
    random, draws = np.random.default_rng(seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        while True:
            departure, draws = matern(random, 3), draws + 1
            pumped = Modflow(Path(scratch), site, 3, departure, NEW_RATE)
            pumped.run()
            thickness = [pumped.least_thickness(at) for at in (*site.wells, NEW_WELL)]
            if min(thickness) > DRY * TOP:
                break
        unpumped = Modflow(Path(scratch), site, 3, departure, 0)
        unpumped.run()

    read = slice(1, READ_MONTHS + 1)
    heads = [
        (f"P{number}", date, round(head, 3))
        for number, place in enumerate(SENSORS, 1)
        for date, head in zip(
            DATES[read], random.normal(pumped.head(place)[read], SIGMA), strict=True
        )
    ]
    write_table(folder / "heads.csv", "site,date,head", heads)
    exact = pumped.river_flow()[read]
    sigma = FLOW_ERROR * np.abs(exact)
    flows = zip(DATES[read], random.normal(exact, sigma).round(), sigma.round(), strict=True)
    write_table(
        folder / "flows.csv", "boundary,date,flow,sigma_flow", [("River", *r) for r in flows]
    )
    write_raster(folder / "true_departure.tif", departure)
    truth = {
        "head": pumped.head(FORECAST)[-1],
        "depletion": pumped.river_flow()[-1] - unpumped.river_flow()[-1],
        "least_thickness": thickness,
        "draws": draws,
    }
    (folder / "truth.json").write_text(json.dumps(truth, indent=2))
    return truth
