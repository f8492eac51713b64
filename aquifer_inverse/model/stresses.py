"""What drives an aquifer: wells and boundaries, and their schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from aquifer_inverse.model.arguments import check_name, check_number, finite_numbers
from geobayes.arrays import Array, Indices
from geobayes.errors import InputError

# One value for all time; or pairs of a time, and the value from that time on.
type Schedule = float | Sequence[Sequence[float]]
type Kind = Literal["head", "flux", "river", "drain"]
KINDS: tuple[Kind, ...] = ("head", "flux", "river", "drain")
FAR_FIELD, WELLS = "far field", "wells"  # the budget's names for `far_edges`, and for all wells


def changes(
    schedule: Schedule, key: str = "a schedule", earliest: float = 0.0
) -> tuple[Array, Array]:
    """The times at which a schedule's value is set, and its change at each, from zero on."""
    steps = finite_numbers(key, schedule)
    if steps.ndim == 0:
        steps = np.array([[0.0, steps]])
    if steps.shape[1:] != (2,) or len(steps) == 0:
        raise InputError(
            f"{key}: has the shape {steps.shape}. Give a number, or [time, value] pairs."
        )
    times, values = steps.T
    if times[0] < earliest or (np.diff(times) <= 0).any():
        raise InputError(f"{key}'s times must rise, from 0 or later. Sort them, each once.")
    return times, np.diff(values, prepend=0.0)


@dataclass(frozen=True)
class Well:
    """A well that extracts water.

    Attributes:
        name: For messages.
        x, y: Its place, in m.
        rate: What it extracts, in m^3/d. Or pairs of a time in d, and the rate from then on.
        radius: In m. A sensor within it reads the level in the well.
        test: The one pumping test that it pumps in; None for all.
        before_start: Whether it has pumped at its first rate for ever.
        layer: The name of the one that it is open to.
        screen: The depths that it is open from and to, in m below the first layer's top, or its
            water table at rest. By default, the whole layer.
        casing_radius: In m, where its level moves. With none, it stores no water.
        skin: The skin factor: its level is lower by skin * rate / (2 pi T).
        slug: By how much its level jumps at time 0, in m.
    """

    name: str
    x: float
    y: float
    rate: Schedule
    radius: float | None = None
    test: str | None = None
    before_start: bool = False
    layer: str | None = None
    screen: Sequence[float] | None = None
    casing_radius: float | None = None
    skin: float = 0.0
    slug: float = 0.0

    def __post_init__(self) -> None:
        key = f"well {self.name}"
        check_number(f"{key}: x", self.x)
        check_number(f"{key}: y", self.y)
        changes(self.rate, f"{key}: rate")
        if self.radius is not None:
            check_number(f"{key}: radius", self.radius, positive=True)
        if self.test is not None and not (isinstance(self.test, str) and self.test):
            raise InputError(f"{key}: test is {self.test!r}. Give a name, or None for all tests.")
        if self.before_start and self.test:
            raise InputError(f"{key}: pumps before the start, and so in every test. Remove test.")
        check_number(f"{key}: skin", self.skin)
        check_number(f"{key}: slug", self.slug)
        if self.casing_radius is not None:
            check_number(f"{key}: casing_radius", self.casing_radius, positive=True)
        for name in ("casing_radius", "skin", "slug"):
            if getattr(self, name) and self.radius is None:
                raise InputError(f"{key}: {name} needs the radius of its screen. Add radius.")
        if self.screen is not None:
            depths = finite_numbers(f"{key}: screen", self.screen)
            if depths.shape != (2,) or depths[0] >= depths[1]:
                raise InputError(
                    f"{key}: screen needs two depths, the shallower first. Correct it."
                )

    @property
    def casing(self) -> float | None:
        """The radius in which it stores water. A slug's is that of its screen, unless given."""
        return self.casing_radius or (self.radius if self.slug else None)

    def distances(self, points: Array) -> Array:
        """To each of these rows of x and y, in m."""
        return np.linalg.norm(points - [self.x, self.y], axis=1)

    def rates(self, times: Array) -> Array:
        """Just before each of these times."""
        begins, sizes = changes(self.rate)
        if self.before_start:
            begins = np.append(-np.inf, begins[1:])
        return np.append(0.0, np.cumsum(sizes))[np.searchsorted(begins, times)]


def places_of(wells: Sequence[Well]) -> Array:
    """A row of x and y for each, in m."""
    return np.reshape([[well.x, well.y] for well in wells], (-1, 2))


@dataclass(frozen=True)
class Boundary:
    """A condition along edges of the mesh. Edges that have none let no water through.

    Attributes:
        name: Its line in the water budget.
        edges: A pair of vertices in each row, such as one of a Domain's `edges`.
        kind: "head", "flux", "river" or "drain".
        value: The head, the river's stage or the drain's elevation in m, or the inward flux in
            m^2/d. Or pairs of a time in d and a value; the first then holds from before the start.
        conductance: Of a river's bed or a drain, in m/d: its flow for each metre of length and of
            head.
        profile: A factor on the value, at each dof.
        bottom: Of a river's bed, in m: a number, or one for each dof.
        layer: The name of the one that it acts in. By default a river or a drain is in the first,
            and a head or a flux in all.
        is_gauged: Whether a fixed head's flow can be read. It is then held through a very thin bed.
    """

    name: str
    edges: Indices
    kind: Kind
    value: Schedule
    conductance: float = 0.0
    profile: Array | None = None
    bottom: ArrayLike | None = None
    layer: str | None = None
    is_gauged: bool = False

    def __post_init__(self) -> None:
        key = f"boundary {self.name}"
        check_name(f"{key}: kind", self.kind, KINDS)
        changes(self.value, f"{key}: value")
        check_number(f"{key}: conductance", self.conductance, positive=self.has_bed)
        if self.conductance and not self.has_bed:
            raise InputError(f'{key}: has a conductance. Remove it, or give the kind "river".')
        if len(self.edges) == 0:
            raise InputError(f"{key}: has no edges. Give it some, or remove it.")
        if self.bottom is not None and self.kind != "river":
            raise InputError(f'{key}: has a bottom. Remove it, or give the kind "river".')

    @property
    def has_bed(self) -> bool:
        return self.kind in ("river", "drain")

    @property
    def is_fixed(self) -> bool:
        return self.kind == "head" and not self.is_gauged

    @property
    def switches(self) -> bool:
        """Whether its law changes where the head falls below its bed."""
        return self.kind == "drain" or self.bottom is not None

    def levels(self, dofs: Indices) -> Array:
        """At these dofs, a row for each of its first value, its least and its greatest."""
        values = np.cumsum(changes(self.value)[1])
        return np.outer(
            [values[0], values.min(), values.max()],
            np.ones(len(dofs)) if self.profile is None else self.profile[dofs],
        )
