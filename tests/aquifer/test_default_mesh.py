"""The default mesh follows the fields and the lengths at boundaries, against closed forms."""

import numpy as np
import pytest
import rasterio
from mpi4py import MPI
from scipy.special import erfc

from aquifer_inverse import AquiferModel, Sensors, Site
from aquifer_inverse.case import geometry
from aquifer_inverse.case.parameters import MeshPlaces, Parameters
from aquifer_inverse.case.schema import AquiferCase
from geobayes import Layout
from geobayes.case.schema import load_case
from geobayes.io.geo.crs import Frame
from geobayes.mesh.cutting import aspects

SQUARE = "domain.outline = [[0, 0], [600, 0], [600, 600], [0, 600]]\n"
ACROSS = "boundary = [{edges = [3], head = 6}, {edges = [1], head = 0}]\n"
WALL = '"where(abs(x - 310) < 1.5, 0.02, 8)"'
SENSOR = Sensors.of([150], [300])


def steady(conductivity, domain=SQUARE, boundary=ACROSS):
    aquifer = f"aquifer = {{steady = true, thickness = 5, conductivity = {conductivity}}}\n"
    return domain + boundary + aquifer


@pytest.fixture
def build(tmp_path):
    def build(text, sensors=SENSOR, fineness=1.0):
        (tmp_path / "readings.csv").write_text("x,y\n150,300\n")
        (tmp_path / "case.toml").write_text(f'observations.file = "readings.csv"\n{text}')
        case = load_case(AquiferCase, tmp_path / "case.toml", [])
        return case, *geometry.build_domain(case, [], sensors, Frame(), fineness)

    return build


@pytest.fixture
def solve(build):
    def solve(text, sensors=SENSOR):
        case, domain, elements, _ = build(text, sensors)
        places = MeshPlaces.of(domain, elements, False, Frame())
        boundaries = geometry.build_boundaries(case, domain, places.dofs, elements)
        values = Parameters.of(case, domain, places).values
        site = Site(elements, values, [], boundaries, case.aquifer.steady)
        model = AquiferModel(site, sensors, Layout([], MPI.COMM_SELF))
        return model.predict(np.empty(0)), domain.mesh

    return solve


@pytest.mark.parametrize("width", [0.6, 3, 40])
def test_a_wall_resists_in_series(solve, width):
    (head,), mesh = solve(steady(f'"where(abs(x - 310) < {width / 2}, 0.02, 8)"'))
    assert 6 - head == pytest.approx(6 * (150 / 8) / ((600 - width) / 8 + width / 0.02), rel=2e-3)
    assert mesh.size < 2500
    assert aspects(mesh.points[mesh.cells]).max() < 100


def test_a_ring_wall_resists_radial_flow(solve):
    radius = "sqrt((x + 100)^2 + (y - 300)^2)"

    def fall(r):
        return np.log(r / 100) + 399 * np.log(np.clip(r, 448.5, 451.5) / 448.5)

    in_wall = f"min(max({radius}, 448.5), 451.5)"
    exact = f'"log({radius} / 100) + 399 * log({in_wall} / 448.5)"'
    rim = f"boundary = [{{edges = [0, 1, 2, 3], head = {exact}}}]\n"
    text = steady(f'"where(abs({radius} - 450) < 1.5, 0.02, 8)"', boundary=rim)
    heads, mesh = solve(text, Sensors.of([300, 400], 300))
    assert np.diff(heads) == pytest.approx(fall(500) - fall(400), rel=0.01)
    assert mesh.size < 2500


def test_an_oblique_channel_carries_its_share(solve):
    """The domain is turned to lie along the channel, which then conducts in parallel."""
    domain = "domain.outline = [[0, 0], [480, 360], [120, 840], [-360, 480]]\n"
    river = "{edges = [3], river = {stage = 6, conductance = 1e6}}"
    text = steady(
        '"where(abs(0.8 * y - 0.6 * x - 290) < 1, 4000, 8)"',
        domain,
        f"boundary = [{river}, {{edges = [1], head = 0}}]\n",
    )
    (flow,), _ = solve(text, Sensors.of([0], [300], river=0))
    assert flow == pytest.approx(5 * (598 * 8 + 2 * 4000) * 6 / 600, rel=0.01)


def test_a_wall_in_a_raster(solve, tmp_path):
    x = np.arange(-3, 606, 6.0)
    pixels = np.tile(np.where(abs(x - 300) < 6, 0.02, 8), (len(x), 1))
    grid = rasterio.Affine(6, 0, -6, 0, -6, 606)
    with rasterio.open(
        tmp_path / "k.tif", "w", "GTiff", len(x), len(x), 1, transform=grid, dtype="float64"
    ) as file:
        file.write(pixels, 1)
    (head,), _ = solve(steady('{file = "k.tif"}'))
    ramps = 12 * np.log(400) / 7.98
    assert 6 - head == pytest.approx(6 * (150 / 8) / (582 / 8 + ramps + 6 / 0.02), rel=0.02)


def test_a_prior_keeps_the_wall_in_its_median(build):
    prior = f"prior.conductivity = {{median = {WALL}, sd = 1, range = 300}}\n"
    case, domain, elements, _ = build(
        SQUARE + ACROSS + "aquifer = {steady = true, thickness = 5}\n" + prior
    )
    parameters = Parameters.of(case, domain, MeshPlaces.of(domain, elements, False, Frame()))
    (plan,) = parameters.uncertainty.inferred
    in_cells = np.exp(plan.mean[domain.mesh.cells].mean(axis=1)) * parameters.detail["conductivity"]
    assert domain.mesh.measures(domain.mesh.cells)[in_cells < 1].sum() == pytest.approx(1800, 1e-3)
    assert plan.build(MPI.COMM_SELF).sd() == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("head", "start"), [("[[0, 0], [1, 1]]", 1), ("1", 0)])
def test_a_step_in_head_spreads_as_erfc(solve, degree, head, start):
    text = (
        f"{SQUARE}domain.degree = {degree}\nboundary = [{{edges = [3], head = {head}}}]\n"
        "aquifer = {thickness = 5, conductivity = 2, specific_yield = 0.25, initial_head = 0}\n"
    )
    x, lag = np.array([1.0, 3, 3, 6]), np.array([0.1, 0.1, 0.5, 0.5])
    heads, mesh = solve(text, Sensors.of(x, 280, start + lag))
    assert heads == pytest.approx(erfc(x / np.sqrt(4 * 40 * lag)), abs=0.01)
    assert mesh.size < 2000


def test_leakage_sets_the_length_at_a_river(solve):
    text = (
        f"{SQUARE}boundary = [{{edges = [3], river = {{stage = 1, conductance = 5}}}}]\n"
        "[aquifer]\nsteady = true\nthickness = 5\nconductivity = 2\nleakage_resistance = 0.4\n"
        "leakage_head = 0\n"
    )
    values, _ = solve(text, Sensors.of([1, 4, 0], 280, river=[-1, -1, 0]))
    assert values == pytest.approx([*0.5 * np.exp([-0.5, -2]), 600 * 2.5], rel=0.01, abs=0.002)


@pytest.mark.parametrize("own", ["model_error.mesh = false\n", "domain.refine = false\n"])
def test_a_mesh_is_left_alone_if_it_fits_or_is_the_users(build, own):
    plain = build(steady(8) + "model_error.mesh = false\n")[1].mesh
    for text in (steady(8), steady('"8 * exp(sin(x / 200))"'), steady(WALL) + own):
        assert np.array_equal(build(text)[1].mesh.points, plain.points)


def test_the_measure_of_a_users_mesh_sees_the_wall(build):
    mesh = build(steady(WALL) + "domain.cell_size = 60\n", fineness=2)[1].mesh
    in_wall = abs(mesh.points[mesh.cells].mean(axis=1)[:, 0] - 310) < 1.5
    assert mesh.measures(mesh.cells)[in_wall].sum() == pytest.approx(1800, 1e-3)


def test_fineness_scales_the_cells_and_keeps_the_degree(build):
    built = {fineness: build(steady(WALL), fineness=fineness) for fineness in (0.5, 1, 2)}
    cells = {fineness: len(domain.mesh.cells) for fineness, (_, domain, _, _) in built.items()}
    assert 4 * cells[1] == cells[2] and cells[0.5] < cells[1] / 2
    assert {elements.degree for _, _, elements, _ in built.values()} == {2}


def test_the_limit_on_vertices_is_noted(build, monkeypatch):
    monkeypatch.setitem(geometry.MAX_ADDED_VERTICES, 2, 500)
    _, domain, _, notes = build(steady('"exp(2 * sin(x / 3))"'))
    assert domain.mesh.size < 1400
    assert any("over 500 vertices" in note for note in notes)
