"""Fields on triangles, as GeoTIFF files for a GIS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from geobayes.arrays import Array, Indices
from geobayes.io.geo.crs import LOCAL, Frame, as_wkt
from geobayes.io.geo.pixels import PixelSampler

DEFAULT_SIDE, MAX_PIXELS = 1500, 25_000_000


@dataclass(frozen=True)
class Layer:
    """Attributes:
    values: At each point; or at each run of so many points in a row as makes them fit.
    exponentiate: After interpolating, as the model does.
    shown: Like `values`. Where this is below zero, the layer holds the value `hidden`.
    draws: The group of result.h5 that holds draws of `values`, if any does.
    """

    title: str
    unit: str
    values: Array
    exponentiate: bool = False
    shown: Array | None = None
    hidden: float = np.nan
    draws: str = ""

    def on(self, sample: PixelSampler, values: Array | None = None) -> Array:
        """The pixels of its own values, or of a draw's."""

        def pixels(field: Array) -> Array:
            return sample(field.repeat(sample.points // len(field)))

        grid = pixels(self.values if values is None else values)
        if self.shown is not None and (self.shown < 0).any():
            grid[pixels(self.shown) < 0] = self.hidden
        return np.exp(grid) if self.exponentiate else grid


@dataclass(frozen=True)
class MapLayers:
    points: Array
    triangles: Indices
    layers: Mapping[str, Layer]  # by the name of their GeoTIFF
    view: tuple[Array, Array] | None = None  # the lowest corner and the highest; by default, all
    fields: Mapping[str, Layer] = field(default_factory=dict)  # by their name in fields.nc


def write_geotiffs(folder: Path, chart: MapLayers, frame: Frame, pixel: float | None) -> float:
    """North is up, and a pixel holds the value at its centre. Returns the pixels' size.

    Every pixel that the triangles touch has a value, so that the map can be read back anywhere on
    them. The others hold NaN.
    """
    import rasterio

    corners = chart.points[chart.triangles]
    low, high = chart.view or (corners.min(axis=(0, 1)), corners.max(axis=(0, 1)))
    in_view = ((corners.max(axis=1) > low) & (corners.min(axis=1) < high)).all(axis=1)
    sides = corners[in_view, 1:] - corners[in_view, :1]
    if pixel is None:
        fine = np.median(np.linalg.norm(sides, axis=2).min(axis=1)) / 4
        pixel = float(f"{max(fine, (high - low).max() / DEFAULT_SIDE):.2g}")
    while np.prod((high - low) / pixel + 2) > MAX_PIXELS:
        pixel *= 2

    west, north = pixel * np.floor(low[0] / pixel), pixel * np.ceil(high[1] / pixel)
    shape = int(np.ceil((north - low[1]) / pixel)), int(np.ceil((high[0] - west) / pixel))
    transform = rasterio.Affine(pixel, 0, west, 0, -pixel, north)
    in_pixels = (chart.points - [west, north]) / [pixel, -pixel]
    sample = PixelSampler(in_pixels, chart.triangles, shape, touched=True)
    profile = {"height": shape[0], "width": shape[1], "count": 1, "dtype": "float32"}
    profile |= {"crs": as_wkt(frame), "transform": transform, "nodata": np.nan}
    for name, layer in chart.layers.items():
        # GDAL would not raise an error on a full disk.
        with rasterio.MemoryFile() as memory:
            with memory.open("GTiff", compress="deflate", **profile) as file:
                file.write(layer.on(sample), 1)
                file.descriptions, file.units = [layer.title], [layer.unit]
                if not frame.is_on_earth:  # or a small site would be read back as degrees
                    file.update_tags(crs=LOCAL)
            (folder / name).write_bytes(memory.read())
    return pixel
