"""Against ISMIP-HOM (Pattyn et al. 2008) and the example of Babaniyi et al. (2021)."""

import numpy as np
import pytest
from glaciers import slab, surface_velocity

from icesheet_inverse import Flowline, Glacier, Section, Speed
from support import read_csv, read_summary, run, write_csv


def drag_of_d(x, length):
    return 1000 + 1000 * np.sin(2 * np.pi * x / length)


def error_of(velocity, expected, label):
    error = np.abs(velocity - expected).max() / np.abs(expected).max()
    print(f"{label}: {100 * error:.3f} % of the peak")
    return error


@pytest.mark.parametrize("experiment", ["b", "d"])
@pytest.mark.parametrize("km", [5, 20, 80])
def test_ismip_hom(reference, experiment, km):
    published, length = np.loadtxt(reference / f"ismip_hom/oga1{experiment}{km:03}.txt"), 1e3 * km
    frozen = experiment == "b"
    section = Section.of(slab(length, 1000.0, 0.5 if frozen else 0.1, 500.0 * frozen), (100, 10))
    glacier = Glacier(section, glen_n=3, rate_factor=1e-16, frozen=frozen)
    velocity = surface_velocity(
        glacier, published[:, 0] * length, drag_of_d(section.x[:-1], length)
    )
    assert error_of(velocity, published[:, 1:3], f"{experiment} {km}") < 0.01


def test_arolla_from_the_files_as_they_are(reference, tmp_path):
    (tmp_path / "case.toml").write_text(f"""
        ice = {{ glen_n = 3, rate_factor = 1e-16 }}
        sliding.law = "none"
        [geometry.flowline]
        file = '{reference}/ismip_hom/arolla100.dat'
        columns = ["x", "bed", "surface"]
        [observations]
        file = '{reference}/ismip_hom/oga1e000.txt'
        columns = ["x (5000 m)", "vx", "vz"]
    """)
    done = run("-m", "icesheet_inverse", "forward", "case.toml", "-o", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table = read_csv(tmp_path / "out/predicted.csv")
    velocity = np.column_stack([table["predicted_vx"], table["predicted_vz"]])
    published = np.loadtxt(reference / "ismip_hom/oga1e000.txt")
    assert error_of(velocity, published[:, 1:3], "Arolla") < 0.02


@pytest.mark.parametrize("start", [0, 100, 200])
def test_half_of_d_with_its_end_speeds_matches_the_periodic_run(start):
    line, half = slab(8e4, 1000.0), slice(start, start + 201)
    whole = Glacier(Section.of(line, (100, 10)), glen_n=3, rate_factor=1e-16)
    expected = surface_velocity(whole, line.x[half], drag_of_d(whole.ice.x[:-1], 8e4))
    cut = Flowline(line.x[half], line.bed[half], line.surface[half])
    section = Section.of(
        cut, (50, 10), upstream=Speed(expected[0, 0]), downstream=Speed(expected[-1, 0])
    )
    velocity = surface_velocity(
        Glacier(section, glen_n=3, rate_factor=1e-16), cut.x, drag_of_d(section.x, 8e4)
    )
    away = slice(20, -20)  # four thicknesses
    assert error_of(velocity[away], expected[away], f"half of D from {line.x[start]:g}") < 0.02


@pytest.mark.slow
def test_drag_is_recovered_from_the_published_velocities_of_d(reference, tmp_path):
    x, vx = np.loadtxt(reference / "ismip_hom/oga1d080.txt")[:-1:4, :2].T
    line = slab(8e4, 1000.0)
    write_csv(tmp_path / "flowline.csv", x=line.x, bed=line.bed, surface=line.surface)
    write_csv(tmp_path / "velocities.csv", x=x * 8e4, vx=vx, sigma=0.01 * vx.max())
    (tmp_path / "case.toml").write_text("""
        geometry = { flowline = "flowline.csv", periodic = true }
        ice = { glen_n = 3, rate_factor = 1e-16 }
        prior.beta = { mean = 7, sd = 2, range = 20000 }
        observations.file = "velocities.csv"
    """)
    done = run("-m", "icesheet_inverse", "invert", "case.toml", "-o", "out", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    posterior = read_csv(tmp_path / "out/posterior.csv")
    truth = drag_of_d(posterior["x"], 8e4)
    error = np.sqrt(np.mean((np.exp(posterior["mean"])[truth > 300] / truth[truth > 300] - 1) ** 2))
    print(f"drag coefficient: {100 * error:.2f} % RMS")
    assert error < 0.05

    published = np.loadtxt(reference / "ismip_hom/oga1d080.txt")
    stress = np.interp(posterior["x"], published[:, 0] * 8e4, published[:, 4])
    assert (
        np.mean(np.abs(posterior["basal_drag_kpa"] - stress) < 2 * posterior["basal_drag_sd_kpa"])
        > 0.9
    )


@pytest.mark.slow
def test_on_figure_s1_bae_holds_the_truth_and_cem_does_not(tmp_path):
    run("-m", "icesheet_inverse", "init", tmp_path, "--example", "slab-s1")
    text = (tmp_path / "case.toml").read_text()
    (tmp_path / "bae.toml").write_text(text)
    unstated = text[: text.index("[model_error]")]
    (tmp_path / "default.toml").write_text(unstated)
    (tmp_path / "cem.toml").write_text(f'model_error = "none"\n{unstated}')
    coverage, sd = {}, {}
    for name in ("bae", "cem", "default"):
        done = run(
            "-m", "icesheet_inverse", "invert", f"{name}.toml", "-o", name, ranks=2, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        posterior = read_csv(tmp_path / name / "posterior.csv")
        error = posterior["mean"] - 7 - np.sin(2 * np.pi * posterior["x"] / 10_000)
        coverage[name] = np.mean(np.abs(error) < 2 * posterior["sd"])
        sd[name] = posterior["sd"].mean()
    print(coverage, sd)
    assert coverage["bae"] >= 0.9 and sd["bae"] < 0.5 and coverage["cem"] < 0.6
    assert coverage["default"] >= 0.9 and sd["default"] < 0.5
    assert read_summary(tmp_path / "bae")["model_error"]["outweighs_noise"]
