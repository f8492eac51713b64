"""The keys of an aquifer case file, in metres and days."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from pydantic import Field, Tag

from aquifer_inverse.case import months
from aquifer_inverse.model.site import changes
from geobayes.case.fields import FieldValue
from geobayes.case.priors import LogSpread, Spread
from geobayes.case.quantities import (
    Distance,
    FileValue,
    Metres,
    Positive,
    PositiveOrEstimate,
    Time,
    Vertices,
    in_days,
    in_unit,
    measured,
    measured_within,
)
from geobayes.case.schema import (
    CandidateKeys,
    Case,
    Inference,
    ModelErrorKeys,
    Observations,
    PredictionKeys,
)
from geobayes.io import units
from geobayes.io.sources import (
    DataFile,
    FieldTable,
    FileFormat,
    InputFile,
    Keys,
    Name,
    key,
    named_file,
    one_of,
)
from geobayes.io.tables import dates

MAX_WELLS = 500
MAX_SCHEDULE = 1_000_000
MAX_FILES = 1000


def _in_order(schedule: list[list[float]]) -> list[list[float]]:
    try:
        changes(schedule)
    except ValueError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return schedule


def _scheduled(unit: str) -> pydantic.BeforeValidator:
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
    Annotated[Steps, _scheduled("m3/d"), Tag("<list>")] | Annotated[FileValue, Tag("<file>")],
    one_of("a list of [time, rate] pairs, or a file", list=list, file=(str, dict, DataFile)),
]
Quantity = Literal["head", "drawdown"]


class DomainKeys(Keys):
    outline: Vertices | None = key(
        "A list of `[x, y]`; a GIS's file of one polygon, which may have holes; or a table of "
        "vertices",
        None,
    )
    mesh: InputFile | None = key(
        "A Gmsh `.msh` file. Physical groups go by name or, with none, by number", None
    )
    cell_size: Distance | None = key(
        "m. The largest cell. By default a sixth of the shortest range, within 1/120 to 1/25 of "
        "the domain's width; if unbounded, up to 1/10 of that of the area with wells and sensors. "
        "Without it, cells also follow the fields' detail and the lengths at boundaries",
        None,
    )
    degree: Literal[1, 2] | None = key(
        "Of the head's elements. By default 2, up to 4000 vertices away from wells", None
    )
    refine: bool = key(
        "Whether cells shrink toward wells, in a Gmsh mesh too; and follow fields and boundaries",
        True,
    )

    @pydantic.model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.outline is not None and self.mesh is not None:
            raise ValueError("give an outline or a mesh, but not both")
        return self


class AquiferKeys(Keys):
    thickness: Annotated[FieldValue, measured("m")] | None = key("A field, in m", None)
    conductivity: Annotated[FieldValue, measured("m/d")] | None = key("A field, in m/d", None)
    specific_storage: Annotated[FieldValue, measured("1/m")] | None = key("A field, in 1/m", None)
    specific_yield: Annotated[FieldValue, measured("m/m")] | None = key(
        "A field: a fraction. In place of `specific_storage`, under a water table", None
    )
    leakage_resistance: Annotated[FieldValue, measured("d")] | None = key("A field, in d", None)
    leakage_head: Annotated[FieldValue, measured("m")] | None = key(
        "A field, in m. By default, the initial head if that is given", None
    )
    recharge: Annotated[FieldValue, measured("m/d")] | None = key("A field, in m/d", None)
    initial_head: Annotated[FieldValue, measured("m")] = key(
        'A field, in m. `"steady"` is the balance before pumping; where nothing sets a level and '
        "only drawdown is read, that is 0",
        "steady",
    )
    steady: bool = key("True for no time at all", False)


class River(Keys):
    stage: Annotated[Level, _scheduled("m")] = key("m. A field or a schedule")
    conductance: Annotated[Positive, measured("m/d")] = key("m/d, for each metre of river")


class BoundaryKeys(Keys):
    edges: list[Annotated[int, Field(ge=0)]] | None = key(
        "Of an outline. Edge i runs from vertex i to the next; a hole's edges are numbered on",
        None,
        min_length=1,
    )
    along: Vertices | None = key(
        "In place of `edges`: a line, as vertices or a file. It names the outline's edges that "
        "follow it",
        None,
    )
    name: Name | None = key(
        "A curve of the mesh, which may run through the domain. With an outline, a label", None
    )
    head: Annotated[Level, _scheduled("m")] | None = key("m. A field or a schedule", None)
    flux: Annotated[Level, _scheduled("m2/d")] | None = key(
        "m²/d, inward. A field or a schedule", None
    )
    river: River | None = key("A river that leaks through its bed", None)

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        self.require_one("head", "flux", "river")
        return self


class WellKeys(FileFormat):
    name: Name | None = key("With no `x` and `y`, it is looked up in `sites`", None)
    x: Metres | None = key("m", None)
    y: Metres | None = key("m", None)
    file: InputFile | None = key(
        "In place of those: a table or a GIS's points, with a well in each row. Its `name`, "
        "`rate`, `radius` and `test` stand in for the keys that are left out here",
        None,
    )
    rate: Annotated[float, measured("m3/d")] | None = key("m³/d extracted, from time 0", None)
    schedule: Rates | None = key(
        "In place of `rate`: `[time, rate]` pairs, or a table of `time`, `rate` and perhaps "
        "`name`. The rate is zero before the first time",
        None,
    )
    radius: Annotated[float, Field(ge=1e-3), measured("m")] | None = key(
        "m. A reading inside a pumping well is taken at this radius. Without it, one within 1 cm "
        "is refused",
        None,
    )
    test: Name | None = key(
        "The one test in which it pumps. Each test starts at time 0, from the same head", None
    )
    before_start: bool = key(
        "It has always pumped at its first rate. Only later changes count as drawdown", False
    )

    @pydantic.model_validator(mode="after")
    def _one_rate(self) -> Self:
        if not self.file or (self.rate is not None and self.schedule):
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


class LogPrior(Spread):
    """Of a positive quantity: `sd` is that of its natural logarithm."""

    median: FieldValue = key("A field: the centre")


class PlainPrior(Spread):
    mean: FieldValue = key("A field: the centre")


class EitherPrior(Spread):
    median: FieldValue | None = key("A field: the centre, if it is known to be positive", None)
    mean: FieldValue | None = key("A field: the centre otherwise", None)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _sd_like_its_centre(cls, table: Any) -> Any:
        if isinstance(table, dict) and "sd" in table:
            return table | {"sd": in_unit(table["sd"], "m/d" if "mean" in table else "")}
        return table

    @pydantic.model_validator(mode="after")
    def _one_centre(self) -> Self:
        self.require_one("median", "mean")
        return self


HeadPrior = Annotated[PlainPrior, measured_within(mean="m", sd="m")]
HeadSpread = Annotated[Spread, measured_within(sd="m")]


def _median_in(unit: str) -> pydantic.BeforeValidator:
    return measured_within(median=unit, sd="")


class Priors(Keys):
    conductivity: Annotated[LogPrior, _median_in("m/d")] | None = key("m/d", None)
    thickness: Annotated[LogPrior, _median_in("m")] | None = key("m", None)
    specific_storage: Annotated[LogPrior, _median_in("1/m")] | None = key("1/m", None)
    specific_yield: Annotated[LogPrior, _median_in("m/m")] | None = key("A fraction", None)
    leakage_resistance: Annotated[LogPrior, _median_in("d")] | None = key("d", None)
    recharge: Annotated[EitherPrior, measured_within(median="m/d", mean="m/d")] | None = key(
        "m/d", None
    )
    initial_head: HeadPrior | None = key("m", None)
    leakage_head: HeadPrior | None = key("m", None)


class ModelError(ModelErrorKeys):
    conductivity: LogSpread | None = key("Of its logarithm", None)
    thickness: LogSpread | None = key("Of its logarithm", None)
    specific_storage: LogSpread | None = key("Of its logarithm", None)
    specific_yield: LogSpread | None = key("Of its logarithm", None)
    leakage_resistance: LogSpread | None = key("Of its logarithm", None)
    recharge: LogSpread | None = key("Of its logarithm", None)
    initial_head: HeadSpread | None = key("m", None)
    leakage_head: HeadSpread | None = key("m", None)


class AquiferInference(Inference):
    process_noise: Annotated[Spread, measured_within(sd="m/d^0.5")] | None = key(
        "m per root day: noise that `gmkf` adds to the head. The default is then 50 windows", None
    )
    restart: bool | None = key(
        "True makes `gmkf` run each member from the start in each window, and update no state", None
    )

    @pydantic.model_validator(mode="after")
    def _known_noise(self) -> Self:
        if self.process_noise:
            self.process_noise.require_known("process_noise")
        return self


class ReadingsFile(DataFile):
    site: Name | None = key("Of all its rows, if it has no such column", None)
    x: Metres | None = key("m. Likewise", None)
    y: Metres | None = key("m. Likewise", None)
    test: Name | None = key("Likewise", None)
    sigma: Distance | None = key("m. Likewise", None)


class AquiferObservations(Observations):
    files: list[Annotated[ReadingsFile, pydantic.BeforeValidator(named_file)]] | None = key(
        "In place of `file`: several, such as one for each logger. The file keys of "
        "`[observations]` hold for all",
        None,
        min_length=1,
        max_length=MAX_FILES,
    )
    quantity: Quantity | None = key("What a table with a column for each site holds", None)
    sigma: Annotated[PositiveOrEstimate, measured("m")] | None = key(
        'm. One sd for all, in place of the tables\'; or `"estimate"`', None
    )
    correlation_time: Annotated[PositiveOrEstimate, measured("d")] | None = key(
        'd. Errors are correlated as exp(-interval / time), at each site. Or `"estimate"`', None
    )
    zero_at_start: bool = key(
        "Whether each site's last reading up to time 0 is its level at rest. The fall of a `head` "
        "from that, or the rise of a depth to water named `drawdown`, is then read as drawdown",
        False,
    )
    skip_sites: list[Name] = key("Locations whose readings are left out", [])
    skip_pumped_wells: bool = key(
        "Whether readings inside a well that pumps in their test are left out", False
    )

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        self.require_one("file", "files")
        return self


class Prediction(PredictionKeys):
    quantity: Literal["head", "drawdown", "river_flow"] = key(
        "In m; or m³/d from the river into the aquifer"
    )
    x: Metres | None = key("m", None)
    y: Metres | None = key("m", None)
    site: Name | None = key("In place of `x` and `y`: one of `sites`", None)
    river: Name | None = key("A boundary's name. Optional if there is one river", None)
    time: Time | None = key("d, or a date", None)
    test: Name | None = key("Needed when wells have several", None)


class Candidates(CandidateKeys):
    quantity: Quantity = key("What they would read. Rows at one place are one sensor", "head")
    sigma: Distance | None = key("m. Their sd, unless the file has that column", None)


class AquiferCase(Case):
    start: Annotated[datetime, pydantic.BeforeValidator(dates.required_moment)] | None = key(
        "The date of time 0, such as `2024-03-01T08:00:00`. With it, any time can be a date", None
    )
    sites: FileValue | None = key(
        "A table or a GIS's points with `name`, `x`, `y` and perhaps `radius`. Wells, readings "
        "and predictions can then go by name",
        None,
    )
    domain: DomainKeys = key(
        "With neither an outline nor a mesh, the aquifer is unbounded", DomainKeys.model_construct()
    )
    aquifer: AquiferKeys = key("Its properties. One that has a prior needs no value here")
    boundary: list[BoundaryKeys] = key("Edges that are not named let no water through", [])
    well: list[WellKeys] = key("Wells that pump", [], max_length=MAX_WELLS)
    observations: AquiferObservations = key("The readings")
    prior: Priors = key("Whatever has a prior is inferred", Priors.model_construct())
    model_error: Annotated[ModelError, pydantic.BeforeValidator(ModelError.or_none)] = key(
        'What is uncertain, but not inferred. `"none"` takes the model, its mesh, the stated noise '
        "and every reading as they are",
        ModelError.model_construct(),
    )
    inference: AquiferInference = key(
        "How the posterior is computed", AquiferInference.model_construct()
    )
    prediction: list[Prediction] = key("`invert` reports the P5, P50 and P95 of each", [])
    candidates: Candidates | None = key("`invert` ranks them by what they add to predictions", None)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _share_start(cls, table: Any, info: pydantic.ValidationInfo) -> Any:
        """Times throughout the case count from it."""
        if isinstance(table, dict) and "start" in table and info.context is not None:
            try:
                info.context["start"] = dates.required_moment(table["start"])
            except ValueError as error:
                raise ValueError(f"start: {error}") from None
        return table

    def given(self, quantity: str) -> tuple[str, Any] | None:
        """The key and the field of a quantity's value, or else of its prior's centre."""
        value = getattr(self.aquifer, quantity)
        if value is not None and value != "steady":
            return f"aquifer.{quantity}", value
        return self.centre(quantity)

    def centre(self, quantity: str) -> tuple[str, Any] | None:
        for name in ("median", "mean"):
            if (value := getattr(getattr(self.prior, quantity), name, None)) is not None:
                return f"prior.{quantity}.{name}", value
        return None
