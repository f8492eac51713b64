"""Fills the cache with the forms that most case files need, by solving the smallest of each.

A true water table's are left out: each combination of terms and boundaries has its own.
"""

import dataclasses
import functools
import itertools

import numpy as np
from petsc4py import PETSc

import aquifer_inverse as aq
import geobayes as gb
from aquifer_inverse import physics
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.radial import RadialElements
from icesheet_inverse import DepthIntegrated, Flowline, Glacier, Section, Sensors, Volume


def ice() -> None:
    x = np.array([0.0, 3000.0])
    section = Section.of(Flowline(x, -x / 100 - 300, -x / 100, periodic=True), (3, 1))
    volume = Volume.of(
        x, x, lambda x, y: -x / 100 - 300, lambda x, y: -x / 100, (3, 3, 1), periodic=True
    )
    valley = dataclasses.replace(section, width=np.full(4, 2000.0))
    uncertain = [(), ("log_rate_change",), ("log_rate_change", "glen_n_change")]
    cases = [*itertools.product([Glacier], (section, valley, volume), (1, 3), uncertain)]
    for flow in (DepthIntegrated, functools.partial(DepthIntegrated, degree=2)):
        cases += itertools.product([flow], (section, volume), [3], uncertain[:2])
    for flow, body, glen_n, names in cases:
        glacier = flow(body, glen_n=glen_n, rate_factor=0.1 / 1e5**glen_n)
        prior = gb.Independent(
            gb.Diagonal(7, 1, name="beta"), *(gb.Diagonal(0, 1, name=name) for name in names)
        )
        sensors = Sensors.at(body.footprint.points[:1], np.array(["vx"]))
        glacier.model(sensors, prior).linearize(prior.mean)


def aquifer() -> None:
    square = np.array([[0.0, 0], [90, 0], [90, 90], [0, 90]])
    mesh = aq.mesh_outline([square], aq.Sizing(50, 0.35, np.empty((0, 3)))).mesh
    river = aq.Boundary("river", mesh.boundary[:1], "river", 0.0, 1.0)
    inflow = aq.Boundary("inflow", mesh.boundary[1:2], "flux", 1.0)
    # Each term is compiled by itself, so a few aquifers hold them all.
    lines = RadialElements.of(np.array([[45, 45, 0.1, 50]]), 1000, 1.0)
    for (degree, radial), storage, head in itertools.product(
        ((1, None), (2, None), (2, lines)), ("specific_storage", "specific_yield"), physics.HEADS
    ):
        names = ["conductivity", "thickness", "leakage_resistance", "recharge", storage]
        values = dict.fromkeys([*names, head], 0.5)
        site = aq.Site(aq.HeadElements(mesh, degree), values, [], [river, inflow])
        if radial:
            site = aq.Site(site.elements, values, [aq.Well("A", 45, 45, 1.0)], radial=radial)
        uncertain = [*(f"log_{name}" for name in names), "recharge", head]
        layout = gb.Layout(gb.Part(f"{name}_change", 1) for name in uncertain)
        model = aq.AquiferModel(site, aq.Sensors.of(9, 9, 1.0), layout)
        model.linearize(np.zeros(layout.size))
        History.of(model, np.zeros(layout.size), 1.0, pumping_only=False)


if __name__ == "__main__":
    aquifer()
    PETSc.Options()["geobayes_solver"] = "krylov"  # it has a form of its own
    ice()
