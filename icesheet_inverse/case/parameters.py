"""What an ice case is uncertain of, with the priors that it states or leaves to us."""

from __future__ import annotations

import dataclasses

import numpy as np

from geobayes.arrays import Array
from geobayes.case.fields import evaluate
from geobayes.case.places import Places
from geobayes.case.priors import MAX_LOG_SD, PriorPlan, Spread
from geobayes.case.uncertainty import Quantity, Uncertainty
from geobayes.errors import InputError
from icesheet_inverse.case.geometry import rim
from icesheet_inverse.case.radar_prior import RadarPrior
from icesheet_inverse.case.schema import (
    RATE_FACTOR_RANGES,
    RATE_FACTOR_SD,
    IceCase,
    RateFactorPrior,
    ThicknessPrior,
)
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.observation import BETA

# Beta is a logarithm, so a value past this is a drag coefficient given in its place.
MAX_BETA = 40.0
THIN = 1.0  # m
# The shortest range that is estimated for the thickness, in mean thicknesses. Shorter bumps of the
# bed hardly reach the surface, and depth-integrated flow overrates them.
THICKNESS_RANGE = 5


def beta_of(ice: IceBody, on_bed: Places) -> Quantity:
    """Floating ice needs no value of it."""
    assert on_bed.spare is not None
    is_afloat = ice.afloat[ice.footprint.node_columns]
    places = dataclasses.replace(on_bed, spare=on_bed.spare | is_afloat, rim=rim(ice, ~ice.afloat))
    return Quantity(BETA, ice.bed, places, limits=(-MAX_BETA, MAX_BETA), max_sd=MAX_LOG_SD)


def uncertainty_of(
    case: IceCase,
    ice: IceBody,
    on_bed: Places,
    in_ice: Places,
    rate_factor: Array,
    guessed_beta: Array | None,
    radar: RadarPrior | None,
) -> Uncertainty:
    """`guessed_beta` is its prior's mean at each node, if one is needed and the case has none."""
    errors, of_rate, beta = case.model_error, case.prior.rate_factor, beta_of(ice, on_bed)
    within = Quantity("rate_factor", ice.body, in_ice, logarithmic=True, name="rate")
    on_plan = dataclasses.replace(within, mesh=ice.bed, places=on_bed)
    rate = within
    if errors.width and ice.width is None:
        raise InputError(
            "model_error.width: this ice has no width. Give a flowline geometry.width."
        )
    if errors.rate_factor is None and of_rate is None:
        thickness = float(ice.thickness[ice.thickness > 0].mean())
        reach: float | list[float] = [thickness * count for count in RATE_FACTOR_RANGES]
        if case.geometry.outline is not None or (case.flow != "stokes" and ice.bed.dimension == 2):
            rate, reach = on_plan, thickness * RATE_FACTOR_RANGES[0]
        if case.geometry.outline is not None:  # much of the doubt is common to a whole glacier
            reach = max(np.max(reach), float(np.sqrt(ice.bed.measures(ice.bed.cells).sum()) / 2))
        spread = Spread.model_construct(sd=RATE_FACTOR_SD, range=reach)
        errors = errors.model_copy(update={"rate_factor": spread})
    others = [
        rate,
        # An exponent at or below zero has no meaning, so draws must stay well clear of it.
        Quantity("glen_n", ice.body, in_ice, max_sd=case.ice.glen_n / 3),
        Quantity("bed", ice.bed, on_bed, max_sd=ice.thickness.max() / 2),
        Quantity("width", ice.bed, on_bed, logarithmic=True),
    ]

    inferred = []
    if case.prior.beta:
        inferred.append(beta.inferred(case.prior.beta))
    elif guessed_beta is not None:
        spread, mean = Spread.model_construct(sd="estimate", range="estimate"), guessed_beta
        if ice.is_all_afloat:  # then beta plays no part, and the data tell nothing of it
            spread, mean = Spread.model_construct(sd=1.0), np.full(len(mean), mean.mean())
        inferred.append(PriorPlan.of(BETA, "prior.beta", spread, mean, ice.bed, on_bed, MAX_LOG_SD))
    if of_rate:
        quantity = within if isinstance(of_rate.range, list) else on_plan
        inferred.append(_inferred_rate(of_rate, quantity, ice, np.log(rate_factor)))
    if case.prior.thickness:
        inferred.append(_inferred_thickness(case.prior.thickness, ice, on_bed, radar))
    return Uncertainty(inferred, Uncertainty.of(others, None, errors).left_to_error)


def _inferred_thickness(
    prior: ThicknessPrior, ice: IceBody, on_bed: Places, radar: RadarPrior | None
) -> PriorPlan:
    """The parameter is the logarithm of a factor on [geometry]'s thickness."""
    if radar and radar.spread:
        found = dict(zip(("sd", "range"), radar.spread, strict=True))
        prior = prior.model_copy(update={key: found[key] for key in prior.estimated})
    plan = Quantity("thickness", ice.bed, on_bed, logarithmic=True).left_to_error(prior, "prior")
    shortest = THICKNESS_RANGE * float(ice.thickness[ice.covered].mean())
    plan = dataclasses.replace(plan, shortest=shortest)
    if prior.median is None:
        return dataclasses.replace(plan, mean=radar.mean) if radar else plan
    given = ice.thickness[ice.footprint.node_columns]
    median = evaluate(prior.median, "prior.thickness.median", on_bed, low=0)
    # Both fall to nothing at a margin, where their ratio means little.
    ratios = np.maximum(median, THIN) / np.maximum(given, THIN)
    mean = np.log(np.where(given > 0, ratios, np.median(ratios[given > 0]))).round(9)
    plan = PriorPlan.of(plan.name, plan.key, prior, mean, ice.bed, on_bed, MAX_LOG_SD)
    return dataclasses.replace(plan, shortest=shortest)


def _inferred_rate(
    prior: RateFactorPrior, quantity: Quantity, ice: IceBody, log_given: Array
) -> PriorPlan:
    """The parameter is the departure from [ice]'s value, which keeps its course with depth."""
    plan = quantity.left_to_error(prior, "prior")
    if prior.median is None:
        return plan
    if quantity.mesh is ice.bed:
        means = np.where(ice.covered, ice.depth_means @ log_given, np.median(log_given))
        log_given = means[ice.footprint.node_columns]
    mean = (np.log(quantity.values("prior.rate_factor.median", prior.median)) - log_given).round(9)
    return PriorPlan.of(plan.name, plan.key, prior, mean, plan.mesh, quantity.places, MAX_LOG_SD)
