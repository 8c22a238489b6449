"""An OpenCL device as a machine: buffers and launches on one queue, within the device's limits."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from labkit.core import interrupts
from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import pieces, round_up
from labkit.core.machine import Array, Local, Order, Shape
from labkit.core.recording import Clear, Recording
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.opencl import build, discovery, driver, pool, proof
from labkit.opencl.build import Built
from labkit.opencl.discovery import DeviceName
from labkit.opencl.gpu import Capacity, Gpu, Launch
from labkit.opencl.program import EntryPoint, Program
from labkit.opencl.slices import run_in_slices

if TYPE_CHECKING:
    import pyopencl as cl
    from pyopencl import MemoryObjectHolder as Buffer

#: A device, whose queue is then labkit's own, or the queue of a caller.
DeviceOrQueue: TypeAlias = "DeviceName | cl.CommandQueue"
#: A kernel object holds its arguments, so setting them and launching must be one step.
_lock = threading.Lock()
_timed: ContextVar[list[cl.Event] | None] = ContextVar("timed", default=None)


class Device(Gpu["Buffer"]):
    def __init__(self, device: DeviceOrQueue = None, semiring: Semiring = PLUS_TIMES) -> None:
        discovery.find_device()  # it raises Unsupported if OpenCL cannot be used
        import pyopencl as cl

        if not isinstance(device, cl.CommandQueue):
            with _lock:
                device = _queue(discovery.find_device(device))[1]
        self.queue, self._failure = device, cl.Error
        self.info, self.semiring = self.queue.device, semiring
        self.name = driver.name_of(self.info)
        self.is_gpu, self.capacity, self.generation = _facts(self.info)
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.in_order = not self.queue.properties & out_of_order

    def entry(self, program: Program, function: str | None) -> EntryPoint:
        entry = super().entry(program, function)
        if entry.source.language != "opencl":
            raise Unsupported(f"{entry.source.name} is CUDA, which an OpenCL device cannot run")
        return entry

    def allocate(self, array: Array, is_result: bool = False) -> Buffer:
        """Return a buffer from this queue's pool, or a new one for a result that a caller keeps."""
        driver.check_not_forked()
        return pool.allocate(self.queue, array.name, array.nbytes, is_result)

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Buffer:
        buffer = self.allocate(self.check_room(Array.dense(name, array.shape, array.dtype)))
        if array.size:
            self._copy(buffer, np.asarray(array, order=order))
        return buffer

    def download(self, array: Buffer, out: np.ndarray) -> np.ndarray:
        if out.size:
            self._copy(out, array)
        return out

    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., cl.Event | None]:
        import pyopencl as cl

        if isinstance(program, Clear):
            zero, size = np.zeros(1, np.uint8), max(1, program.nbytes)
            return lambda x: self._track(cl.enqueue_fill_buffer(self.queue, x, zero, 0, size))
        built, group = self.build(program)
        grid = tuple(map(round_up, program.grid, group))
        units = self.capacity.units
        # Even a slow device of this size does this much work in about `interrupts.LONGEST_RUN`.
        brief = units << (27 if self.is_gpu else 25)
        may_be_long = work > brief and len(grid) == 2

        def enqueue(*args: object) -> cl.Event | None:
            nonlocal may_be_long
            if program.local_bytes:
                args = tuple(
                    cl.LocalMemory(int(x.nbytes)) if isinstance(x, Local) else x for x in args
                )
            if not (may_be_long and interrupts.in_main_thread()):
                return self._enqueue(built, program, grid, group, args)

            def run_slice(first: Shape, size: Shape) -> None:
                offset, items = (tuple(np.multiply(x, group).tolist()) for x in (first, size))
                self._enqueue(built, program, items, group, args, offset)
                self.queue.finish()

            groups, start = tuple(map(pieces, grid, group)), time.perf_counter()
            run_in_slices(run_slice, groups, max(units, int(math.prod(groups) * brief / work)))
            may_be_long = time.perf_counter() - start > interrupts.LONGEST_RUN
            return None

        return enqueue

    def build(self, program: Launch) -> tuple[Built, Shape]:
        """Return the compiled kernel, and the work-group to launch it with."""
        driver.check_not_forked()
        built = build.build(
            self.queue.context, self.queue.device, program.source, program.function, program.types
        )
        if not program.source.edit:  # an edited binary may use more than the driver's limit
            self.check_local_memory(built.local_bytes + program.local_bytes, program.source.words)
        # NVIDIA says 256 for every kernel. So a larger group is tried, and the launch decides.
        within = (x for x in program.groups if math.prod(x) <= built.most_items)
        return built, next(within, program.groups[-1])

    def try_groups(self, recording: Recording[Launch | Clear]) -> None:
        """Launch one group of each kernel that may be refused, to raise DoesNotFit now."""
        for program, args in recording.calls:
            if isinstance(program, Launch):
                built, group = self.build(program)
                if math.prod(group) > built.most_items:
                    values = (self.allocate(x) if isinstance(x, Array) else x for x in args)
                    self.bind(program._replace(grid=group))(*values)

    def time(self, work: Callable[[], object]) -> float:
        """Return the seconds for the kernels and copies of `work`, but not for the gaps."""
        has_wrong_clock = proof.failure(proof.keeps_time, self.queue.device)
        events: list[cl.Event] = []
        self.queue.finish()
        token, start = _timed.set(events), time.perf_counter()
        try:
            work()
        finally:
            _timed.reset(token)
        self.queue.finish()
        if has_wrong_clock:  # the host's clock counts the gaps too
            return time.perf_counter() - start
        return sum(event.profile.end - event.profile.start for event in events) * 1e-9

    def _enqueue(
        self, built: Built, program: Launch, grid: Shape, group: Shape, args: Sequence,
        offset: Shape | None = None,
    ) -> cl.Event:  # fmt: skip
        try:
            with _lock:
                event = built.kernel(self.queue, grid, group, *args, global_offset=offset)
        except self._failure as error:
            if math.prod(group) <= built.most_items:
                raise driver.explained(error, self.name) from None
            what, words = "work_group_size of the compiled kernel", program.source.words
            raise DoesNotFit(self._too_many_items(group, what, built.most_items, words)) from None
        return self._track(event)

    def _copy(self, target: Buffer | np.ndarray, origin: Buffer | np.ndarray) -> None:
        import pyopencl as cl

        try:
            event = cl.enqueue_copy(self.queue, target, origin)  # type: ignore[arg-type]
            event.wait()  # the copy has ended, but PoCL tells of a failed kernel only here
        except self._failure as error:
            raise driver.explained(error, self.name) from None
        self._track(event)

    def _track(self, event: cl.Event) -> cl.Event:
        """Keep the event if it is being timed, and make later commands wait for it."""
        if (timed := _timed.get()) is not None:
            timed.append(event)
        if not self.in_order:
            import pyopencl as cl

            cl.enqueue_barrier(self.queue)
        return event


def _facts(device: cl.Device) -> tuple[bool, Capacity, tuple[int, int]]:
    capacity = Capacity(
        device.max_work_group_size, tuple(device.max_work_item_sizes), device.local_mem_size,
        device.max_mem_alloc_size, bool(device.double_fp_config), device.max_compute_units,
    )  # fmt: skip
    generation = 0, 0
    if "cl_nv_device_attribute_query" in device.extensions:
        generation = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return driver.is_gpu(device), capacity, generation


_queue = cache(driver.new_queue)
