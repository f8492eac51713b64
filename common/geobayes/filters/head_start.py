"""Where an ensemble starts when its prior is too wide for a linear update.

Over a prior of several orders of magnitude, the members' data differ by as many. A regression on
them follows the few largest, and throws the ensemble to where the data no longer feel it. So a
small power b of the likelihood L enters first, linearised at the MAP:

    posterior = (prior L^b) L^(1 - b)

The members are drawn from the first factor, which is Gaussian, and the filter takes the second.
"""

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.inference.laplace import choose_solver, laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

POWERS = (0.01, 0.1, 0.5)  # the values of b that are tried in turn
PROBES = 8  # pairs of points that measure the model's nonlinearity
PROBE_SDS = 1.5  # their distance from the mean
# Nonlinearity is the model's even part over its odd part. For exp(m), these are sds of 1.3 and 0.4.
MAX_NONLINEARITY_OF_PRIOR, MAX_NONLINEARITY_OF_START = 0.75, 0.3
NEGLIGIBLE = 1.0  # an even part of under this many noise sds, RMS, does no harm
# The MAP's misfit must be under this share of the prior's. A chaotic model has minima everywhere.
MAX_MISFIT_SHARE = 0.25


def head_start(posterior: Posterior, groups: Groups, stream: Stream) -> tuple[Gaussian, float]:
    """The law to draw members from, and the power b that it holds. Mostly the prior, and 0."""
    prior = posterior.tempered_prior
    nonlinearity, misfit = _probe(posterior, prior, groups, stream)
    if nonlinearity <= MAX_NONLINEARITY_OF_PRIOR:
        return prior, 0.0
    untempered = Posterior(posterior.model, prior, posterior.tempered_noise, posterior.data)
    try:
        solver = choose_solver(len(posterior.data), prior.layout.size)  # one with eigenpairs
        fit = laplace(untempered, groups, solver=solver, tolerance=1e-2, stream=stream)
    except SolveError:
        return prior, 0.0
    if groups.agree(untempered.misfit(fit.fitted) > MAX_MISFIT_SHARE * misfit):
        return prior, 0.0
    assert isinstance(fit.law, LowRankUpdate)
    for power in POWERS:
        law = fit.law.partway(power)
        if (
            power == POWERS[-1]
            or _probe(posterior, law, groups, stream)[0] <= MAX_NONLINEARITY_OF_START
        ):
            break
    return law, power


def _probe(
    posterior: Posterior, law: Gaussian, groups: Groups, stream: Stream
) -> tuple[float, float]:
    """The nonlinearity and the mean misfit, from pairs of points on either side of the mean."""
    layout, noise, sd = law.layout, posterior.tempered_noise, law.sd()

    def predict(point: Array) -> Array:
        try:
            data = posterior.model.predict(point)
        except SolveError:
            data = np.full(len(posterior.data), np.nan)
        return np.where(np.abs(data) < 1e100, data, np.nan)

    def pair(numbers: range) -> Array:
        (step,) = law.deviations(stream, numbers)
        for part in layout.parts:  # so that a single value is never probed near its mean
            own = layout.columns[part.name]
            in_sds = step[own] / sd[own]
            step[own] *= PROBE_SDS / np.sqrt(layout.dot(in_sds, in_sds) / part.size)
        above, below = predict(law.mean + step), predict(law.mean - step)
        even, odd = (above + below) / 2 - centre, (above - below) / 2
        rows = np.array([even, odd, posterior.residual(above), posterior.residual(below)])
        if np.isnan(rows).any():
            return np.full((1, len(rows)), np.nan)
        return (rows * noise.precision(rows)).sum(axis=1)[None]

    centre = predict(law.mean)
    squares = groups.deal(PROBES, pair, batch=1)
    solved = squares[~np.isnan(squares[:, 0])]
    if len(solved) <= PROBES / 2:
        return np.inf, np.inf
    # The largest pairs rule these means, as the largest members rule a regression.
    even, odd, *misfits = solved.mean(axis=0)
    is_harmless = even <= NEGLIGIBLE**2 * len(centre)
    return 0.0 if is_harmless else float(np.sqrt(even / max(odd, 1e-100))), float(np.mean(misfits))
