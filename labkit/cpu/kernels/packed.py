"""cpu.panels on all cores.

The five loops are in two files. cpu/partition.py has the two outer ones, over the blocks of A.
For each of those blocks, the threads first pack it together (`pack_a`). Then they share its product
with B as tasks (`blocks`), and each thread packs the blocks of B that its own tasks need.

The micro-kernel and the packing are those of cpu.panels, with less waiting for memory.
"""

from typing import Final

import numpy as np

from labkit.cpu.kernels import Array, compiled, inlined, pieces, share
from labkit.cpu.vector import load, prefetch, splat, store

ZERO = np.float32(0)
WIDTH = 16  # as many lanes as leave six rows of sums, and one of B, in registers
LINE = 16  # elements in a cache line
BYTES = 4  # in an element
ROWS: Final = 6  # the micro-kernel has a variable for each
AHEAD = 64  # steps of k by which A is prefetched. The CPU prefetches B's panels by itself
IN_PLACE = 0  # or 1, to read A where it lies. Packing A pays only if B is very wide
NEXT_BLOCK = 0  # or 1, to prefetch the next block of B, where packing is much of the work
PREFETCH = 1  # or 0, where everything is in the cache already

#: What to prefetch in step k: element [k + row, col] of the array, given as (array, row, col).
Upcoming = tuple[Array, int, int]


# The micro-kernel. It writes straight to C, where that of cpu.panels wrote to a tile.


@inlined
def micro_kernel(
    a_panel: Array, b_panel: Array, j: int, c: Array, first: bool, upcoming: Upcoming
) -> None:
    """Compute the top left tile of `c`, from columns `j` onward of `b_panel`."""
    if PREFETCH:
        prefetch_tile(c)
    soon, soon_row, soon_col = upcoming
    # A panel that is read from A itself may have fewer than six rows. Its last row then repeats.
    last = (a_panel.shape[1] if IN_PLACE else ROWS) - 1
    row1, row2, row3, row4 = min(1, last), min(2, last), min(3, last), min(4, last)

    total0 = total1 = total2 = total3 = total4 = total5 = splat(ZERO, WIDTH)
    for k in range(len(b_panel)):
        if PREFETCH:
            prefetch(soon, k + soon_row, soon_col)
        b_row = load(b_panel, k, j, WIDTH)  # one load feeds six rows of multiply-adds
        total0 += a_panel[k, 0] * b_row
        total1 += a_panel[k, row1] * b_row
        total2 += a_panel[k, row2] * b_row
        total3 += a_panel[k, row3] * b_row
        total4 += a_panel[k, row4] * b_row
        total5 += a_panel[k, last] * b_row

    for row, total in enumerate((total0, total1, total2, total3, total4, total5)):
        if row < len(c):
            write_row(c, row, total, first)


@inlined
def prefetch_tile(c: Array) -> None:
    """Ask for the tile of C now, so that it arrives from memory while the sums run."""
    for row in range(ROWS):
        for col in range(0, WIDTH + 1, LINE):
            prefetch(c, row, min(col, WIDTH - 1))


@inlined
def write_row(c: Array, i: int, totals: Array, first: bool) -> None:
    """Store a row of sums in C for the `first` block of K, and add it to C for any other."""
    if c.shape[1] >= WIDTH:
        if not first:
            totals += load(c, i, 0, WIDTH)
        store(c, i, 0, totals)
    else:  # the tile hangs over the right edge of C
        for lane in range(c.shape[1]):
            total = totals[lane]
            if not first:
                total += c[i, lane]
            c[i, lane] = total


# Packing. It reads in the order that the block lies in memory, eight lines at a time. More lines
# at a time would compete for the same sets of the cache.


@compiled
def pack(block: Array, panels: Array, lanes: int) -> None:
    """Cut `block` into panels of `lanes` columns, and lay them one under the other."""
    depth, width = block.shape
    whole = width // lanes  # panels that need no padding
    if block.strides[1] == block.itemsize:
        pack_along_rows(block, panels, lanes, whole)
    else:
        pack_down_columns(block, panels, lanes, whole)
    if whole * lanes < width:
        pack_edge(block[:, whole * lanes :], panels[whole * depth :], lanes)


@inlined
def pack_along_rows(block: Array, panels: Array, lanes: int, whole: int) -> None:
    """Pack a block whose rows are contiguous, a vector at a time."""
    depth = len(block)
    for k0 in range(0, depth, 8):
        for panel in range(whole):
            for k in range(k0, min(k0 + 8, depth)):
                store(panels, panel * depth + k, 0, load(block, k, panel * lanes, lanes))


@inlined
def pack_down_columns(block: Array, panels: Array, lanes: int, whole: int) -> None:
    """Pack any other block, an element at a time."""
    depth, group = len(block), 8 if lanes % 8 == 0 else lanes
    for col in range(0, whole * lanes, group):
        source, target = block[:, col:], panels[col // lanes * depth :, col % lanes :]
        for k in range(depth):
            for lane in range(group):
                target[k, lane] = source[k, lane]


@inlined
def pack_edge(edge: Array, panel: Array, lanes: int) -> None:
    """Pack the last few columns. They are padded, so the micro-kernel needs no test for them."""
    for k in range(len(edge)):
        store(panel, k, 0, splat(ZERO, lanes))
        for lane in range(edge.shape[1]):
            panel[k, lane] = edge[k, lane]


# The tasks. In both kinds, the block of A is `height` × `depth`, and starts at a[i, k]. Each thread
# is a `worker`, and `previous` is the last task that it did.


@compiled
def pack_a(
    a: Array, a_panels: Array, i: int, k: int, height: int, depth: int, rows: int,
    task: int, previous: int, worker: int,
) -> None:  # fmt: skip
    """Pack `rows` rows of the block of A."""
    top = task * rows
    own_rows = a[i + top : i + min(top + rows, height), k : k + depth]
    pack(own_rows.T, a_panels[top // ROWS * depth :], ROWS)


@compiled
def blocks(
    a: Array, b: Array, c: Array, a_panels: Array, b_panels: Array,
    i: int, k: int, height: int, depth: int, rows: int, cols: int, block_k: int,
    task: int, previous: int, worker: int,
) -> None:  # fmt: skip
    """Multiply `rows` rows of the block of A by one block of B, which is `block_k` × `cols`.

    Where K is split into parts, `c` has a copy of C for each part, one under the other.
    """
    # Tasks go down C and then across it, so a thread's next task mostly has the same block of B.
    down, across = pieces(height, rows), pieces(b.shape[1], cols)
    b_number, top = task // down, task % down * rows
    part, j = b_number // across, b_number % across * cols
    start = k + part * block_k

    b_block, own_panels = b[start : start + block_k, j : j + cols], b_panels[worker]
    steps, width = b_block.shape
    if b_number != previous // down:
        pack(b_block, own_panels, WIDTH)

    # Packing would wait for memory. So each of the last tiles prefetches a strip of the next block.
    next_k, next_j = (start, j + cols) if j + cols < b.shape[1] else (start + block_k, 0)
    following = b[next_k:, next_j : next_j + cols]
    strips, panels = pieces(following.shape[1], LINE), pieces(width, WIDTH)

    if IN_PLACE:
        assert a.strides[1] == BYTES  # knowing this, the compiler needs fewer registers

    # These are the two inner loops of cpu.panels.
    a_block = a[i : i + height, start : start + steps].T
    c_block = c[part * len(a) + i :, j : j + width][:height]
    for row in range(top, min(top + rows, height), ROWS):
        if IN_PLACE:
            a_panel = a_block[:, row : row + ROWS]
        else:
            a_panel = a_panels[row // ROWS * depth + part * block_k :]
        for col in range(0, width, WIDTH):
            b_panel = own_panels[col // WIDTH * steps :][:steps]
            tiles_left = (height - 1 - row) // ROWS * panels + (width - 1 - col) // WIDTH
            strip = strips - 1 - tiles_left
            next_row = col // WIDTH % ROWS if IN_PLACE else 0  # each tile prefetches another one
            upcoming = a_panel, AHEAD, ROWS + next_row
            if NEXT_BLOCK and strip >= 0:
                upcoming = following, 0, strip * LINE
            micro_kernel(a_panel, b_panel, 0, c_block[row:, col:], k == 0, upcoming)


# Two shapes need more than that: a small C with a long K, and a B that is best not packed.


@compiled
def add_parts(parts: Array, c: Array, workers: int, worker: int) -> None:
    """Add up the copies of C, where K was split. Their order is fixed, so the bits are too."""
    m, n = c.shape
    first, last = share(m, 1, workers, worker)
    for i in range(first, last):
        totals = parts[i]
        for row in range(i + m, len(parts), m):
            for j in range(n):
                total = totals[j]
                total += parts[row, j]
                totals[j] = total
        for j in range(n):
            c[i, j] = totals[j]


@compiled
def direct_part(a: Array, b: Array, c: Array, left: int, right: int) -> None:
    """Compute columns `left` to `right` of C. One panel of B serves 24 tiles, while it is in L1."""
    for top in range(0, len(a), 24 * ROWS):
        for col in range(left, right, WIDTH):
            j = min(col, right - WIDTH)  # the last tile overlaps the one before
            for i in range(top, min(top + 24 * ROWS, len(a)), ROWS):
                a_panel = a[i : i + ROWS].T
                micro_kernel(a_panel, b, j, c[i:, j:], True, (a_panel, AHEAD, ROWS))


@compiled
def direct(a: Array, b: Array, c: Array) -> None:
    """Multiply with no packing, since a small product is in the cache already."""
    direct_part(a, b, c, 0, b.shape[1])


@compiled
def direct_share(a: Array, b: Array, c: Array, workers: int, worker: int) -> None:
    """Do one worker's share of `direct`: some rows of a tall C, or some columns of a wide one."""
    (m, n), panels = c.shape, c.shape[1] // WIDTH
    top, bottom, left, right = 0, m, 0, n
    if pieces(m, ROWS) >= panels:
        top, bottom = share(m, ROWS, workers, worker)
    else:  # the last share takes the ragged edge too
        left, right = share(panels * WIDTH, WIDTH, workers, worker)
        right = n if worker == workers - 1 else right
    direct_part(a[top:bottom], b, c[top:bottom], left, right)
