"""What a case states of its errors, what it leaves to be learnt, and what was learnt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian
from geobayes.model_error.discrepancy import Discrepancy
from geobayes.model_error.points import UNREAD, Points


@dataclass(frozen=True)
class Noise:
    """The measurement noise. What is to be estimated holds a first guess.

    Attributes:
        sd: Of a reading at each output.
        length: Of its correlation, in m.
        time: Likewise, in the unit of time.
        estimated: Those of "sd", "length" and "time" that are not known.
        apart: The outputs in another unit than the rest, such as a thickness among velocities.
            Their sd is stated, and their errors are learnt by themselves.
    """

    sd: Array
    length: float | None = None
    time: float | None = None
    estimated: frozenset[str] = frozenset()
    apart: Mask | None = None


@dataclass(frozen=True)
class UnknownPrior:
    """A field's prior, whose sd or range is to be estimated.

    Attributes:
        name: Of its parameter.
        key: Its name in the case.
        sd: A first guess; None if it is stated.
        ranges: Those that are tried, in m, evenly spaced in the logarithm; or the stated one alone.
        build: From an sd and a range to the prior. It ignores the one that is stated.
    """

    name: str
    key: str
    sd: float | None
    ranges: Sequence[float]
    build: Callable[[float, float], Gaussian]

    @property
    def first_guess(self) -> tuple[float, float]:
        return self.sd or 1.0, self.ranges[len(self.ranges) // 3]


@dataclass(frozen=True)
class ErrorMesh:
    """Where a discrepancy lives, if it is a field.

    Attributes:
        interpolation: Gives the matrix from its nodes to the outputs' places.
        field: From a range in m, to a Matérn field of sd 1 that every rank holds whole.
        ranges: The shortest and the longest that it can have.
    """

    interpolation: Callable[[], sparse.csr_array]
    field: Callable[[float], Gaussian]
    ranges: tuple[float, float]


@dataclass(frozen=True)
class Link:
    """An output that is never read takes its discrepancy from one of a quantity that is.

    The factor between the two is `sign` (source / target)^`power`, with the outputs' values. That
    is the derivative of a head by a drawdown, of a speed by a component, and so on.
    """

    target: int
    source: int
    sign: float
    power: int


@dataclass(frozen=True)
class Unknowns:
    points: Points  # of all outputs
    noise: Noise
    priors: Sequence[UnknownPrior] = ()
    discrepancy: bool = False
    outliers: bool = False
    links: Sequence[Link] = ()
    error_mesh: ErrorMesh | None = None

    @cached_property
    def smooth_points(self) -> Points:
        """`points`, with those that are apart marked as unread: the discrepancy is not theirs."""
        if self.noise.apart is None:
            return self.points
        return replace(self.points, kind=np.where(self.noise.apart, UNREAD, self.points.kind))

    @cached_property
    def points_apart(self) -> Points:
        """The other way round."""
        is_main = self.smooth_points.kind != UNREAD
        return replace(self.points, kind=np.where(is_main, UNREAD, self.points.kind))

    @property
    def has_hyperparameters(self) -> bool:
        """Beside the noise's size, which `estimate_noise` can find alone."""
        alone = {"sd"} if self.noise.apart is None else set()  # it would scale every reading's
        return bool(self.discrepancy or self.priors or self.noise.estimated - alone)

    @property
    def is_learning(self) -> bool:
        return self.outliers or self.has_hyperparameters


@dataclass(frozen=True)
class Learnt:
    """Attributes:
    outliers: Whether each reading is one.
    scale: The factor on the noise's sd.
    length, time: Of the noise's correlation.
    discrepancy: None unless the data call for one.
    priors: The sd and the range of each `UnknownPrior`, by name.
    scale_apart, discrepancy_apart: As `scale` and `discrepancy`, for the outputs that are `apart`.
    """

    outliers: Mask
    scale: float = 1.0
    length: float | None = None
    time: float | None = None
    discrepancy: Discrepancy | None = None
    priors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    scale_apart: float = 1.0
    discrepancy_apart: Discrepancy | None = None
