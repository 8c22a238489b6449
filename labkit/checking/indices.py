"""Whether a wrong access is the fault of its own line, or of a variable or a test before it.

A variable is at fault if no right access uses it, and either several arrays are wrongly accessed
with it, or it only has too many or too few values.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from labkit.checking.blame import Slip
from labkit.tracing.history import TEST, WRITE
from labkit.tracing.record import Trace

#: A variable, and the source and line that set it.
Definition = tuple[str, int, int]


class Indices:
    """`slips` are of this trace's history. `gaps` are the operands that the kernel uses in part."""

    def __init__(self, trace: Trace, slips: Sequence[Slip], gaps: Collection[int]) -> None:
        assert trace.history
        self.trace, self.history, self.steps = trace, trace.history, trace.history.steps
        self.slip, self.array = slips[0], int(self.steps["holder"][slips[0].step])
        accesses = [x.step for x in slips if x.access]
        outside = self.steps["holder"][self.steps["outside"]].tolist()
        self.wrong = {*gaps, *outside, *self.steps["holder"][accesses].tolist()}  # the arrays
        self.is_outside = bool(self.steps["outside"][self.slip.step])
        self.is_below = self.steps["index"][self.slip.step] < 0
        is_extra = self.slip.access == "extra" and self.array not in gaps and not self.is_below
        #: It makes too many accesses and misses none, or too few and none that is wrong.
        self.is_range = is_extra or self.slip.access == "gap"

    def cause(self) -> Slip | None:
        """Of the first slip. None if that is its own cause."""
        used, values = self._variables_of([self.slip.step]), self.steps["value"]
        if not self.slip.access:
            return None
        if self.is_outside and (below := [x for x in used.values() if values[x] < 0]):
            name = self.history.name(min(below))
            return Slip(
                min(below), f"The index comes from `{name}`, which this line makes negative."
            )
        suspects = {x: step for x, step in used.items() if self._users(x) <= self.wrong}
        numbers = {x: step for x, step in suspects.items() if not np.isnan(values[step])}
        if not self.is_below and (chosen := self._likeliest(numbers)) is not None:
            return self._at_variable(chosen)
        if (guard := self._own_guard()) is not None:
            return self._at_test(guard)
        pointers = sorted((x for x in suspects.values() if np.isnan(values[x])), reverse=True)
        for pointer in filter(self._leads_nowhere, pointers):
            return Slip(pointer, "It gets there through the pointer or slice that this line makes.")
        return None

    def _likeliest(self, suspects: dict[Definition, int]) -> int | None:
        """One that leads to what is wrong, or that several arrays share. Best if it does both."""
        moving = self._moving() if suspects else set()
        ranks = []
        for definition, step in suspects.items():
            leads, is_shared = definition[0] in moving, len(self._users(definition)) > 1
            is_elsewhere = self._place(step) != self._place(self.slip.step)
            if is_shared or (leads and self.is_range):
                ranks.append(
                    (
                        leads and is_shared,
                        leads and is_elsewhere and self.is_outside,
                        is_shared,
                        step,
                    )
                )
        return max(ranks)[-1] if ranks else None

    def _at_variable(self, step: int) -> Slip | None:
        name, is_gap = self.history.name(step), self.slip.access == "gap"
        if not self.is_range:
            return Slip(
                step, f"Several arrays are wrongly accessed with `{name}`, which this line sets."
            )
        if not self._is_loop(step):
            tests = [x for x in self._tests() if not self._is_loop(x)]
            own = [
                x for x in tests if self._definition(step) in self._closure(self.history.sources[x])
            ]
            if not is_gap:
                return self._at_test([*tests, *own][-1]) if tests and self.is_outside else None
            is_alone = len(self._users(self._definition(step))) == 1
            if own and (is_alone or self._needed_value(name) in self._values_at(step)):
                return self._at_test(own[-1])
        elif (bound := self._reached_bound(step)) is not None:
            end = self.history.name(bound)
            return Slip(
                bound, f"The loop over `{name}` runs as far as `{end}`, which this line sets."
            )
        how = (
            "leaves out a value"
            if is_gap
            else "goes too far"
            if self.is_outside
            else "leads there again"
        )
        return Slip(step, f"The index comes from `{name}`, which {how}. This line sets it.")

    def _at_test(self, test: int) -> Slip:
        if self.slip.access == "gap":
            return Slip(test, "The test on this line keeps out an access that is needed.")
        return Slip(test, "The test on this line lets that access through.")

    # Variables

    @cached_property
    def _sites(self) -> dict[int, np.ndarray]:
        """The steps of each instruction that has an index."""
        indexed = np.flatnonzero(np.diff(self.history.indices.starts))
        sites = self.steps["site"][indexed]
        return {int(site): indexed[sites == site] for site in np.unique(sites)}

    @cached_property
    def _by_array(self) -> dict[int, set[Definition]]:
        """What the indices of each array are computed from.

        That an access to an operand is right can be known. Another array is only seen to be in
        bounds, so it counts only beside one of its own kind.
        """
        found, last_operand = dict[int, set[Definition]](), self.trace.ids("C")[0]
        for steps in self._sites.values():
            array = int(self.steps["holder"][steps[0]])
            is_witness = (
                0 <= array <= (last_operand if 0 <= self.array <= last_operand else 1 << 30)
            )
            if array in self.wrong or is_witness:
                some = steps[np.linspace(0, len(steps) - 1, 8, dtype=int)].tolist()
                found.setdefault(array, set()).update(self._variables_of(some))
        return found

    def _users(self, definition: Definition) -> set[int]:
        return {array for array, used in self._by_array.items() if definition in used}

    def _definition(self, step: int) -> Definition:
        return self.history.name(step) or f"<{self.steps['site'][step]}>", *self._place(step)

    def _variables_of(self, accesses: Sequence[int]) -> dict[Definition, int]:
        return self._closure([x for step in accesses for x in self.history.indices[step]])

    def _closure(self, steps: list[int]) -> dict[Definition, int]:
        """The variables and slices that these steps are computed from, each with its last write."""
        found: dict[Definition, int] = {}
        waiting, seen = sorted(set(steps), reverse=True), set[tuple[int, int]]()
        for step in waiting:
            kind, holder, site, value = self.steps[["kind", "holder", "site", "value"]][
                step
            ].tolist()
            is_slice = self.trace.language == "python" and np.isnan(value)
            if holder < 0 and kind == WRITE and (self.history.name(step) or is_slice):
                found.setdefault(self._definition(step), step)
            for source in self.history.sources[step] if holder < 0 else ():
                if (link := (site, int(self.steps["site"][source]))) not in seen:
                    seen.add(link)  # once is enough for a counter's k = k + 1
                    waiting.append(source)
        return found

    def _values(self, access: int) -> dict[str, float]:
        found = self._variables_of([access]).items()
        return {name: self.steps["value"][step] for (name, *_), step in reversed(found)}

    def _values_at(self, step: int) -> np.ndarray:
        """All that its line gives its variable."""
        fields = ["kind", "holder", "source", "line"]
        return self.steps["value"][self.steps[fields] == self.steps[fields][step]]

    # Which variable leads to what is wrong

    @cached_property
    def _approach(self) -> tuple[int, int] | None:
        """Two steps of the slip's instruction, one after the other on the way to what is wrong."""
        slip, index = self.slip, self.steps["index"]
        steps = self._sites.get(int(self.steps["site"][slip.step]), np.empty(0, int))
        inside = steps[
            ~self.steps["outside"][steps] & (steps != slip.step if slip.access != "gap" else True)
        ]
        nearest = inside[np.argsort(abs(inside - slip.step))].tolist()
        if slip.access != "gap":
            own = self._values(slip.step)
            distances = {x: _differing(own, self._values(x)) for x in nearest[:48]}
            return (
                (min(distances, key=lambda x: len(distances[x]) or 99), slip.step)
                if nearest
                else None
            )
        by_index = {int(index[x]): x for x in nearest[::-1]}
        shape = self.trace.arrays[self.array].shape if self.array >= 0 else (1 << 30,)
        for stride in sorted({1, *shape[:1], *np.cumprod(shape[::-1])[:-1].tolist()}):
            for step in (stride, -stride):
                near, far = slip.wanted + step, slip.wanted + 2 * step
                is_in_line = stride > 1 or slip.wanted // shape[-1] == far // shape[-1]
                if near in by_index and far in by_index and is_in_line:
                    return by_index[far], by_index[near]
        return None

    def _moving(self) -> set[str]:
        return _differing(*map(self._values, self._approach)) if self._approach else set()

    def _needed_value(self, name: str) -> float:
        """That of this variable in the access which is missing."""
        values = [self._values(x).get(name, np.nan) for x in self._approach or ()]
        return 2 * values[1] - values[0] if values else np.nan

    def _reached_bound(self, counter: int) -> int | None:
        """The computed variable at which a counter's loop stops, if the slip is at that end."""
        name, steps = self.history.name(counter), self._sites[self.steps["site"][self.slip.step]]
        last = max(self._values(x).get(name, -1) for x in steps[-1:].tolist() + [self.slip.step])
        if self.slip.access == "gap" and self._needed_value(name) != last + 1:
            return None
        own = [x for x in (counter, *self._tests()) if self._place(x) == self._place(counter)]
        for bound in bounds(self.trace, own):
            is_cleared = not self._users(self._definition(bound)) <= self.wrong
            if last + 1 in self._values_at(bound) and not is_cleared:
                return bound
        return None

    def _leads_nowhere(self, pointer: int) -> bool:
        """Whether no access that goes through this value of the pointer is of use."""
        made_from = self.history.variables(self.history.sources[pointer])
        if not made_from or self.history.name(pointer) in filter(
            None, map(self.history.name, made_from)
        ):
            return False  # it has no offset, or it only takes one more step
        copies = self.history.users.reach([pointer])
        keys = np.repeat(np.arange(len(self.steps)), np.diff(self.history.indices.starts))
        through = keys[np.isin(self.history.indices.items, copies)]
        if self.slip.access == "wrong":
            index = self.steps["index"][through]
            return (
                self.slip.wanted >= 0
                and len(set(index)) > 1
                and not self.slip.needed & set(index.tolist())
            )
        return bool(self.steps["outside"][through].all()) and self.trace.language != "python"

    # Tests

    def _tests(self) -> list[int]:
        """The last run of each before the slip, by the same worker."""
        before, worker = self.steps[: self.slip.step], self.steps["worker"][self.slip.step]
        tests = np.flatnonzero((before["kind"] == TEST) & (before["worker"] == worker))
        return sorted(
            dict(zip(before["site"][tests].tolist(), tests.tolist(), strict=True)).values()
        )

    def _own_guard(self) -> int | None:
        """The test of an `if` on the line above the slip's, if only its range is wrong."""
        is_known = self.is_outside and 0 <= self.array <= self.trace.ids("C")[0]
        if not (self.slip.access == "gap" or (self.is_range and is_known)):
            return None
        source, line = self._place(self.slip.step)
        above = (x for x in self._tests()[-1:] if self._place(x) == (source, line - 1))
        return next((x for x in above if not self._is_loop(x)), None)

    def _is_loop(self, step: int) -> bool:
        return _is_loop(self.trace, step)

    def _place(self, step: int) -> tuple[int, int]:
        return int(self.steps["source"][step]), int(self.steps["line"][step])


def bounds(trace: Trace, steps: Sequence[int]) -> list[int]:
    """The computed variables that these steps of a loop's first line use, the last one first."""
    assert (history := trace.history)
    used = map(history.origin, history.variables(x for y in steps for x in history.sources[y]))
    return sorted((x for x in used if history.sources[x] and not _is_loop(trace, x)), reverse=True)


def _is_loop(trace: Trace, step: int) -> bool:
    assert trace.history
    source, line = trace.history.steps[["source", "line"]][step].tolist()
    return bool(re.match(r"(for|while)\b", trace.code(source, line)))


def _differing(first: dict[str, float], second: dict[str, float]) -> set[str]:
    return {x for x in first.keys() & second.keys() if abs(first[x] - second[x]) > 0}
