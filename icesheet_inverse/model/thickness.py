"""Thickness as a parameter: each column's is its given one, times exp(parameter).

Grounded ice keeps its surface, so its bed moves. Floating ice stays afloat. The margin, the
grounding line and the effective pressure stay as the given thickness has them.
"""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes import Layout, Linearization, Model
from geobayes.arrays import Array
from geobayes.model import SparseJacobian
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.reading import Parts, Reading, Slopes

LOG_THICKNESS_CHANGE = "log_thickness_change"  # the name of the parameter


def thickened(ice: IceBody, log_factors: ArrayLike) -> IceBody:
    """The ice that the parameter implies. That is one number, or one for each node of the bed."""
    at_nodes = np.broadcast_to(log_factors, ice.bed.size)
    return ice.thinned(-ice.thickness * np.expm1(at_nodes[ice.bed.node_of_vertex]))


def thickening(ice: IceBody, size: int) -> sparse.csr_array:
    """From `size` relative changes of the thickness to each column's change, in m."""
    return sparse.diags_array(ice.thickness) @ selection(ice.bed.node_of_vertex % size, size)


class LinearInThickness:
    """Some values: those `given`, plus a `matrix` times the change of each column's thickness."""

    def __init__(self, ice: IceBody, layout: Layout, given: Array, matrix: sparse.sparray) -> None:
        size = next(part.size for part in layout.parts if part.name == LOG_THICKNESS_CHANGE)
        self._given, self._matrix = given, matrix @ thickening(ice, size)

    def __call__(self, parts: Parts) -> Array:
        return self._given + (self._matrix @ np.expm1(parts[LOG_THICKNESS_CHANGE]).T).T

    def slope(self, parts: Parts) -> sparse.csr_array:
        """By the parameter."""
        return self._matrix @ sparse.diags_array(np.exp(parts[LOG_THICKNESS_CHANGE]))


class ScaledByThickness(Reading):
    """`sums` @ (`factors` * the inner outputs)."""

    def __init__(self, inner: Model, factors: LinearInThickness, sums: sparse.csr_array) -> None:
        super().__init__(inner, sums.shape[0], uses_parameters=True)
        self._factors, self._sums = factors, sums

    def _apply(self, values: Array, parts: Parts) -> Array:
        return (self._sums @ (self._factors(parts) * values).T).T

    def _slopes(self, values: Array, parts: Parts) -> Slopes:
        by_values = self._sums @ sparse.diags_array(self._factors(parts))
        by_thickness = self._sums @ sparse.diags_array(values) @ self._factors.slope(parts)
        return by_values, {LOG_THICKNESS_CHANGE: by_thickness}


class OfLogThickness(Model):
    """The model of the parameter, from one that takes the relative change, exp(parameter) - 1.

    The exponential is taken at the nodes, so that the thickness stays linear between them.
    """

    def __init__(self, inner: Model) -> None:
        self._inner, self.layout, self.data_size = inner, inner.layout, inner.data_size
        self.is_sparse, self._own = inner.is_sparse, inner.layout.columns[LOG_THICKNESS_CHANGE]

    def predict(self, parameters: Array) -> Array:
        return self._inner.predict(self._relative(parameters))

    def linearize(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize(self._relative(parameters)), parameters)

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize_roughly(self._relative(parameters)), parameters)

    def _relative(self, parameters: Array) -> Array:
        relative = parameters.copy()
        relative[self._own] = np.expm1(parameters[self._own])
        return relative

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        slopes = np.ones(len(parameters))
        slopes[self._own] = np.exp(parameters[self._own])

        def matrices() -> SparseJacobian:
            assert inner.matrices is not None
            return inner.matrices().after(sparse.diags_array(self.layout.gather(slopes)))

        return dataclasses.replace(
            inner,
            jvp=lambda block: inner.jvp(block * slopes),
            vjp=lambda block: inner.vjp(block) * slopes,
            matrices=matrices if inner.matrices else None,
        )
