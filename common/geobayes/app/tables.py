"""The one reader of users' tables: text, workbooks, and the points of a GeoJSON file."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes.app import cells, dates, geojson, units, workbook
from geobayes.app.crs import LONGITUDE_LATITUDE, Frame, is_in_other_units
from geobayes.app.headers import TEXT, Column, Header, Wanted, find_header, plain, split_line
from geobayes.app.keys import DataFile, FileFormat
from geobayes.app.text import read_text, shorten
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError

__all__ = ["TEXT", "Table", "is_fill"]

MAX_MEGABYTES = 200
MAX_LINES = 10_000_000
MAX_NAME_LENGTH = 100

_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_OTHER_FORMATS = (".xls", ".ods", ".shp", ".gpkg", ".kml", ".kmz", ".tif", ".tiff", ".nc")
# As a spreadsheet counts days, the years 1954 to 2064.
_SERIAL_DATES = (20_000, 60_000)


@dataclass(frozen=True)
class Table:
    """Known columns go by our names, and hold text or numbers in our units."""

    path: str
    header: list[str]
    known: dict[str, NDArray]
    others: dict[str, NDArray]  # text, by title
    unused: list[str]  # the titles of columns that are none of ours
    lines: Indices  # each row's number in its file
    origins: Sequence[str]  # such as "heads.csv, line"
    origin: Indices  # each row's
    dated: bool = False  # whether times were given as dates
    crs: str | None = None  # the file's, if x and y were taken from it

    @classmethod
    def read(
        cls,
        source: str | Path | FileFormat,
        units: Mapping[str, str],
        required: Sequence[str],
        *,
        frame: Frame | None = None,
        start: datetime | None = None,
    ) -> Table:
        """`units` names the known columns, each with the unit that it is wanted in ("" for any).

        x and y come in the coordinates of `frame`, and dates as days since `start`.
        """
        dated = {"date": "d"} if "time" in units else {}
        wanted = Wanted(DataFile.of(source), {**units, **dated}, required)
        return _Reader(wanted, frame or Frame(), start).table()

    @classmethod
    def of(cls, path: str, origin: str, **known: NDArray) -> Table:
        """From values that were not read as a table. `origin` names a row, before its number."""
        count = len(next(iter(known.values())))
        rows = np.arange(1, count + 1)
        return cls(path, list(known), known, {}, [], rows, [origin], np.zeros(count, int))

    @classmethod
    def join(cls, tables: Sequence[Table]) -> Table:
        """One below the other. A column that a table lacks is empty there."""

        def stack(parts: list[dict[str, NDArray]]) -> dict[str, NDArray]:
            kinds = {name: column.dtype.kind for part in parts for name, column in part.items()}
            return {
                name: np.concatenate(
                    [
                        part[name]
                        if name in part
                        else np.full(len(t), np.nan if kind == "f" else "")
                        for part, t in zip(parts, tables, strict=True)
                    ]
                )
                for name, kind in kinds.items()
            }

        if len(tables) == 1:
            return tables[0]
        firsts = np.cumsum([0, *(len(table.origins) for table in tables)])
        return cls(
            shorten(", ".join(dict.fromkeys(table.path for table in tables)), 200),
            list(dict.fromkeys(title for table in tables for title in table.header)),
            stack([table.known for table in tables]),
            stack([table.others for table in tables]),
            list(dict.fromkeys(title for table in tables for title in table.unused)),
            np.concatenate([table.lines for table in tables]),
            [origin for table in tables for origin in table.origins],
            np.concatenate([t.origin + first for t, first in zip(tables, firsts, strict=False)]),
            any(table.dated for table in tables),
        )

    def subset(self, rows: Indices | Mask) -> Table:
        return dataclasses.replace(
            self,
            known={name: column[rows] for name, column in self.known.items()},
            others={title: column[rows] for title, column in self.others.items()},
            lines=self.lines[rows],
            origin=self.origin[rows],
        )

    def with_columns(self, **columns: NDArray | None) -> Table:
        """With these known columns added or replaced or, for None, removed."""
        known = {name: c for name, c in (self.known | columns).items() if c is not None}
        return dataclasses.replace(self, known=known)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.known

    def where(self, row: int) -> str:
        return f"{self.origins[self.origin[row]]} {self.lines[row]}"

    def text(self, name: str) -> NDArray[np.str_]:
        """The column; all empty if there is none."""
        return self.known[name] if name in self else np.full(len(self), "")

    def coordinates(self, name: str) -> Array:
        """The column, with NaN for blanks, or if there is none. -9999 is a place like any other."""
        return self.known[name] if name in self else np.full(len(self), np.nan)

    def numbers(self, name: str) -> Array:
        """Likewise, with NaN for the fill values -9999 and 1e30 too."""
        values = self.coordinates(name)
        return np.where(is_fill(values), np.nan, values)

    def complete(self, name: str) -> Array:
        """A column in which every row must have a value."""
        values = self.coordinates(name) if name in ("x", "y") else self.numbers(name)
        self.require(np.abs(values) < 0.999e30, name, "is missing. Fill it in, or remove the row")
        return values

    def require(self, holds: Mask, name: str, complaint: str) -> None:
        """Refuses the first row where `holds` is false."""
        if not holds.all():
            row, others = int(holds.argmin()), int((~holds).sum()) - 1
            cell = self.known[name][row] if name in self else ""
            if not isinstance(cell, str):
                cell = "" if np.isnan(cell) else f"{cell:.10g}"
            more = f" The same goes for {others} more row(s)." if others else ""
            raise InputError(
                f"{self.where(row)}: {name} = {shorten(cell.strip())!r} {complaint}.{more}"
            )

    def columns(self) -> dict[str, Array | list[str]]:
        """Everything, for writing out again: our numbers as numbers, and the rest as text."""
        order = {plain(title): place for place, title in enumerate(self.header)}
        everything = {t: c for t, c in self.others.items() if t not in self.known} | self.known
        return {
            name: column if column.dtype.kind == "f" else [c.strip() for c in column.tolist()]
            for name in sorted(everything, key=lambda name: order.get(plain(name), len(order)))
            for column in [everything[name]]
        }


def is_fill(values: Array) -> Mask:
    return (values == -9999) | (np.abs(values) > 0.999e30)


def _degrees(x: Column) -> str | None:
    is_longitude = plain(x.title).startswith("lon") or x.unit.lower().startswith(("deg", "°"))
    return LONGITUDE_LATITUDE if is_longitude else None


class _Reader:
    """The steps from a file to its Table."""

    def __init__(self, wanted: Wanted, frame: Frame, start: datetime | None) -> None:
        self.wanted, self.source, self.frame, self.start = wanted, wanted.source, frame, start
        self.path, self.crs = wanted.source.file, wanted.source.crs
        self.origin = f"{self.path}, line"
        self.mark: str | None = self.source.decimal
        self.may_quote = True
        fills = self.source.fill_values or []
        words = {word for fill in fills if isinstance(fill, str) for word in (fill, fill.lower())}
        self.blanks = cells.BLANKS | words | {"NA", "NaN", "#N/A"}
        self.fills = [fill for fill in fills if not isinstance(fill, str)]

    def table(self) -> Table:
        header, columns, lines = self._cells()
        self.raw = raw = Table(
            str(self.path),
            header.titles,
            {name: columns[column.place] for name, column in header.known.items()},
            {},
            [],
            lines,
            [self.origin],
            np.zeros(len(lines), int),
        )
        names = {column.place: name for name, column in header.known.items()}
        others: dict[str, NDArray] = {}
        for place, title in enumerate(header.titles):
            # A column of names that we call otherwise is handed back under both titles.
            is_ours = place in names and (
                self.wanted.units[names[place]] != TEXT or plain(title) == names[place]
            )
            if not is_ours and (title or "".join(columns[place]).strip()):
                others[title if title and title not in others else f"{title}_{place + 1}"] = (
                    columns[place]
                )
        known: dict[str, NDArray] = {
            name: self._names(name) for name in raw.known if self.wanted.units[name] == TEXT
        }
        dated = False
        if (times := self._written_times(header)) is not None:
            known["time"], dated = times
            written = [raw.known[name] for name in ("date", "time") if name in raw]
            others["date" if dated else "elapsed"] = sum(
                (" " + column for column in written[1:]), written[0]
            )
        elif "date" in raw:  # a mere label, beside elapsed times
            others[header.known["date"].title] = raw.known["date"]
        known |= self._numbers(header, [name for name in raw.known if name not in (*known, "date")])
        unused = [
            title for place, title in enumerate(header.titles) if title and place not in names
        ]
        titles = [names.get(place, title) for place, title in enumerate(header.titles)]
        return dataclasses.replace(
            raw, header=titles, known=known, others=others, unused=unused, dated=dated, crs=self.crs
        )

    def _cells(self) -> tuple[Header, list[NDArray], Indices]:
        lines, header = self._lines()
        known = header.known
        numeric = {c.place: name for name, c in known.items() if self.wanted.units[name] != TEXT}
        lines, numbers = cells.data_lines(lines, header, 0 not in numeric)
        first = split_line(lines[0], header.separator) if lines else []
        if header.separator == " " and lines:
            first = re.findall(r"[(\[][^()\[\]]*[)\]]|\S+", lines[0])
        if len(first) > max(numeric, default=len(first)) and self._are_units(first, numeric):
            for place, name in numeric.items():
                unit = first[place].strip("()[] ").removeprefix("-") or known[name].unit
                known[name] = Column(place, known[name].title, unit)
            header = dataclasses.replace(header, line=numbers[0])
            lines, numbers = lines[1:], numbers[1:]
        if not lines:
            raise InputError(f"{self.path}: has no rows below its header. Add the data.")
        top, bottom = ((split_line(lines[i], header.separator) or [""])[0] for i in (0, -1))
        if bottom != top and _SUMMARY.fullmatch(bottom):
            raise InputError(
                f"{self.origin} {numbers[-1]}: {bottom!r} is a summary, not a row of data. "
                "Remove it."
            )
        as_floats = [place for place, name in numeric.items() if name != "date"]
        columns, numbers, self.mark = cells.split_columns(
            self.path, lines, numbers, header, as_floats, self.mark, self.may_quote
        )
        return header, columns, numbers

    def _lines(self) -> tuple[list[str], Header]:
        suffix = self.path.suffix.lower()
        if suffix in _OTHER_FORMATS:
            raise InputError(f"{self.path}: is not a table. Export it as CSV, .xlsx or GeoJSON.")
        if suffix in workbook.SUFFIXES:
            return self._sheet()
        if self.source.sheet:
            raise InputError(f"{self.path}: is not a workbook, and has no sheets. Remove sheet.")
        if suffix in geojson.SUFFIXES:
            features = geojson.Features.read(self.source)
            self.origin, self.crs = f"{self.path}, point", features.crs(self.frame)
            titles, *points = features.as_table()
            names = split_line(titles, "\t")
            return points, Header("\t", 0, names, self.wanted.known(str(self.path), names))
        text = read_text(self.path, MAX_MEGABYTES, self.source.encoding or "utf-8")
        self.may_quote, lines = '"' in text, text.split("\n", MAX_LINES)
        if len(lines) > MAX_LINES and lines[-1]:
            raise InputError(f"{self.path}: is over the limit of {MAX_LINES} lines. Thin it out.")
        return lines, find_header(lines, self.wanted)

    def _sheet(self) -> tuple[list[str], Header]:
        found, errors = {}, []
        for name, lines in workbook.read_sheets(self.path, self.source.sheet).items():
            try:
                found[name] = lines, find_header(lines, self.wanted)
            except InputError as error:
                errors.append(error)
        if not found:
            raise min(errors, key=lambda error: "no header" in str(error), default=InputError())
        # A sheet of notes may mention our columns, but not each in a cell of its own.
        found = {
            name: sheet for name, sheet in found.items() if sheet[1].separator == "\t"
        } or found
        if len(found) > 1:
            raise InputError(
                f"{self.path}: the sheets {', '.join(found)} all have our columns. Beside the "
                'file\'s name, choose one with sheet = "...".'
            )
        name, (lines, header) = found.popitem()
        self.origin = f"{self.path}, sheet {name}, row"
        return lines, header

    def _are_units(self, row: list[str], numeric: Mapping[int, str]) -> bool:
        given = [row[place] for place in numeric]
        return any(given) and all(
            re.fullmatch(r"-?|[(\[]?(1/|[^\W\d]|°).*|[(\[]-[)\]]", cell)
            and cell.lower() not in self.blanks - {"", "-"}
            and not dates.looks_like_date(cell)
            for cell in given
        )

    def _names(self, name: str) -> NDArray[np.str_]:
        column = self.raw.known[name]
        if column.dtype.kind == "O":
            lengths = np.fromiter(map(len, column), int)
            self.raw.require(
                lengths <= MAX_NAME_LENGTH,
                name,
                f"is over {MAX_NAME_LENGTH} characters. Shorten it",
            )
        return np.strings.strip(column.astype(str, copy=False))

    def _written_times(self, header: Header) -> tuple[Array, bool] | None:
        """In days, if times are written as dates or as h:mm:ss; and whether they are dates."""
        raw, form = self.raw, self.source.date_format
        if "time" not in self.wanted.units or not ("time" in raw or "date" in raw):
            return None
        if "time" in raw and raw.known["time"].dtype.kind == "f":
            return None

        def written(name: str) -> list[str]:
            stripped = (cell.strip() for cell in raw.known[name].tolist())
            return ["" if cell.lower() in self.blanks else cell for cell in stripped]

        moments = written("time" if "time" in raw else "date")
        first = next(filter(None, moments), "")
        if "time" in raw and not dates.looks_like_date(first):
            return None
        if "time" in raw and dates.is_clock(first):
            if (
                "elapsed" in plain(header.known["time"].title)
                or self._unit_key("time") == "h:mm:ss"
            ):
                days = np.array([dates.duration_days(cell) for cell in moments])
                raw.require(~np.isinf(days), "time", "is not h:mm:ss. Correct it")
                return days, False
            raw.require(
                np.array([not cell or "date" in raw for cell in moments]),
                "time",
                "may be the time of day, or the time elapsed. Add a column named date; or, beside "
                'the file\'s name, set units = { time = "h:mm:ss" }',
            )
            # A workbook's date carries a midnight of its own.
            days_written = (day.removesuffix(" 00:00:00") for day in written("date"))
            moments = [
                f"{day} {clock or '?'}" if day or clock else ""
                for day, clock in zip(days_written, moments, strict=True)
            ]
        return dates.elapsed_days(moments, self.start, form, raw.where), True

    def _numbers(self, header: Header, names: list[str]) -> dict[str, Array]:
        raw = self.raw
        texts = [raw.known[name] for name in names if raw.known[name].dtype.kind != "f"]
        mark = self.mark or cells.decimal_mark(texts, raw.where)
        found = {}
        for name in names:
            column = raw.known[name]
            is_text = column.dtype.kind != "f"
            values = cells.to_numbers(column, mark, self.blanks) if is_text else column.copy()
            raw.require(
                ~np.isinf(values),
                name,
                "is not a number. Correct it, leave the cell empty, or list it in fill_values",
            )
            if self.fills and name not in ("x", "y", "time"):
                values[np.isin(values, self.fills)] = np.nan
            found[name] = values

        stated = {name: header.known[name].unit for name in names}
        is_map = "x" in found and "y" in found
        self.crs = (self.crs or _degrees(header.known["x"])) if is_map else None
        for name in names:
            if name in ("x", "y") and self.crs and is_in_other_units(self.crs, self.path):
                continue
            if (scale := self._factor(name, stated, header)) != 1:
                is_kept = is_fill(found[name]) & (name not in ("x", "y"))
                found[name] = np.where(is_kept, found[name], found[name] * scale)
        if self.crs:
            points = np.column_stack([found["x"], found["y"]])
            found["x"], found["y"] = self.frame.project(points, self.crs, self.path).T
        if self.start and "time" in found and not (stated["time"] or self._unit_key("time")):
            raw.require(
                ~((found["time"] > _SERIAL_DATES[0]) & (found["time"] < _SERIAL_DATES[1])),
                "time",
                "may be a spreadsheet's serial number of a date. Format the column as dates, or "
                "state its unit, as in time (d)",
            )
        return found

    def _unit_key(self, name: str) -> str:
        return {plain(n): unit for n, unit in (self.source.units or {}).items()}.get(
            plain(name), ""
        )

    def _factor(self, name: str, stated: Mapping[str, str], header: Header) -> float:
        wanted, unit, given = self.wanted.units[name], stated[name], self._unit_key(name)
        where = f"{self.origin} {max(header.line, 1)}: {shorten(header.known[name].title)!r}"
        if not wanted:
            return 1.0
        if not (given or unit):
            # An sd with no unit of its own has that of its readings, and y that of x.
            peers = {"y": ["x"], "sigma": [n for n in stated if self._is_reading(n, wanted)]}
            own = peers.get(name, [name.removeprefix("sigma_")])
            scales = {self._factor(n, stated, header) for n in own if n in stated and n != name}
            if len({abs(scale) for scale in scales}) > 1:
                raise InputError(f"{where} has no unit, and the readings have several. State it.")
            return abs(scales.pop()) if scales else 1.0
        try:
            scale = units.factor(given or unit, wanted)
        except InputError as error:
            raise InputError(
                f"{where}: {error}, here or with units = {{ {name} = ... }}."
            ) from None
        is_twice = given and not units.split_quantity(given) and units.fits(unit, wanted)
        if is_twice and abs(scale / units.factor(unit, wanted) - 1) > 1e-9:
            raise InputError(f"{where} is in {unit}, but units says {given}. Correct one.")
        return scale

    def _is_reading(self, name: str, unit: str) -> bool:
        is_other = name in ("x", "y", "patch_radius") or name.startswith("sigma")
        return self.wanted.units[name] == unit and not is_other
