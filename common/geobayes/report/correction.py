"""What the verdict says of a cheap model's correction by its reference."""

import numpy as np

from geobayes.model_error.points import rms
from geobayes.report.estimate import Estimate
from geobayes.report.output import RunOutput

# Shares of the noise and of the correction. A miss that is over both leaves it in doubt.
MAX_MISS_IN_SDS, MAX_MISSED_SHARE = 1.0, 0.25


def add_correction(output: RunOutput, estimate: Estimate) -> None:
    errors, law = estimate.errors, estimate.law
    if not (errors.reference and (correction := errors.correction)):
        return
    name, main = errors.reference.name, np.flatnonzero(errors.main)
    sd = np.hypot(errors.noise_sd, errors.discrepancy_sd)[main]
    change, missed = correction.difference[main], correction.missed[main]
    uncorrected = law.layout.join(correction.layout.split(correction.uncorrected))
    moves = law.layout.gather((law.mean - uncorrected) / law.sd())
    entry = output.summary["correction"] = {
        "solves": correction.solves,
        "share_of_signal": rms(change) / (errors.observed_signal or 1.0),
        "in_noise_sds": rms(change / sd),
        "moved_in_posterior_sds": rms(moves),
        "left_in_noise_sds": rms(missed / sd),
    }
    sentence = (
        f"{name} was solved {correction.solves} time(s). It changes the model at the readings by "
        f"{entry['share_of_signal']:.1%} of their signal, or {entry['in_noise_sds']:.2g} sds of "
        f"their error, RMS. Since the first solve, the estimate has moved by {rms(moves):.2g} "
        "of its sds."
    )
    if entry["left_in_noise_sds"] < max(MAX_MISS_IN_SDS, MAX_MISSED_SHARE * entry["in_noise_sds"]):
        output.say("good", sentence)
    else:
        output.say(
            "bad",
            f"{sentence} The correction has not settled: it last missed by "
            f"{entry['left_in_noise_sds']:.2g} sds. Infer with {name} itself.",
        )
