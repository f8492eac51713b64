"""A result folder, back in Python."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from geobayes.errors import InputError

if TYPE_CHECKING:
    import pandas

_TEXT_COLUMNS = ("site", "test", "date", "elapsed", "prediction")


@dataclass(frozen=True, repr=False)
class Results:
    """What a finished run wrote, as `load_results` returns it. docs/results.md gives the units.

    Attributes:
        folder: Where it was read from.
        summary: The contents of summary.json.
        tables: Each CSV file as a pandas DataFrame, by its name without the ending.
        fields: The arrays of result.h5, by group and name. Draws are one block, with a row for
            each.
    """

    folder: Path
    summary: dict[str, Any]
    tables: dict[str, pandas.DataFrame]
    fields: dict[str, dict[str, Any]]

    @property
    def posterior(self) -> pandas.DataFrame:
        """The table posterior.csv: the estimate of the parameters."""
        return self.tables["posterior"]

    @property
    def predicted(self) -> pandas.DataFrame:
        """The table predicted.csv: the model's values at the readings."""
        return self.tables["predicted"]

    def __repr__(self) -> str:
        return f"Results({self.folder}; tables {list(self.tables)}; fields {list(self.fields)})"


def load_results(folder: str | Path) -> Results:
    """Reads everything that a finished run of a command wrote.

    Args:
        folder: The run's output folder, which followed `-o`.

    Returns:
        Its `Results`.

    Raises:
        InputError: If the folder holds no finished run, or one of a newer format.
    """
    from geobayes.report.files import FORMAT_VERSION, written_in

    folder = Path(folder).expanduser()
    try:
        summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
        if (version := summary["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{folder}: has format {version}. Open it with a newer geobayes.")
        present = [folder / name for name in written_in(folder) if (folder / name).exists()]
        tables = {path.stem: _table(path) for path in present if path.suffix == ".csv"}
        fields = _fields(folder / "result.h5") if folder / "result.h5" in present else {}
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder}: holds no finished run that can be read ({error}). Give the folder that "
            "followed -o."
        ) from None
    return Results(folder, summary, tables, fields)


def _table(path: Path) -> pandas.DataFrame:
    import pandas

    # A site may be called 007 or NA.
    table = pandas.read_csv(
        path,
        dtype=dict.fromkeys(_TEXT_COLUMNS, str),
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
    )
    guard = re.compile(r"^'(?=\s*[=+\-@])")  # what keeps a spreadsheet from running text
    return table.replace(guard, "", regex=True).rename(columns=lambda title: guard.sub("", title))


def _fields(path: Path) -> dict[str, dict[str, Any]]:
    import h5py

    def array(item: Any) -> Any:
        if isinstance(item, h5py.Group):
            return np.array([item[number][()] for number in sorted(item, key=int)])
        return item[()].astype(str) if item.dtype.kind == "S" else item[()]

    with path.open("rb") as raw, h5py.File(raw) as file:  # by its name, HDF5 would lock it
        return {
            name: {key: array(item) for key, item in group.items()} for name, group in file.items()
        }
