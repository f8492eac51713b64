"""Fields in case files: a number, a formula, or a table of values."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pydantic
import simpleeval
from pydantic import Tag

from geobayes.app.case import InputFile, Keys, blaming, one_of
from geobayes.app.tables import Table
from geobayes.app.text import find_name, shorten
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError

MAX_FORMULA_LENGTH = 2000


class FieldTable(Keys):
    file: InputFile | None = None
    column: str | None = None
    zones: dict[str, float] | None = None

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.zones is None) or (self.column and not self.file):
            raise ValueError("give either a file, with its column if you wish, or zones")
        return self


@dataclass(frozen=True)
class Places:
    """Where a field is wanted: coordinates by name, and the places in each zone of a mesh."""

    coordinates: Mapping[str, Array]
    zones: Mapping[str, Mask] = dataclasses.field(default_factory=dict)
    unbounded: bool = False  # then a table's edge values hold beyond it

    def subset(self, chosen: Indices) -> Places:
        coordinates = {axis: values[chosen] for axis, values in self.coordinates.items()}
        return Places(
            coordinates,
            {name: members[chosen] for name, members in self.zones.items()},
            self.unbounded,
        )


FieldValue = Annotated[
    Annotated[float, Tag("<number>")]
    | Annotated[str, Tag("<formula>")]
    | Annotated[FieldTable, Tag("<table>")],
    one_of(
        'a number, a formula in quotes, or { file = "..." }',
        number=(int, float),
        formula=str,
        table=(dict, FieldTable),
    ),
]

_FUNCTIONS = {
    name: getattr(np, name)
    for name in ("sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh", "exp", "log", "log10")
} | {
    "sqrt": np.sqrt,
    "abs": np.abs,
    "ln": np.log,
    "where": np.where,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
}


def evaluate(
    field: float | str | FieldTable,
    key: str,
    places: Places,
    *,
    low: float = -np.inf,
    high: float = np.inf,
    positive: bool = False,
) -> Array:
    """The field at each position. `key` names it in errors, and its last word names its column."""
    positions = places.coordinates
    with blaming(key):
        if isinstance(field, FieldTable) and field.zones is not None:
            values = _by_zone(field.zones, places)
        elif isinstance(field, FieldTable):
            values = _interpolate(field, key.split(".")[1:], places)
        else:
            values = _formula(field, positions) if isinstance(field, str) else np.array(field)
        values = np.broadcast_to(values, positions["x"].shape).astype(float)
        for holds, rule in (
            (np.isfinite(values), "a finite number"),
            ((values > 0) | (not positive), "above zero"),
            (values >= low, f"at least {low:g}"),
            (values <= high, f"at most {high:g}"),
        ):
            if not holds.all():
                where = (
                    ""
                    if np.isscalar(field) and not isinstance(field, str)
                    else _at(positions, holds.argmin())
                )
                raise InputError(f"is {values[holds.argmin()]:g}{where}, but must be {rule}.")
    return values


def _at(positions: Mapping[str, Array], index: np.integer) -> str:
    return " at " + ", ".join(f"{name} = {axis[index]:.8g}" for name, axis in positions.items())


def _formula(text: str, positions: Mapping[str, Array]) -> Array:
    if len(text) > MAX_FORMULA_LENGTH:
        raise InputError(f"the formula is over {MAX_FORMULA_LENGTH} characters. Use a file.")
    names = {**positions, "pi": np.pi}
    # Every value is a float, so that comparisons add up and no integer power runs away.
    evaluator = simpleeval.SimpleEval(
        {kind: _on_floats(operator) for kind, operator in _OPERATORS.items()},
        {name: _on_floats(function) for name, function in _FUNCTIONS.items()},
        names,
    )
    allowed = (ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Call)
    evaluator.nodes = {kind: evaluator.nodes[kind] for kind in allowed}
    try:
        tree = ast.parse(" ".join(text.lower().replace("^", "**").split()), mode="eval")
        with np.errstate(all="ignore"):
            return np.asarray(evaluator.eval(text, tree.body), float)
    except (simpleeval.NameNotDefined, simpleeval.FunctionNotDefined) as error:
        reason = f"{getattr(error, 'name', None) or error.func_name} is not known"
    except (simpleeval.InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError):
        reason = "it is not well formed"
    except (RecursionError, MemoryError):
        reason = "it is nested too deeply"
    raise InputError(
        f"cannot evaluate {shorten(text)!r}: {reason}. A formula uses {', '.join(names)}; "
        f"+ - * / ^; comparisons, as in (x > 1) & (x < 2); and {', '.join(_FUNCTIONS)}."
    )


def _on_floats(function: Any) -> Callable[..., Array]:
    def call(*arguments: Array) -> Array:
        # NumPy would take a further argument for the array to write into.
        if len(arguments) != getattr(function, "nin", 3):
            raise TypeError
        return np.asarray(function(*(np.asarray(a, float) for a in arguments)), float)

    return call


def _by_zone(given: Mapping[str, float], places: Places) -> Array:
    values = np.full(places.coordinates["x"].shape, np.nan)
    listed = ", ".join(places.zones) or "none"
    for name, value in given.items():
        members = places.zones[find_name(name, places.zones, "zone")]
        if (clash := members & ~np.isnan(values) & (values != value)).any():
            raise InputError(
                f"zone {name} overlaps another{_at(places.coordinates, clash.argmax())}. Give "
                f"values to zones that do not overlap; the mesh has {listed}."
            )
        values[members] = value
    if np.isnan(values).any():
        raise InputError(
            f"has no value{_at(places.coordinates, np.isnan(values).argmax())}. Give one to each "
            f"zone; the mesh has {listed}."
        )
    return values


def _interpolate(field: FieldTable, names: list[str], places: Places) -> Array:
    """Linear between the rows of a table, in x alone or in x and one further coordinate."""
    assert field.file is not None
    positions = places.coordinates
    columns = [field.column.lower()] if field.column else [*reversed(names), "value"]
    table = Table.read(
        field.file, dict.fromkeys(positions, "m") | dict.fromkeys(columns, ""), ["x"]
    )
    column = next((name for name in columns if name in table), None)
    if column is None:
        raise InputError(
            f"{field.file}: no column is named {' or '.join(columns)}. Rename one, or name it "
            'with { file = "...", column = "..." }.'
        )
    axes = ["x"]
    # A field on a line has no second axis, whatever other columns its table has.
    if "y" in positions or len(np.unique(positions["x"])) < len(positions["x"]):
        axes += [name for name in positions if name != "x" and name in table][-1:]
    points = np.column_stack([table.complete(name) for name in axes])
    values = table.complete(column)
    _, first, same = np.unique(points, axis=0, return_index=True, return_inverse=True)
    table.require(
        values == values[first[same]], column, "contradicts a row at the same place. Keep one"
    )

    wanted = np.column_stack([positions[name] for name in axes])
    result, covered = (_along_line if len(axes) == 1 else _scattered)(
        points[first], values[first], wanted
    )
    if not (covered.all() or places.unbounded):
        raise InputError(
            f"{field.file}: does not reach the point{_at(positions, covered.argmin())}. "
            "Extend the table over the whole domain."
        )
    return result


def _along_line(points: Array, values: Array, wanted: Array) -> tuple[Array, Mask]:
    x, margin = points[:, 0], 1e-6 * np.ptp(points)  # rounded coordinates may fall a little short
    return np.interp(wanted[:, 0], x, values), np.abs(wanted - wanted.clip(x[0], x[-1]))[
        :, 0
    ] <= margin


def _scattered(points: Array, values: Array, wanted: Array) -> tuple[Array, Mask]:
    """Outside the rows' hull the nearest row holds, and covers about one spacing of rows."""
    from scipy import interpolate, spatial

    origin = points.min(axis=0)
    size = np.maximum(np.ptp(points, axis=0), 1e-300)
    points, wanted = (points - origin) / size, (wanted - origin) / size
    try:
        result = interpolate.LinearNDInterpolator(points, values)(wanted)
        sides = spatial.ConvexHull(points).equations
    except spatial.QhullError:
        raise InputError("the table's rows lie on one line. Spread them over the domain.") from None
    outside = np.isnan(result)
    result[outside] = values[spatial.KDTree(points).query(wanted[outside])[1]]
    margin = np.clip(1 / np.sqrt(len(points)), 0.02, 0.1)
    outside[outside] = (wanted[outside] @ sides[:, :2].T + sides[:, 2]).max(axis=1) > margin
    return result, ~outside
