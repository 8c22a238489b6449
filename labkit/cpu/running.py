"""Calling a CPU kernel so that the stop button ends it, and harms nothing else."""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import cast

import numpy as np

from labkit.core import interrupts
from labkit.core.errors import Interrupted
from labkit.cpu import learner
from labkit.cpu.program import Variant

#: Elements that the slowest kernel reads in about `interrupts.LONGEST_RUN`.
_BRIEF_WORK = 1 << 25


def built_in(variant: Variant, work: float) -> Callable[..., None]:
    """Compiled code cannot raise KeyboardInterrupt. So a call that may be long runs in another
    thread, while this one waits and passes a stop on."""
    if not hasattr(function := variant.load(), "py_func"):
        return partial(interpret, function, variant.for_each)
    kernel, stop_kernels = _compile(variant)
    may_be_long = True

    def run(*arguments: object) -> None:
        while True:
            try:
                return kernel(*arguments)
            except Interrupted:  # by the stop of another thread's product, so start again
                time.sleep(0.01)

    def run_stoppably(*arguments: object) -> None:
        nonlocal may_be_long
        start = time.perf_counter()
        if may_be_long and interrupts.in_main_thread():
            interrupts.in_background(partial(kernel, *arguments), cancel=stop_kernels)
        else:
            run(*arguments)
        may_be_long = time.perf_counter() - start > interrupts.LONGEST_RUN

    return run_stoppably if work > _BRIEF_WORK else run


def interpret(function: Callable[..., object], for_each: bool, *arguments: object) -> None:
    with np.errstate(all="ignore"):  # as quiet about overflow as compiled code
        for arrays in zip(*arguments[:3], strict=True) if for_each else [arguments[:3]]:  # type: ignore[call-overload]
            function(*arrays, *arguments[3:])


def by_learner(function: Callable[..., object]) -> Callable[..., None]:
    taken = cache(lambda arrays: len(learner.taken(function, range(arrays))))
    fills = False  # it has been seen to, so later calls need no second run

    def run(*arrays: np.ndarray) -> None:
        nonlocal fills
        given, c = arrays[: taken(len(arrays))], arrays[-1]
        if getattr(function, "signatures", None) == []:  # Numba has yet to compile it
            interrupts.in_background(partial(learner.compile_for, function, given))
        returned = cast(np.ndarray | None, function(*given))
        if len(given) < len(arrays):
            learner.store(returned, c)
        elif returned is not None and not fills and _is_another(returned, c):
            _check_that_it_fills(partial(function, *given), c)
            fills = True

    return run


def _is_another(returned: np.ndarray, c: np.ndarray) -> bool:
    is_array = isinstance(returned, list) or bool(getattr(returned, "shape", ()))
    return is_array and not (isinstance(returned, np.ndarray) and np.may_share_memory(returned, c))


def _check_that_it_fills(call: Callable[[], object], c: np.ndarray) -> None:
    """New memory may hold anything, even the last result. So this marks it, and calls again."""
    before = c.copy()

    def keeps(mark: int) -> bool:
        c[...] = mark
        call()
        return bool((c == mark).all())

    if keeps(113) and keeps(57):
        raise TypeError(
            "it returns an array, but leaves its last parameter unset. Store into that, as in "
            "`c[:] = ...`, or else remove that parameter and only return the result"
        )
    c[...] = before


@cache
def _compile(variant: Variant) -> tuple[Callable[..., None], interrupts.Cancel]:
    """A stop in the middle of compiling would leave Numba broken, so that runs on to its end."""
    with interrupts.deferred():
        from labkit.cpu import build, polling

    return interrupts.in_background(partial(build.machine_code, variant)), polling.stop_kernels
