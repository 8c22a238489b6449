"""The roofline: a machine's own limits on arithmetic and on reading, and each rung beneath them.

A rung's intensity counts the bytes that its source asks for, whether or not a cache serves them.
So there are two sloping roofs, one for main memory and one for the nearest cache.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from labkit.bench.contenders import Contender, KernelChoice, contenders_for
from labkit.bench.harness import benchmark
from labkit.bench.load import Load, busy_warning
from labkit.bench.results import Results
from labkit.bench.runner import threads_needed
from labkit.builtin import Rung
from labkit.checking.keywords import whole_tile
from labkit.checking.sizes import SizeSearch
from labkit.checking.trial import Trial
from labkit.core import hardware, jobs
from labkit.core.errors import Unsupported
from labkit.core.figures import figure
from labkit.core.integers import round_up, whole_number
from labkit.core.kernel import Params
from labkit.core.machine import Array
from labkit.core.spec import SPECS
from labkit.cpu.host import Host, aligned
from labkit.cpu.rungs import tile_width
from labkit.ladder import LADDER
from labkit.learner.adoption import find_kernel
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName
from labkit.opencl.driver import is_gpu
from labkit.ops.backends import machine_for
from labkit.planning.planner import dense_layout, plan_for
from labkit.tracing.tracer import trace

_FLOAT = np.dtype(np.float32)
_BEYOND_CACHES = 1 << 29  # bytes


class Point(NamedTuple):
    kernel: str
    gflops: float
    intensity: float  #: operations for each byte
    reason: str  #: where the intensity comes from


@dataclass
class Roofline:
    machine: str
    n: int
    peak: float  #: GFLOP/s in float32
    memory: float  #: GB/s from main memory
    cache: float  #: GB/s from the nearest cache
    points: list[Point]
    recorded: bool = False
    warning: str = ""  #: why the figures should not be trusted

    @classmethod
    def stored_in(cls, results: Results) -> "Roofline":
        if "roofline" not in results.extras:
            raise ValueError("these results hold no roofline. Those of lk.recording do")
        stored = results.extras["roofline"]
        points = [Point(*point) for point in stored["points"]]
        return cls(**stored | {"points": points, "recorded": results.recorded})

    def __repr__(self) -> str:
        head = (
            f"{self.machine}: {figure(self.peak)} GFLOP/s at most; reads {figure(self.memory)} "
            f"GB/s from memory and {figure(self.cache)} GB/s from cache"
        )
        rows = (f"{p.kernel:14} {p.intensity:6.3g} per byte: {p.reason}" for p in self.points)
        return "\n".join([head, *rows, f"WARNING. {self.warning}" if self.warning else ""]).rstrip()


@jobs.alone()
def roofline(
    backend: str = "cpu",
    n: int = 512,
    *,
    also: Sequence[KernelChoice] = (),
    threads: int = 1,
    device: DeviceName = None,
    budget: float = 4.0,
) -> Roofline:
    """Measure the limits of the CPU on `threads` threads, or of a device, and time each rung.

    `also` adds kernels of your own. Their intensity is counted in a trace.
    """
    machine, n = machine_for(backend, device), whole_number("n", n, 1)
    rungs = [rung for rung in LADDER if rung.backend == backend and rung.traffic]
    rungs = [rung for rung in rungs if _FLOAT.name in rung.dtypes]
    others = [x for x in contenders_for(also) if x.label != "numpy"]
    for contender in others:
        if find_kernel(contender.kernel).backend != backend:
            raise ValueError(f'{contender.label} does not run on the backend "{backend}"')
    chosen = [*(rung.name for rung in rungs), *also]
    results = benchmark(chosen, n, dtype=_FLOAT, threads=threads, device=device, budget=budget)
    square = dense_layout((n, n), _FLOAT)
    plan = partial(plan_for, layouts=(square, square), threads=threads, device=device)
    points = [
        Point(rung.name, gflops, *intensity(rung, plan(rung.name).settings))
        for rung in rungs
        if (gflops := results.find(rung.name).gflops)
    ]
    for contender in others:
        if not (gflops := (timing := results.find(contender.label)).gflops):
            raise Unsupported(f"{contender.label} has no place on the roofline: {timing.note}")
        points.append(Point(contender.label, gflops, *_traced_intensity(contender, n)))
    load = Load(threads_needed(contenders_for(rungs[-1])[:1], results.cases[0], device))
    if isinstance(machine, Device):
        name, limits = machine.name, _device_limits(machine)
    else:
        name = f"{machine.name}, {threads} {'threads' if threads > 1 else 'thread'}"
        limits = _cpu_limits(machine, threads)
    taken = max(load.taken(), results.busy)
    warning = f"{busy_warning(taken)} {results.own_caveats}".strip()
    return Roofline(name, n, *limits, points, warning=warning)


def intensity(rung: Rung, settings: Params) -> tuple[float, str]:
    """Return a rung's operations per byte in float32, and how that was worked out."""
    elements, sizes = rung.traffic_with(settings)
    used = [f"{name} = {size}" for name, size in sizes.items()]
    return _per_byte(elements, f", with {' and '.join(used)}" if used else "")


def _per_byte(elements: float, remark: str) -> tuple[float, str]:
    return 2 / (4 * elements), f"{elements:.3g} elements for each multiply-add{remark}"


def _traced_intensity(contender: Contender, n: int) -> tuple[float, str]:
    """Return a kernel's intensity, as counted in a small trace that has only whole tiles."""
    kernel = find_kernel(contender.kernel)
    side = 24
    if not kernel.is_python:
        tile = whole_tile(SizeSearch(Trial(kernel, SPECS["plus_times"], None, contender.params)))
        side = min(n, round_up(16, tile))
    m, n, k = kernel.fit((side, side, min(side, 32)))
    settings: dict = contender.params
    found = trace(kernel, m, n, k, **settings)
    if found.unseen:
        raise Unsupported(f"{contender.label}'s reads cannot be counted. {found.unseen[0].message}")
    elements = max(1, found.reads() + max(0, found.writes() - m * n)) / (m * n * k)
    return _per_byte(elements, f", in a trace of {m} × {n} × {k}")


def _cpu_limits(host: Host, threads: int) -> tuple[float, float, float]:
    lanes = tile_width(4)

    def rate(function: str, shape: tuple[int, int], count: int, work: int) -> float:
        blocks = aligned((threads, *shape), _FLOAT)
        blocks[:] = 0
        arguments = blocks, count, threads
        variant = host.variant(
            f"roof.{function}", arguments, "parallel", constants={"LANES": lanes}
        )
        kernel = host.bind(variant)

        def clock() -> float:
            start = time.perf_counter()
            kernel(*arguments)
            return time.perf_counter() - start

        return _best_rate(threads * count * work, clock)

    def reading(size: int, passes: int) -> float:
        length = size // 16 // lanes * lanes
        return rate("reading", (4, length), passes, 16 * length)

    peak = rate("arithmetic", (7, lanes), 1 << 22, 12 * lanes)
    return peak, reading(_BEYOND_CACHES // threads, 1), reading(hardware.caches().l1 // 2, 1 << 17)


def _device_limits(device: Device) -> tuple[float, float, float]:
    gpu, units = is_gpu(device.info), device.info.max_compute_units
    lanes = 4 if gpu else max(4, device.info.native_vector_width_float)
    group = min(256, device.info.max_work_group_size) if gpu else 1
    items = group << (units * 16).bit_length()
    size = min(_BEYOND_CACHES, 1 << device.info.max_mem_alloc_size.bit_length() - 1)
    data = device.upload("zeros", np.zeros(size // 4, _FLOAT))
    out = device.allocate(Array.dense("sums", (items * lanes,), _FLOAT))
    chains = 4 if gpu else 12
    program = device.program("roof", _FLOAT, VECTOR=f"float{lanes}", CHAINS=chains)

    def rate(function: str, work: int, *args: object) -> float:
        launch = partial(device.call, program, function, items, group, *args)
        return _best_rate(items * work, partial(device.time, launch))

    def reading(span: int, reads: int, step: int) -> float:
        # On a GPU neighbouring items read neighbouring vectors. On a CPU each reads its own run.
        walk = (1, step) if gpu else (reads, 1)
        return rate("reading", reads * 4 * lanes, reads, *walk, span // 4 // lanes - 1, data, out)

    steps = 1 << (11 if gpu else 17)
    return (
        rate("arithmetic", 2 * chains * lanes * steps, steps, data),
        reading(size, max(4, size // 4 // lanes // items), items),
        reading(1 << 14, steps if gpu else 8 * steps, 32),
    )


def _best_rate(work: int, clock: Callable[[], float]) -> float:
    """Return the best of seven rates, in billions a second. A limit is the best that was seen."""
    return work / min(clock() for _ in range(7)) / 1e9
