"""From a case file's [domain] and [[boundary]] to a mesh that suits its wells and readings."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from aquifer_inverse import physics
from aquifer_inverse.case.detail import follow_fields
from aquifer_inverse.case.lengths import follow_boundaries
from aquifer_inverse.case.parameters import MeshPlaces
from aquifer_inverse.case.schedules import level_series
from aquifer_inverse.case.schema import AquiferCase, BoundaryKeys
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.sensors import INSIDE_A_WELL, Sensors
from aquifer_inverse.model.site import KINDS, Boundary, Well
from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.case.fields import evaluate
from geobayes.case.maps import line_of, rings_of
from geobayes.case.places import Places
from geobayes.case.priors import Spread
from geobayes.errors import blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FieldTable
from geobayes.io.text import find_name
from geobayes.mesh import Domain, Sizing, mesh_disc, mesh_outline, read_mesh, refine
from geobayes.mesh.outline import check_rings, edges_along
from geobayes.mesh.refinement import MAX_VERTICES, refine_uniformly

# A cell's size over its distance from a well, by the degree of the elements. Either keeps the
# error of a logarithmic cone of drawdown well under 1 %.
GRADING = {1: 0.16, 2: 0.35}
# Up to this many vertices away from wells, quadratic elements are the default.
MAX_QUADRATIC_VERTICES = 4000
CELLS_PER_RANGE = 6
# A cell's size over the diffusion or leakage length, by the degree of the elements.
SHARE_OF_LENGTH = {1: 0.3, 2: 1.0}
# The most vertices that following the fields and those lengths may add, likewise.
MAX_ADDED_VERTICES = {1: 60_000, 2: 30_000}


def build_domain(
    case: AquiferCase, wells: Sequence[Well], sensors: Sensors, frame: Frame, fineness: float = 1.0
) -> tuple[Domain, HeadElements, list[str]]:
    """The mesh, its elements, and any notes on them and on the map.

    A `fineness` of 2 or 4 quarters each cell of the first mesh once or twice. One of 0.5 gives
    cells about twice as large. The elements' degree is the same for all. The user's own mesh
    follows the case's detail only at a fineness above 1, where it is the measure of their mesh.
    """
    keys = case.domain
    if keys.mesh and fineness < 1:
        raise InputError(f"domain.mesh: {keys.mesh} cannot be made coarser.")
    scale = max(1 / fineness, 1.0)
    spots = {
        "well": np.reshape([[well.x, well.y] for well in wells], (-1, 2)),
        "observations": sensors.places,
    }
    cores = np.array(
        [[well.x, well.y, _core(well, sensors)] for well in wells if keys.refine]
    ).reshape(-1, 3)

    def sizing(area: float, across: int) -> tuple[float, int]:
        """By default, `across` cells span the area, or more if a prior's range needs them."""
        width = np.sqrt(area)
        size = keys.cell_size or np.clip(
            _shortest_range(case) / CELLS_PER_RANGE, width / 120, width / across
        )
        if (vertices := area / (0.87 * size**2)) > MAX_VERTICES:
            raise InputError(
                f"domain.cell_size: gives {vertices:.2g} vertices, over the limit of "
                f"{MAX_VERTICES}. Raise it."
            )
        return size, keys.degree or (2 if vertices <= MAX_QUADRATIC_VERTICES else 1)

    degree: int
    if keys.mesh:
        domain = read_mesh(keys.mesh)
        notes = frame.check({str(keys.mesh): domain.mesh.points} | spots)
        size = np.inf
        degree = keys.degree or (2 if domain.mesh.size <= MAX_QUADRATIC_VERTICES else 1)
        if keys.cell_size:
            size, _ = sizing(domain.mesh.measures(domain.mesh.cells).sum(), 1)
        domain = refine(domain, Sizing(size, GRADING[degree], cores))
        areas = domain.mesh.measures(domain.mesh.cells)
        sizes = Sizing(float(np.sqrt(2 * np.average(areas, weights=areas))))
    elif keys.outline is not None:
        with blaming("domain.outline"):
            given = rings_of(keys.outline, frame)
        notes = frame.check({"domain.outline": given[0]} | spots)
        with blaming("domain.outline"):
            rings, numbers = check_rings(given)
        size, degree = sizing(shapely.Polygon(rings[0], rings[1:]).area, 25)
        sizes = Sizing(scale * size, scale * GRADING[degree], cores)
        meshed = mesh_outline(rings, sizes)
        edges = dict(zip(map(str, numbers), meshed.edges.values(), strict=True))
        domain = Domain(meshed.mesh, edges)
    else:
        notes = frame.check(spots)
        places = np.vstack(list(spots.values()))
        centre = (places.min(axis=0) + places.max(axis=0)) / 2
        radius = 1.3 * max(
            np.linalg.norm(places - centre, axis=1).max() + sensors.patch_radius.max(), 1.0
        )
        size, degree = sizing(np.pi * radius**2, 10)
        reach = _reach(case, places, sensors.time.max(), frame)
        sizes = Sizing(scale * size, scale * GRADING[degree], cores, (centre, radius))
        domain = mesh_disc(min(20 * radius + reach, 1e7 * radius), sizes)
    is_own = keys.mesh or keys.cell_size or not keys.refine
    if case.model_error.mesh and (fineness > 1 or not is_own):
        with intake.recording():  # remarks on the files are made when the finished mesh reads them
            domain, on_limits = _follow_case(case, domain, sizes, sensors, frame, degree, scale)
        notes = notes + on_limits
    if fineness > 1:
        domain = refine_uniformly(domain, round(np.log2(fineness)))
    return domain, HeadElements(domain.mesh, degree), notes


def _follow_case(
    case: AquiferCase,
    domain: Domain,
    sizes: Sizing,
    sensors: Sensors,
    frame: Frame,
    degree: int,
    scale: float,
) -> tuple[Domain, list[str]]:
    """Refines for the lengths at boundaries and then for the fields, and notes what fell short."""
    added = int(MAX_ADDED_VERTICES[degree] / scale**2)
    most, is_short = domain.mesh.size + added, {}
    # Faults in the case are reported when it is read on the finished mesh.
    with contextlib.suppress(InputError):
        if case.boundary and (case.given("leakage_resistance") or not case.aquifer.steady):
            elements = HeadElements(domain.mesh, 1)
            places = MeshPlaces.of(domain, elements, False, frame)
            boundaries = build_boundaries(case, domain, places.dofs, elements)
            share = scale * SHARE_OF_LENGTH[degree]
            domain, is_short["the fall of the head beside its boundaries"] = follow_boundaries(
                case, domain, boundaries, sensors, places.cells, share, most
            )
        domain, is_short["the detail of the aquifer's fields"] = follow_fields(
            case, domain, sizes, frame, scale, most
        )
    return domain, [
        f"The mesh does not fully resolve {what}, since that would add over {added} vertices."
        for what in is_short
        if is_short[what]
    ]


def _core(well: Well, sensors: Sensors) -> float:
    """The distance from a well within which no reading needs the cone to be resolved."""
    inside = sensors.inside(well)
    distance = np.linalg.norm(sensors.places - [well.x, well.y], axis=1)
    if inside.any():
        return (well.radius or INSIDE_A_WELL) / 2
    spans = np.maximum(distance, sensors.patch_radius / 2)
    return float(spans[spans >= (well.radius or INSIDE_A_WELL)].min(initial=1e3)) / 4


def _spreads(case: AquiferCase, quantity: str) -> list[Spread]:
    found = getattr(case.prior, quantity), getattr(case.model_error, quantity, None)
    return [spread for spread in found if spread is not None]


def _shortest_range(case: AquiferCase) -> float:
    spreads = [
        s for quantity in (*physics.PROPERTIES, *physics.HEADS) for s in _spreads(case, quantity)
    ]
    return min((min(spread.ranges(2)) for spread in spreads), default=np.inf)


def _reach(case: AquiferCase, points: Array, duration: float, frame: Frame) -> float:
    """How far a disturbance can spread, for properties far out in their priors' tails."""
    places = Places({"x": points[:, 0], "y": points[:, 1]}, unbounded=True, frame=frame)

    def extreme(quantity: str, sign: int) -> float | None:
        fields = [given for given in (case.given(quantity), case.centre(quantity)) if given]
        if not fields:
            return None
        logs = [np.log(evaluate(field, key, places, positive=True)) for key, field in fields]
        sds = [
            spread.sd if isinstance(spread.sd, float) else 1.0
            for spread in _spreads(case, quantity)
        ]
        return float(np.exp(sign * (np.max(sign * np.array(logs)) + 3 * min(sum(sds), 5.0))))

    thickness = extreme("thickness", 1) or 1.0
    transmissivity = (extreme("conductivity", 1) or 1.0) * thickness
    storage = extreme("specific_yield", -1) or (extreme("specific_storage", -1) or 1.0) * thickness
    by_leakage = 15 * np.sqrt(transmissivity * (extreme("leakage_resistance", 1) or np.inf))
    by_time = np.inf if case.aquifer.steady else 8 * np.sqrt(transmissivity / storage * duration)
    return float(min(by_leakage, by_time))


def build_boundaries(
    case: AquiferCase, domain: Domain, at_dofs: Places, elements: HeadElements
) -> list[Boundary]:
    boundaries: list[Boundary] = []
    for number, keys in enumerate(case.boundary):
        key = f"boundary[{number}]"
        with blaming(key):
            edges = _edges(case, keys, domain, at_dofs.frame)
            for earlier in boundaries:
                if np.isin(elements.edge_keys(edges), elements.edge_keys(earlier.edges)).any():
                    raise InputError(f"shares an edge with {earlier.name}. Name each edge once.")
        kind = next(kind for kind in KINDS if getattr(keys, kind) is not None)
        value: Any = getattr(keys, kind)
        value, profile = keys.river.stage if keys.river else value, None
        if isinstance(value, FieldTable):
            with blaming(f"{key}.{kind}"):
                value = level_series(value, kind, case.start, at_dofs.frame) or value
        if isinstance(value, list) and case.aquifer.steady:
            raise InputError(f"{key}.{kind}: a steady case has no schedule. Give one value.")
        if not isinstance(value, float | list):
            dofs = elements.dofs_on(edges)
            profile = np.zeros(elements.size)
            profile[dofs] = evaluate(
                value, f"{key}.{kind}{'.stage' * bool(keys.river)}", at_dofs.subset(dofs)
            )
            value = 1.0
        name = f"{keys.name} ({kind})" if keys.name else f"{key} ({kind})"
        name += f" {number}" * any(name == earlier.name for earlier in boundaries)
        conductance = keys.river.conductance if keys.river else 0.0
        boundaries.append(Boundary(name, edges, kind, value, conductance, profile))
    return boundaries


def _edges(case: AquiferCase, keys: BoundaryKeys, domain: Domain, frame: Frame) -> Indices:
    if case.domain.mesh:
        if keys.edges or keys.along or not keys.name:
            raise InputError(
                "name one of the mesh's curves, and no edges: "
                f"{', '.join(domain.edges) or 'it has none'}."
            )
        return domain.edges[find_name(keys.name, domain.edges, f"curve in {case.domain.mesh}")]
    if case.domain.outline is None:
        raise InputError("an unbounded aquifer has no edges. Give [domain] an outline or a mesh.")
    if keys.along is not None and keys.edges is None:
        rings, numbers = check_rings(rings_of(case.domain.outline, frame))
        with blaming("along"):
            chosen = numbers[edges_along(rings, line_of(keys.along, frame))]
        return np.vstack([domain.edges[str(edge)] for edge in chosen])
    if keys.along is not None:
        raise InputError("give edges or along, but not both.")
    if not keys.edges or not all(str(edge) in domain.edges for edge in keys.edges):
        raise InputError(
            f"edges must list edges of the outline, from 0 to {max(map(int, domain.edges))}. "
            "Edge i runs from vertex i to the next."
        )
    return np.vstack([domain.edges[str(edge)] for edge in sorted(set(keys.edges))])
