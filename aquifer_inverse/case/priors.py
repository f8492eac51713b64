"""The keys of an aquifer case's [prior] and [model_error]."""

from typing import Annotated, Any, Self

import pydantic

from geobayes.case.fields import FieldValue
from geobayes.case.priors import MAX_LOG_SD, LogSpread, Spread
from geobayes.case.quantities import Positive, in_unit, measured_within
from geobayes.case.schema import ModelErrorKeys
from geobayes.io.sources import Keys, key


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


class EachLogPrior(Keys):
    """Of one value for each well, or for each river and drain."""

    sd: Annotated[Positive, pydantic.Field(le=MAX_LOG_SD)] = key("Of the natural logarithm")
    median: Positive | None = key("The centre of all. By default, each one's own value", None)


class SkinPrior(Keys):
    sd: Positive = key("Of the skin factor")
    mean: float | None = key("The centre of all. By default, each well's own skin", None)


class LayerPriors(Keys):
    conductivity: Annotated[LogPrior, _median_in("m/d")] | None = key("m/d", None)
    thickness: Annotated[LogPrior, _median_in("m")] | None = key("m", None)
    specific_storage: Annotated[LogPrior, _median_in("1/m")] | None = key("1/m", None)
    specific_yield: Annotated[LogPrior, _median_in("m/m")] | None = key("A fraction", None)
    leakage_resistance: Annotated[LogPrior, _median_in("d")] | None = key("d", None)
    recharge: Annotated[EitherPrior, measured_within(median="m/d", mean="m/d")] | None = key(
        "m/d. For a schedule, infer `recharge_factor`", None
    )
    recharge_factor: Annotated[LogPrior, _median_in("")] | None = key("A factor", None)
    evaporation_factor: Annotated[LogPrior, _median_in("")] | None = key("A factor", None)
    anisotropy: Annotated[LogPrior, _median_in("")] | None = key("A ratio", None)
    resistance: Annotated[LogPrior, _median_in("d")] | None = key("d, to the layer above", None)
    initial_head: HeadPrior | None = key("m", None)
    leakage_head: HeadPrior | None = key("m", None)


class Priors(LayerPriors):
    skin: SkinPrior | None = key("For each well that has a radius", None)
    casing_radius: Annotated[EachLogPrior, _median_in("m")] | None = key("m. Likewise", None)
    conductance: Annotated[EachLogPrior, _median_in("m/d")] | None = key(
        "m/d. For each river and drain", None
    )


class ModelError(ModelErrorKeys):
    conductivity: LogSpread | None = key("Of its logarithm", None)
    thickness: LogSpread | None = key("Of its logarithm", None)
    specific_storage: LogSpread | None = key("Of its logarithm", None)
    specific_yield: LogSpread | None = key("Of its logarithm", None)
    leakage_resistance: LogSpread | None = key("Of its logarithm", None)
    recharge: LogSpread | None = key("Of its logarithm", None)
    evaporation_factor: LogSpread | None = key("Of its logarithm", None)
    anisotropy: LogSpread | None = key("Of its logarithm", None)
    resistance: LogSpread | None = key("Of its logarithm", None)
    initial_head: HeadSpread | None = key("m", None)
    leakage_head: HeadSpread | None = key("m", None)
    skin: LogSpread | None = key("Of each well's", None)
    casing_radius: LogSpread | None = key("Of the logarithm of each well's", None)
    conductance: LogSpread | None = key("Of the logarithm of each river's and drain's", None)
