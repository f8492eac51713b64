"""Which step responses add up to the head at given times. None of it depends on the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.forcing import FOR_EVER, Forcing
from aquifer_inverse.step_response import Series, cover
from geobayes.arrays import Array, Indices

_LAGS_AT_ONCE = 200_000  # a logger's readings times a long schedule's steps are many millions


@dataclass
class Source:
    """A load and a lift with one schedule. It costs one series of solves, whatever the schedule."""

    load: sparse.csr_array
    lift: sparse.csr_array
    times: Array
    sizes: Array
    runs: tuple[int, ...]
    carries: int | None = None  # the run whose starting state, and its imbalance, it also holds


@dataclass(frozen=True)
class Superposition:
    """The wanted heads are `probes`: each is a time, and a row of weights on the runs.

    probe = sum over sources of (direct * (start + lift) + sum over series of weights . v)
    """

    sources: list[Source]
    times: Array
    runs: Array
    origin: float

    @classmethod
    def of(
        cls,
        forcing: Forcing,
        times: Array,
        runs: Array,
        *,
        origin: float,
        at_rest: bool,
        balanced: bool,
    ) -> Superposition:
        """From `origin`, at which the pumping runs are `at_rest` or have states of their own.

        If `balanced`, the background has had for ever to settle.
        """
        nothing = sparse.csr_array((1, len(forcing.is_fixed)))
        starts = [FOR_EVER if balanced else origin] + [origin] * (runs.shape[1] - 1)
        carriers = [
            Source(nothing, nothing, np.array([t]), np.ones(1), (r,), r)
            for r, t in enumerate(starts)
        ]
        others: dict[object, Source] = {}
        for pattern in forcing.patterns:
            begins = starts[pattern.runs[0]]
            # A state already holds the lifts from before it, but a load goes on acting.
            is_ahead = (pattern.times >= origin) & (pattern.times > FOR_EVER)
            wanted = (pattern.times < times.max()) & (is_ahead | (pattern.lift.nnz == 0))
            at = np.maximum(pattern.times[wanted], begins)
            sizes = pattern.sizes[wanted]
            if not sizes.any():
                continue
            if (at == begins).all() and pattern.lift.nnz == 0:
                for run in pattern.runs:
                    carriers[run].load = carriers[run].load + sizes.sum() * pattern.load
                continue
            scale = sizes[np.abs(sizes).argmax()]
            key = (pattern.runs, at.tobytes(), (sizes / scale).round(14).tobytes())
            source = others.setdefault(
                key, Source(nothing, nothing, at, sizes / scale, pattern.runs)
            )
            source.load, source.lift = (
                source.load + scale * pattern.load,
                source.lift + scale * pattern.lift,
            )
        carriers = [s for s in carriers if s.carries == 0 or s.load.nnz or not at_rest]
        return cls(
            [s for s in (*carriers, *others.values()) if runs[:, s.runs].any()], times, runs, origin
        )

    def _lags(self, source: Source) -> Iterator[tuple[slice, Array]]:
        """By probe and step, for some probes at a time. Zero is not yet, or in another run."""
        count = max(_LAGS_AT_ONCE // len(source.times), 1)
        for first in range(0, len(self.times), count):
            probes = slice(first, first + count)
            times = self.times[probes, None]
            lags = times - source.times
            is_felt = self.runs[probes, source.runs].any(axis=1, keepdims=True)
            # A reading at the time of a change, but for round-off, comes just before it.
            yield probes, np.where(is_felt & (lags > 1e-12 * np.abs(times)), lags, 0.0)

    @cached_property
    def series(self) -> list[tuple[Series, Indices]]:
        """Each with the sources that it serves."""
        lags = [
            np.concatenate([np.unique(block) for _, block in self._lags(source)])
            for source in self.sources
        ]
        return [
            (
                series,
                np.flatnonzero(
                    [((own > series.shortest) & (own <= series.longest)).any() for own in lags]
                ),
            )
            for series in cover(np.concatenate([[0.0], *lags]))
        ]

    def weights(self, *, integrated: bool = False) -> tuple[Array, list[Array]]:
        """`direct`, by probe and source; and for each series, weights by probe, term and source.

        `integrated` gives the probes' integrals over time, from the origin.
        """
        direct = np.zeros((len(self.times), len(self.sources)))
        weights = [
            np.zeros((len(self.times), series.terms, len(served))) for series, served in self.series
        ]
        elapsed = self.times - self.origin if integrated else np.ones(len(self.times))
        for number, source in enumerate(self.sources):
            share = self.runs[:, source.runs].sum(axis=1)
            for probes, lags in self._lags(source):
                acting = (lags if integrated else lags > 0) @ source.sizes
                direct[probes, number] = acting if source.carries is None else elapsed[probes]
                for (series, served), block in zip(self.series, weights, strict=True):
                    for place in np.flatnonzero(served == number):
                        scale = share[probes] * (elapsed[probes] if series.shift == 0 else 1.0)
                        rows = series.coefficients(lags, source.sizes, integrated=integrated)
                        block[probes, :, place] = scale[:, None] * rows
            direct[:, number] *= share
        return direct, weights
