"""8-bit fixed point: an int8 q stands for q / 2**frac_bits."""

import numpy as np
from numpy.typing import ArrayLike

from labkit.core.integers import whole_number
from labkit.core.kernel import PRODUCT, Operation
from labkit.core.machine import Array
from labkit.cpu.host import Host
from labkit.cpu.partition import STEPS_PER_THREAD
from labkit.opencl import rungs
from labkit.opencl.discovery import DeviceName
from labkit.opencl.gpu import Gpu
from labkit.ops import reshape
from labkit.ops.backends import apply, on_both
from labkit.planning.operands import on_host


def to_fixed(x: ArrayLike, frac_bits: int) -> np.ndarray:
    """Round to the nearest int8, with ties away from zero. Values beyond the range saturate."""
    x = on_host("x", x).astype(np.float64)
    if np.isnan(x).any():
        position = tuple(np.argwhere(np.isnan(x))[0].tolist())
        raise ValueError(f"fixed point has no NaN, and there is one at {position}")
    scaled = np.clip(x, -128, 128) * 2 ** _checked_bits(frac_bits)
    whole = np.trunc(scaled)
    return np.clip(whole + np.trunc(2 * (scaled - whole)), -128, 127).astype(np.int8)


def from_fixed(q: ArrayLike, frac_bits: int) -> np.ndarray:
    """Return the float32 values that `q` stands for."""
    return _raw("q", q) / np.float32(2 ** _checked_bits(frac_bits))


def fixed_gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    frac_bits: int,
    alpha: float = 1,
    beta: float = 0,
    backend: str = "cpu",
    device: DeviceName = None,
) -> np.ndarray:
    """Return alpha * a @ b + beta * c for raw int8 values. Products round, and sums saturate."""
    a, b, kernel = _raw("a", a), _raw("b", b), FIXED.choose(backend, device)
    _numbers(frac_bits, alpha, beta)  # an empty product has no launch to check them
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"fixed_gemm takes M×K and K×N matrices, not {a.shape} and {b.shape}")
    result, old = np.empty((a.shape[0], b.shape[1]), np.int8), np.zeros((1, 1), np.int8)
    if c is not None and np.shape(c) != result.shape:
        raise ValueError(f"c has shape {np.shape(c)}, but a @ b has shape {result.shape}")
    if beta != 0:
        if c is None:
            raise ValueError(f"beta is {beta}, but no c was given for it to scale")
        old = _raw("c", c)
    if not a.shape[1]:  # an empty sum is 0, but c still has to be scaled
        a, b = np.zeros((len(a), 1), np.int8), np.zeros((1, b.shape[1]), np.int8)
    return apply(kernel, (a, b, old), result, device, frac_bits=frac_bits, alpha=alpha, beta=beta)


def _on_cpu(host: Host, a: Array, b: Array, old: Array, c: Array, **options: int) -> None:
    interleaved, strips = _reshaped(host, a, b)
    reshape.interleave_on_cpu(host, a, interleaved)
    reshape.transpose_on_cpu(host, b, strips)
    workers = host.workers(min(interleaved.shape[0], c.size * a.shape[1] // STEPS_PER_THREAD))
    host.run("fixed", interleaved, strips, old, c, *_numbers(**options), workers, mode="parallel")


def _on_device(device: Gpu, a: Array, b: Array, old: Array, c: Array, **options: int) -> None:
    interleaved, strips = _reshaped(device, a, b)
    rungs.interleave_4x4(device, a, interleaved)
    rungs.transpose_1xw(device, b, strips)
    device.call(
        device.program("fixed", np.int8), "fixed", (strips.shape[0], interleaved.shape[0]), None,
        *rungs.sizes(a, b), interleaved, strips, old, c, *_numbers(**options),
    )  # fmt: skip


def _reshaped(machine: Host | Gpu, a: Array, b: Array) -> tuple[Array, Array]:
    if a.dtype != np.int8:
        raise TypeError(f"fixed_gemm works on int8, not {a.dtype}")
    m, n, k = rungs.sizes(a, b)
    return (
        machine.empty("interleaved", reshape.interleaved_shape(m, k), a.dtype),
        machine.empty("transposed", reshape.transposed_shape(k, n, b.dtype), b.dtype),
    )


def _numbers(frac_bits: int, alpha: float = 1, beta: float = 0) -> list[int]:
    if np.ndim(alpha) or np.ndim(beta):
        raise TypeError(f"alpha and beta must be numbers, not {alpha!r} and {beta!r}")
    return [_checked_bits(frac_bits), *to_fixed([alpha, beta], frac_bits).tolist()]


def _checked_bits(frac_bits: int) -> int:
    return whole_number("frac_bits", frac_bits, 1, 6)


def _raw(name: str, q: ArrayLike) -> np.ndarray:
    q = on_host(name, q)
    if q.dtype != np.int8 and q.size:
        if q.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold raw int8 values, not {q.dtype}. Use to_fixed first")
        if q.min() < -128 or q.max() > 127:
            raise ValueError(f"{name} runs from {q.min()} to {q.max()}, beyond int8's -128 to 127")
    return q.astype(np.int8, copy=False)


FIXED = on_both(
    "fixed_gemm",
    Operation(
        ("A", "B", "old C", "C"),
        lambda m, n, k, dtype: ((m, k), (k, n), (m, n), (m, n)),
        PRODUCT.flops,
        "int8",
    ),
    _on_cpu,
    _on_device,
    "fixed",
    options=("frac_bits", "alpha", "beta"),
    trace_settings={"frac_bits": 4},
)
