"""The keys of an ice case file, in metres, years and pascals."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, Tag

from geobayes.case.fields import FieldValue
from geobayes.case.priors import LogSpread, Spread
from geobayes.case.quantities import (
    Distance,
    Metres,
    Positive,
    Vertices,
    in_unit,
    measured,
    measured_within,
)
from geobayes.case.schema import CandidateKeys, Case, ModelErrorKeys, Observations, PredictionKeys
from geobayes.io.geo.formats import is_raster
from geobayes.io.sources import FieldTable, Keys, key, named_file, one_of
from icesheet_inverse.model.ends import WaterLevel
from icesheet_inverse.model.volume import SIDE_CHOICES
from icesheet_inverse.physics import ICE_DENSITY, SEA_WATER_DENSITY

MAX_CELLS = 1_000_000
# Unless a case says otherwise, A is known to a factor of about 2, as tables give it for 5 K.
RATE_FACTOR_SD = 0.7
RATE_FACTOR_RANGES = (10, 2)  # across and in z, in mean thicknesses


Span = Annotated[list[Metres], Field(min_length=2, max_length=2)]
Length = Annotated[FieldValue, measured("m")]


class Geometry(Keys):
    """A flowline; or in 3-D, a bed and a surface over the rectangle of x and y."""

    flowline: Vertices | None = key(
        "A table of `x`, `surface`, `bed` or `thickness`, and perhaps `width`. Or, with `surface` "
        "here, its course on the map: a line from a GIS, or a list or table of `x` and `y`",
        None,
    )
    reverse: bool | None = key(
        "Whether that course was drawn upstream. Needed if the surface rises along it", None
    )
    x: Span | None = key("m. For 3-D ice, `[from, to]`", None)
    y: Span | None = key("m. Likewise", None)
    surface: Length | None = key("A field: its elevation, in m", None)
    bed: Length | None = key("A field: its elevation, in m", None)
    thickness: Length | None = key(
        "A field, in m, in place of `bed`. No-data that reaches the file's edge is bare ground",
        None,
    )
    width: Length | None = key(
        "A field, in m: of a flowline's valley, from wall to wall. It adds the walls' drag", None
    )
    floating: Annotated[FieldValue, measured("")] | None = key(
        "A field: the ice floats where it is over 0.5. By default, where the water would lift it",
        None,
    )
    periodic: Annotated[
        Annotated[bool, Tag("<flag>")] | Annotated[Literal["x", "y"], Tag("<word>")],
        one_of('true, false, "x" or "y"', flag=bool, word=str),
    ] = key("Whether opposite ends or sides match, up to a vertical shift", False)
    cells: list[Annotated[int, Field(ge=1)]] = Field(
        default_factory=lambda keys: [100, 10] if keys.get("flowline") else [20, 20, 4],
        description="Along each axis, then through the ice. By default at least `[100, 10]` on a "
        "flowline and `[20, 20, 4]` in 3-D, with more columns where the fields need them",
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
        given = {name for name, value in self if value is not None}
        profile = given & {"surface", "bed", "thickness"}
        if "flowline" in given:
            if given & {"x", "y"} or self.periodic == "y":
                raise ValueError("a flowline has no y, and its table or its course gives x")
            needs_profile = bool(profile) or isinstance(self.flowline, list)
        else:
            if not (profile or given & {"x", "y"}):
                raise ValueError(
                    "flowline is missing. Give a flowline; or for 3-D, x, y, bed and surface"
                )
            if idle := given & {"width", "reverse"}:
                raise ValueError(f"{min(idle)} is for a flowline. Remove it")
            if lacking := {"x", "y"} - given:
                raise ValueError(f"{min(lacking)} is missing. Give x and y, or a flowline")
            needs_profile = True
        if needs_profile and (len(profile) != 2 or "surface" not in profile):
            missing = "surface is missing. " * ("surface" not in profile)
            missing = missing or "bed is missing. " * (len(profile) == 1)
            raise ValueError(f"{missing}Give surface, and one of bed and thickness")
        if "reverse" in given and not needs_profile:
            raise ValueError("reverse is for a course on the map, with surface here. Remove it")
        return self


class _CutOrFront(Keys):
    """Subclasses add the keys of a cut through the ice."""

    water_level: Metres | None = key("m. The ice ends at a front in water", None)
    water_density: Annotated[float, Field(gt=500, lt=1500), measured("kg/m3")] | None = key(
        f"kg/m³. By default {SEA_WATER_DENSITY:g}", None
    )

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
    speed: (
        Annotated[
            Annotated[float, Tag("<number>")] | Annotated[Literal["observed"], Tag("<word>")],
            one_of('a speed, or "observed"', number=(int, float), word=str),
            measured("m/a"),
        ]
        | None
    ) = key('m/a. A cut, whose surface moves at this speed along x; or `"observed"`', None)


class SideTable(_CutOrFront):
    vx: Annotated[FieldValue, measured("m/a")] | None = key(
        "A field, in m/a: the surface velocity at a cut. By default 0", None
    )
    vy: Annotated[FieldValue, measured("m/a")] | None = key("Likewise", None)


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
    upstream: EndValue | None = key("A word, or a table", None)
    downstream: EndValue | None = key("Likewise", None)


SideValue = Annotated[
    Annotated[Literal["divide", "wall", "overburden", "free"], Tag("<word>")]
    | Annotated[SideTable, Tag("<table>")],
    one_of(SIDE_CHOICES, word=str, table=(dict, SideTable)),
]


class Sides(Keys):
    west: SideValue | None = key("At the lowest x: a word, or a table", None)
    east: SideValue | None = key("At the highest x", None)
    south: SideValue | None = key("At the lowest y", None)
    north: SideValue | None = key("At the highest y", None)


class Ice(Keys):
    glen_n: float = key("Glen's exponent, from 1 to 6", ge=1, le=6)
    rate_factor: FieldValue | None = key(
        "A field, in Pa⁻ⁿ a⁻¹. One that gives a strain rate outside 1e-7 to 1e5 a⁻¹ at 100 kPa is "
        "refused as a slip of units",
        None,
    )
    temperature: Annotated[FieldValue, measured("")] | None = key(
        "In place of `rate_factor`, for n = 3: a field in °C, relative to the melting point",
        None,
    )
    density: Annotated[float, Field(ge=300, le=1000), measured("kg/m3")] = key("kg/m³", ICE_DENSITY)

    @pydantic.model_validator(mode="after")
    def _one_rheology(self) -> Self:
        if self.rate_factor is None and self.temperature is None:
            raise ValueError("rate_factor is missing. Add it, or temperature")
        self.require_one("rate_factor", "temperature")
        if self.temperature is not None and self.glen_n != 3:
            raise ValueError("temperature gives the rate factor for glen_n = 3. Give rate_factor")
        return self

    @pydantic.field_validator("rate_factor", mode="before")
    @classmethod
    def _in_its_unit(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        return in_unit(value, f"Pa^-{info.data.get('glen_n', 3):g}/a")


class Sliding(Keys):
    law: Literal["linear", "weertman", "budd", "coulomb", "none"] = key(
        'See [the laws](ice.md#sliding-laws). `"none"` freezes the bed', "linear"
    )
    m: float = key("The exponent of a law that is not linear", 3.0, ge=1, le=20)
    reference_speed: Annotated[Positive, measured("m/a")] = key(
        "m/a. At this speed, Weertman's law equals the linear one", 100.0
    )
    effective_pressure: Annotated[FieldValue, measured("Pa")] | None = key(
        'A field in Pa, for `"budd"` and `"coulomb"`. By default, the weight of the ice less the '
        "sea's pressure",
        None,
    )
    friction_limit: float = key(
        'For `"coulomb"`: the greatest drag, over the effective pressure', 0.5, gt=0, le=10
    )
    beta: Annotated[FieldValue, measured("")] | None = key(
        "A field: the natural logarithm of the drag coefficient", None
    )
    drag_coefficient: Annotated[FieldValue, measured("Pa a/m")] | None = key(
        "A field, in Pa a/m, in place of `beta`. It may be zero", None
    )

    @pydantic.model_validator(mode="after")
    def _one_coefficient(self) -> Self:
        power = {"m", "reference_speed"}
        unused = {
            "weertman": {"effective_pressure", "friction_limit"},
            "budd": {"friction_limit"},
            "coulomb": set(),
        }.get(self.law, power | {"effective_pressure", "friction_limit"})
        if idle := unused & self.model_fields_set:
            raise ValueError(f'law = "{self.law}" has no {min(idle)}. Remove it, or change the law')
        given = (self.beta is not None) + (self.drag_coefficient is not None)
        if given > 1:
            raise ValueError("give beta or drag_coefficient, but not both")
        if given and self.law == "none":
            raise ValueError('law = "none" freezes the bed. Remove beta or drag_coefficient')
        return self


class BetaPrior(Spread):
    mean: FieldValue = key("A field: the centre")


class Priors(Keys):
    beta: Annotated[BetaPrior, measured_within(mean="", sd="")] = key(
        "Of the natural logarithm of the drag coefficient in Pa a/m"
    )


class ModelError(ModelErrorKeys):
    NONE: ClassVar[dict[str, Any]] = ModelErrorKeys.NONE | {"rate_factor": "exact"}

    rate_factor: (
        Annotated[
            Annotated[LogSpread, Tag("<table>")] | Annotated[Literal["exact"], Tag("<word>")],
            one_of('a table with an sd, or "exact"', table=(dict, Spread), word=str),
        ]
        | None
    ) = key(
        f'Of its logarithm; or `"exact"`. By default a field of sd {RATE_FACTOR_SD}, with ranges '
        f"of {RATE_FACTOR_RANGES[0]} thicknesses across and {RATE_FACTOR_RANGES[1]} in z",
        None,
    )
    glen_n: LogSpread | None = key(
        "A change of n keeps the strain rate at 100 kPa. The sd is at most n / 3", None
    )
    bed: Annotated[Spread, measured_within(sd="m")] | None = key(
        "m. Each sample has its own mesh, so it costs several solves' time. A column keeps a tenth "
        "of its thickness",
        None,
    )


def _raster(field: FieldTable) -> FieldTable:
    if not is_raster(field.file):
        raise ValueError("must be a raster: .tif, .asc or .nc. Give a table as observations.file")
    return field


_Raster = Annotated[FieldTable, pydantic.AfterValidator(_raster), Tag("<table>")]
VelocityMap = Annotated[_Raster, measured("m/a"), pydantic.BeforeValidator(named_file)]
ErrorMap = Annotated[
    Annotated[Positive, Tag("<number>")] | _Raster,
    one_of('a number, or { file = "..." }', number=(int, float), table=(dict, FieldTable)),
    measured("m/a"),
]


class IceObservations(Observations):
    vx: VelocityMap | None = key(
        "In place of `file`: a raster of the velocity along its own x axis, in m/a", None
    )
    vy: VelocityMap | None = key("Goes with `vx`", None)
    speed: VelocityMap | None = key("In place of those: a raster of the horizontal speed", None)
    sigma: (
        Annotated[
            Annotated[Positive, Tag("<number>")]
            | Annotated[Literal["estimate"], Tag("<word>")]
            | _Raster,
            one_of(
                'a number, "estimate", or { file = "..." }',
                number=(int, float),
                word=str,
                table=(dict, FieldTable),
            ),
            measured("m/a"),
        ]
        | None
    ) = key('m/a. One sd for all, in place of the table\'s; `"estimate"`; or a raster', None)
    sigma_vx: ErrorMap | None = key("m/a. Of the raster `vx`: a number, or a raster", None)
    sigma_vy: ErrorMap | None = key("Likewise", None)
    spacing: Distance | None = key(
        "m. Between readings taken from rasters. By default, each pixel is one, thinned to about "
        "1000",
        None,
    )

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        given = {name for name, value in self if value is not None}
        if given & {"file", "vx", "vy", "speed"} not in ({"file"}, {"vx", "vy"}, {"speed"}):
            raise ValueError("give a table as file; or rasters, as vx and vy or as speed")
        errors = given & {"sigma", "sigma_vx", "sigma_vy"}
        if errors not in (set(), {"sigma"}, *[{"sigma_vx", "sigma_vy"}] * ("vx" in given)):
            raise ValueError("give sigma; or, with the rasters vx and vy, sigma_vx and sigma_vy")
        if self.file and (self.spacing or isinstance(self.sigma, FieldTable)):
            raise ValueError("spacing and a raster of sigma go with rasters of velocity")
        if not self.file and (idle := self.format_keys()):
            raise ValueError(f"{min(idle)} describes a table. Give it beside each raster's file")
        return self


Place = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[Span, Tag("<list>")],
    one_of("a position, or [from, to]", number=(int, float), list=list),
    measured("m"),
]


class Prediction(PredictionKeys):
    quantity: Literal["flux", "basal_drag", "vx", "vy", "vz", "speed"] = key(
        "A flux through a gate, the mean basal drag in kPa, or a surface velocity"
    )
    x: Place | None = key("m. A position, or `[from, to]`. With none, the whole length", None)
    y: Place | None = key("Likewise, in 3-D", None)


class Candidates(CandidateKeys):
    quantity: Literal["vx", "vy", "vz", "speed"] = key("What they would read", "vx")
    sigma: Annotated[Positive, measured("m/a")] | None = key(
        "m/a. Their sd, unless the file has that column", None
    )


class IceCase(Case):
    geometry: Geometry = key("A flowline; or in 3-D, a bed and a surface over a rectangle")
    ends: Ends = key(
        "Of a flowline. Needed for each that has thickness and is not periodic",
        Ends.model_construct(),
    )
    sides: Sides = key("Likewise, of 3-D ice", Sides.model_construct())
    ice: Ice = key("Its rheology")
    sliding: Sliding = key(
        "The law; and the beta that `forward` solves with", Sliding.model_construct()
    )
    observations: IceObservations | None = key(
        "Surface velocities. Without them, `forward` predicts at every column", None
    )
    prior: Priors | None = key("What `invert` starts from", None)
    model_error: Annotated[ModelError, pydantic.BeforeValidator(ModelError.or_none)] = key(
        'What is uncertain, but not inferred. `"none"` takes the model, its mesh, the stated noise '
        "and every reading as they are",
        ModelError.model_construct(),
    )
    prediction: list[Prediction] = key("`invert` reports the P5, P50 and P95 of each", [])
    candidates: Candidates | None = key("`invert` ranks them by what they add to predictions", None)
