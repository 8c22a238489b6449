"""The CPU as a machine: it runs kernels, lends memory and has threads."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import hardware
from labkit.core.machine import Array, Order, Shape
from labkit.core.recording import Argument, Clear, Recorder
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.cpu import running
from labkit.cpu.program import ArrayType, Program, Variant

_kept = threading.local()


class Host(Recorder[Program]):
    def __init__(self, semiring: Semiring = PLUS_TIMES, threads: int | None = None) -> None:
        self.semiring, self.threads = semiring, threads
        self.name = hardware.cpu_name()

    # What a launch calls

    def workers(self, worthwhile: int) -> int:
        """How many threads to use for work that can keep `worthwhile` of them busy."""
        if worthwhile < 2:
            return 1
        return min(worthwhile, self.threads or hardware.default_threads())

    def run(self, name: str, *args: Argument | np.ndarray, **options: int) -> None:
        self.compile(name, *args, **options)(*args)

    def compile(
        self, name: str, *args: Argument | np.ndarray, **options: int
    ) -> Callable[..., object]:
        """Kernel `name`, "file" or "file.function", ready for arguments like these.

        Options in capitals set the file's constants. The others are:

        - `strided`: compile it once for any layout of the first three, and not once for each.
        - `for_each`: call it for each item along the first axis of those three.
        - `parallel`: its last parameters are `workers` and `worker`. The result takes all but
          `worker`, and runs the kernel for every worker at once.
        - `in_tasks`: its last parameters are `task`, `previous` and `worker`. In their place the
          result takes how many tasks and workers there are. `previous` is that worker's last
          task, or -1.
        """
        return self._ready(self.variant(name, args, options))

    def parallel(
        self, name: str, *args: Argument | np.ndarray, **options: int
    ) -> Callable[..., object]:
        return self.compile(name, *args, parallel=True, **options)

    def variant(
        self, name: str, args: Sequence[Argument | np.ndarray], constants: dict[str, int]
    ) -> Variant:
        file, _, function = name.partition(".")
        strided, *how = (
            bool(constants.get(x)) for x in ("strided", "for_each", "parallel", "in_tasks")
        )
        capitals = tuple(item for item in constants.items() if item[0].isupper())
        kinds = tuple(_kind(x, strided and i < 3) for i, x in enumerate(args))
        dtype = next(kind.dtype for kind in kinds if isinstance(kind, ArrayType))
        return Variant(file, function or file, dtype, self.semiring, capitals, kinds, *how)

    def run_function(self, function: Callable[..., object], *args: Argument | np.ndarray) -> None:
        """Call a learner's kernel."""
        self._ready(function)(*args)

    def empty(self, name: str, shape: Shape, dtype: DTypeLike) -> Array:
        return self._lend(Array.dense(name, shape, dtype))

    def kept(self, name: str, shape: Shape, dtype: DTypeLike, per_worker: bool = False) -> Array:
        """As `empty`, for working memory that every call needs."""
        array = Array.dense(name, shape, dtype)
        return self._lend(replace(array, is_kept=True, per_worker=per_worker))

    def scratch(self, name: str, workers: int, shape: Shape, dtype: DTypeLike) -> Array:
        """An array of this shape for each worker."""
        return self.kept(name, (workers, *shape), dtype, per_worker=True)

    def _ready(self, program: Program) -> Callable[..., object]:
        return partial(self.recording.add_call, program) if self.recording else self.bind(program)

    def _lend(self, array: Array) -> Array:
        """Outside a recording it is a real array, which has all that a launch reads of one."""
        if self.recording:
            return self.recording.add_temporary(array)
        return cast(Array, self.allocate(array))

    # What a plan calls

    def allocate(self, array: Array) -> np.ndarray:
        if not array.is_kept:
            return np.empty(array.shape, array.dtype)
        # The calling thread keeps this for its next call: new memory has a page fault every 4 KB.
        last, view = _kept.__dict__.get(array.name, (None, None))
        if last is not array:
            view = aligned(array.shape, array.dtype, last and view.base)
            _kept.__dict__[array.name] = array, view
        return view

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> np.ndarray:
        return np.require(array, requirements=[order, "A"])

    def download(self, array: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return array
        out[...] = array
        return out

    def transpose(self, array: np.ndarray) -> np.ndarray:
        return array.mT

    def bind(self, program: Program | Clear, work: float = 0) -> Callable[..., object]:
        if isinstance(program, Clear):
            return lambda array: array.fill(0)
        if isinstance(program, Variant):
            return running.built_in(program, work)
        return running.by_learner(program)


class IdealHost(Host):
    """For the plan of a trace. It has the same threads on every machine, and they cost nothing."""

    def workers(self, worthwhile: int) -> int:
        return self.threads or max(1, min(worthwhile, 4))


def aligned(shape: Shape, dtype: np.dtype, memory: np.ndarray | None = None) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two.

    It lies in the bytes of `memory`, if they are enough.
    """
    size = math.prod(shape) * dtype.itemsize + 64
    if memory is None or memory.size < size:
        memory = np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def _kind(argument: Argument | np.ndarray, strided: bool) -> ArrayType | type:
    if not isinstance(argument, Array | np.ndarray):
        return type(argument)
    strided = strided and not getattr(argument, "is_kept", False)
    x = Array("", argument.shape, argument.dtype, argument.strides)
    layout = "C" if x.is_dense("C") else "F" if x.ndim == 2 and x.is_dense("F") else "A"
    return ArrayType(x.dtype, x.ndim, "A" if strided else layout)
