"""Products of pyopencl arrays. The work joins their queue, and no operand leaves the device."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from labkit.core import isolation
from labkit.core.kernel import Kernel
from labkit.core.machine import Array, Order, Shape
from labkit.core.semiring import OR_AND, PLUS_TIMES, Semiring
from labkit.learner.guard import guard
from labkit.learner.own import OwnKernel
from labkit.learner.protected import try_once
from labkit.opencl import driver
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName, find_device, portable
from labkit.opencl.driver import name_of
from labkit.opencl.source import C_TYPES, c_number
from labkit.planning import operands
from labkit.planning.operands import Scaling, Task
from labkit.planning.plan import Plan
from labkit.planning.planner import Layout, plan_for

if TYPE_CHECKING:
    import pyopencl as cl
    from numpy.typing import ArrayLike
    from pyopencl.array import Array as DeviceArray


class BufferView(NamedTuple):
    """An array in a device's buffer, from byte `offset`."""

    buffer: cl.MemoryObjectHolder
    array: Array
    offset: int = 0

    def matrix(self, batch: Shape, index: Shape) -> BufferView:
        """Return one matrix of a stack, after the stack is broadcast to `batch`."""
        if not batch:
            return self
        stack = operands.broadcast(self.array, batch + self.array.shape[-2:])
        start = sum(i * stride for i, stride in zip(index, stack.strides, strict=False))
        return BufferView(self.buffer, operands.last_axes(stack, 2), self.offset + start)

    def in_elements(self) -> list[np.int64]:
        """Return the offset and the strides, counted in elements."""
        return [np.int64(x // self.array.itemsize) for x in (self.offset, *self.array.strides)]


def gemm(
    a: ArrayLike, b: ArrayLike, c: ArrayLike | None, alpha: float, beta: float, out: object,
    kernel: str | Kernel, semiring: str | Semiring, threads: int | None, device: DeviceName,
    params: Mapping[str, object],
) -> np.ndarray:  # fmt: skip
    """Do the work of `matmul` or `gemm` when at least one of the arrays is a device array."""
    import pyopencl as cl
    from pyopencl.array import Array as DeviceArray

    driver.check_not_forked()
    if not (out is None or isinstance(out, DeviceArray)):
        raise TypeError("out must be a device array when an operand is one")
    residents = [x for x in (a, b, c, out) if isinstance(x, DeviceArray)]
    queue = _queue_of(residents, device)
    x = a if isinstance(a, DeviceArray) else _upload(queue, "a", a)
    y = b if isinstance(b, DeviceArray) else _upload(queue, "b", b)
    z = c if c is None or isinstance(c, DeviceArray) else _upload(queue, "c", c)
    layouts, target = (_layout_of(x), _layout_of(y)), None if out is None else _layout_of(out)
    is_scaled = (alpha, beta) != (1, 0)
    plan = plan_for(kernel, layouts, target, semiring, threads, queue, params, False, is_scaled)
    gpu, task = plan.machine, plan.task
    assert isinstance(gpu, Device)
    scaling = operands.describe_scaling(task, z, out, alpha, beta)
    if isinstance(kernel, OwnKernel) and isolation.is_inside():
        guard(plan)
    elif isinstance(kernel, OwnKernel):
        shapes, dtypes = (x.shape, y.shape), (x.dtype, y.dtype)
        try_once(kernel, shapes, dtypes, portable(queue.device), tuple(params.items()))

    # Wait for the arrays' events, which may be another queue's. On Intel's runtime it is an error
    # to ask an event for its queue once that queue is gone.
    done = cl.command_execution_status.COMPLETE
    if events := [e for x in residents for e in x.events if e.command_execution_status != done]:
        cl.enqueue_barrier(queue, wait_for=events)
    if not gpu.in_order:  # wait for all earlier work, which may still use the pool's buffers
        cl.enqueue_barrier(queue)
    writes_out = out is not None and plan.writes_out and not (scaling or _may_share(out, x, y))
    event = None
    if out is not None and writes_out and plan.is_one_launch:
        event = plan.launch(x.base_data, y.base_data, out.base_data)
    else:
        out = _with_copies(gpu, plan, x, y, z, out, scaling, writes_out)
    # This event follows all of out's earlier ones. Array.add_event would wait for old events.
    out.events[:] = [cast("cl.Event | None", event) or cl.enqueue_marker(queue)]
    queue.flush()
    return cast(np.ndarray, out)


def _with_copies(
    gpu: Device, plan: Plan, x: DeviceArray, y: DeviceArray, z: DeviceArray | None,
    out: DeviceArray | None, scaling: Scaling | None, writes_out: bool,
) -> DeviceArray:  # fmt: skip
    """Run the plan, with whatever conversions and scaling it needs. Return `out` or a new array."""
    from pyopencl.array import Array as DeviceArray

    task = plan.task
    inputs = [_view(x, task.inputs[0]), _view(y, task.inputs[1])]
    addend = None
    if z is not None and scaling and scaling.beta:
        addend = _view(z, task.with_both_axes(operands.broadcast(_array(z), task.shape)))

    if out is None:
        # pyopencl's own operations need it to be row-major.
        result = _new(gpu, plan, (scaling or task).result, "C", is_result=True)
        _compute(gpu, plan, inputs, result, scaling, addend)
        strides = task.without_added_axes(result.array.strides)
        return DeviceArray(
            gpu.queue, task.shape, result.array.dtype, data=result.buffer, strides=strides
        )
    final = _view(out, task.with_both_axes(_array(out)))
    result = final if writes_out else _new(gpu, plan, (scaling or task).result, plan.order)
    _compute(gpu, plan, inputs, result, scaling, addend)
    if not writes_out:
        for index in _indices(task):
            matrices = result.matrix(task.batch, index), final.matrix(task.batch, index)
            _convert(gpu, *matrices, task.semiring)
    return out


def _compute(
    gpu: Device, plan: Plan, inputs: list[BufferView], result: BufferView, scaling: Scaling | None,
    addend: BufferView | None,
) -> None:  # fmt: skip
    """Fill `result`, whose matrices are each dense, and row-major or in the plan's order."""
    task, planned = plan.task, plan.recording.operands
    for index in _indices(task):
        c = final = result.matrix(task.batch, index)
        in_order = plan.order == "C" or final.array.is_dense("F")
        if final.offset or final.array.dtype != task.work or not in_order:
            c = BufferView(gpu.allocate(planned[-1]), planned[-1])
        if not (plan.is_empty or (scaling and scaling.alpha == 0)):
            a, b = _input(gpu, plan, 0, inputs[0], index), _input(gpu, plan, 1, inputs[1], index)
            plan.launch(a.buffer, b.buffer, c.buffer)
        else:
            _each_element(gpu, "fill", c, task.semiring.zero(task.work), c.buffer)
        if task.result.kind == "u":  # an unsigned product has the bits of the signed one
            c = BufferView(c.buffer, replace(c.array, dtype=task.result))
        if scaling:
            c = _dense(gpu, plan, c, scaling.work)
            y = _dense(gpu, plan, addend.matrix(task.batch, index), scaling.work) if addend else c
            alpha, beta = scaling.work.type(scaling.alpha), scaling.work.type(scaling.beta)
            _each_element(gpu, "scale_add", c, alpha, c.buffer, beta, y.buffer)
        if c.buffer is not final.buffer:
            _convert(gpu, c, final)


def _indices(task: Task) -> Iterable[Shape]:
    return () if 0 in task.shape else itertools.product(*map(range, task.batch))


def _input(gpu: Device, plan: Plan, number: int, x: BufferView, index: Shape) -> BufferView:
    """Return one matrix of an input, in the layout and the type that the kernel reads."""
    task, planned = plan.task, plan.recording.operands[number]
    x = x.matrix(task.batch, index)
    if plan.needs_copy[number] or x.offset:
        x, given = BufferView(gpu.allocate(planned), planned), x
        _convert(gpu, given, x, task.semiring)
    if task.semiring.ordered and planned.dtype.kind == "f":  # only this test waits for the device
        first = np.array([planned.size], np.int32)
        _each_element(gpu, "first_nan", x, x.buffer, flag := gpu.upload("a flag", first))
        if (flat := gpu.download(flag, first)[0]) < planned.size:
            raise task.nan_error(
                number, (*index, *np.unravel_index(flat, planned.shape, plan.order))
            )
    return x


def _new(
    gpu: Device, plan: Plan, dtype: np.dtype, order: Order, is_result: bool = False
) -> BufferView:
    result = plan.result
    if dtype != result.dtype or order != plan.order or plan.task.batch:
        result = gpu.check_room(Array.dense(result.name, result.shape, dtype, order))
    return BufferView(gpu.allocate(result, is_result), result)


def _dense(gpu: Device, plan: Plan, x: BufferView, dtype: np.dtype) -> BufferView:
    if x.array.dtype == dtype and x.array.is_dense(plan.order) and not x.offset:
        return x
    array = gpu.check_room(Array.dense("an operand", x.array.shape, dtype, plan.order))
    _convert(gpu, x, copy := BufferView(gpu.allocate(array), array))
    return copy


# Small kernels that do what NumPy does for arrays on the host


def _each_element(
    gpu: Device, function: str, x: BufferView, *args: np.generic | cl.MemoryObjectHolder
) -> None:
    program = Device(gpu.queue).program("elementwise", x.array.dtype)  # not in gpu's semiring
    gpu.call(program, function, x.array.size, None, x.array.size, *args)


def _convert(
    gpu: Device, origin: BufferView, target: BufferView, semiring: Semiring = PLUS_TIMES
) -> None:
    """Copy one matrix into another on the device, as `operands.convert` does on the host."""
    old, new = gpu.check_room(origin.array).dtype, gpu.check_room(target.array).dtype
    macros: dict[str, object] = {
        "FROM": C_TYPES[old.name], "FROM_HALF": int(old == np.float16),
        "TO": C_TYPES[new.name], "TO_HALF": int(new == np.float16),
        "TRUTH": int(semiring is OR_AND),
    }  # fmt: skip
    if old != new and (identity := semiring.stand_in(old)) is not None:
        macros["FROM_IDENTITY"] = c_number(identity, "FROM")
        macros["TO_IDENTITY"] = c_number(semiring.zero(new), "float" if new == np.float16 else "TO")
        if new.kind != "f":
            limits = (c_number(old.type(x), "FROM") for x in operands.common_range(old, new))
            macros["LOWEST"], macros["HIGHEST"] = limits
    rows, cols = target.array.shape
    gpu.call(
        Device(gpu.queue).program("convert", np.uint8, **macros), "convert", (cols, rows), None,
        rows, cols, origin.buffer, *origin.in_elements(), target.buffer, *target.in_elements(),
    )  # fmt: skip


# pyopencl's arrays


def _queue_of(arrays: list[DeviceArray], device: DeviceName) -> cl.CommandQueue:
    queues = [x.queue for x in arrays if x.queue is not None]
    if not queues:
        raise ValueError("the device arrays have no queue. Give one a queue with .with_queue()")
    queue = queues[0]
    for x in arrays:
        if x.queue is not queue and x.context != queue.context:
            raise ValueError("the device arrays belong to different OpenCL contexts")
        if not x.dtype.isnative:
            raise TypeError("a device array must have this machine's byte order")
    if device is not None and find_device(device) != queue.device:
        raise ValueError(f"the arrays are on {name_of(queue.device)}, not on the device asked for")
    return queue


def _upload(queue: cl.CommandQueue, name: str, x: ArrayLike) -> DeviceArray:
    from pyopencl.array import Array as DeviceArray

    x = operands.on_host(name, x)
    order: Order = "F" if x.flags.fnc else "C"
    x = np.asarray(x, x.dtype.newbyteorder("="), order)
    return DeviceArray(queue, x.shape, x.dtype, order, data=Device(queue).upload(name, x, order))


def _layout_of(x: DeviceArray) -> Layout:
    return x.shape, x.dtype, x.strides, not x.offset  # a kernel starts at the start of a buffer


def _array(x: DeviceArray) -> Array:
    return Array("an operand", x.shape, x.dtype, x.strides)


def _view(x: DeviceArray, array: Array) -> BufferView:
    return BufferView(cast("cl.Buffer", x.base_data), array, x.offset)


def _may_share(out: DeviceArray, x: DeviceArray, y: DeviceArray) -> bool:
    import pyopencl as cl

    def whole(data: object) -> object:
        """Return the buffer that a sub-buffer is a part of. All other memory counts as one."""
        if not isinstance(data, cl.MemoryObjectHolder):
            return None
        return cast(cl.Buffer, data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or data).int_ptr

    return whole(out.base_data) in (whole(x.base_data), whole(y.base_data))
