"""Published pumping tests: Kruseman and de Ridder (1970), Walton (1962), and Leven (2020)."""

import numpy as np
import pytest
from scipy import optimize, special

from support import read_csv

PRIORS = """
prior.conductivity = { median = 30, sd = 3 }
prior.specific_storage = { median = 1e-4, sd = 3 }
"""
LEAKY = "prior.leakage_resistance = { median = 500, sd = 3 }"


@pytest.mark.parametrize(
    ("files", "per_day", "rate", "thickness", "more", "published"),
    [
        ({"piezometer_h30": 30, "piezometer_h90": 90}, 1440, 788, 7, "", (66.09, 2.541e-5, 0.0501)),
        ({"gridley_well_1": 251.16}, 1, 1199.2, 5.4846, "", (22.43, 3.821e-6, 0.0278)),
        (
            {f"dalem_p{r}": r for r in (30, 60, 90, 120)},
            1,
            761,
            37,
            LEAKY,
            (45.33, 4.762e-5, 0.0059),
        ),
    ],
    ids=["Oude Korendijk", "Gridley", "Dalem"],
)
def test_classic_tests(solve, reference, files, per_day, rate, thickness, more, published):
    blocks = {r: np.loadtxt(reference / f"pumping_tests/{name}.txt") for name, r in files.items()}
    time, change = np.vstack(list(blocks.values())).T
    x = np.concatenate([np.full(len(block), r) for r, block in blocks.items()])
    case = (
        f"aquifer.thickness = {thickness}\nwell = [{{ x = 0, y = 0, rate = {rate} }}]{PRIORS}{more}"
    )
    _, summary = solve(
        case, "invert", x=x, y=0, time=time / per_day, drawdown=-change, sigma=published[2]
    )
    found = summary["parameters"]
    print({name: f"{value['median']:.4g} ± {value['sd_log']:.1%}" for name, value in found.items()})
    assert found["conductivity"]["median"] == pytest.approx(published[0], rel=0.02)
    assert found["specific_storage"]["median"] == pytest.approx(published[1], rel=0.05)
    assert summary["rms_whitened_residual"] == pytest.approx(1, rel=0.02)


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

        return model(
            optimize.least_squares(lambda logs: (model(logs) - self.drawdown)[fitted], [7, -3]).x
        )

    def field(self, solve, fitted):
        """Likewise, from the MAP of one conductivity field and one storage value."""
        case = """
            aquifer.thickness = 5
            prior.conductivity = { median = 400, sd = 1, range = 20 }
            prior.specific_storage = { median = 0.01, sd = 2 }
        """
        for name in np.unique(self.test):
            (x, y), rate = self.place[name], self.rate[self.test == name][0]
            case += f'[[well]]\nname = "{name}"\ntest = "{name}"\nx = {x}\ny = {y}\nrate = {rate}\n'
        columns = {
            "site": self.site,
            "test": self.test,
            "x": self.x,
            "y": self.y,
            "time": self.time,
        }
        table, _ = solve(
            case, "invert", **columns, drawdown=np.where(fitted, self.drawdown, np.nan), sigma=0.005
        )
        return table["predicted_drawdown"]

    def rms(self, predicted, rows):
        return 1000 * np.sqrt(np.mean((predicted - self.drawdown)[rows] ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("left_out", [None, "B2", "B3", "B4", "B5"])
def test_lauswiesen(solve, reference, left_out):
    site = Lauswiesen(reference)
    fitted = site.test != left_out
    judged = fitted if left_out is None else ~fitted
    field, theis = site.field(solve, fitted), site.theis(fitted)
    print(
        f"left out {left_out}: field {site.rms(field, judged):.2f} mm, Theis "
        f"{site.rms(theis, judged):.2f} mm"
    )
    assert site.rms(field, fitted) < site.rms(theis, fitted)
