"""The two reshapes that make a block of a product contiguous, on either back end."""

from typing import Any

import numpy as np

from labkit.cpu.host import Host
from labkit.kernel import pieces
from labkit.opencl import rungs
from labkit.opencl.device import Device
from labkit.operands import on_host


def interleave_4x4(a: Any, *, backend: str = "cpu", device: Any = None) -> np.ndarray:
    """I[m // 4, 4*k + m % 4] = A[m, k], padded with zeros."""
    return _reshape("interleave_4x4", on_host("a", a), machine_for(backend, device))


def transpose_1xw(b: Any, *, backend: str = "cpu", device: Any = None) -> np.ndarray:
    """T[n // W, k*W + n % W] = B[k, n], padded with zeros. W elements make 16 bytes."""
    return _reshape("transpose_1xw", on_host("b", b), machine_for(backend, device))


def machine_for(backend: str, device: Any) -> Any:
    if backend not in ("cpu", "opencl"):
        raise ValueError(f'backend is "cpu" or "opencl", not {backend!r}')
    if backend == "cpu" and device is not None:
        raise ValueError('device= goes with backend="opencl"')
    return Host() if backend == "cpu" else Device(device)


def launch(name: str, machine: Any, x: Any) -> Any:
    """Run one reshape on an array that is already where `machine` needs it."""
    if isinstance(machine, Device):
        return getattr(rungs, name)(machine, x)
    label = "interleaved" if name == "interleave_4x4" else "transposed"
    out = machine.empty(label, _shape(name, x), x.dtype)
    bits = np.dtype(f"u{x.dtype.itemsize}")
    machine.run(
        f"reshape.{name}", x.view(bits), out.view(bits), strided=True, W=16 // bits.itemsize
    )
    return out


def _shape(name: str, x: Any) -> tuple[int, int]:
    (rows, cols), w = x.shape, 16 // x.dtype.itemsize
    return (pieces(rows, 4), 4 * cols) if name == "interleave_4x4" else (pieces(cols, w), rows * w)


def _reshape(name: str, x: np.ndarray, machine: Any) -> np.ndarray:
    if x.ndim != 2:
        raise ValueError(f"{name} takes a matrix, not an array of shape {x.shape}")
    if not x.size:
        return np.empty(_shape(name, x), x.dtype)
    bits = x.view(f"u{x.dtype.itemsize}")  # so that float64 moves on a device without it
    out = machine.download(launch(name, machine, machine.upload("the matrix", bits)))
    return out.view(x.dtype)
