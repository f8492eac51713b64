"""A Model maps parameters to predicted data, a block at a time.

Parameters are cut over a group's ranks as `layout` says. Data are whole on every rank.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.parallel.layout import Layout

# For `tabulated`. A sweep through time costs as much as this many more rows in it would.
_ROWS_OF_A_SWEEP, _TABULATED_AT_ONCE, _MAX_TABLE_ENTRIES = 32, 64, 1e7


class SymmetricFactor(Protocol):
    """A factored symmetric matrix. Its vectors are whole on every rank."""

    def solve(self, block: Array) -> Array:
        """The inverse times each row."""

    def log_determinant(self) -> float:
        """Of the determinant's absolute value."""

    def inverse_diagonal(self) -> Array: ...


@dataclass(frozen=True)
class SparseJacobian:
    """J = `readings` `operator`^-1 `forcing` + `direct`, whole on every rank.

    Columns of parameters are in the order of a whole vector.

    Attributes:
        operator: The derivative of the equations by their unknowns, the state.
        forcing: Minus their derivative by the parameters.
        readings: The derivative of the data by the state.
        direct: That of the data by the parameters, with the state held.
        places: A row of coordinates for each unknown of the state, as for the parts of a layout.
        factorise: Factors a symmetric matrix, given it and the place of each of its unknowns.
    """

    operator: sparse.csr_array
    forcing: sparse.csr_array
    readings: sparse.csr_array
    direct: sparse.csr_array
    places: Array
    factorise: Callable[[sparse.csr_array, Array], SymmetricFactor]

    def then(self, matrix: sparse.sparray, direct: sparse.sparray | None = None) -> SparseJacobian:
        """Returns `matrix` J + `direct`."""
        whole = matrix @ self.direct if direct is None else matrix @ self.direct + direct
        return replace(
            self, readings=sparse.csr_array(matrix @ self.readings), direct=sparse.csr_array(whole)
        )

    def after(self, matrix: sparse.sparray) -> SparseJacobian:
        """Returns J `matrix`."""
        return replace(self, forcing=self.forcing @ matrix, direct=self.direct @ matrix)


@dataclass(frozen=True)
class Linearization:
    """A model's value and Jacobian J at one point. Later calls of the model never change it.

    Attributes:
        value: The predicted data at that point.
        jvp: The Jacobian-vector product: from a block of changes of the parameters, to the block of
            changes of the data that they cause.
        vjp: The transpose of `jvp`, or adjoint: from a block of weights on the data, to a block of
            gradients in the parameters.
        is_rough: Whether it came from an early stop in `Model.linearize_roughly`.
        matrices: Makes J as a `SparseJacobian`, if the model `is_sparse`. All ranks of a group
            call it together.
        simplified: A cheaper linearisation that is near this one. Its `matrices` stand in for
            this one's.
    """

    value: Array
    jvp: Callable[[Array], Array]
    vjp: Callable[[Array], Array]
    is_rough: bool = False
    matrices: Callable[[], SparseJacobian] | None = None
    simplified: Linearization | None = None


class Model(ABC):
    """The forward map F, from parameters to predicted data.

    A subclass sets `layout` and `data_size`, and defines `predict` and `linearize`. Both raise
    SolveError where the model has no solution. `check_model` tests a subclass.

    Attributes:
        layout: The parts of a parameter vector, and this rank's share of them.
        data_size: The number of data.
        data_places: A row of coordinates for each datum, in the unit of the parts' coordinates.
            Only localisation needs it. NaN is for a datum that bears on all places, such as a
            river's flow.
        has_adjoint: False if `linearize` costs a solve for each parameter.
        is_sparse: Whether it is steady, on a line or a plane mesh, and its linearisations have
            `matrices`. The cost of `laplace` then need not grow with the data.
        members_at_once: How many members an ensemble passes in one block. Raise it for a cheap
            model.
    """

    layout: Layout
    data_size: int
    data_places: Array | None = None
    has_adjoint = True
    is_sparse = False
    members_at_once = 4

    def __call__(self, block: Array) -> Array:
        """Returns a row of data for each row of parameters in `block`."""
        return np.array([self.predict(row) for row in block]).reshape(len(block), self.data_size)

    @abstractmethod
    def predict(self, parameters: Array) -> Array:
        """Returns the data for one vector of `parameters`."""

    @abstractmethod
    def linearize(self, parameters: Array) -> Linearization:
        """Returns the `Linearization` at one vector of `parameters`."""

    def linearize_roughly(self, parameters: Array) -> Linearization:
        """As `linearize`, for a search that is far from its end.

        A model that iterates may stop at five digits here, and then sets `is_rough` on the result.
        """
        return self.linearize(parameters)


class FunctionModel(Model):
    """A Model from a Python function. Every rank evaluates it on the whole parameter vector.

    Args:
        function: From a whole parameter vector to a vector of data. A value that is not finite
            counts as a failed solve.
        layout: Of the parameters; usually the prior's.
        data_size: The length of the function's result.
        jacobian: From a whole parameter vector to a matrix with a row for each datum and a column
            for each parameter. By default, central differences, at two calls a parameter.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        layout: Layout,
        data_size: int,
        jacobian: Callable[[Array], Array] | None = None,
    ) -> None:
        self.layout = layout
        self.data_size = data_size
        self._function = function
        self.has_adjoint = jacobian is not None
        self._jacobian = jacobian or self._central_differences

    def predict(self, parameters: Array) -> Array:
        value = np.array(self._function(self.layout.gather(parameters)), dtype=float)
        if value.shape != (self.data_size,):
            raise ValueError(f"The function gave shape {value.shape}, not ({self.data_size},).")
        if not np.isfinite(value).all():
            raise SolveError("The model's function gave a value that is not finite.")
        return value

    def linearize(self, parameters: Array) -> Linearization:
        value = self.predict(parameters)
        rows = self.layout.local(np.asarray(self._jacobian(self.layout.gather(parameters))))
        return Linearization(
            value, jvp=lambda block: self.layout.inner(block, rows), vjp=lambda block: block @ rows
        )

    def _central_differences(self, point: Array) -> Array:
        steps = 1e-5 * np.maximum(np.abs(point), 1.0)  # near the cube root of round-off
        above, below = ([self._function(point + h) for h in np.diag(s)] for s in (steps, -steps))
        return np.subtract(above, below).T / (2 * steps)


def tabulated(linearization: Linearization, layout: Layout) -> Linearization:
    """The same, for a model whose every product takes a sweep through time.

    Once its products have cost as much as all of J would, it makes that, and uses it from then on.
    """
    count, cost = len(linearization.value), 0
    fewer = min(count, layout.size)

    @functools.cache
    def rows() -> Array:
        blocks = np.array_split(np.arange(fewer), -(-fewer // _TABULATED_AT_ONCE))
        if fewer == count:
            return np.vstack([linearization.vjp(np.eye(count)[block]) for block in blocks])
        identity = layout.local(np.eye(layout.size))
        return layout.local(np.vstack([linearization.jvp(identity[block]) for block in blocks]).T)

    def pays(block: Array) -> bool:
        nonlocal cost
        # A caller with large blocks is making a table of its own.
        cost += (
            len(block) + _ROWS_OF_A_SWEEP if len(block) < 8 or fewer <= _TABULATED_AT_ONCE else 0
        )
        return cost >= fewer and count * layout.size <= _MAX_TABLE_ENTRIES

    return replace(
        linearization,
        jvp=lambda block: layout.inner(block, rows()) if pays(block) else linearization.jvp(block),
        vjp=lambda block: block @ rows() if pays(block) else linearization.vjp(block),
    )


def by_differences(model: Model, parameters: Array) -> Linearization:
    """The linearisation by central differences, for a model with no adjoint and few parameters."""

    def of_whole(whole: Array) -> Array:
        return model.predict(model.layout.local(whole))

    return FunctionModel(of_whole, model.layout, model.data_size).linearize(parameters)
