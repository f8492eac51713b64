"""Priors in case files."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import pydantic
from mpi4py import MPI
from pydantic import Field, Tag
from scipy import sparse

from geobayes.arrays import Array
from geobayes.case.fields import FieldValue, evaluate
from geobayes.case.places import Places
from geobayes.case.quantities import Positive, measured, measured_within
from geobayes.errors import InputError
from geobayes.fem.matern import bilaplacian, matern
from geobayes.gaussian import Diagonal, Gaussian
from geobayes.io.sources import Keys, key, one_of
from geobayes.mesh.nodes import NodeMesh
from geobayes.mesh.transfer import interpolation
from geobayes.model_error.unknowns import ErrorMesh, UnknownPrior
from geobayes.parallel.layout import Part

# Past this many cells a range, the field's equations are singular to working precision.
MAX_RANGE_IN_CELLS = 1e5
# A larger sd of a logarithm is a plain sd given in its place.
MAX_LOG_SD = 10.0
RANGES_TRIED = 9  # where one is to be estimated; those between them are interpolated
KEPT_FIELDS = 3  # a search returns to a range after trying the ones beside it

Range = Annotated[
    Annotated[Positive, Tag("<number>")]
    | Annotated[list[Positive], Field(min_length=2, max_length=3), Tag("<list>")]
    | Annotated[Literal["estimate"], Tag("<word>")],
    one_of(
        'a distance, a list of one for each axis, or "estimate"',
        number=(int, float),
        list=list,
        word=str,
    ),
    measured("m"),
]


class Spread(Keys):
    """How a parameter varies about its centre: by sd and range, or by gamma and delta."""

    sd: FieldValue | None = key(
        "A field. For a positive quantity it is the sd of the natural logarithm. Or, in a prior "
        'with a range, `"estimate"`',
        None,
    )
    range: Range | None = key(
        "m. The distance at which the correlation falls to about 0.14, or a list of one for each "
        'axis; or in a prior, `"estimate"`. With none, the parameter is one value',
        None,
    )
    angle: Annotated[float, measured("degree")] | None = key(
        "Degrees by which the first range turns from x toward the second axis", None
    )
    gamma: Positive | None = key("In place of `sd` and `range`: of hIPPYlib's BiLaplacian", None)
    delta: Positive | None = key("Goes with `gamma`", None)
    robin: bool | None = key("Goes with `gamma`: whether to add the Robin term at edges", None)

    @pydantic.model_validator(mode="after")
    def _one_way(self) -> Self:
        by_sd = (self.sd, self.range, self.angle) != (None,) * 3
        by_gamma = (self.gamma, self.delta, self.robin) != (None,) * 3
        if by_sd and by_gamma:
            raise ValueError("give sd and range, or gamma, delta and robin, but not both kinds")
        if self.sd is None and None in (self.gamma, self.delta):
            raise ValueError("give sd, with a range if the value varies; or both gamma and delta")
        if self.angle is not None and not isinstance(self.range, list):
            raise ValueError("angle needs two ranges, as in range = [800, 200]")
        if self.sd == "estimate" and self.range is None:
            raise ValueError("one value cannot tell its own sd. Give sd as a number, or add range")
        return self

    def require_known(self, name: str) -> None:
        if self.estimated:
            raise ValueError(f"{name}: only a prior's sd and range can be estimated. Give numbers")

    @property
    def estimated(self) -> list[str]:
        return [name for name in ("sd", "range") if getattr(self, name) == "estimate"]

    @property
    def is_single(self) -> bool:
        return self.range is None and self.gamma is None

    def ranges(self, dimension: int) -> list[float]:
        """Along each axis, or one for all; endless for a single value, or until it is estimated."""
        if self.range == "estimate":
            return [np.inf]
        if self.gamma and self.delta:
            return [float(np.sqrt(8 * (2 - dimension / 2) * self.gamma / self.delta))]
        return self.range if isinstance(self.range, list) else [self.range or np.inf]


LogSpread = Annotated[Spread, measured_within(sd="")]  # its sd takes no unit


@dataclass(frozen=True)
class PriorPlan:
    """A prior that has been checked and evaluated, and waits for a communicator."""

    name: str
    spread: Spread
    mesh: NodeMesh
    mean: Array  # at each node; or, with no range, of each single value
    sd: Array | None  # a first guess, if it is to be estimated
    key: str = ""
    shortest: float = 0.0  # of a range that is to be estimated, in m

    @classmethod
    def of(
        cls,
        name: str,
        key: str,
        spread: Spread,
        mean: Array,
        mesh: NodeMesh,
        places: Places,
        max_sd: float,
        one_each: bool = False,
    ) -> PriorPlan:
        """With no range, `places` share one value, unless they are to have `one_each`."""
        sd = None
        if spread.sd == "estimate":
            # A logarithm or a head varies by about 1, and a rate of recharge by about itself.
            sd = np.full(len(mean), (np.abs(mean).mean() or 1e-3) if name == "recharge" else 1.0)
        elif spread.sd is not None:
            sd = evaluate(spread.sd, f"{key}.sd", places, positive=True, low=1e-30, high=max_sd)
        if spread.is_single and sd is not None:
            if not one_each and (np.ptp(mean) > 0 or np.ptp(sd) > 0):
                raise InputError(
                    f"{key}: varies from place to place, so it needs a range. Add one."
                )
            return cls(name, spread, mesh, *((mean, sd) if one_each else (mean[:1], sd[:1])), key)
        if isinstance(spread.range, list) and len(spread.range) < mesh.dimension:
            across, vertical = spread.range
            spread = spread.model_copy(update={"range": [across, across, vertical]})
        if isinstance(spread.range, list) and len(spread.range) != mesh.dimension:
            axes = ("one axis", "two axes", "three axes")[mesh.dimension - 1]
            each = ", or one for each" * (mesh.dimension > 1)
            raise InputError(f"{key}.range: this field has {axes}. Give one number{each}.")
        cell = _cell_size(mesh)
        for reach in spread.ranges(mesh.dimension) if spread.range != "estimate" else ():
            if not cell / MAX_RANGE_IN_CELLS < reach < cell * MAX_RANGE_IN_CELLS:
                raise InputError(
                    f"{key}: a range of {reach:g} m is out of all scale with cells of {cell:.3g} "
                    "m. Give it in metres, or leave it out for one value over the whole domain."
                )
        return cls(name, spread, mesh, mean, sd, key)

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def part(self) -> Part:
        return Part(self.name, self.size, None if self.spread.is_single else self.mesh.node_points)

    def uniform(self) -> PriorPlan:
        """One value in place of a field."""
        if self.spread.is_single:
            return self
        sd = 1.0 if self.sd is None else float(self.sd.mean())
        single = Spread.model_construct(sd=sd)
        return replace(self, spread=single, mean=self.mean.mean(keepdims=True), sd=np.array([sd]))

    def ranges_to_try(self, extent: float) -> list[float]:
        """In m, for readings that span this `extent`: from a few cells to past the whole survey."""
        cell = _cell_size(self.mesh)
        longest = max(3 * extent, 50 * cell, 4 * self.shortest)
        shortest = max(2 * cell, longest / 300, self.shortest)
        return np.geomspace(shortest, longest, RANGES_TRIED).tolist()

    def unknown(self, comm: MPI.Intracomm, extent: float) -> UnknownPrior | None:
        """What the data are to say of it, if anything."""
        if not self.spread.estimated:
            return None
        assert self.sd is not None
        guess = float(self.sd[0]) if self.spread.sd == "estimate" else None
        ranges = self.ranges_to_try(extent)
        if self.spread.range != "estimate":
            ranges = [max(self.spread.ranges(self.mesh.dimension))]

        plan = replace(self, sd=np.ones(self.size)) if guess else self
        of_range = functools.lru_cache(KEPT_FIELDS)(functools.partial(plan.build, comm))

        def build(sd: float, reach: float) -> Gaussian:
            return of_range(reach).scaled(sd**2 if guess else 1.0)

        return UnknownPrior(self.name, self.key.removeprefix("prior."), guess, ranges, build)

    def error_mesh(self, places: Array, extent: float) -> ErrorMesh:
        """This prior's mesh, as that of the discrepancy of outputs at these `places`."""
        mesh, ranges = self.mesh, self.ranges_to_try(extent)

        @functools.cache
        def to_places() -> sparse.csr_array:
            return interpolation(mesh, np.where(np.isnan(places), mesh.points[0], places))

        @functools.lru_cache(KEPT_FIELDS)
        def field(reach: float) -> Gaussian:
            return matern(mesh, "discrepancy", mean=0.0, sd=1.0, range=reach)

        return ErrorMesh(to_places, field, (ranges[0], ranges[-1]))

    def build(self, comm: MPI.Intracomm, reach: float | None = None) -> Gaussian:
        """`reach` stands for a range that is to be estimated, in m."""
        spread, mesh, name = self.spread, self.mesh, self.name
        if self.sd is None:
            assert spread.gamma is not None and spread.delta is not None
            gamma, delta, robin = spread.gamma, spread.delta, bool(spread.robin)
            return bilaplacian(
                mesh, name, mean=self.mean, gamma=gamma, delta=delta, robin=robin, comm=comm
            )
        if spread.range is None:
            return Diagonal(self.mean, self.sd, name=name, comm=comm)
        ranges, angle = spread.range, spread.angle or 0.0
        if ranges == "estimate":
            ranges = reach or self.ranges_to_try(0.0)[-1] / 5
        return matern(mesh, name, mean=self.mean, sd=self.sd, range=ranges, angle=angle, comm=comm)


def _cell_size(mesh: NodeMesh) -> float:
    """Of a typical cell, in m."""
    return float(np.median(mesh.measures(mesh.cells)) ** (1 / mesh.dimension))
