"""Ensembles spread over rank groups. No rank ever holds a whole one."""

from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import own_slice, slice_bounds


def own_members(groups: Groups, count: int) -> range:
    """The members that this rank's group holds."""
    return range(count)[own_slice(count, groups.across)]


def map_columns(
    groups: Groups, block: Array, count: int, change: Callable[[Array, slice], Array]
) -> Array:
    """Applies a function that needs every member, but treats each column on its own.

    `block` holds this group's members. The ensemble is transposed, so that each group has all
    members of some columns; `change` gets those, with their slice; and it is transposed back.
    """
    across, width = groups.across, block.shape[1]
    if across.size == 1:
        return change(block, slice(0, width))
    cuts = slice_bounds(width, across.size)
    own = own_slice(width, across)
    sent_counts = len(block) * np.diff(cuts)
    received_counts = np.diff(slice_bounds(count, across.size)) * (own.stop - own.start)
    pieces = np.concatenate([piece.ravel() for piece in np.split(block, cuts[1:-1], axis=1)])
    columns = np.empty((count, own.stop - own.start))
    across.Alltoallv([pieces, sent_counts], [columns, received_counts])
    across.Alltoallv(
        [np.ascontiguousarray(change(columns, own)), received_counts], [pieces, sent_counts]
    )
    flat = np.split(pieces, np.cumsum(sent_counts)[:-1])
    return np.hstack(
        [piece.reshape(len(block), w) for piece, w in zip(flat, np.diff(cuts), strict=True)]
    )
