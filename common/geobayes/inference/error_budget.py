"""All errors of a model's outputs as one Gaussian, and what the residuals then say of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.model import Linearization, Model


@dataclass(frozen=True)
class ErrorBudget:
    """A model's outputs err by `mean` + `patterns`' w, where w is standard normal.

    The first outputs are the data, whose readings also have the `measurement` noise.
    """

    measurement: Gaussian
    mean: Array
    patterns: Array

    @classmethod
    def of_noise(cls, measurement: Gaussian, outputs: int) -> ErrorBudget:
        return cls(measurement, np.zeros(outputs), np.zeros((0, outputs)))

    def plus(self, mean: Array | float, patterns: Array) -> ErrorBudget:
        """With a further, independent error."""
        if not (len(patterns) or np.any(mean)):
            return self
        return replace(self, mean=self.mean + mean, patterns=np.vstack([self.patterns, patterns]))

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
        weighted = self.measurement.precision(in_data)
        variances, vectors = linalg.eigh(in_data @ weighted.T)
        variances[variances < 1e-14 * max(variances[-1], 1.0)] = 0.0
        return variances[::-1], vectors.T[::-1] @ patterns, vectors.T[::-1] @ weighted

    @cached_property
    def noise(self) -> Gaussian:
        """The law of the data less the model."""
        base, (variances, patterns, weighted) = self.measurement, self.components
        count, seen = base.layout.size, variances > 0
        if not (seen.any() or self.mean[:count].any()):
            return base
        roots = np.sqrt(variances[seen])[:, None]
        directions, duals = patterns[seen, :count] / roots, weighted[seen] / roots
        mean = base.mean + self.mean[:count]
        return LowRankUpdate(base, mean, directions, duals, 1 + variances[seen])

    @property
    def gain(self) -> tuple[Array, Array]:
        """A and B such that r @ A' @ B is the expected error, less its mean, for a residual r."""
        variances, patterns, weighted = self.components
        return weighted * ((variances > 0) / (1 + variances))[:, None], patterns

    @property
    def unexplained(self) -> Array:
        """The patterns of the error that a residual leaves open."""
        variances, patterns, _ = self.components
        return patterns / np.sqrt(1 + variances)[:, None]


class Corrected(Model):
    """A model's outputs, plus the error that its residual leads one to expect in each."""

    def __init__(
        self, model: Model, budget: ErrorBudget, data: Array, outputs: slice = slice(None)
    ) -> None:
        self._model, self._outputs, self._mean = model, outputs, budget.mean[outputs]
        self._target = data - budget.measurement.mean - budget.mean[: len(data)]
        self._weights, patterns = budget.gain
        self._patterns = patterns[:, outputs]
        self.layout, self.data_size = model.layout, len(self._mean)

    def of(self, values: Array) -> Array:
        """From the model's own outputs, or from a block of them."""
        return self.change(values) + self._mean + self._target @ self._weights.T @ self._patterns

    def change(self, values: Array) -> Array:
        """Likewise, from a change in them."""
        in_data = values[..., : len(self._target)]
        return values[..., self._outputs] - in_data @ self._weights.T @ self._patterns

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
            weights[:, : len(self._target)] -= block @ self._patterns.T @ self._weights
            return inner.vjp(weights)

        return Linearization(self.of(inner.value), lambda block: self.change(inner.jvp(block)), vjp)
