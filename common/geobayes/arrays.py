"""Array types. A block is a 2-D array with one vector per row."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.integer]
type Mask = NDArray[np.bool_]


def distinct(values: NDArray) -> NDArray:
    """`np.unique`. Asked for counts, it sorts; else it hashes, some ten times as slowly."""
    return np.unique(values, return_counts=True)[0]
