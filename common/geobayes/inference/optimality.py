"""The Gauss-Newton Hessian from the sparse optimality system, at a cost that ignores the data.

Let the Jacobian be J = B A^-1 F + D, and the prior's precision R' M^-1 R. Errors that readings
share, such as a discrepancy, count as further parameters. With G = W [B, D], where W whitens the
rest of the noise, H^-1 is the parameters' block of the inverse of

    | G'G   Z' |          | A  -F |          | 0  0 |
    | Z    -S  |     Z =  | 0   R |     S =  | 0  M |

Its unknowns are the state, the parameters, and a multiplier for each of those. Readings are local,
so G'G has no more entries for a million of them than for one in each cell.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian
from geobayes.inference.error_fields import factor
from geobayes.inference.hessian import Hessian
from geobayes.model import Linearization, SparseJacobian, SymmetricFactor
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

# Each dense pattern of the noise adds a row to every block of the factor.
MAX_PATTERNS = 200
MAX_CG_STEPS = 15
PROBES = 16  # draws that count the features which the data determine


def is_sparse(posterior: Posterior) -> bool:
    """Whether its model, its prior and its noise all have the form that this system needs."""
    if not posterior.model.is_sparse:
        return False
    prior, noise = posterior.prior.sparse_form(), posterior.noise.sparse_form()
    if prior is None or prior.shared or noise is None:
        return False
    parts = [part for _, law in noise.shared for part in law.layout.parts]
    return sum(part.size for part in parts if part.coordinates is None) <= MAX_PATTERNS


class OptimalitySystem:
    """The matrix above, factored. `prior` and `noise` must have a `sparse_form`."""

    def __init__(self, jacobian: SparseJacobian, prior: Gaussian, noise: Gaussian) -> None:
        of_noise = noise.sparse_form()
        assert of_noise is not None
        laws = [prior, *(law for _, law in of_noise.shared)]
        forms = [form for law in laws if (form := law.sparse_form())]
        self._layout, self._operator = prior.layout, jacobian.operator
        self._whitener = sparse.diags_array(of_noise.mass.diagonal() ** -0.5) @ of_noise.root
        self._roots = sparse.block_diag([form.root for form in forms], "csr")

        loadings = (loading for loading, _ in of_noise.shared)
        readings = self._whitener @ sparse.hstack([jacobian.readings, jacobian.direct, *loadings])
        states, others = jacobian.operator.shape[0], self._roots.shape[0]
        forcing = jacobian.forcing @ sparse.eye_array(prior.layout.size, others)
        links = sparse.block_array([[jacobian.operator, -forcing], [None, self._roots]])
        masses = sparse.block_diag([sparse.csr_array((states, states)), *(f.mass for f in forms)])
        matrix = sparse.block_array(
            [[readings.T @ readings, links.T], [links, -masses]], format="csr"
        )

        # Each parameter in units of its sd, and each unknown of the state in those of its change.
        sds = np.concatenate([law.layout.gather(law.sd()) for law in laws])
        stiffness = np.abs(jacobian.operator.diagonal())
        changes = abs(forcing) @ sds / stiffness
        changes = np.maximum(changes, 1e-3 * changes.mean() or 1.0)
        self._scale = np.concatenate(
            [changes, sds, 1 / (stiffness * changes), 1 / (np.abs(self._roots.diagonal()) * sds)]
        )
        self._own = slice(states, states + prior.layout.size)
        self._matrix = sparse.diags_array(self._scale) @ matrix @ sparse.diags_array(self._scale)
        axes = jacobian.places.shape[1]
        places = np.vstack([jacobian.places, *(law.layout.whole_places(axes) for law in laws)])
        self._factor: SymmetricFactor = jacobian.factorise(self._matrix, np.vstack([places] * 2))

    def solve(self, block: Array) -> Array:
        """H^-1 times each row."""
        loads, scale = np.zeros((len(block), len(self._scale))), self._scale[self._own]
        loads[:, self._own] = scale * self._layout.gather(block)
        return self._layout.local(scale * self._factor.solve(loads)[:, self._own])

    def variance(self) -> Array:
        """The diagonal of H^-1."""
        return self._layout.local((self._scale**2 * self._factor.inverse_diagonal())[self._own])

    @cached_property
    def log_volume(self) -> float:
        """ln det(N + J C J'), plus twice `log_stiffness`, which no prior or noise changes."""
        of_system = self._factor.log_determinant() - 2 * np.log(self._scale).sum()
        of_laws = _log_determinant(self._roots) + np.log(np.abs(self._whitener.diagonal())).sum()
        return float(of_system - 2 * of_laws)

    @property
    def log_stiffness(self) -> float:
        """ln det A."""
        return _log_determinant(self._operator)


def _log_determinant(matrix: sparse.csr_array) -> float:
    """Of its absolute value."""
    return float(np.log(np.abs(factor(matrix).U.diagonal())).sum())


class SparseHessian(Hessian):
    """Conjugate gradients, with the optimality system as preconditioner.

    One step solves the plain problem. Further ones mend the factor's round-off, a damping, or the
    gap between a Jacobian and the `simplified` one that stands in for it.
    """

    reuse_radius, polishes = 0.02, False
    step_errors = 0.25, 0.25  # with large residuals, Gauss-Newton is no better itself
    secant_reach = 5.0  # further out, a few nodes that are far from linear would spoil the rest

    def _prepare(self, linearization: Linearization, data_basis: Array | None) -> None:
        self.linearization = linearization

    @cached_property
    def system(self) -> OptimalitySystem:
        matrices = (self.linearization.simplified or self.linearization).matrices
        assert matrices is not None
        return OptimalitySystem(matrices(), self.prior, self.noise)

    def release(self) -> None:
        """Frees the factor. It is made again if it is needed."""
        vars(self).pop("system", None)

    def misfit_action(self, block: Array) -> Array:
        return self.linearization.vjp(self.noise.precision(self.linearization.jvp(block)))

    def solve(self, vector: Array, accuracy: float, damping: float) -> Array:
        dot, (solution, search) = self.layout.dot, np.zeros((2, len(vector)))
        residual, previous_norm = vector, np.inf
        for count in range(1, MAX_CG_STEPS + 1):
            (smoothed,) = self.system.solve(residual[None])
            norm = dot(residual, smoothed)
            if norm <= accuracy**2 * damping * dot(solution, vector):
                break
            search = smoothed + norm / previous_norm * search
            (h_search,) = self.misfit_action(search[None])
            h_search += damping * self.prior.precision(search[None])[0]
            length = norm / dot(search, h_search)
            solution = solution + length * search
            residual, previous_norm = residual - length * h_search, norm
            # Nash and Sofer's rule: as many steps again would gain little.
            if count * length * norm < 2 * accuracy * dot(solution, vector):
                break
        return solution

    def simplified(self) -> SparseHessian:
        """The Hessian that the factor is exact for."""
        return self.of(self.linearization.simplified or self.linearization)

    def of(self, linearization: Linearization) -> SparseHessian:
        """That of a like Jacobian, with this one's factor."""
        other = copy.copy(self)
        other.linearization, other.system = linearization, self.system
        return other

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        """Draws with covariance H^-1: how the MAP moves with new noise and a new prior mean."""
        of_data = self.noise.precision(self.noise.deviations(stream.child("data"), members))
        of_prior = self.prior.precision(self.prior.deviations(stream, members))
        return self.system.solve(self.linearization.vjp(of_data) + of_prior)

    @cached_property
    def resolved(self) -> float:
        """The trace of H^-1 J' N^-1 J, from a few draws."""
        changes = self.linearization.jvp(self.deviations(Stream(0), range(PROBES)))
        return self.groups.agree(float((changes * self.noise.precision(changes)).sum() / PROBES))

    def innovations(self, block: Array) -> Array:
        """(N + J C J')^-1 times each row of data."""
        inner = self.linearization
        fitted = inner.jvp(self.system.solve(inner.vjp(self.noise.precision(block))))
        return self.noise.precision(block - fitted)


class SparseLaw(Gaussian):
    """The Gaussian with this `mean`, whose precision is a `hessian`."""

    def __init__(self, mean: Array, hessian: SparseHessian) -> None:
        self.layout, self.mean, self.hessian = hessian.layout, mean, hessian

    def covariance(self, block: Array) -> Array:
        return self.hessian.system.solve(block)

    def precision(self, block: Array) -> Array:
        return self.hessian.misfit_action(block) + self.hessian.prior.precision(block)

    def variance(self) -> Array:
        return self._variance

    @cached_property
    def _variance(self) -> Array:
        return self.hessian.system.variance()

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return self.hessian.deviations(stream, members)
