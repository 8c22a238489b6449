"""Who takes part in a benchmark, and which timer each gets."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from labkit.bench import peers, timers
from labkit.bench.problem import QUANTS, Problem
from labkit.bench.timers import HostTimer, Timer
from labkit.builtin import Rung
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel, Params
from labkit.ladder import LADDER
from labkit.learner.adoption import KernelLike, PythonKernel, find_kernel
from labkit.learner.own import OwnKernel
from labkit.opencl.discovery import DeviceName
from labkit.ops.pixelwise import pixelwise_mul_quantized

CUBLAS = ("cublas", "cublas.tf32", "cublas.float16")
PEERS = ("numpy", "mkl", "clblast", *CUBLAS)
#: A kernel, alone or with its settings.
KernelChoice = KernelLike | tuple[KernelLike, Mapping[str, object]]


class Contender(NamedTuple):
    label: str
    kernel: str | Kernel  #: a text is "auto" or one of PEERS
    params: Params
    failure: str = ""  #: what the check of a learner's kernel found

    def uses_device(self, device: DeviceName) -> bool:
        """Say whether it runs on an OpenCL device."""
        if isinstance(self.kernel, Kernel):
            return self.kernel.language == "opencl"
        return self.kernel == "clblast" or (self.kernel == "auto" and device is not None)

    @property
    def may_use_threads(self) -> bool:
        if isinstance(self.kernel, Rung):
            return self.kernel.threaded
        return isinstance(self.kernel, PythonKernel) or self.kernel in ("numpy", "mkl", "auto")

    def timer(self, problem: Problem, device: DeviceName) -> Timer:
        """Set it up on a problem. Raise Unsupported if it cannot take that problem."""
        kernel, params, case = self.kernel, self.params, problem.case
        if kernel == "numpy":
            return _numpy_timer(problem)
        if case.spec and not isinstance(kernel, OwnKernel):
            name = kernel.name if isinstance(kernel, Kernel) else kernel
            raise Unsupported(f"{name} multiplies matrices, which this spec does not")
        if kernel == "mkl":
            return peers.MKLTimer(problem)
        if kernel == "clblast":
            return peers.CLBlastTimer(problem, device)
        if kernel in CUBLAS:
            return peers.CuBLASTimer(problem, str(kernel))
        if isinstance(kernel, PythonKernel):
            return timers.FunctionTimer(problem, kernel, params)
        if self.uses_device(device) and not case.spec:
            return timers.OpenCLTimer(problem, kernel, params, device)
        if isinstance(kernel, OwnKernel):
            place = None if kernel.backend == "cpu" else device
            return timers.LaunchTimer(problem, kernel, params, place)
        if not case.is_product:
            return HostTimer(lambda: pixelwise_mul_quantized(problem.a, problem.b, *QUANTS))
        return timers.MatmulTimer(problem, kernel, params)


def fair_rivals(kernels: Collection[object]) -> list[str]:
    """Return cuBLAS's modes that use tensor cores on the same types as these rungs do."""
    types = {x.usual_type() for x in LADDER if x.tensor_cores and x.name in kernels}
    rivals = {"float32": "cublas.tf32", "float16": "cublas.float16"}
    return [name for dtype, name in rivals.items() if dtype in types]


def contenders_for(
    kernels: KernelLike | Iterable[KernelChoice] | None, dtype: DTypeLike | None = None
) -> list[Contender]:
    """Return a contender for each kernel, each with a label of its own, and NumPy last."""
    if kernels is None:
        kernels = [rung.name for rung in LADDER if not rung.dispatch]
    if isinstance(kernels, str) or not isinstance(kernels, Iterable):
        kernels = [kernels]
    kernels = list(kernels)
    if "cublas" in kernels and np.dtype(dtype or "float32") == np.float32:
        kernels += fair_rivals([x[0] if isinstance(x, tuple) else x for x in kernels])
    found: dict[str, Contender] = {}
    for given in [*kernels, "numpy"]:
        chosen, settings = given if isinstance(given, tuple) else (given, {})
        kernel: str | Kernel
        params: dict
        if chosen in (*PEERS, "auto"):
            kernel = name = str(chosen)
            params = dict(settings)
        else:
            kernel = find_kernel(chosen)
            name, params = kernel.name, kernel.check_params(settings)
        label = " ".join([name, *(f"{key}={value}" for key, value in params.items())])
        while label in found and found[label].kernel != kernel:
            label += "′"
        found[label] = Contender(label, kernel, params)
    return list(found.values())


def _numpy_timer(problem: Problem) -> HostTimer:
    if problem.case.semiring != "plus_times":
        return HostTimer(problem.in_numpy)
    a, b = problem.inputs
    if not problem.case.out:
        return HostTimer(lambda: a @ b)
    out = a @ b
    return HostTimer(lambda: np.matmul(a, b, out))
