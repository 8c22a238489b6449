"""Deciding what causes a wrong access: its own line, or a variable or a test before it.

A variable is a suspect if no right access uses it. It is at fault if several arrays are wrongly
accessed with it, if it only has too many or too few values, or if it is the wrong row or column.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from labkit.checking.blame import Slip
from labkit.checking.variables import Definition, IndexVariables
from labkit.tracing.history import TEST
from labkit.tracing.record import Trace


class Indices(IndexVariables):
    """The search for the variable or the test that makes the access of the first slip wrong.

    `slips` are steps of this trace's history. `gaps` are the operands that are used only in part.
    """

    def __init__(self, trace: Trace, slips: Sequence[Slip], gaps: Collection[int]) -> None:
        super().__init__(trace)
        self.slip, self.step = slips[0], slips[0].step
        access = self.steps[["holder", "index", "outside"]][self.step]
        self.array, self.index, self.is_outside = access.tolist()
        self.is_operand = 0 <= self.array <= trace.ids("C")[0]
        accesses = [x.step for x in slips if x.access]
        outside = self.steps["holder"][self.steps["outside"]].tolist()
        self.wrong_arrays = {*gaps, *outside, *self.steps["holder"][accesses].tolist()}
        #: Every step of the instruction that makes the access.
        self.own = self.sites.get(int(self.steps["site"][self.step]), np.array([self.step]))
        inside = self.steps["index"][self.own[~self.steps["outside"][self.own]]]
        misses_none = not self.is_operand or len(set(inside)) == trace.arrays[self.array].size
        is_extra = self.slip.access == "extra" and self.index >= 0
        #: Only the range of the index is wrong: it makes too many accesses, or too few.
        self.is_range = self.slip.access == "gap" or (
            is_extra and (misses_none or not self.is_outside)
        )

    def cause(self) -> Slip | None:
        """Return the step that causes the first slip, or None if that slip is its own cause."""
        if not self.slip.access:
            return None
        if self.slip.access == "narrow":
            first = int(np.argmax(self.steps["holder"] == self.array))
            name = self.history.name(first)
            return Slip(first, f"`{name}` has too narrow a type, and loses precision.")
        used, values = self.used_by([self.step]), self.steps["value"]
        if self.is_outside and (below := [x for x in used.values() if values[x] < 0]):
            said = f"The index comes from `{self.history.name(min(below))}`"
            return Slip(min(below), f"{said}, which this line makes negative.")
        suspects = list(filter(self._is_suspect, used.values()))
        numbers = [x for x in suspects if not np.isnan(values[x])]
        if self.index >= 0 and (chosen := self._likeliest(numbers)) is not None:
            return self._at_variable(chosen)
        if (guard := self._own_guard()) is not None:
            return self._at_test(guard)
        if (coordinate := self._wrong_coordinate()) is not None:
            name = self.history.name(coordinate)
            return Slip(coordinate, f"That row or column is `{name}`, which this line sets.")
        for pointer in sorted(set(suspects) - set(numbers), reverse=True):
            if self._leads_nowhere(pointer):
                said = "It gets there through the pointer or slice that this line makes."
                return Slip(pointer, said)
        return None

    # Choosing a variable

    @cached_property
    def _by_array(self) -> dict[int, set[Definition]]:
        """The variables in the indices of each array that is known to be right or wrong.

        For a tile, it is known only whether its accesses stay in bounds.
        """
        found, last_operand = dict[int, set[Definition]](), self.trace.ids("C")[0]
        for steps in self.sites.values():
            array = int(self.steps["holder"][steps[0]])
            is_alike = array >= 0 and self.is_outside and not self.is_operand
            if array in self.wrong_arrays or 0 <= array <= last_operand or is_alike:
                some = steps[np.linspace(0, len(steps) - 1, 8, dtype=int)].tolist()
                found.setdefault(array, set()).update(self.used_by(some))
        return found

    def _arrays_using(self, variable: int) -> set[int]:
        return {x for x, used in self._by_array.items() if self.definition(variable) in used}

    def _is_suspect(self, variable: int) -> bool:
        return self._arrays_using(variable) <= self.wrong_arrays

    def _likeliest(self, suspects: list[int]) -> int | None:
        """Choose a suspect that leads to the wrong access, or that arrays share, or best both."""
        ranks = []
        for step in suspects:
            name, is_shared = self.history.name(step), len(self._arrays_using(step)) > 1
            if self.slip.access == "gap" and self._needed(name) < 0:
                continue  # it starts at 0, as it should
            leads = name in self._moving if self._approach else self._starts_late(step)
            is_far = leads and self.is_outside and self.place(step) != self.place(self.step)
            if is_shared or (leads and self.is_range):
                is_late = self._starts_late(step)
                ranks.append((leads and is_shared, is_far, is_shared, leads, is_late, step))
        return max(ranks)[-1] if ranks else None

    def _starts_late(self, step: int) -> bool:
        return self.slip.access == "gap" and self.is_loop(step) and self.values_at(step).min() > 0

    def _wrong_coordinate(self) -> int | None:
        """Return the variable for the wrong row or column, if the index is plainly [row, col]."""
        memory, direct = self.trace.arrays[max(self.array, 0)], self.direct(self.step)
        if not self.is_operand or self.is_outside or len(memory.shape) != 2:
            return None
        some = self.own[np.linspace(0, len(self.own) - 1, 12, dtype=int)].tolist()
        length = memory.shape[1 if memory.order == "C" else 0]
        values = [self.values(x) for x in some]
        series = {x: [y.get(self.history.name(x)) for y in values] for x in direct}
        axes = np.divmod(self.steps["index"][some], length)
        pair = [next((x for x in direct if series[x] == list(axis)), -1) for axis in axes]
        if min(pair) < 0 or pair[0] == pair[1]:
            return None
        if self.slip.access == "wrong" and self.slip.wanted >= 0:
            wanted, taken = divmod(self.slip.wanted, length), divmod(self.index, length)
            pair = [x for x, y, z in zip(pair, wanted, taken, strict=True) if y != z]
        is_one = len({*map(self.place, pair)}) == 1 and not self.is_loop(pair[0])
        firsts = (x[0] for x in self.sites.values())
        others = [x for x in firsts if self.steps["holder"][x] not in self.wrong_arrays]
        rightly_used = {self.definition(x) for step in others for x in self.direct(step)}
        is_alone = all(self._is_suspect(x) and self.definition(x) not in rightly_used for x in pair)
        return pair[0] if is_one and is_alone else None

    def _leads_nowhere(self, pointer: int) -> bool:
        """Say whether this value of a pointer or a slice cannot reach the needed element."""
        made_from = self.history.variables(self.history.sources[pointer])
        name = self.history.name(pointer)
        if not made_from or (name and name in map(self.history.name, made_from)):
            return False  # it has no offset, or it only takes one more step
        links = self.history.indices
        accesses = np.repeat(np.arange(len(self.steps)), np.diff(links.starts))
        through = accesses[np.isin(links.items, self.history.users.reach([pointer]))]
        if self.is_outside and self.trace.language == "python":  # x[j], where x is too short
            values = self.steps["value"][self.direct(self.step)]
            return self.index >= 0 and np.count_nonzero(~np.isnan(values)) == 1
        if self.is_outside or self.slip.wanted < 0 or not self.is_operand:
            return bool(self.steps["outside"][through].all())
        length = self.trace.arrays[self.array].shape[-1]
        axes = np.divmod(self.steps["index"][through], length)
        pairs = zip(axes, divmod(self.slip.wanted, length), strict=True)
        return len(through) > 1 and any(len(set(x)) == 1 and own not in x for x, own in pairs)

    # Saying what is wrong with the chosen variable

    def _at_variable(self, step: int) -> Slip | None:
        name, is_gap = self.history.name(step), self.slip.access == "gap"
        if not self.is_range:
            return Slip(step, f"The index comes from `{name}`, which this line sets.")
        tests = [x for x in self._tests if not self.is_loop(x)]
        own = [x for x in tests if self.definition(step) in self.closure(self.history.sources[x])]
        if self.is_loop(step) and (bound := self._bound(step, own)) is not None:
            what = f"`{self.history.name(bound)}`" if self.history.name(bound) else "a slice"
            return Slip(bound, f"The range of `{name}` comes from {what}, which this line sets.")
        if not self.is_loop(step) and is_gap:
            has_one_array = len(self._arrays_using(step)) == 1
            if own and (has_one_array or self._needed(name) in self.values_at(step)):
                return self._at_test(own[-1])
        elif not self.is_loop(step):
            parts = self.closure([step])
            related = [x for x in tests if x > step or parts.keys() & self.closure([x]).keys()]
            guards = own or related
            # What comes only from a work-item's ids needs a guard, and is not wrong in itself.
            is_an_id = not any(map(self.is_loop, parts.values()))
            if guards or not self.is_outside or is_an_id:
                return self._at_test(guards[-1]) if guards and self.is_outside else None
        excess = "goes too far" if self.is_outside else "leads there again"
        how = "leaves out a value" if is_gap else excess
        return Slip(step, f"The index comes from `{name}`, which {how}. This line sets it.")

    def _at_test(self, test: int) -> Slip:
        if self.slip.access == "gap":
            return Slip(test, "The test on this line keeps out an access that is needed.")
        return Slip(test, "The test on this line lets that access through.")

    def _bound(self, counter: int, tests: list[int]) -> int | None:
        """Return the variable or slice that limits a loop, if the slip is at that limit."""
        name, is_gap = self.history.name(counter), self.slip.access == "gap"
        if not (is_gap or self.is_outside):
            return None
        seen = [self.values(x).get(name, np.nan) for x in (self.own[0], self.step, self.own[-1])]
        head = [x for x in (counter, *self._tests) if self.place(x) == self.place(counter)]
        if is_gap and self._needed(name) == min(seen) - 1:
            first = np.flatnonzero(self.steps["line"] == self.steps["line"][counter])[:3].tolist()
            starts = (x for x in self.operands(first) if self.steps["value"][x] == min(seen))
            return next((x for x in starts if self.place(x) != self.place(counter)), None)
        if is_gap and self._needed(name) != max(seen) + 1:
            return None
        for bound in self.bounds(head + tests):
            is_end = np.isnan(self.steps["value"][bound]) or max(seen) + 1 in self.values_at(bound)
            if is_end and self._is_suspect(bound) and bound not in self.direct(self.step):
                return bound
        return next((x for x in self.bounds(head) if np.isnan(self.steps["value"][x])), None)

    # How the index moves as it nears the wrong access

    @cached_property
    def _approach(self) -> tuple[int, int] | None:
        """Two steps of the slip's instruction that lead towards the wrong or missing access."""
        inside = self.own[~self.steps["outside"][self.own]]
        nearest = inside[np.argsort(abs(inside - self.step))].tolist()
        if self.slip.access != "gap":
            own = self.values(self.step)
            changes = {x: len(_differing(own, self.values(x))) or 99 for x in nearest[:48]}
            return (min(changes, key=changes.__getitem__), self.step) if changes else None
        by_index, wanted = {int(self.steps["index"][x]): x for x in nearest[::-1]}, self.slip.wanted
        lengths = [1 << 30]  # from the fastest axis
        if self.array >= 0:
            memory = self.trace.arrays[self.array]
            lengths = [*memory.shape[:: -1 if memory.order == "C" else 1], 1]
        for stride in np.cumprod([1, *lengths[:-2]]).tolist():
            for step in (stride, -stride):
                near, far = wanted + step, wanted + 2 * step
                is_in_line = stride > 1 or wanted // lengths[0] == far // lengths[0]
                if near in by_index and far in by_index and is_in_line:
                    return by_index[far], by_index[near]
        return None

    @cached_property
    def _moving(self) -> set[str]:
        return _differing(*map(self.values, self._approach)) if self._approach else set()

    def _needed(self, name: str) -> float:
        """Return the value of a variable in the missing access, or NaN if that is not known."""
        values = [self.values(x).get(name, np.nan) for x in self._approach or ()]
        return 2 * values[1] - values[0] if values else np.nan

    @cached_property
    def _tests(self) -> list[int]:
        """The last run of each test that the slip's worker made before the slip."""
        before = self.steps[: self.step]
        is_own = before["worker"] == self.steps["worker"][self.step]
        tests = np.flatnonzero((before["kind"] == TEST) & is_own).tolist()
        return sorted({before["site"][x]: x for x in tests}.values())

    def _own_guard(self) -> int | None:
        """Return the test of an `if` just above the slip's line, if only the range is wrong."""
        source, line = self.place(self.step)
        goes_too_far = self.is_range and self.is_outside and self.is_operand
        if not self._tests or not (self.slip.access == "gap" or goes_too_far):
            return None
        last = self._tests[-1]
        return last if self.place(last) == (source, line - 1) and not self.is_loop(last) else None


def _differing(first: dict[str, float], second: dict[str, float]) -> set[str]:
    return {x for x in first.keys() & second.keys() if abs(first[x] - second[x]) > 0}
