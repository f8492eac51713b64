"""HDF5 files that all ranks write together. What they hold does not depend on the rank count."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from geobayes.arrays import Array
from geobayes.parallel.layout import Layout, own_slice

if TYPE_CHECKING:
    import h5py


@contextlib.contextmanager
def create(path: Path, comm: MPI.Intracomm) -> Iterator[h5py.File]:
    import h5py

    if comm.size == 1:
        with h5py.File(path, "w", locking=False) as file:  # a cluster's disk may have no locks
            yield file
        return
    file = h5py.File(path, "w", driver="mpio", comm=comm)
    yield file
    file.close()  # not after a failure: the rank that failed would wait here for the others


def write_whole(file: h5py.File, name: str, values: ArrayLike, comm: MPI.Intracomm) -> None:
    """An array that every rank has. Each writes a slab of it."""
    array = np.asarray(values)
    dataset = file.create_dataset(name, array.shape, array.dtype)
    if array.ndim == 0:
        if comm.rank == 0:
            dataset[()] = array
    elif array[own := own_slice(len(array), comm)].size:
        dataset[own] = array[own]


def write_sliced(
    file: h5py.File, name: str, layout: Layout, block: Array, rows: slice, count: int
) -> None:
    """`count` whole vectors, of which `block` holds this rank's slice of these `rows`."""
    dataset = file.create_dataset(name, (count, layout.size), float)
    for local, whole in _columns(layout):
        if block[:, local].size:
            dataset[rows, whole] = block[:, local]


def read_sliced(dataset: h5py.Dataset, layout: Layout, rows: slice) -> Array:
    return np.hstack([dataset[rows, whole] for _, whole in _columns(layout)])


def _columns(layout: Layout) -> Iterator[tuple[slice, slice]]:
    """For each part, where this rank's slice lies in its own vectors and in whole ones."""
    start = 0
    for part in layout.parts:
        own = own_slice(part.size, layout.comm)
        yield layout.columns[part.name], slice(start + own.start, start + own.stop)
        start += part.size
