"""All errors of a model's outputs as one Gaussian, and what the residuals then say of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.inference.error_fields import (
    ErrorField,
    NoiseWithFields,
    field_covariance,
    field_draws,
)
from geobayes.model import Linearization, Model
from geobayes.parallel.streams import Stream
from geobayes.partial_models import resized

DRAWS = 200  # they give an sd to 5 %


@dataclass(frozen=True)
class ErrorBudget:
    """A model's outputs err by `mean` + `patterns`' w, where w is standard normal.

    The first outputs are the data, whose readings also have the `measurement` noise. Any
    `fields` are further errors, too rich for a few patterns.
    """

    measurement: Gaussian
    mean: Array
    patterns: Array
    fields: tuple[ErrorField, ...] = ()

    @classmethod
    def of_noise(cls, measurement: Gaussian, outputs: int) -> ErrorBudget:
        return cls(measurement, np.zeros(outputs), np.zeros((0, outputs)))

    def plus(self, mean: Array | float, patterns: Array) -> ErrorBudget:
        """With a further, independent error."""
        if not (len(patterns) or np.any(mean)):
            return self
        return replace(self, mean=self.mean + mean, patterns=np.vstack([self.patterns, patterns]))

    @cached_property
    def _fields_in_data(self) -> list[ErrorField]:
        return [(loading[: self.measurement.layout.size], law) for loading, law in self.fields]

    @cached_property
    def _base(self) -> Gaussian:
        """The noise, but for the patterns."""
        if not self.fields:
            return self.measurement
        return NoiseWithFields(self.measurement, self._fields_in_data)

    def covariance(self, block: Array) -> Array:
        """That of `noise` times each row. It needs no factor."""
        in_data = self.patterns[:, : block.shape[1]]
        return self._base.covariance(block) + block @ in_data.T @ in_data

    @cached_property
    def components(self) -> tuple[Array, Array, Array]:
        """The patterns, turned so that the data see each by itself, the largest first.

        Returns:
            Their variances in units of the noise's; the patterns; and the noise's precision times
            their part in the data.
        """
        patterns = self.patterns
        if len(patterns) > patterns.shape[1]:
            patterns = np.linalg.qr(patterns, mode="r")  # the same covariance, from fewer rows
        in_data = patterns[:, : self.measurement.layout.size]
        if len(patterns) == 0:
            return np.empty(0), patterns, in_data
        weighted = self._base.precision(in_data)
        variances, vectors = linalg.eigh(in_data @ weighted.T)
        variances[variances < 1e-14 * max(variances[-1], 1.0)] = 0.0
        return variances[::-1], vectors.T[::-1] @ patterns, vectors.T[::-1] @ weighted

    @cached_property
    def noise(self) -> Gaussian:
        """The law of the data less the model."""
        base, (variances, patterns, weighted) = self._base, self.components
        count, seen = base.layout.size, variances > 0
        if not (seen.any() or self.mean[:count].any()):
            return base
        roots = np.sqrt(variances[seen])[:, None]
        directions, duals = patterns[seen, :count] / roots, weighted[seen] / roots
        mean = base.mean + self.mean[:count]
        return LowRankUpdate(base, mean, directions, duals, 1 + variances[seen])

    def expected(self, residuals: Array, outputs: slice = slice(None)) -> Array:
        """The error that each row of residuals leads one to expect, both less their means."""
        error = residuals @ self._gain.T @ self.components[1][:, outputs]
        if self.fields:
            error += self.expected_of_fields(residuals)[..., outputs]
        return error

    def expected_of_fields(self, residuals: Array) -> Array:
        weighted = resized(self.noise.precision(np.atleast_2d(residuals)), len(self.mean))
        return field_covariance(self.fields, weighted).reshape(*residuals.shape[:-1], -1)

    def expected_transpose(self, block: Array) -> Array:
        """The transpose of `expected`, for weights on all outputs."""
        weights = block @ self.components[1].T @ self._gain
        if self.fields:
            in_data = field_covariance(self.fields, block)[:, : self.measurement.layout.size]
            weights += self.noise.precision(in_data)
        return weights

    @cached_property
    def _gain(self) -> Array:
        variances, _, weighted = self.components
        return weighted * ((variances > 0) / (1 + variances))[:, None]

    @cached_property
    def unexplained(self) -> Array:
        """The patterns of the error that a residual leaves open. With fields, they are draws."""
        variances, patterns, _ = self.components
        if not self.fields:
            return patterns / np.sqrt(1 + variances)[:, None]
        stream, members = Stream(0).child("unexplained"), range(DRAWS)
        errors = stream.normal(members, slice(0, len(patterns))) @ patterns
        errors += field_draws(self.fields, stream, members)
        noise = self.measurement.deviations(stream.child("noise"), members)
        return (errors - self.expected(errors[:, : noise.shape[1]] + noise)) / np.sqrt(DRAWS)


class Corrected(Model):
    """A model's outputs, plus the error that its residual leads one to expect in each."""

    def __init__(
        self, model: Model, budget: ErrorBudget, data: Array, outputs: slice = slice(None)
    ) -> None:
        self._model, self._outputs, self._mean = model, outputs, budget.mean[outputs]
        self._target = data - budget.measurement.mean - budget.mean[: len(data)]
        self._offset = self._mean + budget.expected(self._target, outputs)
        self._budget = budget
        self.layout, self.data_size = model.layout, len(self._mean)

    def of(self, values: Array) -> Array:
        """From the model's own outputs, or from a block of them."""
        return self.change(values) + self._offset

    def change(self, values: Array) -> Array:
        """Likewise, from a change in them."""
        in_data = values[..., : len(self._target)]
        return values[..., self._outputs] - self._budget.expected(in_data, self._outputs)

    def __call__(self, block: Array) -> Array:
        return self.of(self._model(block))

    def predict(self, parameters: Array) -> Array:
        return self.of(self._model.predict(parameters))

    def linearize(self, parameters: Array) -> Linearization:
        return self.chained(self._model.linearize(parameters))

    def chained(self, inner: Linearization) -> Linearization:
        def vjp(block: Array) -> Array:
            weights = np.zeros((len(block), self._model.data_size))
            weights[:, self._outputs] = block
            weights[:, : len(self._target)] -= self._budget.expected_transpose(weights)
            return inner.vjp(weights)

        return Linearization(self.of(inner.value), lambda block: self.change(inner.jvp(block)), vjp)
