"""Makes each quantity of a case fixed, inferred, or left to model error.

An application declares its quantities. One with an entry in [prior] is inferred, one with an entry
in [model_error] departs from its value by an amount that is not inferred, and any other is fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from geobayes.arrays import Array
from geobayes.case.fields import FieldValue, evaluate
from geobayes.case.places import Places
from geobayes.case.priors import MAX_LOG_SD, PriorPlan, Spread
from geobayes.gaussian import Gaussian, Independent
from geobayes.inference.approximation_error import ModelPair
from geobayes.io.sources import Keys
from geobayes.mesh.nodes import NodeMesh
from geobayes.model import Model
from geobayes.parallel.layout import Layout


@dataclass(frozen=True)
class Quantity:
    """Something that a case may be uncertain of.

    Inferred, its parameter is NAME if its prior has a mean, and log_NAME if that has a median. Left
    to model error, it is NAME_change, or log_NAME_change if the quantity is logarithmic.

    Attributes:
        key: Its key in [prior] and in [model_error].
        mesh: On which it varies.
        places: The nodes of that mesh.
        logarithmic: Whether its model error multiplies it.
        limits: The least and the greatest value that it may be given, in its own unit.
        max_sd: The greatest sd, in that unit. That of a logarithm is always MAX_LOG_SD.
        zones: A place in each zone, if it is inferred as one value for each.
        name: NAME, where that is not the key.
    """

    key: str
    mesh: NodeMesh
    places: Places
    logarithmic: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)
    max_sd: float = np.inf
    zones: Places | None = None
    name: str | None = None

    def values(self, key: str, field: FieldValue, places: Places | None = None) -> Array:
        """The field that the case gives under this key, at these places or else at the nodes."""
        low, high = self.limits
        if key.endswith("median"):
            low = max(low, 1e-30)
        places = self.places if places is None else places
        return evaluate(field, key, places, positive=low > 0, low=low, high=high)

    def inferred(self, spread: Spread, table: str = "prior") -> PriorPlan:
        """`table` is where the case states it."""
        key, places = f"{table}.{self.key}", self.places if self.zones is None else self.zones
        is_log = getattr(spread, "median", None) is not None
        centre = "median" if is_log else "mean"
        values = self.values(f"{key}.{centre}", getattr(spread, centre), places)
        name, max_sd = self._parameter(is_log)
        mean, one_each = np.log(values) if is_log else values, self.zones is not None
        return PriorPlan.of(name, key, spread, mean, self.mesh, places, max_sd, one_each)

    def left_to_error(self, spread: Spread, table: str = "model_error") -> PriorPlan:
        """Of its departure from the given value. `table` is where the case states it."""
        name, max_sd = self._parameter(self.logarithmic)
        key, mean = f"{table}.{self.key}", np.zeros(self.mesh.size)
        return PriorPlan.of(f"{name}_change", key, spread, mean, self.mesh, self.places, max_sd)

    def _parameter(self, is_log: bool) -> tuple[str, float]:
        name = self.name or self.key
        return (f"log_{name}", MAX_LOG_SD) if is_log else (name, self.max_sd)


@dataclass(frozen=True)
class Uncertainty:
    """The priors of a case, in the order in which its quantities were declared."""

    inferred: list[PriorPlan]
    left_to_error: list[PriorPlan]

    @classmethod
    def of(
        cls, quantities: Sequence[Quantity], prior: Keys | None, model_error: Keys | None
    ) -> Uncertainty:
        """From the case's tables [prior] and [model_error]."""
        inferred, left_to_error = [], []
        for quantity in quantities:
            if isinstance(spread := getattr(model_error, quantity.key, None), Spread):
                left_to_error.append(quantity.left_to_error(spread))
            if spread := getattr(prior, quantity.key, None):
                inferred.append(quantity.inferred(spread))
        return cls(inferred, left_to_error)

    @property
    def size(self) -> int:
        """The number of values that are inferred."""
        return sum(plan.size for plan in self.inferred)

    def localisation(self, estimated: Mapping[str, tuple[float, float]]) -> float | None:
        """Four ranges: past that, a datum's pull is mostly chance. A single value ties all.

        `estimated` has the sd and the range of the priors that leave them open.
        """
        reach = max(
            estimated[plan.name][1]
            if plan.name in estimated
            else max(plan.spread.ranges(plan.mesh.dimension))
            for plan in self.inferred
        )
        return 4 * reach if np.isfinite(reach) else None

    @property
    def has_field(self) -> bool:
        return not all(plan.spread.is_single for plan in self.inferred)

    def uniform(self) -> Uncertainty:
        """With one value in place of each field that is inferred."""
        return Uncertainty([plan.uniform() for plan in self.inferred], self.left_to_error)

    def plans(self, layout: Layout) -> list[PriorPlan]:
        """Those of its parts."""
        by_name = {plan.name: plan for plan in (*self.inferred, *self.left_to_error)}
        return [by_name[name] for name in layout.columns]

    def build(self, comm: MPI.Intracomm, *, bare: bool = False) -> Priors:
        """Draws are keyed by each parameter's name, except those of a lone prior that is `bare`."""
        factors = {plan.name: plan.build(comm) for plan in (*self.inferred, *self.left_to_error)}
        inferred = [factors[plan.name] for plan in self.inferred]
        is_bare = bare and len(inferred) == 1
        return Priors(inferred[0] if is_bare else Independent(*inferred), factors)


@dataclass(frozen=True)
class Priors:
    """An Uncertainty as Gaussians, on a group's ranks."""

    inferred: Gaussian
    factors: dict[str, Gaussian]  # by parameter: those inferred, then those left to model error

    def joint(self, *, without: str | None = None) -> Gaussian:
        """The prior of all the parameters."""
        factors = [law for name, law in self.factors.items() if name != without]
        is_exact = len(factors) == len(self.inferred.layout.parts)
        return self.inferred if is_exact else Independent(*factors)

    def models(
        self, model: Callable[[Gaussian], Model], *, without: str | None = None
    ) -> ModelPair:
        """The simple model and the accurate one. `model` makes one, from its parameters' prior."""
        simple, joint = model(self.inferred), self.joint(without=without)
        return ModelPair(simple, simple if joint is self.inferred else model(joint), joint)
