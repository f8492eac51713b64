"""Fitting a mesh to fields that the model takes as one value in each cell."""

from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array
from geobayes.mesh.cutting import PROBES, Fields, aspects, cut_at_jumps
from geobayes.mesh.domain import SIDES, Domain, longest_sides
from geobayes.mesh.nodes import NodeMesh
from geobayes.mesh.refinement import bisect

MAX_ASPECT = 16  # a cell's length over its width, between the two faces of a thin feature
_SHRINK = 0.85  # probes keep off a cell's sides, which follow a curved jump only as chords
_ROUNDS = 14


def fit_to_fields(
    domain: Domain,
    fields: Fields,
    jumping: Fields,
    smallest: Callable[[Array], Array],
    tolerance: float,
    most: int,
) -> tuple[Domain, bool]:
    """Cuts cells at the fields' jumps, and halves those whose centres still misstate a field.

    Args:
        domain: The first domain. It is returned as it is if it fits already.
        fields: The logarithms of the fields, at rows of x and y.
        jumping: Those of them in which to look for jumps, which takes many more calls.
        smallest: The length, in m, below which a cell at each of such rows is not halved.
        tolerance: The share by which a field's arithmetic or harmonic mean around a cell may
            differ from its value at the centre.
        most: The number of vertices at which refinement stops.

    Returns:
        The domain, and whether `most` cut the work short.
    """
    uncut, is_short = domain, False
    for remaining in reversed(range(_ROUNDS)):
        # Halving a cut mesh would multiply its thin cells, so each round cuts anew.
        cut, parent, on_jump = cut_at_jumps(uncut, jumping, most)
        is_thin = on_jump[cut.mesh.cells].all(axis=1) & (
            aspects(cut.mesh.points[cut.mesh.cells]) > MAX_ASPECT
        )
        excess = np.zeros(len(uncut.mesh.cells))
        np.maximum.at(
            excess, parent, np.maximum(_misfit(cut.mesh, fields) / tolerance, 2 * is_thin)
        )
        corners = uncut.mesh.points[uncut.mesh.cells]
        room = longest_sides(corners) / smallest(corners.mean(axis=1))
        # A cell that is far from fitting is halved twice at once, which saves looks at the fields.
        pieces = 1 + ((excess > 1) & (room > 1)) + 2 * ((excess > 16) & (room > 4))
        if pieces.max() == 1 or not remaining:
            break
        finer = bisect(uncut, pieces)
        if is_short := finer.mesh.size + 1.5 * (cut.mesh.size - uncut.mesh.size) > most:
            break
        uncut = finer
    if not on_jump.any():
        return uncut, is_short
    return Domain.ordered(cut.mesh.points, cut.mesh.cells, cut.edges, cut.zones), is_short


def _misfit(mesh: NodeMesh, fields: Fields) -> Array:
    """Probes run around each cell, so that they cross any long feature within it."""
    count = int(np.clip(PROBES // (6 * len(mesh.cells)), 3, 64))
    along = (np.arange(count)[:, None] + 0.5) / count
    around = np.vstack([(1 - along) * start + along * end for start, end in np.eye(3)[SIDES]])
    weights = 1 / 3 + _SHRINK * np.vstack([np.zeros(3), around - 1 / 3])
    places = weights @ mesh.points[mesh.cells]
    values = fields(places.reshape(-1, 2)).reshape(-1, *places.shape[:2])
    ratios = np.exp(np.nan_to_num(values[..., 1:] - values[..., :1]).clip(-50, 50))
    return np.maximum(ratios.mean(axis=2), (1 / ratios).mean(axis=2)).max(axis=0) - 1
