"""The CPU as a rung's launch sees it: something that runs kernels, lends memory and has threads."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labkit import hardware
from labkit.cpu import build, crew
from labkit.semiring import PLUS_TIMES, Semiring

_scratch: Any = threading.local()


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

    def parallel(self, name: str, *args: Any, strided: bool = False, **constants: Any) -> Any:
        """As `compile`, for a kernel whose last two parameters are `workers` and `worker`.

        The result takes all but `worker`, and runs the kernel for every worker at once.
        """
        variant, board = self.variant(name, args, constants), (np.dtype(np.int64), 2, "C")
        variant = variant._replace(function=f"{variant.function}_crew")
        return partial(crew.together, build.compile_for(variant, (board, *kinds_of(args, strided))))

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

    def scratch(self, name: str, workers: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        """An array for each worker. The calling thread keeps the memory for its next call,
        because fresh memory costs a page fault every 4 KB."""
        size, kept = workers * math.prod(shape) * dtype.itemsize, _scratch.__dict__
        if name not in kept or kept[name].size < size:
            kept[name] = aligned((size,), np.dtype(np.uint8))
        return np.ndarray((workers, *shape), dtype, kept[name])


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
