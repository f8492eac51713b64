"""Matérn priors: fields with covariance (delta - gamma div Theta grad)^-2."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.fem.inverse_diagonal import inverse_diagonal, own_region
from geobayes.fem.solver import Factor, PetscSolver, SolverPool, pattern_matrix
from geobayes.gaussian import Gaussian, SparseForm
from geobayes.mesh.nodes import NodeMesh, sum_blocks
from geobayes.parallel.layout import Layout, Part, own_slice, slice_bounds, sum_over
from geobayes.parallel.prolongation import Prolongation, selection
from geobayes.parallel.streams import Stream

# The Robin term sqrt(gamma delta) / 1.42 keeps the variance level near a straight edge.
ROBIN_DIVISOR = 1.42
MAX_FACTORED_MASS = 50_000  # nodes; the factor of a larger mass matrix is not worth its memory


def matern(
    mesh: NodeMesh,
    name: str,
    *,
    mean: ArrayLike,
    sd: ArrayLike,
    range: float | Sequence[float],
    angle: float = 0.0,
    comm: MPI.Intracomm = MPI.COMM_SELF,
) -> Gaussian:
    """A field with exactly this sd at every node, and a correlation of about 0.14 at `range`.

    It solves the stochastic PDE of Lindgren, Rue and Lindström (2011) on linear elements.

    Args:
        mesh: Where the field lives. On a periodic mesh it is periodic.
        name: Of the parameter, as the model knows it.
        mean: A number, or one for each node, in the parameter's unit.
        sd: Likewise.
        range: In m. One for each axis makes the field anisotropic.
        angle: Degrees by which the first axis turns toward the second.
        comm: The ranks over which the prior is cut. All of them make this call.

    Returns:
        A Gaussian with one part, which has a value for each node.
    """
    ranges = np.asarray(range, float)
    axes = np.eye(mesh.points.shape[1])
    if ranges.size not in (1, len(axes)) or not (ranges > 0).all() or not np.all(np.greater(sd, 0)):
        raise InputError(f"{name}: sd and range must be above zero, with one range or {len(axes)}.")
    if angle:
        cos = np.cos(np.radians(angle))
        sin = np.sin(np.radians(angle))
        axes[:2, :2] = [[cos, -sin], [sin, cos]]
    # In these coordinates the range is 1 in every direction: sqrt(8 nu gamma / delta) = 1.
    unit = dataclasses.replace(mesh, points=(mesh.points - mesh.points[0]) @ axes / ranges)
    delta = 8 * (2 - mesh.dimension / 2)
    robin = np.sqrt(delta) / ROBIN_DIVISOR
    if len(mesh.boundary):
        # On a domain thinner than the range, the full term would shorten the range along it.
        # Half of delta gives a thin strip the Matérn field of a line, with the range asked for.
        volume = comm.allreduce(unit.measures(mesh.cells[own_slice(len(mesh.cells), comm)]).sum())
        thinness = volume / unit.measures(mesh.boundary).sum()
        robin = min(robin, delta * thinness / 2)
    return _EllipticField(mesh, unit.points, name, mean, sd, np.eye(len(axes)), delta, robin, comm)


def bilaplacian(
    mesh: NodeMesh,
    name: str,
    *,
    mean: ArrayLike,
    gamma: float,
    delta: float,
    theta: ArrayLike | None = None,
    robin: bool = False,
    comm: MPI.Intracomm = MPI.COMM_SELF,
) -> Gaussian:
    """The same discrete law as hIPPYlib's BiLaplacianPrior: its sd is whatever follows.

    Args:
        mesh: Where the field lives. On a periodic mesh it is periodic.
        name: Of the parameter, as the model knows it.
        mean: A number, or one for each node, in the parameter's unit.
        gamma: Of the covariance (delta - gamma div Theta grad)^-2, with lengths in m.
        delta: Likewise. The range is sqrt(8 nu gamma / delta), with nu = 2 - dimension / 2.
        theta: The symmetric, positive matrix Theta. By default, the identity.
        robin: Whether to add the term that keeps the variance about level near the edge.
        comm: The ranks over which the prior is cut. All of them make this call.

    Returns:
        A Gaussian with one part, which has a value for each node.
    """
    if not (gamma > 0 and delta > 0):
        raise InputError(f"{name}: gamma and delta must be above zero.")
    diffusion = gamma * (np.eye(mesh.points.shape[1]) if theta is None else np.asarray(theta))
    edge = np.sqrt(gamma * delta) / ROBIN_DIVISOR if robin else 0.0
    return _EllipticField(mesh, mesh.points, name, mean, None, diffusion, delta, edge, comm)


class _EllipticField(Gaussian):
    """C = D A^-1 M A^-1 D on linear elements, where M is the mass matrix and

    A = (diffusion grad u, grad v) + delta (u, v) + robin <u, v> on the edge.

    The diagonal D makes the sd the one asked for, if one is. The integrals are taken with the
    mesh's vertices at `points`.
    """

    def __init__(
        self,
        mesh: NodeMesh,
        points: Array,
        name: str,
        mean: ArrayLike,
        sd: ArrayLike | None,
        diffusion: Array,
        delta: float,
        robin: float,
        comm: MPI.Intracomm,
    ) -> None:
        self.layout = Layout([Part(name, mesh.size, mesh.node_points)], comm)
        self.mean = self._nodal(mean)
        self._mesh = dataclasses.replace(mesh, points=points)
        self._bounds = slice_bounds(mesh.size, comm.size)

        # Each rank holds the terms of its own cells, and the matrices are the sums of those.
        mass, stiffness = _mass_and_stiffness(self._mesh, own_region(self._mesh, comm), diffusion)
        edge_mass = _edge_mass(self._mesh, mesh.boundary, mass.diagonal() > 0, comm)
        operator = stiffness + delta * mass + robin * edge_mass
        del stiffness, edge_mass

        # (A + i t M)^-1 = A^-1 - i t A^-1 M A^-1, to round-off when t is this small.
        tiny = 1e-10 * delta
        diagonal = inverse_diagonal(operator + 1j * tiny * mass, self._mesh.node_points, comm)
        natural_sd = self.layout.local(np.sqrt(-diagonal.imag / tiny))
        self._sd = natural_sd if sd is None else self._nodal(sd)
        self._scale = self._sd / natural_sd
        self._mass, self._operator = self._summed(mass), self._summed(operator)

    def covariance(self, block: Array) -> Array:
        solve = self._operator_solver.solve
        return self._scale * solve(self._mass.apply(solve(self._scale * block)))

    def precision(self, block: Array) -> Array:
        apply = self._operator.apply
        return apply(self._mass_solver.solve(apply(block / self._scale))) / self._scale

    def variance(self) -> Array:
        return self._sd**2

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        cells = own_slice(len(self._mesh.cells), self.layout.comm)
        corners = self._mesh.dimension + 1
        places = slice(cells.start * corners, cells.stop * corners)
        draws = np.empty((len(members), self.layout.local_size))
        # A few at a time, because the white noise is several times the size of the draws.
        at_once = max(2_000_000 // self._mesh.cells.size, 4)
        for first in range(0, len(members), at_once):
            few = slice(first, first + at_once)
            white = stream.normal(members[few], places)
            draws[few] = self._operator_solver.solve(self._mass_root.transpose(white))
        return self._scale * draws

    def sparse_form(self) -> SparseForm:
        def whole(rows: Prolongation) -> sparse.csr_array:
            own = rows.matrix @ selection(rows.columns, rows.size)
            return sparse.vstack(rows.comm.allgather(own), "csr")

        unscaled = sparse.diags_array(1 / self.layout.gather(self._scale))
        return SparseForm(whole(self._operator) @ unscaled, whole(self._mass))

    @cached_property
    def _mass_root(self) -> Prolongation:
        """R with R' R = M. It has a row for each corner of each of this rank's cells."""
        mesh, comm = self._mesh, self.layout.comm
        cells = mesh.cells[own_slice(len(mesh.cells), comm)]
        roots = np.linalg.cholesky(_cell_masses(mesh, cells), upper=True)
        i, j = np.triu_indices(cells.shape[1])
        rows = np.arange(cells.size, dtype=np.int32).reshape(cells.shape)[:, i]
        columns = mesh.node_of_vertex[cells[:, j]].astype(np.int32)
        entries = roots[:, i, j].ravel(), (rows.ravel(), columns.ravel())
        root = sparse.csr_array(entries, (cells.size, mesh.size))
        return Prolongation(root, self._bounds, comm)

    @cached_property
    def _operator_solver(self) -> Factor:
        return self._factor(self._operator)

    @cached_property
    def _mass_solver(self) -> Factor:
        return self._factor(self._mass, iterate=self._mesh.size > MAX_FACTORED_MASS)

    def _factor(self, matrix: Prolongation, *, iterate: bool = False) -> Factor:
        entries = matrix.matrix.tocoo()
        rows, columns = matrix.start + entries.row, matrix.columns[entries.col]
        pattern = rows, columns, matrix.local_size, matrix.comm
        if not iterate:
            pool = SolverPool(*pattern, "positive", dimension=self._mesh.dimension)
            return pool.factor(entries.data)
        solver = _Jacobi(pattern_matrix(*pattern), "positive")
        solver.factor(entries.data)
        return Factor(solver)

    def _summed(self, term: sparse.csr_array) -> Prolongation:
        """The sum of the ranks' terms, cut into slices of rows."""
        comm = self.layout.comm
        if comm.size > 1:
            slices = [term[first:stop] for first, stop in itertools.pairwise(self._bounds)]
            term = sum(comm.alltoall(slices))
        return Prolongation(term, self._bounds, comm)

    def _nodal(self, values: ArrayLike) -> Array:
        given = np.asarray(values, float)
        return self.layout.local(np.full(self.layout.size, given) if given.ndim == 0 else given)


class _Jacobi(PetscSolver):
    """Conjugate gradients on a mass matrix, which take some 30 steps on any mesh."""

    prefix = "mass_"

    def configure(self) -> None:
        self.ksp.setType("cg")
        self.ksp.getPC().setType("jacobi")
        self.ksp.setTolerances(rtol=1e-14)


def _cell_masses(mesh: NodeMesh, simplices: Indices) -> Array:
    corners = simplices.shape[1]
    reference = (1 + np.eye(corners)) / (corners * (corners + 1))
    return mesh.measures(simplices)[:, None, None] * reference


def _mass_and_stiffness(
    mesh: NodeMesh, cells: Indices, diffusion: Array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    masses = _cell_masses(mesh, cells)
    edges = mesh.points[cells[:, 1:]] - mesh.points[cells[:, :1]]
    gradients = np.linalg.solve(edges @ edges.mT, edges)  # of each hat function but the first
    gradients = np.concatenate([-gradients.sum(axis=1, keepdims=True), gradients], axis=1)
    stiffnesses = masses.sum(axis=(1, 2), keepdims=True) * (gradients @ diffusion @ gradients.mT)
    return _assemble(mesh, cells, masses), _assemble(mesh, cells, stiffnesses)


def _edge_mass(
    mesh: NodeMesh, facets: Indices, has_node: Mask, comm: MPI.Intracomm
) -> sparse.csr_array:
    """This rank's term. The ranks that have all the nodes of a facet share it equally."""
    ours = has_node[mesh.node_of_vertex[facets]].all(axis=1)
    sharers = sum_over(comm, ours.astype(float))[ours]
    return _assemble(mesh, facets[ours], _cell_masses(mesh, facets[ours]) / sharers[:, None, None])


def _assemble(mesh: NodeMesh, simplices: Indices, blocks: Array) -> sparse.csr_array:
    return sum_blocks(mesh.node_of_vertex[simplices].astype(np.int32), blocks, mesh.size)
