"""A law of UFL expressions, evaluated on arrays, so that no report has to state it again."""

from collections.abc import Callable

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike
from ufl.core.expr import Expr

from geobayes.arrays import Array
from geobayes.fem.forms import LocalVector
from icesheet_inverse import physics

_AT_ONCE = 512


class Pointwise:
    """Compiles a function of `count` scalars as a form, on a line with one unit cell a point."""

    def __init__(self, function: Callable[..., Expr], count: int) -> None:
        line = dolfinx.mesh.create_interval(MPI.COMM_SELF, _AT_ONCE, [0, _AT_ONCE])
        inputs, outputs = (
            dolfinx.fem.functionspace(line, ("DG", 0, (size,))) for size in (count, count + 1)
        )
        self._inputs = dolfinx.fem.Function(inputs)
        arguments = [ufl.variable(entry) for entry in self._inputs]
        value = ufl.as_ufl(function(*arguments))
        results = ufl.as_vector([value, *(ufl.diff(value, argument) for argument in arguments)])
        self._form = LocalVector(ufl.dot(results, ufl.TestFunction(outputs)) * ufl.dx(degree=0))

    def __call__(self, *arguments: ArrayLike) -> Array:
        """The value, and then its derivative by each argument. The arguments broadcast."""
        arrays = np.broadcast_arrays(*arguments)
        rows = np.column_stack([array.ravel() for array in arrays])
        results = np.empty((len(rows), len(arrays) + 1))
        for first in range(0, len(rows), _AT_ONCE):
            some = rows[first : first + _AT_ONCE]
            self._inputs.x.array[: some.size] = some.ravel()
            found = self._form.assemble().reshape(_AT_ONCE, -1)
            results[first : first + _AT_ONCE] = found[: len(some)]
        return results.T.reshape(len(arrays) + 1, *arrays[0].shape)


def shearing(viscosity: Callable[[Array], Array], stress: Array) -> Array:
    """The integral of the strain rate over the stress, from zero up to each `stress` in Pa.

    In shallow ice the stress rises evenly with depth, so this is in proportion to how much faster
    the surface moves than that depth. For a power law, interpolating the logarithms is exact.
    """
    rate = np.logspace(-40, 10, 2000)
    stresses = 2 * viscosity(rate) * rate
    integrals = np.cumsum((rate[1:] + rate[:-1]) / 2 * np.diff(stresses))
    table = np.log(np.maximum([stresses[1:], integrals], 1e-300))
    return np.exp(np.interp(np.log(np.maximum(stress, 1e-300)), *table))


def compiled_sliding(law: physics.SlidingLaw) -> Pointwise:
    """From the speed, beta and the effective pressure, to the drag over the speed in Pa a/m."""

    def drag_over_speed(speed: Expr, beta: Expr, pressure: Expr) -> Expr:
        return physics.drag_over_speed(physics.at_pressure(law, pressure), speed, beta)

    return Pointwise(drag_over_speed, 3)
