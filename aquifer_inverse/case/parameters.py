"""From a case file's [aquifer], [prior] and [model_error] to values and priors on a mesh."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aquifer_inverse import physics
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.parameters import cell_means
from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.case.fields import FieldValue
from geobayes.case.places import Places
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


def check_quantities(case: AquiferCase) -> None:
    """That the case has what the equation needs, and nothing that it would ignore."""
    has = {quantity for quantity in QUANTITIES if case.given(quantity)}
    for quantity in ("conductivity", "thickness"):
        if quantity not in has:
            raise InputError(f"aquifer.{quantity} is missing. Give it a value, or a prior.")
    storage = has & {"specific_storage", "specific_yield"}
    if len(storage) != 1 and not case.aquifer.steady:
        raise InputError(
            "aquifer: give one of specific_storage and specific_yield, or set steady = true."
        )
    if case.aquifer.steady and case.observations.correlation_time == "estimate":
        raise InputError("observations.correlation_time: a steady case has no times. Remove it.")
    if "leakage_head" in has and "leakage_resistance" not in has:
        raise InputError("aquifer.leakage_head needs leakage_resistance. Add it.")
    if (
        case.prior.initial_head
        and case.aquifer.initial_head == "steady"
        and "initial_head" in case.aquifer.model_fields_set
    ):
        raise InputError('aquifer.initial_head is "steady", but it also has a prior. Remove one.')
    for quantity in QUANTITIES:
        is_timely = quantity in ("specific_storage", "specific_yield", "initial_head")
        for table, keys in (("prior", case.prior), ("model_error", case.model_error)):
            if getattr(keys, quantity, None) is None:
                continue
            if quantity not in has:
                raise InputError(
                    f"{table}.{quantity}: the aquifer has none to be uncertain of. Give it a value."
                )
            if is_timely and case.aquifer.steady:
                raise InputError(f"{table}.{quantity}: has no effect on a steady case. Remove it.")


@dataclass(frozen=True)
class Parameters:
    """Every quantity of an aquifer: its value, and how uncertain that is."""

    values: dict[str, Array]  # from [aquifer], or else the prior's centre
    uncertainty: Uncertainty
    zones: Indices | None  # each cell's, where a prior has one value for each zone
    zone_names: list[str]
    detail: dict[str, Array]  # see Site

    @classmethod
    def of(cls, case: AquiferCase, domain: Domain, places: MeshPlaces) -> Parameters:
        mesh, quantities, values, detail = domain.mesh, [], {}, {}
        zone_names: list[str] = []
        for name in QUANTITIES:
            is_head = name in physics.HEADS
            low = -1e20 if is_head or name == "recharge" else 1e-30
            high = 1.0 if name == "specific_yield" else 1e20
            quantity = Quantity(name, mesh, places.vertices, not is_head, (low, high))
            key, field = case.centre(name) or ("", None)
            if isinstance(field, FieldTable) and field.zones and not is_head:
                quantity.values(key, field, places.cells)  # refuses zones that do not fit the mesh
                if getattr(case.prior, name).is_single:
                    names = sorted({find_name(zone, domain.zones, "zone") for zone in field.zones})
                    if zone_names and names != zone_names:
                        raise InputError(
                            f"{key}: must name the same zones as the other priors: "
                            f"{', '.join(zone_names)}."
                        )
                    zone_names = names
                    firsts = np.array([domain.zones[zone].argmax() for zone in names])
                    quantity = replace(quantity, zones=places.cells.subset(firsts))
                else:
                    detail[name] = _beyond_nodes(quantity, key, field, places.cells)
            elif case.model_error.mesh and isinstance(field, str | FieldTable) and not is_head:
                # Vertices on the face of a wall cannot hold the values to both sides of it.
                lost = _beyond_nodes(quantity, key, field, places.cells)
                if key.endswith("median"):
                    has_jump = np.abs(np.log(lost)).max() > JUMP
                else:
                    has_jump = np.abs(lost).max() > JUMP * np.ptp(quantity.values(key, field))
                if has_jump:
                    detail[name] = lost
            if given := case.given(name):
                values[name] = quantity.values(*given, places.dofs if is_head else places.cells)
            quantities.append(quantity)
        if "specific_yield" in values:  # a steady case may give both, since it uses neither
            values.pop("specific_storage", None)
        members = [domain.zones[zone] for zone in zone_names]
        zones = np.argmax(members, axis=0) if members else None
        uncertainty = Uncertainty.of(quantities, case.prior, case.model_error)
        return cls(values, uncertainty, zones, zone_names, detail)


def _beyond_nodes(quantity: Quantity, key: str, field: FieldValue, cells: Places) -> Array:
    """What a prior's centre has in each cell and not at its corners: a factor, or else a term."""
    in_cells, nodal = quantity.values(key, field, cells), quantity.values(key, field)
    to_cells = cell_means(quantity.mesh.cells, quantity.mesh.size)
    if key.endswith("median"):
        return in_cells / np.exp(to_cells @ np.log(nodal))
    return in_cells - to_cells @ nodal
