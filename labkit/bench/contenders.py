"""How to run and clock each kind of contender: NumPy, a CPU rung, a launch, or a peer."""

import ctypes
import ctypes.util
import importlib
import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import cast

import numpy as np

from labkit.bench.problem import QUANTS, Problem
from labkit.core import isolation
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel, Params
from labkit.core.limits import Limits
from labkit.core.machine import Order, Shape, poison
from labkit.core.semiring import find_semiring
from labkit.ladder import find_kernel
from labkit.machines.simulator import Simulator
from labkit.opencl import tensor
from labkit.opencl.device import Device, Place
from labkit.opencl.discovery import DeviceName, portable
from labkit.opencl.gpu import Gpu
from labkit.ops import operands
from labkit.ops.multiply import matmul
from labkit.ops.pixelwise import pixelwise_mul_quantized
from labkit.ops.plan import Plan, dense_layout, layout_of, plan_for

PEERS = ("numpy", "mkl", "clblast", "cublas", "cublas.tf32")
#: One of PEERS, "auto", a rung's name, or a learner's kernel.
Contender = str | Kernel


class Trial(ABC):
    """One contender, set up on one problem."""

    epsilon: float | None = None  # where it rounds more coarsely than its type
    is_on_host = False

    @abstractmethod
    def clock(self, repeats: int) -> float:
        """Seconds for one run."""

    @abstractmethod
    def last_result(self) -> np.ndarray: ...

    def first_result(self) -> np.ndarray:
        """A run into a poisoned output. It also does any compiling."""
        self.clock(1)
        return self.last_result()

    def transfer(self) -> float | None:
        return None

    def clock_calls(self, repeats: int) -> float | None:
        """Seconds for a whole call, where `clock` counts less than that."""
        return None


class HostTrial(Trial):
    """Whole calls, on NumPy arrays."""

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


class DeviceTrial(Trial):
    """The operands stay on a device. The copies there and back are timed apart."""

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


class LaunchTrial(DeviceTrial):
    """The machine's own clock times the kernels of the plan that `matmul` would run."""

    def __init__(self, problem: Problem, kernel: Contender, params: Params, device: Place) -> None:
        case, inputs = problem.case, problem.inputs
        if case.batch > 1 or not (case.is_product or case.spec):
            raise Unsupported("OpenCL, CUDA and C are timed on single products only")
        self.plan = plan = _plan(problem, kernel, params, device)
        assert isinstance(gpu := plan.machine, Gpu)
        self.is_on_host = isinstance(gpu, Simulator)
        self.epsilon = 2.0**-10 if case.dtype == "float16" and plan.kernel.by_learner else None
        if plan.kernel.tensor_cores and not (tensor.available(gpu) or params.get("model")):
            raise Unsupported("this device has no tensor cores, and labkit only imitates them")
        super().__init__(
            gpu,
            plan.prepare(inputs),
            _poisoned(plan.result.shape, plan.task.work, plan.order),
            plan.order,
        )

    def last_result(self) -> np.ndarray:
        return super().last_result().astype(self.plan.task.result, copy=False)

    def clock(self, repeats: int) -> float:
        launch, buffers = self.plan.launch, self.buffers
        return self.device.time(lambda: [launch(*buffers) for _ in range(repeats)]) / repeats


class OpenCLTrial(LaunchTrial):
    """It also times whole calls, on pyopencl's arrays."""

    def __init__(
        self, problem: Problem, kernel: Contender, params: Params, device: DeviceName
    ) -> None:
        self.queue = Device(device).queue
        from pyopencl.array import Array as DeviceArray

        super().__init__(problem, kernel, params, self.queue)
        a, b, c = (
            DeviceArray(self.queue, x.shape, x.dtype, self.order, data=buffer)
            for x, buffer in zip((*self.inputs, self.result), self.buffers, strict=True)
        )
        self.call = _matmul((a, b), kernel=kernel, semiring=problem.case.semiring, out=c, **params)

    def clock_calls(self, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            self.call()
            self.queue.finish()
        return (time.perf_counter() - start) / repeats


class CLBlastTrial(DeviceTrial):
    """CLBlast reports only its last kernel's event, so the host clocks whole calls."""

    def __init__(self, problem: Problem, device: DeviceName) -> None:
        _plain_float32("CLBlast", problem)
        _check_clblast(portable(device))
        self.sgemm, self.case = _clblast().CLBlastSgemm, problem.case
        c = np.ones((self.case.m, self.case.n), np.float32)  # version 1.5 reads C, and keeps a NaN
        super().__init__(gpu := Device(device), [problem.a, problem.b], c)
        self.queue = gpu.queue

    def clock(self, repeats: int) -> float:
        size, real, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
        case, queue, row_major, as_is = self.case, self.queue, 101, 111
        a, b, c = (
            (pointer(x.int_ptr), size(0), size(cols))
            for x, cols in zip(self.buffers, (case.k, case.n, case.n), strict=True)
        )
        start = time.perf_counter()
        for _ in range(repeats):
            status = self.sgemm(
                row_major, as_is, as_is, size(case.m), size(case.n), size(case.k),
                real(1), *a, *b, real(0), *c, ctypes.byref(pointer(queue.int_ptr)), None,
            )  # fmt: skip
            if status:
                raise Unsupported(f"CLBlast failed with status {status}")
        queue.finish()
        return (time.perf_counter() - start) / repeats


def _clblast() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    except OSError:
        raise Unsupported("CLBlast is not installed") from None


@cache
def _check_clblast(device: DeviceName) -> None:
    """pip's PyOpenCL has an OpenCL loader of its own. CLBlast's may crash on that one's queues."""
    _clblast()
    try:
        isolation.call(_flush_as_clblast, device, limits=Limits(30))
    except isolation.Stopped:
        raise Unsupported(
            "CLBlast crashes with PyOpenCL's OpenCL loader. Install both with conda"
        ) from None


def _flush_as_clblast(device: DeviceName) -> None:
    if flush := getattr(_clblast(), "clFlush", None):  # Windows does not offer it
        flush(ctypes.c_void_p(Device(device).queue.int_ptr))


class CuBLASTrial(Trial):
    """Through PyTorch. CUDA events clock calls that run back to back."""

    def __init__(self, problem: Problem, tf32: bool) -> None:
        _plain_float32("cuBLAS", problem)
        torch = _pytorch("cuBLAS")
        if not torch.cuda.is_available():
            raise Unsupported("PyTorch finds no CUDA device")
        self.torch, self.tf32, self.epsilon = torch, tf32, 2.0**-10 if tf32 else None
        c = _poisoned((problem.case.m, problem.case.n), problem.a.dtype)
        self.a, self.b, self.c = (torch.from_numpy(x).cuda() for x in (problem.a, problem.b, c))
        self.out = self.c if problem.case.out else None

    def last_result(self) -> np.ndarray:
        return self.c.cpu().numpy()

    def clock(self, repeats: int) -> float:
        torch = self.torch
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        with self._mode():
            start.record()
            for _ in range(repeats):
                torch.matmul(self.a, self.b, out=self.c)
            end.record()
            end.synchronize()
        return start.elapsed_time(end) / 1e3 / repeats

    def clock_calls(self, repeats: int) -> float:
        with self._mode():
            start = time.perf_counter()
            for _ in range(repeats):
                self.torch.matmul(self.a, self.b, out=self.out)
                self.torch.cuda.synchronize()
            return (time.perf_counter() - start) / repeats

    @contextmanager
    def _mode(self) -> Iterator[None]:
        settings = self.torch.backends.cuda.matmul
        before, settings.allow_tf32 = settings.allow_tf32, self.tf32
        try:
            yield
        finally:
            settings.allow_tf32 = before


class MKLTrial(HostTrial):
    """Through PyTorch, on tensors that share the operands' memory."""

    def __init__(self, problem: Problem) -> None:
        case, self.torch = problem.case, _pytorch("MKL")
        if not self.torch.backends.mkl.is_available():
            raise Unsupported("this PyTorch was built without MKL")
        if not case.suits_blas:
            raise Unsupported("MKL is timed on float32 and float64 plus_times only")
        a, b, self.threads = *map(self.torch.from_numpy, (problem.a, problem.b)), case.threads
        super().__init__(partial(self.torch.matmul, a, b, out=a @ b if case.out else None))

    def first_result(self) -> np.ndarray:
        return Trial.first_result(self)

    def last_result(self) -> np.ndarray:
        return np.asarray(self.last)

    def clock(self, repeats: int) -> float:
        before = self.torch.get_num_threads()
        self.torch.set_num_threads(self.threads)
        try:
            return super().clock(repeats)
        finally:
            self.torch.set_num_threads(before)


def _pytorch(peer: str) -> ModuleType:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise Unsupported(f"{peer} is reached through PyTorch, which is not installed") from None


def _plan(problem: Problem, kernel: Contender, params: Params, device: Place) -> Plan:
    case, layouts = problem.case, tuple(map(layout_of, problem.inputs))
    if not case.spec:
        return plan_for(kernel, layouts, None, case.semiring, None, device, params)
    (own := case.spec.adopt(find_kernel(kernel), len(layouts))).check_size((case.m, case.n, case.k))
    like = dense_layout(problem.expected.shape, problem.expected.dtype)
    return plan_for(own, layouts, like, device=device, params=params)


def _by_spec(kernel: Contender, params: Params, problem: Problem, device: DeviceName) -> Trial:
    if kernel == "numpy":
        return HostTrial(problem.in_numpy)
    if not isinstance(kernel, Kernel):
        raise Unsupported(f"{kernel} multiplies matrices, which this spec does not")
    if not kernel.is_python:
        return LaunchTrial(problem, kernel, params, None if kernel.backend == "cpu" else device)
    plan = _plan(problem, kernel, params, None)
    # It gets its copies of the inputs only once, since they would take as long as its work.
    arrays = *plan.prepare(problem.inputs), _poisoned(plan.result.shape, plan.result.dtype)

    def run() -> np.ndarray:
        plan.launch(*arrays)
        return arrays[-1]

    return HostTrial(run)


def uses_device(kernel: Contender, device: DeviceName) -> bool:
    """Whether it runs on an OpenCL device."""
    if kernel in PEERS or kernel == "auto":
        return kernel == "clblast" or (kernel == "auto" and device is not None)
    return find_kernel(kernel).language == "opencl"


def may_use_threads(kernel: Contender) -> bool:
    if isinstance(kernel, Kernel):
        return kernel.is_python
    return kernel in ("numpy", "mkl", "auto") or (
        kernel not in PEERS and find_kernel(kernel).threaded
    )


def set_up(kernel: Contender, params: Params, problem: Problem, device: DeviceName) -> Trial:
    case = problem.case
    # A learner's `prange`, in the kernel or in a helper, gets as many threads as NumPy.
    if isinstance(kernel, Kernel) and kernel.is_python and (numba := sys.modules.get("numba")):
        numba.set_num_threads(min(case.threads, numba.config.NUMBA_NUM_THREADS))
    if case.spec:
        return _by_spec(kernel, params, problem, device)
    a, b = problem.inputs
    if kernel == "numpy" and case.semiring == "plus_times":
        out = a @ b if case.out else None
        return HostTrial((lambda: np.matmul(a, b, out)) if case.out else (lambda: a @ b))
    if kernel == "numpy":
        return HostTrial(problem.in_numpy)
    if kernel == "mkl":
        return MKLTrial(problem)
    if kernel == "clblast":
        return CLBlastTrial(problem, device)
    if kernel in PEERS:
        return CuBLASTrial(problem, tf32=kernel == "cublas.tf32")
    if uses_device(kernel, device):
        return OpenCLTrial(problem, kernel, params, device)
    if isinstance(kernel, Kernel) and not kernel.is_python:
        return LaunchTrial(problem, kernel, params, None if kernel.backend == "cpu" else device)
    if not case.is_product:
        return HostTrial(lambda: pixelwise_mul_quantized(a, b, *QUANTS))

    run = _matmul((a, b), kernel=kernel, semiring=case.semiring, threads=case.threads, **params)
    dtype = operands.types_for(a.dtype, find_semiring(case.semiring))[2]
    new_out = partial(
        _poisoned, (*a.shape[:-1], case.n), dtype, "F" if case.orders == "FF" else "C"
    )
    return HostTrial(partial(run, out=new_out()) if case.out else run, lambda: run(out=new_out()))


def _matmul(inputs: tuple, **options: object) -> Callable[..., np.ndarray]:
    return partial(matmul, *inputs, **cast(dict, options))


def _poisoned(shape: Shape, dtype: np.dtype, order: Order = "C") -> np.ndarray:
    return poison(math.prod(shape), dtype).reshape(shape, order=order)


def _plain_float32(peer: str, problem: Problem) -> None:
    case = problem.case
    if (case.dtype, case.semiring, case.batch, case.orders) != ("float32", "plus_times", 1, "CC"):
        raise Unsupported(f"{peer} is timed on row-major float32 plus_times only")
