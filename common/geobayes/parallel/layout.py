"""How a vector with named parts is cut over the ranks of a group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from mpi4py import MPI

from geobayes.arrays import Array, Indices


def slice_bounds(size: int, ranks: int) -> Indices:
    """Rank r holds entries bounds[r] to bounds[r + 1]. A slice may be empty."""
    return size * np.arange(ranks + 1) // ranks


def own_slice(size: int, comm: MPI.Intracomm) -> slice:
    bounds = slice_bounds(size, comm.size)
    return slice(int(bounds[comm.rank]), int(bounds[comm.rank + 1]))


def sum_over(comm: MPI.Intracomm, values: Array) -> Array:
    """The elementwise sum of every rank's array."""
    if comm.size == 1:
        return values
    total = np.array(values, dtype=float, order="C")
    comm.Allreduce(MPI.IN_PLACE, total)
    return total


@dataclass(frozen=True)
class Part:
    """A field or a single value. Its entries keep one order, whatever the mesh partition."""

    name: str
    size: int
    coordinates: Array | None = field(default=None, compare=False, repr=False)


class Layout:
    """A rank's share of a vector: its slice of each part, one after another."""

    def __init__(self, parts: Iterable[Part], comm: MPI.Intracomm = MPI.COMM_SELF) -> None:
        self.parts = tuple(parts)
        self.comm = comm
        self.size = sum(part.size for part in self.parts)
        self.columns: dict[str, slice] = {}
        self.local_size = 0
        for part in self.parts:
            if part.name in self.columns:
                raise ValueError(f"Two parts are named {part.name!r}; give each its own name.")
            own = own_slice(part.size, comm)
            start, self.local_size = self.local_size, self.local_size + own.stop - own.start
            self.columns[part.name] = slice(start, self.local_size)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{part.name}[{part.size}]" for part in self.parts)
        return f"({sizes}) on {self.comm.size} rank(s)"

    def matches(self, other: Layout) -> bool:
        return self.parts == other.parts and self.comm.size == other.comm.size

    def inner(self, left: Array, right: Array) -> Array:
        """Inner products of each row of `left` with each row of `right`, on every rank."""
        return sum_over(self.comm, left @ right.T)

    def dot(self, left: Array, right: Array) -> float:
        return float(self.inner(left, right))

    def largest(self, values: Array) -> float:
        """The largest magnitude over all ranks."""
        return self.comm.allreduce(float(np.abs(values).max(initial=0.0)), op=MPI.MAX)

    def split(self, block: Array) -> dict[str, Array]:
        """Views of this rank's slice of each part."""
        return {name: block[..., columns] for name, columns in self.columns.items()}

    def join(self, slices: Mapping[str, Array]) -> Array:
        return np.concatenate([slices[part.name] for part in self.parts], axis=-1)

    def local(self, whole: Array) -> Array:
        """This rank's share of whole vectors."""
        if whole.shape[-1] != self.size:
            raise ValueError(f"Expected {self.size} values for {self}, got {whole.shape[-1]}.")
        share, start = {}, 0
        for part in self.parts:
            values = whole[..., start : start + part.size]
            share[part.name] = values[..., own_slice(part.size, self.comm)]
            start += part.size
        return self.join(share)

    def places(self, dimension: int) -> Array:
        """The coordinates of this rank's entries; NaN for a part that has none."""
        nowhere = [np.full((part.size, dimension), np.nan) for part in self.parts]
        whole = [
            n if p.coordinates is None else p.coordinates
            for p, n in zip(self.parts, nowhere, strict=True)
        ]
        return self.local(np.vstack([np.empty((0, dimension)), *whole]).T).T

    def gather(self, block: Array) -> Array:
        """Whole vectors, on every rank: the inverse of `local`."""
        if self.comm.size == 1:
            return block.copy()
        shares = self.comm.allgather(self.split(block))
        return np.concatenate([share[name] for name in self.columns for share in shares], axis=-1)
