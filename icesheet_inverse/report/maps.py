"""The pictures of a report on 3-D ice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from geobayes.arrays import Array
from geobayes.report.estimate import Estimate
from geobayes.report.output import Chart, MeshFields
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class _Panel:
    title: str
    values: Array  # at each column, or else at `places`
    colours: str = "viridis"
    limits: tuple[float, float] | None = None
    places: Array | None = None
    arrows: Array | None = None  # at each column


def charts(
    ice: IceBody,
    flow: MeshFields,
    bed: MeshFields,
    survey: Survey | None,
    estimate: Estimate | None,
    stated_coefficient: Array | None,
) -> list[Chart]:
    fields, found = bed.fields, []
    if estimate:
        found.append(_beta(ice, fields, stated_coefficient))
    if "basal_drag" in fields:
        panels = [_Panel("basal drag, kPa", fields["basal_drag"])]
        if estimate:
            panels.append(_Panel("its sd, kPa", fields["basal_drag_sd"], "magma_r"))
        panels.append(_Panel("sliding speed, m/a", fields["sliding_speed"]))
        found.append(_chart(ice, "Basal drag", "What the sliding law gives.", panels))
    if "rate_factor" in fields:
        panels = [
            _Panel("log10 of the rate factor", np.log10(fields["rate_factor"])),
            _Panel("sd of its ln", fields["rate_factor_sd_log"], "magma_r"),
        ]
        found.append(_chart(ice, "What the data imply", "The mean through the ice.", panels))
    if estimate and survey:
        found.append(_fit(ice, survey, estimate))

    vx, vy, vz = (flow.fields[name][ice.vertex_at[:, -1]] for name in ice.velocity_names)
    panels = [
        _Panel("speed, m/a", np.hypot(vx, vy), arrows=np.column_stack([vx, vy])),
        _Panel("vz, m/a", vz),
        _Panel("thickness, m", ice.thickness, "Blues"),
    ]
    return [*found, _chart(ice, "Flow", "At the surface. Arrows show the velocity.", panels)]


def _beta(ice: IceBody, fields: dict[str, Array], stated_coefficient: Array | None) -> Chart:
    shown = {"beta": fields["beta_mean"]}
    if stated_coefficient is not None and (stated_coefficient > 0).all():
        shown["as in [sliding]"] = np.log(stated_coefficient)
    values = np.array(list(shown.values()))[:, ice.covered]
    panels = [_Panel(name, v, limits=(values.min(), values.max())) for name, v in shown.items()]
    limits = (0.0, fields["beta_prior_sd"].max())
    panels.insert(1, _Panel("its sd, up to the prior's", fields["beta_sd"], "magma_r", limits))
    caption = (
        "beta is the natural logarithm of the drag coefficient in Pa a/m. Low beta is slippery."
    )
    return _chart(ice, "Basal sliding", caption, panels)


def _fit(ice: IceBody, survey: Survey, estimate: Estimate) -> Chart:
    count, sensors = len(survey.sensors.x), survey.sensors
    gaps = (survey.readings.values - estimate.fit.mean[:count]) / estimate.errors.noise_sd[:count]
    panels = [
        _Panel(name, gaps[rows], "RdBu_r", (-3.0, 3.0), sensors.places[rows])
        for name in np.unique(sensors.quantity).tolist()
        for rows in [sensors.quantity == name]
    ]
    return _chart(ice, "Data and fit", "Data minus estimate, in sds of the noise.", panels)


def _chart(ice: IceBody, title: str, caption: str, panels: Sequence[_Panel]) -> Chart:
    width, height = np.ptp(ice.footprint.bounds, axis=0)
    columns = 1 if width > 4 * height else min(len(panels), 2 if width > 2 * height else 3)
    columns = 2 if (len(panels), columns) == (4, 3) else columns
    rows = -(-len(panels) // columns)

    def draw(figure: Figure) -> None:
        for place, panel in enumerate(panels, 1):
            _draw(figure, figure.add_subplot(rows, columns, place), ice, panel)

    if ice.afloat.any():
        caption += " The black line bounds the floating ice."
    inches = float(np.clip((9 / columns - 1.2) * height / width, 0.8, 3.2)) + 0.8
    return Chart(title, caption, draw, rows * inches)


def _draw(figure: Figure, axes: Axes, ice: IceBody, panel: _Panel) -> None:
    from matplotlib.tri import Triangulation

    (x, y), (low, high) = ice.footprint.points.T / 1000, ice.footprint.bounds / 1000
    cells = Triangulation(x, y, ice.covered_cells)
    picture: ScalarMappable
    if panel.places is None:
        picture = axes.tripcolor(cells, panel.values, shading="gouraud", cmap=panel.colours)
        picture.set_clim(panel.limits or np.quantile(panel.values[ice.covered], [0, 1]).tolist())
    else:
        east, north = panel.places.T / 1000
        size = np.clip(8000 / len(east), 1, 25)
        picture = axes.scatter(east, north, size, panel.values, cmap=panel.colours)
        picture.set_clim(panel.limits)
        axes.set_facecolor("0.85")
    if panel.arrows is not None and panel.arrows[ice.covered].any():
        # About ten arrows each way: one column from each square of a lattice.
        squares = np.floor((ice.footprint.points / 1000 - low) / (high - low).max() * 10 + 0.5)
        firsts = np.unique(squares[ice.covered], return_index=True, axis=0)[1]
        some = np.flatnonzero(ice.covered)[firsts]
        axes.quiver(x[some], y[some], *panel.arrows[some].T, color="white", pivot="middle")
    if ice.afloat.any() and not ice.afloat.all():
        axes.tricontour(cells, ice.afloat.astype(float), [0.5], colors="black", linewidths=1)
    figure.colorbar(picture, cax=axes.inset_axes((1.03, 0, 0.04, 1)))
    axes.set_title(panel.title, fontsize=10)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="x, km", ylabel="y, km")
    axes.set_aspect("equal")
