"""Which line is to blame for each kind of wrong value, as far as a trace shows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.checking.flow import READ, SET, WRITE, Flow
from labkit.checking.terms import Change, changed
from labkit.tracing.analysis import WARP
from labkit.tracing.record import Cell, Fault


class Blame(NamedTuple):
    row: int
    message: str
    cells: Sequence[Cell] = ()
    stage: int = 0  #: how many places on its way the element did reach


class Inquiry(Flow):
    def fault(self, blame: Blame | None) -> Fault:
        if blame is None:  # the stepper opens at the store, but no line is named
            step = int(self.rows["step"][self.store])
            return Fault("wrong_value", "", step=step, cells=(self.in_memory(self.target),))
        row = self.rows[blame.row]
        # An assignment is no step of the stepper's. The access before it fed it.
        fed = self.last((self.rows["kind"] != SET) & self.by(blame.row), blame.row + 1)
        step = row["step"] if fed is None else self.rows["step"][fed]
        place = int(row["source"]), int(row["line"]) or None
        cells = tuple(map(self.in_memory, (self.target, *blame.cells)))
        return Fault("wrong_value", blame.message, *place, int(step), cells)

    # One method for each kind of mistake. None means that the trace does not show the line.

    def misplaced(self, *others: int) -> Blame:
        """The values are right, and these other elements of the result show where they went."""
        cells = [self.target._replace(element=x) for x in others]
        return Blame(self.store, "This line stores it.", cells)

    def lost(self, missing: Cell, witness: Cell | None, is_foreign: bool) -> Blame | None:
        """Where `missing` leaves the path of `witness`: a neighbour, or a foreign element that
        took its place."""
        rows, name = self.rows, self.trace.element(missing)
        reached = self.influence([missing]).moved
        path = self.path(self.influence([witness])) if witness else []
        copies = self.copies(path)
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

        if dropped := self._left_in_memory(missing, reached, path[len(copies) :]):
            return dropped
        # A neighbour may rightly have a variable of its own, so only memory then counts.
        stages = [x for x in path if rows["kind"][x] != SET or (is_foreign and x not in copies)]
        passes = [(reached & self._alike(x, path, copies)).any() for x in stages]
        if all(passes):
            return None
        stage = passes.index(False)
        row, cells = stages[stage], [missing, witness]
        verb = ("reads", "writes", "sets")[rows["kind"][row]]
        if not stage:
            said = f"For {self.name}, this line {verb} {self._what(row)}, but never {name}."
            return Blame(row, said, cells)

        own = np.flatnonzero(reached & self.by(self.store))
        if row not in copies and (unused := self._unused(own)) is not None:
            said = f"{self._did(unused, name)}, but this line does not store that in {self.name}."
            return Blame(self.store, said, [missing], stage)
        if row == self.store and not is_foreign and set(rows["kind"][own]) == {READ}:
            said = f"This line reads {name}, but keeps nothing of it."
            return Blame(int(own[0]), said, [missing], stage)
        before = np.flatnonzero(reached & self._alike(stages[stage - 1], path, copies))[0]
        said = (
            f"{self._did(before, name)}. But this line {verb} {self._what(row)}, which gets "
            f"{self.trace.element(witness)} and not {name}."
        )
        places = rows[["holder", "index"]][[before, row]].tolist()
        return Blame(row, said, [*(Cell(*x) for x in places if x[0] >= 0), *cells], stage)

    def unpaired(self, blame: Blame, missing: Cell, partner: Cell) -> Blame:
        """In an unrolled loop, a neighbour's line is not the missing element's. Its partner, the
        other factor of the term, shows which is."""
        paths = (self.path(self.influence([x])) for x in (blame.cells[-1], partner))
        first, entry = map(self.entry, paths)
        if first is None or entry is None:
            return blame
        lines = self.rows["line"]
        if lines[first] != lines[blame.row] or lines[entry] == lines[first]:
            return blame
        used, unused = map(self.trace.element, (partner, missing))
        return Blame(entry, f"This line uses {used}, but not with {unused}.", [missing, partner])

    def fetched(self, cell: Cell) -> Blame | None:
        """The first read that took `cell` where no result needs it."""
        path, name = self.path(self.influence([cell])), self.trace.element(cell)
        reads = [x for x in self.copies(path) if self.rows["kind"][x] == READ]
        if not reads or not self._is_seen(path):
            return None
        pairs = itertools.pairwise(reads)  # the second reads the tile that the first fills
        row = next((fill for fill, use in pairs if not self._is_needed(cell, use)), reads[-1])
        source = f" from {self._what(row)}" * (row != reads[0])
        return Blame(row, f"For {self.name}, this line reads {name}{source}.", [cell])

    def repeated(self, cell: Cell) -> Blame | None:
        """The read that brought `cell` in once too often."""
        influence = self.influence([cell])
        path = self.path(influence)
        reads = [x for x in self.copies(path) if self.rows["kind"][x] == READ]
        for row in reads if self._is_seen(path) else ():
            alike = (self.rows["kind"] == READ) & (self.rows["holder"] == self.rows["holder"][row])
            alike &= self.by(row, "worker" if row == reads[-1] else "group") & influence.moved
            if alike.sum() > 1:
                return Blame(row, f"This line reads {self.trace.element(cell)} again.", [cell])
        return None

    def miscomputed(self, cell: Cell, change: Change, effect: float) -> Blame | None:
        """The first arithmetic on `cell` after which nothing shows its right `effect`."""
        influence = self.influence([cell], change)
        path = self.path(influence)
        copies = self.copies(path)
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
        if not rest or len(computing) > 1 or not self._is_seen(path):
            return None
        what, value = self._what(rest[0]), self.rows["value"][rest[0]]
        return Blame(rest[0], f"This line computes {what} = {value:.6g} from it.", [cell])

    def constant(self) -> Blame | None:
        """The line that made a number which comes from no input, and is the error."""
        rows, ring = self.rows, self.trial.spec.ring
        cells = [Cell(n, at) for n, x in enumerate(self.case.inputs) for at in range(x.size)]
        influence = self.influence(cells)
        path, fixed = self.path(influence), ~influence.moved & self.by(self.store)
        error = rows["value"][self.store] - float(self.case.expected.flat[self.target.element])
        sums = np.any([self.same_cell(x) for x in path if rows["kind"][x] != READ], axis=0)
        row = self.last(fixed & sums & np.isclose(rows["value"], error, 1e-3), self.store)
        row = row if path else self.store  # if nothing moves it, the whole value is such a number
        row = None if row is None else self.origin(row)

        # A tile's padding comes in through arithmetic, which changes it.
        padding = fixed & (rows["kind"] == READ) & (rows["holder"] > self.target.array)
        padding &= rows["value"] != (ring.identity if ring else 0)
        if row is not None:  # then only what that row has just read
            padding &= self.used_by(row) & (rows["step"] >= rows["step"][row] - WARP * 2)
        if (read := self.last(padding, self.store if row is None else row)) is not None:
            row = self.origin(read)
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
        holder, index = rows[["holder", "index"]][row].tolist()
        return Blame(row, said, [Cell(holder, index)] if holder >= 0 else [])

    def _is_needed(self, cell: Cell, read: int) -> bool:
        """Whether any worker that reads the same place has a result which depends on `cell`."""
        rows, expected = self.rows, self.case.expected
        readers = rows["worker"][self.same_cell(read) & (rows["kind"] == READ)]
        stores = (rows["holder"] == self.target.array) & np.isin(rows["worker"], readers)
        others = changed(self.case, [cell], "up"), changed(self.case, [cell], "down")
        depends = np.any([self.trial.spec.expected(x.inputs) != expected for x in others], axis=0)
        return bool(depends.flat[rows["index"][stores]].any())

    def _left_in_memory(self, missing: Cell, reached: np.ndarray, sums: list[int]) -> Blame | None:
        """The line that collects partial results, if it leaves out all that `missing` reached."""
        rows = self.rows
        reads = [x for x in sums if rows["kind"][x] == READ]
        if not reads or (holder := rows["holder"][reads[-1]]) == self.target.array:
            return None
        there = reached & (rows["holder"] == holder)
        writes = np.flatnonzero(there & (rows["kind"] == WRITE))
        is_collected = there & (rows["kind"] == READ) & (rows["line"] == rows["line"][reads[-1]])
        if not len(writes) or is_collected.any():
            return None
        apart = (rows["index"][writes] - rows["index"][reads[-1]]) % self.case.expected.size
        write = writes[apart.argmin()]  # the one for the same element of the result, if any
        said = (
            f"Line {rows['line'][write]} computes {self._what(write)} from "
            f"{self.trace.element(missing)}. This line reads {self._what(reads[-1])}, but not that."
        )
        return Blame(reads[-1], said, [Cell(holder, rows["index"][write]), missing], len(sums))

    def _overwritten(self, reached: np.ndarray, path: list[int], copies: list[int]) -> int | None:
        """A row that replaces a value which was on its way to the result, and not yet passed on."""
        rows = self.rows
        holders = [rows["holder"][x] for x in path if x not in copies or rows["kind"][x] == WRITE]
        kept = np.isin(rows["holder"], holders) | (rows["kind"] == SET)
        kept &= (rows["holder"] != self.target.array) & self.by(self.store, "group")
        kept &= (rows["kind"] != SET) | self.by(self.store)
        stores = np.flatnonzero((rows["kind"] != READ) & (kept | self.at(self.target)))
        stores = stores[stores <= self.store]
        cell = rows[["holder", "index"]][stores]
        order = np.argsort(cell, kind="stable")
        stores, cell = stores[order], cell[order]
        is_replaced = (cell[:-1] == cell[1:]) & reached[stores[:-1]] & ~reached[stores[1:]]
        pairs = sorted(zip(stores[:-1][is_replaced], stores[1:][is_replaced], strict=True))
        return next((int(end) for row, end in pairs if not self._is_used(row, end, reached)), None)

    def _is_used(self, row: int, end: int, reached: np.ndarray) -> bool:
        """Whether what `row` stores is taken further, before `end` replaces it."""
        rows, between = self.rows, row + 1 + np.flatnonzero(reached[row + 1 : end])
        if rows["kind"][row] == WRITE:
            return bool(self.same_cell(row)[between].any())
        # A copy of the element may be meant for another sum. A helper may return a variable, which
        # is then stored under no name.
        is_copy = rows["value"][row] == rows["value"][reached.argmax()]
        if is_copy and not self.used_by(self.store)[row]:
            return True
        is_stored = ((rows["kind"] == WRITE) & self.by(row))[between].any()
        return bool(is_stored) or self.is_passed_on(row, between)

    def _unused(self, moved: np.ndarray) -> int | None:
        """Of these rows, one that computes a variable which none of the later ones uses."""
        rows = self.rows
        is_new = rows["value"][moved] != rows["value"][moved[:1]]
        computed = moved[is_new & (rows["kind"][moved] == SET)]
        lasts = dict(zip(rows["holder"][computed], computed, strict=True)).values()
        return next((int(x) for x in lasts if not self.is_passed_on(x, moved[moved > x])), None)

    def _alike(self, row: int, path: list[int], copies: list[int]) -> np.ndarray:
        """The rows that do for other elements what this row of the path does for its own."""
        rows = self.rows
        alike = (rows["holder"] == rows["holder"][row]) & (rows["kind"] == rows["kind"][row])
        # The read that hands the element to the arithmetic.
        user = max(x for x in copies if rows["kind"][x] == READ or x == copies[0])
        if row < user:  # it fills a tile, for all who share that
            holders = rows["holder"][[x for x in copies if x >= row]]
            is_local = np.isin(holders, self.trace.ids(space="local"))
            return alike & self.by(row, "group") if is_local.any() else alike
        if row > user and rows["kind"][row] != SET:
            return alike & self.same_cell(row)
        # One worker may compute many elements. Its work on this one lies between two stores.
        store = next(x for x in path if x > user and rows["kind"][x] == WRITE)
        stores = (rows["kind"] == WRITE) & (rows["holder"] == rows["holder"][store]) & self.by(row)
        alike[: self.last(stores, user) or 0] = alike[max(store, row) + 1 :] = False
        return alike & self.by(row)

    def _is_seen(self, path: list[int]) -> bool:
        """Past a library's work, a path is only a guess, unless one line has it all."""
        return not self.trace.unseen or len(set(self.rows["line"][path])) == 1

    def _did(self, row: int, name: str) -> str:
        """What a row did with the element that has this name."""
        what = self._what(row)
        deeds = (
            f"reads {name}" + f" from {what}" * (what != name),
            f"puts {name} in {what}",
            f"computes {what} from {name}",
        )
        return f"Line {self.rows['line'][row]} {deeds[self.rows['kind'][row]]}"

    def _what(self, row: int) -> str:
        holder, index = self.rows[["holder", "index"]][row].tolist()
        if holder < 0:
            return f"`{self.trace.names[-1 - holder]}`"
        return self.trace.element(Cell(holder, index))
