"""The keys of an ice case file, in metres, years and pascals."""

from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field, Tag

from geobayes.case.fields import FieldValue
from geobayes.case.priors import LogSpread, Spread
from geobayes.case.quantities import (
    Distance,
    Positive,
    Vertices,
    in_unit,
    measured,
    measured_within,
)
from geobayes.case.schema import CandidateKeys, Case, ModelErrorKeys, Observations, PredictionKeys
from geobayes.errors import blaming
from geobayes.io.geo.formats import is_raster
from geobayes.io.sources import FieldTable, Keys, key, named_file, one_of
from icesheet_inverse.case.geometry_keys import Ends, Geometry, Side, Sides, Span
from icesheet_inverse.physics import ICE_DENSITY

# Unless a case says otherwise, A is known to a factor of about 2, as tables give it for 5 K.
RATE_FACTOR_SD = 0.7
RATE_FACTOR_RANGES = (10, 2)  # across and in z, in mean thicknesses

Flow = Literal["stokes", "depth-integrated", "corrected"]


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
    flow: Flow | None = key(
        '[The equations](ice-flow.md) that are solved. By default, `"corrected"` over an outline, '
        'and `"stokes"` otherwise',
        None,
    )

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


class RateFactorPrior(Spread):
    median: FieldValue | None = key("A field: the centre. By default, `[ice]`'s value", None)


class ThicknessPrior(Spread):
    median: FieldValue | None = key("A field, in m: the centre. By default, `[geometry]`'s", None)


class Priors(Keys):
    beta: Annotated[BetaPrior, measured_within(mean="", sd="")] | None = key(
        "Of the natural logarithm of the drag coefficient in Pa a/m. By default, "
        "[one is chosen](ice.md#priors)",
        None,
    )
    rate_factor: Annotated[RateFactorPrior, measured_within(sd="")] | None = key(
        "With it, the rate factor is inferred too. It departs alike at all depths, unless `range` "
        "is a list",
        None,
    )
    thickness: Annotated[ThicknessPrior, measured_within(sd="", median="m")] | None = key(
        "With it, [the thickness is inferred](ice-flow.md#thickness-and-radar) too", None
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
        f"of {RATE_FACTOR_RANGES[0]} thicknesses across and {RATE_FACTOR_RANGES[1]} in z; "
        "over an outline, or in 3-D with another flow than Stokes's, the same at all depths",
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
    width: LogSpread | None = key("Of the logarithm of a flowline's width", None)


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


class Radar(FieldTable):
    sigma: Distance | None = key("m. One sd for all, in place of a table's column", None)

    @pydantic.model_validator(mode="after")
    def _has_file(self) -> Self:
        if self.file is None:
            raise ValueError("needs a file: a table, or a raster with gaps")
        return self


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
        "m. The width of the blocks in which the rasters' pixels are averaged. By default, "
        "[it suits the mesh and the flow](ice.md#rasters)",
        None,
    )

    thickness: Annotated[Radar, measured("m"), pydantic.BeforeValidator(named_file)] | None = key(
        "Radar: a table of `x`, `y` and `thickness`, or a raster with gaps", None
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
    quantity: Literal[
        "flux",
        "basal_drag",
        "grounding_line_flux",
        "sliding_speed",
        "volume",
        "thickness",
        "vx",
        "vy",
        "vz",
        "speed",
    ] = key(
        "A flux through a gate; the mean basal drag in kPa; the flux across the grounding line; "
        "the sliding speed, at a place or as a mean; the volume of ice; the thickness at a place; "
        "or a surface velocity"
    )
    x: Place | None = key("m. A position, or `[from, to]`. With none, the whole length", None)
    y: Place | None = key("Likewise, in 3-D", None)
    along: Vertices | None = key("In place of those, for a flux in 3-D: the gate's line", None)

    @pydantic.model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.along is not None and (self.quantity, self.x, self.y) != ("flux", None, None):
            raise ValueError("along is the gate of a flux, in place of x and y. Remove one")
        if self.quantity == "grounding_line_flux" and (self.x, self.y) != (None, None):
            raise ValueError("the grounding line is found from the ice. Remove x and y")
        return self


class Candidates(CandidateKeys):
    quantity: Literal["vx", "vy", "vz", "speed"] = key("What they would read", "vx")
    sigma: Annotated[Positive, measured("m/a")] | None = key(
        "m/a. Their sd, unless the file has that column", None
    )


class IceCase(Case):
    geometry: Geometry = key("A flowline; or in 3-D, a bed and a surface over an outline")
    ends: Ends = key(
        "Of a flowline. Needed for each that has thickness and is not periodic",
        Ends.model_construct(),
    )
    sides: Sides = key("Likewise, of a rectangle", Sides.model_construct())
    side: list[Side] = key(
        "Stretches of an outline that are not to be recognised", [], max_length=20
    )
    ice: Ice = key("Its rheology")
    sliding: Sliding = key(
        "The law; and the beta that `forward` solves with", Sliding.model_construct()
    )
    observations: IceObservations | None = key(
        "Surface velocities. Without them, `forward` predicts at every column", None
    )
    prior: Priors = key("What `invert` starts from", Priors.model_construct())
    model_error: Annotated[ModelError, pydantic.BeforeValidator(ModelError.or_none)] = key(
        'What is uncertain, but not inferred. `"none"` takes the model, its mesh, the stated noise '
        "and every reading as they are",
        ModelError.model_construct(),
    )
    prediction: list[Prediction] = key("`invert` reports the P5, P50 and P95 of each", [])
    candidates: Candidates | None = key("`invert` ranks them by what they add to predictions", None)

    @property
    def flow(self) -> Flow:
        return self.ice.flow or ("stokes" if self.geometry.outline is None else "corrected")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _median_in_its_unit(cls, case: Any) -> Any:
        """That unit depends on the exponent, which is in another table."""
        try:
            prior, glen_n = case["prior"]["rate_factor"], float(case["ice"]["glen_n"])
            median = prior["median"]
        except (KeyError, TypeError, ValueError):
            return case
        with blaming("prior.rate_factor.median"):
            prior = prior | {"median": in_unit(median, f"Pa^-{glen_n:g}/a")}
        return case | {"prior": case["prior"] | {"rate_factor": prior}}

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        kind, used = "3-D ice", "[sides]"
        if self.geometry.flowline is not None:
            kind, used = "a flowline", "[ends]"
        elif self.geometry.outline is not None:
            kind, used = "an outline", "[[side]]"
        given = {"[ends]": self.ends.model_fields_set, "[sides]": self.sides.model_fields_set}
        for table, keys in (given | {"[[side]]": self.side}).items():
            if keys and table != used:
                raise ValueError(f"{table.strip('[]')}: {kind} has none. Describe its {used}")
        if sum(side.along is None for side in self.side) > 1:
            raise ValueError("side: only one may leave out along. Give the others their lines")
        if self.prior.rate_factor and "rate_factor" in self.model_error.stated:
            raise ValueError("rate_factor: is in both prior and model_error. Remove one")
        return self

    @pydantic.model_validator(mode="after")
    def _thickness_can_be_inferred(self) -> Self:
        if self.observations and self.observations.thickness and not self.prior.thickness:
            raise ValueError(
                "observations.thickness: radar needs a thickness that is inferred. Add "
                "[prior.thickness], with an sd and a range"
            )
        if self.prior.thickness and self.flow == "stokes":
            raise ValueError(
                'prior.thickness: flow = "stokes" has a fixed mesh, so it cannot infer the '
                'thickness. Set ice.flow = "corrected"'
            )
        if self.prior.thickness and self.model_error.bed:
            raise ValueError("model_error.bed: prior.thickness moves the bed already. Remove one")
        return self
