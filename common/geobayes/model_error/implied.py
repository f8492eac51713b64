"""What the data imply of the quantities that are uncertain but not inferred."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian, Independent, factors_of
from geobayes.inference.approximation_error import ModelPair
from geobayes.inference.laplace import laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.parallel.streams import Stream
from geobayes.partial_models import PartialModel, resized
from geobayes.posterior import Posterior

DRAWS = 320  # they give an sd to 4 %


@dataclass(frozen=True)
class JointLaw:
    """The posterior of all parameters, whether they were inferred or left to model error."""

    layout: Layout
    mean: Array
    deviations: Callable[[Stream, Sequence[int]], Array]
    stream: Stream
    fitted: Array | None = None  # the data at its mean, if any parameter is left to model error

    def spread(self, *changes: Callable[[Array], Array]) -> list[Array]:
        """The sd of the parameters; and then that of each of some linear functions of them."""
        squares: list[Array | float] = [0.0] * (1 + len(changes))
        for members in np.arange(DRAWS).reshape(-1, 32).tolist():
            block = self.deviations(self.stream, members)
            for number, moved in enumerate([block, *(change(block) for change in changes)]):
                squares[number] += (moved**2).sum(axis=0)
        return [np.sqrt(total / DRAWS) for total in squares]


def conditioned(
    pair: ModelPair,
    noise: Gaussian,
    data: Array,
    law: Gaussian | Ensemble,
    groups: Groups,
    stream: Stream,
    start: Array | None = None,
) -> JointLaw:
    """Adds to the `law` of the inferred parameters m that of the others, a, given m and the data.

    The mean of a is its MAP at the mean of m. Around that the model is linearised, so a draw of m
    moves a by what keeps the fit. `noise` leaves out the error from a, and `start` is a first guess
    of all the parameters.
    """
    joint = pair.joint_prior
    others = [f for name, f in factors_of(joint).items() if name not in law.layout.columns]
    if not others:
        return JointLaw(law.layout, law.mean, law.deviations, stream)
    prior = Independent(*others)
    point = pair.with_inferred(joint.mean if start is None else start, law.mean)
    of_others = PartialModel(pair.accurate, len(data), prior.layout, point)
    problem = Posterior(of_others, prior, noise, data)
    fit = laplace(problem, groups, start=of_others.own(point), tolerance=0.1, max_iterations=25)
    given = fit.law
    mean = of_others.whole(given.mean)
    inner = groups.attempt(lambda: pair.accurate.linearize(mean))
    pull = of_others.chained(inner).vjp

    def deviations(stream: Stream, members: Sequence[int]) -> Array:
        block = pair.with_inferred(
            np.zeros((len(members), len(mean))), law.deviations(stream, members)
        )
        gradient = pull(noise.precision(resized(inner.jvp(block), len(data))))
        return of_others.whole(
            given.deviations(stream.child("others"), members) - given.covariance(gradient), block
        )

    return JointLaw(joint.layout, mean, deviations, stream, fit.fitted)
