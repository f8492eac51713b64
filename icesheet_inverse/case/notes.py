"""What the user should know of how an ice case's flotation, pressure and priors were taken."""

import numpy as np

from geobayes.case.priors import PriorPlan
from icesheet_inverse.model.body import IceBody


def on_floating_ice(ice: IceBody) -> list[str]:
    if not ice.afloat.any():
        return []
    floating = np.vstack([ice.footprint.points[ice.afloat], ice.grounding_line])
    spans = [
        f"{name} = {values.min():.0f} to {values.max():.0f}"
        for name, values in zip(ice.footprint.names, floating.T, strict=True)
    ]
    notes = [f"Ice floats, and has no drag, within {' and '.join(spans)} m."]
    if shift := float(np.abs(ice.raised).max().round(2)):
        notes.append(f"Its surface is shifted by up to {shift:.3g} m, to flotation.")
    return notes


def on_default_pressure(ice: IceBody) -> str:
    less = ""
    if (sea := ice.sea) and (ice.base < sea.water_level).any():
        less = f", less the pressure of a sea at level {sea.water_level:g}"
    return f"The effective pressure is the weight of the ice{less}."


def on_guessed_beta(plan: PriorPlan) -> str:
    return (
        "prior.beta is chosen from the driving stress and the speeds: its mean runs from "
        f"{plan.mean.min():.3g} to {plan.mean.max():.3g}, and its sd and range are estimated."
    )


def on_guessed_thickness(plan: PriorPlan) -> str:
    factors = np.exp(plan.mean)
    return (
        "prior.thickness is centred on the given thickness as fitted to the radar, by "
        f"factors from {factors.min():.2f} to {factors.max():.2f}."
    )
