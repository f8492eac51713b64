"""Gmsh sources of the example domains, installed as `aquifer_inverse.meshes`."""
