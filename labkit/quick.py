"""A short cut for `matmul`, on products that take less time than checking their operands.

It runs the kernels that kernel="auto" would pick, and remembers the choice for each shape.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from labkit.cpu import rungs
from labkit.cpu.host import MOST_THREADS, Host
from labkit.dispatch import TINY


def attempt(a: Any, b: Any, out: Any, threads: Any) -> Any:
    """a @ b, or None if these operands need the general path."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray or out is not None:
        return None
    if threads is not None and not (type(threads) is int and 0 < threads <= MOST_THREADS):
        return None
    run = _short_cut(a.shape, b.shape, a.strides, b.strides, a.dtype, b.dtype)
    return run(a, b) if run and a.flags.aligned and b.flags.aligned else None


@lru_cache(maxsize=1024)
def _short_cut(
    a_shape: Any, b_shape: Any, a_strides: Any, b_strides: Any, dtype: Any, b_dtype: Any
) -> Callable[[Any, Any], Any] | None:
    if len(a_shape) != 2 or len(b_shape) != 2 or a_shape[1] != b_shape[0]:
        return None
    (m, k), n, size = a_shape, b_shape[1], dtype.itemsize
    if dtype != b_dtype or dtype not in (np.float32, np.float64) or not m * n * k:
        return None
    if a_strides != (k * size, size) or b_strides != (n * size, size):
        return None

    def compiled(name: str, **constants: int) -> Any:
        return Host().compile(name, *[np.empty((1, 1), dtype)] * 3, strided=True, **constants)

    if m * n * k <= TINY:
        kernel = compiled("naive")
    elif 1 not in (m, n) or m * n * k * size >= 2 * rungs.MATVEC_BYTES_PER_THREAD:
        return None
    else:
        name = "matvec.matrix_vector" if n == 1 else "matvec.vector_matrix"
        kernel = compiled(name, LANES=rungs.matvec_lanes(size))
    turned = n == 1 and m * k > TINY

    def run(a: Any, b: Any) -> Any:
        c = np.empty((m, n), dtype)
        if turned:
            kernel(a, b.T, c.T)
        else:
            kernel(a, b, c)
        return c

    return run
