"""Tracing OpenCL C, CUDA and C: the instrumented code runs on the CPU, and its log is read."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from labkit.compiler import front
from labkit.compiler.running import NO_LIMIT, Compiled, Options, compile_checked
from labkit.core import isolation
from labkit.core.errors import CompileError, Unsupported, Untraceable
from labkit.core.integers import round_up
from labkit.core.machine import Array, Order, poison
from labkit.core.recording import Recording
from labkit.machines import simulator
from labkit.machines.simulator import HostBuffer, Simulator, SimulatorArgument
from labkit.opencl import build, gpu
from labkit.opencl.device import Device
from labkit.opencl.discovery import devices
from labkit.opencl.source import Source
from labkit.tracing.compiled_history import CompiledHistory
from labkit.tracing.decode import LogReader
from labkit.tracing.history import MOST_STEPS
from labkit.tracing.record import EVENT, WATCHED, Detail, Memory, TooLong, Trace, TracedLaunch

MOST_ITEMS = 1 << 20
#: A loop counts as endless after this many rounds with no access.
MOST_ROUNDS = 1 << 24
_MOST_SETS = 25 * WATCHED  # the most values of variables that one launch records


class TracingGpu(Simulator):
    """A machine that logs every access of the kernels that it runs."""

    def __init__(self, trace: Trace, limit: int, detail: Detail, recording: Recording) -> None:
        self.trace, self.limit, self.detail = trace, limit, detail
        #: Whether arrays take the names of the parameters. Two launches could give two names.
        self.renames = sum(isinstance(x.program, gpu.Launch) for x in recording.calls) == 1
        self.buffers: list[HostBuffer] = []  # kept alive, so that no two have the same id
        self.numbers: dict[int, int] = {}  # positions in the trace's arrays, by a buffer's id
        self.logs = [np.empty(0, EVENT)]
        self.history = CompiledHistory() if detail & Detail.HISTORY else None

    def allocate(self, array: Array) -> HostBuffer:
        buffer = HostBuffer(array, poison(array.size, array.dtype, self.trace.poison_sign))
        self.numbers[id(buffer)] = len(self.trace.arrays)
        self.buffers.append(buffer)
        self.trace.arrays.append(Memory.of(array))
        return buffer

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> HostBuffer:
        buffer = super().upload(name, array, order)
        self.trace.arrays[-1].order, self.trace.arrays[-1].initial = order, buffer.contents.copy()
        return buffer

    def finish(self) -> None:
        self.trace.events = np.concatenate(self.logs)
        self.trace.history = self.history.finish() if self.history else None

    def _clear(self, buffer: HostBuffer) -> None:
        super()._clear(buffer)
        if all(self.numbers[id(buffer)] not in log["array"] for log in self.logs):
            self.trace.arrays[self.numbers[id(buffer)]].initial = buffer.contents.copy()

    def _bind(self, launch: gpu.Launch) -> Callable[..., object]:
        self.trace.add_source(launch.source.name, launch.source.text)
        try:
            kernel = front.prepare(launch.source.unit, launch.function)
            compiled = compile_checked(kernel, "history" if self.history else "traced")
        except CompileError as error:
            if launch.source.language == "opencl" and _a_driver_builds(launch.source):
                raise Untraceable(error.cause, error.line) from None
            raise
        return partial(self._run, compiled, launch)

    def _run(self, compiled: Compiled, launch: gpu.Launch, *args: SimulatorArgument) -> None:
        source, group = launch.source, launch.groups[0]
        grid = tuple(map(round_up, launch.grid, group))
        if math.prod(grid) > MOST_ITEMS:
            raise Unsupported(
                f"a grid of {grid} is beyond the tracer's {MOST_ITEMS:,} {source.words.item}s"
            )
        shapes = ((), ()) if source.language == "c" else (grid, group)
        self.trace.launches.append(TracedLaunch(launch.function, *shapes, source.words))
        self.trace.language, before = source.language, sum(map(len, self.logs))

        watches = bool(self.detail & Detail.VARIABLES) and before < WATCHED
        needs_all = self.history and Detail.FLOW not in self.detail
        most_watched = WATCHED - before if watches else 0
        options = Options(
            most_accesses=self.limit - before,
            most_watched=NO_LIMIT if needs_all else most_watched,
            most_sets=MOST_STEPS if needs_all else _MOST_SETS,
            most_rounds=MOST_ROUNDS,
            poison_sign=self.trace.poison_sign,
            prints=not self.history
            and (not isolation.is_inside() or self.detail == Detail.VARIABLES),
        )
        run = simulator.run(compiled, launch, args, options)
        isolation.progress()

        numbers = [self.numbers.get(id(x)) for x in args]
        arrays = [x.array if isinstance(x, HostBuffer) else None for x in args]
        reader = LogReader(self.trace, run, launch, arrays, numbers, before, self.limit)
        for parameter, number in zip(reader.layout.parameters, numbers, strict=True):
            if number is not None and self.renames and not source.built_in:
                self.trace.arrays[number].parameter = parameter.name
        self.logs.append(reader.events())
        if self.detail & Detail.COVERAGE:
            self.trace.coverage.add(reader.coverage())
        if watches and not self.history and sum(map(len, self.trace.watches)) == before:
            self.trace.watches.append(reader.watch())
        is_cut = run.watched_records < len(run.log)
        if (is_cut and needs_all) or reader.is_too_long:
            self.history = None
        if self.history:
            self.history.add(front.prepare(source.unit, launch.function), reader, self.logs[-1])
        if reader.is_too_long or (is_cut and self.history):
            raise TooLong


def _a_driver_builds(source: Source) -> bool:
    for device in map(Device, devices()):
        try:
            build.compile_source(device.queue.context, device.queue.device, source)
            return True
        except CompileError:
            continue
    return False
