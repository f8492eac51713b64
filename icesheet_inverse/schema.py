"""The keys of an ice case file, in metres, years and pascals."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, Tag

from geobayes.app.case import (
    CandidateKeys,
    Case,
    InputFile,
    Keys,
    ModelErrorKeys,
    PredictionKeys,
    one_of,
)
from geobayes.app.fields import FieldValue
from geobayes.app.priors import Spread
from icesheet_inverse.ends import End, Speed, WaterLevel
from icesheet_inverse.physics import ICE_DENSITY, SEA_WATER_DENSITY

MAX_CELLS = 1_000_000


class Geometry(Keys):
    flowline: InputFile
    periodic: bool = False
    cells: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=2, max_length=2)] = [
        100,
        10,
    ]

    @pydantic.field_validator("cells")
    @classmethod
    def _within_limit(cls, cells: list[int]) -> list[int]:
        if cells[0] * cells[1] > MAX_CELLS:
            raise ValueError(
                f"{cells[0]} by {cells[1]} is over the limit of {MAX_CELLS}. Use fewer"
            )
        return cells


class EndTable(Keys):
    speed: float | None = None
    water_level: float | None = None
    water_density: Annotated[float, Field(gt=ICE_DENSITY, lt=1500)] | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.speed is None) == (self.water_level is None):
            raise ValueError("give either speed or water_level")
        if self.speed is not None and self.water_density is not None:
            raise ValueError("water_density goes with water_level. Remove it")
        return self

    def end(self) -> End:
        if self.water_level is None:
            return Speed(self.speed or 0.0)
        return WaterLevel(self.water_level, self.water_density or SEA_WATER_DENSITY)


EndValue = Annotated[
    Annotated[Literal["divide", "overburden", "free"], Tag("<word>")]
    | Annotated[EndTable, Tag("<table>")],
    one_of(
        '{ speed = ... }, { water_level = ... }, "divide", "overburden" or "free"',
        word=str,
        table=(dict, EndTable),
    ),
]


class Ends(Keys):
    upstream: EndValue | None = None
    downstream: EndValue | None = None

    def described(self) -> dict[str, End | None]:
        return {name: end.end() if isinstance(end, EndTable) else end for name, end in self}


class Ice(Keys):
    glen_n: Annotated[float, Field(ge=1, le=6)]
    rate_factor: FieldValue


class Sliding(Keys):
    law: Literal["linear", "none"] = "linear"
    beta: FieldValue | None = None
    drag_coefficient: FieldValue | None = None

    @pydantic.model_validator(mode="after")
    def _one_coefficient(self) -> Self:
        given = (self.beta is not None) + (self.drag_coefficient is not None)
        if given > 1:
            raise ValueError("give beta or drag_coefficient, but not both")
        if given and self.law == "none":
            raise ValueError('law = "none" freezes the bed. Remove beta or drag_coefficient')
        return self


class BetaPrior(Spread):
    mean: FieldValue


class Priors(Keys):
    beta: BetaPrior


class ModelError(ModelErrorKeys):
    rate_factor: Spread | None = None
    glen_n: Spread | None = None
    bed: Spread | None = None


class Prediction(PredictionKeys):
    quantity: Literal["flux", "basal_drag", "vx", "vz", "speed"]
    x: (
        Annotated[
            Annotated[float, Tag("<number>")]
            | Annotated[list[float], Field(min_length=2, max_length=2), Tag("<list>")],
            one_of("a position, or [from, to]", number=(int, float), list=list),
        ]
        | None
    ) = None


class Candidates(CandidateKeys):
    quantity: Literal["vx", "vz", "speed"] = "vx"


class IceCase(Case):
    geometry: Geometry
    ends: Ends = Ends()
    ice: Ice
    sliding: Sliding = Sliding()
    prior: Priors | None = None
    model_error: ModelError | None = None
    prediction: list[Prediction] = []
    candidates: Candidates | None = None
