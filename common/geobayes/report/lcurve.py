"""What `lcurve` reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from geobayes.inference.tempering import Sweep
from geobayes.report.output import Chart, RunOutput
from geobayes.report.plots import BLUE, plot_lcurve

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def sweep_output(sweep: Sweep) -> RunOutput:
    def draw(figure: Figure) -> None:
        left, right = figure.subplots(1, 2)
        plot_lcurve(left, sweep)
        right.semilogx(sweep.alphas, sweep.curvature, ".-", color=BLUE)
        right.set(xlabel="alpha", ylabel="curvature")

    table = {
        "alpha": sweep.alphas,
        "misfit": sweep.misfits,
        "prior_norm": sweep.prior_norms,
        "curvature": sweep.curvature,
    }
    caption = (
        "The MAP for each weight alpha on the prior, or 1 / alpha on the likelihood. Labels give "
        "alpha."
    )
    output = RunOutput({"lcurve.csv": table}, {}, [Chart("L-curve", caption, draw, 3.8)])
    failed = [
        alpha
        for alpha, result in zip(sweep.alphas, sweep.results, strict=True)
        if not result.converged
    ]
    output.summary |= {
        "converged": not failed,
        "cost": None,
        "lcurve": {"corner": sweep.corner, "discrepancy": sweep.discrepancy},
    }
    if failed:
        output.say(
            "bad",
            f"The MAP did not converge for alpha = {', '.join(f'{a:.3g}' for a in failed)}. Raise "
            "lcurve.smallest.",
        )
    for what, alpha in (
        ("The corner", sweep.corner),
        ("The misfit of noise alone", sweep.discrepancy),
    ):
        where = f"at alpha = {alpha:.3g}" if alpha else "not within the sweep"
        output.say("good" if alpha else "note", f"{what} is {where}.")
    output.say(
        "note",
        "Neither choice makes the intervals honest if the model is wrong. Counting its error does.",
    )
    return output
