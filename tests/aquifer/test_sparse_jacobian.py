"""A steady aquifer's Jacobian as sparse matrices, against its tangent and its adjoint."""

import dataclasses

import numpy as np
import pytest
from mpi4py import MPI
from scipy.sparse.linalg import splu
from test_model import MESH, busy_site, side

import geobayes as gb
from aquifer_inverse import AquiferModel, Sensors
from geobayes.partial_models import PartialModel
from support import assert_close

FLOW = Sensors.of(1000, 400, river=1, test="b")


def sink(head, v):
    return 1e-4 * head**3 * v


def assert_matrices_are_the_jacobian(model, prior):
    layout = prior.layout
    point, other = prior.draw(gb.Stream(0), range(2))
    linearization = model.linearize(point)
    model.linearize(other).matrices()  # a later call must not change the first
    parts = linearization.matrices()
    solved = splu(parts.operator.tocsc()).solve(parts.forcing.toarray())
    jacobian = parts.readings @ solved + parts.direct
    assert model.is_sparse and parts.places.shape == (len(solved), 2)
    assert_close(jacobian @ layout.gather(other), linearization.jvp(other[None])[0], 1e-9)
    rows = layout.gather(linearization.vjp(np.eye(model.data_size)))
    for row, expected in zip(jacobian, rows, strict=True):
        assert_close(row, expected, 1e-9)


@pytest.mark.parametrize("terms", [{}, {"sink": sink}], ids=["linear", "nonlinear"])
def test_the_matrices_give_the_jacobian_of_every_kind_of_reading_and_parameter(terms, comm):
    busy, prior = busy_site(comm, 2, "steady")
    zones = np.arange(len(MESH.cells)) % 3
    site = dataclasses.replace(busy.aquifer.site, terms=terms, zones=zones)
    by_zone = gb.Diagonal(np.zeros(3), 0.2, name="log_conductivity_change", comm=comm)
    prior = gb.Independent(prior, by_zone)
    model = AquiferModel(site, FLOW, prior.layout)
    assert model.has_fast_path == (not terms)
    model.linearize(prior.mean).matrices()  # other sensors must not get these
    assert_matrices_are_the_jacobian(model.observing(Sensors.join([busy.sensors, FLOW])), prior)


def test_the_matrices_follow_a_model_of_some_parameters_and_outputs(comm):
    model, prior = busy_site(comm, 1, "steady")
    some = gb.Diagonal(0, 0.2, name="log_thickness_change", comm=comm)
    assert_matrices_are_the_jacobian(PartialModel(model, 3, some.layout, prior.mean), some)


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_transient_aquifer_has_no_matrices(fast_path):
    busy, prior = busy_site(MPI.COMM_SELF, 1, "balanced")
    at_start = Sensors.of(100, 100, test="a")
    model = AquiferModel(busy.aquifer.site, at_start, prior.layout, fast_path=fast_path)
    assert not model.is_sparse and model.linearize(prior.mean).matrices is None


def test_an_uncertain_far_field_is_left_to_the_series():
    site = busy_site(MPI.COMM_SELF, 1, "steady")[0].aquifer.site
    site = dataclasses.replace(
        site, values={"conductivity": 20, "thickness": 7}, far_edges=side(1, 800)
    )
    level = gb.Diagonal(1, 0.5, name="initial_head")
    model = AquiferModel(site, FLOW, level.layout)
    assert not model.is_sparse and model.linearize(level.mean).matrices is None
