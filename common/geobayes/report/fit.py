"""The columns of predicted.csv that an inversion fills: the best estimates, and their sds."""

from typing import Any

import numpy as np

from geobayes.arrays import Mask
from geobayes.case.outputs import Outputs
from geobayes.case.readings import Readings
from geobayes.report.estimate import Estimate


def fit_columns(outputs: Outputs, estimate: Estimate) -> dict[str, Any]:
    """For each quantity that is read. A row that has no place is left empty."""
    readings, fit, columns = outputs.readings, estimate.fit, {}
    for quantity in np.unique(readings.quantity):
        chosen = outputs.quantity == quantity
        for name, values in (
            (f"predicted_{quantity}", fit.mean),
            (f"predicted_{quantity}_sd", fit.sd),
            (f"predictive_sd_{quantity}", fit.predictive_sd),
        ):
            columns[name] = np.full(len(readings.table), np.nan)
            columns[name][outputs.rows[chosen]] = values[outputs.cells[chosen]]
    return columns | {"outlier": outlier_column(readings, estimate.errors.learnt.outliers)}


def outlier_column(readings: Readings, outliers: Mask) -> list[str]:
    has_one = np.isin(np.arange(len(readings.table)), readings.rows[outliers])
    return has_one.astype(int).astype(str).tolist()
