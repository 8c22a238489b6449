"""The classic dispatch: which kernel a small library picks for a shape, and why."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from labkit.core.integers import whole_number
from labkit.core.machine import check_order


class Choice(NamedTuple):
    name: str
    reason: str


class TableRow(NamedTuple):
    case: str
    matches: Callable[[int, int, bool], bool]  #: it takes M, N, and whether the type is float64
    row_major: Choice | None
    column_major: Choice


_THREADS = Choice("cpu.threaded", "there is enough work for several threads")
_ROWS = Choice("cpu.axpy", "the rows of B and C are contiguous")
_COLUMNS = Choice("cpu.axpy", "the columns of A and C are contiguous")

#: The first match wins.
TABLE = (
    TableRow("M > 32 and N > 32", lambda m, n, f64: m > 32 and n > 32, _THREADS, _THREADS),
    TableRow(
        "float64, M = N in 1..5",
        lambda m, n, f64: f64 and m == n and 1 <= m <= 5,
        None,
        Choice("cpu.unrolled", "all of C fits in registers"),
    ),
    TableRow(
        "N = 1",
        lambda m, n, f64: n == 1,
        Choice("cpu.dot", "each result is a contiguous row of A times the vector"),
        _COLUMNS,
    ),
    TableRow(
        "float64, M in 6..10",
        lambda m, n, f64: f64 and 6 <= m <= 10,
        None,
        Choice("cpu.unrolled", "a column of C fits in registers"),
    ),
    TableRow(
        "M = 1",
        lambda m, n, f64: m == 1,
        _ROWS,
        Choice("cpu.dot", "each result is the vector times a contiguous column of B"),
    ),
    TableRow("any other shape", lambda m, n, f64: True, _ROWS, _COLUMNS),
)


def choose(m: int, n: int, dtype: DTypeLike = "float32", order: str = "C") -> Choice:
    """Return the rung that `cpu.classic` uses for an M × N result, with the reason."""
    m, n, dtype = whole_number("m", m, 0), whole_number("n", n, 0), np.dtype(dtype)
    if dtype.kind != "f" or dtype.itemsize > 8:
        raise TypeError(f"the classic kernels take float32 or float64, not {dtype}")
    check_order(order)
    for rule in TABLE:
        choice = rule.row_major if order == "C" else rule.column_major
        if choice and rule.matches(m, n, dtype.itemsize == 8):
            layout = "row-major" if order == "C" else "column-major"
            return Choice(choice.name, f"{rule.case}, {layout}: {choice.reason}")
    raise AssertionError("the last rule matches everything")
