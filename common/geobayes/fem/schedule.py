"""What changes in a transient problem at given times: a coefficient, a load or a fixed value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.fem.observation import observe_points
from geobayes.parallel.prolongation import Prolongation

type Target = dolfinx.fem.Function | dolfinx.fem.Constant | Literal["load", "fixed", "jump"]


@dataclass(frozen=True)
class Schedule:
    """A value that steps in time. Its target is the sum of value * weights over its schedules.

    Attributes:
        target: A Function or a Constant of the residual. Or "load", for a source at each of its
            dofs, which is subtracted from the assembled residual. Or "fixed", which adds to the
            values of dofs that the constraints fix. Or "jump": at each change of the value, the
            state jumps by that much, at fixed dofs or free ones.
        times: When each value begins, rising. Before the first the value is zero, so -inf gives
            a value that has always held.
        values: One for each time, in the target's unit.
        dofs: The entries of the target, on this rank, that the value acts on. By default, all;
            or for "fixed", all that are fixed.
        weights: A factor for each of those.
    """

    target: Target
    times: ArrayLike
    values: ArrayLike
    dofs: Indices | None = None
    weights: ArrayLike = 1.0

    @classmethod
    def point_source(
        cls, space: dolfinx.fem.FunctionSpace, point: ArrayLike, times: ArrayLike, values: ArrayLike
    ) -> Schedule:
        """A source at one `point` of the mesh of `space`, such as a well. See the attributes."""
        shares = dolfinx.fem.Function(space)
        shares.x.array[:] = observe_points(space, point).toarray()[0]
        shares.x.scatter_reverse(dolfinx.la.InsertMode.add)
        (dofs,) = np.nonzero(shares.x.array)
        return cls("load", times, values, dofs, shares.x.array[dofs])


class Timetable:
    """Sets the targets of several schedules. `load` and `fixed` have an entry for each dof."""

    def __init__(
        self, schedules: Sequence[Schedule], residual: ufl.Form, unknowns: Prolongation
    ) -> None:
        self._is_fixed = np.diff(unknowns.matrix.indptr) == 0
        self.load, self.fixed = np.zeros((2, len(self._is_fixed)))
        dofmap = residual.arguments()[0].ufl_function_space().dofmap
        self._owned = dofmap.index_map.size_local * dofmap.index_map_bs
        self._schedules = schedules
        for schedule in schedules:
            self._check(schedule, residual, unknowns.comm)
        self._times = [np.asarray(schedule.times, float) for schedule in schedules]
        self._values = [np.append(0.0, schedule.values) for schedule in schedules]
        for times, values in zip(self._times, self._values, strict=True):
            if times.shape != (len(values) - 1,) or not (np.diff(times) > 0).all():
                raise InputError("A schedule needs rising times, and a value for each.")
        self.changes = np.unique(np.concatenate([[], *self._times]))
        self._period: int | None = None

    def set_until(self, time: float, *, force: bool = False) -> None:
        """To the values that hold just before this time. `force` if others share the targets."""
        period = int(np.searchsorted(self.changes, time))
        if period == self._period and not force:
            return
        self._period = period
        for schedule in self._schedules:
            self._entries(schedule.target)[:] = 0.0
        for schedule, times, values in zip(self._schedules, self._times, self._values, strict=True):
            entries = self._entries(schedule.target)
            is_fixed = isinstance(schedule.target, str) and schedule.target == "fixed"
            every = self._is_fixed if is_fixed else slice(None)
            dofs = every if schedule.dofs is None else schedule.dofs
            value = values[np.searchsorted(times, time)]
            entries[dofs] += np.multiply(value, schedule.weights)
        self.load[self._owned :] = (
            0.0  # the ranks' loads are summed, so a ghost's would count twice
        )

    def _check(self, schedule: Schedule, residual: ufl.Form, comm: MPI.Intracomm) -> None:
        target, dofs = schedule.target, schedule.dofs
        in_residual = any(
            target is each for each in (*residual.coefficients(), *residual.constants())
        )
        if not (target in ("load", "fixed", "jump") if isinstance(target, str) else in_residual):
            raise InputError(
                'A schedule\'s target is "load", "fixed", "jump", or a coefficient of the residual.'
            )
        names_dofs = isinstance(target, str) and target == "fixed" and dofs is not None
        if comm.allreduce(names_dofs and not self._is_fixed[dofs].all(), op=MPI.LOR):
            raise InputError('A schedule for "fixed" names a free dof. Fix it in the constraints.')

    def _entries(self, target: Target) -> Array:
        if isinstance(target, str):
            return {"load": self.load, "fixed": self.fixed, "jump": self.fixed}[target]
        is_constant = isinstance(target, dolfinx.fem.Constant)
        return target.value.reshape(-1) if is_constant else target.x.array
