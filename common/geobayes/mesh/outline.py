"""Outlines of domains, their edges, and the lines within them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError

MAX_VERTICES = 50_000
# An edge follows a line if it lies within this share of the outline's width from it.
FOLLOWING = 0.005
TOUCHING = 1e-5  # m; points that are no further apart are one

type Segments = list[tuple[int, int]]


@dataclass(frozen=True)
class Drawing:
    """Rings and lines as straight segments between points, which meet only at their ends."""

    points: Array
    rings: list[Segments]
    edges: dict[str, Segments]  # each side of a ring by its number, and each line by its name

    @classmethod
    def of(cls, rings: Sequence[Array], lines: Mapping[str, ArrayLike]) -> Drawing:
        corners = np.vstack(rings)
        loops = np.split(np.arange(len(corners)), np.cumsum([len(ring) for ring in rings])[:-1])
        following = np.concatenate([np.roll(loop, -1) for loop in loops])
        edges = {str(side): [(side, int(end))] for side, end in enumerate(following)}
        points = corners
        if lines:
            paths = {name: np.asarray(line, float) for name, line in lines.items()}
            for name, path in paths.items():
                is_path = path.shape[1:] == (2,) and len(path) > 1 and np.isfinite(path).all()
                if name in edges or not is_path:
                    raise InputError(
                        f"line {name}: needs two or more rows of x and y, and a name that is not "
                        "the number of an edge."
                    )
            sides = dict(zip(edges, np.stack([corners, corners[following]], axis=1), strict=True))
            points, edges = _cut_where_they_meet(corners, sides | paths)
            polygon = shapely.Polygon(rings[0], rings[1:])
            shapely.prepare(polygon)
            for name in paths:
                ends = np.array(edges[name], int).reshape(-1, 2)
                middles = shapely.points(points[ends].mean(axis=1))
                is_inside = shapely.dwithin(polygon, middles, TOUCHING)
                edges[name] = list(itertools.compress(edges[name], is_inside))
                if not edges[name]:
                    raise InputError(f"line {name}: has no length within the outline. Move it.")
        joined = [[pair for side in loop for pair in edges[str(side)]] for loop in loops]
        return cls(points, joined, edges)


def _cut_where_they_meet(
    corners: Array, paths: Mapping[str, Array]
) -> tuple[Array, dict[str, Segments]]:
    """The paths' vertices and crossings, with `corners` first; and each path's segments."""
    crossed = shapely.union_all([shapely.LineString(path) for path in paths.values()])
    points = np.vstack([corners, *paths.values(), shapely.get_coordinates(crossed)])
    repeats = KDTree(points).query_pairs(TOUCHING, output_type="ndarray")[:, 1]
    points = np.delete(points, repeats, axis=0)
    tree = shapely.STRtree(shapely.points(points))
    segments = {}
    for name, path in paths.items():
        pairs: Segments = []
        for start, end in itertools.pairwise(path):
            on_it = tree.query(shapely.LineString([start, end]), "dwithin", TOUCHING)
            in_order = on_it[np.argsort((points[on_it] - start) @ (end - start))]
            pairs += itertools.pairwise(in_order.tolist())
        # A path that doubles back has each segment once.
        segments[name] = list({frozenset(pair): pair for pair in pairs}.values())
    return points, segments


def edges_along(rings: list[Array], line: Array) -> Indices:
    """The places, among all the rings' edges, of those that follow the line."""
    if len(line) < 2:
        raise InputError("needs at least two vertices. Add some.")
    starts, ends = np.vstack(rings), np.vstack([np.roll(ring, -1, axis=0) for ring in rings])
    reach = FOLLOWING * np.ptp(starts, axis=0).max()
    path = shapely.LineString(line)
    shapely.prepare(path)
    near = [
        shapely.dwithin(path, shapely.points(p), reach) for p in (starts, ends, (starts + ends) / 2)
    ]
    return np.flatnonzero(np.all(near, axis=0))


def check_rings(rings: list[Array]) -> tuple[list[Array], Indices]:
    """The rings without repeated vertices; and the number, as given, of each edge that remains."""
    if sum(map(len, rings)) > MAX_VERTICES:
        raise InputError(f"has over {MAX_VERTICES} vertices. Simplify it.")
    numbers, cleaned, first = [], [], 0
    for ring in rings:
        has_length = np.linalg.norm(ring - np.roll(ring, -1, axis=0), axis=1) > TOUCHING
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
            "List the vertices in order around the domain."
        )
    return cleaned, kept
