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

_LONGEST_CHAIN = 10  # rounds of substitution; each doubles the length of chain that is resolved


class Constraints:
    """Fixed values, periodicity and slip, as conditions on a space's degrees of freedom (dofs).

    The first condition that is named for a dof holds. All ranks make the same calls, each with its
    own dofs. A condition named by one rank reaches the others: conditions lie on the boundary, so
    every rank keeps them all.

    Args:
        space: The function space of the state.

    Attributes:
        numbers: The global number of each of this rank's dofs.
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
        """Adds Dirichlet conditions, and returns these constraints.

        Args:
            dofs: Indices among this rank's dofs, as `dof_coordinates` orders them.
            values: One for each, or one for all, in the state's unit.
        """
        return self.tie(dofs, np.zeros(len(dofs), int), 0.0, values)

    def tie(
        self, dofs: Indices, masters: ArrayLike, weights: ArrayLike, values: ArrayLike = 0.0
    ) -> Constraints:
        """Adds the conditions dof = weight * master + value, and returns these constraints.

        Args:
            dofs: Indices among this rank's dofs.
            masters: For each, the dof that it follows, by its global number in `numbers`. With a
                row of masters for each dof, their terms are summed.
            weights: One for each master, or one for all.
            values: One for each dof, or one for all, in the state's unit.
        """
        terms = np.broadcast_arrays(np.transpose(masters), np.transpose(weights), dofs)[:2]
        masters, weights = (np.atleast_2d(each).T for each in terms)
        starts = masters.shape[1] * np.arange(len(dofs) + 1)
        entries = weights.ravel().astype(float), masters.ravel(), starts
        return self.tie_rows(dofs, sparse.csr_array(entries, (len(dofs), self._size)), values)

    def tie_rows(
        self, dofs: Indices, rows: sparse.csr_array, values: ArrayLike = 0.0
    ) -> Constraints:
        """As `tie`, with the weights of each of `dofs` in one of `rows`, by global number."""
        own = self.numbers[dofs], np.broadcast_to(values, len(dofs)), rows
        of_ranks = list(zip(*self._comm.allgather(own), strict=True))
        numbers, values = map(np.concatenate, of_ranks[:2])
        first = np.unique(numbers, return_index=True)[1]
        new = first[~np.isin(numbers[first], self._bound)]
        links = sparse.vstack(of_ranks[2], format="csr")[new]
        links.eliminate_zeros()
        self._bound = np.concatenate([self._bound, numbers[new]])
        self._values = np.concatenate([self._values, values[new]])
        self._links = sparse.vstack([self._links, links], format="csr")
        return self

    def periodic(self, axis: int, shift: Sequence[float] | None = None) -> Constraints:
        """Makes one side of the mesh repeat the opposite one, and returns these constraints.

        Args:
            axis: The side with the largest coordinate on it repeats the one with the smallest. 0 is
                x.
            shift: The vector from the second of those sides to the first, in the mesh's unit, if it
                is not straight along the axis.

        Raises:
            InputError: If the two sides' dofs do not match.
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

    @property
    def free_dofs(self) -> Indices:
        """The dofs that this rank owns and that no condition binds: its slice of the unknowns."""
        dofmap = self.space.dofmap
        owned = self.numbers[: dofmap.index_map.size_local * dofmap.index_map_bs]
        return np.flatnonzero(~np.isin(owned, self._bound))

    def resolve(self) -> tuple[Prolongation, Array]:
        """Returns P and the offset in dofs = P unknowns + offset, for this rank's dofs."""
        order = np.argsort(self._bound)
        bound = self._bound[order]

        def split(rows: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
            """Rows on the global dofs, as a part on the unknowns and a part on the bound dofs."""
            entries = rows.tocoo()
            below = np.searchsorted(bound, entries.col)
            is_bound = np.append(bound, -1)[below] == entries.col
            free, tied = (
                sparse.csr_array(
                    (entries.data[ours], (entries.row[ours], columns[ours])), (rows.shape[0], size)
                )
                for ours, columns, size in (
                    (~is_bound, entries.col - below, self._size - len(bound)),
                    (is_bound, below, len(bound)),
                )
            )
            return free, tied

        # A master may itself be bound, as at a corner. Substitute until none is.
        (links, to_bound), values = split(self._links[order]), self._values[order]
        for _ in range(_LONGEST_CHAIN):
            if to_bound.count_nonzero() == 0:
                break
            links, values = links + to_bound @ links, values + to_bound @ values
            to_bound = to_bound @ to_bound
        else:
            raise InputError("The constraints tie some dofs to each other in a circle.")

        rows, pick = split(selection(self.numbers, self._size))
        bounds = np.cumsum([0, *self._comm.allgather(len(self.free_dofs))])
        return Prolongation(rows + pick @ links, bounds, self._comm), pick @ values
