"""The statement of an inverse problem."""

from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.gaussian import Gaussian
from geobayes.model import Model


@dataclass(frozen=True)
class Posterior:
    """data = model(parameters) + noise, with prior and likelihood each raised to its weight."""

    model: Model
    prior: Gaussian
    noise: Gaussian
    data: Array
    prior_weight: float = 1.0
    likelihood_weight: float = 1.0

    def __post_init__(self) -> None:
        if not self.model.layout.matches(self.prior.layout):
            raise InputError(
                f"The model takes {self.model.layout}, but the prior is on {self.prior.layout}."
            )
        count = self.model.data_size
        if np.shape(self.data) != (count,) or self.noise.layout.local_size != count:
            raise InputError(
                f"The model predicts {count} values, but the data have shape "
                f"{np.shape(self.data)} and the noise has {self.noise.layout.local_size}."
            )
        if not np.isfinite(self.data).all():
            raise InputError("Some data are not finite. Leave those readings out.")
        if not (0 < self.prior_weight < np.inf and 0 < self.likelihood_weight < np.inf):
            raise InputError("prior_weight and likelihood_weight must be above zero.")

    @property
    def tempered_prior(self) -> Gaussian:
        return self.prior.scaled(1 / self.prior_weight)

    @property
    def tempered_noise(self) -> Gaussian:
        return self.noise.scaled(1 / self.likelihood_weight)

    def residual(self, predicted: Array) -> Array:
        return predicted + self.noise.mean - self.data

    def misfit(self, predicted: Array) -> float:
        """The squared length of the whitened residual."""
        residual = self.residual(predicted)
        return float(residual @ self.noise.precision(residual[None])[0])

    def prior_distance(self, parameters: Array) -> float:
        """The squared prior norm of the departure from the prior mean."""
        departure = parameters - self.prior.mean
        return self.prior.layout.dot(departure, self.prior.precision(departure[None])[0])

    def cost(self, parameters: Array, predicted: Array) -> float:
        """Minus the log of the posterior density, up to a constant."""
        return 0.5 * (
            self.likelihood_weight * self.misfit(predicted)
            + self.prior_weight * self.prior_distance(parameters)
        )
