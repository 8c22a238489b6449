"""The two reshapes that make a block of a product contiguous, on either back end."""

import numpy as np
from numpy.typing import ArrayLike

from labkit.core.integers import pieces
from labkit.core.kernel import Kernel, Operation
from labkit.core.machine import Array, Shape
from labkit.cpu.host import Host
from labkit.opencl import rungs
from labkit.opencl.discovery import DeviceName
from labkit.ops.backends import apply, on_both
from labkit.planning.operands import on_host


def interleave_4x4(a: ArrayLike, *, backend: str = "cpu", device: DeviceName = None) -> np.ndarray:
    """Return I, where I[m // 4, 4*k + m % 4] = A[m, k], padded with zeros."""
    return _reshape(INTERLEAVE.choose(backend, device), on_host("a", a), device)


def transpose_1xw(b: ArrayLike, *, backend: str = "cpu", device: DeviceName = None) -> np.ndarray:
    """Return T[n // W, k*W + n % W] = B[k, n], padded with zeros. W elements make 16 bytes."""
    return _reshape(TRANSPOSE.choose(backend, device), on_host("b", b), device)


def _reshape(kernel: Kernel, x: np.ndarray, device: DeviceName) -> np.ndarray:
    if x.ndim != 2:
        raise ValueError(f"{kernel.name} takes a matrix, not an array of shape {x.shape}")
    bits = x.view(f"u{x.itemsize}")  # so that float64 moves on a device without it
    out = np.empty(kernel.operation.shapes(len(x), x.shape[1], 1, x.dtype)[-1], bits.dtype)
    return apply(kernel, [bits], out, device).view(x.dtype)


def interleaved_shape(rows: int, cols: int) -> Shape:
    return pieces(rows, 4), 4 * cols


def transposed_shape(rows: int, cols: int, dtype: np.dtype) -> Shape:
    w = 16 // dtype.itemsize
    return pieces(cols, w), rows * w


def interleave_on_cpu(host: Host, a: Array, out: Array) -> None:
    host.run("reshape.interleave_4x4", a, out)


def transpose_on_cpu(host: Host, b: Array, out: Array) -> None:
    host.run("reshape.transpose_1xw", b, out, constants={"W": 16 // b.itemsize})


INTERLEAVE = on_both(
    "interleave_4x4",
    Operation(
        ("A", "interleaved"),
        lambda m, n, k, dtype: ((m, n), interleaved_shape(m, n)),
        lambda m, n, k: 0,
    ),
    interleave_on_cpu,
    rungs.interleave_4x4,
    "reshape",
)
TRANSPOSE = on_both(
    "transpose_1xw",
    Operation(
        ("B", "transposed"),
        lambda m, n, k, dtype: ((m, n), transposed_shape(m, n, dtype)),
        lambda m, n, k: 0,
    ),
    transpose_on_cpu,
    rungs.transpose_1xw,
    "reshape",
)
