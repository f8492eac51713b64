"""Units as field workers write them. Pint converts them, and is imported only if it has to."""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from typing import Any

from geobayes.app.text import shorten
from geobayes.errors import InputError

MAX_LENGTH = 60

_NUMBER = r"(?>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
# No formula goes on from a number with a word, or divides it by a unit of length or time.
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*((?:[^\W\d_]|[%°]|1/|/\s*(?:[ck]?m|ft|s|d)\s*$).*)")
_POWER = r"[A-Za-zµμ_%°]++(?:\*\*-?\d(?:\.\d+)?)?"
_PRODUCT = re.compile(rf"(?:1/)?\(?{_POWER}(?:[ */]\(?{_POWER}\)?)*")
# "Above sea level" and its kin. A depth, such as "m bgl", is no elevation, and stays unknown.
_DATUM = re.compile(
    r"(?<=[mts])[ _]?\+?(a\.?m?\.?s\.?l\.?|msl|nap|aod|ahd|ngf|taw|n[ag]vd ?\d*|(ü\.? ?)?nh?n"
    r"|ü\.? ?m\.?|h2o|above (mean )?sea level)$",
    re.IGNORECASE,
)
_LENGTHS = r"[kcm]?m|met(?:er|re)s?|ft|feet|masl"
_TIMES = r"m?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|a|yr?|years?"
_RUN_TOGETHER = r"(m3|l|m(?=[adhy]))p?(s|min|h|d|day|a|yr?)"  # lps, m3h, myr
_FAMILIAR = re.compile(rf"(?:(?:{_LENGTHS})[23]?|l)(?:(?:_per_|_|/)(?:{_TIMES}))?|{_TIMES}|gpm")
_SPELLINGS = {
    "m": r"met(?:er|re)s?",
    "d": r"days?",
    "a": r"y|yrs?|years?|annum",
    "gal/min": "gpm",
    "gal/d": "gpd",
    "Mgal/d": "mgd",
    "ft**3/s": "cfs",
}


def factor(unit: str, wanted: str) -> float:
    """What a value in `unit` is multiplied by to be in `wanted`. It may be scaled: "5000 m"."""
    scale, name = split_quantity(unit) or (1.0, unit)
    if not 0 < abs(scale) < math.inf:
        raise InputError(f"{shorten(unit)!r} is not a unit. Write it like {wanted}")
    return scale * _factor(name[: MAX_LENGTH + 1], wanted)


def split_quantity(text: str) -> tuple[float, str] | None:
    """The number and the unit of "12 L/s"; None for a formula or any other text."""
    match = _QUANTITY.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    return (float(match[1]), match[2]) if match and not text.lstrip().startswith("1/") else None


def convert(value: Any, wanted: str) -> Any:
    """A quantity such as "12 L/s" as a number in `wanted`. Anything else is passed on."""
    if isinstance(value, str) and (quantity := split_quantity(value)):
        if not wanted:
            raise InputError(f"is a logarithm or a pure number. Remove the unit of {value!r}")
        return quantity[0] * factor(quantity[1], wanted)
    return value


def unit_in_name(ending: str) -> str | None:
    """The unit that the end of a column's name spells, as in time_s or rate_m3_per_s."""
    if match := re.fullmatch(_RUN_TOGETHER, ending):
        return f"{match[1]}/{match[2]}"
    return re.sub("_per_|_", "/", ending) if _FAMILIAR.fullmatch(ending) else None


def fits(unit: str, wanted: str) -> bool:
    try:
        factor(unit, wanted)
    except InputError:
        return False
    return True


@functools.cache
def _factor(unit: str, wanted: str) -> float:
    # Case tells ML from mL, but a header may be all in capitals. Nobody means megametres.
    spellings = [_tidy(unit).replace("Mm", "mm"), _tidy(unit.lower())]
    if _tidy(wanted) in spellings:
        return 1.0
    import pint

    complaint = f"{shorten(unit)!r} is not a known unit. Write it like {wanted}"
    for spelling in spellings:
        if len(unit) > MAX_LENGTH or not _PRODUCT.fullmatch(spelling):
            continue
        if spelling.count("(") != spelling.count(")"):
            continue
        try:
            return float(_registry().Quantity(1.0, spelling).to(_tidy(wanted)).magnitude)
        except pint.DimensionalityError:
            complaint = f"{unit!r} cannot be converted to {wanted}. Give a unit of that kind"
        except (pint.PintError, ValueError, ArithmeticError):
            pass
    raise InputError(complaint)


def _tidy(unit: str) -> str:
    """From "m³/day", "m a-1" or "ma^-1" to what Pint reads."""
    text = unicodedata.normalize("NFKC", unit).replace("\N{MINUS SIGN}", "-").strip()
    text = "m/m" if text in ("-", "1", "fraction") else _DATUM.sub("", text)
    text = re.sub(r"\s+per\s+|_per_", "/", text, flags=re.IGNORECASE)
    text = re.sub(r"·|(?<=\w)\.(?=[A-Za-z])|\s+", " ", text).rstrip(". ")
    text = re.sub(r" ?([*/^]) ?", r"\1", text)
    text = re.sub(rf"^([kcm]?m3?|[lL])(?=(?:{_TIMES})\^?-1$)", r"\1 ", text)
    text = re.sub(r"(?<=[A-Za-z])(?:\^|\*\*)?\{?(-?\d(?:\.\d+)?)\}?", r"**\1", text)
    text = re.sub(r" (\w+)\*\*-1$", r"/\1", re.sub(r"^/", "1/", text))
    for ours, others in _SPELLINGS.items():
        text = re.sub(rf"\b(?:{others})\b", ours, text)
    return text


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
