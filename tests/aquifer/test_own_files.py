"""One well field, saved as people save it, gives one result."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from maps import reproject, write_geojson, write_nc, write_tif
from support import assert_close, write_csv

UTM, DEGREES, START = "EPSG:32632", "EPSG:4326", datetime(2024, 3, 13, 8)
ORIGIN = np.array([500_000.0, 5_300_000.0])
CORNERS = ORIGIN + np.array([[0, 0], [900, 0], [900, 700], [0, 700], [0, 0]])
NAMES = ["PW 1", "007", "P-2"]
PLACES = ORIGIN + np.array([[400, 300], [450, 320], [200, 500]])
MINUTES = np.array([10, 90, 600, 1500])
DRAWDOWN = np.array([[0.4, 0.05], [1.0, 0.2], [1.4, 0.5], [0.2, 0.1]])
CASE = f"""
domain = {{ outline = {CORNERS.tolist()}, cell_size = 200, degree = 1, refine = false }}
aquifer = {{ thickness = "8 + (x - 500000) / 200", specific_storage = 1e-4 }}
boundary = [{{ edges = [3], head = [[0, 5], [0.25, 5.5]] }}]
well = [{{ name = "PW 1", x = 500400, y = 5300300, schedule = [[0, 1036.8], [0.5, 0]] }}]
prior.conductivity = {{ median = 8.64, sd = 0.7, range = 400 }}
observations.sigma = 0.05
"""
LONG = {
    "site": NAMES[1:],
    "x": PLACES[1:, 0],
    "y": PLACES[1:, 1],
    "time": MINUTES[:, None] / 1440,
    "drawdown": DRAWDOWN,
}
DATES = [START + timedelta(minutes=int(minutes)) for minutes in MINUTES]
SITES = "sites=sites.csv"
DATED = f"start={START.isoformat()}"


def thickness(x, y):
    return 8 + (x - 500_000) / 200


@pytest.fixture
def files(solve):
    degrees = reproject(PLACES, UTM, DEGREES)
    write_csv("sites.csv", Well=NAMES, Easting=PLACES[:, 0], Northing=PLACES[:, 1])
    write_csv("gps.csv", name=NAMES, lat=degrees[:, 1], lon=degrees[:, 0])
    write_geojson("sites.geojson", "Point", degrees, None, [{"Name": name} for name in NAMES])
    write_geojson("pumps.geojson", "Point", PLACES[:1], UTM, [{"name": "PW 1", "depth": 30}])
    write_geojson("river.geojson", "LineString", [CORNERS[3:] + np.array([[1, 50], [1, -50]])], UTM)
    write_geojson("site.geojson", "MultiPolygon", [[[CORNERS]]], "urn:ogc:def:crs:EPSG::32632")
    write_csv("corners.csv", x=CORNERS[:, 0], y=CORNERS[:, 1])
    write_csv("named.csv", site=NAMES[1:], time_min=MINUTES[:, None], drawdown_cm=100 * DRAWDOWN)
    wide = {"time (min)": MINUTES, "007": DRAWDOWN[:, 0], "p-2 (mm)": 1000 * DRAWDOWN[:, 1]}
    write_csv("wide.csv", **wide, Temperature=9)
    rest = np.vstack([[9, 9], [0, 0], DRAWDOWN]) + np.array([3.2, 4.1])
    write_csv(
        "dips.csv", minutes=[-60, 0, *MINUTES], **dict(zip(NAMES[1:], 100 * rest.T, strict=True))
    )
    write_csv(
        "levels.csv", **LONG | {"time": np.c_[[-1, 0, *MINUTES]] / 1440, "drawdown": 20 - rest}
    )
    write_csv("stray.csv", **wide, P3=1)
    for name, column in zip(NAMES[1:], DRAWDOWN.T, strict=True):
        rows = [f"{d:%d.%m.%Y;%H:%M};{v:.2f}" for d, v in zip(DATES, column, strict=True)]
        text = "\n".join(["Datum;Zeit;s", "13.03.2024;07:00;0", *rows])
        Path(f"{name}.txt").write_text(text.replace(";0.", ";0,").replace(";1.", ";1,"))
    book = openpyxl.Workbook()
    for row in [["Date", *NAMES[1:]], *zip(DATES, *DRAWDOWN.T, strict=True)]:
        book.active.append(row)
    book.save("wide.xlsx")
    Path("rates.csv").write_text(
        "well,date,rate (L/s)\nPW 1,2024-03-13 08:00,12\nPW 2,2024-03-13 08:00,3\n"
        "PW 1,2024-03-13 20:00,0\nPW 1,2024-03-13 09:00,12\n"
    )
    Path("stage.csv").write_text("date,head\n2024-03-11,4\n2024-03-12,5\n2024-03-13 14:00,5.5\n")
    x, y = ORIGIN[0] + np.arange(-50, 1000, 50), ORIGIN[1] + np.arange(750, -100, -50)
    write_tif("thickness.tif", thickness, x, y, UTM)
    write_nc("k.nc", {"K": lambda x, y: 1e-4 + 0 * x}, x, y, UTM, "m s-1")
    write_csv("heads.csv", **LONG)


def outcome(solve, *settings):
    table, summary = solve(CASE, "invert", *settings)
    is_used = ~np.isnan(table["predicted_head"])
    return [summary["cost"], *np.sort(table["predicted_head"][is_used])]


@pytest.mark.parametrize(
    "settings",
    [
        [
            "well.0.schedule=[[0, '12 L/s'], ['12 h', 0]]",
            "prior.conductivity={median='1e-4 m/s', sd=0.7, range='0.4 km'}",
            "observations.sigma=5 cm",
            "aquifer.specific_storage=1e-6 1/cm",
        ],
        [SITES, "observations.file=named.csv", "well=[{name='pw 1', schedule='rates.csv'}]", DATED],
        [
            "sites=gps.csv",
            "crs=32632",
            "observations.file=wide.csv",
            "observations.quantity=drawdown",
        ],
        [
            "sites=sites.geojson",
            "domain.outline=site.geojson",
            "observations={file='wide.xlsx', quantity='drawdown', sigma=0.05}",
            "boundary=[{along='river.geojson', head={file='stage.csv'}}]",
            DATED,
        ],
        [
            SITES,
            DATED,
            "observations={files=[{file='007.txt', site='007'}, {file='P-2.txt', x=500200, "
            "y=5300500}], columns=['date', 'time', 'drawdown'], sigma=0.05}",
            "well=[{file='pumps.geojson', schedule=[[2024-03-13T08:00:00, 1036.8], "
            "['2024-03-13 20:00', 0]]}]",
        ],
        [
            "aquifer.thickness=thickness.tif",
            "prior.conductivity.median={file='k.nc'}",
            "domain.outline=corners.csv",
        ],
        [
            SITES,
            "observations={file='stray.csv', quantity='drawdown', sigma=0.05, skip_sites=['P3']}",
        ],
        [
            SITES,
            "observations={file='dips.csv', quantity='drawdown', zero_at_start=true, sigma=0.05, "
            "columns.time='minutes', units.drawdown='cm'}",
        ],
        [
            "observations={file='levels.csv', columns.head='drawdown', zero_at_start=true}",
            "observations.sigma=0.05",
        ],
    ],
    ids=[
        "units",
        "by name",
        "wide, in degrees",
        "workbook, GIS",
        "loggers",
        "rasters",
        "skip",
        "dips",
        "levels",
    ],
)
def test_every_way_gives_the_clean_result(solve, files, settings):
    assert_close(outcome(solve, *settings), outcome(solve), 1e-7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("well.0.schedule=[[0, '12 L']]", "well[0].schedule: 'L' cannot be converted to m3/d"),
        ("prior.conductivity.median=5 m2/d", "prior.conductivity.median: 'm2/d' cannot be"),
        ("prior.conductivity.sd=5 m/d", "prior.conductivity.sd: is a logarithm"),
        ("well.0.schedule=[[2024-03-13, 1]]", "add a line such as start = 2024-03-13T00:00:00"),
        ("start=noon", "start: must be a date"),
        ("start=2024-03-13T09:00:00; well.0.schedule=rates.csv", "line 2: rate = '12' is from"),
        ("sites=gps.csv", 'name a projection, such as crs = "EPSG:32632"'),
        (
            "sites={file='gps.csv', columns={x='lat', y='lon'}}; observations.file=named.csv",
            "look like degrees",
        ),
        ("crs=4326", "crs: WGS 84 is not a projection in metres"),
        ("crs=2263", "is not a projection in metres"),
        ("crs=3857", "distorts lengths here by"),
        (
            "domain.outline=[[8, 48], [8.1, 48], [8, 48.1]]",
            "domain.outline: x and y look like degrees",
        ),
        ("observations.file=named.csv", "named.csv, line 2: there is no site named '007'"),
        ("observations.file=wide.csv", "set observations.quantity"),
        (f"{SITES}; observations.file=stray.csv; observations.quantity=head", "'P3' is none of"),
        ("observations.zero_at_start=true", "line 2: drawdown = '0.4' has no reading at its site"),
        ("observations.skip_sites=['P9']", "has no site 'P9'"),
        ("well=[{name='PW 9', rate=1}]", "well[0]: there is no site named 'PW 9'"),
        ("well=[{file='pumps.geojson'}]", "no column is named rate"),
        ("domain.outline=pumps.geojson", "holds 0 polygons"),
        ("boundary=[{along=[[0, 0], [1, 1]], head=1}]", "along: lies outside the domain"),
        ("a=" + "[" * 30 + "]" * 30, "past the limit of 20 levels"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_doubtful_is_refused(solve, files, settings, message):
    assert message in solve(CASE, "invert", *settings.split("; "), refused=True)


def test_a_result_serves_as_a_raster_though_it_is_clipped_to_the_outline(solve, files):
    corners = (ORIGIN + np.array([[0, 0], [903, 50], [500, 600], [7, 750]])).tolist()
    settings = (
        f"domain.outline={corners}",
        f"crs={UTM}",
        "output.pixel_size=13",
        "model_error=none",
    )
    inverted, _ = solve(CASE, "invert", *settings)
    Path("out/conductivity.tif").rename("k.tif")
    again, _ = solve(CASE, "forward", *settings, "aquifer.conductivity={file='k.tif'}")
    assert_close(again["predicted_drawdown"], inverted["predicted_drawdown"], 0.01)


@pytest.mark.parametrize(("column", "level"), [("drawdown", "note"), ("head", "bad")])
def test_drift_counts_against_heads_and_not_against_drawdown(solve, monkeypatch, column, level):
    reports = []
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *given: reports.append(given[2]))
    readings = {name: values for name, values in LONG.items() if name != "drawdown"}
    settings = ("boundary.0.head=5", "aquifer.initial_head=6")
    solve(CASE, "invert", *settings, **readings, **{column: DRAWDOWN})
    assert [kind for kind, sentence in reports[0].verdict if "sensors drift" in sentence] == [level]
