"""Geometries for the ice tests."""

import numpy as np

from geobayes.mesh.meshing import Sizing, mesh_outline
from icesheet_inverse import (
    Flowline,
    Section,
    Sensors,
    Speed,
    Velocity,
    Volume,
    WaterLevel,
    physics,
)

AFLOAT = physics.ICE_DENSITY / physics.SEA_WATER_DENSITY


def slab(length=10_000.0, thickness=250.0, degrees=0.1, bump=0.0, periodic=True, origin=(0, 0)):
    x = np.linspace(0, length, 401)
    surface = origin[1] - x * np.tan(np.radians(degrees))
    bed = surface - thickness + bump * np.sin(2 * np.pi * x / length)
    return Flowline(x + origin[0], bed, surface, periodic)


def valley(cells=(14, 3)):
    """It tapers to nothing at both ends."""
    x = np.linspace(0, 3000, 31)
    bed = 2000 - 0.12 * x + 15 * np.sin(x / 200)
    return Section.of(Flowline(x, bed, bed + 600 * (x / 3000) * (1 - x / 3000)), cells)


def surface_velocity(glacier, x, drag=0.0):
    return glacier.velocity(glacier.ice.on_surface(np.asarray(x, float)), drag)


def tongue(cells=(60, 3)):
    """Its grounding line lies within a cell."""
    x = np.linspace(0, 3e4, 61)
    thickness = 700 - x / 75
    base = np.maximum(-300 - x / 100, -AFLOAT * thickness)
    line = Flowline(x, base, base + thickness, measured_thickness=thickness)
    return Section.of(line, cells, upstream=Speed(150.0), downstream=WaterLevel(0.0))


def polygon(size=2000):
    corners = np.array([[0, 0], [2e4, 2500], [1.75e4, 1.25e4], [0, 1e4]])
    domain = mesh_outline([corners], Sizing(size))
    sides = {"0": "wall", "1": WaterLevel(-286.0), "2": "divide", "3": Velocity(20.0, 3.0)}
    return Volume.over(domain, lambda x, y: -x / 80 - 300, lambda x, y: -x / 80, 2, sides)


def all_sensors(ice):
    names = [
        *ice.velocity_names,
        "speed",
        "flux",
        "basal_drag",
        "sliding_speed",
        "volume",
        "thickness",
    ]
    low, high = ice.footprint.bounds
    places = low + np.outer(np.linspace(0.35, 0.6, len(names)), high - low)
    return Sensors(places[:, 0], np.array(names), y=places[:, 1] if len(low) == 2 else None)
