"""The fixed sets of problems behind the recordings and the performance tables."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import psutil

from labkit import hardware, isolation
from labkit.bench import harness
from labkit.bench.results import Case, Results
from labkit.bench.roofline import roofline
from labkit.ladder import LADDER
from labkit.multiply import matmul
from labkit.opencl.discovery import find_device, is_gpu

SUITES = ("cpu", "opencl")
SQUARES = (512, 1000, 1023, 1024, 2048, 4096)
DEEPBENCH = (
    (64, 1, 1216), (3072, 1, 1024), (35, 700, 2048), (128, 1500, 1280),
    (3072, 1500, 128), (512, 16, 512), (1760, 128, 1760), (1024, 700, 512),
)  # fmt: skip
Job = tuple[list[Any], Case, float]  # the contenders, the problem, and its seconds


def run_suite(name: str, device: Any = None) -> Results:
    """It takes a few minutes."""
    gpu = name == "opencl" and is_gpu(find_device(device))
    jobs = list(_cpu() if name == "cpu" else _opencl(gpu))
    results = Results([], {})
    with harness.progress_bar(f"The {name} suite", len(jobs)) as bar:
        for kernels, case, budget in jobs:
            part = harness.run(harness.entries_for(kernels), [case], device, budget)
            results.timings += part.timings
            results.hardware |= part.hardware
            bar.update()
    results.extras["roofline"] = asdict(
        roofline(name, 4096 if gpu else 512, device=device, budget=12)
    )
    if name == "cpu":
        results.extras["megabytes at 8192"] = isolation.call(_working_memory, 8192, patience=300)
    return results


def _cpu() -> Iterator[Job]:
    cores = hardware.default_threads()

    def against_numpy(*shape: Any, **about: Any) -> Job:
        case = Case(*shape, **about)
        return ["auto"], case, 1.2 + case.operations / 6e9 / case.threads**0.7

    for n in (64, 128, 256, 512, 1024, 2048):
        yield _rungs("cpu"), Case(n, n, n, threads=cores, group="ladder"), 2 + n / 100
    for threads in sorted({1, cores}):
        for dtype in ("float32", "float64"):
            for n in SQUARES:
                yield against_numpy(n, n, n, dtype, threads=threads, group="squares")
        for orders in ("CC", "FC", "CF"):
            for shape in DEEPBENCH:
                yield against_numpy(*shape, orders=orders, threads=threads, group="shapes")
        special: dict[str, Any] = {"threads": threads, "group": "special"}
        yield against_numpy(4, 4, 4, "float64", batch=10_000, **special)
        yield against_numpy(4, 4, 4, **special)
        yield against_numpy(1024, 1024, 1024, **special)
        yield ["auto"], Case(1024, 1024, 1024, semiring="min_plus", **special), 8
        yield ["auto"], Case(512, 512, 512, "int32", **special), 3
        yield ["auto"], Case(4000, 4000, 1, "uint8", "pixelwise", **special), 2
    for threads in (2**power for power in range(cores.bit_length())):
        yield against_numpy(4096, 4096, 4096, threads=threads, group="scaling")


def _opencl(gpu: bool) -> Iterator[Job]:
    peers, cores = ["clblast", "cublas", "cublas.tf32"], hardware.default_threads()
    rungs = [*_rungs("opencl"), ("cl.transposed", {"pad": 0})]
    for n in (128, 256, 512, 1024, 2048, 4096) if gpu else (128, 256, 512, 1024):
        seconds = 3 + n / 400 if gpu else 3 + (n / 256) ** 3
        yield [*rungs, *peers], Case(n, n, n, threads=cores, group="ladder"), seconds
    if gpu:
        for n in (4000, 4097, 8192):
            yield (
                ["cl.pipelined", "cl.tensor", *peers],
                Case(n, n, n, threads=cores, group="top"),
                n / 400,
            )
        yield (
            ["cl.pipelined"],
            Case(4096, 4096, 4096, semiring="min_plus", threads=cores, group="top"),
            3,
        )


def _rungs(backend: str) -> list[Any]:
    skipped = ("cpu.unrolled", "cpu.classic", "cl.classic")
    return [rung.name for rung in LADDER if rung.backend == backend and rung.name not in skipped]


def _working_memory(n: int) -> float:
    """What one product adds to a fresh process, beyond its operands and the compiled code."""
    a, b, c = (np.ones((n, n), np.float32) for _ in range(3))
    matmul(a[:64, :64], b[:64, :64], out=c[:64, :64].copy())
    before = psutil.Process().memory_info().rss
    matmul(a, b, out=c)  # the panels are kept for the next call, so they are still there to count
    return (psutil.Process().memory_info().rss - before) / 1e6
