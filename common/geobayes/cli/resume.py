"""Whether a command may take up what its output folder holds, and that folder's checkpoint."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from geobayes.case.schema import Case
from geobayes.cli.folder import STAGING, OutputFolder, check_writable
from geobayes.errors import InputError, SolveError
from geobayes.io.geo.sidecars import files_of
from geobayes.io.records import digest, read_json
from geobayes.report.files import SUMMARY, write_json, written_in

CHECKPOINT = ".geobayes-checkpoint"  # within the output folder; no user's folder has this name
# In format 2 a filter has no head start. Up to format 3, no error is counted by default.
FORMAT_VERSION = 4
_SIDECARS = "the files beside the maps, such as .prj and .dbf"
_LOCK_SECONDS = 5.0  # a job that has been killed takes a moment to end

type Fingerprint = Mapping[str, str]


def fingerprint(case: Case, **options: object) -> Fingerprint:
    """A digest of each option, of each key that is not at its default, and of each file."""

    def digests(key: str, value: Any) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from digests(f"{key}.{name}".lstrip("."), item)
        elif isinstance(value, list) and any(isinstance(item, dict | Path) for item in value):
            yield from digests(key, dict(enumerate(value)))
        elif isinstance(value, Path):
            # A key that the command has no use for may name a file that is not there.
            with contextlib.suppress(OSError):
                yield f"the file of {key}", digest(value)
        else:
            yield key, hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]

    found = dict(digests("", case.model_dump(exclude_defaults=True)))
    sidecars = [digest(sidecar) for file in case.files() for sidecar in files_of(file)[1:]]
    found |= digests(_SIDECARS, sidecars)
    return dict(digests("", {f"the {name}": value for name, value in options.items()})) | found


def _differences(inputs: Fingerprint, saved: Fingerprint) -> list[str]:
    """The keys that differ. Version 0.1.0 did not record the sidecars."""
    saved = {_SIDECARS: inputs.get(_SIDECARS, "")} | dict(saved)
    return [key for key in {**inputs, **saved} if inputs.get(key, "") != saved.get(key, "")]


def finished_run(output: Path, inputs: Fingerprint) -> dict[str, Any] | None:
    """The summary of the run in `output`, if that had these inputs."""
    summary = read_json(output / SUMMARY)
    return None if _differences(inputs, summary.get("fingerprint", {})) else summary


@contextlib.contextmanager
def claim(
    output: Path,
    inputs: Fingerprint,
    files: Sequence[Path],
    *,
    names: Sequence[str] = (SUMMARY,),
    resume: bool,
    overwrite: bool,
) -> Iterator[OutputFolder]:
    """Holds the folder for one run, which reads `files` and will write `names`.

    What is left in its checkpoint belongs to these inputs.
    """
    check_writable(output)
    new = [path for path in (output, *output.parents) if not path.exists()]
    output.mkdir(parents=True, exist_ok=True)
    with _locked(output):
        continues = _continues(output, inputs, resume, overwrite)
        # A run that is taken up had leave to replace what was there when it began.
        may_replace = overwrite or (continues and (resume or not (output / SUMMARY).exists()))
        folder = OutputFolder(output, names, written_in, may_replace, files)
        try:
            _begin(output, inputs, continues)
            yield folder
        except BaseException as error:
            # With no work saved, the checkpoint still holds that leave, for a run that can go on.
            needs_leave = folder.earlier() and not finished_run(output, inputs)
            if not _holds_work(output) and (
                isinstance(error, InputError | SolveError) or not needs_leave
            ):
                _discard(output)
                with contextlib.suppress(OSError):
                    for path in new:
                        path.rmdir()
            raise
        _discard(output)


def predates_default_errors(output: Path) -> bool:
    return read_json(output / CHECKPOINT / "run.json").get("format_version", FORMAT_VERSION) < 4


def _continues(output: Path, inputs: Fingerprint, resume: bool, overwrite: bool) -> bool:
    """Whether the run takes up the folder's checkpoint. Refuses to discard another run's."""
    manifest = output / CHECKPOINT / "run.json"
    saved = read_json(manifest)
    if saved.get("format_version", 0) > FORMAT_VERSION and (resume or not overwrite):
        raise InputError(f"{manifest}: is from a later version. Upgrade, or start anew elsewhere.")
    if not _differences(inputs, saved.get("fingerprint", {})):
        return resume or not overwrite
    other = None
    if saved and _holds_work(output) and (resume or not overwrite):
        other = saved.get("fingerprint")
    elif resume and not overwrite:
        other = read_json(output / SUMMARY).get("fingerprint")
    if other:
        changed = _differences(inputs, other)
        raise InputError(
            f"{output}: holds a run with other inputs; these have changed: "
            f"{', '.join(changed[:5])}. Change them back, choose another folder, or start anew "
            "with --overwrite and no --resume."
        )
    return False


def _begin(output: Path, inputs: Fingerprint, continues: bool) -> None:
    manifest = output / CHECKPOINT / "run.json"
    for leftover in output.glob(f"{STAGING}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    if not continues:
        _discard(output)
        manifest.parent.mkdir()
    # Work that is saved must be finished as it was begun.
    version = 3 if _holds_work(output) and predates_default_errors(output) else FORMAT_VERSION
    partial = manifest.with_suffix(".partial")
    write_json(partial, {"format_version": version, "fingerprint": inputs})
    partial.replace(manifest)


def _holds_work(output: Path) -> bool:
    return any((output / CHECKPOINT).rglob("*.h5"))


def _discard(output: Path) -> None:
    # Without this file the records count for nothing, even if removing them is cut short.
    (output / CHECKPOINT / "run.json").unlink(missing_ok=True)
    shutil.rmtree(output / CHECKPOINT, ignore_errors=True)


@contextlib.contextmanager
def _locked(output: Path) -> Iterator[None]:
    descriptor, deadline = os.open(output, os.O_RDONLY), time.monotonic() + _LOCK_SECONDS
    try:
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise InputError(f"{output}: another run is writing here. Choose another folder.")
            time.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # a cluster's file system may have no locks
    return True
