"""The sizes and the reaches of errors and priors, from any number of readings.

Linearised at the MAP, the data less the model at the prior's mean, y, have the covariance
V = J C J' + N. With a = V^-1 y, and V_i the derivative of V by the logarithm of one unknown,

    slope of the log evidence = (a' V_i a - trace V^-1 V_i) / 2
    its curvature            ~= (V_i a)' V^-1 (V_j a) / 2

That is the average-information method (Gilmour, Thompson and Cullis 1995). The trace is the mean of
a' V_i a over made-up data, so a step needs one factor of the optimality system and a few solves.
With so many readings the unknowns are known well, and their most probable values are taken.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.inference.optimality import SparseHessian
from geobayes.model import Linearization
from geobayes.model_error.discrepancy import RANGE_IN_LENGTHS, Discrepancy
from geobayes.model_error.errors import Errors
from geobayes.model_error.hyperparameters import MIN_BAYES_FACTOR, least_scale, spacings
from geobayes.model_error.outliers import find_outliers
from geobayes.model_error.unknowns import Learnt
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream

PROBES = 16  # sets of made-up data. They move an unknown by a quarter of its posterior sd
OUTLIER_PROBES = 64  # these give the sd of each reading's score to 9 %
# In a round; in one that tries a discrepancy; and in one that goes a part of the way.
STEPS, FIRST_STEPS, LATE_STEPS = 3, 6, 2
LONGEST_STEP, DIFFERENCE = 1.0, 0.02  # in the logarithms
FIT_ERROR = 0.1  # relative, of the step to a linear problem's MAP
SMALL_GAIN = 1.0  # of the log evidence
FARTHEST = 6.0  # prior sds


@dataclass(frozen=True)
class _Unknown:
    """Its present value, and its log-normal prior, which is cut off at `limits`."""

    value: float
    median: float
    sd: float
    limits: tuple[float, float] = (1e-300, np.inf)


@dataclass(frozen=True)
class LinearProblem:
    """A problem that is linearised at a point.

    Attributes:
        errors: Its own.
        exact: Its model's Jacobian there. Where a simplified one stands in, that serves for traces.
        residual: The readings, less the model there and the errors' mean.
        departure: The point, less the prior's mean.
    """

    errors: Errors
    exact: Linearization
    residual: Array
    departure: Array
    groups: Groups

    @property
    def linearization(self) -> Linearization:
        return self.exact.simplified or self.exact

    def having(self, learnt: Learnt) -> LinearProblem:
        return replace(self, errors=replace(self.errors, learnt=learnt))

    @cached_property
    def hessian(self) -> SparseHessian:
        return SparseHessian(self.errors.posterior, self.linearization, self.groups)

    def made_up(self, count: int) -> Array:
        """Rows of data with the covariance V."""
        stream, hessian = Stream(0).child("made-up data"), self.hessian
        of_prior = self.linearization.jvp(hessian.prior.deviations(stream, range(count)))
        return of_prior + hessian.noise.deviations(stream.child("noise"), range(count))

    @cached_property
    def fit(self) -> tuple[Array, Array, float]:
        """V^-1 y, J' V^-1 y and y' V^-1 y, from the residual and the departure of the MAP."""
        hessian, exact = self.hessian, self.exact
        noise, prior = hessian.noise, hessian.prior
        force = exact.vjp(noise.precision(self.residual[None])) - prior.precision(
            self.departure[None]
        )
        step = hessian.of(exact).solve(force[0], FIT_ERROR, 1.0)
        residual, departure = self.residual - exact.jvp(step[None])[0], self.departure + step
        (weighted,), (pulled,) = noise.precision(residual[None]), prior.precision(departure[None])
        return weighted, pulled, residual @ weighted + prior.layout.dot(departure, pulled)

    @cached_property
    def log_evidence(self) -> float:
        """Up to a constant."""
        return self.shared(-(self.fit[2] + self.hessian.system.log_volume) / 2)

    def shared[T](self, value: T) -> T:
        return self.groups.world.bcast(value)


def outliers_of(problem: LinearProblem) -> Mask:
    errors = problem.errors
    count, unknowns, learnt = len(errors.used), errors.unknowns, errors.learnt
    if learnt.outliers.any():
        problem = problem.having(replace(learnt, outliers=np.zeros(count, bool)))
    hessian = problem.hessian
    weighted = np.vstack([problem.fit[0], hessian.innovations(problem.made_up(OUTLIER_PROBES))])
    rows: dict[int, Array] = {}  # of V^-1

    def scores(set_aside: Mask) -> Array:
        aside = np.flatnonzero(set_aside).tolist()
        for first in range(0, len(new := [n for n in aside if n not in rows]), OUTLIER_PROBES):
            some = new[first : first + OUTLIER_PROBES]
            rows.update(
                zip(
                    some, hessian.innovations(1.0 * np.equal.outer(some, range(count))), strict=True
                )
            )
        inverse = np.reshape([rows[number] for number in aside], (-1, count))
        # What each of those is missed by, when it is predicted from the rest.
        missed = np.linalg.solve(inverse[:, aside], weighted[:, aside].T).T
        rest = weighted - missed @ inverse
        rest[:, aside] = missed
        return problem.shared(np.abs(rest[0]) / np.sqrt(np.mean(rest[1:] ** 2, axis=0) + 1e-300))

    is_known = "sd" not in unknowns.noise.estimated
    return find_outliers(unknowns.points[:count], scores, ~errors.left_out, sd_is_known=is_known)


def score_hyperparameters(problem: LinearProblem, *, may_be_smooth: bool, gain: float) -> Learnt:
    """The problem's `learnt`, moved toward the most probable. Its outliers stay.

    It goes the share `gain` of the way. The next fit changes the linearisation, and with whole
    moves the two can swing to and fro.
    """
    was_smooth = problem.errors.learnt.discrepancy is not None
    learnt, evidence = _climb(problem, was_smooth, STEPS if gain == 1 else LATE_STEPS, gain)
    if may_be_smooth and not was_smooth:
        problem = problem.having(learnt)
        richer, its_evidence = _climb(problem, True, FIRST_STEPS)
        if its_evidence - evidence > np.log(MIN_BAYES_FACTOR):
            learnt = richer
    errors = problem.errors
    least = least_scale(errors.unknowns.noise, learnt.discrepancy, np.flatnonzero(errors.main))
    return replace(learnt, scale=max(learnt.scale, least))


def _climb(
    problem: LinearProblem, is_smooth: bool, steps: int, gain: float = 1.0
) -> tuple[Learnt, float]:
    """Better values, and the log of the evidence with the unknowns integrated out."""
    errors = problem.errors
    if not (unknowns := _unknowns(errors, is_smooth)):
        return errors.learnt, problem.log_evidence
    logs, centres = np.log([(u.value, u.median) for u in unknowns.values()]).T
    sds = np.array([u.sd for u in unknowns.values()])
    low, high = np.log([u.limits for u in unknowns.values()]).T
    low, high = (
        np.maximum(low, centres - FARTHEST * sds),
        np.minimum(high, centres + FARTHEST * sds),
    )

    def learnt_at(logs: Array) -> Learnt:
        return _learnt(errors, dict(zip(unknowns, np.exp(logs).tolist(), strict=True)))

    def height(problem: LinearProblem, logs: Array) -> float:
        return problem.log_evidence - float(np.sum(((logs - centres) / sds) ** 2)) / 2

    is_new = len(errors.learnt.priors) < len(errors.unknowns.priors)
    if is_new or is_smooth != (errors.learnt.discrepancy is not None):
        problem = problem.having(learnt_at(logs))
    start = logs
    for _ in range(steps):
        slope, curvature = _score(problem, logs, learnt_at)
        slope, curvature = slope - (logs - centres) / sds**2, curvature + np.diag(sds**-2)
        is_free = np.where(slope > 0, logs < high, logs > low)
        step = _limited_step(slope * is_free, curvature * np.outer(is_free, is_free))
        reached = height(problem, logs)
        if step @ slope / 2 < SMALL_GAIN:
            break
        for share in (1.0, 0.3):
            tried = np.clip(logs + share * step, low, high)
            problem = problem.having(learnt_at(tried))
            if (higher := height(problem, tried)) > reached:
                logs, reached = tried, higher
                break
        else:
            break
    learnt = learnt_at(start + gain * (logs - start))
    return learnt, reached - np.linalg.slogdet(curvature * np.outer(sds, sds))[1] / 2


def _score(
    problem: LinearProblem, logs: Array, learnt_at: Callable[[Array], Learnt]
) -> tuple[Array, Array]:
    """The slope of the log evidence, and its curvature."""
    hessian, linearization = problem.hessian, problem.linearization
    made_up = hessian.innovations(problem.made_up(PROBES))
    weighted = np.vstack([problem.fit[0], made_up])
    pulled = np.vstack([problem.fit[1], linearization.vjp(made_up)])

    def covariances(errors: Errors) -> tuple[Array, Array]:
        return errors.prior.covariance(pulled), errors.budget.covariance(weighted)

    here, slope, changes = covariances(problem.errors), [], []
    for moved in logs + DIFFERENCE * np.eye(len(logs)):
        there = covariances(replace(problem.errors, learnt=learnt_at(moved)))
        of_prior, of_noise = (
            (new - old) / DIFFERENCE for new, old in zip(there, here, strict=True)
        )
        squares = hessian.layout.inner(pulled, of_prior).diagonal() + (weighted * of_noise).sum(1)
        slope.append((squares[0] - squares[1:].mean()) / 2)
        changes.append(linearization.jvp(of_prior[:1])[0] + of_noise[0])
    curvature = np.array(changes) @ hessian.innovations(np.array(changes)).T / 2
    return problem.shared((np.array(slope), (curvature + curvature.T) / 2))


def _limited_step(slope: Array, curvature: Array) -> Array:
    """Newton's, with more curvature along any unknown that it would move too far."""
    added = np.full(len(slope), 1e-3)
    while (
        is_far := np.abs(step := np.linalg.solve(curvature + np.diag(added), slope)) > LONGEST_STEP
    ).any():
        added[is_far] = 1.5 * added[is_far] + 0.1
    return step


def _unknowns(errors: Errors, is_smooth: bool) -> dict[str, _Unknown]:
    """Their priors are those of `hyperparameters`."""
    unknowns, learnt, noise = errors.unknowns, errors.learnt, errors.unknowns.noise
    found = {}
    for prior in unknowns.priors:
        sd, reach = learnt.priors.get(prior.name, prior.first_guess)
        if prior.sd:
            found[f"sd {prior.name}"] = _Unknown(sd, prior.sd, 1.0)
        if len(prior.ranges) > 1:
            found[f"range {prior.name}"] = _range(reach, prior.ranges[0], prior.ranges[-1])
    if "length" in noise.estimated and learnt.length and noise.length:
        found["noise length"] = _Unknown(learnt.length, noise.length, 2.0)
    if "sd" in noise.estimated or is_smooth:
        found["noise"] = _Unknown(
            learnt.scale, 1.0, 2.0 if "sd" in noise.estimated else 1.5, (1e-3, np.inf)
        )
    if unknowns.discrepancy and errors.is_apart.any():
        found["noise apart"] = _Unknown(learnt.scale_apart, 1.0, 1.5, (1.0, np.inf))
    if is_smooth:
        assert unknowns.error_mesh is not None
        is_read = errors.main
        points = unknowns.points[: len(is_read)][is_read]
        sd = float(np.median(noise.sd[: len(is_read)][is_read]))
        shortest, longest = unknowns.error_mesh.ranges
        spacing = spacings(points)[0]
        first, shift = np.clip(5 * spacing, 2 * shortest, longest), shortest / 20
        last = learnt.discrepancy or Discrepancy.of_field(
            learnt.scale * sd / 2, 0.03, first, shift, 0.2
        )
        found["shift"] = _Unknown(last.shift or shift, shift, 1.5)
        found["rough"] = _Unknown(last.rough or 0.2, 0.2, 1.0)
        found["size"] = _Unknown(last.size, sd, 2.0)
        found["share"] = _Unknown(last.share, 0.03, 1.5)
        found["range"] = _range(last.length * RANGE_IN_LENGTHS, shortest, longest)
    return found


def _range(value: float, low: float, high: float) -> _Unknown:
    return _Unknown(value, np.sqrt(low * high), np.log(high / low) / 4, (low, high))


def _learnt(errors: Errors, values: Mapping[str, float]) -> Learnt:
    learnt = errors.learnt
    priors = {
        p.name: (values.get(f"sd {p.name}", 1.0), values.get(f"range {p.name}", p.ranges[0]))
        for p in errors.unknowns.priors
    }
    discrepancy = None
    if "size" in values:
        discrepancy = Discrepancy.of_field(
            *(values[name] for name in ("size", "share", "range", "shift", "rough"))
        )
    return replace(
        learnt,
        scale=values.get("noise", learnt.scale),
        scale_apart=values.get("noise apart", 1.0),
        length=values.get("noise length", learnt.length),
        discrepancy=discrepancy,
        priors=priors,
    )
