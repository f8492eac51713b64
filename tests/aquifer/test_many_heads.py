"""The sparse solver, against the data-space one and against dense algebra; and what it learns."""

import dataclasses

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from mpi4py import MPI
from scipy import sparse

import geobayes as gb
from aquifer_inverse import AquiferModel, Boundary, HeadElements, Sensors, Site
from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from geobayes.fem import matern
from geobayes.fem.symmetric import IndefiniteFactor
from geobayes.inference.error_fields import NoiseWithFields
from geobayes.inference.optimality import SparseHessian
from geobayes.mesh.transfer import interpolation
from support import assert_close, dense, read_csv, read_summary, rectangle, write_csv

MESH = rectangle(14, 14, 1000.0, 1000.0)


def heads(comm, count):
    site = Site(
        HeadElements(MESH, 1),
        {"conductivity": 10.0, "thickness": 10.0, "recharge": 1e-3},
        [],
        [Boundary("edge", MESH.boundary, "head", 0.0)],
        steady=True,
    )
    prior = matern(MESH, "log_conductivity_change", mean=0.0, sd=0.6, range=400.0, comm=comm)
    places = np.random.default_rng(0).uniform(20, 980, (count, 2))
    model = AquiferModel(site, Sensors.of(*places.T), prior.layout)
    noise = gb.Diagonal(np.zeros(count), 0.005)
    data = model.predict(prior.draw(gb.Stream(1), [0])[0]) + noise.draw(gb.Stream(2), [0])[0]
    return gb.Posterior(model, prior, noise, data), places


def with_error_field(posterior, places):
    field = matern(MESH, "error", mean=0.0, sd=0.02, range=300.0)
    noise = NoiseWithFields(posterior.noise, [(interpolation(MESH, places), field)])
    return dataclasses.replace(posterior, noise=noise)


def test_it_is_chosen_by_size_and_matches_the_data_space_solver(comm):
    posterior, _ = heads(comm, 520)
    ours, theirs = gb.laplace(posterior), gb.laplace(posterior, solver="data-space")
    layout, sd = posterior.prior.layout, theirs.law.sd()
    gaps = [
        layout.largest(a) for a in ((ours.law.mean - theirs.law.mean) / sd, ours.law.sd() / sd - 1)
    ]
    print(f"MAPs differ by {gaps[0]:.1g} sd, and sds by {gaps[1]:.1g}")
    assert ours.solver == "sparse" and ours.converged and gaps[0] < 0.01 and gaps[1] < 0.02
    assert ours.resolved == pytest.approx(theirs.resolved, rel=0.1)


def test_its_variance_draws_and_evidence_are_those_of_dense_algebra(comm):
    posterior = with_error_field(*heads(comm, 60))
    prior, layout = posterior.prior, posterior.prior.layout
    linearization = posterior.model.linearize(prior.mean)
    jacobian, of_prior = (
        layout.gather(linearization.vjp(np.eye(60))),
        dense(layout, prior.covariance),
    )
    of_data = posterior.noise.covariance(np.eye(60)) + jacobian @ of_prior @ jacobian.T
    cross = jacobian @ of_prior
    covariance = of_prior - cross.T @ np.linalg.solve(of_data, cross)

    hessian = SparseHessian(posterior, linearization, gb.Groups.single(comm))
    system = hessian.system
    assert_close(layout.gather(system.variance()), covariance.diagonal(), 1e-7)
    assert_close(hessian.innovations(np.eye(60)), np.linalg.inv(of_data), 1e-6)
    log_volume = system.log_volume - 2 * system.log_stiffness
    assert log_volume == pytest.approx(np.linalg.slogdet(of_data)[1], abs=1e-5)
    draws = layout.gather(hessian.deviations(gb.Stream(3), range(200)))
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws.T)
    assert white.var() == pytest.approx(1, abs=0.03)


@hypothesis.settings(max_examples=15)
@hypothesis.given(strategies.integers(0, 1000), strategies.integers(1, 4))
def test_any_number_of_unknowns_may_share_a_place(seed, most):
    rng = np.random.default_rng(seed)
    places = rng.uniform(size=(12, 2)).repeat(rng.integers(1, most + 1, 12), axis=0)
    places = rng.permutation(np.vstack([places, np.full((seed % 3, 2), np.nan)]))
    size = len(places)
    matrix = rng.normal(size=(size, size)) * (rng.uniform(size=(size, size)) < 0.1)
    matrix = matrix + matrix.T + np.diag(rng.choice([-9.0, 9.0], size))
    factor = IndefiniteFactor(MPI.COMM_SELF, sparse.csr_array(matrix), places)
    assert_close(factor.solve(np.eye(size)), np.linalg.inv(matrix), 1e-10)
    assert_close(factor.inverse_diagonal(), np.linalg.inv(matrix).diagonal(), 1e-10)
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_rows_with_no_diagonal_entry_are_factored_on_any_ranks(comm):
    matrix = np.random.default_rng(0).normal(size=(12, 12))
    matrix = (matrix + matrix.T) * (1 - np.diag(np.arange(12) % 2))
    factor = IndefiniteFactor(comm, sparse.csr_array(matrix), np.arange(12.0)[:, None] // 2)
    assert_close(factor.solve(matrix), np.eye(12), 1e-10)


def test_a_sweep_holds_no_factor_until_one_is_needed():
    sweep = gb.temper(heads(MPI.COMM_SELF, 40)[0], [1, 10], solver="sparse")
    assert not any("system" in vars(result.hessian) for result in sweep.results)
    assert (sweep.with_tempered_prior(1).sd() < sweep.with_tempered_prior(0).sd()).all()


def test_a_model_that_is_not_sparse_is_refused_by_name():
    prior = gb.Diagonal(np.zeros(2), 1.0)
    model = gb.FunctionModel(np.sin, prior.layout, 2)
    with pytest.raises(gb.InputError, match="needs a steady model"):
        gb.laplace(gb.Posterior(model, prior, prior, np.zeros(2)), solver="sparse")


CASE = """
domain = { outline = [[0, 0], [1000, 0], [1000, 1000], [0, 1000]], cell_size = 60 }
aquifer = { thickness = 10, recharge = 1e-3, steady = true }
boundary = [{ along = [[0, 0], [1000, 0], [1000, 1000], [0, 1000], [0, 0]], head = 0 }]
observations = { file = "heads.csv", sigma = "estimate" }
prior.conductivity = { median = 10, sd = 0.3, range = 600 }
model_error.mesh = false
"""


def test_noise_outliers_and_a_discrepancy_are_learnt_from_many_heads(tmp_path):
    rng = np.random.default_rng(1)
    x, y = rng.uniform(10, 990, (2, 1500))
    odd = np.arange(1, 60, 2)[:, None] * np.pi / 1000
    # The mound in a square, by its sine series; and ripples that no smooth conductivity gives.
    terms = (
        np.sin(odd * x)[:, None] * np.sin(odd * y) / (odd * odd.T * (odd**2 + odd.T**2))[..., None]
    )
    mound = 16 * 1e-3 / 100 / 1000**2 * terms.sum(axis=(0, 1))
    true = mound + 0.04 * np.sin(x / 45) * np.cos(y / 55) + 0.01 * rng.normal(size=1500)
    read = np.where(np.abs(x - 500) < 50, np.nan, true)
    spoilt = np.flatnonzero(np.isfinite(read))[[5, 400]]
    read[spoilt] += 0.5
    write_csv(tmp_path / "heads.csv", x=x, y=y, head=read)
    (tmp_path / "case.toml").write_text(CASE)
    assert cli.run(APPLICATION, ["invert", f"{tmp_path}/case.toml", "-o", f"{tmp_path}/out"]) == 0

    summary, table = read_summary(tmp_path / "out"), read_csv(tmp_path / "out" / "predicted.csv")
    scores = ((table["predicted_head"] - true) / table["predictive_sd_head"])[np.isnan(read)]
    print(summary["sigma"], summary["learnt_error"], np.mean(np.abs(scores) < 1.96))
    assert summary["solver"] == "sparse" and summary["sigma"] == pytest.approx(0.01, rel=0.25)
    assert summary["discrepancy"] > 0 and np.mean(np.abs(scores) < 1.96) > 0.88
    assert set(np.flatnonzero(table["outlier"] == 1)) == set(spoilt)
