import contextlib
import io
from pathlib import Path

import pytest

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli.main import run
from support import read_csv, read_summary, write_csv


@pytest.fixture
def solve(tmp_path, monkeypatch):
    """Writes a case and its readings, runs a verb, and returns predicted.csv and summary.json."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)

    def solve(case, verb="forward", *settings, refused=False, **columns):
        Path("case.toml").write_text('observations.file = "heads.csv"\n' + case)
        if columns:
            write_csv("heads.csv", **columns)
        options = [word for setting in settings for word in ("--set", setting)]
        with contextlib.redirect_stderr(io.StringIO()) as stream:
            status = run(
                APPLICATION, [verb, "case.toml", "-o", "out", "--overwrite", "--quiet", *options]
            )
        errors = stream.getvalue()
        if refused:
            assert status == 2 and len(errors.splitlines()) == 1, errors
            return errors
        assert status in (0, 3), errors
        summary = read_summary(Path("out"))
        assert (status, errors.splitlines()) == (
            3 * (not summary["passed"]),
            summary["failed_checks"],
        )
        return read_csv("out/predicted.csv"), summary

    return solve
