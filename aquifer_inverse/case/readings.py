"""Readings as they were saved, in one file or several, as one table with a row for each."""

import dataclasses
import re

import numpy as np

from aquifer_inverse.case.locations import SCREEN, Locations
from aquifer_inverse.case.schema import AquiferCase, ReadingsFile
from geobayes import InputError
from geobayes.arrays import Indices, Mask
from geobayes.case.readings import site_numbers
from geobayes.io import intake
from geobayes.io.sources import FileFormat
from geobayes.io.tables import dates
from geobayes.io.tables.headers import TEXT, name_and_unit
from geobayes.io.tables.table import Table
from geobayes.io.text import nearest, plain
from geobayes.io.units import factor

QUANTITIES = ("head", "drawdown")
READ = (*QUANTITIES, "flow")
_FLOWS = {"boundary": TEXT, "flow": "m3/d", "sigma_flow": "m3/d"}
_LENGTHS = ("x", "y", "patch_radius", *QUANTITIES, "sigma", "sigma_head", "sigma_drawdown")
_ZONE = r"(.*_)?(tz(_cd|_code)?|time_?zone|utc_offset)"
_DATUM = r"(.*_)?datum(_cd|_code)?"
# Zones' names in winter and in summer, an hour ahead.
_SEASONS = re.compile(r"(\w+)ST \1DT|([CEW]E)T \2ST|GMT BST|MEZ MESZ")
_LONG = {"site": TEXT, "test": TEXT} | dict.fromkeys(_LENGTHS, "m") | SCREEN


def read_series(case: AquiferCase, sites: Locations) -> Table:
    keys, tables = case.observations, []
    for part in keys.files or [ReadingsFile.model_construct(file=keys.file)]:
        source = part.model_copy(update=keys.format_keys() | part.format_keys())
        if keys.quantity and not (part.site or part.boundary or part.x is not None):
            table = _read_wide(source, keys.quantity, case, sites)
        else:
            table = _read_long(source, case, sites)
        given = {
            n: getattr(part, n) for n in ("site", "x", "y", "test", "sigma", "layer", "boundary")
        }
        if part.layer and not case.layer:
            raise InputError(
                f"{table.path}: its entry names a layer, but the case has none. Remove it."
            )
        for name, value in (given | dict(zip(SCREEN, part.screen or (), strict=False))).items():
            if value is None:
                continue
            if name in table:
                raise InputError(
                    f"{table.path}: has a column for {name}, and so has its entry in "
                    "observations.files. Remove the key."
                )
            table = table.with_columns(**{name: np.full(len(table), value)})
        if part.x is not None and "site" not in table:
            table = table.with_columns(site=np.full(len(table), part.file.stem))
        if table.dated and case.start and not (case.start.tzinfo or _has_other_clocks(case)):
            table = _on_one_clock(table)
        tables.append(_placed(table, sites, keys.skip_sites))
    has_readings = [any(name in table for name in READ) for table in tables]
    if any(has_readings) and not all(has_readings):
        raise InputError(
            f"{tables[has_readings.index(False)].path}: has no column named head or drawdown, "
            'unlike the other files. Say which it is, with columns = { head = "..." }.'
        )
    return Table.join(tables)


def _read_long(source: ReadingsFile, case: AquiferCase, sites: Locations) -> Table:
    """Beside heads, and with no boundary, a column named flow is a mere label."""
    named = {*map(plain, (*(source.columns or ()), *(source.units or ())))}
    if not (source.boundary or named & _FLOWS.keys()):
        table = _read(source, _LONG, case, sites)
        titles = {plain(name_and_unit(title)[0]) for title in table.unused}
        has_heads = any(name in table for name in QUANTITIES)
        if "flow" not in titles or (has_heads and "boundary" not in titles):
            return table
    table = _read(source, _LONG | _FLOWS, case, sites)
    if "flow" in table and "sigma" in table and "sigma_flow" not in table:
        scale = factor(table.units["flow"], "m3/d") / factor(table.units["sigma"], "m")
        of_flows = np.where(np.isnan(table.numbers("flow")), np.nan, table.numbers("sigma"))
        table = table.with_columns(sigma_flow=abs(scale) * of_flows)
    return table


def is_flow(table: Table) -> Mask:
    """By row."""
    return (table.text("boundary") != "") | ~np.isnan(table.numbers("flow"))


def _has_other_clocks(case: AquiferCase) -> bool:
    """Whether a schedule may hold dates, which need not be on the readings' clock."""
    weather = (getattr(s.values, name) for s in case.scopes for name in ("recharge", "evaporation"))
    is_dated = any(isinstance(value, list | FileFormat) for value in weather)
    return is_dated or bool(case.boundary) or any(well.schedule for well in case.well)


def _on_one_clock(table: Table) -> Table:
    """Where a column names summer and winter time, with all times in that which held at start."""
    times = table.numbers("time")
    for title in (title for title in table.others if re.fullmatch(_ZONE, plain(title))):
        zones = np.strings.upper(np.strings.strip(table.others[title].astype(str)))
        names = np.unique(zones).tolist()
        for winter, summer in (names, names[::-1]) if len(names) == 2 else ():
            if _SEASONS.fullmatch(f"{winter} {summer}"):
                first = np.nanargmin(np.abs(times))
                hours = (zones == summer).astype(int) - int(zones[first] == summer)
                intake.remark(table.path, f"start and all its times are taken in {zones[first]}.")
                others = dict(table.others)
                others[f"{title} as written"] = others.pop(title)
                moved = np.round(times * 86400 - hours * 3600, 6) / 86400
                return dataclasses.replace(table, others=others).with_columns(time=moved)
    return table


def as_drawdown(table: Table, skipped: Mask) -> Table:
    """With each reading counted from its site's last one up to time 0, in its test."""
    if ("head" in table) == ("drawdown" in table):
        raise InputError(f"{table.path}: zero_at_start needs one column: head, or drawdown.")
    name, sign = ("head", -1) if "head" in table else ("drawdown", 1)
    levels, time = table.numbers(name), table.numbers("time")
    series = _series(table)
    (early,) = np.nonzero((time <= 0) & ~np.isnan(levels))
    latest_first = early[np.argsort(-time[early], kind="stable")]
    found, first = np.unique(series[latest_first], return_index=True)
    at_rest = np.full(series.max() + 1, np.nan)
    at_rest[found] = levels[latest_first[first]]
    rest_time = np.full(len(at_rest), np.nan)
    rest_time[found] = time[latest_first[first]]
    repeated_rows(table, (time == rest_time[series]) & ~skipped)
    table.require(
        np.isnan(levels) | ~np.isnan(at_rest[series]) | skipped,
        name,
        "has no reading at its site from time 0 or before. Add the level at rest",
    )
    return table.with_columns(
        head=None,
        sigma_head=None,
        drawdown=sign * (levels - at_rest[series]),
        sigma_drawdown=table.known.get(f"sigma_{name}"),
    )


def _series(table: Table) -> Indices:
    """A number for each row's site and test. Sites differ by their names, or by their places."""
    tests = np.unique(table.text("test"), return_inverse=True)[1]
    places = [
        np.nan_to_num(table.coordinates(name)) for name in ("x", "y", "patch_radius", *SCREEN)
    ]
    names = [np.unique(table.text(name), return_inverse=True)[1] for name in ("layer", "boundary")]
    columns = np.column_stack([site_numbers(table), tests, *places, *names])
    return np.unique(columns, axis=0, return_inverse=True)[1]


def repeated_rows(table: Table, used: Mask) -> Mask:
    """The `used` rows that only repeat another's readings, as overlapping downloads do.

    Two different readings of one site at one time are refused.
    """
    series, time = _series(table), table.numbers("time")
    is_repeat, is_new = np.zeros((2, len(table)), bool)
    for name in (name for name in READ if name in table):
        values = table.numbers(name)
        rows = np.flatnonzero(used & ~np.isnan(values))
        rows = rows[np.lexsort([table.numbers("sigma")[rows], time[rows], series[rows]])]
        earlier, later = rows[:-1], rows[1:]
        is_same = (series[earlier] == series[later]) & (time[earlier] == time[later])
        differs = is_same & ~np.isclose(values[earlier], values[later], rtol=1e-12, atol=0)
        if differs.any():
            one, other = sorted([earlier[differs][0], later[differs][0]])
            raise InputError(
                f"{table.where(one)} and {table.where(other)}: one site has two readings at one "
                f"time, {name} = {table.quote(name, one)} and {table.quote(name, other)}. Keep "
                "one. If the clocks were changed, write each time with its offset from UTC; if "
                "these are two piezometers or two tests, name them in a column site or test."
            )
        is_repeat[later[is_same]] = True
        is_new[np.setdiff1d(rows, later[is_same])] = True
    return is_repeat & ~is_new


def require_one_reference(table: Table, used: Mask, has_offsets: bool) -> None:
    """Refuses a column of datums or time zones that changes within a site's readings.

    With `has_offsets`, each time states its own zone.
    """
    remedies = {_DATUM: "levels to one datum"}
    if table.dated and not has_offsets:
        remedies[_ZONE] = "times to one time zone"
    for title, column in table.others.items():
        for pattern, remedy in remedies.items():
            if not re.fullmatch(pattern, plain(title)):
                continue
            cells = np.strings.strip(column.astype(str))
            rows = np.flatnonzero(used & (cells != ""))
            _, first, same = np.unique(_series(table)[rows], return_index=True, return_inverse=True)
            changes = cells[rows] != cells[rows[first[same]]]
            # In German and Dutch, a Datum is a date.
            if changes.any() and not (pattern == _DATUM and dates.looks_like_date(cells[rows[0]])):
                one, other = rows[first[same]][changes][0], rows[changes][0]
                raise InputError(
                    f"{table.where(one)} and {table.where(other)}: {title} changes from "
                    f"{str(cells[one])!r} to {str(cells[other])!r} at one site. Convert the "
                    f"{remedy}, and remove that column."
                )


def read_candidates(case: AquiferCase, sites: Locations) -> Table:
    assert case.candidates is not None
    return _placed(_read(case.candidates, _LONG, case, sites), sites, [])


def _read(source: FileFormat, units: dict[str, str], case: AquiferCase, sites: Locations) -> Table:
    time = {} if case.aquifer.steady else {"time": "d"}
    if "site" in units and case.layer:
        units = units | {"layer": TEXT}
    return Table.read(source, time | units, list(time), frame=sites.frame, start=case.start)


def _placed(table: Table, sites: Locations, skipped: list[str]) -> Table:
    missing = [axis for axis in "xy" if axis not in table]
    if is_flow(table).any() or "flow" in table:
        skipped = [*skipped, *np.unique(table.text("site")[is_flow(table)]).tolist()]
    elif len(missing) == 1 or (missing and "site" not in table):
        raise InputError(
            f"{table.path}: no column is named {missing[0]}, so the readings have no place. Add x "
            'and y; or a column named site, with sites = "..." in the case. If each site has its '
            'own column, set observations.quantity to "head" or "drawdown".'
        )
    return sites.with_openings(sites.place(table, skipped))


def _read_wide(source: FileFormat, quantity: str, case: AquiferCase, sites: Locations) -> Table:
    """From a table with a column for each site."""
    others = {"test": TEXT, "sigma": "m"}
    skipped = case.observations.skip_sites
    names = [n for n in (*sites.places, *skipped) if plain(n) not in ("time", "date", *others)]
    given = dict(source.units or {})
    if unit := given.pop(quantity, None):
        source = source.model_copy(update={"units": dict.fromkeys(names, unit) | given})
    table = _read(source, dict.fromkeys(names, "m") | others, case, sites)
    present = [name for name in table.header if name in table and name in names]
    # A logger's other channels are passed over, but not a site that is misspelt or has no place.
    shapes = {_shape(name) for name in present}
    absent = [plain(name) for name in names if name not in table]
    strays = [
        title
        for title in table.unused
        if _shape(stem := name_and_unit(title)[0]) in shapes or nearest(stem, absent, 0.8)
    ]
    if strays or not present:
        raise InputError(
            f"{table.path}: observations.quantity asks for a column for each site, but "
            f"{(strays or table.unused or ['time'])[0]!r} is none of the case's sites. List it "
            'in the table that sites = "..." names, or in observations.skip_sites; or say whose '
            'it is, with columns = { P1 = "..." }.'
        )
    long = table.with_columns(**dict.fromkeys(present)).subset(
        np.arange(len(table)).repeat(len(present))
    )
    values = np.column_stack([table.coordinates(name) for name in present]).ravel()
    columns = {"site": np.tile(present, len(table)), quantity: values}
    cells = np.column_stack([table.written[name].astype(object) for name in present]).ravel()
    header, written = ["site", *table.header], long.written | {quantity: cells}
    return dataclasses.replace(long, header=header, written=written).with_columns(**columns)


def _shape(name: str) -> str:
    """What P1, p-2 and P13b share."""
    return re.sub(r"\d.*", "0", re.sub(r"[\W_]", "", name.casefold()))
