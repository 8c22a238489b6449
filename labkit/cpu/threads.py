"""The threads that help with a kernel.

Numba's own `parallel=True` can abort the process when two Python threads enter it. A pool of
Python threads cannot, but waking each and passing the GIL round takes longer than a 512 × 512
product on a large CPU. So, as in BLAS, a helper that has finished watches for more work for a
few milliseconds, in compiled code, before it sleeps.
"""

import atexit
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

from labkit.core import interrupts
from labkit.cpu.stop_flag import StopFlag

MOST_THREADS = 1024


class _Team:
    """The helper threads of one product at a time."""

    def __init__(self) -> None:
        self.stop_flag = StopFlag()
        self.mailboxes = np.zeros((MOST_THREADS, 16), np.int64)
        self.wakeups: list[SimpleQueue[bool]] = []

    def wake(self, helpers: int) -> None:
        while len(self.wakeups) < helpers:
            with interrupts.deferred():
                self._start_helper()
        for wakeup in self.wakeups[:helpers]:
            if wakeup.empty():
                wakeup.put(True)

    def _start_helper(self) -> None:
        from labkit.cpu import build, handoff

        def serve() -> None:
            self.stop_flag.attach()
            while wakeup.get():
                watch(self.mailboxes, worker)

        def shut_down() -> None:  # Python must not unload the code that it is running
            wakeup.put(False)
            thread.join()

        watch = build.compile_cached(handoff.watch, (handoff.MAILBOXES, handoff.WORKER))
        wakeup: SimpleQueue[bool] = SimpleQueue()
        worker, thread = len(self.wakeups) + 1, threading.Thread(target=serve, daemon=True)
        thread.start()
        atexit.register(shut_down)
        self.wakeups.append(wakeup)


_idle: list[_Team] = []  # Python threads that multiply at the same time take one each
if hasattr(os, "register_at_fork"):  # a forked child has the teams but none of their threads
    os.register_at_fork(after_in_child=_idle.clear)


def run(driver: Callable[..., None], *arguments: int) -> None:
    """Run a threaded kernel from `drivers`. The last argument is the number of workers."""
    team = _take_team()
    try:
        if arguments[-1] > 1:
            team.wake(arguments[-1] - 1)
        driver(team.mailboxes, arguments)
    finally:
        _idle.append(team)


def run_stoppably(
    kernel: Callable[..., None], arguments: tuple[int, ...], is_threaded: bool
) -> None:
    """Run a kernel in another thread, and stop that thread and its helpers on KeyboardInterrupt."""
    team = _take_team()

    def lead() -> None:
        team.stop_flag.attach()
        if is_threaded:
            team.wake(arguments[-1] - 1)
            kernel(team.mailboxes, arguments)
        else:
            kernel(*arguments)

    try:
        interrupts.in_background(lead, cancel=team.stop_flag.stop)
    finally:
        _idle.append(team)


def _take_team() -> _Team:
    try:
        return _idle.pop()
    except IndexError:
        return _Team()
