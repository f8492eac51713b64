"""Fields in case files: a number, a formula, or a table of values."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
import simpleeval
from pydantic import Tag

from geobayes.app.case import InputFile, Keys, blaming, one_of
from geobayes.app.tables import Table
from geobayes.app.text import shorten
from geobayes.arrays import Array
from geobayes.errors import InputError

MAX_FORMULA_LENGTH = 2000


class FieldFile(Keys):
    file: InputFile
    column: str | None = None


FieldValue = Annotated[
    Annotated[float, Tag("<number>")]
    | Annotated[str, Tag("<formula>")]
    | Annotated[FieldFile, Tag("<table>")],
    one_of(
        'a number, a formula in quotes, or { file = "..." }',
        number=(int, float),
        formula=str,
        table=(dict, FieldFile),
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
    field: float | str | FieldFile,
    key: str,
    positions: Mapping[str, Array],
    *,
    low: float = -np.inf,
    high: float = np.inf,
    positive: bool = False,
) -> Array:
    """The field at each position. `key` names it in errors, and its last word names its column."""
    with blaming(key):
        if isinstance(field, FieldFile):
            values = _interpolate(field, key.split(".")[1:], positions)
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


def _interpolate(field: FieldFile, names: list[str], positions: Mapping[str, Array]) -> Array:
    """Linear between the rows of a table, in x alone or in x and one further coordinate."""
    columns = [field.column.lower()] if field.column else [*reversed(names), "value"]
    units = dict.fromkeys(positions, "m") | dict.fromkeys(columns, "")
    table = Table.read(field.file, units, ["x"])
    column = next((name for name in columns if name in table), None)
    if column is None:
        raise InputError(
            f"{field.file}: no column is named {' or '.join(columns)}. Rename one, or name it "
            'with { file = "...", column = "..." }.'
        )
    values, x = table.complete(column), table.complete("x")
    axes = {"x": x}
    # A field on a line has no second axis, whatever other columns its table has.
    if len(np.unique(positions["x"])) < len(positions["x"]):
        second = [name for name in positions if name != "x" and name in table][-1:]
        axes |= {name: table.complete(name) for name in second}
    points = np.column_stack(list(axes.values()))
    wanted = np.column_stack([positions[name] for name in axes])

    _, first, same = np.unique(points, axis=0, return_index=True, return_inverse=True)
    table.require(
        values == values[first[same]], column, "contradicts a row at the same place. Keep one"
    )
    points, values = points[first], values[first]
    # Rounded coordinates, and a boundary that curves between the rows, may fall a little short.
    margin = (1e-6 if len(axes) == 1 else 0.02) * np.ptp(points, axis=0)
    covered = (np.abs(wanted - wanted.clip(points.min(axis=0), points.max(axis=0))) <= margin).all(
        axis=1
    )
    if covered.all():
        if len(axes) == 1:
            return np.interp(wanted[:, 0], points[:, 0], values)
        result = _scattered(points, values, wanted)
        covered = ~np.isnan(result)
        if covered.all():
            return result
    raise InputError(
        f"{field.file}: does not reach the point{_at(positions, covered.argmin())}. "
        "Extend the table over the whole domain."
    )


def _scattered(points: Array, values: Array, wanted: Array) -> Array:
    """Just outside the rows' hull the nearest row holds. Farther out the result is NaN."""
    from scipy import interpolate, spatial

    origin, size = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-300)
    points, wanted = (points - origin) / size, (wanted - origin) / size
    try:
        result = interpolate.LinearNDInterpolator(points, values)(wanted)
        sides = spatial.ConvexHull(points).equations
    except spatial.QhullError:
        return np.full(len(wanted), np.nan)
    (outside,) = np.nonzero(np.isnan(result))
    near = outside[(wanted[outside] @ sides[:, :2].T + sides[:, 2]).max(axis=1) <= 0.02]
    result[near] = values[spatial.KDTree(points).query(wanted[near])[1]]
    return result
