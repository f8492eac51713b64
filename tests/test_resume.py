"""Commands that are stopped or killed, and run again with --resume."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from geobayes.cli.resume import CHECKPOINT
from support import BIN, assert_close, read_csv, read_summary, run

SMALL = "geometry.cells=[40, 4]"
COARSE = "domain.cell_size=150"
JOBS = {
    "model error": ("icesheet_inverse", "invert", SMALL, "model_error.samples=600"),
    "chains": (
        *("icesheet_inverse", "invert", SMALL, "model_error.samples=100"),
        *("inference.method=mcmc", "inference.chain_length=1200"),
    ),
    "filter": ("aquifer_inverse", "invert", COARSE, "inference.members=30"),
    "trials": ("icesheet_inverse", "calibrate", SMALL, "model_error.samples=200"),
}


def command(job, output, *options):
    module, verb, *settings = JOBS[job]
    options += ("--trials", "12") * (verb == "calibrate")
    options += tuple(word for setting in settings for word in ("--set", setting))
    return "-m", module, verb, "case.toml", "-o", output, "--quiet", *options


def initialise(job):
    assert run("-m", JOBS[job][0], "init", ".").returncode == 0


def start(arguments, ranks):
    words = [BIN / "mpirun", "-n", str(ranks), sys.executable, *arguments]
    return subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def ranks_of(process):
    """Its descendants that have none of their own."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return [rank for child in children for rank in ranks_of(int(child))] or [process]


def kill(process, number, target):
    """As a user does, through mpirun; as a scheduler does, every rank; or one rank alone."""
    try:
        ranks = ranks_of(process.pid)
        for each in {"mpirun": [process.pid], "all": ranks, "one": ranks[-1:]}[target]:
            os.kill(each, number)
    except (ProcessLookupError, FileNotFoundError):
        pass  # it has finished
    return process.communicate(timeout=60)[1]


def outcome(output):
    if Path(output, "calibration.csv").exists():
        return read_csv(Path(output, "calibration.csv"))["rms_error"]
    table = read_csv(Path(output, "posterior.csv"))
    return np.array([table["mean"], table["sd"]])


def saved_samples(output):
    import h5py

    count = 0
    for path in Path(output, CHECKPOINT).glob("*.tasks-*.h5"):
        with h5py.File(path) as file:
            count += len(file["numbers"])
    return count


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_sigterm_then_other_ranks_and_changed_inputs():
    job, out = "model error", Path("out")
    initialise(job)
    process = start(command(job, out), 2)
    while not any(out.glob(f"{CHECKPOINT}/*.tasks-*.h5")):
        assert process.poll() is None
        time.sleep(0.02)
    message = kill(process, signal.SIGTERM, "all")
    assert process.returncode == 143 and message.count("--resume") == 1
    saved = saved_samples(out)
    assert saved and not (out / "summary.json").exists()

    def refusal(*options):
        done = run(*command(job, out, *options))
        assert done.returncode == 2 and saved_samples(out) == saved
        return done.stderr

    assert "prior.beta.sd" in refusal("--set", "prior.beta.sd=2")
    data = Path("velocities.csv").read_text()
    Path("velocities.csv").write_text(data[: data.rindex("\n", 0, -1)])
    assert "the file of observations.file" in refusal("--resume", "--overwrite")
    Path("velocities.csv").write_text(data)

    assert run(*command(job, out, "--resume")).returncode == 0
    assert read_summary(out)["resumed_samples"] == saved and not (out / CHECKPOINT).exists()
    assert run(*command(job, "unbroken"), ranks=2).returncode == 0
    assert_close(outcome(out), outcome("unbroken"), 1e-6)

    finished = (out / "summary.json").read_bytes()
    assert run(*command(job, out, "--resume")).returncode == 0
    assert run(*command(job, out, "--resume", "--set", "seed=5")).returncode == 2
    assert (out / "summary.json").read_bytes() == finished


def test_a_changed_projection_file_makes_another_run():
    from geobayes.case.schema import Case
    from geobayes.cli.resume import fingerprint

    case = Case.model_validate({"observations": {"file": "wells.shp"}})
    Path("wells.prj").write_text("one")
    before = fingerprint(case)
    Path("wells.prj").write_text("another")
    assert fingerprint(case) != before


def test_a_second_run_in_one_folder_is_refused(monkeypatch):
    from geobayes import InputError
    from geobayes.cli import resume

    monkeypatch.setattr(resume, "_LOCK_SECONDS", 0.0)
    first, second = (
        resume.claim(Path("out"), {"seed": "1"}, [], resume=True, overwrite=True) for _ in "12"
    )
    with first:
        with pytest.raises(InputError, match="another run"), second:
            pass
        assert json.loads(Path("out", CHECKPOINT, "run.json").read_text())["format_version"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_runs_killed_at_random_moments_resume_to_the_unbroken_result(job):
    initialise(job)
    started = time.monotonic()
    status = run(*command(job, "unbroken"), ranks=2).returncode
    assert status == 3 * (job == "filter")  # its 30 members fail the check for collapse
    duration, rng = time.monotonic() - started, np.random.default_rng(list(JOBS).index(job))
    for number, how in enumerate(["SIGKILL", "SIGTERM", "SIGKILL", "SIGTERM", "SIGKILL"]):
        out, target = Path(f"run{number}"), rng.choice(["mpirun", "all", "one"])
        share = rng.uniform(0.05, 0.95)
        while True:  # until the signal finds the run unfinished
            process = start(command(job, out), 2)
            time.sleep(share * duration)
            message = kill(process, signal.Signals[how], target)
            if not (out / "summary.json").exists():
                break
            shutil.rmtree(out)
            share *= 0.8
        assert how == "SIGKILL" or not ("Traceback" in message or "PETSC ERROR" in message), message
        time.sleep(0.5)
        saved, ranks = saved_samples(out), int(rng.choice([1, 2, 2]))
        options = ("--resume", "--ranks-per-solve", "2") if number == 4 else ("--resume",)
        done = run(*command(job, out, *options), ranks=2 if number == 4 else ranks, timeout=900)
        assert done.returncode == status, done.stderr
        resumed = read_summary(out).get("resumed_samples", 0)
        gap = np.abs(outcome(out) - outcome("unbroken")).max()
        print(f"{job}: {how} to {target} at {share:.0%}; {resumed} resumed; {gap:.0e}")
        assert resumed >= saved
        assert_close(outcome(out), outcome("unbroken"), 1e-6)
