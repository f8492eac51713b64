"""The lengths over which heads fall off, from wells and boundaries. The mesh follows them."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy.spatial import KDTree

from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import Boundary, changes
from geobayes.arrays import Array
from geobayes.case.fields import evaluate
from geobayes.case.places import Places
from geobayes.mesh import Domain
from geobayes.mesh.domain import longest_sides
from geobayes.mesh.refinement import bisect

PRIOR_FACTOR = 5.0  # by which T / S or T c may differ from the priors' centre
# A reading this many lengths from a boundary has under 2 % of its signal, and at twice that none.
REACH = 4.0
MAX_SHRINKING = 256  # of the sides of the cells at a boundary
GUESSED_THICKNESS = 30.0  # m
_GROWTH = 0.5  # of a cell's side, for each metre from where small cells are needed


def follow_boundaries(
    case: AquiferCase,
    domain: Domain,
    boundaries: Sequence[Boundary],
    sensors: Sensors,
    cells: Places,
    share: float,
    most: int,
) -> tuple[Domain, bool]:
    """The refined domain, and whether the limit of `most` vertices cut that short.

    Between a boundary and each sensor that feels it, cells are `share` times the diffusion length
    sqrt(T t / S) or the leakage length sqrt(T c). `cells` are the centres of the domain's cells.
    """
    needs = np.vstack(
        [_needs(case, domain, b, number, sensors, cells) for number, b in enumerate(boundaries)]
    )
    # One search for each octave of lengths finds the need that binds, which may not be the nearest.
    octaves = np.floor(np.log2(needs[:, 2]))
    groups = [(KDTree(needs[octaves == k, :2]), needs[octaves == k, 2]) for k in np.unique(octaves)]
    while groups:
        corners = domain.mesh.points[domain.mesh.cells]
        longest = longest_sides(corners)
        marked = np.zeros(len(corners), bool)
        for tree, lengths in groups:
            distance, nearest = tree.query(corners.mean(axis=1))
            beyond = np.maximum(distance - 2 * lengths[nearest], 0)
            marked |= longest > 1.5 * share * (lengths[nearest] + _GROWTH * beyond)
        if not marked.any():
            break
        if (finer := bisect(domain, 1 + marked.astype(int))).mesh.size > most:
            return domain, True
        domain = finer
    return domain, False


def _needs(
    case: AquiferCase,
    domain: Domain,
    boundary: Boundary,
    number: int,
    sensors: Sensors,
    cells: Places,
) -> Array:
    """Rows of x, y and the length to be resolved there, in m."""
    lags = _lags(case, boundary, sensors)
    is_head, is_flow = sensors.river < 0, sensors.river == number
    spots, which = np.unique(sensors.places[is_head], axis=0, return_inverse=True)
    first, last = np.full(len(spots), np.inf), np.zeros(len(spots))
    np.minimum.at(first, which, lags[is_head])
    np.maximum.at(last, which, sensors.time[is_head])
    ends = domain.mesh.points[boundary.edges]
    sides = shapely.linestrings(ends)
    if is_flow.any():  # a river's flow is read along all of it
        bank = np.linspace(ends[:, 0], ends[:, 1], 9).reshape(-1, 2)
        spots = np.vstack([spots, bank])
        first = np.append(first, np.full(len(bank), lags[is_flow].min()))
        last = np.append(last, np.full(len(bank), np.inf))
    if len(spots) == 0 or len(sides) == 0:
        return np.empty((0, 3))
    points = shapely.points(spots)
    side = sides[shapely.STRtree(sides).nearest(points)]
    feet = shapely.get_coordinates(shapely.shortest_line(side, points))[::2]
    distance = np.linalg.norm(spots - feet, axis=1)

    path = np.stack([feet, (feet + spots) / 2, spots])
    assert cells.on_map is not None
    on_path = cells.subset(KDTree(cells.on_map).query(path.reshape(-1, 2))[1])
    diffusivity, leakage = (v.reshape(3, -1) for v in _properties(case, on_path))
    is_known = all(spread is None for scope in case.scopes for _, spread in scope.prior)
    doubt = 1.0 if is_known else PRIOR_FACTOR
    # These are the squares of the shortest length that a sensor sees, and of the longest.
    shortest = diffusivity.min(axis=0) * first
    if boundary.kind != "flux":
        shortest = np.minimum(shortest, leakage.min(axis=0))
    longest = leakage.max(axis=0)
    if not case.given("leakage_resistance"):
        longest = diffusivity.max(axis=0) * last.clip(1e-30)
    floor = np.maximum(distance / REACH, shapely.length(side) / MAX_SHRINKING)
    length = np.maximum(np.sqrt(shortest / doubt), floor)
    is_felt = np.isfinite(length) & (distance < 2 * REACH * np.sqrt(longest * doubt))
    return np.column_stack([path[:, is_felt].reshape(-1, 2), np.tile(length[is_felt], 3)])


def _lags(case: AquiferCase, boundary: Boundary, sensors: Sensors) -> Array:
    """The time from the boundary's last change to each reading, in d. Endless if there is none."""
    times, steps = changes(boundary.value)
    moments = times[1:][steps[1:] != 0]
    # A given initial head that is out of balance with the boundary acts as a change at time 0.
    if initial := case.given("initial_head"):
        balanced = 0.0 if boundary.kind == "flux" else initial[1]
        if boundary.profile is not None or steps[0] != balanced:
            moments = np.append(0.0, moments)
    moments = np.append(-np.inf, [] if case.aquifer.steady else moments)
    return sensors.time - moments[np.searchsorted(moments, sensors.time) - 1]


def reach(case: AquiferCase, places: Places, duration: float) -> float:
    """How far a disturbance can spread from these places, with properties at their extremes."""

    def extreme(quantity: str, layer: int, sign: int) -> float | None:
        scopes = case.scopes_of(layer)
        fields = [
            given for s in scopes for given in (s.given(quantity), s.centre(quantity)) if given
        ]
        if not fields:
            return None
        logs = [np.log(evaluate(field, key, places, positive=True)) for key, field in fields]
        sds = [s.sd if isinstance(s.sd, float) else 1.0 for s in case.spreads(quantity)]
        return float(np.exp(sign * (np.max(sign * np.array(logs)) + 3 * min(sum(sds), 5.0))))

    transmissivity = diffusivity = resistance = 0.0
    for layer in range(len(case.layer) or 1):
        thickness = extreme("thickness", layer, 1) or rough_thickness(case, layer, places).max()
        own = (extreme("conductivity", layer, 1) or 1.0) * thickness
        elastic, drained = (extreme(f"specific_{n}", layer, -1) for n in ("storage", "yield"))
        is_confined = elastic and (case.layer or case.given("top") or not drained)
        storage = elastic * thickness if elastic and is_confined else drained or thickness
        transmissivity, diffusivity = transmissivity + own, max(diffusivity, own / storage)
        resistance += extreme("resistance", layer, 1) or 0.0
    leakages = [extreme("leakage_resistance", n, 1) or np.inf for n in range(len(case.layer) or 1)]
    by_leakage = 15 * np.sqrt(transmissivity * (resistance + min(leakages)))
    by_time = np.inf if case.aquifer.steady else 8 * np.sqrt(diffusivity * duration)
    return float(min(by_leakage, by_time))


def rough_thickness(case: AquiferCase, layer: int, places: Places) -> Array:
    """Saturated, in m. It is a guess where a bottom has neither a top nor a head."""
    if given := case.given("thickness", layer):
        return evaluate(given[1], given[0], places, positive=True)
    above = case.given("bottom", layer - 1) if layer else None
    bottom, *tops = (
        evaluate(given[1], given[0], places)
        for given in (*(case.given(n, layer) for n in ("bottom", "top", "initial_head")), above)
        if given
    )
    return np.maximum(np.min(tops or [bottom + GUESSED_THICKNESS], axis=0) - bottom, 1.0)


def _properties(case: AquiferCase, places: Places) -> tuple[Array, Array]:
    """The first layer's T / S in m2/d, and T c in m2. Either is endless if it has no such term."""

    def value(name: str) -> Array | None:
        given = case.given(name, 0)
        return None if given is None else evaluate(given[1], given[0], places, positive=True)

    conductivity, thickness = value("conductivity"), rough_thickness(case, 0, places)
    assert conductivity is not None
    transmissivity = conductivity * thickness
    diffusivity = leakage = np.full(len(thickness), np.inf)
    if (storage := value("specific_yield")) is not None:
        diffusivity = transmissivity / storage
    elif (storage := value("specific_storage")) is not None:
        diffusivity = conductivity / storage
    if (resistance := value("leakage_resistance")) is not None:
        leakage = transmissivity * resistance
    return diffusivity, leakage
