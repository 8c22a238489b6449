"""The first step at which the history of a wrong element goes wrong."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from labkit.checking.terms import Terms
from labkit.tracing.history import READ, WRITE
from labkit.tracing.record import Cell, Trace


class Slip(NamedTuple):
    """A step that goes wrong."""

    step: int
    message: str
    cells: Sequence[Cell] = ()  #: that the message names
    #: Of an access: it takes the wrong element, or its line also takes one that it should not, or
    #: its line never takes `wanted`.
    access: Literal["", "wrong", "extra", "gap"] = ""
    wanted: int = -1  #: an index in the array that it accesses
    needed: frozenset[int] = frozenset()  #: there, for the element of the result


class Inquiry:
    """Into the element of the result that `terms` is about. The trace has a history."""

    def __init__(self, trace: Trace, terms: Terms) -> None:
        assert trace.history
        self.trace, self.history, self.terms = trace, trace.history, terms
        self.steps, self.inputs = trace.history.steps, len(terms.case.inputs)
        self.target = self._in_memory(Cell(self.inputs, terms.index))
        self.store = int(self._at(self.target, WRITE)[-1])
        #: All that its value was computed from.
        self.past = self.history.sources.reach([self.store])
        self.uses = list(self._uses())

    def slips(self) -> list[Slip]:
        """The most telling first. A slip in one input's index often has a twin in the other's."""
        terms, used = self.terms, {self._cell(x[0]) for x in self.uses}
        lost = [x for x in map(self._in_memory, terms.needed()) if x not in used]
        if lost and not terms.counts(self._in_rows(lost[0])):
            found = self._replaced(lost) or ([] if self.trace.unseen else self._mistaken(lost))
            return found or self._left_out(lost) or self._constant()
        if self.trace.unseen and not self._is_one_line():
            return self._miscomputed()  # past a library's work, the history says too much
        found = self._mistaken([]) if terms.foreign or terms.repeated or terms.misused else []
        return found or self._constant() or self._miscomputed()

    # Each of these looks for one kind of slip.

    def _replaced(self, lost: list[Cell]) -> list[Slip]:
        """A write over a value that was on its way to the result, and had not been used."""
        history, reached = self.history, self._reached(lost)
        for step in self.past[self.steps["kind"][self.past] == WRITE].tolist():
            old = int(history.previous[step])
            if old not in reached or history.users[old]:
                continue
            first = step
            while history.previous[first] >= 0:
                first = int(history.previous[first])
            if self._is_sum(step) or not history.sources[first]:  # a sum starts from a constant
                held = self._origins(old, lost)[-1]
                said = f"This line replaces {self._what(step)}, which held what came from {self._name(held)}."
                return [Slip(step, said, [held])]
        return []

    def _mistaken(self, lost: list[Cell]) -> list[Slip]:
        """For each input, the first use of an element that is not needed, or is not needed again."""
        needed, slips = set(map(self._in_memory, self.terms.needed())), dict[int, Slip]()
        surplus = {x.array for x in (*lost, *self.terms.foreign, *self.terms.repeated)}
        seen = Counter[Cell]()
        for read, copy, user in self.uses:
            cell = self._cell(read)
            seen[cell] += 1
            wanted = self._partner(user, cell) or next(
                (x for x in lost if x.array == cell.array), None
            )
            is_again = seen[cell] > 1 and (bool(self.terms.ring) or bool(self.terms.repeated))
            if (
                cell.array in slips
                or cell.array not in surplus
                or (cell in needed and not is_again)
            ):
                continue
            if wanted in lost:
                slips[cell.array] = self._taken_for(wanted, copy, user)
            elif lost:  # of the other input
                said = f"For {self._name(self.target)}, this line takes {self._name(cell)}, and never {self._name(lost[0])}."
                if all(x.array != cell.array for x in lost):
                    slips[-1] = slips.get(-1) or Slip(self._reads(copy)[0], said, [cell, lost[0]])
            elif is_again and cell in needed:
                said = f"This line takes {self._name(cell)} for {self._name(self.target)} a second time."
                slips[cell.array] = Slip(self._second_read(copy), said, [cell], "extra")
            elif self.terms.counts(self._in_rows(cell)):
                said = f"This line reads {self._name(cell)}, which {self._name(self.target)} does not need."
                slips[cell.array] = Slip(read, said, [cell], "extra")
        return sorted(slips.values(), key=lambda x: not x.access)

    def _left_out(self, lost: list[Cell]) -> list[Slip]:
        """For each input, the read that never takes its first lost element."""
        firsts = {cell.array: cell for cell in lost[::-1]}
        if any(x.array not in self.steps["holder"] for x in firsts.values()):
            return []  # a loop never runs
        slips = [x for cell in sorted(firsts.values()) for x in self._dead_end(cell)]
        # When one factor is never read, the other has no effect either, but it gets further.
        unread = [x for x in slips if self.steps["holder"][x.step] < self.inputs]
        unread = [x for x in unread if not len(self._at(x.cells[0], READ))]
        return unread or slips

    def _constant(self) -> list[Slip]:
        """A number that comes from no input, and reaches the result."""
        ring, values = self.terms.trial.spec.ring, self.steps["value"]
        identity = ring.identity if ring else 0
        for step in self.past.tolist():
            if self.steps["kind"][step] != WRITE or self.history.sources[step]:
                continue
            is_data = self.steps["holder"][step] >= 0 or any(
                self._is_sum(x) and self.steps["cell"][x] == self.steps["cell"][step]
                for x in self.history.users.reach([step])[1:3]
            )
            if (
                (is_data or step == self.store)
                and values[step] != identity
                and self.terms.is_constant | bool(ring)
            ):
                if math.isnan(values[step]) and not math.isnan(self.terms.got):
                    continue
                said = (
                    f"This line gives {self._what(step)} the value {values[step]:.6g}, which comes "
                    f"from no input, and that reaches {self._name(self.target)}."
                )
                if ring and not math.isnan(values[step]):
                    said += f" The identity of {ring.name} is {ring.identity}."
                return [Slip(step, said, self._cells(step))]
        return []

    def _miscomputed(self) -> list[Slip]:
        """The arithmetic. In a product, each sum must be that of the terms which it holds."""
        sums = sorted({user for *_, user in self.uses})
        sums = [x for x in self.history.users.reach(sums) if x in self._past and self._computes(x)]
        wrong = (
            next((x for x in sums if self._is_wrong_sum(x)), None)
            if self.terms.ring and not self.trace.unseen
            else None
        )
        if (step := wrong or next(reversed(sums), None)) is None:
            return []
        said = f"This line computes {self._what(step)} = {self.steps['value'][step]:.9g}"
        lines = sorted({int(self.steps["line"][x]) for x in sums} - {self.steps["line"][step]})
        if wrong:
            said += f", where its terms give {self._sum_of_terms(step):.9g}"
        elif lines:
            said += f". Its arithmetic is wrong, or that on line {' or '.join(map(str, lines))}"
        return [Slip(step, f"{said}.")]

    # Following one element

    def _uses(self) -> Iterator[tuple[int, int, int]]:
        """In order, each time that an element of an input is computed with, or stored as it is:
        its read, its last copy, and the step that uses that."""
        self._past = set(self.past.tolist())
        self._origin: dict[int, int] = {}  # of each step that is a copy of an input's element
        for step in self.past.tolist():
            sources = self.history.sources[step]
            if 0 <= self.steps["holder"][step] < self.inputs:
                self._origin[step] = step
            elif not self._computes(step) and sources and sources[0] in self._origin:
                self._origin[step] = self._origin[sources[0]]
                if step == self.store:
                    yield self._origin[step], sources[0], step
            else:
                yield from ((self._origin[x], x, step) for x in sources if x in self._origin)

    def _reads(self, copy: int) -> list[int]:
        """The reads by which an element came to this copy, from the last back to the input's."""
        chain = [copy]
        while self._origin[chain[-1]] != chain[-1]:
            chain.append(self.history.sources[chain[-1]][0])
        return [x for x in chain if self.steps["kind"][x] == READ and self._what(x)]

    def _taken_for(self, wanted: Cell, copy: int, user: int) -> Slip:
        """The last read on the way to `copy` that could have taken `wanted`."""
        copies = self._copies(wanted)
        needed = frozenset(
            x.element for x in map(self._in_memory, self.terms.needed()) if x.array == wanted.array
        )
        held = copies[
            (copies < user) & (self.steps["worker"][copies] == self.steps["worker"][user])
        ]
        for other in (
            held[-1:].tolist() if self.steps["kind"][copy] == WRITE and self._what(copy) else ()
        ):
            if (
                self._what(other) not in ("", self._what(copy))
                and self.steps["line"][other] == self.steps["line"][copy]
                and self._stands(other, user)
                and self.steps["holder"][other] < 0
            ):
                said = f"For {self._name(self.target)}, this line takes {self._name(self._cell(self._origin[copy]))} from {self._what(copy)}. It needs {self._name(wanted)}, which is in {self._what(other)}."
                return Slip(user, said, [wanted])
        step = next(x for x in self._reads(copy) if self._place_of(copies, x, True) is not None)
        taken, place = self._cell(self._origin[copy]), self._place_of(copies, step, True)
        said = f"For {self._name(self.target)}, this line takes {self._name(taken)}"
        if place != -1 and place is not None:
            said += f" from {self._what(step)}. It needs {self._name(wanted)}, which line "
            said += f"{self.steps['line'][place]} put in {self._what(place)}."
        else:
            said += f", where it needs {self._name(wanted)}."
        return Slip(
            step,
            said,
            [taken, wanted, *self._cells(step)],
            "wrong",
            wanted.element if place == -1 else -1,
            needed,
        )

    def _second_read(self, copy: int) -> int:
        """The first read on the way to `copy` that an earlier use of the element did not share."""
        cell = self._cell(self._origin[copy])
        first = next(x for read, x, _ in self.uses if self._cell(read) == cell)
        return next(
            (x for x in self._reads(copy)[::-1] if x not in self._reads(first)),
            self._reads(copy)[0],
        )

    def _dead_end(self, lost: Cell) -> Iterator[Slip]:
        """It follows the way of a neighbour that did arrive, back from the result, to the first
        array that has something of `lost`."""
        name, reached = self._name(lost), np.array(sorted(self._reached([lost])), int)
        models = [x for x, *_ in self.uses if self._cell(x).array == lost.array]
        model = min(models, key=lambda x: abs(self.steps["index"][x] - lost.element), default=None)
        way = (
            [x for x in self.history.users.reach([model]) if x in self._past]
            if model is not None
            else []
        )
        reads = [
            x for x in way[::-1] if self.steps["kind"][x] == READ and not self._is_running_sum(x)
        ]
        for read in reads or self._last_reads():
            place = self._place_of(reached, read, False) if self._what(read) else None
            if place is not None and place >= 0:
                done = f"computes {self._what(place)} from {name}"
                done = (
                    f"puts {name} in {self._what(place)}" if place in self._copies(lost) else done
                )
                said = f"Line {self.steps['line'][place]} {done}. For {self._name(self.target)}, this line never reads that."
                yield Slip(
                    read, said, [lost, *self._cells(place)], "gap", int(self.steps["index"][place])
                )
                return
        own = np.flatnonzero(
            (self.steps["holder"] == lost.array) & (self.steps["index"] != lost.element)
        )
        distance = (
            abs(self.steps["index"][own] - lost.element)
            + (self.steps["group"][own] != self.steps["group"][self.store]) * 10**9
        )
        for read in [model] if model is not None else own[np.argsort(distance)[:1]].tolist():
            said = f"For {self._name(self.target)}, this line reads {self._what(read)}, but never {name}."
            yield Slip(read, said, [lost], "gap", lost.element)

    def _last_reads(self) -> list[int]:
        """Of the arrays that are no operands, by the worker that stores the result, the last first."""
        steps = self.steps[: self.store]
        is_read = (steps["kind"] == READ) & (steps["holder"] > self.inputs)
        reads = np.flatnonzero(is_read & (steps["worker"] == self.steps["worker"][self.store]))
        return sorted(
            dict(zip(steps["holder"][reads].tolist(), reads.tolist(), strict=True)).values()
        )[::-1]

    def _is_running_sum(self, read: int) -> bool:
        """Whether it reads what has been summed so far, in the result or in a variable."""
        holder, write = self.steps["holder"][read], int(self.history.previous[read])
        return (holder < 0 or holder == self.inputs) and write >= 0 and self._is_sum(write)

    def _place_of(self, steps: np.ndarray, read: int, is_now: bool) -> int | None:
        """Of these steps, a write to the array of `read`, which that read could see. -1 for an
        input, which has all its elements. With `is_now`, the write must still stand."""
        holder, steps_of = self.steps["holder"][read], self.steps[steps]
        if 0 <= holder < self.inputs:
            return -1
        sharers = "worker" if holder < 0 else "group"
        is_there = (steps_of["holder"] == holder) & (steps_of["kind"] == WRITE)
        if holder < 0 or self.trace.arrays[holder].space == "local":
            is_there &= steps_of[sharers] == self.steps[sharers][read]
        for write in steps[is_there & (steps < read if is_now else True)][
            :: -1 if is_now else 1
        ].tolist():
            if not is_now or self._stands(write, read):
                return int(write)
        return None

    def _stands(self, write: int, until: int) -> bool:
        later = slice(write + 1, until)
        return write not in self.history.previous[later][self.steps["kind"][later] == WRITE]

    def _reached(self, cells: Sequence[Cell]) -> set[int]:
        """The steps that are computed from any of these elements."""
        reads = np.concatenate([self._at(cell, READ) for cell in cells[:64]])
        return set(self.history.users.reach(reads.tolist()).tolist())

    def _copies(self, cell: Cell) -> np.ndarray:
        found = self._at(cell, READ).tolist()
        for step in found:
            found += [x for x in self.history.users[step] if not self._computes(x)]
        return np.array(sorted(found), int)

    def _origins(self, step: int, cells: list[Cell]) -> list[Cell]:
        """Those of `cells` that the step was computed from."""
        return [x for x in map(self._cell, self.history.sources.reach([step])) if x in cells]

    # The terms of a product

    def _partner(self, user: int, cell: Cell) -> Cell | None:
        """What belongs in the place of `cell`, judged by the other factor that `user` has."""
        origins = (self._origin.get(x) for x in self.history.sources[user])
        others = [self._cell(x) for x in origins if x and self._cell(x).array != cell.array]
        found = self.terms.partner(self._in_rows(others[0])) if len(others) == 1 else None
        return found and self._in_memory(found)

    def _sum_of_terms(self, step: int) -> float | None:
        """None unless it holds whole terms."""
        origins = [self._cell(x) for x in self.history.sources.reach([step])]
        return self.terms.total([self._in_rows(x) for x in origins if 0 <= x.array < self.inputs])

    def _is_wrong_sum(self, step: int) -> bool:
        right, value = self._sum_of_terms(step), self.steps["value"][step]
        return right is not None and not abs(value - right) <= self.terms.allowed

    # Single steps

    def _computes(self, step: int) -> bool:
        sources, values = self.history.sources[step], self.steps["value"]
        return len(sources) > 1 or any(values[x] != values[step] for x in sources)

    def _is_sum(self, step: int) -> bool:
        """Whether it is computed, or is stored in the result. Otherwise it may be a mere copy."""
        return self._computes(step) or step == self.store or self.store in self.history.users[step]

    def _is_one_line(self) -> bool:
        return len({self.steps["line"][user] for *_, user in self.uses}) == 1

    def _at(self, cell: Cell, kind: int) -> np.ndarray:
        steps = self.steps
        is_there = (steps["holder"] == cell.array) & (steps["index"] == cell.element)
        return np.flatnonzero(is_there & (steps["kind"] == kind))

    def _cell(self, step: int) -> Cell:
        return Cell(int(self.steps["holder"][step]), int(self.steps["index"][step]))

    def _cells(self, step: int) -> list[Cell]:
        return [x for x in [self._cell(step)] if x.array >= 0]

    def _name(self, cell: Cell) -> str:
        return self.trace.element(cell)

    def _what(self, step: int) -> str:
        """Empty for a value with no name."""
        name = self.history.name(step)
        return self._name(self._cell(step)) if self._cells(step) else name and f"`{name}`"

    def _in_memory(self, cell: Cell) -> Cell:
        """`terms` numbers elements row by row, and a trace as they lie in memory."""
        memory = self.trace.arrays[cell.array]
        position = np.unravel_index(cell.element, memory.shape or 1)
        return Cell(
            cell.array, int(np.ravel_multi_index(position, memory.shape or 1, order=memory.order))
        )

    def _in_rows(self, cell: Cell) -> Cell:
        memory = self.trace.arrays[cell.array]
        position = np.unravel_index(cell.element, memory.shape or 1, memory.order)
        return Cell(cell.array, int(np.ravel_multi_index(position, memory.shape or 1)))
