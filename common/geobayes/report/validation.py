"""What `validate` reports: how well readings that were left out are predicted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from geobayes.arrays import Array, Mask
from geobayes.case.readings import Readings
from geobayes.inference.calibration import Z_95
from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate
from geobayes.report.fit import outlier_column
from geobayes.report.learnt_errors import add_outliers
from geobayes.report.output import Chart, RunOutput
from geobayes.report.plots import BLUE, GREY, RED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Readings that are left out together err together, so a right model can fall well short of 95 %.
MIN_COVERAGE = 0.85
MAX_DRAWN = 2000


@dataclass(frozen=True)
class HeldOut:
    """Each reading's prediction without it, and the sd of that; NaN if it was never left out."""

    mean: Array
    sd: Array
    converged: bool
    outliers: Mask  # as the runs that saw them found. They are not scored

    @classmethod
    def of(cls, estimate: Callable[[Mask], Estimate], folds: Sequence[Mask]) -> HeldOut:
        mean, sd = np.full((2, len(folds[0])), np.nan)
        converged, votes = True, np.zeros(len(mean))
        for left_out in folds:
            found, chosen = estimate(left_out), np.flatnonzero(left_out)
            mean[chosen], sd[chosen] = found.fit.mean[chosen], found.fit.predictive_sd[chosen]
            converged &= found.converged
            votes += found.errors.learnt.outliers
        return cls(mean, sd, converged, votes > (len(folds) - 1) / 2)

    @property
    def scored(self) -> Mask:
        return np.isfinite(self.mean) & ~self.outliers

    def scores(self, readings: Array) -> dict[str, float]:
        """The CRPS is the continuous ranked probability score of a Gaussian. Lower is better."""
        scored = self.scored
        error, sd = (readings - self.mean)[scored], self.sd[scored]
        z = error / sd
        crps = sd * (
            z * special.erf(z / 2**0.5) + (2 * np.exp(-(z**2) / 2) - 2**0.5) / (2 * np.pi) ** 0.5
        )
        return {
            "coverage_95": float(np.mean(np.abs(z) < Z_95)),
            "mean_sd": float(sd.mean()),
            "rms_error": rms(error),
            "crps": float(crps.mean()),
        }


def validation_output(
    readings: Readings, by: str, folds: Sequence[Mask], found: HeldOut, uniform: HeldOut | None
) -> RunOutput:
    """`uniform` has one value in place of each field that the case infers."""
    table: dict[str, Any] = readings.table.columns()
    fold = np.select(folds, np.arange(1.0, len(folds) + 1), np.nan)
    for quantity in np.unique(readings.quantity):
        chosen = readings.quantity == quantity
        for name, values in (("predicted", found.mean), ("predictive_sd", found.sd)):
            column = table[f"{name}_{quantity}"] = np.full(len(readings.table), np.nan)
            column[readings.rows[chosen]] = values[chosen]
    table["left_out_in_run"] = np.full(len(readings.table), np.nan)
    table["left_out_in_run"][readings.rows] = fold
    table["outlier"] = outlier_column(readings, found.outliers)
    output = RunOutput({"predicted.csv": table}, {}, [_chart(readings, found)])

    # Readings in another unit are scored by themselves.
    outliers, found = found.outliers, replace(found, outliers=found.outliers | readings.is_apart)
    scores, count = found.scores(readings.values), int(found.scored.sum())
    rows = {"As in the case": scores}
    held_out: dict[str, Any] = {**scores, "by": by, "runs": len(folds), "readings": count}
    output.summary |= {"converged": found.converged, "cost": None, "held_out": held_out}
    sentence = (
        f"The 95 % intervals hold {scores['coverage_95']:.1%} of {count} readings, left out by "
        f"{by} in {len(folds)} run(s). Their mean sd is {scores['mean_sd']:.3g}, and the RMS error "
        f"{scores['rms_error']:.3g}."
    )
    _judge(output, sentence, scores["coverage_95"], count)
    for name in readings.apart:
        own = replace(found, outliers=outliers | (readings.quantity != name))
        if number := int(own.scored.sum()):
            row = rows[f"Readings of {name}"] = own.scores(readings.values)
            held_out[name] = {**row, "readings": number}
            sentence = (
                f"Of {number} readings of {name}, they hold {row['coverage_95']:.1%}. Their mean "
                f"sd is {row['mean_sd']:.3g}, and the RMS error {row['rms_error']:.3g}."
            )
            _judge(output, sentence, row["coverage_95"], number)
    if not found.converged:
        output.say("bad", "A run did not converge. Use invert to see why.")
    add_outliers(output, outliers, readings)
    if uniform:
        uniform = replace(uniform, outliers=found.outliers)
        other = held_out["uniform"] = rows["Uniform properties"] = uniform.scores(readings.values)
        gain = "better than" if scores["crps"] < other["crps"] else "no better than"
        output.say(
            "note",
            f"A field predicts {gain} uniform properties: its CRPS is {scores['crps']:.3g} against "
            f"{other['crps']:.3g}, and its RMS error {scores['rms_error']:.3g} against "
            f"{other['rms_error']:.3g}.",
        )
    output.figures["Scores"] = [
        ["Model", "Held by 95 % intervals", "Mean sd", "RMS error", "CRPS"],
        *(
            [name, f"{row['coverage_95']:.1%}", *(f"{row[key]:.3g}" for key in list(row)[1:])]
            for name, row in rows.items()
        ),
    ]
    return output


def _judge(output: RunOutput, sentence: str, coverage: float, count: int) -> None:
    if coverage < MIN_COVERAGE and special.bdtr(round(coverage * count), count, 0.95) < 0.01:
        advice = "They are too narrow. In predicted.csv, look for what the misses have in common."
        output.say("bad", f"{sentence} {advice}")
    else:
        output.say("good", sentence)


def _chart(readings: Readings, found: HeldOut) -> Chart:
    (scored,) = np.nonzero(found.scored)
    z = (readings.values - found.mean) / found.sd
    names = np.unique(readings.quantity[scored])

    def draw(figure: Figure) -> None:
        *panels, last = figure.subplots(1, len(names) + 1)
        for axes, name in zip(panels, names, strict=True):
            own = scored[readings.quantity[scored] == name]
            own = own[:: len(own) // MAX_DRAWN + 1]
            x, y, reach = found.mean[own], readings.values[own], Z_95 * found.sd[own]
            axes.vlines(x, x - reach, x + reach, color=GREY, alpha=0.3, linewidth=1)
            axes.scatter(x, y, 5, np.where(np.abs(z[own]) < Z_95, BLUE, RED), zorder=3)
            axes.set(xlabel=f"predicted {name}", ylabel=f"left-out {name}")
        edges = np.linspace(-5, 5, 26)
        last.hist(z[scored].clip(-4.9, 4.9), edges.tolist(), density=True, color=BLUE)
        last.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=1)
        last.set(xlabel="error, in its sds", ylabel="density")

    caption = (
        "Grey bars are the 95 % intervals, and red readings lie outside theirs. If the intervals "
        "are honest, the histogram follows the black curve."
    )
    return Chart("Left out against predicted", caption, draw)
