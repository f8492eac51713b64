"""What a run has to show: its tables, fields, charts and verdict."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from geobayes.arrays import Array, Indices
from geobayes.inference.checks import Check
from geobayes.io.geo.geotiff import MapLayers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


type Level = Literal["good", "note", "bad"]
type Columns = Mapping[str, Array | Sequence[str]]


@dataclass(frozen=True)
class Draws:
    """Draws of a field, made a few at a time so that no rank holds them all."""

    count: int
    make: Callable[[range], Array]  # all ranks call it together, and each gets whole vectors

    def mapped(self, change: Callable[[Array], Array]) -> Draws:
        return Draws(self.count, lambda numbers: change(self.make(numbers)))


@dataclass(frozen=True)
class MeshFields:
    """A mesh and its fields, with a value or a row for each point."""

    points: Array
    cells: Indices
    fields: dict[str, Array]
    draws: dict[str, Draws] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[Figure], None]
    height: float = 3.2  # inches


@dataclass
class RunOutput:
    """All that goes into a result folder."""

    tables: dict[str, Columns]  # by file name
    meshes: dict[str, MeshFields]
    charts: list[Chart]
    arrays: dict[str, Array] = field(default_factory=dict)  # by their path in result.h5
    summary: dict[str, Any] = field(default_factory=dict)
    verdict: list[tuple[Level, str]] = field(default_factory=list)
    checks: dict[str, Check] = field(default_factory=dict)  # beside those of every inversion
    figures: dict[str, list[Sequence[str]]] = field(default_factory=dict)  # the report's tables

    chains: dict[str, dict[str, Array]] = field(default_factory=dict)  # by ArviZ's groups
    map: MapLayers | None = None
    # Predictions that cannot be given, by name: from what time on, in d, and why.
    withheld: dict[str, tuple[float, str]] = field(default_factory=dict)

    @property
    def failures(self) -> list[str]:
        return [sentence for level, sentence in self.verdict if level == "bad"]

    def say(self, level: Level, sentence: str) -> None:
        self.verdict.append((level, sentence))
