"""Calling a built-in CPU kernel so that the stop button can end it."""

import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from labkit.core import interrupts
from labkit.cpu import threads
from labkit.cpu.variant import Variant

#: Elements that the slowest kernel reads in about `interrupts.LONGEST_RUN`.
_BRIEF_WORK = 1 << 25


def callable_for(variant: Variant, work: float) -> Callable[..., None]:
    """Return a function that runs the variant. `work` is about how many elements it reads.

    Compiled code cannot raise KeyboardInterrupt. So a call that may be long runs in another
    thread, while the caller waits and passes a stop on.
    """
    function = variant.load()
    if not hasattr(function, "py_func"):  # Numba has no part in it
        return interpreted(function, variant)
    kernel = _compile(variant)
    run = partial(threads.run, kernel) if variant.is_threaded else kernel
    if work <= _BRIEF_WORK:
        return run
    may_be_long = True

    def run_stoppably(*arguments: int) -> None:
        nonlocal may_be_long
        start = time.perf_counter()
        if may_be_long and interrupts.in_main_thread():
            threads.run_stoppably(kernel, arguments, variant.is_threaded)
        else:
            run(*arguments)
        may_be_long = time.perf_counter() - start > interrupts.LONGEST_RUN

    return run_stoppably


def interpreted(function: Callable[..., object], variant: Variant) -> Callable[..., None]:
    """Return a function that runs the variant's plain Python `function` on one thread."""

    def run(*arguments: np.ndarray) -> None:
        with np.errstate(all="ignore"):  # compiled code does not warn of overflow either
            if variant.mode == "for_each":
                for arrays in zip(*arguments[:3], strict=True):
                    function(*arrays, *arguments[3:])
            else:
                function(*arguments)

    return run


@cache
def _compile(variant: Variant) -> Callable[..., None]:
    """Compile in another thread, since a stop in the middle would leave Numba broken."""
    with interrupts.deferred():
        from labkit.cpu import build

    return interrupts.in_background(partial(build.machine_code, variant))
