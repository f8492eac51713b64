"""The rheology and the bed that the data imply, at each column of the ice."""

import numpy as np
from scipy import sparse

from geobayes.arrays import Array
from geobayes.inference.approximation_error import ModelPair
from geobayes.report.estimate import Estimate
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.moving_bed import BED_CHANGE


def implied_bed(estimate: Estimate, models: ModelPair) -> tuple[tuple[Array, Array], Array]:
    """The mean and the sd of the bed's rise at its nodes, in m; and its effect on the data."""
    mean, sd = estimate.regressed(BED_CHANGE)
    layout = models.joint_prior.layout
    parts = layout.whole_parts(models.with_inferred(models.joint_prior.mean, estimate.law.mean))
    (change,) = models.errors(layout.local(layout.join(parts | {BED_CHANGE: mean}))[None])
    return (mean, sd), np.nan_to_num(change[: len(estimate.posterior.data)])


def depth_means(ice: IceBody, size: int) -> sparse.csr_array:
    """From a field at the body's nodes, or one value, to its mean through each covered column."""
    weights = np.ones(ice.layers + 1) / ice.layers
    weights[[0, -1]] /= 2
    (columns,) = np.nonzero(ice.covered)
    nodes = ice.body.node_of_vertex[ice.vertex_at[columns]] % size
    entries = np.tile(weights, len(columns)), (columns.repeat(len(weights)), nodes.ravel())
    return sparse.csr_array(entries, (len(ice.base), size))
