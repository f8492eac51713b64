"""A mean for beta's prior: the drag that would balance the driving stress at the observed speeds.

Both are averaged over many thicknesses first. Ice does not balance its weight locally, and a mean
that followed each reading would count that reading twice.
"""

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.errors import InputError
from geobayes.fem.matern import matern
from icesheet_inverse import physics
from icesheet_inverse.case.survey import Survey
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.pointwise import Pointwise, compiled_sliding, shearing

RANGE_IN_THICKNESSES = 20  # of the averages
LEAST_SLIDING = 0.1  # as a share of the surface's speed, however soft the ice is said to be
_BETAS = np.linspace(-10, 30, 81)


def guess_beta(
    ice: IceBody,
    survey: Survey,
    used: Mask,
    sliding_law: physics.SlidingLaw,
    pressure: Array,
    flow_law: physics.FlowLaw,
    rheology: tuple[float, float],
) -> Array:
    """At each node of the bed.

    Args:
        ice: The glacier.
        survey: Its readings.
        used: Those that may be looked at.
        sliding_law: As for a Glacier.
        pressure: The effective pressure at each node, in Pa.
        flow_law: As for a Glacier.
        rheology: Its typical ln A, and its n.
    """
    footprint, bed = ice.footprint, ice.bed
    typical = float(ice.thickness[ice.covered].mean())
    longest = bed.measures(bed.cells).max() ** (1 / bed.dimension)
    reach = max(RANGE_IN_THICKNESSES * typical, 3 * longest)
    kernel = matern(bed, "weights", mean=0.0, sd=1.0, range=reach)

    def averaged(places: Array, values: Array, weights: Array) -> Array:
        """Far from all places, that is the mean of them all."""
        at_columns = np.array([weights * values, weights]) @ footprint.interpolation(places)
        sums = np.array([np.bincount(bed.node_of_vertex, row) for row in at_columns])
        total, weight = kernel.covariance(sums) + 1e-3 * sums.mean(axis=1, keepdims=True)
        return (total / weight).clip(values.min(), values.max())

    is_afloat = ice.afloat[ice.covered_cells].all(axis=1)
    cells = ice.covered_cells[~is_afloat | is_afloat.all()]
    centres, areas = footprint.points[cells].mean(axis=1), bed.measures(cells)
    thickness, slopes = ice.thickness[cells].mean(axis=1), footprint.gradients(ice.surface, cells)
    driving = ice.density * physics.GRAVITY * thickness * np.linalg.norm(slopes, axis=1)
    stress, thickness, pressure = (
        averaged(centres, values, areas)
        for values in (driving, thickness, pressure[bed.node_of_vertex[cells]].mean(axis=1))
    )
    places, speeds = survey.speeds(survey.readings.values, used)
    if len(speeds) == 0:
        raise InputError("prior.beta is missing, and no speed is read to choose it by. Add it.")
    logs = np.log(speeds + 1e-3 * speeds.max() + 1e-6)
    speed = np.exp(averaged(places, logs, np.ones(len(logs))))
    stress = stress.clip(100.0)  # Pa; level ice may still be pushed from its ends
    viscosity, drag_over_speed = Pointwise(flow_law, 3), compiled_sliding(sliding_law)
    deforming = 2 * thickness * shearing(lambda e: viscosity(e, *rheology)[0], stress) / stress
    sliding = np.maximum(speed - deforming, LEAST_SLIDING * speed)

    drags = sliding[:, None] * drag_over_speed(sliding[:, None], _BETAS, pressure[:, None])[0]
    wanted = np.minimum(stress, 0.8 * drags[:, -1])  # a law may have a limit
    logs = np.log(np.column_stack([wanted, drags]).clip(1e-300))
    return np.array([np.interp(row[0], row[1:], _BETAS) for row in logs])
