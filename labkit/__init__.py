"""labkit: how matrix multiplication becomes fast.

Importing it compiles nothing and opens no device. The widgets and plots are in `labkit.views`.
"""

import sys

from labkit.core import interrupts

with interrupts.deferred():
    # Numba's LLVM must be loaded before any OpenCL driver starts. PoCL makes its own LLVM visible
    # to every library that is loaded later. The two versions then mix, and the process can crash.
    import llvmlite.binding  # noqa: F401

    from labkit import classic, course, cpu  # noqa: F401
    from labkit.bench.calls import time_calls
    from labkit.bench.harness import benchmark
    from labkit.bench.results import load_results, recording
    from labkit.bench.roofline import roofline
    from labkit.bench.tuning import tune
    from labkit.checking import rules
    from labkit.checking.budget import Budget
    from labkit.checking.checker import check
    from labkit.checking.rule import Rule
    from labkit.classic import choose
    from labkit.core.errors import CompileError, Unsupported
    from labkit.core.machine import Local
    from labkit.core.semiring import Semiring
    from labkit.core.spec import Spec
    from labkit.doctor import machine
    from labkit.estimating.estimator import estimate
    from labkit.ladder import kernels
    from labkit.learner.makers import from_c, from_cuda, from_launch, from_opencl
    from labkit.magic import load_ipython_extension
    from labkit.opencl.discovery import devices, have_opencl
    from labkit.opencl.program import Program
    from labkit.ops.assembly import assembly
    from labkit.ops.closure import NegativeCycle, closure
    from labkit.ops.fixed import fixed_gemm, from_fixed, to_fixed
    from labkit.ops.multiply import gemm, matmul
    from labkit.ops.pixelwise import Quant, pixelwise_mul, pixelwise_mul_quantized
    from labkit.ops.reshape import interleave_4x4, transpose_1xw
    from labkit.tracing.tracer import trace

__all__ = [
    "Budget", "CompileError", "Local", "NegativeCycle", "Program", "Quant", "Rule", "Semiring",
    "Spec", "Unsupported", "assembly", "benchmark", "check", "choose", "closure", "devices",
    "estimate", "fixed_gemm", "from_c", "from_cuda", "from_fixed", "from_launch", "from_opencl",
    "gemm", "have_opencl", "interleave_4x4", "kernels", "load_results", "machine", "matmul",
    "pixelwise_mul", "pixelwise_mul_quantized", "recording", "roofline", "rules", "time_calls",
    "to_fixed", "trace", "transpose_1xw", "tune",
]  # fmt: skip

if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
