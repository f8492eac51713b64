"""Two-level MPI: a group of ranks shares one solve, and independent solves are dealt to groups."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from geobayes.arrays import Array
from geobayes.errors import InputError, SolveError
from geobayes.parallel.failure import SharedFailure
from geobayes.parallel.layout import own_slice


class Groups:
    """Splits `world` into groups of neighbouring ranks. Build models and priors on `comm`.

    `across` links the ranks that hold the same slice, one from each group.
    """

    def __init__(
        self, world: MPI.Intracomm, ranks_per_solve: int = 1, *, progress: bool = False
    ) -> None:
        if ranks_per_solve not in divisors(world.size):
            raise InputError(
                f"--ranks-per-solve {ranks_per_solve} does not divide the {world.size} rank(s) "
                f"of this run. Use one of {divisors(world.size)}."
            )
        self.world = world
        self.count = world.size // ranks_per_solve
        self.index, position = divmod(world.rank, ranks_per_solve)
        self.comm: MPI.Intracomm
        self.across: MPI.Intracomm
        if self.count == 1:
            self.comm, self.across = world, MPI.COMM_SELF
        elif ranks_per_solve == 1:
            self.comm, self.across = MPI.COMM_SELF, world
        else:
            self.comm = MPI.Intracomm(world.Split(self.index, position))
            self.across = MPI.Intracomm(world.Split(position, self.index))
        self._progress = progress and world.rank == 0
        _limit_threads()
        if world.size > 1 and sys.excepthook is sys.__excepthook__:
            SharedFailure(world).guard_script()

    @classmethod
    def single(cls, comm: MPI.Intracomm) -> Groups:
        """All of `comm` as one group."""
        return cls(comm, comm.size)

    def deal(
        self, count: int, work: Callable[[range], Array], *, batch: int, title: str | None = None
    ) -> Array:
        """Row i of the result comes from task i. Each group works through its share in batches.

        `work` maps task numbers to their rows. Every group gets all rows.
        """
        own = own_slice(count, self.across)
        share = range(own.start, own.stop)
        blocks: list[Array | SolveError] = []
        with self.progress_bar(title, count) as bar:
            try:
                for start in range(0, len(share), batch):
                    blocks.append(work(share[start : start + batch]))
                    bar.update(min(batch * self.count, count - bar.n))
            except SolveError as error:
                blocks = [error]
            everyone = self.across.allgather(blocks) if self.count > 1 else [blocks]
            rows = [_unwrap(block) for blocks in everyone for block in blocks]
            bar.update(count - bar.n)
            bar.refresh()
        return np.concatenate(rows)

    def agree[T](self, value: T) -> T:
        """The first group's value. Groups differ by round-off, and must take the same branches."""
        return self.across.bcast(value) if self.count > 1 else value

    def attempt[T](self, work: Callable[[], T]) -> T:
        """Each group's own result of `work`. A SolveError in one group is raised in all."""
        outcome: T | SolveError
        try:
            outcome = work()
        except SolveError as error:
            outcome = error
        for failure in self.across.allgather(outcome if isinstance(outcome, SolveError) else None):
            _unwrap(failure)
        return _unwrap(outcome)

    def progress_bar(self, title: str | None, total: int | None = None) -> tqdm:
        # mpirun hides the terminal, so the bar is drawn without one too, but less often.
        return tqdm(
            desc=title,
            total=total,
            disable=not (self._progress and title),
            mininterval=0.1 if sys.stderr.isatty() else 1.0,
            ncols=80,
            leave=False,
            unit="",
            bar_format=None if total else "{desc}: step {n} [{elapsed}{postfix}]",
        )


def divisors(count: int) -> list[int]:
    return [size for size in range(1, count + 1) if count % size == 0]


def _unwrap[T](outcome: T | SolveError) -> T:
    if isinstance(outcome, SolveError):
        raise outcome
    return outcome


@functools.cache
def _limit_threads() -> None:
    """The ranks already fill the cores, and BLAS threads on top of them slow everything."""
    if not {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"} & os.environ.keys():
        threadpool_limits(1)
