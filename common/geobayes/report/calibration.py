"""What `calibrate` reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from geobayes.case.predictions import Predictions
from geobayes.inference.calibration import BINS, Calibration
from geobayes.report.output import Chart, Columns, RunOutput
from geobayes.report.plots import BLUE, GREY

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def calibration_output(
    result: Calibration, parts: Sequence[str], predictions: Predictions
) -> RunOutput:
    """The first of `parts` is the main field. A series is scored over all its times."""
    trials = len(result.trials)
    scores = {
        name: {
            "coverage_95": result.coverage[:, i].mean(),
            "coverage_95_error": result.coverage[:, i].std() / np.sqrt(max(trials - 1, 1)),
            "mean_sd": result.sd[:, i].mean(),
            "rms_error": np.sqrt(result.squared_error[:, i].mean()),
            "rank_histogram": result.ranks[:, i].mean(axis=0).tolist(),
        }
        for i, name in enumerate(parts)
    }
    held = {name: result.held[:, own].mean() for name, own in predictions.outputs.items()}

    def draw(figure: Figure) -> None:
        for axes, (name, score) in zip(
            figure.subplots(1, len(parts), squeeze=False, sharey=True)[0],
            scores.items(),
            strict=True,
        ):
            axes.bar(
                (np.arange(BINS) + 0.5) / BINS, score["rank_histogram"], 0.9 / BINS, color=BLUE
            )
            axes.axhline(1 / BINS, color=GREY, linestyle="--")
            axes.set(title=name, xlabel="the truth's quantile in the posterior")
        figure.axes[0].set_ylabel("share")

    table: Columns = {
        "trial": [str(number) for number in result.trials],
        "coverage_95": result.coverage[:, 0],
        "mean_sd": result.sd[:, 0],
        "rms_error": np.sqrt(result.squared_error[:, 0]),
    }
    caption = (
        "Honest intervals give level bars. A U means too narrow, a hump too wide, and a slope a "
        "bias."
    )
    output = RunOutput(
        {"calibration.csv": table}, {}, [Chart("Rank histograms", caption, draw, 2.8)]
    )
    output.summary |= {
        "converged": True,
        "cost": None,
        **scores[parts[0]],
        "by_parameter": scores,
    }
    output.summary |= {
        "predictions": {name: {"coverage_90": share} for name, share in held.items()},
        "trials": trials,
        "failed_trials": result.failed,
        "share_passing_checks": result.passed.mean(),
    }
    for name, score in scores.items():
        coverage = score["coverage_95"]
        margin = max(2 * score["coverage_95_error"], 0.02)
        judged = (
            "too narrow"
            if coverage < 0.95 - margin
            else "wider than needed"
            if coverage > 0.95 + margin
            else "honest"
        )
        text = (
            f"The 95 % intervals of {name} hold {coverage:.1%} of the truth in {trials} trials: "
            f"they are {judged}."
        )
        output.say("bad" if judged == "too narrow" else "good", text)
    for name, share in held.items():
        is_low = share < 0.9 - 2 * np.sqrt(0.09 / trials)
        output.say(
            "bad" if is_low else "good",
            f"The 90 % intervals of {name} hold {share:.0%} of the truths.",
        )
    if result.failed:
        output.say("note", f"Trials {result.failed} could not be solved, and were left out.")
    output.say(
        "note",
        "Trials draw from the case's own priors. They cannot show an error that the case does "
        "not state.",
    )
    output.figures["Scores"] = [
        ["Parameter", "Coverage", "Mean sd", "RMS error"],
        *(
            [n, f"{s['coverage_95']:.1%}", f"{s['mean_sd']:.3g}", f"{s['rms_error']:.3g}"]
            for n, s in scores.items()
        ),
    ]
    return output
