"""What to do about a failed check: its likeliest cause, and keys that this case accepts."""

from dataclasses import dataclass

import numpy as np

from geobayes.errors import SolveError
from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate

_FINDINGS = {
    "residual_size": "The fit is worse than the noise allows: residuals are {:.3g} times their sd.",
    "residual_correlation": (
        "Neighbouring residuals are alike (correlation {:.2g}), so the readings say less than was "
        "assumed."
    ),
    "prior_conflict": (
        "The data pull the estimate farther from the prior than it allows ({:.2g} sds, RMS)."
    ),
    "swallowed_signal": (
        "A learnt error, and not the model, explains {:.0%} of the signal. So the model does not "
        "describe this site."
    ),
    "second_unit": "Readings in the second unit fit badly: residuals are {:.3g} times their sd.",
    "collapse": "The ensemble is too small for these data: it needed an inflation of {:.2g}.",
    "several_minima": "The cost has another minimum that fits as well, {:.3g} sds from this one.",
}


@dataclass(frozen=True)
class Suspects:
    """What an application knows of how its cases go wrong."""

    of_error: str  # what the model may lack, as a list in a sentence
    of_sign: str  # what to check if the model moves against the data, as a sentence


def complaints(failed: dict[str, float], estimate: Estimate, suspects: Suspects) -> list[str]:
    """A finding and its advice, for each check that has failed with this value."""
    if failed and _opposes_the_data(estimate):
        cause = f"The model moves one way, and the readings the other. {suspects.of_sign}"
        findings = [_FINDINGS[name].format(value) for name, value in failed.items()]
        return [f"{findings[0]} {cause}", *findings[1:]]
    return [
        f"{_FINDINGS[name].format(value)} {_advice(name, estimate, suspects)}"
        for name, value in failed.items()
    ]


def _advice(check: str, estimate: Estimate, suspects: Suspects) -> str:
    errors, layout = estimate.errors, estimate.posterior.prior.layout
    unknowns, points = errors.unknowns, errors.unknowns.points[: len(errors.used)]
    lacks = f"Check the units and the places of the readings, and then for {suspects.of_error}."
    if check == "collapse":
        return "Raise inference.members, or shorten inference.localisation."
    if check == "several_minima":
        return (
            "These intervals cover only one of the two. Narrow the priors to the one that you "
            "believe, or add readings that tell them apart."
        )
    if check == "swallowed_signal":
        return lacks
    if check == "second_unit":
        return "Check the sign, the unit and the sds of the flows or the thicknesses."
    # Where no discrepancy is learnt from poor residuals, a wider prior has explained them.
    if check == "prior_conflict" or unknowns.discrepancy:
        has_field = any(part.coordinates is not None for part in layout.parts)
        estimated = ', or set its sd and range to "estimate"' * (has_field and not unknowns.priors)
        own = f"Check the prior's centre and the units. Widen its sd{estimated}."
        members = "Raise inference.members. " * (estimate.is_ensemble and check != "prior_conflict")
        return f"{members}{own} Or look for {suspects.of_error}."
    if check == "residual_size":
        own = "Check sigma" + ', or set it to "estimate"' * ("sd" not in unknowns.noise.estimated)
    else:
        key = "correlation_time" if np.ptp(points.times) > 0 else "correlation_length"
        own = f'Set observations.{key}, to a value or to "estimate"'
    return f"{own}. Or set model_error.discrepancy = true, so that the unexplained error is learnt."


def _opposes_the_data(estimate: Estimate) -> bool:
    """Whether the signal at the prior's mean is, on the whole, the opposite of the readings'."""
    posterior, used = estimate.posterior, estimate.errors.main
    points = estimate.errors.unknowns.points[: len(used)][used]
    try:
        values = estimate.groups.attempt(lambda: posterior.model.predict(posterior.prior.mean))
    except SolveError:
        return False
    ours, theirs = points.signal(values[used]), points.signal(posterior.data[used])
    return bool(np.mean(ours * theirs) < -0.5 * rms(ours) * rms(theirs))
