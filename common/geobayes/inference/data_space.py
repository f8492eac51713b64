"""The Gauss-Newton Hessian for few data: one adjoint solve a datum gives it exactly."""

from functools import cached_property

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import BLOCK, LowRankHessian, Spectrum
from geobayes.model import Linearization
from geobayes.parallel.streams import Stream

# Bounds on the sum of the eigenvalues that a data basis leaves out: when it is made, and when it is
# used again. An eigenvalue of 1 means that the data weigh as much as the prior.
LEFT_OUT_AT_FIRST, MAX_LEFT_OUT = 0.25, 1.0
PROBES = 2  # random combinations of the data that estimate that sum, at one adjoint solve each


class DataSpaceHessian(LowRankHessian):
    """H^-1 = C - C J' (N + J C J')^-1 J C, where the inverse has the size of the data.

    This is the Woodbury identity (Tarantola 2005, chapter 3). `_jc` holds J C, and `_jcj` J C J'.

    Most data repeat each other, in a way that changes little with the parameters. So after the
    first step the data are projected on a `data_basis`, the leading eigenvectors of J C J' relative
    to N, and only those rows need an adjoint solve.
    """

    def _prepare(self, linearization: Linearization, data_basis: Array | None) -> None:
        groups, count, self._is_partial = self.groups, self.noise.layout.size, False
        most = 0.8 * min(count, self.layout.size)  # a larger basis saves too few solves
        if data_basis is not None and len(data_basis) + PROBES < most:
            probes = self.noise.precision(self.noise.deviations(Stream(0), range(PROBES)))
            self._project_data(linearization, np.vstack([data_basis, probes]))
            # What each pattern adds to those before it, as an eigenvalue.
            added = (np.diag(self._cholesky(1.0)) / np.diag(linalg.cholesky(self._noise))) ** 2 - 1
            left_out = added[-PROBES:].mean() * (count - len(data_basis))
            self._is_partial = groups.agree(bool(left_out < MAX_LEFT_OUT))
        if not self._is_partial:
            self._project_data(linearization, np.eye(count))
            self._cholesky(1.0)  # refuses data that round-off swamps
            values, patterns = self._eigenpairs
            data_basis = groups.agree(patterns[np.cumsum(values[::-1])[::-1] > LEFT_OUT_AT_FIRST])
        self.data_basis, self.is_exact = data_basis, self.is_exact and not self._is_partial
        # A move changes J in proportion. The sharper the data, the more that tells on the steps.
        sharpness = np.sqrt(1 + abs(np.trace(self._precision(self._jcj))))
        self.reuse_radius = groups.agree(min(5 / sharpness, 0.05))

    def misfit_action(self, block: Array) -> Array:
        return self._precision(self.layout.inner(block, self._jacobian)) @ self._jacobian

    def solve(self, vector: Array, accuracy: float, damping: float) -> Array:
        factor = self._cholesky(damping), False
        weights = linalg.cho_solve(factor, self.layout.inner(self._jc, vector))
        return (self.prior.covariance(vector[None])[0] - weights @ self._jc) / damping

    def spectrum(self, stream: Stream) -> Spectrum:
        # If J C J' z = eigenvalue N z, then C J' z is an eigenvector with the same eigenvalue.
        values, vectors = (each[: self.layout.size] for each in self._eigenpairs)
        above_round_off = values > 1e-15 * max(values[0], 1.0)
        values = values[above_round_off]
        weights = vectors[above_round_off] / np.sqrt(values)[:, None]
        return Spectrum(values, weights @ self._jc, weights @ self._jacobian)

    def _project_data(self, linearization: Linearization, patterns: Array) -> None:
        """Makes J, J C, J C J' and N for the weighted sums `patterns` @ data."""

        def rows_of_both(some: range) -> Array:
            rows = linearization.vjp(patterns[some])
            return np.hstack([rows, self.prior.covariance(rows)])

        def columns(entries: range) -> Array:
            return linearization.jvp(self.layout.local(np.eye(self.layout.size)[entries]))

        if self.layout.size < len(patterns):  # then tangent solves are the fewer
            whole = self.groups.deal(self.layout.size, columns, batch=BLOCK)
            self._jacobian = patterns @ self.layout.local(whole.T)
            self._jc = self.prior.covariance(self._jacobian)
        else:
            both = self.groups.deal(len(patterns), rows_of_both, batch=BLOCK)
            self._jacobian, self._jc = np.hsplit(both, 2)
        self._jcj = self.layout.inner(self._jacobian, self._jc)
        self._noise = self.noise.covariance(patterns) @ patterns.T

    def _precision(self, block: Array) -> Array:
        if self._is_partial:
            return np.linalg.solve(self._noise, block.T).T
        return self.noise.precision(block)

    def _cholesky(self, damping: float) -> Array:
        try:
            return linalg.cholesky(damping * self._noise + self._jcj)
        except (linalg.LinAlgError, ValueError):
            raise SolveError(
                "Sigma is below the round-off of the model. Check its units, or raise it."
            ) from None

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        values, vectors = linalg.eigh(self._jcj, self._noise)
        return values[::-1], vectors.T[::-1]
