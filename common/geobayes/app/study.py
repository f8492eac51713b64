"""What an application gives the verbs, and what they give back to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from geobayes.app.case import Case, ModelErrorKeys
from geobayes.arrays import Array, Indices
from geobayes.exhibits import Exhibit
from geobayes.filters.ensemble import Ensemble
from geobayes.filters.gmkf import Assimilation, FilterSettings
from geobayes.gaussian import Gaussian
from geobayes.inference.approximation_error import ApproximationError
from geobayes.inference.laplace import Laplace
from geobayes.model import Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Purpose = Literal["check", "forward", "invert"]
type Level = Literal["good", "note", "bad"]
type Columns = Mapping[str, Array | Sequence[str]]


@dataclass(frozen=True)
class MeshFields:
    """A mesh and its fields, with a value or a row for each point. `draws` hold blocks."""

    points: Array
    cells: Indices
    fields: dict[str, Array]
    draws: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    draw: Callable[[Figure], None]
    height: float = 3.2  # inches


@dataclass
class Findings:
    """All that goes into a result folder."""

    tables: dict[str, Columns]  # by file name
    meshes: dict[str, MeshFields]
    charts: list[Chart]
    arrays: dict[str, Array] = field(default_factory=dict)  # by their path in result.h5
    summary: dict[str, Any] = field(default_factory=dict)
    verdict: list[tuple[Level, str]] = field(default_factory=list)
    figures: dict[str, list[Sequence[str]]] = field(default_factory=dict)  # the report's tables

    def say(self, level: Level, sentence: str) -> None:
        self.verdict.append((level, sentence))


def single_value(mean: float, sd: float, *, logarithmic: bool) -> dict[str, Any]:
    """The entry of summary.json for a parameter that is Gaussian, or whose logarithm is."""
    quantiles = mean + 1.959964 * sd * np.array([0, -1, 1])
    median, *interval = (np.exp(quantiles) if logarithmic else quantiles).tolist()
    return {"median": median, "sd_log" if logarithmic else "sd": float(sd), "interval_95": interval}


@dataclass(frozen=True)
class ErrorSource:
    """A model that also takes the parameters left to approximation error, and the prior of all."""

    keys: ModelErrorKeys
    accurate: Model
    joint_prior: Gaussian


@dataclass(frozen=True)
class Estimate:
    posterior: Posterior  # with the model error in its noise
    measurement_noise: Gaussian
    error: ApproximationError | None
    result: Laplace | Assimilation
    groups: Groups
    stream: Stream

    @property
    def law(self) -> Gaussian | Ensemble:
        return self.result.gaussian if isinstance(self.result, Laplace) else self.result.parameters

    @property
    def predicted(self) -> Array:
        """At the MAP, or the members' mean."""
        predicted = self.result.predicted
        return predicted if isinstance(self.result, Laplace) else predicted.mean(axis=0)

    @property
    def converged(self) -> bool:
        return self.result.converged if isinstance(self.result, Laplace) else True

    def draws(self, count: int) -> dict[str, Array]:
        """Of each part. An ensemble gives its first members."""
        if isinstance(self.result, Assimilation):
            count = min(count, len(self.result.predicted))
        return self.whole(self.law.draw(self.stream.child("posterior"), range(count)))

    def whole(self, values: Array) -> dict[str, Array]:
        """Each part of a parameter vector or block, gathered."""
        layout = self.posterior.prior.layout
        cuts = np.cumsum([part.size for part in layout.parts])[:-1]
        return dict(
            zip(layout.columns, np.split(layout.gather(values), cuts, axis=-1), strict=True)
        )


@dataclass(frozen=True)
class Inversion:
    posterior: Posterior
    error_source: ErrorSource | None
    describe: Callable[[Estimate], Findings]
    filter_settings: FilterSettings  # the defaults that suit this problem


class Study(ABC):
    """A case with its files read and checked. Rank 0 makes it, and sends it to the others."""

    case: Case
    notes: list[str]  # what the user should know of how the input was taken
    verbs: list[Purpose]  # those that the case is complete for

    @abstractmethod
    def sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def memory(self) -> float:
        """The bytes that a group needs for its solves, summed over its ranks."""

    @abstractmethod
    def simulation(self, groups: Groups) -> Callable[[], Findings]:
        """Sets up the forward run, and returns the solve."""

    @abstractmethod
    def inversion(self, groups: Groups) -> Inversion: ...


@dataclass(frozen=True)
class Application:
    name: str
    description: str
    study: Callable[[Path, Sequence[str], Purpose], Study]  # from a case file and its overrides
    examples: Mapping[str, Callable[[Path], None]]  # each fills a folder; the first is the default
    figure_names: Sequence[str]
    figures: Callable[
        [Groups, int, int], Mapping[str, Callable[[], Exhibit]]
    ]  # for a seed and draws
