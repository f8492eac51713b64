"""The pictures of a flowline's report."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from geobayes.arrays import Array
from geobayes.report.estimate import Estimate
from geobayes.report.output import Chart, MeshFields
from geobayes.report.plots import BLUE, GREEN, GREY, RED, band, legend, readings
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.section import Section
from icesheet_inverse.model.sensors import QUANTITIES, THICKNESS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def beta(section: Section, bed: MeshFields, stated_coefficient: Array | None) -> Chart:
    draws = bed.draws["beta"]
    blank = np.where(section.afloat, np.nan, 0.0)
    samples = draws.make(range(min(draws.count, 3))) + blank

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        km = section.x / 1000
        fields = bed.fields
        mean, sd = fields["beta_mean"] + blank, fields["beta_sd"]
        band(axes, km, mean, mean - 2 * sd, mean + 2 * sd, "estimate")
        for i, sample in enumerate(samples):
            axes.plot(km, sample, color=GREEN, linewidth=0.7, label=None if i else "draws")
        for sign in (-2, 2):
            edge = blank + fields["beta_prior_mean"] + sign * fields["beta_prior_sd"]
            axes.plot(km, edge, "--", color=GREY, linewidth=1, label="prior ±2 sd" * (sign > 0))
        if stated_coefficient is not None:
            stated = np.log(np.where(stated_coefficient > 0, stated_coefficient, np.nan))
            axes.plot(km, stated + blank, color=RED, label="as in [sliding]")
        _along_flow(axes, section, "beta")

    return Chart(
        "Basal sliding",
        "beta is the natural logarithm of the drag coefficient in Pa a/m. Low beta is slippery.",
        draw,
    )


def drag(section: Section, fields: dict[str, Array]) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        km = section.x / 1000
        mean = fields["basal_drag"]
        if "basal_drag_sd" in fields:
            reach = 2 * fields["basal_drag_sd"]
            band(axes, km, mean, _same_sign(mean - reach, mean), mean + reach, "basal drag")
        else:
            axes.plot(km, mean, color=BLUE, label="basal drag")
        axes.plot(km, fields["driving_stress"], ":", color=GREY, label="driving stress")
        _along_flow(axes, section, "kPa")

    return Chart(
        "Basal drag",
        "What the sliding law gives at the sliding speed. "
        + (
            "This flowline has no valley walls, so any drag of theirs is counted as the bed's."
            if section.width is None
            else "The valley's walls take a further part of the driving stress."
        ),
        draw,
        height=2.6,
    )


def implied(section: Section, fields: dict[str, Array]) -> Chart:
    labels = {
        "sliding_speed": "sliding, m/a",
        "rate_factor": "rate factor",
        "glen_n": "n",
        "bed": "bed, m",
        "width": "width, m",
    }
    shown = {name: label for name, label in labels.items() if name in fields}

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(shown), squeeze=False, sharex=True)[:, 0]
        for axes, (name, label) in zip(grid, shown.items(), strict=True):
            mean = fields[name]
            if f"{name}_sd_log" in fields:
                low, high = mean * np.exp(np.outer([-2, 2], fields[f"{name}_sd_log"]))
                axes.set_yscale("log")
            else:
                low, high = mean + np.outer([-2, 2], fields[f"{name}_sd"])
                low = _same_sign(low, mean) if name == "sliding_speed" else low
            band(axes, section.x / 1000, mean, low, high, "estimate")
            axes.set(ylabel=label)
        grid[-1].set(xlabel="x, km", xlim=section.x[[0, -1]] / 1000)

    caption = "With ±2 sd. A rheology is the mean through the ice; the rate factor is in Pa⁻ⁿ a⁻¹."
    return Chart("What the data imply", caption, draw, 0.6 + 1.6 * len(shown))


def thickness(
    section: Section, fields: dict[str, Array], survey: Survey | None, estimate: Estimate
) -> Chart:
    def draw(figure: Figure) -> None:
        axes, km, median = figure.subplots(), section.x / 1000, fields["thickness"]
        low, high = median * np.exp(np.outer([-2, 2], fields["thickness_sd_log"]))
        band(axes, km, median, low, high, "estimate")
        axes.plot(km, fields["thickness_given"], "--", color=GREY, label="as in [geometry]")
        if survey and (rows := survey.sensors.quantity == THICKNESS).any():
            values, is_outlier = survey.readings.values[rows], ~estimate.errors.used[rows]
            readings(axes, survey.sensors.x[rows] / 1000, values, is_outlier)
        _along_flow(axes, section, "thickness, m")

    return Chart("Thickness", "The median, with ±2 sd of its logarithm.", draw, 2.6)


def surface(
    section: Section, ice: MeshFields, survey: Survey | None, estimate: Estimate | None = None
) -> Chart:
    read = [name for name in QUANTITIES if survey and name in survey.sensors.quantity]
    shown = read or ["vx", "vz"]
    top = section.vertex_at[:, -1]
    modelled = {name: ice.fields[name][top] for name in ("vx", "vz")}
    modelled["speed"] = np.abs(modelled["vx"])

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(shown), 1 + bool(estimate), squeeze=False, sharex=True)
        for name, (axes, *beside) in zip(shown, grid, strict=True):
            axes.plot(
                section.x / 1000, modelled[name], color=GREEN if estimate else BLUE, label="flow"
            )
            if survey and read:
                (rows,) = np.nonzero(survey.sensors.quantity == name)
                rows = rows[np.argsort(survey.sensors.x[rows])]
                km, values = survey.sensors.x[rows] / 1000, survey.readings.values[rows]
                if estimate:
                    mean, reach = estimate.fit.mean[rows], 2 * estimate.fit.sd[rows]
                    band(axes, km, mean, mean - reach, mean + reach, "estimate")
                    sigma, is_outlier = (
                        2 * estimate.errors.noise_sd[rows],
                        ~estimate.errors.used[rows],
                    )
                    beside[0].fill_between(
                        km, -sigma, sigma, color=GREY, alpha=0.3, lw=0, label="noise ±2 sd"
                    )
                    readings(beside[0], km, values - mean, is_outlier)
                    beside[0].set_ylabel("data - estimate, m/a")
                readings(axes, km, values, is_outlier if estimate else None)
            axes.set_ylabel(f"{name}, m/a")
        for first, last in zip(grid[0], grid[-1], strict=True):
            legend(first)
            last.set_xlabel("x, km")

    caption = "Surface velocities." + (
        " The flow has the rheology that the data imply. The estimate adds what they say of the "
        "model's other errors. Right: what it leaves."
    ) * bool(estimate)
    return Chart(
        "Data and fit" if read else "Surface velocity", caption, draw, 0.8 + 1.9 * len(shown)
    )


def flow(section: Section, ice: MeshFields) -> Chart:
    def draw(figure: Figure) -> None:
        axes, (x, z) = figure.subplots(), ice.points.T
        colours = axes.tripcolor(
            x / 1000, z, ice.fields["vx"], triangles=ice.cells, shading="gouraud"
        )
        axes.plot(section.x / 1000, np.where(section.afloat, np.nan, section.base), color="black")
        figure.colorbar(colours, label="vx, m/a", pad=0.01)
        axes.set(xlabel="x, km", ylabel="z, m")

    return Chart(
        "Flow", "Horizontal velocity in the ice. The black line is grounded ice's bed.", draw, 2.6
    )


def _same_sign(low: Array, mean: Array) -> Array:
    """A band from the linearised model may cross zero, which the flow itself would not."""
    return np.where(mean > 0, low.clip(0), low)


def _along_flow(axes: Axes, section: Section, quantity: str) -> None:
    km = section.x / 1000
    if section.afloat.any():
        across, ends = axes.get_xaxis_transform(), section.grounding_line[:, 0] / 1000
        x = np.sort(np.concatenate([km, ends]))
        afloat = np.isin(x, [*km[section.afloat], *ends])
        axes.fill_between(
            x, 0, 1, where=afloat, transform=across, color="0.9", zorder=0, label="afloat"
        )
    axes.set(xlabel="x, km", ylabel=quantity, xlim=km[[0, -1]])
    legend(axes)
