"""The problems as plain arrays, which both codes read; and geobayes's model of each."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import Record

import aquifer_inverse as aq
import geobayes as gb
import icesheet_inverse as ice
from geobayes.arrays import Array
from geobayes.fem import NodeMesh, bilaplacian


def slab() -> Record:
    """Example 1a with its own data, which a wrong rate factor has distorted."""
    from icesheet_inverse.examples import EXAMPLES

    with tempfile.TemporaryDirectory() as folder:
        EXAMPLES["slab"](Path(folder))
        x, vx, vz, sigma = np.loadtxt(f"{folder}/velocities.csv", delimiter=",", skiprows=1).T
    problem = _flowline(10_000.0, 250.0, glen_n=1, rate_factor=2.140373e-7, x=x)
    return problem | {"data": np.concatenate([vx, vz]), "sigma": sigma[0]}


def glen() -> Record:
    """ISMIP-HOM D at 20 km. Its drag touches zero, and has no logarithm, so 10 Pa a/m is added."""
    length = 20_000.0
    x = length * np.sort(gb.Stream(1).child("places").uniform([0], slice(0, 80))[0])
    problem = _flowline(length, 1000.0, glen_n=3, rate_factor=1e-16, x=x)
    return _with_data(problem, np.log(1010 + 1000 * np.sin(2 * np.pi * np.arange(100) / 100)))


def steady(cells: int = 64) -> Record:
    """The set-up of hIPPYlib's subsurface tutorial: flow from the top of a square to its foot."""
    places = gb.Stream(1).child("places").uniform([0, 1], slice(0, 50)).T
    problem = _square(1.0, cells) | {"name": "steady", "degree": 2}
    problem |= {"sensors": 0.1 + places * [0.8, 0.4], "mean": 0.0, "gamma": 0.1, "delta": 0.5}
    return _with_data(problem | {"theta": np.array([[1.25, 0.75], [0.75, 1.25]])})


def heads(cells: int, count: int) -> Record:
    """The same flow, with heads all over the square, whose noise is 0.1 % of the largest."""
    places = gb.Stream(1).child("places").uniform([0, 1], slice(0, count)).T
    # The head is linear, as a case file's is on so fine a mesh.
    return _with_data(steady(cells) | {"sensors": 0.01 + 0.98 * places, "degree": 1}, noise=0.001)


def basin(cells: int, count: int) -> Record:
    """100 km square, drained by an ice stream to a front in the sea. Each place has vx and vy."""
    side = 100_000.0
    problem = _square(side, cells) | {"name": "basin", "glen_n": 3, "rate_factor": 1e-17, "m": 3}
    x, y = problem["points"].T / side
    trough = np.exp(-(((y - 0.5 - 0.1 * np.sin(2 * np.pi * x)) / 0.15) ** 2))
    bed = -200 - 500 * trough + 60 * np.sin(6 * np.pi * x) * np.cos(4 * np.pi * y)
    surface = 20 - 0.13 * bed + 1000 * (1 - x**2)  # the front is just grounded
    places = gb.Stream(1).child("places").uniform([0, 1], slice(0, count // 2)).T
    problem |= {"surface": surface, "bed": bed, "sensors": side * (0.01 + 0.98 * places)}
    problem |= {"mean": 7.0, **_spread(30_000.0)}
    prior = prior_of(problem)
    rough = prior.draw(gb.Stream(1).child("truth"), [0])[0] - prior.mean
    return _with_data(problem, prior.mean + 0.5 * rough - trough, noise=0.001)


def transient(cells: int = 64, degree: int = 2, across: int = 4, times: int = 10) -> Record:
    """A day of pumping in a 1 km square with a fixed head on its edge, read on a grid of wells."""
    line = np.linspace(0, 1000, across + 2)[1:-1]
    problem = _square(1000.0, cells) | {"name": "transient", "degree": degree}
    problem |= {"well": np.array([475.0, 535.0]), "rate": 500.0, "thickness": 10.0}
    problem |= {"specific_storage": 1e-4, "times": np.arange(1, times + 1) / times}
    problem |= {"sensors": np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)}
    problem |= {"mean": np.log(10), **_spread(300.0)}
    return _with_data(problem)


PROBLEMS: dict[str, Callable[[], Record]] = {
    "slab": slab,
    "glen": glen,
    "steady": steady,
    "transient": transient,
    "heads": heads,
    "basin": basin,
    "small": lambda: steady(cells=12),
    "member": lambda: transient(cells=100, degree=1, times=50),
}


def prior_of(problem: Record) -> gb.Gaussian:
    keys = {name: problem[name] for name in ("mean", "gamma", "delta")}
    if problem["name"] == "ice":
        return bilaplacian(section_of(problem).bed, "beta", **keys)
    mesh = NodeMesh.plain(problem["points"], problem["cells"])
    name = "beta" if problem["name"] == "basin" else "log_conductivity"
    return bilaplacian(mesh, name, **keys, theta=problem["theta"], robin=True)


def model_of(problem: Record, prior: gb.Gaussian) -> gb.Model:
    if problem["name"] == "ice":
        rheology = {name: problem[name] for name in ("glen_n", "rate_factor")}
        sensors = ice.Sensors(np.tile(problem["x"], 2), np.repeat(["vx", "vz"], len(problem["x"])))
        return ice.Glacier(section_of(problem), **rheology).model(sensors, prior)
    if problem["name"] == "basin":
        places = problem["sensors"]
        sensors = ice.Sensors.at(places.repeat(2, axis=0), np.tile(["vx", "vy"], len(places)))
        return _basin_flow(problem).model(sensors, prior)
    mesh = NodeMesh.plain(problem["points"], problem["cells"])
    elements, edges = aq.HeadElements(mesh, problem["degree"]), mesh.boundary
    if problem["name"] == "steady":
        ends = [
            aq.Boundary(f"y = {y}", edges[(mesh.points[edges, 1] == y).all(axis=1)], "head", y)
            for y in (0.0, 1.0)
        ]
        site = aq.Site(elements, {"thickness": 1.0}, boundaries=ends, steady=True)
        return aq.AquiferModel(site, aq.Sensors.of(*problem["sensors"].T), prior.layout)
    values = {name: problem[name] for name in ("thickness", "specific_storage")}
    well = aq.Well("well", *problem["well"], problem["rate"])
    site = aq.Site(elements, values, [well], [aq.Boundary("edge", edges, "head", 0.0)])
    readings = aq.Sensors.of(*problem["sensors"].T, problem["times"][:, None], drawdown=True)
    return aq.AquiferModel(site, readings, prior.layout)


def posterior_of(problem: Record, model: gb.Model, prior: gb.Gaussian) -> gb.Posterior:
    noise = gb.Diagonal(np.zeros(model.data_size), problem["sigma"])
    return gb.Posterior(model, prior, noise, problem["data"])


def section_of(problem: Record) -> ice.Section:
    ends = np.array([0.0, problem["length"]])
    surface = -ends * np.tan(problem["slope"])
    flowline = ice.Flowline(ends, surface - problem["thickness"], surface, periodic=True)
    return ice.Section.of(flowline, (100, 10))


def _basin_flow(problem: Record) -> "ice.DepthIntegrated":
    # The release runs this file too, and lacks these.
    from geobayes.mesh import Domain
    from icesheet_inverse.physics import weertman_sliding

    mesh = NodeMesh.plain(problem["points"], problem["cells"])
    x = mesh.points[:, 0]
    is_front = (x[mesh.boundary] == x.max()).all(axis=1)
    edges = {"front": mesh.boundary[is_front], "rock": mesh.boundary[~is_front]}
    sides = {"front": ice.WaterLevel(0.0), "rock": "wall"}
    body = ice.Volume.over(Domain(mesh, edges), problem["bed"], problem["surface"], 1, sides)
    return ice.DepthIntegrated(
        body,
        glen_n=problem["glen_n"],
        rate_factor=problem["rate_factor"],
        sliding_law=functools.partial(weertman_sliding, m=problem["m"]),
    )


def _spread(distance: float) -> Record:
    """Of a prior on a plane, with an sd of 1 and this range."""
    kappa = np.sqrt(8) / distance
    gamma = 1 / (np.sqrt(4 * np.pi) * kappa)
    return {"gamma": gamma, "delta": gamma * kappa**2, "theta": np.eye(2)}


def _flowline(length: float, thickness: float, **more: object) -> Record:
    # An sd of 1, and a range of half the length.
    kappa = np.sqrt(12) / (length / 2)
    gamma = 1 / (2 * kappa**1.5)
    problem = {"name": "ice", "length": length, "thickness": thickness, "slope": np.radians(0.1)}
    problem |= {"mean": 7.0, "gamma": gamma, "delta": gamma * kappa**2, **more}
    body = section_of(problem).body
    return problem | {"points": body.points, "cells": body.cells}


def _square(side: float, cells: int) -> Record:
    line = np.linspace(0, side, cells + 1)
    corner = (np.arange(cells)[:, None] * (cells + 1) + np.arange(cells)).reshape(-1, 1, 1)
    return {
        "points": np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2),
        "cells": (corner + np.array([[0, 1, cells + 2], [0, cells + 1, cells + 2]])).reshape(-1, 3),
    }


def _with_data(problem: Record, truth: Array | None = None, noise: float = 0.01) -> Record:
    """By default the truth is a draw from the prior. The noise is a share of the largest datum."""
    prior, stream = prior_of(problem), gb.Stream(1)
    truth = prior.draw(stream.child("truth"), [0])[0] if truth is None else truth
    exact = model_of(problem, prior).predict(truth)
    sigma = noise * np.abs(exact).max()
    errors = sigma * stream.child("noise").normal([0], slice(0, len(exact)))[0]
    return problem | {"truth": truth, "data": exact + errors, "sigma": sigma}
