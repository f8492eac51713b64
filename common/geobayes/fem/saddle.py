"""A Krylov solver for Stokes flow on Taylor-Hood elements, which thin cells do not slow down.

    [A  B'] [u]   [f]
    [B  0 ] [p] = [g]

GMRES is preconditioned by the upper triangle, with a pressure mass matrix over the viscosity in
place of B A^-1 B'. One multigrid cycle stands for A^-1. Its smoother solves each line of nodes
across the thin direction exactly, and its coarse level has linear elements.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import basix
import dolfinx
import numpy as np
import ufl
from petsc4py import PETSc
from ufl.core.expr import Expr

from geobayes.arrays import Array, Indices, Mask
from geobayes.fem.constraints import Constraints
from geobayes.fem.dofs import component_of_dofs, components
from geobayes.fem.forms import LocalMatrix, Projection, dof_count
from geobayes.fem.solver import ALGEBRAIC_MULTIGRID, MatrixKind, PetscSolver, fill, pattern_matrix
from geobayes.parallel.prolongation import Prolongation, selection

# The inner solvers, as PETSc's options. Those in PETSC_OPTIONS come first.
_OPTIONS = {
    "fieldsplit_u_ksp_type": "preonly",
    "fieldsplit_u_mg_levels_ksp_max_it": 2,
    "fieldsplit_u_mg_levels_pc_type": "asm",
    "fieldsplit_u_mg_levels_sub_pc_type": "lu",
    "fieldsplit_u_mg_levels_sub_pc_factor_mat_ordering_type": "rcm",
    "fieldsplit_u_mg_coarse_pc_type": ALGEBRAIC_MULTIGRID,
    "fieldsplit_u_mg_coarse_pc_hypre_boomeramg_strong_threshold": 0.6,
    # The diagonal of a mass matrix leaves these eigenvalues, on any mesh.
    "fieldsplit_p_ksp_type": "chebyshev",
    "fieldsplit_p_ksp_chebyshev_eigenvalues": "0.45,2.7",
    "fieldsplit_p_ksp_max_it": 4,
    "fieldsplit_p_ksp_norm_type": "none",
    "fieldsplit_p_pc_type": "jacobi",
}


@dataclass(frozen=True)
class Stokes:
    """What the solver needs to know, beyond the matrix."""

    viscosity: Expr
    line_of_dofs: Indices  # dofs that lie above each other share a number
    line_length: int  # the most nodes on a line


class StokesPlan:
    """Makes the solvers of one problem, which share all that depends on its mesh alone."""

    def __init__(
        self, stokes: Stokes, constraints: Constraints, unknowns: Prolongation, entries: Projection
    ) -> None:
        self.stokes, self._space, self._free = stokes, constraints.space, constraints.free_dofs
        self._unknowns, self._entries, self._comm = unknowns, entries, unknowns.comm
        self._component = component_of_dofs(self._space)
        self.dimension = self._space.mesh.topology.dim
        self.is_pressure = self._component[self._free] == self.dimension

    def __call__(self, matrix: PETSc.Mat, kind: MatrixKind) -> PetscSolver:
        return _StokesSolver(matrix, kind, self)

    def index_set(self, chosen: Mask) -> PETSc.IS:
        numbers = self._unknowns.start + np.flatnonzero(chosen)
        return PETSc.IS().createGeneral(numbers.astype(PETSc.IntType), self._comm)

    def _labels(self, chosen: Mask, labels: Indices | None = None) -> Indices:
        """For each unknown that this rank touches: its label if chosen, and else -1.

        By default, the chosen unknowns are counted through the ranks.
        """
        if labels is None:
            labels = (self._comm.exscan(int(chosen.sum())) or 0) + np.cumsum(chosen) - 1
        return self._unknowns.fetch(np.where(chosen, labels, -1).astype(float)).astype(int)

    @cached_property
    def lines(self) -> tuple[PETSc.Mat, Indices]:
        """The part of A within lines, and which entries of the whole matrix fill it."""
        line = self._labels(~self.is_pressure, self.stokes.line_of_dofs[self._free])
        rows, columns = self._entries.pattern(line)
        (within,) = np.nonzero((rows == columns) & (rows >= 0))
        rows, columns = (a[within] for a in self._entries.pattern(self._labels(~self.is_pressure)))
        return pattern_matrix(rows, columns, (~self.is_pressure).sum(), self._comm), within

    @cached_property
    def pressure_mass(self) -> tuple[PETSc.Mat, Callable[[], Array]]:
        """Its pattern, and a function that gives its entries at the present state."""
        scalar = dolfinx.fem.functionspace(self._space.mesh, ("Lagrange", 1))
        dofs = np.empty(dof_count(scalar), int)
        dofs[scalar.dofmap.list] = components(self._space)[-1].dofmap.list
        p, q = ufl.TrialFunction(scalar), ufl.TestFunction(scalar)
        local = LocalMatrix(-p * q / (2 * self.stokes.viscosity) * ufl.dx(degree=2))
        projection = Projection(local, self._unknowns.matrix[dofs])
        pattern = projection.pattern(self._labels(self.is_pressure))
        matrix = pattern_matrix(*pattern, self.is_pressure.sum(), self._comm)
        return matrix, lambda: projection(local.values())

    @cached_property
    def coarsening(self) -> tuple[PETSc.Mat, Array]:
        """From velocities at the vertices to all velocity unknowns; and which of those it ignores.

        A vertex keeps all its components, fixed or not, so that multigrid can tell them apart.
        """
        dimension, size = self.dimension, len(self._component)
        ends, vertex = np.zeros((size, 2), int), np.full(size, -1)
        velocities = components(self._space)[:-1]
        topology = basix.topology(self._space.mesh.basix_cell())
        pairs = [corner * 2 for corner in topology[0]] + topology[1]
        for scalar in velocities:
            ends[scalar.dofmap.list] = scalar.dofmap.list[:, pairs]
            corners = np.s_[:, : dimension + 1]
            vertex[scalar.dofmap.list[corners]] = velocities[0].dofmap.list[corners]

        vertex = vertex[self._free]
        ours, own_vertex = vertex >= 0, np.unique(vertex[vertex >= 0])
        slots = dimension * np.searchsorted(own_vertex, vertex) + self._component[self._free]
        count = dimension * len(own_vertex)
        labels = self._labels(ours, (self._comm.exscan(count) or 0) + slots)
        total = self._comm.allreduce(count)
        first, second = ends[self._free[~self.is_pressure]].T
        rows = (self._unknowns.matrix[first] + self._unknowns.matrix[second]) / 2
        rows = rows @ selection(labels, total)
        rows.sort_indices()
        matrix = PETSc.Mat().createAIJ(
            ((len(first), None), (count, total)),
            csr=(rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data),
            comm=self._comm,
        )
        return matrix, (~np.isin(np.arange(count), slots[ours])).astype(float)


class _StokesSolver(PetscSolver):
    prefix = "stokes_"

    def __init__(self, matrix: PETSc.Mat, kind: MatrixKind, plan: StokesPlan) -> None:
        super().__init__(matrix, kind)
        self._plan = plan
        self._lines, self._mass = plan.lines[0].duplicate(), plan.pressure_mass[0].duplicate()
        self._coarse: PETSc.Mat = None

    def factor(self, values: Array) -> None:
        plan = self._plan
        fill(self.matrix, values)
        fill(self._lines, values[plan.lines[1]])
        fill(self._mass, plan.pressure_mass[1]())

        # Pressures are scaled so that both equations count alike in the residual.
        stiffness = self._lines.getDiagonal()
        scale = self._mass.getDiagonal()
        scale.array[:] = np.sqrt(stiffness.sum() / stiffness.getSize() / -scale.array)
        self._mass.diagonalScale(scale, scale)
        self._scale = np.ones(len(plan.is_pressure))
        self._scale[plan.is_pressure] = scale.array
        whole = PETSc.Vec().createWithArray(self._scale, comm=self.comm)
        self.matrix.diagonalScale(whole, whole)
        self.set_up()
        if self.ksp.getPC().getType() == "fieldsplit":
            # With this overlap, each rank has the whole of its lines.
            overlap = {"fieldsplit_u_mg_levels_pc_asm_overlap": plan.stokes.line_length}
            with _default_options(_OPTIONS | overlap):
                self._set_up_blocks()

    def solve(self, block: Array, transpose: bool, tolerance: float) -> Array:
        return self._scale * super().solve(self._scale * block, transpose, tolerance)

    def configure(self) -> None:
        self.ksp.setType("gmres")
        self.ksp.setGMRESRestart(100)
        self.ksp.setPCSide(PETSc.PC.Side.RIGHT)
        split, plan = self.ksp.getPC(), self._plan
        split.setType("fieldsplit")
        split.setFieldSplitIS(
            ("u", plan.index_set(~plan.is_pressure)), ("p", plan.index_set(plan.is_pressure))
        )
        split.setFieldSplitType(PETSc.PC.CompositeType.SCHUR)
        split.setFieldSplitSchurFactType(PETSc.PC.SchurFactType.UPPER)
        split.setFieldSplitSchurPreType(PETSc.PC.SchurPreType.USER, self._mass)

    def _set_up_blocks(self) -> None:
        velocity, pressure = self.ksp.getPC().getFieldSplitSubKSP()
        stiffness, cycle = velocity.getOperators()[0], velocity.getPC()
        interpolation, ignored = self._plan.coarsening
        if self._coarse is None:
            cycle.setType("mg")
            cycle.setMGLevels(2)
            cycle.setMGInterpolation(1, interpolation)
            velocity.setFromOptions()
            pressure.setFromOptions()

        self._coarse = stiffness.ptap(interpolation, self._coarse)
        coarse = PETSc.Mat().createAIJ(self._coarse.getSizes(), nnz=1, comm=self.comm)
        coarse.setDiagonal(PETSc.Vec().createWithArray(ignored, comm=self.comm))
        coarse.axpy(1.0, self._coarse)
        coarse.setBlockSize(self._plan.dimension)
        cycle.getMGCoarseSolve().setOperators(coarse)
        cycle.getMGSmoother(1).setOperators(stiffness, self._lines)
        pressure.setOperators(self._mass)
        velocity.setUp()


@contextlib.contextmanager
def _default_options(defaults: Mapping[str, object]) -> Iterator[None]:
    options = PETSc.Options()
    added = [name for name in defaults if name not in options]
    for name in added:
        options[name] = defaults[name]
    try:
        yield
    finally:
        for name in added:
            del options[name]
