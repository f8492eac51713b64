"""Depth-integrated flow, against closed forms, published results and Stokes flow."""

import dataclasses
import functools

import numpy as np
import pytest
from glaciers import AFLOAT, all_sensors, polygon, slab, surface_velocity, tongue, valley
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import spatial

import geobayes as gb
from geobayes.fem import matern
from geobayes.mesh.meshing import Sizing, mesh_outline
from icesheet_inverse import (
    DepthIntegrated,
    Flowline,
    Glacier,
    Section,
    Speed,
    Velocity,
    Volume,
    WaterLevel,
    physics,
)
from support import (
    TWO_RANKS_AT_MOST,
    assert_close,
    assert_matrices_give_jvp,
    read_csv,
    read_summary,
)

GLEN = {"glen_n": 3, "rate_factor": 1e-16}
WEIGHT = physics.ICE_DENSITY * physics.GRAVITY
SLOPE = np.tan(np.radians(0.5))
SLOW = pytest.mark.slow  # each compiles forms of its own


def error_of(velocity, expected, label):
    error = np.abs(velocity - expected).max() / np.abs(expected).max()
    print(f"{label}: {error:.2%} of the peak")
    return error


def weertman_speed(drag):
    return 100 * (drag / (100 * np.exp(6))) ** 3


@pytest.mark.parametrize(
    ("law", "speed"),
    [
        (physics.linear_sliding, lambda drag: drag / np.exp(6)),
        (physics.weertman_sliding, weertman_speed),
        pytest.param(physics.budd_sliding, lambda drag: weertman_speed(drag / 0.06), marks=SLOW),
        (physics.coulomb_sliding, lambda drag: weertman_speed(drag) / (1 - (drag / 3e4) ** 3)),
    ],
    ids=["linear", "weertman", "budd", "coulomb"],
)
def test_a_slab_slides_and_shears_as_its_closed_form_says(law, speed):
    ice, drag = Section.of(slab(degrees=0.5), (4, 2)), WEIGHT * 250 * SLOPE
    flow = DepthIntegrated(ice, **GLEN, sliding_law=law, effective_pressure=6e4)
    depths = np.linspace(0, 1, 5)
    velocity = flow.velocity(ice.on_surface(3000.0) - np.outer(depths, [0, 250]), beta=6)
    shear = 1e-16 / 2 * drag**3 * 250 * (1 - depths**4)
    assert velocity[-1, 0] == pytest.approx(speed(drag), rel=2e-3)
    assert_close(velocity[:, 0] - velocity[-1, 0], shear, 2e-3)
    assert_close(velocity[:, 1], -SLOPE * velocity[:, 0], 1e-9)


@pytest.mark.parametrize("n", [pytest.param(1, marks=SLOW), 3, pytest.param(4.5, marks=SLOW)])
def test_a_frozen_slab_has_the_speed_of_its_closed_form(n):
    # Soft enough for the floor under the strain rate to play no part.
    ice, rate = Section.of(slab(degrees=0.5), (4, 3)), 0.1 / 2e4**n
    flow = DepthIntegrated(ice, glen_n=n, rate_factor=rate, frozen=True)
    speed = 2 * rate / (n + 1) * (WEIGHT * 250 * SLOPE) ** n * 250
    assert surface_velocity(flow, [100.0])[0, 0] == pytest.approx(speed, rel=2e-3)


def test_an_unconfined_shelf_stretches_and_thins_evenly():
    x, base = np.array([0.0, 2e4]), np.full(2, -400 * AFLOAT)
    ice = Section.of(
        Flowline(x, base - 1, base + 400), (8, 2), upstream="divide", downstream=WaterLevel(0.0)
    )
    rate = 1e-17 * (WEIGHT * 400 * (1 - AFLOAT) / 4) ** 3
    flow = DepthIntegrated(ice, glen_n=3, rate_factor=1e-17)
    velocity = surface_velocity(flow, ice.x[:5])
    assert_close(velocity[:, 0], rate * ice.x[:5], 2e-3)
    assert_close(velocity[:, 1], np.full(5, -rate * 400), 5e-3)


def test_ismip_hom_d_at_80_km(reference):
    published = np.loadtxt(reference / "ismip_hom/oga1d080.txt")
    ice = Section.of(slab(8e4, 1000.0), (100, 1))
    drag = 1000 + 1000 * np.sin(2 * np.pi * ice.x[:-1] / 8e4)
    velocity = surface_velocity(DepthIntegrated(ice, **GLEN), published[:, 0] * 8e4, drag)
    assert error_of(velocity, published[:, 1:3], "D at 80 km") < 0.05


def periodic_box(cells, length=2e4, origin=(0.0, 0.0), slope=SLOPE / 5, bump=0.0):
    def surface(x, y):
        return -slope * (x - origin[0])

    def bed(x, y):
        return surface(x, y) - 1000 + bump * waves(x - origin[0], y - origin[1], length)

    x, y = np.add.outer(origin, [0, length])
    return Volume.of(x, y, bed, surface, (cells, cells, 1), periodic=True)


def waves(x, y, length=2e4):
    return np.sin(2 * np.pi * x / length) * np.sin(2 * np.pi * y / length)


def test_ismip_hom_c_at_20_km(reference):
    published, ice = np.loadtxt(reference / "ismip_hom/oga1c020.txt"), periodic_box(40)
    drag = 1000 + 1000 * waves(*ice.bed.node_points.T)
    velocity = DepthIntegrated(ice, **GLEN).velocity(
        ice.on_surface(*2e4 * published[:, :2].T), drag
    )
    assert error_of(velocity, published[:, 2:5], "C at 20 km") < 0.05


def outlet(cells=(40, 4), **ends):
    return Section.of(slab(2e4, 300.0, 0.7, 20.0, periodic=False), cells, **ends)


def stretched(ice, factor):
    return Section.of(Flowline(factor * ice.x, ice.base, ice.surface), (len(ice.x) - 1, ice.layers))


SECTIONS = {
    "cuts": lambda: outlet(upstream=Speed(30.0), downstream=Speed(45.0)),
    "divide and overburden": lambda: outlet(upstream="divide", downstream="overburden"),
    "front": lambda: outlet(upstream="overburden", downstream=WaterLevel(-285.0)),
    "dry cliff": lambda: Section.of(
        slab(3000, 60.0, 2, periodic=False), (80, 4), upstream="divide", downstream="free"
    ),
    "tips": lambda: stretched(valley((60, 4)), 4),
    "walls": lambda: dataclasses.replace(
        Section.of(slab(2e4, 300.0, 1.5, 20.0), (40, 4)), width=np.full(41, 1500.0)
    ),
    "tongue": tongue,
}


def against_stokes(ice, label, degree=2, **keywords):
    """At the surface, away from the edges, where the two treat the stresses differently."""
    low, high = ice.footprint.bounds
    places = low + (high - low) * np.random.default_rng(0).uniform(0.1, 0.9, (200, len(low)))
    is_inner = np.ones(len(places), bool)
    if "1" in ice.ends:  # the polygon's front, whose bending its cells are too large to follow
        front = ice.footprint.points[ice.footprint.side("1")]
        is_inner = spatial.distance.cdist(places, front).min(axis=1) > 10 * ice.thickness.max()
    points = ice.on_surface(*places[ice.has_ice(places) & is_inner].T)
    keywords = GLEN | keywords
    flows = DepthIntegrated(ice, degree=degree, **keywords), Glacier(ice, **keywords)
    return error_of(*(flow.velocity(points, beta=7.0) for flow in flows), label)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[SLOW] * (name == "walls")) for name in SECTIONS]
)
def test_each_end_acts_as_in_stokes_flow(name):
    assert against_stokes(SECTIONS[name](), name, degree=1) < 0.05


def test_the_gap_to_stokes_flow_closes_as_a_glacier_gets_longer_and_gentler():
    steep, longer, longest = (
        against_stokes(stretched(valley((60, 4)), factor), f"valley x {factor}", degree=1)
        for factor in (1, 2, 4)
    )
    assert 0.1 > steep > 2 * longer > 4 * longest


def test_a_rate_factor_that_varies_with_depth_acts_as_in_stokes_flow():
    ice = Section.of(slab(2e4, 300.0, 1.5), (6, 8))
    height = ice.positions(*ice.body.node_points.T)["height"]
    rate_factor = 1e-16 * np.exp(-height / 150)
    assert against_stokes(ice, "warm base", degree=1, rate_factor=rate_factor, frozen=True) < 0.02


def box(cells=(10, 6, 2), **sides):
    return Volume.of(
        (0, 2e4), (0, 1.2e4), lambda x, y: -x / 80 - 300, lambda x, y: -x / 80, cells, **sides
    )


def cap(cells=(12, 12, 2)):
    def surface(x, y):
        return -x / 50 + 250 * np.maximum(1 - (x**2 + y**2) / 5e3**2, 0)

    return Volume.of((-7e3, 7e3), (-7e3, 7e3), lambda x, y: -x / 50, surface, cells)


VOLUMES = {
    "box": lambda: box(west=Velocity(25.0, 5.0), east="overburden", south="wall", north="divide"),
    "polygon": polygon,
    "cap": cap,
}


@SLOW
@pytest.mark.parametrize("name", VOLUMES)
def test_each_side_acts_as_in_stokes_flow(name):
    assert against_stokes(VOLUMES[name](), name) < 0.05


@SLOW
def test_a_shelf_spreads_alike_toward_two_fronts_of_any_heading(comm):
    turn, front = np.array([[0.8, 0.6], [-0.6, 0.8]]), WaterLevel(0.0)
    domain = mesh_outline([np.array([[0, 0], [9e3, 0], [9e3, 6e3], [0, 6e3]]) @ turn], Sizing(3000))
    sides = {"0": "divide", "1": front, "2": front, "3": "divide"}
    ice = Volume.over(
        domain, lambda x, y: 0 * x - 500, lambda x, y: 0 * x + 400 * (1 - AFLOAT), 1, sides
    )
    # Both deviatoric stresses are a sixth of rho g H (1 - rho / rho_w), and e is sqrt(3) of each.
    rate = 3e-17 * (WEIGHT * 400 * (1 - AFLOAT) / 6) ** 3
    places = np.array([[1e3, 1e3], [4e3, 2e3], [2e3, 3e3]]) @ turn
    flow = DepthIntegrated(ice, glen_n=3, rate_factor=1e-17, comm=comm)
    assert_close(flow.velocity(ice.on_surface(*places.T), 0.0)[:, :2], rate * places, 0.01)


def test_a_box_keeps_the_conditions_on_its_sides():
    ice, along = VOLUMES["box"](), np.linspace(2400, 9600, 4)
    flow = DepthIntegrated(ice, **GLEN)
    places = [(0.0, along), (along, 0.0), (along, 1.2e4), (2e4, along)]
    points = np.vstack([ice.on_surface(*place) for place in places])
    cut, wall, divide, outlet = flow.velocity(points, beta=7.0)[:, :2].reshape(4, -1, 2)
    assert_close(cut, np.tile([25.0, 5.0], (4, 1)), 1e-9)
    assert np.abs([*wall.ravel(), *divide[:, 1]]).max() < 1e-9
    assert divide[:, 0].min() > 20 and outlet[:, 0].min() > 20


def priors(ice, comm):
    field = functools.partial(matern, range=np.ptp(ice.footprint.points) / 2, comm=comm)
    return gb.Independent(
        field(ice.bed, "beta", mean=7.0, sd=0.5),
        field(ice.bed, "log_thickness_change", mean=0, sd=0.1),
        field(ice.body if isinstance(ice, Section) else ice.bed, "log_rate_change", mean=0, sd=0.4),
        *[field(ice.bed, "log_width_change", mean=0, sd=0.2)] * (ice.width is not None),
        *[gb.Diagonal(0, 0.1, name="glen_n_change", comm=comm)] * (ice.width is not None),
    )


def model_and_prior(name, comm):
    ice = polygon(5000) if name == "polygon" else SECTIONS[name]()
    prior = priors(ice, comm)
    flow = DepthIntegrated(ice, **GLEN, sliding_law=physics.weertman_sliding, comm=comm)
    return flow.model(all_sensors(ice), prior), prior


MODELS = ["tongue", *(pytest.param(name, marks=SLOW) for name in ("walls", "polygon"))]


@TWO_RANKS_AT_MOST
@pytest.mark.parametrize("name", MODELS)
def test_conformance(comm, name):
    model, prior = model_and_prior(name, comm)
    gb.check_model(model, prior)
    assert_matrices_give_jvp(model, prior)


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients_are_the_same_on_any_ranks(comm, name):
    found = []
    for model, prior in (model_and_prior(name, ranks) for ranks in (comm, MPI.COMM_SELF)):
        linearization = model.linearize(prior.draw(gb.Stream(0), [0])[0])
        (gradient,) = linearization.vjp(1 / (1 + np.abs(linearization.value[None])))
        found.append((linearization.value, prior.layout.gather(gradient)))
    shared, alone = found
    assert np.abs(alone[1]).max() > 0
    np.testing.assert_allclose(shared[0], alone[0], rtol=1e-7)
    assert_close(shared[1], alone[1], 1e-6)


def test_stokes_models_are_not_sparse():
    ice, prior = valley(), gb.Diagonal(7, 1, name="beta")
    model = Glacier(ice, **GLEN).plain_model(all_sensors(ice), prior.layout)
    assert not model.is_sparse and model.linearize(prior.mean).matrices is None


def test_a_change_of_the_bed_is_the_flow_on_that_bed():
    ice, prior = Section.of(slab(degrees=1), (4, 1)), gb.Diagonal(7, 1, name="beta")
    joint = gb.Independent(prior, gb.Diagonal(0, 10, name="bed_change"))
    thinner, sensors = Section.of(slab(degrees=1, thickness=230.0), (4, 1)), all_sensors(ice)
    assert_close(
        DepthIntegrated(ice, **GLEN).model(sensors, joint).predict(np.array([7.0, 20.0]))[:5],
        DepthIntegrated(thinner, **GLEN).model(sensors, prior).predict(prior.mean)[:5],
        1e-8,
    )


def test_shifting_beta_by_half_a_period_shifts_the_flow():
    ice = periodic_box(6, origin=(-1.6e6, -3e5))
    flow, points = DepthIntegrated(ice, **GLEN), ice.on_surface(*ice.bed.node_points.T)
    beta = np.random.default_rng(1).normal(7, 0.5, (6, 6))
    first, second = (
        flow.velocity(points, beta=values.ravel()).reshape(6, 6, 3)
        for values in (beta, np.roll(beta, (3, 3), (0, 1)))
    )
    assert_close(second, np.roll(first, (3, 3), (0, 1)), 1e-8)
    here = periodic_box(6)
    at_origin = DepthIntegrated(here, **GLEN).velocity(
        here.on_surface(*here.bed.node_points.T), beta=beta.ravel()
    )
    assert_close(first.reshape(-1, 3), at_origin, 1e-8)


def test_level_ice_over_a_bumpy_bed_stays_still(comm):
    ice = periodic_box(6, slope=0.0, bump=400.0)
    velocity = DepthIntegrated(ice, **GLEN, comm=comm).velocity(ice.body.points, beta=5.0)
    assert np.abs(velocity).max() < 1e-6


@SLOW
@settings(max_examples=10)
@given(st.integers(0, 2**32), st.floats(0.05, 8), st.floats(0, 150))
def test_any_slab_flows_downhill_and_as_its_mirror_image_does(seed, degrees, bump):
    ice = Section.of(slab(degrees=degrees, bump=bump), (16, 1))
    mirrored = dataclasses.replace(ice, base=ice.base[::-1], surface=ice.surface[::-1])
    beta = np.random.default_rng(seed).normal(7, 1.5, 16)
    forth, back = (
        DepthIntegrated(body, **GLEN, sliding_law=physics.weertman_sliding).velocity(
            body.on_surface(body.x), beta=values
        )
        for body, values in ((ice, beta), (mirrored, np.roll(beta[::-1], 1)))
    )
    assert forth[:, 0].min() > 0
    assert_close(back[::-1] * [-1, 1], forth, 1e-6)


def test_bad_arguments_are_refused():
    ice = valley()
    with pytest.raises(gb.InputError, match="degree is 1 or 2"):
        DepthIntegrated(ice, **GLEN, degree=3)
    for offset in ([0, 1.0], [-2000.0, 0]):
        with pytest.raises(gb.InputError, match="outside the"):
            DepthIntegrated(ice, **GLEN).velocity(ice.on_surface(1000.0) + offset, beta=7)


@SLOW
def test_the_commands_solve_the_flow_that_the_case_asks_for(command, tmp_path):
    settings = ['ice.flow="depth-integrated"']
    assert command("forward", "case.toml", "-o", "forward", settings=settings)[0] == 0
    sizes = read_summary(tmp_path / "forward")["sizes"]
    assert (sizes["intervals"], sizes["flow_unknowns"]) == (12, 26)
    assert command("invert", "case.toml", "-o", "inverted", settings=settings)[0] == 0
    fit = read_csv(tmp_path / "inverted/predicted.csv")
    assert np.abs(fit["predicted_vx"] - fit["vx"]).max() < 0.1
