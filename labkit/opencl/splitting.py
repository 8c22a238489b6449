"""Launches that split float32 operands into pairs of float16, for the tensor cores."""

from typing import NamedTuple

import numpy as np

from labkit.core.integers import pieces, round_up
from labkit.core.machine import Array
from labkit.opencl.gpu import Gpu

#: Rows of halves start at multiples of this many elements, which is one line of a GPU's cache.
ALIGNMENT = 64
#: A work-group has this many items. It takes so many columns of B, or so many rows of A.
ITEMS, COLUMNS, ROWS = 512, 32, 4


class Split(NamedTuple):
    halves: Array  #: the high pieces, with the low pieces under them for A and to their right for B
    largest: Array  #: the largest finite size in each row of A, or in each column of B


def split(gpu: Gpu, a: Array, b: Array) -> tuple[Split, Split]:
    (m, k), n = a.shape, b.shape[1]
    items = min(ITEMS, gpu.capacity.items // COLUMNS * COLUMNS)
    left = _empty(gpu, "A", m, (2 * m, round_up(k, ALIGNMENT)))
    right = _empty(gpu, "B", n, (k, 2 * round_up(n, ALIGNMENT)))
    gpu.call(
        gpu.program("split", np.float32, ITEMS=items, COLUMNS=COLUMNS, ROWS=ROWS), "split",
        (pieces(n, COLUMNS) + pieces(m, ROWS)) * items, items, m, n, k,
        a, left.halves, left.halves.shape[1], left.largest,
        b, right.halves, right.halves.shape[1], right.largest,
    )  # fmt: skip
    return left, right


def _empty(gpu: Gpu, name: str, lines: int, shape: tuple[int, int]) -> Split:
    halves = gpu.empty(f"split {name}", shape, np.float16)
    return Split(halves, gpu.empty(f"sizes of {name}", (round_up(lines, 4),), np.float32))
