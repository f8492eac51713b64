"""Running the method that a case file asks for."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from geobayes.app.case import Case, LCurve
from geobayes.app.study import Estimate, Inversion
from geobayes.filters.gmkf import Assimilation, FilterSettings, gmkf, smoother
from geobayes.inference.approximation_error import ApproximationError, approximation_error
from geobayes.inference.laplace import Laplace, laplace
from geobayes.inference.tempering import Sweep, temper
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

type Timer = Callable[[str], AbstractContextManager]


def state_posterior(
    case: Case, inversion: Inversion, groups: Groups, timed: Timer
) -> tuple[Posterior, ApproximationError | None]:
    """With the case's weights, and with its model error in the noise."""
    keys = case.inference
    posterior = dataclasses.replace(
        inversion.posterior,
        prior_weight=keys.prior_weight,
        likelihood_weight=keys.likelihood_weight,
    )
    if (source := inversion.error_source) is None:
        return posterior, None
    with timed("model_error"):
        samples, stream = source.keys.samples, Stream(case.seed)
        error = approximation_error(
            posterior, source.accurate, source.joint_prior, groups, samples=samples, stream=stream
        )
    return dataclasses.replace(posterior, noise=error.noise), error


def sweep(case: Case, inversion: Inversion, groups: Groups, timed: Timer) -> Sweep:
    posterior, _ = state_posterior(case, inversion, groups, timed)
    keys, options = case.lcurve or LCurve(), case.inference
    alphas = np.geomspace(keys.smallest, keys.largest, keys.count).tolist()
    return temper(
        posterior, alphas, groups, solver=options.solver, max_iterations=options.max_iterations
    )


def infer(case: Case, inversion: Inversion, groups: Groups, timed: Timer) -> Estimate:
    keys, stream = case.inference, Stream(case.seed)
    posterior, error = state_posterior(case, inversion, groups, timed)
    result: Laplace | Assimilation
    if keys.method == "laplace":
        limit = keys.max_iterations
        result = laplace(posterior, groups, solver=keys.solver, max_iterations=limit, stream=stream)
    else:
        method = gmkf if keys.method == "gmkf" else smoother
        result = method(posterior, groups, _filter_settings(case, inversion), stream=stream)
    return Estimate(posterior, inversion.posterior.noise, error, result, groups, stream)


def _filter_settings(case: Case, inversion: Inversion) -> FilterSettings:
    keys, defaults = case.inference, inversion.filter_settings
    given = {
        name: getattr(keys, name) for name in ("members", "form", "windows", "steps", "inflation")
    }
    settings = dataclasses.replace(defaults, **{k: v for k, v in given.items() if v is not None})
    if keys.method in ("ce", "cev"):
        settings = dataclasses.replace(settings, form=keys.method)
    if keys.localisation == "auto":
        return settings
    radius = None if keys.localisation == "none" else keys.localisation
    return dataclasses.replace(settings, localisation=radius)
