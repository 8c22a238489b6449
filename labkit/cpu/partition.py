"""How cpu.packed is launched: its block sizes, and the share of C that each thread gets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit import hardware
from labkit.cpu.host import Host
from labkit.cpu.rungs import checked_width, tile_width
from labkit.kernel import Params, pieces, round_up

ROWS = 6  # of the micro-kernel's tile
#: Some ten microseconds of work, which repays handing it to another thread.
STEPS_PER_THREAD = 1 << 19
MATVEC_BYTES_PER_THREAD = 1 << 18
Launch = Callable[[Any, Any, Any], None]


def packed(host: Host, a: Any, b: Any, c: Any, **settings: int) -> None:
    if c.ndim == 2:
        return prepare(host, a, b, c, **settings)(a, b, c)
    if is_stack(len(c), c.shape[1], c.shape[2], b.shape[1]) and b.strides[2] == b.itemsize:
        workers = host.workers(8 * c.size * b.shape[1] // STEPS_PER_THREAD)
        sizes = {"N": c.shape[2], "K": b.shape[1]}
        return host.parallel("stack", a, b, c, workers, strided=True, **sizes)(a, b, c, workers)
    launch = prepare(host, a[0], b[0], c[0], **settings)
    for operands in zip(a, b, c, strict=True):
        launch(*operands)


def is_stack(count: int, m: int, n: int, k: int) -> bool:
    """Whether these products are so many and so small as to repay code for their very shape."""
    return count >= 256 and max(m, n, k) <= 16


def defaults(host: Host, a: Any, b: Any) -> list[Params]:
    width = tile_width(a.itemsize)
    while width >= 2 * b.shape[-1] > 2 and width * a.itemsize > hardware.vector_unit().bytes:
        width //= 2  # a narrow C would leave whole registers multiplying padding
    # The deeper a block, the fewer times C is read and written. B's block takes half of L2,
    # which leaves room for what streams through.
    block_k = (384 if a.itemsize == 8 else 512) * (3 if hardware.caches().l2 >> 20 else 2) // 2
    block_n = min(hardware.caches().l2, 2 << 20) // 2 // (min(block_k, b.shape[-2]) * a.itemsize)
    block_m = 2052 if hardware.caches().l2 >> 20 else 4104 // max(a.itemsize, 4)
    blocks = {"block_m": block_m, "block_n": block_n, "block_k": block_k}
    return [{"width": width, "narrow": 512, **blocks}]


def prepare(
    host: Host, a: Any, b: Any, c: Any,
    width: int, block_m: int, block_n: int, block_k: int, narrow: int,
) -> Launch:  # fmt: skip
    """A launch that serves all operands with these shapes and strides."""
    (m, n), k, dtype, width = c.shape, len(b), a.dtype, checked_width(width)
    if 1 in (m, n) and (matvec := _matvec(host, a, b, c, width)):
        return matvec
    down, across = _thread_grid(m, n, width, host.workers(m * n * k // STEPS_PER_THREAD))
    depth, workers = _even_block(k, block_k, 1), down * across
    a_shape = (_even_block(pieces(m, down), block_m, ROWS) // ROWS * depth, ROWS)
    b_shape = (_even_block(pieces(n, across), block_n, width) // width * depth, width)
    like, numbers = np.empty((2, 2, 2), dtype), (depth, across, workers)
    constants = {"WIDTH": width, "LINE": 64 // dtype.itemsize, "NARROW": narrow}
    kernel = host.parallel("packed", a, b, c, like, like, *numbers, strided=True, **constants)

    def launch(a: Any, b: Any, c: Any) -> None:
        a_panels = host.scratch("A panels", workers, a_shape, dtype)
        b_panels = host.scratch("B panels", workers, b_shape, dtype)
        kernel(a, b, c, a_panels, b_panels, *numbers)

    return launch


def _matvec(host: Host, a: Any, b: Any, c: Any, width: int) -> Launch | None:
    """For M or N of 1, unless the matrix is contiguous along neither axis."""
    column = c.shape[1] == 1
    # With the matrix as `lines`, the product is lines @ vector or vector @ lines.
    lines, vector = (a, b.T) if column else (b.T, a)
    if lines.itemsize not in lines.strides or host.semiring.transposed() is not host.semiring:
        return None  # a learner's combine may care which operand comes first
    dots, scattered = lines.strides[1] == lines.itemsize, vector.strides[1] != vector.itemsize
    name = "matvec.matrix_vector" if dots else "matvec.vector_matrix"
    lanes = min(width, 2 * hardware.vector_unit().bytes // a.itemsize)
    workers = host.workers(lines.size * lines.itemsize // MATVEC_BYTES_PER_THREAD)
    kernel = host.parallel(name, a, b, c, workers, strided=True, LANES=lanes)

    def launch(a: Any, b: Any, c: Any) -> None:
        lines, vector, result = (a, b.T, c.T) if column else (b.T, a, c)
        vector = vector.copy() if scattered else vector
        if dots:
            kernel(lines, vector, result, workers)
        else:
            kernel(vector, lines.T, result, workers)

    return launch


def _thread_grid(m: int, n: int, width: int, workers: int) -> tuple[int, int]:
    """The cut of C whose largest rectangle is done soonest. Each packs its own rows and
    columns, so squarer is cheaper."""

    def cost(down: int) -> int:
        rows, cols = round_up(pieces(m, down), ROWS), round_up(pieces(n, workers // down), width)
        return rows * cols + width * (rows + cols)

    down = min(range(workers, 0, -1), key=cost)
    return min(down, pieces(m, ROWS)), min(workers // down, pieces(n, width))


def _even_block(length: int, block: int, step: int) -> int:
    """About `block`, adjusted so that the last block is no sliver."""
    return round_up(pieces(length, pieces(length, block)), step)
