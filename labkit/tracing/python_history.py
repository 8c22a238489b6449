"""The history of a Python kernel's values. Its rewritten code and its arrays report each step."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from labkit.tracing.arrays import Recorded, Storage
from labkit.tracing.history import MOST_STEPS, READ, STEP, TEST, UNNAMED, WRITE, History
from labkit.tracing.lines import Instruction
from labkit.tracing.rewriting import is_hidden
from labkit.tracing.scope import Scope

T = TypeVar("T")
#: The steps that made a value: one for each of its elements.
Operand = Sequence[int]
#: More links than this between two operands go through one extra step, so that they stay few.
_MOST_LINKS = 4096


@dataclass
class _Call:
    """One call of a function, and what its present statement has used so far."""

    variables: dict[str, Operand] = field(default_factory=dict)
    values: list[Operand] = field(default_factory=list)
    indices: list[int] = field(
        default_factory=list
    )  #: the steps used in indices since its last access
    slices: list[int] = field(default_factory=list)
    arguments: dict[int, list[Operand]] = field(default_factory=dict)  #: by their position
    has_array: bool = False  #: an argument is an array, so a later whole number is an index
    #: For each array and element that it has read, the steps used in the index.
    reads: dict[tuple[int, int], list[int]] = field(default_factory=dict)


class PythonHistory:
    """Collects the steps of a Python kernel, and makes a `History` of them.

    `where(back)` gives the source, line, instruction, worker and count of accesses, for the
    kernel's innermost call or for its caller. `scope` gives its variables, if they are wanted.
    """

    def __init__(
        self, where: Callable[[int], tuple[int, int, Instruction, int, int]],
        scope: Callable[[], Scope] | None,
    ) -> None:  # fmt: skip
        self.where, self.scope, self.calls, self.names = where, scope, [_Call()], [""]
        self.scopes: dict[int, Scope] = {}  # by step
        self.steps: list[tuple] = []
        self.value_pairs: list[tuple[int, int]] = []
        self.index_pairs: list[tuple[int, int]] = []
        self.sites: dict[tuple, int] = {}
        self.cells: dict[int, int] = {}  # the cell of each step that writes a variable
        self.vectors: dict[int, tuple[Operand, object]] = {}  # by id, for a loop over several
        self.sources: dict[Storage, list[Operand]] = {}  # the operands of each computed array

    def finish(self) -> History | None:
        if len(self.steps) >= MOST_STEPS and not self.scope:
            return None
        values, indices = (
            np.array(x, int).reshape(-1, 2).T for x in (self.value_pairs, self.index_pairs)
        )
        columns = [
            0 if kind == READ and instruction.is_operator else instruction.column
            for _, _, instruction, _, kind in self.sites
        ]
        steps, scopes = np.array(self.steps, STEP), partial(_chosen, self.scopes)
        return History(steps, self.names, values, indices, columns.__getitem__, scopes)

    # What the rewritten code calls

    def enter(self, names: Sequence[str], *values: object) -> None:
        """Start a call of a function. Its parameters get their values on the caller's line."""
        caller, call = self.calls[-1], _Call()
        for position, (name, value) in enumerate(zip(names, values, strict=True)):
            operands = caller.arguments.pop(position, [])
            caller.values = [x for x in caller.values if not any(x is y for y in operands)]
            if len(self.calls) > 1:
                call.variables[name] = self._write_variable(name, value, operands, (), back=1)
        caller.indices = []
        self.calls.append(call)

    def result(self, value: T) -> T:
        if type(value) is not Recorded and type(value) is not tuple:
            self.calls[-1].values = [self._write_variable("", value, self.calls[-1].values, ())]
        return value

    def leave(self) -> None:
        returned = self.calls.pop().values
        self.calls[-1].values += returned

    def begin(self) -> None:
        call = self.calls[-1]
        call.values, call.indices, call.slices, call.arguments, call.reads = [], [], [], {}, {}

    def mark(self) -> int:
        return len(self.calls[-1].values)

    def get(self, name: str, value: T) -> T:
        if isinstance(value, Recorded):
            if value._view_step >= 0:
                self.calls[-1].slices.append(value._view_step)
        elif steps := self._variable(name):
            self.calls[-1].values.append(steps)
        return value

    def item(self, name: str, value: Sequence[T], key: int) -> T:
        """Return value[key], and note its use. If `value` is a vector, only one lane is used."""
        steps = self._variable(name)
        if isinstance(value, np.ndarray) and value.shape == (len(steps),) and type(key) is int:
            self.calls[-1].values.append([steps[key]])
            return value[key]
        return self.get(name, value)[key]

    def index(self, name: str, value: T) -> T:
        self.calls[-1].indices += self._variable(name)[:1]
        return value

    def argument(self, position: int, mark: int, value: T) -> T:
        call = self.calls[-1]
        call.arguments[position] = call.values[mark:]
        call.has_array = type(value) is Recorded or (call.has_array and position > 0)
        if call.has_array and type(value) is int:  # as in load(b, k, j, 4)
            call.indices += [step for operand in call.values[mark:] for step in operand]
            del call.values[mark:]
        return value

    def set(self, name: str, value: object) -> None:
        call = self.calls[-1]
        if not isinstance(value, Recorded):
            old = call.variables.get(name, ())
            is_count = type(value) is int  # such as enumerate's count, which uses no vector
            operands = [x for x in call.values if len(x) == 1 or not is_count or call.reads]
            call.variables[name] = self._write_variable(name, value, operands, old)
        elif (sources := self.sources.get(value._storage)) is not None:
            self.sources[value._storage] = [self._write_variable(name, value, sources, ())]

    def each(self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items of a loop. Each counts as computed from what the `for` line used."""
        call = self.calls[-1]
        used, call.values = self._write_variable("", 0, call.values, ()), []
        self.index_pairs += [(step, source) for step in used for source in call.slices]
        for item in items:
            value = item[-1] if isinstance(item, tuple) and item else item  # as enumerate gives
            known = self.vectors.get(id(value))
            call.values.append(known[0] if known else used)
            yield item
            self.begin()

    def change(self, name: str, value: object) -> None:
        """Note that one item of a list or a vector has a new value."""
        if type(value) is not Recorded:
            self.set(name, value)

    def test(self, mark: int, value: T) -> T:
        call = self.calls[-1]
        self._link(self._add(TEST, UNNAMED, [0], [0], [0.0]), call.values[mark:])
        del call.values[mark:]
        return value

    # What the arrays call

    def access(
        self, storage: Storage, write: bool, indices: list[int], values: list[float],
        outside: bool, view: int,
    ) -> None:  # fmt: skip
        """Add the steps of an access. `view` is the step that made the slice it uses, or -1."""
        assert (array := storage.number) is not None
        call, cells = self.calls[-1], [(array + 1 << 40) + index for index in indices]
        steps = self._add(WRITE if write else READ, array, indices, cells, values, outside)
        used, call.indices = [*call.indices, view] if view >= 0 else call.indices, []
        if write:
            used = used or call.reads.get((array, indices[0]), [])  # the second half of +=
            self._link(steps, self.sources.pop(storage, call.values))
        else:
            call.reads[array, indices[0]] = used
            call.values.append(steps)
        self.index_pairs += [(step, source) for step in steps for source in used]

    def view(self, outer: int) -> int:
        """Add the step that makes a slice, and return it. `outer` made the array that is sliced."""
        call = self.calls[-1]
        steps = self._add(WRITE, UNNAMED, [0], [len(self.steps)], [math.nan])
        self._link(steps, [[x] for x in (*call.indices, outer) if x >= 0])
        call.indices = []
        return steps[0] if steps else -1

    def computed(self, storage: Storage) -> None:
        self.sources[storage] = list(self.calls[-1].values)

    def use(self, storage: Storage) -> None:
        """Note that an array which NumPy computed is passed on whole. That is not an access."""
        call = self.calls[-1]
        call.values += [x for x in self.sources.get(storage, ()) if x not in call.values]

    # Keeping the record

    def _variable(self, name: str) -> Operand:
        return next((x.variables[name] for x in self.calls[::-1] if name in x.variables), ())

    def _write_variable(
        self, name: str, value: object, operands: list[Operand], old: Operand, back: int = 0
    ) -> Operand:
        if type(value) is Recorded:
            value = value._unrecorded() if value._storage in self.sources else None
        is_vector = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size
        is_number = isinstance(value, float | np.integer | np.floating)
        numbers = [math.nan]
        if is_vector or is_number or (isinstance(value, int) and value.bit_length() < 1000):
            numbers = np.ravel(np.asarray(value, float)).tolist()
        name = "" if is_hidden(name) else name
        if name not in self.names:
            self.names.append(name)
        lanes = range(len(numbers))
        cells = [self.cells[old[i]] if i < len(old) else len(self.steps) + i for i in lanes]
        steps = self._add(WRITE, -1 - self.names.index(name), lanes, cells, numbers, back=back)
        self.cells.update(zip(steps, cells, strict=False))
        self._link(steps, operands)
        if self.scope and name and steps:
            self.scopes[steps[0]] = self.scope()
        if is_vector:
            self.vectors[id(value)] = steps, value
        return steps

    def _add(
        self, kind: int, holder: int, indices: Sequence[int], cells: Sequence[int],
        values: Sequence[float], outside: bool = False, back: int = 0,
    ) -> range:  # fmt: skip
        if (first := len(self.steps)) >= MOST_STEPS:
            return range(0)
        source, line, instruction, worker, count = self.where(back)
        site = self.sites.setdefault((source, line, instruction, holder, kind), len(self.sites))
        for lane, (index, cell, value) in enumerate(zip(indices, cells, values, strict=True)):
            event = count - len(indices) + lane if holder >= 0 else max(count - 1, 0)
            self.steps.append(
                (kind, outside, holder, index, cell, value, source, line, site, 0, worker, event)
            )
        return range(first, len(self.steps))

    def _link(self, steps: Operand, operands: list[Operand]) -> None:
        """Link steps to each operand: one to one if the lengths agree, or else all to all."""
        for operand in operands if steps else ():
            if len(operand) == len(steps):
                self.value_pairs += zip(steps, operand, strict=True)
            elif len(operand) * len(steps) <= _MOST_LINKS or len(steps) == 1:
                self.value_pairs += [(step, source) for step in steps for source in operand]
            else:
                whole = self._add(WRITE, UNNAMED, [0], [len(self.steps)], [math.nan])
                self._link(whole, [operand])
                self.value_pairs += [(step, source) for step in steps for source in whole]


def _chosen(scopes: dict[int, Scope], steps: np.ndarray) -> list[Scope]:
    return [scopes[step] for step in steps.tolist()]
