"""Models that show a part of another: some of its outputs, or some of its parameters."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from geobayes.arrays import Array
from geobayes.model import Linearization, Model, SparseJacobian
from geobayes.parallel.layout import Layout
from geobayes.parallel.prolongation import selection


def resized(block: Array, size: int) -> Array:
    """Cut short along its last axis, or followed by zeros."""
    padding = [(0, 0)] * (block.ndim - 1) + [(0, max(size - block.shape[-1], 0))]
    return np.pad(block[..., :size], padding)


class PartialModel(Model):
    """A model as a function of some of its parameters, with its first outputs alone.

    Args:
        model: The whole one.
        data_size: How many outputs. Any past the model's own are zero.
        layout: The parts that vary. By default, all.
        point: The model's parameters, whose other parts are held.
    """

    def __init__(
        self,
        model: Model,
        data_size: int,
        layout: Layout | None = None,
        point: Array | None = None,
    ) -> None:
        self._model, self.data_size, self.layout = model, data_size, layout or model.layout
        self._point = np.zeros(model.layout.local_size) if point is None else point
        self.has_adjoint, self.members_at_once = model.has_adjoint, model.members_at_once
        self.is_sparse = model.is_sparse
        if model.data_places is not None:
            self.data_places = model.data_places[:data_size]

    def whole(self, block: Array, held: Array | float | None = None) -> Array:
        """The model's parameters, with the other parts as in `held`: by default, the point."""
        whole = np.zeros((*block.shape[:-1], len(self._point)))
        whole += self._point if held is None else held
        for name, values in self.layout.split(block).items():
            whole[..., self._model.layout.columns[name]] = values
        return whole

    def own(self, whole: Array) -> Array:
        """The parts that vary."""
        return self.layout.join(self._model.layout.split(whole))

    def __call__(self, block: Array) -> Array:
        return resized(self._model(self.whole(block)), self.data_size)

    def predict(self, parameters: Array) -> Array:
        return resized(self._model.predict(self.whole(parameters)), self.data_size)

    def linearize(self, parameters: Array) -> Linearization:
        return self.chained(self._model.linearize(self.whole(parameters)))

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self.chained(self._model.linearize_roughly(self.whole(parameters)))

    def chained(self, inner: Linearization) -> Linearization:
        """From the whole model's linearisation."""

        def matrices() -> SparseJacobian:
            assert inner.matrices is not None
            whole = self._model.layout
            starts = np.cumsum([0, *(part.size for part in whole.parts)])
            first = dict(zip(whole.columns, starts, strict=False))
            own = np.concatenate([first[p.name] + np.arange(p.size) for p in self.layout.parts])
            outputs = sparse.eye_array(self.data_size, self._model.data_size, format="csr")
            return inner.matrices().then(outputs).after(selection(own, whole.size).T.tocsr())

        return replace(
            inner,
            value=resized(inner.value, self.data_size),
            jvp=lambda block: resized(inner.jvp(self.whole(block, 0.0)), self.data_size),
            vjp=lambda block: self.own(inner.vjp(resized(block, self._model.data_size))),
            matrices=matrices if inner.matrices else None,
            simplified=inner.simplified and self.chained(inner.simplified),
        )
