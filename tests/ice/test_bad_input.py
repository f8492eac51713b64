"""Bad input gets exit status 2 and one line that names the cause, and destroys nothing."""

import re
from pathlib import Path

import pytest

from geobayes.cli import memory
from support import run

INVERT = ("invert", "case.toml", "-o", "out")


def assert_refused(outcome, message):
    status, _, errors = outcome
    assert status == 2 and len(errors.splitlines()) == 1, errors
    assert re.search(message, errors), errors


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("prior.beta.rnage=1", r"prior\.beta\.rnage: unknown key\. Did you mean range\?"),
        ("Geometry.cells=1", "Geometry: unknown key. Did you mean geometry"),
        ("observations.sigma=guess", "observations.sigma: must be 'estimate'"),
        ("inference.method=magic", "inference.method: must be 'laplace'"),
        ("ice={glen_n=1}", "ice: rate_factor is missing. Add it, or temperature"),
        ("ice=3", "ice: must be a table"),
        ("ice.glen_n=true", "ice.glen_n: must be a valid number"),
        ("ice.rate_factor=-1", "ice.rate_factor: is -1, but must be above zero"),
        ("ice.rate_factor=nan", "ice.rate_factor: must be a finite number"),
        ("ice.rate_factor=[1]", "ice.rate_factor: must be a number, a formula"),
        ("ice.rate_factor=1e-23", "ice.rate_factor: .*per year, not per second"),
        ("ice.rate_factor={file='none.csv'}", "none.csv: cannot be read"),
        ("geometry.cells=[10]", "geometry.cells"),
        ("geometry.cells=[10, 0]", r"geometry.cells\[1\]"),
        ("geometry.cells=[2, 2]", "geometry.cells: use at least 3"),
        ("geometry.cells=[100000, 100000]", "geometry.cells: .*over the limit"),
        ("geometry.periodic=false", "ends.upstream is missing"),
        ("ends.upstream=divide", "ends.upstream: a periodic flowline has no ends"),
        ("ends.upstream=wall", "ends.upstream: must be 'divide'"),
        ("ends.upstream={speed=1, water_level=0}", "ends.upstream: give either"),
        (
            "geometry.periodic=false; ends={upstream='free', downstream={water_level=50}}",
            "not above water_level",
        ),
        ("prior.beta.sd=0", "prior.beta.sd: is 0, but must be above zero"),
        ("prior.beta.mean=1000", "prior.beta.mean: is 1000, but must be at most"),
        ("prior.beta.gamma=1", "prior.beta: give sd and range, or gamma"),
        ("prior.beta.range=[1, 2]", "prior.beta.range: this field has one axis"),
        ("prior.beta.range=1e30", "prior.beta: a range of"),
        ("prior.beta={mean='x/1e3', sd=1}", "prior.beta: .*needs a range"),
        ("sliding={law='none'}", "no sliding to infer"),
        ("sliding.drag_coefficient=1", "sliding: give beta or drag_coefficient"),
        ("model_error.samples=10", "model_error: names nothing uncertain"),
        ("model_error={samples=1, glen_n.sd=0.1}", "model_error.samples"),
        ("model_error.glen_n.sd=2", "model_error.glen_n.sd: is 2, but must be at most"),
        ("seed=-1", "seed: must be greater"),
    ],
)
def test_bad_keys(command, settings, message):
    outcome = command(*INVERT, settings=settings.split("; "))
    assert_refused(outcome, r"case\.toml: .*" + message)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("case.toml", "[geometry\n", "not valid TOML.*line 1"),
        ("case.toml", "a = " + "[" * 5000, "nested too deeply"),
        (
            "flowline.csv",
            "x,bed,surface\n0,0,9\n5,9,8\n9,0,9\n",
            "line 3: the surface is below the bed",
        ),
        ("flowline.csv", "x,bed,surface\n0,0,9\n5,0,9\n5,0,9\n9,0,9\n", "line 4: x repeats"),
        ("flowline.csv", "x,bed,surface\n0,0,9\n5,9,9\n9,0,9\n", "line 3: there is no ice here"),
        (
            "flowline.csv",
            "x,bed,surface\n0,0,9\n5,-9999,9\n9,0,9\n",
            "line 3: bed = '-9999' is missing",
        ),
        (
            "flowline.csv",
            "x,bed,surface\n0,0,9\n9,0,10\n",
            "line 3: periodic ends need the same thickness",
        ),
        ("flowline.csv", "x,bed,surface\n0,0,9\n", "holds no ice"),
        (
            "velocities.csv",
            "x,vx,sigma\n1,3,1\n10100,3,1\n",
            "line 3: x = '10100' is not on the ice",
        ),
        ("velocities.csv", "x,vx,sigma\n,3,1\n", "line 2: x = '' is missing"),
        ("velocities.csv", "x,vx,sigma\n1,3,1\n2,3,0\n", "line 3: sigma = '0'"),
        ("velocities.csv", "x,vx,vz,sigma_vx\n1,3,0,1\n", "vz has no uncertainty"),
        ("velocities.csv", "x,speed,sigma\n1,-3,1\n", "line 2: speed = '-3' is negative"),
        ("velocities.csv", "x,u,sigma\n1,3,1\n", "holds no readings.*x, u, sigma"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files(command, name, text, message):
    Path(name).write_text(text)
    assert_refused(command(*INVERT), f"{name}.*{message}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("invert", "none.toml", "-o", "out"), "none.toml: cannot be read"),
        (("invert", "case.toml"), "required: -o"),
        (("invert", "case.toml", "-o", "flowline.csv/out"), "cannot be written"),
        ((*INVERT, "--ranks-per-solve", "2"), "does not divide"),
        ((*INVERT, "--set", "seed"), "section.key=value"),
        ((*INVERT, "--set", "ice.glen_n.a=1"), "glen_n is not a table"),
        (("init", "new", "--example", "moon"), "choose from.*slab"),
        (("forward", "case.toml", "-o", "out", "--set", "sliding={}"), "sliding is missing"),
        (
            ("check", "case.toml", "--set", "sliding={drag_coefficient=0}"),
            "nothing holds the ice back",
        ),
    ],
)
def test_bad_commands(command, arguments, message):
    assert_refused(command(*arguments), message)


def test_a_case_too_large_for_the_machine_is_refused(command, monkeypatch):
    monkeypatch.setattr(memory, "available_per_rank", lambda world: 1e9)
    assert_refused(
        command(*INVERT, settings=["geometry.cells=[2000, 50]"]), "needs about .* GB a rank"
    )


def test_earlier_results_and_inputs_survive(command, monkeypatch):
    def contents():
        return {file.name: file.read_bytes() for file in Path("out").iterdir()}

    assert command(*INVERT)[0] == 0
    Path("out/notes.txt").write_text("mine")
    before = contents()
    assert_refused(command(*INVERT), "already holds.*--overwrite")
    assert command(*INVERT, "--overwrite", settings=["prior.beta.sd=-1"])[0] == 2
    own_output = ["observations.file=out/predicted.csv"]
    assert_refused(command(*INVERT, "--overwrite", settings=own_output), "an input of the case")

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("geobayes.cli.runner.write_report", full_disk)
        assert command(*INVERT, "--overwrite")[0] == 1
    assert contents() == before

    assert command("forward", "case.toml", "-o", "out", "--overwrite")[0] == 0
    assert contents().keys() == before.keys() - {"posterior.csv"}


@pytest.mark.parametrize(
    ("ranks", "options", "message"),
    [
        (2, ["--set", "observations.file=none.csv"], "none.csv: cannot be read"),
        (3, ["--ranks-per-solve", "2"], "does not divide"),
        (3, ["--fast"], "unrecognized arguments"),
    ],
)
def test_one_message_on_any_rank_count(case, ranks, options, message):
    done = run("-m", "icesheet_inverse", *INVERT, *options, ranks=ranks, timeout=60)
    assert_refused((done.returncode, done.stdout, done.stderr), message)
    assert done.stdout == ""


def test_a_failed_petsc_solve_is_status_1(case):
    env = {"PETSC_OPTIONS": "-ksp_type gmres -pc_type none -ksp_max_it 1"}
    done = run("-m", "icesheet_inverse", *INVERT, "--quiet", ranks=2, env=env, timeout=60)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "DIVERGED" in done.stderr
    assert not Path("out").exists()
