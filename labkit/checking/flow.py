"""Where an element of the inputs goes on its way to the result, and where that goes wrong.

The kernel is traced twice, with another value in that element. Whatever then differs, in memory or
in a variable, was computed from it. This works alike for Python and for OpenCL.
"""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from labkit.checking.terms import Change, changed
from labkit.checking.trial import Case, Trial
from labkit.tracing.record import Cell, Detail, Fault, Trace

READ, WRITE, SET = range(3)
#: An access or an assignment. `holder` is an array's number, or -1 less a variable's.
ROW = np.dtype(
    [("value", "f8")]
    + [(x, "i8") for x in ("kind", "holder", "index", "step", "source", "line", "group", "worker")]
)


class Influence(NamedTuple):
    moved: np.ndarray  #: for each row, whether it was computed from the cells that were changed
    amount: np.ndarray  #: and by how much it moved


class Blame(NamedTuple):
    row: int
    message: str
    cells: Sequence[Cell] = ()
    stage: int = 0  #: how many places on its way the element did reach


class Flow:
    """Of the values that make up the result's element at `index`."""

    def __init__(self, trial: Trial, case: Case, index: int) -> None:
        self.trial, self.case = trial, case
        self.trace = trial.trace(case, Detail.ASSIGNMENTS)
        self.rows, self.target = _rows(self.trace), Cell(len(case.inputs), index)
        self.name = self.trace.element(self.target)
        self.store = int(np.flatnonzero(self._at(self.target) & (self.rows["kind"] == WRITE))[-1])

    def fault(self, blame: Blame) -> Fault:
        row = self.rows[blame.row]
        # An assignment is no step of the stepper's. The access before it fed it.
        fed = self._last((self.rows["kind"] != SET) & self._by(blame.row), blame.row + 1)
        step = row["step"] if fed is None else self.rows["step"][fed]
        place = int(row["source"]), int(row["line"]) or None
        return Fault("wrong_value", blame.message, *place, int(step), (self.target, *blame.cells))

    # One method for each kind of mistake. None means that the trace does not show the line.

    def lost(self, missing: Cell, witness: Cell | None, is_foreign: bool) -> Blame | None:
        """Where `missing` leaves the path of `witness`: a neighbour, or a foreign element that
        took its place."""
        rows, name = self.rows, self.trace.element(missing)
        reached = self._influence([missing]).moved
        path = self._path(self._influence([witness])) if witness else []
        copies = self._copies(path)
        if (row := self._overwritten(reached, path, copies)) is not None:
            said = f"This line replaces {self._what(row)}, which held what came from {name}."
            return Blame(row, said, [missing], len(rows))
        if not witness or not path:
            reads = np.flatnonzero((rows["holder"] == missing.array) & (rows["kind"] == READ))
            if reached.any() or len(np.unique(rows[["source", "line"]][reads])) != 1:
                return None
            label = self.trace.arrays[missing.array].label
            said = f"Only this line reads {label}, and it never reads {name}."
            return Blame(int(reads[0]), said, [missing])

        # A neighbour may rightly have a variable of its own, so only memory then counts.
        stages = [x for x in path if rows["kind"][x] != SET or (is_foreign and x not in copies)]
        for stage, row in enumerate(stages):
            if (reached & self._alike(row, path, copies)).any():
                continue
            own = np.flatnonzero(reached & self._by(row) & (rows["kind"] != WRITE))
            if (
                row == self.store
                and len(own)
                and (rows["kind"][own] == READ).all()
                and not is_foreign
            ):
                return Blame(
                    int(own[0]),
                    f"This line reads {name}, but keeps nothing of it.",
                    [missing],
                    stage,
                )
            verb = ("reads", "writes", "sets")[rows["kind"][row]]
            said = f"For {self.name}, this line {verb} {self._what(row)}, but never {name}."
            if stage:
                before = np.flatnonzero(reached & self._alike(stages[stage - 1], path, copies))[0]
                how = "reads" if stage == 1 else f"has in {self._what(before)} the value of"
                said = (
                    f"Line {rows['line'][before]} {how} {name}. But this line {verb} "
                    f"{self._what(row)}, which gets {self.trace.element(witness)} and not {name}."
                )
            return Blame(row, said, [missing, witness], stage)
        return None

    def unpaired(self, blame: Blame, missing: Cell, partner: Cell) -> Blame:
        """In an unrolled loop, a neighbour's line is not the missing element's. Its partner, the
        other factor of the term, shows which is."""
        first, entry = (
            self._entry(self._path(self._influence([x]))) for x in (blame.cells[-1], partner)
        )
        if first is None or entry is None:
            return blame
        lines = self.rows["line"]
        if lines[first] != lines[blame.row] or lines[entry] == lines[first]:
            return blame
        names = [self.trace.element(x) for x in (partner, missing)]
        return Blame(
            entry, "This line uses {}, but not with {}.".format(*names), [missing, partner]
        )

    def fetched(self, cell: Cell, again: bool = False) -> Blame | None:
        """The read that brought `cell` in, or that brought it in once too often."""
        influence = self._influence([cell])
        path = self._path(influence)
        reads = [x for x in self._copies(path) if self.rows["kind"][x] == READ]
        for row in reads:
            alike = (self.rows["kind"] == READ) & (self.rows["holder"] == self.rows["holder"][row])
            alike &= self._by(row, "worker" if row == reads[-1] else "group") & influence.moved
            if not again or alike.sum() > 1:
                name = self.trace.element(cell)
                return Blame(row, f"This line reads {name}{' again' * again}.", [cell])
        return None

    def miscomputed(self, cell: Cell, change: Change, effect: float) -> Blame | None:
        """The first arithmetic on `cell` after which nothing shows its right `effect`."""
        influence = self._influence([cell], change)
        path = self._path(influence)
        copies = self._copies(path)
        right = [x for x in path if x in copies or np.isclose(influence.amount[x], effect, 1e-3)]
        right = copies if self.store in right else right  # rounding, which a large change hides
        rest = [x for x in path if x > max(right, default=-1) and self.rows["kind"][x] != READ]
        computing = {
            tuple(self.rows[["source", "line"]][row])
            for before, row in itertools.pairwise(path)
            if row in rest
            and not np.isclose(influence.amount[before], influence.amount[row], 1e-3, 0)
        }
        # What a step on the way should give is not known, so only one line may be in question.
        if not rest or len(computing) > 1:
            return None
        said = (
            f"This line computes {self._what(rest[0])} = {self.rows['value'][rest[0]]:.6g} from it."
        )
        return Blame(rest[0], said, [cell])

    def constant(self) -> Blame | None:
        """The line that made a number which comes from no input, and is the error."""
        rows, ring = self.rows, self.trial.spec.ring
        cells = [Cell(n, at) for n, x in enumerate(self.case.inputs) for at in range(x.size)]
        influence = self._influence(cells)
        path, fixed = self._path(influence), ~influence.moved & self._by(self.store)
        error = rows["value"][self.store] - float(self.case.expected.flat[self.target.element])
        sums = np.any([self._same_cell(x) for x in path if rows["kind"][x] != READ], axis=0)
        row = self._last(fixed & sums & np.isclose(rows["value"], error, 1e-3), self.store)
        row = row if path else self.store  # if nothing moves it, the whole value is such a number
        row = None if row is None else self._origin(row)

        # A tile's padding comes in through arithmetic, which changes it.
        padding = fixed & (rows["kind"] == READ) & (rows["holder"] > self.target.array)
        padding &= rows["value"] != (ring.identity if ring else 0)
        if row is not None:
            padding &= (rows["line"] == rows["line"][row]) & (
                rows["step"] >= rows["step"][row] - 64
            )
        if (read := self._last(padding, self.store if row is None else row)) is not None:
            row = self._origin(read)
        if row is None or rows["kind"][row] == READ:
            return None
        value = rows["value"][row]
        if ring and value == ring.identity:
            return None
        said = (
            f"This line gives {self._what(row)} the value {value:.6g}, which comes from no input, "
            f"and that reaches {self.name}."
        )
        if ring and not np.isnan(value):
            said += f" The identity of {ring.name} is {ring.identity}."
        return Blame(row, said)

    # Following values

    def _influence(self, cells: list[Cell], change: Change = "slight") -> Influence:
        self.trial.begin(self.case.size)
        other, rows = (
            _rows(self.trial.trace(changed(self.case, cells, change), Detail.ASSIGNMENTS)),
            self.rows,
        )
        values, key = rows["value"].copy(), ["kind", "holder", "index", "line"]
        # A branch on the data may add assignments, or even accesses. Rows must match to compare.
        for mine, theirs in ((rows["kind"] != SET, other["kind"] != SET), (..., ...)):
            if np.array_equal(rows[key][mine], other[key][theirs]):
                values[mine] = other["value"][theirs]
        moved = (values != rows["value"]) & ~(np.isnan(values) & np.isnan(rows["value"]))
        with np.errstate(invalid="ignore"):
            return Influence(moved, np.where(moved, values - rows["value"], 0))

    def _path(self, influence: Influence) -> list[int]:
        """The rows by which it reaches the result, from the read of the input onwards."""
        path, row = [], self.store if influence.moved[self.store] else None
        moved = np.flatnonzero(influence.moved)
        while row is not None:
            path.append(row)
            if self.rows["kind"][row] == READ:
                row = self._writer(row)
                continue
            earlier = moved[moved < row]
            earlier = earlier[self._by(row)[earlier] & (self.rows["kind"][earlier] != WRITE)]
            used = earlier[self._used_by(row)[earlier]]
            carried = used[np.isclose(influence.amount[used], influence.amount[row], 1e-3, 0)]
            copied = carried[self.rows["value"][carried] == self.rows["value"][row]]
            row = next((int(x[-1]) for x in (copied, carried, used, earlier) if len(x)), None)
        return path[::-1]

    def _copies(self, path: list[int]) -> list[int]:
        """The start of a path, where the element is only moved."""
        is_copy = np.logical_and.accumulate(
            self.rows["value"][path] == self.rows["value"][path[:1]]
        )
        return path[: int(is_copy.sum())]

    def _entry(self, path: list[int]) -> int | None:
        """The first row of a path that computes with the element."""
        return next(iter(path[len(self._copies(path)) :]), None)

    def _origin(self, row: int) -> int:
        """Where this row's value was first made."""
        same = np.isclose(self.rows["value"], self.rows["value"][row], 0, 0, equal_nan=True)
        while True:
            is_read = self.rows["kind"][row] == READ
            before = self._writer(row) if is_read else self._last(same & self._used_by(row), row)
            if before is None:
                return row
            row = before

    def _overwritten(self, reached: np.ndarray, path: list[int], copies: list[int]) -> int | None:
        """A row that replaces a value which was on its way to the result, and not yet passed on."""
        rows = self.rows
        holders = [rows["holder"][x] for x in path if x not in copies or rows["kind"][x] == WRITE]
        kept = np.isin(rows["holder"], holders) | (
            self._used_by(self.store) & (rows["kind"] == SET)
        )
        kept &= (rows["holder"] != self.target.array) & self._by(self.store, "group")
        kept &= (rows["kind"] != SET) | self._by(self.store)
        stores = np.flatnonzero((rows["kind"] != READ) & (kept | self._at(self.target)))
        cell = rows[["holder", "index"]][stores]
        order = np.argsort(cell, kind="stable")
        stores, cell = stores[order], cell[order]
        is_replaced = (cell[:-1] == cell[1:]) & reached[stores[:-1]] & ~reached[stores[1:]]
        for row, later in sorted(
            zip(stores[:-1][is_replaced], stores[1:][is_replaced], strict=True)
        ):
            is_set = rows["kind"][row] == SET
            passed_on = (rows["kind"] == WRITE) & self._by(row) if is_set else self._same_cell(row)
            if not (reached & passed_on)[row + 1 : later].any():
                return int(later)
        return None

    def _alike(self, row: int, path: list[int], copies: list[int]) -> np.ndarray:
        """The rows that do for other elements what this row of the path does for its own."""
        rows = self.rows
        alike = (rows["holder"] == rows["holder"][row]) & (rows["kind"] == rows["kind"][row])
        user = max(x for x in copies if rows["kind"][x] == READ or x == copies[0])
        if row < user:  # it fills a tile, for all who share that
            is_local = np.isin(
                rows["holder"][[x for x in copies if x >= row]], self.trace.ids(space="local")
            )
            return alike & self._by(row, "group") if is_local.any() else alike
        if row > user and rows["kind"][row] != SET:
            return alike & self._same_cell(row)
        # One worker may compute many elements. Its work on this one lies between two stores.
        store = next(x for x in path if x > user and rows["kind"][x] == WRITE)
        stores = (rows["kind"] == WRITE) & (rows["holder"] == rows["holder"][store]) & self._by(row)
        alike[: self._last(stores, user) or 0] = alike[max(store, row) + 1 :] = False
        return alike & self._by(row)

    # Single rows

    def _last(self, mask: np.ndarray, before: int) -> int | None:
        found = np.flatnonzero(mask[:before])
        return int(found[-1]) if len(found) else None

    def _at(self, cell: Cell) -> np.ndarray:
        return (self.rows["holder"] == cell.array) & (self.rows["index"] == cell.element)

    def _by(self, row: int, level: str = "worker") -> np.ndarray:
        return self.rows[level] == self.rows[level][row]

    def _same_cell(self, row: int) -> np.ndarray:
        holder = self.rows["holder"][row]
        same = self._at(Cell(holder, self.rows["index"][row]))
        if holder < 0:
            return same & self._by(row)
        return same & self._by(row, "group") if self.trace.arrays[holder].space == "local" else same

    def _writer(self, read: int) -> int | None:
        return self._last(self._same_cell(read) & (self.rows["kind"] == WRITE), read)

    def _used_by(self, row: int) -> np.ndarray:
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
        return self._by(row) & (reads | np.isin(rows["holder"], named))

    def _what(self, row: int) -> str:
        holder, index = self.rows[["holder", "index"]][row].tolist()
        return (
            f"`{self.trace.names[-1 - holder]}`"
            if holder < 0
            else self.trace.element(Cell(holder, index))
        )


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
    on_device = any(launch.grid for launch in trace.launches)
    for part, table in ((sets, assignments), (accesses, events)):
        for name in ("value", "index", "source", "line"):
            part[name] = table[name]
        part["group"] = (table["launch"].astype(np.int64) << 24) + table["group"]
        part["worker"] = (part["group"] << 24) + table["worker"] * on_device
    return rows[np.argsort(rows["step"], kind="stable")]
