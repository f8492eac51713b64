"""The discrepancy: a smooth error of the model, learnt from the residuals.

It is a Gaussian process. Between outputs i and j of one kind its covariance is

    s_i s_j k(distance / length) k(|ln(t_i + onset) - ln(t_j + onset)| / log_time)

with s^2 = size^2 + (share signal)^2, and k(d) = (1 + smoothness d) exp(-d). That k lies between the
Matérn kernels of order 1/2 and 3/2. With an early onset the error is smooth in the logarithm of
time, as in a pumping test. With a late one it is smooth in time itself.

Where wells pump in turn, a share `reciprocal` of the error belongs to the pair of the well and the
sensor, whichever of the two pumps. That is how any error of a linear aquifer's structure behaves.
Of the rest, a share `whole_test` is alike at all sensors of a test, as from its rate or its clock.

Among many readings it is a Matérn field on the mesh instead, which the sparse solver takes whole.
Its s^2 then gains (shift steepness)^2: a feature such as a shear margin may be out of place. And a
further error of `rough` times that s is independent at each reading, as detail within a cell is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.model_error.points import UNREAD, Points

MAX_PATTERNS = 600
MAX_ENTRIES = 1e7  # of all patterns together: 80 MB, of which a fit holds some ten copies
NEGLIGIBLE = 0.01  # a variance that the patterns may leave out, as a share of the noise's
RANGE_IN_LENGTHS = 3.5  # there a smooth k has fallen to 0.14, as a Matérn field has at its range


@dataclass(frozen=True)
class Discrepancy:
    size: float  # in the readings' unit
    share: float
    length: float  # m
    log_time: float
    onset: float  # in the unit of time
    smoothness: float
    reciprocal: float = 0.0
    whole_test: float = 0.0
    shift: float = 0.0  # m
    rough: float = 0.0

    @classmethod
    def of_field(
        cls, size: float, share: float, reach: float, shift: float, rough: float
    ) -> Discrepancy:
        """That of a Matérn field whose range is `reach`, in m."""
        length = float(reach) / RANGE_IN_LENGTHS
        return cls(float(size), share, length, 1.0, 1.0, 1.0, shift=shift, rough=rough)

    def sd(self, points: Points, signal: Array) -> Array:
        if self.shift:  # it was learnt as a field
            signal = np.hypot(
                points.magnitudes(signal), self.shift / self.share * points.steepness(signal)
            )
        return np.hypot(self.size, self.share * signal) * (points.kind != UNREAD)

    def correlation(self, some: Points, others: Points) -> Array:
        ours, theirs = (np.log(p.times + self.onset) / self.log_time for p in (some, others))
        in_space = self._between_series(some.of_each_series, others.of_each_series)
        return in_space[some.series][:, others.series] * self._kernel(
            np.abs(ours[:, None] - theirs)
        )

    def _kernel(self, distance: Array) -> Array:
        return (1 + self.smoothness * distance) * np.exp(-distance)

    def _between_series(self, some: Points, others: Points) -> Array:
        own = self.whole_test + (1 - self.whole_test) * self._kernel(
            some.distances(others, self.length)
        )
        own *= some.kind[:, None] == others.kind
        if not self.reciprocal:
            return own

        def k(a: Array, b: Array) -> Array:
            return self._kernel(np.linalg.norm(a - b, axis=-1) / self.length)

        x, s, other_x, other_s = (
            some.places[:, None],
            some.sources[:, None],
            others.places,
            others.sources,
        )
        shared = k(x, other_x) * k(s, other_s) + k(x, other_s) * k(s, other_x)
        shared *= self.reciprocal / np.sqrt((1 + k(x, s) ** 2) * (1 + k(other_x, other_s) ** 2))
        return np.where(np.isnan(shared), own, (1 - self.reciprocal) * own + shared)

    def patterns(self, points: Points, signal: Array, noise_sd: Array) -> tuple[Array, Array]:
        """Rows R such that R' R is near the covariance, and the variances that they leave out.

        This is a Cholesky factorisation, with pivots at the readings, that stops when the rest is
        small beside their `noise_sd`.
        """
        sd, count = self.sd(points, signal), len(noise_sd)
        rows = np.zeros((int(min(MAX_PATTERNS, count, MAX_ENTRIES // len(sd) + 1)), len(sd)))
        left = sd**2
        for number, row in enumerate(rows):
            # In single precision, so that round-off does not choose among equals.
            weights = (left[:count] / noise_sd**2).astype(np.float32)
            pivot = int(weights.argmax())
            # The rest is alike between two pivots, so it weighs more where readings are dense.
            if (
                weights[pivot] < NEGLIGIBLE * len(rows) / count
                or left[pivot] < 1e-9 * sd[pivot] ** 2
            ):
                return rows[:number].copy(), left
            column = sd[pivot] * sd * self.correlation(points[pivot : pivot + 1], points)[0]
            row[:] = (column - rows[:number, pivot] @ rows[:number]) / np.sqrt(left[pivot])
            left = np.maximum(left - row**2, 0.0)
        return rows, left
