import dolfinx
import numpy as np
import pytest

import geobayes as gb
from geobayes.fem import NodeMesh, dof_coordinates, observation, observe_points
from support import assert_close, rectangle


def quadratic(points):
    x, y = points.T
    return 1 + x + 2 * y + x * y - x**2


@pytest.mark.parametrize("origin", [(0, 0), (-1.6e6, -3e5)])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_sensors_on_vertices_edges_and_partitions_count_once(comm, origin, cell):
    corners = [np.array(origin, float), np.add(origin, 1.0)]
    mesh = dolfinx.mesh.create_rectangle(comm, corners, (4, 4), dolfinx.mesh.CellType[cell])
    space = dolfinx.fem.functionspace(mesh, ("Lagrange", 2))
    points = np.vstack([rectangle(8, 8).points, np.random.default_rng(0).uniform(size=(20, 2))])
    dofs = quadratic(dof_coordinates(space) - origin)
    assert_close(
        comm.allreduce(observe_points(space, points + origin) @ dofs), quadratic(points), 1e-8
    )


def test_all_sensors_in_one_corner(comm):
    space = dolfinx.fem.functionspace(rectangle(6, 6).to_dolfinx(comm), ("Lagrange", 2, (2,)))
    points = np.array([[0.01, 0.02], [0.0, 0.0], [0.01, 0.02]])
    dofs = quadratic(dof_coordinates(space))
    dofs[1::2] *= -1
    values = comm.allreduce(observe_points(space, points, [0, 1, 1]) @ dofs)
    assert_close(values, quadratic(points) * [1, -1, -1], 1e-12)


def test_a_sensor_just_past_a_slanted_side_is_refused_by_name(comm):
    square = rectangle(4, 4)
    below = square.cells[np.subtract(*square.points[square.cells].mean(axis=1).T) > 0]
    used, cells = np.unique(below, return_inverse=True)
    mesh = NodeMesh.plain(square.points[used], cells).to_dolfinx(comm)
    space = dolfinx.fem.functionspace(mesh, ("Lagrange", 1))
    assert comm.allreduce(observe_points(space, [[0.4, 0.4]]).sum()) == pytest.approx(1)
    with pytest.raises(gb.InputError, match=r"Well B at \[0.4, 0.40001\] is outside"):
        observe_points(space, [[0.4, 0.4], [0.4, 0.40001]], names=["Well A", "Well B"])


def test_points_are_located_alike_in_any_batches(comm, monkeypatch):
    mesh = rectangle(5, 4).to_dolfinx(comm)
    points = np.random.default_rng(0).uniform(-0.1, 1.1, (50, 2))
    whole = observation.locate(mesh, points)
    monkeypatch.setattr(observation, "_POINTS_AT_ONCE", 7)
    for ours, theirs in zip(observation.locate(mesh, points), whole, strict=True):
        np.testing.assert_array_equal(ours, theirs)
