"""What the verbs share: reading a case, taking its output folder, and filling that."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpi4py import MPI

from geobayes.cli import memory
from geobayes.cli.application import Application, Problem, Purpose
from geobayes.cli.folder import OutputFolder
from geobayes.cli.meshes import Meshes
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
from geobayes.parallel import stopping
from geobayes.parallel.checkpoint import Checkpoint
from geobayes.parallel.failure import on_root
from geobayes.parallel.groups import Groups
from geobayes.report import files
from geobayes.report.gridded import Template, write_gridded
from geobayes.report.html import write_report
from geobayes.report.output import RunOutput
from geobayes.report.terminal import result_lines


@dataclass(frozen=True)
class Runner:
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

    def _read(self, case: Path, purpose: Purpose, further: Sequence[str] = ()) -> Problem:
        def read() -> Problem:
            with intake.recording() as taken:
                problem = self.application.problem(case, [*self.overrides, *further], purpose)
                if grid := problem.case.output.grid:
                    with blaming(case):
                        Template.of(grid, problem.map_points(), problem.frame)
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
                is_serial = problem.has_serial_search and options["verb"] != "calibrate"
                groups = self._groups(case, problem, Checkpoint(output / CHECKPOINT), is_serial)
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
        problem.take_as_first_released()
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
            grid=case.output.grid is not None,
            series=bool(problem.predictions.times),
        )

    def _groups(
        self, case: Path, problem: Problem, checkpoint: Checkpoint, is_serial: bool
    ) -> Groups:
        size = self.ranks_per_solve
        if size is None:
            with blaming(case):
                least = memory.SERIAL_SEARCH_RANKS if is_serial else 1
                size = memory.smallest_group(problem.memory(), self.world, least)
        return Groups(self.world, size, progress=not self.quiet, checkpoint=checkpoint)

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
            if contents.map and contents.map.layers and (problem.frame.crs or pixel):
                pixel = write_geotiffs(scratch, contents.map, problem.frame, pixel)
                contents.summary["pixel_size"] = pixel
            if contents.map and (grid := problem.case.output.grid):
                write_gridded(scratch, contents.map, grid, problem.frame)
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
