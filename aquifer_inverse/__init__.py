"""Transient groundwater flow, for inferring an aquifer's conductivity from heads."""

from aquifer_inverse.model.aquifer_model import AquiferModel
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Layer, Site
from aquifer_inverse.model.stresses import Boundary, Well
from geobayes.mesh.meshing import Sizing, mesh_disc, mesh_outline

__all__ = [
    "AquiferModel",
    "Boundary",
    "HeadElements",
    "Layer",
    "Sensors",
    "Site",
    "Sizing",
    "Well",
    "mesh_disc",
    "mesh_outline",
]
