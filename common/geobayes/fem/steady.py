"""A steady equation R(u) = 0 under constraints, solved by Newton's method."""

from functools import cached_property

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from scipy import sparse
from scipy.linalg import blas

from geobayes.arrays import Array, Indices
from geobayes.errors import SolveError
from geobayes.fem.constraints import Constraints
from geobayes.fem.dofs import component_of_dofs, components, dof_coordinates
from geobayes.fem.forms import LocalMatrix, LocalVector, Projection, is_affine
from geobayes.fem.jacobian import STEP_ACCURACY, KeptJacobian
from geobayes.fem.saddle import Stokes, StokesPlan
from geobayes.fem.solver import FEW_LAYERS, SYMMETRIC, Factor, MatrixKind, SolverPool
from geobayes.parallel.layout import sum_over

MAX_STEPS = 200  # generous, since most steps reuse a factor and are cheap
TOLERANCE = 1e-10  # on the last step in each component, relative to its largest value
JACOBIAN_TOLERANCE, ROUGH_TOLERANCE = 1e-8, 1e-5  # likewise, for where a Jacobian is made


class SteadyProblem:
    """A steady equation R(u) = 0, solved by Newton's method, or at once if it is linear.

    Args:
        residual: R, a linear form in its test function. Each solve uses its other coefficients as
            they then stand.
        state: The Function u in it, which receives the solution.
        constraints: Fixed values, periodicity and slip.
        kind: Of the Jacobian: "general"; "symmetric", if R is the derivative of an energy; or
            "positive", if the Jacobian is also positive definite. Or "diffusive", if it is not
            symmetric, but needs no pivoting.
        start: A first guess of this rank's dofs, in the state's unit. It must meet the constraints
            with their values at zero, since those values are added to it.
        stokes: Lets a large Stokes problem be solved by a Krylov method.

    Attributes:
        is_linear: Whether R is linear in u, as found from the form.
        load: Point sources, by this rank's dof. They are subtracted from the assembled residual.
        scale: The least size that the state is taken to have, where Newton's steps are measured.
        tolerance: On the last of those steps, in `solve_from_here`.
        assembled: The last Jacobian that was factored, over this rank's cells and dofs.
    """

    def __init__(
        self,
        residual: ufl.Form,
        state: dolfinx.fem.Function,
        constraints: Constraints | None = None,
        kind: MatrixKind = "general",
        *,
        start: Array | float = 0.0,
        stokes: Stokes | None = None,
    ) -> None:
        space = state.function_space
        self.residual, self.state, self.kind = residual, state, kind
        self.comm = space.mesh.comm
        constraints = constraints or Constraints(space)
        self.prolongation, offset = constraints.resolve()
        self.offset = offset + start
        self._free_dofs = constraints.free_dofs
        self.scale, self.tolerance = 1e-300, TOLERANCE
        self.load: Array | float = 0.0  # point sources: by dof, subtracted from the residual
        self.jacobian = ufl.algorithms.expand_derivatives(ufl.derivative(residual, state))
        self.is_linear = is_affine(residual, state)
        self._vector = LocalVector(residual)
        self._matrix = LocalMatrix(self.jacobian)
        self._projection = Projection(self._matrix, self.prolongation.matrix)
        numbers = component_of_dofs(space)
        count = len(components(space))
        self._component_dofs: list[Indices | slice] = [
            np.flatnonzero(numbers == i) if count > 1 else slice(None) for i in range(count)
        ]
        self._is_thin = stokes is not None and stokes.line_length <= 2 * FEW_LAYERS + 1
        krylov = None
        if stokes:
            krylov = StokesPlan(stokes, constraints, self.prolongation, self._projection)
        self._pool = SolverPool(
            *self._projection.pattern(self.prolongation.columns),
            self.prolongation.local_size,
            self.comm,
            kind,
            dimension=space.mesh.topology.dim,
            krylov=krylov,
        )
        self._last_solution: Array | None = None
        self._last_factor: Factor | None = None
        self._norm_at_rest = 0.0

    @cached_property
    def places(self) -> Array:
        """A row of coordinates for each unknown, whole on every rank."""
        own = dof_coordinates(self.state.function_space)[self._free_dofs]
        return np.concatenate(self.comm.allgather(own))

    def solve(self) -> None:
        """Puts the solution into `state`. Raises SolveError if it finds none."""
        if self.is_linear:
            self.solve_linear(many=False)
        else:
            self._solve_nonlinear(TOLERANCE)

    def solve_and_factor(self, *, rough: bool = False) -> Factor:
        """Solves, and returns the factored Jacobian there. `rough` stops at five digits."""
        if self.is_linear:
            return self.solve_linear()[0]
        self._solve_nonlinear(ROUGH_TOLERANCE if rough else JACOBIAN_TOLERANCE)
        self._last_factor = None  # so that its solver can serve again
        self._last_factor = factor = self.factor(many=True)
        # One step with it gains more digits than several with an old one.
        last_step = -factor.solve(self._reduced_residual()[None], tolerance=STEP_ACCURACY)[0]
        self.state.x.array[:] += self.prolongation.apply(last_step)
        self._last_solution = self.state.x.array.copy()
        return factor

    def solve_linear(self, *, many: bool = True) -> tuple[Factor, Array]:
        """Solves a linear problem. Returns its matrix, and this rank's slice of the unknowns."""
        self.state.x.array[:] = self.offset
        factor = self.factor(many=many)
        return factor, self.correct(factor)

    def correct(self, factor: Factor) -> Array:
        """Solves a linear problem from the present state, with the last factor that was made.

        Returns the change of this rank's slice of the unknowns.
        """
        residual = self._reduced_residual()
        unknowns = -factor.solve(residual[None])[0]
        step = self.prolongation.apply(unknowns)
        # A matrix that is singular but for round-off factors without complaint.
        left = residual + self.prolongation.transpose(self.assembled @ step)
        if not self._dot(left, left) <= 1e-8 * self._dot(residual, residual):
            raise SolveError("The equations have no unique solution: their matrix is singular.")
        self.state.x.array[:] += step
        return unknowns

    def solve_from_here(self, *, keep_jacobian: bool) -> None:
        """Solves by Newton's method from the present state. `keep_jacobian` reuses the last."""
        if not keep_jacobian:
            self._last_factor = None
        self._newton(self.state.x.array.copy(), self.tolerance)

    def release_solvers(self) -> None:
        """Frees the factors that nothing holds, when no solve is to follow soon."""
        self._pool.release()

    def _solve_nonlinear(self, tolerance: float) -> None:
        if self._last_solution is not None:
            try:
                self._newton(self._last_solution, tolerance)
                return
            except SolveError:
                pass  # whether there is a solution must not depend on what was solved before
        self._newton(None, tolerance)

    def _newton(self, start: Array | None, tolerance: float) -> None:
        dofs, has_energy = self.state.x.array, self.kind in SYMMETRIC
        dofs[:] = self.offset if start is None else start
        residual = self._reduced_residual()
        norm = self._dot(residual, residual)
        if start is None:
            self._norm_at_rest, self._last_factor = norm, None
        # The last solve's Jacobian suits its solution. A failure must not leave one behind.
        factor, self._last_factor = self._last_factor, None
        jacobian = KeptJacobian(factor, self._dot, has_energy=has_energy) if factor else None
        # One far too stiff for today's coefficients takes short steps too, but leaves this much.
        stalled_norm = max(1e-10 * norm, (100 * tolerance) ** 2 * self._norm_at_rest)
        last_size = np.inf
        for count in range(MAX_STEPS):
            if jacobian:
                change = jacobian.step(residual)
                size = self._relative_size(change)
                stalls = size < tolerance and self._dot(residual, residual) > stalled_norm
                if stalls or not jacobian.serves(size):
                    jacobian = None
            is_fresh = jacobian is None
            if jacobian is None:
                del factor  # so that its solver can serve again
                factor, stalled_norm = self.factor(many=False), np.inf
                jacobian = KeptJacobian(factor, self._dot, has_energy=has_energy)
                change = jacobian.step(residual)
                size = self._relative_size(change)
                if size > 0.5 * last_size and self._is_round_off(residual):
                    break
            if size < tolerance:
                dofs += self.prolongation.apply(change)
                break

            # The first step from rest is whole, to satisfy linear equations such as div u = 0.
            is_whole = count == 0 and start is None and has_energy
            length, following = self._advance(change, residual, size > 1e-6 and not is_whole)
            if length == 0 and is_fresh:
                raise SolveError("Newton's method found no step that improves the solution.")
            if length == 0 or is_whole:
                jacobian = None
            else:
                jacobian.learn(length * change, following - residual, size)
            residual, last_size = following, size
        else:
            raise SolveError(f"Newton's method did not converge in {MAX_STEPS} steps.")
        self._last_solution, self._last_factor = dofs.copy(), factor

    def _advance(self, change: Array, residual: Array, search: bool) -> tuple[float, Array]:
        """Moves the state along `change`. Returns the share of it taken, and the new residual."""
        dofs = self.state.x.array
        origin = dofs.copy()
        direction = self.prolongation.apply(change)
        slope = self._dot(residual, change)
        norm = self._dot(residual, residual)
        length = 1.0
        for _ in range(30):
            dofs[:] = origin + length * direction
            trial = self._reduced_residual()
            trial_slope = self._dot(trial, change)
            if not np.isfinite(trial_slope):
                length /= 4
            elif not search:
                return length, trial
            elif self.kind in SYMMETRIC and slope < 0:
                # The residual is an energy's gradient: stop near the least energy on the line.
                if trial_slope <= -0.25 * slope:
                    return length, trial
                length *= max(slope / (slope - trial_slope), 0.1)
            elif self._dot(trial, trial) < norm:
                return length, trial
            else:
                length /= 2
        dofs[:] = origin
        return 0.0, residual

    def factor(self, *, many: bool) -> Factor:
        """Returns the Jacobian at the state, factored. `many` if it is to serve many solves."""
        values = self._matrix.values()
        self.assembled = self._matrix.with_values(values)
        return self._pool.factor(self._projection(values), many=many or self._is_thin)

    def factor_apart(self) -> Factor:
        """As `factor`, with a solver of its own, which is freed with it."""
        return self._pool.factor_apart(self._projection(self._matrix.values()))

    @property
    def has_light_factors(self) -> bool:
        """Whether hundreds of them may be held at once."""
        return self._pool.is_light

    def assemble_jacobian(self) -> sparse.csr_array:
        """Returns the Jacobian at the state, over this rank's cells and dofs."""
        return self._matrix.assemble()

    def _reduced_residual(self) -> Array:
        return self.prolongation.transpose(self._vector.assemble() - self.load)

    def _dot(self, left: Array, right: Array) -> float:
        own = blas.ddot(left, right) if len(left) else 0.0  # unlike NumPy's, it overflows quietly
        return float(sum_over(self.comm, np.array(own)))

    def _relative_size(self, change: Array) -> float:
        """The largest change of any component, relative to that component's largest value."""
        step = self.prolongation.apply(change)
        both = step, self.state.x.array + step
        peaks = np.array(
            [[np.abs(a[dofs]).max(initial=0.0) for a in both] for dofs in self._component_dofs]
        )
        self.comm.Allreduce(MPI.IN_PLACE, peaks, op=MPI.MAX)
        return float((peaks[:, 0] / np.maximum(peaks[:, 1], self.scale)).max())

    def _is_round_off(self, residual: Array) -> bool:
        """Whether the residual is as small as the cancellation in its terms allows."""
        terms = self.prolongation.transpose(abs(self.assembled) @ np.abs(self.state.x.array))
        return self._dot(residual, residual) <= 1e-28 * self._dot(terms, terms)
