"""What the verdict says of the errors and the priors that were learnt."""

import numpy as np

from geobayes.case.readings import Readings
from geobayes.inference.checks import Check
from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate
from geobayes.report.output import RunOutput

# A smooth error that makes up more of the signal than this has taken the model's place.
MAX_SWALLOWED = 0.5
MAX_OUTLIER_SHARE = 0.1
NAMED_OUTLIERS = 10


def swallowed(estimate: Estimate) -> Check:
    """The smooth part of the readings that only a learnt error explains, over their signal."""
    errors, posterior = estimate.errors, estimate.posterior
    used, count, learnt = errors.used, len(posterior.data), errors.learnt
    weighted = posterior.noise.precision(-posterior.residual(estimate.result.fitted)[None])
    patterns = errors.discrepancy[0][:, :count]
    smooth = weighted @ patterns.T @ patterns
    if (learnt.length or learnt.time) and errors.unknowns.noise.estimated:
        smooth += errors.budget.measurement.covariance(weighted)
    share = rms(smooth[0, used]) / (errors.observed_signal or 1.0)
    return Check(share, share < MAX_SWALLOWED)


def add_learnt_errors(
    output: RunOutput, estimate: Estimate, readings: Readings, causes: str
) -> None:
    """`causes` lists what a model of this kind may lack."""
    errors, summary = estimate.errors, output.summary
    learnt, noise, used = errors.learnt, errors.unknowns.noise, errors.used
    found = summary["hyperparameters"] = {}
    if "sd" in noise.estimated:
        summary["sigma"] = float(errors.noise_sd[0])
        output.say("note", f"The data give sigma as {errors.noise_sd[0]:.3g}.")
    for name in sorted(noise.estimated - {"sd"}):
        summary[f"correlation_{name}"] = value = getattr(learnt, name)
        found.setdefault("observations", {})[f"correlation_{name}"] = value
        output.say("note", f"The data give correlation_{name} as {value:.3g}.")
    for prior in errors.unknowns.priors:
        sd, reach = learnt.priors[prior.name]
        entry = found[prior.key] = {}
        if prior.sd:
            entry["sd"] = sd
        if len(prior.ranges) > 1:
            entry["range"] = reach
        figures = " and ".join(f"{key} = {value:.3g}" for key, value in entry.items())
        output.say("note", f"The data give prior.{prior.key} {figures}.")

    summary["discrepancy"] = 0.0 if errors.unknowns.discrepancy else None
    if discrepancy := learnt.discrepancy:
        points, sigma = errors.unknowns.points, errors.stated_sigma[used]
        smooth = discrepancy.sd(points, errors.signal)[: len(used)][used]
        white = np.nan_to_num(sigma) * np.sqrt(max(learnt.scale**2 - 1, 0.0))
        unit = np.where(np.isfinite(sigma), sigma, 0.01 * errors.observed_signal)
        summary["discrepancy"] = size = rms(np.hypot(smooth, white) / unit)
        details = {"sd": discrepancy.size, "share_of_signal": discrepancy.share}
        details["noise_factor"] = 1.0 if "sd" in noise.estimated else learnt.scale
        reaches, read = [], points[: len(used)]
        if read.extent > 0:
            details["length"] = discrepancy.length
            reaches.append(f"{discrepancy.length:.2g} m")
        if np.ptp(read.times) > 0:
            middle = float(np.median(read.times))
            details["time"] = discrepancy.log_time * (middle + discrepancy.onset)
            reaches.append(f"{details['time']:.2g} d at time {middle:.2g}")
        summary["learnt_error"] = details
        output.say(
            "note",
            f"The stated errors do not explain the residuals, so a further one was learnt: {size:.2g} "
            f"{'% of the signal' if 'sd' in noise.estimated else 'times the stated noise'}, RMS. Its "
            f"smooth part has an sd of {discrepancy.size:.2g} and {100 * discrepancy.share:.2g} % of "
            f"the signal{' and reaches over ' * bool(reaches)}{' and '.join(reaches)}. "
            + f"The noise is {learnt.scale:.2g} times as large as stated. "
            * (details["noise_factor"] > 1.2)
            + f"The intervals include it. It may come from {causes}.",
        )
    elif errors.unknowns.discrepancy:
        output.say("good", "The stated errors explain the residuals, so no further one was learnt.")

    rows = np.unique(readings.rows[learnt.outliers])
    places = [readings.table.where(row) for row in rows]
    summary["outliers"] = places
    if places:
        are_many = learnt.outliers.sum() > max(MAX_OUTLIER_SHARE * len(used), 2)
        more = f", and {len(places) - NAMED_OUTLIERS} more" * (len(places) > NAMED_OUTLIERS)
        output.say(
            "bad" if are_many else "note",
            f"{learnt.outliers.sum()} reading(s) are gross outliers, and were set aside: "
            f"{'; '.join(places[:NAMED_OUTLIERS])}{more}."
            + " So many are no accident: check their units, places and times."
            * int(are_many),
        )
