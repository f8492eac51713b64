"""What the MAP search and the Laplace approximation need of the Gauss-Newton Hessian.

H = J' N^-1 J + C^-1, with J the Jacobian, N the noise covariance and C the prior covariance.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.model import Linearization
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

# Right-hand sides in one call of jvp or vjp: enough for fast block solves, in bounded memory.
BLOCK = 64


@dataclass(frozen=True)
class Spectrum:
    """Solutions of J' N^-1 J v = eigenvalue C^-1 v, largest first.

    An eigenvalue above 1 marks a direction in which the data say more than the prior.
    """

    eigenvalues: Array
    directions: Array  # the rows v, orthonormal in C^-1
    duals: Array  # C^-1 v


class Hessian(ABC):
    """H at one point, with the prior and the noise tempered.

    Attributes:
        reuse_radius: How far the point may move, in prior sds, while this H still gives good steps.
        polishes: Whether steps are cheap enough for a long search to go on past its tolerance.
        secant_reach: Within so many posterior sds of the MAP, past steps may correct it.
        step_errors: The least and the greatest relative error of a step's solve.
        data_basis: Rows of weights on the data, whose weighted sums hold nearly all that the data
            say. A Hessian that is given an earlier one's basis may leave out the rest.
        is_exact: False if it did so, or if its linearisation is rough. It then serves for steps
            alone, and not for the covariance.
    """

    reuse_radius = 0.0
    polishes = True
    secant_reach = np.inf
    step_errors = 1e-3, 0.1
    data_basis: Array | None = None

    def __init__(
        self,
        posterior: Posterior,
        linearization: Linearization,
        groups: Groups,
        data_basis: Array | None = None,
    ) -> None:
        self.posterior, self.layout = posterior, posterior.prior.layout
        self.prior = posterior.tempered_prior
        self.noise = posterior.tempered_noise
        self.groups = groups
        self.is_exact = not linearization.is_rough
        self._prepare(linearization, data_basis)

    @abstractmethod
    def _prepare(self, linearization: Linearization, data_basis: Array | None) -> None: ...

    @abstractmethod
    def misfit_action(self, block: Array) -> Array:
        """J' N^-1 J times each row."""

    @abstractmethod
    def solve(self, vector: Array, accuracy: float, damping: float) -> Array:
        """H^-1 vector, to a relative `accuracy`, with C^-1 counted `damping` times in H."""


class LowRankHessian(Hessian):
    """One whose covariance is the prior's, narrowed along some directions."""

    @abstractmethod
    def spectrum(self, stream: Stream) -> Spectrum:
        """The eigenpairs that matter. `stream` keys any random probes."""
