"""Predictions that a case names, and candidate sensors ranked by what they would tell of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.case.predictions import Candidates, Predictions
from geobayes.inference.forecast import Forecast
from geobayes.report import series
from geobayes.report.output import RunOutput

type Entry = dict[str, Any]  # a prediction, as summary.json has it


def add_values(output: RunOutput, predictions: Predictions, figures: Mapping[str, Array]) -> None:
    """Each of `figures` has a value for each output of the predictions.

    A forward run has "p50" alone. Set `output.withheld` first.
    """
    size = predictions.size
    thresholds = predictions.of_each_output(predictions.thresholds, np.nan)
    figures = {key: np.asarray(column[:size], float) for key, column in figures.items()}
    figures.setdefault("probability_above", (figures["p50"] > thresholds).astype(float))
    entries = output.summary["predictions"] = {}
    for name, own in predictions.outputs.items():
        own_figures = {key: column[own] for key, column in figures.items()}
        if np.isfinite(own_figures["p50"]).any() or name in output.withheld:
            entries[name] = _entry(name, own_figures, predictions, output.withheld.get(name))
    if entries:
        output.figures = {"Predictions": _table(entries), **output.figures}
    if in_time := {name: entry for name, entry in entries.items() if "time" in entry}:
        output.tables["predictions.csv"] = series.table(in_time)
        output.charts.append(series.chart(in_time, predictions.start))


def add_predictions(output: RunOutput, predictions: Predictions, forecast: Forecast) -> None:
    sds = np.sqrt(np.maximum(np.diag(forecast.covariance), 0.0))
    thresholds = predictions.of_each_output(predictions.thresholds, np.nan)
    above = np.array([forecast.probability_above(*each) for each in enumerate(thresholds)])
    levels = dict(zip(("p5", "p50", "p95"), forecast.quantiles, strict=True))
    add_values(output, predictions, levels | {"sd": sds, "probability_above": above})
    if predictions.candidates is not None:
        _add_ranking(output, predictions, predictions.candidates, forecast)


def _entry(
    name: str,
    figures: dict[str, Array],
    predictions: Predictions,
    withheld: tuple[float, str] | None,
) -> Entry:
    """`figures` have a value for each of the prediction's own outputs."""
    times, above = predictions.times.get(name), figures.pop("probability_above")
    is_withheld = np.zeros(len(above), bool)
    if withheld:
        is_withheld[:] = times is None or np.greater_equal(times, withheld[0])
    is_given = np.isfinite(figures["p50"]) & ~is_withheld

    def listed(values: Array) -> list[float | None] | float | None:
        cells = [float(v) if given else None for v, given in zip(values, is_given, strict=True)]
        return cells[0] if times is None else cells

    def in_unit(unit: str, factor: float = 1.0) -> Entry:
        return {key: listed(factor * values) for key, values in figures.items()} | {"unit": unit}

    entry = {} if times is None else series.clock(times, predictions.start)
    entry |= in_unit(predictions.units[name])
    if name in predictions.thresholds:
        entry |= {"threshold": predictions.thresholds[name], "probability_above": listed(above)}
    if name in predictions.beside:
        entry["mass"] = in_unit(*predictions.beside[name])
    if withheld and is_withheld.any():
        entry["failed"] = withheld[1]
    return entry


def _table(entries: Mapping[str, Entry]) -> list[Sequence[str]]:
    """For the report."""
    levels = [level for level in ("p5", "p50", "p95") if level in next(iter(entries.values()))]
    has_chance = any("threshold" in entry for entry in entries.values())
    rows = [["Name", *map(str.upper, levels), "Unit", *["Above its threshold"] * has_chance]]
    for name, entry in entries.items():
        for label, shown in series.highlights(name, entry):
            if "failed" in shown:
                rows.append([label, shown["failed"]])
                continue
            numbers = [f"{shown[level]:.6g}" for level in levels]
            rows.append([label, *numbers, shown["unit"], *[series.chance(shown)] * has_chance])
    return [row + [""] * (len(rows[0]) - len(row)) for row in rows]


def _add_ranking(
    output: RunOutput, predictions: Predictions, candidates: Candidates, forecast: Forecast
) -> None:
    """A series counts by its last time. What is withheld has no sd to narrow."""
    last = {
        name: own.start + int(np.argmax(predictions.times.get(name, [0.0])))
        for name, own in predictions.outputs.items()
        if "failed" not in output.summary["predictions"].get(name, {})
    }
    if not last:
        output.tables["candidates.csv"] = candidates.labels
        return
    count, targets = predictions.size, np.array(list(last.values()))
    sds = np.sqrt(np.maximum(np.diag(forecast.covariance)[targets], 0.0))
    readings = [
        np.flatnonzero(candidates.sensor == number) for number in range(candidates.sensor.max() + 1)
    ]
    after = np.array(
        [forecast.sd_after(targets, count + own, candidates.sigma[own]) for own in readings]
    )
    narrowing = 1 - after / np.maximum(sds, 1e-300)
    order = np.argsort(-narrowing[:, 0].round(10), kind="stable")
    table = {name: np.asarray(column)[order] for name, column in candidates.labels.items()}
    for number, name in enumerate(last):
        table |= {f"sd_{name}": after[order, number], f"narrowing_{name}": narrowing[order, number]}
    output.tables["candidates.csv"] = table
    best = []
    for number, name in enumerate(last):
        sensor = narrowing[:, number].argmax()
        place = ", ".join(
            f"{key} = {column[sensor]}"
            for key, column in candidates.labels.items()
            if column[sensor] != ""
        )
        best.append([name, place, f"{narrowing[sensor, number]:.0%}"])
    output.figures["Where to measure next"] = [
        ["Prediction", "Best candidate", "Its sd falls by"],
        *best,
    ]
