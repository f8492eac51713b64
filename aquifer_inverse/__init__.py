"""Transient groundwater flow, for inferring an aquifer's conductivity from heads."""

from aquifer_inverse.elements import HeadElements
from aquifer_inverse.meshing import Sizing, mesh_disc, mesh_outline
from aquifer_inverse.model import AquiferModel
from aquifer_inverse.sensors import Sensors
from aquifer_inverse.site import Boundary, Site, Well

__all__ = [
    "AquiferModel",
    "Boundary",
    "HeadElements",
    "Sensors",
    "Site",
    "Sizing",
    "Well",
    "mesh_disc",
    "mesh_outline",
]
