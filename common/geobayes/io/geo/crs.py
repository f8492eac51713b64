"""The map that a case lives on, and the way to it from each file's coordinate system."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.io.text import shorten

LONGITUDE_LATITUDE = "EPSG:4326"
LOCAL = "local"  # metres from an origin of the user's own
# The shares by which the map may stretch lengths: without a word, and at all.
NOTICEABLE_STRETCH, MAX_STRETCH = 0.01, 0.1


@dataclass(frozen=True)
class Frame:
    """A projection in metres; or LOCAL; or None, where nothing has named one."""

    crs: str | None = None

    @classmethod
    def named(cls, crs: str) -> Frame:
        if crs.lower() == LOCAL:
            return cls(LOCAL)
        if not is_in_metres(crs, "crs"):
            raise InputError(
                f"crs: {_parse(crs, 'crs').name} is not a projection in metres. Choose one, such "
                "as the site's UTM zone. A file in another system can have a crs of its own."
            )
        return cls(crs)

    @property
    def is_on_earth(self) -> bool:
        return self.crs not in (None, LOCAL)

    @property
    def name(self) -> str | None:
        if not self.is_on_earth:
            return self.crs
        crs = _parse(self.crs, "crs")
        return ":".join(crs.to_authority() or [_title(crs)])

    def project(self, points: Array, crs: str | None, source: object) -> Array:
        """From a file's coordinates to ours. With no `crs` they are ours already."""
        if self._is_ours(crs, source):
            return points
        if not self.is_on_earth:
            raise self._needs_a_map(source, crs, points)
        return _transform(points, crs, self.crs, source)

    def unproject(self, points: Array, crs: str | None, source: object, within: Array) -> Array:
        """From our coordinates to those of a file, of which `within` are some."""
        if self._is_ours(crs, source):
            return points
        if not self.is_on_earth:
            raise self._needs_a_map(source, crs, within)
        return _transform(points, self.crs, crs, source)

    def axes(self, points: Array, crs: str | None, source: object) -> Array:
        """At each of our points, a file's x and y directions: the columns of a 2 by 2 matrix."""
        if self._is_ours(crs, source):
            return np.broadcast_to(np.eye(2), (len(points), 2, 2))
        theirs = self.unproject(points, crs, source, points)
        step = 1e-6 if _parse(crs, source).is_geographic else 0.1
        # A datum shift is not undone exactly, so both ends of a step must come back through it.
        start = self.project(theirs, crs, source)
        moves = [self.project(theirs + step * unit, crs, source) - start for unit in np.eye(2)]
        return np.stack([move / np.linalg.norm(move, axis=1)[:, None] for move in moves], axis=-1)

    def check(self, places: Mapping[str, Array]) -> list[str]:
        """Refuses degrees, and a map that distorts these places, which go by their source."""
        places = {source: points for source, points in places.items() if len(points)}
        everything = np.vstack(list(places.values()))
        extent = np.ptp(everything, axis=0).max()
        for source, points in places.items() if self.crs != LOCAL else ():
            # Either all fit on a table top, well off the origin; or these are far from the rest.
            is_tiny = 0 < extent < min(2, np.abs(everything).max() / 10)
            is_astray = np.ptp(points, axis=0).max() < 2 and extent > 1e5
            if could_be_degrees(points) and (is_tiny or is_astray):
                raise InputError(
                    f"{source}: x and y look like degrees. Give metres; in a file, name the "
                    f'columns lon and lat, and set crs = "{_utm(points)}". If they are metres, set '
                    'crs = "local".'
                )
        if not self.is_on_earth:
            return []
        import pyproj

        centre = _transform(everything.mean(axis=0)[None], self.crs, LONGITUDE_LATITUDE, "crs")
        factors = pyproj.Proj(_parse(self.crs, "crs")).get_factors(*centre[0])
        stretch = max(abs(factors.meridional_scale - 1), abs(factors.parallel_scale - 1))
        note = f"{self.name} distorts lengths here by {stretch:.1%}"
        if not stretch <= MAX_STRETCH:
            raise InputError(
                f'crs: {note}. Set crs = "{_utm(centre)}", and give any plain x and y in that.'
            )
        better = f"; {_utm(centre)} would not" * (_utm(centre) != self.name)
        distorts = f" {note}{better}." * bool(stretch > NOTICEABLE_STRETCH)
        return [f"Map coordinates are in {self.name}.{distorts}"]

    def _is_ours(self, crs: str | None, source: object) -> bool:
        if crs is None or crs == self.crs or crs.lower() == LOCAL:
            return True
        return not self.is_on_earth and (
            _parse(crs, source).is_engineering or is_in_metres(crs, source)
        )

    def _needs_a_map(self, source: object, crs: str | None, points: Array) -> InputError:
        known = points[np.isfinite(points).all(axis=1)]
        zone = _utm(_transform(known, crs, LONGITUDE_LATITUDE, source)) if len(known) else "..."
        theirs = _parse(crs, source)
        kind = "look like degrees" if theirs.is_geographic else f"are in {_title(theirs)}"
        return InputError(
            f"{source}: its coordinates {kind}, and the case needs metres. At the top of the case "
            f'file, name a projection, such as crs = "{zone}". If they are metres, set '
            'crs = "local" beside the file\'s name.'
        )


def could_be_degrees(points: Array) -> bool:
    return bool((np.abs(points) <= [360, 90]).all())


def is_in_metres(crs: str, source: object) -> bool:
    if crs.lower() == LOCAL:
        return False
    parsed = _parse(crs, source)
    return bool(parsed.is_projected and parsed.axis_info[0].unit_conversion_factor == 1)


def is_in_other_units(crs: str, source: object) -> bool:
    return crs.lower() != LOCAL and not is_in_metres(crs, source)


def is_geographic(crs: str | None, source: object) -> bool:
    return crs is not None and crs.lower() != LOCAL and _parse(crs, source).is_geographic


def metres_per_unit(crs: str | None, source: object) -> float:
    """Of a projection's x and y; 1 for any other system."""
    if crs is None or crs.lower() == LOCAL or not (parsed := _parse(crs, source)).is_projected:
        return 1.0
    return float(parsed.axis_info[0].unit_conversion_factor)


def vertical_axis(*systems: str | None) -> tuple[str, bool]:
    """Of the first system that has one: the name of its unit, and whether it points down."""
    import pyproj

    for crs in filter(None, systems):
        with contextlib.suppress(pyproj.exceptions.CRSError):
            for axis in pyproj.CRS.from_user_input(crs).axis_info:
                if axis.direction in ("up", "down"):
                    return axis.unit_name, axis.direction == "down"
    return "", False


def as_wkt(frame: Frame) -> str | None:
    return _parse(frame.crs, "crs").to_wkt() if frame.is_on_earth else None


def _title(crs: Any) -> str:
    if crs.name in ("unknown", "undefined") and crs.coordinate_operation:
        return f"an unnamed {crs.coordinate_operation.method_name} projection"
    return str(crs.name)


def _parse(crs: str | None, source: object) -> Any:
    import pyproj

    try:
        return _horizontal(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"{source}: {shorten(str(crs))!r} is not a known coordinate system. Give one such as "
            '"EPSG:32632".'
        ) from None


@functools.cache
def _horizontal(crs: str) -> Any:
    import pyproj

    return pyproj.CRS.from_user_input(crs).to_2d()


@functools.cache
def _transformer(origin: Any, target: Any) -> Any:
    import pyproj

    # A result must not depend on whether a server of datum grids can be reached.
    pyproj.network.set_network_enabled(False)
    return pyproj.Transformer.from_crs(origin, target, always_xy=True)


def _transform(points: Array, origin: str | None, target: str | None, source: object) -> Array:
    import pyproj

    systems = _parse(origin, source), _parse(target, source)
    if systems[0] == systems[1]:
        return points
    try:
        moved = np.column_stack(_transformer(*systems).transform(*points.T.tolist()))
    except pyproj.exceptions.ProjError:
        moved = np.full(points.shape, np.inf)
    is_known = ~np.isnan(points).any(axis=1)
    if (lost := is_known & ~np.isfinite(moved).all(axis=1)).any():
        x, y = points[lost.argmax()]
        raise InputError(
            f"{source}: ({x:.10g}, {y:.10g}) cannot be taken from {systems[0].name} to "
            f"{systems[1].name}. Check crs, and that x, or the longitude, comes first."
        )
    return np.where(is_known[:, None], moved, np.nan)


def _utm(degrees: Array) -> str:
    longitude, latitude = np.median(degrees, axis=0)
    if not -80 <= latitude <= 84:
        return "EPSG:3413" if latitude > 0 else "EPSG:3031"
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) % 360 // 6)}"
