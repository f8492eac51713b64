"""Case files: TOML, checked against an application's schema."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Tag
from pydantic_core import ErrorDetails

from geobayes.case.priors import Spread
from geobayes.case.quantities import Distance, Positive, PositiveOrEstimate, measured
from geobayes.errors import InputError, blaming
from geobayes.filters.gmkf import FilterSettings
from geobayes.inference.laplace import MAX_ITERATIONS, Solver
from geobayes.io import units
from geobayes.io.geo.formats import is_raster
from geobayes.io.sources import (
    Crs,
    FieldTable,
    FileFormat,
    InputFile,
    Keys,
    key,
    named_file,
    one_of,
)
from geobayes.io.text import read_text, shorten

MAX_MEGABYTES = 5
MAX_DEPTH = 20
MAX_SAMPLES = 100_000
MAX_PREDICTIONS = 1000

_TOO_DEEP = f"nested too deeply, past the limit of {MAX_DEPTH} levels"
# More dotted words than any key may have. The TOML parser takes quadratic time over them.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


class Inference(Keys):
    method: Literal["laplace", "gmkf", "smoother", "ce", "cev", "mcmc"] = key(
        "See [methods](methods.md)", "laplace"
    )
    prior_weight: Positive = key("Tempering: the power of the prior", 1.0)
    likelihood_weight: Positive = key("Tempering: the power of the likelihood", 1.0)
    draws: int = key("How many posterior draws `result.h5` holds", 20, ge=0, le=1000)
    # For "laplace".
    solver: Solver | None = key("Of the MAP. By default, chosen by size", None)
    max_iterations: int = key("Of the MAP", MAX_ITERATIONS, ge=0)
    # For "mcmc".
    proposal: Literal["laplace", "pcn"] = key("Of MCMC", "laplace")
    chains: int = key("Of MCMC", 4, ge=2, le=1000)
    chain_length: int = key(
        "Each chain also takes half as many steps to warm up", 2000, ge=10, le=10_000_000
    )
    step_size: float | None = key("Of MCMC. By default it is tuned", None, gt=0, le=1)
    # For ensembles.
    members: int = key("Of an ensemble", FilterSettings.members, ge=2, le=MAX_SAMPLES)
    form: Literal["square-root", "perturbed"] = key("Of an ensemble's update", "square-root")
    windows: int | None = key(
        "The most batches in which `gmkf` takes the data. By default 4", None, ge=1
    )
    steps: int | None = key(
        "Updates in each window. By default, from the misfit", None, ge=1, le=1000
    )
    inflation: float | None = key(
        "A factor on the anomalies, in each window. By default it is measured", None, ge=1, le=2
    )
    localisation: Annotated[
        Annotated[Positive, Tag("<number>")] | Annotated[Literal["auto", "none"], Tag("<word>")],
        one_of('a distance, "auto" or "none"', number=(int, float), word=str),
        measured("m"),
    ] = key("m. The distance at which a reading's pull ends", "auto")

    def idle_keys(self) -> list[str]:
        """A note on the keys that are set, but belong to another method."""
        search = {"solver", "max_iterations"}
        sampling = {"proposal", "chains", "chain_length", "step_size"}
        ensemble = {"members", "steps", "inflation", "localisation"}
        used = {
            "laplace": search,
            "mcmc": search | sampling,
            "gmkf": ensemble | {"form", "windows", "restart", "process_noise"},
            "smoother": ensemble | {"form"},
        }.get(self.method, ensemble)
        idle = (
            self.model_fields_set - used - {"method", "prior_weight", "likelihood_weight", "draws"}
        )
        return (
            [f"method = {self.method!r} has no use for: {', '.join(sorted(idle))}."] if idle else []
        )


class ModelErrorKeys(Keys):
    """Applications add the quantities that may be uncertain."""

    # What the word "none" stands for.
    NONE: ClassVar[dict[str, Any]] = {"mesh": False, "discrepancy": False, "outliers": False}

    mesh: bool = key(
        "Whether the mesh's error is measured and counted, and a default mesh refined", True
    )
    discrepancy: bool = key(
        "Whether what the stated errors cannot explain is learnt from the residuals", True
    )
    outliers: bool = key("Whether gross outliers are found and set aside", True)
    samples: int = key("Solves of the accurate model, in all", 1000, ge=2, le=MAX_SAMPLES)
    method: Literal["posterior", "prior"] = key(
        'Where the error is sampled. `"prior"` is the paper\'s, whose intervals are wider',
        "posterior",
    )

    @classmethod
    def or_none(cls, value: Any) -> Any:
        if isinstance(value, str) and value != "none":
            raise ValueError(f'must be a table of keys or "none", not {shorten(repr(value))}')
        return dict(cls.NONE) if value == "none" else value

    @pydantic.model_validator(mode="after")
    def _something_to_sample(self) -> Self:
        if self.model_fields_set & {"samples", "method"} and not self.stated:
            names = [n for n in type(self).model_fields if n not in ModelErrorKeys.model_fields]
            raise ValueError(
                f"names nothing uncertain to sample. Remove samples and method, or add one of "
                f"{', '.join(names)}"
            )
        for name, spread in self.stated.items():
            spread.require_known(name)
        return self

    @property
    def stated(self) -> dict[str, Spread]:
        """The quantities that are given an sd here. Their error is sampled."""
        return {name: value for name, value in self if isinstance(value, Spread)}

    @property
    def counts_any_default(self) -> bool:
        return self.mesh or self.discrepancy or self.outliers


class Observations(FileFormat):
    """Applications give `sigma` its unit, and add their other sources of readings."""

    file: InputFile | None = key("The table of readings", None)
    sigma: Any = None
    correlation_length: Annotated[PositiveOrEstimate, measured("m")] | None = key(
        "m. Errors are correlated as exp(-distance / length), among readings of one quantity. Or "
        '`"estimate"`',
        None,
    )

    @property
    def one_sigma(self) -> float | str | None:
        """`sigma`, if it stands for all readings."""
        return self.sigma if isinstance(self.sigma, float | str) else None


class PredictionKeys(Keys):
    """Applications add the quantity, and its place and time."""

    name: str = key("Its name in `summary.json`", min_length=1)
    threshold: (
        Annotated[
            Annotated[float, Tag("<number>")] | Annotated[str, Tag("<text>")],
            one_of('a number, or one with a unit such as "2 ft"', number=(int, float), text=str),
        ]
        | None
    ) = key("In the prediction's unit. Adds `probability_above`, the chance of exceeding it", None)

    def threshold_in(self, unit: str) -> float | None:
        """The threshold as a number in `unit`, which is that of the prediction."""
        with blaming(f"the threshold of the prediction {shorten(self.name)}"):
            value = units.convert(self.threshold, unit)
            if isinstance(value, str) or not math.isfinite(value or 0.0):
                raise InputError(
                    f"{shorten(str(self.threshold))!r} is not a quantity. Write it like 2.5, or "
                    f'"2.5 {unit}"'
                )
        return value


class CandidateKeys(FileFormat):
    """Applications add the quantity that the candidates would read, and the unit of `sigma`."""

    file: InputFile = key("Sensors that could be added, laid out like readings with no values")
    sigma: Positive | None = None


class LCurve(Keys):
    """The values of alpha, evenly spaced in its logarithm."""

    smallest: Positive = key("The first alpha", 1e-2)
    largest: Positive = key("The last", 1e4)
    count: int = key("How many, evenly spaced in the logarithm", 25, ge=3, le=1000)

    @pydantic.model_validator(mode="after")
    def _rising(self) -> Self:
        if self.smallest >= self.largest:
            raise ValueError("smallest must be below largest")
        return self


class Output(Keys):
    pixel_size: Distance | None = key(
        "m. Of the GeoTIFFs. Set it to get them from a case with no `crs` too", None
    )
    grid: Annotated[FieldTable, pydantic.BeforeValidator(named_file)] | None = key(
        "A raster, on whose grid `fields.nc` is written", None
    )

    @pydantic.field_validator("grid")
    @classmethod
    def _is_a_raster(cls, grid: FieldTable) -> FieldTable:
        if not is_raster(grid.file):
            raise ValueError("must be a raster: .tif, .asc or .nc. Give one with the grid you want")
        return grid


class Case(Keys):
    """Applications add their own tables."""

    seed: int = key("Keys every random number", 0, ge=0)
    crs: Crs | None = key(
        'The projection, in metres, of all plain x and y and of the results: `"EPSG:32632"`. Or '
        '`"local"`. By default, that of the first file that states one',
        None,
    )
    observations: Observations | None = None
    inference: Inference = key("How the posterior is computed", Inference.model_construct())
    lcurve: LCurve | None = key("The sweep of the verb `lcurve`", None)
    model_error: ModelErrorKeys = ModelErrorKeys.model_construct()
    prediction: Sequence[PredictionKeys] = []
    candidates: CandidateKeys | None = None
    output: Output = key("Further results", Output.model_construct())

    @pydantic.model_validator(mode="after")
    def _usable_predictions(self) -> Self:
        names = [keys.name for keys in self.prediction]
        if len(set(names)) < len(names) or len(names) > MAX_PREDICTIONS:
            raise ValueError(f"prediction: give each its own name, and at most {MAX_PREDICTIONS}")
        if self.candidates and not names:
            raise ValueError("candidates: are ranked by a prediction. Add a [[prediction]]")
        return self

    def files(self) -> list[Path]:
        def within(value: Any) -> Iterator[Path]:
            if isinstance(value, Path):
                yield value
            elif isinstance(value, dict | list):
                for item in value.values() if isinstance(value, dict) else value:
                    yield from within(item)

        return list(within(self.model_dump()))


def load_case[C: Case](schema: type[C], path: str | Path, overrides: Sequence[str] = ()) -> C:
    """`overrides` are settings such as "prior.beta.sd=2", which replace the file's."""
    text = read_text(path, MAX_MEGABYTES)
    try:
        if _LONG_KEY.search(text):
            raise RecursionError
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else _TOO_DEEP
        raise InputError(
            f"{path}: is not valid TOML: {reason}. Text needs straight quotes, decimals a point, "
            "and paths forward slashes."
        ) from None
    return validate(schema, table, overrides, path)


def validate[K: Keys](
    schema: type[K], table: dict[str, Any], overrides: Sequence[str], path: str | Path
) -> K:
    for setting in overrides:
        _override(table, setting)
    if _is_too_deep(table, MAX_DEPTH):
        raise InputError(f"{path}: is {_TOO_DEEP}. Flatten it.")
    try:
        return schema.model_validate(table, context={"folder": Path(path).parent})
    except pydantic.ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "unknown_key")
        raise InputError(f"{path}: {_explain(first)}.") from None


def _is_too_deep(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_too_deep(item, levels - 1) for item in items)


def _override(table: Any, setting: str) -> None:
    name, equals, text = setting.partition("=")
    *sections, last = (word.strip() for word in name.split("."))
    if not equals or not last:
        raise InputError(f"--set {shorten(setting)}: write it as section.key=value.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text  # the shell has taken the quotes
    for section in sections:
        if isinstance(table, list) and section.isdecimal() and int(section) < len(table):
            table = table[int(section)]  # as in well.0.rate
        elif isinstance(table, dict):
            table = table.setdefault(section, {})
        if not isinstance(table, dict | list) or (
            section == sections[-1] and isinstance(table, list)
        ):
            raise InputError(f"--set {name}: {section} is not a table. Set {section} as a whole.")
    table[last] = value


def _explain(details: ErrorDetails) -> str:
    kind, given = details["type"], shorten(repr(details["input"]))
    place = [*details["loc"], *([details["ctx"]["key"]] if kind in ("unknown_key", "unit") else [])]
    words = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in place if str(p)[:1] != "<"]
    name = "".join(words).lstrip(".")
    if kind == "missing":
        return f"{name} is missing. Add it"
    if kind == "model_type":
        return f"{name}: must be a table of keys, not {given}"
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if kind not in ("unknown_key", "unit", "value_error"):
        message += f"; it is {given}"
    return f"{name}: {message}" if name else message
