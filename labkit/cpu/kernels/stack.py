"""`cpu.packed` on many tiny products. A row of C is one vector, and each thread takes a run of
products. With N and K fixed before compiling, the loop over k unrolls."""

import numpy as np

from labkit.cpu.kernels import Array, compiled, share
from labkit.cpu.vector import load, splat, store

ZERO = np.float32(0)
N = 4
K = 4


@compiled
def stack(a: Array, b: Array, c: Array, workers: int, worker: int) -> None:
    first, last = share(len(c), 1, workers, worker)
    for product in range(first, last):
        for i in range(c.shape[1]):
            totals = splat(ZERO, N)
            for k in range(K):
                totals += a[product, i, k] * load(b[product], k, 0, N)
            store(c[product], i, 0, totals)
