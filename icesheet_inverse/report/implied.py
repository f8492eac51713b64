"""The bed that the data imply."""

import numpy as np

from geobayes.arrays import Array
from geobayes.inference.approximation_error import ModelPair
from geobayes.report.estimate import Estimate
from icesheet_inverse.model.moving_bed import BED_CHANGE


def implied_bed(estimate: Estimate, models: ModelPair) -> tuple[tuple[Array, Array], Array]:
    """The mean and the sd of the bed's rise at its nodes, in m; and its effect on the data."""
    mean, sd = estimate.regressed(BED_CHANGE)
    layout = models.joint_prior.layout
    parts = layout.whole_parts(models.with_inferred(models.joint_prior.mean, estimate.law.mean))
    (change,) = models.errors(layout.local(layout.join(parts | {BED_CHANGE: mean}))[None])
    return (mean, sd), np.nan_to_num(change[: len(estimate.posterior.data)])
