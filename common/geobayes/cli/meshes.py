"""Measuring a mesh's error against a second mesh, and refining a default mesh until it is small.

The second mesh has `ratio` times the cells along each axis. If errors fall with the square of the
cells' size, the first one's is (second - first) / (1 - ratio^-2): Richardson's extrapolation.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from geobayes.arrays import Array
from geobayes.cli import memory
from geobayes.cli.application import Problem
from geobayes.errors import InputError, SolveError
from geobayes.inference.laplace import Laplace
from geobayes.mesh.transfer import TransferredModel
from geobayes.model_error.errors import Errors
from geobayes.model_error.learning import MeshError
from geobayes.model_error.points import rms
from geobayes.parallel.failure import on_root
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.report.mesh_error import SMALL_IN_SDS, SMALL_SHARE, MeshReport
from geobayes.report.output import RunOutput

MAX_REFINEMENTS = 3
MAX_REFINED_BYTES = 3e9  # a larger run takes long enough that its user should choose it
# However small the noise, an error under this share of the signal is not refined away.
LEAST_ERROR = 1e-3


class Meshes:
    """A problem on the mesh that it has come to, with the second mesh that measures it."""

    def __init__(self, problem: Problem, groups: Groups) -> None:
        self.problem, self._groups = problem, groups
        self._refinements = 0
        self._is_measured = False
        self._second: Problem | None = None

    def with_uniform_properties(self) -> Meshes:
        """The same mesh, which is not refined, with one value for each field that is inferred."""
        problem = copy.copy(self.problem)
        problem.is_uniform, problem.has_default_mesh = True, False
        problem.uncertainty = problem.uncertainty.uniform()
        return Meshes(problem, self._groups)

    def forward_run(
        self, solve: Callable[[Problem], RunOutput], measure: Callable[[Problem], Array | None]
    ) -> tuple[RunOutput, MeshReport | None]:
        """On a mesh that is fine enough, if that can be had. `measure` gives `at_sensors`."""
        output = solve(self.problem)
        while second := self._yardstick():
            try:
                other, theirs = None, measure(second)
                if theirs is None:
                    theirs = second.gauge(other := solve(second))[0]
            except (InputError, SolveError):
                break
            values, sigma, signal = self.problem.gauge(output)
            error = np.nan_to_num(self._extrapolated(theirs - values))
            self._is_measured = True
            if not self.refine(error, sigma, signal):
                return output, self.report(error, sigma, signal)
            output = other if other and self.problem is second else solve(self.problem)
        self._is_measured = False
        return output, self.report(np.zeros(1), np.ones(1), 1.0)

    def error_of(self, layout: Layout) -> MeshError | None:
        """For the model of all outputs that takes the parameters of `layout`."""
        if (second := self._yardstick()) is None:
            return None

        ours, theirs = (p.uncertainty.plans(layout) for p in (self.problem, second))
        other = Layout([plan.part for plan in theirs], layout.comm)
        typical = other.local(np.concatenate([plan.mean for plan in theirs]))
        pairs = zip(ours, theirs, strict=True)
        fields = {a.name: (a.mesh, b.mesh) for a, b in pairs if not a.spread.is_single}
        try:
            model = TransferredModel(second.model(other, typical), fields)
        except InputError:
            return None

        def error(parameters: Array, values: Array) -> tuple[Array, float]:
            difference = np.zeros(len(values))
            compared = slice(None) if second.reaches is None else second.reaches
            self._is_measured = False
            with contextlib.suppress(SolveError):
                difference[compared] = model.predict(parameters) - values[compared]
                self._is_measured = True
            # The sd is twice what the extrapolation adds to a finer mesh, and at most the whole.
            return self._extrapolated(difference), min(2 / self._ratio**2, 1.0)

        return error

    def outgrow(self, fit: Laplace) -> bool:
        """Moves to the problem's full model, if this fit of the simplified one calls for it."""
        if is_outgrown := self.problem.is_outgrown(fit.law.layout, fit.law.mean, self._groups):
            self._second = None
        return is_outgrown

    def refine(self, error: Array, sigma: Array, signal: float) -> bool:
        """Moves to a finer mesh if the `error` calls for one. An unstated `sigma` is NaN."""
        problem, groups = self.problem, self._groups
        small = np.maximum(SMALL_IN_SDS * sigma, LEAST_ERROR * signal)
        small[np.isnan(sigma)] = SMALL_SHARE * signal or np.inf
        if groups.world.bcast(rms(error / small) < 1) or not problem.has_default_mesh:
            return False
        finer = self._second if self._ratio > 1 else self._remeshed(problem.finer_ratio)
        if finer is None or self._refinements == MAX_REFINEMENTS or finer.reaches is not None:
            return False
        # A run that is taken up on other machines must come to the same mesh.
        record = groups.checkpoint.record("mesh")
        saved = record.load(groups) or {"fits": self._fits(finer.memory())}
        record.save(groups, saved)
        if saved["fits"]:
            self.problem, self._second = finer, None
            self._refinements += 1
        return bool(saved["fits"])

    def report_of(self, errors: Errors) -> MeshReport | None:
        """After an inversion."""
        finer, at = errors.reference and errors.reference.finer, errors.correction
        if finer and at and self.problem.case.model_error.mesh:
            cheap, parts = errors.cheap_outputs, at.layout.split(at.centre)
            of_mesh = self._groups.attempt(
                lambda: (
                    finer(at.layout).predict(at.centre) - cheap.predict(cheap.layout.join(parts))
                )
            )
            errors, self._is_measured = replace(errors, of_mesh=of_mesh), True
        return self.report(*at_readings(errors))

    def report(self, error: Array, sigma: Array, signal: float) -> MeshReport | None:
        problem = self.problem
        if not problem.case.model_error.mesh:
            return None
        return MeshReport(
            rms(error / _unit(sigma, signal)) if self._is_measured else None,
            rms(error) / signal if signal else 0.0,
            bool(np.isfinite(sigma).all()),
            self._refinements,
            problem.has_default_mesh,
            problem.mesh_advice,
        )

    def _yardstick(self) -> Problem | None:
        problem = self.problem
        for ratio in problem.yardstick_ratios() if problem.case.model_error.mesh else ():
            if self._second is None and (ratio < 1 or self._fits(problem.memory())):
                self._second = self._remeshed(ratio)
        return self._second

    @property
    def _ratio(self) -> float:
        assert self._second is not None
        return self._second.fineness / self.problem.fineness

    def _extrapolated(self, difference: Array) -> Array:
        return difference / (1 - self._ratio**-2)

    def _remeshed(self, ratio: float) -> Problem | None:
        with contextlib.suppress(InputError):
            return on_root(self._groups.world, lambda: self.problem.remeshed(ratio))
        return None

    def _fits(self, size: float) -> bool:
        groups = self._groups
        available = memory.available_per_rank(groups.world)
        return size < MAX_REFINED_BYTES and memory.per_rank(size, groups.comm.size) < available


def at_readings(errors: Errors) -> tuple[Array, Array, float]:
    """The mesh's error and the stated sd at those that are used, and the RMS of their signal."""
    used = errors.main
    return errors.of_mesh[: len(used)][used], errors.stated_sigma[used], errors.observed_signal


def _unit(sigma: Array, signal: float) -> Array:
    return np.where(np.isfinite(sigma), sigma, 0.01 * signal or 1.0)
