"""Threads that help with a kernel.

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
from typing import Any

import numpy as np

MOST_THREADS = 1024


class _Crew:
    def __init__(self) -> None:
        self.board = np.zeros((MOST_THREADS, 16), np.int64)
        self.bells: list[SimpleQueue[bool]] = []

    def wake(self, helpers: int) -> None:
        while len(self.bells) < helpers:
            self._hire()
        for bell in self.bells[:helpers]:
            if bell.empty():
                bell.put(True)

    def _hire(self) -> None:
        from labkit.cpu.handoff import help_out

        def serve() -> None:
            while bell.get():
                help_out(self.board, worker)

        def dismiss() -> None:  # Python must not unload the code that it is running
            bell.put(False)
            thread.join()

        bell: SimpleQueue[bool] = SimpleQueue()
        worker, thread = len(self.bells) + 1, threading.Thread(target=serve, daemon=True)
        thread.start()
        atexit.register(dismiss)
        self.bells.append(bell)


_idle: list[_Crew] = []  # Python threads that multiply at the same time take one each
if hasattr(os, "register_at_fork"):  # a forked child has the crews but none of their threads
    os.register_at_fork(after_in_child=_idle.clear)


def together(kernel: Callable[..., None], *args: Any) -> None:
    """Run a kernel that was compiled for a crew. The last argument is the number of workers."""
    try:
        crew = _idle.pop()
    except IndexError:
        crew = _Crew()
    try:
        if args[-1] > 1:
            crew.wake(args[-1] - 1)
        kernel(crew.board, *args)
    finally:
        _idle.append(crew)
