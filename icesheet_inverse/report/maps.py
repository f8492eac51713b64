"""The pictures of a report on 3-D ice."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array
from geobayes.report.estimate import Estimate
from geobayes.report.output import Chart, MeshFields
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.sensors import HORIZONTAL
from icesheet_inverse.report.map_panels import Panel, chart

type Fields = Mapping[str, Array]


def charts(
    ice: IceBody,
    flow: MeshFields,
    bed: Fields,
    survey: Survey | None,
    estimate: Estimate | None,
    stated_coefficient: Array | None,
) -> list[Chart]:
    found = []
    is_grounded = not ice.is_all_afloat
    if estimate and is_grounded:
        found.append(_beta(ice, bed, stated_coefficient))
    if estimate and survey:
        found.append(_fit(ice, survey, estimate))
    if "basal_drag" in bed and is_grounded:
        found.append(_drag(ice, bed))
    if "rate_factor" in bed:
        found.append(_rate_factor(ice, bed))
    if "thickness_sd_log" in bed:
        found.append(_thickness(ice, bed))
    vx, vy, vz = (flow.fields[name][ice.vertex_at[:, -1]] for name in ice.velocity_names)
    panels = [
        _speed("speed, m/a", bed["surface_speed"], arrows=np.column_stack([vx, vy])),
        Panel("vz, m/a", vz, "RdBu_r", _about_zero(vz[ice.covered])),
        Panel("thickness, m", ice.thickness, "Blues", shows_cells=True),
    ]
    return [*found, chart(ice, "Flow", "At the surface. Arrows show which way it moves.", panels)]


def _beta(ice: IceBody, bed: Fields, stated_coefficient: Array | None) -> Chart:
    shown = {"beta": bed["beta_mean"]}
    if stated_coefficient is not None and (stated_coefficient > 0).all():
        shown["as in [sliding]"] = np.log(stated_coefficient)
    values = np.array(list(shown.values()))[:, ice.covered & ~ice.afloat]
    panels = [Panel(name, v, limits=(values.min(), values.max())) for name, v in shown.items()]
    panels[1:1] = _doubt("its sd", bed["beta_sd"], bed["beta_prior_sd"])
    caption = (
        "beta is the natural logarithm of the drag coefficient in Pa a/m. Low beta is slippery. "
        "Where the data narrowed nothing, the map shows the prior."
    )
    return chart(ice, "Basal sliding", caption, [replace(p, is_of_bed=True) for p in panels])


def _rate_factor(ice: IceBody, bed: Fields) -> Chart:
    prior_sd = bed.get("rate_factor_prior_sd_log")
    panels = [
        Panel("log10 of the rate factor", np.log10(bed["rate_factor"])),
        *_doubt("sd of its ln", bed["rate_factor_sd_log"], prior_sd),
    ]
    title = "What the data imply" if prior_sd is None else "Rate factor"
    return chart(ice, title, "The mean through the ice, in Pa⁻ⁿ a⁻¹.", panels)


def _thickness(ice: IceBody, bed: Fields) -> Chart:
    change = bed["thickness"] - bed["thickness_given"]
    panels = [
        Panel("thickness, m", bed["thickness"], "Blues"),
        Panel("less the given one, m", change, "RdBu", _about_zero(change[ice.covered])),
        *_doubt("sd of its ln", bed["thickness_sd_log"], bed["thickness_prior_sd_log"]),
    ]
    return chart(ice, "Thickness", "The median. An sd of 0.1 in its ln is about 10 %.", panels)


def _doubt(title: str, sd: Array, prior_sd: Array | None) -> list[Panel]:
    panels = [Panel(title, sd, "magma_r", (0.0, float(sd.max())))]
    if prior_sd is not None:
        narrowing = 100 * (1 - sd / np.maximum(prior_sd, 1e-300))
        panels.append(Panel("narrowed by, %", narrowing, "Greens", (0.0, 100.0)))
    return panels


def _drag(ice: IceBody, bed: Fields) -> Chart:
    stresses = {"basal drag, kPa": bed["basal_drag"], "driving stress, kPa": bed["driving_stress"]}
    top = max(np.quantile(values[ice.covered], 0.98) for values in stresses.values())
    panels = [Panel(title, values, "YlOrRd", (0.0, top)) for title, values in stresses.items()]
    panels[0] = replace(
        panels[0], values=ice.past_grounding_line(bed["basal_drag"]), is_of_bed=True
    )
    moves = bed["surface_speed"] > 1e-6 * bed["surface_speed"].max()
    share = 100 * moves * bed["sliding_speed"] / np.maximum(bed["surface_speed"], 1e-300)
    panels.append(Panel("share of sliding, %", share.clip(0, 100), "cividis", (0.0, 100.0)))
    if "basal_drag_sd" in bed:
        sd = ice.past_grounding_line(bed["basal_drag_sd"])
        panels.append(Panel("sd of the drag, kPa", sd, "magma_r", is_of_bed=True))
    caption = "The share of sliding is the sliding speed over that of the surface."
    return chart(ice, "Basal drag", caption, panels)


def _fit(ice: IceBody, survey: Survey, estimate: Estimate) -> Chart:
    readings, errors = survey.readings, estimate.errors
    fitted, panels = estimate.fit.mean[: len(readings.values)], []
    if np.isin(readings.quantity, HORIZONTAL).any():
        places, observed = survey.speeds(readings.values)
        top = float(np.quantile(observed, 0.995))
        panels = [
            replace(_speed(f"{title} speed, m/a", observed, top=top), values=speeds, places=places)
            for title, speeds in (("observed", observed), ("fitted", survey.speeds(fitted)[1]))
        ]
    residuals = (readings.values - fitted) / errors.own_sd[: len(fitted)]
    panels += [
        Panel(f"residual of {name}, sds", residuals[rows], "RdBu_r", (-3.0, 3.0), places=places)
        for name in np.unique(readings.quantity).tolist()
        for rows in [readings.quantity == name]
        for places in [readings.places[rows]]
    ]
    caption = (
        "The fit includes what the data say of the model's errors. A residual is the reading less "
        "the fit, over the sd of its noise."
    )
    return chart(ice, "Data and fit", caption, panels)


def _speed(
    title: str, values: Array, top: float | None = None, arrows: Array | None = None
) -> Panel:
    """An ice stream moves a thousand times as fast as the ice beside it."""
    top = top or float(values.max())
    is_wide = top > 0 and bool(np.median(values[values > 0]) < top / 20)
    return Panel(title, values, limits=(top / 300 * is_wide, top), is_log=is_wide, arrows=arrows)


def _about_zero(values: Array) -> tuple[float, float]:
    reach = float(np.quantile(np.abs(values), 0.99))
    return -reach, reach
