"""Each sheet's top and bottom, for the laws of a true water table."""

import dolfinx
import numpy as np
from scipy.spatial import KDTree
from ufl.core.expr import Expr

from aquifer_inverse import physics
from aquifer_inverse.model.coefficients import Coefficients
from geobayes.arrays import Mask

FAR = 1e5  # m; an elevation that no head reaches
# The shares of its thickness that a dry layer keeps. Near its wells it is enough for the run to go
# on after one has run dry, so that the report can say when that was.
LEAST, LEAST_AT_WELLS = 1e-3, 0.05
NEAR_A_WELL = 20  # thicknesses
MAX_ROUNDING, ROUNDING = 0.05, 0.01  # in m, and as a share of the thickness: see `physics.ramp`


def saturated_thickness(head: Expr, given: Coefficients) -> Expr:
    """Of each sheet. Where the thickness at rest is uncertain, so is the bottom."""
    strata, thickness = given.site.strata, given.expression("thickness")
    is_split = len(given.stack.sheets) > len(strata.names)
    if is_split:
        upper = given.in_cells(given.by_piece(lambda piece: piece.above))
        lower = given.in_cells(given.by_piece(lambda piece: piece.above + piece.share))
        thickness /= lower - upper
    is_confined = (given.layers > 0) & (not strata.has_elevations)
    surface = np.where(is_confined, -FAR, given.by_layer(strata.surface))
    top = given.in_cells(np.where(is_confined, -FAR, np.minimum(given.by_layer(strata.top), FAR)))
    least = np.where(_is_near_a_well(given), LEAST_AT_WELLS, LEAST)
    least *= given.by_layer(strata.rough_thickness())
    bottom = given.in_cells(surface) - thickness
    whole = physics.saturated_thickness(head, top, bottom, given.in_cells(least), _rounding(given))
    return physics.sublayer_thickness(whole, thickness, upper, lower) if is_split else whole


def level(head: Expr, given: Coefficients, known: list[set[str]]) -> Expr | None:
    """The water table in each layer; or None, if it is the head in all that have a specific yield.

    It goes on below the lowest layer, and above one that has no specific storage.
    """
    strata = given.site.strata
    tops = [
        t if "specific_storage" in has else np.inf for t, has in zip(strata.top, known, strict=True)
    ]
    drained = [layer for layer, has in enumerate(known) if "specific_yield" in has]
    is_held = any(np.isfinite(tops[n]).any() or n < len(known) - 1 for n in drained)
    if not (strata.has_elevations and is_held):
        return None
    # A water table that rests at the top must have its whole yield, so there the corner lies above.
    rounding, is_open = _rounding(given), 1 - given.by_layer(strata.is_confined.astype(float))
    top = given.in_cells(np.minimum(given.by_layer(tops) + is_open * rounding.value, FAR))
    bottom = given.in_cells(given.by_layer([*strata.bottom[:-1], -FAR]))
    return physics.water_table(head, top, bottom, rounding)


def _is_near_a_well(given: Coefficients) -> Mask:
    site = given.site
    # A bottom that follows the water table at rest has no slopes to dry on.
    is_near = np.full(len(given.cells), bool(site.radial) or not site.strata.has_elevations)
    mesh, thickness = site.elements.mesh, given.by_layer(site.strata.rough_thickness())
    for layer in range(len(site.layer_names)):
        is_open = (site.well_openings[:, 0] < layer + 1) & (site.well_openings[:, 1] > layer)
        wells = [[well.x, well.y] for well, own in zip(site.wells, is_open, strict=True) if own]
        if wells:
            distance = KDTree(wells).query(mesh.points[mesh.cells[given.cells]])[0].min(axis=1)
            is_near |= (given.layers == layer) & (distance < NEAR_A_WELL * thickness)
    return is_near


def _rounding(given: Coefficients) -> dolfinx.fem.Constant:
    thinnest = np.median(given.site.strata.rough_thickness(), axis=1).min()
    return dolfinx.fem.Constant(given.spaces.mesh, float(min(MAX_ROUNDING, ROUNDING * thinnest)))
