"""`trace`: run a kernel's plan on a machine that records."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import isolation
from labkit.core.errors import CompileError, Unsupported, Untraceable
from labkit.core.kernel import Kernel, Size, check_order, whole_number
from labkit.core.limits import Limits
from labkit.core.machine import Order
from labkit.core.semiring import OR_AND, Semiring, find_semiring
from labkit.ladder import KernelLike
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName, portable
from labkit.ops import catalogue, operands
from labkit.ops.plan import Plan, layout_of, plan_for
from labkit.tracing.python import TracingHost
from labkit.tracing.record import LIMIT, Detail, Fault, TooLong, Trace

if TYPE_CHECKING:
    from labkit.tracing.opencl import TracingDevice

_LIMITS = Limits(timeout=30, memory=4e9)
#: A trace of this many accesses is quick.
_FEW = 60_000


def trace(
    kernel: KernelLike,
    m: int,
    n: int,
    k: int = 1,
    *,
    order: str = "C",
    dtype: DTypeLike | None = None,
    semiring: str | Semiring = "plus_times",
    threads: int | None = None,
    device: DeviceName = None,
    **params: object,
) -> Trace:
    """Record each read and write of an M×K by K×N product of small random whole numbers.

    `kernel` is what `matmul` takes, except "auto" and "cl.tensor". Settings that are left out take
    small values that are the same on every machine. `dtype` is float32 unless the semiring needs
    another. `kernel` may also be a reshape or an element-wise multiply, on M×N arrays, or
    `fixed_gemm`. `params` are then that function's own, `backend` among them.
    """
    m, n, k = (whole_number(*size, 1) for size in (("m", m), ("n", n), ("k", k)))
    if threads is not None:
        whole_number("threads", threads, 1, 64)
    found_kernel = catalogue.find(kernel, params, device)
    device = portable(device) if found_kernel.backend == "opencl" else None
    at_size = partial(
        _trace, found_kernel, check_order(order), dtype, semiring, threads, device, params
    )
    job = (at_size, (m, n, k))
    if found_kernel.by_learner:
        found = isolation.call(_if_it_fits, *job, limits=_LIMITS)
    else:
        found = _if_it_fits(*job)

    for fault in found.faults:
        where = f"line {fault.line}: " if fault.line else ""
        if fault.problem == "too_long":
            raise _too_long((m, n, k), 4 * LIMIT)
        if fault.problem == "compile":
            raise CompileError(fault.message, fault.line)
        if fault.problem == "untraceable":
            raise Unsupported(fault.message)
        if fault.problem in ("exception", "timeout"):
            raise RuntimeError(f"{found.kernel}, {where}{fault.message}")
    return found


def record(
    plan: Plan,
    inputs: Sequence[np.ndarray],
    found: Trace,
    limit: int = LIMIT,
    detail: Detail = Detail.VARIABLES,
) -> Trace:
    """Fill `found` by running `plan`. What the kernel gets wrong goes into its faults."""
    machine: TracingHost | TracingDevice
    if isinstance(plan.machine, Device):
        from labkit.tracing.opencl import TracingDevice  # its C parser is slow to import

        machine = TracingDevice(found, plan.machine, limit, detail)
    else:
        machine = TracingHost(found, limit, detail)
    try:
        found.result = plan.on(machine).compute(inputs)
    except TooLong:
        found.faults.append(Fault("too_long", f"It made more than {limit:,} accesses."))
    except CompileError as error:
        found.faults.append(Fault("compile", str(error), 0, error.line))
    except Untraceable as error:
        found.faults.append(Fault("untraceable", str(error), 0, error.line))
    except BaseException as error:
        if not (isinstance(machine, TracingHost) and plan.kernel.by_learner):
            raise
        found.faults.append(machine.fault_of(error))
    machine.finish()
    return found


def _if_it_fits(at_size: Callable[[Size, Detail], Trace], size: Size) -> Trace:
    """The trace, unless smaller sizes already show that it would be far too long."""
    counts: list[int] = []
    volumes, side = [], 16
    while math.prod(size) > _FEW and side < max(size) and sum(counts[-1:]) < _FEW:
        m, n, k = (min(side, length) for length in size)
        if (sample := at_size((m, n, k), Detail.NONE)).faults:
            break
        volumes.append(m * n * k)
        counts.append(max(1, len(sample)))
        side *= 2
    if len(counts) > 1:
        growth = min(1, math.log(counts[-1] / counts[-2], volumes[-1] / volumes[-2]))
        expected = counts[-1] * (math.prod(size) / volumes[-1]) ** growth
        if expected > 1.1 * LIMIT:
            raise _too_long(size, expected)
    if max(size) * sorted(size)[1] > LIMIT:  # one matrix alone has too many elements
        raise _too_long(size, 2 * math.prod(size))
    return at_size(size, Detail.VARIABLES)


def _trace(
    kernel: Kernel, order: Order, dtype: DTypeLike | None, semiring: str | Semiring,
    threads: int | None, device: DeviceName, params: dict[str, object], size: Size, detail: Detail,
) -> Trace:  # fmt: skip
    if kernel.untraceable:
        raise Unsupported(f"{kernel.name} cannot be traced: {kernel.untraceable}")
    operation, ring = kernel.operation, find_semiring(semiring)
    if operation.is_product:
        dtype, digits = np.dtype(dtype or ring.dtypes[0]), (0, 2) if ring is OR_AND else (1, 10)
        result_type = operands.types_for(dtype, ring)[2]
    else:
        result_type = dtype = np.dtype(dtype or operation.dtype)
        order, digits = "C", (1, 24)
    *shapes, result_shape = operation.shapes(*size, dtype)
    # Whole numbers are easy to follow, and their sums are exact in any order.
    inputs = [
        np.random.default_rng(seed).integers(*digits, shape).astype(dtype, order)
        for seed, shape in enumerate(shapes)
    ]
    layouts, out = (
        tuple(map(layout_of, inputs)),
        layout_of(np.empty(result_shape, result_type, order)),
    )
    plan = plan_for(kernel, layouts, out, ring, threads, device, params, for_trace=True)
    found = Trace(kernel.name, operation.flops(*size))
    if plan.swapped:
        found.remark = (
            "This source assumes the other order, so it runs as Cᵀ = BᵀAᵀ: what it calls A is "
            "B here, its B is A, and rows and columns trade names."
        )
    record(plan, inputs, found, detail=detail)
    if found.unseen:
        found.remark = f"Not every access is shown. {found.unseen[0].message}"
    return found


def _too_long(sizes: Size, expected: float) -> Unsupported:
    axes = sum(size > 1 for size in sizes) or 1
    fits = [max(1, int(size * (0.9 * LIMIT / expected) ** (1 / axes))) for size in sizes]
    return Unsupported(
        f"a trace holds at most {LIMIT:,} accesses, and m, n, k = {sizes} needs more. "
        f"Try {tuple(fits)}"
    )
