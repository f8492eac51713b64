"""Random numbers keyed by seed, purpose, member and position, and never by rank."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from geobayes.arrays import Array


@dataclass(frozen=True)
class Stream:
    """An endless table of random numbers, with a row for each member."""

    seed: int
    purpose: tuple[str, ...] = ()

    def child(self, purpose: str) -> Stream:
        """An independent stream."""
        return Stream(self.seed, (*self.purpose, purpose))

    def uniform(self, members: Sequence[int], positions: slice) -> Array:
        """Numbers in (0, 1): a row for each member, a column for each position."""
        name = hashlib.sha256(repr((int(self.seed), self.purpose)).encode()).digest()
        numbers = np.empty((len(members), positions.stop - positions.start))
        for row, member in zip(numbers, members, strict=True):
            bits = np.random.PCG64([int.from_bytes(name), int(member)]).advance(positions.start)
            # One word a number, so that a rank can jump straight to its own positions.
            row[:] = ((bits.random_raw(len(row)) >> 12) + 0.5) / 2.0**52
        return numbers

    def normal(self, members: Sequence[int], positions: slice) -> Array:
        return ndtri(self.uniform(members, positions))
