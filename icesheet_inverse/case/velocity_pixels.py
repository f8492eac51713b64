"""Pixels of velocity: which of them count, how much, and what error their means have."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.case.readings import AVERAGING_FACTOR
from geobayes.io.geo.block_means import Blocks, independent_share, is_wild
from icesheet_inverse.case.schema import IceObservations
from icesheet_inverse.case.velocity_maps import Layers


@dataclass(frozen=True)
class Pixels:
    """Those of one window of the rasters. Make them with `Pixels.of`.

    Attributes:
        keys: The case's [observations].
        layers: The velocities and their errors, in m/a.
        weights: Of each pixel; 0 in a gap. The components share them, so that they share a place.
        wild: How many have been left out, for lying far from their neighbours.
        independent: The share of their stated variance that changes from pixel to pixel.
        dimension: 1 along a flowline, and 2 on a map.
    """

    keys: IceObservations
    layers: Layers
    weights: Array
    wild: int
    independent: float
    dimension: int

    @classmethod
    def of(
        cls,
        keys: IceObservations,
        layers: Layers,
        layout: Mask,
        x: Array | None,
        *,
        drops_wild: bool,
    ) -> Pixels:
        """The pixels lie, in order, where `layout` is true; and along a flowline, at `x` in m."""
        is_valid = np.isfinite(list(layers.values())).all(axis=0)

        def laid_out(values: Array | float) -> Array:
            grid = np.full(layout.shape, np.nan)
            grid[layout] = np.where(is_valid, values, np.nan)
            return grid

        stated = keys.sigma if isinstance(keys.sigma, float) else 0.0
        wild, shares = np.zeros(len(is_valid), bool), []
        for name in layers.keys() & {"vx", "vy", "speed"}:
            values = laid_out(layers[name])
            sd = laid_out(layers.get(f"sigma_{name}", layers.get("sigma", stated)))
            if drops_wild:
                wild |= is_wild(values, sd)[layout]
            shares.append(independent_share(values, sd, x) if (sd > 0).any() else 0.0)
        sds = [column for name, column in layers.items() if name.startswith("sigma")]
        variance = np.square(sds).sum(axis=0) if sds else 1.0
        weights = np.where(is_valid & ~wild, 1 / variance, 0.0)
        return cls(keys, layers, weights, int(wild.sum()), min(shares), layout.ndim)

    def means(self, blocks: Blocks, pixel: float) -> Layers:
        """A table's columns, with a row for each block. `pixel` is their width, in m."""
        length = self.keys.correlation_length

        def sds(sd: Array) -> Array:
            if isinstance(length, float):
                return blocks.correlated_sds(sd, length / pixel, self.dimension)
            return blocks.sds(sd, self.independent)

        columns = {
            name: sds(values) if name.startswith("sigma") else blocks.means(values)
            for name, values in self.layers.items()
        }
        if isinstance(self.keys.sigma, float):
            columns[AVERAGING_FACTOR] = sds(np.ones(len(self.weights)))
        return columns | {"pixels": blocks.counts.astype(float)}
