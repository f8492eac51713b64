"""The verbs of the command line, for any application."""

from __future__ import annotations

import contextlib
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mpi4py import MPI

from geobayes.app import memory, reproduce, results
from geobayes.app.calibration import calibration_findings
from geobayes.app.case import MAX_SAMPLES, blaming, validate
from geobayes.app.diagnostics import add_diagnostics
from geobayes.app.folder import OutputFolder
from geobayes.app.lcurve import sweep_findings
from geobayes.app.methods import Method
from geobayes.app.report import write_report
from geobayes.app.study import Application, Findings, Inversion, Purpose, Study
from geobayes.app.targets import add_predictions
from geobayes.app.text import find_name
from geobayes.errors import InputError, SolveError
from geobayes.parallel.failure import on_root
from geobayes.parallel.groups import Groups


@dataclass(frozen=True)
class Job:
    """One command, with its options. Every rank of `world` runs it."""

    application: Application
    world: MPI.Intracomm
    overrides: Sequence[str] = ()
    ranks_per_solve: int | None = None
    overwrite: bool = False
    quiet: bool = False
    timings: dict[str, float] = field(default_factory=dict)

    def init(self, folder: Path, example: str) -> None:
        def write() -> None:
            with tempfile.TemporaryDirectory() as made:
                self.application.examples[example](Path(made))
                names = sorted((file.name for file in Path(made).iterdir()), key="case.toml".__eq__)
                with OutputFolder(folder, names, self.overwrite).staging() as scratch:
                    for name in names:
                        shutil.copyfile(Path(made, name), scratch / name)

        on_root(self.world, write)
        case, output = (shlex.quote(str(folder / name)) for name in ("case.toml", "result"))
        self._say(f"Wrote {case} and its data. Next:")
        self._say(f"  {self.application.name} invert {case} -o {output}")

    def check(self, case: Path) -> None:
        study = self._read(case, "check")
        groups = self._groups(case, study)
        self._say(f"{case} is ready for: {', '.join(study.verbs)}")
        for name, size in study.sizes().items():
            self._say(f"  {name.replace('_', ' '):<22}{size:>10}")
        need = memory.per_rank(study.memory(), groups.comm.size)
        self._say(f"  {'memory a rank, MB':<22}{need / 1e6:>10.0f} (estimate)")
        self._say(f"  {'ranks per solve':<22}{groups.comm.size:>10}")
        for note in study.notes:
            self._say(note)

    def forward(self, case: Path, output: Path) -> None:
        with self._timed("setup"):
            study, folder, groups = self._begin(case, output, "forward")
            solve = study.simulation(groups)
        with self._timed("inference"):
            findings = groups.attempt(solve)
        findings.summary |= {"converged": True, "cost": None}
        self._finish(f"Forward run of {case}", study, folder, groups, findings)

    def invert(self, case: Path, output: Path) -> None:
        study, folder, groups, inversion = self._pose(case, output)
        with self._timed("inference"):
            method = Method(study.case, inversion, groups)
            estimate = method.estimate()
        with self._timed("derived_fields"):
            findings = groups.attempt(lambda: inversion.describe(estimate))
            if forecast := method.forecast(estimate):
                add_predictions(findings, inversion.targets, forecast)
            add_diagnostics(findings, estimate, inversion.neighbours)
        if study.case.observations and study.case.observations.sigma == "estimate":
            findings.summary["sigma"] = sigma = float(estimate.measurement_noise.sd()[0])
            findings.say("note", f"The data give sigma as {sigma:.3g}.")
        findings.summary["method"] = study.case.inference.method
        study.notes += study.case.inference.idle_keys()
        self._finish(f"Inversion of {case}", study, folder, groups, findings)

    def lcurve(self, case: Path, output: Path) -> None:
        study, folder, groups, inversion = self._pose(case, output)
        with self._timed("inference"):
            findings = sweep_findings(Method(study.case, inversion, groups).sweep())
        self._finish(f"L-curve of {case}", study, folder, groups, findings)

    def calibrate(self, case: Path, output: Path, trials: int) -> None:
        if not 1 <= trials <= MAX_SAMPLES:
            raise InputError(f"--trials {trials}: give a number from 1 to {MAX_SAMPLES}.")
        study, folder, groups, inversion = self._pose(case, output)
        with self._timed("inference"):
            result = Method(study.case, inversion, groups).calibration(trials)
        parts = list(inversion.posterior.prior.layout.columns)
        predictions = list(inversion.targets.units)
        self._finish(
            f"Calibration of {case}",
            study,
            folder,
            groups,
            calibration_findings(result, parts, predictions),
        )

    def reproduce(self, figures: Sequence[str], output: Path) -> None:
        known = self.application.figure_names
        names = list(dict.fromkeys(find_name(name, known, "figure") for name in figures or known))
        settings = validate(reproduce.Settings, {}, self.overrides, "--set")
        folder = on_root(
            self.world, lambda: OutputFolder(output, reproduce.file_names(known), self.overwrite)
        )
        groups = Groups(
            self.world,
            1 if self.ranks_per_solve is None else self.ranks_per_solve,
            progress=not self.quiet,
        )
        makers = self.application.figures(groups, settings.seed, settings.draws)
        exhibits = {name: makers[name]() for name in names}

        def write() -> None:
            with folder.staging() as scratch:
                reproduce.write_exhibits(scratch, exhibits)

        on_root(self.world, write)
        for entry in reproduce.claim_entries(exhibits):
            often = f" ({entry['holds_in']} of {entry['draws']} draws)" if "draws" in entry else ""
            self._say(
                f"{'holds' if entry['holds'] else 'FAILS'}  {entry['id']}: {entry['claim']}{often}"
            )
        self._say(f"Figures and claims.json are in {output}")

    def _read(self, case: Path, purpose: Purpose) -> Study:
        return on_root(self.world, lambda: self.application.study(case, self.overrides, purpose))

    def _groups(self, case: Path, study: Study) -> Groups:
        size = self.ranks_per_solve
        if size is None:
            with blaming(case):
                size = memory.smallest_group(study.memory(), self.world)
        return Groups(self.world, size, progress=not self.quiet)

    def _begin(
        self, case: Path, output: Path, purpose: Purpose
    ) -> tuple[Study, OutputFolder, Groups]:
        study = self._read(case, purpose)
        inputs = [case, *study.case.files()]
        folder = on_root(
            self.world, lambda: OutputFolder(output, results.FILES, self.overwrite, inputs)
        )
        return study, folder, self._groups(case, study)

    def _pose(self, case: Path, output: Path) -> tuple[Study, OutputFolder, Groups, Inversion]:
        with self._timed("setup"):
            study, folder, groups = self._begin(case, output, "invert")
            return study, folder, groups, study.inversion(groups)

    def _finish(
        self, title: str, study: Study, folder: OutputFolder, groups: Groups, findings: Findings
    ) -> None:
        findings.verdict += [("note", note) for note in study.notes]
        findings.summary = {
            "format_version": results.FORMAT_VERSION,
            "application": self.application.name,
            "parameters": {},
            "predictions": {},
            **findings.summary,
            "verdict": [sentence for _, sentence in findings.verdict],
            "sizes": study.sizes(),
            "ranks": self.world.size,
            "ranks_per_solve": groups.comm.size,
            "timings": self.timings,
            "versions": results.versions(),
            "case": study.case.model_dump(mode="json", exclude_none=True),
        }

        def write() -> None:
            with folder.staging() as scratch:
                with self._timed("output"):
                    for name, columns in findings.tables.items():
                        results.write_table(scratch / name, columns)
                    if findings.meshes:
                        results.write_fields(scratch, findings)
                    if findings.chains:
                        results.write_chains(scratch / "chains.nc", findings.chains)
                    write_report(scratch / "report.html", title, findings)
                results.write_json(scratch / "summary.json", findings.summary)

        on_root(self.world, write)
        for _, sentence in findings.verdict:
            self._say(sentence)
        self._say(f"Results are in {folder.path}. Open {folder.path / 'report.html'}")
        if not findings.summary["converged"]:
            raise SolveError(f"The run did not converge. {folder.path / 'report.html'} says more.")

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.timings[name] = time.perf_counter() - start

    def _say(self, line: str) -> None:
        if self.world.rank == 0 and not self.quiet:
            print(line, flush=True)
