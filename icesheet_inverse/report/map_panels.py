"""Drawing maps of 3-D ice, side by side, with its outline and its grounding line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from geobayes.arrays import Array
from geobayes.mesh.nodes import NodeMesh
from geobayes.report.output import Chart
from icesheet_inverse.model.body import IceBody

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

_WIDTH, _BESIDE, _ABOVE = 9.0, 0.85, 0.55  # inches: of a chart, and of the labels about each map
_GROUNDING_LINE = "#e7298a"


@dataclass(frozen=True)
class Panel:
    """Attributes:
    values: At each column, or else at `places`.
    limits: Of the colours. By default, those of the values on the ice.
    arrows: A vector at each column.
    is_of_bed: Whether it is blank where the ice floats.
    """

    title: str
    values: Array
    colours: str = "viridis"
    limits: tuple[float, float] | None = None
    places: Array | None = None
    arrows: Array | None = None
    is_log: bool = False
    is_of_bed: bool = False
    shows_cells: bool = False


def chart(ice: IceBody, title: str, caption: str, panels: Sequence[Panel]) -> Chart:
    width, height = np.ptp(ice.footprint.points[ice.covered], axis=0).tolist()
    most = 1 if width > 4 * height else 2 if width > 1.5 * height else 3 + (width < 0.7 * height)
    rows = -(-len(panels) // most)
    columns = -(-len(panels) // rows)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(rows, columns, squeeze=False)
        for number, axes in enumerate(grid.flat):
            if number >= len(panels):
                axes.remove()
                continue
            _draw(figure, axes, ice, panels[number], (_WIDTH - 0.7) / columns - _BESIDE)
            is_left, is_low = number % columns == 0, number + columns >= len(panels)
            axes.tick_params(labelleft=is_left, labelbottom=is_low)
            axes.set(xlabel="x, km" * is_low, ylabel="y, km" * is_left)

    if len(ice.grounding_line):
        caption += " The pink line is the grounding line."
    inches = float(np.clip(((_WIDTH - 0.7) / columns - _BESIDE) * height / width, 0.8, 3.6))
    return Chart(title, caption, draw, rows * (inches + _ABOVE) + 0.4)


def _draw(figure: Figure, axes: Axes, ice: IceBody, panel: Panel, inches: float) -> None:
    """`inches` is about how wide the map will be."""
    from matplotlib import colors, ticker
    from matplotlib.collections import LineCollection
    from matplotlib.tri import Triangulation

    points = ice.footprint.points / 1000
    x, y = points.T
    cells = Triangulation(x, y, ice.covered_cells)
    low, high = points[ice.covered].min(axis=0), points[ice.covered].max(axis=0)
    on_ice = panel.values[ice.covered] if panel.places is None else panel.values
    limits = panel.limits or (on_ice.min(), on_ice.max())
    if np.isclose(*limits, rtol=1e-6, atol=1e-9):  # or round-off would show as a pattern
        limits = limits[0] - 1, limits[0] + 1
    norm = (colors.LogNorm if panel.is_log else colors.Normalize)(*limits)
    values = panel.values.clip(limits[0]) if panel.is_log else panel.values
    picture: ScalarMappable
    if panel.places is None:
        picture = axes.tripcolor(cells, values, shading="gouraud", cmap=panel.colours, norm=norm)
    else:
        axes.tripcolor(cells, np.zeros(len(x)), cmap=colors.ListedColormap(["0.88"]))
        # Squares that just about tile the ice, in points squared.
        share = ice.bed.measures(ice.covered_cells).sum() / (1000 * (high - low).max()) ** 2
        longer = min(inches * (high - low).max() / (high - low)[0], max(inches, 3.6))
        size = np.clip(1.4 * share * (72 * longer) ** 2 / len(values), 1, 30)
        east, north = panel.places.T / 1000
        picture = axes.scatter(
            east, north, size, values, marker="s", cmap=panel.colours, norm=norm, linewidths=0
        )
    if panel.shows_cells and len(ice.covered_cells) < 10_000:
        axes.triplot(cells, color="0.3", linewidth=0.15)
    if panel.is_of_bed and ice.afloat.any():
        axes.tricontourf(cells, ice.grounding, [ice.grounding.min() - 1, 0], colors="white")
    if len(ice.grounding_line):
        axes.tricontour(cells, ice.grounding, [0], colors=_GROUNDING_LINE, linewidths=1)
    outline = points[NodeMesh.plain(points, ice.covered_cells).boundary]
    axes.add_collection(LineCollection(list(outline), colors="black", linewidths=0.5))
    if panel.arrows is not None and panel.arrows[ice.covered].any():
        # About a hundred arrows: from the column nearest the middle of each square.
        spacing, columns = np.sqrt((high - low).prod()) / 10, np.flatnonzero(ice.covered)
        squares, within = np.divmod((points[columns] - low) / spacing, 1)
        order = np.argsort(np.linalg.norm(within - 0.5, axis=1))
        some = columns[order[np.unique(squares[order], return_index=True, axis=0)[1]]]
        # Their lengths go by the root of the speed, so that slow ice shows its direction too.
        sizes = np.linalg.norm(panel.arrows[some], axis=1).clip(1e-300)
        u, v = spacing * panel.arrows[some].T / np.sqrt(sizes * sizes.max())
        axes.quiver(
            x[some],
            y[some],
            u,
            v,
            color="white",
            pivot="middle",
            scale_units="xy",
            scale=1.2,
            units="inches",
            width=0.012,
        )

    bar = figure.colorbar(picture, cax=axes.inset_axes((1.04, 0, 0.1 / inches, 1)))
    if not panel.is_log:
        bar.locator = ticker.MaxNLocator("auto", steps=[1, 2, 5, 10])
    axes.set_title(panel.title, fontsize=9)
    margin = 0.02 * (high - low).max()
    axes.set(xlim=(low[0] - margin, high[0] + margin), ylim=(low[1] - margin, high[1] + margin))
    # Map coordinates have many digits, and each needs about a twelfth of an inch.
    digits = len(f"{np.abs([low[0], high[0]]).max():.0f}") + int(low[0] < 0)
    digits += 3 * int((high - low)[0] < 5)
    shown = min(inches, 3.6 * (high - low)[0] / (high - low)[1])
    bins = int(np.clip(shown / (0.08 * digits + 0.1), 1, 8))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(bins, steps=[1, 2, 4, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=8)
    axes.set_aspect("equal")
