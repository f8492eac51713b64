"""SIGTERM, as a scheduler sends it before it kills a job."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from mpi4py import MPI


class Stopped(BaseException):
    """The run was asked to end. Like KeyboardInterrupt, it passes `except Exception`."""


@dataclass
class _Request:
    is_made: bool = False
    may_wait: bool = False


_request = _Request()


@contextlib.contextmanager
def listening() -> Iterator[None]:
    """Within it, SIGTERM raises Stopped."""

    def on_signal(number: int, frame: object) -> None:
        is_first, _request.is_made = not _request.is_made, True
        if is_first and not _request.may_wait:
            raise Stopped

    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield
        return
    before = signal.signal(signal.SIGTERM, on_signal)
    try:
        yield
    finally:
        _request.is_made = False
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def at_safe_points() -> Iterator[None]:
    """Within it, a stop waits until the work asks `is_requested`, and so can be saved first."""
    before, _request.may_wait = _request.may_wait, True
    try:
        yield
    finally:
        _request.may_wait = before


def is_requested(comm: MPI.Intracomm) -> bool:
    """Of any of these ranks."""
    return comm.allreduce(_request.is_made, op=MPI.LOR) if comm.size > 1 else _request.is_made
