"""Case files: TOML, checked against an application's schema."""

from __future__ import annotations

import contextlib
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, Tag
from pydantic_core import ErrorDetails, PydanticCustomError

from geobayes.app.text import nearest, read_text, shorten
from geobayes.errors import InputError
from geobayes.filters.gmkf import FilterSettings
from geobayes.inference.laplace import MAX_ITERATIONS, Solver

MAX_MEGABYTES = 5
MAX_SAMPLES = 100_000
MAX_PREDICTIONS = 1000

Positive = Annotated[float, Field(gt=0)]


class Keys(pydantic.BaseModel):
    """A table of a case file."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                guess = nearest(key, cls.model_fields)
                hint = f"Did you mean {guess}? " if guess else ""
                message = f"unknown key. {hint}The keys here are {', '.join(cls.model_fields)}"
                raise PydanticCustomError("unknown_key", message, {"key": shorten(key)})
        return table


def relative_to_case(path: Any, info: pydantic.ValidationInfo) -> Path:
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError(f"must be a file name in quotes, not {shorten(repr(path))}")
    return (info.context or {}).get("folder", Path()) / Path(path).expanduser()


InputFile = Annotated[Path, pydantic.BeforeValidator(relative_to_case)]


def one_of(expected: str, **kinds: type | tuple[type, ...]) -> pydantic.Discriminator:
    """Picks a union's member by the value's TOML type, so that errors speak of that one alone.

    Members are tagged "<name>", for each name among `kinds`.
    """

    def tag(value: Any) -> str | None:
        return next((f"<{name}>" for name, kind in kinds.items() if isinstance(value, kind)), None)

    return pydantic.Discriminator(
        tag, custom_error_type="kind", custom_error_message=f"must be {expected}"
    )


class Inference(Keys):
    method: Literal["laplace", "gmkf", "smoother", "ce", "cev", "mcmc"] = "laplace"
    prior_weight: Positive = 1.0
    likelihood_weight: Positive = 1.0
    draws: Annotated[int, Field(ge=0, le=1000)] = 20
    # For "laplace".
    solver: Solver | None = None
    max_iterations: Annotated[int, Field(ge=0)] = MAX_ITERATIONS
    # For "mcmc".
    proposal: Literal["laplace", "pcn"] = "laplace"
    chains: Annotated[int, Field(ge=2, le=1000)] = 4
    chain_length: Annotated[int, Field(ge=10, le=10_000_000)] = 2000
    step_size: Annotated[float, Field(gt=0, le=1)] | None = None
    # For ensembles.
    members: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] = FilterSettings.members
    form: Literal["square-root", "perturbed"] = "square-root"
    windows: Annotated[int, Field(ge=1)] | None = None
    steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    inflation: Annotated[float, Field(ge=1, le=2)] | None = None
    localisation: Annotated[
        Annotated[Positive, Tag("<number>")] | Annotated[Literal["auto", "none"], Tag("<word>")],
        one_of('a distance, "auto" or "none"', number=(int, float), word=str),
    ] = "auto"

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
    """Applications add the parameters that may be uncertain."""

    samples: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] = 1000
    method: Literal["posterior", "prior"] = "posterior"

    @pydantic.model_validator(mode="after")
    def _something_uncertain(self) -> Self:
        names = [name for name in type(self).model_fields if name not in ("samples", "method")]
        if all(getattr(self, name) is None for name in names):
            raise ValueError(
                f"names nothing uncertain. Remove it, or add one of {', '.join(names)}"
            )
        return self


class Observations(Keys):
    file: InputFile
    sigma: (
        Annotated[
            Annotated[Positive, Tag("<number>")] | Annotated[Literal["estimate"], Tag("<word>")],
            one_of('a number, or "estimate"', number=(int, float), word=str),
        ]
        | None
    ) = None
    correlation_length: Positive | None = None


class PredictionKeys(Keys):
    """Applications add the quantity, and its place and time."""

    name: Annotated[str, Field(min_length=1)]


class CandidateKeys(Keys):
    """Applications add the quantity that the candidates would read."""

    file: InputFile
    sigma: Positive | None = None


class LCurve(Keys):
    """The values of alpha, evenly spaced in its logarithm."""

    smallest: Positive = 1e-2
    largest: Positive = 1e4
    count: Annotated[int, Field(ge=3, le=1000)] = 25

    @pydantic.model_validator(mode="after")
    def _rising(self) -> Self:
        if self.smallest >= self.largest:
            raise ValueError("smallest must be below largest")
        return self


class Case(Keys):
    """Applications add their own tables."""

    seed: Annotated[int, Field(ge=0)] = 0
    observations: Observations | None = None
    inference: Inference = Inference()
    lcurve: LCurve | None = None
    model_error: ModelErrorKeys | None = None
    prediction: Sequence[PredictionKeys] = []
    candidates: CandidateKeys | None = None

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
    try:
        table = tomllib.loads(read_text(path, MAX_MEGABYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "nested too deeply"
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
    try:
        return schema.model_validate(table, context={"folder": Path(path).parent})
    except pydantic.ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "unknown_key")
        raise InputError(f"{path}: {_explain(first)}.") from None


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """Puts a file or a key in front of the InputErrors raised within."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def _override(table: Any, setting: str) -> None:
    name, equals, text = setting.partition("=")
    *sections, key = (word.strip() for word in name.split("."))
    if not equals or not key:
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
    table[key] = value


def _explain(details: ErrorDetails) -> str:
    kind, given = details["type"], shorten(repr(details["input"]))
    place = [*details["loc"], *([details["ctx"]["key"]] if kind == "unknown_key" else [])]
    words = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in place if str(p)[:1] != "<"]
    key = "".join(words).lstrip(".")
    if kind == "missing":
        return f"{key} is missing. Add it"
    if kind == "model_type":
        return f"{key}: must be a table of keys, not {given}"
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if kind not in ("unknown_key", "value_error"):
        message += f"; it is {given}"
    return f"{key}: {message}" if key else message
