"""From a case file's [ice] and [sliding] to its laws and their fields, and whether they hold."""

import functools

import numpy as np
from scipy.sparse import csgraph

from geobayes import InputError
from geobayes.arrays import Array
from geobayes.case.fields import evaluate
from geobayes.case.places import Places
from geobayes.mesh.domain import adjacency
from icesheet_inverse import physics
from icesheet_inverse.case.schema import Ice, Sliding
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import Speed, Velocity

# Strain rates at 100 kPa, in 1/a. Real ice lies between 1e-4 and 1, and a rate factor
# given per second falls below the lower limit.
PLAUSIBLE_STRAIN_RATES = (1e-7, 1e5)
COLDEST = -100.0  # degrees Celsius
LEAST_PEAK_PRESSURE = 1000.0  # Pa; a field that stays under this was given in kPa or MPa
MAX_SPEED = 1e5  # m/a; twice that of the fastest surge


def rate_factor_of(keys: Ice, places: Places) -> Array:
    """In Pa^-n / a."""
    if keys.temperature is not None:
        celsius = evaluate(keys.temperature, "ice.temperature", places, low=COLDEST, high=0.0)
        return physics.rate_factor_at(celsius)
    assert keys.rate_factor is not None
    values = evaluate(keys.rate_factor, "ice.rate_factor", places, positive=True)
    strain_rate = float(np.median(values)) * physics.PIVOT_STRESS**keys.glen_n
    if not PLAUSIBLE_STRAIN_RATES[0] <= strain_rate <= PLAUSIBLE_STRAIN_RATES[1]:
        raise InputError(
            f"ice.rate_factor: gives a strain rate of {strain_rate:.2g} a year at 100 kPa, far "
            f"from that of ice. Its unit is Pa^-{keys.glen_n:g} per year, not per second."
        )
    return values


def sliding_law_of(keys: Sliding) -> physics.SlidingLaw:
    power = {"m": keys.m, "reference_speed": keys.reference_speed}
    laws: dict[str, physics.SlidingLaw] = {
        "weertman": functools.partial(physics.weertman_sliding, **power),
        "budd": functools.partial(physics.budd_sliding, **power),
        "coulomb": functools.partial(physics.coulomb_sliding, limit=keys.friction_limit, **power),
    }
    return laws.get(keys.law, physics.linear_sliding)


def effective_pressure_of(keys: Sliding, places: Places, ice: IceBody) -> Array | None:
    """In Pa, if the case gives it. Only grounded ice needs a value."""
    if keys.effective_pressure is None:
        return None
    key, grounded = "sliding.effective_pressure", ice.covered & ~ice.afloat
    needed = np.flatnonzero(grounded[ice.footprint.node_columns])
    values = np.zeros(ice.bed.size)
    if len(needed):
        values[needed] = evaluate(keys.effective_pressure, key, places.subset(needed), low=0.0)
        if values.max() < LEAST_PEAK_PRESSURE:
            raise InputError(
                f"{key}: is at most {values.max():g} Pa, which could hold no ice. Give it in Pa, "
                'or with its unit, as "1 MPa".'
            )
    return values


def require_held(speeds: Array) -> None:
    """Under a law with a limit, ice that nothing holds is stopped only by round-off."""
    if (fastest := float(np.nanmax(np.abs(speeds)))) > MAX_SPEED:
        raise InputError(
            f"sliding: the bed cannot hold the ice, which would move at {fastest:.2g} m/a. Raise "
            "effective_pressure, or Coulomb's friction_limit; or hold the ice at an edge."
        )


def require_grip(
    keys: Sliding, ice: IceBody, drag_coefficient: Array | None, effective_pressure: Array | None
) -> None:
    """Refuses ice that nothing could hold. With no `drag_coefficient`, grounded ice has drag."""
    _refuse_icebergs(ice)
    if _is_held_without_drag(ice):
        return
    grip = (ice.covered & ~ice.afloat)[ice.footprint.node_columns]
    if drag_coefficient is not None:
        grip &= drag_coefficient > 0
    if not grip.any():
        raise InputError(
            "sliding: nothing holds the ice back, as it has no drag anywhere. Give it some, or "
            'give its edge a velocity or "divide".'
        )
    if keys.law == "coulomb" and all(end in (None, "overburden") for end in ice.ends.values()):
        _require_coulomb_grip(keys, ice, effective_pressure)


def _refuse_icebergs(ice: IceBody) -> None:
    """Of ice in several pieces, each must be grounded somewhere or be held at an edge."""
    footprint = ice.footprint
    if footprint.dimension == 1 or not ice.afloat.any():
        return
    piece = csgraph.connected_components(adjacency(ice.covered_cells, len(ice.base)))[1]
    is_held = ice.covered & ~ice.afloat
    for name, end in ice.ends.items():
        is_held[footprint.side(name)] |= isinstance(end, Velocity) or end in ("wall", "divide")
    is_adrift = ice.covered & ~np.isin(piece, piece[is_held])
    if is_adrift.any() and is_held.any():
        x, y = footprint.points[is_adrift.argmax()]
        raise InputError(
            f"geometry: the ice at x = {x:.8g}, y = {y:.8g} floats, and nothing holds it. Leave it "
            "out of the outline."
        )


def _is_held_without_drag(ice: IceBody) -> bool:
    """Whether its sides, or bumps in its bed, resist a push in every direction."""
    if ice.width is not None:
        return True
    if any(end == "wall" or isinstance(end, Speed | Velocity) for end in ice.ends.values()):
        return True
    bumpy = np.ptp(ice.slopes(ice.base)[ice.covered], axis=0) >= 1e-4
    held = ice.footprint.onto_normals(ice.divides).sum(axis=0) + np.diag(bumpy & ~ice.afloat.all())
    return bool(np.linalg.eigvalsh(held).min() > 1e-9)


def _require_coulomb_grip(keys: Sliding, ice: IceBody, effective_pressure: Array | None) -> None:
    """For ice that only drag holds back: the limit must exceed the driving stress."""
    pressure = (
        ice.effective_pressure
        if effective_pressure is None
        else effective_pressure[ice.bed.node_of_vertex]
    )
    cells, sizes = ice.covered_cells, ice.bed.measures(ice.covered_cells)
    limit = keys.friction_limit * np.average(
        (pressure * ~ice.afloat)[cells].mean(axis=1), weights=sizes
    )
    slopes = ice.footprint.gradients(ice.surface, cells)
    weights = (
        ice.density * physics.GRAVITY * ice.thickness[cells].mean(axis=1) * sizes / sizes.sum()
    )
    if (driving := float(np.linalg.norm(weights @ slopes))) >= limit:
        raise InputError(
            f"sliding: Coulomb friction holds at most {limit / 1000:.3g} kPa, but the slope drives "
            f"the ice with {driving / 1000:.3g} kPa. Raise friction_limit or effective_pressure, "
            "or give the ice an edge that holds it."
        )
