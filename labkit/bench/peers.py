"""Timers for the libraries that rungs are compared with: CLBlast, cuBLAS and MKL."""

import ctypes
import ctypes.util
import importlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType

import numpy as np

from labkit.bench.problem import Problem
from labkit.bench.timers import DeviceTimer, HostTimer, Timer
from labkit.core import isolation
from labkit.core.errors import Unsupported
from labkit.core.limits import Limits
from labkit.core.machine import poisoned
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName, portable


class CLBlastTimer(DeviceTimer):
    """Times whole calls by the host's clock, since CLBlast reports only its last kernel."""

    def __init__(self, problem: Problem, device: DeviceName) -> None:
        _check_plain("CLBlast", problem, "float32")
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
    """Raise Unsupported if CLBlast crashes, as it may with the OpenCL loader of pip's PyOpenCL."""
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


class CuBLASTimer(Timer):
    """Times cuBLAS through PyTorch. CUDA's events clock calls that run one after another."""

    def __init__(self, problem: Problem, name: str) -> None:
        types = {"cublas.tf32": ["float32"], "cublas.float16": ["float16"]}
        _check_plain("cuBLAS", problem, *types.get(name, ["float32", "float16"]))
        tf32 = name == "cublas.tf32"
        torch = _pytorch("cuBLAS")
        if not torch.cuda.is_available():
            raise Unsupported("PyTorch finds no CUDA device")
        self.torch, self.tf32, self.epsilon = torch, tf32, 2.0**-10 if tf32 else None
        c = poisoned((problem.case.m, problem.case.n), problem.a.dtype)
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
        before = settings.allow_tf32, settings.allow_fp16_reduced_precision_reduction
        # With float16 operands, all sums are to be float32, as labkit's are.
        settings.allow_tf32, settings.allow_fp16_reduced_precision_reduction = self.tf32, False
        try:
            yield
        finally:
            settings.allow_tf32, settings.allow_fp16_reduced_precision_reduction = before


class MKLTimer(HostTimer):
    """Times MKL through PyTorch, on tensors that share the operands' memory."""

    def __init__(self, problem: Problem) -> None:
        case, self.torch = problem.case, _pytorch("MKL")
        if not self.torch.backends.mkl.is_available():
            raise Unsupported("this PyTorch was built without MKL")
        if not case.suits_blas:
            raise Unsupported("MKL is timed on float32 and float64 plus_times only")
        a, b, self.threads = *map(self.torch.from_numpy, (problem.a, problem.b)), case.threads
        super().__init__(partial(self.torch.matmul, a, b, out=a @ b if case.out else None))

    def first_result(self) -> np.ndarray:
        return Timer.first_result(self)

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


def _check_plain(peer: str, problem: Problem, *dtypes: str) -> None:
    case = problem.case
    is_plain = (case.semiring, case.batch, case.orders) == ("plus_times", 1, "CC")
    if not (is_plain and case.dtype in dtypes):
        raise Unsupported(f"{peer} is timed on row-major {' or '.join(dtypes)} plus_times only")
