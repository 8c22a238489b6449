"""Tracing on the CPU: the kernel's own Python source, run on recording arrays."""

import dis
import linecache
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from labkit.core.machine import Array, Order, Shape
from labkit.cpu.learner import WHOLE_FILE, source_of
from labkit.cpu.program import Program, Variant
from labkit.cpu.running import interpret
from labkit.tracing.arrays import Recorded
from labkit.tracing.record import (
    EVENT,
    WATCHED,
    Fault,
    Launch,
    Memory,
    TooLong,
    Trace,
    Variables,
    poison,
)

Function = Callable[..., object]
_ALLOCATORS = [
    f"{fill}{like}" for fill in ("empty", "zeros", "ones", "full") for like in ("", "_like")
]


class TracingHost:
    """A machine on which every kernel is interpreted, and threads run one after another."""

    def __init__(self, trace: Trace, limit: int, watch: bool) -> None:
        self.trace, self.limit, self.watched = trace, limit, WATCHED if watch else 0
        self.rows: list[tuple] = []  # of Trace.events
        self.contents: list[np.ndarray] = []
        self.worker = self.phase = 0
        self.in_parallel = False
        self.places: dict[types.CodeType, tuple[int, int]] = {}  # its source, and lines before it
        self.twins: dict[Function, Function] = {}
        trace.launches.append(Launch(trace.kernel))

    # What a plan calls

    def allocate(self, array: Array) -> Recorded:
        if array.per_worker:  # a list will do, since a kernel only picks its own
            own = Array.dense(array.name, array.shape[1:], array.dtype)
            return [self.allocate(own) for _ in range(array.shape[0])]  # type: ignore[return-value]
        return self._register(Memory.of(array), poison(array.size, array.dtype))

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Recorded:
        memory = Memory(name, array.shape, array.dtype, order, initial=array.flatten(order))
        return self._register(memory, array.flatten(order))

    def download(self, array: Recorded, out: np.ndarray) -> np.ndarray:
        out[...] = array._unrecorded()
        return out

    def transpose(self, array: Recorded) -> Recorded:
        return array.T

    def bind(self, program: Program, work: float = 0) -> Function:
        if not isinstance(program, Variant):
            return partial(interpret, self.interpreted(program), False)
        kernel = partial(interpret, self.interpreted(program.load()), program.for_each)

        def on_each_worker(*args: int) -> None:
            for worker in self._side_by_side(range(args[-1])):
                kernel(*args, worker)

        return on_each_worker if program.parallel else kernel

    def finish(self) -> None:
        self.trace.events = np.array(self.rows, EVENT)

    # What the arrays call

    def note(
        self, array: int, write: bool, indices: Sequence[int] | np.ndarray, outside: bool = False
    ) -> None:
        frame: types.FrameType | None = sys._getframe(2)
        while frame and frame.f_code not in self.places:
            frame = frame.f_back
        source, before = self.places[frame.f_code] if frame else (0, -1)
        line, request = frame.f_lineno - before if frame else 1, len(self.rows)
        if request + len(indices) > self.limit:
            raise TooLong
        if request < self.watched:
            self.trace.variables += [self._variables(frame)] * len(indices)
        rest = (source, line, 0, 0, self.worker, self.phase, self.phase, request)
        for index in indices:
            value = 0 if outside else self.contents[array][index]
            self.rows.append((write, outside, array, index, value, *rest))

    def note_outside(self, array: int, write: bool, index: int, key: str, shape: Shape) -> None:
        self.note(array, write, (index,), outside=True)
        if not self.trace.faults:
            memory = self.trace.arrays[array]
            what = memory.name if shape == memory.shape else f"a slice of {memory.name}"
            wraps = " Python would wrap a negative index round to the far end." * ("-" in key)
            verb = "writes" if write else "reads"
            message = f"It {verb} [{key}] of {what}, which has shape {shape}.{wraps}"
            (source, line), step = self.rows[-1][5:7], len(self.rows) - 1
            self.trace.faults.append(Fault("out_of_bounds", message, source, line, step))

    def fault_of(self, error: BaseException) -> Fault | None:
        """None unless `error` arose inside the kernel."""
        said, fault = f"{type(error).__name__}: {error}", None
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code in self.places:
                source, before = self.places[frame.f_code]
                fault = Fault("exception", said, source, line - before, len(self.rows))
        return fault

    # Turning a compiled function back into Python

    def interpreted(self, function: Function) -> Function:
        """A twin of `function`: its helpers are interpreted too, and its np and prange record."""
        plain = getattr(function, "py_func", function)
        if not isinstance(plain, types.FunctionType):
            return function
        if plain not in self.twins:
            serial = function is not plain and not vars(function)["targetoptions"].get("parallel")
            names = dict(plain.__globals__)
            cells = tuple(types.CellType() for _ in plain.__closure__ or ())
            twin = types.FunctionType(plain.__code__, names, None, plain.__defaults__, cells)
            twin.__kwdefaults__ = plain.__kwdefaults__
            self.twins[plain] = twin
            place = self._source_of(plain)
            for code in _codes(plain.__code__):
                self.places[code] = place
                for name in [name for name in code.co_names if name in plain.__globals__]:
                    names[name] = self._swap(plain.__globals__[name], plain, serial)
            for cell, original in zip(cells, plain.__closure__ or (), strict=True):
                cell.cell_contents = self._swap(original.cell_contents, plain, serial)
        return self.twins[plain]

    def _swap(self, value: object, user: types.FunctionType, serial: bool) -> object:
        if isinstance(value, types.ModuleType):
            return _Module(value, lambda member: self._swap(member, user, serial))
        if not callable(value):
            return value
        name, home = getattr(value, "__name__", None), getattr(value, "__module__", None) or ""
        if name == "prange" and home.startswith("numba"):
            return range if serial else lambda *bounds: self._side_by_side(range(*bounds))
        if name in _ALLOCATORS and value is getattr(np, name):
            return lambda *args, **options: self._allocate(value, *args, **options)
        own_helper = isinstance(value, types.FunctionType) and home == user.__module__
        return self.interpreted(value) if own_helper or hasattr(value, "py_func") else value

    def _source_of(self, function: types.FunctionType) -> tuple[int, int]:
        """A rung is shown as its whole file, and a learner's function by itself."""
        module = function.__module__ or ""
        if module.startswith(("labkit_", "labkit.")):
            path = function.__code__.co_filename
            return self.trace.add_source(Path(path).name, "".join(linecache.getlines(path))), 0
        text, before = source_of(function)
        name = (
            Path(function.__code__.co_filename).name if module == WHOLE_FILE else function.__name__
        )
        return self.trace.add_source(name, text), before

    def _allocate(
        self, allocator: Callable[..., np.ndarray], like: object, *args: object, **options: object
    ) -> Recorded | np.ndarray:
        """An array that the kernel makes for itself, under the name that it is assigned to."""
        like = like._unrecorded() if isinstance(like, Recorded) else like
        array, frame = allocator(like, *args, **options), sys._getframe(2)
        if array.dtype.kind not in "biuf":
            return array
        after = next(i for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
        name = str(np.ravel(after.argval)[0]) if after.opname.startswith("STORE") else "temporary"
        name += "′" * (name in ("A", "B", "C"))
        if allocator in (np.empty, np.empty_like):
            return self.allocate(Array.dense(name, array.shape, array.dtype))
        return self.upload(name, array)

    def _side_by_side(self, workers: range) -> Iterator[int]:
        """Each turn is a worker of its own, with a barrier before them all and one after."""
        if self.in_parallel:  # as in Numba, only the outermost loop is parallel
            yield from workers
            return
        self.in_parallel, self.phase = True, self.phase + 1
        try:
            for self.worker in workers:  # noqa: UP028
                yield self.worker
        finally:
            self.in_parallel, self.worker, self.phase = False, 0, self.phase + 1

    def _register(self, memory: Memory, contents: np.ndarray) -> Recorded:
        self.trace.arrays.append(memory)
        self.contents.append(contents)
        index = np.arange(memory.size).reshape(memory.shape, order=memory.order)
        return Recorded(self, len(self.contents) - 1, contents, index)

    def _variables(self, frame: types.FrameType | None) -> Variables:
        """The numbers and vectors of this call and its callers. An inner name hides an outer."""
        if frame is None or frame.f_code not in self.places:
            return {}
        found: Variables = {}
        for name, value in frame.f_locals.items():
            if isinstance(value, int | float):
                found[name] = value
            elif isinstance(value, np.generic | np.ndarray) and value.size <= 64:
                found[name] = value.tolist()
        return found | self._variables(frame.f_back) | found  # the inner ones come first


class _Module:
    """A module whose members pass through `swap`: np.zeros, numba.prange, a helper."""

    def __init__(self, module: types.ModuleType, swap: Callable[[object], object]) -> None:
        self._module, self._swap = module, swap

    def __getattr__(self, name: str) -> object:
        setattr(self, name, member := self._swap(getattr(self._module, name)))
        return member


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
