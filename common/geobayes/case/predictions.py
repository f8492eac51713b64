"""What a case asks to be predicted, beside its readings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from geobayes.arrays import Array, Indices


@dataclass(frozen=True)
class Candidates:
    """Sensors that could be added. Each has one reading or more."""

    labels: Mapping[str, Any]  # columns with an entry for each sensor
    sensor: Indices  # of each reading
    sigma: Array


@dataclass(frozen=True)
class Predictions:
    """The models' outputs after the data: each prediction, then the candidates' readings."""

    units: dict[str, str]  # by the prediction's name
    candidates: Candidates | None
    # For those that are also given in a second unit: that unit, and the factor to it.
    beside: dict[str, tuple[str, float]] = field(default_factory=dict)
    # For those whose definition is in doubt, as that of a grounding line is: the sd that this adds.
    doubts: dict[str, float] = field(default_factory=dict)
