"""Fields that are linear in triangles, at the centres of pixels."""

import numpy as np
from numpy.typing import NDArray

from geobayes.arrays import Array, Indices


class PixelSampler:
    """Args:
    points: A row of (column, row) for each. A pixel's centre lies at 0.5 past whole numbers.
    triangles: Rows of three points.
    shape: The rows and the columns of the pixels.
    touched: Whether a pixel that the triangles only touch gets a value too.
    """

    def __init__(
        self, points: Array, triangles: Indices, shape: tuple[int, int], *, touched: bool
    ) -> None:
        from rasterio.features import rasterize

        self.points, corners = len(points), points[triangles]
        sides = corners[:, 1:] - corners[:, :1]
        in_view = ((corners.max(axis=1) > 0) & (corners.min(axis=1) < shape[::-1])).all(axis=1)
        shown = in_view & (np.linalg.det(sides) != 0)
        self._triangles, self._first = triangles[shown], corners[shown, 0]
        self._inverse = np.linalg.inv(sides[shown])
        self._owner = np.full(shape, -1, np.int32)
        rings = corners[shown][:, [0, 1, 2, 0]]
        # The triangle that holds a pixel's centre has the last word.
        for all_touched in (True, False)[not touched :] if len(rings) else ():
            polygons = ({"type": "Polygon", "coordinates": [ring.tolist()]} for ring in rings)
            numbered = zip(polygons, range(len(rings)), strict=True)
            rasterize(numbered, out=self._owner, all_touched=all_touched)

    def __call__(self, at_points: Array) -> NDArray:
        """The pixels' values, in single precision. Those off the triangles hold NaN."""
        values = at_points[self._triangles]
        gradients = np.einsum("cij,cj->ci", self._inverse, values[:, 1:] - values[:, :1])
        lowest, highest = values.min(axis=1), values.max(axis=1)
        grid = np.full(self._owner.shape, np.nan, np.float32)
        at_once = max(100_000 // grid.shape[1], 1)
        for top in range(0, len(grid), at_once):
            rows, columns = np.nonzero(self._owner[top : top + at_once] >= 0)
            rows = rows + top
            cell = self._owner[rows, columns]
            offsets = np.column_stack([columns, rows]) + 0.5 - self._first[cell]
            linear = values[cell, 0] + (gradients[cell] * offsets).sum(axis=1)
            grid[rows, columns] = linear.clip(lowest[cell], highest[cell])
        return grid
