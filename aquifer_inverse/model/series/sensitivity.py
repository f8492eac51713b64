"""The exact Jacobian of an aquifer's data, by the tangent and the adjoint of its series.

Changing K by dK and M by dM acts on term j of a series like the further load

    dM (v_(j-1) - shift y_j) - dK y_j

and, on the first term, also changes the source's own load. The same holds for the series of a load
at a site, which the pooled sources then receive: see `reader`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.model.coefficients import Function
from aquifer_inverse.model.series.flow import SOLVED_TOGETHER, Flow, SeriesSolver, stacked
from aquifer_inverse.model.series.reader import Reader, Route
from aquifer_inverse.model.series.site_response import DataWeights, cell_gradients, summed_gradients
from aquifer_inverse.model.series.step_response import ChebyshevSeries, Operator
from geobayes.arrays import Array, Indices
from geobayes.parallel.layout import sum_over
from geobayes.parallel.prolongation import read_rows

_CHUNK_ENTRIES = 5_000_000  # of the vectors that are held at once
# The largest table of the sites' derivatives that is kept: see `Sensitivity`. Past so many rows for
# one load in one series, a product with them costs more than the solves that it replaces. The
# entries are those of the whole table, and limit its memory.
MAX_TABLE_ROWS, MAX_TABLE_ENTRIES = 2000, 3e7


@dataclass(frozen=True)
class _Branch:
    """One load's response within one series."""

    on_load: dict[Function, sparse.csr_array]  # how each Function changes its load
    reading: DataWeights
    by_cell: dict[Function, Array]  # the loads that each cell's entry causes, by cell, dof and term


@dataclass(frozen=True)
class _Stem:
    """A series, with its factor, and the loads and receivers of one route."""

    series: ChebyshevSeries
    solve: Operator
    receivers: sparse.csr_array
    branches: list[_Branch]


class Sensitivity:
    """A few products with the Jacobian cost a series of solves each.

    For many, it is cheaper to tabulate the derivatives at each site, with one series a site. The
    table has no more rows for a logger's thousands of readings than its series have terms.
    """

    def __init__(self, flow: Flow, parameters: Array, reader: Reader) -> None:
        self._flow, aquifer, sites = flow, flow.matrices.aquifer, reader.sites
        self._layout, self._size, count = aquifer.layout, flow.matrices.size, sites.shape[0]
        self._cell_dofs = aquifer.spaces.heads.dofmap.list
        self._cell_columns: dict[int, Indices] = {}
        self._slopes = flow.matrices.slopes(parameters)
        self._parameters = {
            function: [p for p in aquifer.parameters if p.function is function]
            for function in self._slopes
        }
        self._on_start = None  # the data that read the initial head itself
        if flow.plan.background and aquifer.start in self._slopes:
            first = count * flow.plan.background[0]
            self._on_start = reader.data_on_starts[:, first : first + count] @ sites
        self._initial_head = aquifer.start

        value = reader.read_starts(flow)
        self._stems: list[_Stem] = []
        for stage in reader.stages:
            solver = SeriesSolver(flow, stage.series)
            if len(sources := stage.from_sources.numbers):
                value += self._add_stem(
                    solver, stage.from_sources, stage.source_loads(flow), sources
                )
            if loaded := len(stage.from_sites.numbers):
                loads, no_sources = stage.from_sites.loads.toarray(), [None] * loaded
                value += self._add_stem(solver, stage.from_sites, loads, no_sources)
        self.value = sum_over(self._layout.comm, value)
        self._readings = [branch.reading for stem in self._stems for branch in stem.branches]
        self._table: list[Array] = []  # for each reading, with a row for each pattern and site
        # The rows to solve for before a table pays. Sites read only once save no solves by it.
        count = max((stem.receivers.shape[0] for stem in self._stems), default=0)
        self._patience = count // 2 + 8 if len(value) >= 2 * count else 2 * count + 8

    def jvp(self, block: Array) -> Array:
        data = np.zeros((len(block), len(self.value)))
        if self._has_table(len(block)):
            for reading, table in zip(self._readings, self._table, strict=True):
                data += (reading.on_patterns @ (table @ block.T)).T
        else:
            for rows in self._chunks(np.arange(len(block))):
                data[rows] = self._tangents(block[rows])
        if self._on_start is not None:
            data += self._push(self._initial_head, block) @ self._on_start.T
        return sum_over(self._layout.comm, data)

    def vjp(self, block: Array) -> Array:
        result = np.zeros((len(block), self._layout.local_size))
        if self._has_table(len(block)):
            # Rows of the identity, which pick rows of the Jacobian, stay sparse.
            given = sparse.csr_array(block) if np.count_nonzero(block) <= len(block) else block
            for reading, table in zip(self._readings, self._table, strict=True):
                result += (given @ reading.on_patterns) @ table
        for stem in self._stems:
            for branch in stem.branches:
                on_sites = block @ branch.reading.weights
                # A single datum feels few sources, in few series.
                for rows in self._chunks(np.flatnonzero(on_sites.any(axis=1))):
                    result[rows] += self._adjoints(stem, branch, on_sites[rows])
        if self._on_start is not None:
            result += self._pull([(self._initial_head, block @ self._on_start)], len(block))
        return result

    def _add_stem(
        self, solver: SeriesSolver, route: Route, loads: Array, sources: Iterable[int | None]
    ) -> Array | float:
        """Returns this rank's share of the route's data. A load at a site has no source."""
        vectors = solver.expand(loads)
        each = zip(sources, vectors.swapaxes(0, 1), route.readings, strict=True)
        branches = [self._branch(*parts) for parts in each]
        self._stems.append(_Stem(solver.series, solver.solve, route.receivers, branches))
        return route.read(vectors)

    def _branch(self, source: int | None, vectors: Array, reading: DataWeights) -> _Branch:
        flow, solved = self._flow, reading.series.solutions(vectors)
        # What dK and dM act on.
        on_stiffness, on_mass = -solved, -reading.series.shift * solved
        on_mass[1:] += vectors[:-1]
        if source is not None and source < len(flow.starts):
            on_stiffness[0] -= flow.starts[source]
        by_cell = {}
        for function, slopes in self._slopes.items():
            loads = [
                blocks @ np.ascontiguousarray(acted_on.T).take(self._cell_dofs, axis=0)
                for blocks, acted_on in ((slopes.stiffness, on_stiffness), (slopes.mass, on_mass))
                if blocks is not None
            ]
            if loads:
                by_cell[function] = sum(loads[1:], loads[0])
        return _Branch({} if source is None else self._on_load(source), reading, by_cell)

    def _on_load(self, number: int) -> dict[Function, sparse.csr_array]:
        """How each Function changes a source's load, by dof and entry."""
        source, changes = self._flow.plan.superposition.sources[number], {}
        for function, slopes in self._slopes.items():
            terms = [source.drives[n] * m for n, m in slopes.loads.items() if n in source.drives]
            if function is self._initial_head and source.carries == 0:
                terms.append(-self._flow.stiffness)
            if terms:
                changes[function] = sum(terms[1:], terms[0])
        return changes

    def _tangents(self, block: Array) -> Array:
        """This rank's share of the data's changes."""
        changes = {function: self._push(function, block) for function in self._parameters}
        data = np.zeros((len(block), len(self.value)))
        for stem in self._stems:
            for branch in stem.branches:
                loads: Array = np.zeros((len(block), stem.series.terms * self._size))
                for function, by_cell in branch.by_cell.items():
                    loads += changes[function] @ self._cell_rows(by_cell)
                loads = loads.reshape(len(block), stem.series.terms, -1).swapaxes(0, 1)
                for function, matrix in branch.on_load.items():
                    loads[0] += changes[function] @ matrix.T
                vectors = stem.series.expand(stem.solve, self._flow.mass, loads)
                values = read_rows(stem.receivers, stacked(vectors))
                values = values.reshape(*vectors.shape[:2], -1)
                data += np.hstack(list(values)) @ branch.reading.weights.T
        return data

    def _adjoints(self, stem: _Stem, branch: _Branch, on_sites: Array) -> Array:
        """The gradient of each row of weights, which go by term and site."""
        rows = len(on_sites)
        by_term = on_sites.reshape(rows, stem.series.terms, -1).swapaxes(0, 1)
        weights = (sparse.csr_array(stacked(by_term)) @ stem.receivers).toarray()
        weights = weights.reshape(stem.series.terms, rows, -1)
        adjoints = stem.series.expand_transpose(stem.solve, self._flow.mass, weights)
        columns = np.ascontiguousarray(adjoints.mT).reshape(-1, rows)
        gradients = [
            (f, (self._cell_rows(loads) @ columns).T) for f, loads in branch.by_cell.items()
        ]
        gradients += [(f, adjoints[0] @ matrix) for f, matrix in branch.on_load.items()]
        return self._pull(gradients, rows)

    def _push(self, function: Function, block: Array) -> Array:
        """The change of a Function's entries, for each row of parameter changes."""
        parts = self._layout.split(block)
        return np.sum([p.spread.apply(parts[p.part.name]) for p in self._parameters[function]], 0)

    def _pull(self, gradients: Iterable[tuple[Function, Array]], rows: int) -> Array:
        """The transpose of `_push`, summed over these Functions."""
        result = np.zeros((rows, self._layout.local_size))
        for function, gradient in gradients:
            for p in self._parameters[function]:
                result[:, self._layout.columns[p.part.name]] += p.spread.transpose(gradient)
        return result

    def _cell_rows(self, by_cell: Array) -> sparse.csr_array:
        """The same numbers, with a row for each cell and a column for each term and dof."""
        cells, dofs, terms = by_cell.shape
        if terms not in self._cell_columns:
            columns = self._cell_dofs[:, :, None] + self._size * np.arange(terms, dtype=np.int32)
            self._cell_columns[terms] = columns.ravel()
        starts = dofs * terms * np.arange(cells + 1, dtype=np.int32)
        entries = by_cell.ravel(), self._cell_columns[terms], starts
        return sparse.csr_array(entries, (cells, self._size * terms))

    def _has_table(self, rows: int) -> bool:
        """Makes it, if these rows and the earlier ones show that it will pay, and if it fits."""
        self._patience -= max(rows, SOLVED_TOGETHER)
        if self._stems and self._patience < 0:
            sizes = [
                stem.receivers.shape[0] * len(branch.reading.patterns)
                for stem in self._stems
                for branch in stem.branches
            ]
            entries = sum(sizes) * self._layout.size
            if max(sizes) <= MAX_TABLE_ROWS and entries <= MAX_TABLE_ENTRIES:
                self._table = [table for stem in self._stems for table in self._tabulate(stem)]
                self._stems = []  # frees the factors
        return bool(self._table)

    def _tabulate(self, stem: _Stem) -> list[Array]:
        count, width = stem.receivers.shape[0], self._layout.local_size
        tables = [np.empty((len(b.reading.patterns), count, width)) for b in stem.branches]
        for sites in self._chunks(np.arange(count)):
            loads = stem.receivers[sites].toarray()[None]
            vectors = stem.series.expand(stem.solve, self._flow.mass, loads)
            by_dof = np.ascontiguousarray(stacked(vectors).T)
            by_dof = by_dof.reshape(-1, *vectors.shape[:2])
            for branch, table in zip(stem.branches, tables, strict=True):
                rows = self._site_rows(branch, vectors, by_dof)
                table[:, sites] = rows.reshape(len(table), len(sites), width)
        return [stacked(table) for table in tables]

    def _site_rows(self, branch: _Branch, vectors: Array, by_dof: Array) -> Array:
        """The gradient for each pattern and site, from those sites' vectors in two orders."""
        shares, gradients = branch.reading.shares, []
        rows = shares.shape[2] * vectors.shape[1]
        uniform = np.zeros((rows, self._layout.local_size))
        for function, by_cell in branch.by_cell.items():
            if any(p.part.size > 1 for p in self._parameters[function]):
                gradients.append(
                    (function, cell_gradients(by_cell, shares, by_dof, self._cell_dofs))
                )
                continue
            # For single values, the cells can be summed first.
            for p in self._parameters[function]:
                loads = (p.spread.matrix.sum(axis=1) @ self._cell_rows(by_cell)).reshape(
                    -1, self._size
                )
                sums = summed_gradients(loads, shares, by_dof)[:, None][:, : len(p.spread.columns)]
                uniform[:, self._layout.columns[p.part.name]] += p.spread.accumulate(sums)
        if branch.on_load:
            first_adjoints = stacked(np.tensordot(shares[0].T, vectors, 1))
            gradients += [(f, first_adjoints @ matrix) for f, matrix in branch.on_load.items()]
        return uniform + self._pull(gradients, rows)

    def _chunks(self, rows: Indices) -> list[Indices]:
        longest = max((stem.series.terms for stem in self._stems), default=1)
        per_rank = self._flow.matrices.aquifer.spaces.dofs.size / self._layout.comm.size
        fours = np.clip(_CHUNK_ENTRIES // (SOLVED_TOGETHER * longest * per_rank), 1, 4)
        size = SOLVED_TOGETHER * int(fours)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
