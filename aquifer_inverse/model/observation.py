"""How sensors read an aquifer's dofs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.discs import disc_means
from aquifer_inverse.model.parameters import Meaning, layers_of, owners
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import changes
from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.fem.integral import Integral
from geobayes.parallel.prolongation import selection

JUST_AFTER = 1e-3  # a slug is read at time 0 after this share of the time to the next reading


@dataclass(frozen=True)
class Observation:
    """datum = its row of `sites`, on its sum of the runs at its time, plus its offset.

    A flow whose law is not linear has an empty row, and is an integral along its boundary instead.
    """

    sites: sparse.csr_array  # weights on the stack's dofs
    site_of_datum: Indices
    runs: Array  # the weight of each run in each datum: see `forcing`
    times: Array
    offsets: Array  # what no head gives: the flow that a river's stage drives
    integrals: dict[str, int]  # the site of each such boundary

    @classmethod
    def of(cls, sensors: Sensors, aquifer: Aquifer) -> Observation:
        site, stack = aquifer.site, aquifer.stack
        sensors.check_values(site)
        spots, site_of_datum = sensors.spots(site)
        rows = disc_means(stack.grid, spots.centres, spots.radii, spots.wells >= 0)
        levels = np.array([stack.level_dofs.get(well, -1) for well in spots.wells.tolist()])
        levels[~spots.is_in_well] = -1
        spans = np.ceil(spots.openings[:, 1]) - np.floor(spots.openings[:, 0])
        if (is_mixed := ((spans > 1) & (levels < 0))[site_of_datum]).any() and _shares_vary(
            aquifer
        ):
            raise InputError(
                f"{sensors.describe(int(is_mixed.argmax()))} is open to several layers, whose "
                "shares in it depend on what is inferred. Add it as a well with that screen, a "
                "radius and rate = 0."
            )
        of_aquifer = sparse.diags_array(1.0 * (levels < 0)) @ stack.reading(
            rows, spots.openings, spots.cells
        )
        sites = sparse.csr_array(of_aquifer + selection(levels, stack.size))

        runs, offsets, integrals = sensors.runs(site), np.zeros(len(sensors.time)), {}
        for number in np.unique(sensors.river[sensors.river >= 0]):
            boundary, is_flow = site.boundaries[number], sensors.river == number
            if boundary.is_fixed:
                raise InputError(f"{boundary.name}: its flow is read, so give it is_gauged=True.")
            site_of_datum[is_flow], term = sites.shape[0], aquifer.boundaries[boundary.name]
            by_head = sparse.csr_array((1, stack.size))
            if term.is_linear:
                inflow = Integral(term.inflow, aquifer.head)
                aquifer.head.x.array[:], term.value.value = 0.0, 1.0
                by_head = aquifer.spaces.summed(inflow.slope().toarray()[0])
                times, sizes = changes(boundary.value)
                stages = np.cumsum(sizes)[np.searchsorted(times[1:], sensors.time[is_flow])]
                by_stage = aquifer.layout.comm.allreduce(inflow.value())
                offsets[is_flow] = runs[is_flow, 0] * stages * by_stage
            else:
                integrals[boundary.name] = sites.shape[0]
            sites = sparse.vstack([sites, by_head], format="csr")
        times = sensors.time
        if any(well.slug for well in site.wells):
            times = np.where(times > 0, times, JUST_AFTER * times[times > 0].min(initial=1e-3))
        return cls(sites, site_of_datum, runs, times, offsets, integrals)

    @property
    def on_whole_heads(self) -> Array:
        """As `runs`, on each test's whole head in place of its change."""
        return np.column_stack([self.runs[:, 0] - self.runs[:, 1:].sum(axis=1), self.runs[:, 1:]])

    def take(self, data: Indices, times: Array) -> Observation:
        """These data, at other times, and with no offsets."""
        sites, runs = self.site_of_datum[data], self.runs[data]
        return Observation(self.sites, sites, runs, times, np.zeros(len(data)), self.integrals)


def _shares_vary(aquifer: Aquifer) -> bool:
    """Whether a parameter changes the transmissivity of some layers and not of all."""
    names = aquifer.layout.columns
    return any(
        len(layers_of(aquifer.site, name, names)) < len(aquifer.known)
        for name in names
        if Meaning.of(name).quantity in ("conductivity", "thickness")
    )


def conductance_rows(sensors: Sensors, aquifer: Aquifer) -> sparse.csr_array | None:
    """From this rank's parameters to its share of the logarithm of the factor on each flow.

    A flow is proportional to its bed's conductance. None if no datum has such a factor.
    """
    layout, having = aquifer.layout, owners(aquifer.site, "conductance")
    names = [name for name in layout.columns if Meaning.of(name).quantity == "conductance"]
    if not (names and np.isin(sensors.river, having).any()):
        return None
    rows = np.zeros((len(having) + 1, layout.size))
    starts = dict(
        zip(layout.columns, np.cumsum([0, *(p.size for p in layout.parts)]), strict=False)
    )
    for name in names:
        rows[:-1, starts[name] : starts[name] + len(having)] = np.eye(len(having))
    entries = [having.index(n) if n in having else -1 for n in sensors.river.tolist()]
    return sparse.csr_array(layout.local(rows))[np.array(entries)]
