"""How each CPU rung is launched: its sizes, its working memory and its threads."""

from typing import Any

import numpy as np

from labkit import hardware
from labkit.cpu import unrolled as generator
from labkit.cpu.host import Host, split
from labkit.errors import Unsupported
from labkit.kernel import Params, pieces, round_up
from labkit.semiring import PLUS_TIMES, Semiring

ROWS = 6  # of the micro-kernel's tile
WIDEST = 256
#: Multiply-adds that keep the interpreter busy for about a minute.
INTERPRETED_LIMIT = 200_000_000
#: Waking a thread takes tens of microseconds. This much work repays it.
STEPS_PER_THREAD = 1 << 21
MATVEC_BYTES_PER_THREAD = 1 << 21


def interpreted(host: Host, a: Any, b: Any, c: Any) -> None:
    with np.errstate(all="ignore"):  # as quiet about overflow as the compiled rungs
        for operands in zip(a, b, c, strict=True) if c.ndim == 3 else [(a, b, c)]:
            host.run("interpreted", *operands, strided=True)


def interpreted_limit(m: int, n: int, k: int, semiring: Semiring) -> None:
    calls = 1 if semiring is PLUS_TIMES else 50 if semiring.integer_combine else 4
    if m * n * k > INTERPRETED_LIMIT // calls:
        raise Unsupported(
            f"python.naive is limited to {INTERPRETED_LIMIT // calls:,} multiply-adds of "
            f"{semiring.name}, about a minute's work, and this is {m * n * k:,}. Use cpu.naive"
        )


def naive(host: Host, a: Any, b: Any, c: Any) -> None:
    host.run("naive.naive_stack" if c.ndim == 3 else "naive", a, b, c, strided=True)


def reordered(host: Host, a: Any, b: Any, c: Any, loops: str) -> None:
    host.run(f"reordered.{loops}", a, b, c)


def reordered_defaults(host: Host, a: Any, b: Any) -> list[Params]:
    return [{"loops": "ikj"}]


def dot(host: Host, a: Any, b: Any, c: Any) -> None:
    host.run("dot.by_dot", a, b, c, strided=True)


def axpy(host: Host, a: Any, b: Any, c: Any) -> None:
    host.run("axpy.by_axpy", a, b, c)


def unrolled(host: Host, a: Any, b: Any, c: Any) -> None:
    name = "unrolled.unrolled_stack" if c.ndim == 3 else "unrolled"
    host.run(name, a, b, c, strided=True, M=c.shape[-2])


def can_unroll(m: int, n: int) -> bool:
    return (m == n and m in generator.SQUARE) or m in generator.COLUMN


def unrolled_limit(m: int, n: int, k: int, semiring: Semiring) -> None:
    if not can_unroll(m, n):
        raise Unsupported(
            f"cpu.unrolled takes M = N from 1 to 5, or M from 6 to 10, not M = {m} and N = {n}. "
            "cpu.classic takes any shape"
        )


def threaded(host: Host, a: Any, b: Any, c: Any) -> None:
    workers = host.workers(len(c))
    shares = [("threaded", a, b, c, worker, workers) for worker in range(workers)]
    host.parallel(host.run, shares)


def blocked(host: Host, a: Any, b: Any, c: Any, tile: int) -> None:
    host.run("blocked", a, b, c, tile)


def blocked_defaults(host: Host, a: Any, b: Any) -> list[Params]:
    """The largest square tile of B, in whole cache lines, that fills half of L2."""
    side = int((hardware.caches().l2 / 2 / a.itemsize) ** 0.5)
    return [{"tile": max(16, side // 16 * 16)}]


def simd(host: Host, a: Any, b: Any, c: Any, width: int) -> None:
    host.run("simd", a, b, c, WIDTH=_checked(width))


def simd_defaults(host: Host, a: Any, b: Any) -> list[Params]:
    return [{"width": tile_width(a.itemsize)}]


def tile_width(itemsize: int) -> int:
    """Lanes in a row of the tile: 2 registers where there are 16, and 4 where there are 32."""
    unit = hardware.vector_unit()
    return unit.registers // 8 * unit.bytes // itemsize


def packed(
    host: Host, a: Any, b: Any, c: Any, width: int, block_m: int, block_n: int, block_k: int
) -> None:
    def work(a: Any, b: Any, c: Any) -> None:
        depth = _even_block(k, block_k, 1)
        a_count = _even_block(c.shape[0], block_m, ROWS) // ROWS
        b_count = _even_block(c.shape[1], block_n, width) // width
        a_panels = host.scratch("A panels", (a_count * depth, ROWS), a.dtype)
        b_panels = host.scratch("B panels", (b_count * depth, width), a.dtype)
        host.run("packed", a, b, c, a_panels, b_panels, depth, strided=True, **constants)

    (m, n), k = c.shape, len(b)
    constants = {"WIDTH": _checked(width), "LINE": 64 // a.itemsize}
    if 1 in (m, n) and _matvec(host, a, b, c, width):
        return
    workers = host.workers(m * n * k // STEPS_PER_THREAD)
    down, across = _thread_grid(m, n, width, workers)
    rectangles = [(i, j) for i in split(m, down, ROWS) for j in split(n, across, width)]
    host.parallel(work, [(a[i], b[:, j], c[i, j]) for i, j in rectangles])


def packed_defaults(host: Host, a: Any, b: Any) -> list[Params]:
    width = tile_width(a.itemsize)
    while width >= 2 * b.shape[1] > 2 and width * a.itemsize > hardware.vector_unit().bytes:
        width //= 2  # a narrow C would leave whole registers multiplying padding
    block_k = 1536 // max(a.itemsize, 4)
    # B's block takes half of L2, which leaves room for what streams through.
    block_n = min(hardware.caches().l2, 2 << 20) // 2 // (block_k * a.itemsize)
    return [{"width": width, "block_m": 2052, "block_n": block_n, "block_k": block_k}]


def matvec_lanes(itemsize: int) -> int:
    return 2 * hardware.vector_unit().bytes // itemsize


def _matvec(host: Host, a: Any, b: Any, c: Any, width: int) -> bool:
    """Run a product with M or N of 1, unless the matrix is contiguous along neither axis."""
    # With the matrix as `lines`, the product is lines @ vector or vector @ lines.
    lines, vector, result = (a, b.T, c.T) if c.shape[1] == 1 else (b.T, a, c)
    dots = lines.strides[1] == lines.itemsize
    if host.semiring.transposed() is not host.semiring:
        return False  # a learner's combine may care which operand comes first
    if not dots and lines.strides[0] != lines.itemsize:
        return False
    if vector.strides[1] != vector.itemsize:
        vector = vector.copy()
    lanes = min(width, matvec_lanes(a.itemsize))

    def work(part: slice) -> None:
        if dots:
            name, operands = "matvec.matrix_vector", (lines[part], vector)
        else:
            name, operands = "matvec.vector_matrix", (vector, lines[part].T)
        host.run(name, *operands, result[:, part], strided=True, LANES=lanes)

    workers = host.workers(lines.size * lines.itemsize // MATVEC_BYTES_PER_THREAD)
    host.parallel(work, [(part,) for part in split(len(lines), workers, 64)])
    return True


def _thread_grid(m: int, n: int, width: int, workers: int) -> tuple[int, int]:
    """The cut of C whose largest rectangle is done soonest. Each packs its own rows and
    columns, so squarer is cheaper."""

    def cost(down: int) -> int:
        rows, cols = round_up(pieces(m, down), ROWS), round_up(pieces(n, workers // down), width)
        return rows * cols + width * (2 * rows + cols)

    down = min(range(1, workers + 1), key=cost)
    return down, workers // down


def _even_block(length: int, block: int, step: int) -> int:
    """About `block`, adjusted so that the last block is no sliver."""
    return round_up(pieces(length, pieces(length, block)), step)


def _checked(width: int) -> int:
    if width > WIDEST:
        raise Unsupported(f"width is limited to {WIDEST} lanes, and {width} were asked for")
    return width
