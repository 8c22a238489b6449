"""cpu.packed's design on 8-bit operands. One instruction multiplies GROUP neighbours along K in
each lane, and adds them all to that lane's int32 sum.

The instruction fixes its operands' signs, so an offset is added to each as it is copied. With
x = a + A_OFFSET and y = b + B_OFFSET, the sum of a·b is that of x·y - A_OFFSET·y - B_OFFSET·a.
"""

from typing import Final

import numpy as np

from labkit.cpu.kernels import Array, compiled, inlined, pieces
from labkit.cpu.vector import dot, interleave, load, prefetch, splat, store

WIDTH = 16  # lanes of int32
GROUP = 4  # or 2, where the CPU has only an instruction for pairs of int16
SIGNED_X = 0  # Intel's instruction takes an unsigned x, and Arm's a signed one. y is signed
A_OFFSET = 128
B_OFFSET = 0
LANES = WIDTH * GROUP
X = np.int16 if GROUP == 2 else np.int8 if SIGNED_X else np.uint8
ROWS: Final = 6  # the micro-kernel has a variable for each


@compiled
def copy_a(
    a: Array, a_rows: Array, a_starts: Array, i: int, k: int, height: int, depth: int, rows: int,
    task: int, previous: int, worker: int,
) -> None:  # fmt: skip
    """Copy `rows` rows of the block at a[i, k]. Neighbours along K lie together already."""
    for row in range(task * rows, min(task * rows + rows, pieces(height, ROWS) * ROWS)):
        source, target = a[i + min(row, height - 1), k : k + depth], a_rows[row]
        total = np.int32(0)
        for col in range(depth):
            target[col] = int(source[col]) + A_OFFSET
            total = np.int32(total + source[col])
        target[depth : pieces(depth, GROUP) * GROUP] = A_OFFSET  # as if A were 0 there
        a_starts[row, 0] = -B_OFFSET * total


@compiled
def pack_b(b: Array, k: int, j: int, depth: int, width: int, panels: Array, starts: Array) -> None:
    """Interleave GROUP rows of B into each row of a panel. Past B's edges, its last ones repeat."""
    steps, last = pieces(depth, GROUP), k + depth - 1
    offset = splat(np.int16(B_OFFSET), WIDTH)
    for step in range(steps):
        row = k + GROUP * step
        for panel in range(width // WIDTH):
            col = j + panel * WIDTH
            y0 = offset + load(b, row, col, WIDTH)
            y1 = offset + load(b, min(row + 1, last), col, WIDTH)
            if GROUP == 2:
                store(panels, panel * steps + step, 0, interleave(y0, y1))
            else:
                y2 = offset + load(b, min(row + 2, last), col, WIDTH)
                y3 = offset + load(b, min(row + 3, last), col, WIDTH)
                four = interleave(interleave(y0, y2), interleave(y1, y3))
                store(panels, panel * steps + step, 0, four)
        for lane in range(LANES if width % WIDTH else 0):
            col = j + min(width // WIDTH * WIDTH + lane // GROUP, width - 1)
            y = int(b[min(row + lane % GROUP, last), col]) + B_OFFSET
            panels[width // WIDTH * steps + step, lane] = y

    offsets = splat(X(A_OFFSET), GROUP)
    for panel in range(pieces(width, WIDTH)):
        sums = splat(np.int32(0), WIDTH)
        for step in range(steps):
            sums = dot(sums, offsets, load(panels, panel * steps + step, 0, LANES))
        store(starts, panel, 0, 0 - sums)


@inlined
def micro_kernel(
    a_rows: Array, a_starts: Array, b_panel: Array, b_start: Array, c: Array, first: bool
) -> None:
    for row in range(ROWS):  # C arrives from memory while the sums run
        for col in range(0, WIDTH + 1, 16):
            prefetch(c, row, min(col, WIDTH - 1))

    total0 = total1 = total2 = total3 = total4 = total5 = b_start
    for step in range(len(b_panel)):
        k, b_row = GROUP * step, load(b_panel, step, 0, LANES)
        total0 = dot(total0, load(a_rows, 0, k, GROUP), b_row)
        total1 = dot(total1, load(a_rows, 1, k, GROUP), b_row)
        total2 = dot(total2, load(a_rows, 2, k, GROUP), b_row)
        total3 = dot(total3, load(a_rows, 3, k, GROUP), b_row)
        total4 = dot(total4, load(a_rows, 4, k, GROUP), b_row)
        total5 = dot(total5, load(a_rows, 5, k, GROUP), b_row)

    for row, total in enumerate((total0, total1, total2, total3, total4, total5)):
        if row < len(c):
            write_row(c, row, total + a_starts[row, 0], first)


@inlined
def write_row(c: Array, i: int, totals: Array, first: bool) -> None:
    """Store a row of sums in C for the `first` block of K, and add it to C for any other."""
    if c.shape[1] >= WIDTH:
        store(c, i, 0, totals if first else totals + load(c, i, 0, WIDTH))
    else:
        for lane in range(c.shape[1]):
            c[i, lane] = totals[lane] if first else totals[lane] + c[i, lane]


@compiled
def blocks(
    b: Array, c: Array, a_rows: Array, a_starts: Array, b_panels: Array, b_starts: Array,
    i: int, k: int, height: int, depth: int, rows: int, cols: int,
    task: int, previous: int, worker: int,
) -> None:  # fmt: skip
    """Multiply `rows` rows of the block of A by one block of B."""
    down, steps = pieces(height, rows), pieces(depth, GROUP)
    j, top = task // down * cols, task % down * rows
    c_block, panels, starts = c[i : i + height, j : j + cols], b_panels[worker], b_starts[worker]
    if task // down != previous // down:
        pack_b(b, k, j, depth, c_block.shape[1], panels, starts)
    for row in range(top, min(top + rows, height), ROWS):
        for panel in range(pieces(c_block.shape[1], WIDTH)):
            micro_kernel(
                a_rows[row:], a_starts[row:], panels[panel * steps :][:steps],
                load(starts, panel, 0, WIDTH), c_block[row:, panel * WIDTH :], k == 0,
            )  # fmt: skip
