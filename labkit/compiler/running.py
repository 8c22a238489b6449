"""One launch of instrumented code, on the CPU. The structs and numbers mirror runtime.c."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from labkit.compiler import clang, loading
from labkit.compiler.front import Prepared
from labkit.compiler.instrument import instrument
from labkit.compiler.sites import GLOBAL, LOCAL, Instrumented, Mode, tag_of
from labkit.core import interrupts
from labkit.core.machine import Local, Shape

(
    READ, WRITE, SET, DECLARE, ENTER, LEAVE, GET, TEST, PRIVATE_OUTSIDE, MISALIGNED, UNSET, ASSERT,
    BARRIER, WARP_BARRIER, ENDLESS, TOO_DEEP, NO_MEMORY, BAD_FREE,
) = range(18)  # fmt: skip
OUTSIDE, ATOMIC = 32, 64
REGION = np.dtype([(x, "i8") for x in "tag size start room space variable site".split()])  # noqa: SIM905
_RECORD = (
    "kind site region size value group thread phase epoch warp_epoch run turn visit other stretch"
)
RECORD = np.dtype([("offset", "i8"), *((name, "i4") for name in _RECORD.split()), ("weight", "f4")])
_LAUNCH = (
    "rank groups_to_run is_cuda is_traced has_history prints fill is_sample first_group "
    "most_accesses most_watched most_sets most_rounds sites slots given start resume arguments "
    "reached visits regions log values "
    "region_count records bytes watched_records is_full row_index row_length stop"
)
LAUNCH = np.dtype([("local", "i8", 3), ("groups", "i8", 3), *((x, "i8") for x in _LAUNCH.split())])
NO_LIMIT = 1 << 62
#: For each sign of the poison, the byte that fills unwritten memory: it makes NaN or a huge number.
_FILLS = {0: 0xFF, 1: 0x5F, -1: 0xDF}
_one_launch = threading.Lock()  # the runtime has one set of variables


class Unstored(NamedTuple):
    """An array that has a size but no memory. A sample takes these in place of real arrays."""

    nbytes: int


RunArgument = np.ndarray | Unstored | Local | np.generic


class Options(NamedTuple):
    most_accesses: int = 0  #: how many accesses the log may hold
    most_watched: int = 0  #: variables are recorded only during this many accesses
    most_sets: int = 0  #: how many values of variables the log may hold
    #: How many rounds of loops may run before a thread ends or a traced access is made.
    most_rounds: int = NO_LIMIT
    most_groups: int = NO_LIMIT
    poison_sign: int = 0
    prints: bool = True
    first_group: int = 0  #: the group that a sample runs
    fill: int | None = None  #: replaces the poison. In a sample, it is the seed of the arrays


class Run(NamedTuple):
    """The log of a launch, and all else that the runtime recorded."""

    code: Instrumented
    log: np.ndarray
    values: np.ndarray  #: the bytes that the records refer to
    regions: np.ndarray  #: the globals, the arrays among the arguments, and what the kernel made
    #: For each of the first regions, the position of its argument or else its first contents.
    origins: list[int | np.ndarray]
    reached: np.ndarray  #: for each site: 1 if it ran or, at a loop, the most tests in one pass
    watched_records: int  #: how many records the log had when it stopped recording variables
    is_full: bool
    row: tuple[int, int]  #: the first index that left its row, and the row's length
    visits: np.ndarray  #: in a sample: how often each thread would reach each site in a whole run


class Compiled(NamedTuple):
    code: Instrumented
    library: loading.Library
    is_cuda: bool
    mode: Mode

    def run(
        self, groups: Shape, group: Shape, arguments: Sequence[RunArgument], options: Options
    ) -> Run:
        """Run a grid of `groups`, each of the shape `group`. The arrays must be contiguous."""
        regions, origins, slots, _memory = self._lay_out(arguments)
        reached = np.zeros(len(self.code.sites) + 1, np.int32)
        is_sample = self.mode == "sampled"
        visits = np.zeros((math.prod(group) if is_sample else 0, len(self.code.sites)))
        launch = np.zeros((), LAUNCH)
        launch["local"], launch["groups"] = (*group, 1, 1)[:3], (*groups, 1, 1)[:3]
        given = options._asdict() | {
            "rank": len(group), "groups_to_run": min(math.prod(groups), options.most_groups),
            "is_cuda": self.is_cuda, "is_traced": self.mode != "checked",
            "has_history": self.mode == "history",
            "is_sample": is_sample, "visits": visits.ctypes.data,
            "fill": options.fill or _FILLS[options.poison_sign], "sites": len(self.code.sites),
            "slots": self.code.slots, "given": len(regions), "start": self.library["lk_main"],
            "resume": self.library["lk_resume"], "arguments": slots.ctypes.data,
            "reached": reached.ctypes.data,
            "regions": regions.ctypes.data,
        }  # fmt: skip
        for name in given.keys() & set(_LAUNCH.split()):
            launch[name] = given[name]

        def read(start: str, count: str, dtype: np.dtype) -> np.ndarray:
            return _view(int(launch[start]), int(launch[count]) * dtype.itemsize).view(dtype).copy()

        def work() -> Run:
            with _one_launch:
                call(loading.runtime()["lk_launch"], launch)
                try:
                    return Run(
                        self.code, read("log", "records", RECORD),
                        read("values", "bytes", np.dtype("u1")),
                        read("regions", "region_count", REGION), origins, reached[:-1],
                        int(launch["watched_records"]), bool(launch["is_full"]),
                        (int(launch["row_index"]), int(launch["row_length"])), visits,
                    )  # fmt: skip
                finally:
                    call(loading.runtime()["lk_release"], launch)

        return interrupts.in_background(work, partial(_stop, launch))

    def _lay_out(
        self, arguments: Sequence[RunArgument]
    ) -> tuple[np.ndarray, list[int | np.ndarray], np.ndarray, list[np.ndarray]]:
        """Return the regions, their origins, lk_main's arguments, and the memory to keep alive."""
        table = _view(self.library["lk_globals"], 16 * len(self.code.globals)).view(np.int64)
        memory: list[np.ndarray] = []
        origins: list[int | np.ndarray] = []
        rows: list[tuple[int, ...]] = []

        def add(contents: np.ndarray, origin: int | np.ndarray, space: int, skew: int = 0) -> int:
            tag, size = tag_of(len(rows)) + skew, contents.nbytes
            rows.append((tag, size, contents.ctypes.data, size, space, -1, -1))
            memory.append(contents)
            origins.append(origin)
            return tag

        for variable, (start, size) in zip(self.code.globals, table.reshape(-1, 2), strict=True):
            if variable.is_dynamic and isinstance(last := arguments[-1], Local):
                size, arguments = last.nbytes, arguments[:-1]
            initial = _view(start, size).copy() if start else np.zeros(size, np.uint8)
            contents = initial.copy() if start else np.zeros(size, np.uint8)
            add(contents, initial, variable.space, variable.skew)

        slots, tags = np.zeros(len(arguments) + 1, np.int64), dict[int, int]()
        for position, x in enumerate(arguments):
            if isinstance(x, Local):
                slots[position] = add(np.zeros(x.nbytes, np.uint8), position, LOCAL)
            elif isinstance(x, Unstored):
                if id(x) not in tags:
                    rows.append((tag_of(len(rows)), x.nbytes, 0, x.nbytes, GLOBAL, -1, -1))
                    origins.append(position)
                slots[position] = tags.setdefault(id(x), rows[-1][0])
            elif isinstance(x, np.ndarray):
                slots[position] = tags[id(x)] = tags.get(id(x)) or add(x, position, GLOBAL)
            else:
                slots[position : position + 1].view(x.dtype)[0] = x
        regions = np.array(rows, REGION) if rows else np.zeros(1, REGION)
        return regions, origins, slots, memory


@lru_cache(maxsize=64)
def compile_checked(kernel: Prepared, mode: Mode) -> Compiled:
    """Instrument, compile and load a kernel. A trace is not optimised: its time is in runtime.c."""
    code = instrument(kernel, mode)
    flags = ("-x", "ir", "-O2" if mode == "checked" else "-O0", *clang.HOST, *clang.OBJECT)
    library = loading.load(clang.run(code.text, *flags), "lk_main", "lk_resume", "lk_globals")
    return Compiled(code, library, kernel.unit.language == "cuda", mode)


def call(function: int, argument: np.ndarray) -> None:
    """Call the C function at this address with a pointer to `argument`."""
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(argument.ctypes.data)


def _stop(launch: np.ndarray, wait: Callable[[], object]) -> None:
    launch["stop"] = 1
    wait()


def _view(address: int, size: int) -> np.ndarray:
    if not size:
        return np.empty(0, np.uint8)
    return np.ctypeslib.as_array((ctypes.c_uint8 * int(size)).from_address(int(address)))
