"""Which verbs an ice case is complete for."""

import numpy as np

from geobayes.arrays import Array
from geobayes.cli.application import Purpose
from geobayes.errors import InputError
from icesheet_inverse.case.schema import IceCase
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.sensors import HORIZONTAL


def verbs_of(
    case: IceCase,
    purpose: Purpose,
    ice: IceBody,
    survey: Survey | None,
    drag_coefficient: Array | None,
) -> list[Purpose]:
    """Refuses a case that lacks what its purpose needs."""
    is_frozen, is_afloat = case.sliding.law == "none", ice.is_all_afloat
    verbs: list[Purpose] = [purpose]
    if purpose == "check":
        verbs = [] if drag_coefficient is None else ["forward"]
        has_prior = case.prior.beta or case.prior.rate_factor or case.prior.thickness
        can_invert = survey is not None and len(survey.readings.values) > 0 and not is_frozen
        if not verbs or (
            can_invert and (has_prior or (_can_guess(case, survey) and not is_afloat))
        ):
            verbs.append("invert")
    if "forward" in verbs and drag_coefficient is None:
        raise InputError('sliding is missing. Give it beta, drag_coefficient or law = "none".')
    if "invert" not in verbs:
        return verbs
    if is_frozen:
        raise InputError('sliding.law = "none" leaves no sliding to infer. Remove it.')
    if survey is None:
        raise InputError("observations is missing, and an inversion needs it. Add [observations].")
    if is_afloat and not (case.prior.rate_factor or case.prior.thickness):
        raise InputError(
            "all the ice floats, so it has no drag. Check water_level; or add [prior.rate_factor], "
            "to infer that."
        )
    return verbs


def _can_guess(case: IceCase, survey: Survey | None) -> bool:
    """Whether a case with no prior has all else that an inversion needs."""
    assert survey is not None and case.observations is not None
    keys, readings = case.observations, survey.readings
    sigmas = readings.sigmas(keys, readings.rows, readings.quantity)
    has_noise = keys.one_sigma is not None or np.isfinite(sigmas).all()
    return bool(has_noise and np.isin(readings.quantity, HORIZONTAL).any())
