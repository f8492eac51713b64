"""The keys of an aquifer case file, in metres and days."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, Tag

from aquifer_inverse.case.priors import LayerPriors, ModelError, Priors
from aquifer_inverse.case.stress_keys import (
    SCREEN,
    BoundaryKeys,
    Level,
    Screen,
    WellKeys,
    scheduled,
)
from geobayes.case.fields import FieldValue
from geobayes.case.priors import Spread
from geobayes.case.quantities import (
    Distance,
    FileValue,
    Metres,
    PositiveOrEstimate,
    Time,
    Vertices,
    measured,
    measured_within,
)
from geobayes.case.schema import (
    CandidateKeys,
    Case,
    Inference,
    Observations,
    PredictionKeys,
)
from geobayes.io.sources import (
    DataFile,
    InputFile,
    Keys,
    Name,
    key,
    named_file,
    one_of,
)
from geobayes.io.tables import dates

MAX_WELLS = 500
MAX_LAYERS, MAX_SERIES = 20, 2000
MAX_FILES = 1000


Quantity = Literal["head", "drawdown"]


Times = Annotated[
    Annotated[Time, Tag("<one>")]
    | Annotated[list[Time], Field(min_length=1, max_length=MAX_SERIES), Tag("<list>")],
    one_of("a time, or a list of times", list=list, one=object),
]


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
        "the domain's width; up to 1/12 with a bottom or a drain; "
        "if unbounded, up to 1/10 of that of the area with wells and sensors. "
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


class PropertyKeys(Keys):
    thickness: Annotated[FieldValue, measured("m")] | None = key("A field, in m", None)
    bottom: Annotated[FieldValue, measured("m")] | None = key(
        "A field, in m: an elevation, in place of `thickness`", None
    )
    top: Annotated[FieldValue, measured("m")] | None = key(
        "Likewise. Below it the saturated thickness follows the head. By default, the bottom of "
        "the layer above",
        None,
    )
    conductivity: Annotated[FieldValue, measured("m/d")] | None = key("A field, in m/d", None)
    anisotropy: Annotated[FieldValue, measured("")] | None = key(
        "A field: the vertical conductivity over the horizontal. By default 1", None
    )
    specific_storage: Annotated[FieldValue, measured("1/m")] | None = key("A field, in 1/m", None)
    specific_yield: Annotated[FieldValue, measured("m/m")] | None = key(
        "A field: a fraction, under a water table. With `specific_storage` its yield is delayed",
        None,
    )
    leakage_resistance: Annotated[FieldValue, measured("d")] | None = key("A field, in d", None)
    leakage_head: Annotated[FieldValue, measured("m")] | None = key(
        "A field, in m. By default, the initial head if that is given", None
    )
    recharge: Annotated[Level, scheduled("m/d")] | None = key("m/d. A field or a schedule", None)
    evaporation: Annotated[Level, scheduled("m/d")] | None = key("m/d. Likewise", None)
    recharge_factor: Annotated[FieldValue, measured("")] | None = key(
        "A field that multiplies the recharge", None
    )
    evaporation_factor: Annotated[FieldValue, measured("")] | None = key(
        "A field that multiplies the evaporation", None
    )
    initial_head: Annotated[FieldValue, measured("m")] = key(
        'A field, in m. `"steady"` is the balance before pumping; where nothing sets a level and '
        "only drawdown is read, that is 0",
        "steady",
    )


class AquiferKeys(PropertyKeys):
    steady: bool = key("True for no time at all", False)
    weather_dates: Literal["start", "end"] = key(
        "Whether a table's recharge and evaporation are for the interval that starts at each row's "
        "time, or that ends at it",
        "start",
    )
    water_table: Literal["linear"] | None = key(
        "Keeps the saturated thickness fixed. By default it follows the head, where that matters",
        None,
    )


class LayerKeys(PropertyKeys):
    name: Name = key("By which wells, readings and results name it", pattern=r"^[^\[\]/:]+$")
    resistance: Annotated[FieldValue, measured("d")] | None = key(
        "A field, in d: to the layer above", None
    )
    prior: LayerPriors = key("Reported as `conductivity[NAME]`", LayerPriors.model_construct())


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
    layer: Name | None = key("Likewise", None)
    screen: Screen | None = key(f"Likewise. {SCREEN}", None)
    boundary: Name | None = key("Likewise, of its flows", None)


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
    quantity: Literal["head", "drawdown", "river_flow", "depletion"] = key(
        "In m; or m³/d from the river into the aquifer, and the part of that which pumping causes"
    )
    x: Metres | None = key("m", None)
    y: Metres | None = key("m", None)
    site: Name | None = key("In place of `x` and `y`: one of `sites`", None)
    river: Name | None = key("A boundary's name. Optional if there is one river", None)
    layer: Name | None = key("Of a head or a drawdown", None)
    screen: Screen | None = key(f"Likewise. {SCREEN}", None)
    time: Times | None = key("d, or a date; or a list of those, for a series", None)
    test: Name | None = key("Needed when wells have several", None)


class Candidates(CandidateKeys):
    quantity: Quantity = key("What they would read. Rows at one place are one sensor", "head")
    sigma: Distance | None = key("m. Their sd, unless the file has that column", None)


@dataclass(frozen=True)
class Scope:
    """The values and the priors of one layer; or those that all share, which have no name."""

    name: str | None
    key: str
    prior_key: str
    values: PropertyKeys
    prior: LayerPriors

    def given(self, quantity: str) -> tuple[str, Any] | None:
        """The key and the field of a quantity's value, or else of its prior's centre."""
        value = getattr(self.values, quantity, None)
        if value is not None and value != "steady":
            return f"{self.key}.{quantity}", value
        return self.centre(quantity)

    def centre(self, quantity: str) -> tuple[str, Any] | None:
        for name in ("median", "mean"):
            if (value := getattr(getattr(self.prior, quantity, None), name, None)) is not None:
                return f"{self.prior_key}.{quantity}.{name}", value
        return None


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
    aquifer: AquiferKeys = key(
        "Its properties. One that has a prior needs no value here", AquiferKeys.model_construct()
    )
    layer: list[LayerKeys] = key(
        "From the top down. `[aquifer]` and `[prior]` give what a layer leaves out",
        [],
        max_length=MAX_LAYERS,
    )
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

    @property
    def scopes(self) -> list[Scope]:
        """[aquifer], and then each layer."""
        layers = (
            Scope(keys.name, f"layer[{number}]", f"layer[{number}].prior", keys, keys.prior)
            for number, keys in enumerate(self.layer)
        )
        return [Scope(None, "aquifer", "prior", self.aquifer, self.prior), *layers]

    def scopes_of(self, layer: int | None) -> list[Scope]:
        """Those that may give a layer's values, its own first. With None, those of any layer."""
        shared, *layers = self.scopes
        return [*(layers if layer is None else layers[layer : layer + 1]), shared]

    def given(self, quantity: str, layer: int | None = None) -> tuple[str, Any] | None:
        return next(filter(None, (scope.given(quantity) for scope in self.scopes_of(layer))), None)

    def spreads(self, quantity: str) -> list[Spread]:
        """All that make it uncertain."""
        tables = [self.model_error, *(scope.prior for scope in self.scopes)]
        return [spread for table in tables if (spread := getattr(table, quantity, None))]
