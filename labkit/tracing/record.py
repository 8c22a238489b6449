"""What a trace is: a table of memory accesses, with the arrays and sources that it refers to."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from labkit.core.machine import Array, Order
from labkit.tracing import analysis

#: The most accesses that one trace holds.
LIMIT = 4_000_000
#: Variables and running sums are kept for this many accesses, which is all that the stepper shows.
WATCHED = 100_000
#: Numbers and vectors, by name.
Variables = dict[str, float | list[float]]

EVENT = np.dtype(
    [
        ("write", "?"),
        ("outside", "?"),  # out of bounds, and so not carried out
        ("array", "i4"),  # position in Trace.arrays
        ("index", "i8"),  # of the element, in memory order
        ("value", "f8"),
        ("source", "i2"),  # position in Trace.sources
        ("line", "i4"),  # 1 is that source's first
        ("launch", "i4"),  # position in Trace.launches
        ("group", "i4"),
        ("worker", "i4"),  # a thread, a prange iteration, or a work-item within its group
        ("phase", "i4"),  # barriers passed
        ("epoch", "i4"),  # barriers passed that fence this kind of memory
        ("request", "i8"),  # shared by what one instruction moves: a vector, or a warp's accesses
    ]
)


class Text(NamedTuple):
    name: str
    text: str


@dataclass
class Memory:
    """One array that the kernel touched."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Order = "C"
    space: str = "global"  #: or "local", of which each work-group has its own
    initial: np.ndarray | None = None  #: its contents in memory order, or None if nothing set them

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.name, array.shape, array.dtype, "C" if array.is_dense("C") else "F")

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def as_matrix(self, flat: np.ndarray) -> np.ndarray:
        """A value for each place in memory, in this array's rows and columns."""
        shaped = flat.reshape(self.shape, order=self.order)
        return shaped.reshape(-1, *self.shape[-1:] or (1,))

    def element(self, index: int) -> str:
        """How the element at this place in memory is written: A[1, 2]."""
        if not 0 <= index < self.size:
            return f"{self.name}[{index}]"
        position = np.unravel_index(index, self.shape, self.order)
        return f"{self.name}[{', '.join(map(str, position))}]"


class Launch(NamedTuple):
    name: str
    grid: tuple[int, ...] = ()  #: empty on the CPU
    group: tuple[int, ...] = ()

    def who(self, group: int, worker: int) -> str:
        if not self.grid:
            return f"worker {worker}"
        groups = [size // part for size, part in zip(self.grid, self.group, strict=True)]
        place = [
            np.unravel_index(n, shape, "F") for n, shape in ((worker, self.group), (group, groups))
        ]
        item, within = (", ".join(map(str, position)) for position in place)
        return f"work-item ({item}) of group ({within})"


class Fault(NamedTuple):
    """Something wrong that is not itself an access to one of the arrays."""

    problem: str  #: as in a check's report
    message: str
    source: int = 0
    line: int | None = None
    step: int = 0  #: how many accesses came before it


@dataclass(repr=False)
class Trace:
    kernel: str
    operations: int  #: 2·M·N·K for a product
    arrays: list[Memory] = field(default_factory=list)
    sources: list[Text] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    events: np.ndarray = field(default_factory=lambda: np.empty(0, EVENT))
    #: For each of the first accesses, the variables of the worker that made it.
    variables: list[Variables] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    result: np.ndarray = field(default_factory=lambda: np.empty(0))  #: empty if it did not finish
    remark: str = ""

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        names = dict.fromkeys(memory.name for memory in self.arrays)
        counts = (
            f"{name}: {self.reads(name):,} reads, {self.writes(name):,} writes" for name in names
        )
        return "\n  ".join([f"Trace of {self.kernel}, {len(self):,} accesses", *counts])

    def operand(self, name: str) -> np.ndarray:
        """What an input held at the start."""
        memory = self.arrays[self.ids(name)[0]]
        assert memory.initial is not None
        return memory.as_matrix(memory.initial)

    def ids(self, name: str | None = None, space: str | None = None) -> list[int]:
        """Positions in `arrays`. Several share a name where each thread has its own."""
        if name is not None and all(memory.name != name for memory in self.arrays):
            known = ", ".join(dict.fromkeys(memory.name for memory in self.arrays))
            raise ValueError(f"this trace has no array {name!r}. It has {known}")
        return [
            position
            for position, memory in enumerate(self.arrays)
            if name in (None, memory.name) and space in (None, memory.space)
        ]

    def accesses(self, name: str | None = None, space: str | None = None) -> np.ndarray:
        """The events on one array, or in one space."""
        return self.events[np.isin(self.events["array"], self.ids(name, space))]

    def reads(self, name: str | None = None) -> int:
        """Elements read from one array, or from all of global memory."""
        return int((~self.accesses(name, None if name else "global")["write"]).sum())

    def writes(self, name: str | None = None) -> int:
        return int(self.accesses(name, None if name else "global")["write"].sum())

    def addresses(self, events: np.ndarray, line: int = 128) -> np.ndarray:
        """Byte addresses, with the arrays laid end to end and each starting on a new line."""
        sizes = np.array([memory.dtype.itemsize for memory in self.arrays])
        lengths = -(-sizes * [memory.size for memory in self.arrays] // line) * line
        starts = np.cumsum(lengths) - lengths
        return starts[events["array"]] + events["index"] * sizes[events["array"]]

    def cache(self, size: int = 1024, line: int = 64, ways: int = 4) -> analysis.CacheRun:
        """Play the global accesses through an LRU, write-allocate cache. Sizes are in bytes."""
        analysis.check_cache(size, line, ways)
        events = self.accesses(space="global")
        events = events[~events["outside"]]
        hit = analysis.simulate_cache(self.addresses(events, line), size, line, ways)
        missed = np.bincount(events["array"][~hit], minlength=len(self.arrays)).tolist()
        names = dict.fromkeys(self.arrays[i].name for i in self.ids(space="global"))
        by_array = {name: sum(missed[i] for i in self.ids(name)) for name in names}
        return analysis.CacheRun(int(hit.sum()), int((~hit).sum()), line, by_array, hit)

    def sectors(self, name: str | None = None) -> int:
        """32-byte sectors of global memory, summed over the requests of 32-item warps."""
        events = self.accesses(name, "global")
        return int(analysis.sectors(events["request"], self.addresses(events))[1].sum())

    def requests(self, name: str | None = None) -> int:
        return len(np.unique(self.accesses(name, None if name else "global")["request"]))

    def bank_conflicts(self, name: str | None = None) -> int:
        """Extra passes over 32 four-byte banks, summed over requests. A broadcast is free."""
        return int(self.conflicts_by_request(name)[1].sum())

    def conflicts_by_request(self, name: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        events = self.accesses(name, "local")
        sizes = np.array([memory.dtype.itemsize for memory in self.arrays])[events["array"]]
        return analysis.conflicts(events["request"], self.addresses(events), sizes)

    def bytes_moved(self, cache: analysis.CacheRun | None = None) -> int:
        """What the kernel asked of global memory, or what `cache` had to fetch for it."""
        if cache:
            return cache.misses * cache.line
        sizes = np.array([memory.dtype.itemsize for memory in self.arrays])
        return int(sizes[self.accesses(space="global")["array"]].sum())

    def intensity(self, cache: analysis.CacheRun | None = None) -> float:
        """Operations per byte moved."""
        return self.operations / max(self.bytes_moved(cache), 1)

    def add_source(self, name: str, text: str) -> int:
        if Text(name, text) not in self.sources:
            self.sources.append(Text(name, text))
        return self.sources.index(Text(name, text))


class TooLong(Exception):
    """Ends a run that has made as many accesses as it may."""


def poison(size: int, dtype: np.dtype) -> np.ndarray:
    """What memory holds before anything writes it."""
    return np.full(size, np.nan if dtype.kind == "f" else 113, dtype)
