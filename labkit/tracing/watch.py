"""The variables of a compiled kernel at each access, worked out from the log of their values."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labkit.compiler.debug import Type
from labkit.compiler.running import DECLARE, ENTER, LEAVE, SET
from labkit.compiler.sites import Site, Variable
from labkit.tracing.record import Memory
from labkit.tracing.scope import Scope, Variables, VariableValue


class _Contents:
    """One variable of one thread."""

    def __init__(self, size: int) -> None:
        self.data, self.is_set = bytearray(size), bytearray(size)
        self.value: VariableValue = None
        self.has_changed = False


@dataclass(eq=False)
class Watch:
    log: np.ndarray  #: records of runtime.c
    counts: np.ndarray  #: how many times the scope after each record is wanted
    values: bytes
    variables: list[Variable]
    sites: list[Site]
    regions: list[tuple[int, int]]  #: the tag and the variable of each region
    arrays: list[tuple[int, int, Memory]]  #: each array after its region and its offset there

    def __post_init__(self) -> None:
        self.length = int(self.counts.sum())

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, event: int) -> Scope:
        return self._by_event[event]

    @cached_property
    def _by_event(self) -> list[Scope]:
        found: list[Scope] = []
        stacks: dict[int, list[dict[int, _Contents]]] = {}
        sizes, last_group = [x.type.nbytes for x in self.variables], 0
        columns = ("kind", "site", "group", "thread", "other", "offset", "value", "size")
        rows = zip(
            *(self.log[name].tolist() for name in columns), self.counts.tolist(), strict=True
        )
        for kind, site, group, thread, number, offset, start, size, count in rows:
            if group != last_group:
                stacks, last_group = {}, group
            stack = stacks.get(thread) or stacks.setdefault(thread, [{}])
            if kind == SET:
                contents = stack[-1].get(number) or _Contents(sizes[number])
                contents.data[offset : offset + size] = self.values[start : start + size]
                contents.is_set[offset : offset + size] = b"\1" * size
                stack[-1][number], contents.has_changed = contents, True
            elif kind == DECLARE:
                stack[-1].pop(number, None)
            elif kind == ENTER:
                stack.append({})
            elif kind == LEAVE:
                stack.pop()
            if count:
                found += [self._scope(stack[-1], self.sites[site])] * count
        return found

    def _scope(self, frame: dict[int, _Contents], site: Site) -> Scope:
        """Return the variables that a site sees. Even an unset inner name hides an outer one."""
        found: Variables = {}
        for number in site.visible:
            variable, contents = self.variables[number], frame.get(number)
            if contents and contents.has_changed:
                contents.value = self._value(contents, variable.type, 0)
                contents.has_changed = False
                if variable.type.is_pointer and self._is_array(variable.name, contents.value):
                    contents.value = None
            found.setdefault(variable.name, contents.value if contents else None)
        counters = ((self.variables[x].name, frame[x].value) for x in site.counters if x in frame)
        return Scope({name: x for name, x in found.items() if x is not None}, tuple(counters))

    def _is_array(self, name: str, value: VariableValue) -> bool:
        """Say whether a pointer has the name of one of the trace's arrays, and is at its start."""
        return any(x.label == name and value == f"&{x.element(0)}" for *_, x in self.arrays)

    def _value(self, contents: _Contents, kind: Type, start: int) -> VariableValue:
        """Decode the value of a type at the byte `start`. A part that nothing has set is None."""
        if not (kind.shape or kind.lanes or any(contents.is_set[start : start + kind.nbytes])):
            return None
        if kind.dtype is not None:
            itemsize = kind.dtype.itemsize
            count, end = kind.nbytes // itemsize, start + kind.nbytes
            numbers = np.frombuffer(contents.data, kind.dtype, count, start).tolist()
            if not (kind.shape or kind.lanes):
                return numbers[0]
            flags = contents.is_set[start:end:itemsize]
            items: list = [x if flag else None for x, flag in zip(numbers, flags, strict=True)]
            if kind.lanes:
                step = kind.size // itemsize
                items = [items[at : at + kind.lanes] for at in range(0, count, step)]
        elif kind.shape:
            element = kind._replace(shape=())
            starts = range(start, start + kind.size * math.prod(kind.shape), kind.size or 1)
            items = [self._value(contents, element, at) for at in starts]
        elif kind.is_pointer:
            return self._pointer(int.from_bytes(contents.data[start : start + 8], "little"))
        else:
            members = {x: self._value(contents, y, start + at) for x, at, y in kind.members}
            return members if members and kind.name else None  # a lambda's type has no name
        for length in kind.shape[:0:-1]:
            items = [items[at : at + length] for at in range(0, len(items), length)]
        return items if kind.shape else items[0]

    def _pointer(self, address: int) -> str:
        region = (address >> 40) - (self.regions[0][0] >> 40)
        if not 0 <= region < len(self.regions):
            return "a pointer to no array" if address else "NULL"
        tag, variable = self.regions[region]
        if own := [x[1:] for x in self.arrays if x[0] == region]:
            start, memory = next((x for x in reversed(own) if x[0] <= address - tag), own[0])
            return f"&{memory.element((address - tag - start) // memory.dtype.itemsize)}"
        return f"&{self.variables[variable].name}" if variable >= 0 else "a pointer"
