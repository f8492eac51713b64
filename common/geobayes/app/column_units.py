"""The units of a table's columns: from its header, a row below that, or the case."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection

from geobayes.app import dates, units
from geobayes.app.headers import TEXT, Header, Wanted, plain, split_line
from geobayes.app.text import shorten
from geobayes.errors import InputError

_UNIT_CELL = re.compile(r"-?|[(\[]?(1/|[^\W\d]|°).*|[(\[]-[)\]]")


def with_row_of_units(
    header: Header, line: str, wanted: Wanted, blanks: Collection[str]
) -> Header | None:
    """The header with the units in this line; or None, if it is a row of data."""
    row = split_line(line, header.separator)
    if header.separator == " ":
        row = re.findall(r"[(\[][^()\[\]]*[)\]]|\S+", line)
    numeric = {name: c for name, c in header.known.items() if wanted.units[name] != TEXT}
    if any(column.place >= len(row) for column in numeric.values()):
        return None
    cells = {name: row[column.place] for name, column in numeric.items()}
    if not any(cells.values()) or not all(
        _UNIT_CELL.fullmatch(cell)
        and (cell in ("", "-") or cell.lower() not in blanks)
        and not dates.looks_like_date(cell)
        for cell in cells.values()
    ):
        return None
    stated = {
        name: dataclasses.replace(c, unit=cells[name].strip("()[] ").removeprefix("-") or c.unit)
        for name, c in numeric.items()
    }
    return dataclasses.replace(header, known=header.known | stated)


def unit_in_case(name: str, wanted: Wanted) -> str:
    given = wanted.source.units or {}
    return next((unit for column, unit in given.items() if plain(column) == plain(name)), "")


def column_factor(name: str, header: Header, wanted: Wanted, where: str) -> float:
    """What takes the column to our unit. `where` is the header's place in its file."""
    ours, stated, given = wanted.units[name], header.known[name].unit, unit_in_case(name, wanted)
    column = f"{where}: {shorten(header.known[name].title)!r}"
    if not ours:
        return 1.0
    if not (given or stated):
        peers = _peers(name, header, wanted)
        scales = {abs(column_factor(peer, header, wanted, where)) for peer in peers}
        if len(scales) > 1:
            raise InputError(f"{column} has no unit, and the readings have several. State it.")
        return scales.pop() if scales else 1.0
    try:
        scale = units.factor(given or stated, ours)
    except InputError as error:
        raise InputError(f"{column}: {error}, here or with units = {{ {name} = ... }}.") from None
    is_twice = given and not units.split_quantity(given) and units.fits(stated, ours)
    if is_twice and abs(scale / units.factor(stated, ours) - 1) > 1e-9:
        raise InputError(f"{column} is in {stated}, but units says {given}. Correct one.")
    return scale


def _peers(name: str, header: Header, wanted: Wanted) -> list[str]:
    """The columns whose unit it takes if it has none: an sd its readings', and y that of x."""
    if name != "sigma":
        peer = "x" if name == "y" else name.removeprefix("sigma_")
        return [peer] if peer in header.known and peer != name else []
    return [
        other
        for other in header.known
        if wanted.units[other] == wanted.units[name]
        and other not in ("x", "y", "patch_radius")
        and not other.startswith("sigma")
    ]
