"""`trace`: run a kernel's plan on a machine that records."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import isolation
from labkit.core.errors import CompileError, Unsupported, Untraceable
from labkit.core.kernel import Kernel, Size, check_order, whole_number
from labkit.core.machine import Order
from labkit.core.semiring import OR_AND, Semiring, find_semiring
from labkit.ladder import KernelLike
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName, portable
from labkit.ops import catalogue, operands
from labkit.ops.plan import Plan, layout_of, plan_for
from labkit.tracing.python import TracingHost
from labkit.tracing.record import LIMIT, Fault, TooLong, Trace

if TYPE_CHECKING:
    from labkit.tracing.opencl import TracingDevice

#: Interpreting the most accesses that a trace holds takes about this many seconds.
_TIMEOUT = 18.0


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
    # No kernel makes more than two accesses for an operation, save for padding and copies.
    expected = 2 * max(found_kernel.operation.flops(m, n, k), m * n) + m * n
    if expected > LIMIT:
        raise _too_long((m, n, k), expected)
    device = portable(device) if found_kernel.backend == "opencl" else None
    job = (found_kernel, (m, n, k), check_order(order), dtype, semiring, threads, device, params)
    found = (
        isolation.call(_trace, *job, timeout=_TIMEOUT) if found_kernel.by_learner else _trace(*job)
    )

    for fault in found.faults:
        where = f"line {fault.line}: " if fault.line else ""
        if fault.problem == "too_long":
            raise _too_long((m, n, k), 8 * LIMIT)
        if fault.problem == "compile":
            raise CompileError(fault.message, fault.line)
        if fault.problem == "untraceable":
            raise Unsupported(fault.message)
        if fault.problem in ("exception", "timeout"):
            raise RuntimeError(f"{found.kernel}, {where}{fault.message}")
    return found


def record(
    plan: Plan, inputs: Sequence[np.ndarray], found: Trace, limit: int = LIMIT, watch: bool = True
) -> Trace:
    """Fill `found` by running `plan`. What the kernel gets wrong goes into its faults."""
    machine: TracingHost | TracingDevice
    if isinstance(plan.machine, Device):
        from labkit.tracing.opencl import TracingDevice  # its C parser is slow to import

        machine = TracingDevice(found, plan.machine, limit, watch)
    else:
        machine = TracingHost(found, limit, watch)
    try:
        found.result = plan.on(machine).compute(inputs)
    except TooLong:
        found.faults.append(Fault("too_long", f"It made more than {limit:,} accesses."))
    except CompileError as error:
        found.faults.append(Fault("compile", str(error), 0, error.line))
    except Untraceable as error:
        found.faults.append(Fault("untraceable", str(error), 0, error.line))
    except (Exception, SystemExit) as error:
        if not (isinstance(machine, TracingHost) and (fault := machine.fault_of(error))):
            raise  # not the kernel's own doing
        found.faults.append(fault)
    machine.finish()
    return found


def _trace(
    kernel: Kernel, size: Size, order: Order, dtype: DTypeLike | None, semiring: str | Semiring,
    threads: int | None, device: DeviceName, params: dict[str, object],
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
    return record(plan, inputs, found)


def _too_long(sizes: Size, expected: int) -> Unsupported:
    axes = sum(size > 1 for size in sizes) or 1
    fits = [max(1, int(size * (0.9 * LIMIT / expected) ** (1 / axes))) for size in sizes]
    while (4 * fits[2] + 1) * fits[0] * fits[1] > LIMIT:
        fits[fits.index(max(fits))] //= 2
    return Unsupported(
        f"a trace holds at most {LIMIT:,} accesses, and m, n, k = {sizes} needs more. "
        f"Try {tuple(fits)}"
    )
