"""`matmul` and `gemm`: check the operands once, put them in the form a rung needs, and run it."""

from typing import Any

import numpy as np

from labkit import dispatch, operands, quick, resident
from labkit.cpu.crew import MOST_THREADS
from labkit.cpu.host import Host
from labkit.errors import Unsupported
from labkit.kernel import Params, whole_number
from labkit.ladder import find_kernel
from labkit.opencl.device import Device
from labkit.operands import Product, on_device
from labkit.semiring import OR_AND, PLUS_TIMES, Semiring, find_semiring


def matmul(
    a: Any,
    b: Any,
    *,
    kernel: Any = "auto",
    semiring: str | Semiring = "plus_times",
    out: Any = None,
    threads: int | None = None,
    device: Any = None,
    **params: Any,
) -> Any:
    """a @ b, with operands as in numpy.matmul.

    `kernel` is "auto", a rung's name, a function f(a, b, c) that overwrites c, or what
    `from_opencl` returns. `params` are that rung's settings, such as tile=16. `threads` is the
    most CPU threads to use. `device` is one of `devices()`, its position, or part of its name.
    """
    if kernel in quick.KERNELS and semiring == "plus_times" and device is None and not params:
        result = quick.attempt(a, b, out, threads, kernel)
        if result is not None:
            return result
    product = operands.describe(a, b, find_semiring(semiring))
    return _multiply(product, None, kernel, out, threads, device, params)


def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = 0,
    kernel: Any = "auto",
    out: Any = None,
    threads: int | None = None,
    device: Any = None,
    **params: Any,
) -> Any:
    """alpha * a @ b + beta * c. As in BLAS, beta=0 does not read c, nor alpha=0 a and b.

    `c` is left as it is. Give out=c to update it in place. The rest is as in `matmul`.
    """
    product = operands.describe(a, b, PLUS_TIMES)
    scaling = operands.describe_scaling(product, c, alpha, beta)
    return _multiply(product, scaling, kernel, out, threads, device, params)


def _multiply(
    product: Product,
    scaling: operands.Scaling | None,
    kernel: Any,
    out: Any,
    threads: int | None,
    device: Any,
    params: Params,
) -> Any:
    dtype = scaling.result if scaling else product.result
    if out is not None:
        operands.check_out(out, product.shape, dtype, "same_kind")
    if threads is not None:
        threads = whole_number("threads", threads, 1, MOST_THREADS)
    auto = isinstance(kernel, str) and kernel == "auto"
    if auto and params:
        raise TypeError(f'kernel="auto" takes no settings. Name a rung to set {", ".join(params)}')
    rung = None if auto else find_kernel(kernel)

    residents = [x for x in (product.a, product.b, scaling and scaling.c, out) if on_device(x)]
    if rung and rung.backend == "cpu" and (residents or device is not None):
        raise Unsupported(
            f"{rung.name} runs on the CPU, and takes neither device= nor device arrays. "
            'The cl.* rungs and "auto" do'
        )
    gpu = None
    if residents:
        gpu = resident.device_of(residents, device)
    elif device is not None or (rung and rung.backend == "opencl"):
        gpu = Device(device)

    target = None if out is None else operands.with_both_axes(out, product)
    order = operands.order_of(product.a, product.b, target)
    plan = dispatch.plan(rung or dispatch.fastest(product, gpu), product, order, params)
    if gpu:
        gpu.semiring = plan.semiring
        for name, x in (("a", product.a), ("b", product.b)):
            gpu.check_room(name, x.shape[-2:], dispatch.operand_type(plan.rung, product))
        gpu.check_room("the result", product.sizes[:2], product.work)
    if gpu and residents:
        return resident.multiply(gpu, plan, product, scaling, out)

    if scaling and scaling.alpha == 0:
        result = np.zeros(product.full_shape, product.work)
    else:
        machine = gpu or Host(plan.semiring, threads)
        result = _on_host_arrays(machine, plan, product, None if scaling else target)
    if result is target:
        return out
    result = result.reshape(product.shape)
    with np.errstate(all="ignore"):  # overflow gives infinity here, as it does in the kernels
        if scaling:
            result = _scale(result, product, scaling)
        result = result.astype(dtype, copy=False)
    if out is None:
        return result if result.ndim else result[()]
    out[...] = result
    return out


def _on_host_arrays(machine: Any, plan: dispatch.Plan, product: Product, target: Any) -> Any:
    """The product in its working type: in `target` if the kernel can write there, else new."""
    a, b = _prepare("a", product.a, plan, product), _prepare("b", product.b, plan, product)
    c = target
    if not (
        c is not None
        and c.dtype == product.work == product.result
        and _lies_right(c, plan, plan.rung.strided and plan.rung.order is None)
        and not (np.may_share_memory(c, a) or np.may_share_memory(c, b))
    ):
        c = _empty(product.full_shape, product.work, plan.order)

    if not c.size or not a.shape[-1]:
        c[...] = product.semiring.zero(product.work)
    elif not product.batch:
        _run(machine, plan, a, b, c)
    else:
        a = np.broadcast_to(a, product.batch + a.shape[-2:])
        b = np.broadcast_to(b, product.batch + b.shape[-2:])
        for index in np.ndindex(product.batch[:-1] if plan.rung.batched else product.batch):
            _run(machine, plan, a[index], b[index], c[index])
    return c


def _run(machine: Any, plan: dispatch.Plan, a: Any, b: Any, c: Any) -> None:
    if isinstance(machine, Host):
        return plan.run(machine, a, b, c)
    a, b = machine.upload("a", a, plan.order), machine.upload("b", b, plan.order)
    result = machine.empty("the result", c.shape, c.dtype, plan.order)
    plan.run(machine, a, b, result)
    machine.download(result, c)


def _prepare(name: str, x: np.ndarray, plan: dispatch.Plan, product: Product) -> np.ndarray:
    """`x` in the type and layout that the rung reads. A copy only where one is needed."""
    operands.refuse_nan(name, x, product)
    if product.semiring is OR_AND:
        x = (x != 0).view(np.uint8)
    dtype = dispatch.operand_type(plan.rung, product)
    if x.dtype != dtype or not _lies_right(x, plan, plan.rung.strided) or plan.rung.learners:
        x, original = _empty(x.shape, dtype, plan.order), x
        x[...] = original
    return x


def _lies_right(x: np.ndarray, plan: dispatch.Plan, any_strides: bool) -> bool:
    if any_strides or not x.size:
        return x.flags.aligned
    flags = x[(0,) * (x.ndim - 2)].flags
    return x.flags.aligned and (flags.c_contiguous if plan.order == "C" else flags.f_contiguous)


def _empty(shape: tuple[int, ...], dtype: np.dtype, order: str) -> np.ndarray:
    """A stack of matrices that are each contiguous in `order`."""
    if order == "C" or len(shape) == 2:
        return np.empty(shape, dtype, "C" if order == "C" else "F")
    return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)


def _scale(result: np.ndarray, product: Product, scaling: operands.Scaling) -> np.ndarray:
    if product.result.kind == "u":
        result = result.astype(product.result)
    result = result.astype(scaling.work, copy=False)
    if scaling.alpha != 1:
        result *= scaling.alpha
    if scaling.beta != 0:
        result += np.multiply(scaling.c, scaling.beta, dtype=scaling.work)
    return result
