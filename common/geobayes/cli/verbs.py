"""The verbs of the command line, for any application."""

from __future__ import annotations

import contextlib
import json
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpi4py import MPI

from geobayes.arrays import Array
from geobayes.case.folds import Grouping, folds_of
from geobayes.case.schema import MAX_SAMPLES, validate
from geobayes.cli import memory
from geobayes.cli.application import Application, Inversion, Problem, Purpose
from geobayes.cli.folder import OutputFolder
from geobayes.cli.meshes import Meshes
from geobayes.cli.methods import Method
from geobayes.cli.resume import (
    CHECKPOINT,
    Fingerprint,
    claim,
    fingerprint,
    finished_run,
    predates_default_errors,
)
from geobayes.errors import InputError, SolveError, blaming
from geobayes.io import intake
from geobayes.io.geo.geotiff import write_geotiffs
from geobayes.io.records import digest
from geobayes.io.text import find_name
from geobayes.model_error.errors import Errors
from geobayes.model_error.learning import MeshError
from geobayes.parallel import stopping
from geobayes.parallel.checkpoint import Checkpoint
from geobayes.parallel.failure import on_root
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.report import files, paper_files
from geobayes.report.calibration import calibration_output
from geobayes.report.html import write_report
from geobayes.report.lcurve import sweep_output
from geobayes.report.mesh_error import add_mesh_error
from geobayes.report.output import RunOutput
from geobayes.report.predictions import add_predictions
from geobayes.report.terminal import result_lines
from geobayes.report.validation import HeldOut, validation_output
from geobayes.report.verdict import add_verdict


@dataclass(frozen=True)
class Job:
    """One command, with its options. Every rank of `world` runs it."""

    application: Application
    world: MPI.Intracomm
    overrides: Sequence[str] = ()
    ranks_per_solve: int | None = None
    resume: bool = False
    overwrite: bool = False
    quiet: bool = False
    timings: dict[str, float] = field(default_factory=dict)
    failed_checks: list[str] = field(default_factory=list)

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

            contents, mesh = meshes.forward_run(solve)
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
                if forecast := estimate.forecast(outputs.predicted, len(predictions.units)):
                    add_predictions(contents, predictions, forecast)
                add_mesh_error(
                    contents, meshes.report(*_at_readings(estimate.errors)), is_counted=True
                )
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
                held_out = HeldOut.of(method.estimate, folds)
            uniform, problem = None, meshes.problem
            if problem.uncertainty.has_field:
                plain = meshes.with_uniform_properties()
                with contextlib.suppress(SolveError), self._inferring(plain, groups) as (_, method):
                    uniform = HeldOut.of(method.estimate, folds)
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
            return calibration_output(result, parts, list(inversion.predictions.units))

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

    def _read(self, case: Path, purpose: Purpose, further: Sequence[str] = ()) -> Problem:
        def read() -> Problem:
            with intake.recording() as taken:
                problem = self.application.problem(case, [*self.overrides, *further], purpose)
            problem.notes += taken.remark_sentences()
            problem.units = taken.unit_sentences()
            return problem

        return on_root(self.world, read)

    def _run(
        self,
        title: str,
        case: Path,
        output: Path,
        compute: Callable[[Meshes, Groups], RunOutput],
        **options: str | int,
    ) -> None:
        """Reads the case, takes the folder with any work that it holds, and fills it."""
        with contextlib.ExitStack() as held:
            with self._timed("setup"):
                problem = self._read(case, "forward" if options["verb"] == "forward" else "invert")
                inputs = on_root(
                    self.world, lambda: fingerprint(problem.case, **options, **problem.code)
                )
                summary = self.resume and on_root(self.world, lambda: finished_run(output, inputs))
            if summary:
                self._say("This run has already finished.")
            else:
                taking = claim(
                    output,
                    inputs,
                    [case, *problem.case.files()],
                    names=self._file_names(problem, str(options["verb"])),
                    resume=self.resume,
                    overwrite=self.overwrite,
                )
                folder = on_root(self.world, lambda: held.enter_context(taking))
                if on_root(self.world, lambda: predates_default_errors(output)):
                    problem = self._as_begun(case, problem)
                groups = self._groups(case, problem, Checkpoint(output / CHECKPOINT))
                meshes = Meshes(problem, groups)
                contents = compute(meshes, groups)
                problem = meshes.problem
                contents.verdict += [("note", note) for note in problem.notes]
                summary = contents.summary = self._summary(problem, groups, contents, inputs)
                if not summary["converged"] and on_root(self.world, folder.earlier):
                    self._say(f"The earlier results in {output} are kept.")
                    folder = on_root(self.world, lambda: folder.within(files.FAILED_RUN))
                self._write(title, problem, folder, contents)
                output = folder.path

        for sentence in summary["verdict"] + summary.get("units", []):
            self._say(sentence)
        for line in result_lines(summary):
            self._say(line)
        self._say(f"Results are in {output}. Open {output / 'report.html'}")
        if not summary["converged"]:
            raise SolveError(f"The run did not converge. {output / 'report.html'} says more.")
        if not summary.get("passed", True):
            self.failed_checks.extend(summary.get("failed_checks") or summary["verdict"][:1])

    def _as_begun(self, case: Path, problem: Problem) -> Problem:
        """For a run that was begun before errors were counted by default."""
        keys = problem.case.model_error
        off = {name: value for name, value in keys.NONE.items() if name not in keys.stated}
        settings = [f"model_error.{name}={json.dumps(value)}" for name, value in off.items()]
        problem = self._read(case, problem.verbs[0], settings)
        problem.has_all_outputs = False
        problem.notes.append(
            "An earlier version began this run, so it counts only the errors that the case states. "
            "Run it anew with --overwrite to count the others."
        )
        return problem

    def _file_names(self, problem: Problem, verb: str) -> list[str]:
        case = problem.case
        return files.file_names(
            self.application.name,
            verb,
            chains=case.inference.method == "mcmc",
            candidates=case.candidates is not None,
            maps=bool(problem.frame.crs or case.output.pixel_size),
        )

    def _groups(self, case: Path, problem: Problem, checkpoint: Checkpoint) -> Groups:
        size = self.ranks_per_solve
        if size is None:
            with blaming(case):
                size = memory.smallest_group(problem.memory(), self.world)
        return Groups(self.world, size, progress=not self.quiet, checkpoint=checkpoint)

    @contextlib.contextmanager
    def _inferring(
        self, meshes: Meshes, groups: Groups, *, exact_mesh: bool = False
    ) -> Iterator[tuple[Inversion, Method]]:
        """On a mesh that is fine enough for a first fit to the data."""

        def mesh_error(layout: Layout) -> MeshError | None:
            with self._timed("setup"):
                return None if exact_mesh else meshes.error_of(layout)

        while True:
            with self._timed("setup"):
                inversion = meshes.problem.inversion(groups)
            with self._timed("inference"), stopping.at_safe_points():
                case = meshes.problem.case
                method = Method(case, inversion, groups, mesh_error)
                is_open = method.mesh_error and meshes.problem.has_default_mesh
                may_refine = is_open and (fit := method.first_errors.fit) and fit.converged
                if not (may_refine and meshes.refine(*_at_readings(method.first_errors))):
                    yield inversion, method
                    return

    def _summary(
        self, problem: Problem, groups: Groups, contents: RunOutput, inputs: Fingerprint
    ) -> dict[str, Any]:
        summary = {
            "format_version": files.FORMAT_VERSION,
            "application": self.application.name,
            "parameters": {},
            "predictions": {},
            "passed": not contents.failures,
            "failed_checks": contents.failures,
            **contents.summary,
            "verdict": [sentence for _, sentence in contents.verdict],
            "units": problem.units,
            "sizes": problem.sizes(),
            "crs": problem.frame.name,
            "ranks": self.world.size,
            "ranks_per_solve": groups.comm.size,
            "timings": self.timings,
            "versions": files.versions(),
            "case": problem.case.model_dump(mode="json", exclude_none=True),
            "fingerprint": inputs,
        }
        resumed = groups.checkpoint.resumed
        if self.resume or resumed.total():
            summary |= {f"resumed_{name}": resumed[name] for name in ("samples", "map_steps")}
        return summary

    def _write(
        self, title: str, problem: Problem, folder: OutputFolder, contents: RunOutput
    ) -> None:
        def write_the_rest() -> None:
            for name, columns in contents.tables.items():
                files.write_table(scratch / name, columns)
            if contents.chains:
                files.write_chains(scratch / "chains.nc", contents.chains)
            pixel = problem.case.output.pixel_size
            if contents.map and (problem.frame.crs or pixel):
                pixel = write_geotiffs(scratch, contents.map, problem.frame, pixel)
                contents.summary["pixel_size"] = pixel
            write_report(scratch / "report.html", title, contents)

        def publish() -> None:
            digests = {file.name: digest(file) for file in sorted(scratch.iterdir())}
            files.write_json(scratch / files.SUMMARY, contents.summary | {"files": digests})
            staged.close()
            self._tell_of_edits(folder)
            with contextlib.suppress(InputError):  # a file or folder of the user's by that name
                folder.within(files.FAILED_RUN).clear()

        # A stop now would throw away a finished run, so it waits for the end.
        with stopping.at_safe_points(), contextlib.ExitStack() as staged:
            scratch = on_root(self.world, lambda: staged.enter_context(folder.staging()))
            with self._timed("output"):
                if contents.meshes:
                    files.write_fields(scratch, contents, self.world)
                on_root(self.world, write_the_rest)
            on_root(self.world, publish)

    def _tell_of_edits(self, folder: OutputFolder) -> None:
        for file in folder.set_aside:
            self._say(f"A file that you had changed is kept as {file}")

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        """A stage within another is counted only under its own name."""
        start = time.perf_counter() - sum(self.timings.values())
        yield
        spent = time.perf_counter() - sum(self.timings.values()) - start
        self.timings[name] = self.timings.get(name, 0.0) + spent

    def _say(self, line: str) -> None:
        if self.world.rank == 0 and not self.quiet:
            print(line, flush=True)


def _at_readings(errors: Errors) -> tuple[Array, Array, float]:
    """The mesh's error and the stated sd at those that are used, and the RMS of their signal."""
    used = errors.used
    return errors.of_mesh[: len(used)][used], errors.stated_sigma[used], errors.observed_signal
