"""Predictions that a case names, and candidate sensors ranked by what they would tell of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.case.predictions import Predictions
from geobayes.inference.forecast import Forecast
from geobayes.report.output import RunOutput


def add_values(output: RunOutput, predictions: Predictions, figures: Mapping[str, Array]) -> None:
    """Each of `figures` has a value for each prediction. A forward run has "p50" alone."""
    entries = output.summary["predictions"] = {}
    levels = [level for level in figures if level != "sd"]
    rows: list[Sequence[str]] = [["Name", *map(str.upper, levels), "Unit"]]

    def entry(name: str, number: int, unit: str, factor: float = 1.0) -> dict[str, Any]:
        values = {key: factor * float(column[number]) for key, column in figures.items()}
        rows.append([name, *(f"{values[level]:.6g}" for level in levels), unit])
        return values | {"unit": unit}

    for number, (name, unit) in enumerate(predictions.units.items()):
        if np.isfinite(figures["p50"][number]):
            entries[name] = entry(name, number, unit)
            if name in predictions.beside:
                entries[name]["mass"] = entry(name, number, *predictions.beside[name])
    if entries:
        output.figures = {"Predictions": rows, **output.figures}


def add_predictions(output: RunOutput, predictions: Predictions, forecast: Forecast) -> None:
    count = len(predictions.units)
    sds = np.sqrt(np.maximum(np.diag(forecast.covariance)[:count], 0.0))
    levels = dict(zip(("p5", "p50", "p95"), forecast.quantiles, strict=True))
    add_values(output, predictions, levels | {"sd": sds})
    if (candidates := predictions.candidates) is None:
        return

    readings = [
        np.flatnonzero(candidates.sensor == number) for number in range(candidates.sensor.max() + 1)
    ]
    after = np.array(
        [
            forecast.sd_after(np.arange(count), count + own, candidates.sigma[own])
            for own in readings
        ]
    )
    narrowing = 1 - after / np.maximum(sds, 1e-300)
    order = np.argsort(-narrowing[:, 0].round(10), kind="stable")
    table = {name: np.asarray(column)[order] for name, column in candidates.labels.items()}
    for number, name in enumerate(predictions.units):
        table |= {f"sd_{name}": after[order, number], f"narrowing_{name}": narrowing[order, number]}
    output.tables["candidates.csv"] = table
    best = []
    for number, name in enumerate(predictions.units):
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
