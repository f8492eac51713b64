"""Which step responses add up to the head at given times. None of it depends on the parameters."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.model.forcing import FOR_EVER, Forcing, Pattern
from aquifer_inverse.model.series.lags import Lags
from aquifer_inverse.model.series.step_response import ChebyshevSeries, cover
from geobayes.arrays import Array, Indices, Mask

CONSTANT = ""  # in place of a drive's name, for the loads of the residual that have no schedule


@dataclass
class Source:
    """A load and a lift with one schedule. It costs at most one series, whatever the schedule."""

    load: sparse.csr_array
    lift: sparse.csr_array
    times: Array
    sizes: Array
    runs: tuple[int, ...]
    carries: int | None = None  # the run whose starting state, and its imbalance, it also holds
    # Loads that depend on the parameters: how much it has of each, by the name of its drive.
    drives: dict[str, float] = field(default_factory=dict)

    @property
    def has_start(self) -> bool:
        """Whether it sets heads itself, by a state or a lift; or has a drive."""
        return self.carries is not None or self.lift.nnz > 0 or bool(self.drives)

    def add(self, pattern: Pattern, scale: float) -> None:
        self.load, self.lift = self.load + scale * pattern.load, self.lift + scale * pattern.lift
        if pattern.is_drive:
            self.drives[pattern.label] = self.drives.get(pattern.label, 0.0) + scale


@dataclass(frozen=True)
class Superposition:
    """The wanted heads are `probes`: each is a time, and a row of weights on the runs.

    probe = sum over sources of (start weight * start + sum over series of weights . v)
    """

    sources: list[Source]  # those that have a start come first
    times: Array
    runs: Array
    integrated: Mask  # the probes that are the head's integral over time, from the origin
    origin: float

    @classmethod
    def of(
        cls,
        forcing: Forcing,
        times: Array,
        runs: Array,
        integrated: Mask,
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
        carriers[0].drives[CONSTANT] = 1.0
        others: dict[object, Source] = {}
        for pattern in forcing.patterns:
            begins = starts[pattern.runs[0]]
            # A state already holds the lifts from before it, but a load goes on acting.
            is_ahead = (pattern.times >= origin) & (pattern.times > FOR_EVER)
            wanted = (pattern.times < times.max()) & (is_ahead | (pattern.lift.nnz == 0))
            # Steps from before the beginning become one.
            at, step = np.unique(np.maximum(pattern.times[wanted], begins), return_inverse=True)
            sizes = np.bincount(step, pattern.sizes[wanted])
            if not sizes.any():
                continue
            if (at == begins).all() and pattern.lift.nnz == 0:
                for run in pattern.runs:
                    carriers[run].add(pattern, sizes.sum())
                continue
            scale = sizes[np.abs(sizes).argmax()]
            key = (pattern.runs, at.tobytes(), (sizes / scale).round(14).tobytes())
            source = others.setdefault(
                key, Source(nothing, nothing, at, sizes / scale, pattern.runs)
            )
            source.add(pattern, scale)
        carriers = [s for s in carriers if s.carries == 0 or s.load.nnz or not at_rest]
        sources = [s for s in (*carriers, *others.values()) if runs[:, s.runs].any()]
        sources.sort(key=lambda source: not source.has_start)
        return cls(sources, times, runs, integrated, origin)

    @cached_property
    def start_count(self) -> int:
        """The number of sources that have a start."""
        return sum(source.has_start for source in self.sources)

    @cached_property
    def series(self) -> list[tuple[ChebyshevSeries, Indices]]:
        """Each with the sources that it serves."""
        lags = [self._seen_by_probes(source)[2] for source in self.sources]

        def is_served(series: ChebyshevSeries, own: Lags) -> bool:
            return bool((own.older_than(series.shortest) > own.older_than(series.longest)).any())

        return [
            (series, np.flatnonzero([is_served(series, own) for own in lags]))
            for series in cover(lags)
        ]

    def start_weights(self) -> Array:
        """By probe, and by source that has a start."""
        weights = np.zeros((len(self.times), self.start_count))
        for number, source in enumerate(self.sources[: self.start_count]):
            probes, shares, lags = self._seen_by_probes(source)
            if source.carries is None:
                acting = np.where(
                    self.integrated[probes], lags.integral(0.0, np.inf), lags.total(0.0, np.inf)
                )
            else:
                acting = self._constant[probes]
            weights[probes, number] = shares * acting
        return weights

    def series_weights(self, series: ChebyshevSeries, served: Indices) -> Array:
        """By probe, term and served source."""
        weights = np.zeros((len(self.times), series.terms, len(served)))
        for place, number in enumerate(served):
            probes, shares, lags = self._seen_by_probes(self.sources[number])
            if series.shift == 0:
                shares = shares * self._constant[probes]
            coefficients = series.coefficients(lags, self.integrated[probes])
            weights[probes, :, place] = shares[:, None] * coefficients
        return weights

    @cached_property
    def _constant(self) -> Array:
        """What each probe makes of a head that is 1 at all times."""
        return np.where(self.integrated, self.times - self.origin, 1.0)

    def _seen_by_probes(self, source: Source) -> tuple[Indices, Array, Lags]:
        """The probes that feel a source, their weights on its runs, and their lags."""
        on_runs = self.runs[:, source.runs]
        (probes,) = np.nonzero(on_runs.any(axis=1))
        lags = Lags(self.times[probes], source.times, source.sizes)
        return probes, on_runs[probes].sum(axis=1), lags
