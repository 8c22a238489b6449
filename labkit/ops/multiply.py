"""`matmul` and `gemm`."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from labkit.core import isolation
from labkit.core.semiring import PLUS_TIMES, Semiring
from labkit.ladder import KernelLike
from labkit.opencl.discovery import DeviceName, portable
from labkit.ops import device_arrays, operands
from labkit.ops.operands import on_device, on_host
from labkit.ops.plan import deliver, layout_of, plan_for
from labkit.ops.protected import Product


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
    """a @ b, with operands as in numpy.matmul. For pyopencl arrays, the result is one too.

    `kernel` is "auto", a rung's name, a function f(a, b, c) that overwrites c, or what
    `from_opencl` returns. `params` are that rung's settings, such as tile=16. `threads` is the
    most CPU threads to use. `device` is one of `devices()`, its position, or part of its name.
    """
    if not (type(a) is type(b) is np.ndarray and (out is None or type(out) is np.ndarray)):
        if on_device(a) or on_device(b) or on_device(out):
            return device_arrays.gemm(
                a, b, None, 1, 0, out, kernel, semiring, threads, device, params
            )
        a, b = on_host("a", a), on_host("b", b)
    target = None if out is None else layout_of(operands.writable(out))
    plan = plan_for(kernel, (layout_of(a), layout_of(b)), target, semiring, threads, device, params)
    if plan.kernel.by_learner and not isolation.is_inside():
        product = Product(plan.kernel, semiring, threads, portable(device), params).compute(a, b)
        return deliver(product.reshape(plan.task.shape), plan.task.result, out, plan.task.semiring)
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
    """alpha * a @ b + beta * c. As in BLAS, beta=0 does not read c, nor alpha=0 a and b.

    `c` is left as it is. Give out=c to update it in place. The rest is as in `matmul`.
    """
    alpha, beta = operands.factor("alpha", alpha), operands.factor("beta", beta)
    if any(map(on_device, (a, b, out))) or (on_device(c) and (alpha, beta) != (1, 0)):
        return device_arrays.gemm(
            a, b, c, alpha, beta, out, kernel, PLUS_TIMES, threads, device, params
        )
    a, b, c = on_host("a", a), on_host("b", b), c if c is None or on_device(c) else on_host("c", c)
    target = None if out is None else layout_of(operands.writable(out))
    plan = plan_for(
        kernel, (layout_of(a), layout_of(b)), target, PLUS_TIMES, threads, device, params
    )
    task = plan.task
    scaling = operands.describe_scaling(task, cast(np.ndarray | None, c), out, alpha, beta)
    if scaling is None:
        return matmul(a, b, kernel=kernel, out=out, threads=threads, device=device, **params)  # type: ignore[arg-type]

    if not alpha:
        product = np.zeros(task.shape, task.work)
    elif plan.kernel.by_learner and not isolation.is_inside():
        product = Product(plan.kernel, PLUS_TIMES, threads, portable(device), params).compute(a, b)
    else:
        product = plan.compute((a, b))
    product = product.reshape(task.shape)
    with np.errstate(all="ignore"):  # overflow gives infinity here, as it does in the kernels
        if task.result.kind == "u":
            product = product.astype(task.result)
        product = product.astype(scaling.work, copy=False)
        if alpha != 1:
            product *= alpha
        if c is not None and beta:
            product += np.multiply(c, beta, dtype=scaling.work)
    return deliver(product, scaling.result, out, PLUS_TIMES)
