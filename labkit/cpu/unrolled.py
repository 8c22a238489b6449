"""Writes the ten unrolled kernels. Each holds results in scalars, which live in registers."""

SQUARE = range(1, 6)  # M = N: the whole of C fits in registers
COLUMN = range(6, 11)  # M: one column of C fits in registers

_HEAD = '''"""{idea}"""

import numpy as np

from labkit.cpu.kernels import Array, compiled

ZERO = np.float32(0)


@compiled
def unrolled(a: Array, b: Array, c: Array) -> None:
'''


def generate(m: int) -> str:
    """Return the source of the kernel for M = m."""
    if m in SQUARE:
        return _function(f"M = N = {m}: all of C is held in scalars.", _square(range(m)))
    if m in COLUMN:
        return _function(f"M = {m}: a column of C is held in scalars.", _column(range(m)))
    raise ValueError(f"there are unrolled kernels for M from 1 to 10, not {m!r}")


def _square(side: range) -> list[str]:
    cells = [(i, j) for i in side for j in side]
    return [
        *(" = ".join(f"c{i}{j}" for j in side) + " = ZERO" for i in side),
        "for k in range(a.shape[1]):",
        "    # Each of these is read once and used for a whole row or column of C.",
        *(f"    a{i} = a[{i}, k]" for i in side),
        *(f"    b{j} = b[k, {j}]" for j in side),
        *(f"    c{i}{j} += a{i} * b{j}" for i, j in cells),
        *(f"c[{i}, {j}] = c{i}{j}" for i, j in cells),
    ]


def _column(rows: range) -> list[str]:
    return [
        "for j in range(b.shape[1]):",
        "    " + " = ".join(f"c{i}" for i in rows) + " = ZERO",
        "    for k in range(a.shape[1]):",
        "        b_kj = b[k, j]  # read once for the whole column",
        *(f"        c{i} += a[{i}, k] * b_kj" for i in rows),
        *(f"    c[{i}, j] = c{i}" for i in rows),
    ]


def _function(idea: str, body: list[str]) -> str:
    return _HEAD.format(idea=idea) + "".join(f"    {line}\n" for line in body)
