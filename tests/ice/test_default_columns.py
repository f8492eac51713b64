"""The default mesh takes as many columns as the bed and the other fields need."""

import numpy as np
import pytest
from mpi4py import MPI

from geobayes.case.schema import load_case
from geobayes.io.geo.crs import Frame
from icesheet_inverse import Glacier
from icesheet_inverse.case.geometry import build_ice
from icesheet_inverse.case.schema import IceCase

LINE = """
ice = { glen_n = 1, rate_factor = 2e-7 }
[geometry]
flowline = [[0, 0], [20000, 0]]
periodic = true
surface = "-0.005 * x"
bed = "-0.005 * x - 800"
"""
BLOCK = LINE.replace("flowline = [[0, 0], [20000, 0]]", "x = [0, 20000]\ny = [0, 20000]")
# Each of 100 columns stands on the same phase of this wave, so to them the bed is flat.
ALIASED = "geometry.bed=-0.005 * x - 800 + 4 * sin(2 * pi * x / 200)"


@pytest.fixture
def build(tmp_path):
    def build(*settings, text=LINE, fineness=1.0):
        path = tmp_path / "case.toml"
        path.write_text(text)
        return build_ice(load_case(IceCase, path, settings), path, Frame(), fineness)

    return build


def counts(ice):
    return [*(len(np.unique(axis)) - 1 for axis in ice.footprint.points.T), ice.layers]


def test_a_wavy_bed_holds_the_ice_back_as_nye_found(build):
    wavy = "geometry.bed=-0.005 * x - 800 + 15 * sin(2 * pi * x / 1000)"
    ice = build(wavy, "geometry.flowline=[[0, 0], [100000, 0]]")
    glacier = Glacier(ice, glen_n=1, rate_factor=2e-7, comm=MPI.COMM_SELF)
    speed = glacier.velocity(ice.on_surface([5000.0]), np.full(ice.bed.size, 200.0))[0, 0]
    viscosity, stress = 1 / (2 * 2e-7), 910 * 9.81 * 800 * 0.005
    form_drag = viscosity * 15**2 * (2 * np.pi / 1000) ** 3
    assert speed == pytest.approx(stress / (200 + form_drag) + 2e-7 * stress * 800, rel=0.02)


@pytest.mark.parametrize(
    "setting",
    [
        "sliding.beta=6 + sin(2 * pi * x / 400)",
        "sliding.drag_coefficient=500 + 500 * sin(2 * pi * x / 400)",
        "geometry.width=2000 + 1000 * sin(2 * pi * x / 400)",
        "ice.rate_factor=2e-7 * exp(sin(2 * pi * x / 400))",
        'prior.beta={mean="6 + sin(2 * pi * x / 400)", sd=1, range=9000}',
        "prior.beta={mean=6, sd=1, range=300}",
    ],
)
def test_every_field_that_drives_the_flow_is_followed(build, setting):
    assert 250 < counts(build(setting))[0] <= 400


def test_a_mesh_is_left_alone_if_it_fits_or_is_the_users(build):
    assert counts(build("sliding.beta=6 + sin(2 * pi * x / 20000)")) == [100, 10]
    assert counts(build(text=BLOCK)) == [20, 20, 4]
    assert counts(build(ALIASED, "model_error.mesh=false")) == [100, 10]
    assert counts(build(ALIASED, "geometry.cells=[30, 3]")) == [30, 3]


def test_the_measure_of_a_users_mesh_sees_more_of_the_bed(build):
    assert counts(build(ALIASED, "geometry.cells=[30, 3]", fineness=2)) == [240, 6]


def test_fineness_changes_every_count_that_it_can(build):
    assert counts(build("geometry.cells=[3, 1]", fineness=0.5)) == [3, 1]
    assert counts(build(text=BLOCK, fineness=1.1)) == [22, 22, 5]
    assert counts(build(text=BLOCK, fineness=0.5)) == [10, 10, 2]


def test_a_finer_mesh_reads_the_fields_anew_over_the_same_stretch(build):
    def thickness(x):
        return 300 * np.sin(np.pi * (x - 1013) / 17000) * (1 + 0.01 * np.sin(x / 9))

    text = LINE.replace("periodic = true", "").replace(
        'bed = "-0.005 * x - 800"',
        'thickness = "max(0, 300 * sin(pi * (x - 1013) / 17000)) * (1 + 0.01 * sin(x / 9))"',
    )
    first, finer = build(text=text), build(text=text, fineness=1.7)
    assert first.x[[0, -1]] == pytest.approx(finer.x[[0, -1]])
    assert finer.thickness[9:-9] == pytest.approx(thickness(finer.x[9:-9]))


def test_columns_in_3d_go_where_the_detail_is(build):
    along_x = "geometry.bed=-0.005 * x - 800 + 99 * sin(2 * pi * x / 1000)"
    assert counts(build(along_x, text=BLOCK)) == [80, 20, 4]
    assert counts(build(along_x + " * sin(2 * pi * y / 1000)", text=BLOCK)) == [40, 40, 4]
