"""Where the degrees of freedom of a Lagrange space are. Mixed and vector spaces included."""

import basix
import dolfinx
import numpy as np

from geobayes.arrays import Array, Indices
from geobayes.fem.forms import dof_count


def components(space: dolfinx.fem.FunctionSpace) -> list[dolfinx.fem.FunctionSpace]:
    """The scalar subspaces, in order: u_x, u_z and p for Taylor-Hood elements."""
    if space.num_sub_spaces == 0:
        return [space]
    return [leaf for i in range(space.num_sub_spaces) for leaf in components(space.sub(i))]


def component_of_dofs(space: dolfinx.fem.FunctionSpace) -> Indices:
    numbers = np.empty(dof_count(space), int)
    for number, component in enumerate(components(space)):
        numbers[component.dofmap.list] = number
    return numbers


def geometry_element(mesh: dolfinx.mesh.Mesh) -> basix.finite_element.FiniteElement:
    return mesh.ufl_domain().ufl_coordinate_element().basix_element


def at_dofs(space: dolfinx.fem.FunctionSpace, vertex_values: Array) -> Array:
    """Interpolates rows of values, one for each row of `mesh.geometry.x`, to the dofs."""
    corners = vertex_values[space.mesh.geometry.dofmaps[0]]
    values = np.empty((dof_count(space), vertex_values.shape[1]))
    for component in components(space):
        weights = geometry_element(space.mesh).tabulate(0, component.element.basix_element.points)
        values[component.dofmap.list] = weights[0, :, :, 0] @ corners
    return values


def dof_coordinates(space: dolfinx.fem.FunctionSpace) -> Array:
    geometry = space.mesh.geometry
    return at_dofs(space, geometry.x[:, : geometry.dim])


def global_dofs(space: dolfinx.fem.FunctionSpace) -> Indices:
    """The number that all ranks give to each of this rank's dofs."""
    index_map, width = space.dofmap.index_map, space.dofmap.index_map_bs
    blocks = np.concatenate([np.arange(*index_map.local_range), index_map.ghosts])
    return (width * blocks[:, None] + np.arange(width)).ravel()
