"""One run in time steps, kept so that a report can ask many things of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.observation import Observation
from aquifer_inverse.model.step_plan import between_steps
from geobayes.arrays import Array
from geobayes.fem import TransientProblem
from geobayes.fem.integral import Integral
from geobayes.fem.stepper import Step
from geobayes.parallel.layout import sum_over


@dataclass(frozen=True)
class Recording:
    """Each run's problem, with its steps. The first step only holds the start.

    Between steps, heads are interpolated. A run that never changes has no further steps.
    """

    aquifer: Aquifer
    parameters: Array
    problems: Sequence[TransientProblem]
    steps: Sequence[list[Step]]

    def read(self, observation: Observation) -> Array:
        """As `Method.predict`."""
        aquifer, data = self.aquifer, np.zeros(len(observation.times))
        sites = aquifer.spaces.own_share(observation.sites)
        integrals = {
            site: Integral(aquifer.boundaries[name].inflow, aquifer.head)
            for name, site in observation.integrals.items()
        }
        for run, weights in enumerate(observation.on_whole_heads.T):
            if not weights.any():
                continue
            table = np.empty((len(self.steps[run]), sites.shape[0]))
            for row, _ in zip(table, self._shown(run, self.steps[run]), strict=True):
                row[:] = sites @ aquifer.head.x.array
                for site, integral in integrals.items():
                    row[site] = integral.value()
            shares = self._between(run, observation.times).tocoo()
            values = shares.data * table[shares.col, observation.site_of_datum[shares.row]]
            data += weights * np.bincount(shares.row, values, len(data))
        return sum_over(aquifer.layout.comm, data)

    def history(self, times: Array) -> tuple[Array, list[Iterator[float]]]:
        """As `Method.history`."""
        aquifer, heads = self.aquifer, []
        for run, steps in enumerate(self.steps):
            shares = self._between(run, times)
            used = np.unique(shares.indices)
            shown = self._shown(run, [steps[number] for number in used])
            heads.append(shares[:, used] @ np.array([aquifer.head.x.array.copy() for _ in shown]))
        changes = np.stack([heads[0], *(own - heads[0] for own in heads[1:])], axis=1)
        rows = aquifer.spaces.dofs.from_local(changes.reshape(-1, changes.shape[2]))
        return rows, [self._moments(run, float(times[-1])) for run in range(len(self.steps))]

    def _moments(self, run: int, end: float) -> Iterator[float]:
        steps = self.steps[run]
        if len(steps) == 1:
            yield from (1.0 if self.aquifer.site.steady else end for _ in self._shown(run, steps))
        else:
            within = [step for step in steps[1:] if step.start >= 0 and step.end <= end]
            yield from self.problems[run].stages_of(self.parameters, within)

    def _shown(self, run: int, steps: Sequence[Step]) -> Iterator[None]:
        return self.problems[run].ends_of(self.parameters, steps)

    def _between(self, run: int, times: Array) -> sparse.csr_array:
        ends = np.array([step.end for step in self.steps[run]])
        return between_steps(self.aquifer.forcing.patterns, ends, times)
