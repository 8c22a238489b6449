"""Work that a view has asked for, which runs outside any cell and so cannot be interrupted.

Work that is cancelled ends at its next checkpoint instead.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class Cancelled(BaseException):
    """A job was cancelled. Like KeyboardInterrupt, this is not an error of the job's work."""


@dataclass
class Job:
    show_progress: Callable[[str], None]
    is_cancelled: bool = False


current: ContextVar[Job | None] = ContextVar("job", default=None)
_turn = threading.RLock()


def checkpoint() -> None:
    if (job := current.get()) and job.is_cancelled:
        raise Cancelled


@contextmanager
def alone() -> Iterator[None]:
    """Wait until no other measurement or redraw runs, so that none disturbs another."""
    while not _turn.acquire(timeout=0.1):
        checkpoint()
    try:
        checkpoint()
        yield
    finally:
        _turn.release()
