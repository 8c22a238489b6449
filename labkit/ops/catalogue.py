"""Finds the kernel for anything that an instrument may be given: a rung, a function or a name."""

from labkit.core.kernel import Kernel
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.opencl.discovery import DeviceName
from labkit.ops import fixed, pixelwise, reshape

_OPERATIONS = {
    reshape.interleave_4x4: reshape.INTERLEAVE,
    reshape.transpose_1xw: reshape.TRANSPOSE,
    fixed.fixed_gemm: fixed.FIXED,
    pixelwise.pixelwise_mul: pixelwise.PLAIN,
    pixelwise.pixelwise_mul_quantized: pixelwise.QUANTIZED,
}

#: The built-in kernels that are not rungs.
OTHERS = [kernel for backends in _OPERATIONS.values() for kernel in backends]


def find(kernel: KernelLike, params: dict[str, object], device: DeviceName = None) -> Kernel:
    """Find a kernel as `find_kernel` does, or an operation, whose `backend` leaves `params`."""
    for function, backends in _OPERATIONS.items():
        if kernel is function or (isinstance(kernel, str) and kernel == backends.cpu.name):
            return backends.choose(params.pop("backend", "cpu"), device)
    return find_kernel(kernel)
