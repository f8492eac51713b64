"""Noise of unknown size, estimated from the data by maximising the Laplace evidence."""

import functools
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian
from geobayes.inference.error_covariance import add_errors
from geobayes.inference.laplace import laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

PROBES = 32
MAX_ROUNDS = 30
SMALLEST_FACTOR = 1e-6  # on the first guess's variance, so that exact data leave some noise


def estimate_noise(
    posterior: Posterior,
    groups: Groups,
    stream: Stream,
    *,
    errors: Array | None = None,
    start: Array | None = None,
    first_guess: Gaussian | None = None,
) -> Gaussian:
    """The posterior's noise, rescaled. `errors` are samples of model error, to be counted apart.
    If that noise is itself an estimate, `first_guess` is the noise that it began as.

    At the maximum, the noise's share of the squared residual equals the degrees of freedom that the
    fit leaves to it (MacKay's rule).
    """
    factor, count = 1.0, len(posterior.data)
    least = SMALLEST_FACTOR * ((first_guess or posterior.noise).sd() / posterior.noise.sd())[0] ** 2
    for _ in range(MAX_ROUNDS):
        noise = posterior.noise.scaled(factor)
        trial = replace(
            posterior, noise=noise if errors is None else add_errors(noise, errors).noise
        )
        law = laplace(trial, groups, start=start, tolerance=1e-2).gaussian
        start = law.mean
        linearization = groups.attempt(functools.partial(posterior.model.linearize, start))

        probes = noise.deviations(stream.child("noise size"), range(PROBES))
        probes *= np.sqrt(count / (probes * noise.precision(probes)).sum(axis=1))[:, None]
        weighted = trial.tempered_noise.precision(probes)
        pulled = linearization.vjp(weighted)
        fitted = law.layout.dot(pulled.ravel(), law.covariance(pulled).ravel())
        freedom = max(((probes * weighted).sum() - fitted) / PROBES, 1e-3)
        pull = trial.tempered_noise.precision(trial.residual(linearization.value)[None])
        change, freedom = groups.agree(
            (float((pull * noise.covariance(pull)).sum()) / freedom, freedom)
        )
        previous = factor
        factor = max(factor * float(np.clip(change, 1e-2, 1e2)), least)
        if abs(factor / previous - 1) < 0.01:
            break
    # The estimate is itself uncertain, which gives Student's t: match its variance.
    return posterior.noise.scaled(factor * max(freedom, 3) / (max(freedom, 3) - 2))
