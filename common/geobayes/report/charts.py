"""The pictures that every application's report has."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from geobayes.filters.gmkf import Assimilation
from geobayes.inference.laplace import Laplace
from geobayes.inference.mcmc import Chains
from geobayes.report.output import Chart
from geobayes.report.plots import BLUE, GREY, log_scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def search_chart(laplace: Laplace) -> Chart:
    def draw(figure: Figure) -> None:
        *spectrum, right = figure.subplots(1, 1 if laplace.hessian else 2, squeeze=False)[0]
        for left in spectrum:
            shown = laplace.eigenvalues[laplace.eigenvalues > 1e-3]
            left.plot(np.arange(len(shown)) + 1, shown, ".", color=BLUE)
            left.axhline(1, color=GREY, linestyle="--", linewidth=1)
            left.set(xlabel="direction", ylabel="eigenvalue")
            log_scale(left, "y", 7)
        right.plot(np.maximum(laplace.costs, 1e-12), ".-", color=BLUE)
        right.set(xlabel="step", ylabel="cost")
        if max(laplace.costs) > 10 * min(laplace.costs):
            log_scale(right, "y", 7)
        for axes in (*spectrum, right):
            axes.locator_params(axis="x", integer=True)

    cost = "cost on the way to the most probable point (MAP). It jumps when the errors are learnt."
    if laplace.hessian:
        return Chart("Convergence", f"The {cost}", draw, height=2.6)
    caption = (
        "Left: in directions with an eigenvalue above 1, the data say more than the prior. "
        f"Right: the {cost}"
    )
    return Chart("Spectrum and convergence", caption, draw, height=2.6)


def steps_chart(result: Assimilation) -> Chart:
    def draw(figure: Figure) -> None:
        axes, first = figure.subplots(), 0
        for window in result.steps:
            steps = np.arange(first, first := first + len(window))
            axes.plot(steps + 1, np.array(result.misfits)[steps], ".-", color=BLUE)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel="step", ylabel="mean squared residual", yscale="log")
        axes.locator_params(axis="x", integer=True)

    return Chart(
        "Assimilation",
        "The members' whitened misfit before each step, with a line for each window of data. "
        "Noise alone gives 1.",
        draw,
        height=2.6,
    )


def trace_chart(chains: Chains) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(chains.costs.T, linewidth=0.6)
        axes.set(xlabel="kept draw", ylabel="cost")

    return Chart(
        "Chains",
        "The cost along each chain. Chains that have settled overlap, with no trend.",
        draw,
        2.6,
    )
