"""What an application gives the verbs, and what they give back to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from geobayes.arrays import Indices
from geobayes.case.predictions import Predictions
from geobayes.case.schema import Case
from geobayes.case.uncertainty import Uncertainty
from geobayes.filters.gmkf import FilterSettings
from geobayes.inference.approximation_error import ModelPair
from geobayes.io.geo.crs import Frame
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior
from geobayes.report.estimate import Estimate
from geobayes.report.output import RunOutput
from geobayes.report.paper import PaperFigure

type Purpose = Literal["check", "forward", "invert"]


@dataclass(frozen=True)
class Inversion:
    posterior: Posterior
    models: ModelPair  # with no model error, one and the same model
    predictions: Predictions
    neighbours: Indices  # pairs of data that follow each other in time, or else in space
    describe: Callable[[Estimate], RunOutput]
    filter_settings: FilterSettings  # the defaults that suit this problem


class Problem(ABC):
    """A case with its files read and checked. Rank 0 makes it, and sends it to the others."""

    case: Case
    frame: Frame
    uncertainty: Uncertainty
    notes: list[str]  # what the user should know of how the input was taken
    units: list[str]  # which one each file's columns and layers were taken in
    code: Mapping[str, str] = {}  # what a script has changed, so that no other run resumes this one
    verbs: list[Purpose]  # those that the case is complete for

    def sizes(self) -> dict[str, int]:
        sizes = self.forward_sizes()
        if "invert" in self.verbs:
            sizes["parameters"] = self.uncertainty.size
            if self.case.model_error.stated:
                sizes["error_samples"] = self.case.model_error.samples
        return sizes

    @abstractmethod
    def forward_sizes(self) -> dict[str, int]:
        """The counts of the mesh and of the readings."""

    @abstractmethod
    def memory(self) -> float:
        """The bytes that a group needs for its solves, summed over its ranks."""

    @abstractmethod
    def simulation(self, groups: Groups) -> Callable[[], RunOutput]:
        """Sets up the forward run, and returns the solve."""

    @abstractmethod
    def inversion(self, groups: Groups) -> Inversion: ...


@dataclass(frozen=True)
class Application:
    name: str
    description: str
    problem: Callable[[Path, Sequence[str], Purpose], Problem]  # from a case file and its overrides
    examples: Mapping[str, Callable[[Path], None]]  # each fills a folder; the first is the default
    figure_names: Sequence[str]
    # From the groups, a seed and a number of draws.
    figures: Callable[[Groups, int, int], Mapping[str, Callable[[], PaperFigure]]]
