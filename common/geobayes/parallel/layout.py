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
    """A named piece of a vector: a field, or single values.

    Its entries keep one order, however the mesh is cut over the ranks.

    Attributes:
        name: By which a model and its prior agree on it.
        size: The number of entries, over all ranks.
        coordinates: For a field, a row for each entry, in the mesh's unit of length.
    """

    name: str
    size: int
    coordinates: Array | None = field(default=None, compare=False, repr=False)


class Layout:
    """How a vector is cut over a group's ranks. A rank's share is its slice of each part in turn.

    Args:
        parts: The `Part`s of the vector, in order, each with its own name.
        comm: The ranks that share a vector.

    Attributes:
        size: The length of a whole vector.
        local_size: The length of this rank's share.
        columns: Where each part lies within that share, by name.
    """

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
        """Returns the inner product of each row of `left` with each of `right`, on every rank."""
        return sum_over(self.comm, left @ right.T)

    def dot(self, left: Array, right: Array) -> float:
        """Returns the inner product of two vectors, from this rank's shares `left` and `right`."""
        return float(self.inner(left, right))

    def largest(self, values: Array) -> float:
        """Returns the largest magnitude among all ranks' `values`."""
        return self.comm.allreduce(float(np.abs(values).max(initial=0.0)), op=MPI.MAX)

    def mean_weights(self, name: str) -> Array:
        """Returns this rank's share of the vector whose `dot` averages the part of that `name`."""
        weights = np.zeros(self.local_size)
        weights[self.columns[name]] = 1 / next(p.size for p in self.parts if p.name == name)
        return weights

    def split(self, block: Array) -> dict[str, Array]:
        """Returns a view of each part of `block`, by name. Both are this rank's share."""
        return {name: block[..., columns] for name, columns in self.columns.items()}

    def join(self, slices: Mapping[str, Array]) -> Array:
        """The inverse of `split`: returns this rank's share, from the `slices` of its parts."""
        return np.concatenate([slices[part.name] for part in self.parts], axis=-1)

    def local(self, whole: Array) -> Array:
        """Returns this rank's share of a `whole` vector, or of a block of them."""
        if whole.shape[-1] != self.size:
            raise ValueError(f"Expected {self.size} values for {self}, got {whole.shape[-1]}.")
        share, start = {}, 0
        for part in self.parts:
            values = whole[..., start : start + part.size]
            share[part.name] = values[..., own_slice(part.size, self.comm)]
            start += part.size
        return self.join(share)

    def places(self, dimension: int) -> Array:
        """Returns `dimension` coordinates for each of this rank's entries; NaN if it has none."""
        return self.local(self.whole_places(dimension).T).T

    def whole_places(self, dimension: int) -> Array:
        """As `places`, for a whole vector. Any further coordinates are dropped."""
        whole = [
            np.full((p.size, dimension), np.nan) if p.coordinates is None else p.coordinates
            for p in self.parts
        ]
        return np.vstack([np.empty((0, dimension)), *(places[:, :dimension] for places in whole)])

    def gather(self, block: Array) -> Array:
        """The inverse of `local`: returns whole vectors on every rank, from the shares `block`."""
        if self.comm.size == 1:
            return block.copy()
        shares = self.comm.allgather(self.split(block))
        return np.concatenate([share[name] for name in self.columns for share in shares], axis=-1)

    def whole_parts(self, block: Array) -> dict[str, Array]:
        """Returns each part of `block` by name, whole on every rank."""
        cuts = np.cumsum([part.size for part in self.parts])[:-1]
        return dict(zip(self.columns, np.split(self.gather(block), cuts, axis=-1), strict=True))
