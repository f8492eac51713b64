"""The Gauss-Newton Hessian for many data, known only by its action on vectors."""

import itertools

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.inference.data_space import DataSpaceHessian
from geobayes.inference.hessian import BLOCK, LowRankHessian, Spectrum
from geobayes.model import Linearization
from geobayes.parallel.streams import Stream

MAX_CG_STEPS = 500  # bounds the memory, since every residual is kept
PROBES = 32  # in each round of the eigensolver, solved as one block
# The spectrum is complete when what it leaves out has a Frobenius norm below this. That bounds the
# relative error of any variance. A node's is spread over many directions, and errs far less.
NEGLIGIBLE_EIGENVALUE = 1e-3
# A direction costs four solves. Once they have cost this share of one for each datum, an adjoint
# for each datum is cheaper; if there are at most so many data, and entries of the Jacobian.
GIVE_UP, MAX_DATA, MAX_ENTRIES = 0.5, 3000, 2e7  # 160 MB


class MatrixFreeHessian(LowRankHessian):
    """Newton-CG steps and a randomised low-rank spectrum. The steps form no matrix.

    The approach is that of Bui-Thanh et al. (2013), with the adaptive range finder of Halko et al.
    (2011) in place of a stated number of eigenvalues.
    """

    def _prepare(self, linearization: Linearization, data_basis: Array | None) -> None:
        self._linearization = linearization

    def misfit_action(self, block: Array) -> Array:
        return self._linearization.vjp(self.noise.precision(self._linearization.jvp(block)))

    def solve(self, vector: Array, accuracy: float, damping: float) -> Array:
        """Conjugate gradients, preconditioned by the prior, so the count ignores the mesh size."""
        dot = self.layout.dot
        solution, search, search_dual = np.zeros((3, len(vector)))
        residual, previous_norm = vector, np.inf
        residuals, smoothed_residuals = np.empty((2, MAX_CG_STEPS, len(vector)))
        for step in range(min(MAX_CG_STEPS, self.layout.size)):
            # Round-off would bring back directions already searched, and multiply the count.
            overlap = self.layout.inner(smoothed_residuals[:step], residual)
            residual = residual - overlap @ residuals[:step]
            smoothed = self.prior.covariance(residual[None])[0]
            norm = dot(residual, smoothed)
            # As H >= C^-1, `norm` bounds the error in the norm of H.
            if norm <= accuracy**2 * damping * dot(solution, vector) or norm <= 0:
                break
            residuals[step], smoothed_residuals[step] = np.array([residual, smoothed]) / norm**0.5
            search = smoothed + norm / previous_norm * search
            search_dual = residual + norm / previous_norm * search_dual  # C^-1 search
            h_search = self.misfit_action(search[None])[0] + damping * search_dual
            length = norm / dot(search, h_search)
            solution = solution + length * search
            residual, previous_norm = residual - length * h_search, norm
        return solution

    def spectrum(self, stream: Stream) -> Spectrum:
        """Grows a basis from the images of prior draws, until new ones add nothing to it."""
        basis, duals = np.empty((2, 0, self.layout.local_size))
        count = self.noise.layout.size
        most = min(self.layout.size, count)
        fits = count <= MAX_DATA and count * self.layout.size <= MAX_ENTRIES
        for first in itertools.count(0, PROBES):
            probes = self.prior.deviations(stream, range(first, first + PROBES))
            probes -= self.layout.inner(probes, duals) @ basis
            images = self._shared_action(probes)
            new, new_duals, left_out = self._new_directions(images, basis, duals, most - len(basis))
            basis = np.vstack([basis, new])
            duals = np.vstack([duals, new_duals])
            if left_out < NEGLIGIBLE_EIGENVALUE or len(basis) == most:
                break
            if fits and 4 * len(basis) > GIVE_UP * count:
                dense = DataSpaceHessian(self.posterior, self._linearization, self.groups)
                return _without_tail(dense.spectrum(stream))
        if len(basis) == 0:
            return Spectrum(np.empty(0), basis, duals)
        values, vectors = linalg.eigh(self.layout.inner(basis, self._shared_action(basis)))
        values, vectors = values[::-1], vectors.T[::-1]
        vectors = vectors[values > 0]
        return Spectrum(values[values > 0], vectors @ basis, vectors @ duals)

    def _shared_action(self, block: Array) -> Array:
        return self.groups.deal(len(block), lambda i: self.misfit_action(block[i]), batch=BLOCK)

    def _new_directions(
        self, images: Array, basis: Array, duals: Array, room: int
    ) -> tuple[Array, Array, float]:
        """What C times `images` adds to the basis, orthonormal in C^-1; its duals; and its size."""
        sizes = []
        for smallest in (1e-16, 0.25):  # the second pass repairs the round-off of the first
            images = images - self.layout.inner(images, basis) @ duals
            smoothed = self.prior.covariance(images)
            values, vectors = linalg.eigh(self.layout.inner(images, smoothed))
            sizes.append(np.sqrt(abs(values.mean())))
            count = np.sum(values > max(smallest, 1e-10 * values[-1]))
            count = self.groups.agree(min(count, room))
            if count == 0:
                return images[:0], images[:0], 0.0
            weights = (vectors[:, -count:] / np.sqrt(values[-count:])).T
            smoothed, images = weights @ smoothed, weights @ images
        return self.groups.agree((smoothed, images, sizes[0]))


def _without_tail(whole: Spectrum) -> Spectrum:
    kept = np.cumsum(whole.eigenvalues[::-1] ** 2)[::-1] > NEGLIGIBLE_EIGENVALUE**2
    return Spectrum(whole.eigenvalues[kept], whole.directions[kept], whole.duals[kept])
