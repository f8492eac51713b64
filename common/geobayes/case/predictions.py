"""What a case asks to be predicted, beside its readings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from geobayes.arrays import Array, Indices


@dataclass(frozen=True)
class Candidates:
    """Sensors that could be added. Each has one reading or more."""

    labels: Mapping[str, Any]  # columns with an entry for each sensor
    sensor: Indices  # of each reading
    sigma: Array


@dataclass(frozen=True)
class Predictions:
    """The models' outputs after the data: each prediction, then the candidates' readings.

    A prediction takes one output, or one for each of its `times`.
    """

    units: dict[str, str]  # by the prediction's name
    candidates: Candidates | None
    # For those that are also given in a second unit: that unit, and the factor to it.
    beside: dict[str, tuple[str, float]] = field(default_factory=dict)
    # For those whose definition is in doubt, as that of a grounding line is: the sd that this adds.
    doubts: dict[str, float] = field(default_factory=dict)
    # For those whose chance of passing a value is asked for: that value, in their unit.
    thresholds: dict[str, float] = field(default_factory=dict)
    times: dict[str, list[float]] = field(default_factory=dict)  # of those that are series, in d
    start: datetime | None = None  # the date of time 0

    @property
    def outputs(self) -> dict[str, slice]:
        """Those that each prediction takes, counted from the first after the data."""
        found, first = {}, 0
        for name in self.units:
            found[name] = slice(first, first + len(self.times.get(name, [0.0])))
            first = found[name].stop
        return found

    @property
    def size(self) -> int:
        """The number of outputs that they take together."""
        return sum(own.stop - own.start for own in self.outputs.values())

    def of_each_output(self, by_name: Mapping[str, float], default: float) -> Array:
        """Repeats a prediction's value for each of its outputs."""
        values = np.full(self.size, default)
        for name, own in self.outputs.items():
            values[own] = by_name.get(name, default)
        return values
