"""The Gauss-Newton Hessian for few data: one adjoint solve a datum gives it exactly."""

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.inference.hessian import BLOCK, Hessian, Spectrum
from geobayes.model import Linearization
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior


class DataSpaceHessian(Hessian):
    """H^-1 = C - C J' (N + J C J')^-1 J C, where the inverse has the size of the data."""

    def __init__(self, posterior: Posterior, linearization: Linearization, groups: Groups) -> None:
        super().__init__(posterior, linearization, groups)
        identity = np.eye(posterior.model.data_size)

        def rows_of_both(data: range) -> Array:
            rows = linearization.vjp(identity[data])
            return np.hstack([rows, self.prior.covariance(rows)])

        def columns(entries: range) -> Array:
            return linearization.jvp(self.layout.local(np.eye(self.layout.size)[entries]))

        if self.layout.size < len(identity):  # then tangent solves are the fewer
            self._jacobian = self.layout.local(
                groups.deal(self.layout.size, columns, batch=BLOCK).T
            )
            self._smoothed = self.prior.covariance(self._jacobian)  # J C
        else:
            both = groups.deal(len(identity), rows_of_both, batch=BLOCK)
            self._jacobian, self._smoothed = np.hsplit(both, 2)
        self._signal = self.layout.inner(self._jacobian, self._smoothed)  # J C J'
        self._noise = self.noise.covariance(identity)
        # A move changes J in proportion. The sharper the data, the more that tells on the steps.
        sharpness = np.sqrt(1 + abs(np.trace(self.noise.precision(self._signal))))
        self.validity = groups.agree(min(3 / sharpness, 0.05))

    def misfit_action(self, block: Array) -> Array:
        return self.noise.precision(self.layout.inner(block, self._jacobian)) @ self._jacobian

    def solve(self, vector: Array, accuracy: float, stiffening: float) -> Array:
        try:
            factor = linalg.cho_factor(stiffening * self._noise + self._signal)
        except (linalg.LinAlgError, ValueError):
            raise SolveError(
                "Sigma is below the round-off of the model. Check its units, or raise it."
            ) from None
        weights = linalg.cho_solve(factor, self.layout.inner(self._smoothed, vector))
        return (self.prior.covariance(vector[None])[0] - weights @ self._smoothed) / stiffening

    def spectrum(self, stream: Stream) -> Spectrum:
        # If J C J' z = eigenvalue N z, then C J' z is an eigenvector with the same eigenvalue.
        values, vectors = linalg.eigh(self._signal, self._noise)
        values, vectors = values[::-1][: self.layout.size], vectors.T[::-1][: self.layout.size]
        above_round_off = values > 1e-15 * max(values[0], 1.0)
        values = values[above_round_off]
        weights = vectors[above_round_off] / np.sqrt(values)[:, None]
        return Spectrum(values, weights @ self._smoothed, weights @ self._jacobian)
