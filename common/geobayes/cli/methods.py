"""Running the method that a case file asks for."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from geobayes.case.schema import Case, LCurve
from geobayes.cli.application import Inversion
from geobayes.errors import SolveError
from geobayes.filters.gmkf import FilterSettings, gmkf, smoother
from geobayes.gaussian import Gaussian
from geobayes.inference.approximation_error import ErrorSampler
from geobayes.inference.calibration import Calibration, Outcome, calibrate
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.forecast import Forecast, forecast
from geobayes.inference.laplace import Laplace, laplace
from geobayes.inference.mcmc import mcmc
from geobayes.inference.noise_size import estimate_noise
from geobayes.inference.tempering import Sweep, temper
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior
from geobayes.report.estimate import Estimate, Result
from geobayes.report.verdict import run_checks

# Calibration's trials share their error samples' solves in batches, which must fit in this.
BATCH_BYTES = 6e8


class Method:
    """A case's way from data to a posterior. Making it draws the first error samples."""

    def __init__(self, case: Case, inversion: Inversion, groups: Groups) -> None:
        self._case = case
        self._inversion = inversion
        self._groups = groups
        self._stream = Stream(case.seed)
        keys, error = case.inference, case.model_error
        self._posterior = dataclasses.replace(
            inversion.posterior,
            prior_weight=keys.prior_weight,
            likelihood_weight=keys.likelihood_weight,
        )
        self._unknown_noise = (
            case.observations is not None and case.observations.sigma == "estimate"
        )
        self._sampler = error.stated and ErrorSampler(
            inversion.models, groups, error.samples, self._stream, error.method
        )

    def estimate(self) -> Estimate:
        return next(self._estimates([self._posterior], self._groups))

    def sweep(self) -> Sweep:
        posterior = next(self._with_errors([self._posterior], self._groups))[0]
        keys = self._case.lcurve or LCurve()
        options = self._case.inference
        alphas = np.geomspace(keys.smallest, keys.largest, keys.count).tolist()
        return temper(
            posterior,
            alphas,
            self._groups,
            solver=options.solver,
            max_iterations=options.max_iterations,
        )

    def forecast(self, estimate: Estimate) -> Forecast | None:
        model = self._inversion.models.simple
        stream = self._stream.child("forecast")
        if model.data_size == len(estimate.posterior.data):
            return None
        return forecast(
            model, estimate.posterior, estimate.law, estimate.error, estimate.groups, stream
        )

    def calibration(self, trials: int) -> Calibration:
        def solve(posteriors: Sequence[Posterior], groups: Groups) -> Iterator[Outcome]:
            for estimate in self._estimates(posteriors, groups):
                if not estimate.converged:
                    raise SolveError("A trial did not converge.")
                checks = run_checks(estimate, self._inversion.neighbours)
                yield Outcome(
                    estimate.law, self.forecast(estimate), all(c.passed for c in checks.values())
                )

        posterior, pair, error = self._posterior, self._inversion.models, self._case.model_error
        if self._unknown_noise:  # the trials' noise is as large as that of the case's own data
            posterior = dataclasses.replace(
                posterior, noise=next(self._with_errors([posterior], self._groups))[1]
            )
        batch = 1
        if error.stated and error.method == "posterior":
            a_trial = 8 * (
                4 * error.samples * pair.simple.data_size + 300 * pair.accurate.layout.size
            )
            batch = int(np.clip(BATCH_BYTES // a_trial, 1, 100))
        stream = self._stream.child("calibration")
        return calibrate(
            posterior, pair, solve, self._groups, trials=trials, stream=stream, batch=batch
        )

    def _with_errors(
        self, posteriors: Sequence[Posterior], groups: Groups
    ) -> Iterator[tuple[Posterior, Gaussian, ApproximationError | None]]:
        """Each with all errors in its noise; the measurement noise alone; and the model error."""
        if self._sampler:
            errors = self._sampler.errors_for(posteriors, groups, unknown_noise=self._unknown_noise)
            for posterior, error in zip(posteriors, errors, strict=True):
                yield (
                    dataclasses.replace(posterior, noise=error.noise),
                    error.measurement_noise,
                    error,
                )
            return
        for posterior in posteriors:
            noise = (
                estimate_noise(posterior, groups, self._stream)
                if self._unknown_noise
                else posterior.noise
            )
            yield dataclasses.replace(posterior, noise=noise), noise, None

    def _estimates(self, posteriors: Sequence[Posterior], groups: Groups) -> Iterator[Estimate]:
        for posterior, noise, error in self._with_errors(posteriors, groups):
            yield Estimate(
                posterior, noise, error, self._solve(posterior, groups), groups, self._stream
            )

    def _solve(self, posterior: Posterior, groups: Groups) -> Result:
        keys, stream = self._case.inference, self._stream
        if keys.method not in ("laplace", "mcmc"):
            return (gmkf if keys.method == "gmkf" else smoother)(
                posterior, groups, self._filter_settings(), stream=stream
            )
        fit: Laplace = laplace(
            posterior, groups, solver=keys.solver, max_iterations=keys.max_iterations, stream=stream
        )
        if keys.method == "laplace":
            return fit
        reference = fit.law if keys.proposal == "laplace" else None
        return mcmc(
            posterior,
            reference,
            groups,
            chains=keys.chains,
            length=keys.chain_length,
            start=fit.law,
            step_size=keys.step_size,
            stream=stream,
        )

    def _filter_settings(self) -> FilterSettings:
        keys = self._case.inference
        given = {
            name: getattr(keys, name)
            for name in ("members", "form", "windows", "steps", "inflation")
        }
        given = {name: value for name, value in given.items() if value is not None}
        if keys.method in ("ce", "cev"):
            given["form"] = keys.method
        if keys.localisation != "auto":
            given["localisation"] = None if keys.localisation == "none" else keys.localisation
        return dataclasses.replace(self._inversion.filter_settings, **given)
