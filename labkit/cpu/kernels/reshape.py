"""The two reshapes. They move bits, so one version serves every type of the same width."""

import numpy as np

from labkit.cpu.kernels import Array, compiled

ZERO = np.uint32(0)
W = 4  # elements in 16 bytes


@compiled
def interleave_4x4(a: Array, out: Array) -> None:
    """Four rows become one, so that a column of four is contiguous."""
    m, depth = a.shape
    for block in range(len(out)):
        for k in range(depth):
            for lane in range(4):
                row = 4 * block + lane
                out[block, 4 * k + lane] = a[row, k] if row < m else ZERO


@compiled
def transpose_1xw(b: Array, out: Array) -> None:
    """A strip of W columns becomes one row, so that walking down the strip is contiguous."""
    depth, n = b.shape
    for strip in range(len(out)):
        for k in range(depth):
            for lane in range(W):
                col = W * strip + lane
                out[strip, W * k + lane] = b[k, col] if col < n else ZERO
