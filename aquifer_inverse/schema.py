"""The keys of an aquifer case file, in metres and days."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, Tag

from aquifer_inverse.site import changes
from geobayes.app.case import (
    CandidateKeys,
    Case,
    Inference,
    InputFile,
    Keys,
    ModelErrorKeys,
    Observations,
    Positive,
    PredictionKeys,
    one_of,
)
from geobayes.app.fields import FieldTable, FieldValue
from geobayes.app.priors import Spread

MAX_WELLS = 500
MAX_SCHEDULE = 10_000


def _in_order(schedule: list[list[float]]) -> list[list[float]]:
    try:
        changes(schedule)
    except ValueError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return schedule


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Name = Annotated[str, pydantic.BeforeValidator(_as_text), Field(min_length=1)]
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


def _one_of(keys: Keys, *names: str) -> None:
    if sum(getattr(keys, name) is not None for name in names) != 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")


class DomainKeys(Keys):
    outline: (
        Annotated[
            Annotated[list[Pair], Tag("<list>")] | Annotated[InputFile, Tag("<file>")],
            one_of(
                "a list of [x, y] vertices, or the name of a GeoJSON file", list=list, file=object
            ),
        ]
        | None
    ) = None
    mesh: InputFile | None = None
    cell_size: Positive | None = None
    degree: Literal[1, 2] | None = None
    refine: bool = True

    @pydantic.model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.outline is not None and self.mesh is not None:
            raise ValueError("give an outline or a mesh, but not both")
        return self


class AquiferKeys(Keys):
    thickness: FieldValue | None = None
    conductivity: FieldValue | None = None
    specific_storage: FieldValue | None = None
    specific_yield: FieldValue | None = None
    leakage_resistance: FieldValue | None = None
    leakage_head: FieldValue | None = None
    recharge: FieldValue | None = None
    initial_head: FieldValue = "steady"
    steady: bool = False


class River(Keys):
    stage: Level
    conductance: Positive


class BoundaryKeys(Keys):
    edges: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)] | None = None
    name: Name | None = None
    head: Level | None = None
    flux: Level | None = None
    river: River | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        _one_of(self, "head", "flux", "river")
        return self


class WellKeys(Keys):
    name: Name | None = None
    x: float
    y: float
    rate: float | None = None
    schedule: Steps | None = None
    radius: Annotated[float, Field(ge=1e-3)] | None = None
    test: Name | None = None
    before_start: bool = False

    @pydantic.model_validator(mode="after")
    def _one_rate(self) -> Self:
        _one_of(self, "rate", "schedule")
        if self.before_start and self.test:
            raise ValueError(
                "a well that pumps before the start does so in every test. Remove test"
            )
        return self


class LogPrior(Spread):
    """Of a positive quantity: `sd` is that of its natural logarithm."""

    median: FieldValue


class PlainPrior(Spread):
    mean: FieldValue


class EitherPrior(Spread):
    median: FieldValue | None = None
    mean: FieldValue | None = None

    @pydantic.model_validator(mode="after")
    def _one_centre(self) -> Self:
        _one_of(self, "median", "mean")
        return self


class Priors(Keys):
    conductivity: LogPrior | None = None
    thickness: LogPrior | None = None
    specific_storage: LogPrior | None = None
    specific_yield: LogPrior | None = None
    leakage_resistance: LogPrior | None = None
    recharge: EitherPrior | None = None
    initial_head: PlainPrior | None = None
    leakage_head: PlainPrior | None = None


class ModelError(ModelErrorKeys):
    conductivity: Spread | None = None
    thickness: Spread | None = None
    specific_storage: Spread | None = None
    specific_yield: Spread | None = None
    leakage_resistance: Spread | None = None
    recharge: Spread | None = None
    initial_head: Spread | None = None
    leakage_head: Spread | None = None


class AquiferInference(Inference):
    process_noise: Spread | None = None
    restart: bool | None = None


class AquiferObservations(Observations):
    correlation_time: Positive | None = None


class Prediction(PredictionKeys):
    quantity: Literal["head", "drawdown", "river_flow"]
    x: float | None = None
    y: float | None = None
    river: Name | None = None
    time: Annotated[float, Field(ge=0)] | None = None
    test: Name | None = None


class Candidates(CandidateKeys):
    quantity: Literal["head", "drawdown"] = "head"


class AquiferCase(Case):
    observations: AquiferObservations
    prediction: list[Prediction] = []
    candidates: Candidates | None = None
    domain: DomainKeys = DomainKeys()
    aquifer: AquiferKeys
    boundary: list[BoundaryKeys] = []
    well: Annotated[list[WellKeys], Field(max_length=MAX_WELLS)] = []
    prior: Priors = Priors()
    model_error: ModelError | None = None
    inference: AquiferInference = AquiferInference()

    def given(self, quantity: str) -> tuple[str, Any] | None:
        """The key and the field of a quantity's value, or else of its prior's centre."""
        value = getattr(self.aquifer, quantity)
        if value is not None and value != "steady":
            return f"aquifer.{quantity}", value
        return self.centre(quantity)

    def centre(self, quantity: str) -> tuple[str, Any] | None:
        for key in ("median", "mean"):
            if (value := getattr(getattr(self.prior, quantity), key, None)) is not None:
                return f"prior.{quantity}.{key}", value
        return None
