"""The residual as M du/dt + K u = f, where it has that form. DOLFINx assembles all of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.coefficients import Function
from aquifer_inverse.model.series.cell_matrices import CellMatrices, ScaledMatrix, is_proportional
from aquifer_inverse.model.series.superposition import CONSTANT
from geobayes.arrays import Array
from geobayes.fem.forms import LocalMatrix, Projection, is_affine
from geobayes.fem.solver import Factor, SolverPool

_SAFE = ("log_", "skin")  # parameters that keep K and M positive at any value


@dataclass(frozen=True)
class Slopes:
    """The derivatives of K, M and f by the entries of one Function; None where they are zero."""

    stiffness: Array | None  # by cell, and two of that cell's dofs
    mass: Array | None  # likewise
    loads: dict[str, sparse.csr_array]  # by drive, and then by dof and entry


class Matrices:
    """K, M and f are this rank's shares, on its dofs. K and M are the entries of one pattern."""

    def __init__(self, aquifer: Aquifer) -> None:
        self.aquifer, self.size = aquifer, len(aquifer.head.x.array)
        self._functions = list(dict.fromkeys(p.function for p in aquifer.parameters))
        self._terms = [*aquifer.terms.values(), *(b.term for b in aquifer.boundaries.values())]
        # One integral at a time, since more of those can be scaled than of their sums.
        integrals = [ufl.Form([part]) for term in self._terms for part in term.integrals()]
        self._stiffnesses = _derivatives(integrals, aquifer.head)
        self._masses = _derivatives(integrals, aquifer.rate)

    @classmethod
    def of(cls, aquifer: Aquifer) -> Matrices | None:
        """None, unless the residual is linear and constant in time, and its terms diffuse."""
        if not aquifer.site.is_linear:
            return None
        matrices = cls(aquifer)
        return matrices if matrices._is_linear() and matrices._compile() else None

    def assemble(self, parameters: Array) -> tuple[Array, Array, dict[str, Array]]:
        """K and M; and f, for a value of 1 of each drive."""
        self.aquifer.assign(parameters)
        stiffness, mass = (
            sum((matrix.values() for matrix in varying), fixed) for fixed, varying in self._sums
        )
        loads = {
            name: -sum(map(self.aquifer.assemble, forms), np.zeros(self.size))
            for name, forms in self._sources.items()
        }
        return stiffness, mass, loads

    def slopes(self, parameters: Array) -> dict[Function, Slopes]:
        self.aquifer.assign(parameters)

        def total(matrices: Sequence[CellMatrices | ScaledMatrix | LocalMatrix]) -> Any:
            first, *rest = [matrix.assemble() for matrix in matrices] or [None]
            return sum(rest, first)

        return {
            f: Slopes(total(stiffness), total(mass), {n: total(m) for n, m in loads.items() if m})
            for f, (stiffness, mass, loads) in self._slope_matrices.items()
        }

    def matrix(self, entries: Array) -> sparse.csr_array:
        return self._pattern.with_values(entries)

    def factor(self, entries: Array) -> Factor:
        """For the unknowns of `prolongation`: the dofs that are not fixed."""
        return self._pool.factor(self._projection(entries))

    def release_solvers(self) -> None:
        self._pool.release()

    def _is_linear(self) -> bool:
        aquifer = self.aquifer
        # K and M must also stay positive, whatever the parameters are.
        signed = [p.function for p in aquifer.parameters if not p.part.name.startswith(_SAFE)]
        weather = [aquifer.given.functions(name)[0] for name in aquifer.site.weather]
        variables = aquifer.head, aquifer.rate, *weather
        return (
            all(boundary.is_linear for boundary in aquifer.boundaries.values())
            and all(is_affine(term, *variables) for term in aquifer.terms.values())
            and not any(_uses(form, signed) for form in (*self._stiffnesses, *self._masses))
            and not any(_uses(term, [aquifer.time]) for term in self._terms)
        )

    def _compile(self) -> bool:
        """Returns whether each term is symmetric, and takes water from where the head is high."""
        aquifer, spaces = self.aquifer, self.aquifer.spaces
        # For K and for M: the fixed part, and the others.
        self._sums: list[tuple[Array, list[LocalMatrix | ScaledMatrix]]] = []
        self._scaled: dict[int, ScaledMatrix] = {}  # by the id of the form
        diffuses = True
        for forms in (self._stiffnesses, self._masses):
            fixed = np.zeros(1)
            varying: list[LocalMatrix | ScaledMatrix] = []
            for form in forms:
                matrix = LocalMatrix(_padded(form))
                self._pattern, entries = matrix, matrix.values()
                diffuses &= _diffuses(matrix.with_values(entries))
                logs = [function for function in self._functions if _uses(form, [function])]
                if not logs:
                    fixed = fixed + entries
                elif all(is_proportional(form, log) for log in logs):
                    self._scaled[id(form)] = ScaledMatrix(form, logs, matrix, self._broken)
                    varying.append(self._scaled[id(form)])
                else:
                    varying.append(matrix)
            self._sums.append((np.broadcast_to(fixed, len(self._pattern.columns)), varying))
        if not spaces.mesh.comm.allreduce(diffuses, op=MPI.LAND):
            return False

        self.prolongation = unknowns = aquifer.constraints().resolve()[0]
        self._projection = Projection(self._pattern, unknowns.matrix)
        pattern = self._projection.pattern(unknowns.columns)
        self._pool = SolverPool(*pattern, unknowns.local_size, unknowns.comm, "positive")
        return True

    @cached_property
    def _sources(self) -> dict[str, list[ufl.Form]]:
        """The terms at a head of zero: with no drive, and what each drive adds to that."""
        aquifer = self.aquifer
        off = dict.fromkeys((aquifer.head, aquifer.rate, *aquifer.drives.values()), ufl.zero())
        sources = {CONSTANT: _simplified(ufl.replace(term, off) for term in self._terms)}
        for name, drive in aquifer.drives.items():
            driven = [term for term in self._terms if _uses(term, [drive])]
            on = _simplified(ufl.replace(term, off | {drive: ufl.as_ufl(1.0)}) for term in driven)
            sources[name] = on + [-f for f in _simplified(ufl.replace(t, off) for t in driven)]
        return sources

    @cached_property
    def _broken(self) -> dolfinx.fem.FunctionSpace:
        degree = self.aquifer.stack.grid.degree
        return dolfinx.fem.functionspace(self.aquifer.spaces.mesh, ("DG", degree))

    @cached_property
    def _slope_matrices(self) -> dict[Function, tuple[list, list, dict[str, list]]]:
        def by_cell(forms: list[ufl.Form], function: Function) -> list[CellMatrices | ScaledMatrix]:
            forms = [form for form in forms if _uses(form, [function])]
            scaled = [self._scaled[id(form)] for form in forms if id(form) in self._scaled]
            others = [form for form in forms if id(form) not in self._scaled]
            # A cell's matrix depends on that cell's entry alone, so all can be varied at once.
            slopes = _derivatives(others, function, ufl.as_ufl(1.0))
            return [*scaled, *(CellMatrices(_padded(slope), self._broken) for slope in slopes)]

        return {
            function: (
                by_cell(self._stiffnesses, function),
                by_cell(self._masses, function),
                {
                    name: [LocalMatrix(-slope) for slope in _derivatives(forms, function)]
                    for name, forms in self._sources.items()
                },
            )
            for function in self._functions
        }


def _padded(form: ufl.Form) -> ufl.Form:
    """This gives a boundary's matrix the pattern of the others."""
    if form.integrals_by_type("cell"):
        return form
    test, trial = form.arguments()
    return form + dolfinx.fem.Constant(test.ufl_function_space().mesh, 0.0) * trial * test * ufl.dx


def _derivatives(forms: Iterable[ufl.Form], *variable_and_direction: Any) -> list[ufl.Form]:
    return _simplified(ufl.derivative(form, *variable_and_direction) for form in forms)


def _simplified(forms: Iterable[ufl.Form]) -> list[ufl.Form]:
    """Those that are not zero."""
    return [form for form in map(ufl.algorithms.expand_derivatives, forms) if not form.empty()]


def _uses(form: ufl.Form, variables: Iterable[object]) -> bool:
    return not {*map(id, variables)}.isdisjoint(map(id, (*form.coefficients(), *form.constants())))


def _diffuses(matrix: sparse.csr_array) -> bool:
    probe, diagonal = np.sin(np.arange(matrix.shape[0])), matrix.diagonal()
    slack = 1e-12 * np.abs(diagonal).sum()
    is_symmetric = np.abs(matrix @ probe - probe @ matrix).sum() <= slack
    return bool(is_symmetric and min(diagonal.min(), matrix.data.sum()) >= -slack)
