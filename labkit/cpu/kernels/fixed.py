"""8-bit fixed point on the reshaped operands, a 4 × 16 block of C at a time."""

from typing import TypeVar

import numpy as np

from labkit.cpu.kernels import Array, compiled, share
from labkit.cpu.vector import add_sat, load, splat

Ints = TypeVar("Ints", int, np.ndarray)  # a number, or a vector


@compiled
def times(x: int, y: Ints, frac_bits: int) -> Ints:
    """Multiply, and drop the extra fraction bits. Round to nearest, with ties upward."""
    return (x * y + (1 << (frac_bits - 1))) >> frac_bits


@compiled
def saturate(x: int, bits: int) -> int:
    return min(max(x, -(1 << (bits - 1))), (1 << (bits - 1)) - 1)


@compiled
def fixed(
    a: Array, b: Array, old: Array, c: Array, frac: int, alpha: int, beta: int,
    workers: int, worker: int,
) -> None:  # fmt: skip
    """Multiply an interleaved `a` by a `b` that is transposed in strips of 16."""
    first, last = share(len(a), 1, workers, worker)
    zeros = splat(np.int16(0), 16)  # any product fits in int16, and the sums saturate there
    for strip in range(len(b)):
        for block in range(first, last):
            total0 = total1 = total2 = total3 = zeros
            for k in range(a.shape[1] // 4):
                b_row = zeros + load(b, strip, 16 * k, 16)
                total0 = add_sat(total0, times(a[block, 4 * k], b_row, frac))
                total1 = add_sat(total1, times(a[block, 4 * k + 1], b_row, frac))
                total2 = add_sat(total2, times(a[block, 4 * k + 2], b_row, frac))
                total3 = add_sat(total3, times(a[block, 4 * k + 3], b_row, frac))

            c_block = c[4 * block : 4 * block + 4, 16 * strip : 16 * strip + 16]
            for row, totals in enumerate((total0, total1, total2, total3)):
                for lane in range(c_block.shape[1] if row < len(c_block) else 0):
                    result = saturate(times(saturate(int(totals[lane]), 8), alpha, frac), 8)
                    if beta != 0:
                        kept = times(beta, int(old[4 * block + row, 16 * strip + lane]), frac)
                        result = saturate(result + saturate(kept, 8), 8)
                    c_block[row, lane] = result
