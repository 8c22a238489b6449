"""The CPU as a rung's launch sees it: something that runs kernels, lends memory and has threads."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from labkit import hardware
from labkit.cpu import build
from labkit.semiring import PLUS_TIMES, Semiring

MOST_THREADS = 1024
_scratch = threading.local()


def _start_pool() -> None:
    # Numba's own `parallel=True` can abort the process when two Python threads enter it.
    # Kernels that release the GIL, on an ordinary pool, cannot. Threads start on demand.
    global _pool
    _pool = ThreadPoolExecutor(MOST_THREADS, "labkit")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_start_pool)


class Host:
    def __init__(self, semiring: Semiring = PLUS_TIMES, threads: int | None = None) -> None:
        self.semiring = semiring
        self._threads = threads
        self.name = hardware.cpu_name()

    def workers(self, worthwhile: int) -> int:
        """How many threads to use for work that can keep `worthwhile` of them busy."""
        if worthwhile < 2:
            return 1
        return min(worthwhile, self._threads or hardware.default_threads())

    def run(self, name: str, *args: Any, **options: Any) -> None:
        self.compile(name, *args, **options)(*args)

    def compile(self, name: str, *args: Any, strided: bool = False, **constants: Any) -> Any:
        """Kernel `name`, "file" or "file.function", ready for arguments like these.

        `strided` compiles it once for any layout of the first three, and not once for each.
        """
        return build.compile_for(self.variant(name, args, constants), kinds_of(args, strided))

    def variant(self, name: str, args: Any, constants: dict[str, Any]) -> build.Variant:
        file, _, function = name.partition(".")
        constant = tuple(constants.items())
        return build.Variant(file, function or file, args[0].dtype, self.semiring, constant)

    def run_function(self, function: Callable[..., Any], *args: Any) -> None:
        """Call a learner's kernel."""
        function(*args)

    def empty(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def upload(self, name: str, array: np.ndarray) -> Any:
        """With `download`, this lets one function serve the CPU and an OpenCL device."""
        return np.require(array, requirements=["C", "A"])

    def download(self, array: Any) -> Any:
        return array

    def scratch(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """This thread's working memory. It is kept for the next call,
        because fresh memory costs a page fault every 4 KB."""
        size = math.prod(shape) * dtype.itemsize
        memory = getattr(_scratch, name, None)
        if memory is None or memory.size < size:
            memory = aligned((size,), np.dtype(np.uint8))
            setattr(_scratch, name, memory)
        return np.ndarray(shape, dtype, memory)

    def parallel(self, work: Callable[..., None], shares: Sequence[tuple[Any, ...]]) -> None:
        """work(*share) for every share at once. The calling thread takes the first."""
        if len(shares) == 1:
            return work(*shares[0])
        others = [_pool.submit(work, *share) for share in shares[1:]]
        try:
            work(*shares[0])
        finally:
            wait(others)
        for other in others:
            other.result()


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def kinds_of(args: tuple[Any, ...], strided: bool) -> tuple[Any, ...]:
    kinds: list[Any] = []
    for position, arg in enumerate(args):
        if not isinstance(arg, np.ndarray):
            kinds.append(type(arg))
        elif strided and position < 3:
            kinds.append((arg.dtype, arg.ndim, "A"))
        else:
            layout = "C" if arg.flags.c_contiguous else "F" if arg.flags.f_contiguous else "A"
            kinds.append((arg.dtype, arg.ndim, layout))
    return tuple(kinds)


def split(length: int, parts: int, step: int = 1) -> list[slice]:
    """At most `parts` even ranges that cover `length`, cut at multiples of `step`."""
    steps = -(-length // step)
    parts = min(parts, steps)
    cuts = [steps * part // parts * step for part in range(parts + 1)]
    return list(map(slice, cuts, cuts[1:]))
