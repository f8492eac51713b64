"""Small problems and helpers that several test files use."""

import contextlib
import csv
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from petsc4py import PETSc
from scipy.sparse.linalg import spsolve

import geobayes as gb
from geobayes.fem import NodeMesh

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

# Three ranks on two cores wait for each other at every one of a test's many messages.
TWO_RANKS_AT_MOST = pytest.mark.skipif(MPI.COMM_WORLD.size > 2, reason="slow on shared cores")


def run(*command, ranks=1, env=None, cwd=None, timeout=300):
    """Runs Python with these arguments, under mpirun if there are several ranks."""
    launcher = [BIN / "mpirun", "-n", ranks] if ranks > 1 else []
    return subprocess.run(
        [str(word) for word in (*launcher, sys.executable, *command)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
    )


@contextlib.contextmanager
def petsc_options(**settings):
    options = PETSc.Options()
    for name, value in settings.items():
        options[name] = value
    try:
        yield
    finally:
        for name in settings:
            del options[name]


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)

    def convert(cells):
        try:
            return np.array([float(cell or "nan") for cell in cells])
        except ValueError:
            return list(cells)

    return {
        name: convert(cells) for name, cells in zip(header, zip(*rows, strict=True), strict=True)
    }


def write_csv(path, **columns):
    """The columns broadcast together, in any number of dimensions."""
    flat = [column.ravel().tolist() for column in np.broadcast_arrays(*columns.values())]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*flat, strict=True)])


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected value."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_matrices_give_jvp(model, prior):
    point, change = prior.draw(gb.Stream(0), range(2))
    linearization = model.linearize(point)
    jacobian, whole = linearization.matrices(), model.layout.gather(change - prior.mean)
    state = spsolve(jacobian.operator.tocsc(), jacobian.forcing @ whole)
    assert model.is_sparse and len(jacobian.places) == len(state)
    (expected,) = linearization.jvp(change[None] - prior.mean)
    found = jacobian.readings @ state + jacobian.direct @ whole
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


def dense(layout, action):
    """The matrix of a block action on distributed vectors."""
    return layout.gather(action(layout.local(np.eye(layout.size))))


def line(cells, length=1.0, periodic=False):
    vertices = np.arange(cells + 1)
    points = (length * vertices / cells)[:, None]
    return NodeMesh(points, vertices[:-1, None] + [0, 1], vertices % (cells + 1 - periodic))


def rectangle(nx, ny, width=1.0, height=1.0):
    x, y = np.meshgrid(np.linspace(0, width, nx + 1), np.linspace(0, height, ny + 1), indexing="ij")
    grid = np.arange(x.size).reshape(x.shape)
    lower = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:]], axis=-1)
    upper = np.stack([grid[:-1, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=-1)
    return NodeMesh.plain(np.c_[x.ravel(), y.ravel()], np.stack([lower, upper]).reshape(-1, 3))


def random_covariance(rng, size):
    root = rng.normal(size=(size, size + 2))
    return root @ root.T / size + 0.1 * np.eye(size)


@dataclass
class LinearProblem:
    """data = matrix m + noise. Every algorithm is tested against its closed-form posterior."""

    matrix: np.ndarray
    prior_mean: np.ndarray
    prior_covariance: np.ndarray
    noise_mean: np.ndarray
    noise_covariance: np.ndarray
    data: np.ndarray

    @classmethod
    def random(cls, parameters=12, data=7, seed=0, sigma=0.3):
        rng = np.random.default_rng(seed)
        return cls(
            rng.normal(size=(data, parameters)),
            rng.normal(size=parameters),
            random_covariance(rng, parameters),
            rng.normal(size=data),
            sigma**2 * random_covariance(rng, data),
            3 * rng.normal(size=data),
        )

    def posterior(self, comm=MPI.COMM_SELF, **weights):
        prior = gb.Dense(self.prior_mean, self.prior_covariance, name="m", comm=comm)
        model = gb.FunctionModel(
            lambda m: self.matrix @ m, prior.layout, len(self.data), lambda m: self.matrix
        )
        noise = gb.Dense(self.noise_mean, self.noise_covariance)
        return gb.Posterior(model, prior, noise, self.data, **weights)

    def exact(self, prior_weight=1.0, likelihood_weight=1.0):
        """The posterior's mean and covariance."""
        weighted = likelihood_weight * self.matrix.T @ np.linalg.inv(self.noise_covariance)
        precision = weighted @ self.matrix + prior_weight * np.linalg.inv(self.prior_covariance)
        covariance = np.linalg.inv(precision)
        innovation = self.data - self.noise_mean - self.matrix @ self.prior_mean
        return self.prior_mean + covariance @ weighted @ innovation, covariance
