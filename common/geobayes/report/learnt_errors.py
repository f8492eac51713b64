"""What the verdict says of the errors and the priors that were learnt."""

import numpy as np

from geobayes.arrays import Mask
from geobayes.case.readings import Readings
from geobayes.inference.checks import Check
from geobayes.model_error.discrepancy import Discrepancy
from geobayes.model_error.errors import Errors
from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate
from geobayes.report.output import RunOutput

# A learnt error that makes up more of the signal than this has taken the model's place.
MAX_SWALLOWED = 0.5
MAX_OUTLIER_SHARE = 0.1
NAMED_OUTLIERS = 10


def swallowed(estimate: Estimate) -> Check:
    """What only a learnt error explains of the readings, over their signal."""
    errors, fitted = estimate.errors, estimate.result.fitted
    smooth = errors.expected(errors.discrepancy[0], fitted)
    if errors.budget.fields:
        smooth += errors.expected_of_fields(fitted)
    if (errors.learnt.length or errors.learnt.time) and errors.unknowns.noise.estimated:
        smooth += errors.budget.measurement.covariance(errors.weighted(fitted)[None])[0]
    further = np.nan_to_num(errors.stated_sigma) * np.sqrt(max(errors.learnt.scale**2 - 1, 0.0))
    share = rms(np.hypot(smooth, further)[errors.main]) / (errors.observed_signal or 1.0)
    if errors.learnt.discrepancy_apart:
        apart = errors.used & errors.is_apart
        further = errors.stated_sigma * np.sqrt(max(errors.learnt.scale_apart**2 - 1, 0.0))
        signal = rms(errors.problem.data[apart]) or 1.0
        share = max(share, rms(np.hypot(smooth, further)[apart]) / signal)
    return Check(share, share < MAX_SWALLOWED)


def add_learnt_errors(output: RunOutput, errors: Errors, readings: Readings, causes: str) -> None:
    """`causes` lists what a model of this kind may lack."""
    _add_hyperparameters(output, errors)
    output.summary["discrepancy"] = 0.0 if errors.unknowns.discrepancy else None
    if errors.learnt.discrepancy:
        _add_discrepancy(output, errors, errors.learnt.discrepancy, causes)
    elif errors.unknowns.discrepancy and not errors.learnt.discrepancy_apart:
        output.say("good", "The residuals call for no error beyond the stated ones.")
    _add_apart(output, errors, " and ".join(np.unique(readings.quantity[errors.is_apart])))
    add_outliers(output, errors.learnt.outliers, readings)


def _add_apart(output: RunOutput, errors: Errors, names: str) -> None:
    """Of the readings in a second unit, whose quantities are `names`."""
    factor = errors.learnt.scale_apart
    if found := errors.learnt.discrepancy_apart:
        smooth = rms(errors.discrepancy_sd_apart / errors.stated_sigma[errors.is_apart])
        size = float(np.sqrt(smooth**2 + max(factor**2 - 1, 0)))
        output.summary["hyperparameters"].setdefault(names, {}).update(
            discrepancy=size, sd=found.size, share_of_signal=found.share, noise_factor=factor
        )
        output.say(
            "note",
            f"The readings of {names} depart from the model by more than their stated noise, so a "
            f"further error was learnt for them: {size:.3g} times that noise, RMS. The intervals "
            "include it. Check their sign, their unit and their sds.",
        )
    elif factor > 1.2:
        output.summary["hyperparameters"].setdefault(names, {})["noise_factor"] = factor
        output.say(
            "note",
            f"The readings of {names} scatter {factor:.2g} times as much as stated, as detail "
            "within a cell makes them. The intervals include that.",
        )


def _add_hyperparameters(output: RunOutput, errors: Errors) -> None:
    learnt, estimated = errors.learnt, errors.unknowns.noise.estimated
    of_noise = {
        "sd": ("sigma", float(errors.noise_sd[errors.is_apart.argmin()])),
        "length": ("correlation_length", learnt.length),
        "time": ("correlation_time", learnt.time),
    }
    found = {"observations": dict(of_noise[name] for name in of_noise if name in estimated)}
    found |= output.summary.get("hyperparameters", {})  # those that the application has found
    output.summary |= found["observations"]
    for prior in errors.unknowns.priors:
        sd, reach = learnt.priors[prior.name]
        found[prior.key] = {"sd": sd} if prior.sd else {}
        if len(prior.ranges) > 1:
            found[prior.key]["range"] = reach
    output.summary["hyperparameters"] = {name: entry for name, entry in found.items() if entry}
    for name, entry in output.summary["hyperparameters"].items():
        whose = "" if name == "observations" else f"prior.{name}."
        figures = " and ".join(f"{whose}{key} as {value:.3g}" for key, value in entry.items())
        output.say("note", f"The data give {figures}.")


def _add_discrepancy(output: RunOutput, errors: Errors, found: Discrepancy, causes: str) -> None:
    used, is_stated = errors.main, "sd" not in errors.unknowns.noise.estimated
    points, factor = errors.unknowns.points[: len(used)], errors.learnt.scale if is_stated else 1.0
    unit = errors.stated_sigma[used] if is_stated else 0.01 * errors.observed_signal
    smooth = errors.discrepancy_sd[: len(used)][used] / unit
    size = output.summary["discrepancy"] = float(np.sqrt(rms(smooth) ** 2 + max(factor**2 - 1, 0)))
    details = {"sd": found.size, "share_of_signal": found.share, "noise_factor": factor}
    if found.shift:
        details |= {"shift": found.shift, "independent_share": found.rough}
    reaches = []
    if points.extent > 0:
        details["length"] = found.length
        reaches.append(f"{float(f'{found.length:.2g}'):g} m")
    if np.ptp(points.times) > 0:
        middle = float(np.median(points.times))
        details["time"] = found.log_time * (middle + found.onset)
        reaches.append(f"{details['time']:.2g} d (at time {middle:.2g})")
    output.summary["learnt_error"] = details
    sentences = [
        "The stated errors do not explain the residuals, so a further one was learnt:",
        f"{size:.3g} {'times the stated noise' if is_stated else '% of the signal'}, RMS.",
        f"Its smooth part has an sd of {found.size:.3g}, and of {found.share:.1%} of the signal.",
        *[f"It also allows for features that are {found.shift:.3g} m out of place."]
        * (found.shift > 0),
        *[f"It reaches over {' and '.join(reaches)}."] * bool(reaches),
        *[f"The independent noise is {factor:.2g} times as large as stated."] * (factor > 1.2),
        f"The intervals include it. It may come from {causes}.",
    ]
    output.say("note", " ".join(sentences))


def add_outliers(output: RunOutput, outliers: Mask, readings: Readings) -> None:
    places = [readings.table.where(row) for row in np.unique(readings.rows[outliers])]
    output.summary["outliers"] = places
    if places:
        count = int(outliers.sum())
        more = f"; and {len(places) - NAMED_OUTLIERS} more" * (len(places) > NAMED_OUTLIERS)
        named = "; ".join(places[:NAMED_OUTLIERS]) + more
        sentence = f"{count} reading(s) are gross outliers, and were set aside: {named}."
        if count > max(MAX_OUTLIER_SHARE * len(outliers), 2):
            output.say("bad", f"{sentence} So many are no accident: check their units and places.")
        else:
            output.say("note", sentence)
