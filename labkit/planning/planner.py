"""Making a plan from the layouts of a call's arrays, before any element is seen."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from types import MappingProxyType

import numpy as np

from labkit import ladder
from labkit.core import hardware, tuned
from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import whole_number
from labkit.core.kernel import Kernel, Params
from labkit.core.machine import Array, Order, Shape, dense_strides
from labkit.core.recording import Recording
from labkit.core.semiring import OR_AND, Semiring, find_semiring
from labkit.cpu.host import Host, IdealHost
from labkit.cpu.threads import MOST_THREADS
from labkit.machines.choice import gpu_for
from labkit.machines.simulator import Simulator
from labkit.opencl.device import Device, DeviceOrQueue
from labkit.opencl.gpu import Gpu
from labkit.planning import operands
from labkit.planning.operands import Task
from labkit.planning.plan import Plan

#: Shape, type, strides, and whether it is aligned. It is a plain tuple, since that is quickest.
Layout = tuple[Shape, np.dtype, Shape, bool]
#: Counting the usable cores takes microseconds. A plan for less work than this keeps its threads.
_LITTLE_WORK = 1 << 20
MOST_PLANS = 1024


def layout_of(x: np.ndarray) -> Layout:
    return x.shape, x.dtype, x.strides, x.flags.aligned


def dense_layout(shape: Shape, dtype: np.dtype, order: Order = "C") -> Layout:
    """Return the layout that a new array would have."""
    return shape, dtype, dense_strides(shape, dtype.itemsize, order), True


def plan_for(
    kernel: str | Kernel,
    layouts: tuple[Layout, ...],
    out: Layout | None = None,
    semiring: str | Semiring = "plus_times",
    threads: int | None = None,
    device: DeviceOrQueue | Gpu = None,
    params: Mapping[str, object] = MappingProxyType({}),
    for_trace: bool = False,
    is_scaled: bool = False,
) -> Plan:
    """Return the plan for these arguments, which are as in `matmul`. Recent plans are kept.

    A kernel that is no product always needs `out`. `for_trace` changes only the default settings:
    they are then small, and the same on every machine. `is_scaled` says that gemm goes on to work
    with the sums, so the kernel must not round them to float16.
    """
    key = (kernel, layouts, out, semiring, threads, device, for_trace, is_scaled, tuned.revision())
    if isinstance(kernel, str) or kernel.repeatable:
        try:
            plan = _kept_plan(*key, **params)
        except TypeError:
            pass  # an argument may be unhashable. The call below gives that argument's own error
        else:
            if not plan.cores or plan.cores == hardware.default_threads():
                return plan
            _kept_plan.cache_clear()
    return _new_plan(*key, **params)


def _new_plan(
    kernel: str | Kernel, layouts: tuple[Layout, ...], out: Layout | None, semiring: str | Semiring,
    threads: int | None, device: DeviceOrQueue | Gpu, for_trace: bool, is_scaled: bool,
    revision: object, /, **params: object,
) -> Plan:  # fmt: skip
    """Choose the machine, the kernel and the copies, and then record the launch."""
    if kernel == "auto" and params:
        raise TypeError(f'kernel="auto" takes no settings. Name a rung to set {", ".join(params)}')
    named = None
    if kernel != "auto":
        named = ladder.find_rung(kernel) if isinstance(kernel, str) else kernel
    machine = _machine_for(named, threads, device, for_trace)
    inputs = tuple(Array("", *layout[:3]) for layout in layouts)
    target = Array("", *out[:3]) if out else None

    order: Order = "C"
    if named and not named.operation.is_product:
        assert target
        chosen, task = named, Task(inputs, target.shape, target.dtype, target.dtype)
        asked = chosen.check_params(params)
    else:
        task = operands.describe(inputs[0], inputs[1], find_semiring(semiring))
        if named and named.result_type:
            task = task._replace(
                work=np.dtype(named.result_type), result=np.dtype(named.result_type)
            )
        if target:
            operands.check_out(target, task.shape, task.result, "same_kind")
            target = task.with_both_axes(target)
        chosen = named or ladder.fastest(
            task.sizes, task.batch, task.work, task.given, task.semiring,
            machine if isinstance(machine, Device) else None,
        )  # fmt: skip
        asked, order = chosen.check_params(params), operands.order_of(*task.inputs, target)
        if chosen.rounds_to_float16 and task.result == np.float16 and not is_scaled:
            task = task._replace(work=task.result) if all(task.sizes) else task
        chosen = _kernel_that_runs(chosen, task, order)
    if for_trace:
        asked = chosen.check_params(chosen.trace_settings) | asked

    aligned = [layout[3] for layout in layouts]
    usable_out = target if out and out[3] else None
    plan = _lay_out(chosen, task, machine, chosen.order_for(order), aligned, usable_out)
    return replace(plan, settings=asked) if plan.is_empty else _record(plan, asked)


_kept_plan = lru_cache(maxsize=MOST_PLANS, typed=True)(_new_plan)


def _machine_for(
    kernel: Kernel | None, threads: int | None, device: DeviceOrQueue | Gpu, for_trace: bool
) -> Host | Gpu:
    """Return the machine that runs the kernel. None stands for "auto"."""
    if threads is not None:
        threads = whole_number("threads", threads, 1, MOST_THREADS)
    if kernel and kernel.backend == "cpu" and device is not None:
        raise Unsupported(
            f"{kernel.name} runs on the CPU, and takes neither device= nor device arrays. "
            'The cl.* rungs and "auto" do'
        )
    if kernel and not kernel.is_python:
        return Simulator() if for_trace else gpu_for(kernel, device)
    if device is not None:
        return device if isinstance(device, Gpu) else Device(device)
    return IdealHost(threads=threads) if for_trace else Host(threads=threads)


def _kernel_that_runs(kernel: Kernel, task: Task, order: Order) -> Kernel:
    """Return the kernel to launch for a product. Raise Unsupported if it does not take it."""
    m, n, k = task.sizes
    kernel.check_algebra(task.semiring, task.work, task.given)
    kernel = kernel.for_product(m, n, task.work, order)
    if m and n and k:
        kernel.check_size((m, n, k))
        kernel.limit(m, n, k * math.prod(task.batch), task.semiring)
    return kernel


def _lay_out(
    kernel: Kernel, task: Task, machine: Host | Gpu, order: Order, aligned: Sequence[bool],
    out: Array | None,
) -> Plan:  # fmt: skip
    """Decide which operands the kernel can use where they lie. The recording has no calls yet."""

    def is_dense(x: Array) -> bool:
        return (operands.last_axes(x, 2) if task.batch else x).is_dense(order)

    *names, result_name = kernel.operation.names
    converts = kernel.operation.is_product and not kernel.reads(task.given)
    copies, needs_copy, arrays = [], [], []
    for x, name, is_aligned in zip(task.inputs, names, aligned, strict=True):
        dtype = task.work if converts else x.dtype.newbyteorder("=")
        is_readable = is_aligned and x.dtype == dtype and (kernel.strided or is_dense(x))
        copies.append(Array.dense(name, x.shape, dtype, order))
        needs_copy.append(not is_readable or task.semiring is OR_AND)  # its copy has only 0 and 1
        arrays.append(copies[-1] if needs_copy[-1] else replace(x, name=name))

    shape = task.with_both_axes(Array.dense("", task.shape, task.work)).shape
    result = Array.dense(result_name, shape, task.work, order)
    takes_any_out = kernel.strided and kernel.order is None
    writes_out = bool(
        out and out.dtype == task.work == task.result and (takes_any_out or is_dense(out))
    )
    arrays.append(replace(out, name=result_name) if out and writes_out else result)

    loop = task.batch
    if loop:
        stacks = [operands.last_axes(operands.broadcast(x, loop + x.shape[-2:]), 3) for x in arrays]
        if kernel.takes_stack(*_as_launched(kernel, order, stacks)[:2]):
            loop, arrays = loop[:-1], stacks
        else:
            arrays = [operands.last_axes(x, 2) for x in stacks]
    return Plan(
        kernel, task, machine, order, tuple(copies), tuple(needs_copy), result, writes_out, loop,
        Recording(tuple(arrays)), settings={},
    )  # fmt: skip


def _record(blank: Plan, asked: Params) -> Plan:
    """Record the launch with the first settings that fit the machine."""
    kernel, machine, arrays = blank.kernel, blank.machine, blank.recording.operands
    machine.semiring = blank.task.semiring.transposed() if blank.swapped else blank.task.semiring
    if isinstance(machine, Gpu):
        for x in arrays:
            machine.check_room(x)
    inputs = _as_launched(kernel, blank.order, arrays)[:-1]
    candidates = [x | asked for x in kernel.candidates(machine, *inputs)]
    refusals = []
    for settings in candidates:
        work = kernel.work(arrays, settings)
        has_all_cores = isinstance(machine, Host) and not machine.threads and work > _LITTLE_WORK
        cores = hardware.default_threads() if has_all_cores else 0
        try:
            recording: Recording = machine.record(partial(_launch, blank, settings), *arrays)
            plan = replace(blank, recording=recording, settings=settings, work=work, cores=cores)
            if isinstance(machine, Gpu) and settings != candidates[-1]:
                plan.compile()  # only the compiled kernel shows whether it fits
                machine.try_groups(recording)
            return plan
        except DoesNotFit as refusal:
            refusals.append(refusal)
    raise DoesNotFit(f"{kernel.name}: {refusals[0]}")


def _launch(plan: Plan, settings: Params, machine: Host | Gpu, *arrays: Array) -> None:
    settings = dict(settings)
    if settings.pop("accumulate", plan.kernel.accumulates):
        machine.clear(arrays[-1])
    plan.kernel.launch(machine, *_as_launched(plan.kernel, plan.order, arrays), **settings)


def _as_launched(kernel: Kernel, order: Order, arrays: Sequence[Array]) -> Sequence[Array]:
    """Return Bᵀ, Aᵀ and Cᵀ if the source assumes the other order, and else A, B and C."""
    if kernel.order in (None, order):
        return arrays
    a, b, c = arrays
    return b.mT, a.mT, c.mT
