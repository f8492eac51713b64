"""Rasters of velocity, averaged in blocks of pixels to the scale of the mesh."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from geobayes import InputError
from geobayes.arrays import Array, Indices, Mask
from geobayes.io.geo.block_means import Blocks
from geobayes.io.geo.crs import Frame
from geobayes.io.tables.table import Table
from geobayes.mesh.domain import longest_sides
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.velocity_maps import Layers, VelocityRasters
from icesheet_inverse.case.velocity_pixels import Pixels
from icesheet_inverse.model.body import IceBody

# About so many whole blocks cost any solver little. Stokes flow gets no more by default.
FEW_BLOCKS, MAX_BLOCKS = 1000, 1_000_000
TILE = 768  # pixels a side that are held at once
MAX_STRIDE = 8  # pixels between the places that are asked whether they have ice


def average_velocity(
    case: IceCase, ice: IceBody, frame: Frame, holds: Callable[[Array], Mask]
) -> tuple[Table, str]:
    """A table with a row for each block, and a note on how it was made.

    `holds` says whether each of some places on the map has 3-D ice.
    """
    averager, tiles = _Averager(case, ice, frame), []
    for tile in averager.along_line() if ice.track else averager.over_map(holds):
        tiles.append(tile)
        if sum(len(each["x"]) for each in tiles) > MAX_BLOCKS:
            raise InputError(
                f"observations: would give over {MAX_BLOCKS} readings. Raise observations.spacing."
            )
    names = tiles[0] if tiles else ()
    columns = {name: np.concatenate([tile[name] for tile in tiles]) for name in names}
    table = averager.rasters.table(columns)
    return table, averager.note(columns["pixels"])


class _Averager:
    """Pixels are those of the first raster, as rows of (column, row).

    Attributes:
        pixel: Their size, in m.
        width: Of a block, in pixels. One that follows the mesh is cut up where that is finer.
    """

    def __init__(self, case: IceCase, ice: IceBody, frame: Frame) -> None:
        keys = case.observations
        assert keys is not None
        self._keys, self._ice, self._frame = keys, ice, frame
        self.rasters, self._wild, self._independent = VelocityRasters(keys, frame), 0, 0.0
        self._grid = self.rasters.grid
        if ice.footprint.dimension == 1 and ice.track is None:
            raise InputError(
                f"observations: {self._grid.source.file} is a map, but the flowline has no place "
                "on one. Give it map coordinates, or give the velocities as a table in x."
            )
        near = ice.track.vertices[0] if ice.track else ice.footprint.bounds.mean(axis=0)
        self.pixel = self._grid.pixel_size(near, frame)
        self._follows_mesh = not keys.spacing and case.flow != "stokes"
        size = ice.bed.measures(ice.bed.cells).sum() * ice.covered.mean()
        width = np.ceil((size / FEW_BLOCKS) ** (1 / ice.footprint.dimension) / self.pixel - 1e-6)
        if self._follows_mesh:
            width = min(width, round(_block_width(ice) / self.pixel))
        # Detail that is shorter than the thickness says little of the bed, and is mostly noise.
        self._narrowest = max(round(ice.thickness[ice.covered].mean() / self.pixel), 1)
        self.width = max(round(keys.spacing / self.pixel) if keys.spacing else int(width), 1)
        # A pixel that is a reading by itself is judged by the fit.
        self._drops_wild = case.model_error.outliers and self.width > 1

    def note(self, counts: Array) -> str:
        """From the number of pixels in each block, once all have been read."""
        total, is_averaged = counts.sum(), counts.max() > 1
        note = f"Velocities are read at {total:.0f} pixels, {self.pixel:.4g} m wide"
        note += "." if self._ice.track else f", on {total * self.pixel**2 / 1e6:.4g} km²."
        if is_averaged:
            note += (
                f" They are averaged in {np.count_nonzero(counts)} blocks, up to "
                f"{self.width * self.pixel:.4g} m wide."
            )
        if self._wild:
            note += f" {self._wild} pixel(s) lie far from their neighbours, and are left out."
        if self._keys.correlation_length:
            return note
        if is_averaged and self._keys.sigma != "estimate":
            note += (
                f" {self._independent / total:.0%} of their stated variance is seen to change from "
                "pixel to pixel, and only that averages out."
            )
        return note + (
            f" The {'blocks' if is_averaged else 'pixels'}' errors count as independent, which "
            "neighbours' seldom are: set observations.correlation_length to the width of the "
            "tracking window."
        )

    def along_line(self) -> Iterator[Layers]:
        """The blocks of the pixels that a flowline passes. They are centred on even steps in x."""
        track, grid, frame = self._ice.track, self._grid, self._frame
        assert track is not None
        low, high = self._ice.footprint.bounds[:, 0]
        steps = np.arange(np.ceil(low / self.pixel - 1e-6), high / self.pixel + 1e-6)
        x = np.clip(self.pixel * steps, low, high)
        nearest = grid.pixels(track.at(x), frame).round()
        pixels, first = np.unique(nearest, axis=0, return_index=True)
        x, centres = x[first], grid.places(pixels, frame)
        x = (x + ((centres - track.at(x)) * track.heading(x, self.pixel)).sum(axis=1)).round(6)
        kept = [row for row in np.argsort(x) if low <= x[row] <= high]
        if kept:
            read = self._read(pixels[kept], np.ones(len(kept), bool), x[kept])
            labels = ((x[kept] - low) / (self.width * self.pixel) + 1.5).astype(int)
            labels[[0, -1]] = 0, labels[-1] + 1  # alone, for an end that moves as observed
            blocks = Blocks.of(labels if self.width > 1 else np.arange(len(kept)), read.weights)
            places = blocks.centroids(np.column_stack([x, centres])[kept])
            named = dict(zip(("x", "easting", "northing"), places.T, strict=True))
            yield named | {"x": named["x"].clip(low, high)} | read.means(blocks, self.pixel)

    def over_map(self, holds: Callable[[Array], Mask]) -> Iterator[Layers]:
        """The blocks on 3-D ice, a tile of the window over it at a time."""
        ice, grid, frame = self._ice, self._grid, self._frame
        corners = grid.pixels(ice.footprint.points, frame)
        # Blocks count from the mesh's corner. An outline's ice may reach a little past that.
        margin = _block_width(ice) / self.pixel
        first = np.ceil(corners.min(axis=0) - 1e-6).astype(int)
        low = np.maximum(first - int(margin), 0)
        low -= (low - first) % self.width
        high = np.minimum(corners.max(axis=0) + margin + 1, grid.size).astype(int)
        cells = corners[ice.footprint.mesh.cells].mean(axis=1)[: None if self._follows_mesh else 0]

        def has_ice(pixels: Array) -> Mask:
            return holds(grid.places(pixels, frame)) if len(pixels) else np.zeros(0, bool)

        side = self.width * max(TILE // self.width, 1)
        stride = min(max(int(min(self.width, margin)) // 4, 1), MAX_STRIDE)
        for corner in itertools.product(*map(range, low, high, (side, side))):
            start, stop = np.maximum(corner, 0), np.minimum(np.add(corner, side), high)
            if (start < stop).all() and (on_ice := _ice_mask(start, stop, stride, has_ice)).any():
                yield self._tile(np.array(corner), start, on_ice, cells, has_ice)

    def _tile(
        self,
        corner: Indices,
        start: Indices,
        on_ice: Mask,
        cells: Array,
        has_ice: Callable[[Array], Mask],
    ) -> Layers:
        """Blocks count from `corner`, and the mask from `start`. `cells` has the cells' centres."""
        pixels, width = start + np.argwhere(on_ice), self.width
        read = self._read(pixels.astype(float), on_ice)
        whole, within = np.divmod(pixels - corner, width)
        shape = whole.max(axis=0) + 1
        square = np.ravel_multi_index(tuple(whole.T), shape)
        # A square is cut into about a block for each vertex in it, which is two cells.
        edges = [low - 0.5 + width * np.arange(n + 1) for low, n in zip(corner, shape, strict=True)]
        held = np.histogram2d(cells[:, 0], cells[:, 1], edges)[0].ravel()
        parts = np.sqrt(held / 2).round().clip(1, max(width // self._narrowest, 1)).astype(int)
        while True:
            across, down = (within * parts[square, None] // width).T
            first_label = np.cumsum(parts**2) - parts**2
            blocks = Blocks.of(first_label[square] + across * parts[square] + down, read.weights)
            centroids = blocks.centroids(pixels)
            is_held = has_ice(centroids)
            # Around a nunatak or a bay, a centroid may lie off the ice. Smaller blocks avoid that.
            bent = np.unique(square[~is_held[blocks.block]])
            if (parts[bent] == width).all():
                break
            parts[bent] = np.minimum(parts[bent] + 1, width)
        x, y = self._grid.places(centroids, self._frame).T
        columns = {"x": x, "y": y} | read.means(blocks, self.pixel)
        return {name: column[is_held] for name, column in columns.items()}

    def _read(self, pixels: Array, layout: Mask, x: Array | None = None) -> Pixels:
        layers = self.rasters.read(pixels)
        read = Pixels.of(self._keys, layers, layout, x, drops_wild=self._drops_wild)
        self._wild += read.wild
        self._independent += read.independent * np.count_nonzero(read.weights)
        return read


def _block_width(ice: IceBody) -> float:
    """In m. It gives a block for each column of the mesh, where typical; on a flowline, two."""
    cells = ice.footprint.mesh.cells
    sizes = ice.footprint.mesh.measures(cells)
    if ice.footprint.dimension == 1:
        return float(np.median(sizes) / 2)
    heights = 2 * sizes / longest_sides(ice.footprint.points[cells])  # for long, narrow cells
    widths = np.minimum(np.sqrt(2 * sizes), 1.1 * heights)
    return float(np.quantile(widths, 0.5, weights=sizes, method="inverted_cdf"))


def _ice_mask(start: Indices, stop: Indices, stride: int, has_ice: Callable[[Array], Mask]) -> Mask:
    """Whether each pixel of a window has ice, by column and row.

    Asking is slow. So a square `stride` pixels wide goes by its four corners, if they agree.
    """
    shape = stop - start
    nodes = np.moveaxis(np.indices(tuple(-(-shape // stride) + (stride > 1))), 0, -1)
    known = has_ice((start + stride * nodes).reshape(-1, 2).astype(float)).reshape(nodes.shape[:2])
    if stride == 1:
        return known
    corners = np.sum([known[:-1, :-1], known[1:, :-1], known[:-1, 1:], known[1:, 1:]], axis=0)
    corners = corners.repeat(stride, axis=0).repeat(stride, axis=1)[: shape[0], : shape[1]]
    mask, is_mixed = corners == 4, corners % 4 > 0
    mask[is_mixed] = has_ice(start + np.argwhere(is_mixed).astype(float))
    return mask
