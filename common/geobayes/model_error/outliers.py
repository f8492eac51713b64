"""Gross outliers: readings that the others contradict, while their neighbours fit."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, spatial, special

from geobayes.arrays import Array, Mask
from geobayes.inference.checks import UNLIKELY
from geobayes.model_error.points import Points

NEIGHBOURS = 8  # so up to three bad readings in a row are outliers, and more are a discrepancy
MIN_READINGS = 8
MAX_ROUNDS = 10
_MAD_TO_SD = 1.4826


def find_outliers(
    points: Points, scores_without: Callable[[Mask], Array], used: Mask, *, sd_is_known: bool
) -> Mask:
    """`scores_without` some readings gives how many sds each lies from what the others predict.

    An outlier's score is unlikely for any of the readings. It also stands out from the others'
    scores, both near it and overall, so that a wrong model or an understated noise is not taken for
    outliers.
    """
    outliers, count = np.zeros(len(used), bool), int(used.sum())
    if count < MIN_READINGS:
        return outliers
    (numbers,) = np.nonzero(used)
    places = points[numbers].coordinates()
    near = spatial.KDTree(places).query(places, k=min(NEIGHBOURS + 1, count))[1]

    def scores_of(set_aside: Mask) -> Array:
        outliers[numbers] = set_aside
        return scores_without(outliers)[numbers]

    least = -special.ndtri(UNLIKELY / 2 / count) * sd_is_known
    # A median of n scores is as sure as a variance of about n / 2.
    ratio = -special.stdtrit(count / 2, 10 * UNLIKELY / 2 / count)

    found = np.zeros(count, bool)
    scores = scores_of(found)
    for _ in range(MAX_ROUNDS):
        # An outlier pulls the fit away from its neighbours, so only the worst of them is tried.
        others = np.where(found, 0.0, scores)
        is_suspect = others > max(least, 3 * _MAD_TO_SD * np.median(scores))
        is_suspect &= others >= others[near].max(axis=1)
        if not is_suspect.any():
            break
        tried = scores_of(found | is_suspect)
        typical = np.maximum(np.median(tried), np.median(tried[near], axis=1))
        confirmed = (found | is_suspect) & (tried > np.maximum(least, ratio * _MAD_TO_SD * typical))
        if np.array_equal(confirmed, found):
            break
        found, scores = confirmed, scores_of(confirmed)
    outliers[numbers] = found
    return outliers


def pattern_scores(data: Array, patterns: Array, sd: Array, set_aside: Mask) -> Array:
    """For data that are `patterns`' w plus independent noise of this `sd`; w is standard normal."""
    data, patterns = data / sd, patterns / sd
    kept = patterns[:, ~set_aside]
    # The root of I + kept kept', without squaring the condition of sharp data.
    root = np.linalg.qr(np.vstack([kept.T, np.eye(len(kept))]), mode="r")
    spread = linalg.solve_triangular(root, patterns, trans="T") if len(root) else patterns
    residual = data - (spread[:, ~set_aside] @ data[~set_aside]) @ spread
    leverage = (spread**2).sum(axis=0)
    return np.abs(residual) / np.sqrt(np.maximum(1 + np.where(set_aside, 1, -1) * leverage, 1e-9))
