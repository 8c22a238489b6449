"""Products of pyopencl arrays. The work joins their queue, and no operand leaves the device."""

from typing import Any

import numpy as np

from labkit import dispatch, operands
from labkit.opencl.device import Device
from labkit.opencl.discovery import find_device, name_of
from labkit.opencl.source import C_TYPES
from labkit.operands import Product, Scaling, on_device
from labkit.semiring import OR_AND


def device_of(arrays: list[Any], device: Any) -> Device:
    queue = next((x.queue for x in arrays if x.queue is not None), None)
    if queue is None:
        raise ValueError("the device arrays have no queue. Give one a queue with .with_queue()")
    if any(x.context != queue.context for x in arrays):
        raise ValueError("the device arrays belong to different OpenCL contexts")
    if device is not None and find_device(device) != queue.device:
        raise ValueError(f"the arrays are on {name_of(queue.device)}, not on the device asked for")
    if not all(x.dtype.isnative for x in arrays):
        raise TypeError("a device array must have this machine's byte order")
    found = Device(queue=queue)
    found.after = [event for x in arrays for event in x.events]
    return found


def multiply(
    device: Device, plan: dispatch.Plan, product: Product, scaling: Scaling | None, out: Any
) -> Any:
    if out is not None and not on_device(out):
        raise TypeError("out must be a device array when an operand is one")
    helper = _Helper(device, plan.order)
    a, b = helper.resident("a", product.a), helper.resident("b", product.b)
    addend = None
    if scaling and scaling.beta != 0:
        addend = _broadcast(helper.resident("c", scaling.c), product.shape)
        addend = operands.with_both_axes(addend, product)
    result = device.empty("the result", product.shape, (scaling or product).result)
    target = operands.with_both_axes(result, product)
    a = _broadcast(a, product.batch + a.shape[-2:])
    b = _broadcast(b, product.batch + b.shape[-2:])

    for index in np.ndindex(product.batch) if result.size else ():
        c = _matrix(target, index)
        if scaling or not helper.is_dense(c, product.work):
            c = device.empty("the result", c.shape, product.work, plan.order)
        if a.shape[-1] and not (scaling and scaling.alpha == 0):
            pair = [helper.operand(*x, index, plan, product) for x in (("a", a), ("b", b))]
            plan.run(device, pair[0], pair[1], c)
        else:
            helper.call("fill", c, product.semiring.zero(product.work), c)
        if product.result.kind == "u":
            c = c.view(product.result)
        if scaling:
            c = helper.dense(c, scaling.work)
            y = c if addend is None else helper.dense(_matrix(addend, index), scaling.work)
            alpha, beta = scaling.work.type(scaling.alpha), scaling.work.type(scaling.beta)
            helper.call("scale_add", c, alpha, c, beta, y)
        if c.base_data is not result.base_data:
            helper.convert(c, _matrix(target, index))

    if out is not None:  # written last, since it may overlap an operand
        for index in np.ndindex(product.batch) if result.size else ():
            helper.convert(
                _matrix(target, index), _matrix(operands.with_both_axes(out, product), index)
            )
        result = out
    for event in device.after:
        result.add_event(event)
    return result


class _Helper:
    """Runs the kernels of convert.cl and resident.cl."""

    def __init__(self, device: Device, order: str) -> None:
        self.device, self.order = device, order

    def resident(self, name: str, x: Any) -> Any:
        return x if on_device(x) else self.device.upload(name, x.astype(x.dtype.type, copy=False))

    def is_dense(self, x: Any, dtype: np.dtype) -> bool:
        contiguous = x.flags.c_contiguous if self.order == "C" else x.flags.f_contiguous
        return bool(contiguous and x.dtype == dtype and not x.offset)

    def dense(self, x: Any, dtype: np.dtype, truth: bool = False) -> Any:
        if self.is_dense(x, dtype) and not truth:
            return x
        copy = self.device.empty("an operand", x.shape, dtype, self.order)
        self.convert(x, copy, truth)
        return copy

    def operand(self, name: str, x: Any, index: Any, plan: dispatch.Plan, product: Product) -> Any:
        dtype = dispatch.operand_type(plan.rung, product)
        x = self.dense(_matrix(x, index), dtype, truth=product.semiring is OR_AND)
        if product.semiring.ordered and dtype.kind == "f":
            first = self.device.upload("a flag", np.array([x.size], np.int32))
            self.call("first_nan", x, x, first)
            if (flat := self.device.download(first)[0]) < x.size:
                position = np.unravel_index(flat, x.shape, "C" if self.order == "C" else "F")
                where = product.position(name, (*index, *position))
                raise operands.nan_error(name, where, product.semiring)
        return x

    def convert(self, source: Any, target: Any, truth: bool = False) -> None:
        self.device.check_room("an operand", source.shape, source.dtype)
        read = "vload_half(0, p)" if source.dtype == np.float16 else "*(p)"
        write = "vstore_half((float)(v), 0, p)" if target.dtype == np.float16 else "*(p) = (v)"
        macros = {"READ(p)": f"({read}{' != 0' if truth else ''})", "WRITE(v, p)": write}
        self.device.run(
            "convert.convert", source.shape[::-1], None, *source.shape,
            source, *_in_elements(source), target, *_in_elements(target),
            FROM=C_TYPES[source.dtype.name], TO=C_TYPES[target.dtype.name],
            dtype=np.uint8, **macros,
        )  # fmt: skip

    def call(self, function: str, x: Any, *args: Any) -> None:
        self.device.run(f"resident.{function}", (x.size,), None, int(x.size), *args, dtype=x.dtype)


def _in_elements(x: Any) -> list[np.int64]:
    return [np.int64(size // x.dtype.itemsize) for size in (x.offset, *x.strides)]


def _matrix(x: Any, index: tuple[int, ...]) -> Any:
    offset = sum(i * stride for i, stride in zip(index, x.strides, strict=False))
    return operands.restride(x, x.shape[-2:], x.strides[-2:], offset)


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    strides = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True)]
    return operands.restride(x, shape, (*[0] * (len(shape) - x.ndim), *strides))
