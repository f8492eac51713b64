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

BINS = 10  # of the rank histogram
Z_95 = 1.959964  # the sds to either side that hold 95 % of a Gaussian
MAX_FAILED_SHARE = 0.1  # of the trials; leaving out more would bias the coverage


@dataclass(frozen=True)
class Outcome:
    """What one inversion gave, as the `solve` of `calibrate` returns it.

    Attributes:
        law: The posterior of the parameters.
        forecast: Of the models' outputs after the data, if they have any.
        passed: Whether it passed the checks that need no truth.
    """

    law: Gaussian | Ensemble
    forecast: Forecast | None = None
    passed: bool = True


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`.

    Each array has a row for each trial that was solved. The first four have a column for each part
    of the parameters.

    Attributes:
        coverage: The share of the part's true values within 1.96 sds of the posterior's mean. It
            should average 0.95.
        sd: The posterior's sd, averaged over the part.
        squared_error: The mean square of the truth less the posterior's mean.
        ranks: Along a third axis, the share of the true values in each tenth of the posterior,
            taken as Gaussian. Each should average 0.1.
        held: For each output after the data, 1 if its 90 % interval held the truth, and else 0.
        passed: 1 if the trial's `Outcome` passed, and else 0.
        trials: The numbers of the trials that were solved.
        failed: The numbers of the others.
    """

    coverage: Array
    sd: Array
    squared_error: Array
    ranks: Array
    held: Array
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
    """Inverts data simulated from known truths, and counts how often the intervals hold them.

    Args:
        posterior: The problem. Each trial replaces its data, with a draw of its noise added.
        pair: Truths are drawn from its joint prior, and its accurate model gives their data.
        solve: From some posteriors, and the `Groups` to solve them on, to an `Outcome` for each.
        groups: They share the trials.
        trials: The number of truths.
        stream: For the truths and the noise.
        batch: The most posteriors in one call of `solve`.

    Returns:
        A `Calibration`.

    Raises:
        SolveError: If over a tenth of the trials cannot be solved.
    """
    layout = posterior.prior.layout
    count = len(posterior.data)
    extra = pair.accurate.data_size - count
    parts = len(layout.parts)

    def score(truth: Array, further: Array, outcome: Outcome) -> Array:
        law = outcome.law  # it may have the accurate model's further parts too
        mean, sds = layout.join(law.layout.split(np.array([law.mean, law.sd()])))
        rows = []
        for error, sd in layout.whole_parts(np.array([truth - mean, sds])).values():
            ranks = np.histogram(special.ndtr(error / sd), BINS, (0, 1))[0] / len(sd)
            coverage = np.mean(np.abs(error) < Z_95 * sd)
            rows.append([coverage, sd.mean(), np.mean(error**2), *ranks])
        low, _, high = outcome.forecast.quantiles if outcome.forecast else np.zeros((3, extra))
        held = (low <= further) & (further <= high)
        return np.concatenate([np.ravel(rows), held, [outcome.passed]])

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
    coverage, sd, squared_error = (by_part[..., column] for column in range(3))
    return Calibration(coverage, sd, squared_error, by_part[..., 3:], held, passed[:, 0], *numbers)
