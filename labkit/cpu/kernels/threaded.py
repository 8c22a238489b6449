"""What one thread does: the AXPY kernel on its own rows. No two threads write the same element."""

from labkit.cpu.kernels import Array, compiled
from labkit.cpu.kernels.axpy import by_axpy


@compiled
def threaded(a: Array, b: Array, c: Array, workers: int, worker: int) -> None:
    # K is never split, so each sum keeps its order and the bits do not depend on `workers`.
    first = len(c) * worker // workers
    last = len(c) * (worker + 1) // workers
    by_axpy(a[first:last], b, c[first:last])
