"""The sizes and the reaches of errors and priors, from the evidence of the linearised problem.

Linearised at the MAP, the data less the model at the prior's mean are Gaussian, with covariance

    J C J' + stated model errors + scale^2 noise + discrepancy.

Each unknown in that gets a wide log-normal prior, and is integrated out. Variances then take their
posterior means, which is how their own uncertainty widens the intervals.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import spatial

from geobayes.arrays import Array, Indices
from geobayes.inference.noise_size import SMALLEST_FACTOR
from geobayes.model_error.bins import Bins
from geobayes.model_error.discrepancy import Discrepancy
from geobayes.model_error.evidence import Evidence
from geobayes.model_error.points import Points
from geobayes.model_error.unknowns import Learnt, Noise, Unknowns

# A discrepancy is taken up if it makes the data this many times as likely. Data from a right model
# do that in under one run of so many, whatever the priors below (Markov's inequality).
MIN_BAYES_FACTOR = 10.0

type Values = dict[str, float]


@dataclass(frozen=True)
class BinnedProblem:
    """The problem, in the means of some bins.

    Attributes:
        data: The readings less the linearised model at the prior's mean.
        signal: What the discrepancy grows with.
        scatter: The sum of the squared, whitened residuals within the bins; and their freedom.
        of_errors: The covariance that the stated model errors give the data.
        of_known_priors: Likewise, that from the parameters whose priors are stated.
        of_unknown_priors: By name, that from each of the others: for sd 1, at each of its ranges.
    """

    bins: Bins
    data: Array
    signal: Array
    scatter: tuple[float, float]
    of_errors: Array
    of_known_priors: Array
    of_unknown_priors: Mapping[str, Array]


def learn_hyperparameters(problem: BinnedProblem, unknowns: Unknowns, learnt: Learnt) -> Learnt:
    """`learnt` with all but its outliers found anew."""
    smooth = unknowns.discrepancy and _is_called_for(problem, unknowns)
    model = _Covariance(problem, unknowns, with_discrepancy=smooth)
    values = model.posterior_values
    discrepancy = model.discrepancy(values)
    least = least_scale(unknowns.noise, discrepancy, problem.bins.members)
    return replace(
        learnt,
        scale=max(model.scale(values), least),
        length=values.get("noise length", unknowns.noise.length),
        time=values.get("noise time", unknowns.noise.time),
        discrepancy=discrepancy,
        priors={p.name: model.sd_and_range(p.name, values) for p in unknowns.priors},
    )


def least_scale(noise: Noise, discrepancy: Discrepancy | None, readings: Indices) -> float:
    """The stated noise may turn out to be partly smooth, but it is never made smaller in all."""
    if "sd" in noise.estimated:
        return 0.0
    ratio = discrepancy.size / np.median(noise.sd[readings]) if discrepancy else 0.0
    return float(np.sqrt(max(1 - ratio**2, 0.0)))


def _is_called_for(problem: BinnedProblem, unknowns: Unknowns) -> bool:
    """Whether the data need a discrepancy, and not just a wider prior or a smaller noise."""
    plain, richer = (
        _Covariance(problem, unknowns, with_discrepancy=smooth, is_lenient=True)
        for smooth in (False, True)
    )
    needed = np.log(MIN_BAYES_FACTOR)
    # The modes alone show when the integrals are not worth taking.
    if richer.evidence.mode[1] - plain.evidence.mode[1] < needed:
        return False
    return richer.evidence.samples[2] - plain.evidence.samples[2] > needed and richer.matters()


def spacings(points: Points) -> tuple[float, float]:
    """The usual distance between neighbouring sites, and the usual time between readings."""
    sites = np.unique(points.places, axis=0)
    distance = np.median(spatial.KDTree(sites).query(sites, k=[2])[0]) if len(sites) > 1 else 1.0
    order = np.argsort(points.series, kind="stable")
    gaps = np.diff(points.times[order])[np.diff(points.series[order]) == 0]
    return float(distance), float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


class _Covariance:
    """That of the bins' data, as a function of the unknowns."""

    def __init__(
        self,
        problem: BinnedProblem,
        unknowns: Unknowns,
        *,
        with_discrepancy: bool,
        is_lenient: bool = False,
    ) -> None:
        self._problem, self._noise = problem, unknowns.noise
        self._ranges = {prior.name: prior.ranges for prior in unknowns.priors}
        noise, bins = unknowns.noise, problem.bins
        priors: dict[
            str, tuple[float, float]
        ] = {}  # each one's median, and the sd of its logarithm
        self._priors = priors
        if is_lenient:
            priors["wider prior"] = (0.2, 1.5)
        self._sizes = {"noise", "size", "share"}  # those that are sds
        for prior in unknowns.priors:
            if prior.sd:
                priors[f"sd {prior.name}"] = (prior.sd, 1.0)
                self._sizes.add(f"sd {prior.name}")
            if len(prior.ranges) > 1:
                low, high = prior.ranges[0], prior.ranges[-1]
                priors[f"range {prior.name}"] = (np.sqrt(low * high), np.log(high / low) / 4)
        for name in sorted(noise.estimated - {"sd"}):
            priors[f"noise {name}"] = (getattr(noise, name), 2.0)
        if "sd" in noise.estimated:
            priors["noise"] = (1.0, 2.0)
        elif with_discrepancy:
            priors["noise"] = (1.0, 1.5)
        elif is_lenient:
            priors["spare noise"] = (0.3, 2.5)

        self._times = times = bins.points.times
        self._least_length = self._least_time = 0.0
        if with_discrepancy:
            priors["size"] = (float(np.median(noise.sd[bins.members])), 2.0)
            priors["share"] = (0.03, 1.5)
            priors["odds of smoothness"] = (1.0, 2.0)
            if np.isfinite(bins.points.sources).any():
                priors["odds of reciprocity"] = priors["odds of a whole test"] = (1.0, 2.0)
            spacing, extent = spacings(bins.points)[0], bins.points.extent
            if extent > 0:
                priors["length"] = (np.sqrt(spacing * extent) / 2, 1.5)
            if np.ptp(times) > 0:
                first, last = times[times > 0].min(), times.max()
                priors["time"] = (0.15, 1.3)  # as a share of the whole record
                priors["onset"] = (np.sqrt(first * last), max(np.log(last / first) / 2, 1.0))
            # The means of bins cannot show an error that is shorter than they are.
            members = unknowns.points[bins.members]
            if len(np.unique(members.series)) > len(times):
                self._least_length = spacing / 2
            if len(members) > len(times):
                self._least_time = min(len(np.unique(bins.points.series)) / len(times), 1.0) / 2
        self._medians, self._sds = np.reshape(list(priors.values()), (-1, 2)).T
        self.evidence = Evidence(problem.data, self._at, len(priors), problem.scatter)

    @cached_property
    def posterior_values(self) -> Values:
        """The RMS of each size, and the geometric mean of the others."""
        if not self._priors:
            return {}
        points, weights, _ = self.evidence.samples
        logs = np.log(self._medians) + self._sds * points
        squares = np.log(weights @ np.exp(2 * logs))
        is_size = [name in self._sizes for name in self._priors]
        values = np.exp(np.where(is_size, squares / 2, weights @ logs))
        return dict(zip(self._priors, values.tolist(), strict=True))

    def matters(self) -> bool:
        """Whether its errors would move anything by a third of an sd, even if all were alike."""
        values, problem = self.posterior_values, self._problem
        discrepancy = self.discrepancy(values)
        assert discrepancy is not None
        sizes = discrepancy.sd(problem.bins.points, problem.signal) / problem.bins.sd
        return "sd" in self._noise.estimated or self.scale(values) > 1 or bool(sizes @ sizes > 0.1)

    def scale(self, values: Values) -> float:
        scale = values.get("noise", 1.0) / np.hypot(1.0, values.get("spare noise", 0.0))
        return max(float(scale), SMALLEST_FACTOR**0.5)

    def sd_and_range(self, name: str, values: Values) -> tuple[float, float]:
        ranges = self._ranges[name]
        reach = np.clip(values.get(f"range {name}", ranges[0]), ranges[0], ranges[-1])
        return values.get(f"sd {name}", 1.0), float(reach)

    def discrepancy(self, values: Values) -> Discrepancy | None:
        if "size" not in values:
            return None
        onset = values.get("onset", 1.0)
        odds = [
            values.get(f"odds of {name}", 0.0)
            for name in ("smoothness", "reciprocity", "a whole test")
        ]
        record = float(np.log((self._times.max() + onset) / (self._times.min() + onset))) or 1.0
        return Discrepancy(
            values["size"],
            values["share"],
            values.get("length", 1.0) + self._least_length,
            (values.get("time", 1.0) + self._least_time) * record,
            onset,
            *(each / (1 + each) for each in odds),
        )

    def _at(self, z: Array) -> tuple[Array, float]:
        problem, bins, noise = self._problem, self._problem.bins, self._noise
        values = dict(zip(self._priors, self._medians * np.exp(self._sds * z), strict=True))
        matrix = (
            problem.of_errors + (1 + values.get("wider prior", 0.0) ** 2) * problem.of_known_priors
        )
        for name, by_range in problem.of_unknown_priors.items():
            size, reach = self.sd_and_range(name, values)
            place = np.interp(np.log(reach), np.log(self._ranges[name]), np.arange(len(by_range)))
            shares = np.maximum(1 - np.abs(np.arange(len(by_range)) - place), 0.0)
            matrix += np.tensordot(size**2 * shares[shares > 0], by_range[shares > 0], 1)
        sd = self.scale(values) * bins.sd
        length, time = (
            values.get("noise length", noise.length),
            values.get("noise time", noise.time),
        )
        matrix += sd[:, None] * bins.points.noise_correlation(length, time) * sd
        if discrepancy := self.discrepancy(values):
            sd = discrepancy.sd(bins.points, problem.signal)
            matrix += sd[:, None] * discrepancy.correlation(bins.points, bins.points) * sd
        return matrix, self.scale(values) ** 2
