"""The exact Jacobian of an aquifer's data, by the tangent and the adjoint of its series.

Changing K by dK and M by dM acts on term j of a series like the further load

    dM (v_(j-1) - shift y_j) - dK y_j

and, on the first term, also changes the source's own load.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.flow import Expansion, Flow, at_sites, stacked
from aquifer_inverse.site_response import adjoint_shares, cell_gradients, time_patterns
from aquifer_inverse.step_response import Operator, Series
from geobayes.arrays import Array, Indices
from geobayes.parallel.layout import sum_over

_CHUNK_ENTRIES = 2_000_000  # of the vectors that are held at once
SOLVED_TOGETHER = 4  # right-hand sides cost little more than one
# The largest table of the sites' derivatives that is kept: see `Sensitivity`.
MAX_TABLE_ROWS, MAX_TABLE_ENTRIES = 2000, 3e7


@dataclass(frozen=True)
class _Branch:
    """One source's response within one series."""

    is_background: bool
    terms: int
    weights: sparse.csr_array  # from each term's value at each site, to the data
    by_cell: dict[str, Array]  # the loads that each cell's coefficients cause, by cell, dof, term

    @cached_property
    def patterns(self) -> Array:
        return time_patterns(self.weights, self.terms)


@dataclass(frozen=True)
class _Stem:
    """A series, with its factor and its sources."""

    series: Series
    solve: Operator
    branches: list[_Branch]


class Sensitivity:
    """A few products with the Jacobian cost a series of solves each.

    For many, it is cheaper to tabulate the derivatives at each site, with one series a site. The
    table has no more rows for a logger's thousands of readings than its series have terms.
    """

    def __init__(
        self,
        flow: Flow,
        parameters: Array,
        sites: sparse.csr_array,
        direct: sparse.csr_array,
        weights: list[sparse.csr_array],
    ) -> None:
        self._flow, self._sites, self._properties = flow, sites, flow.aquifer.properties
        self._links = self._properties.derivatives(parameters)
        self._layout, count = flow.aquifer.layout, sites.shape[0]
        # The data that read the initial head itself.
        self._on_start = None
        if flow.plan.background and "initial_head" in self._links:
            first = count * flow.plan.background[0]
            mask = sparse.diags_array(flow.aquifer.takes_initial_head.astype(float))
            self._on_start = direct[:, first : first + count] @ sites @ mask

        value = direct @ (flow.starts @ sites.T).ravel()
        self._stems = []
        for expansion, on_sites in zip(flow.expansions(), weights, strict=True):
            value += on_sites @ expansion.at(sites)
            columns = np.arange(on_sites.shape[1]).reshape(-1, len(expansion.served), count)
            branches = [
                self._branch(expansion, place, on_sites[:, columns[:, place].ravel()])
                for place in range(len(expansion.served))
            ]
            self._stems.append(_Stem(expansion.series, flow.solver(expansion.factor), branches))
        self.value = sum_over(self._layout.comm, value)
        self._table: tuple[sparse.csr_array, Array] | None = None  # their product is the Jacobian
        self._rows_solved = 0

    def jvp(self, block: Array) -> Array:
        if table := self._table_for(len(block)):
            data = (block @ table[1].T) @ table[0].T
        else:
            data = np.zeros((len(block), len(self.value)))
            for rows in self._chunks(np.arange(len(block))):
                data[rows] = self._tangents(block[rows])
        if self._on_start is not None:
            data += self._properties.push(self._links["initial_head"], block) @ self._on_start.T
        return sum_over(self._layout.comm, data)

    def vjp(self, block: Array) -> Array:
        if table := self._table_for(len(block)):
            # Rows of the identity, which pick rows of the Jacobian, stay sparse.
            is_sparse = np.count_nonzero(block) <= len(block)
            result = ((sparse.csr_array(block) if is_sparse else block) @ table[0]) @ table[1]
        else:
            result = np.zeros((len(block), self._layout.local_size))
            for stem in self._stems:
                for branch in stem.branches:
                    on_sites = block @ branch.weights
                    # A single datum feels few sources, in few series.
                    for rows in self._chunks(np.flatnonzero(on_sites.any(axis=1))):
                        result[rows] += self._adjoints(stem, branch, on_sites[rows])
        if self._on_start is not None:
            result += self._properties.pull(self._links["initial_head"], block @ self._on_start)
        return result

    def _branch(self, expansion: Expansion, place: int, weights: sparse.csr_array) -> _Branch:
        flow, source = self._flow, expansion.served[place]
        vectors = expansion.vectors[:, place]
        solved = expansion.series.solutions(vectors)
        is_background, by_cell = source in flow.plan.background, {}
        for term in [t for t in flow.term_matrices if t in self._links]:
            acted_on = np.zeros_like(solved)
            if term == "storage":
                acted_on[1:] = vectors[:-1]
                acted_on -= expansion.series.shift * solved
            elif term != "recharge":
                acted_on -= solved
                acted_on[0] -= flow.starts[source]
            if is_background:
                acted_on[0] += flow.acted_on().get(term, 0.0)
            by_cell[term] = flow.matrices.by_cell(term, acted_on)
        return _Branch(is_background, expansion.series.terms, weights, by_cell)

    def _tangents(self, block: Array) -> Array:
        """This rank's share of the data's changes."""
        flow, matrices = self._flow, self._flow.matrices
        changes = {name: self._properties.push(links, block) for name, links in self._links.items()}
        data = np.zeros((len(block), len(self.value)))
        for stem in self._stems:
            for branch in stem.branches:
                loads: Array = np.zeros((len(block), branch.terms * matrices.size))
                for term, by_cell in branch.by_cell.items():
                    loads += changes[term] @ matrices.cell_rows(by_cell)
                loads = matrices.halo.accumulate(loads.reshape(-1, matrices.size))
                loads = loads.reshape(len(block), branch.terms, -1).swapaxes(0, 1)
                for head, matrix, mask in self._head_loads(branch):
                    loads[0] += matrices.apply(matrix, changes[head] * mask)
                vectors = stem.series.expand(stem.solve, flow.mass, loads)
                values = at_sites(stacked(vectors), self._sites).reshape(*vectors.shape[:2], -1)
                data += np.hstack(list(values)) @ branch.weights.T
        return data

    def _adjoints(self, stem: _Stem, branch: _Branch, on_sites: Array) -> Array:
        """The gradient of each row of weights, which go by term and site."""
        matrices, rows = self._flow.matrices, len(on_sites)
        by_term = on_sites.reshape(rows, branch.terms, -1).swapaxes(0, 1)
        weights = (stacked(by_term) @ self._sites).reshape(branch.terms, rows, -1)
        adjoints = stem.series.expand_transpose(stem.solve, self._flow.mass, weights)
        touched = matrices.halo.fetch(stacked(adjoints)).reshape(branch.terms, rows, -1)
        columns = np.ascontiguousarray(touched.mT).reshape(-1, rows)
        in_cells = {
            term: (matrices.cell_rows(by_cell) @ columns).T
            for term, by_cell in branch.by_cell.items()
        }
        return self._pull(branch, in_cells, adjoints[0])

    def _pull(self, branch: _Branch, in_cells: dict[str, Array], first_adjoints: Array) -> Array:
        """To the parameters, from gradients by the cells' coefficients and by the first load."""
        gradients = [*in_cells.items()] + [
            (head, self._flow.matrices.apply(matrix, first_adjoints) * mask)
            for head, matrix, mask in self._head_loads(branch)
        ]
        result = np.zeros((len(first_adjoints), self._layout.local_size))
        for name, gradient in gradients:
            result += self._properties.pull(self._links[name], gradient)
        return result

    def _table_for(self, rows: int) -> tuple[sparse.csr_array, Array] | None:
        """The table, once the solves so far or a long block show that it will pay."""
        sites = self._sites.shape[0]
        branches = [branch for stem in self._stems for branch in stem.branches]
        if len(self.value) >= 2 * sites and rows >= min(sites, 32):
            self._rows_solved = 2 * sites
        if branches and self._rows_solved >= 2 * sites:
            size = sites * sum(len(branch.patterns) for branch in branches)
            if size <= min(MAX_TABLE_ROWS, MAX_TABLE_ENTRIES / max(self._layout.size, 1)):
                self._table = self._tabulate(size)
                self._stems = []  # frees the factors
        self._rows_solved += max(rows, SOLVED_TOGETHER)
        return self._table

    def _tabulate(self, size: int) -> tuple[sparse.csr_array, Array]:
        """The table's rows go by branch, pattern and site."""
        count, matrices = self._sites.shape[0], self._flow.matrices
        table = np.empty((size // count, count, self._layout.local_size))
        readings, first = [], 0
        for stem in self._stems:
            shares = [adjoint_shares(stem.series, branch.patterns) for branch in stem.branches]
            starts = first + np.cumsum([0, *(len(branch.patterns) for branch in stem.branches)])
            for sites in self._chunks(np.arange(count)):
                loads = self._sites[sites].toarray()[None]
                vectors = stem.series.expand(stem.solve, self._flow.mass, loads)
                by_dof = np.ascontiguousarray(matrices.halo.fetch(stacked(vectors)).T)
                by_dof = by_dof.reshape(-1, *vectors.shape[:2])
                for branch, share, start in zip(stem.branches, shares, starts, strict=False):
                    rows = len(branch.patterns) * len(sites)
                    in_cells = {
                        term: cell_gradients(by_cell, share, by_dof, matrices.cell_dofs)
                        .reshape(len(by_cell), rows)
                        .T
                        for term, by_cell in branch.by_cell.items()
                    }
                    firsts = np.empty((rows, 0))
                    if any(self._head_loads(branch)):
                        firsts = stacked(np.tensordot(share[0].T, vectors, 1))
                    part = table[start : start + len(branch.patterns), sites[0] : sites[-1] + 1]
                    part[:] = self._pull(branch, in_cells, firsts).reshape(part.shape)
            first = starts[-1]
            readings += [
                branch.weights @ sparse.kron(branch.patterns.T, sparse.eye_array(count), "csr")
                for branch in stem.branches
            ]
        return sparse.hstack(readings, format="csr"), stacked(table)

    def _head_loads(self, branch: _Branch) -> Iterator[tuple[str, sparse.csr_array, Array | float]]:
        """Each uncertain head changes the background's load by matrix @ (mask * its change)."""
        flow, aquifer = self._flow, self._flow.aquifer
        if not branch.is_background:
            return
        if "initial_head" in self._links:
            yield "initial_head", flow.stiffness, -aquifer.takes_initial_head.astype(float)
        if aquifer.leaks_toward in self._links and "leakage" in flow.term_matrices:
            yield str(aquifer.leaks_toward), flow.term_matrices["leakage"], 1.0

    def _chunks(self, rows: Indices) -> list[Indices]:
        longest = max((stem.series.terms for stem in self._stems), default=1)
        per_rank = self._flow.aquifer.site.elements.size / self._layout.comm.size
        fours = np.clip(_CHUNK_ENTRIES // (SOLVED_TOGETHER * longest * per_rank), 1, 4)
        size = SOLVED_TOGETHER * int(fours)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
