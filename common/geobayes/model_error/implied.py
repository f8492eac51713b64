"""What the data imply of the quantities that are uncertain but not inferred."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from geobayes.arrays import Array
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian, Independent, factors_of
from geobayes.inference.laplace import laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.parallel.streams import Stream
from geobayes.partial_models import PartialModel
from geobayes.posterior import Posterior

DRAWS = 320  # they give an sd to 4 %


@dataclass(frozen=True)
class JointLaw:
    """The posterior of all parameters, whether they were inferred or left to model error.

    Attributes:
        prior: Of them all.
        mean: This rank's share of it.
        shape: A law with its covariance.
        stream: For draws.
        fitted: The data at the mean, if any parameter is left to model error.
    """

    prior: Gaussian
    mean: Array
    shape: Gaussian | Ensemble
    stream: Stream
    fitted: Array | None = None

    @property
    def layout(self) -> Layout:
        return self.prior.layout

    def spread(self, *changes: Callable[[Array], Array]) -> list[Array]:
        """The sd of each of some linear functions of the parameters."""
        squares: list[Array | float] = [0.0] * len(changes)
        for members in np.arange(DRAWS).reshape(-1, 32).tolist():
            block = self.shape.deviations(self.stream, members)
            for number, change in enumerate(changes):
                squares[number] += (change(block) ** 2).sum(axis=0)
        return [np.sqrt(total / DRAWS) for total in squares]


def conditioned(
    joint: Posterior,
    law: Gaussian | Ensemble,
    groups: Groups,
    stream: Stream,
    start: Array | None = None,
) -> JointLaw:
    """Adds to the `law` of the inferred parameters m that of the others, a, given the data.

    `joint` is the problem of both, and `start` a first guess of them. The mean of a is its MAP at
    the mean of m. The covariance is that of the joint problem, linearised there, and widened if
    `law` is wider in m.
    """
    layout, factors = joint.prior.layout, factors_of(joint.prior)
    prior = Independent(*(f for name, f in factors.items() if name not in law.layout.columns))
    point = layout.join(
        layout.split(joint.prior.mean if start is None else start) | law.layout.split(law.mean)
    )
    of_others = PartialModel(joint.model, len(joint.data), prior.layout, point)
    problem = replace(joint, model=of_others, prior=prior)
    fit = laplace(problem, groups, start=of_others.own(point), tolerance=0.1, max_iterations=25)
    mean = of_others.whole(fit.law.mean)
    shape = laplace(joint, groups, start=mean, max_iterations=0).law
    ratios = law.variance() / law.layout.join(layout.split(shape.variance()))
    widening = max(np.exp(law.layout.gather(np.log(ratios)).mean()), 1.0)
    return JointLaw(joint.prior, mean, shape.scaled(groups.agree(widening)), stream, fit.fitted)
