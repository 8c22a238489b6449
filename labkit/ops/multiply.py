"""`matmul` and `gemm`."""

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.core.tuned import revision
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.own import OwnKernel
from labkit.learner.protected import Product
from labkit.opencl.discovery import DeviceName, portable
from labkit.ops import device_arrays
from labkit.planning import operands
from labkit.planning.operands import on_device, on_host
from labkit.planning.plan import Shortcut
from labkit.planning.planner import MOST_PLANS, layout_of, plan_for

_shortcuts: dict[tuple[object, ...], Shortcut | None] = {}


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    kernel: KernelLike = "auto",
    semiring: str | Semiring = "plus_times",
    out: np.ndarray | None = None,
    threads: int | None = None,
    device: DeviceName = None,
    **params: int | str | None,
) -> np.ndarray:
    """Return a @ b, with operands as in numpy.matmul. pyopencl arrays give a pyopencl array.

    `kernel` is "auto", a rung's name, a function f(a, b, c) that overwrites c, or what
    `from_opencl` returns. `params` are that rung's settings, such as tile=16. `threads` is the
    most CPU threads to use. `device` is one of `devices()`, its position, or part of its name.
    """
    is_usual = out is device is None and not params and type(semiring) is str
    is_usual = is_usual and (threads is None or type(threads) is int)
    if is_usual and type(a) is ndarray and type(b) is ndarray and type(kernel) is str:
        # To find a plan takes longer than a small product, so the usual call has a shortcut.
        key = (
            a.shape, a.strides, a.dtype, a.flags.aligned, b.shape, b.strides, b.dtype,
            b.flags.aligned, kernel, semiring, threads, revision(),
        )  # fmt: skip
        if shortcut := _shortcuts.get(key):
            new_result, fill = shortcut
            fill(a, b, result := new_result())
            return result
        plan = plan_for(kernel, (layout_of(a), layout_of(b)), None, semiring, threads)
        if len(_shortcuts) >= MOST_PLANS:
            _shortcuts.clear()
        _shortcuts[key] = plan.shortcut
        return plan.run((a, b))

    if not isinstance(kernel, str):
        kernel = find_kernel(kernel)
    if not (type(a) is type(b) is ndarray and (out is None or type(out) is ndarray)):
        if on_device(a) or on_device(b) or on_device(out):
            return device_arrays.gemm(
                a, b, None, 1, 0, out, kernel, semiring, threads, device, params
            )
        a, b = on_host("a", a), on_host("b", b)
    target = None if out is None else layout_of(operands.writable(out))
    plan = plan_for(kernel, (layout_of(a), layout_of(b)), target, semiring, threads, device, params)
    if isinstance(kernel, OwnKernel):
        product = Product(kernel, semiring, threads, portable(device), params).compute(a, b)
        return plan.task.deliver(product, out)
    return plan.run((a, b), out)


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: float = 1,
    beta: float = 0,
    kernel: KernelLike = "auto",
    out: np.ndarray | None = None,
    threads: int | None = None,
    device: DeviceName = None,
    **params: int | str | None,
) -> np.ndarray:
    """Return alpha * a @ b + beta * c.

    As in BLAS, c is not read if beta is 0, and a and b are not read if alpha is 0. `c` is left as
    it is. Give out=c to update it in place. The other arguments are as in `matmul`.
    """
    alpha, beta = operands.factor("alpha", alpha), operands.factor("beta", beta)
    if not isinstance(kernel, str):
        kernel = find_kernel(kernel)
    if any(map(on_device, (a, b, out))) or (on_device(c) and (alpha, beta) != (1, 0)):
        return device_arrays.gemm(
            a, b, c, alpha, beta, out, kernel, PLUS_TIMES, threads, device, params
        )
    a, b = on_host("a", a), on_host("b", b)
    addend = c if c is None or on_device(c) else on_host("c", c)
    target = None if out is None else layout_of(operands.writable(out))
    layouts, is_scaled = (layout_of(a), layout_of(b)), (alpha, beta) != (1, 0)
    plan = plan_for(kernel, layouts, target, PLUS_TIMES, threads, device, params, False, is_scaled)
    task = plan.task
    scaling = operands.describe_scaling(task, addend, out, alpha, beta)
    if not alpha:
        product = np.zeros(task.shape, task.work)
    elif isinstance(kernel, OwnKernel):
        product = Product(kernel, PLUS_TIMES, threads, portable(device), params).compute(a, b)
    elif scaling is None:
        return plan.run((a, b), out)
    else:
        product = plan.compute((a, b))
    if scaling is None:
        return task.deliver(product, out)

    product = product.reshape(task.shape)
    with np.errstate(all="ignore"):  # overflow gives infinity here, as it does in the kernels
        if task.result.kind == "u":
            product = product.astype(task.result)
        product = product.astype(scaling.work, copy=False)
        if alpha != 1:
            product *= alpha
        if addend is not None and beta:
            product += np.multiply(addend, beta, dtype=scaling.work)
    return task._replace(result=scaling.result, semiring=PLUS_TIMES).deliver(product, out)
