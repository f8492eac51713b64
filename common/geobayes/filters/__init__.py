"""Ensemble methods. Nothing here knows of meshes or files."""
