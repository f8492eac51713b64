"""A Model that is a function of another's outputs, with its chain rule as sparse matrices."""

from abc import abstractmethod

import numpy as np
from scipy import sparse

from geobayes import Linearization, Model
from geobayes.arrays import Array
from geobayes.model import SparseJacobian
from geobayes.parallel.layout import sum_over

type Parts = dict[str, Array]  # of the parameters, by name, whole on every rank
type Slopes = tuple[sparse.sparray, dict[str, sparse.sparray]]


class Reading(Model):
    """Subclasses give the function and its derivatives. It may also depend on the parameters."""

    def __init__(self, inner: Model, data_size: int, *, uses_parameters: bool = False) -> None:
        self._inner, self.layout, self.data_size = inner, inner.layout, data_size
        self.is_sparse, self._uses_parameters = inner.is_sparse, uses_parameters

    @abstractmethod
    def _apply(self, values: Array, parts: Parts) -> Array:
        """From a block of the inner outputs, which it may overwrite, to a block of its own."""

    @abstractmethod
    def _slopes(self, values: Array, parts: Parts) -> Slopes:
        """At one point: the derivative by the inner outputs, and by each part that it uses."""

    def __call__(self, block: Array) -> Array:
        return self._apply(self._inner(block), self._parts(block))

    def predict(self, parameters: Array) -> Array:
        return self(parameters[None])[0]

    def linearize(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize(parameters), parameters)

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize_roughly(parameters), parameters)

    def _parts(self, block: Array) -> Parts:
        return self.layout.whole_parts(block) if self._uses_parameters else {}

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        layout = self.layout
        value = self._apply(inner.value[None].copy(), self._parts(parameters[None]))[0]
        matrix, by_part = self._slopes(inner.value, self._parts(parameters))
        direct = own = None
        if by_part:
            blocks = [by_part.get(p.name, (self.data_size, p.size)) for p in layout.parts]
            direct = sparse.hstack([sparse.csr_array(block) for block in blocks], "csr")
            own = direct[:, layout.local(np.arange(layout.size, dtype=float)).astype(int)]

        def jvp(block: Array) -> Array:
            changes = (matrix @ inner.jvp(block).T).T
            return changes if own is None else changes + sum_over(layout.comm, (own @ block.T).T)

        def vjp(block: Array) -> Array:
            pulled = inner.vjp(block @ matrix)
            return pulled if own is None else pulled + block @ own

        def matrices() -> SparseJacobian:
            assert inner.matrices is not None
            return inner.matrices().then(matrix, direct)

        return Linearization(value, jvp, vjp, inner.is_rough, matrices if inner.matrices else None)
