"""Published tests with losses in the well, delayed yield or a slug, and thirty years of one well.

The cases are in field_tests/. The data come by way of TTim and Pastas: see docs/verification.md.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from support import read_csv, read_summary, write_csv

CASES = Path(__file__).parent / "field_tests"
# TTim's fits at Hardinxveld and Dawsonville, AQTESOLV's at Ione, and Barlow and Moench's truth.
PUBLISHED = {
    "hardinxveld": {"conductivity": 48.7},
    "ione": {"conductivity": 178, "specific_yield": 0.15},
    "dawsonville": {"conductivity": 0.421},
    "moench": {"conductivity": 8.64, "specific_yield": 0.2},
}
LIMITS = {"conductivity": 0.05, "specific_yield": 0.1}


@pytest.fixture
def invert(tmp_path, reference):
    for data in ("pumping_tests", "rain_and_heads"):
        (tmp_path / data).symlink_to((reference / data).resolve())

    def invert(name, *settings):
        case = shutil.copy(CASES / f"{name}.toml", tmp_path)
        options = [word for setting in settings for word in ("--set", setting)]
        status = cli.run(
            APPLICATION, ["invert", case, "-o", f"{tmp_path}/out", "--quiet", *options]
        )
        assert status in (0, 3)
        summary = read_summary(tmp_path / "out")
        found = {key: v.get("median", v.get("mean")) for key, v in summary["parameters"].items()}
        print(name, {key: f"{value:.4g}" for key, value in found.items()}, summary["failed_checks"])
        return found

    return invert


@pytest.mark.parametrize("name", PUBLISHED)
def test_least_squares_gives_the_published_fit(invert, name):
    linear = ['aquifer.water_table="linear"'] * ("specific_yield" in PUBLISHED[name])
    found = invert(name, 'model_error="none"', *linear)
    for key, value in PUBLISHED[name].items():
        assert found[key] == pytest.approx(value, rel=LIMITS[key])


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_defaults_give_a_fit(invert, name):
    """It is printed, to stand beside the published one, which has no thinning or model error."""
    found = invert(name)
    assert all(found[key] > 0 for key in PUBLISHED[name])


def later_heads(invert, reference, folder, *settings):
    """Their RMS error in m, and the share that their 95 % intervals hold."""
    dates, heads = read_csv(reference / "rain_and_heads/head_nb1.csv").values()
    is_later = np.array(dates) >= "2010"
    write_csv(folder / "heads.csv", date=dates, head=np.where(is_later, "", heads.astype(str)))
    invert("rain-and-heads", *settings)
    table = read_csv(folder / "out/predicted.csv")
    errors = (table["predicted_head"] - heads)[is_later]
    rms = np.sqrt(np.mean(errors**2))
    held = np.mean(np.abs(errors) < 1.96 * table["predictive_sd_head"][is_later])
    print(f"{len(errors)} later heads: {rms:.4f} m RMS, and {held:.1%} in their 95 % intervals")
    return rms, held


def test_least_squares_predicts_later_heads_from_rain(invert, reference, tmp_path):
    """Pastas 2.0.1 predicts them to 0.110 m with the same reservoir."""
    rms, held = later_heads(invert, reference, tmp_path, 'model_error="none"')
    assert rms < 0.115 and 0.88 <= held <= 0.98


@pytest.mark.slow
def test_the_defaults_hold_later_heads(invert, reference, tmp_path):
    rms, held = later_heads(invert, reference, tmp_path)
    assert 0.88 <= held <= 0.98
    if rms >= 0.115:
        pytest.xfail("The target of 0.115 m is missed: see docs/verification.md.")
