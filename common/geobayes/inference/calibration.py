"""Calibration: how often intervals hold the truths that their data were simulated from."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.inference.approximation_error import ModelPair
from geobayes.inference.forecast import Forecast
from geobayes.parallel.checkpoint import Checkpoint
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

BINS = 10
MAX_FAILED_SHARE = 0.1


@dataclass(frozen=True)
class Outcome:
    law: Gaussian | Ensemble
    forecast: Forecast | None = None  # of the models' further outputs
    passed: bool = True  # the checks that need no truth


@dataclass(frozen=True)
class Calibration:
    """Arrays have a row for each trial solved. The first four have a column for each part."""

    coverage: Array  # the share of the truth within the 95 % intervals
    sd: Array  # the mean
    squared_error: Array
    ranks: Array  # the share of the truth in each tenth of the posterior
    held: Array  # whether each further output lay within its 90 % interval
    passed: Array
    trials: list[int]
    failed: list[int]


def calibrate(
    posterior: Posterior,
    pair: ModelPair,
    solve: Callable[[Sequence[Posterior], Groups], Iterable[Outcome]],
    groups: Groups,
    *,
    trials: int,
    stream: Stream,
    batch: int = 1,
) -> Calibration:
    """Truths come from `pair`'s joint prior and accurate model. `solve` gets `batch` at a time."""
    layout = posterior.prior.layout
    count = len(posterior.data)
    extra = pair.accurate.data_size - count
    parts = len(layout.parts)

    def score(truth: Array, further: Array, outcome: Outcome) -> Array:
        whole = layout.gather(np.array([truth - outcome.law.mean, outcome.law.sd()]))
        rows = []
        for error, sd in np.split(
            whole, np.cumsum([part.size for part in layout.parts])[:-1], axis=1
        ):
            ranks = np.histogram(special.ndtr(error / sd), BINS, (0, 1))[0] / len(sd)
            rows.append(
                [np.mean(np.abs(error) < 1.959964 * sd), sd.mean(), np.mean(error**2), *ranks]
            )
        low, _, high = outcome.forecast.quantiles if outcome.forecast else np.zeros((3, extra))
        return np.concatenate(
            [np.ravel(rows), (low <= further) & (further <= high), [outcome.passed]]
        )

    saved = [Checkpoint()]

    def run(numbers: range) -> Array:
        # Trials can be long, so each batch saves its own work until the next begins.
        if groups.comm.rank == 0:
            saved[-1].discard()
        saved.append(groups.checkpoint.within(f"trials-{numbers[0]}-{numbers[-1]}"))
        alone = Groups.single(groups.comm, saved[-1])
        truths = pair.joint_prior.draw(stream.child("truth"), numbers)
        try:
            exact = pair.accurate(truths)
            data = exact[:, :count] + posterior.noise.draw(stream.child("noise"), numbers)
            outcomes = solve([replace(posterior, data=row) for row in data], alone)
            return np.array(list(map(score, pair.inferred(truths), exact[:, count:], outcomes)))
        except SolveError:
            if len(numbers) == 1:
                return np.full((1, parts * (3 + BINS) + extra + 1), np.nan)
            half = len(numbers) // 2
            return np.vstack([run(numbers[:half]), run(numbers[half:])])

    record = groups.checkpoint.record("trials")
    table = groups.deal(trials, run, batch=batch, title="Trials", record=record)
    groups.checkpoint.resumed += groups.across.allreduce(sum((c.resumed for c in saved), Counter()))
    solved = ~np.isnan(table).any(axis=1)
    if (~solved).sum() > MAX_FAILED_SHARE * trials:
        raise SolveError(
            f"{(~solved).sum()} of {trials} trials could not be solved. Narrow the priors."
        )
    by_part, held, passed = np.split(table[solved], [parts * (3 + BINS), -1], axis=1)
    by_part = by_part.reshape(solved.sum(), parts, -1)
    numbers = np.flatnonzero(solved).tolist(), np.flatnonzero(~solved).tolist()
    return Calibration(
        by_part[..., 0],
        by_part[..., 1],
        by_part[..., 2],
        by_part[..., 3:],
        held,
        passed[:, 0],
        *numbers,
    )
