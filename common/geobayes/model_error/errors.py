"""The errors and the priors of a problem, as far as they have been learnt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from geobayes.arrays import Array, Mask
from geobayes.gaussian import Gaussian, factors_of, with_factors
from geobayes.inference.approximation_error import ModelPair
from geobayes.inference.error_budget import ErrorBudget
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.error_fields import ErrorField
from geobayes.inference.laplace import Laplace
from geobayes.model import Model
from geobayes.model_error.correction import Correction, Reference
from geobayes.model_error.discrepancy import RANGE_IN_LENGTHS
from geobayes.model_error.linearised import linearised_error, tilted
from geobayes.model_error.points import UNREAD, rms
from geobayes.model_error.unknowns import Learnt, Unknowns
from geobayes.parallel.groups import Groups
from geobayes.partial_models import PartialModel
from geobayes.posterior import Posterior

SET_ASIDE = 1e4  # a reading is set aside by an sd this many times the spread of the readings


@dataclass(frozen=True)
class Errors:
    """All that is known of a problem's errors and priors, at one stage of the learning.

    Attributes:
        problem: As the case states it. Its noise is not used.
        cheap_outputs: Its model, with all further outputs after the data.
        unknowns: What is to be learnt.
        learnt: What has been.
        left_out: The readings that are not to be seen.
        stated: The errors of the quantities that are uncertain but not inferred. Its measurement
            noise is not used.
        noise_inflation: The factor on the noise's variance that too few samples of those call for.
        signal: At each output, in the last fit.
        of_mesh: The mesh's error at each output.
        mesh_doubt: The sd of that, as a share of it.
        slopes: For each part whose plain MAP would be biased: see `linearised`.
        held: All the accurate model's parameters, once such parts are held.
        fit: The last rough one, from whose mean the next search starts.
        reference: The model that the problem's own stands in for, if any.
        correction: Of the one by the other.
        has_field: Whether the discrepancy is a field on the mesh, and not some patterns.
    """

    problem: Posterior
    cheap_outputs: Model
    unknowns: Unknowns
    learnt: Learnt
    left_out: Mask
    stated: ErrorBudget
    signal: Array
    of_mesh: Array
    noise_inflation: float = 1.0
    mesh_doubt: float = 0.0
    slopes: Mapping[str, float] = field(default_factory=dict)
    held: Array | None = None
    fit: Laplace | None = None
    reference: Reference | None = None
    correction: Correction | None = None
    has_field: bool = False

    @classmethod
    def of(
        cls, problem: Posterior, outputs: Model, unknowns: Unknowns, left_out: Mask | None = None
    ) -> Errors:
        nobody, zeros = np.zeros(len(problem.data), bool), np.zeros(len(unknowns.points))
        if left_out is not None:  # so that no trace of them is left
            data = np.where(left_out, np.median(problem.data[~left_out]), problem.data)
            problem = replace(problem, data=data)
        learnt = Learnt(nobody, 1.0, unknowns.noise.length, unknowns.noise.time)
        stated = ErrorBudget.of_noise(problem.noise, len(zeros))
        left_out = nobody if left_out is None else left_out
        return cls(problem, outputs, unknowns, learnt, left_out, stated, zeros, zeros)

    @property
    def used(self) -> Mask:
        return ~(self.left_out | self.learnt.outliers)

    @property
    def noise_sd(self) -> Array:
        """Of a new reading at each output, apart from the errors that it shares with others."""
        scales = np.full(len(self.signal), self.learnt.scale)
        if (apart := self.unknowns.noise.apart) is not None:
            scales[apart] = self.learnt.scale_apart
        return scales * self.unknowns.noise.sd

    @property
    def is_apart(self) -> Mask:
        """For each reading: whether it is in another unit than the rest."""
        apart, count = self.unknowns.noise.apart, len(self.left_out)
        return np.zeros(count, bool) if apart is None else apart[:count]

    @property
    def main(self) -> Mask:
        """The readings that are used, and not apart."""
        return self.used & ~self.is_apart

    @property
    def to_main_unit(self) -> Array:
        """A factor for each output, by which the noise of those apart is as large as the rest's."""
        noise, is_apart = self.unknowns.noise, self.is_apart
        if noise.apart is None:
            return np.ones(len(noise.sd))
        sd = noise.sd[: len(is_apart)]
        return np.where(noise.apart, np.median(sd[~is_apart]) / np.median(sd[is_apart]), 1.0)

    def corrected(self, model: Model) -> Model:
        return self.correction.applied_to(model) if self.correction else model

    @property
    def outputs(self) -> Model:
        return self.corrected(self.cheap_outputs)

    def measurement(self, sd: Array | None = None) -> Gaussian:
        """The noise of the readings. Those that are not used count for nothing in it."""
        data, used = self.problem.data, self.used
        sd = (self.noise_sd if sd is None else sd)[: len(data)]
        sd = np.where(used, sd, SET_ASIDE * (np.ptp(data) + sd))
        return self.unknowns.points[: len(data)].noise(
            sd, self.learnt.length, self.learnt.time, ~self.main
        )

    @cached_property
    def discrepancy(self) -> tuple[Array, Array]:
        """Its patterns over the outputs, and the variance of each that they leave out."""
        patterns, left = self._main_discrepancy
        if (found := self.learnt.discrepancy_apart) is None:
            return patterns, left
        more, rest = found.patterns(
            self.unknowns.points_apart, self.signal, self.measurement().sd()
        )
        return np.vstack([patterns, more]), left + rest

    @property
    def _main_discrepancy(self) -> tuple[Array, Array]:
        size = len(self.signal)
        patterns, left = np.zeros((0, size)), np.zeros(size)
        if (found := self.learnt.discrepancy) is None:
            return patterns, left
        if not self.has_field:
            points, noise_sd = self.unknowns.smooth_points, self.measurement().sd()
            patterns, left = found.patterns(points, self.signal, noise_sd)
        left = left + (found.rough * self.discrepancy_sd) ** 2
        return patterns @ self._links.T, self._links.power(2) @ left

    @cached_property
    def discrepancy_sd(self) -> Array:
        """At each output, before the readings are seen."""
        if (found := self.learnt.discrepancy) is None:
            return np.zeros(len(self.signal))
        return found.sd(self.unknowns.smooth_points, self.signal)

    @property
    def discrepancy_sd_apart(self) -> Array:
        """Likewise, at each reading that is apart."""
        count, found = len(self.used), self.learnt.discrepancy_apart
        sd = found.sd(self.unknowns.points_apart, self.signal) if found else np.zeros(count)
        return sd[:count][self.is_apart]

    @property
    def _fields(self) -> tuple[ErrorField, ...]:
        """The discrepancy of each kind of reading."""
        mesh, kinds = self.unknowns.error_mesh, self.unknowns.smooth_points.kind
        if not (self.has_field and self.learnt.discrepancy and mesh):
            return ()
        law, sd = mesh.field(self.learnt.discrepancy.length * RANGE_IN_LENGTHS), self.discrepancy_sd
        return tuple(
            (self._links @ sparse.diags_array(sd * (kinds == kind)) @ mesh.interpolation(), law)
            for kind in np.unique(kinds[kinds != UNREAD])
        )

    @cached_property
    def _links(self) -> sparse.csr_array:
        """Adds to each output that is never read the discrepancy of its relatives."""
        signal, links = self.signal, self.unknowns.links
        factors = [
            link.sign * ((source / target) ** link.power if source and target else not link.power)
            for link in links
            for source, target in [signal[[link.source, link.target]]]
        ]
        places = np.reshape([(link.target, link.source) for link in links], (-1, 2)).astype(int)
        added = sparse.csr_array((factors, tuple(places.T)), (len(signal), len(signal)))
        return sparse.eye_array(len(signal), format="csr") + added

    @property
    def own_sd(self) -> Array:
        """As `noise_sd`, with the little of the other errors that is counted as noise."""
        return np.sqrt(self.noise_inflation * self.noise_sd**2 + self.discrepancy[1])

    @cached_property
    def unstated(self) -> ErrorBudget:
        """The noise, the discrepancy, the mesh's error, and what a correction leaves."""
        patterns = np.vstack([self.discrepancy[0], self.doubts])
        return ErrorBudget(self.measurement(self.own_sd), self.of_mesh, patterns, self._fields)

    @property
    def doubts(self) -> Array:
        """Patterns for what is doubted of the mesh's error, and of a correction."""
        rows = [self.mesh_doubt * self.of_mesh]
        if self.correction and self.reference:
            rows.append(self.reference.doubt * self.correction.difference)
            rows.append(self.correction.is_last * self.correction.missed)
        return np.reshape([row for row in rows if row.any()], (-1, len(self.signal)))

    @cached_property
    def budget(self) -> ErrorBudget:
        return self.unstated.plus(self.stated.mean, self.stated.patterns)

    @cached_property
    def estimated_priors(self) -> list[Gaussian]:
        learnt = self.learnt.priors
        return [p.build(*learnt[p.name]) for p in self.unknowns.priors if p.name in learnt]

    @property
    def untilted_prior(self) -> Gaussian:
        return with_factors(self.problem.prior, self.estimated_priors)

    @cached_property
    def prior(self) -> Gaussian:
        prior = self.untilted_prior
        factors = factors_of(prior)
        return with_factors(prior, [tilted(factors[n], slope) for n, slope in self.slopes.items()])

    @property
    def posterior(self) -> Posterior:
        model = self.corrected(self.problem.model)
        return replace(self.problem, model=model, prior=self.prior, noise=self.budget.noise)

    @property
    def stated_sigma(self) -> Array:
        """Of each reading; NaN if it is to be estimated."""
        noise, count = self.unknowns.noise, len(self.used)
        return np.where(self.is_apart | ("sd" not in noise.estimated), noise.sd[:count], np.nan)

    @property
    def observed_signal(self) -> float:
        """The RMS of the signal in the readings that are used."""
        points = self.unknowns.points[: len(self.used)][self.main]
        return rms(points.signal(self.problem.data[self.main]))

    def with_samples(self, error: ApproximationError) -> Errors:
        return replace(self, stated=error.budget(), noise_inflation=error.noise_inflation)

    def with_noise(self, noise: Gaussian) -> Errors:
        """With the size of this estimate of the noise."""
        ratios = (noise.sd() / self.unknowns.noise.sd[: len(self.used)])[self.used]
        return replace(self, learnt=replace(self.learnt, scale=float(ratios.min())))

    def fitting_all(self, pair: ModelPair) -> Errors:
        """With the quantities that are left to model error fitted too."""
        model, names = PartialModel(pair.accurate, len(self.used)), pair.accurate.layout.columns
        return replace(
            self,
            problem=replace(self.problem, model=model, prior=pair.joint_prior),
            cheap_outputs=pair.accurate,
            slopes={
                **self.slopes,
                **{n: 0.0 for n in names if n not in pair.simple.layout.columns},
            },
        )

    def holding(self, pair: ModelPair, prior: Gaussian, groups: Groups) -> tuple[Errors, ModelPair]:
        """With those held at the last fit, and their effect in the noise. `prior` is the others'.

        Also returns the pair, with the joint prior that the fit had.
        """
        assert self.fit is not None
        pair, point = replace(pair, joint_prior=self.prior), self.fit.law.mean
        of_data, outputs = (
            PartialModel(pair.accurate, size, prior.layout, point)
            for size in (len(self.used), len(self.signal))
        )
        pair = self.corrected_pair(pair)
        errors = replace(
            self,
            problem=replace(self.problem, model=of_data, prior=prior),
            cheap_outputs=outputs,
            stated=self.stated.plus(
                *linearised_error(pair, len(self.used), point, groups, self.to_main_unit)
            ),
            slopes={n: slope for n, slope in self.slopes.items() if n in prior.layout.columns},
            held=point,
            correction=self.correction and self.correction.restated_at(point),
            fit=replace(self.fit, law=prior.centred_at(pair.inferred(point))),
        )
        return errors, pair

    def corrected_pair(self, pair: ModelPair) -> ModelPair:
        simple = self.corrected(pair.simple)
        accurate = simple if pair.accurate is pair.simple else self.corrected(pair.accurate)
        return replace(pair, simple=simple, accurate=accurate)

    def weighted(self, fitted: Array) -> Array:
        """The whole noise's precision, times the readings less these `fitted` data."""
        noise = self.budget.noise
        return noise.precision((self.problem.data - noise.mean - fitted)[None])[0]

    def expected_of_fields(self, fitted: Array) -> Array:
        """As `expected`, for a discrepancy that is a field."""
        residual = self.problem.data - self.budget.noise.mean - fitted
        return self.budget.expected_of_fields(residual)[: len(fitted)]

    def expected(self, patterns: Array, fitted: Array) -> Array:
        """What the error with some of the `patterns` is expected to be, at the readings."""
        rows = patterns[:, : len(fitted)]
        return self.weighted(fitted) @ rows.T @ rows
