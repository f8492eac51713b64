"""The pictures of an aquifer report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from aquifer_inverse.model.parameters import Meaning
from aquifer_inverse.model.site import Site
from geobayes.arrays import Array
from geobayes.report.output import Chart
from geobayes.report.plots import RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DRAWN_AT_ONCE = 100_000
_UNITS = {
    "conductivity": "m/d",
    "specific_storage": "1/m",
    "specific_yield": "",
    "leakage_resistance": "d",
    "recharge": "m/d",
    "recharge_factor": "",
    "evaporation_factor": "",
    "anisotropy": "",
    "resistance": "d",
    "skin": "",
    "conductance": "m/d",
}


def unit_of(quantity: str) -> str:
    return _UNITS.get(quantity, "m")


@dataclass(frozen=True)
class Map:
    site: Site
    sensors: Array
    unbounded: bool

    def parameter(self, name: str, mean: Array, sd: Array) -> Chart:
        meaning = Meaning.of(name)
        quantity = meaning.quantity
        label = "K" if quantity == "conductivity" else quantity.replace("_", " ")
        scale = 1.0
        if name.startswith("log_"):
            label, scale = f"log10 {label}", 1 / np.log(10)
        unit = unit_of(quantity)
        panels = {
            f"{label}, {unit}".rstrip(", "): (mean * scale, "viridis"),
            f"sd of {label}": (sd * scale, "magma_r"),
        }
        return self._chart(
            quantity.replace("_", " ").capitalize() + f" of {meaning.layer}" * bool(meaning.layer),
            "The estimate, and its standard deviation.",
            panels,
        )

    def flow(self, head: Array, drawdown: Array, test: str) -> Chart:
        caption = ("In the steady state" if self.site.steady else "At the last reading's time") + (
            f", in test {test}." if test else "."
        )
        return self._chart(
            "Head and drawdown",
            caption,
            {"head, m": (head, "viridis"), "drawdown, m": (drawdown, "Blues")},
        )

    def _chart(self, title: str, caption: str, panels: Mapping[str, tuple[Array, str]]) -> Chart:
        mesh, (low, high) = self.site.elements.mesh, self.view()

        def draw(figure: Figure) -> None:
            before, beyond = (
                side[mesh.cells].all(axis=1) for side in (mesh.points < low, mesh.points > high)
            )
            cells = mesh.cells[~(before | beyond).any(axis=1)]
            area = mesh.measures(cells)
            grid = figure.subplots(1, 2, sharex=True, sharey=True)
            for axes, (label, (values, colours)) in zip(grid, panels.items(), strict=True):
                # The tip of a well's cone would take up the whole scale.
                least, most = np.quantile(
                    values[cells].mean(axis=1), [0.002, 0.998], weights=area, method="inverted_cdf"
                )
                # In pieces, since drawing takes some 300 bytes for each triangle.
                for piece in np.array_split(cells, len(cells) // _DRAWN_AT_ONCE + 1):
                    vertices, corners = np.unique(piece, return_inverse=True)
                    picture = axes.tripcolor(
                        *mesh.points[vertices].T,
                        values[vertices],
                        triangles=corners,
                        shading="gouraud",
                        cmap=colours,
                        vmin=least,
                        vmax=max(most, least + 1e-6),
                    )
                figure.colorbar(picture, shrink=0.85)
                axes.set_title(label, fontsize=10)
                self._furnish(axes)
                axes.set(
                    xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xlabel="x, m"
                )
                axes.ticklabel_format(style="plain")
                axes.locator_params(nbins=5)
            grid[0].set_ylabel("y, m")

        height = float(np.clip(3.3 * (high[1] - low[1]) / (high[0] - low[0]), 1.5, 5)) + 0.7
        return Chart(
            title,
            f"{caption} Triangles are wells, dots are sensors, and thick lines are named "
            "boundaries.",
            draw,
            height,
        )

    def view(self) -> tuple[Array, Array]:
        points = self.site.elements.mesh.points
        if self.unbounded:
            points = np.vstack([self.sensors, *([[well.x, well.y]] for well in self.site.wells)])
            middle = (points.min(axis=0) + points.max(axis=0)) / 2
            half = max(np.ptp(points, axis=0).max(), 2.0)
            return middle - half, middle + half
        margin = 0.01 * np.ptp(points, axis=0).max()
        return points.min(axis=0) - margin, points.max(axis=0) + margin

    def _furnish(self, axes: Axes) -> None:
        for boundary in self.site.boundaries:
            ends = self.site.elements.mesh.points[boundary.edges]
            lines = np.concatenate([ends, np.full((len(ends), 1, 2), np.nan)], axis=1).reshape(
                -1, 2
            )
            axes.plot(*lines.T, color="black", linewidth=2.5)
        axes.plot(
            *np.unique(self.sensors, axis=0).T, "o", color="white", mec="black", ms=3, mew=0.5
        )
        for well in self.site.wells:
            axes.plot(well.x, well.y, "v", color=RED, mec="white", ms=7)
