"""GeoTIFF, ASCII and NetCDF grids, read a window at a time."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geobayes.app import units
from geobayes.app.crs import Frame, could_be_degrees, is_geographic
from geobayes.app.tables import is_fill
from geobayes.app.text import check_size, find_name
from geobayes.arrays import Array, Mask
from geobayes.errors import InputError

if TYPE_CHECKING:
    from geobayes.app.fields import FieldTable

# Only formats that hold their own data: others can send GDAL to further files or to servers.
_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".asc": "AAIGrid"}
_NETCDF = (".nc", ".nc4", ".cdf")
WINDOW = 512  # pixels a side
CACHE_MEGABYTES = 16
MAX_BLOCK_MEGABYTES = 1000  # a compressed block is unpacked whole
MAX_SIDE = 10_000_000

# What a layer may be called, in a file that holds several. None takes any.
type Names = Sequence[str] | None


def is_raster(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in (*_DRIVERS, *_NETCDF)


@dataclass(frozen=True)
class Raster:
    """One layer of an open file. A pixel's (column, row) is a whole number at its centre."""

    source: FieldTable
    size: tuple[int, int]  # columns and rows
    crs: str | None
    unit: str
    to_map: Callable[[Array], Array]
    to_pixels: Callable[[Array], Array]
    window: Callable[[slice, slice], np.ma.MaskedArray]  # rows and columns
    scale: float = 1.0
    offset: float = 0.0

    def factor(self, wanted: str | None, assumed: str = "") -> float:
        """To the unit `wanted`: from that of its key, or else its file's, or else `assumed`."""
        unit = self.source.unit or self.unit or assumed
        try:
            return units.factor(unit, wanted) if unit and wanted else 1.0
        except InputError as error:
            raise InputError(f'{self.source.file}: {error}, with unit = "...".') from None

    def pixels(self, points: Array, frame: Frame) -> Array:
        middle = self.to_map((np.array([self.size]) - 1) / 2)
        theirs = frame.unproject(points, self.crs, self.source.file, middle)
        if is_geographic(self.crs, self.source.file):  # longitudes may run from 0 to 360
            theirs = theirs - [360, 0] * np.round((theirs - middle) / 360)
        return self.to_pixels(theirs)

    def places(self, pixels: Array, frame: Frame) -> Array:
        return frame.project(self.to_map(pixels), self.crs, self.source.file)

    def covers(self, pixels: Array, margin: float = 1e-6) -> Mask:
        size = np.array(self.size)
        return (np.abs(pixels - (size - 1) / 2) <= size / 2 + margin).all(axis=1)

    def pixel_size(self, point: Array, frame: Frame) -> float:
        """In metres, near this point."""
        corners = self.places(self._clip(self.pixels(point[None], frame)) + np.eye(3, 2), frame)
        return float(np.sqrt(np.prod(np.linalg.norm(corners[:2] - corners[2], axis=1))))

    def sample(self, pixels: Array, hole: float = np.nan) -> Array:
        """Bilinear, with `hole` for a pixel that has no value. The edge holds beyond it."""
        pixels = self._clip(pixels)
        # Round-off must not give weight to a neighbour, which may be a hole.
        pixels = np.where(np.abs(pixels - pixels.round()) < 1e-6, pixels.round(), pixels)
        low, high = np.floor(pixels).astype(int), np.ceil(pixels).astype(int)
        tiles = np.ravel_multi_index(tuple(low.T[::-1] // WINDOW), self.size[::-1])
        order = np.argsort(tiles, kind="stable")
        values = np.empty(len(pixels))
        for chosen in (
            np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if len(order) else []
        ):
            first, last = low[chosen].min(axis=0), high[chosen].max(axis=0) + 1
            block = self._values(slice(first[1], last[1]), slice(first[0], last[0]))
            block[np.isnan(block)] = hole
            (left, top), (right, bottom) = (low[chosen] - first).T, (high[chosen] - first).T
            across, down = (pixels[chosen] - low[chosen]).T
            upper, lower = (
                (1 - across) * block[row, left] + across * block[row, right]
                for row in (top, bottom)
            )
            values[chosen] = (1 - down) * upper + down * lower
        return values

    def nearest(self, pixels: Array) -> Array:
        """The value of the nearest pixel that has one, within two of each; or NaN."""
        steps = np.indices((5, 5)).reshape(2, -1).T - 2
        around = self._clip(pixels.round()[:, None] + steps)
        values = self.sample(around.reshape(-1, 2)).reshape(len(pixels), len(steps))
        distance = np.where(
            np.isnan(values), np.inf, np.linalg.norm(around - pixels[:, None], axis=2)
        )
        return values[np.arange(len(pixels)), distance.argmin(axis=1)]

    def _clip(self, pixels: Array) -> Array:
        return np.clip(pixels, 0, np.array(self.size) - 1)

    def _values(self, rows: slice, columns: slice) -> Array:
        stored = self.window(rows, columns)
        values = np.ma.filled(stored.astype(float), np.nan)
        fills = [fill for fill in self.source.fill_values or () if not isinstance(fill, str)]
        if stored.dtype == np.float32:
            fills = np.array(fills, np.float32).tolist()
        values[is_fill(values) | np.isin(values, fills)] = np.nan
        return values * self.scale + self.offset


def stated_crs(source: FieldTable) -> str | None:
    with open_raster(source.model_copy(update={"band": source.band or 1}), None) as raster:
        return raster.crs


@contextlib.contextmanager
def open_raster(source: FieldTable, names: Names) -> Iterator[Raster]:
    assert source.file is not None
    path = source.file
    check_size(path, math.inf)
    opener = _open_netcdf if path.suffix.lower() in _NETCDF else _open_gdal
    try:
        with warnings.catch_warnings(action="ignore"), opener(source, path, names) as raster:
            corners = raster.to_map(np.array([[0, 0], raster.size]))
            is_fine = (np.abs(corners[1] - corners[0]) < 0.2 * np.array(raster.size)).all()
            if raster.crs is None and could_be_degrees(corners) and is_fine:
                raise InputError(
                    f"{path}: states no coordinate system, and its coordinates look like degrees. "
                    'Beside its name, set crs = "EPSG:4326", or "local" if they are metres.'
                )
            yield raster
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{path}: cannot be read as a raster ({error.__cause__ or error}). Export it again, "
            "as GeoTIFF or NetCDF."
        ) from None


def _check_blocks(path: Path, size: Sequence[int], block_bytes: float) -> None:
    if max(size) > MAX_SIDE or block_bytes > MAX_BLOCK_MEGABYTES * 1e6:
        raise InputError(
            f"{path}: has over {MAX_SIDE} pixels a side, or blocks of over {MAX_BLOCK_MEGABYTES} "
            "MB. Export the part that is needed, in tiles."
        )


def _layer(path: Path, source: FieldTable, known: Sequence[str], names: Names) -> str:
    if given := source.variable or source.column:
        return find_name(given, known, f"layer in {path}")
    named = [layer for name in names or () for layer in known if layer.lower() == name]
    if not named and len(known) != 1 and names is not None:
        raise InputError(
            f"{path}: holds {len(known)} layers: {', '.join(known[:30])}. Beside its name, choose "
            'one with variable = "...", or by its number with band.'
        )
    return (named or known)[0]


@contextlib.contextmanager
def _open_gdal(source: FieldTable, path: Path, names: Names) -> Iterator[Raster]:
    import rasterio
    from rasterio.windows import Window

    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE_MEGABYTES * 2**20),
        rasterio.open(path.absolute(), driver=_DRIVERS[path.suffix.lower()]) as file,
    ):
        if file.transform.is_identity or file.transform.is_degenerate:
            raise InputError(f"{path}: is a picture with no place on a map. Georeference it.")
        layers = [title or str(band) for band, title in enumerate(file.descriptions, 1)]
        band = source.band or 1 + layers.index(_layer(path, source, layers, names))
        if band > file.count:
            raise InputError(f"{path}: has {file.count} band(s). Choose one of them.")
        kind = np.dtype(file.dtypes[band - 1])
        _check_blocks(path, file.shape, math.prod(file.block_shapes[band - 1]) * kind.itemsize)
        # GDAL's transform counts from a pixel's corner.
        matrix = np.reshape(file.transform[:6], (2, 3))
        steps, origin = matrix[:, :2].T, matrix @ [0.5, 0.5, 1]
        tags = {name.lower(): value for name, value in (file.tags() | file.tags(band)).items()}
        yield Raster(
            source,
            (file.width, file.height),
            source.crs or (file.crs.to_wkt() if file.crs else None),
            file.units[band - 1] or tags.get("units") or tags.get("unit") or "",
            lambda pixels: pixels @ steps + origin,
            lambda points: (points - origin) @ np.linalg.inv(steps),
            lambda *slices: file.read(band, window=Window.from_slices(*slices), masked=True),
            file.scales[band - 1],
            file.offsets[band - 1],
        )


@contextlib.contextmanager
def _open_netcdf(source: FieldTable, path: Path, names: Names) -> Iterator[Raster]:
    import netCDF4

    with netCDF4.Dataset(path.absolute()) as file:
        grids = {
            name: found
            for name, variable in file.variables.items()
            if (found := _map_axes(file, variable)) and name.lower() not in ("lon", "lat")
        }
        if not grids:
            raise InputError(
                f"{path}: has no variable on coordinates named x and y, or lon and lat. Add them, "
                "or export it as GeoTIFF."
            )
        variable = file[_layer(path, source, list(grids), names)]
        x, y = grids[variable.name]
        further = {name: len(file.dimensions[name]) for name in variable.dimensions}
        size = further.pop(x.dimensions[0]), further.pop(y.dimensions[0])
        layers = math.prod(further.values())
        if (source.band is None and layers != 1) or (source.band or 1) > layers:
            raise InputError(
                f"{path}: {variable.name} has {layers} layer(s) along {', '.join(further)}. "
                "Beside the file's name, choose one with band, counted from 1."
            )
        chosen = np.unravel_index((source.band or 1) - 1, tuple(further.values()) or 1)
        if isinstance(chunks := variable.chunking(), list):
            _check_blocks(path, size, math.prod(chunks) * variable.dtype.itemsize)
            variable.set_var_chunk_cache(CACHE_MEGABYTES * 2**20)
        crs = source.crs or _netcdf_crs(path, file, variable, x)
        axes = [_coordinate(path, axis, crs) for axis in (x, y)]
        counts = [np.arange(count, dtype=float) for count in size]

        def window(rows: slice, columns: slice) -> np.ma.MaskedArray:
            index = {y.dimensions[0]: rows, x.dimensions[0]: columns}
            index |= dict(zip(further, map(int, chosen), strict=False))
            block = variable[tuple(index[name] for name in variable.dimensions)]
            order = [name for name in variable.dimensions if name not in further]
            return block if order[0] == y.dimensions[0] else block.T

        yield Raster(
            source,
            size,
            crs,
            str(getattr(variable, "units", "")),
            lambda pixels: np.column_stack(list(map(_linear, pixels.T, counts, axes))),
            lambda points: np.column_stack(list(map(_linear, points.T, axes, counts))),
            window,
        )


def _map_axes(file: Any, variable: Any) -> tuple[Any, Any] | None:
    """The coordinate variables of its x and y."""
    lines = [
        line
        for line in file.variables.values()
        if line.ndim == 1 and line.dimensions[0] in variable.dimensions
    ]

    def along(axis: str, *names: str) -> Any:
        for word in (axis, f"{axis}1", f"{axis}c", f"projection_{axis}_coordinate", *names):
            for line in lines:
                labels = line.name, getattr(line, "standard_name", ""), getattr(line, "axis", "")
                if word in (str(label).lower() for label in labels):
                    return line
        return None

    x, y = along("x", "easting", "lon", "longitude"), along("y", "northing", "lat", "latitude")
    return None if x is None or y is None or x.dimensions == y.dimensions else (x, y)


def _coordinate(path: Path, axis: Any, crs: str | None) -> Array:
    """In the unit of its coordinate system. Only kilometres are commonly used in place of that."""
    values = np.ma.filled(axis[:].astype(float), np.nan)
    steps = np.diff(values)
    if len(values) < 2 or not ((steps > 0).all() or (steps < 0).all()):
        raise InputError(f"{path}: {axis.name} does not rise or fall throughout. Sort the grid.")
    unit = str(getattr(axis, "units", "")).lower()
    if unit.startswith(("km", "kilomet")) or (crs is None and unit in ("ft", "feet")):
        return values * units.factor(unit, "m")
    return values


def _netcdf_crs(path: Path, file: Any, variable: Any, x: Any) -> str | None:
    import pyproj

    if x.name.lower().startswith("lon") or str(getattr(x, "units", "")).startswith("degree"):
        return "EPSG:4326"
    named = [str(getattr(variable, "grid_mapping", "")), "spatial_ref", "crs", "mapping"]
    for name in [name for name in named if name in file.variables]:
        stated = {key: file[name].getncattr(key) for key in file[name].ncattrs()}
        if code := stated.get("spatial_epsg") or stated.get("epsg_code"):
            return str(code).removesuffix(".0")
        try:
            return pyproj.CRS.from_cf(stated).to_wkt()
        except (pyproj.exceptions.CRSError, KeyError):
            if not getattr(file, "proj4", None):
                raise InputError(
                    f"{path}: its coordinate system, in {name}, is incomplete. Beside the file's "
                    'name, give it, as in crs = "EPSG:3413".'
                ) from None
    return getattr(file, "proj4", None)


def _linear(values: Array, known: Array, results: Array) -> Array:
    """Piecewise linear, and on beyond the ends. `known` rises or falls."""
    if known[0] > known[-1]:
        known, results = known[::-1], results[::-1]
    piece = np.clip(np.searchsorted(known, values) - 1, 0, len(known) - 2)
    slope = (results[piece + 1] - results[piece]) / (known[piece + 1] - known[piece])
    return results[piece] + slope * (values - known[piece])
