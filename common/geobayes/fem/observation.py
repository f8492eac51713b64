"""Point observations as a sparse matrix, so that their adjoint is exact."""

from collections.abc import Sequence

import dolfinx
import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.fem.dofs import components, geometry_element
from geobayes.fem.forms import dof_count

# How far outside a cell a point may lie, as a share of the cell's size.
_TOLERANCE = 1e-7
_POINTS_AT_ONCE = 5000  # in thin, sloping ice, each lies in the boxes of a hundred cells


def observe_points(
    space: dolfinx.fem.FunctionSpace,
    points: ArrayLike,
    component: ArrayLike = 0,
    names: Sequence[str] | None = None,
) -> sparse.csr_array:
    """The sparse matrix that reads a finite-element function at some points.

    Args:
        space: The function's space.
        points: A row of coordinates for each point, in the mesh's unit, the same on every rank.
        component: Which scalar of a vector or mixed space is read, counted from 0: one for each
            point, or one for all.
        names: Of the points, for error messages.

    Returns:
        A matrix with a row for each point, and a column for each of this rank's dofs. Exactly one
        rank fills each row, so the readings are the sum over ranks of matrix @ dofs.

    Raises:
        InputError: If a point is outside the mesh.
    """
    places = np.asarray(points, float).reshape(-1, space.mesh.geometry.dim)
    found, cells, reference, outside = locate(space.mesh, places)
    if outside.any():
        lost = int(outside.argmax())
        raise InputError(
            f"{names[lost] if names else f'Point {lost}'} at {places[lost].tolist()} is outside "
            "the mesh. Move it inside, or leave it out."
        )
    wanted = np.broadcast_to(component, len(places))[found]
    matrix = sparse.csr_array((len(places), dof_count(space)))
    for number in np.unique(wanted):
        scalar, chosen = components(space)[number], wanted == number
        weights = scalar.element.basix_element.tabulate(0, reference[chosen])[0, :, :, 0]
        weights[np.abs(weights) < 1e-13] = 0.0  # dofs off the facet that a point lies on
        rows = found[chosen].repeat(weights.shape[1])
        columns = scalar.dofmap.list[cells[chosen]].ravel()
        matrix += sparse.csr_array((weights.ravel(), (rows, columns)), matrix.shape)
    return matrix


def locate(mesh: dolfinx.mesh.Mesh, points: Array) -> tuple[Indices, Indices, Array, Mask]:
    """The points that this rank reads, their cells and reference coordinates; and those outside."""
    topology, geometry = mesh.topology, mesh.geometry
    owned = np.arange(topology.index_map(topology.dim).size_local, dtype=np.int32)
    corners = geometry.x[geometry.dofmaps[0][owned], : geometry.dim]
    padding = _TOLERANCE * np.ptp(corners, axis=1).max(initial=0.0)
    tree = dolfinx.geometry.bb_tree(mesh, topology.dim, padding=padding, entities=owned)
    in_space = np.pad(points, [(0, 0), (0, 3 - geometry.dim)])
    is_simplex = mesh.ufl_cell().is_simplex

    def holders(first: int) -> tuple[Indices, Indices, Array]:
        some = in_space[first : first + _POINTS_AT_ONCE]
        boxes = dolfinx.geometry.compute_collisions_points(tree, some)
        point, cell = first + np.repeat(np.arange(len(some)), np.diff(boxes.offsets)), boxes.array
        # A cell's box is larger than the cell, so the reference coordinates decide.
        reference = _pull_back(mesh, corners[cell], points[point])
        farthest = reference.sum(axis=1) if is_simplex else reference.max(axis=1)
        inside = (reference.min(axis=1) >= -_TOLERANCE) & (farthest <= 1 + _TOLERANCE)
        return point[inside], cell[inside], reference[inside]

    batches = map(holders, range(0, max(len(points), 1), _POINTS_AT_ONCE))
    point, cell, reference = map(np.concatenate, zip(*batches, strict=True))

    # A point on a facet goes to the cell that came first in the input, on any partition.
    nowhere = np.iinfo(np.int64).max
    input_cell = np.asarray(topology.original_cell_index, np.int64)[cell]
    chosen = np.full(len(points), nowhere)
    np.minimum.at(chosen, point, input_cell)
    mesh.comm.Allreduce(MPI.IN_PLACE, chosen, op=MPI.MIN)
    ours = input_cell == chosen[point]
    return point[ours], cell[ours], reference[ours], chosen == nowhere


def _pull_back(mesh: dolfinx.mesh.Mesh, corners: Array, points: Array) -> Array:
    """Newton's method on the map from the reference cell. It is exact at once on a simplex."""
    element = geometry_element(mesh)
    reference = np.tile(element.points.mean(axis=0), (len(points), 1))
    # Differences keep their digits in map coordinates.
    corners, points = corners - corners[:, :1], points - corners[:, 0]
    for _ in range(1 if corners.shape[1] == mesh.topology.dim + 1 else 10):
        table = np.einsum("dpc,pcx->pxd", element.tabulate(1, reference)[..., 0], corners)
        position, jacobian = table[..., 0], table[..., 1:]
        step = np.linalg.solve(jacobian, (points - position)[..., None])[..., 0]
        reference = np.clip(reference + step, -0.25, 1.25)
    return reference
