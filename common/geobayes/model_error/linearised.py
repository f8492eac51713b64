"""The error from quantities a that are uncertain but not inferred, with no samples.

While the errors are learnt, a is fitted along with the inferred parameters. It is then held there,
and the error J_a (a - the values that are held) joins the noise.

A plain MAP of a would be biased. It goes wherever the data are fitted most cheaply, such as to soft
ice, and ignores that the posterior is thin there. The weight of a value of a is in fact

    exp(-cost) / sqrt(det H)

by Laplace's method. So ln sqrt(det H) joins the cost, by its slope along the mean of each
quantity. A slope in the cost is the same as a shift of the prior's mean. The same mends a
quantity that is inferred, if the data hardly tell it from another.
"""

from collections.abc import Callable

import numpy as np

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.inference.approximation_error import ModelPair, linear_controls, standardised
from geobayes.inference.hessian import BLOCK
from geobayes.inference.laplace import Laplace
from geobayes.inference.optimality import SparseHessian
from geobayes.model import Linearization
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.parallel.streams import Stream
from geobayes.partial_models import resized
from geobayes.posterior import Posterior

MAX_COMBINATIONS = 500  # of the data, by which the error is found, at two solves each
LATE_COMBINATIONS = 50  # of the further outputs past the first MAX_COMBINATIONS
MAX_SINGLE_VALUES = 50  # of a; more are taken for a field
STEP = 0.5  # posterior sds to either side, over which a slope is taken
WEAK = 0.01  # an eigenvalue of a direction that adds too little to the determinant
DAMPING = 0.6
MAX_MOVE = 4.0  # of the prior's mean at one time, in its sds


def next_slope(
    posterior: Posterior,
    fit: Laplace,
    name: str,
    slope: float,
    groups: Groups,
) -> tuple[float, float]:
    """From the `slope` that a fit had: a better one, and how far it was off, in posterior sds.

    It is that of ln sqrt(det H) in the mean of one part. The other parameters move with that mean
    as the posterior says, so that the data stay fitted.
    """
    law, layout = fit.law, fit.law.layout
    weights = layout.mean_weights(name)
    (along,) = law.covariance(weights[None])
    sd = groups.agree(float(np.sqrt(abs(layout.dot(weights, along)))))

    def linearized(steps: float) -> Linearization:
        return groups.attempt(lambda: posterior.model.linearize(law.mean + steps * along / sd))

    def sparse_volume(steps: float) -> float:
        system = SparseHessian(posterior, linearized(steps), groups).system
        return system.log_volume / 2 - system.log_stiffness

    if not (fit.hessian or (fit.eigenvalues > WEAK).any()):
        return slope, 0.0
    log_volume = (
        sparse_volume if fit.hessian else _low_rank_volume(posterior, fit, linearized, groups)
    )
    change = (log_volume(STEP) - log_volume(-STEP)) / (2 * STEP * sd) - slope
    prior_sd = np.sqrt(layout.dot(weights, posterior.prior.covariance(weights[None])[0]))
    # A larger slope leads to where the true one is smaller, so a whole change would swing.
    step = np.clip(DAMPING * change, -MAX_MOVE / prior_sd, MAX_MOVE / prior_sd)
    return groups.agree(float(slope + step)), groups.agree(abs(change) * sd)


def _low_rank_volume(
    posterior: Posterior, fit: Laplace, linearized: Callable[[float], Linearization], groups: Groups
) -> Callable[[float], float]:
    """From the steps that `linearized` takes, to ln sqrt(det H) there, up to a constant."""
    assert isinstance(fit.law, LowRankUpdate)
    informed, noise = fit.law.directions[fit.eigenvalues > WEAK], posterior.tempered_noise

    def in_blocks(action: Callable[[Array], Array], rows: Array) -> Array:
        return groups.deal(len(rows), lambda some: action(rows[some]), batch=BLOCK)

    # The sums of the data that tell anything change little, so only those need an adjoint solve.
    patterns = noise.precision(in_blocks(linearized(0.0).jvp, informed))
    patterns = np.linalg.qr((patterns * noise.sd()).T)[0].T / noise.sd()
    of_noise = noise.covariance(patterns) @ patterns.T

    def log_volume(steps: float) -> float:
        rows = in_blocks(linearized(steps).vjp, patterns)
        of_prior = fit.law.layout.inner(rows, posterior.tempered_prior.covariance(rows))
        return float(np.linalg.slogdet(of_noise + of_prior)[1] / 2)

    return log_volume


def tilted(prior: Gaussian, slope: float) -> Gaussian:
    """The prior of one part, times exp(-slope times the part's mean)."""
    weights = prior.layout.mean_weights(prior.layout.parts[0].name)
    return prior.centred_at(prior.mean - slope * prior.covariance(weights[None])[0])


def linearised_error(
    pair: ModelPair, count: int, point: Array, groups: Groups, factors: Array | float = 1.0
) -> tuple[Array, Array]:
    """Its mean and its patterns, with a held as in `point`. The first `count` outputs are data.

    If those are in several units, `factors` make the outputs comparable.
    """
    prior = pair.joint_prior
    inner = groups.attempt(lambda: pair.accurate.linearize(point))
    duals = groups.agree(_scores_of_a(pair, inner, count, factors))
    to_mean = pair.with_inferred(prior.mean, pair.inferred(point)) - point
    changes = np.vstack([to_mean, prior.covariance(duals)])
    rows = groups.deal(len(changes), lambda some: inner.jvp(changes[some]), batch=BLOCK)
    return rows[0], rows[1:]


def _scores_of_a(
    pair: ModelPair, inner: Linearization, count: int, factors: Array | float
) -> Array:
    """As `linear_controls`, for all that the outputs feel of a."""
    layout, inferred, size = pair.joint_prior.layout, pair.simple.layout, len(inner.value)
    of_a = Layout([part for part in layout.parts if part not in inferred.parts], layout.comm)
    if of_a.size <= min(size, MAX_SINGLE_VALUES):  # each has a score, which needs no adjoint solve
        zeros = inferred.split(np.zeros((of_a.size, inferred.local_size)))
        rows = layout.join(zeros | of_a.split(of_a.local(np.eye(of_a.size))))
        return standardised(rows, pair.joint_prior)
    stream = Stream(0).child("combinations")
    if count <= MAX_COMBINATIONS:
        of_data = np.eye(count)
    else:
        of_data = stream.normal(range(MAX_COMBINATIONS), slice(0, count))
    further = np.eye(min(size - count, MAX_COMBINATIONS), size, count)
    if (first := count + MAX_COMBINATIONS) < size:  # a long series must not hide what follows it
        mixed = stream.child("further").normal(range(LATE_COMBINATIONS), slice(0, size - first))
        further = np.vstack([further, np.pad(mixed, [(0, 0), (first, 0)])])
    # Predictions have units of their own, in which they must not swamp the data.
    sizes = np.abs(factors * inner.value)
    largest = sizes[:count].max() or 1.0
    further *= largest / np.maximum(sizes, largest)
    return linear_controls(pair, inner, factors * np.vstack([resized(of_data, size), further]))
