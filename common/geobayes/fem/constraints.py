"""Fixed values, periodicity and slip, as one map: dofs = P unknowns + offset.

The same P serves forward, adjoint and condensed solves.
"""

from __future__ import annotations

from collections.abc import Sequence

import dolfinx
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.fem.dofs import component_of_dofs, dof_coordinates, global_dofs
from geobayes.parallel.prolongation import Prolongation, selection

_LONGEST_CHAIN = 10


class Constraints:
    """Conditions on the dofs of a space. The first one named for a dof holds.

    All ranks make the same calls, each with its own dofs. A condition named by one rank reaches
    the others: conditions lie on the boundary, so every rank keeps them all.
    """

    def __init__(self, space: dolfinx.fem.FunctionSpace) -> None:
        self.space = space
        self.numbers = global_dofs(space)
        self._comm = space.mesh.comm
        self._size = space.dofmap.index_map.size_global * space.dofmap.index_map_bs
        # Global dof _bound[i] equals _values[i] plus row i of _links times the global dofs.
        self._bound: Indices = np.empty(0, int)
        self._values: Array = np.empty(0)
        self._links = sparse.csr_array((0, self._size))

    def fix(self, dofs: Indices, values: ArrayLike = 0.0) -> Constraints:
        """Dirichlet conditions on these local dofs."""
        return self.tie(dofs, np.zeros(len(dofs), int), 0.0, values)

    def tie(
        self, dofs: Indices, masters: ArrayLike, weights: ArrayLike, values: ArrayLike = 0.0
    ) -> Constraints:
        """dof = weight * master + value. Masters go by their global `numbers`."""
        own = np.broadcast_arrays(self.numbers[dofs], masters, weights, values)
        numbers, masters, weights, values = map(
            np.concatenate, zip(*self._comm.allgather(own), strict=True)
        )
        first = np.unique(numbers, return_index=True)[1]
        new = first[~np.isin(numbers[first], self._bound)]
        links = sparse.diags_array(weights[new].astype(float)) @ selection(masters[new], self._size)
        self._bound = np.concatenate([self._bound, numbers[new]])
        self._values = np.concatenate([self._values, values[new]])
        self._links = sparse.vstack([self._links, links], format="csr")
        return self

    def periodic(self, axis: int, shift: Sequence[float] | None = None) -> Constraints:
        """The side with the largest coordinate on `axis` repeats the one with the smallest.

        `shift` carries the first side onto the second, where it is not straight along the axis.
        """
        points = dof_coordinates(self.space)
        component = component_of_dofs(self.space)
        low = min(self._comm.allgather(points[:, axis].min(initial=np.inf)))
        high = max(self._comm.allgather(points[:, axis].max(initial=-np.inf)))
        offset = (high - low) * np.eye(points.shape[1])[axis] if shift is None else np.array(shift)
        tolerance = 1e-9 * (high - low) + 1e-14 * max(abs(low), abs(high))
        (copies,) = np.nonzero(points[:, axis] > high - tolerance)
        originals = points[:, axis] < low + tolerance
        keys = np.column_stack([points, component * (high - low)])
        all_keys = np.concatenate(self._comm.allgather(keys[originals]))
        all_numbers = np.concatenate(self._comm.allgather(self.numbers[originals]))
        distance, nearest = KDTree(all_keys).query(keys[copies] - np.append(offset, 0.0))
        if any(self._comm.allgather((distance > tolerance).any())):
            raise InputError(f"The mesh is not periodic: its two sides across axis {axis} differ.")
        return self.tie(copies, all_numbers[nearest], 1.0)

    def resolve(self) -> tuple[Prolongation, Array]:
        """P and the offset, with a row for each of this rank's dofs, ghosts included."""
        is_free = np.ones(self._size, bool)
        is_free[self._bound] = False
        # A master may itself be bound, as at a corner. Substitute until none is.
        links, values = self._links, self._values
        for _ in range(_LONGEST_CHAIN):
            to_bound = links[:, self._bound]
            if to_bound.count_nonzero() == 0:
                break
            values = values + to_bound @ values
            links = links @ sparse.diags_array(is_free.astype(float)) + to_bound @ links
        else:
            raise InputError("The constraints tie some dofs to each other in a circle.")

        condition = np.full(self._size, -1)
        condition[self._bound] = np.arange(len(self._bound))
        pick = selection(condition[self.numbers], len(self._bound))
        rows = selection(np.where(is_free[self.numbers], self.numbers, -1), self._size)
        dofmap = self.space.dofmap
        starts = self._comm.allgather(dofmap.index_map.local_range[0] * dofmap.index_map_bs)
        (free,) = np.nonzero(is_free)
        bounds = np.searchsorted(free, [*starts, self._size])
        return Prolongation((rows + pick @ links)[:, free], bounds, self._comm), pick @ values
