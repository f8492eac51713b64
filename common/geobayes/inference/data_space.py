"""The Gauss-Newton Hessian for few data: one adjoint solve a datum gives it exactly."""

from functools import cached_property

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import BLOCK, Hessian, Spectrum
from geobayes.model import Linearization
from geobayes.parallel.streams import Stream

# Steps hardly need the last patterns of data, whose eigenvalues sum to less than MINOR. At later
# points, random patterns tell whether that sum is still below MAX_LEFT_OUT.
MINOR, MAX_LEFT_OUT = 0.25, 1.0
PROBES = 2


class DataSpaceHessian(Hessian):
    """H^-1 = C - C J' (N + J C J')^-1 J C, where the inverse has the size of the data.

    Most data repeat each other, in a way that changes little with the parameters. So after the
    first step, a few patterns of the data stand in for them all.
    """

    def _prepare(self, linearization: Linearization, focus: Array | None) -> None:
        groups, count, self._is_partial = self.groups, self.noise.layout.size, False
        if focus is not None and len(focus) + PROBES < 0.8 * min(count, self.layout.size):
            probes = self.noise.precision(self.noise.deviations(Stream(0), range(PROBES)))
            self._read(linearization, np.vstack([focus, probes]))
            # What each pattern adds to those before it, as an eigenvalue.
            added = (np.diag(self._root(1.0)) / np.diag(linalg.cholesky(self._noise))) ** 2 - 1
            left_out = added[-PROBES:].mean() * (count - len(focus))
            self._is_partial = groups.agree(bool(left_out < MAX_LEFT_OUT))
        if not self._is_partial:
            self._read(linearization, np.eye(count))
            self._root(1.0)  # refuses data that round-off swamps
            values, patterns = self._eigenpairs
            focus = groups.agree(patterns[np.cumsum(values[::-1])[::-1] > MINOR])
        self.focus, self.is_exact = focus, self.is_exact and not self._is_partial
        # A move changes J in proportion. The sharper the data, the more that tells on the steps.
        sharpness = np.sqrt(1 + abs(np.trace(self._precision(self._signal))))
        self.validity = groups.agree(min(5 / sharpness, 0.05))

    def misfit_action(self, block: Array) -> Array:
        return self._precision(self.layout.inner(block, self._jacobian)) @ self._jacobian

    def solve(self, vector: Array, accuracy: float, stiffening: float) -> Array:
        factor = self._root(stiffening), False
        weights = linalg.cho_solve(factor, self.layout.inner(self._smoothed, vector))
        return (self.prior.covariance(vector[None])[0] - weights @ self._smoothed) / stiffening

    def spectrum(self, stream: Stream) -> Spectrum:
        # If J C J' z = eigenvalue N z, then C J' z is an eigenvector with the same eigenvalue.
        values, vectors = (each[: self.layout.size] for each in self._eigenpairs)
        above_round_off = values > 1e-15 * max(values[0], 1.0)
        values = values[above_round_off]
        weights = vectors[above_round_off] / np.sqrt(values)[:, None]
        return Spectrum(values, weights @ self._smoothed, weights @ self._jacobian)

    def _read(self, linearization: Linearization, patterns: Array) -> None:
        """Takes `patterns` @ data as the data."""

        def rows_of_both(some: range) -> Array:
            rows = linearization.vjp(patterns[some])
            return np.hstack([rows, self.prior.covariance(rows)])

        def columns(entries: range) -> Array:
            return linearization.jvp(self.layout.local(np.eye(self.layout.size)[entries]))

        if self.layout.size < len(patterns):  # then tangent solves are the fewer
            whole = self.groups.deal(self.layout.size, columns, batch=BLOCK)
            self._jacobian = patterns @ self.layout.local(whole.T)
            self._smoothed = self.prior.covariance(self._jacobian)  # J C
        else:
            both = self.groups.deal(len(patterns), rows_of_both, batch=BLOCK)
            self._jacobian, self._smoothed = np.hsplit(both, 2)
        self._signal = self.layout.inner(self._jacobian, self._smoothed)  # J C J'
        self._noise = self.noise.covariance(patterns) @ patterns.T

    def _precision(self, block: Array) -> Array:
        if self._is_partial:
            return np.linalg.solve(self._noise, block.T).T
        return self.noise.precision(block)

    def _root(self, stiffening: float) -> Array:
        try:
            return linalg.cholesky(stiffening * self._noise + self._signal)
        except (linalg.LinAlgError, ValueError):
            raise SolveError(
                "Sigma is below the round-off of the model. Check its units, or raise it."
            ) from None

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        values, vectors = linalg.eigh(self._signal, self._noise)
        return values[::-1], vectors.T[::-1]
