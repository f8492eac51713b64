"""The sheets of an .xlsx workbook, as lines of text for the table reader."""

from __future__ import annotations

import datetime
import warnings
import zipfile
from pathlib import Path
from typing import Any

from geobayes.app.headers import MAX_COLUMNS
from geobayes.app.text import check_size, find_name
from geobayes.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_MEGABYTES = 500
MAX_CELLS = 20_000_000
MAX_ROWS = 2**20  # Excel's own


def read_sheets(path: Path, sheet: str | None) -> dict[str, list[str]]:
    """That sheet, or each visible one. A line holds a row, with tabs between its cells."""
    import openpyxl

    check_size(path, MAX_UNPACKED_MEGABYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_MEGABYTES * 1e6:
                raise InputError(
                    f"unpacks to over the limit of {MAX_UNPACKED_MEGABYTES} MB. Save it as CSV."
                )
        # openpyxl remarks on styles and extensions that it does not know.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {page.title: page for page in book.worksheets}
            visible = [name for name, page in sheets.items() if page.sheet_state == "visible"]
            names = [find_name(sheet, sheets, "sheet")] if sheet else visible
            return {name: _lines(sheets[name]) for name in names}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception:  # a damaged workbook can fail anywhere in the zip and XML readers
        raise InputError(
            f"{path}: is not a readable workbook. Save it again as .xlsx, with no password."
        ) from None


def _lines(sheet: Any) -> list[str]:
    sheet.reset_dimensions()  # some programs state them wrongly
    rows, width, total = [], 0, 0
    for row in sheet.iter_rows(values_only=True):
        cells = [_cell(value) for value in row]
        while cells and not cells[-1]:
            cells.pop()
        rows.append(cells)
        width, total = max(width, len(cells)), total + len(row)
        filled = len(rows) * width if cells else 0
        if len(rows) > MAX_ROWS or width > MAX_COLUMNS or max(total, filled) > MAX_CELLS:
            raise InputError(
                f"sheet {sheet.title} has over {MAX_COLUMNS} columns or {MAX_CELLS} cells. Copy "
                "the data to a new workbook."
            )
    return ["\t".join(cells + [""] * (width - len(cells))) if cells else "" for cells in rows]


def _cell(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    text = "" if value is None else " ".join(str(value).split())
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text
