"""The verbs of the command line, for any application."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from geobayes.arrays import Array, Mask
from geobayes.case.folds import Grouping, folds_of
from geobayes.case.schema import MAX_SAMPLES, validate
from geobayes.cli import memory
from geobayes.cli.application import Inversion, Problem
from geobayes.cli.folder import OutputFolder
from geobayes.cli.meshes import Meshes, at_readings
from geobayes.cli.methods import Method
from geobayes.cli.runner import Runner
from geobayes.errors import InputError, SolveError, blaming
from geobayes.io.records import digest
from geobayes.io.text import find_name
from geobayes.model_error.learning import MeshError
from geobayes.parallel import stopping
from geobayes.parallel.failure import on_root
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.report import paper_files
from geobayes.report.calibration import calibration_output
from geobayes.report.estimate import Estimate
from geobayes.report.lcurve import sweep_output
from geobayes.report.mesh_error import add_mesh_error
from geobayes.report.output import RunOutput
from geobayes.report.predictions import add_predictions
from geobayes.report.validation import HeldOut, validation_output
from geobayes.report.verdict import add_verdict


class Job(Runner):
    """A command, with a method for each verb."""

    def init(self, folder: Path, example: str) -> None:
        def write() -> None:
            with tempfile.TemporaryDirectory() as made:
                self.application.examples[example](Path(made))
                names = sorted((file.name for file in Path(made).iterdir()), key="case.toml".__eq__)
                # Beside a case.toml, files that differ from the example's count as edited.
                digests = {name: digest(Path(made, name)) for name in names}
                earlier = digests if (folder / "case.toml").exists() else {}
                target = OutputFolder(folder, names, lambda _: earlier, self.overwrite)
                with target.staging() as scratch:
                    for name in names:
                        shutil.copyfile(Path(made, name), scratch / name)
            self._tell_of_edits(target)

        on_root(self.world, write)
        case, output = (shlex.quote(str(folder / name)) for name in ("case.toml", "result"))
        self._say(f"Wrote {case} and its data. Next:")
        self._say(f"  {self.application.name} invert {case} -o {output}")

    def check(self, case: Path, memory_per_rank: float | None = None) -> None:
        problem = self._read(case, "check")
        need, here = problem.memory(), memory.available_per_rank(self.world)
        available = here if memory_per_rank is None else 1e9 * memory_per_rank
        suggested = memory.ranks_needed(need, available)
        size = suggested
        if self.ranks_per_solve is not None:
            size = Groups(self.world, self.ranks_per_solve).comm.size
        self._say(f"{case} is ready for: {', '.join(problem.verbs)}")
        for name, count in problem.sizes().items():
            self._say(f"  {name.replace('_', ' '):<22}{count:>10}")
        self._say(
            f"  {'memory a rank, MB':<22}{memory.per_rank(need, size) / 1e6:>10.0f} (estimate)"
        )
        self._say(f"  {'ranks per solve':<22}{size:>10}")
        self._say(f"With {available / 1e9:.3g} GB a rank, use --ranks-per-solve {suggested}.")
        for note in problem.notes + problem.units:
            self._say(note)

    def forward(self, case: Path, output: Path) -> None:
        def compute(meshes: Meshes, groups: Groups) -> RunOutput:
            def solve(problem: Problem) -> RunOutput:
                is_first = "inference" not in self.timings
                with self._timed("setup" if is_first else "mesh"):
                    simulation = problem.simulation(groups)
                with self._timed("inference" if is_first else "mesh"):
                    return groups.attempt(simulation)

            def measure(problem: Problem) -> Array | None:
                with self._timed("mesh"):
                    return problem.at_sensors(groups)

            contents, mesh = meshes.forward_run(solve, measure)
            add_mesh_error(contents, mesh, is_counted=False)
            contents.summary |= {"converged": True, "cost": None}
            return contents

        self._run(f"Forward run of {case}", case, output, compute, verb="forward")

    def invert(self, case: Path, output: Path) -> None:
        def compute(meshes: Meshes, groups: Groups) -> RunOutput:
            with self._inferring(meshes, groups) as (inversion, method):
                estimate = method.estimate()
                outputs, predictions = inversion.outputs, inversion.predictions
            with self._timed("derived_fields"):
                contents = groups.attempt(lambda: inversion.describe(estimate))
                if forecast := estimate.forecast(outputs.predicted, predictions, contents.withheld):
                    add_predictions(contents, predictions, forecast)
                add_mesh_error(contents, meshes.report_of(estimate.errors), is_counted=True)
                add_verdict(contents, estimate, outputs.readings, inversion.suspects)
            keys = meshes.problem.case.inference
            contents.summary["method"] = keys.method
            meshes.problem.notes += keys.idle_keys()
            return contents

        self._run(f"Inversion of {case}", case, output, compute, verb="invert")

    def validate(self, case: Path, output: Path, by: Grouping | None = None) -> None:
        def compute(meshes: Meshes, groups: Groups) -> RunOutput:
            with blaming(case):
                grouping, folds = folds_of(meshes.problem.readings, by)
            with self._inferring(meshes, groups) as (_, method):
                held_out = HeldOut.of(_blind(method, meshes, groups), folds)
            uniform, problem = None, meshes.problem
            if problem.uncertainty.has_field:
                plain = meshes.with_uniform_properties()
                with contextlib.suppress(SolveError), self._inferring(plain, groups) as (_, method):
                    uniform = HeldOut.of(_blind(method, plain, groups), folds)
            return validation_output(problem.readings, grouping, folds, held_out, uniform)

        self._run(f"Validation of {case}", case, output, compute, verb="validate", by=by or "")

    def lcurve(self, case: Path, output: Path) -> None:
        def compute(meshes: Meshes, groups: Groups) -> RunOutput:
            with self._inferring(meshes, groups) as (_, method):
                return sweep_output(method.sweep())

        self._run(f"L-curve of {case}", case, output, compute, verb="lcurve")

    def calibrate(self, case: Path, output: Path, trials: int) -> None:
        if not 1 <= trials <= MAX_SAMPLES:
            raise InputError(f"--trials {trials}: give a number from 1 to {MAX_SAMPLES}.")

        def compute(meshes: Meshes, groups: Groups) -> RunOutput:
            # The truths come from the same mesh, so it has no error.
            with self._inferring(meshes, groups, exact_mesh=True) as (inversion, method):
                result = method.calibration(trials)
            parts = list(inversion.posterior.prior.layout.columns)
            return calibration_output(result, parts, inversion.predictions)

        self._run(f"Calibration of {case}", case, output, compute, verb="calibrate", trials=trials)

    def reproduce(self, figures: Sequence[str], output: Path) -> None:
        known = self.application.figure_names
        names = list(dict.fromkeys(find_name(name, known, "figure") for name in figures or known))
        settings = validate(paper_files.Settings, {}, self.overrides, "--set")
        planned = paper_files.file_names(names)
        folder = on_root(
            self.world,
            lambda: OutputFolder(output, planned, paper_files.written_in, self.overwrite),
        )
        groups = Groups(
            self.world,
            1 if self.ranks_per_solve is None else self.ranks_per_solve,
            progress=not self.quiet,
        )
        makers = self.application.figures(groups, settings.seed, settings.draws)
        figures_made = {name: makers[name]() for name in names}

        def write() -> None:
            with folder.staging() as scratch:
                paper_files.write_figures(scratch, figures_made)

        on_root(self.world, write)
        for entry in paper_files.claim_entries(figures_made):
            often = f" ({entry['holds_in']} of {entry['draws']} draws)" if "draws" in entry else ""
            self._say(
                f"{'holds' if entry['holds'] else 'FAILS'}  {entry['id']}: {entry['claim']}{often}"
            )
        self._say(f"Figures and claims.json are in {output}")

    @contextlib.contextmanager
    def _inferring(
        self, meshes: Meshes, groups: Groups, *, exact_mesh: bool = False
    ) -> Iterator[tuple[Inversion, Method]]:
        """With a model and a mesh that are good enough for a first fit to the data."""

        def mesh_error(layout: Layout) -> MeshError | None:
            with self._timed("setup"):
                return None if exact_mesh else meshes.error_of(layout)

        start = None
        while True:
            with self._timed("setup"):
                inversion = meshes.problem.inversion(groups)
            with self._timed("inference"), stopping.at_safe_points():
                case = meshes.problem.case
                method, start = Method(case, inversion, groups, mesh_error, start=start), None
                if meshes.problem.may_be_outgrown and meshes.outgrow(rough := method.rough_fit()):
                    start = rough
                    continue
                is_open = method.mesh_error and meshes.problem.has_default_mesh
                may_refine = is_open and (fit := method.first_errors.fit) and fit.converged
                if not (may_refine and meshes.refine(*at_readings(method.first_errors))):
                    yield inversion, method
                    return


def _blind(method: Method, meshes: Meshes, groups: Groups) -> Callable[[Mask], Estimate]:
    """The estimate without some readings. A prior that was chosen from them is chosen anew."""

    def estimate(left_out: Mask) -> Estimate:
        if blind := on_root(groups.world, lambda: meshes.problem.blind_to(left_out)):
            anew = Method(blind.case, blind.inversion(groups), groups, meshes.error_of)
            return anew.estimate(left_out)
        return method.estimate(left_out)

    return estimate
