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
from labkit.core.errors import CompileError, DoesNotFit, Unsupported
from labkit.core.kernel import check_order, pieces, round_up, whole_number
from labkit.core.machine import Array, Local, Order, Shape
from labkit.core.recording import Recorder, Recording
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.opencl import build, discovery, driver, pool, proof
from labkit.opencl.build import Built
from labkit.opencl.discovery import DeviceName
from labkit.opencl.program import Entry, Program
from labkit.opencl.signature import with_size_t
from labkit.opencl.slices import run_in_slices
from labkit.opencl.source import OPENCL, Source, Words, specialise

if TYPE_CHECKING:
    import pyopencl as cl
    from pyopencl import MemoryObjectHolder as Buffer

#: A device, whose queue is then labkit's own, or the queue of a caller.
Place: TypeAlias = "DeviceName | cl.CommandQueue"
#: Of a grid or a work-group. One number stands for one dimension.
Sizes: TypeAlias = int | Sequence[int]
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
    function: str
    grid: Shape
    groups: tuple[
        Shape, ...
    ]  #: the first that the compiled kernel allows is used, or else the last
    types: build.Types
    local_bytes: int = 0  #: of its arguments in local memory


class Clear(NamedTuple):
    """Fills an array with zeros."""

    nbytes: int


class Device(Recorder[Launch | Clear]):
    def __init__(self, device: Place = None, semiring: Semiring = PLUS_TIMES) -> None:
        discovery.find_device()  # says why, if OpenCL cannot be used
        import pyopencl as cl

        if not isinstance(device, cl.CommandQueue):
            with _lock:
                device = _queue(discovery.find_device(device))[1]
        self.queue, self._failure = device, cl.Error
        self.info, self.semiring = self.queue.device, semiring
        self.name = driver.name_of(self.info)
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self.in_order = not self.queue.properties & out_of_order

    # What a launch calls

    def empty(
        self, name: str, shape: Shape, dtype: DTypeLike = "float32", order: Order = "C"
    ) -> Array:
        """A scratch array, which holds anything at first."""
        assert self.recording, "outside a launch, use allocate"
        array = Array.dense(str(name), sizes_of("shape", shape, 0, 32), dtype, check_order(order))
        return self.recording.add_temporary(self.check_room(array))

    def clear(self, array: Array) -> None:
        """Fill an array with zeros."""
        assert self.recording
        self.recording.add_call(Clear(array.nbytes), array)

    def program(self, file: str, dtype: DTypeLike, **macros: object) -> Program:
        """A built-in source, for elements of this type and the product's semiring."""
        return Program(specialise(file, np.dtype(dtype), self.semiring, tuple(macros.items())))

    def call(
        self,
        program: Program,
        function: str | None,
        grid: Sizes,
        local: Sizes | None,
        *args: object,
    ) -> None:
        """Launch a kernel. `grid` counts work-items, and is rounded up to whole groups of `local`.

        A `local` of None is for kernels that work with any. Numbers take their parameter's type.
        """
        entry = self.entry(program, function)
        values, grid = entry.converted(args), sizes_of("grid", grid, least=0)
        if local is not None:
            local = sizes_of("local", local)
            rank = max(len(grid), len(local))
            grid, local = (*grid, 1, 1)[:rank], (*local, 1, 1)[:rank]
        if all(grid):
            self.launch(entry.source, entry.function, grid, local, values)

    def entry(self, program: Program, function: str | None) -> Entry:
        if not isinstance(program, Program):
            raise TypeError(f"gpu.call takes a lk.Program first, not {type(program).__name__}")
        try:
            return program.entry(function)
        except CompileError:
            if not program.is_cuda:  # a plain mistake can hide a kernel from the parser
                build.compile_source(
                    self.queue.context, self.queue.device, with_size_t(program.source)
                )
            raise

    def launch(
        self, source: Source, function: str, grid: Shape, group: Shape | None, args: Sequence
    ) -> None:
        """As `call`, where each number is already a NumPy scalar of the right type."""
        groups: tuple[Shape, ...]
        if group is None:
            shapes = (
                (*x, 1)[: len(grid)] if len(grid) > 1 else (math.prod(x),) for x in _ANY_GROUP
            )
            groups = tuple(shape for shape in shapes if not self._beyond_limits(shape))
        else:
            groups = (self.check_group(group, source.words),)
        types = tuple(x.dtype if isinstance(x, np.generic) else None for x in args)
        local_bytes = sum(x.nbytes for x in args if isinstance(x, Local))
        program = Launch(source, function, grid, groups, types, local_bytes)
        if self.recording:
            self.recording.add_call(program, *args)
        else:
            self.bind(program)(*args)

    def check_local_memory(self, needed: int, words: Words = OPENCL) -> None:
        """Some drivers fail to build a kernel that needs too much, and do not say why."""
        if needed and needed > self.info.local_mem_size:
            raise DoesNotFit(
                f"the tiles need {needed:,} bytes of {words.local} memory, beyond the limit of "
                f"{self.name} (local_mem_size, {self.info.local_mem_size:,} bytes)"
            )

    def check_group(self, group: Shape, words: Words = OPENCL) -> Shape:
        if refusal := self._beyond_limits(group, words):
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

    def allocate(self, array: Array, is_result: bool = False) -> Buffer:
        """Memory for work on this queue alone, unless it is a result that the caller will hold."""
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

    def transpose(self, array: Buffer) -> Buffer:
        return array  # a buffer has no shape

    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., None]:
        import pyopencl as cl

        if isinstance(program, Clear):
            zero, size = np.zeros(1, np.uint8), max(1, program.nbytes)
            return lambda x: self._follow(cl.enqueue_fill_buffer(self.queue, x, zero, 0, size))
        built, group = self.build(program)
        grid = tuple(map(round_up, program.grid, group))
        # What even a slow device of this size does in about `interrupts.LONGEST_RUN`.
        units = self.info.max_compute_units
        brief = units << (27 if driver.is_gpu(self.info) else 25)
        may_be_long = work > brief and len(grid) == 2

        def enqueue(*args: object) -> None:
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

        return enqueue

    def build(self, program: Launch) -> tuple[Built, Shape]:
        """The compiled kernel, and the work-group to launch it with."""
        driver.check_not_forked()
        built = build.build(
            self.queue.context, self.queue.device, program.source, program.function, program.types
        )
        if not program.source.edit:  # which can take it past the limit that the driver reports
            self.check_local_memory(built.local_bytes + program.local_bytes, program.source.words)
        # NVIDIA says 256 for every kernel. So a larger group is tried, and the launch decides.
        within = (x for x in program.groups if math.prod(x) <= built.most_items)
        group, required = next(within, program.groups[-1]), built.required_group
        if any(required) and (*group, 1, 1)[:3] != required:
            raise Unsupported(f"its reqd_work_group_size is {required}, but `local` is {group}")
        return built, group

    def try_groups(self, recording: Recording[Launch | Clear]) -> None:
        """Launch one group of each kernel that may be refused, to raise DoesNotFit now."""
        for program, args in recording.calls:
            if isinstance(program, Launch):
                built, group = self.build(program)
                if math.prod(group) > built.most_items:
                    values = (self.allocate(x) if isinstance(x, Array) else x for x in args)
                    self.bind(program._replace(grid=group))(*values)

    def time(self, work: Callable[[], object]) -> float:
        """Seconds for the kernels and copies which `work` gives the device. Its own clock leaves
        out the gaps between them. If that clock is wrong, the host's is used."""
        is_wrong = proof.failure(proof.keeps_time, self.queue.device)
        events: list[cl.Event] = []
        self.queue.finish()
        token, start = _timed.set(events), time.perf_counter()
        try:
            work()
        finally:
            _timed.reset(token)
        self.queue.finish()
        if is_wrong:
            return time.perf_counter() - start
        return sum(event.profile.end - event.profile.start for event in events) * 1e-9

    def _enqueue(
        self, built: Built, program: Launch, grid: Shape, group: Shape, args: Sequence,
        offset: Shape | None = None,
    ) -> None:  # fmt: skip
        try:
            with _lock:
                event = built.kernel(self.queue, grid, group, *args, global_offset=offset)
        except self._failure as error:
            if math.prod(group) <= built.most_items:
                raise driver.explained(error, self.name) from None
            what, words = "work_group_size of the compiled kernel", program.source.words
            raise DoesNotFit(self._too_many_items(group, what, built.most_items, words)) from None
        self._follow(event)

    def _copy(self, target: Buffer | np.ndarray, origin: Buffer | np.ndarray) -> None:
        import pyopencl as cl

        try:
            self._follow(cl.enqueue_copy(self.queue, target, origin))  # type: ignore[arg-type]
        except self._failure as error:  # a kernel's failure shows at the next wait
            raise driver.explained(error, self.name) from None

    def _follow(self, event: cl.Event) -> None:
        if (timed := _timed.get()) is not None:
            timed.append(event)
        if not self.in_order:
            import pyopencl as cl

            cl.enqueue_barrier(self.queue)

    def _beyond_limits(self, group: Shape, words: Words = OPENCL) -> str:
        most, limits = self.info.max_work_group_size, self.info.max_work_item_sizes
        if math.prod(group) > most:
            return self._too_many_items(group, "max_work_group_size", most, words)
        if any(size > limit for size, limit in zip(group, limits, strict=False)):
            return (
                f"a {words.group} of {group} is beyond the limit of {self.name} along one "
                f"dimension (max_work_item_sizes, {tuple(limits)})"
            )
        return ""

    def _too_many_items(self, group: Shape, what: str, limit: int, words: Words) -> str:
        size = f"{words.group} of {math.prod(group)} {words.item}s"
        return f"a {size} is beyond the limit on {self.name} ({what}, {limit})"


def sizes_of(name: str, given: Sizes, least: int = 1, most_axes: int = 3) -> Shape:
    sizes = tuple(given) if isinstance(given, Sequence | np.ndarray) else (given,)
    if not 1 <= len(sizes) <= most_axes:
        raise ValueError(f"{name} needs one to three sizes, not {given!r}")
    return tuple(whole_number(name, size, least) for size in sizes)


_queue = cache(driver.new_queue)
