"""How cpu.packed and cpu.int8 are launched: their blocks, and the tasks that threads share."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from labkit.core import hardware
from labkit.core.integers import pieces, round_up
from labkit.core.kernel import Params, Size
from labkit.core.machine import Array
from labkit.cpu.host import Host
from labkit.cpu.rungs import ROWS, checked_width, tile_width

#: If B has at most this many columns, a panel of A is used too seldom for packing to help.
NARROW = 1536
#: If B is at most this long on each side, it stays in the nearest caches without packing.
SMALL = 128
#: With at most this many rows of A, a panel of B is used too seldom for packing to help.
FEW_ROWS = 4 * ROWS
#: This many multiply-adds take about five microseconds, which is worth handing to another thread.
STEPS_PER_THREAD = 1 << 18
MATVEC_BYTES_PER_THREAD = 1 << 17
_PACKED_ROWS = 16 * ROWS  # the most rows of A that one task packs
#: A K this long is split, into as many parts as there is room for copies of C.
_LONG_K, _ROOM_FOR_PARTS = 1024, 1 << 18


class Cut(NamedTuple):
    """A product, cut into blocks of A, and those into tasks of `rows` × `cols` of C."""

    m: int
    n: int
    k: int
    block_m: int
    block_k: int
    parts: int  #: blocks along K that are multiplied at once, each into its own copy of C
    rows: int
    cols: int
    workers: int

    def blocks(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield (i, k, height, depth) for each block of A. These are the two outer loops."""
        depth = self.parts * self.block_k
        for i in range(0, self.m, self.block_m):
            for k in range(0, self.k, depth):
                yield i, k, min(self.block_m, self.m - i), min(depth, self.k - k)

    def packing(self, height: int) -> tuple[int, int, int]:
        """Return the rows in a task, and how many tasks and workers pack a block of A."""
        rows = min(_PACKED_ROWS, round_up(pieces(height, self.workers), ROWS))
        return rows, (tasks := pieces(height, rows)), min(tasks, self.workers)

    def multiplying(self, height: int, depth: int) -> tuple[int, int]:
        """Return how many tasks and workers multiply a block of A by B."""
        tasks = pieces(depth, self.block_k) * pieces(self.n, self.cols) * pieces(height, self.rows)
        return tasks, min(tasks, self.workers)


def packed(
    host: Host, a: Array, b: Array, c: Array,
    width: int, block_m: int, block_n: int, block_k: int, narrow: int, small: int,
) -> None:  # fmt: skip
    """Launch cpu.packed: a kernel for an odd shape if there is one, and else the blocked loops."""
    (m, n), k, width = c.shape[-2:], a.shape[-1], checked_width(width)
    if c.ndim == 3:
        workers = host.workers(8 * c.size * k // STEPS_PER_THREAD)
        constants = {"N": n, "K": k}
        return host.run(
            "stack", a, b, c, workers, mode="parallel", strided=True, constants=constants
        )
    if _is_matvec(host, a, b):
        return _matvec(host, a, b, c, width)
    if _is_better_transposed(host, a, b):
        a, b, c, m, n = b.mT, a.mT, c.mT, n, m

    cut = _cut(host, (m, n, k), width, block_m, block_n, block_k, _parts(m, n, k, block_k))
    constants = {"WIDTH": width, "LINE": hardware.caches().line // a.itemsize}
    fits_l2 = a.nbytes <= hardware.caches().l2
    if small and k <= cut.block_k and n >= width and _needs_no_packing(m, b, small):
        run = partial(host.run, constants=constants | {"IN_PLACE": 1, "PREFETCH": int(not fits_l2)})
        shares = max(pieces(m, ROWS), n // width)
        workers = host.workers(min(shares, 2 * m * n * k // STEPS_PER_THREAD))
        if workers == 1:
            return run("packed.direct", a, b, c)
        if fits_l2:  # a longer product is cut into tasks, so that a slow core delays nobody
            return run("packed.direct_share", a, b, c, workers, mode="parallel")

    in_place = n <= narrow and k > 1 and a.strides[1] == a.itemsize
    constants |= {"IN_PLACE": int(in_place), "BYTES": a.itemsize}
    constants["NEXT_BLOCK"] = int(_packing_dominates(a, b))
    run = partial(host.run, mode="in_tasks", strided=True, constants=constants)
    a_rows = 1 if in_place else cut.block_m // ROWS * cut.parts * cut.block_k
    a_panels = host.kept("A panels", (a_rows, ROWS), a.dtype)
    b_panels = host.scratch(
        "B panels", cut.workers, (cut.cols // width * cut.block_k, width), a.dtype
    )
    sums = host.empty("parts of C", (cut.parts * m, n), a.dtype) if cut.parts > 1 else c
    for i, k, height, depth in cut.blocks():
        if not in_place:
            run("packed.pack_a", a, a_panels, i, k, height, depth, *cut.packing(height))
        run(
            "packed.blocks", a, b, sums, a_panels, b_panels, i, k, height, depth,
            cut.rows, cut.cols, cut.block_k, *cut.multiplying(height, depth),
        )  # fmt: skip
    if cut.parts > 1:
        workers = min(m, host.workers(16 * sums.size // STEPS_PER_THREAD))
        host.run("packed.add_parts", sums, c, workers, mode="parallel")


def int8(
    host: Host, a: Array, b: Array, c: Array,
    width: int, block_m: int, block_n: int, block_k: int, group: int,
) -> None:  # fmt: skip
    if group not in (2, 4):
        raise ValueError(f"group is 2 or 4, not {group}")
    x, y = ("int16", "int16") if group == 2 else hardware.byte_dot_types() or ("uint8", "int8")
    a_offset, b_offset = (
        int(np.iinfo(wanted).min - np.iinfo(given.dtype).min) if group == 4 else 0
        for wanted, given in ((x, a), (y, b))
    )
    constants = {
        "WIDTH": checked_width(width), "GROUP": group, "SIGNED_X": int(x == "int8"),
        "A_OFFSET": a_offset, "B_OFFSET": b_offset,
    }  # fmt: skip
    run = partial(host.run, mode="in_tasks", constants=constants)
    cut = _cut(host, (a.shape[0], b.shape[1], a.shape[1]), width, block_m, block_n, block_k, 1)
    steps, panels = pieces(cut.block_k, group), cut.cols // width
    a_rows = host.kept("A rows", (cut.block_m, steps * group), x)
    a_starts = host.kept("A starts", (cut.block_m, 1), c.dtype)
    b_panels = host.scratch("B panels", cut.workers, (panels * steps, width * group), y)
    b_starts = host.scratch("B starts", cut.workers, (panels, width), c.dtype)
    for block in cut.blocks():
        run("int8.copy_a", a, a_rows, a_starts, *block, *cut.packing(block[2]))
        run(
            "int8.blocks", b, c, a_rows, a_starts, b_panels, b_starts, *block,
            cut.rows, cut.cols, *cut.multiplying(*block[2:]),
        )  # fmt: skip


def takes_stack(a: Array, b: Array) -> bool:
    count, m, k = a.shape
    return is_stack(count, m, b.shape[2], k) and b.strides[2] == b.itemsize


def is_stack(count: int, m: int, n: int, k: int) -> bool:
    """Say whether these products are so many and so small that code for their shape is best."""
    return count >= 256 and max(m, n, k) <= 16


def defaults(host: Host, a: Array | np.ndarray, b: Array | np.ndarray) -> list[Params]:
    if _is_better_transposed(host, a, b):
        a, b = b.mT, a.mT
    (settings,) = block_defaults(host, a, b)
    if _packing_dominates(a, b):  # the next block of B has to fit in L2 too
        settings["block_n"] = int(settings["block_n"]) // 2
    return [settings | {"narrow": NARROW, "small": SMALL}]


def int8_defaults(host: Host, a: Array, b: Array) -> list[Params]:
    """Return the settings for float32, with each group of 8-bit values taken as one element."""
    group = 4 if hardware.byte_dot_types() else 2
    words = Array.dense("", (pieces(b.shape[-2], group), b.shape[-1]), np.int32)
    (settings,) = block_defaults(host, words, words)
    return [settings | {"block_k": group * int(settings["block_k"]), "group": group}]


def block_defaults(host: Host, a: Array | np.ndarray, b: Array | np.ndarray) -> list[Params]:
    (k, n), itemsize, l2 = b.shape[-2:], a.itemsize, hardware.caches().l2
    width = tile_width(itemsize)
    while width >= 2 * n > 2 and width * itemsize > hardware.vector_unit().bytes:
        width //= 2  # a narrow C would leave whole registers multiplying padding
    is_wasteful = 7 * round_up(n, width) > 8 * round_up(n, width // 2)
    if width == tile_width(itemsize) and n > 1 and (is_wasteful or n < width):
        width //= 2  # so would the last panel of a small C, and `direct` needs one whole tile
    # The deeper a block, the fewer times C is read and written. The taller, the fewer times B is
    # packed, but A's block should stay in L3. A large L2 is the sign of room for both.
    block_k, block_m = 384 if itemsize == 8 else 512, 4104 // max(itemsize, 4)
    if l2 >= 1 << 20:
        block_k, block_m = block_k * 3 // 2, 2052
    # B's block takes half of L2, which leaves room for what streams through.
    block_n = min(l2, 2 << 20) // 2 // (min(block_k, k) * itemsize)
    return [{"width": width, "block_m": block_m, "block_n": block_n, "block_k": block_k}]


def _needs_no_packing(m: int, b: Array, small: int) -> bool:
    """Say whether B is best read where it lies: it is small, or is in L2 and little used."""
    is_little_used = m <= FEW_ROWS and b.nbytes <= hardware.caches().l2
    return b.is_dense("C") and (b.size <= small**2 or is_little_used)


def _packing_dominates(a: Array | np.ndarray, b: Array | np.ndarray) -> bool:
    """Say whether A has so few rows that much of the time goes to fetching a row-major B."""
    return a.shape[-2] <= 256 and b.strides[-1] == b.itemsize and b.nbytes > hardware.caches().l2


def _is_matvec(host: Host, a: Array, b: Array) -> bool:
    """Say whether M or N is 1, with the matrix contiguous along an axis."""
    matrix = a if b.shape[1] == 1 else b
    return 1 in (a.shape[0], b.shape[1]) and matrix.itemsize in matrix.strides and _commutes(host)


def _is_better_transposed(host: Host, a: Array | np.ndarray, b: Array | np.ndarray) -> bool:
    """Say whether to compute Cᵀ = BᵀAᵀ.

    A column-major A is slow to pack, which matters where C is narrow. As B, it packs quickly.
    """
    (m, n), (down, along) = (a.shape[-2], b.shape[-1]), a.strides[-2:]
    return down == a.itemsize != along and 1 < n <= min(SMALL, m // 4) and _commutes(host)


def _commutes(host: Host) -> bool:
    """Say whether the operands may be swapped. A learner's semiring may not allow that."""
    return host.semiring.transposed() is host.semiring


def _matvec(host: Host, a: Array, b: Array, c: Array, width: int) -> None:
    # With the matrix as `lines`, the product is lines @ vector or vector @ lines.
    lines, vector, c = (a, b.mT, c.mT) if c.shape[1] == 1 else (b.mT, a, c)
    if vector.strides[1] != vector.itemsize:
        vector, scattered = host.empty("vector", vector.shape, vector.dtype), vector
        host.run("matvec.gather", scattered, vector, strided=True)
    lanes = 1 << min(width, 32, 2 * hardware.vector_unit().bytes // a.itemsize).bit_length() - 1
    name, arrays, step = "matvec.matrix_vector", (lines, vector, c), 16
    if lines.strides[1] != lines.itemsize:
        name, arrays, step = "matvec.vector_matrix", (vector, lines.mT, c), 64
    shares = pieces(c.size, step)  # each worker takes a multiple of `step` elements of C
    workers = host.workers(min(shares, lines.nbytes // MATVEC_BYTES_PER_THREAD))
    if workers == 1:  # this is worker 0 of 1, and a call without the other threads is quicker
        return host.run(name, *arrays, 1, 0, constants={"LANES": lanes})
    host.run(name, *arrays, workers, mode="parallel", constants={"LANES": lanes})


def _parts(m: int, n: int, k: int, block_k: int) -> int:
    """Return how many parts K is split into. Without that, a small C has too few tasks.

    The number of threads has no effect on it, and so does not change the bits of the result.
    """
    blocks = pieces(k, block_k)
    most = min(blocks, 64, _ROOM_FOR_PARTS // (m * max(n, 64))) if k >= _LONG_K else 1
    return pieces(blocks, pieces(blocks, max(1, most)))


def _cut(
    host: Host, size: Size, width: int, block_m: int, block_n: int, block_k: int, parts: int
) -> Cut:
    m, n, k = size
    workers = host.workers(m * n * k // STEPS_PER_THREAD)
    block_m, block_k = _even_block(m, block_m, ROWS), _even_block(k, block_k, 1)
    if workers == 1:
        return Cut(m, n, k, block_m, block_k, parts, block_m, _even_block(n, block_n, width), 1)
    # A thread packs the columns of B in its share, and only reads the rows of A, which is about a
    # third of the cost. So its share should be three times as high as wide.
    share = parts * block_m * n / workers
    cols = _even_block(n, min(block_n, round_up(math.isqrt(int(share / 3)) + 1, width)), width)
    rows = round_up(pieces(STEPS_PER_THREAD // 2, cols * block_k), ROWS)
    return Cut(m, n, k, block_m, block_k, parts, rows, cols, workers)


def _even_block(length: int, block: int, step: int) -> int:
    """Return a block size near `block` that cuts `length` into nearly equal pieces."""
    return round_up(pieces(length, pieces(length, block)), step)
