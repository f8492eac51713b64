"""Making the sides of cells follow the jumps of a field, such as the faces of a thin wall."""

from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.domain import SIDES, Domain, edge_ends, edge_keys, longest_sides
from geobayes.mesh.nodes import NodeMesh

# From rows of x and y, to a row of logarithms for each field. NaN stands for no value.
type Fields = Callable[[Array], Array]

JUMP = 0.2  # the least change of a logarithm that counts as a jump
PROBES = 400_000  # points in one look at a mesh, unless that leaves under 8 for a side
_WINDOW = 1 / 256  # the share of a side within which that change must happen
_ZOOMS = (6,) * 5  # the factors by which further looks narrow down a jump's place
_END = 2e-3  # a jump within this share of a side is taken to be at its end
_PULL = 0.3  # a vertex within this share of a side is moved onto a jump
_SLIVER = 1000  # no cut is made that leaves a cell this many times as long as it is wide
_PASSES = 8


def cut_at_jumps(domain: Domain, fields: Fields, most: int) -> tuple[Domain, Indices, Mask]:
    """Moves the vertices that are near a jump onto it, and cuts the sides that still cross one.

    Args:
        domain: The uncut domain. Its rim, its lines and the borders of its zones stay in place.
        fields: What may jump.
        most: The number of vertices at which cutting stops.

    Returns:
        The cut domain, the uncut cell of each of its cells, and whether each vertex is on a jump.
    """
    points, cells, edges = domain.mesh.points, domain.mesh.cells, dict(domain.edges)
    keys = np.unique(edge_keys(cells[:, SIDES]))
    probes = 2 ** int(np.log2(np.clip(PROBES / len(keys), 8, 1 / _WINDOW)))
    keys, shares = _jumps(points, keys, fields, probes, margin=1e-5)
    points, on_jump = _pulled(domain, edge_ends(keys), shares)
    sides = edge_keys(cells[:, SIDES])
    keys = np.union1d(keys, sides[on_jump[cells[:, SIDES]].any(axis=2)])
    parent = np.arange(len(cells))
    for _ in range(_PASSES):
        keys, shares = _jumps(points, keys, fields, probes, margin=_END)
        if not 0 < len(keys) <= most - len(points):
            break
        first, (start, end) = len(points), points[edge_ends(keys).T]
        cuts = start + shares[:, None] * (end - start)
        while True:
            trial = np.vstack([points, cuts])
            pieces, within = _split(trial, cells, keys, first)
            is_sound = ~np.isin(
                first + np.arange(len(keys)), pieces[aspects(trial[pieces]) > _SLIVER]
            )
            if is_sound.all():
                break
            keys, cuts = keys[is_sound], cuts[is_sound]
        points, cells, parent = trial, pieces, parent[within]
        for name, pairs in edges.items():
            is_cut = np.isin(edge_keys(pairs), keys)
            new = first + np.searchsorted(keys, edge_keys(pairs[is_cut]))
            halves = [np.column_stack([ends, new]) for ends in pairs[is_cut].T]
            edges[name] = np.vstack([pairs[~is_cut], *halves])
        keys = np.unique(edge_keys(cells[:, SIDES]))
        keys = keys[edge_ends(keys)[:, 1] >= first]
    zones = {name: zone[parent] for name, zone in domain.zones.items()}
    on_jump = np.concatenate([on_jump, np.ones(len(points) - len(on_jump), bool)])
    return Domain(NodeMesh.plain(points, cells), edges, zones), parent, on_jump


def aspects(corners: Array) -> Array:
    """The length over the width of each triangle, from the points of its corners."""
    doubled_areas = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
    return longest_sides(corners) ** 2 / np.maximum(doubled_areas, 1e-300)


def _jumps(
    points: Array, keys: Indices, fields: Fields, probes: int, margin: float
) -> tuple[Indices, Array]:
    """Those of these sides that cross a jump, and the share of each at which its largest lies."""
    low, width = np.full(len(keys), margin), 1 - 2 * margin
    shares, zooms = low, (round(1 / (_WINDOW * probes)), *_ZOOMS)
    for look, count in enumerate((probes, *(3 * zoom for zoom in zooms))):
        if len(keys) == 0:
            return keys, low
        if look:  # the foot of a steep ramp may lie in the step before or after the largest
            low, width = np.clip(low - width, margin, 1 - margin - 3 * width), 3 * width
        (start, end), rows = points[edge_ends(keys).T], np.arange(len(keys))
        along = low[:, None] + np.linspace(0, width, count + 1)
        places = start[:, None] + along[..., None] * (end - start)[:, None]
        values = fields(places.reshape(-1, 2)).reshape(-1, *along.shape)
        steps = np.nan_to_num(np.diff(values))
        at = np.abs(steps).max(axis=0).argmax(axis=1)
        step = steps[np.abs(steps[:, rows, at]).argmax(axis=0), rows, at]
        is_jump, width = (np.abs(step) > JUMP) | (look > 1), width / count
        keys, low = keys[is_jump], along[rows, at][is_jump]
        # Cuts all lie just on the lower side, so that a side between two of them crosses nothing.
        shares = low + width * np.where(step[is_jump] < 0, 2, -1)
    # A field that is steepest at a side's end has its jump there or beyond.
    is_within = np.abs(shares - 0.5) < 0.5 - 1.1 * margin
    return keys[is_within], shares[is_within]


def _pulled(domain: Domain, pairs: Indices, shares: Array) -> tuple[Array, Mask]:
    """The points, with those moved that a cut would leave a sliver beside; and which those are."""
    mesh = domain.mesh
    is_fixed = np.zeros(mesh.size, bool)
    for edges in (mesh.boundary, *domain.edges.values()):
        is_fixed[edges] = True
    for zone in domain.zones.values():
        is_fixed[np.intersect1d(mesh.cells[zone], mesh.cells[~zone])] = True
    start, end = mesh.points[pairs.T]
    nearer, gap = np.where(shares < 0.5, *pairs.T), np.minimum(shares, 1 - shares)
    order = np.argsort(gap, kind="stable")
    order = order[((gap < _PULL) & ~is_fixed[nearer])[order]]
    vertices, first = np.unique(nearer[order], return_index=True)
    points, is_moved = mesh.points.copy(), np.zeros(mesh.size, bool)
    points[vertices] = (start + shares[:, None] * (end - start))[order[first]]
    is_moved[vertices] = True

    def areas(points: Array) -> Array:
        return np.linalg.det(points[mesh.cells[:, 1:]] - points[mesh.cells[:, :1]])

    before = areas(mesh.points)
    while len(crushed := mesh.cells[areas(points) / before < 0.25]):
        points[crushed], is_moved[crushed] = mesh.points[crushed], False
    return points, is_moved


def _split(points: Array, cells: Indices, keys: Indices, first: int) -> tuple[Indices, Indices]:
    """The cells, cut at the vertices from `first` on, one for each key; and the parent of each."""
    parent = np.arange(len(cells))
    while (is_cut := np.isin(edge_keys(cells[:, SIDES]), keys)).any():
        (marked,) = np.nonzero(is_cut.any(axis=1))
        sides = cells[marked][:, SIDES]
        lengths = np.linalg.norm(points[sides[..., 0]] - points[sides[..., 1]], axis=-1)
        longest = (lengths.round(6) * is_cut[marked] + is_cut[marked]).argmax(axis=1)
        base, apex = sides[np.arange(len(marked)), longest], cells[marked, longest]
        new = first + np.searchsorted(keys, edge_keys(base))
        halves = [np.column_stack([apex, ends, new]) for ends in base.T]
        cells = np.vstack([np.delete(cells, marked, axis=0), *halves])
        parent = np.concatenate([np.delete(parent, marked), parent[marked], parent[marked]])
    return cells, parent
