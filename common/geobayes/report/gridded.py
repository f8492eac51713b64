"""fields.nc: a run's fields, on the grid of one of the user's rasters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import InputError, blaming
from geobayes.io.geo.crs import LOCAL, Frame, as_wkt, is_geographic, metres_per_unit
from geobayes.io.geo.geotiff import MAX_PIXELS, Layer, MapLayers
from geobayes.io.geo.pixels import PixelSampler
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.sources import FieldTable

FILE = "fields.nc"
_CHUNK = 256  # pixels a side. A chunk that the mesh does not reach takes no room


@dataclass(frozen=True)
class Template:
    """A raster's grid, and where a mesh lies on it.

    Attributes:
        x, y: The coordinates of its pixels' centres, in its own system and order.
        crs: That system, if it is on the Earth.
        points: Those of the mesh, in pixels from the corner of the `window`.
        window: The rows and the columns that the mesh reaches.
    """

    x: Array
    y: Array
    crs: str | None
    points: Array
    window: tuple[slice, slice]

    @classmethod
    def of(cls, source: FieldTable, points: Array, frame: Frame) -> Template:
        """Refuses a grid that misses these points, or that is too fine."""
        first_band = source.model_copy(update={"band": source.band or 1})
        with blaming("output.grid"), open_raster(first_band, None) as raster:
            along_x, along_y = (
                raster.to_map(np.outer(np.arange(count, dtype=float), axis))
                for count, axis in zip(raster.size, np.eye(2), strict=True)
            )
            if np.ptp(along_x[:, 1]) + np.ptp(along_y[:, 0]) > 1e-9 * np.ptp(along_x[:, 0]):
                raise InputError(f"{source.file}: is turned. Give a grid along x and y.")
            pixels = raster.pixels(points, frame) + 0.5
            first = np.floor(pixels.min(axis=0)).clip(0).astype(int)
            last = np.minimum(np.ceil(pixels.max(axis=0)), raster.size).astype(int)
            if (last <= first).any():
                raise InputError(f"{source.file}: does not reach the mesh. Check crs.")
            if np.prod(last - first) > MAX_PIXELS:
                raise InputError(
                    f"{source.file}: has over {MAX_PIXELS} pixels on the mesh. Give a coarser grid."
                )
            crs = raster.crs if raster.crs and raster.crs.lower() != LOCAL else as_wkt(frame)
        window = slice(first[1], last[1]), slice(first[0], last[0])
        return cls(along_x[:, 0], along_y[:, 1], crs, pixels - first, window)


def write_gridded(folder: Path, chart: MapLayers, source: FieldTable, frame: Frame) -> None:
    """A pixel holds the value at its centre. The draws are taken from the folder's result.h5."""
    import netCDF4

    grid = Template.of(source, chart.points, frame)
    rows, columns = grid.window
    shape = rows.stop - rows.start, columns.stop - columns.start
    sample = PixelSampler(grid.points, chart.triangles, shape, touched=False)
    file = netCDF4.Dataset(FILE, "w", memory=1)  # HDF5 itself would not survive a full disk
    file.Conventions = "CF-1.8"
    _add_axes(file, grid)

    def add(name: str, layer: Layer, *further: str) -> Any:
        chunks = [*[1] * len(further), min(_CHUNK, len(grid.y)), min(_CHUNK, len(grid.x))]
        variable = file.createVariable(
            name, "f4", (*further, "y", "x"), "zlib", fill_value=np.nan, chunksizes=chunks
        )
        variable.long_name = layer.title
        variable.setncatts({"units": layer.unit} if layer.unit else {})
        variable.setncatts({"grid_mapping": "crs"} if grid.crs else {})
        return variable

    for name, layer in chart.fields.items():
        add(name, layer)[rows, columns] = layer.on(sample)
        draws = None
        for number, count, values in _draws(folder, layer):
            if "draw" not in file.dimensions:
                file.createDimension("draw", count)
            if draws is None:
                draws = add(f"{name.removesuffix('_mean')}_draws", layer, "draw")
            draws[number, rows, columns] = layer.on(sample, values)
    (folder / FILE).write_bytes(file.close())


def _add_axes(file: Any, grid: Template) -> None:
    import pyproj

    names = {"x": "projection_x_coordinate", "y": "projection_y_coordinate"}
    length = metres_per_unit(grid.crs, FILE)
    units = dict.fromkeys("xy", "m" if length == 1 else f"{length!r} m")
    if is_geographic(grid.crs, FILE):
        names, units = (
            {"x": "longitude", "y": "latitude"},
            {"x": "degrees_east", "y": "degrees_north"},
        )
    for axis, values in (("y", grid.y), ("x", grid.x)):
        file.createDimension(axis, len(values))
        variable = file.createVariable(axis, "f8", (axis,))
        variable.setncatts(
            {"standard_name": names[axis], "units": units[axis], "axis": axis.upper()}
        )
        variable[:] = values
    if grid.crs:
        file.createVariable("crs", "i4").setncatts(pyproj.CRS.from_user_input(grid.crs).to_cf())


def _draws(folder: Path, layer: Layer) -> Iterator[tuple[int, int, Array]]:
    """Each one's number, how many there are, and its values."""
    import h5py

    with (folder / "result.h5").open("rb") as raw, h5py.File(raw) as file:
        group = file.get(layer.draws, {}) if layer.draws else {}
        for name in group:
            yield int(name), len(group), group[name][()]
