"""The grounding line as a gate, and how far the flux across it depends on where ice floats."""

import numpy as np

from geobayes.arrays import Array
from geobayes.mesh.domain import SIDES
from geobayes.model_error.points import rms
from icesheet_inverse.case.observed_flow import Scattered
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.flotation import DOUBTFUL_MARGIN, FLOTATION_MARGIN
from icesheet_inverse.model.quadrature import along_path


def contour(ice: IceBody, heights: Array) -> Array:
    """Where these values at the columns pass zero, as a path with the positive side on its left.

    It has a piece in each cell that it crosses, and a row of NaN after each.
    """
    cells, points = ice.covered_cells, ice.footprint.points
    cells = cells[np.ptp(1 * (heights[cells] > 0), axis=1) > 0]
    sides = cells[:, SIDES]
    start, end = sides[np.diff(heights[sides] > 0)[..., 0]].reshape(-1, 2, 2).transpose(2, 0, 1)
    share = heights[start] / (heights[start] - heights[end])
    pieces = points[start] + share[..., None] * (points[end] - points[start])
    lefts = (pieces[:, 1] - pieces[:, 0]) @ [[0, 1], [-1, 0]]
    is_reversed = (lefts * ice.footprint.gradients(heights, cells)).sum(axis=1) < 0
    pieces[is_reversed] = pieces[is_reversed, ::-1]
    return np.pad(pieces, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan).reshape(-1, 2)


def flux_doubt(ice: IceBody, observed: Scattered) -> float:
    """Its flux's sd in m^3/a, from the observed flow across the furthest lines that it may be."""
    if ice.surveyed_heights is None:
        return 0.0

    def flux(heights: Array) -> float:
        places, steps = along_path(ice, contour(ice, heights))
        thickness = ice.footprint.interpolation(places) @ ice.thickness
        velocity = np.nan_to_num(observed.at(places, np.inf))
        return float(thickness @ (velocity * (steps @ [[0, -1], [1, 0]])).sum(axis=1))

    others = [flux(ice.surveyed_heights - margin) for margin in (FLOTATION_MARGIN, DOUBTFUL_MARGIN)]
    return rms(np.array([each for each in others if each]) - flux(ice.grounding))
