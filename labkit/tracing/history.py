"""The history of every value in a trace: the steps that it was computed from."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from labkit.tracing.analysis import expand
from labkit.tracing.scope import Scope

READ, WRITE, TEST = range(3)
#: A read or a write of one element of an array or a variable, or the test of a branch or a loop.
STEP = np.dtype(
    [
        ("kind", "i1"),
        ("outside", "?"),  # out of bounds
        ("holder", "i4"),  # position in Trace.arrays or, for a variable, -1 - its place in names
        ("index", "i8"),  # the element's position in memory order
        ("cell", "i8"),  # steps on the same memory have the same number
        ("value", "f8"),  # NaN for a pointer or a view
        ("source", "i2"),
        ("line", "i4"),
        ("site", "i4"),  # steps that the same instruction made have the same number
        ("group", "i8"),  # the same for the workers that share local memory
        ("worker", "i8"),
        ("event", "i8"),  # its position in Trace.events or, for a variable, that of the last access
    ]
)
#: The holder of a value that has no name in the source.
UNNAMED = -1
#: A longer history is not kept.
MOST_STEPS = 2_000_000


class Links:
    """For each step, a list of other steps."""

    def __init__(self, pairs: np.ndarray, count: int) -> None:
        self.items = pairs[1][np.argsort(pairs[0], kind="stable")]
        self.starts = np.concatenate([[0], np.cumsum(np.bincount(pairs[0], minlength=count))])

    def __getitem__(self, step: int) -> list[int]:
        return sorted(set(self.items[self.starts[step] : self.starts[step + 1]].tolist()))

    def of_each(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return all the links from these steps: each one's position in `steps`, and its target."""
        of, within = expand(self.starts[steps + 1] - self.starts[steps])
        return of, self.items[self.starts[steps][of] + within]

    def reach(self, steps: Iterable[int]) -> np.ndarray:
        """Return these steps and every step that a chain of links leads to, in order."""
        waiting = list(found := set(steps))
        while waiting:
            new = [x for x in self[waiting.pop()] if x not in found]
            found.update(new)
            waiting += new
        return np.array(sorted(found), int)


class History:
    """The steps of a run in their order, and the links between them.

    `values` and `indices` are pairs of a step and an earlier one, from which its value or its index
    was computed. A read needs no pair for its value, which comes from the last write to its cell.

    `column` gives, for a site, where it is in its line, or 0 if that is not known. With
    `Detail.FLOW`, `scopes` gives the scope after each of some writes to variables.
    """

    def __init__(
        self, steps: np.ndarray, names: Sequence[str], values: np.ndarray, indices: np.ndarray,
        column: Callable[[int], int], scopes: Callable[[np.ndarray], list[Scope]],
    ) -> None:  # fmt: skip
        self.steps, self.names, self.column, self.scopes = steps, names, column, scopes
        #: For each step, the last write to its cell before it, or -1.
        self.previous = _previous_writes(steps)
        reads = np.flatnonzero((steps["kind"] == READ) & (self.previous >= 0))
        values = np.concatenate([values, [reads, self.previous[reads]]], axis=1)
        self.sources, self.users = Links(values, len(steps)), Links(values[::-1], len(steps))
        self.indices = Links(indices, len(steps))

    def name(self, step: int) -> str:
        """Return the name of the variable that a step reads or writes, or "" for an array."""
        holder = self.steps["holder"][step]
        return self.names[-1 - holder] if holder < 0 else ""

    def origin(self, step: int) -> int:
        """Return the step that computed this step's value. The steps between only copied it."""
        values = self.steps["value"]
        while copied := [x for x in self.sources[step] if values[x] == values[step]]:
            if len(self.sources[step]) > 1:
                break
            step = copied[0]
        return step

    def variables(self, steps: Iterable[int]) -> list[int]:
        """Return the nearest writes to named variables that these steps are, or come from."""
        found, waiting = [], list(dict.fromkeys(steps))
        for step in waiting:
            if self.steps["kind"][step] == WRITE and self.name(step):
                found.append(step)
            elif self.steps["holder"][step] < 0:
                waiting += [x for x in self.sources[step] if x not in waiting]
        return found


def _previous_writes(steps: np.ndarray) -> np.ndarray:
    order = np.argsort(steps["cell"], kind="stable")
    cells, is_write = steps["cell"][order], (steps["kind"] == WRITE) & ~steps["outside"]
    latest = np.maximum.accumulate(np.where(is_write[order], np.arange(len(order)), -1))
    before = np.concatenate([[-1], latest])[:-1]
    previous = np.full(len(order), -1)
    previous[order] = np.where((before >= 0) & (cells[before] == cells), order[before], -1)
    return np.where(steps["outside"] | (steps["kind"] == TEST), -1, previous)


def cell_of(array: np.ndarray | int, index: np.ndarray | int) -> np.ndarray:
    """Return the number of the cell that holds an array's element. No variable has that number."""
    return np.asarray((np.asarray(array, np.int64) + 1 << 40) + index)
