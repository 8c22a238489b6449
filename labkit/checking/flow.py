"""Where an element of the inputs goes on its way to the result, and where that goes wrong.

The kernel is traced twice, with another value in that element. Whatever then differs, in memory or
in a variable, was computed from it. This works alike for Python and for OpenCL.
"""

import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from labkit.checking.terms import Change, changed
from labkit.checking.trial import Case, Trial
from labkit.tracing.record import Cell, Detail, Trace

READ, WRITE, SET = range(3)
#: An access or an assignment. `holder` is an array's number, or -1 less a variable's.
ROW = np.dtype(
    [("value", "f8")]
    + [(x, "i8") for x in ("kind", "holder", "index", "step", "source", "line", "group", "worker")]
)


class Influence(NamedTuple):
    moved: np.ndarray  #: for each row, whether it was computed from the cells that were changed
    amount: np.ndarray  #: and by how much it moved


class Flow:
    """Of the values that make up the result's element at `index`."""

    def __init__(self, trial: Trial, case: Case, index: int) -> None:
        self.trial, self.case = trial, case
        self.trace = trial.trace(case, Detail.ASSIGNMENTS)
        self.column_major = _to_row_major(self.trace)
        self.rows, self.target = _rows(self.trace), Cell(len(case.inputs), index)
        self._influence = cache(self._trace_with_change)  # several questions follow one element
        self.name = self.trace.element(self.target)
        self.store = int(np.flatnonzero(self.at(self.target) & (self.rows["kind"] == WRITE))[-1])

    def in_memory(self, cell: Cell) -> Cell:
        """As any other trace of the kernel numbers it."""
        if cell.array not in self.column_major:
            return cell
        shape = self.trace.arrays[cell.array].shape
        place = np.ravel_multi_index(np.unravel_index(cell.element, shape), shape, order="F")
        return Cell(cell.array, int(place))

    # Following values

    def influence(self, cells: list[Cell], change: Change = "slight") -> Influence:
        return self._influence(tuple(cells), change)

    def _trace_with_change(self, cells: tuple[Cell, ...], change: Change) -> Influence:
        self.trial.begin(self.case.size)
        trace = self.trial.trace(changed(self.case, list(cells), change), Detail.ASSIGNMENTS)
        _to_row_major(trace)
        rows, other = self.rows, _rows(trace)
        values, key = rows["value"].copy(), ["kind", "holder", "index", "line"]
        # A branch on the data may add assignments, or even accesses. Rows must match to compare.
        for mine, theirs in ((rows["kind"] != SET, other["kind"] != SET), (..., ...)):
            if np.array_equal(rows[key][mine], other[key][theirs]):
                values[mine] = other["value"][theirs]
        moved = (values != rows["value"]) & ~(np.isnan(values) & np.isnan(rows["value"]))
        with np.errstate(invalid="ignore"):
            return Influence(moved, np.where(moved, values - rows["value"], 0))

    def path(self, influence: Influence) -> list[int]:
        """The rows by which it reaches the result, from the read of the input onwards."""
        path, row = [], self.store if influence.moved[self.store] else None
        moved = np.flatnonzero(influence.moved)
        while row is not None:
            path.append(row)
            if self.rows["kind"][row] == READ:
                row = self._writer(row)
                continue
            earlier = moved[moved < row]
            earlier = earlier[self.by(row)[earlier] & (self.rows["kind"][earlier] != WRITE)]
            used = earlier[self.used_by(row)[earlier]]
            carried = used[np.isclose(influence.amount[used], influence.amount[row], 1e-3, 0)]
            copied = carried[self.rows["value"][carried] == self.rows["value"][row]]
            sources = (self._in_turn(copied, row), carried, used, earlier)
            row = next((int(x[-1]) for x in sources if len(x)), None)
        return path[::-1]

    def _in_turn(self, equal: np.ndarray, row: int) -> np.ndarray:
        """If several variables hold the same value, they are taken to be stored in order."""
        rows, equal = self.rows, equal[::-1]
        if not len(equal) or (rows["kind"][equal] != SET).any():
            return equal[::-1]
        latest = np.sort(equal[np.unique(rows["holder"][equal], return_index=True)[1]])
        between = rows[["holder", "value"]][latest[-1] + 1 : row]
        return latest[: 1 + np.count_nonzero(between == rows[["holder", "value"]][row])]

    def is_passed_on(self, row: int, later: np.ndarray) -> bool:
        """Whether any of the later rows takes the value of the variable that `row` sets."""
        others = later[
            (self.rows["kind"][later] != READ)
            & (self.rows["holder"][later] != self.rows["holder"][row])
        ]
        one_for_each_line = others[np.unique(self.rows["line"][others], return_index=True)[1]]
        return any(self.used_by(x)[row] for x in one_for_each_line)

    def copies(self, path: list[int]) -> list[int]:
        """The start of a path, where the element is only moved."""
        is_copy = np.logical_and.accumulate(
            self.rows["value"][path] == self.rows["value"][path[:1]]
        )
        return path[: int(is_copy.sum())]

    def entry(self, path: list[int]) -> int | None:
        """The first row of a path that computes with the element."""
        return next(iter(path[len(self.copies(path)) :]), None)

    def origin(self, row: int) -> int:
        """Where this row's value was first made."""
        same = np.isclose(self.rows["value"], self.rows["value"][row], 0, 0, equal_nan=True)
        while True:
            is_read = self.rows["kind"][row] == READ
            before = self._writer(row) if is_read else self.last(same & self.used_by(row), row)
            if before is None:
                return row
            row = before

    # Single rows

    def last(self, mask: np.ndarray, before: int) -> int | None:
        found = np.flatnonzero(mask[:before])
        return int(found[-1]) if len(found) else None

    def at(self, cell: Cell) -> np.ndarray:
        return (self.rows["holder"] == cell.array) & (self.rows["index"] == cell.element)

    def by(self, row: int, level: str = "worker") -> np.ndarray:
        return self.rows[level] == self.rows[level][row]

    def same_cell(self, row: int) -> np.ndarray:
        holder = self.rows["holder"][row]
        same = self.at(Cell(holder, self.rows["index"][row]))
        if holder < 0:
            return same & self.by(row)
        return same & self.by(row, "group") if self.trace.arrays[holder].space == "local" else same

    def _writer(self, read: int) -> int | None:
        return self.last(self.same_cell(read) & (self.rows["kind"] == WRITE), read)

    def used_by(self, row: int) -> np.ndarray:
        """The rows that this one may have been computed from: reads on its line, and variables
        that the line names."""
        rows, (source, line) = self.rows, self.rows[["source", "line"]][row].tolist()
        code = re.sub(r"(?<=[\w\]])\[[^\[\]]*\]", "", self.trace.code(source, line))  # no indices
        words = re.findall(r"\w+", code)
        if rows["kind"][row] == SET and not re.search(r"[-+*/|&^]=", code):
            with suppress(ValueError):
                words.remove(self.trace.names[-1 - rows["holder"][row]])  # it is only the target
        named = [-1 - number for number, name in enumerate(self.trace.names) if name in words]
        reads = (rows["kind"] == READ) & (rows["line"] == line) & (rows["source"] == source)
        return self.by(row) & (reads | np.isin(rows["holder"], named))


def _to_row_major(trace: Trace) -> list[int]:
    """Number every array's elements as NumPy's `flat` does. Returns the arrays that change."""
    changing = [number for number, memory in enumerate(trace.arrays) if memory.order == "F"]
    for number in changing:
        memory, mine = trace.arrays[number], trace.events["array"] == number
        flat = np.arange(memory.size).reshape(memory.shape).ravel("F")
        trace.events["index"][mine], memory.order = flat[trace.events["index"][mine]], "C"
    return changing


def _rows(trace: Trace) -> np.ndarray:
    events, assignments = trace.events, trace.assignments
    rows = np.zeros(len(assignments) + len(events), ROW)
    sets, accesses = rows[: len(assignments)], rows[len(assignments) :]
    sets["kind"], sets["holder"], sets["step"] = (
        SET,
        -1 - assignments["variable"],
        assignments["step"],
    )
    accesses["kind"], accesses["holder"] = events["write"], events["array"]
    accesses["step"] = np.arange(len(events))
    # On the CPU, threads are traced one after another, and share their variables.
    for part, table in ((sets, assignments), (accesses, events)):
        for name in ("value", "index", "source", "line"):
            part[name] = table[name]
        part["group"] = (table["launch"].astype(np.int64) << 24) + table["group"]
        part["worker"] = (part["group"] << 24) + table["worker"] * trace.on_device
    return rows[np.argsort(rows["step"], kind="stable")]
