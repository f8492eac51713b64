"""Gross outliers: readings that the others contradict, while their neighbours fit."""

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
    points: Points, data: Array, patterns: Array, sd: Array, used: Mask, *, sd_is_known: bool
) -> Mask:
    """The data are `patterns`' w plus independent noise of this `sd`, with w standard normal.

    Each is scored by how many sds it lies from what the others predict. An outlier's score is
    unlikely for any of the readings. It also stands out from the others' scores, both near it and
    overall, so that a wrong model or an understated noise is not taken for outliers.
    """
    outliers, count = np.zeros(len(data), bool), int(used.sum())
    if count < MIN_READINGS:
        return outliers
    (numbers,) = np.nonzero(used)
    places = points[numbers].coordinates()
    near = spatial.KDTree(places).query(places, k=min(NEIGHBOURS + 1, count))[1]
    data, white = data[numbers] / sd[numbers], patterns[:, numbers] / sd[numbers]
    least = -special.ndtri(UNLIKELY / 2 / count) * sd_is_known
    # A median of n scores is as sure as a variance of about n / 2.
    ratio = -special.stdtrit(count / 2, 10 * UNLIKELY / 2 / count)

    found = np.zeros(count, bool)
    scores = _scores(data, white, found)
    for _ in range(MAX_ROUNDS):
        # An outlier pulls the fit away from its neighbours, so only the worst of them is tried.
        others = np.where(found, 0.0, scores)
        is_suspect = others > max(least, 3 * _MAD_TO_SD * np.median(scores))
        is_suspect &= others >= others[near].max(axis=1)
        if not is_suspect.any():
            break
        tried = _scores(data, white, found | is_suspect)
        typical = np.maximum(np.median(tried), np.median(tried[near], axis=1))
        confirmed = (found | is_suspect) & (tried > np.maximum(least, ratio * _MAD_TO_SD * typical))
        if np.array_equal(confirmed, found):
            break
        found, scores = confirmed, _scores(data, white, confirmed)
    outliers[numbers] = found
    return outliers


def _scores(data: Array, patterns: Array, set_aside: Mask) -> Array:
    """Each datum's distance from what the others that are kept predict, in sds. Noise has sd 1."""
    kept = patterns[:, ~set_aside]
    # The root of I + kept kept', without squaring the condition of sharp data.
    root = np.linalg.qr(np.vstack([kept.T, np.eye(len(kept))]), mode="r")
    spread = linalg.solve_triangular(root, patterns, trans="T") if len(root) else patterns
    residual = data - (spread[:, ~set_aside] @ data[~set_aside]) @ spread
    leverage = (spread**2).sum(axis=0)
    return np.abs(residual) / np.sqrt(np.maximum(1 + np.where(set_aside, 1, -1) * leverage, 1e-9))
