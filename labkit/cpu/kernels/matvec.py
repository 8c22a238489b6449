"""`cpu.packed` when M or N is 1. Each element of the matrix is used once, so packing cannot pay:
all that counts is to read the matrix in the order that it lies, several rows at a time."""

import numpy as np

from labkit.cpu.kernels import Array, compiled, inlined, share
from labkit.cpu.vector import load, rotate, splat, store

ZERO = np.float32(0)
LANES = 16  # a power of two, up to 32


@inlined
def sum_of_lanes(totals: Array) -> np.number:
    """Add up the lanes of a vector. Each step halves the lanes that still count."""
    if LANES > 16:
        totals += rotate(totals, 16)
    if LANES > 8:
        totals += rotate(totals, 8)
    if LANES > 4:
        totals += rotate(totals, 4)
    if LANES > 2:
        totals += rotate(totals, 2)
    if LANES > 1:
        totals += rotate(totals, 1)
    return totals[0]


@compiled
def gather(a: Array, c: Array) -> None:
    """Copy a vector whose elements do not lie side by side."""
    for k in range(a.shape[1]):
        c[0, k] = a[0, k]


@compiled
def matrix_vector(a: Array, b: Array, c: Array, workers: int, worker: int) -> None:
    """Do four DOTs at a time, which share their loads of the vector. `b` and `c` hold one row."""
    m, depth = a.shape
    whole = depth - depth % LANES
    first, last = share(m, 16, workers, worker)
    for i in range(first, last, 4):
        i1, i2, i3 = min(i + 1, m - 1), min(i + 2, m - 1), min(i + 3, m - 1)
        total0 = total1 = total2 = total3 = splat(ZERO, LANES)
        for k in range(0, whole, LANES):
            x = load(b, 0, k, LANES)
            total0 += load(a, i, k, LANES) * x
            total1 += load(a, i1, k, LANES) * x
            total2 += load(a, i2, k, LANES) * x
            total3 += load(a, i3, k, LANES) * x
        for row, totals in ((i, total0), (i1, total1), (i2, total2), (i3, total3)):
            total = sum_of_lanes(totals)
            for k in range(whole, depth):
                total += a[row, k] * b[0, k]
            c[0, row] = total


@compiled
def vector_matrix(a: Array, b: Array, c: Array, workers: int, worker: int) -> None:
    """Do four AXPYs at a time, which share their load and store of C. `a` and `c` hold one row."""
    first, last = share(b.shape[1], 64, workers, worker)
    depth = len(b)
    whole_k, whole_n = depth - depth % 4, last - (last - first) % LANES
    c[0, first:last] = ZERO
    for k in range(0, whole_k, 4):
        x0, x1, x2, x3 = a[0, k], a[0, k + 1], a[0, k + 2], a[0, k + 3]
        for j in range(first, whole_n, LANES):
            totals = load(c, 0, j, LANES)
            totals += x0 * load(b, k, j, LANES)
            totals += x1 * load(b, k + 1, j, LANES)
            totals += x2 * load(b, k + 2, j, LANES)
            totals += x3 * load(b, k + 3, j, LANES)
            store(c, 0, j, totals)
    for k in range(0 if whole_n < last else whole_k, depth):  # the columns and rows left over
        for j in range(whole_n if k < whole_k else first, last):
            total = c[0, j]
            total += a[0, k] * b[k, j]
            c[0, j] = total
