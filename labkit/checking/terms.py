"""What is wrong with one element of a result, found by changing inputs and running the kernel.

This needs no trace, and no more of a spec than its reference.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np

from labkit.checking.trial import CheckCase, Trial
from labkit.core.spec import SPECS
from labkit.tracing.record import Cell

Change = Literal["slight", "up", "down"]
#: This many faulty elements of each input are enough to tell what kind of mistake it is.
_ENOUGH = 4
#: The most multiply-adds for all the runs, for interpreted and for compiled kernels.
_EFFORT = {False: 10_000_000, True: 1_000_000_000}


def changed(case: CheckCase, cells: list[Cell], change: Change = "slight") -> CheckCase:
    """Return the case with other values in these elements. `expected` stays as it was."""
    inputs = [x.copy() for x in case.inputs]
    for number, x in enumerate(inputs):
        at = np.array([cell.element for cell in cells if cell.array == number], int)
        old, sign = x.flat[at], 1 if change == "up" else -1
        if x.dtype.kind != "f":
            end = np.iinfo(x.dtype).max if change == "up" else np.iinfo(x.dtype).min
            far = max(min(end, 30_000), -30_000)
            x.flat[at] = old // 2 + (old <= 0) if change == "slight" else far
        elif change == "slight":  # by a share of its own, so that two changes do not cancel
            share = 0.25 + at * 0.618034 % 0.5
            x.flat[at] = np.where(old == 0, share, old * (1 + share))
        else:
            x.flat[at] = sign * 300 * np.abs(x[np.isfinite(x)]).max(initial=2)
    return case._replace(inputs=inputs)


@dataclass
class Terms:
    """The elements of the inputs that have the wrong effect on the result at `index`.

    An element "counts" if a change to it changes that result. In a product, a term is the product
    of one element of A and one of B.
    """

    trial: Trial
    case: CheckCase
    index: int
    missing: list[Cell] = field(default_factory=list)  #: they should count, and do not
    foreign: list[Cell] = field(default_factory=list)  #: they count, and should not
    repeated: dict[Cell, int] = field(default_factory=dict)  #: how many times they count
    misused: list[Cell] = field(default_factory=list)  #: they count, in another way
    is_constant: bool = False  #: a number that comes from no input is at fault

    def __post_init__(self) -> None:
        self.runs_left = max(20, min(600, _EFFORT[self.trial.kernel.compiled] // self.case.work))
        self._cached_run = cache(self._run)
        self.allowed = self.case.allowed
        self.ring = self.trial.spec.ring if self._is_plain_product() else None
        self.got, self.expected = self._cached_run(())
        if not _same(self._run(())[0], self.got):
            return  # it gives another answer each time, so no experiment would prove anything
        inputs = range(len(self.case.inputs))
        everything = tuple(cell for number in inputs for cell in self._cells(number))
        self.is_constant = not self.effect(everything)[0] or not self._is_faulty(everything)
        if self.is_constant and not self._may_lack_terms():
            return
        if winner := self._lost_winner():
            self.missing += [cell for cell in winner if self.effect((cell,))[1]] or winner
            return
        for number in inputs:
            for needed in (False, True):
                cells = [x for x in self._cells(number) if (self._term(x) is not None) == needed]
                for cell in itertools.islice(self._search(cells, self._is_faulty), _ENOUGH):
                    self._classify(cell)

    def effect(self, cells: tuple[Cell, ...], change: Change = "slight") -> tuple[float, float]:
        """Return how far a change to these cells moves the kernel's value, and the right one."""
        got, expected = self._cached_run(cells, change)
        return _difference(got, self.got), _difference(expected, self.expected)

    def counts(self, cell: Cell) -> bool:
        """Say whether the kernel's value depends on this element."""
        return any(self.effect((cell,), change)[0] for change in ("up", "down"))

    def needed(self) -> list[Cell] | None:
        """Return the elements that the right value depends on, or None if there are too many."""
        cells = [x for number in range(len(self.case.inputs)) for x in self._cells(number)]
        if self.ring:
            return list(filter(self._term, cells))
        self.runs_left = min(2000, _EFFORT[False] // self.case.work)
        found = list(self._search(cells, self._changes_reference))
        return found if self.runs_left > 0 else None

    def total(self, cells: list[Cell]) -> float | None:
        """Return the sum of the terms that these elements make, or None if one is not whole."""
        factors = {self._term(cell) for cell in cells}
        if None in factors or 2 * len(factors) != len(set(cells)) or not cells:
            return None
        a, b = (
            x.flat[[pair[side].element for pair in factors if pair]]
            for side, x in enumerate(self.case.inputs)
        )
        return float(self.trial.spec.expected([a[None], b[:, None]]).item())

    def partner(self, cell: Cell) -> Cell | None:
        """Return the other factor of the term that `cell` is in."""
        return factors[1 - cell.array] if (factors := self._term(cell)) else None

    def describe(self, names: list[str]) -> str:
        def element(cell: Cell) -> str:
            position = np.unravel_index(cell.element, self.case.inputs[cell.array].shape)
            return f"{names[cell.array]}[{', '.join(map(str, position))}]"

        def term(cell: Cell) -> str:
            if not self.ring or (factors := self._term(cell)) is None:
                return element(cell)
            x, y = map(element, factors)
            return "The term " + re.sub(r"\b([xy])\b", r"{\1}", self.ring.combine).format(x=x, y=y)

        said = []
        if missing := list(dict.fromkeys(map(term, self.missing))):
            others = ", and so are others" if len(missing) > 1 else ""
            said.append(f"{missing[0]} is missing from it{others}.")
        if self.foreign:
            said.append(f"{element(self.foreign[0])} counts in it, and should not.")
        if self.repeated:
            cell, times = next(iter(self.repeated.items()))
            said.append(f"{term(cell)} counts {times} times.")
        if self.misused and not (said or self.is_constant):
            cell = self.misused[0]
            if (right := self.partner(cell)) and (actual := self._multiplier(cell)):
                return f"{element(cell)} is multiplied by {element(actual)}, not {element(right)}."
            return f"{element(cell)} counts in it, but not by the right amount."
        return " ".join(said)

    def _run(self, cells: tuple[Cell, ...], change: Change = "slight") -> tuple[float, float]:
        self.runs_left -= 1
        self.trial.begin(self.case.size)
        case = changed(self.case, list(cells), change)
        expected = float(self.trial.expected(case).flat[self.index])
        try:
            return float(self.trial.run(case).flat[self.index]), expected
        except Exception:  # a learner's kernel may assume that no input is like this
            return math.nan, expected

    def _is_plain_product(self) -> bool:
        """Say whether the spec is A times B. One with a semiring may yet transpose an input."""
        inputs, name, (m, n, k) = self.case.inputs, self.trial.spec.semiring, self.case.size
        if not name or [x.shape for x in inputs] != [(m, k), (k, n)]:
            return False
        plain = replace(SPECS[name], dtype=self.trial.spec.dtype).expected(inputs)
        return np.array_equal(plain, self.case.expected)

    def _cells(self, number: int) -> list[Cell]:
        return [Cell(number, at) for at in range(self.case.inputs[number].size)]

    def _term(self, cell: Cell) -> tuple[Cell, Cell] | None:
        """Return both factors of the term that has `cell`, or None if no term of the sum does."""
        if not self.ring:
            return None
        depth, width = self.case.inputs[1].shape
        row, col = divmod(self.index, width)
        k = cell.element % depth if cell.array == 0 else cell.element // width
        factors = Cell(0, row * depth + k), Cell(1, k * width + col)
        return factors if cell in factors else None

    def _selects(self) -> int:
        """Return 1 if the result is the largest of its terms, -1 if the smallest, or else 0."""
        reduce = self.ring.reduce if self.ring else ""
        return ("max" in reduce or "|" in reduce) - ("min" in reduce)

    def _may_lack_terms(self) -> bool:
        """Say whether terms can be missing. A NaN, or a value that beats them all, hides them."""
        is_hidden = (self.got - self.expected) * self._selects() > 0
        return not is_hidden and not math.isnan(self.got)

    def _lost_winner(self) -> tuple[Cell, Cell] | None:
        """Return the term that a min or a max should have chosen, if the kernel chose another."""
        if not (self._selects() and self._may_lack_terms()):
            return None
        (a, b), (row, col) = self.case.inputs, divmod(self.index, self.case.expected.shape[1])
        terms = [
            self.trial.spec.expected([a[row, k, None, None], b[k, col, None, None]]).item()
            for k in range(len(b))
        ]
        if not any(_close(self.got, term, self.allowed) for term in terms):
            return None
        return self._term(Cell(0, row * len(b) + int(np.argmax(self._selects() * np.array(terms)))))

    def _changes_reference(self, cells: tuple[Cell, ...]) -> bool:
        self.runs_left -= 1
        cases = (changed(self.case, list(cells), change) for change in ("slight", "up", "down"))
        results = map(self.trial.expected, cases)
        return any(not _same(float(x.flat[self.index]), self.expected) for x in results)

    def _is_faulty(self, cells: tuple[Cell, ...]) -> bool:
        return not _close(*self.effect(cells), 4 * self.allowed)

    def _search(
        self, cells: list[Cell], test: Callable[[tuple[Cell, ...]], bool]
    ) -> Iterator[Cell]:
        """Yield the cells that pass `test`, in order. Halving finds them in few runs."""
        if cells and self.runs_left > 0 and test(tuple(cells)):
            if len(cells) == 1:
                yield cells[0]
            else:
                yield from self._search(cells[: len(cells) // 2], test)
                yield from self._search(cells[len(cells) // 2 :], test)

    def _classify(self, cell: Cell) -> None:
        actual, right = self.effect((cell,))
        counts, should = bool(actual), bool(right)
        for change in ("up", "down") if not (counts and should) else ():
            moved = self.effect((cell,), change)  # a min, a max or rounding hides a slight change
            counts, should = counts or bool(moved[0]), should or bool(moved[1])
        should = self._term(cell) is not None if self.ring else should
        times = round(actual / right) if right and math.isfinite(actual / right) else 0
        if counts and not should:
            self.foreign.append(cell)
        elif not counts:
            if self._may_lack_terms():
                self.missing.append(cell)
        elif times > 1 and all(
            math.isclose(x, times * y, rel_tol=1e-3)
            for x, y in ((actual, right), self.effect((cell,), "up"))
        ):
            self.repeated[cell] = times
        else:
            self.misused.append(cell)

    def _multiplier(self, cell: Cell) -> Cell | None:
        """Return the one element that the kernel multiplies `cell` by, in an ordinary product."""
        if self.trial.spec.semiring != "plus_times":
            return None
        before, after = self.case.inputs, changed(self.case, [cell], "up").inputs
        change = float((after[cell.array] - before[cell.array]).sum())
        slope = self.effect((cell,), "up")[0] / change
        found = [
            Cell(number, int(at))
            for number, x in enumerate(self.case.inputs)
            for at in np.flatnonzero(np.isclose(x, slope, rtol=1e-5, atol=0))
        ]
        is_sure = len(found) == 1 and found[0] not in (self._term(cell) or ())
        return found[0] if is_sure and self.effect((found[0],))[0] else None


def _same(x: float, y: float) -> bool:
    return x == y or (math.isnan(x) and math.isnan(y))


def _difference(x: float, y: float) -> float:
    return 0 if _same(x, y) else x - y


def _close(x: float, y: float, allowed: float) -> bool:
    return math.isclose(x, y, rel_tol=1e-5 * bool(allowed), abs_tol=allowed)
