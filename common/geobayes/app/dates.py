"""Dates and clock times, as days since a case's start."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time

import numpy as np

from geobayes.app.text import shorten
from geobayes.arrays import Array
from geobayes.errors import InputError

_DAY_AND_CLOCK = re.compile(r"(.{6,30}?)(?:[ T,_]+(\d\d?:\d\d.{0,20}))?")
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([AP]M)? ?(Z|UTC|[-+][\d:]+)?")
# Every one that fits a whole column is tried, and they must agree.
_DAY_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *(f.replace("/", mark) for f in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-"),
    *(f.replace("/", mark) for f in ("%d/%m/%y", "%m/%d/%y", "%y/%m/%d") for mark in "/-"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%Y-%b-%d"),
]


def looks_like_date(cell: str) -> bool:
    if re.fullmatch(r"[-+]?\d+(\.\d{3})*([.,]\d*)?", cell):
        return False
    return bool(re.match(r"\d+[-/.]\d\d?[-/.]\d|.*\d:\d\d", cell[:60])) or any(
        _parsed(cell[:60], form) for form in _DAY_FORMATS
    )


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell.upper()))


def as_moment(value: object) -> datetime | None:
    """Of a case file's date, in quotes or not; None for any other value."""
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        return datetime.fromisoformat(value)
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value if isinstance(value, datetime) else None


def required_moment(value: object) -> datetime:
    if (moment := as_moment(value)) is None:
        raise ValueError("must be a date, such as 2024-03-01T08:00:00")
    return moment


def days_since(start: datetime | None, moment: datetime) -> float:
    if start is None:
        raise InputError(
            "is a date, so time 0 needs one too. At the top of the case file, add a line such as "
            f"start = {moment.isoformat()}"
        )
    if (start.tzinfo is None) != (moment.tzinfo is None):
        raise InputError(
            f"has {'a' if moment.tzinfo else 'no'} time zone, unlike start. Give one to both, as "
            "in 2024-03-01T08:00:00+01:00, or to neither"
        )
    return (moment - start).total_seconds() / 86400


def elapsed_days(
    cells: Sequence[str], start: datetime | None, form: str | None, where: Callable[[int], str]
) -> Array:
    """NaN for an empty cell. `form` is in strptime's codes, for the day or for the whole cell."""
    days = {"": np.nan}
    parse = _parser(cells, form, where)
    for row, cell in enumerate(cells):
        if cell not in days:
            try:
                days[cell] = days_since(start, parse(cell))
            except (ValueError, LookupError, TypeError, OverflowError) as error:
                reason = error if isinstance(error, InputError) else _no_date(form)
                raise InputError(f"{where(row)}: time = {shorten(cell)!r} {reason}.") from None
    return np.array([days[cell] for cell in cells])


def duration_days(cell: str) -> float:
    """Of hours, minutes and seconds, as in 36:00:10. Infinity for any other text."""
    match = _CLOCK.fullmatch(cell)
    if not match or not match[3] or match[4] or match[5]:
        return np.inf if cell else np.nan
    return (3600 * int(match[1]) + 60 * int(match[2]) + float(match[3].replace(",", "."))) / 86400


def _no_date(form: str | None) -> str:
    if form:
        return f"does not fit date_format = {form!r}. Correct one of them"
    return (
        "is not a date like the others. Write 2024-03-31 14:30, or give the file a date_format, "
        'such as "%d/%m/%Y". In a spreadsheet, format the column as dates'
    )


def _parser(
    cells: Sequence[str], form: str | None, where: Callable[[int], str]
) -> Callable[[str], datetime]:
    if form and re.search("%[HIj]", form):
        return lambda cell: datetime.strptime(cell, form)
    if not form and re.match(r"\d{4}-\d\d-\d\d", next(filter(None, cells), "")):
        try:
            for cell in filter(None, cells):
                datetime.fromisoformat(cell)
            return datetime.fromisoformat
        except ValueError:
            pass
    first_row: dict[str, int] = {}
    for row, cell in enumerate(cells):
        if match := _DAY_AND_CLOCK.fullmatch(cell):
            first_row.setdefault(match[1], row)
    calendar = _calendar(first_row, [form] if form else _DAY_FORMATS, where)

    def parse(cell: str) -> datetime:
        match = _DAY_AND_CLOCK.fullmatch(cell)
        if not match:
            raise ValueError
        return datetime.fromisoformat(f"{calendar[match[1]]}T{_iso_clock(match[2] or '0:00')}")

    return parse


def _calendar(
    first_row: dict[str, int], forms: Sequence[str], where: Callable[[int], str]
) -> dict[str, date]:
    """Each day as written, by the format that gets furthest down the column."""
    readings: dict[str, dict[str, date]] = {}
    for form in forms:
        days = readings[form] = {}
        for text in first_row:
            if (day := _parsed(text, form)) is None:
                break
            days[text] = day
    best = max(readings, key=lambda form: len(readings[form]))
    for form, days in readings.items():
        if len(days) == len(first_row) and days != readings[best]:
            text = next(text for text in days if days[text] != readings[best][text])
            raise InputError(
                f"{where(first_row[text])}: the date {text!r} may be {readings[best][text]} or "
                f'{days[text]}. Beside the file\'s name, set date_format = "{best}" or "{form}".'
            )
    return readings[best]


def _parsed(text: str, form: str) -> date | None:
    try:
        day = datetime.strptime(text, form).date()
    except (ValueError, re.error):
        return None
    return day if 1800 < day.year < 2300 and (form != "%Y%m%d" or len(text) == 8) else None


def _iso_clock(text: str) -> str:
    match = _CLOCK.fullmatch(text.upper())
    if not match:
        raise ValueError
    hour = int(match[1]) % 12 + 12 * (match[4] == "PM") if match[4] else int(match[1])
    return f"{hour:02}:{match[2]}:{match[3] or '00'}{(match[5] or '').replace('UTC', 'Z')}"
