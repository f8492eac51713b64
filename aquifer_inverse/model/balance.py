"""The whole aquifer through a run: its heads, and its water budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.forcing import weather_drive
from aquifer_inverse.model.series.lags import Lags
from aquifer_inverse.model.stresses import WELLS
from geobayes.arrays import Array, Mask

MAX_SNAPSHOTS = 24
MEMORIES = 6  # of reservoirs, from the time between two turns to that of the whole run


@dataclass(frozen=True)
class History:
    """`heads` go by time, run and dof. The first time is the start, and the last the end."""

    times: Array
    heads: Array
    budgets: dict[str, dict[str, float]]  # for each test: inflows in m^3, or m^3/d if steady

    @classmethod
    def of(
        cls, model: AquiferModel, parameters: Array, end: float, *, pumping_only: bool
    ) -> History:
        """`pumping_only` leaves the background out of the budget, as an unbounded aquifer needs."""
        aquifer, site = model.aquifer, model.aquifer.site
        times = snapshot_times(aquifer, end)
        heads, moments = model.history(parameters, times)

        def budget(run: int) -> dict[str, float]:
            ends = heads[[0, -1]][:, sorted({0, run})].sum(axis=1)
            return _budget(aquifer, run, moments[run], end, ends)

        left_out = budget(0) if pumping_only else {}
        budgets = {}
        for run, test in enumerate(site.tests, 1):
            inflows = budget(run)
            budgets[test] = {name: flow - left_out.get(name, 0.0) for name, flow in inflows.items()}
            # Conduction only moves water about, unless its term has been given a source.
            if abs(budgets[test]["conduction"]) < 1e-6 * (1 + max(map(abs, inflows.values()))):
                del budgets[test]["conduction"]
        return cls(times, heads, budgets)


def snapshot_times(aquifer: Aquifer, end: float) -> Array:
    """The start, the end, and moments just before the forcing changes, when heads peak.

    Of many such moments it takes a few, and those at which a reservoir would be at its extremes.
    """
    patterns = [pattern for pattern in aquifer.forcing.patterns if pattern.times[-1] > 0]
    turns = np.concatenate([[], *(pattern.times for pattern in patterns)])
    turns = np.unique(turns[(turns > 0) & (turns < end)])
    chosen = [turns[:: len(turns) // MAX_SNAPSHOTS + 1]]
    if len(turns) >= MAX_SNAPSHOTS:
        rates = 1 / np.geomspace(np.median(np.diff(turns)), end, MEMORIES)
        levels: dict[str, Array] = {}  # for each kind of forcing, by turn and rate
        for pattern in patterns:
            lags, kind = (
                Lags(turns, pattern.times, pattern.sizes),
                "" if pattern.is_weather else pattern.label,
            )
            level = lags.total(0, np.inf)[:, None] - lags.decayed(rates, 0, np.inf)
            sign = -1 if pattern.label == weather_drive("evaporation") else 1
            levels[kind] = levels.get(kind, 0.0) + sign * level
        for level in levels.values():
            chosen += [turns[level.argmin(axis=0)], turns[level.argmax(axis=0)]]
    return np.concatenate([[0.0], np.unique(np.concatenate(chosen)), [end]])


def _budget(
    aquifer: Aquifer, run: int, moments: Iterator[float], end: float, ends: Array
) -> dict[str, float]:
    """The inflows by their cause, each from the residual's own term. `ends` are whole heads."""
    spaces, numbers, stack = aquifer.spaces, aquifer.spaces.dofs.numbers, aquifer.stack
    terms = [*aquifer.terms.items(), *((name, b.term) for name, b in aquifer.boundaries.items())]
    at_dofs = {name: np.zeros(len(numbers)) for name, _ in terms}
    for weight in moments:
        for name, term in terms:
            at_dofs[name] -= weight * aquifer.assemble(term)
    for sign, heads in zip((1, -1), ends, strict=True) if aquifer.content else ():
        aquifer.head.x.array[:] = heads[numbers]
        at_dofs["storage"] = at_dofs.get("storage", 0.0) + sign * aquifer.assemble(aquifer.content)
    if aquifer.site.steady:
        at_dofs = {name: q for name, q in at_dofs.items() if not name.startswith("storage")}
    for pattern in aquifer.forcing.patterns:
        if pattern.label == WELLS:
            days = 1.0 if aquifer.site.steady else end - np.clip(pattern.times, 0, end)
            amount = np.sum(pattern.sizes * days) * (not {0, run}.isdisjoint(pattern.runs))
            inflow = amount * spaces.own_share(pattern.load).toarray()[0]
            at_dofs[WELLS] = at_dofs.get(WELLS, 0.0) + inflow

    def total(inflows: Array, chosen: Mask) -> float:
        """Into these heads. What a tied dof takes, it gives to the heads that it is tied to."""
        return spaces.mesh.comm.allreduce(float(inflows @ (stack.ties @ (1.0 * chosen))[numbers]))

    totals = {name: total(inflows, stack.is_head) for name, inflows in at_dofs.items()}
    # A fixed head supplies whatever its own equations lack.
    lacking = -np.sum(list(at_dofs.values()), axis=0)
    for name, is_fixed in aquifer.forcing.fixed_dofs.items():
        totals[name] = totals.get(name, 0.0) + total(lacking, is_fixed)
    return totals
