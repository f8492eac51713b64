"""Where a case's fields have ice, on the map."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import shapely

from geobayes.arrays import Array, Mask
from geobayes.case.field_tables import read_values
from geobayes.case.fields import FieldValue, probe
from geobayes.case.places import Places, Sample
from geobayes.errors import InputError, blaming
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.sources import FieldTable
from icesheet_inverse.case.geometry_keys import Geometry
from icesheet_inverse.model.volume import BARE

MAX_PIXELS = 1_000_000  # of a raster that are looked at
POINTS = 100_000  # likewise, of a table or a formula


@dataclass(frozen=True)
class Columns:
    """What [geometry] says of some places. Where a file has no value, one from close by, or NaN.

    Attributes:
        samples: By key: the surface, and the thickness or the bed.
    """

    samples: dict[str, Sample]

    @classmethod
    def at(cls, keys: Geometry, points: Array, frame: Frame) -> Columns:
        places, names = Places.of_map(points, frame), ("surface", _lower_key(keys))
        with np.errstate(all="ignore"):  # a formula need not hold off the ice
            return cls({n: probe(getattr(keys, n), f"geometry.{n}", places) for n in names})

    @property
    def thickness(self) -> Array:
        if "thickness" in self.samples:
            return self.samples["thickness"].values
        return self.samples["surface"].values - self.samples["bed"].values

    @property
    def is_bare(self) -> Mask:
        """Whether the fields say that there is no ice. A hole in them says nothing."""
        if "thickness" in self.samples:
            given = self.samples["thickness"]
            return (given.ended | ~(given.values > 1e-6)) & ~(given.hole | given.beyond)
        surface, bed = self.samples["surface"], self.samples["bed"]
        is_sea = (np.abs(surface.values) < 1e-6) & (bed.values < 0)
        is_bare = surface.ended | bed.ended | is_sea | ~(self.thickness >= BARE)
        return is_bare & ~(surface.hole | bed.hole | self.is_beyond)

    @property
    def is_in_hole(self) -> Mask:
        """Whether a file has no-data there, which its values enclose."""
        return np.any([sample.hole for sample in self.samples.values()], axis=0)

    @property
    def is_beyond(self) -> Mask:
        """Whether a file that gives the thickness stops short."""
        names = ["thickness"] if "thickness" in self.samples else ["surface", "bed"]
        return np.any([self.samples[name].beyond for name in names], axis=0)


@dataclass(frozen=True)
class Extent:
    """Attributes:
    ice: Polygons of all that is not known to be bare, as far as the files reach.
    bare: Polygons of the rest.
    holes: Those parts of `ice` in which a file has no value.
    step: Between the places that were looked at, in m.
    """

    ice: shapely.Geometry
    bare: shapely.Geometry
    holes: shapely.Geometry
    step: float

    @classmethod
    def of(cls, keys: Geometry, frame: Frame, bounds: Array | None) -> Extent:
        """Within the lowest and the highest corner of `bounds`; by default, as far as the file."""
        name = _lower_key(keys)
        with blaming(f"geometry.{name}"):
            lattice = _lattice(getattr(keys, name), name, frame, bounds)
        columns = Columns.at(keys, lattice.reshape(-1, 2), frame)
        step = float(np.linalg.norm(lattice[1, 1] - lattice[0, 0]) / np.sqrt(2))
        is_bare = columns.is_bare
        ice = _polygons(lattice, ~is_bare & ~columns.is_beyond)
        return cls(ice, _polygons(lattice, is_bare), _polygons(lattice, columns.is_in_hole), step)


def _lower_key(keys: Geometry) -> str:
    return "bed" if keys.thickness is None else "thickness"


def _lattice(field: FieldValue, name: str, frame: Frame, bounds: Array | None) -> Array:
    """Rows and columns of places. A raster's are its pixels, so that each counts whole or not."""
    if isinstance(field, FieldTable) and is_raster(field.file):
        with open_raster(field, [name]) as raster:
            lattice = raster.centres(bounds, frame, most=MAX_PIXELS)
        if min(lattice.shape[:2]) < 2:
            raise InputError(
                f"{field.file}: does not reach geometry.outline. Check crs, in the case and "
                "beside each file's name."
            )
        return lattice
    if bounds is None:
        if not isinstance(field, FieldTable):
            raise InputError('is no file, so outline = "ice" needs geometry.x and y. Add them.')
        table, _ = read_values(field, [name], {"x": "m", "y": "m"}, ["x", "y"], frame)
        rows = np.column_stack([table.complete("x"), table.complete("y")])
        bounds = np.array([rows.min(axis=0), rows.max(axis=0)])
    sides = np.ptp(bounds, axis=0).clip(1.0)
    counts = np.ceil(sides / np.sqrt(sides.prod() / POINTS)).clip(2, POINTS).astype(int)
    return np.stack(np.meshgrid(*map(np.linspace, *bounds, counts)), axis=-1)


def _polygons(lattice: Array, chosen: Mask) -> shapely.Geometry:
    """Their edges run halfway between the places that are chosen and the others."""
    import contourpy

    levels = chosen.reshape(lattice.shape[:2]).astype(float)
    contours = contourpy.contour_generator(lattice[..., 0], lattice[..., 1], levels)
    pieces = [np.split(p, cuts[1:-1]) for p, cuts in zip(*contours.filled(0.5, 2), strict=True)]
    return shapely.MultiPolygon([(rings[0], rings[1:]) for rings in pieces])
