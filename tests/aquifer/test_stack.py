"""Layers, wells with a level of their own, weather and true water tables, as models."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import sparse

import aquifer_inverse as aq
import geobayes as gb
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.forcing import Pattern
from aquifer_inverse.model.radial import RadialElements
from aquifer_inverse.model.step_plan import StepPlan, anchors, between_steps
from geobayes.fem import matern
from support import assert_close, rectangle

MESH = rectangle(4, 4, 200.0, 200.0)
ELEMENTS = aq.HeadElements(MESH, 2)
WEATHER = {
    "recharge": [[-3, 1e-3], [-1, 4e-3], [1, 0.0]],
    "evaporation": [[0, 1e-3], [0.5, 2e-3]],
}


def line(x):
    (vertices,) = np.nonzero(MESH.points[:, 0] == x)
    return np.column_stack([vertices[:-1], vertices[1:]])


def layered(comm, *, is_linear):
    """Everything at once: the well is open to both layers, and is cut short in the lower."""
    shapes = [{"top": 12, "bottom": 8}, {"bottom": -5}]
    bed = {"kind": "drain", "value": 10.1}
    if is_linear:
        shapes, bed = [{"thickness": 2}, {"thickness": 13}], {"kind": "river", "value": 10.1}
    layers = [
        aq.Layer("upper", shapes[0] | {"conductivity": 5}),
        aq.Layer("lower", shapes[1] | {"conductivity": 9, "resistance": 40}),
    ]
    boundaries = [
        aq.Boundary("lake", line(0), "head", [[0, 10.0], [1, 10.3]], layer="lower"),
        aq.Boundary("ditch", line(100), conductance=0.4, **bed),
        aq.Boundary("river", line(200), "river", 10.0, 0.5, bottom=None if is_linear else 9.98),
    ]
    well = aq.Well(
        "A", 130, 90, [[0, 150], [1, 40]], 2.0, screen=[1, 15], casing_radius=1, slug=0.3
    )
    values = {"specific_yield": 0.05, "specific_storage": 1e-3}
    site = aq.Site(ELEMENTS, values, [well], boundaries, layers=layers, weather=WEATHER)
    site = dataclasses.replace(site, sublayers=[np.array([0, 0.5, 1]), np.array([0, 1.0])])
    sensors = aq.Sensors.of(
        [130, 60, 150, 0, 0, 0, 0],
        90,
        [[0.5], [2.0]],
        drawdown=[0, 0, 1, 0, 0, 1, 0],
        river=[-1, -1, -1, 0, 1, 1, 2],
        layer=["", "upper", "lower", "", "", "", ""],
    )
    medians = {
        "log_specific_yield[upper]": 0.05,
        "log_resistance[lower]": 40,
        "log_anisotropy": 0.3,
        "log_evaporation_factor": 1,
        "log_recharge_change": 1,
        "log_casing_radius": 1,
        "log_conductance": [0.4, 0.5],
    }
    priors = [gb.Diagonal(np.log(v), 0.2, name=name, comm=comm) for name, v in medians.items()]
    field = matern(MESH, "log_conductivity[lower]", mean=2.2, sd=0.3, range=150, comm=comm)
    prior = gb.Independent(field, gb.Diagonal(0, 0.5, name="skin", comm=comm), *priors)
    return site, sensors, prior


def radial(comm, *, is_linear):
    well = aq.Well("A", 100, 100, 60, 0.1, screen=[4, 10], casing_radius=0.1)
    values = {"thickness": 10, "specific_yield": 0.1, "specific_storage": 1e-4, "initial_head": 0}
    lines = RadialElements.of(np.array([[100, 100, 0.1, 4]]), 300, 0.5)
    site = aq.Site(ELEMENTS, values, [well], water_table=not is_linear, radial=lines, fineness=0.3)
    depths = {"screen_top": [np.nan, 2], "screen_bottom": [np.nan, 2]}
    sensors = aq.Sensors.of([100, 104], 100, [[0.05], [0.1]], drawdown=True, **depths)
    names = {"log_conductivity": 1.5, "log_thickness_change": 0, "skin": 1, "initial_head": 0}
    priors = [gb.Diagonal(mean, 0.1, name=name, comm=comm) for name, mean in names.items()]
    return site, sensors, gb.Independent(*priors)


KINDS = pytest.mark.parametrize("is_linear", [True, False], ids=["linear", "water-table"])
SITES = pytest.mark.parametrize("make", [layered, radial])


@KINDS
@SITES
def test_conformance(make, is_linear):
    site, sensors, prior = make(MPI.COMM_SELF, is_linear=is_linear)
    model = aq.AquiferModel(site, sensors, prior.layout)
    assert model.has_fast_path == is_linear
    gb.check_model(model, prior, tolerance=1e-7 if is_linear else 1e-6)


@KINDS
@SITES
def test_any_rank_count_gives_the_same_data_and_gradient(make, is_linear, comm):
    def results(comm):
        site, sensors, prior = make(comm, is_linear=is_linear)
        linearization = aq.AquiferModel(site, sensors, prior.layout).linearize(prior.mean)
        gradient = linearization.vjp(np.ones((1, len(sensors.time))))[0]
        return linearization.value, prior.layout.gather(gradient)

    for ours, alone in zip(results(comm), results(MPI.COMM_SELF), strict=True):
        assert_close(ours, alone, 1e-6)


def test_the_series_agree_with_steps_in_time():
    site, sensors, prior = layered(MPI.COMM_SELF, is_linear=True)
    series, steps = (
        aq.AquiferModel(site, sensors, prior.layout, fast_path=fast, typical=prior.mean)
        for fast in (True, False)
    )
    ours, theirs = (model.predict(prior.mean).reshape(2, -1) for model in (series, steps))
    assert_close(ours[:, :3] - [10, 10, 0], theirs[:, :3] - [10, 10, 0], 1e-3)
    assert_close(ours[:, 3:], theirs[:, 3:], 3e-3)


@KINDS
def test_a_filters_windows_give_the_whole_run_and_the_budget_closes(is_linear):
    site, sensors, prior = layered(MPI.COMM_SELF, is_linear=is_linear)
    model, block = aq.AquiferModel(site, sensors, prior.layout), prior.mean[None]
    states, early = model.forecast(model.initial_state(block), block, 0.0, slice(0, 7))
    late = model.forecast(states, block, 0.5, slice(7, 14))[1]
    assert_close(np.hstack([early, late])[0], model.predict(prior.mean), 1e-3)
    budget = History.of(model, prior.mean, 2.0, pumping_only=False).budgets[""]
    assert budget["wells"] == pytest.approx(-190)
    assert budget["recharge"] == pytest.approx(4e-3 * 200**2)
    assert sum(budget.values()) == pytest.approx(0, abs=0.1)


def test_planned_steps_agree_with_fitted_ones():
    site, sensors, prior = radial(MPI.COMM_SELF, is_linear=False)
    site = dataclasses.replace(site, fineness=1.0, sublayers=[np.array([0, 0.4, 1])])
    logger = dataclasses.replace(
        sensors.take(np.tile([0, 1], 300)), time=np.repeat(np.geomspace(1e-3, 1, 300), 2)
    )
    few = np.arange(600).reshape(-1, 2)[::37].ravel()
    planned = aq.AquiferModel(site, logger, prior.layout).predict(prior.mean)
    fitted = aq.AquiferModel(
        site, logger.take(few), prior.layout, fast_path=False, typical=prior.mean
    )
    assert_close(planned[few], fitted.predict(prior.mean), 3e-3)


def pattern(times, values):
    nothing = sparse.csr_array((1, 1))
    return Pattern("", nothing, nothing, np.array(times), np.diff(values, prepend=0.0), (0,))


MOMENTS = st.lists(st.integers(1, 4000), min_size=1, max_size=60, unique=True).map(np.sort)


@given(MOMENTS, MOMENTS, st.sampled_from([0.5, 1.0, 2.0]))
def test_steps_end_at_every_jump_and_interpolation_keeps_a_constant(jumps, readings, fineness):
    patterns = [pattern(jumps / 7, np.cos(jumps))]
    needed = anchors(patterns, readings / 3, fineness)
    steps = StepPlan.of(patterns, 0.0, needed, fineness, True).steps
    assert (
        np.isin(needed, steps).all() and np.isin((jumps / 7)[jumps / 7 < needed[-1]], steps).all()
    )
    weights = between_steps(patterns, needed, readings / 3)
    assert_close(weights.sum(axis=1), np.ones(len(readings)), 1e-9)


@given(st.integers(0, 2**32 - 1))
def test_averaged_weather_keeps_its_amount_up_to_every_reading(seed):
    random = np.random.default_rng(seed)
    rain, readings = random.exponential(size=900), np.union1d(random.integers(1, 900, 5), 900)
    plan = StepPlan.of([pattern(np.arange(900.0), rain)], 0.0, readings * 1.0, 1.0, True)
    amounts = np.cumsum(np.cumsum(plan.patterns[0].sizes)[1:] * np.diff(plan.steps))
    assert len(plan.steps) < 900 / 6
    assert_close(amounts[np.isin(plan.steps[1:], readings)], np.cumsum(rain)[readings - 1], 1e-9)
