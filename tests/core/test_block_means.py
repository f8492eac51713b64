"""Means of blocks of pixels, and their errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from geobayes.io.geo.block_means import Blocks, independent_share, is_wild


def squares(side, width):
    """Equal pixels, in square blocks."""
    rows, columns = np.indices((side, side)).reshape(2, -1) // width
    return Blocks.of(rows * side + columns, np.ones(side**2))


@given(st.integers(0, 2**32), st.integers(1, 200), st.floats(0, 1))
def test_a_mean_is_a_plane_at_the_centroid_whatever_the_gaps(seed, count, share):
    random = np.random.default_rng(seed)
    places, labels = random.uniform(0, 100, (count, 2)), random.integers(0, 30, count)
    sd, is_gap = random.uniform(1, 10, count), random.random(count) < 0.3
    sd[is_gap], slope = np.nan, random.normal(size=2)
    blocks = Blocks.of(labels, np.where(is_gap, 0, sd**-2))
    means, has_mean = blocks.means(np.where(is_gap, np.nan, places @ slope)), blocks.counts > 0
    assert blocks.counts.sum() == (~is_gap).sum() and (np.isnan(means) != has_mean).all()
    assert means[has_mean] == pytest.approx(blocks.centroids(places)[has_mean] @ slope, abs=1e-9)
    least = np.bincount(blocks.block, np.nan_to_num(sd**-2))[has_mean] ** -0.5
    assert blocks.sds(sd, 1.0)[has_mean] == pytest.approx(least)
    for sds in (blocks.sds(sd, share), blocks.correlated_sds(sd, 0.1 + 9 * share, 2)):
        assert (sds[has_mean] >= least * (1 - 1e-9)).all()
        assert (sds[has_mean] <= blocks.means(sd)[has_mean] * (1 + 1e-9)).all()


@pytest.mark.parametrize(("window", "most"), [(1, 1.2), (2, 3.5), (4, 2.5), (16, 1.3)])
def test_errors_of_a_tracking_window_are_not_understated(window, most):
    noise = np.random.default_rng(1).normal(size=(400, 400))
    noise = window * ndimage.uniform_filter(noise, window, mode="wrap")
    plane, sd, blocks = (
        3.0 * np.indices(noise.shape).sum(axis=0),
        np.ones_like(noise),
        squares(400, 5),
    )
    claimed = blocks.sds(sd.ravel(), independent_share(plane + noise, sd))[0]
    assert 0.95 < claimed / blocks.means(noise.ravel()).std() < most


def test_an_uneven_slope_is_no_noise_and_a_few_pixels_show_none():
    random = np.random.default_rng(2)
    x, sd = np.cumsum(random.uniform(10, 50, 300)), np.ones(300)
    assert independent_share(2 * x, sd, x) < 1e-12
    assert independent_share(2 * x + random.normal(size=300), sd, x) > 0.9
    assert independent_share(random.normal(size=20), sd[:20]) == 0


@pytest.mark.parametrize("length", [0.5, 2.0, 10.0])
def test_correlated_blocks_together_say_what_their_pixels_do(length):
    def sd_of_level(x, sd):
        covariance = np.outer(sd, sd) * np.exp(-np.abs(x - x[:, None]) / length)
        return np.linalg.solve(covariance, np.ones(len(x))).sum() ** -0.5

    x, sd = np.arange(400.0), np.ones(400)
    blocks = Blocks.of(np.arange(400) // 8, sd)
    found = sd_of_level(blocks.means(x), blocks.correlated_sds(sd, length, 1))
    assert found == pytest.approx(sd_of_level(x, sd), rel=0.03)


def test_a_spike_is_wild_but_a_shear_margin_is_not():
    values = np.random.default_rng(3).normal(size=(60, 60)) + 900 * np.tanh(np.arange(60) / 2 - 15)
    values[10, 10] += 40
    values[20:25, 5:9] = np.nan
    assert np.argwhere(is_wild(values, 1.0)).tolist() == [[10, 10]]
