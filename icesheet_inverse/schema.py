"""The keys of an ice case file, in metres, years and pascals."""

import math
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
from icesheet_inverse.ends import WaterLevel
from icesheet_inverse.physics import ICE_DENSITY, SEA_WATER_DENSITY
from icesheet_inverse.volume import SIDE_CHOICES

MAX_CELLS = 1_000_000


Span = Annotated[list[float], Field(min_length=2, max_length=2)]


class Geometry(Keys):
    """A flowline; or in 3-D, a bed and a surface over the rectangle of x and y."""

    flowline: InputFile | None = None
    x: Span | None = None
    y: Span | None = None
    bed: FieldValue | None = None
    surface: FieldValue | None = None
    periodic: Annotated[
        Annotated[bool, Tag("<flag>")] | Annotated[Literal["x", "y"], Tag("<word>")],
        one_of('true, false, "x" or "y"', flag=bool, word=str),
    ] = False
    cells: list[Annotated[int, Field(ge=1)]] = Field(
        default_factory=lambda keys: [100, 10] if keys.get("flowline") else [20, 20, 4]
    )

    @pydantic.field_validator("cells")
    @classmethod
    def _usable(cls, cells: list[int], info: pydantic.ValidationInfo) -> list[int]:
        is_3d = info.data.get("flowline") is None and any(map(info.data.get, ("x", "y", "bed")))
        if len(cells) != 2 + is_3d:
            axes = "x, along y," if is_3d else "the flow"
            raise ValueError(f"must count the cells along {axes} and through the ice")
        if math.prod(cells) > MAX_CELLS:
            size = " by ".join(map(str, cells))
            raise ValueError(f"{size} is over the limit of {MAX_CELLS}. Use fewer")
        return cells

    @pydantic.model_validator(mode="after")
    def _one_shape(self) -> Self:
        lacking = [name for name in ("x", "y", "bed", "surface") if getattr(self, name) is None]
        if self.flowline is None and lacking:
            missing = "flowline" if len(lacking) == 4 else lacking[0]
            raise ValueError(
                f"{missing} is missing. Give a flowline; or for 3-D, x, y, bed and surface"
            )
        if self.flowline and (len(lacking) < 4 or self.periodic == "y"):
            raise ValueError("a flowline has no y, and its table gives x, bed and surface")
        return self


class _CutOrFront(Keys):
    """Subclasses add the keys of a cut through the ice."""

    water_level: float | None = None
    water_density: Annotated[float, Field(gt=ICE_DENSITY, lt=1500)] | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        names = [name for name in type(self).model_fields if name not in _CutOrFront.model_fields]
        is_cut = any(getattr(self, name) is not None for name in names)
        if is_cut == (self.water_level is not None):
            raise ValueError(f"give either {' and '.join(names)} or water_level")
        if is_cut and self.water_density is not None:
            raise ValueError("water_density goes with water_level. Remove it")
        return self

    def front(self) -> WaterLevel | None:
        if self.water_level is None:
            return None
        return WaterLevel(self.water_level, self.water_density or SEA_WATER_DENSITY)


class EndTable(_CutOrFront):
    speed: float | None = None


class SideTable(_CutOrFront):
    vx: FieldValue | None = None
    vy: FieldValue | None = None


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


SideValue = Annotated[
    Annotated[Literal["divide", "wall", "overburden", "free"], Tag("<word>")]
    | Annotated[SideTable, Tag("<table>")],
    one_of(SIDE_CHOICES, word=str, table=(dict, SideTable)),
]


class Sides(Keys):
    west: SideValue | None = None
    east: SideValue | None = None
    south: SideValue | None = None
    north: SideValue | None = None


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


Place = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[Span, Tag("<list>")],
    one_of("a position, or [from, to]", number=(int, float), list=list),
]


class Prediction(PredictionKeys):
    quantity: Literal["flux", "basal_drag", "vx", "vy", "vz", "speed"]
    x: Place | None = None
    y: Place | None = None


class Candidates(CandidateKeys):
    quantity: Literal["vx", "vy", "vz", "speed"] = "vx"


class IceCase(Case):
    geometry: Geometry
    ends: Ends = Ends()
    sides: Sides = Sides()
    ice: Ice
    sliding: Sliding = Sliding()
    prior: Priors | None = None
    model_error: ModelError | None = None
    prediction: list[Prediction] = []
    candidates: Candidates | None = None
