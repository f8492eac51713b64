"""A bilinear form cell by cell, which gives its slopes, and can save assembling it again."""

from collections.abc import Sequence

import dolfinx
import numpy as np
import ufl
from scipy import sparse

from aquifer_inverse.model.coefficients import Function
from geobayes.arrays import Array
from geobayes.fem.forms import LocalMatrix, is_affine


class CellMatrices:
    """A bilinear form on a discontinuous space, where its matrix is made of its cells' own."""

    def __init__(self, form: ufl.Form, broken: dolfinx.fem.FunctionSpace) -> None:
        arguments = ufl.TestFunction(broken), ufl.TrialFunction(broken)
        self._matrix = LocalMatrix(
            ufl.replace(form, dict(zip(form.arguments(), arguments, strict=True)))
        )
        dofs = broken.dofmap.list
        assert (np.diff(dofs) == 1).all(), "DOLFINx numbers a cell's own dofs in a row"
        self._width, self._places = dofs.shape[1], dofs[:, 0] // dofs.shape[1]

    def assemble(self) -> Array:
        """By cell, and two of that cell's dofs."""
        return self._matrix.values().reshape(-1, self._width, self._width)[self._places]


def is_proportional(form: ufl.Form, log: Function) -> bool:
    """Whether the form is exp(log) times one that does not depend on `log`, in each cell."""
    factor = dolfinx.fem.Function(log.function_space)
    scaled = ufl.replace(form, {ufl.exp(log): factor})
    if any(each is log for each in scaled.coefficients()) or not is_affine(scaled, factor):
        return False
    rest = ufl.algorithms.expand_derivatives(ufl.replace(scaled, {factor: ufl.zero()}))
    return rest.empty() and all(part.integral_type() == "cell" for part in form.integrals())


class ScaledMatrix:
    """A form that `is_proportional` to each of `logs`. Its cells are assembled once, and scaled.

    That is five times as fast as assembling it. It is also its own slope by each of `logs`.
    """

    def __init__(
        self,
        form: ufl.Form,
        logs: Sequence[Function],
        pattern: LocalMatrix,
        broken: dolfinx.fem.FunctionSpace,
    ) -> None:
        self._logs = logs
        unscaled = ufl.replace(form, dict.fromkeys(logs, ufl.zero()))
        self._cells = CellMatrices(unscaled, broken).assemble()
        self._entry_of_cell = logs[0].function_space.dofmap.list[:, 0]

        dofs = form.arguments()[0].ufl_function_space().dofmap.list
        width, count = dofs.shape[1], len(pattern.columns)
        numbered = pattern.with_values(np.arange(count, dtype=np.int32))
        places = numbered[dofs.repeat(width, axis=1).ravel(), np.tile(dofs, width).ravel()]
        starts = np.arange(len(dofs) + 1, dtype=np.int32) * width**2
        self._sum = sparse.csc_array((self._cells.ravel(), places, starts), (count, len(dofs)))

    def values(self) -> Array:
        """The entries of the pattern, with the Functions as they stand."""
        return self._sum @ self._scales()

    def assemble(self) -> Array:
        """As `CellMatrices.assemble`."""
        return self._cells * self._scales()[:, None, None]

    def _scales(self) -> Array:
        return np.exp(sum(log.x.array for log in self._logs))[self._entry_of_cell]
