"""Running the method that a case file asks for."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager

from geobayes.app.case import Case
from geobayes.app.study import Estimate, Inversion
from geobayes.filters.gmkf import Assimilation, FilterSettings, gmkf, smoother
from geobayes.inference.approximation_error import approximation_error
from geobayes.inference.laplace import Laplace, laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream


def infer(
    case: Case, inversion: Inversion, groups: Groups, timed: Callable[[str], AbstractContextManager]
) -> Estimate:
    keys, stream = case.inference, Stream(case.seed)
    posterior = dataclasses.replace(
        inversion.posterior,
        prior_weight=keys.prior_weight,
        likelihood_weight=keys.likelihood_weight,
    )
    error = None
    if source := inversion.error_source:
        with timed("model_error"):
            samples = source.keys.samples
            error = approximation_error(
                posterior,
                source.accurate,
                source.joint_prior,
                groups,
                samples=samples,
                stream=stream,
            )
        posterior = dataclasses.replace(posterior, noise=error.noise)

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
    if keys.localisation == "auto":
        return settings
    radius = None if keys.localisation == "none" else keys.localisation
    return dataclasses.replace(settings, localisation=radius)
