"""A posterior that has been computed, as the reports ask of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from geobayes.arrays import Array
from geobayes.case.predictions import Predictions
from geobayes.filters.ensemble import Ensemble
from geobayes.filters.gmkf import Assimilation
from geobayes.gaussian import Gaussian, with_factors
from geobayes.inference.approximation_error import ErrorSampler, ModelPair
from geobayes.inference.error_budget import Corrected, ErrorBudget
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.forecast import Forecast, forecast_outputs
from geobayes.inference.laplace import Laplace
from geobayes.inference.mcmc import Chains
from geobayes.inference.prediction import predict
from geobayes.model import Model
from geobayes.model_error.errors import Errors
from geobayes.model_error.implied import JointLaw, conditioned
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.partial_models import PartialModel, resized
from geobayes.posterior import Posterior
from geobayes.report.output import Draws

type Result = Laplace | Assimilation | Chains


@dataclass(frozen=True)
class Fit:
    """For each output: its best estimate, the sd of that, and the sd of a new reading."""

    mean: Array
    sd: Array
    predictive_sd: Array


@dataclass(frozen=True)
class Estimate:
    posterior: Posterior  # with all errors in its noise
    result: Result
    models: ModelPair
    errors: Errors
    sampled: ApproximationError | None
    sampler: ErrorSampler | None
    groups: Groups
    stream: Stream
    simplified: Callable[[], Model] | None = None  # see `Inversion`

    @property
    def law(self) -> Gaussian | Ensemble:
        return self.result.law

    @property
    def converged(self) -> bool:
        return self.result.converged

    @property
    def is_ensemble(self) -> bool:
        return isinstance(self.result, Assimilation)

    @functools.cached_property
    def fit(self) -> Fit:
        """With what the residuals say of each output's error."""
        result, budget = self.result, self.errors.budget
        model = Corrected(self.errors.outputs, budget, self.posterior.data)
        if isinstance(result, Laplace) or model.data_size > len(self.posterior.data):
            mean, sd = predict(model, self.law, self.groups, self.stream.child("bands"))
        else:
            members = model.of(result.predicted)
            mean, sd = members.mean(axis=0), members.std(axis=0, ddof=1)
        variance = sd**2 + (budget.unexplained**2).sum(axis=0)
        noise = self.errors.own_sd**2 / self.posterior.likelihood_weight
        return Fit(mean, np.sqrt(variance + self.errors.discrepancy[1]), np.sqrt(variance + noise))

    def forecast(
        self,
        wanted: slice,
        predictions: Predictions,
        withheld: Mapping[str, tuple[float, str]] | None = None,
    ) -> Forecast | None:
        """Of the `wanted` outputs: the named `predictions`, and then their candidates.

        `withheld` is as in a `RunOutput`.
        """
        if wanted.start == wanted.stop:
            return None
        ends = {name: time for name, (time, _) in (withheld or {}).items()}
        times = [predictions.times.get(name, [np.finfo(float).max]) for name in predictions.units]
        doubts = predictions.of_each_output(predictions.doubts, 0.0)
        return forecast_outputs(
            self.errors.outputs,
            self.posterior,
            self.law,
            self.errors.budget,
            wanted,
            self.groups,
            self.stream.child("forecast"),
            own_variance=self.errors.discrepancy[1][wanted]
            + resized(doubts**2, wanted.stop - wanted.start),
            drawn=len(doubts),
            unwanted=np.concatenate(times) >= predictions.of_each_output(ends, np.inf),
        )

    @functools.cached_property
    def joint(self) -> JointLaw:
        """Of the parameters that are inferred and of those that are left to model error."""
        return self.joint_of(self.models)

    def unrealised_error(self) -> float:
        """How much worse the stated quantities fit the data than their samples' Gaussian does.

        It is the rise of the mean squared residual, in units of the noise's variance.
        """
        errors, fitted, count = self.errors, self.result.fitted, len(self.posterior.data)
        sampled = (
            fitted + errors.stated.mean[:count] + errors.expected(errors.stated.patterns, fitted)
        )
        residuals = self.posterior.data - errors.of_mesh[:count] - [self.joint.fitted, sampled]
        real, promised = np.mean((residuals / errors.noise_sd[:count])[:, errors.used] ** 2, axis=1)
        return self.groups.agree(float(real - promised))

    def joint_of(self, pair: ModelPair, known_error: Array | float = 0.0) -> JointLaw:
        """Of all the accurate model's parameters. Its data are off by a further `known_error`."""
        posterior, errors, stream = self.posterior, self.errors, self.stream.child("joint")
        if pair.accurate is pair.simple:
            return JointLaw(posterior.prior, self.law.mean, self.law, stream)
        if self.sampler:  # too few samples inflate the noise, but they play no part here
            errors = replace(errors, noise_inflation=1.0)
        joint = replace(
            posterior,
            model=PartialModel(pair.accurate, len(posterior.data)),
            prior=with_factors(pair.joint_prior, errors.estimated_priors),
            noise=errors.unstated.noise,
            data=posterior.data - known_error,
        )
        return conditioned(joint, self.law, self.groups, stream, errors.held)

    def regressed(self, name: str) -> tuple[Array, Array]:
        """The whole mean and sd of a sampled part, by regression. That needs no adjoint."""
        assert self.sampler and self.sampled
        draws, budget, count = (
            self.sampler.draws(self.sampled, name),
            self.errors.budget,
            len(self.posterior.data),
        )
        rows = (draws - draws.mean(axis=0)) * np.sqrt(self.sampled.inflation / (len(draws) - 1))
        rows = np.pad(
            rows, [(len(budget.patterns) - len(rows), 0), (0, 0)]
        )  # the samples come last
        size = count + draws.shape[1]
        both = ErrorBudget(
            budget.measurement,
            resized(budget.mean[:count], size),
            np.hstack([budget.patterns[:, :count], rows]),
            tuple(
                (sparse.eye_array(size, count, format="csr") @ e[:count], law)
                for e, law in budget.fields
            ),
        )
        model = Corrected(
            PartialModel(self.posterior.model, size), both, self.posterior.data, slice(count, None)
        )
        mean, sd = predict(model, self.law, self.groups, self.stream.child(name))
        sd = np.sqrt(sd**2 + (both.unexplained[:, count:] ** 2).sum(axis=0))
        return mean, np.minimum(sd, draws.std(axis=0, ddof=1))

    def draws(self, count: int) -> dict[str, Draws]:
        """Of each part. An ensemble or a chain gives members from all along it."""
        members = list(range(count))
        if isinstance(self.law, Ensemble):
            size = int(self.law.alive.sum())
            members = np.linspace(0, size - 1, min(count, size)).astype(int).tolist()

        def make(name: str, numbers: range) -> Array:
            chosen = [members[number] for number in numbers]
            return self.whole(self.law.draw(self.stream.child("posterior"), chosen))[name]

        names = self.posterior.prior.layout.columns
        return {name: Draws(len(members), functools.partial(make, name)) for name in names}

    def single_values(
        self, name: str, *, logarithmic: bool, unit: str = ""
    ) -> list[dict[str, Any]]:
        """The entries of summary.json for a part's values, which may be logarithms.

        Chains give their own quantiles. Other methods give those of a Gaussian.
        """
        mean, sd = self.whole(np.array([self.law.mean, self.law.sd()]))[name]
        levels = np.array([0.5, 0.025, 0.975])
        quantiles = mean + np.outer(special.ndtri(levels), sd)
        figures = {"sd_log" if logarithmic else "sd": sd}
        if isinstance(chains := self.result, Chains):
            quantiles = np.quantile(self.whole(chains.draws)[name], levels, axis=(0, 1))
            figures |= {"rhat": chains.rhats[name], "effective_size": chains.effective_sizes[name]}
        return [
            {"median": median, "interval_95": interval, "unit": unit}
            | {key: float(values[entry]) for key, values in figures.items()}
            for entry, (median, *interval) in enumerate(
                (np.exp(quantiles) if logarithmic else quantiles).T.tolist()
            )
        ]

    def whole(self, values: Array) -> dict[str, Array]:
        """Each part of a parameter vector or block, gathered."""
        return self.posterior.prior.layout.whole_parts(values)
