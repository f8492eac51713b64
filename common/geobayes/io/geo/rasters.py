"""One layer of a raster, of any format: its values, holes and unit, read a window at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.io import intake, units
from geobayes.io.fills import OTHER_FILLS, is_fill
from geobayes.io.geo.crs import Frame, is_geographic, metres_per_unit, vertical_axis
from geobayes.io.sources import FieldTable
from geobayes.io.text import find_name

WINDOW = 512  # pixels a side
CACHE_MEGABYTES = 16
MAX_BLOCK_MEGABYTES = 1000  # a compressed block is unpacked whole
MAX_SIDE = 10_000_000
# No-data that runs on for this many pixels is followed no further, and taken to reach the edge.
MAX_HOLE = 2048
_STRAY_FILLS = (
    *(*OTHER_FILLS, -99, -99.9, -99.99, -999.25, -8888, -9998, -1e6, -1e10, -1e20, 1e20),
    *(999, 999.9, 9999, 9999.9, 99999, 999999),
    *(32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1),  # the limits of integer types
)
_HEIGHT_UNIT = re.compile(r"(vertical|elevation|height|z)_?units?")
_SURVEY_FOOT = re.compile(r"us[ _-]?(survey[ _])?f(oo|ee)?t|f(oo|ee)?t[ _]?\(?us\)?", re.IGNORECASE)

# What a layer may be called, in a file that holds several. None takes any.
type Names = Sequence[str] | None


def unit_factor(unit: str, wanted: str) -> float:
    """As `units.factor`, with the many names that maps have for the US survey foot."""
    return units.factor(f"{1200 / 3937} m" if _SURVEY_FOOT.fullmatch(unit) else unit, wanted)


@dataclass(frozen=True)
class Raster:
    """One layer of an open file. A pixel's (column, row) is a whole number at its centre."""

    source: FieldTable
    name: str
    size: tuple[int, int]  # columns and rows
    own_crs: str | None  # the file's
    attributes: dict[str, str]  # the layer's, by their CF names
    to_map: Callable[[Array], Array]
    to_pixels: Callable[[Array], Array]
    window: Callable[[slice, slice], np.ma.MaskedArray]  # the stored numbers of rows and columns
    fills: Sequence[float]  # stored numbers that the file says are no value
    scale: float
    offset: float

    @property
    def crs(self) -> str | None:
        return self.source.crs or self.own_crs

    @property
    def unit(self) -> str:
        """That of its key, or else the layer's own."""
        own = self.attributes.get("units") or self.attributes.get("unit", "")
        return self.source.unit or own.strip()

    def converted(
        self, values: Array, wanted: str | None, assumed: str = "", *, is_elevation: bool = False
    ) -> Array:
        """In the unit `wanted`. They are in the `assumed` one if nothing states another."""
        file = self.source.file
        if not wanted:
            intake.note_unit(file, self.name, "plain numbers", stated=False)
            return values
        vertical_unit, points_down = vertical_axis(self.source.crs, self.own_crs)
        tagged = (unit for name, unit in self.attributes.items() if _HEIGHT_UNIT.fullmatch(name))
        stated = self.unit or (next(tagged, vertical_unit) if wanted == "m" else "")
        # A run's own map of a logarithm says so in its title.
        if of_logarithm := self.name.partition(": ln of ")[2]:
            intake.remark(file, "holds logarithms, so their exponentials are taken.")
            values, stated = np.exp(values), self.unit or of_logarithm
        unit = stated or assumed or wanted
        try:
            factor = 1.0 if unit == wanted else unit_factor(unit, wanted)
        except InputError as error:
            raise InputError(f'{file}: {error}, with unit = "...".') from None
        intake.note_unit(file, self.name, unit, stated=bool(stated))
        if not stated and wanted == "m" and metres_per_unit(self.crs, file) < 1:
            intake.remark(
                file, 'its x and y are not metres. If its values are feet, set unit = "ft".'
            )
        if positive := self.attributes.get("positive"):
            points_down = positive.strip().lower() == "down"
        elif re.search("depth($|_below)", self.attributes.get("standard_name", "")):
            points_down = True
        if is_elevation and points_down:
            intake.remark(file, f"{self.name} is a depth, so its sign is changed.")
            factor = -abs(factor)  # its key may have changed the sign already, by unit = "-1 m"
        return values * factor

    def pixels(self, points: Array, frame: Frame) -> Array:
        middle = self.to_map((np.array([self.size]) - 1) / 2)
        theirs = frame.unproject(points, self.crs, self.source.file, middle)
        if is_geographic(self.crs, self.source.file):  # longitudes may run from 0 to 360
            theirs = theirs - [360, 0] * np.round((theirs - middle) / 360)
        return self.to_pixels(theirs)

    def places(self, pixels: Array, frame: Frame) -> Array:
        return frame.project(self.to_map(pixels), self.crs, self.source.file)

    def centres(self, bounds: Array | None, frame: Frame, most: int) -> Array:
        """Rows and columns of the places of pixels, thinned to about `most`.

        They cover `bounds`, the lowest corner and the highest, as far as the raster reaches.
        """
        first, last = np.zeros(2), np.array(self.size, float)
        if bounds is not None:
            box = np.stack(np.meshgrid(*np.linspace(bounds[0], bounds[1], 9).T), axis=-1).reshape(
                -1, 2
            )
            pixels = self.pixels(box, frame)
            first = np.maximum(first, np.floor(pixels.min(axis=0)) - 1)
            last = np.minimum(last, np.ceil(pixels.max(axis=0)) + 2)
        counts = (last - first).clip(0)
        if not counts.all():
            return np.empty((0, 0, 2))
        kept = np.ceil(counts / np.ceil(np.sqrt(counts.prod() / most))).astype(int)
        pixels = np.stack(np.meshgrid(*map(np.linspace, first, last - 1, kept)), axis=-1).round()
        return self.places(pixels.reshape(-1, 2), frame).reshape(pixels.shape)

    def covers(self, pixels: Array, margin: float = 1e-6) -> Mask:
        size = np.array(self.size)
        return (np.abs(pixels - (size - 1) / 2) <= size / 2 + margin).all(axis=1)

    def pixel_size(self, point: Array, frame: Frame) -> float:
        """In metres, near this point."""
        corners = self.places(self._clip(self.pixels(point[None], frame)) + np.eye(3, 2), frame)
        return float(np.sqrt(np.prod(np.linalg.norm(corners[:2] - corners[2], axis=1))))

    def sample(self, pixels: Array, hole: float = np.nan) -> Array:
        """Bilinear, with `hole` for a pixel that has no value. The edge holds beyond it."""
        corners, (across, down) = self._corners(pixels)
        values = self._read(corners)
        values[np.isnan(values)] = hole
        upper, lower = (1 - across) * values[::2] + across * values[1::2]
        return (1 - down) * upper + down * lower

    def at_pixels_of(self, other: Raster, pixels: Array, frame: Frame) -> Array:
        """The values at whole pixels of another raster, or of this one. NaN beyond its edge."""
        probes = np.linspace(0, 1, 5)[:, None] * (np.array(self.size) - 1)
        is_alike = (self.size, self.crs) == (other.size, other.crs) and np.array_equal(
            self.to_map(probes), other.to_map(probes)
        )
        own = pixels if is_alike else self.pixels(other.places(pixels, frame), frame)
        covered, values = self.covers(own), np.full(len(pixels), np.nan)
        own = own[covered]
        values[covered] = self._read(own.astype(int)) if is_alike else self.sample(own)
        return values

    def nearest(self, pixels: Array) -> Array:
        """The value of the nearest pixel that has one, within two of each; or NaN."""
        steps = np.indices((5, 5)).reshape(2, -1).T - 2
        around = self._clip(pixels.round()[:, None] + steps)
        values = self._read(around.astype(int))
        distance = np.where(
            np.isnan(values), np.inf, np.linalg.norm(around - pixels[:, None], axis=2)
        )
        return values[np.arange(len(pixels)), distance.argmin(axis=1)]

    def in_a_hole(self, pixels: Array) -> Mask:
        """Whether each draws on no-data that values enclose, so that it stops short of the edge."""
        corners, _ = self._corners(pixels)
        is_empty = np.isnan(self._read(corners))
        empty = corners[is_empty]
        enclosed = np.zeros(len(empty), bool)
        for chosen in self._tiles(empty, 4 * WINDOW):
            enclosed[chosen] = self._enclosed(empty[chosen])
        is_empty[is_empty.copy()] = enclosed
        return is_empty.any(axis=0)

    def _enclosed(self, cells: Indices) -> Mask:
        """For empty pixels near each other. The window grows until each one's patch is known."""
        from scipy import ndimage

        for margin in (32, 256, MAX_HOLE // 2, MAX_HOLE):
            first, last = self._around(cells, margin)
            strips = [
                np.isnan(self._stored([first[0], top], [last[0], min(top + WINDOW, last[1])]))
                for top in range(first[1], last[1], WINDOW)
            ]
            labels, _ = ndimage.label(np.vstack(strips), np.ones((3, 3)))
            spans = ndimage.find_objects(labels)
            boxes = np.array([[(x.start, y.start), (x.stop, y.stop)] for y, x in spans]) + first
            low, high = boxes[labels[tuple((cells - first).T[::-1])] - 1].swapaxes(0, 1)
            is_open = ((low == 0) | (high == self.size) | (high - low > MAX_HOLE)).any(axis=1)
            if (is_open | ((low > first) & (high < last)).all(axis=1)).all():
                break
        return ~is_open

    def _clip(self, pixels: Array) -> Array:
        return np.clip(pixels, 0, np.array(self.size) - 1)

    def _corners(self, pixels: Array) -> tuple[Indices, Array]:
        """The four whole pixels about each, row by row; and how far across and down it lies."""
        pixels = self._clip(pixels)
        # Round-off must not give weight to a neighbour, which may be a hole.
        pixels = np.where(np.abs(pixels - pixels.round()) < 1e-6, pixels.round(), pixels)
        low, high = np.floor(pixels).astype(int), np.ceil(pixels).astype(int)
        corners = [np.where(is_high, high, low) for is_high in ([0, 0], [1, 0], [0, 1], [1, 1])]
        return np.array(corners), (pixels - low).T

    def _tiles(self, cells: Indices, side: int) -> Iterator[Indices]:
        """The numbers of the pixels that lie in each square of this side."""
        tiles = np.ravel_multi_index(tuple(cells.T[::-1] // side), self.size[::-1])
        order = np.argsort(tiles, kind="stable")
        yield from filter(len, np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1))

    def _around(self, cells: Indices, margin: int) -> tuple[Indices, Indices]:
        """The first pixel of a window about these, and the one past its last."""
        first, last = cells.min(axis=0) - margin, cells.max(axis=0) + 1 + margin
        return np.maximum(first, 0), np.minimum(last, self.size)

    def _read(self, wanted: Indices) -> Array:
        """The values of whole pixels, or NaN."""
        cells = wanted.reshape(-1, 2)
        stored = np.empty(len(cells))
        for chosen in self._tiles(cells, WINDOW):
            first, last = self._around(cells[chosen], 2)
            block = self._stored(first, last)
            stored[chosen] = block[tuple((cells[chosen] - first).T[::-1])]
            marks = [*_STRAY_FILLS, *(_outlandish(block) if self.source.wanted_unit == "m" else ())]
            if len(suspects := chosen[_is_among(stored[chosen], marks)]):
                self._refuse_stray_fills(cells[suspects], marks)
        return (stored * self.scale + self.offset).reshape(wanted.shape[:-1])

    def _stored(self, first: Sequence[int] | Indices, last: Sequence[int] | Indices) -> Array:
        """A window's numbers before scale and offset, with NaN for no value."""
        window = self.window(slice(first[1], last[1]), slice(first[0], last[0]))
        stored = np.ma.filled(window.astype(float), np.nan)
        listed = [fill for fill in self.source.fill_values or () if not isinstance(fill, str)]
        is_empty = is_fill(stored) | _is_among(stored, [*self.fills, *listed])
        is_empty |= _is_among(stored * self.scale + self.offset, [-9999, *listed])
        return np.where(is_empty, np.nan, stored)

    def _refuse_stray_fills(self, cells: Indices, doubtful: Sequence[float]) -> None:
        """A usual mark for no value is a real value only if the nearest others are like it."""
        from scipy import ndimage

        first, last = self._around(cells, 64)
        block, at = self._stored(first, last), tuple((cells - first).T[::-1])
        is_doubtful = np.isnan(block) | _is_among(block, doubtful)
        marks, is_stray = block[at], np.ones(len(cells), bool)
        if not is_doubtful.all():
            rows, columns = ndimage.distance_transform_edt(is_doubtful, return_indices=True)[1]
            nearest = rows[at], columns[at]
            low = ndimage.minimum_filter(np.where(is_doubtful, np.inf, block), 5)[nearest]
            high = ndimage.maximum_filter(np.where(is_doubtful, -np.inf, block), 5)[nearest]
            # It may stand out by as much as they vary, within a fifth to four fifths of its size.
            allowed = np.clip(high - low, 0.2 * np.abs(marks), 0.8 * np.abs(marks))
            allowed = np.maximum(allowed, 50)  # or -99 would stand out from rough ground
            is_stray = (marks < low - allowed) | (marks > high + allowed)
        if is_stray.any():
            x, y = self.to_map(cells[is_stray].astype(float))[0]
            mark = np.format_float_positional(np.float32(marks[is_stray][0]), trim="-")
            raise InputError(
                f"{self.source.file}: {mark} at x = {x:.8g}, y = {y:.8g} looks like a fill "
                f"value. Beside the file's name, list it: fill_values = [{mark}]."
            )


def _outlandish(lengths: Array) -> list[float]:
    """The largest of them, whatever number it is, if it dwarfs all the others."""
    sizes = np.abs(lengths[np.abs(lengths) > 0])
    largest = sizes.max(initial=0)
    second = sizes[sizes < largest].max(initial=0)
    return [largest, -largest] if second and largest > 2 * second + 1000 else []


def _is_among(values: Array, marks: Sequence[float]) -> Mask:
    """In single precision, since a mark is often stated in another type than it is stored in."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(marks, np.float32))


def check_blocks(path: Path, size: Sequence[int], block_bytes: float) -> None:
    if max(size) > MAX_SIDE or block_bytes > MAX_BLOCK_MEGABYTES * 1e6:
        raise InputError(
            f"{path}: has over {MAX_SIDE} pixels a side, or blocks of over {MAX_BLOCK_MEGABYTES} "
            "MB. Export the part that is needed, in tiles."
        )


def choose_layer(path: Path, source: FieldTable, known: Sequence[str], names: Names) -> str:
    if given := source.variable or source.column:
        return find_name(given, known, f"layer in {path}")
    named = [layer for name in names or () for layer in known if layer.lower() == name]
    if not named and len(known) != 1 and names is not None:
        raise InputError(
            f"{path}: holds {len(known)} layers: {', '.join(known[:30])}. Beside its name, choose "
            'one with variable = "...", or by its number with band.'
        )
    return (named or known)[0]
