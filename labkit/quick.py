"""A short cut for `matmul` on plain matrices, which remembers the launch for each shape.

Checking operands and planning blocks takes longer than a small product does. The kernels are
the ones that the general path would run.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from labkit import hardware, storage
from labkit.cpu import partition
from labkit.cpu.crew import MOST_THREADS
from labkit.cpu.host import Host
from labkit.dispatch import TINY
from labkit.ladder import RUNGS
from labkit.operands import order_of

KERNELS = ("auto", "cpu.packed")


def attempt(a: Any, b: Any, out: Any, threads: Any, kernel: str) -> Any:
    """a @ b, or None if these operands need the general path."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray or out is not None:
        return None
    if threads is not None and not (type(threads) is int and 0 < threads <= MOST_THREADS):
        return None
    slot = _slot(a.shape, b.shape, a.strides, b.strides, a.dtype, b.dtype)
    if slot is None or not (a.flags.aligned and b.flags.aligned):
        return None
    if len(a) * b.nbytes >= 2 * partition.MATVEC_BYTES_PER_THREAD:
        threads = threads or hardware.default_threads()
    key = threads, kernel, storage.stores
    if key not in slot:
        slot[key] = _prepare(a, b, threads, kernel)
    return slot[key](a, b)


@lru_cache(maxsize=1024)
def _slot(
    a_shape: Any, b_shape: Any, a_strides: Any, b_strides: Any, dtype: Any, b_dtype: Any
) -> dict[Any, Any] | None:
    """Room for the launches of such operands, or None if they are not plain."""
    matrices = len(a_shape) == len(b_shape) == 2 and a_shape[1] == b_shape[0]
    floats = dtype == b_dtype and dtype in (np.float32, np.float64)
    return {} if matrices and floats and 0 not in a_shape + b_shape else None


def _prepare(a: np.ndarray, b: np.ndarray, threads: int | None, kernel: str) -> Any:
    host, order, shape, dtype = Host(threads=threads), order_of(a, b), (len(a), b.shape[1]), a.dtype
    c, tiny = np.empty(shape, dtype, order), kernel == "auto" and len(a) * b.size <= TINY
    swapped = order == "F" and not tiny
    if tiny:
        launch = host.compile("naive", a, b, c, strided=True)
    else:
        x, y, z = (b.T, a.T, c.T) if swapped else (a, b, c)
        launch = partition.prepare(host, x, y, z, **RUNGS["cpu.packed"].candidates(host, x, y)[0])

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        c = np.empty(shape, dtype, order)
        if swapped:
            launch(b.T, a.T, c.T)
        else:
            launch(a, b, c)
        return c

    return run
