"""From a case file's [[boundary]] to lines for the mesh to follow, and conditions on its edges."""

from typing import Any

import numpy as np
import shapely

from aquifer_inverse.case.schedules import level_series
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.case.stress_keys import BoundaryKeys
from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.stresses import KINDS, Boundary
from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.case.fields import evaluate
from geobayes.case.maps import line_of, rings_of
from geobayes.case.places import Places
from geobayes.errors import blaming
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FieldTable
from geobayes.io.text import find_name
from geobayes.mesh import Domain
from geobayes.mesh.outline import FOLLOWING, MAX_VERTICES, check_rings, edges_along

# A line may be straightened by this share of a cell, or of its distance from wells and sensors.
STRAIGHTENING = 0.005


def find_boundary(case: AquiferCase, name: str | None) -> int:
    """The number of a river, a drain or a fixed head. The only river needs no name."""
    numbers = {b.name or f"boundary[{i}]": i for i, b in enumerate(case.boundary) if b.flux is None}
    rivers = [number for number in numbers.values() if case.boundary[number].river]
    if not name and len(rivers or numbers) == 1:
        return (rivers or [*numbers.values()])[0]
    return numbers[find_name(name or "", numbers, "river")]


def inner_lines(
    case: AquiferCase, rings: list[Array] | None, frame: Frame, spots: Array, cell_size: float
) -> dict[str, Array]:
    """The pieces of the boundaries' lines that follow no edge of the outline, if there is one."""
    lines = {}
    for number, keys in enumerate(case.boundary):
        if keys.along is None or keys.edges is not None:
            continue
        with blaming(f"boundary[{number}]: along"):
            vertices = line_of(keys.along, frame)
            if not 2 <= len(vertices) <= MAX_VERTICES or not np.ptp(vertices, axis=0).any():
                raise InputError(f"needs from 2 to {MAX_VERTICES} distinct vertices. Correct it.")
            line = shapely.LineString(vertices)
            pieces = [line] if rings is None else _within(line, rings)
        room = min(cell_size, line.distance(shapely.multipoints(spots)), line.length)
        for piece, part in enumerate(pieces):
            straighter = part.simplify(np.nan_to_num(STRAIGHTENING * room))
            lines[f"boundary[{number}].{piece}"] = shapely.get_coordinates(straighter)
    return lines


def _within(line: shapely.LineString, rings: list[Array]) -> list[shapely.LineString]:
    starts, ends = np.vstack(rings), np.vstack([np.roll(ring, -1, axis=0) for ring in rings])
    slack, polygon = FOLLOWING * np.ptp(starts, axis=0).max(), shapely.Polygon(rings[0], rings[1:])
    followed = edges_along(rings, shapely.get_coordinates(line))
    if len(followed) == 0:
        if line.intersection(polygon).length == 0:
            raise InputError(
                f"lies outside the domain, and follows no whole edge of the outline to within "
                f"{slack:.3g} m. Snap it to the outline's vertices, or check its coordinates."
            )
        return [line]
    edges = shapely.multilinestrings(np.stack([starts[followed], ends[followed]], axis=1))
    rest = shapely.get_parts(line.difference(edges.buffer(1.5 * slack)))
    return [part for part in rest if part.intersection(polygon.buffer(-slack)).length > slack]


def build_boundaries(
    case: AquiferCase, domain: Domain, at_dofs: Places, elements: HeadElements
) -> list[Boundary]:
    boundaries: list[Boundary] = []
    for number, keys in enumerate(case.boundary):
        key = f"boundary[{number}]"
        kind = next(kind for kind in KINDS if getattr(keys, kind) is not None)
        with blaming(key):
            edges = _edges(case, keys, number, domain, at_dofs.frame)
            for earlier in (each for each in boundaries if each.layer == keys.layer):
                if np.isin(elements.edge_keys(edges), elements.edge_keys(earlier.edges)).any():
                    raise InputError(f"shares an edge with {earlier.name}. Name each edge once.")

        def along(field: Any, key: str, dofs: Indices = elements.dofs_on(edges)) -> Array:  # noqa: B008
            values = np.zeros(elements.size)
            values[dofs] = evaluate(field, key, at_dofs.subset(dofs))
            return values

        bed, level = keys.river or keys.drain, {"river": "stage", "drain": "elevation"}.get(kind)
        value: Any = getattr(bed, level) if level else getattr(keys, kind)
        key, profile, conductance, bottom = f"{key}.{kind}", None, 0.0, None
        if isinstance(value, FieldTable):
            with blaming(key):
                names = [kind, *filter(None, [level])]
                value = level_series(value, names, case.start, at_dofs.frame) or value
        if isinstance(value, list) and case.aquifer.steady:
            raise InputError(f"{key}: a steady case has no schedule. Give one value.")
        if not isinstance(value, float | list):
            value, profile = 1.0, along(value, f"{key}.{level}" if level else key)
        if bed:
            conductance = bed.conductance or getattr(case.prior.conductance, "median", None) or 0.0
            if not conductance:
                raise InputError(f"{key}.conductance is missing. Give it a value, or a prior.")
        if keys.river and keys.river.bottom is not None:
            bottom = along(keys.river.bottom, f"{key}.bottom")
        name = f"{keys.name or f'boundary[{number}]'} ({kind})"
        name += f" {number}" * any(name == earlier.name for earlier in boundaries)
        boundaries.append(
            Boundary(name, edges, kind, value, conductance, profile, bottom, keys.layer)
        )
    return boundaries


def _edges(
    case: AquiferCase, keys: BoundaryKeys, number: int, domain: Domain, frame: Frame
) -> Indices:
    if case.domain.mesh:
        if keys.edges or keys.along or not keys.name:
            raise InputError(
                "name one of the mesh's curves, and no edges: "
                f"{', '.join(domain.edges) or 'it has none'}."
            )
        return domain.edges[find_name(keys.name, domain.edges, f"curve in {case.domain.mesh}")]
    if keys.along is not None and keys.edges is None:
        names = [name for name in domain.edges if name.startswith(f"boundary[{number}].")]
        if case.domain.outline is not None:
            rings, numbers = check_rings(rings_of(case.domain.outline, frame))
            names += map(str, numbers[edges_along(rings, line_of(keys.along, frame))])
        return np.vstack([domain.edges[name] for name in names])
    if case.domain.outline is None:
        raise InputError("an unbounded aquifer has no edges. Give it a line, with along.")
    if keys.along is not None:
        raise InputError("give edges or along, but not both.")
    if not keys.edges or not all(str(edge) in domain.edges for edge in keys.edges):
        last = max(int(name) for name in domain.edges if name.isdecimal())
        raise InputError(
            f"edges must list edges of the outline, from 0 to {last}. Edge i runs from vertex i to "
            "the next."
        )
    return np.vstack([domain.edges[str(edge)] for edge in sorted(set(keys.edges))])
