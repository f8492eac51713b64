"""Algorithms on a Model, Gaussians and a Posterior. Nothing here knows of meshes or files."""
