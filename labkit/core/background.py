"""Work that another process does in the background, and that ends before anything is timed.

A file in the cache folder says that such work is running. To delete it asks that work to end.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from labkit.core import cache

_RUNNING, _LOCK = "background-work", "background-work.lock"
_LONGEST_STEP = 20  # seconds. After that a measurement goes on, and reports a busy machine


def run(steps: Iterable[Callable[[], object]]) -> None:
    """Do these steps in order, until `end` is called. Do none if other such work is running."""
    from filelock import FileLock, Timeout  # slow to import

    running = cache.folder() / _RUNNING
    running.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(cache.folder() / _LOCK, timeout=0):
        running.touch()
        for step in steps:
            if not running.exists():
                break
            step()
        running.unlink(missing_ok=True)


def end() -> None:
    """Ask any background work to end, and wait for the step that it has begun."""
    with suppress(OSError):  # usually there is no such file. A Timeout is an OSError too
        (cache.folder() / _RUNNING).unlink()
        from filelock import FileLock

        with FileLock(cache.folder() / _LOCK, timeout=_LONGEST_STEP):
            time.sleep(0.1)  # its process takes a moment to end
