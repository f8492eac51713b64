"""The keys of an aquifer case's wells and boundaries, and of their schedules."""

from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import Field, Tag

from aquifer_inverse.case import months
from aquifer_inverse.model.stresses import changes
from geobayes.case.fields import FieldValue
from geobayes.case.quantities import (
    Distance,
    FileValue,
    Metres,
    Positive,
    Vertices,
    in_days,
    in_unit,
    measured,
)
from geobayes.io import units
from geobayes.io.sources import DataFile, FieldTable, FileFormat, InputFile, Keys, Name, key, one_of

MAX_SCHEDULE = 1_000_000


def _in_order(schedule: list[list[float]]) -> list[list[float]]:
    try:
        changes(schedule)
    except ValueError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return schedule


def scheduled(unit: str) -> pydantic.BeforeValidator:
    """Like `measured`, for a key that may hold [time, value] pairs."""

    def convert(value: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(value, list):
            return in_unit(value, unit)
        if len(value) > MAX_SCHEDULE:  # before the work of converting them
            raise ValueError(f"has over {MAX_SCHEDULE} steps. Average it in time")
        if not all(isinstance(step, list) and len(step) == 2 for step in value):
            return value  # the type's own check says what is wrong
        steps = [[in_days(time, info), units.convert(size, unit)] for time, size in value]
        start = (info.context or {}).get("start")
        is_monthly = [months.is_per_month(size) for _, size in value]
        if not (start and any(is_monthly)):
            return steps
        times, sizes = np.array(_in_order(steps), float).T
        if sizes[np.logical_not(is_monthly)].any():
            raise ValueError("has amounts per month beside other rates. Give all in one unit")
        return np.column_stack(months.by_calendar(times, sizes, start)).tolist()

    return pydantic.BeforeValidator(convert)


Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Steps = Annotated[
    list[Pair], Field(min_length=1, max_length=MAX_SCHEDULE), pydantic.AfterValidator(_in_order)
]
Level = Annotated[
    Annotated[float, Tag("<number>")]
    | Annotated[Steps, Tag("<list>")]
    | Annotated[str, Tag("<formula>")]
    | Annotated[FieldTable, Tag("<table>")],
    one_of(
        "a number, a field, or a list of [time, value] pairs",
        number=(int, float),
        list=list,
        formula=str,
        table=(dict, FieldTable),
    ),
]
Rates = Annotated[
    Annotated[Steps, scheduled("m3/d"), Tag("<list>")] | Annotated[FileValue, Tag("<file>")],
    one_of("a list of [time, rate] pairs, or a file", list=list, file=(str, dict, DataFile)),
]
Conductance = Annotated[Positive, measured("m/d")]
Screen = Annotated[list[Metres], Field(min_length=2, max_length=2)]
SCREEN = "`[from, to]`: depths in m below the first layer's top, or its water table at rest"


class River(Keys):
    stage: Annotated[Level, scheduled("m")] = key("m. A field or a schedule")
    conductance: Conductance | None = key(
        "m/d, for each metre of river. Or its prior's median", None
    )
    bottom: Annotated[FieldValue, measured("m")] | None = key(
        "m. A field: of its bed. A head below that draws no more water", None
    )


class Drain(Keys):
    elevation: Annotated[Level, scheduled("m")] = key("m. A field or a schedule")
    conductance: Conductance | None = key(
        "m/d, for each metre of drain. Or its prior's median", None
    )


class BoundaryKeys(Keys):
    edges: list[Annotated[int, Field(ge=0)]] | None = key(
        "Of an outline. Edge i runs from vertex i to the next; a hole's edges are numbered on",
        None,
        min_length=1,
    )
    along: Vertices | None = key(
        "In place of `edges`: a line, as vertices or a file. It names the outline's edges that "
        "follow it, and may cross the domain or lie in an unbounded aquifer",
        None,
    )
    name: Name | None = key(
        "A curve of the mesh, which may run through the domain. With an outline, a label", None
    )
    head: Annotated[Level, scheduled("m")] | None = key("m. A field or a schedule", None)
    flux: Annotated[Level, scheduled("m2/d")] | None = key(
        "m²/d, inward. A field or a schedule", None
    )
    river: River | None = key("A river that leaks through its bed", None)
    drain: Drain | None = key("Takes water wherever the head is above it", None)
    layer: Name | None = key(
        "By default a river or a drain is in the first layer, and a head or a flux in all", None
    )

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        self.require_one("head", "flux", "river", "drain")
        return self


class WellKeys(FileFormat):
    name: Name | None = key("With no `x` and `y`, it is looked up in `sites`", None)
    x: Metres | None = key("m", None)
    y: Metres | None = key("m", None)
    file: InputFile | None = key(
        "In place of those: a table or a GIS's points, with a well in each row. Its `name`, "
        "`rate`, `radius`, `test`, `layer`, `screen_top`, `screen_bottom`, `casing_radius` and "
        "`skin` stand in for the keys that are left out here",
        None,
    )
    rate: Annotated[float, measured("m3/d")] | None = key("m³/d extracted, from time 0", None)
    schedule: Rates | None = key(
        "In place of `rate`: `[time, rate]` pairs, or a table of `time`, `rate` and perhaps "
        "`name`. The rate is zero before the first time",
        None,
    )
    radius: Annotated[float, Field(ge=1e-3), measured("m")] | None = key(
        "m. Of its screen. A reading within it is the level in the well. Without it, one within "
        "1 cm is refused",
        None,
    )
    test: Name | None = key(
        "The one test in which it pumps. Each test starts at time 0, from the same head", None
    )
    before_start: bool = key(
        "It has always pumped at its first rate. Only later changes count as drawdown", False
    )
    layer: Name | None = key("The one that it is open to", None)
    screen: Screen | None = key(f"{SCREEN}. By default, the whole layer", None)
    casing_radius: Distance | None = key(
        "m. Where its level moves. Without it the well stores no water, unless it has a slug", None
    )
    skin: float | None = key(
        "The skin factor: the level is lower by skin * rate / (2 pi T)", None, ge=-8
    )
    slug: Metres | None = key("m. The rise of its level at time 0. It then needs no rate", None)

    @pydantic.model_validator(mode="after")
    def _one_rate(self) -> Self:
        if not (self.file or self.slug) or (self.rate is not None and self.schedule):
            self.require_one("rate", "schedule")
        if self.file and (self.name, self.x, self.y) != (None,) * 3:
            raise ValueError("give a file of wells, or one well's name, x and y, but not both")
        if not self.file and (idle := self.format_keys()):
            raise ValueError(f"{min(idle)} describes a file of wells. Add file, or remove it")
        if (self.x is None) != (self.y is None) or (
            self.x is None and not (self.name or self.file)
        ):
            raise ValueError("give x and y; or only a name that is among the sites")
        if self.before_start and self.test:
            raise ValueError(
                "a well that pumps before the start does so in every test. Remove test"
            )
        return self
