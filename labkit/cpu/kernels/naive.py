"""The same three loops, compiled to machine code."""

import numpy as np

from labkit.cpu.kernels import Array, compiled

ZERO = np.float32(0)


@compiled
def naive(a: Array, b: Array, c: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = ZERO
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
