"""An OpenCL device as a machine: buffers and launches on one queue, within the device's limits."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import interrupts
from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.kernel import pieces, round_up
from labkit.core.machine import Array, Order, Shape
from labkit.core.recording import Argument, Recorder
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.opencl import build, discovery, driver, pool
from labkit.opencl.discovery import DeviceName
from labkit.opencl.slices import run_in_slices
from labkit.opencl.source import Source, specialise

if TYPE_CHECKING:
    import pyopencl as cl
    from pyopencl import MemoryObjectHolder as Buffer

#: A device, whose queue is then labkit's own, or the queue of a caller.
Place: TypeAlias = "DeviceName | cl.CommandQueue"
#: Kernels index with 32-bit ints. The margin is for tiles that hang over the edge.
MOST_ELEMENTS = 2**31 - 2**20
#: Work-groups for kernels that work with any, best first.
_ANY_GROUP = ((32, 8), (16, 4), (4, 1), (1, 1))
#: A kernel object holds its arguments, so setting them and launching must be one step.
_lock = threading.Lock()
_timed: ContextVar[list[cl.Event] | None] = ContextVar("timed", default=None)


class Launch(NamedTuple):
    """One function of a source, over a grid that is rounded up to whole work-groups."""

    source: Source
    function: str  #: empty for a learner's, which may have any name
    grid: Shape
    groups: tuple[Shape, ...]  #: the first that the compiled kernel allows is used
    types: build.Types


class Device(Recorder[Launch]):
    def __init__(self, device: Place = None, semiring: Semiring = PLUS_TIMES) -> None:
        discovery.find_device()  # says why, if OpenCL cannot be used
        import pyopencl as cl

        if not isinstance(device, cl.CommandQueue):
            with _lock:
                device = _queue(discovery.find_device(device))
        self.queue = device
        self.info, self.semiring = self.queue.device, semiring
        self.name = discovery.name_of(self.info)
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.in_order = not self.queue.properties & out_of_order

    # What a launch calls

    def empty(self, name: str, shape: Shape, dtype: DTypeLike, order: Order = "C") -> Array:
        assert self.recording, "outside a launch, use allocate"
        return self.recording.add_temporary(self.check_room(Array.dense(name, shape, dtype, order)))

    def run(
        self, name: str, grid: Shape, group: Shape | None, *args: Argument | Buffer,
        dtype: DTypeLike, local_bytes: int = 0, **macros: object,
    ) -> None:  # fmt: skip
        """Launch built-in kernel `name`: "file.function", or "file" for its `matmul`.

        A `group` of None is for kernels that work with any. `local_bytes` is checked before the
        build, which some drivers would fail without saying why.
        """
        file, _, function = name.partition(".")
        source = specialise(file, np.dtype(dtype), self.semiring, tuple(macros.items()))
        self._check_local_memory(local_bytes)
        self.launch(source, function or "matmul", grid, group, args)

    def launch(
        self, source: Source, function: str, grid: Shape, group: Shape | None,
        args: Sequence[Argument | Buffer],
    ) -> None:  # fmt: skip
        """Python ints go as 32-bit ints."""
        groups: tuple[Shape, ...]
        if group is None:
            shapes = (shape if len(grid) == 2 else (math.prod(shape),) for shape in _ANY_GROUP)
            groups = tuple(shape for shape in shapes if not self._beyond_limits(shape))
        else:
            groups = (self.check_group(group),)
        values = [np.int32(x) if isinstance(x, int) else x for x in args]
        types = tuple(x.dtype if isinstance(x, np.generic) else None for x in values)
        program = Launch(source, function, grid, groups, types)
        if self.recording:
            self.recording.add_call(program, *values)  # type: ignore[arg-type]
        else:
            self.bind(program)(*values)

    def check_group(self, group: Shape) -> Shape:
        if refusal := self._beyond_limits(group):
            raise DoesNotFit(refusal)
        return group

    def check_room(self, array: Array) -> Array:
        size, limit = array.nbytes, self.info.max_mem_alloc_size
        if array.dtype == np.float64 and not self.info.double_fp_config:
            raise Unsupported(f"{self.name} has no float64. Use float32, or a CPU rung")
        if size > limit:
            raise Unsupported(
                f"{array.name} needs {size:,} bytes, beyond the allocation limit of {self.name} "
                f"(max_mem_alloc_size, {limit:,} bytes). Use a CPU rung, or less data"
            )
        if array.size > MOST_ELEMENTS:
            raise Unsupported(
                f"{array.name} has {array.size:,} elements, beyond the limit of the kernels' "
                f"32-bit index ({MOST_ELEMENTS:,}). The CPU rungs have no such limit"
            )
        return array

    # What a plan calls

    def allocate(self, array: Array) -> Buffer:
        driver.check_not_forked()
        return pool.allocate(self.queue, array.name, array.nbytes)

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Buffer:
        buffer = self.allocate(self.check_room(Array.dense(name, array.shape, array.dtype)))
        if array.size:
            self._copy(buffer, np.asarray(array, order=order))
        return buffer

    def download(self, array: Buffer, out: np.ndarray) -> np.ndarray:
        if out.size:
            self._copy(out, array)
        return out

    def transpose(self, array: Buffer) -> Buffer:
        return array  # a buffer has no shape

    def bind(self, program: Launch, work: float = 0) -> Callable[..., None]:
        kernel, group = self.build(program)
        grid = tuple(map(round_up, program.grid, group))
        # What even a slow device of this size does in about `interrupts.LONGEST_RUN`.
        units = self.info.max_compute_units
        brief = units << (27 if discovery.is_gpu(self.info) else 25)
        may_be_long = work > brief and len(grid) == 2

        def enqueue(*args: object) -> None:
            nonlocal may_be_long
            if not (may_be_long and interrupts.in_main_thread()):
                return self._enqueue(kernel, grid, group, args)

            def run_slice(first: Shape, size: Shape) -> None:
                offset, items = (tuple(np.multiply(x, group).tolist()) for x in (first, size))
                self._enqueue(kernel, items, group, args, offset)
                self.queue.finish()

            groups, start = tuple(map(pieces, grid, group)), time.perf_counter()
            run_in_slices(run_slice, groups, max(units, int(math.prod(groups) * brief / work)))
            may_be_long = time.perf_counter() - start > interrupts.LONGEST_RUN

        return enqueue

    def build(self, program: Launch) -> tuple[cl.Kernel, Shape]:
        """The compiled kernel, and the work-group with which it fits the device."""
        driver.check_not_forked()
        built = build.build(
            self.queue.context, self.queue.device, program.source, program.function, program.types
        )
        self._check_local_memory(built.local_bytes)
        for group in program.groups:
            if math.prod(group) <= built.most_items:
                return built.kernel, group
        what = "work_group_size of the compiled kernel"
        raise DoesNotFit(self._too_many_items(program.groups[-1], what, built.most_items))

    def _enqueue(
        self, kernel: cl.Kernel, grid: Shape, group: Shape, args: Sequence,
        offset: Shape | None = None,
    ) -> None:  # fmt: skip
        with _lock:
            event = kernel(self.queue, grid, group, *args, global_offset=offset)
        self._follow(event)

    def _copy(self, target: Buffer | np.ndarray, origin: Buffer | np.ndarray) -> None:
        import pyopencl as cl

        self._follow(cl.enqueue_copy(self.queue, target, origin))  # type: ignore[arg-type]

    def _follow(self, event: cl.Event) -> None:
        if (timed := _timed.get()) is not None:
            timed.append(event)
        if not self.in_order:
            import pyopencl as cl

            cl.enqueue_barrier(self.queue)

    def _beyond_limits(self, group: Shape) -> str:
        most, limits = self.info.max_work_group_size, self.info.max_work_item_sizes
        if math.prod(group) > most:
            return self._too_many_items(group, "max_work_group_size", most)
        if any(size > limit for size, limit in zip(group, limits, strict=False)):
            return (
                f"a work-group of {group} is beyond the limit of {self.name} along one "
                f"dimension (max_work_item_sizes, {tuple(limits)})"
            )
        return ""

    def _too_many_items(self, group: Shape, what: str, limit: int) -> str:
        items = math.prod(group)
        return f"a work-group of {items} items is beyond the limit on {self.name} ({what}, {limit})"

    def _check_local_memory(self, needed: int) -> None:
        if needed and needed > self.info.local_mem_size:
            raise DoesNotFit(
                f"the tiles need {needed:,} bytes of local memory, beyond the limit of "
                f"{self.name} (local_mem_size, {self.info.local_mem_size:,} bytes)"
            )


def device_time(work: Callable[[], object]) -> float:
    """Seconds that the device spends on the kernels and copies which `work` gives it."""
    events: list[cl.Event] = []
    token = _timed.set(events)
    try:
        work()
    finally:
        _timed.reset(token)
    for event in events:
        event.wait()
    return sum(event.profile.end - event.profile.start for event in events) * 1e-9


@cache
def _queue(device: cl.Device) -> cl.CommandQueue:
    import pyopencl as cl

    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return cl.CommandQueue(cl.Context([device]), properties=profiling)
