"""An aquifer as plain arrays: its properties, wells and boundaries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from aquifer_inverse.elements import HeadElements
from geobayes.arrays import Array, Indices
from geobayes.errors import InputError

# One value for all time; or pairs of a time, and the value from that time on.
type Schedule = float | Sequence[Sequence[float]]
type Kind = Literal["head", "flux", "river"]
KINDS: tuple[Kind, ...] = ("head", "flux", "river")


def changes(schedule: Schedule) -> tuple[Array, Array]:
    """The times at which a schedule's value is set, and its change at each, from zero on."""
    times, values = np.array(
        [[0.0, schedule]] if isinstance(schedule, int | float) else schedule, float
    ).T
    if times[0] < 0 or (np.diff(times) <= 0).any():
        raise InputError("a schedule's times must rise, from 0 or later. Sort them, each once.")
    return times, np.diff(values, prepend=0.0)


@dataclass(frozen=True)
class Well:
    name: str
    x: float
    y: float
    rate: Schedule  # extracted, in m^3/d
    radius: float | None = None
    test: str | None = None  # the one test that it pumps in; None for all
    before_start: bool = False  # whether it has pumped at its first rate for ever


@dataclass(frozen=True)
class Boundary:
    """A fixed head, in m; an inward flux, in m^2/d; or a river, with its stage as the value."""

    name: str
    edges: Indices  # pairs of vertices
    kind: Kind
    value: Schedule  # its first value holds from before the start
    conductance: float = 0.0  # of a river's bed, in m/d
    profile: Array | None = None  # a factor on the value, at each dof


@dataclass(frozen=True, eq=False)
class Site:
    """`values` holds properties, by cell or as numbers; and heads, by dof or as numbers.

    A quantity that has a prior needs no value. With no initial head, the aquifer starts in balance.
    """

    elements: HeadElements
    values: Mapping[str, ArrayLike]
    wells: Sequence[Well] = ()
    boundaries: Sequence[Boundary] = ()
    steady: bool = False
    far_edges: Indices = field(default_factory=lambda: np.empty((0, 2), int))  # keep their head
    zones: Indices | None = None  # each cell's, counted from 0
    # Factors, by cell, on inferred properties: the detail of a median that nodes cannot hold.
    detail: Mapping[str, Array] = field(default_factory=dict)

    @property
    def tests(self) -> list[str]:
        """The pumping tests' names; one with no name if no well has any."""
        return sorted({well.test for well in self.wells if well.test}) or [""]
