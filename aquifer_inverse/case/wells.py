"""From a case file's [[well]] to wells, each with its place and its rates."""

import numpy as np

from aquifer_inverse.case import locations
from aquifer_inverse.case.locations import Locations
from aquifer_inverse.case.schedules import RateTable
from aquifer_inverse.case.schema import MAX_WELLS, AquiferCase
from aquifer_inverse.case.stress_keys import WellKeys
from aquifer_inverse.model.stresses import Schedule, Well
from geobayes import InputError
from geobayes.errors import blaming
from geobayes.io.sources import DataFile
from geobayes.io.tables.headers import TEXT
from geobayes.io.tables.table import Table


def wells_of(case: AquiferCase, sites: Locations) -> list[Well]:
    wells = []
    for number, keys in enumerate(case.well):
        key = f"well[{number}]"
        if keys.schedule and case.aquifer.steady:
            raise InputError(f"{key}.schedule: a steady case has no schedule. Give a rate.")
        if keys.slug and case.aquifer.steady:
            raise InputError(f"{key}.slug: a steady case has no slug. Remove it.")
        with blaming(key):
            wells += _wells(keys, key, case, sites)
        if len(wells) > MAX_WELLS:
            raise InputError(f"{key}: makes over {MAX_WELLS} wells. Merge those that lie close.")
    return wells


def _wells(keys: WellKeys, key: str, case: AquiferCase, sites: Locations) -> list[Well]:
    rates: Schedule | RateTable | None = keys.rate
    if keys.schedule is not None:
        given = keys.schedule
        rates = RateTable.read(given, case.start) if isinstance(given, DataFile) else given

    if keys.slug and rates is None:
        rates = 0.0

    def well(
        name: str,
        x: float,
        y: float,
        radius: float,
        opening: locations.Opening,
        rate: float = np.nan,
        test: str = "",
        casing: float = np.nan,
        skin: float = np.nan,
    ) -> Well:
        """The keys come before what a file says, and that before the priors' centres."""
        own = rates.of(name) if isinstance(rates, RateTable) else rate if rates is None else rates
        known_radius, (layer, *screen) = _first(keys.radius, radius), opening
        if keys.layer or keys.screen:
            layer, screen = keys.layer or "", keys.screen or [np.nan]
        prior = case.prior if known_radius else None
        return Well(
            name,
            x,
            y,
            own,
            known_radius,
            keys.test or test or None,
            keys.before_start,
            layer or None,
            None if np.isnan(screen[0]) else screen,
            _first(
                keys.casing_radius,
                casing,
                prior and prior.casing_radius and prior.casing_radius.median,
            ),
            _first(keys.skin, skin, prior and prior.skin and prior.skin.mean) or 0.0,
            keys.slug or 0.0,
        )

    if keys.file is None:
        name = keys.name or key
        x, y, radius = sites.find(name) if keys.x is None else (keys.x, keys.y or 0.0, np.nan)
        return [well(name, x, y, radius, sites.opening(name))]
    units = locations.UNITS | {"rate": "m3/d", "test": TEXT, "casing_radius": "m", "skin": ""}
    table = Table.read(keys, units, ["rate"] if rates is None else [], frame=sites.frame)
    table = sites.place(table.subset(np.arange(min(len(table), MAX_WELLS + 1))))
    table = sites.with_openings(table)
    if keys.before_start:
        table.require(table.text("test") == "", "test", "cannot go with before_start. Remove one")
    columns = (
        [name or f"{key}.{row}" for row, name in enumerate(table.text("site").tolist(), 1)],
        table.complete("x").tolist(),
        table.complete("y").tolist(),
        locations.radii(table).tolist(),
        locations.openings(table, sites.has_layers),
        (table.complete("rate") if rates is None else table.numbers("rate")).tolist(),
        table.text("test").tolist(),
        table.numbers("casing_radius").tolist(),
        table.numbers("skin").tolist(),
    )
    return [well(*row) for row in zip(*columns, strict=True)]


def _first(*values: object) -> float | None:
    """The first that is a number."""
    return next((v for v in values if isinstance(v, float) and not np.isnan(v)), None)
