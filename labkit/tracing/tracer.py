"""`trace`: run a kernel's plan on a machine that records."""

import io
import math
import pickle
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from labkit.core import isolation, transfer
from labkit.core.errors import CompileError, Unsupported, Untraceable
from labkit.core.integers import whole_number
from labkit.core.kernel import Kernel, Size
from labkit.core.limits import Limits
from labkit.core.machine import Order, Shape, check_order
from labkit.core.semiring import OR_AND, Semiring, find_semiring
from labkit.core.spec import Spec, find_spec
from labkit.learner.adoption import KernelLike
from labkit.learner.own import OwnKernel, with_spec
from labkit.opencl.discovery import DeviceName
from labkit.opencl.gpu import Gpu
from labkit.ops import catalogue
from labkit.planning import operands
from labkit.planning.plan import Plan
from labkit.planning.planner import layout_of, plan_for
from labkit.tracing.compiled import TracingGpu
from labkit.tracing.flow import Flow, flow_of
from labkit.tracing.python import TracingHost
from labkit.tracing.record import LIMIT, Detail, Fault, TooLong, Trace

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
    spec: str | Spec | None = None,
    **params: object,
) -> Trace:
    """Record each read and write of an M×K by K×N product of small random whole numbers.

    `kernel` is what `matmul` takes, except "auto" and the rungs after cl.mma. Settings that
    are left out take small values that are the same on every machine. `dtype` is float32 unless
    the semiring or the rung needs another. `kernel` may also be a reshape or an element-wise
    multiply, on M×N arrays, or `fixed_gemm`. `params` are then that function's own, `backend` among
    them. With a `spec`, as in `check`, a kernel of your own gets that spec's arrays. Every trace
    is made on the CPU with no OpenCL driver, so `device` changes nothing.
    """
    m, n, k = (whole_number(*size, 1) for size in (("m", m), ("n", n), ("k", k)))
    if threads is not None:
        whole_number("threads", threads, 1, 64)
    found_kernel = catalogue.find(kernel, params, device)
    if spec is None:
        operands_for = partial(_operands, found_kernel, check_order(order), dtype, semiring)
    else:
        found_kernel = with_spec(found_kernel, find_spec(spec))
        any_type = isinstance(spec, str)
        operands_for = partial(_operands_of_spec, found_kernel, find_spec(spec), any_type)
    found_kernel.check_size((m, n, k))
    at_size = partial(_trace, operands_for, semiring, threads, params)
    job = (at_size, found_kernel, (m, n, k))
    if isinstance(found_kernel, OwnKernel):
        found = isolation.call(_trace_if_it_fits, *job, limits=_LIMITS)
    else:
        found = _trace_if_it_fits(*job)
    found.follow = follower(partial(at_size, (m, n, k)), found_kernel)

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
    start: np.ndarray | None = None,
) -> Trace:
    """Fill `found` by running `plan`. What the kernel gets wrong goes into its faults.

    `start` is what the result holds before.
    """
    machine: TracingHost | TracingGpu
    if isinstance(plan.machine, Gpu):
        machine = TracingGpu(found, limit, detail, plan.recording)
    else:
        machine = TracingHost(found, limit, detail)
    try:
        found.result = plan.compute_from(inputs, start, machine)
    except TooLong:
        found.faults.append(Fault("too_long", f"It made more than {machine.limit:,} accesses."))
    except CompileError as error:
        found.faults.append(Fault("compile", str(error), 0, error.line))
    except Untraceable as error:
        found.faults.append(Fault("untraceable", str(error), 0, error.line))
    except BaseException as error:
        if not (isinstance(machine, TracingHost) and isinstance(plan.kernel, OwnKernel)):
            raise
        found.faults.append(machine.fault_of(error))
    machine.finish()
    return found


def follower(again: Callable[[Detail], Trace], kernel: Kernel) -> Callable[[], Flow]:
    """Return the function for a trace's `follow`, which traces `again` with a history.

    A learner's kernel is copied now, and loaded only in another process.
    """
    if not isinstance(kernel, OwnKernel):
        return partial(_follow, again)
    try:
        return partial(isolation.call, _follow_copy, transfer.dumps(again), limits=_LIMITS)
    except transfer.CannotCopy:
        return Flow


def _follow_copy(again: bytes) -> Flow:
    with redirect_stdout(io.StringIO()):  # the first trace has already printed it all
        return _follow(pickle.loads(again))


def _follow(again: Callable[[Detail], Trace]) -> Flow:
    found = again(Detail.FLOW)
    return flow_of(found.history, found.on_device) if found.history else Flow()


def _trace_if_it_fits(
    at_size: Callable[[Size, Detail], Trace], kernel: Kernel, size: Size
) -> Trace:
    """Make the trace. Raise Unsupported if smaller sizes show that it would be far too long."""
    counts: list[int] = []
    volumes: list[int] = []
    side = 16
    while math.prod(size) > _FEW and side < max(size) and sum(counts[-1:]) < _FEW:
        m, n, k = (min(side, length) for length in size)
        smaller, side = kernel.fit((m, n, k)), 2 * side
        if math.prod(smaller) in (*volumes, math.prod(size)):
            continue
        if (sample := at_size(smaller, Detail.NONE)).faults:
            break
        volumes.append(math.prod(smaller))
        counts.append(max(1, len(sample)))
    if len(counts) > 1:
        growth = min(1, math.log(counts[-1] / counts[-2], volumes[-1] / volumes[-2]))
        expected = counts[-1] * (math.prod(size) / volumes[-1]) ** growth
        if expected > 1.1 * LIMIT:
            raise _too_long(size, expected)
    if max(size) * sorted(size)[1] > LIMIT:  # one matrix alone has too many elements
        raise _too_long(size, 2 * math.prod(size))
    return at_size(size, Detail.VARIABLES)


#: The kernel as it is to be planned, its inputs, and an array like its result.
_Operands = tuple[Kernel, list[np.ndarray], np.ndarray]


def _operands(
    kernel: Kernel, order: Order, dtype: DTypeLike | None, semiring: str | Semiring, size: Size
) -> _Operands:
    operation, ring = kernel.operation, find_semiring(semiring)
    if operation.is_product:
        dtype = np.dtype(dtype or kernel.usual_type(ring.dtypes[0]))
        digits = (0, 2) if ring is OR_AND else (1, 10)
        result_type = operands.types_for(dtype, ring)[2]
    else:
        result_type = dtype = np.dtype(dtype or operation.dtype)
        order, digits = "C", (1, 24)
    *shapes, result_shape = operation.shapes(*size, dtype)
    inputs = [x.astype(dtype, order) for x in _whole_numbers(shapes, *digits)]
    return kernel, inputs, np.empty(result_shape, result_type, order)


def _operands_of_spec(kernel: Kernel, spec: Spec, any_type: bool, size: Size) -> _Operands:
    spec = replace(spec, dtype=kernel.usual_type(spec.dtype)) if any_type else spec
    inputs = spec.inputs(size)
    if type(spec).inputs is Spec.inputs and spec.semiring != "or_and":  # so any numbers will do
        inputs = [x.astype(spec.dtype) for x in _whole_numbers(spec.shapes(*size), 1, 10)]
    kernel = with_spec(kernel, spec, len(inputs))
    return kernel, inputs, np.asarray(spec.expected(inputs), order="C")


def _whole_numbers(shapes: Sequence[Shape], low: int, high: int) -> list[np.ndarray]:
    """Return arrays of whole numbers: they are easy to follow, and every sum of them is exact."""
    return [np.random.default_rng(seed).integers(low, high, x) for seed, x in enumerate(shapes)]


def _trace(
    operands_for: Callable[[Size], _Operands], semiring: str | Semiring, threads: int | None,
    params: dict[str, object], size: Size, detail: Detail,
) -> Trace:  # fmt: skip
    kernel, inputs, out = operands_for(size)
    if kernel.untraceable:
        raise Unsupported(f"{kernel.name} cannot be traced: {kernel.untraceable}")
    layouts = tuple(map(layout_of, inputs))
    plan = plan_for(
        kernel, layouts, layout_of(out), semiring, threads, None, params, for_trace=True
    )
    found = Trace(kernel.name, kernel.operation.flops(*size))
    if plan.swapped:
        found.remark = (
            "This source assumes the other order, so it runs as Cᵀ = BᵀAᵀ: what it calls A is "
            "B here, its B is A, and rows and columns exchange their names."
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
