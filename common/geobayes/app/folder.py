"""Writing files into a folder without ever losing what is there."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from geobayes.errors import InputError


class OutputFolder:
    """A folder that will get some of the files `names`, in place of all of them.

    The last name is removed first and written last, so it marks a complete set.
    """

    def __init__(
        self, path: Path, names: Sequence[str], overwrite: bool, inputs: Sequence[Path] = ()
    ) -> None:
        self.path, self._names, self._overwrite = path, names, overwrite
        # A folder that cannot take the results should fail now, and not after the computation.
        existing = next(p for p in (path, *path.absolute().parents) if os.path.lexists(p))
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise InputError(
                f"{path}: cannot be written ({existing}: {error.strerror}). Choose another folder."
            ) from None
        for file in self._present():
            if file.is_dir() or any(file.resolve() == source.resolve() for source in inputs):
                kind = "a folder" if file.is_dir() else "an input of the case"
                raise InputError(f"{file}: is {kind}, and would be lost. Choose another folder.")
        if not overwrite and (present := self._present()):
            raise InputError(
                f"{path}: already holds {', '.join(file.name for file in present)}. "
                "Choose another folder, or add --overwrite."
            )

    def _present(self) -> list[Path]:
        return [self.path / name for name in self._names if os.path.lexists(self.path / name)]

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """A scratch folder. Its files move into place once all have been written."""
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path) as name:
            scratch = Path(name)
            yield scratch
            if self._present() and not self._overwrite:
                kept = scratch.rename(self.path / scratch.name.replace(".partial", "later-run"))
                raise InputError(
                    f"{self.path}: another run has written here meanwhile. This run's files are "
                    f"in {kept}; give each run its own folder."
                )
            for file in reversed(self._present()):
                file.unlink()
            for name in self._names:
                if (scratch / name).exists():
                    (scratch / name).rename(self.path / name)
