"""The past of one element of a result: the steps that it was computed from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.tracing.history import READ, WRITE
from labkit.tracing.record import Cell, Trace


class InputUse(NamedTuple):
    """A use of an element of an input: the kernel computes with it, or stores it unchanged."""

    cell: Cell
    copy: int  #: the last step that only copied it
    user: int  #: the step that uses that copy


class Past:
    """The steps of a history that one element of the result, `target`, was computed from.

    A step is one read, write or test. `ancestors` lists these steps in order, and `store` is the
    last write to `target`, or -1. In a trace, the arrays before the result are the inputs.
    """

    def __init__(self, trace: Trace, target: Cell) -> None:
        assert trace.history
        self.trace, self.history, self.steps = trace, trace.history, trace.history.steps
        stores = self.at(target, WRITE)[-1:].tolist()
        self.target, self.store = target, max(stores, default=-1)
        self.ancestors: list[int] = self.history.sources.reach(stores).tolist()
        self.uses: list[InputUse] = []
        self.copied: dict[int, Cell] = {}  #: the input's element that each copying step holds
        for step in self.ancestors:
            sources = [x for x in self.history.sources[step] if x in self.copied]
            if self.is_input(step):
                self.copied[step] = self.cell(step)
            elif sources and not self.computes(step) and step != self.store:
                self.copied[step] = self.copied[sources[0]]
            else:
                self.uses += [InputUse(self.copied[x], x, step) for x in sources]

    # Following one element through the history

    def reads(self, copy: int) -> list[int]:
        """Return the reads that brought an element to `copy`. The read of the input comes last."""
        chain = [copy]
        while not self.is_input(chain[-1]):
            chain.append(self.history.sources[chain[-1]][0])
        return [x for x in chain if self.steps["kind"][x] == READ and self.label(x)]

    def ancestors_from(self, steps: Sequence[int]) -> list[int]:
        """Return the ancestors that are computed from these steps."""
        return np.intersect1d(self.history.users.reach(steps), self.ancestors).tolist()

    def reached(self, cells: Sequence[Cell]) -> np.ndarray:
        """Return all the steps that are computed from any of these elements."""
        reads = np.concatenate([self.at(cell, READ) for cell in cells])
        return self.history.users.reach(reads.tolist())

    def copies(self, cell: Cell) -> np.ndarray:
        """Return all the steps that only copy this element."""
        found = self.at(cell, READ).tolist()
        for step in found:
            found += [x for x in self.history.users[step] if not self.computes(x)]
        return np.array(sorted(found), int)

    def inputs_of(self, step: int) -> list[Cell]:
        return [self.cell(x) for x in self.history.sources.reach([step]) if self.is_input(x)]

    def visible_writes(self, steps: np.ndarray, read: int) -> list[int]:
        """Return those of `steps` that write to the array of `read`, where its worker can see."""
        holder, own = self.steps["holder"][read], self.steps[steps]
        is_there = (own["holder"] == holder) & (own["kind"] == WRITE)
        if holder < 0 or self.trace.arrays[holder].space == "local":
            sharers = "worker" if holder < 0 else "group"
            is_there &= own[sharers] == self.steps[sharers][read]
        return steps[is_there].tolist()

    def is_still_held(self, write: int, at: int) -> bool:
        """Say whether the value that `write` stored is still in its place at the step `at`."""
        later = slice(write + 1, at)
        replaced = self.history.previous[later][self.steps["kind"][later] == WRITE]
        return write < at and write not in replaced

    # Single steps

    def is_input(self, step: int) -> bool:
        return bool(0 <= self.steps["holder"][step] < self.target.array)

    def computes(self, step: int) -> bool:
        """Say whether a step does more than copy a value."""
        sources, values = self.history.sources[step], self.steps["value"]
        return len(sources) > 1 or any(values[x] != values[step] for x in sources)

    def is_sum(self, write: int) -> bool:
        """Say whether a write may be a sum: it computes, is stored, or began as a constant."""
        if self.computes(write) or self.store in (write, *self.history.users[write]):
            return True
        while self.history.previous[write] >= 0:
            write = int(self.history.previous[write])
        return self.steps["holder"][write] < 0 and not self.history.sources[write]

    def at(self, cell: Cell, kind: int) -> np.ndarray:
        is_there = (self.steps["holder"] == cell.array) & (self.steps["index"] == cell.element)
        return np.flatnonzero(is_there & (self.steps["kind"] == kind))

    def cell(self, step: int) -> Cell:
        return Cell(int(self.steps["holder"][step]), int(self.steps["index"][step]))

    def line(self, step: int) -> int:
        return int(self.steps["line"][step])

    def label(self, step: int) -> str:
        """Name the element or the variable that a step accesses. Return "" if it has no name."""
        if self.steps["holder"][step] >= 0:
            return self.trace.element(self.cell(step))
        return f"`{name}`" if (name := self.history.name(step)) else ""
