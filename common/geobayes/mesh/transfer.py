"""Taking piecewise-linear fields from one mesh to another."""

from collections.abc import Mapping
from dataclasses import replace

import dolfinx
import numpy as np
from mpi4py import MPI
from scipy import sparse
from scipy.spatial import KDTree

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.mesh.domain import submesh
from geobayes.mesh.nodes import NodeMesh
from geobayes.model import Linearization, Model
from geobayes.parallel.layout import Layout, Part, own_slice, slice_bounds
from geobayes.parallel.prolongation import Prolongation

_TOLERANCE = 1e-9  # how far outside a cell a point may lie, as a share of the cell's size


def transfer(
    source: NodeMesh, target: NodeMesh, comm: MPI.Intracomm = MPI.COMM_SELF
) -> Prolongation:
    """The sparse matrix that interpolates a piecewise-linear field to the nodes of another mesh.

    Two meshes of one curved edge never quite agree. So a node outside the source takes the value
    at the nearest point of it, unless it is further out than the source's largest cell is wide.

    Args:
        source: The mesh that the field is on.
        target: A mesh in the same coordinates.
        comm: The ranks over which both fields are cut. All of them make this call.

    Returns:
        A matrix whose `apply` takes a block of this rank's slices of fields on the source, and
        gives its slices on the target. Its `transpose` goes the other way.
    """
    if not source.dimension == source.points.shape[1] == target.points.shape[1]:
        raise InputError(
            f"The source spans {source.dimension} dimension(s), and the meshes have "
            f"{source.points.shape[1]} and {target.points.shape[1]} coordinates. All must agree."
        )
    points = target.node_points[own_slice(target.size, comm)]
    reach = np.linalg.norm([np.ptp(axis[source.cells], axis=1).max() for axis in source.points.T])
    # Only the cells near this rank's points are searched.
    distance, _ = KDTree(points).query(source.points, distance_upper_bound=2 * reach)
    (near,) = np.nonzero(np.isfinite(distance)[source.cells].any(axis=1))
    cells, weights = np.empty((0, source.dimension + 1), int), np.empty(0)
    is_lost = np.ones(len(points), bool)
    if len(near):
        found, weights = _nearest(submesh(source, near), points)
        cells = source.cells[near[found]]
        nearest = np.einsum("pc,pcx->px", weights, source.points[cells])
        is_lost = np.linalg.norm(nearest - points, axis=1) > reach
    if lost := comm.allreduce(points[is_lost][:1].tolist()):
        raise InputError(
            f"The node at {lost[0]} is over {reach:.3g} m outside the mesh that it takes its "
            "values from. Give both meshes one domain, in the same coordinates."
        )
    rows = np.arange(len(points)).repeat(cells.shape[1])
    entries = weights.ravel(), (rows, source.node_of_vertex[cells].ravel())
    matrix = sparse.csr_array(entries, (len(points), source.size))
    return Prolongation(matrix, slice_bounds(source.size, comm.size), comm)


def interpolation(mesh: NodeMesh, points: Array) -> sparse.csr_array:
    """The whole matrix from a field's nodes to the nearest point of the mesh to each of these."""
    found, weights = _nearest(mesh, points)
    rows = np.arange(len(points)).repeat(weights.shape[1])
    entries = weights.ravel(), (rows, mesh.node_of_vertex[mesh.cells[found]].ravel())
    return sparse.csr_array(entries, (len(points), mesh.size))


def averaging(source: NodeMesh, target: NodeMesh) -> sparse.csr_array:
    """The whole matrix from a field's nodes to its mean around each node of a coarser mesh."""
    if source is target:
        return sparse.eye_array(source.size, format="csr")
    nodes = source.node_of_vertex[source.cells]
    sizes = np.bincount(nodes.ravel(), source.measures(source.cells).repeat(nodes.shape[1]))
    sums = interpolation(target, source.node_points).T @ sparse.diags_array(sizes)
    # This serves a node that has none of the source's near it.
    sums += 1e-3 * sizes.min() * interpolation(source, target.node_points)
    return sparse.csr_array(sparse.diags_array(1 / sums.sum(axis=1)) @ sums)


def _nearest(mesh: NodeMesh, points: Array) -> tuple[Indices, Array]:
    """The mesh's nearest point to each of these: its cell, and its weights on the corners."""
    # DOLFINx's search has fixed tolerances, which suit coordinates of about 1.
    origin, width = mesh.points[0], np.ptp(mesh.points, axis=0).max()
    unit = replace(mesh, points=(mesh.points - origin) / width).to_dolfinx(MPI.COMM_SELF)
    our_cell = np.asarray(unit.topology.original_cell_index)
    padding = [(0, 0), (0, 3 - points.shape[1])]
    places = np.pad((points - origin) / width, padding)
    tree = dolfinx.geometry.bb_tree(unit, mesh.dimension)

    # A cell's box is larger than the cell, so the weights decide.
    boxes = dolfinx.geometry.compute_collisions_points(tree, places)
    point = np.repeat(np.arange(len(points)), np.diff(boxes.offsets))
    cell = our_cell[boxes.array]
    inside = _weights(mesh, cell, points[point]).min(axis=1) >= -_TOLERANCE
    found = np.full(len(points), -1)
    found[point[inside]] = cell[inside]

    nearest = points.astype(float)
    if len(outside := np.flatnonzero(found < 0)):
        every_cell = np.arange(len(our_cell), dtype=np.int32)
        centres = dolfinx.geometry.create_midpoint_tree(unit, mesh.dimension, every_cell)
        closest = dolfinx.geometry.compute_closest_entity(tree, centres, unit, places[outside])
        found[outside] = our_cell[closest]
        for row, corners in zip(outside, unit.geometry.dofmaps[0][closest], strict=True):
            gap = dolfinx.geometry.compute_distance_gjk(unit.geometry.x[corners], places[[row]])
            nearest[row] += width * gap[: points.shape[1]]
    return found, _weights(mesh, found, nearest)


def _weights(mesh: NodeMesh, cells: Indices, points: Array) -> Array:
    """The barycentric coordinates of each point in its cell."""
    corners = mesh.points[mesh.cells[cells]]
    # Differences keep their digits in map coordinates.
    edges, offsets = corners[:, 1:] - corners[:, :1], points - corners[:, 0]
    rest = np.linalg.solve(edges.mT, offsets[..., None])[..., 0]
    return np.column_stack([1 - rest.sum(axis=1), rest])


class TransferredModel(Model):
    """A model that takes its fields on other meshes than it computes on.

    It lets a model on a finer mesh be the accurate one in `approximation_error`. Its Jacobian is
    as exact as the model's own.

    Args:
        model: Any Model.
        meshes: For each parameter that is to be transferred, by name: the mesh that it is given
            on, and the mesh that `model` takes it on. Other parameters pass unchanged.
    """

    def __init__(self, model: Model, meshes: Mapping[str, tuple[NodeMesh, NodeMesh]]) -> None:
        self._model = model
        self._transfers: dict[str, Prolongation] = {}
        parts = {part.name: part for part in model.layout.parts}
        for name, (source, target) in meshes.items():
            if parts.get(name) != Part(name, target.size):
                raise InputError(
                    f"The model takes {model.layout}, and not {name}[{target.size}]. Give the "
                    "mesh that the parameter comes on first, and the model's own second."
                )
            self._transfers[name] = transfer(source, target, model.layout.comm)
            parts[name] = Part(name, source.size, source.node_points)
        self.layout = Layout(parts.values(), model.layout.comm)
        self.data_size, self.data_places = model.data_size, model.data_places
        self.has_adjoint, self.members_at_once = model.has_adjoint, model.members_at_once

    def __call__(self, block: Array) -> Array:
        return self._model(self._to_model(block))

    def predict(self, parameters: Array) -> Array:
        return self._model.predict(self._to_model(parameters))

    def linearize(self, parameters: Array) -> Linearization:
        return self._chained(self._model.linearize(self._to_model(parameters)))

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self._chained(self._model.linearize_roughly(self._to_model(parameters)))

    def _chained(self, inner: Linearization) -> Linearization:
        return replace(
            inner,
            jvp=lambda block: inner.jvp(self._to_model(block)),
            vjp=lambda block: self._from_model(inner.vjp(block)),
            matrices=None,
            simplified=None,
        )

    def _to_model(self, block: Array) -> Array:
        slices = self.layout.split(block)
        for name, matrix in self._transfers.items():
            slices[name] = matrix.apply(slices[name])
        return self._model.layout.join(slices)

    def _from_model(self, block: Array) -> Array:
        """The transpose of `_to_model`."""
        slices = self._model.layout.split(block)
        for name, matrix in self._transfers.items():
            slices[name] = matrix.transpose(slices[name])
        return self.layout.join(slices)
