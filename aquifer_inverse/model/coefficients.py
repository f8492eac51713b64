"""A site's quantities as Functions on its stack, and the parameters that set them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import dolfinx
import numpy as np
import ufl
from numpy.typing import ArrayLike
from scipy import sparse
from ufl.core.expr import Expr

from aquifer_inverse.model.parameters import Meaning, layers_of, owners, rows_of
from aquifer_inverse.model.stack import Piece, Stack
from geobayes import InputError, Layout, Part
from geobayes.arrays import Array, Mask
from geobayes.fem import Parameter
from geobayes.parallel.layout import slice_bounds
from geobayes.parallel.prolongation import Prolongation, selection

type Function = dolfinx.fem.Function


class Coefficients:
    """A property is a Function times the exponential of another, so that a parameter adds to
    either. Each is made when it is first asked for.

    Attributes:
        pieces, cells: For each of this rank's cells, its piece, and the site's cell that it copies.
        layers: Likewise, the layer whose properties it has.
    """

    def __init__(self, stack: Stack, layout: Layout) -> None:
        self.stack, self.site, self._layout = stack, stack.site, layout
        self.spaces = stack.spaces(layout.comm)
        self.pieces, self.cells = stack.origins(self.spaces.cells)
        self.layers = self.by_piece(lambda piece: piece.layer).astype(int)
        self._parameters: list[Parameter] = []
        self._properties: dict[str, tuple[Function, Function]] = {}

    @property
    def parameters(self) -> list[Parameter]:
        """In the layout's order. A part that sets nothing gets a Function that nothing reads."""
        ordered = []
        for part in self._layout.parts:
            if not any(parameter.part == part for parameter in self._parameters):
                self._add(part, self.in_cells(0.0), sparse.csr_array((len(self.cells), part.size)))
            ordered += [parameter for parameter in self._parameters if parameter.part == part]
        return ordered

    def by_piece(self, value: Callable[[Piece], float]) -> Array:
        """For each of this rank's cells."""
        return np.array([value(piece) for piece in self.stack.pieces], float)[self.pieces]

    def by_layer(self, values: Sequence[ArrayLike] | Array) -> Array:
        """Likewise, from each layer's number, or its value in each of the site's cells."""
        result = np.empty(len(self.cells))
        for layer, given in enumerate(map(np.ravel, values)):
            own = self.layers == layer
            result[own] = given if len(given) == 1 else given[self.cells[own]]
        return result

    def in_cells(self, values: ArrayLike) -> Function:
        function = dolfinx.fem.Function(self.spaces.properties)
        function.x.array[:] = values
        return function

    def on_sheets(self, values: ArrayLike) -> Function:
        """From a number, or a value for each of the site's dofs, on every sheet."""
        function, given = dolfinx.fem.Function(self.spaces.heads), np.ravel(values)
        function.x.array[:] = given[self.spaces.dofs.numbers % len(given)]
        return function

    def is_uncertain(self, quantity: str) -> bool:
        return bool(self._parts(quantity))

    def expression(self, quantity: str) -> Expr:
        """`thickness` is that of each piece, at rest."""
        plain, log = self.functions(quantity)
        return plain * ufl.exp(log)

    def functions(self, quantity: str) -> tuple[Function, Function]:
        """A property's plain Function, and the logarithm of the factor on it."""
        if quantity not in self._properties:
            site, parts = self.site, self._parts(quantity)
            values = self._values(quantity, parts, 1.0)  # which also serves where a layer has none
            plain = self.in_cells(self.by_layer(values))
            if quantity == "thickness":
                plain.x.array[:] *= self.by_piece(lambda piece: piece.share)
            self._properties[quantity] = functions = plain, self.in_cells(0.0)
            for part, meaning in parts:
                acts = np.isin(self.layers, layers_of(site, part.name, self._layout.columns))
                rows = rows_of(part, site, self.cells)
                self._add(part, functions[meaning.is_log], _only(acts, rows))
        return self._properties[quantity]

    def head(self, quantity: str, then: sparse.csr_array | None = None) -> Function:
        """One of `physics.HEADS`. `then` is a matrix on the stack's dofs, to be applied to it."""
        site, parts, numbers = self.site, self._parts(quantity), self.spaces.dofs.numbers
        size, layers = site.elements.size, map(self.stack.from_layer, range(len(site.layer_names)))
        maps = [rows[numbers] if then is None else then[numbers] @ rows for rows in layers]
        function = dolfinx.fem.Function(self.spaces.heads)
        for rows, values in zip(maps, self._values(quantity, parts, 0.0), strict=True):
            function.x.array[:] += rows @ np.broadcast_to(values, size)
        for part, _ in parts:
            first, *rest = (maps[n] for n in layers_of(site, part.name, self._layout.columns))
            self._add(part, function, sum(rest, first) @ rows_of(part, site, np.arange(size)))
        return function

    def of_wells(self, quantity: str, values: Sequence[float]) -> Expr:
        """The skin or the casing's radius, from each well's value."""
        wells = self.by_piece(lambda piece: piece.well).astype(int)
        entries = np.full(len(values) + 1, -1)
        having = owners(self.site, quantity)
        entries[having] = np.arange(len(having))
        plain, log = self.in_cells(np.append(values, 0.0)[wells]), self.in_cells(0.0)
        for meaning in (m for _, m in self._one_each(quantity) if not m.is_change):
            plain.x.array[:] = float(meaning.is_log)
        for part, meaning in self._one_each(quantity):
            self._add(part, log if meaning.is_log else plain, selection(entries[wells], part.size))
        return plain if quantity == "skin" else plain * ufl.exp(log)

    def conductance(self, number: int) -> tuple[float, Expr | float]:
        """Of a river or a drain: a value, and the factor by which parameters change it."""
        value, parts = self.site.boundaries[number].conductance, self._one_each("conductance")
        if not parts:
            return value, 1.0
        log, entry = self.in_cells(0.0), owners(self.site, "conductance").index(number)
        for part, _ in parts:
            self._add(part, log, selection(np.full(len(self.cells), entry), part.size))
        return value if all(meaning.is_change for _, meaning in parts) else 1.0, ufl.exp(log)

    def _parts(self, quantity: str) -> list[tuple[Part, Meaning]]:
        meanings = ((part, Meaning.of(part.name)) for part in self._layout.parts)
        return [(part, meaning) for part, meaning in meanings if meaning.quantity == quantity]

    def _one_each(self, quantity: str) -> list[tuple[Part, Meaning]]:
        count = len(owners(self.site, quantity))
        for part in (part for part, _ in self._parts(quantity) if part.size != count):
            what = "rivers and drains" if quantity == "conductance" else "wells with a radius"
            raise InputError(f"{part.name}: give it one value for each of the {count} {what}.")
        return self._parts(quantity)

    def _values(
        self, quantity: str, parts: Sequence[tuple[Part, Meaning]], default: float
    ) -> list[ArrayLike]:
        """Each layer's, before any parameter acts on it."""
        site = self.site
        values = [own.get(quantity, default) for own in site.layer_values]
        if quantity == "thickness":
            values = list(site.strata.thickness)
        for part, meaning in parts:
            for layer in (
                () if meaning.is_change else layers_of(site, part.name, self._layout.columns)
            ):
                values[layer] = site.detail.get(meaning.label, float(meaning.is_log))
        return values

    def _add(self, part: Part, function: Function, rows: sparse.csr_array) -> None:
        comm = self._layout.comm
        spread = Prolongation(rows, slice_bounds(part.size, comm.size), comm)
        self._parameters.append(Parameter(part, function, spread, function.x.array.copy()))


def _only(chosen: Mask, rows: sparse.csr_array) -> sparse.csr_array:
    """With the other rows empty."""
    return (
        rows
        if chosen.all()
        else selection(np.where(chosen, np.arange(len(chosen)), -1), len(chosen)) @ rows
    )
