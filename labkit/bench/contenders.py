"""How to run and clock each kind of contender: NumPy, a CPU rung, an OpenCL rung, or a peer."""

import ctypes
import ctypes.util
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import dispatch, operands
from labkit.bench.problem import QUANTS, Problem
from labkit.errors import Unsupported
from labkit.ladder import find_kernel
from labkit.multiply import matmul
from labkit.opencl.device import Device, seconds
from labkit.quantized.pixelwise import pixelwise_mul_quantized
from labkit.semiring import find_semiring

PEERS = ("numpy", "clblast", "cublas", "cublas.tf32")


class Trial:
    """One contender, set up on one problem."""

    epsilon: float | None = None  # where it rounds more coarsely than its type

    def __init__(self, run: Callable[[], Any], first: Callable[[], Any] | None = None) -> None:
        self.run, self.first, self.last = run, first or run, None

    def first_result(self) -> Any:
        """A run into a poisoned output. It also does any compiling."""
        return self.first()

    def last_result(self) -> Any:
        return self.last

    def clock(self, repeats: int) -> float:
        """Seconds for one run."""
        run, start = self.run, time.perf_counter()
        for _ in range(repeats):
            self.last = None  # so that its memory serves the next result
            self.last = run()
        return (time.perf_counter() - start) / repeats

    def transfer(self) -> float | None:
        return None


class OpenCLTrial(Trial):
    """The operands stay on the device. Its own clock times the kernels, and the copies apart."""

    def __init__(self, problem: Problem, kernel: Any, params: Any, device: Any) -> None:
        case = problem.case
        if case.batch > 1 or case.semiring == "pixelwise":
            raise Unsupported("OpenCL is timed on single products only")
        self.problem, self.device = problem, Device(device)
        product = operands.describe(problem.a, problem.b, find_semiring(case.semiring))
        rung = dispatch.fastest(product, self.device) if kernel == "auto" else find_kernel(kernel)
        self.plan = dispatch.plan(rung, product, operands.order_of(problem.a, problem.b), params)
        self.device.semiring = self.plan.semiring
        self.types = dispatch.operand_type(rung, product), product.work, product.result
        self.c = self.device.upload("c", _poisoned(case.m, case.n, product.work), self.plan.order)
        self._upload()

    def _upload(self) -> None:
        self.a, self.b = (
            self.device.upload(name, x.astype(self.types[0], copy=False), self.plan.order)
            for name, x in (("a", self.problem.a), ("b", self.problem.b))
        )

    def first_result(self) -> Any:
        self.clock(1)
        return self.last_result()

    def last_result(self) -> Any:
        result = self.device.download(self.c, np.empty(self.c.shape, self.c.dtype, self.plan.order))
        return result.astype(self.types[2], copy=False)

    def clock(self, repeats: int) -> float:
        self.device.kernels.clear()
        for _ in range(repeats):
            self.plan.run(self.device, self.a, self.b, self.c)
        return seconds(self.device.kernels) / repeats

    def transfer(self) -> float:
        self.device.transfers.clear()
        self._upload()
        self.last_result()
        return seconds(self.device.transfers)


class CLBlastTrial(OpenCLTrial):
    """CLBlast reports only its last kernel's event, so the host clocks whole calls."""

    def __init__(self, problem: Problem, device: Any) -> None:
        _plain_float32("CLBlast", problem)
        try:
            library = ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
        except OSError:
            raise Unsupported("CLBlast is not installed") from None
        self.sgemm = library.CLBlastSgemm
        super().__init__(problem, "cl.naive", {}, device)

    def clock(self, repeats: int) -> float:
        size, real, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
        case, queue, row_major, as_is = self.problem.case, self.device.queue, 101, 111
        a, b, c = (
            (pointer(x.data.int_ptr), size(0), size(x.shape[1])) for x in (self.a, self.b, self.c)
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

    def first_result(self) -> Any:
        self.c = self.device.upload("c", np.ones(self.c.shape, np.float32))  # 1.5 reads it anyway
        return super().first_result()


class CuBLASTrial(Trial):
    """Through PyTorch. CUDA events clock calls that run back to back."""

    def __init__(self, problem: Problem, tf32: bool) -> None:
        _plain_float32("cuBLAS", problem)
        try:
            import torch
        except ImportError:
            raise Unsupported("cuBLAS is reached through PyTorch, which is not installed") from None
        if not torch.cuda.is_available():
            raise Unsupported("PyTorch finds no CUDA device")
        self.torch, self.tf32, self.epsilon = torch, tf32, 2.0**-13 if tf32 else None
        poison = _poisoned(problem.case.m, problem.case.n, problem.a.dtype)
        self.a, self.b, self.c = (
            torch.from_numpy(x).cuda() for x in (problem.a, problem.b, poison)
        )

    def first_result(self) -> Any:
        self.clock(1)
        return self.last_result()

    def last_result(self) -> Any:
        return self.c.cpu().numpy()

    def clock(self, repeats: int) -> float:
        torch, settings = self.torch, self.torch.backends.cuda.matmul
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before, settings.allow_tf32 = settings.allow_tf32, self.tf32
        start.record()
        for _ in range(repeats):
            torch.matmul(self.a, self.b, out=self.c)
        end.record()
        end.synchronize()
        settings.allow_tf32 = before
        return start.elapsed_time(end) / 1e3 / repeats


def uses_device(kernel: Any, device: Any) -> bool:
    if kernel in PEERS or kernel == "auto":
        return kernel == "clblast" or (kernel == "auto" and device is not None)
    return find_kernel(kernel).backend == "opencl"


def set_up(kernel: Any, params: dict[str, Any], problem: Problem, device: Any) -> Trial:
    case, a, b = problem.case, problem.a, problem.b
    if kernel == "numpy":
        return Trial((lambda: a @ b) if case.semiring == "plus_times" else problem.in_numpy)
    if kernel == "clblast":
        return CLBlastTrial(problem, device)
    if kernel in PEERS:
        return CuBLASTrial(problem, tf32=kernel == "cublas.tf32")
    if uses_device(kernel, device):
        return OpenCLTrial(problem, kernel, params, device)
    if case.semiring == "pixelwise":
        return Trial(lambda: pixelwise_mul_quantized(a, b, *QUANTS))

    options = params | {"kernel": kernel, "semiring": case.semiring, "threads": case.threads}
    dtype = operands.describe(a, b, find_semiring(case.semiring)).result

    def poisoned() -> Any:
        out = _poisoned(case.batch * case.m, case.n, dtype).reshape(*a.shape[:-1], case.n)
        return matmul(a, b, out=out.copy("F") if case.orders == "FF" else out, **options)

    return Trial(lambda: matmul(a, b, **options), poisoned)


def _poisoned(m: int, n: int, dtype: np.dtype) -> np.ndarray:
    return np.full((m, n), np.nan if dtype.kind == "f" else 113, dtype)


def _plain_float32(peer: str, problem: Problem) -> None:
    case = problem.case
    if (case.dtype, case.semiring, case.batch, case.orders) != ("float32", "plus_times", 1, "CC"):
        raise Unsupported(f"{peer} is timed on row-major float32 plus_times only")
