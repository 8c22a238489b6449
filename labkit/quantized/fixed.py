"""8-bit fixed point: an int8 q stands for q / 2**frac_bits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labkit import reshape
from labkit.kernel import whole_number
from labkit.opencl.device import Device
from labkit.operands import on_host


def to_fixed(x: Any, frac_bits: int) -> Any:
    """The nearest int8, with ties away from zero. Values beyond the range saturate."""
    x = on_host("x", x).astype(np.float64)
    if np.isnan(x).any():
        position = tuple(np.argwhere(np.isnan(x))[0].tolist())
        raise ValueError(f"fixed point has no NaN, and there is one at {position}")
    scaled = np.clip(x, -128, 128) * 2 ** _checked(frac_bits)
    whole = np.trunc(scaled)
    return np.clip(whole + np.trunc(2 * (scaled - whole)), -128, 127).astype(np.int8)


def from_fixed(q: Any, frac_bits: int) -> Any:
    """The float32 that `q` stands for."""
    return _raw("q", q) / np.float32(2 ** _checked(frac_bits))


def fixed_gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    frac_bits: int,
    alpha: float = 1,
    beta: float = 0,
    backend: str = "cpu",
    device: Any = None,
) -> np.ndarray:
    """alpha * a @ b + beta * c on raw int8 values. Each product rounds, and each sum saturates."""
    a, b, kernel = _raw("a", a), _raw("b", b), kernel_for(frac_bits, alpha, beta)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"fixed_gemm takes M×K and K×N matrices, not {a.shape} and {b.shape}")
    result = np.zeros((a.shape[0], b.shape[1]), np.int8)
    if c is not None and np.shape(c) != result.shape:
        raise ValueError(f"c has shape {np.shape(c)}, but a @ b has shape {result.shape}")
    if beta != 0:
        if c is None:
            raise ValueError(f"beta is {beta}, but no c was given for it to scale")
        result[...] = _raw("c", c)
    machine = reshape.machine_for(backend, device)
    if not result.size:
        return result
    if not a.size:  # an empty sum is 0, and a device cannot hold an empty buffer
        a, b = np.zeros((len(a), 1), np.int8), np.zeros((1, b.shape[1]), np.int8)
    a, b, c = machine.upload("a", a), machine.upload("b", b), machine.upload("c", result)
    kernel(machine, a, b, c)
    return machine.download(c)


def kernel_for(frac_bits: int, alpha: float = 1, beta: float = 0) -> Callable[..., None]:
    """A function of (machine, a, b, c)."""
    if np.ndim(alpha) or np.ndim(beta):
        raise TypeError(f"alpha and beta must be numbers, not {alpha!r} and {beta!r}")
    return partial(_launch, _checked(frac_bits), *to_fixed([alpha, beta], frac_bits).tolist())


def _launch(frac_bits: int, alpha: int, beta: int, machine: Any, a: Any, b: Any, c: Any) -> None:
    if a.dtype != np.int8:
        raise TypeError(f"fixed_gemm works on int8, not {a.dtype}")
    sizes = (*c.shape, a.shape[1])
    a, b = reshape.launch("interleave_4x4", machine, a), reshape.launch("transpose_1xw", machine, b)
    if isinstance(machine, Device):
        grid = (b.shape[0], a.shape[0])
        machine.run("fixed.fixed", grid, None, *sizes, a, b, c, frac_bits, alpha, beta, dtype="i1")
    else:
        totals = machine.empty("totals", (4, 16), np.dtype(np.int16))
        machine.run("fixed", a, b, c, totals, frac_bits, alpha, beta)


def _checked(frac_bits: int) -> int:
    return whole_number("frac_bits", frac_bits, 1, 6)


def _raw(name: str, q: Any) -> np.ndarray:
    q = on_host(name, q)
    if q.dtype != np.int8 and q.size:
        if q.dtype.kind not in "iu":
            raise TypeError(f"{name} must hold raw int8 values, not {q.dtype}. Use to_fixed first")
        if q.min() < -128 or q.max() > 127:
            raise ValueError(f"{name} runs from {q.min()} to {q.max()}, beyond int8's -128 to 127")
    return q.astype(np.int8, copy=False)
