"""The CPU as a machine: it runs kernels, lends memory and has threads."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import hardware
from labkit.core.machine import Array, Shape
from labkit.core.recording import Argument, Clear, Recorder
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.cpu import calling
from labkit.cpu.variant import ArrayType, HostProgram, Mode, Variant

_kept = threading.local()


class Host(Recorder[HostProgram]):
    def __init__(self, semiring: Semiring = PLUS_TIMES, threads: int | None = None) -> None:
        self.semiring, self.threads = semiring, threads
        self.name = hardware.cpu_name()

    # What a launch calls

    def workers(self, worthwhile: int) -> int:
        """Return how many threads to use for work that can keep `worthwhile` of them busy."""
        if worthwhile < 2:
            return 1
        return min(worthwhile, self.threads or hardware.default_threads())

    def run(
        self, name: str, *args: Argument, mode: Mode = "once", strided: bool = False,
        constants: Mapping[str, int] | None = None,
    ) -> None:  # fmt: skip
        """Call a function of `kernels/`. Its `name` is "file" or "file.function".

        With `strided`, it is compiled once for all layouts of its first three arguments.
        `constants` replace those at the top of its file. `Mode` explains the ways to call it.
        """
        self.run_function(self.variant(name, args, mode, strided, constants), *args)

    def run_function(self, function: HostProgram, *args: Argument) -> None:
        assert self.recording, "only a launch can run a kernel"
        self.recording.add_call(function, *args)

    def empty(self, name: str, shape: Shape, dtype: DTypeLike) -> Array:
        """Return a temporary array, which holds anything at first."""
        return self._temporary(Array.dense(name, shape, dtype))

    def kept(self, name: str, shape: Shape, dtype: DTypeLike, per_worker: bool = False) -> Array:
        """Return a temporary array whose memory is aligned, and is kept for the next call."""
        array = Array.dense(name, shape, dtype)
        return self._temporary(replace(array, is_kept=True, per_worker=per_worker))

    def scratch(self, name: str, workers: int, shape: Shape, dtype: DTypeLike) -> Array:
        """Return a kept array that has a part of this shape for each worker."""
        return self.kept(name, (workers, *shape), dtype, per_worker=True)

    def variant(
        self, name: str, args: Sequence[Argument | np.ndarray], mode: Mode = "once",
        strided: bool = False, constants: Mapping[str, int] | None = None,
    ) -> Variant:  # fmt: skip
        """Describe the machine code that `run` needs for these arguments."""
        file, _, function = name.partition(".")
        kinds = tuple(_kind(x, strided and i < 3) for i, x in enumerate(args))
        dtype = next(kind.dtype for kind in kinds if isinstance(kind, ArrayType))
        values = tuple((constants or {}).items())
        return Variant(file, function or file, dtype, self.semiring, values, kinds, mode)

    def _temporary(self, array: Array) -> Array:
        assert self.recording, "only a launch can have temporary arrays"
        return self.recording.add_temporary(array)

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

    def transpose(self, array: np.ndarray) -> np.ndarray:
        return array.mT

    def bind(self, program: HostProgram | Clear, work: float = 0) -> Callable[..., object]:
        if isinstance(program, Clear):
            return lambda array: array.fill(0)
        return calling.callable_for(program, work) if isinstance(program, Variant) else program


class IdealHost(Host):
    """The host that plans a trace. It has the same threads on every machine, at no cost."""

    def workers(self, worthwhile: int) -> int:
        return self.threads or max(1, min(worthwhile, 4))


def aligned(shape: Shape, dtype: np.dtype, memory: np.ndarray | None = None) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector lies across two lines.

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
