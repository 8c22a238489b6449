"""Each element of C is one DOT: a row of A times a column of B."""

import numpy as np

from labkit.cpu.kernels import Array, compiled

ZERO = np.float32(0)


@compiled
def dot(x: Array, y: Array) -> np.floating:
    # An addition must wait for the one before it. Four separate sums keep four in flight.
    sum0 = sum1 = sum2 = sum3 = ZERO
    fours = len(x) // 4
    for four in range(fours):
        k = 4 * four
        sum0 += x[k] * y[k]
        sum1 += x[k + 1] * y[k + 1]
        sum2 += x[k + 2] * y[k + 2]
        sum3 += x[k + 3] * y[k + 3]
    for k in range(4 * fours, len(x)):
        sum0 += x[k] * y[k]
    return ((sum0 + sum1) + sum2) + sum3


@compiled
def by_dot(a: Array, b: Array, c: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            c[i, j] = dot(a[i, :], b[:, j])
