"""From the lines below a table's header to its cells, and from cells to numbers."""

from __future__ import annotations

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes.app.headers import COMMENT, Header
from geobayes.app.text import shorten
from geobayes.arrays import Array, Indices
from geobayes.errors import InputError

BLANKS = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
# A number with its thousands grouped, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_GAPS = {"", "NA", "#N/A"}
_GAPPY = "float64"  # the type of a column that NumPy needs help with
# A pasted code fence, a Diver logger's last line, and a Campbell logger's line of statistics.
_NO_DATA = r'```|END OF DATA|(?:"",)+"(?:Smp|Avg|Min|Max|Tot)"'
_WORD = re.compile("[a-df-z]")


def data_lines(
    lines: list[str], header: Header, starts_with_text: bool
) -> tuple[list[str], Indices]:
    """Those that are not blank, a comment or the header again; and their numbers in the file."""
    separator, title = re.escape(header.separator), lines[header.line - 1] if header.line else ""
    site = r"(?!\d+[,;\t|])" if starts_with_text else ""  # "#3" can name one
    idle = re.compile(
        rf'(?:[\s{separator}]|"")*+$|{COMMENT}{site}|{_NO_DATA}|\ufeff?{re.escape(title)}$'
    )
    body = lines[header.line :]
    starts = np.fromiter(body, "U1", len(body))
    is_data = ~(np.strings.isspace(starts) | np.isin(starts, ["", *f'#`E"\ufeff{title[:1]}']))
    (doubtful,) = np.nonzero(~is_data | (starts == header.separator))
    is_data[doubtful] = [not idle.match(body[row]) for row in doubtful.tolist()]
    (rows,) = np.nonzero(is_data)
    if len(rows) and rows[-1] == len(rows) - 1:
        del body[len(rows) :]
    else:
        body = list(itertools.compress(body, is_data.tolist()))
    return body, rows + header.line + 1


def split_columns(
    path: Path,
    lines: list[str],
    numbers: Indices,
    header: Header,
    numeric: Collection[int],
    mark: str | None,
    may_quote: bool,
) -> tuple[list[NDArray], Indices, str | None]:
    """The columns, each row's line, and the decimal mark if it is known by now.

    A column is text or, if it is `numeric` and plainly so, floats. NumPy splits a regular table
    fast, with types from a sample. Failing that, the rows are taken one by one, to mend what can
    be mended and to name what cannot.
    """
    # NumPy takes a quote after a space for text.
    is_padded = may_quote and header.separator != " " and ' "' in "\n".join(lines)
    sample = lines[:: len(lines) // 2000 + 1]
    cells = None if is_padded else _regular(sample, header, ["O"] * len(header.titles))
    if cells is not None:
        if _has_decimal_commas(cells, header, numeric, mark):
            if columns := _with_marks_swapped(lines, sample, header, numeric):
                return columns, numbers, ","
        else:
            columns = _typed(lines, cells, header, numeric if mark != "," else ())
        if columns := columns or _regular(lines, header, ["O"] * len(cells)):
            return columns, numbers, mark
    rows, kept = [], []
    for line, row in _rows(path, lines, numbers, header):
        rows.append(row)
        kept.append(line)
    return list(np.array(rows, object).reshape(-1, len(header.titles)).T), np.array(kept, int), mark


def _typed(
    lines: list[str], sample: list[NDArray], header: Header, numeric: Collection[int]
) -> list[NDArray] | None:
    types = [_type_of(column, place in numeric) for place, column in enumerate(sample)]
    columns = _regular(lines, header, types)
    return columns if columns and _is_whole(columns, numeric) else None


def _has_decimal_commas(
    sample: list[NDArray], header: Header, numeric: Collection[int], mark: str | None
) -> bool:
    cells = (cell.strip() for place in numeric for cell in sample[place])
    plainly = (re.fullmatch(r"-?\d+,\d+", c) and not _GROUPED["."].fullmatch(c) for c in cells)
    return header.separator != "," and (mark == "," or (mark is None and any(plainly)))


def _with_marks_swapped(
    lines: list[str], sample: list[str], header: Header, numeric: Collection[int]
) -> list[NDArray] | None:
    """NumPy knows decimal points alone. What it leaves as text is swapped back."""

    def swapped(cells: list[str]) -> list[str]:
        return "\n".join(cells).translate(str.maketrans(",.", ".,")).split("\n")

    cells = _regular(swapped(sample), header, ["O"] * len(header.titles))
    columns = _typed(swapped(lines), cells, header, numeric) if cells else None
    for column in columns or ():
        if column.dtype.kind == "U":
            is_marked = (np.strings.find(column, ".") >= 0) | (np.strings.find(column, ",") >= 0)
            column[is_marked] = swapped(column[is_marked].tolist())
        elif column.dtype.kind == "O":
            column[:] = swapped(column.tolist())
    return columns


def _type_of(sample: NDArray, is_numeric: bool) -> str:
    if not is_numeric:
        return f"U{width + 4}" if (width := max(map(len, sample))) < 30 else "O"
    try:
        [_float(cell) for cell in sample]
    except ValueError:
        return "O"
    return _GAPPY if any(cell in _GAPS for cell in sample) else "f8"


def _float(cell: str) -> float:
    return math.nan if cell in _GAPS else float(cell.replace("_", "?"))


def _regular(lines: list[str], header: Header, types: list[str]) -> list[NDArray] | None:
    try:
        table = np.loadtxt(
            lines,
            [(str(place), kind) for place, kind in enumerate(types)],
            delimiter=header.separator.strip(" ") or None,
            quotechar='"',
            comments=None,
            ndmin=1,
            converters={place: _float for place, kind in enumerate(types) if kind == _GAPPY},
        )
    except ValueError:
        return None
    return [table[str(place)] for place in range(len(types))] if len(table) == len(lines) else None


def _is_whole(columns: list[NDArray], numeric: Collection[int]) -> bool:
    """Whether no text was cut short, and no point taken for decimal beside a doubtful comma."""
    for place, column in enumerate(columns):
        kind = column.dtype.kind
        if kind == "U" and 4 * np.strings.str_len(column).max() == column.itemsize:
            return False
        if kind == "O" and place in numeric and "," in "".join(column.tolist()):
            return False
    return True


def _rows(
    path: Path, lines: list[str], numbers: Indices, header: Header
) -> Iterator[tuple[int, list[str]]]:
    separator = header.separator
    if separator == " ":
        tidy = (line.replace("\t", " ").strip() for line in lines)
    else:  # a strict reader, which notices unclosed quotes, takes no padding after a closed one
        padding = re.compile(f'" +(?={re.escape(separator)}|$)')
        tidy = (padding.sub('"', line) + "\n" for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    done = 0
    try:
        for cells in reader:
            if len(cells) != len(header.titles):
                cells = _fit_row(f"{path}, line {numbers[done]}", cells, header.titles, separator)
            yield numbers[done], cells
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, line {numbers[done]}: {error}. Look for an unclosed quote."
        ) from None


def _fit_row(where: str, cells: list[str], header: list[str], separator: str) -> list[str]:
    """Empty columns at the end may come and go. Any other difference could shift the values."""
    beyond = "".join(cells[len(header) :]).strip()
    if separator != " " and not beyond and not any(header[len(cells) :]):
        return (cells + [""] * len(header))[: len(header)]
    if len(cells) < len(header):
        remedy = "Write NaN for a missing value, and start a line of notes with #"
    elif separator == ",":
        remedy = "If the numbers have decimal commas, separate the columns with semicolons"
    else:
        remedy = "Name every column, and quote text that holds the separator"
    raise InputError(
        f"{where}: has {len(cells)} cells, but the header has {len(header)}. {remedy}."
    )


def decimal_mark(columns: Sequence[NDArray], where: Callable[[int], str]) -> str:
    """A point or a comma, for all these columns of text. The other may then group thousands."""
    texts = ["".join(column.tolist()) for column in columns]
    present = [mark for mark in ".," if any(mark in text for text in texts)]

    def marked(mark: str) -> Iterator[tuple[int, str]]:
        for column in columns if mark in present else ():
            for row, cell in enumerate(column):
                if mark in cell and not _WORD.search(cell):
                    yield row, _normal(cell)

    if next(marked(","), None) is None:
        return "."
    for mark, other in (".,", ",."):
        # 1,250 could be either. 1,250.5 and 1,250,000 settle it, and so does 1,25.
        if next(marked(other), None):
            fits = all(_GROUPED[mark].fullmatch(cell) for _, cell in marked(other))
            if fits and any(mark in cell or cell.count(other) > 1 for _, cell in marked(other)):
                return mark
        elif not all(_GROUPED[other].fullmatch(cell) for _, cell in marked(mark)):
            return mark
    row, cell = next(marked(","))
    raise InputError(
        f"{where(row)}: the comma in {shorten(cell)!r} may mark decimals or thousands. Write all "
        'numbers in the file alike; or, beside its name, set decimal = "," or ".".'
    )


def to_numbers(column: NDArray, mark: str, blanks: Collection[str]) -> Array:
    """NaN for one of `blanks`, and infinity for text that is no number."""
    cells = ["nan" if cell in blanks else cell for cell in column.tolist()]
    joined = "".join(cells)
    if "_" not in joined and (mark == "." or "." not in joined):
        try:
            return np.array(cells if mark == "." else [c.replace(",", ".") for c in cells], float)
        except ValueError:
            pass
    values = {cell: _number(cell, mark, blanks) for cell in set(cells)}
    return np.array([values[cell] for cell in cells])


def _number(cell: str, mark: str, blanks: Collection[str]) -> float:
    text = _normal(cell)
    if text.lower() in blanks:
        return math.nan
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(f"[^-+\\d{mark}]", "", text)
    elif mark == "," and "." in text:
        return math.inf
    text = re.sub(r"(?<=[\d.])[dD](?=[-+]\d)", "e", text)  # as Fortran writes exponents
    try:
        return float(text.replace(mark, ".").replace("_", "?"))
    except ValueError:
        return math.inf


def _normal(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip()
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
