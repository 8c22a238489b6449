"""Make a recording: time a fixed set of problems, which the performance tables then read.

./run exec python tools/record.py cpu labkit/bench/recordings/NAME.json
"""

import argparse
import sys
import timeit
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import psutil
from slow_core import rate_kept

from labkit.bench import harness
from labkit.bench.contenders import CUBLAS, KernelChoice, contenders_for
from labkit.bench.progress import progress_bar
from labkit.bench.results import Case, Results
from labkit.bench.roofline import roofline
from labkit.core import hardware, isolation
from labkit.core.limits import Limits
from labkit.ladder import LADDER
from labkit.opencl.discovery import DeviceName, find_device
from labkit.opencl.driver import is_gpu
from labkit.ops.fixed import fixed_gemm
from labkit.ops.multiply import matmul

SQUARES = (512, 1000, 1023, 1024, 2048, 4096)
DEEPBENCH = (
    (64, 1, 1216), (3072, 1, 1024), (35, 700, 2048), (128, 1500, 1280),
    (3072, 1500, 128), (512, 16, 512), (1760, 128, 1760), (1024, 700, 512), (4224, 1, 128),
)  # fmt: skip
SMALL = ((32, 32, 32), (48, 48, 48), (64, 64, 64), (96, 96, 96), (128, 128, 128), (256, 256, 256))
#: Sizes whose tiles do not fill a large GPU many times over. Half of them are ragged.
MIDDLE = (1024, 1025, 1100, 1152, 1280, 1300, 1536, 1777, 1920, 2047, 2048)
LONG_K = ((64, 64, 100_000), (16, 256, 30_000))
Measurement = tuple[
    Sequence[KernelChoice], Case, float
]  # the contenders, the problem, and its seconds


def run_suite(name: str, device: DeviceName = None) -> Results:
    """Time the suite "cpu" or "opencl". That takes a few minutes."""
    gpu = name == "opencl" and is_gpu(find_device(device))
    if name == "opencl":
        device = device or 0  # "auto" takes a device only if it is given one
    jobs = list(_cpu() if name == "cpu" else _opencl(gpu))
    results = Results([], {}, command=f"tools/record.py {name}")
    with progress_bar(f"The {name} suite", len(jobs)) as bar:
        for kernels, case, budget in jobs:
            part = harness.run(contenders_for(kernels, case.dtype), [case], device, budget)
            results.timings += part.timings
            results.hardware |= part.hardware
            bar.update()
    results.extras["roofline"] = asdict(
        roofline(name, 4096 if gpu else 512, device=device, budget=12)
    )
    if name == "cpu":
        results.extras["megabytes at 8192"] = isolation.call(
            _working_memory, 8192, limits=Limits(300)
        )
        results.extras["fixed_gemm at 1024"] = _fixed_point_rate(1024)
        if sys.platform == "linux":
            results.extras["slow core"] = isolation.call(rate_kept, 4096, limits=Limits(600))
    return results


def _cpu() -> Iterator[Measurement]:
    cores = hardware.default_threads()

    def against_blas(case: Case) -> Measurement:
        return ["auto", "mkl"], case, min(12, 1.5 + case.operations / 6e9 / case.threads**0.7)

    for n in (64, 128, 256, 512, 1024, 2048):
        yield _rungs("cpu"), Case(n, n, n, threads=cores, group="ladder"), 2 + n / 100
    for threads in sorted({1, cores}):
        for dtype in ("float32", "float64"):
            for n in SQUARES:
                yield against_blas(Case(n, n, n, dtype, threads=threads, group="squares"))
        for orders in ("CC", "FC", "CF"):
            for shape in DEEPBENCH:
                yield against_blas(Case(*shape, orders=orders, threads=threads, group="shapes"))
        for group, shapes in (("small", SMALL), ("long", LONG_K)):
            for shape in shapes:
                yield against_blas(Case(*shape, threads=threads, group=group))
        special = partial(Case, threads=threads, group="special")
        yield ["auto"], special(4, 4, 4, "float64", batch=10_000), 1
        yield ["auto"], special(4, 4, 4), 1
        yield ["auto"], special(96, 96, 96, out=True), 1
        yield ["auto"], special(1024, 1024, 1024), 1.5
        yield ["auto", "cpu.int8"], special(2048, 2048, 2048), 5
        yield ["auto"], special(1024, 1024, 1024, semiring="min_plus"), 6
        yield ["auto"], special(512, 512, 512, "int32"), 3
        yield ["auto"], special(4000, 4000, 1, "uint8", semiring="", operation="pixelwise"), 2
    # At this size a call is all overhead.
    compiled = [rung for rung in LADDER if rung.backend == "cpu" and rung.compiled]
    for out in (False, True):
        yield ["auto", *compiled], Case(4, 4, 4, out=out, group="overhead"), 4
    for threads in (2**power for power in range(cores.bit_length())):
        yield against_blas(Case(3000, 3000, 3000, threads=threads, group="scaling"))


def _opencl(gpu: bool) -> Iterator[Measurement]:
    peers, cores = ["clblast", *CUBLAS], hardware.default_threads()
    rungs: list[KernelChoice] = [*_rungs("opencl")]
    rungs += [(rung, {"pad": 0}) for rung in LADDER if "pad" in rung.choices]
    for n in (128, 256, 512, 1024, 2048, 4096) if gpu else (128, 256, 512, 1024):
        seconds = 3 + n / 400 if gpu else 3 + (n / 256) ** 3
        yield [*rungs, *peers], Case(n, n, n, threads=cores, group="ladder"), seconds
    if gpu:

        def square(n: int, group: str, dtype: str = "float32", ring: str = "plus_times") -> Case:
            return Case(n, n, n, dtype, ring, threads=cores, group=group)

        for n in MIDDLE:
            yield ["cl.pipelined", "cl.warpgroup", "cublas"], square(n, "float32"), 3
        for n in (3001, 4096, 4097, 8192):
            top = ["cl.pipelined", "cl.tensor", "cl.warpgroup", "cublas"]
            yield top, square(n, "float32"), 3 + n / 2000
        for n in (1024, 2048, 2304, 3001, 3072, 4096, 8192):
            halves = square(n, "float16", "float16")
            yield ["auto", "cl.mma", "cl.wgmma", "cublas"], halves, 3 + n / 2000
        yield ["cl.pipelined"], square(4096, "min_plus", ring="min_plus"), 3


def _rungs(backend: str) -> list[str]:
    return [
        rung.name
        for rung in LADDER
        if rung.backend == backend and rung.any_shape and not rung.dispatch
    ]


def _fixed_point_rate(n: int) -> float:
    """Return billions of operations a second, on all threads."""
    a = np.random.default_rng(0).integers(-16, 16, (n, n), np.int8)
    seconds = timeit.repeat(lambda: fixed_gemm(a, a, frac_bits=4), number=1, repeat=12)
    return 2 * n**3 / float(np.median(seconds)) / 1e9


def _working_memory(n: int) -> float:
    """Return the megabytes that one product needs beyond its operands and the compiled code."""
    a, b, c = (np.ones((n, n), np.float32) for _ in range(3))
    matmul(a[:64, :64], b[:64, :64], out=c[:64, :64].copy())
    before = psutil.Process().memory_info().rss
    matmul(a, b, out=c)  # the panels are kept for the next call, so they are still there to count
    return (psutil.Process().memory_info().rss - before) / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=("cpu", "opencl"))
    parser.add_argument("file", help="the JSON file to write")
    parser.add_argument("--device", help="a number, or part of a name, from `labkit doctor`")
    options = parser.parse_args()
    print(recording := run_suite(options.suite, options.device))
    recording.save(options.file)
