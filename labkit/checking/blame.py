"""Finding the first step at which the history of a wrong element goes wrong.

`Terms` says which elements of the inputs have the wrong effect. The history says where.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from labkit.checking.past import InputUse, Past
from labkit.checking.terms import Terms
from labkit.tracing.history import READ, WRITE
from labkit.tracing.record import Cell, Trace

#: This many steps at each end of a long sum are compared with the reference.
_SUMS = 200


class Slip(NamedTuple):
    """A step of a history that is blamed for a fault, and the sentence that says why."""

    step: int
    message: str
    cells: Sequence[Cell] = ()  #: the elements that the message names
    #: "wrong": the step takes the wrong element. "extra": its line takes one too many. "gap": its
    #: line never takes `wanted`. "narrow": it writes to a variable whose type is too narrow.
    access: Literal["", "wrong", "extra", "gap", "narrow"] = ""
    wanted: int = -1  #: the index that the step should have accessed, if that is known


class Inquiry(Past):
    """The search for slips in the past of the wrong element that `terms` describes."""

    def __init__(self, trace: Trace, terms: Terms) -> None:
        self.terms, self.trace, self.name = terms, trace, trace.element
        super().__init__(trace, self._in_memory(Cell(len(terms.case.inputs), terms.index)))
        self.goal, used = self.name(self.target), {x.cell for x in self.uses}
        if (needed := terms.needed()) is None:
            needed = [*({*map(self._in_rows, used)} - {*terms.foreign}), *terms.missing]
        self.needed = {*map(self._in_memory, needed)}
        #: The elements of the inputs that the target needs, but is not computed from.
        self.lost = sorted(self.needed - used)
        if self.lost and terms.counts(self._in_rows(self.lost[0])):
            self.lost = []  # they came by a way that the history does not show

    def slips(self) -> list[Slip]:
        """Return the slips, the likeliest first. There may be one for each input."""
        if self.uses and not self.needed:
            said = f"This line stores a result in {self.goal}, which needs none."
            return [Slip(self.store, said)]
        # A library's result seems to come from all its operands, so an unneeded one proves nothing.
        mistaken = [] if self.trace.unseen else self._mistaken()
        if self.lost:
            dropped = self._replaced() or self._other_sum()
            return dropped or mistaken or self._left_out() or self._constant()
        return mistaken or self._constant() or self._miscomputed()

    def _replaced(self) -> list[Slip]:
        """Find a write that replaces a needed value before anything has used that value."""
        reached = set(self.reached(self.lost[:64]).tolist())
        for last in self.ancestors:
            step, old = last, int(self.history.previous[last])
            while old >= 0 and old not in reached and not self.history.users[old]:
                step, old = old, int(self.history.previous[old])  # it was replaced more than once
            is_dropped = old in reached and not self.history.users[old]
            if is_dropped and self.steps["kind"][last] == WRITE and self.is_sum(last):
                held = next(x for x in self.inputs_of(old)[::-1] if x in self.lost)
                said = f"This line replaces {self.label(step)}, which held what came from "
                return [Slip(step, f"{said}{self.name(held)}.", [held])]
        return []

    def _other_sum(self) -> list[Slip]:
        """Find the step that takes another value, although a variable holds the right sum."""
        reached, worker = self.reached(self.lost[:1]), self.steps["worker"][self.store]
        own = self.steps[reached]
        is_own = (own["kind"] == WRITE) & (own["holder"] < 0) & (own["worker"] == worker)
        is_right = abs(own["value"] - self.terms.expected) <= self.terms.allowed
        way = [self.store]  # the copies of the wrong sum, from the store back
        while self.history.sources[way[-1]] and not self.computes(way[-1]):
            way.append(self.history.sources[way[-1]][0])
        if len(way) > 1 and (found := reached[is_own & is_right].tolist()):
            right, step = found[0], way[-2]
            is_ready = self.computes(right) and self.is_still_held(right, step)
            if is_ready and {*self.inputs_of(right)} == self.needed:
                said = f"The right value of {self.goal} is in {self.label(right)}"
                return [Slip(step, f"{said}, but this line takes another.")]
        return []

    def _mistaken(self) -> list[Slip]:
        """Find each input's first use of an element that is not needed, or not needed again."""
        terms, slips, seen = self.terms, dict[int, Slip](), Counter[Cell]()
        suspects = {x.array for x in (*terms.foreign, *terms.repeated)}
        suspects = set(range(self.target.array)) if self.lost else suspects
        for use in self.uses:
            seen[use.cell] += 1
            is_again = seen[use.cell] > 1 and bool(terms.ring or terms.repeated)
            is_new = use.cell.array in suspects - slips.keys()
            is_unneeded = is_again or use.cell not in self.needed
            if is_new and is_unneeded and (slip := self._slip_of(use)):
                slips[use.cell.array] = slip
        return sorted(slips.values(), key=lambda x: not x.access)

    def _slip_of(self, use: InputUse) -> Slip | None:
        taken, reads = self.name(use.cell), self.reads(use.copy)
        lost = [x for x in self.lost if x.array == use.cell.array]
        if lost:
            wanted = self._partner(use) or lost[0]
            return self._taken_for(use, wanted) if wanted in lost else None
        if self.lost:  # the lost elements are in another input
            said = f"For {self.goal}, this line takes {taken}, and never {self.name(self.lost[0])}."
            return Slip(reads[0], said, [use.cell, self.lost[0]])
        if use.cell in self.needed:
            first = self.reads(next(x.copy for x in self.uses if x.cell == use.cell))
            read = next((x for x in reads[::-1] if x not in first), reads[0])
            said = f"This line takes {taken} for {self.goal} a second time."
            return Slip(read, said, [use.cell], "extra")
        if not self.terms.counts(self._in_rows(use.cell)):
            return None
        said = f"This line takes {taken}, which {self.goal} does not need."
        # If the element comes by way of a tile or a variable, it is there for another result.
        if self.line(reads[-1]) == self.line(use.user) or not self.terms.ring:
            return Slip(reads[-1], said, [use.cell], "extra")
        return Slip(use.user, said, [use.cell])

    def _taken_for(self, use: InputUse, wanted: Cell) -> Slip:
        """Blame the last step that carries the wrong element and could have taken `wanted`."""
        copies, cells = self.copies(wanted), [use.cell, wanted]

        def message(copy: int, place: int) -> str:
            return (
                f"For {self.goal}, this line takes {self.name(use.cell)} from {self.label(copy)}. "
                f"It needs {self.name(wanted)}, which line {self.line(place)} put in "
                f"{self.label(place)}."
            )

        if self.steps["kind"][use.copy] == WRITE and self.label(use.copy):
            own = self.steps[copies]  # a variable that was set beside this one may hold it
            is_beside = (own["line"] == self.line(use.copy)) & (own["holder"] < 0)
            for place in copies[is_beside & (own["worker"] == self.steps["worker"][use.user])]:
                is_other = self.label(place) not in ("", self.label(use.copy))
                if is_other and self.is_still_held(place, use.user):
                    return Slip(use.user, message(use.copy, place), cells)
        *later, first = self.reads(use.copy)
        for read in later:
            for place in self.visible_writes(copies, read):
                if self.is_still_held(place, read):
                    return Slip(read, message(read, place), cells, "wrong")
        said = f"For {self.goal}, this line takes {self.name(use.cell)}, where it needs "
        return Slip(first, f"{said}{self.name(wanted)}.", cells, "wrong", wanted.element)

    def _left_out(self) -> list[Slip]:
        """Find, for each input, the read that never takes that input's first lost element."""
        firsts = sorted({cell.array: cell for cell in self.lost[::-1]}.values())
        if any(x.array not in self.steps["holder"] for x in firsts):
            said = f"This line computes {self.goal} without {self.name(firsts[-1])}."
            # If no input is used at all, the cause is a loop that does not run.
            return [Slip(self.uses[0].user, said)] if self.uses else []
        # When one factor is never read, the other has no effect either, but it gets further.
        unread = [x for x in firsts if not len(self.at(x, READ))]
        return [slip for cell in unread or firsts if (slip := self._dead_end(cell))]

    def _dead_end(self, lost: Cell) -> Slip | None:
        """Find where `lost` stops, by following a neighbour of it that does reach the result."""
        name, reached = self.name(lost), self.reached([lost])
        arrived = (self.reads(x.copy)[-1] for x in self.uses if x.cell.array == lost.array)
        neighbours = sorted(arrived, key=lambda x: abs(self.cell(x).element - lost.element))[:1]
        for read in self._reads_after(neighbours)[::-1]:
            if places := self.visible_writes(reached, read):
                place, line = places[0], self.line(places[0])
                done = f"computes {self.label(place)} from {name}"
                if place in self.copies(lost):
                    done = f"puts {name} in {self.label(place)}"
                said = f"Line {line} {done}. For {self.goal}, this line never reads that."
                return Slip(read, said, [lost], "gap", self.cell(place).element)
        way, workers = self.ancestors_from(neighbours), self.steps["worker"]
        handed = [y for x, y in pairwise(way) if workers[x] != workers[y] and not self.label(y)]
        if handed and len(reached):  # a shuffle hands the neighbour on
            said = f"Another thread has {name}, but this line never hands it on to {self.goal}."
            return Slip(handed[0], said, [lost])
        own = np.flatnonzero(self.steps["holder"] == lost.array)
        distance = abs(self.steps["index"][own] - lost.element)
        is_far = (self.steps["group"][own] != self.steps["group"][self.store]) | (distance == 0)
        if not (nearest := neighbours or own[np.lexsort((distance, is_far))].tolist()):
            return None
        said = f"For {self.goal}, this line reads {self.label(nearest[0])}, but never {name}."
        return Slip(nearest[0], said, [lost], "gap", lost.element)

    def _reads_after(self, firsts: list[int]) -> list[int]:
        """Return the reads of tiles and buffers between these steps and the result.

        With no steps, return the last read of each by the worker that stores the result.
        """
        steps = self.steps[: self.store]
        is_read = (steps["kind"] == READ) & (steps["holder"] > self.target.array)
        if not firsts:
            own = np.flatnonzero(is_read & (steps["worker"] == self.steps["worker"][self.store]))
            return sorted({steps["holder"][x]: int(x) for x in own}.values())
        later = self.ancestors_from(firsts)
        reads = (x for x in later if self.steps["kind"][x] == READ and self.label(x))
        return [x for x in reads if is_read[x] or (x in self.copied and not self.is_input(x))]

    def _constant(self) -> list[Slip]:
        """Find a number that comes from no input, and that starts a sum or fills an array."""
        ring, cells = self.terms.trial.spec.ring, self.steps["cell"]
        for step in self.ancestors if ring or self.terms.is_constant else ():
            value, is_fixed = self.steps["value"][step], not self.history.sources[step]
            kind, cell = self.steps["kind"][step], self.cell(step)
            is_first_value = kind == READ and cell.array > self.target.array
            if not is_fixed or not (kind == WRITE or is_first_value):
                continue
            later = self.history.users.reach([step])[1:3]
            is_start = any(cells[x] == cells[step] and self.is_sum(x) for x in later)
            is_view = math.isnan(value) and not math.isnan(self.terms.got)
            if (is_start or cell.array >= 0) and not is_view:
                if value == (ring.identity if ring else 0):
                    continue
                label = self.label(step)
                said = f"This line gives {label} the value {value:.6g}."
                if is_first_value:
                    said = f"This line reads {label}, which is {value:.6g} from the start."
                said += f" That comes from no input, and it reaches {self.goal}."
                if ring and not math.isnan(value):
                    said += f" The identity of {ring.name} is {ring.identity}."
                return [Slip(step, said, [cell] if cell.array >= 0 else [])]
        return []

    def _miscomputed(self) -> list[Slip]:
        """Find wrong arithmetic. In a product, each partial sum must equal that of its terms."""
        sums = list(filter(self.computes, self.ancestors_from([x.user for x in self.uses])))
        values = self.steps["value"]

        def computes(step: int) -> str:
            value = f"{values[step]:.9g}"
            return f"This line computes {' = '.join(filter(None, (self.label(step), value)))}"

        is_product = self.terms.ring and not self.trace.unseen
        for step in sorted({*sums[:_SUMS], *sums[-_SUMS:]}) if is_product else ():
            right = self.terms.total(list(map(self._in_rows, self.inputs_of(step))))
            if right is not None and not abs(values[step] - right) <= self.terms.allowed:
                said = f"{computes(step)}, where its terms give {right:.9g}."
                return [Slip(step, said, access="narrow" if self._is_rounded(step, right) else "")]
        for step in (x for x in sums[:_SUMS] if len(self.history.sources[x]) == 2):
            value, exact = values[step], values[self.history.sources[step]].sum()
            if abs(value - exact) > self.terms.allowed and value in _narrowed(exact)[1:]:
                said = f"{computes(step)}, where the exact sum is {exact:.12g}."
                return [Slip(step, f"{said} This is a loss of precision.")]
        if not sums:
            return []
        others = " or ".join(map(str, sorted({*map(self.line, sums)} - {self.line(sums[-1])})))
        doubt = f" Its arithmetic is wrong, or that on line {others}." if others else ""
        return [Slip(sums[-1], f"{computes(sums[-1])}.{doubt}")]

    def _is_rounded(self, step: int, right: float) -> bool:
        """Say whether a step gives a variable the right value, rounded to a narrower type."""
        is_declared = self.trace.language != "python" and self.history.name(step)
        return bool(is_declared) and self.steps["value"][step] in _narrowed(right)

    def _partner(self, use: InputUse) -> Cell | None:
        """Return the element that this use should take, judged by its other factor."""
        used = (self.copied.get(x) for x in self.history.sources[use.user])
        others = [x for x in used if x and x.array != use.cell.array]
        found = self.terms.partner(self._in_rows(others[0])) if len(others) == 1 else None
        return self._in_memory(found) if found else None

    def _in_memory(self, cell: Cell) -> Cell:
        """Renumber an element from the row order of `terms` to the memory order of the trace."""
        memory = self.trace.arrays[cell.array]
        return cell if memory.order == "C" else _transposed(cell, memory.shape[-1], memory.shape[0])

    def _in_rows(self, cell: Cell) -> Cell:
        memory = self.trace.arrays[cell.array]
        return cell if memory.order == "C" else _transposed(cell, memory.shape[0], memory.shape[-1])


def _narrowed(value: float) -> list[float]:
    """Return the value as an integer, as a float16 and as a float32."""
    with np.errstate(all="ignore"):
        return [float(narrow(value)) for narrow in (np.trunc, np.float16, np.float32)]


def _transposed(cell: Cell, length: int, new_length: int) -> Cell:
    """Renumber an element for the transpose. The lengths are those of a row before and after."""
    row, col = divmod(cell.element, length)
    return Cell(cell.array, col * new_length + row)
