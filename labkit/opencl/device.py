"""An OpenCL device as a rung's launch sees it: buffers, builds and launches, within its limits."""

import math
import re
import threading
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from labkit.errors import CompileError, DoesNotFit, Unsupported
from labkit.kernel import Order, round_up
from labkit.opencl import discovery
from labkit.opencl.source import Source, specialise
from labkit.semiring import PLUS_TIMES, Semiring

#: Kernels index with 32-bit ints. The margin is for tiles that hang over the edge.
MOST_ELEMENTS = 2**31 - 2**20
#: A kernel object holds its arguments, so setting them and launching must be one step.
_lock = threading.RLock()


class Device:
    """One call's work on one queue. `kernels` and `transfers` collect its events, for timing."""

    def __init__(self, device: Any = None, semiring: Semiring = PLUS_TIMES, queue: Any = None):
        with _lock:
            self.queue = queue or _queue(discovery.find_device(device))
        self.info = self.queue.device
        self.name = discovery.name_of(self.info)
        self.semiring = semiring
        self.kernels: list[Any] = []
        self.transfers: list[Any] = []
        self.after: list[Any] = []  # what the next command waits for, on any kind of queue

    def check_room(self, name: str, shape: Sequence[int], dtype: np.dtype) -> None:
        elements, limit = math.prod(shape), self.info.max_mem_alloc_size
        if dtype == np.float64 and not self.info.double_fp_config:
            raise Unsupported(f"{self.name} has no float64. Use float32, or a CPU rung")
        if elements * dtype.itemsize > limit:
            raise Unsupported(
                f"{name} needs {elements * dtype.itemsize:,} bytes, beyond the allocation limit of "
                f"{self.name} (max_mem_alloc_size, {limit:,} bytes). Use a CPU rung, or less data"
            )
        if elements > MOST_ELEMENTS:
            raise Unsupported(
                f"{name} has {elements:,} elements, beyond the limit of the kernels' 32-bit index "
                f"({MOST_ELEMENTS:,}). The CPU rungs have no such limit"
            )

    def empty(self, name: str, shape: tuple[int, ...], dtype: Any, order: str = "C") -> Any:
        from pyopencl.array import Array

        self.check_room(name, shape, np.dtype(dtype))
        return Array(self.queue, shape, dtype, order)

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Any:
        copy = self.empty(name, array.shape, array.dtype, order)
        if array.size:
            self._copy(copy.data, np.asarray(array, order=order))
        return copy

    def download(self, array: Any, out: np.ndarray | None = None) -> np.ndarray:
        """Into `out`, which is contiguous and in the same order as `array`."""
        out = np.empty(array.shape, array.dtype) if out is None else out
        self._copy(out, array.data)
        return out

    def run(
        self,
        name: str,
        grid: Sequence[int],
        group: Sequence[int] | None,
        *args: Any,
        dtype: Any,
        local_bytes: Any = 0,
        **macros: Any,
    ) -> None:
        """Launch built-in kernel `name`: "file.function", or "file" for its `matmul`.

        A `group` of None is for kernels that work with any. `local_bytes` is checked before the
        build, which some drivers would fail without saying why.
        """
        file, _, function = name.partition(".")
        source = specialise(file, np.dtype(dtype), self.semiring, tuple(macros.items()))
        self._check_local_memory(local_bytes)
        if group is not None:
            return self.launch(source, function or "matmul", grid, group, args)
        for across, down in ((32, 8), (16, 4), (4, 1), (1, 1)):
            try:
                shape = (across, down) if len(grid) == 2 else (across * down,)
                return self.launch(source, function or "matmul", grid, shape, args)
            except DoesNotFit:
                if across == 1:
                    raise

    def launch(
        self,
        source: Source,
        function: str,
        grid: Sequence[int],
        group: Sequence[int],
        args: Sequence[Any],
    ) -> None:
        """Launch over `grid` rounded up to whole groups. Python ints go as 32-bit ints."""
        self.check_group(group)
        self.enqueue(source, function, tuple(map(round_up, grid, group)), tuple(group), args)

    def check_group(self, group: Sequence[int]) -> None:
        self._check_items(group, "max_work_group_size", self.info.max_work_group_size)
        limits = self.info.max_work_item_sizes
        if any(size > limit for size, limit in zip(group, limits, strict=False)):
            raise DoesNotFit(
                f"a work-group of {tuple(group)} is beyond the limit of {self.name} along one "
                f"dimension (max_work_item_sizes, {tuple(limits)})"
            )

    def build(self, source: Source, function: str, group: Sequence[int]) -> Any:
        """The compiled kernel, once it is known to fit the device with this work-group."""
        with _lock:
            kernel, most_items, local_bytes = _kernel(
                self.queue.context, self.queue.device, source, function
            )
        self._check_items(group, "work_group_size of the compiled kernel", most_items)
        self._check_local_memory(local_bytes)
        return kernel

    def enqueue(
        self,
        source: Source,
        function: str,
        grid: tuple[int, ...],
        group: tuple[int, ...],
        args: Sequence[Any],
    ) -> None:
        kernel = self.build(source, function, group)
        values = [np.int32(x) if type(x) is int else getattr(x, "base_data", x) for x in args]
        check_arguments(kernel.num_args, args)
        with _lock:
            event = kernel(self.queue, grid, group, *values, wait_for=self.after)
        self.kernels.append(event)
        self.after = [event]

    def _copy(self, target: Any, origin: Any) -> None:
        import pyopencl as cl

        self.transfers.append(cl.enqueue_copy(self.queue, target, origin, wait_for=self.after))

    def _check_items(self, group: Sequence[int], what: str, limit: int) -> None:
        if math.prod(group) > limit:
            raise DoesNotFit(
                f"a work-group of {math.prod(group)} items is beyond the limit on {self.name} "
                f"({what}, {limit})"
            )

    def _check_local_memory(self, needed: int) -> None:
        if needed and needed > self.info.local_mem_size:
            raise DoesNotFit(
                f"the tiles need {needed:,} bytes of local memory, beyond the limit of "
                f"{self.name} (local_mem_size, {self.info.local_mem_size:,} bytes)"
            )


def check_arguments(count: int, args: Sequence[Any]) -> None:
    if count != len(args):
        wanted = "int M, int N, int K, global const float *A, global const float *B"
        if len(args) == 4:
            wanted = "int M, int N, global const float *A"
        raise CompileError(
            f"the kernel has {count} parameters, but must take ({wanted}, global float *C)"
        )


def entry_point(names: list[str], function: str) -> str:
    """Which of a source's kernels to launch. A learner's may have any name."""
    if function or "matmul" in names:
        return function or "matmul"
    if len(names) != 1:
        raise CompileError(
            f"the source needs one function marked `kernel`, or one called matmul. It has {names}"
        )
    return names[0]


def seconds(events: Sequence[Any]) -> float:
    """The time that the device spent on these commands."""
    for event in events:
        event.wait()
    return sum(event.profile.end - event.profile.start for event in events) * 1e-9


@cache
def _queue(device: Any) -> Any:
    import pyopencl as cl

    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return cl.CommandQueue(cl.Context([device]), properties=profiling)


@lru_cache(maxsize=512)
def _kernel(context: Any, device: Any, source: Source, function: str) -> tuple[Any, int, int]:
    """Build it. pyopencl, or the driver, keeps the binary on disk for the next start."""
    import pyopencl as cl

    options = ["-w"]  # drivers print a bare count of warnings, which tells a learner nothing
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(context, f"{source.prelude()}{source.text}\n").build(
                options, [device]
            )
    except cl.Error as error:
        raise _compile_error(source, str(error)) from None
    names = [name for name in program.kernel_names.split(";") if name]
    kernel, about = cl.Kernel(program, entry_point(names, function)), cl.kernel_work_group_info
    return (
        kernel,
        kernel.get_work_group_info(about.WORK_GROUP_SIZE, device),
        kernel.get_work_group_info(about.LOCAL_MEM_SIZE, device),
    )


def _compile_error(source: Source, log: str) -> CompileError:
    """The compiler's errors, each under the line that it is about."""
    lines, before = source.text.split("\n"), source.prelude().count("\n")
    # Drivers write either "file:3:7: error: text" or "error: file:3:7: text".
    pattern = r"^(?=.*error)[^\n]*?:(\d+):\d+(?: <[^>]*>)?: (?:(?:fatal )?error: )?(.*)$"
    errors = re.findall(pattern, log, re.MULTILINE)
    found = [(max(1, min(int(n) - before, len(lines))), text) for n, text in errors]
    if not found:
        return CompileError(f"{source.name} did not compile:\n{log}")
    said = [f"line {n}: {text}\n    {lines[n - 1].strip()}" for n, text in found[:5]]
    return CompileError("\n".join([f"{source.name} did not compile:", *said]), found[0][0])
