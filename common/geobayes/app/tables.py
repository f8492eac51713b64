"""The one reader of users' tables: it finds the header and the columns, and reads numbers."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes.app.text import read_text, shorten
from geobayes.arrays import Array, Mask
from geobayes.errors import InputError

MAX_MEGABYTES = 200
MAX_HEADER_LINE = 200

_SEPARATORS = (",", ";", "\t", "|", " ")
_BLANKS = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
TEXT = "text"  # in place of a unit, for a column of names
_SPELLINGS = {
    "d": {"d", "day", "days"},
    "m": {"m", "metre", "metres", "meter", "meters", "masl", "ma.s.l."},
    "m/a": {f"m{per}" for y in ("a", "y", "yr", "year") for per in (f"/{y}", f"{y}-1", f"{y}^-1")},
}
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_NAME_AND_UNIT = re.compile(r"([^(\[]*)(?:[(\[](.*)[)\]])?")
# A number with its thousands grouped, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}


@dataclass(frozen=True)
class Table:
    """Cells as text. Known columns go by their lower-case names, whatever the file calls them."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # each row's line in the file
    known: dict[str, int]  # the place of each known column
    numeric: dict[str, int]  # those of them that hold numbers
    decimal_mark: str

    @classmethod
    def read(cls, path: str | Path, units: Mapping[str, str], required: Sequence[str]) -> Table:
        """`units` names the known columns, each with the unit that it must be in ("" for any)."""
        text = read_text(path, MAX_MEGABYTES)
        separator, header_line, header = _find_header(path, text, units, required)
        known = _known_columns(f"{path}, line {header_line}", header, units)
        numeric = {name: place for name, place in known.items() if units[name] != TEXT}
        rows: list[list[str]] = []
        lines = []
        for line, cells in _rows(path, text, separator, header_line, 0 not in numeric.values()):
            if cells == header:
                continue  # files were joined
            if len(cells) != len(header):
                cells = _fit_row(f"{path}, line {line}", cells, header, separator)
            if not rows and _is_row_of_units(cells, numeric):
                titles = [
                    f"{name} ({cells[place].strip('([-])')})" for name, place in known.items()
                ]
                _known_columns(f"{path}, line {line}", titles, units)
                continue
            rows.append(cells)
            lines.append(line)
        if not rows:
            raise InputError(f"{path}: has no rows below its header. Add the data.")
        if rows[-1][0] != rows[0][0] and _SUMMARY.fullmatch(rows[-1][0]):
            raise InputError(
                f"{path}, line {lines[-1]}: {rows[-1][0]!r} is a summary, not a row of data. "
                "Remove it."
            )
        decimal_mark = _decimal_mark(path, rows, lines, list(numeric.values()))
        return cls(Path(path), header, rows, lines, known, numeric, decimal_mark)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.known

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    @property
    def unused(self) -> list[str]:
        return [name for i, name in enumerate(self.header) if name and i not in self.known.values()]

    def text(self, name: str) -> NDArray[np.str_]:
        """The column; all empty if there is none."""
        return np.array([row[self.known[name]] if name in self else "" for row in self.rows])

    def coordinates(self, name: str) -> Array:
        """The column, with NaN for blanks. -9999 is a place like any other."""
        place = self.known[name]
        values = np.array([_number(row[place], self.decimal_mark) for row in self.rows])
        self.require(
            ~np.isinf(values), name, "is not a number. Correct it, or leave the cell empty"
        )
        return values

    def numbers(self, name: str) -> Array:
        """The column, with NaN for blanks and for the fill values -9999 and 1e30."""
        values = self.coordinates(name)
        return np.where((values == -9999) | (np.abs(values) > 0.999e30), np.nan, values)

    def complete(self, name: str) -> Array:
        """A column in which every row must have a value."""
        values = self.coordinates(name) if name in ("x", "y") else self.numbers(name)
        self.require(np.abs(values) < 0.999e30, name, "is missing. Fill it in, or remove the row")
        return values

    def require(self, holds: Mask, name: str, complaint: str) -> None:
        """Refuses the first row where `holds` is false."""
        if not holds.all():
            row, others = int(holds.argmin()), int((~holds).sum()) - 1
            cell = shorten(self.rows[row][self.known[name]])
            more = f" The same goes for {others} more row(s)." if others else ""
            raise InputError(f"{self.where(row)}: {name} = {cell!r} {complaint}.{more}")

    def columns(self) -> dict[str, Array | list[str]]:
        """Everything, for writing out again: known columns as numbers, and the others as text."""
        names = {place: name for name, place in self.known.items()}
        columns: dict[str, Array | list[str]] = {}
        for place, title in enumerate(self.header):
            cells = [row[place] for row in self.rows]
            if place in names:
                name = names[place]
                columns[name] = self.coordinates(name) if name in self.numeric else cells
            elif title or any(cells):
                columns[title if title and title not in columns else f"{title}_{place + 1}"] = cells
        return columns


def _number(cell: str, decimal_mark: str) -> float:
    """NaN for a blank, and infinity for text that is no number."""
    if decimal_mark == "." and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if _GROUPED[decimal_mark].fullmatch(text):
        text = re.sub(f"[^-+\\d{decimal_mark}]", "", text)
    try:
        return float(text.replace(decimal_mark, ".").replace("_", "?"))
    except ValueError:
        return math.nan if cell.lower() in _BLANKS else math.inf


def _name_and_unit(title: str) -> tuple[str, str]:
    match = _NAME_AND_UNIT.fullmatch(title.lower())
    name, unit = (match[1], match[2] or "") if match else (title, "")
    return re.sub(r"[\s-]+", "_", name.strip()), unit.replace(" ", "")


def _split_header(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ")  # NumPy and MATLAB write the header as a comment
    if separator == " ":  # a unit belongs to the name before it
        titles = re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[][^()\[\]]*[)\]])?', line)
        return [title.strip('"') for title in titles]
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _find_header(
    path: str | Path, text: str, units: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The separator, the line and the titles of the header.

    A title above the table may mention our columns too, so the header is the line with the most
    known names, and the last of those.
    """
    best: tuple[tuple[bool, int, int], str, list[str]] = ((False, 0, 0), "", [])
    for number, line in enumerate(itertools.islice(io.StringIO(text), MAX_HEADER_LINE), 1):
        for separator in _SEPARATORS:
            titles = _split_header(line[:100_000].replace("\0", ""), separator)
            found = {_name_and_unit(title)[0] for title in titles} & units.keys()
            is_prose = (
                separator == " "
                and (line.startswith("#") or "," in line)
                and 2 * len(found) < len(titles)
            )
            rank = (found >= set(required), len(found), number)
            if found and not is_prose and rank > best[0]:
                best = (rank, separator, titles)
        if best[0][0] and number > best[0][2] and re.match(r'[\s"]*[-+.\d]', line):
            break  # the data have begun
    (complete, _, number), separator, titles = best
    if not titles:
        raise InputError(
            f"{path}: no header in its first {MAX_HEADER_LINE} lines. Above the data, add a line "
            f"that names the columns, among {', '.join(units)}."
        )
    if not complete:
        missing = [name for name in required if name not in (_name_and_unit(t)[0] for t in titles)]
        raise InputError(
            f"{path}, line {number}: no column is named {missing[0]}; the columns are "
            f"{shorten(', '.join(titles), 200)}. Rename one, or add it."
        )
    return separator, number, titles


def _known_columns(where: str, header: list[str], units: Mapping[str, str]) -> dict[str, int]:
    known: dict[str, int] = {}
    for place, title in enumerate(header):
        name, unit = _name_and_unit(title)
        if name in known:
            raise InputError(f"{where}: two columns are named {name}. Remove or rename one.")
        if name not in units:
            continue
        if (
            unit
            and units[name] not in ("", TEXT)
            and unit not in _SPELLINGS.get(units[name], {units[name]})
        ):
            raise InputError(f"{where}: {title!r} must be in {units[name]}. Convert the column.")
        known[name] = place
    return known


def _rows(
    path: str | Path, text: str, separator: str, header_line: int, starts_with_text: bool
) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row below the header, but for blank ones and comments."""
    lines: Iterator[str] = itertools.islice(io.StringIO(text), header_line, None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    else:  # a strict reader, which notices unclosed quotes, takes no padding after a closed one
        padding = re.compile(f'" +(?={re.escape(separator)}|$)')
        lines = (padding.sub('"', line) for line in lines)
    # "#N/A" and "#DIV/0!" are a spreadsheet's values, and "#3" can name a site.
    site = r"|\d+[,;\t|]" if starts_with_text else ""
    comment = re.compile(rf"\s*#(?!N/A|[A-Z/0]+[!?]{site})")
    lines = ("" if comment.match(line) else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells):
                yield line, cells
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None


def _is_row_of_units(cells: list[str], known: Mapping[str, int]) -> bool:
    return all(
        re.fullmatch(r"-?|[(\[]?[^\W\d].*", cells[place]) for place in known.values()
    ) and not any(cells[place].lower() in _BLANKS - {"", "-"} for place in known.values())


def _fit_row(where: str, cells: list[str], header: list[str], separator: str) -> list[str]:
    """Empty columns at the end may come and go. Any other difference could shift the values."""
    if separator != " " and not any(cells[len(header) :]) and not any(header[len(cells) :]):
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


def _decimal_mark(
    path: str | Path, rows: list[list[str]], lines: list[int], places: list[int]
) -> str:
    """A point or a comma, for the whole file. The other may then group thousands."""
    if not any("," in row[place] for row in rows for place in places):
        return "."
    cells = [(line, row[place]) for line, row in zip(lines, rows, strict=True) for place in places]
    marked = [
        (line, cell) for line, cell in cells if re.fullmatch(r"[^a-df-z]*[.,][^a-df-z]*", cell)
    ]
    for mark, other in (".,", ",."):
        grouped = [cell for _, cell in marked if other in cell]
        # 1,250 could be either. 1,250.5 and 1,250,000 settle it, and so does 1,25.
        if grouped:
            fits = all(_GROUPED[mark].fullmatch(cell) for cell in grouped)
            if fits and any(mark in cell or cell.count(other) > 1 for cell in grouped):
                return mark
        elif not marked or not all(_GROUPED[other].fullmatch(cell) for _, cell in marked):
            return mark
    line, cell = next((line, cell) for line, cell in marked if "," in cell)
    raise InputError(
        f"{path}, line {line}: the comma in {shorten(cell)!r} may mark decimals or thousands. "
        "Write all numbers in the file with a decimal point and no thousands mark."
    )
