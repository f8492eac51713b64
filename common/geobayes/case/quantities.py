"""What the schema of a case file is built from: tables of keys, units, times and files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, Tag
from pydantic_core import PydanticCustomError

from geobayes.errors import InputError
from geobayes.io import units
from geobayes.io.sources import (
    WANTED_UNIT,
    DataFile,
    FileFormat,
    Keys,
    named_file,
    one_of,
)
from geobayes.io.tables import dates

# No formula ends like these, so a field may be a file's name alone.
_FILE_ENDINGS = (
    ".tif",
    ".tiff",
    ".asc",
    ".nc",
    ".shp",
    ".gpkg",
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".xlsx",
)


def in_unit(value: Any, unit: str) -> Any:
    """A number, a list or a field, with each quantity in it as a number in `unit`."""
    if isinstance(value, list):
        return [in_unit(item, unit) for item in value]
    if isinstance(value, str) and value.lower().endswith(_FILE_ENDINGS):
        value = named_file(value)
    if isinstance(value, dict):
        if isinstance(zones := value.get("zones"), dict):
            value = value | {"zones": {name: units.convert(v, unit) for name, v in zones.items()}}
        return value | {WANTED_UNIT: unit}
    return units.convert(value, unit)


def measured(unit: str) -> pydantic.BeforeValidator:
    """Marks a key whose plain numbers are in `unit`. With "", it takes none."""
    return pydantic.BeforeValidator(lambda value: in_unit(value, unit))


def measured_within(**unit_of: str) -> pydantic.BeforeValidator:
    """Likewise, for the keys of a table that serves several quantities."""

    def convert(table: Any) -> Any:
        for name in [name for name in unit_of if isinstance(table, dict) and name in table]:
            try:
                table = table | {name: in_unit(table[name], unit_of[name])}
            except InputError as error:
                context = {"key": name, "reason": str(error)}
                raise PydanticCustomError("unit", "{reason}", context) from None
        return table

    return pydantic.BeforeValidator(convert)


def in_days(value: Any, info: pydantic.ValidationInfo) -> Any:
    if (moment := dates.as_moment(value)) is None:
        return units.convert(value, "d")
    if (days := dates.days_since((info.context or {}).get("start"), moment)) < 0:
        raise ValueError(f"{moment.isoformat()} is before start. Move one of them")
    return days


Positive = Annotated[float, Field(gt=0)]
PositiveOrEstimate = Annotated[
    Annotated[Positive, Tag("<number>")] | Annotated[Literal["estimate"], Tag("<word>")],
    one_of('a number, or "estimate"', number=(int, float), word=str),
]
Metres = Annotated[float, measured("m")]
Distance = Annotated[Positive, measured("m")]
Point = Annotated[list[Metres], Field(min_length=2, max_length=2)]
Time = Annotated[float, Field(ge=0), pydantic.BeforeValidator(in_days)]


FileValue = Annotated[DataFile, pydantic.BeforeValidator(named_file)]
# Vertices, or a file that holds them.
Vertices = Annotated[
    Annotated[list[Point], Tag("<list>")] | Annotated[FileValue, Tag("<file>")],
    one_of("a list of [x, y] vertices, or a file", list=list, file=(str, dict, DataFile)),
]


def files_within(value: Any) -> Iterator[FileFormat]:
    """The keys of every data file that a part of a case names."""
    if isinstance(value, FileFormat) and getattr(value, "file", None):
        yield value
    if isinstance(value, Keys | list):
        for item in value if isinstance(value, list) else vars(value).values():
            yield from files_within(item)
