"""Gaussian laws: priors, noise and Laplace posteriors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.parallel.layout import Layout, Part, own_slice
from geobayes.parallel.streams import Stream


@dataclass(frozen=True)
class SparseForm:
    """A Gaussian's deviations as `root`^-1 e, where e has the covariance `mass`.

    The matrices are whole on every rank. For noise, `root` is triangular and `mass` diagonal.

    Attributes:
        shared: Pairs of a matrix and a Gaussian. Each adds that matrix times a deviation.
    """

    root: sparse.csr_array
    mass: sparse.csr_array
    shared: tuple[tuple[sparse.csr_array, Gaussian], ...] = ()

    @classmethod
    def whitened_by(cls, root: sparse.sparray) -> SparseForm:
        return cls(sparse.csr_array(root), sparse.eye_array(root.shape[0], format="csr"))


class Gaussian(ABC):
    """A Gaussian law with covariance C: a prior, a noise, or a Laplace posterior.

    Every method takes and gives this rank's share of vectors. A subclass sets `layout` and `mean`,
    and defines `covariance`, `precision`, `variance` and `deviations`.

    Attributes:
        layout: The parts of a vector, and this rank's share of them.
        mean: This rank's share of the mean.
        is_white: Whether C is known to be diagonal.
    """

    layout: Layout
    mean: Array
    is_white = False

    @abstractmethod
    def covariance(self, block: Array) -> Array:
        """Returns C times each row of `block`."""

    @abstractmethod
    def precision(self, block: Array) -> Array:
        """Returns the inverse of C times each row of `block`."""

    @abstractmethod
    def variance(self) -> Array:
        """Returns the diagonal of C."""

    @abstractmethod
    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        """As `draw`, less the mean."""

    def draw(self, stream: Stream, members: Sequence[int]) -> Array:
        """Returns a block of draws, a row for each number in `members`.

        The same `stream` and number give the same draw, on any number of ranks.
        """
        return self.mean + self.deviations(stream, members)

    def sd(self) -> Array:
        """Returns the standard deviation of each entry."""
        return np.sqrt(self.variance())

    def whiten(self, block: Array) -> Array:
        """Returns L^-1 times each row of `block`, where L L' = C and L is lower triangular.

        It takes whole vectors. Entry i of the result depends on no later entry, so a filter can
        whiten data as they come.
        """
        if self.is_white:
            return block / self.sd()
        root = linalg.cholesky(self.covariance(np.eye(self.layout.size)), lower=True)
        return linalg.solve_triangular(root, block.T, lower=True).T

    def sparse_form(self) -> SparseForm | None:
        """Returns C as sparse matrices, which the solver "sparse" needs; or None if it has none."""
        if self.is_white:
            return SparseForm.whitened_by(sparse.diags_array(1 / self.layout.gather(self.sd())))
        return None

    def scaled(self, factor: float) -> Gaussian:
        """Returns a Gaussian with the same mean, and `factor` times the covariance."""
        return self if factor == 1 else _Scaled(self, factor, self.mean)

    def centred_at(self, mean: Array) -> Gaussian:
        """Returns a Gaussian with the same covariance, and this rank's share of another `mean`."""
        return _Scaled(self, 1.0, mean)


class Diagonal(Gaussian):
    """A Gaussian of independent values: white noise, or the prior of a few single parameters.

    Args:
        mean: The whole vector of means, or one number for all.
        sd: Likewise the standard deviations, above zero and in the unit of the mean.
        name: Of the layout's one part. For a prior, the name of the model's parameter.
        comm: The ranks that share a vector: `groups.comm` for a prior, and the default for noise.
    """

    is_white = True

    def __init__(
        self,
        mean: ArrayLike,
        sd: ArrayLike,
        *,
        name: str = "data",
        comm: MPI.Intracomm = MPI.COMM_SELF,
    ) -> None:
        means, sds = np.broadcast_arrays(np.atleast_1d(mean).astype(float), np.asarray(sd, float))
        if not (np.isfinite(means).all() and np.isfinite(sds).all() and (sds > 0).all()):
            raise InputError(f"{name}: every mean must be finite, and every sd above zero.")
        self.layout = Layout([Part(name, len(means))], comm)
        self.mean = self.layout.local(means)
        self._sd = self.layout.local(sds)

    def covariance(self, block: Array) -> Array:
        return block * self._sd**2

    def precision(self, block: Array) -> Array:
        return block / self._sd**2

    def variance(self) -> Array:
        return self._sd**2

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return self._sd * stream.normal(members, own_slice(self.layout.size, self.layout.comm))


class Dense(Gaussian):
    """A Gaussian with a full covariance matrix, for few values. Every rank keeps all of it.

    Args:
        mean: The whole vector of means, or one number for all.
        covariance: A symmetric, positive definite matrix, in the square of the mean's unit.
        name: Of the layout's one part. For a prior, the name of the model's parameter.
        comm: The ranks that share a vector: `groups.comm` for a prior, and the default for noise.
    """

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        name: str = "data",
        comm: MPI.Intracomm = MPI.COMM_SELF,
    ) -> None:
        self._matrix = np.array(covariance, dtype=float)
        try:
            self._root = linalg.cholesky(self._matrix, lower=True)
        except (linalg.LinAlgError, ValueError):
            raise InputError(f"{name}: the covariance must be positive definite.") from None
        sd = np.sqrt(np.diag(self._matrix))
        if (np.abs(self._matrix - self._matrix.T) > 1e-8 * np.outer(sd, sd)).any():
            raise InputError(f"{name}: the covariance must be symmetric.")
        self.layout = Layout([Part(name, len(sd))], comm)
        self.mean = self.layout.local(np.broadcast_to(np.asarray(mean, float), len(sd)))

    def covariance(self, block: Array) -> Array:
        return self.layout.local(self.layout.inner(block, self.layout.local(self._matrix)))

    def precision(self, block: Array) -> Array:
        whole = self.layout.gather(block)
        return self.layout.local(linalg.cho_solve((self._root, True), whole.T).T)

    def variance(self) -> Array:
        return self.layout.local(np.diag(self._matrix))

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        white = stream.normal(members, slice(0, self.layout.size))
        return white @ self.layout.local(self._root.T)


class Independent(Gaussian):
    """Independent Gaussians side by side, such as the priors of several parameters.

    Args:
        factors: The Gaussians, in the order of the model's parameters. They share a communicator,
            and each of their parts has its own name.
    """

    def __init__(self, *factors: Gaussian) -> None:
        comm = factors[0].layout.comm
        if any(factor.layout.comm.size != comm.size for factor in factors):
            raise ValueError("Build all factors on one communicator: pass comm=groups.comm.")
        self.factors = factors
        self.layout = Layout([part for factor in factors for part in factor.layout.parts], comm)
        self.mean = np.concatenate([factor.mean for factor in factors])

    def _pieces(self, block: Array) -> list[tuple[Gaussian, Array]]:
        cuts = np.cumsum([factor.layout.local_size for factor in self.factors[:-1]], dtype=int)
        return list(zip(self.factors, np.split(block, cuts, axis=-1), strict=True))

    def covariance(self, block: Array) -> Array:
        return np.hstack([factor.covariance(piece) for factor, piece in self._pieces(block)])

    def precision(self, block: Array) -> Array:
        return np.hstack([factor.precision(piece) for factor, piece in self._pieces(block)])

    def variance(self) -> Array:
        return np.hstack([factor.variance() for factor in self.factors])

    def sparse_form(self) -> SparseForm | None:
        forms = [form for f in self.factors if (form := f.sparse_form()) and not form.shared]
        if len(forms) < len(self.factors):
            return None
        roots, masses = [form.root for form in forms], [form.mass for form in forms]
        return SparseForm(sparse.block_diag(roots, "csr"), sparse.block_diag(masses, "csr"))

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return np.hstack(
            [f.deviations(stream.child(f.layout.parts[0].name), members) for f in self.factors]
        )


def factors_of(law: Gaussian) -> dict[str, Gaussian]:
    """The independent factors of a prior, by the name of their first part."""
    factors = law.factors if isinstance(law, Independent) else (law,)
    return {factor.layout.parts[0].name: factor for factor in factors}


def with_factors(law: Gaussian, others: Sequence[Gaussian]) -> Gaussian:
    """`law`, with `others` in place of its factors of the same names."""
    if not others:
        return law
    factors = factors_of(law) | {other.layout.parts[0].name: other for other in others}
    return Independent(*factors.values()) if isinstance(law, Independent) else others[0]


class LowRankUpdate(Gaussian):
    """`base`, with its variance along each of a few directions multiplied by a ratio.

    With B the base covariance, C = B + V' diag(ratios - 1) V. The rows of V, `directions`, are
    orthonormal in the inverse of B, and `duals` holds that inverse times each of them. Data shrink
    a prior in this way, and model error widens the noise.
    """

    def __init__(
        self, base: Gaussian, mean: Array, directions: Array, duals: Array, ratios: Array
    ) -> None:
        self.layout = base.layout
        self.mean = mean
        self._base = base
        self.directions = directions
        self.duals = duals
        self._ratios = ratios

    def covariance(self, block: Array) -> Array:
        along = self.layout.inner(block, self.directions)
        return self._base.covariance(block) + (along * (self._ratios - 1)) @ self.directions

    def precision(self, block: Array) -> Array:
        along = self.layout.inner(block, self.duals)
        return self._base.precision(block) + (along * (1 / self._ratios - 1)) @ self.duals

    def variance(self) -> Array:
        base = self._base.variance()
        # No value can shrink by more than the smallest ratio, though round-off may say so.
        floor = base * self._ratios.min(initial=1.0)
        return np.maximum(base + (self._ratios - 1) @ self.directions**2, floor)

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        draws = self._base.deviations(stream, members)
        along = self.layout.inner(draws, self.duals)
        return draws + (along * (np.sqrt(self._ratios) - 1)) @ self.directions

    def sparse_form(self) -> SparseForm | None:
        form = self._base.sparse_form()
        if form is None or len(self._ratios) == 0:
            return form
        if (self._ratios < 1).any():
            return None
        patterns = self.layout.gather(self.directions).T * np.sqrt(self._ratios - 1)
        weights = Diagonal(np.zeros(len(self._ratios)), 1.0)
        return replace(form, shared=(*form.shared, (sparse.csr_array(patterns), weights)))

    def partway(self, power: float) -> LowRankUpdate:
        """If this law is `base` times a Gaussian likelihood: `base` times that to this power."""
        ratios = 1 / (1 + power * (1 / self._ratios - 1))
        shift = power * (self.mean - self._base.mean)
        along = self.layout.inner(shift, self.duals)
        mean = self._base.mean + shift + (along * (ratios / self._ratios - 1)) @ self.directions
        return LowRankUpdate(self._base, mean, self.directions, self.duals, ratios)

    def whiten(self, block: Array) -> Array:
        """A Kalman filter on the weights of the directions, so that no dense C is formed."""
        white = self._base.whiten(block)
        directions = self._base.whiten(self.directions)
        weights = np.zeros((len(block), len(directions)))
        spread = np.diag(self._ratios - 1)
        for first in range(0, self.layout.size, 256):
            chunk = slice(first, first + 256)
            seen = directions[:, chunk]
            root = linalg.cholesky(np.eye(seen.shape[1]) + seen.T @ spread @ seen, lower=True)
            innovation = white[:, chunk] - weights @ seen
            white[:, chunk] = linalg.solve_triangular(root, innovation.T, lower=True).T
            gain = linalg.solve_triangular(root, seen.T @ spread, lower=True)
            weights, spread = weights + white[:, chunk] @ gain, spread - gain.T @ gain
        return white


class _Scaled(Gaussian):
    def __init__(self, base: Gaussian, factor: float, mean: Array) -> None:
        self.layout = base.layout
        self.mean = mean
        self._base = base
        self._factor = factor
        self.is_white = base.is_white

    def whiten(self, block: Array) -> Array:
        return self._base.whiten(block) / np.sqrt(self._factor)

    def covariance(self, block: Array) -> Array:
        return self._base.covariance(block) * self._factor

    def precision(self, block: Array) -> Array:
        return self._base.precision(block) / self._factor

    def variance(self) -> Array:
        return self._base.variance() * self._factor

    def sparse_form(self) -> SparseForm | None:
        if (form := self._base.sparse_form()) is None:
            return None
        shared = tuple((matrix, law.scaled(self._factor)) for matrix, law in form.shared)
        return SparseForm(form.root, form.mass * self._factor, shared)

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return self._base.deviations(stream, members) * np.sqrt(self._factor)
