"""Making a domain's cells smaller, everywhere or near given places."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.mesh.domain import SIDES, Domain, edge_ends, edge_keys
from geobayes.mesh.nodes import NodeMesh

MAX_VERTICES = 2_000_000


@dataclass(frozen=True)
class Sizing:
    """How long the sides of cells should be, from place to place.

    Attributes:
        largest: The length away from all `wells`, in m.
        grading: Near one of them, the length over the distance from it.
        wells: Places that need small cells, such as wells or sensors: rows of x, y and a core
            radius, in m. Within that radius cells shrink no further.
        focus: The centre and radius, in m, of a disc beyond which cells grow past `largest`, by
            `grading` times the distance from it. By default `largest` holds everywhere.
    """

    largest: float
    grading: float = 0.35
    wells: Array = field(default_factory=lambda: np.empty((0, 3)))
    focus: tuple[Array, float] | None = None

    def at(self, points: Array) -> Array:
        """The length at each row of x and y, in m."""
        sizes = np.full(len(points), float(self.largest))
        if self.focus:
            sizes += self.grading * np.maximum(
                np.linalg.norm(points - self.focus[0], axis=1) - self.focus[1], 0
            )
        if len(self.wells):
            distance, nearest = KDTree(self.wells[:, :2]).query(points)
            sizes = np.minimum(sizes, self.grading * np.maximum(distance, self.wells[nearest, 2]))
        return sizes


def refine_uniformly(domain: Domain, times: int = 1) -> Domain:
    """Cuts every cell into four of the same shape.

    Args:
        domain: The coarse domain.
        times: How often to do so. Each time halves the sides of the cells.

    Returns:
        A domain with the same named edges, lines and zones. It is numbered anew.
    """
    for _ in range(times):
        domain = quartered(domain)
    return Domain.ordered(domain.mesh.points, domain.mesh.cells, domain.edges, domain.zones)


def quartered(domain: Domain) -> Domain:
    """Joins the middles of each cell's sides. New vertices are numbered after the old."""
    points, cells = domain.mesh.points, domain.mesh.cells
    keys, sides = np.unique(edge_keys(cells[:, SIDES]), return_inverse=True)
    six = np.hstack([cells, len(points) + sides])
    edges = {}
    for name, pairs in domain.edges.items():
        edges[name] = _halves(pairs, len(points) + np.searchsorted(keys, edge_keys(pairs)))
    points = np.vstack([points, points[edge_ends(keys)].mean(axis=1)])
    cells = six[:, [[0, 4, 5], [1, 3, 5], [2, 3, 4], [3, 4, 5]]].reshape(-1, 3)
    zones = {name: zone.repeat(4) for name, zone in domain.zones.items()}
    return Domain(NodeMesh.plain(points, cells), edges, zones)


def refine(domain: Domain, sizing: Sizing) -> Domain:
    """Bisects the longest sides of cells that are too large (Rivara 1984).

    Args:
        domain: The coarse domain.
        sizing: No side will be over 1.7 times the length that this asks at its cell's centre.

    Returns:
        A domain with the same named edges, lines and zones. It is numbered anew.
    """
    return _bisected(domain, lambda centres, longest, _: longest > 1.7 * sizing.at(centres))


def bisect(domain: Domain, pieces: Indices) -> Domain:
    """Halves longest sides until each cell is in at least its number of `pieces`."""
    return _bisected(domain, lambda _, __, parent: (np.bincount(parent) < pieces)[parent])


def _bisected(domain: Domain, is_too_large: Callable[[Array, Array, Indices], Mask]) -> Domain:
    """The test is given the cells' centres, their longest sides, and the cells they came from."""
    points = domain.mesh.points
    cells = domain.mesh.cells
    edges = dict(domain.edges)
    parent = np.arange(len(cells))
    split: Indices = np.empty(0, np.int64)  # the keys of the edges that have a midpoint, sorted
    midpoint: Indices = np.empty(0, np.int64)

    while True:
        sides = cells[:, [[1, 2], [2, 0], [0, 1]]]  # each faces the corner of its number
        lengths = np.linalg.norm(points[sides[..., 0]] - points[sides[..., 1]], axis=-1)
        too_large = is_too_large(points[cells].mean(axis=1), lengths.max(axis=1), parent)
        (marked,) = np.nonzero(too_large | np.isin(edge_keys(sides), split).any(axis=1))
        if len(marked) == 0:
            break
        if len(points) > MAX_VERTICES:
            raise InputError(f"domain: needs over {MAX_VERTICES} vertices. Raise cell_size.")
        longest = lengths[marked].round(6).argmax(axis=1)
        base, apex = sides[marked, longest], cells[marked, longest]
        new = np.setdiff1d(edge_keys(base), split)
        order = np.argsort(np.concatenate([split, new]))
        split = np.concatenate([split, new])[order]
        midpoint = np.concatenate([midpoint, len(points) + np.arange(len(new))])[order]
        points = np.vstack([points, points[edge_ends(new)].mean(axis=1)])
        middle = midpoint[np.searchsorted(split, edge_keys(base))]
        halves = [np.column_stack([apex, base[:, end], middle]) for end in (0, 1)]
        cells = np.vstack([np.delete(cells, marked, axis=0), *halves])
        parent = np.concatenate([np.delete(parent, marked), parent[marked], parent[marked]])

    for name, pairs in edges.items():
        while (cut := np.isin(edge_keys(pairs), split)).any():
            middle = midpoint[np.searchsorted(split, edge_keys(pairs[cut]))]
            pairs = np.vstack([pairs[~cut], _halves(pairs[cut], middle)])
        edges[name] = pairs
    return Domain.ordered(
        points, cells, edges, {name: zone[parent] for name, zone in domain.zones.items()}
    )


def _halves(pairs: Indices, middles: Indices) -> Indices:
    return np.vstack([np.column_stack([ends, middles]) for ends in pairs.T])
