"""The charts of readings, with Theis's solution for a model."""

from dataclasses import replace
from datetime import datetime

import numpy as np
from matplotlib import dates
from scipy import special

from aquifer_inverse import Sensors, Well
from aquifer_inverse.case.survey import Survey
from aquifer_inverse.report.diagnostic import bourdet_derivative
from aquifer_inverse.report.hydrographs import reading_charts
from geobayes.case.readings import Readings
from geobayes.io.tables.table import Table
from geobayes.report.html import canvas
from support import assert_close, write_csv

BEGAN, START = 2.0, datetime(2024, 3, 1)
WELLS = [Well("PW", 0, 0, [[0, 0], [BEGAN, 500]])]


def theis(sensors):
    """Q / (4 pi T) is 0.5 m, and heads are 10 m at rest."""
    fall = 0.5 * special.exp1(1e-4 / np.maximum(sensors.time - BEGAN, 1e-9))
    return np.select([sensors.river >= 0, sensors.is_drawdown], [100 * fall, fall], 10 - fall)


def charts_of(folder, error=0.0):
    """A head that is not read from day 5 to day 25, and a river's flow."""
    time = np.r_[0, 1, BEGAN + np.geomspace(0.01, 3, 30), np.linspace(25, 30, 30)].repeat(2)
    is_flow = np.arange(len(time)) % 2 == 1
    rows = Sensors.of(10.0, 0.0, time, river=is_flow - 1)
    fitted = theis(rows) + error
    columns = {"head": np.where(is_flow, np.nan, fitted), "flow": np.where(is_flow, fitted, np.nan)}
    cells = {name: np.where(np.isnan(a), "", a.astype(str)) for name, a in columns.items()}
    write_csv(folder / "r.csv", **cells)
    source = Table.read(folder / "r.csv", dict.fromkeys(cells, ""), [])
    names = {"site": np.where(is_flow, "", "$P^$"), "boundary": np.where(is_flow, "Aa", "")}
    source = replace(source, known=source.known | names)
    readings = Readings.of(source, list(cells), rows.places, time, rows.test)
    table = {f"predicted_{name}": values for name, values in columns.items()}
    table |= {f"predicted_{name}_sd": 0.01 * values for name, values in columns.items()}
    survey = Survey(readings, rows, np.arange(len(time)), [])
    return reading_charts(survey, table, theis, START, WELLS)


def drawn(chart):
    with canvas((9, chart.height)) as figure:
        chart.draw(figure)
    return figure.axes


def test_bourdets_derivative_is_exact_for_a_parabola_in_log_time():
    x = np.sort(np.random.default_rng(0).uniform(0, 5, 40))
    slopes = bourdet_derivative(np.exp(x), x**2)
    inner = (x > x[0] + 0.3) & (x < x[-1] - 0.3)
    assert_close(slopes[inner], 2 * x[inner], 1e-12)
    assert np.isnan(slopes[~inner]).all()


def test_the_model_is_drawn_through_a_gap_and_a_head_gives_its_drawdown(tmp_path):
    hydrographs, diagnostic, residuals = map(drawn, charts_of(tmp_path))
    assert [axes.get_title() for axes in hydrographs] == ["$P^$", "Aa"]
    days, heads = hydrographs[0].lines[0].get_xydata().T
    days = days - dates.date2num(START)
    assert np.diff(days).max() < 0.3
    assert_close(heads, theis(Sensors.of(0, 0, days)), 1e-5)

    (axes,) = diagnostic
    time, slopes = axes.lines[3].get_xydata().T  # the readings' derivative
    assert_close([time[0], np.nanmin(slopes), np.nanmax(slopes)], [0.01, 0.5, 0.5], 0.02)
    assert [axes.get_ylabel() for axes in residuals[1::2]] == ["observed, m", "observed, m³/d"]


def test_a_learnt_error_is_drawn_beside_the_model_and_not_through_the_gap(tmp_path):
    alone, best, _ = drawn(charts_of(tmp_path, error=0.5)[0])[0].lines
    assert [alone.get_ydata()[0], best.get_ydata()[0]] == [10, 10.5]
    assert np.isnan(best.get_ydata()).any() and np.isfinite(alone.get_ydata()).all()
