"""The mean of a head over discs and rings."""

import numpy as np
from scipy import sparse

from aquifer_inverse.model.elements import HeadElements
from aquifer_inverse.model.radial import RadialElements
from geobayes.arrays import Array, Mask

_ANGLES, _RINGS = 16, 4


def disc_means(
    elements: HeadElements | RadialElements, centres: Array, radii: Array, is_ring: Mask
) -> sparse.csr_array:
    """A row of weights on the dofs for each. A radius of 0 gives a point."""
    # Rings of equal area, at Gauss points.
    nodes, shares = np.polynomial.legendre.leggauss(_RINGS)
    (wide,) = np.nonzero(radii)
    rings = radii[wide, None] * np.where(is_ring[wide, None], 1.0, np.sqrt((nodes + 1) / 2))
    turns = np.exp(
        2j * np.pi * (np.arange(_ANGLES) + np.arange(_RINGS)[:, None] / _RINGS) / _ANGLES
    )
    offsets = rings[:, :, None] * turns
    around = centres[wide, None, None] + np.stack([offsets.real, offsets.imag], axis=-1)
    rows, outside = elements.at_points(np.vstack([centres, around.reshape(-1, 2)]))
    # A disc that crosses the edge is read over its part within the domain.
    owner = np.concatenate([np.arange(len(centres)), wide.repeat(_RINGS * _ANGLES)])
    share = np.concatenate(
        [np.where(radii, 1e-300, 1.0), np.tile(shares.repeat(_ANGLES), len(wide))]
    )
    share[len(centres) :] *= ~outside[len(centres) :]
    entries = share / np.bincount(owner, share)[owner], (owner, np.arange(len(owner)))
    return sparse.csr_array(entries, (len(centres), len(owner))) @ rows
