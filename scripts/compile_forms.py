"""Fills the cache with every form that a case file can need, by solving the smallest of each."""

import dataclasses
import itertools

import numpy as np
from petsc4py import PETSc

import aquifer_inverse as aq
import geobayes as gb
from icesheet_inverse import Flowline, Glacier, Section, Sensors, Volume


def ice() -> None:
    x = np.array([0.0, 3000.0])
    section = Section.of(Flowline(x, -x / 100 - 300, -x / 100, periodic=True), (3, 1))
    volume = Volume.of(
        x, x, lambda x, y: -x / 100 - 300, lambda x, y: -x / 100, (3, 3, 1), periodic=True
    )
    valley = dataclasses.replace(section, width=np.full(4, 2000.0))
    uncertain = [(), ("log_rate_change",), ("log_rate_change", "glen_n_change")]
    for body, glen_n, names in itertools.product((section, valley, volume), (1, 3), uncertain):
        glacier = Glacier(body, glen_n=glen_n, rate_factor=0.1 / 1e5**glen_n)
        prior = gb.Independent(
            gb.Diagonal(7, 1, name="beta"), *(gb.Diagonal(0, 1, name=name) for name in names)
        )
        sensors = Sensors.at(body.footprint.points[:1], np.array(["vx"]))
        glacier.model(sensors, prior).linearize(prior.mean)


def aquifer() -> None:
    square = np.array([[0.0, 0], [90, 0], [90, 90], [0, 90]])
    mesh = aq.mesh_outline([square], aq.Sizing(50, 0.35, np.empty((0, 3)))).mesh
    values = {"conductivity": 1, "thickness": 1, "specific_storage": 1e-4, "initial_head": 0}
    for degree in (1, 2):
        site = aq.Site(aq.HeadElements(mesh, degree), values)
        aq.AquiferModel(site, aq.Sensors.of(9, 9, 1.0), gb.Layout([])).predict(np.empty(0))


if __name__ == "__main__":
    aquifer()
    PETSc.Options()["geobayes_solver"] = "krylov"  # it has a form of its own
    ice()
