"""Keep a 6 × WIDTH tile of C in vector registers while the sums run."""

from typing import Final

import numpy as np

from labkit.cpu.kernels import Array, compiled
from labkit.cpu.kernels.axpy import axpy
from labkit.cpu.vector import load, splat, store

ZERO = np.float32(0)
WIDTH = 16  # as many lanes as leave six rows of sums, and one of B, in registers
ROWS: Final = 6  # the micro-kernel has a variable for each


@compiled
def micro_kernel(a: Array, b: Array, c: Array, i: int, j: int) -> None:
    total0 = total1 = total2 = total3 = total4 = total5 = splat(ZERO, WIDTH)
    for k in range(len(b)):
        b_row = load(b, k, j, WIDTH)  # one load feeds six rows of multiply-adds
        total0 += a[i, k] * b_row
        total1 += a[i + 1, k] * b_row
        total2 += a[i + 2, k] * b_row
        total3 += a[i + 3, k] * b_row
        total4 += a[i + 4, k] * b_row
        total5 += a[i + 5, k] * b_row
    for row, total in enumerate((total0, total1, total2, total3, total4, total5)):
        store(c, i + row, j, total)


@compiled
def simd(a: Array, b: Array, c: Array) -> None:
    m, n = c.shape
    whole_m, whole_n = m - m % ROWS, n - n % WIDTH
    for j in range(0, whole_n, WIDTH):
        for i in range(0, whole_m, ROWS):
            micro_kernel(a, b, c, i, j)

    # What no whole tile covers, along the right and the bottom, is done by AXPY.
    for i in range(0 if whole_n < n else whole_m, m):
        j = whole_n if i < whole_m else 0
        c[i, j:] = 0
        for k in range(len(b)):
            axpy(a[i, k], b[k, j:], c[i, j:])
