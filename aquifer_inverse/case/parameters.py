"""From a case file's [aquifer], [prior] and [model_error] to values and priors on a mesh."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aquifer_inverse import physics
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.parameters import ONE_EACH, Meaning, cell_means, owners
from aquifer_inverse.model.site import Layer, Site
from aquifer_inverse.model.strata import ELEVATIONS
from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.case.fields import FieldValue
from geobayes.case.places import Places
from geobayes.case.priors import PriorPlan, Spread
from geobayes.case.uncertainty import Quantity, Uncertainty
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FieldTable
from geobayes.io.text import find_name
from geobayes.mesh.cutting import JUMP
from geobayes.mesh.domain import Domain

QUANTITIES = (*physics.PROPERTIES, *physics.HEADS)


@dataclass(frozen=True)
class MeshPlaces:
    cells: Places
    vertices: Places
    dofs: Places

    @classmethod
    def of(
        cls, domain: Domain, elements: HeadElements, unbounded: bool, frame: Frame
    ) -> MeshPlaces:
        mesh = domain.mesh
        rim = None if unbounded else mesh.points[mesh.boundary]

        def places(points: Array, of_cells: Indices) -> Places:
            cell = np.empty(len(points), int)  # one of those that each point touches
            cell[of_cells] = np.arange(len(mesh.cells))[:, None]
            zones = {name: members[cell] for name, members in domain.zones.items()}
            return Places({"x": points[:, 0], "y": points[:, 1]}, zones, unbounded, frame, rim=rim)

        centres = mesh.points[mesh.cells].mean(axis=1)
        return cls(
            places(centres, np.arange(len(centres))[:, None]),
            places(mesh.points, mesh.cells),
            places(elements.points, elements.cell_dofs),
        )


@dataclass(frozen=True)
class Parameters:
    """Every quantity of an aquifer: its value, and how uncertain that is."""

    values: dict[str, Array]  # from [aquifer], or else the prior's centre
    layers: list[Layer]  # likewise
    uncertainty: Uncertainty
    zones: Indices | None  # each cell's, where a prior has one value for each zone
    zone_names: list[str]
    detail: dict[str, Array]  # see Site

    @classmethod
    def of(cls, case: AquiferCase, domain: Domain, places: MeshPlaces) -> Parameters:
        mesh, by_scope, detail = domain.mesh, [], {}
        zone_names: list[str] = []
        inferred, left_to_error = [], []
        for scope in case.scopes:
            values = {}
            for name in (*QUANTITIES, *ELEVATIONS):
                is_head, label = (
                    name in physics.HEADS,
                    Meaning(name, scope.name, False, False).label,
                )
                low = -1e20 if name in (*physics.HEADS, *physics.SIGNED, *ELEVATIONS) else 1e-30
                limits = low, 1.0 if name == "specific_yield" else 1e20
                quantity = Quantity(name, mesh, places.vertices, not is_head, limits, name=label)
                if given := scope.given(name):
                    values[name] = quantity.values(*given, places.dofs if is_head else places.cells)
                if scope.name is None and (spread := getattr(case.model_error, name, None)):
                    left_to_error.append(quantity.left_to_error(spread))
                if (centre := scope.centre(name)) is None:
                    continue
                (key, field), spread = centre, getattr(scope.prior, name)
                if isinstance(field, FieldTable) and field.zones and not is_head:
                    quantity.values(key, field, places.cells)  # refuses zones that do not fit
                    if spread.is_single:
                        zone_names = _zone_names(key, field, domain, zone_names)
                        firsts = np.array([domain.zones[zone].argmax() for zone in zone_names])
                        quantity = replace(quantity, zones=places.cells.subset(firsts))
                    else:
                        detail[label] = _beyond_nodes(quantity, key, field, places.cells)
                elif case.model_error.mesh and isinstance(field, str | FieldTable) and not is_head:
                    # Vertices on the face of a wall cannot hold the values to both sides of it.
                    lost = _beyond_nodes(quantity, key, field, places.cells)
                    if key.endswith("median"):
                        has_jump = np.abs(np.log(lost)).max() > JUMP
                    else:
                        has_jump = np.abs(lost).max() > JUMP * np.ptp(quantity.values(key, field))
                    if has_jump:
                        detail[label] = lost
                plan = quantity.inferred(spread, scope.prior_key)
                inferred.append(replace(plan, key=f"prior.{label}"))
            by_scope.append(values)
        members = [domain.zones[zone] for zone in zone_names]
        zones = np.argmax(members, axis=0) if members else None
        layers = [Layer(keys.name, own) for keys, own in zip(case.layer, by_scope[1:], strict=True)]
        uncertainty = Uncertainty(inferred, left_to_error)
        return cls(by_scope[0], layers, uncertainty, zones, zone_names, detail)


def with_one_each(uncertainty: Uncertainty, case: AquiferCase, site: Site) -> Uncertainty:
    """With the quantities that have a value for each well, or for each river and drain."""
    inferred, left_to_error = list(uncertainty.inferred), list(uncertainty.left_to_error)
    for name in ONE_EACH:
        prior, error = getattr(case.prior, name), getattr(case.model_error, name)
        if not (prior or error):
            continue
        is_log, having = name != "skin", owners(site, name)
        key = f"{'prior' if prior else 'model_error'}.{name}"
        if not having:
            what = "river or drain" if name == "conductance" else "well with a radius"
            raise InputError(f"{key}: the case has no {what}. Add one, or remove this.")
        if name == "conductance":
            own = [site.boundaries[number].conductance for number in having]
        else:
            wells = [site.wells[number] for number in having]
            own = [(well.casing or 0.0) if is_log else well.skin for well in wells]
        part, mesh, ones = "log_" * is_log + name, site.elements.mesh, np.ones(len(having))
        if prior:
            centre = prior.median if is_log else prior.mean
            centres = np.array(own) if centre is None else centre * ones
            if is_log and not centres.all():
                raise InputError(f"{key}.median is missing. Add it, or give every well its own.")
            single, mean = (
                Spread.model_construct(sd=prior.sd),
                np.log(centres) if is_log else centres,
            )
            inferred.append(PriorPlan(part, single, mesh, mean, prior.sd * ones, key))
        if error:
            key = f"model_error.{name}"
            if not (error.is_single and isinstance(error.sd, float) and error.sd > 0):
                raise InputError(f"{key}: has one value for each. Give its sd alone, above zero.")
            if is_log and not (prior or any(own)):
                raise InputError(f"{key}: no well has one to be uncertain of. Give it a value.")
            left_to_error.append(
                PriorPlan(f"{part}_change", error, mesh, 0 * ones, error.sd * ones, key)
            )
    return Uncertainty(inferred, left_to_error)


def _zone_names(key: str, field: FieldTable, domain: Domain, earlier: list[str]) -> list[str]:
    names = sorted({find_name(zone, domain.zones, "zone") for zone in field.zones or ()})
    if earlier and names != earlier:
        raise InputError(
            f"{key}: must name the same zones as the other priors: {', '.join(earlier)}."
        )
    return names


def _beyond_nodes(quantity: Quantity, key: str, field: FieldValue, cells: Places) -> Array:
    """What a prior's centre has in each cell and not at its corners: a factor, or else a term."""
    in_cells, nodal = quantity.values(key, field, cells), quantity.values(key, field)
    to_cells = cell_means(quantity.mesh.cells, quantity.mesh.size)
    if key.endswith("median"):
        return in_cells / np.exp(to_cells @ np.log(nodal))
    return in_cells - to_cells @ nodal
