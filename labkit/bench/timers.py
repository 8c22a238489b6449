"""How to run a kernel on a benchmark's problem, and how to clock it."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from labkit.bench.problem import Problem
from labkit.builtin import Rung
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel, Params
from labkit.core.machine import Order, poisoned
from labkit.learner.guard import guard
from labkit.learner.own import OwnKernel, with_spec
from labkit.machines.simulator import Simulator
from labkit.opencl import tensor
from labkit.opencl.device import Device, DeviceOrQueue
from labkit.opencl.discovery import DeviceName
from labkit.opencl.gpu import Gpu
from labkit.ops.multiply import matmul
from labkit.planning.plan import Plan
from labkit.planning.planner import layout_of, plan_for

if TYPE_CHECKING:
    import pyopencl as cl


class Timer(ABC):
    """One contender, set up on one problem."""

    epsilon: float | None = None  #: its precision, if it rounds more coarsely than its type
    is_on_host = False

    @abstractmethod
    def clock(self, repeats: int) -> float:
        """Run it `repeats` times, and return the seconds for one run."""

    @abstractmethod
    def last_result(self) -> np.ndarray: ...

    def first_result(self) -> np.ndarray:
        """Run it once into a poisoned output, and return that. This also does any compiling."""
        self.clock(1)
        return self.last_result()

    def transfer(self) -> float | None:
        """Return the seconds to copy the operands to a device, and the result back."""
        return None

    def clock_calls(self, repeats: int) -> float | None:
        """Return the seconds for a whole call, if `clock` counts less than that."""
        return None


class HostTimer(Timer):
    """Times whole calls on NumPy's arrays."""

    is_on_host = True

    def __init__(
        self, run: Callable[[], np.ndarray], first: Callable[[], np.ndarray] | None = None
    ) -> None:
        self.run, self.first = run, first or run
        self.last: np.ndarray | None = None

    def first_result(self) -> np.ndarray:
        return self.first()

    def last_result(self) -> np.ndarray:
        assert self.last is not None
        return self.last

    def clock(self, repeats: int) -> float:
        run, start = self.run, time.perf_counter()
        for _ in range(repeats):
            self.last = None  # so that its memory serves the next result
            self.last = run()
        return (time.perf_counter() - start) / repeats


class MatmulTimer(HostTimer):
    """Times `matmul` with a CPU rung or with "auto"."""

    def __init__(self, problem: Problem, kernel: str | Kernel, params: Params) -> None:
        case = problem.case
        options: dict = {"semiring": case.semiring, "threads": case.threads, **params}
        run = partial(matmul, problem.a, problem.b, kernel=kernel, **options)
        super().__init__(
            partial(run, out=problem.new_out()) if case.out else run,
            first=lambda: run(out=problem.new_out()),
        )


class FunctionTimer(HostTimer):
    """Times a learner's Python or Numba function, without the checks that `matmul` adds."""

    def __init__(self, problem: Problem, kernel: Kernel, params: Params) -> None:
        out = problem.new_out() if problem.case.out or problem.case.spec else None
        plan = _plan(problem, kernel, params, None, out)
        inputs = [x.copy("K") for x in problem.inputs]  # it may write to them
        self.threads = problem.case.threads
        super().__init__(
            partial(plan.run, inputs, out),
            first=lambda: plan.task.deliver(plan.compute_from(inputs, problem.new_out()), None),
        )

    def first_result(self) -> np.ndarray:
        with _numba_threads(self.threads):
            return super().first_result()

    def clock(self, repeats: int) -> float:
        with _numba_threads(self.threads):
            return super().clock(repeats)


class DeviceTimer(Timer):
    """Keeps the operands on a device. The copies there and back are timed separately."""

    def __init__(
        self, device: Gpu, inputs: list[np.ndarray], c: np.ndarray, order: Order = "C"
    ) -> None:
        self.device, self.inputs, self.result, self.order = device, inputs, c, order
        self.buffers = [device.upload("an operand", x, self.order) for x in (*inputs, c)]

    def last_result(self) -> np.ndarray:
        return self.device.download(self.buffers[-1], self.result)

    def transfer(self) -> float | None:
        def there_and_back() -> None:
            for x in self.inputs:
                self.device.upload("an operand", x, self.order)
            self.device.download(self.buffers[-1], self.result)

        return None if self.is_on_host else self.device.time(there_and_back)


class LaunchTimer(DeviceTimer):
    """Times the kernels of the plan that `matmul` would run, by the machine's own clock."""

    def __init__(
        self, problem: Problem, kernel: str | Kernel, params: Params, device: DeviceOrQueue
    ) -> None:
        case, inputs = problem.case, problem.inputs
        if case.batch > 1 or not (case.is_product or case.spec):
            raise Unsupported("OpenCL, CUDA and C are timed on single products only")
        needs_tensor_cores = isinstance(kernel, Rung) and kernel.tensor_cores
        if needs_tensor_cores and not (params.get("model") or tensor.available(Device(device))):
            raise Unsupported("this device has no tensor cores")
        out = problem.new_out() if case.spec else None
        self.plan = plan = _plan(problem, kernel, params, device, out)
        assert isinstance(gpu := plan.machine, Gpu)
        self.is_on_host = isinstance(gpu, Simulator)
        if isinstance(kernel, OwnKernel):
            guard(plan)
            self.epsilon = 2.0**-10 if case.dtype == "float16" else None
        result = poisoned(plan.result.shape, plan.task.work, plan.order)
        super().__init__(gpu, plan.prepare(inputs), result, plan.order)

    def last_result(self) -> np.ndarray:
        return super().last_result().astype(self.plan.task.result, copy=False)

    def clock(self, repeats: int) -> float:
        launch, buffers = self.plan.launch, self.buffers
        return self.device.time(lambda: [launch(*buffers) for _ in range(repeats)]) / repeats


class OpenCLTimer(LaunchTimer):
    """Times the kernels, and also whole calls on pyopencl's arrays."""

    def __init__(
        self, problem: Problem, kernel: str | Kernel, params: Params, device: DeviceName
    ) -> None:
        timed_queue = Device(device).queue
        from pyopencl.array import Array as DeviceArray

        super().__init__(problem, kernel, params, timed_queue)
        self.queue = _plain_queue(timed_queue)
        a, b, c = (
            DeviceArray(self.queue, x.shape, x.dtype, self.order, data=buffer)
            for x, buffer in zip((*self.inputs, self.result), self.buffers, strict=True)
        )
        options: dict = {"a": a, "b": b, "out": c, "semiring": problem.case.semiring, **params}
        self.call = partial(matmul, kernel=kernel, **options)

    def clock_calls(self, repeats: int) -> float:
        self.call()  # the pool of buffers has served the other queue
        self.queue.finish()
        start = time.perf_counter()
        for _ in range(repeats):
            self.call()
            self.queue.finish()
        return (time.perf_counter() - start) / repeats


@cache
def _plain_queue(beside: "cl.CommandQueue") -> "cl.CommandQueue":
    """Return a queue such as a program has. One that clocks its kernels slows each launch."""
    import pyopencl as cl

    return cl.CommandQueue(beside.context, beside.device)


def _plan(
    problem: Problem, kernel: str | Kernel, params: Params, device: DeviceOrQueue,
    out: np.ndarray | None,
) -> Plan:  # fmt: skip
    case, layouts = problem.case, tuple(map(layout_of, problem.inputs))
    target = None if out is None else layout_of(out)
    if case.spec and isinstance(kernel, Kernel):
        kernel = with_spec(kernel, case.spec, len(layouts))
        kernel.check_size((case.m, case.n, case.k))
    return plan_for(kernel, layouts, target, case.semiring or "plus_times", None, device, params)


@contextmanager
def _numba_threads(count: int) -> Iterator[None]:
    """Give a learner's `prange` as many threads as NumPy has, until the block ends."""
    if not (numba := sys.modules.get("numba")):
        yield
        return
    before = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        numba.set_num_threads(before)
