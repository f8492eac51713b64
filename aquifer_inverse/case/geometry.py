"""From a case file's [domain] and [[boundary]] to a mesh that suits its wells and readings."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import shapely

from aquifer_inverse import physics
from aquifer_inverse.case.boundaries import build_boundaries, inner_lines
from aquifer_inverse.case.detail import follow_fields
from aquifer_inverse.case.lengths import follow_boundaries, reach
from aquifer_inverse.case.parameters import MeshPlaces
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.sensors import INSIDE_A_WELL, Sensors
from aquifer_inverse.model.stresses import Well, places_of
from geobayes import InputError
from geobayes.arrays import Array
from geobayes.case.maps import rings_of
from geobayes.case.places import Places
from geobayes.errors import blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.mesh import Domain, Sizing, mesh_disc, mesh_outline, read_mesh, refine
from geobayes.mesh.outline import check_rings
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
        "well": places_of(wells),
        "observations": sensors.places[sensors.river < 0],
    }
    cores = np.array(
        [[well.x, well.y, _core(case, well, sensors)] for well in wells if keys.refine]
    ).reshape(-1, 3)

    # Steps in time make each cell some fifty times as dear, so they start from a coarser mesh.
    beds = [b.drain or (b.river and b.river.bottom is not None) for b in case.boundary]
    may_step = bool(case.given("bottom") or any(beds)) and not case.aquifer.steady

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
        size, degree = sizing(shapely.Polygon(rings[0], rings[1:]).area, 12 if may_step else 25)
        sizes = Sizing(scale * size, scale * GRADING[degree] * (1 + 0.7 * may_step), cores)
        lines = inner_lines(case, rings, frame, np.vstack(list(spots.values())), size)
        meshed = mesh_outline(rings, sizes, lines)
        edges = dict(zip([*map(str, numbers), *lines], meshed.edges.values(), strict=True))
        domain = Domain(meshed.mesh, edges)
    else:
        notes = frame.check(spots)
        places = np.vstack(list(spots.values()))
        lines = inner_lines(case, None, frame, places, np.inf)
        ends = np.vstack([places, *lines.values()])
        places = np.vstack([places, *(_nearest_on(line, ends[0]) for line in lines.values())])
        centre = (places.min(axis=0) + places.max(axis=0)) / 2
        radius = 1.3 * max(
            np.linalg.norm(places - centre, axis=1).max() + sensors.patch_radius.max(), 1.0
        )
        size, degree = sizing(np.pi * radius**2, 10)
        at_places = Places({"x": places[:, 0], "y": places[:, 1]}, unbounded=True, frame=frame)
        distance = reach(case, at_places, sensors.time.max())
        if lines:  # a steady flow to them fades with the distance
            longest = np.linalg.norm(ends - centre, axis=1).max()
            distance = max(distance if np.isfinite(distance) else 0.0, 10 * longest)
        sizes = Sizing(scale * size, scale * GRADING[degree], cores, (centre, radius))
        domain = mesh_disc(min(20 * radius + distance, 1e7 * radius), sizes, lines)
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


def _core(case: AquiferCase, well: Well, sensors: Sensors) -> float:
    """The distance from a well within which nothing needs the cone to be resolved."""
    is_uncertain = case.spreads("skin") or case.spreads("casing_radius")
    has_level = well.radius and (well.casing or well.skin or well.screen or is_uncertain)
    if has_level or sensors.inside(well).any():
        return (well.radius or INSIDE_A_WELL) / 2
    return sensors.clearance(well) / 4


def _nearest_on(line: Array, point: Array) -> Array:
    return shapely.get_coordinates(
        shapely.shortest_line(shapely.LineString(line), shapely.Point(point))
    )[0]


def _shortest_range(case: AquiferCase) -> float:
    spreads = [s for name in (*physics.PROPERTIES, *physics.HEADS) for s in case.spreads(name)]
    return min((min(spread.ranges(2)) for spread in spreads), default=np.inf)
