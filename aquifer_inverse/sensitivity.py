"""The exact Jacobian of an aquifer's data, by the tangent and the adjoint of its series.

Changing K by dK and M by dM acts on term j of a series like the further load

    dM (v_(j-1) - shift y_j) - dK y_j

and, on the first term, also changes the source's own load.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.flow import Expansion, Flow, stacked
from aquifer_inverse.site_response import BySolves, site_response
from geobayes.arrays import Array, Indices
from geobayes.parallel.layout import sum_over

_CHUNK_ENTRIES = 4_000_000  # of the vectors that are held at once


@dataclass(frozen=True)
class _Branch:
    """One source's response within one series."""

    response: BySolves
    is_background: bool
    weights: sparse.csr_array  # from each term's value at each site, to the data
    by_cell: dict[str, sparse.csr_array]  # the loads that each cell's coefficients cause


class Sensitivity:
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
        self._comm, count = flow.aquifer.layout.comm, sites.shape[0]
        # The data that read the initial head itself.
        first = count * flow.plan.background[0] if flow.plan.background else None
        self._on_start = None if first is None else direct[:, first : first + count] @ sites

        value = direct @ (flow.starts @ sites.T).ravel()
        self._branches = []
        for expansion, on_sites in zip(flow.expansions(), weights, strict=True):
            value += on_sites @ expansion.at(sites)
            columns = np.arange(on_sites.shape[1]).reshape(-1, len(expansion.served), count)
            response = site_response(flow, expansion, sites)
            for place in range(len(expansion.served)):
                own = on_sites[:, columns[:, place].ravel()]
                self._branches.append(self._branch(expansion, response, place, own))
        self.value = sum_over(self._comm, value)

    def _branch(
        self, expansion: Expansion, response: BySolves, place: int, weights: sparse.csr_array
    ) -> _Branch:
        flow, source = self._flow, expansion.served[place]
        vectors, solved = expansion.vectors[:, place], expansion.solved[:, place]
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
        return _Branch(response, is_background, weights, by_cell)

    def jvp(self, block: Array) -> Array:
        flow, halo = self._flow, self._flow.matrices.halo
        data = np.zeros((len(block), len(self.value)))
        for rows in self._chunks(np.arange(len(block))):
            changes = {
                name: self._properties.push(links, block[rows])
                for name, links in self._links.items()
            }
            for branch in self._branches:
                series = branch.response.series
                loads: Array = np.zeros((len(rows), series.terms * flow.matrices.size))
                for term, matrix in branch.by_cell.items():
                    loads += changes[term] @ matrix
                loads = halo.accumulate(loads.reshape(-1, flow.matrices.size))
                loads = loads.reshape(len(rows), series.terms, -1).swapaxes(0, 1)
                for head, matrix, mask in self._head_loads() if branch.is_background else ():
                    loads[0] += flow.matrices.apply(matrix, changes[head] * mask)
                at_sites = branch.response.apply(loads).reshape(len(rows), -1)
                data[rows] += at_sites @ branch.weights.T
            if "initial_head" in changes and self._on_start is not None:
                data[rows] += (
                    changes["initial_head"] * flow.aquifer.takes_initial_head
                ) @ self._on_start.T
        return sum_over(self._comm, data)

    def vjp(self, block: Array) -> Array:
        flow, halo, pull = self._flow, self._flow.matrices.halo, self._properties.pull
        result = np.zeros((len(block), flow.aquifer.layout.local_size))
        for branch in self._branches:
            series, on_sites = branch.response.series, block @ branch.weights
            # A single datum feels few sources, in few series.
            for rows in self._chunks(np.flatnonzero(on_sites.any(axis=1))):
                adjoints = branch.response.transpose(
                    on_sites[rows].reshape(len(rows), series.terms, -1)
                )
                touched = halo.fetch(stacked(adjoints.swapaxes(0, 1))).reshape(len(rows), -1)
                touched = np.ascontiguousarray(touched.T)
                for term, matrix in branch.by_cell.items():
                    result[rows] += pull(self._links[term], (matrix @ touched).T)
                for head, matrix, mask in self._head_loads() if branch.is_background else ():
                    result[rows] += pull(
                        self._links[head], flow.matrices.apply(matrix, adjoints[0]) * mask
                    )
        if "initial_head" in self._links and self._on_start is not None:
            result += pull(
                self._links["initial_head"],
                (block @ self._on_start) * flow.aquifer.takes_initial_head,
            )
        return result

    def _head_loads(self) -> Iterator[tuple[str, sparse.csr_array, Array | float]]:
        """Each uncertain head changes the background's load by matrix @ (mask * its change)."""
        flow, aquifer = self._flow, self._flow.aquifer
        if "initial_head" in self._links:
            yield "initial_head", -flow.stiffness, aquifer.takes_initial_head.astype(float)
        if aquifer.leaks_toward in self._links and "leakage" in flow.term_matrices:
            yield str(aquifer.leaks_toward), flow.term_matrices["leakage"], 1.0

    def _chunks(self, rows: Indices) -> list[Indices]:
        longest = max((branch.response.series.terms for branch in self._branches), default=1)
        per_rank = self._flow.aquifer.site.elements.size / self._comm.size
        size = max(int(_CHUNK_ENTRIES / (longest * per_rank)), 1)
        return [rows[first : first + size] for first in range(0, len(rows), size)]
