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

from geobayes.app.case import Case
from geobayes.app.folder import OutputFolder
from geobayes.app.results import FILES, write_json
from geobayes.errors import InputError

CHECKPOINT = ".geobayes-checkpoint"  # within the output folder; no user's folder has this name
FORMAT_VERSION = 2  # a MAP search in format 1 has no `focus`, and starts with a whole Jacobian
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
            with contextlib.suppress(OSError), value.open("rb") as file:
                yield f"the file of {key}", hashlib.file_digest(file, "sha256").hexdigest()[:16]
        else:
            yield key, hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]

    found = dict(digests("", case.model_dump(exclude_defaults=True)))
    return dict(digests("", {f"the {name}": value for name, value in options.items()})) | found


def finished_run(output: Path, inputs: Fingerprint) -> dict[str, Any] | None:
    """The summary of the run in `output`, if that had these inputs."""
    summary = _read(output / "summary.json")
    return summary if summary.get("fingerprint") == inputs else None


@contextlib.contextmanager
def claim(
    output: Path, inputs: Fingerprint, files: Sequence[Path], *, resume: bool, overwrite: bool
) -> Iterator[OutputFolder]:
    """Holds the folder for one run. What is left in its checkpoint belongs to these inputs."""
    OutputFolder(output, FILES, True, files)  # refuses one that cannot be written
    new = [path for path in (output, *output.parents) if not path.exists()]
    output.mkdir(parents=True, exist_ok=True)
    with _locked(output):
        folder = _prepare(output, inputs, files, resume, overwrite)
        try:
            yield folder
        except BaseException:
            if not _holds_work(output):
                _discard(output)
                with contextlib.suppress(OSError):
                    for path in new:
                        path.rmdir()
            raise
        _discard(output)


def _prepare(
    output: Path, inputs: Fingerprint, files: Sequence[Path], resume: bool, overwrite: bool
) -> OutputFolder:
    manifest = output / CHECKPOINT / "run.json"
    saved, finished = _read(manifest), _read(output / "summary.json")
    if saved.get("format_version", 0) > FORMAT_VERSION and (resume or not overwrite):
        raise InputError(f"{manifest}: is from a later version. Upgrade, or start anew elsewhere.")
    earlier = saved.get("fingerprint")
    if earlier is None and resume and not overwrite:
        earlier = finished.get("fingerprint")
    if earlier and earlier != inputs and (resume or (_holds_work(output) and not overwrite)):
        changed = [key for key in {**inputs, **earlier} if inputs.get(key) != earlier.get(key)]
        raise InputError(
            f"{output}: holds a run with other inputs; these have changed: "
            f"{', '.join(changed[:5])}. Change them back, choose another folder, or start anew "
            "with --overwrite and no --resume."
        )

    continues = saved.get("fingerprint") == inputs and (resume or not overwrite)
    # A run that is taken up had leave to replace what was there when it began.
    may_replace = overwrite or (continues and (resume or not finished))
    folder = OutputFolder(output, FILES, may_replace, files)
    for leftover in output.glob(".partial-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    if not continues:
        _discard(output)
        manifest.parent.mkdir()
    partial = manifest.with_suffix(".partial")
    write_json(partial, {"format_version": FORMAT_VERSION, "fingerprint": inputs})
    partial.replace(manifest)
    return folder


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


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
