"""Steps in time for groundwater flow, chosen from the schedules and the readings alone.

After a jump in the forcing, diffusion is smooth in the logarithm of the time since. So steps can
grow with that time, at any diffusivity; and dense readings can be interpolated.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from aquifer_inverse.model.forcing import Pattern
from geobayes.arrays import Array, Indices

GROWTH = 1.5  # of the time since the last jump, over a step
# From a jump to the next reading there is one step, and one more for each of these that the jump
# exceeds, as a share of its schedule's largest value. One step errs by up to a tenth of the jump.
LARGE_JUMPS = (0.03, 0.15)
WEATHER_WEIGHT = 0.1  # rain is even in space, so its jumps matter this much less than a well's
# A schedule with so many jumps for each reading is averaged over the steps. Those shrink toward
# each reading, from so many of the schedule's intervals down to one, halving every third step.
MANY_JUMPS, LONGEST_AVERAGE = 4, 16
_NEIGHBOURS = 4  # of a reading that is interpolated


@dataclass(frozen=True)
class StepPlan:
    """`patterns` are the forcing to step through, and `steps` the times."""

    patterns: list[Pattern]
    steps: Array

    @classmethod
    def of(
        cls,
        patterns: Sequence[Pattern],
        start: float,
        times: Array,
        fineness: float,
        is_at_rest: bool,
    ) -> StepPlan:
        """From `start` through readings at these times."""
        readings = np.unique(np.append(times, 0.0))
        is_averaged = [_is_averaged(pattern, readings) for pattern in patterns]
        sizes = {start: float(not is_at_rest)}  # a start that is out of balance acts as a jump
        for pattern in (p for p, own in zip(patterns, is_averaged, strict=True) if not own):
            weight = WEATHER_WEIGHT if pattern.is_weather else 1.0
            shares = weight * np.abs(pattern.sizes) / np.abs(np.cumsum(pattern.sizes)).max()
            for time, share in zip(pattern.times.tolist(), shares.tolist(), strict=True):
                if start <= time < readings[-1] and share > 0:
                    sizes[time] = max(share, sizes.get(time, 0.0))

        jumps, steps = sorted(sizes), [np.array([start]), readings]
        for jump, end in zip(jumps, [*jumps[1:], readings[-1]], strict=True):
            inner = readings[
                np.searchsorted(readings, jump, "right") : np.searchsorted(readings, end)
            ]
            lags = np.append(inner, end) - jump
            count = np.ceil(fineness * (1 + np.sum(sizes[jump] > np.array(LARGE_JUMPS))))
            steps += [jump + lags[0] * np.arange(count) / count, _growing(lags, fineness) + jump]
        for pattern in itertools.compress(patterns, is_averaged):
            steps.append(_toward(readings, start, np.median(np.diff(pattern.times[1:])), fineness))
            steps.append(pattern.times[:1].clip(start, readings[-1]))  # nothing acts before it
        nodes = np.unique(np.concatenate(steps))
        return cls(
            [
                _averaged(p, nodes) if own else p
                for p, own in zip(patterns, is_averaged, strict=True)
            ],
            nodes,
        )


def anchors(patterns: Sequence[Pattern], times: Array, fineness: float) -> Array:
    """Those of the readings' times that need a step of their own."""
    distinct, jumps = np.unique(times), _jumps(patterns)
    periods, chosen = np.searchsorted(jumps, distinct) - 1, []
    for own in _groups(periods):
        logs = np.log(distinct[own] - jumps[periods[own[0]]])
        kept = _thinned(logs, np.log(GROWTH) / max(fineness, 1.0))
        is_dense = _NEIGHBOURS <= len(kept) < len(own) / 1.5
        chosen.append(distinct[own[kept] if is_dense else own])
    return np.concatenate(chosen)


def between_steps(patterns: Sequence[Pattern], steps: Array, times: Array) -> sparse.csr_array:
    """From values at the times of `steps`, to these `times`. It is cubic, or linear past a jump."""
    distinct, which = np.unique(times.clip(steps[0], steps[-1]), return_inverse=True)
    jumps = np.append(_jumps(patterns), np.inf)
    periods = np.searchsorted(jumps, distinct) - 1
    # The steps that lie in each time's period.
    first, stop = (np.searchsorted(steps, jumps[periods + side], "right") for side in (0, 1))
    following = np.searchsorted(steps, distinct)
    is_smooth = (first < following) & (following < stop)
    counts = np.where(is_smooth, np.minimum(stop - first, _NEIGHBOURS), 2)
    counts[steps[following] == distinct] = 1
    starts = np.where(
        is_smooth, (following - counts // 2).clip(first, stop - counts), following - counts + 1
    )

    columns = np.minimum(starts[:, None] + np.arange(_NEIGHBOURS), (starts + counts - 1)[:, None])
    places = np.column_stack([distinct, steps[columns]])
    places[is_smooth] = np.log(places[is_smooth] - jumps[periods[is_smooth], None])
    wanted, near = places[:, 0], places[:, 1:]
    weights = (np.arange(_NEIGHBOURS) < counts[:, None]).astype(float)
    for i, j in itertools.permutations(range(_NEIGHBOURS), 2):  # Lagrange's formula
        own = max(i, j) < counts
        weights[own, i] *= (wanted - near[:, j])[own] / (near[:, i] - near[:, j])[own]
    entries = weights.ravel(), columns.ravel(), _NEIGHBOURS * np.arange(len(distinct) + 1)
    matrix = sparse.csr_array(entries, (len(distinct), len(steps)))
    matrix.eliminate_zeros()
    return matrix[which]


def _jumps(patterns: Sequence[Pattern]) -> Array:
    """With one before time 0, and one at it."""
    return np.unique(np.concatenate([[-1.0, 0.0], *(p.times[p.times > 0] for p in patterns)]))


def _groups(numbers: Indices) -> list[Indices]:
    """The places of each run of equal numbers."""
    return np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(numbers)) + 1)


def _thinned(logs: Array, spacing: float) -> Indices:
    """As few as leave no wider gap than `spacing`, where there was none."""
    kept = [0]
    while kept[-1] < len(logs) - 1:
        within = int(np.searchsorted(logs, logs[kept[-1]] + spacing, "right")) - 1
        kept.append(max(within, kept[-1] + 1))
    return np.array(kept)


def _growing(lags: Array, fineness: float) -> Array:
    """The further lags that are needed between these."""
    further = [np.empty(0)]
    for first, last in itertools.pairwise(lags.tolist()):
        count = np.ceil(fineness * np.ceil(np.log(last / first) / np.log(GROWTH) - 1e-9))
        further.append(first * (last / first) ** (np.arange(1, count) / count))
    return np.concatenate(further)


def _is_averaged(pattern: Pattern, readings: Array) -> bool:
    return bool(np.sum(pattern.times < readings[-1]) > MANY_JUMPS * len(readings) + 100)


def _toward(readings: Array, start: float, interval: float, fineness: float) -> Array:
    lengths = np.round(2 ** np.arange(0, np.log2(LONGEST_AVERAGE) + 0.1, 1 / (3 * fineness)))
    steps = [np.empty(0)]
    for first, last in itertools.pairwise(np.unique(np.append(readings, start)).tolist()):
        repeats = int((last - first) / interval / lengths[-1])
        lags = interval * np.cumsum(np.append(lengths, np.full(repeats, lengths[-1])))
        steps.append(last - lags[lags < last - first - interval / 2])
    return np.concatenate(steps)


def _averaged(pattern: Pattern, steps: Array) -> Pattern:
    """With its mean over each step. What held before the first is kept."""
    values = np.append(0.0, np.cumsum(pattern.sizes))
    times = np.union1d(pattern.times.clip(steps[0], steps[-1]), steps)
    held = values[np.searchsorted(pattern.times, times[:-1], "right")]
    amounts = np.append(0.0, np.cumsum(held * np.diff(times)))[np.searchsorted(times, steps)]
    means = np.append(
        values[np.searchsorted(pattern.times, steps[0])], np.diff(amounts) / np.diff(steps)
    )
    return replace(pattern, times=np.append(-np.inf, steps[:-1]), sizes=np.diff(means, prepend=0.0))
