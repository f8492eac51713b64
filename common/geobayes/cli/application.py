"""What an application gives the verbs, and what they give back to it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from mpi4py import MPI

from geobayes.arrays import Array, Mask
from geobayes.case.outputs import Outputs
from geobayes.case.predictions import Predictions
from geobayes.case.readings import Readings
from geobayes.case.schema import Case
from geobayes.case.uncertainty import Uncertainty
from geobayes.filters.gmkf import FilterSettings
from geobayes.inference.approximation_error import ModelPair
from geobayes.io.geo.crs import Frame
from geobayes.model import Model
from geobayes.model_error.correction import Reference
from geobayes.model_error.points import Points
from geobayes.model_error.unknowns import Unknowns
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.posterior import Posterior
from geobayes.report.advice import Suspects
from geobayes.report.estimate import Estimate
from geobayes.report.output import RunOutput
from geobayes.report.paper import PaperFigure

type Purpose = Literal["check", "forward", "invert"]


@dataclass(frozen=True)
class Inversion:
    posterior: Posterior
    models: ModelPair  # of all `outputs`; with nothing left to model error, one and the same model
    outputs: Outputs
    unknowns: Unknowns
    uncertainty: Uncertainty
    predictions: Predictions
    describe: Callable[[Estimate], RunOutput]
    suspects: Suspects
    filter_settings: FilterSettings = field(default_factory=FilterSettings)  # those that suit it
    biased: Sequence[str] = ()  # inferred parts whose MAP is biased: see `model_error.linearised`
    reference: Reference | None = None  # the model that these stand in for
    # Makes a far cheaper model of the data, in which other minima of the cost are sought.
    simplified: Callable[[], Model] | None = None


class Problem(ABC):
    """A case with its files read and checked. Rank 0 makes it, and sends it to the others."""

    case: Case
    frame: Frame
    uncertainty: Uncertainty
    predictions: Predictions
    notes: list[str]  # what the user should know of how the input was taken
    units: list[str]  # which one each file's columns and layers were taken in
    code: Mapping[str, str] = {}  # what a script has changed, so that no other run resumes this one
    verbs: list[Purpose]  # those that the case is complete for
    is_uniform = False  # whether single values stand for the fields that the case infers
    has_all_outputs = True  # the error samples of older checkpoints have no blanks or relatives

    has_default_mesh: bool  # only that may be refined
    mesh_advice: str  # how the user gets a finer one
    fineness = 1.0  # its cells along each axis, over the first mesh's
    finer_ratio = 2.0  # by which a refinement multiplies those
    reaches: Mask | None = None  # the outputs that lie on this mesh, if not all do

    def sizes(self) -> dict[str, int]:
        sizes = self.forward_sizes()
        if "invert" in self.verbs:
            sizes["parameters"] = self.uncertainty.size
            if self.case.model_error.stated:
                sizes["error_samples"] = self.case.model_error.samples
        return sizes

    def remeshed(self, ratio: float) -> Self:
        """The same case and readings, with `ratio` times the cells along each axis."""
        other = copy.copy(self)
        other.fineness = self.fineness * ratio
        other.build_mesh()
        if self.is_uniform:
            other.uncertainty = other.uncertainty.uniform()
        return other

    def take_as_first_released(self) -> None:
        """With the readings and the outputs that the checkpoints of version 0.1.0 have."""
        self.has_all_outputs = False

    @property
    def has_serial_search(self) -> bool:
        """Whether its inversion has no work that groups could share, and so needs one group."""
        return False

    @property
    def may_be_outgrown(self) -> bool:
        """Whether its model is a simplification, which a first fit has yet to confirm."""
        return False

    def is_outgrown(self, layout: Layout, parameters: Array, groups: Groups) -> bool:
        """Whether these parameters need the full model. If so, that is its model from now on."""
        return False

    def at_sensors(self, groups: Groups) -> Array | None:
        """The values that `gauge` gives, if they can be had for less than a whole forward run."""
        return None

    def blind_to(self, left_out: Mask) -> Self | None:
        """The problem with a prior that has not seen these readings, if its own has."""
        return None

    def unknowns(self, outputs: Outputs, points: Points, comm: MPI.Intracomm) -> Unknowns:
        keys, observations = self.case.model_error, self.case.observations
        assert observations is not None
        extent = outputs.readings.points.extent
        priors = [plan.unknown(comm, extent) for plan in self.uncertainty.inferred]
        noise = outputs.noise(observations)
        on_map = (
            p for p in self.uncertainty.inferred if p.mesh.dimension == points.places.shape[1]
        )
        return Unknowns(
            points,
            noise,
            [*filter(None, priors)],
            keys.discrepancy,
            keys.outliers,
            outputs.links,
            next((plan.error_mesh(points.places, extent) for plan in on_map), None),
        )

    @property
    @abstractmethod
    def readings(self) -> Readings:
        """Of a case that can be inverted."""

    @abstractmethod
    def map_points(self) -> Array:
        """Rows of x and y that span its results on the map. It is refused if it has no map."""

    @abstractmethod
    def build_mesh(self) -> None:
        """Makes the mesh of its `fineness`, and all that lies on it."""

    @abstractmethod
    def yardstick_ratios(self) -> Sequence[float]:
        """Of the meshes that could measure this one's error, the best first."""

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
    def gauge(self, output: RunOutput) -> tuple[Array, Array, float]:
        """A forward run's values at the sensors, their stated sds or NaN, and its signal's RMS."""

    @abstractmethod
    def model(self, layout: Layout, typical: Array) -> Model:
        """Of those of an inversion's outputs that it `reaches`, for a few solves."""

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
