"""The errors of readings in a second unit, such as a river's flows among heads.

They share no size with the main readings' errors, so they are learnt after those, and in the same
way: from how far they lie from what the main readings predict for them.
"""

from dataclasses import replace

import numpy as np

from geobayes.arrays import Array
from geobayes.inference.error_budget import ErrorBudget
from geobayes.model_error.bins import Bins
from geobayes.model_error.errors import Errors
from geobayes.model_error.hyperparameters import BinnedProblem, learn_hyperparameters
from geobayes.model_error.unknowns import Learnt, Noise, Unknowns


def learn_apart(errors: Errors, anomaly: Array, responses: Array) -> Learnt:
    """What has been learnt, with the noise's factor and the discrepancy of those that are apart.

    Args:
        errors: With those of the main readings learnt.
        anomaly: The readings less the linearised model at the prior's mean.
        responses: Rows R such that R' R is the covariance that the prior gives the readings.
    """
    count, learnt = len(anomaly), replace(errors.learnt, scale_apart=1.0, discrepancy_apart=None)
    (chosen,) = np.nonzero(errors.used & errors.is_apart)
    if len(chosen) == 0:
        return learnt
    blind = replace(errors, learnt=learnt, left_out=errors.left_out | errors.is_apart)
    shared = np.vstack([errors.stated.patterns, blind.unstated.patterns])[:, :count]
    given_main = ErrorBudget(
        blind.unstated.measurement, np.zeros(count), np.vstack([responses, shared])
    )
    surprise = anomaly - given_main.expected(anomaly)

    points, sd = errors.unknowns.points[:count], errors.unknowns.noise.sd[:count]
    inflated = np.sqrt(errors.noise_inflation) * sd
    bins = Bins.of(points, inflated, chosen, is_white=True)
    within = bins.within(surprise) / inflated[bins.members]
    still_open = given_main.unexplained @ bins.mean.T
    problem = BinnedProblem(
        bins,
        bins.mean @ surprise,
        bins.mean @ errors.signal[:count],
        scatter=(float(within @ within), len(chosen) - len(bins.sd)),
        of_errors=np.zeros((len(bins.sd), len(bins.sd))),
        of_known_priors=still_open.T @ still_open,
        of_unknown_priors={},
    )
    found = learn_hyperparameters(problem, Unknowns(points, Noise(sd), discrepancy=True), learnt)
    return replace(learnt, scale_apart=found.scale, discrepancy_apart=found.discrepancy)
