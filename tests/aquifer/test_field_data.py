"""Published pumping tests: Kruseman and de Ridder (1970), Walton (1962), and Leven (2020)."""

import numpy as np
import pytest
from scipy import optimize, special

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from support import read_csv, read_summary

PRIORS = """
prior.conductivity = { median = 30, sd = 3 }
prior.specific_storage = { median = 1e-4, sd = 3 }
"""
LEAKY = "prior.leakage_resistance = { median = 500, sd = 3 }"


@pytest.fixture
def invert(tmp_path):
    def invert(case):
        (tmp_path / "case.toml").write_text(case)
        status = cli.run(APPLICATION, ["invert", f"{tmp_path}/case.toml", "-o", str(tmp_path)])
        assert status in (0, 3)  # a plain least-squares fit leaves correlated residuals
        return read_summary(tmp_path)

    return invert


@pytest.mark.parametrize(
    ("files", "rate", "thickness", "more", "published"),
    [
        ({"piezometer_h30": 30, "piezometer_h90": 90}, 788, 7, "", (66.09, 2.541e-5, 0.0501)),
        (
            {"gridley_well_1": 251.16},
            1199.2,
            5.4846,
            'observations.columns = ["time", "head"]',
            (22.43, 3.821e-6, 0.0278),
        ),
        ({f"dalem_p{r}": r for r in (30, 60, 90, 120)}, 761, 37, LEAKY, (45.33, 4.762e-5, 0.0059)),
    ],
    ids=["Oude Korendijk", "Gridley", "Dalem"],
)
def test_classic_tests_as_they_are(invert, reference, files, rate, thickness, more, published):
    parts = [
        f"{{ file = '{reference}/pumping_tests/{name}.txt', x = {r}, y = 0 }}"
        for name, r in files.items()
    ]
    summary = invert(f"""
        aquifer = {{ thickness = {thickness}, initial_head = 0 }}
        well = [{{ x = 0, y = 0, rate = {rate} }}]
        observations.files = [{", ".join(parts)}]
        observations.sigma = {published[2]}
        model_error = "none"
        {PRIORS}{more}
    """)
    found = summary["parameters"]
    print({name: f"{value['median']:.4g} ± {value['sd_log']:.1%}" for name, value in found.items()})
    assert found["conductivity"]["median"] == pytest.approx(published[0], rel=0.02)
    assert found["specific_storage"]["median"] == pytest.approx(published[1], rel=0.05)
    assert summary["rms_whitened_residual"] == pytest.approx(1, rel=0.02)


WIDE = {
    "Sioux Flats": ({f"sioux{r}": 0.3048 * r for r in (100, 200, 400)}, 6605.754, 15.24, 282.8),
    "Oude Korendijk": ({"piezometer_h30": 30, "piezometer_h90": 90}, 788, 7, 66.09),
    "Dalem": ({f"dalem_p{r}": r for r in (30, 60, 90, 120)}, 761, 37, 45.33),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gmkf", "smoother", "ce", "cev"])
@pytest.mark.parametrize("site", WIDE)
def test_ensembles_from_wide_priors(invert, reference, site, method):
    files, rate, thickness, published = WIDE[site]
    parts = [
        f"{{ file = '{reference}/pumping_tests/{name}.txt', x = {r}, y = 0 }}"
        for name, r in files.items()
    ]
    summary = invert(f"""
        aquifer = {{ thickness = {thickness}, initial_head = 0 }}
        well = [{{ x = 0, y = 0, rate = {rate} }}]
        observations.files = [{", ".join(parts)}]
        observations.sigma = "estimate"
        model_error = "none"
        inference.method = "{method}"
        {'observations.columns = ["time (d)", "head"]' * (site == "Sioux Flats")}
        {PRIORS}{LEAKY * (site == "Dalem")}
    """)
    found = summary["parameters"]["conductivity"]
    seconds = summary["timings"]["inference"]
    print(f"{site}, {method}: K = {found['median']:.4g} ± {found['sd_log']:.1%}, {seconds:.0f} s")
    assert found["median"] == pytest.approx(published, rel=0.05)


@pytest.mark.slow
def test_lauswiesen_as_it_is_gives_the_theis_fit(invert, reference):
    site = Lauswiesen(reference)
    rates = dict(zip(site.test, site.rate / 86.4, strict=True))
    wells = [f'{{ name = "{n}", test = "{n}", rate = "{q:.3g} L/s" }}' for n, q in rates.items()]
    summary = invert(f"""
        sites = '{reference}/lauswiesen/lauswiesen_wells.csv'
        model_error = "none"
        aquifer.thickness = 5
        well = [{", ".join(wells)}]
        {PRIORS}
        [observations]
        file = '{reference}/lauswiesen/lauswiesen_drawdown.csv'
        columns = {{ site = "observed_well", test = "pumped_well" }}
        skip_pumped_wells = true
        sigma = "5 mm"
    """)
    found = {name: 5 * value["median"] for name, value in summary["parameters"].items()}
    print(
        f"T = {found['conductivity'] / 86400:.4f}, ln S = {np.log(found['specific_storage']):.3f}"
    )
    assert summary["sizes"]["readings"] == len(site.time)
    assert found["conductivity"] / 86400 == pytest.approx(0.027, abs=5e-4)
    site.theis(slice(None))
    print(f"Theis, by least squares: ln S = {site.logs[1]:.3f}")
    np.testing.assert_allclose(list(found.values()), np.exp(site.logs), rtol=0.005)


class Lauswiesen:
    """Four tests among five wells, without the readings in the pumped well."""

    def __init__(self, reference):
        wells = read_csv(reference / "lauswiesen/lauswiesen_wells.csv")
        table = read_csv(reference / "lauswiesen/lauswiesen_drawdown.csv")
        kept = np.array(table["pumped_well"]) != np.array(table["observed_well"])
        self.test, rate, self.site, seconds, self.drawdown = (
            np.array(c)[kept] for c in table.values()
        )
        self.rate, self.time = 86400 * rate, seconds / 86400
        self.place = dict(
            zip(wells["well"], zip(wells["x_m"], wells["y_m"], strict=True), strict=True)
        )
        self.x, self.y = np.array([self.place[name] for name in self.site]).T

    def theis(self, fitted):
        """The drawdown everywhere, from a least-squares fit to the rows `fitted`."""
        squared = (
            (np.array([self.place[name] for name in self.test]) - np.c_[self.x, self.y]) ** 2
        ).sum(axis=1)

        def model(logs):
            t, s = np.exp(logs)
            return self.rate / (4 * np.pi * t) * special.exp1(squared * s / (4 * t * self.time))

        self.logs = optimize.least_squares(
            lambda logs: (model(logs) - self.drawdown)[fitted], [7, -3]
        ).x
        return model(self.logs)
