"""A Model maps parameters to predicted data, a block at a time.

Parameters are cut over a group's ranks as `layout` says. Data are whole on every rank.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.parallel.layout import Layout


@dataclass(frozen=True)
class Linearization:
    """A model's value and Jacobian J at one point. Later calls of the model never change it."""

    value: Array
    jvp: Callable[[Array], Array]  # a block of parameter changes to a block of data changes
    vjp: Callable[[Array], Array]  # the transpose of jvp
    is_rough: bool = False  # see `Model.linearize_roughly`


class Model(ABC):
    """Raises SolveError where it has no solution."""

    layout: Layout
    data_size: int
    data_places: Array | None = None  # a row of coordinates for each datum, for localisation
    has_adjoint = True  # False if `linearize` costs a solve for each parameter
    members_at_once = 4  # the rows of a block that an ensemble passes; more for a cheap model

    def __call__(self, block: Array) -> Array:
        """A row of data for each row of parameters."""
        return np.array([self.predict(row) for row in block]).reshape(len(block), self.data_size)

    @abstractmethod
    def predict(self, parameters: Array) -> Array:
        """The data for one parameter vector."""

    @abstractmethod
    def linearize(self, parameters: Array) -> Linearization: ...

    def linearize_roughly(self, parameters: Array) -> Linearization:
        """For a search that is far from its end. A model that iterates may stop at five digits."""
        return self.linearize(parameters)


class FunctionModel(Model):
    """A Python function of the whole parameter vector, evaluated on every rank.

    `jacobian` returns a data-by-parameter matrix. Central differences stand in for it.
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
        steps = 1e-5 * np.maximum(np.abs(point), 1.0)
        above, below = ([self._function(point + h) for h in np.diag(s)] for s in (steps, -steps))
        return np.subtract(above, below).T / (2 * steps)


def by_differences(model: Model, parameters: Array) -> Linearization:
    """For a model with no adjoint, and few parameters."""

    def of_whole(whole: Array) -> Array:
        return model.predict(model.layout.local(whole))

    return FunctionModel(of_whole, model.layout, model.data_size).linearize(parameters)
