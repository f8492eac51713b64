"""The panels and the time axes that the charts of readings share."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from geobayes.report.plots import log_scale, time_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def panel_grid(figure: Figure, count: int, columns: int) -> list[Axes]:
    """With fixed margins: a layout engine would take as long as the drawing."""
    lines, height = -(-count // columns), figure.get_figheight()
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.1, 0.5 / height, 0.97, 1 - 0.3 / height, 0.1 * columns + 0.1, 0.55)
    return [figure.add_subplot(lines, columns, place + 1) for place in range(count)]


def label_time(axes: Axes, start: datetime | None, is_logarithmic: bool, ticks: int) -> None:
    time_axis(axes, start, ticks)
    if is_logarithmic:
        log_scale(axes, "x", ticks)
