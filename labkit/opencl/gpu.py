"""What the launch of a kernel in OpenCL C, CUDA or C can ask of its machine."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import pieces, whole_number
from labkit.core.machine import Array, Buffer, Local, Order, Shape, check_order
from labkit.core.recording import Clear, Recorder, Recording
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.opencl import build
from labkit.opencl.program import EntryPoint, Program
from labkit.opencl.source import OPENCL, Source, Words, specialise

#: The size of a grid or a work-group. One number stands for one dimension.
Extent: TypeAlias = int | Sequence[int]
#: Kernels index with 32-bit ints. The margin is for tiles that hang over the edge.
MOST_ELEMENTS = 2**31 - 2**20
#: The work-groups to try for a kernel that works with any size of group, the best first.
_ANY_GROUP = ((32, 8), (16, 4), (4, 1), (1, 1))
#: NVIDIA's limits. An H100 has the most shared memory for one block.
_THREADS, _THREADS_IN_Z, _BLOCKS_IN_Y_AND_Z = 1024, 64, 65535
_STATIC_SHARED, _SHARED = 48 << 10, 227 << 10


class Capacity(NamedTuple):
    items: int  #: the most work-items in one work-group
    items_by_axis: Shape
    local_bytes: int
    buffer_bytes: int = 1 << 40
    has_float64: bool = True
    units: int = 1  #: compute units


class Launch(NamedTuple):
    """One function of a source, over a grid that is rounded up to whole work-groups."""

    source: Source
    function: str
    grid: Shape
    #: The first of these that the compiled kernel allows is used, or else the last.
    groups: tuple[Shape, ...]
    types: build.Types
    local_bytes: int = 0  #: the size of its arguments in local memory


class Gpu(Recorder[Launch | Clear], ABC, Generic[Buffer]):
    """An OpenCL device, an NVIDIA GPU, or the CPU in the place of one."""

    name: str
    capacity: Capacity
    semiring: Semiring = PLUS_TIMES
    is_gpu = False
    generation = (0, 0)  #: NVIDIA's compute capability, if OpenCL reports one
    checks_bounds = False
    caveat = ""  #: what a reader of its times must know

    # What a launch calls

    def empty(
        self, name: str, shape: Shape, dtype: DTypeLike = "float32", order: Order = "C"
    ) -> Array:
        """Return a scratch array, which holds anything at first."""
        assert self.recording, "outside a launch, use allocate"
        array = Array.dense(str(name), sizes_of("shape", shape, 0, 32), dtype, check_order(order))
        return self.recording.add_temporary(self.check_room(array))

    def program(self, file: str, dtype: DTypeLike, **macros: object) -> Program:
        """Return a built-in program, for elements of this type and the product's semiring."""
        return Program(specialise(file, np.dtype(dtype), self.semiring, tuple(macros.items())))

    def call(
        self, program: Program, function: str | None, grid: Extent, local: Extent | None,
        *args: object,
    ) -> None:  # fmt: skip
        """Launch a kernel. `grid` counts work-items, and is rounded up to whole groups of `local`.

        If `local` is None, labkit chooses the group. Numbers take their parameter's type.
        """
        entry = self.entry(program, function)
        values, grid = entry.converted(args), sizes_of("grid", grid, least=0)
        if local is not None:
            local = sizes_of("local", local)
            rank = max(len(grid), len(local))
            grid, local = (*grid, 1, 1)[:rank], (*local, 1, 1)[:rank]
            _check_launch(entry, grid, local, values)
        if all(grid):
            self.launch(entry.source, entry.function, grid, local, values)

    def entry(self, program: Program, function: str | None) -> EntryPoint:
        if not isinstance(program, Program):
            raise TypeError(f"gpu.call takes a lk.Program first, not {type(program).__name__}")
        return program.entry(function)

    def launch(
        self, source: Source, function: str, grid: Shape, group: Shape | None, args: Sequence
    ) -> None:
        """Launch a kernel as `call` does. Each number must be a NumPy scalar of the right type."""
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
        """Raise DoesNotFit if the device has too little. Some drivers fail, and do not say why."""
        if needed and needed > self.capacity.local_bytes:
            raise DoesNotFit(
                f"the tiles need {needed:,} bytes of {words.local} memory, beyond the limit of "
                f"{self.name} (local_mem_size, {self.capacity.local_bytes:,} bytes)"
            )

    def check_group(self, group: Shape, words: Words = OPENCL) -> Shape:
        if refusal := self._beyond_limits(group, words):
            raise DoesNotFit(refusal)
        return group

    def check_room(self, array: Array) -> Array:
        size, limit = array.nbytes, self.capacity.buffer_bytes
        if array.dtype == np.float64 and not self.capacity.has_float64:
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

    # What a plan calls, as in `Machine`

    @abstractmethod
    def allocate(self, array: Array) -> Buffer: ...

    @abstractmethod
    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Buffer: ...

    @abstractmethod
    def download(self, array: Buffer, out: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., object]: ...

    def transpose(self, array: Buffer) -> Buffer:
        return array  # a buffer has no shape

    def try_groups(self, recording: Recording[Launch | Clear]) -> None:
        """Raise DoesNotFit now, if only a launch would show that a group is too large."""

    def time(self, work: Callable[[], object]) -> float:
        """Return the seconds that this machine takes for the kernels and copies of `work`."""
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def _beyond_limits(self, group: Shape, words: Words = OPENCL) -> str:
        most, limits = self.capacity.items, self.capacity.items_by_axis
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


def sizes_of(name: str, given: Extent, least: int = 1, most_axes: int = 3) -> Shape:
    sizes = tuple(given) if isinstance(given, Sequence | np.ndarray) else (given,)
    if not 1 <= len(sizes) <= most_axes:
        raise ValueError(f"{name} needs one to three sizes, not {given!r}")
    return tuple(whole_number(name, size, least) for size in sizes)


def _check_launch(entry: EntryPoint, grid: Shape, group: Shape, args: Sequence[object]) -> None:
    """Raise an error if a launch passes a limit of its source or, in CUDA, one of NVIDIA's."""
    if entry.required_group and (*group, 1, 1)[:3] != entry.required_group:
        said = f"its reqd_work_group_size is {entry.required_group}, but `local` is {group}"
        raise Unsupported(said)
    if entry.source.language != "cuda":
        return
    threads, dynamic = math.prod(group), sum(x.nbytes for x in args if isinstance(x, Local))
    blocks = max(map(pieces, grid[1:], group[1:]), default=1)
    if 0 < entry.most_threads < threads:
        raise DoesNotFit(
            f"its __launch_bounds__ allow {entry.most_threads} threads, and a block has {threads}"
        )
    for what, needed, limit in (
        ("threads in a block", threads, _THREADS),
        ("threads along a block's z", (*group, 1, 1)[2], _THREADS_IN_Z),
        ("blocks along the grid's y or z", blocks, _BLOCKS_IN_Y_AND_Z),
        ("bytes of static shared memory", entry.static_bytes, _STATIC_SHARED),
        ("bytes of shared memory", entry.static_bytes + dynamic, _SHARED),
    ):
        if needed > limit:
            raise DoesNotFit(f"it needs {needed:,} {what}, and NVIDIA's limit is {limit:,}")
