"""Outlines of aquifers: from a list of vertices, or from GeoJSON."""

import json
from pathlib import Path

import numpy as np
import shapely

from geobayes import InputError
from geobayes.app.text import read_text
from geobayes.arrays import Array, Indices

MAX_MEGABYTES = 50
MAX_VERTICES = 50_000


def read_geojson(path: Path) -> list[Array]:
    """The rings of the file's one polygon: its outline, then its holes."""
    text = read_text(path, MAX_MEGABYTES)
    try:
        content = json.loads(text)
        features = content.get("features", [content])
        shapes = [shapely.geometry.shape(f) for f in features if f.get("geometry", f)]
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        shapely.errors.ShapelyError,
    ):
        raise InputError(
            f"{path}: is not valid GeoJSON. Export the outline as a polygon."
        ) from None
    polygons = [part for part in shapely.get_parts(shapes) if part.geom_type == "Polygon"]
    if len(polygons) != 1 or polygons[0].is_empty:
        raise InputError(f"{path}: holds {len(polygons)} polygons. Keep the aquifer's alone.")
    rings = [
        np.array(ring.coords)[:, :2] for ring in (polygons[0].exterior, *polygons[0].interiors)
    ]
    if (np.abs(rings[0]) <= [180, 90]).all() and np.ptp(rings[0], axis=0).max() < 10:
        raise InputError(
            f"{path}: its coordinates look like degrees. Export it in a projection in metres."
        )
    return rings


def check_rings(rings: list[Array]) -> tuple[list[Array], Indices]:
    """The rings without repeated vertices; and the number, as given, of each edge that remains."""
    if sum(map(len, rings)) > MAX_VERTICES:
        raise InputError(f"has over {MAX_VERTICES} vertices. Simplify it.")
    numbers, cleaned, first = [], [], 0
    for ring in rings:
        has_length = np.linalg.norm(ring - np.roll(ring, -1, axis=0), axis=1) > 1e-5
        if has_length.sum() < 3:
            raise InputError("needs at least three distinct vertices. Add some.")
        cleaned.append(ring[has_length])
        numbers.append(first + np.flatnonzero(has_length))
        first += len(ring) - (not has_length[-1])  # a closing vertex starts no edge
    kept = np.concatenate(numbers)
    if not (polygon := shapely.Polygon(cleaned[0], cleaned[1:])).is_valid:
        starts = np.vstack(cleaned)
        ends = np.vstack([np.roll(ring, -1, axis=0) for ring in cleaned])
        edges = shapely.linestrings(np.stack([starts, ends], axis=1))
        crossing = kept[shapely.STRtree(edges).query(edges, "crosses").T]
        which = (
            " and ".join(f"edge {number}" for number in crossing[0])
            if len(crossing)
            else "its edges"
        )
        raise InputError(
            f"crosses itself: {which} meet ({shapely.is_valid_reason(polygon)}). "
            "List the vertices in order around the aquifer."
        )
    return cleaned, kept
