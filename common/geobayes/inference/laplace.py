"""The Laplace approximation: a Gaussian at the MAP, with the Gauss-Newton Hessian as precision."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.inference.data_space import DataSpaceHessian
from geobayes.inference.hessian import Hessian, LowRankHessian
from geobayes.inference.map_estimate import find_map, off_the_plateau
from geobayes.inference.matrix_free import MAX_ENTRIES, MatrixFreeHessian
from geobayes.inference.optimality import MAX_PATTERNS, SparseHessian, SparseLaw, is_sparse
from geobayes.parallel.checkpoint import Vectors
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

type Solver = Literal["data-space", "sparse", "newton-cg"]

_HESSIANS: dict[Solver, type[Hessian]] = {
    "data-space": DataSpaceHessian,
    "sparse": SparseHessian,
    "newton-cg": MatrixFreeHessian,
}
TOLERANCE = 1e-4  # posterior sds
MAX_ITERATIONS = 200  # only ends a search that is not converging
# Fewer parameters have few eigenpairs. More make a factor of several gigabytes.
SPARSE_PARAMETERS = range(200, 150_000)


@dataclass(frozen=True)
class Laplace:
    """The result of `laplace`: a Gaussian around the most probable parameters, the MAP.

    Attributes:
        law: The Gaussian. Its mean is the MAP, and its precision the Gauss-Newton Hessian there.
        eigenvalues: Of the misfit's Hessian relative to the prior's precision, largest first. One
            above 1 marks a direction in which the data say more than the prior. The solver "sparse"
            needs none, and leaves this empty.
        fitted: The model's data at the MAP.
        converged: Whether the search reached the MAP. If not, do not trust the rest.
        costs: `Posterior.cost` at the start, and after each step.
        solver: The one that was used: "data-space", "sparse" or "newton-cg".
        hessian: For "sparse": the `law`'s precision over `prior_weight`, with its factor.
    """

    law: Gaussian
    eigenvalues: Array
    fitted: Array
    converged: bool
    costs: list[float]
    solver: Solver
    hessian: SparseHessian | None = None

    @property
    def cost(self) -> float:
        """The cost after the last step."""
        return self.costs[-1]

    @property
    def iterations(self) -> int:
        """The number of steps."""
        return len(self.costs) - 1

    @property
    def resolved(self) -> float:
        """How many independent features the data determine."""
        if self.hessian:
            return self.hessian.resolved
        return float((self.eigenvalues / (1 + self.eigenvalues)).sum())

    def after(self, earlier: "Laplace | None") -> "Laplace":
        """Returns this result, with the steps of the `earlier` search that it started from."""
        return replace(self, costs=earlier.costs[:-1] + self.costs) if earlier else self


def choose_solver(data_size: int, parameter_size: int, *, is_sparse: bool = False) -> Solver:
    """Data space, while a solve for each datum is cheap and the Jacobian fits in memory."""
    if data_size <= 500 and data_size * parameter_size <= MAX_ENTRIES:
        return "data-space"
    return "sparse" if is_sparse and parameter_size in SPARSE_PARAMETERS else "newton-cg"


def solver_for(posterior: Posterior, asked: Solver | None = None) -> Solver:
    if asked == "sparse" and not is_sparse(posterior):
        raise InputError(
            'The solver "sparse" needs a steady model on a line or a plane mesh, Matérn or '
            f"independent priors, and at most {MAX_PATTERNS} patterns of model error. Leave the "
            "solver out."
        )
    sizes = posterior.model.data_size, posterior.prior.layout.size
    if asked or choose_solver(*sizes, is_sparse=True) != "sparse":
        return asked or choose_solver(*sizes)
    return choose_solver(*sizes, is_sparse=is_sparse(posterior))


def laplace(
    posterior: Posterior,
    groups: Groups | None = None,
    *,
    solver: Solver | None = None,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    stream: Stream | None = None,
) -> Laplace:
    """Finds the most probable parameters (the MAP), and the Gaussian that fits the posterior there.

    Args:
        posterior: The problem.
        groups: They share the solves for the Jacobian or the eigenvalues.
        solver: "data-space" forms the Jacobian, at one solve a datum. "sparse" factors the
            optimality system of a model that `is_sparse`, at a cost that ignores the data.
            "newton-cg" iterates, and forms the Jacobian only for the covariance, where that is
            cheaper and fits in 160 MB. By default, the first for up to 500 data and 2e7 entries of
            the Jacobian; else the second, if it can be used, for 200 to 150,000 parameters.
        start: The parameters to search from. By default, the prior's mean; and if the data hardly
            feel the parameters there, the best of some draws from the prior too.
        tolerance: The search ends when its next step is shorter than this, in posterior sds.
        max_iterations: The most steps.
        stream: For the probes of "newton-cg"'s randomised eigensolver. By default, `Stream(0)`.

    Returns:
        A `Laplace`. Check its `converged`.

    Raises:
        SolveError: If the model has no solution at the start, or the noise is below its round-off.
    """
    # The MAP depends on the ratio of the weights alone, and so must the path to it.
    prior, weight = posterior.prior, posterior.prior_weight
    posterior = replace(
        posterior, prior_weight=1.0, likelihood_weight=posterior.likelihood_weight / weight
    )
    groups = groups or Groups.single(prior.layout.comm)
    solver = solver_for(posterior, solver)
    record, layout = groups.checkpoint.record("laplace"), prior.layout

    found = record.load(groups, mean=layout, directions=layout, duals=layout, hessian_point=layout)
    precision: SparseHessian | None = None
    if found:
        groups.checkpoint.resumed["map_steps"] += len(found["costs"]) - 1
    else:
        search = functools.partial(
            find_map,
            posterior,
            _HESSIANS[solver],
            groups,
            # In the sds of the narrower posterior, whichever of the two weights was set.
            tolerance=tolerance * min(posterior.likelihood_weight**0.5, 1.0),
            max_iterations=max_iterations,
        )
        estimate = search(
            start=prior.mean if start is None else start, record=record.part("search")
        )
        if start is None and (draw := off_the_plateau(posterior, estimate, groups)) is not None:
            second = search(start=draw, record=record.part("second-search"))
            estimate = second if second.costs[-1] < estimate.costs[-1] - 1 else estimate
        blocks, eigenvalues = {"mean": estimate.parameters[None]}, np.empty(0)
        if isinstance(hessian := estimate.hessian, LowRankHessian):
            probes = (stream or Stream(0)).child("hessian probes")
            # Groups differ by round-off, and so may the signs and the number of their eigenvectors.
            spectrum = groups.agree(hessian.spectrum(probes))
            blocks |= {"directions": spectrum.directions, "duals": spectrum.duals}
            eigenvalues = spectrum.eigenvalues
        else:
            assert isinstance(hessian, SparseHessian)
            blocks["hessian_point"], precision = estimate.hessian_point[None], hessian
        rest: dict[str, Any] = {
            "eigenvalues": eigenvalues,
            "predicted": estimate.fitted,
            "converged": estimate.converged,
            "costs": estimate.costs,
        }
        vectors = {name: Vectors(layout, block) for name, block in blocks.items()}
        record.offer(groups, lambda: rest | vectors, last=True)
        found = rest | blocks

    law: Gaussian
    if "hessian_point" in found:
        if precision is None:  # a checkpoint holds no factor
            point = found["hessian_point"][0]
            there = groups.attempt(lambda: posterior.model.linearize(point))
            precision = SparseHessian(posterior, there, groups)
        precision = precision.simplified()
        law = SparseLaw(found["mean"][0], precision)
    else:
        shrinkage = 1 / (1 + found["eigenvalues"])
        law = LowRankUpdate(prior, found["mean"][0], found["directions"], found["duals"], shrinkage)
    return Laplace(
        law.scaled(1 / weight),
        found["eigenvalues"],
        found["predicted"],
        bool(found["converged"]),
        [weight * float(cost) for cost in found["costs"]],
        solver,
        precision,
    )
