"""Lines that stand for a uniform, unbounded aquifer, where a well's effect depends on distance.

Each well has a line from its wall outward, on which the weak form is weighted by 2 pi r. The
wells' effects add up. Every line also holds the head without wells, so with several wells one more
line, which has none, takes that away again.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import basix
import numpy as np
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.nodes import NodeMesh

# Of the logarithm of the radius, from one vertex to the next: out to so many times the distance of
# the furthest sensor, and beyond that.
GROWTH, FAR_GROWTH, FAR = 0.3, 0.5, 3.0


@dataclass(frozen=True)
class RadialElements:
    """Quadratic elements. A line's dofs are numbered outward.

    Attributes:
        centres: A row of x and y for each line, in m.
        radii: Of each line's vertices, in m.
        signs: The weight of each line in a head.
    """

    centres: Array
    radii: list[Array]
    signs: Array

    degree = 2

    @classmethod
    def of(cls, wells: Array, reach: float, fineness: float) -> RadialElements:
        """The lines end at `reach`, in m.

        `wells` has rows of x, y, the radius of the wall, and the distance of the furthest sensor.
        """

        def spaced(first: float, last: float, growth: float) -> Array:
            count = np.ceil(np.log(last / first) / growth)
            return np.geomspace(first, last, int(np.ceil(count * fineness)) + 1)

        radii = []
        for wall, furthest in wells[:, 2:]:
            far = min(FAR * max(furthest, 10 * wall), reach / 2)
            radii.append(np.append(spaced(wall, far, GROWTH), spaced(far, reach, FAR_GROWTH)[1:]))
        centres, signs = wells[:, :2], np.ones(len(wells))
        if len(wells) != 1:
            radii.append(spaced(1e-3 * reach, reach, FAR_GROWTH))
            centres, signs = np.vstack([centres, [0, 0]]), np.append(signs, 1 - len(wells))
        return cls(centres, radii, signs)

    @cached_property
    def mesh(self) -> NodeMesh:
        ends = np.cumsum([len(line) for line in self.radii])
        firsts = np.delete(np.arange(ends[-1]), ends - 1)
        return NodeMesh.plain(np.concatenate(self.radii)[:, None], firsts[:, None] + [0, 1])

    @cached_property
    def starts(self) -> Indices:
        """The first dof of each line, which is at its well's wall; and then the number of dofs."""
        return np.cumsum([0, *(2 * len(line) - 1 for line in self.radii)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def points(self) -> Array:
        """Of each dof, with its line drawn along x."""
        return np.vstack(
            [
                centre + np.outer(np.convolve(line.repeat(2), [0.5, 0.5], "valid"), [1, 0])
                for centre, line in zip(self.centres, self.radii, strict=True)
            ]
        )

    def at_points(self, points: Array) -> tuple[sparse.csr_array, Mask]:
        """As `HeadElements.at_points`. No point is outside."""
        element = basix.create_element(basix.ElementFamily.P, basix.CellType.interval, 2)
        weights, dofs = [], []
        for centre, line, sign, start in zip(
            self.centres, self.radii, self.signs, self.starts, strict=False
        ):
            radius = np.linalg.norm(points - centre, axis=1).clip(line[0], line[-1])
            cell = np.searchsorted(line, radius).clip(1) - 1
            reference = (radius - line[cell]) / np.diff(line)[cell]
            weights.append(sign * element.tabulate(0, reference[:, None])[0, :, :, 0])
            dofs.append(start + 2 * cell[:, None] + [0, 2, 1])
        starts = 3 * len(self.radii) * np.arange(len(points) + 1)
        entries = np.hstack(weights).ravel(), np.hstack(dofs).ravel(), starts
        return sparse.csr_array(entries, (len(points), self.size)), np.zeros(len(points), bool)
