"""Making a mesh follow the detail of the aquifer's fields."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from aquifer_inverse import physics
from aquifer_inverse.case.schema import AquiferCase
from geobayes.arrays import Array
from geobayes.case.fields import probe
from geobayes.case.places import Places
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.mesh import Domain, Sizing
from geobayes.mesh.fitting import fit_to_fields

TOLERANCE = 0.03  # of a property's mean around a cell, against its value at the centre
MAX_SHRINKING = 64  # of a cell's sides
MIN_PIXELS = 2  # of a raster; a cell with no longer side is not halved
FAR = 10  # radii of the area with wells and sensors, beyond which detail is ignored
SMALL_RECHARGE = 1e-4  # m/d; below it, recharge is compared by differences and not by ratios


def follow_fields(
    case: AquiferCase, domain: Domain, sizing: Sizing, frame: Frame, scale: float, most: int
) -> tuple[Domain, bool]:
    """The refined domain, and whether the limit of `most` vertices cut that short.

    `sizing` is the one that made the domain. A `scale` of 2 asks for cells twice as large.
    """
    varying: dict[str, tuple[Any, Callable[[Array], Array]]] = {}
    pixels = []
    for scope, name in itertools.product(case.scopes, physics.PROPERTIES):
        for key, field in filter(None, (scope.given(name), scope.centre(name))):
            if isinstance(field, float) or getattr(field, "zones", None):
                continue
            pixels.append(probe(field, key, _places(domain.mesh.points, frame)).spacing)
            varying[key] = field, _signed_log if name in physics.SIGNED else np.log
    if not varying:
        return domain, False

    def radii(points: Array) -> Array:
        centre, radius = sizing.focus or (points[0], np.inf)
        return np.hypot(*(points - centre).T) / radius

    def logarithms(keys: list[str], points: Array) -> Array:
        logs, places = np.full((max(len(keys), 1), len(points)), np.nan), _places(points, frame)
        for row, key in enumerate(keys):
            field, log = varying[key]
            with np.errstate(all="ignore"):
                logs[row] = log(probe(field, key, places).values)
        return np.where(np.isfinite(logs) & (radii(points) < FAR), logs, np.nan)

    def smallest(points: Array) -> Array:
        share = np.maximum(radii(points), 1) ** 3 / MAX_SHRINKING
        return np.maximum(share * sizing.largest, MIN_PIXELS * scale * min(pixels))

    # A table is linear between its rows, and too slow to read for the many looks that jumps take.
    sharp = [key for key, (f, _) in varying.items() if isinstance(f, str) or is_raster(f.file)]
    fields, jumping = partial(logarithms, list(varying)), partial(logarithms, sharp)
    return fit_to_fields(domain, fields, jumping, smallest, TOLERANCE * scale**2, most)


def _places(points: Array, frame: Frame) -> Places:
    return Places({"x": points[:, 0], "y": points[:, 1]}, frame=frame)


def _signed_log(recharge: Array) -> Array:
    return np.arcsinh(recharge / SMALL_RECHARGE)
