"""Running the method that a case file asks for, with all the errors that it states or leaves open.

Quantities that are uncertain but not inferred are sampled if the case states any. Those that are
uncertain by default are linearised. So are stated ones, if their samples mislead.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.case.schema import Case, LCurve
from geobayes.cli.application import Inversion
from geobayes.errors import InputError, SolveError
from geobayes.filters.gmkf import FilterSettings, gmkf, smoother
from geobayes.gaussian import with_factors
from geobayes.inference.approximation_error import ErrorSampler, ModelPair
from geobayes.inference.calibration import Calibration, Outcome, calibrate
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.laplace import TOLERANCE, Laplace, Solver, laplace
from geobayes.inference.mcmc import mcmc
from geobayes.inference.noise_size import estimate_noise
from geobayes.inference.optimality import MAX_PATTERNS
from geobayes.inference.tempering import Sweep, temper
from geobayes.model_error.errors import Errors
from geobayes.model_error.learning import (
    ROUGH_TOLERANCE,
    MeshError,
    learn,
    solver_of,
    tolerance_for,
)
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.parallel.streams import Stream
from geobayes.partial_models import PartialModel
from geobayes.posterior import Posterior
from geobayes.report.estimate import Estimate, Result
from geobayes.report.verdict import run_checks

# Calibration's trials share their error samples' solves in batches, which must fit in this.
BATCH_BYTES = 6e8
# Among many data, Gauss-Newton crawls long after the answer has settled. See `tolerance_for`.
SPARSE_TOLERANCE = 0.01
MAX_MIXED = 20  # parameters: see `Ensemble.mixed`


def _tolerance(posterior: Posterior, solver: Solver) -> float:
    return tolerance_for(posterior, solver, SPARSE_TOLERANCE if solver == "sparse" else TOLERANCE)


class Method:
    """A case's way from data to a posterior. Making it draws the first error samples.

    `mesh_error` gives the function that measures the mesh's error in the model of a layout, if that
    is to be counted. With `linearise`, no error is sampled. The search for the case's own data
    goes on from `start`, which is a `rough_fit` of a simpler model.
    """

    def __init__(
        self,
        case: Case,
        inversion: Inversion,
        groups: Groups,
        mesh_error: Callable[[Layout], MeshError | None] | None = None,
        *,
        linearise: bool = False,
        start: Laplace | None = None,
    ) -> None:
        self._start = start
        self._case, self._inversion, self._groups = case, inversion, groups
        self._stream = Stream(case.seed)
        keys, pair = case.model_error, inversion.models
        self._sampler = None
        if keys.stated and not linearise:
            if case.inference.solver == "sparse" and keys.samples > MAX_PATTERNS:
                raise InputError(
                    f'inference.solver: "sparse" takes at most {MAX_PATTERNS} error samples. Lower '
                    "model_error.samples, or leave the solver out."
                )
            self._sampler = ErrorSampler(pair, groups, keys.samples, self._stream, keys.method)
        self._is_linearised = not self._sampler and pair.accurate is not pair.simple
        layout = (pair.accurate if self._is_linearised else pair.simple).layout
        self._mesh_error_of = mesh_error
        is_corrected = inversion.reference and inversion.reference.finer
        self.mesh_error = mesh_error(layout) if mesh_error and not is_corrected else None
        # The first samples are few, and what they miss must not be taken for a discrepancy.
        unknowns = self._first_unknowns = dataclasses.replace(
            inversion.unknowns, discrepancy=inversion.unknowns.discrepancy and not self._sampler
        )
        # Chains and ensembles weigh the posterior's thickness by themselves.
        self._biased = inversion.biased if case.inference.method == "laplace" else ()
        # Learning finds the noise's size along with the rest.
        self._needs_noise_size = "sd" in unknowns.noise.estimated and not (
            unknowns.is_learning or self._is_linearised or self._biased
        )

    @cached_property
    def first_errors(self) -> Errors:
        """Those of the case's own data, before any further samples are drawn."""
        return self._first_errors(self._inversion.posterior.data, self._groups, start=self._start)

    def rough_fit(self) -> Laplace:
        """Near the MAP. Only its mean is of use."""
        errors, keys = self.first_errors, self._case.inference
        if errors.fit is None:
            solver = solver_of(errors, keys.solver)
            tolerance = tolerance_for(errors.posterior, solver, ROUGH_TOLERANCE)
            fit = laplace(errors.posterior, self._groups, solver=solver, tolerance=tolerance)
            fit = dataclasses.replace(fit, law=errors.prior.centred_at(fit.law.mean), hessian=None)
            self.first_errors = errors = dataclasses.replace(errors, fit=fit)
        assert errors.fit is not None
        return errors.fit

    def estimate(self, left_out: Mask | None = None) -> Estimate:
        data, groups = self._inversion.posterior.data, self._groups
        first = (
            self.first_errors if left_out is None else self._first_errors(data, groups, left_out)
        )
        estimate, keys = next(self._estimates([first], groups)), self._case.model_error
        can_linearise = keys.method == "posterior" and self._inversion.models.accurate.has_adjoint
        if not (self._sampler and can_linearise and keys.discrepancy):
            return estimate
        if estimate.unrealised_error() < 1:
            return estimate
        # The samples' Gaussian has allowed an error that no value of their quantities would give.
        method = Method(self._case, self._inversion, groups, self._mesh_error_of, linearise=True)
        return dataclasses.replace(method.estimate(left_out), sampled=estimate.sampled)

    def sweep(self) -> Sweep:
        errors, *_ = next(self._final_errors([self.first_errors], self._groups))
        keys, options = self._case.lcurve or LCurve(), self._case.inference
        posterior, solver = self._tempered(errors), solver_of(errors, options.solver)
        return temper(
            posterior,
            np.geomspace(keys.smallest, keys.largest, keys.count).tolist(),
            self._groups,
            solver=solver,
            tolerance=_tolerance(posterior, solver),
            max_iterations=options.max_iterations,
        )

    def calibration(self, trials: int) -> Calibration:
        def solve(posteriors: Sequence[Posterior], groups: Groups) -> Iterator[Outcome]:
            firsts = [self._first_errors(posterior.data, groups) for posterior in posteriors]
            for estimate in self._estimates(firsts, groups):
                if not estimate.converged:
                    raise SolveError("A trial did not converge.")
                checks = run_checks(estimate, self._inversion.outputs.readings.neighbours)
                predictions = self._inversion.predictions
                forecast = estimate.forecast(self._inversion.outputs.predicted, predictions)
                yield Outcome(estimate.law, forecast, all(c.passed for c in checks.values()))

        posterior, pair, keys = (
            self._inversion.posterior,
            self._inversion.models,
            self._case.model_error,
        )
        unknowns = self._inversion.unknowns
        if unknowns.noise.estimated or unknowns.priors:  # the trials take what the case's data give
            errors, *_ = next(self._final_errors([self.first_errors], self._groups))
            sd, learnt = errors.noise_sd[: len(posterior.data)], errors.learnt
            noise = unknowns.points[: len(sd)].noise(
                sd, learnt.length, learnt.time, errors.is_apart
            )
            posterior = dataclasses.replace(posterior, noise=noise)
            joint = with_factors(pair.joint_prior, errors.estimated_priors)
            pair = dataclasses.replace(pair, joint_prior=joint)
        if reference := self._inversion.reference:  # the truth follows that
            pair = dataclasses.replace(pair, accurate=reference.model(pair.joint_prior.layout))
        batch = 1
        if keys.stated and keys.method == "posterior":
            a_trial = 8 * (
                4 * keys.samples * pair.simple.data_size + 300 * pair.accurate.layout.size
            )
            batch = int(np.clip(BATCH_BYTES // a_trial, 1, 100))
        if (scored := self._inversion.outputs.predicted.stop) < pair.accurate.data_size:
            pair = dataclasses.replace(pair, accurate=PartialModel(pair.accurate, scored))
        stream = self._stream.child("calibration")
        return calibrate(
            posterior, pair, solve, self._groups, trials=trials, stream=stream, batch=batch
        )

    def _first_errors(
        self,
        data: Array,
        groups: Groups,
        left_out: Mask | None = None,
        start: Laplace | None = None,
    ) -> Errors:
        problem, pair = (
            dataclasses.replace(self._inversion.posterior, data=data),
            self._inversion.models,
        )
        errors = Errors.of(problem, pair.simple, self._first_unknowns, left_out)
        errors = dataclasses.replace(
            errors, slopes=dict.fromkeys(self._biased, 0.0), reference=self._inversion.reference
        )
        if self._is_linearised:
            errors = errors.fitting_all(pair)
        if self._sampler:
            errors = errors.with_samples(self._sampler.first_error(errors.measurement()))
        elif self._needs_noise_size:
            errors = errors.with_noise(estimate_noise(errors.posterior, groups, self._stream))
        return self._learn(dataclasses.replace(errors, fit=start), groups)

    def _learn(self, errors: Errors, groups: Groups) -> Errors:
        keys = self._case.inference
        return learn(
            errors,
            groups,
            self.mesh_error,
            solver=keys.solver,
            max_iterations=keys.max_iterations,
        )

    def _final_errors(
        self, firsts: Sequence[Errors], groups: Groups
    ) -> Iterator[tuple[Errors, ModelPair, ApproximationError | None]]:
        """Linearised; or with the rest of the samples, which trials draw together."""
        if self._sampler is None:
            for errors in firsts:
                yield *self._without_samples(errors, groups), None
            return
        unknowns = self._inversion.unknowns
        firsts = [
            dataclasses.replace(errors, unknowns=unknowns, noise_inflation=1.0) for errors in firsts
        ]
        posteriors = [
            dataclasses.replace(self._tempered(errors), noise=errors.unstated.noise)
            for errors in firsts
        ]
        sampled = self._sampler.errors_for(posteriors, groups, unknown_noise=self._needs_noise_size)
        for errors, error in zip(firsts, sampled, strict=True):
            if self._needs_noise_size:
                errors = errors.with_noise(error.measurement_noise)
            errors = self._learn(errors.with_samples(error), groups)
            yield errors, errors.corrected_pair(self._inversion.models), error

    def _without_samples(self, errors: Errors, groups: Groups) -> tuple[Errors, ModelPair]:
        pair, case = self._inversion.models, self._case
        if not self._is_linearised:
            return errors, errors.corrected_pair(pair)
        is_plain = case.inference.method == "laplace" and not case.model_error.stated
        if is_plain and solver_of(errors, case.inference.solver) == "sparse":
            # In the noise, their effect would be dense. The joint law has the same marginal.
            outputs = errors.outputs
            return errors, ModelPair(outputs, outputs, errors.prior)
        return errors.holding(pair, self._inversion.posterior.prior, groups)

    def _estimates(self, firsts: Sequence[Errors], groups: Groups) -> Iterator[Estimate]:
        for errors, pair, sampled in self._final_errors(firsts, groups):
            if self._case.inference.method not in ("laplace", "mcmc"):
                errors = dataclasses.replace(errors, has_field=False)  # a filter must whiten them
            posterior = self._tempered(errors)
            result = self._solve(posterior, errors, groups)
            if errors.correction and isinstance(result, Laplace) and result.hessian:
                # That law has the cheap model's Jacobian. With another, its draws misfit the data.
                errors = dataclasses.replace(
                    errors,
                    correction=errors.correction.as_shift_at(
                        result.law.mean, posterior.prior.layout
                    ),
                )
                posterior = self._tempered(errors)
            yield Estimate(
                posterior,
                result,
                pair,
                errors,
                sampled,
                self._sampler,
                groups,
                self._stream,
                self._inversion.simplified,
            )

    def _tempered(self, errors: Errors) -> Posterior:
        keys = self._case.inference
        return dataclasses.replace(
            errors.posterior,
            prior_weight=keys.prior_weight,
            likelihood_weight=keys.likelihood_weight,
        )

    def _solve(self, posterior: Posterior, errors: Errors, groups: Groups) -> Result:
        keys, stream, earlier = self._case.inference, self._stream, errors.fit
        if keys.method not in ("laplace", "mcmc"):
            solve = gmkf if keys.method == "gmkf" else smoother
            settings = self._filter_settings(errors)
            result = solve(posterior, groups, settings, stream=stream)
            size = result.law.layout.size
            if settings.form != "square-root" or size > min(MAX_MIXED, result.law.alive.sum() / 4):
                return result
            return dataclasses.replace(result, parameters=result.law.mixed(stream.child("mixed")))
        fit = laplace(
            posterior,
            groups,
            solver=(solver := solver_of(errors, keys.solver)),
            start=earlier.law.mean if earlier else None,
            tolerance=_tolerance(posterior, solver),
            max_iterations=keys.max_iterations - (earlier.iterations if earlier else 0),
            stream=stream,
        ).after(earlier)
        if keys.method == "laplace":
            return fit
        return mcmc(
            posterior,
            fit.law if keys.proposal == "laplace" else None,
            groups,
            chains=keys.chains,
            length=keys.chain_length,
            start=fit.law,
            step_size=keys.step_size,
            stream=stream,
        )

    def _filter_settings(self, errors: Errors) -> FilterSettings:
        keys = self._case.inference
        given = {
            name: getattr(keys, name)
            for name in ("members", "form", "windows", "steps", "inflation")
        }
        given = {name: value for name, value in given.items() if value is not None}
        if keys.method in ("ce", "cev"):
            given["form"] = keys.method
        given["localisation"] = None if keys.localisation == "none" else keys.localisation
        if keys.localisation == "auto":
            given["localisation"] = self._inversion.uncertainty.localisation(errors.learnt.priors)
        return dataclasses.replace(self._inversion.filter_settings, **given)
