"""An aquifer's mesh on DOLFINx, and the way between its numbers and a site's."""

import dolfinx
import numpy as np
from mpi4py import MPI
from scipy import sparse

from geobayes.arrays import Array
from geobayes.fem.dofs import PortableDofs, global_dofs
from geobayes.mesh.nodes import NodeMesh
from geobayes.parallel.layout import sum_over
from geobayes.parallel.prolongation import selection


class Spaces:
    """A mesh, cut over the ranks of `comm`, with its spaces of heads and of properties."""

    def __init__(self, nodes: NodeMesh, degree: int, comm: MPI.Intracomm) -> None:
        self.mesh = mesh = nodes.to_dolfinx(comm)
        self.heads = dolfinx.fem.functionspace(mesh, ("Lagrange", degree))
        self.properties = dolfinx.fem.functionspace(mesh, ("DG", 0))
        self.dofs = PortableDofs(self.heads)  # the site's arrays go by these numbers
        self.cells = np.asarray(mesh.topology.original_cell_index)  # and by these
        assert (np.diff(self.properties.dofmap.list[:, 0]) == 1).all(), "an entry for each cell"

    def own_share(self, rows: sparse.csr_array) -> sparse.csr_array:
        """From whole rows of loads or of sensors' weights, to shares that the ranks must sum."""
        share = rows[:, self.dofs.numbers[: self.dofs.owned]]
        share.resize(rows.shape[0], len(self.dofs.numbers))
        return share

    def to_global_dofs(self) -> sparse.csr_array:
        """Renumbers the columns of whole rows, from the site's numbers to DOLFINx's global ones."""
        numbers, owned = np.zeros(self.dofs.size), slice(self.dofs.owned)
        numbers[self.dofs.numbers[owned]] = global_dofs(self.heads)[owned]
        return selection(sum_over(self.mesh.comm, numbers).astype(int), self.dofs.size)

    def summed(self, share: Array) -> sparse.csr_array:
        """The whole row, from each rank's share of a load."""
        (felt,) = np.nonzero(share)
        shares = self.mesh.comm.allgather((share[felt], self.dofs.numbers[felt]))
        values, dofs = map(np.concatenate, zip(*shares, strict=True))
        return sparse.csr_array((values, (0 * dofs, dofs)), (1, self.dofs.size))
