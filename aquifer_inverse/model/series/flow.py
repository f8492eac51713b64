"""Solving the linear flow equation for one set of parameters.

Vectors are on this rank's dofs. Heads are whole there, and loads are shares that the ranks sum.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.forcing import FOR_EVER
from aquifer_inverse.model.series.matrices import Matrices
from aquifer_inverse.model.series.step_response import ChebyshevSeries
from aquifer_inverse.model.series.superposition import Superposition
from geobayes import SolveError
from geobayes.arrays import Array, Mask

SOLVED_TOGETHER = 4  # right-hand sides cost little more than one
MAX_DENSE = 150  # dofs, up to which calling a sparse solver takes longer than a dense product


@dataclass(frozen=True)
class Plan:
    """A superposition, with each source on this rank's dofs."""

    superposition: Superposition
    loads: sparse.csr_array
    lifts: sparse.csr_array  # of the sources that have a start

    @classmethod
    def of(
        cls,
        aquifer: Aquifer,
        times: Array,
        runs: Array,
        origin: float | None = None,
        integrated: Mask | None = None,
    ) -> Plan:
        """For heads at these times, from the start or from states at the time `origin`.

        Those marked `integrated` are the head's integrals over time, in m d.
        """
        from_start, spaces = origin is None, aquifer.spaces
        start = FOR_EVER if aquifer.site.steady else 0.0
        superposition = Superposition.of(
            aquifer.forcing,
            times,
            runs,
            np.zeros(len(times), bool) if integrated is None else integrated,
            origin=start if origin is None else origin,
            at_rest=from_start,
            balanced=from_start and aquifer.starts_balanced,
        )
        sources, empty = superposition.sources, sparse.csr_array((0, spaces.dofs.size))
        loads = sparse.vstack([empty, *(s.load for s in sources)], format="csr")
        lifts = sparse.vstack([empty, *(s.lift for s in sources if s.has_start)], format="csr")
        return cls(superposition, spaces.own_share(loads), lifts[:, spaces.dofs.numbers])

    @cached_property
    def background(self) -> list[int]:
        """The source that holds the background's state, if the plan needs it."""
        return [i for i, source in enumerate(self.superposition.sources) if source.carries == 0]


def stacked(blocks: Array) -> Array:
    """Several blocks as one."""
    return blocks.reshape(blocks.shape[0] * blocks.shape[1], blocks.shape[2])


class Flow:
    """The matrices for these parameters, and the heads that a plan's sources start from."""

    def __init__(
        self, matrices: Matrices, plan: Plan, parameters: Array, states: Array | None = None
    ) -> None:
        self.matrices, self.plan = matrices, plan
        stiffness, mass, loads = matrices.assemble(parameters)
        self.stiffness, self._mass = matrices.matrix(stiffness), matrices.matrix(mass)
        self.is_tiny = matrices.size <= MAX_DENSE and matrices.aquifer.layout.comm.size == 1
        self._dense_mass = self._mass.toarray() if self.is_tiny else None
        self.starts = plan.lifts.toarray()
        for start, source in zip(self.starts, plan.superposition.sources, strict=False):
            if source.carries is not None and states is not None:
                start += states[source.carries]
            elif source.carries == 0:
                start += matrices.aquifer.first_head()
        # The net inflow at each dof, if the heads stood at each start.
        self.imbalances = -(self.stiffness @ self.starts.T).T
        for imbalance, source in zip(self.imbalances, plan.superposition.sources, strict=False):
            imbalance += sum(scale * loads[name] for name, scale in source.drives.items())

    def mass(self, block: Array) -> Array:
        return (self._mass @ block.T).T if self._dense_mass is None else block @ self._dense_mass

    def shifted(self, shift: float) -> Array:
        """The entries of K + shift M."""
        return self.stiffness.data + shift * self._mass.data


class SeriesSolver:
    """One series for one flow, with the factorisation that it needs."""

    def __init__(self, flow: Flow, series: ChebyshevSeries) -> None:
        self.series, self._flow, self._unknowns = series, flow, flow.matrices.prolongation
        self._entries = flow.shifted(series.shift)
        self._factor = flow.matrices.factor(self._entries)
        self._inverse: Array | None = None
        if flow.is_tiny:
            self._inverse = self.solve(np.eye(flow.matrices.size))

    def solve(self, loads: Array) -> Array:
        """With K + shift M, for each row. Responses are zero at fixed heads."""
        if self._inverse is not None:
            return loads @ self._inverse
        return self._unknowns.apply(self._factor.solve(self._unknowns.transpose(loads)))

    def expand(self, loads: Array) -> Array:
        """The series' vectors for these loads, by term, load and dof."""
        matrices = self._flow.matrices
        vectors = self.series.expand(self.solve, self._flow.mass, loads[None])
        # A matrix that is singular but for round-off factors without complaint.
        left = (matrices.matrix(self._entries) @ vectors[0].T).T - loads
        left, given = (self._unknowns.transpose(block).ravel() for block in (left, loads))
        dot = matrices.aquifer.layout.dot
        if not dot(left, left) <= 1e-8 * dot(given, given):
            raise SolveError("The flow equation has no solution: the water has no outlet.")
        return vectors

    def combine(self, weights: Array, loads: sparse.csr_array) -> Array:
        """Sums of these loads' vectors, with `weights` by sum, term and load.

        It takes one series for each sum, however many the loads are. The map from a load to each
        vector is symmetric, so the transposed recurrence does it: that is Clenshaw's.
        """
        by_term = (sparse.csr_array(stacked(weights.swapaxes(0, 1))) @ loads).toarray()
        by_term = by_term.reshape(self.series.terms, len(weights), loads.shape[1])
        return self.series.expand_transpose(self.solve, self._flow.mass, by_term)[0]
