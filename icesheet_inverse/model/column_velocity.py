"""The velocity anywhere in the ice, from the state of depth-integrated flow.

No ice crosses the base, and div u = 0. With the profile f of the shear, and F its integral from the
base up to the depth zeta, the vertical velocity is therefore

    w = u_b . grad(s - H) - (1 - zeta) H div u_b
        + u_s . (f grad(s) - (zeta f + F) grad(H)) - F H div u_s

Gradients are means around each column, since those within single cells would make w jump.
"""

from __future__ import annotations

from dataclasses import dataclass

import dolfinx
import numpy as np
from scipy import sparse

from geobayes import InputError
from geobayes.arrays import Array, Indices
from geobayes.fem import observe_points
from geobayes.fem.dofs import components
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.physics import shear_profile

_ROUND_OFF = 1e-3  # m; how far a point may lie above the surface or below the base


@dataclass(frozen=True)
class VelocityTerms:
    """velocities = `sums` @ (`factors` * (`of_state` @ dofs)), summed over the ranks.

    Attributes:
        by_surface: The derivative of the factors by each column's surface. They are linear in it.
        by_thickness: Likewise, by its thickness.
    """

    sums: sparse.csr_array
    factors: Array
    of_state: sparse.csr_array
    by_surface: sparse.csr_array
    by_thickness: sparse.csr_array

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.sums @ _scaled(self.factors, self.of_state))

    @classmethod
    def of(
        cls, ice: IceBody, space: dolfinx.fem.FunctionSpace, n: float, points: Array, axes: Indices
    ) -> VelocityTerms:
        """For the component along each point's axis, and the profile of the exponent `n`."""
        count = ice.footprint.dimension
        places, place = np.unique(points[:, :-1], axis=0, return_inverse=True)
        at_points = [matrix[place] for matrix in _components(space, places)]
        to_points = ice.footprint.interpolation(places)[place]
        zeta = _depth(points, to_points @ ice.surface, to_points @ ice.thickness)
        f = shear_profile(zeta, n)
        horizontal = sum(
            _scaled(axes == axis, at_points[axis] + _scaled(f, at_points[count + axis]))
            for axis in range(count)
        )

        (rising,) = np.nonzero(axes == count)
        to_points, zeta, f = to_points[rising], zeta[rising], f[rising]
        below = 1 - zeta - shear_profile(zeta, n + 1) / (n + 2)  # F
        gradients = [to_points @ matrix for matrix in ice.slope_matrices]
        (covered,) = np.nonzero(ice.covered)
        spread = selection(covered, len(ice.base)).T
        at_columns = [spread @ m for m in _components(space, ice.footprint.points[covered])]
        nothing = sparse.csr_array((len(points), len(ice.base)))
        # Each term has a matrix on the state, and its factor's on the surface and the thickness.
        terms = [(horizontal, nothing, nothing)]
        ones = np.ones(len(rising))
        for first, share, integral in ((0, ones, 1 - zeta), (count, f, below)):
            divergence = 0
            for axis, gradient in enumerate(gradients):
                by_thickness = _scaled(-zeta * share - integral, gradient)
                terms.append(
                    (at_points[first + axis][rising], _scaled(share, gradient), by_thickness)
                )
                divergence += gradient @ at_columns[first + axis]
            terms.append((divergence, nothing[rising], _scaled(-integral, to_points)))

        of_state, by_surface, by_thickness = (
            sparse.vstack(matrices, "csr") for matrices in zip(*terms, strict=True)
        )
        factors = by_surface @ ice.surface + by_thickness @ ice.thickness
        factors[: len(points)] = 1.0
        rows = np.concatenate([np.arange(len(points)), np.tile(rising, len(terms) - 1)])
        sums = sparse.csr_array(selection(rows, len(points)).T)
        return cls(sums, factors, of_state, by_surface, by_thickness)


def _components(space: dolfinx.fem.FunctionSpace, places: Array) -> list[sparse.csr_array]:
    """The matrix that reads each at these places. They share an element, so one search serves."""
    first, scalars, matrices = observe_points(space, places), components(space), []
    for scalar in scalars:
        dofs = np.zeros(first.shape[1], int)
        dofs[scalars[0].dofmap.list] = scalar.dofmap.list
        matrices.append(
            sparse.csr_array((first.data, dofs[first.indices], first.indptr), first.shape)
        )
    return matrices


def _depth(points: Array, surface: Array, thickness: Array) -> Array:
    """zeta: 0 at the surface, and 1 at the base."""
    depth = surface - points[:, -1]
    if (outside := np.abs(depth - depth.clip(0, thickness)) > _ROUND_OFF).any():
        raise InputError(
            f"The point at {points[outside.argmax()].tolist()} is outside the ice. Move it inside, "
            "or leave it out."
        )
    # Rounding keeps the matrices of points on the surface or the base free of needless entries.
    return (depth / np.maximum(thickness, 1e-300)).clip(0, 1).round(12)


def _scaled(factors: Array, matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row, times its factor."""
    return sparse.diags_array(factors.astype(float), format="csr") @ matrix
