"""From a case file to its Site, on one mesh."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csgraph

from aquifer_inverse.case.boundaries import build_boundaries
from aquifer_inverse.case.parameters import MeshPlaces, Parameters
from aquifer_inverse.case.schedules import weather_series
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.radial import RadialElements
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import WEATHER, Site
from aquifer_inverse.model.stresses import Schedule, Well, changes
from geobayes import InputError
from geobayes.errors import blaming
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FieldTable
from geobayes.mesh.domain import Domain, adjacency

# With no radius, a well's line begins at a wide well's, in m; but within these shares of the way to
# the nearest sensor.
NOMINAL_WALL, NEAREST_WALL, FURTHEST_WALL = 0.25, 0.01, 0.05


def take_weather(
    case: AquiferCase, frame: Frame, end: float
) -> tuple[AquiferCase, dict[str, Schedule]]:
    """The case with only the weather that is a field; and the rest, up to the time `end`."""
    weather: dict[str, Schedule] = {}
    tables = [scope.values for scope in case.scopes]
    for number, scope in enumerate(case.scopes):
        for name in WEATHER:
            key, value = f"{scope.key}.{name}", getattr(scope.values, name)
            if isinstance(value, FieldTable):
                with blaming(key):
                    value = weather_series(value, name, case, frame, end)
            if not isinstance(value, list):
                continue
            if case.aquifer.steady or number > 1:
                what = "a steady case" if case.aquifer.steady else "a lower layer"
                raise InputError(f"{key}: {what} has no schedule. Give one value.")
            if scope.centre(name) or any(
                s.given(name) for s in case.scopes_of(0) if s.key != scope.key
            ):
                raise InputError(
                    f"{key}: is a schedule, so it takes no other value or prior. Give the prior to "
                    f"{name}_factor, which multiplies it."
                )
            weather[name], tables[number] = value, tables[number].model_copy(update={name: None})
    return case.model_copy(update={"aquifer": tables[0], "layer": tables[1:]}), weather


def build_site(
    case: AquiferCase,
    domain: Domain,
    elements: HeadElements,
    places: MeshPlaces,
    parameters: Parameters,
    wells: Sequence[Well],
    weather: Mapping[str, Schedule],
) -> Site:
    """With its true water table, if it has one."""
    is_leaky = case.given("leakage_resistance")  # then the far field settles by itself
    is_drained = case.boundary and (case.aquifer.steady or not case.given("initial_head"))
    is_held = places.dofs.unbounded and not (is_leaky or is_drained)
    is_open = case.given("bottom") or case.given("specific_yield", 0)
    site = Site(
        elements,
        parameters.values,
        wells,
        build_boundaries(case, domain, places.dofs, elements),
        case.aquifer.steady,
        domain.edges["far"] if is_held else np.empty((0, 2), int),
        parameters.zones,
        parameters.detail,
        layers=parameters.layers,
        weather=weather,
        water_table=bool(is_open) and case.aquifer.water_table != "linear",
    )
    site.strata, site.well_openings  # noqa: B018 - they refuse what does not fit
    last = len(site.layer_names) - 1
    heads, bottom = site.values_of(last).get("initial_head"), site.strata.bottom[last]
    if site.strata.has_elevations and heads is not None and np.ravel(heads).max() <= bottom.min():
        raise InputError(
            f"initial_head: is below the bottom everywhere, so the aquifer is dry. Give both as "
            f"elevations; the bottom's lowest is {bottom.min():g} m."
        )
    return site


def with_level(site: Site, case: AquiferCase, reads_heads: bool, unbounded: bool) -> Site:
    """Heads need a level to stand at. Where only drawdown is read, zero will do."""
    layers = site.layer_values
    is_driven = bool(
        site.weather
        or any(np.any(values.get(name, 0)) for values in layers for name in WEATHER)
        or any(scope.prior.recharge for scope in case.scopes)
        or any(b.kind == "flux" and changes(b.value)[1][0] != 0 for b in site.boundaries)
    )
    needs_level = is_driven or reads_heads or site.strata.has_elevations
    needs_level |= any(well.before_start for well in site.wells)
    if leaky := [values for values in layers if "leakage_resistance" in values]:
        if all(values.keys() & {"leakage_head", "initial_head"} for values in leaky):
            return site
        if needs_level or site.boundaries:
            raise InputError(
                "aquifer.leakage_head is missing. Give the head of the layer that leaks, or "
                "an initial_head."
            )
    elif any("initial_head" in values for values in layers) and not site.steady:
        return site
    elif _has_outlets(site):
        if unbounded and (site.weather or any(name in v for v in layers for name in WEATHER)):
            raise InputError(
                "aquifer.recharge: has no balance in an unbounded aquifer, whose heads would rise "
                "without end. Give it an outline, leakage, or an initial_head."
            )
        return site
    elif site.steady or needs_level or any(b.kind != "flux" for b in site.boundaries):
        what = "aquifer.steady" if site.steady else 'aquifer.initial_head = "steady"'
        raise InputError(
            f"{what}: the water has no outlet, so there is no steady state. Add a boundary "
            "with a head or a river, or "
            f"leakage{'' if site.steady else '; or give initial_head a value'}."
        )
    return dataclasses.replace(site, values={**site.values, "initial_head": 0.0})


def radial_elements(site: Site, case: AquiferCase, sensors: Sensors) -> RadialElements | None:
    """For an unbounded site, if it is uniform, and if its wells' effects add up."""
    keys, wells = case.domain, site.wells
    fields = [*site.values.values(), *(v for layer in site.layers for v in layer.values.values())]
    if keys.cell_size or keys.degree or site.boundaries or any(np.ptp(np.ravel(v)) for v in fields):
        return None
    is_uncertain = case.spreads("skin") or case.spreads("casing_radius")
    is_split = any(len(cuts) > 2 for cuts in site.sublayers or ())
    for well, (first, last) in zip(wells, site.well_openings, strict=True):
        # A well's own level would have to feel the other wells too.
        joins_sheets = is_split or np.ceil(last) - np.floor(first) > 1
        has_level = well.casing or well.skin or is_uncertain or joins_sheets
        shares_test = any(w is not well and (w.test == well.test or not w.test) for w in wells)
        if len(wells) > 1 and (
            ((well.radius or site.has_water_table) and has_level)
            or (site.has_water_table and shares_test)
        ):
            return None
    rows = []
    for well in wells:
        furthest = well.distances(sensors.places) + sensors.patch_radius
        rows.append([well.x, well.y, well.radius or _wall(sensors.clearance(well)), furthest.max()])
    reach = np.ptp(site.elements.mesh.points[:, 0]) / 2
    return RadialElements.of(np.reshape(rows, (-1, 4)), reach, site.fineness)


def _wall(clearance: float) -> float:
    return float(np.clip(NOMINAL_WALL, NEAREST_WALL * clearance, FURTHEST_WALL * clearance))


def _has_outlets(site: Site) -> bool:
    """Whether every connected piece of the domain has a fixed head, a river or a drain."""
    mesh = site.elements.mesh
    count, piece = csgraph.connected_components(adjacency(mesh.cells, mesh.size), directed=False)
    return (
        len({p for b in site.boundaries if b.kind != "flux" for p in piece[b.edges[:, 0]]}) == count
    )
