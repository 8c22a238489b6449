"""`trace`: run a kernel's own launch on a machine that records."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import dispatch, isolation, operands, reshape
from labkit.errors import CompileError, Unsupported, Untraceable
from labkit.kernel import Kernel, whole_number
from labkit.ladder import find_kernel
from labkit.opencl.discovery import portable
from labkit.quantized import fixed, pixelwise
from labkit.semiring import PLUS_TIMES, Semiring, find_semiring
from labkit.tracing.record import LIMIT, Fault, TooLong, Trace

RESHAPES = ("interleave_4x4", "transpose_1xw")
OTHERS = (*RESHAPES, "fixed_gemm", "pixelwise_mul", "pixelwise_mul_quantized")
#: Interpreting the most accesses that a trace holds takes about this many seconds.
_PATIENCE = 18.0


def trace(
    kernel: Any,
    m: int,
    n: int,
    k: int = 1,
    *,
    order: str = "C",
    dtype: Any = None,
    semiring: str | Semiring = "plus_times",
    threads: int | None = None,
    device: Any = None,
    **params: Any,
) -> Trace:
    """Record each read and write of an M×K by K×N product of small random whole numbers.

    `kernel` is what `matmul` takes, except "auto" and "cl.tensor". Settings that are left out take
    small values that are the same on every machine. `dtype` is float32 unless the semiring needs
    another. `kernel` may also be a reshape or an element-wise multiply, on M×N arrays, or
    `fixed_gemm`. `params` are then that function's own, `backend` among them.
    """
    m, n, k = (whole_number(*size, 1) for size in (("m", m), ("n", n), ("k", k)))
    if order not in ("C", "F"):
        raise ValueError(f'order is "C" (row-major) or "F" (column-major), not {order!r}')
    if threads is not None:
        whole_number("threads", threads, 1, 64)
    name = name_of_other(kernel)
    # No rung makes more than four accesses for a multiply-add, save for padding.
    expected = (4 * k + 1) * m * n if name in (None, "fixed_gemm") else 3 * m * n
    if expected > LIMIT:
        raise _too_long((m, n, k), expected)
    if name:
        found = _trace_other(name, m, n, k, dtype, device, params)
    else:
        rung, ring = find_kernel(kernel), find_semiring(semiring)
        job = (rung, (m, n, k), order, dtype, ring, threads, portable(device), params)
        found = (
            isolation.call(_trace_product, *job, patience=_PATIENCE)
            if rung.learners
            else _trace_product(*job)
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


def name_of_other(kernel: Any) -> str | None:
    """Where `kernel` is one of labkit's functions that is no product, or is its name."""
    ours = callable(kernel) and getattr(kernel, "__module__", "").startswith("labkit.")
    name = kernel.__name__ if ours else kernel
    return name if name in OTHERS else None


def record(
    found: Trace,
    backend: str,
    work: Callable[[Any], Any],
    semiring: Semiring = PLUS_TIMES,
    threads: int | None = None,
    device: Any = None,
    limit: int = LIMIT,
    watch: bool = True,
) -> Trace:
    """Fill `found` by running work(machine). What the kernel gets wrong goes into its faults."""
    machine: Any
    if backend == "opencl":
        from labkit.tracing.opencl import TracingDevice

        machine = TracingDevice(found, semiring, device, limit, watch)
    else:
        from labkit.tracing.python import TracingHost

        machine = TracingHost(found, semiring, threads, limit, watch)
    try:
        found.result = machine.download(work(machine))
    except TooLong:
        found.faults.append(Fault("too_long", f"It made more than {limit:,} accesses."))
    except CompileError as error:
        found.faults.append(Fault("compile", str(error), 0, error.line))
    except Untraceable as error:
        found.faults.append(Fault("untraceable", str(error), 0, error.line))
    except (Exception, SystemExit) as error:
        source, line = machine.place_of(error) if backend == "cpu" else (0, None)
        if line is None:
            raise  # not the kernel's own doing
        said = f"{type(error).__name__}: {error}"
        found.faults.append(Fault("exception", said, source, line, len(machine.rows)))
    machine.finish()
    return found


def _trace_product(
    rung: Kernel, sizes: Any, order: Any, dtype: Any, semiring: Semiring,
    threads: int | None, device: Any, params: dict[str, Any],
) -> Trace:  # fmt: skip
    if rung.name == "cl.tensor":
        raise Unsupported("cl.tensor cannot be traced: a whole warp runs each of its instructions")
    m, n, k = sizes
    dtype = dtype or semiring.dtypes[0]
    top = 2 if semiring.name == "or_and" else 10
    a, b = _digits(0, (m, k), dtype, top), _digits(1, (k, n), dtype, top)
    product = operands.describe(a, b, semiring)
    plan = dispatch.plan(rung, product, order, params)
    found = Trace(rung.name, 2 * m * n * k)
    if plan.swapped:
        found.remark = (
            "This source assumes the other order, so it runs as Cᵀ = BᵀAᵀ: what it calls A is "
            "B here, its B is A, and rows and columns trade names."
        )

    def work(machine: Any) -> Any:
        given = dispatch.operand_type(plan.rung, product)
        x, y = (
            machine.upload(*pair, plan.order)
            for pair in (("A", a.astype(given)), ("B", b.astype(given)))
        )
        c = machine.empty("C", (m, n), product.work, plan.order)
        plan._replace(params=plan.rung.small | plan.params).run(machine, x, y, c)
        return c

    return record(found, plan.rung.backend, work, plan.semiring, threads, device)


def _trace_other(
    name: str, m: int, n: int, k: int, dtype: Any, device: Any, params: dict[str, Any]
) -> Trace:
    backend = params.pop("backend", "cpu")
    reshape.machine_for(backend, device)
    dtype = dtype or (
        "float32" if name in RESHAPES else "int8" if name == "fixed_gemm" else "uint8"
    )
    shapes = ((m, k), (k, n)) if name == "fixed_gemm" else ((m, n), (m, n))
    a, b = (_digits(seed, shape, dtype, 24) for seed, shape in enumerate(shapes))

    def work(machine: Any) -> Any:
        if name in RESHAPES:
            x = machine.upload("A" if name == "interleave_4x4" else "B", a)
            return reshape.launch(name, machine, x, **params)
        x, y = machine.upload("A", a), machine.upload("B", b)
        c = machine.empty("C", (m, n), a.dtype)
        if name == "fixed_gemm":
            fixed.kernel_for(**{"frac_bits": 4} | params)(machine, x, y, c)
            return c
        if name == "pixelwise_mul":
            kernel = pixelwise.plain_kernel(a.dtype, **params)
        else:
            ones: dict[str, Any] = dict.fromkeys(("qa", "qb", "qout"), pixelwise.Quant(1))
            kernel = pixelwise.quantized_kernel(a.dtype, **ones | params)
        kernel(machine, *((x, y, c) if backend == "opencl" else (x.ravel(), y.ravel(), c.ravel())))
        return c

    operations = {"fixed_gemm": 2 * m * n * k}.get(name, 0 if name in RESHAPES else m * n)
    return record(Trace(name, operations), backend, work, device=device)


def _digits(seed: int, shape: tuple[int, int], dtype: Any, top: int) -> np.ndarray:
    """Whole numbers are easy to follow, and their sums are exact in any order."""
    return np.random.default_rng(seed).integers(top > 2, top, shape).astype(dtype)


def _too_long(sizes: tuple[int, int, int], expected: int) -> Unsupported:
    axes = sum(size > 1 for size in sizes) or 1
    fits = [max(1, int(size * (0.9 * LIMIT / expected) ** (1 / axes))) for size in sizes]
    while (4 * fits[2] + 1) * fits[0] * fits[1] > LIMIT:
        fits[fits.index(max(fits))] //= 2
    return Unsupported(
        f"a trace holds at most {LIMIT:,} accesses, and m, n, k = {sizes} needs more. "
        f"Try {tuple(fits)}"
    )
