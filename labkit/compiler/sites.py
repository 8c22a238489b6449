"""An instrumented kernel, and the places and variables that its log refers to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from labkit.compiler.debug import Type
from labkit.compiler.unit import MAIN

# These constants mirror runtime.c.
READ, WRITE, ATOMIC, NUMBER = 0, 1, 64, 128
PRIVATE, GLOBAL, LOCAL = range(3)
#: "checked" code only checks its accesses, and "traced" code also logs them. "history" logs the
#: steps of a history too. "sampled" logs the accesses of a sample, as in sampling.c.
Mode = Literal["checked", "traced", "history", "sampled"]
#: Stands for every lane, each paired with the operand's lane at the same position.
SAME_LANE = -1


def tag_of(region: int) -> int:
    """Return the pointer that a kernel has to the start of a region. runtime.c explains tags."""
    return ((4096 + region) << 40) + (1 << 39)


class Site(NamedTuple):
    """A place in the code that calls the runtime."""

    file: str
    line: int
    column: int = 0
    #: "access", "division", or "parameter" if it sets a parameter of the kernel. A loop is "loop"
    #: if the size may decide its rounds, "fixed" if not, and "do" if it starts with no test.
    role: str = ""
    dtype: np.dtype | None = None  #: the type of the value that is moved, if the IR gives it
    is_pointer: bool = False  #: the value that is moved is a pointer
    visible: tuple[int, ...] = ()  #: the variables in scope, the innermost first
    counters: tuple[int, ...] = ()  #: the variables that count loops, the outermost first
    #: For a history: a lane of the value, a site or scalar that it is computed from, and its lane.
    value_from: tuple[tuple[int, int, int], ...] = ()
    index_from: tuple[int, ...] = ()  #: the sites and scalars that the address is computed from
    scalar: int = 0  #: the negative number of the scalar variable that it writes, or 0


class Variable(NamedTuple):
    name: str
    type: Type
    space: int = PRIVATE
    skew: int = 0  #: how many bytes its tag is past a round number
    alignment: int = 1  #: in bytes, if it is in local memory
    is_dynamic: bool = False  #: the launch gives its size
    place: tuple[str, int] = (MAIN, 1)  #: the file and line of its declaration


class InstructionCounts(NamedTuple):
    """The work of one instruction in a block of code, other than global and local accesses."""

    site: int  #: the site at the start of the block
    file: str
    line: int
    #: "single", "double" or "integer" arithmetic, a "special" function such as exp or a division,
    #: or a "shuffle". Or the number of a private array, whose elements it reads or writes.
    kind: str | int
    instructions: float  #: a multiply-add is one instruction
    operations: int = 0  #: a multiply-add is two operations
    is_store: bool = False  #: it is a store in a loop that is not unrolled, so it can go to L2


@dataclass
class Instrumented:
    text: str = ""
    sites: list[Site] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    globals: list[Variable] = field(default_factory=list)  #: these are the first regions
    scalars: dict[tuple[str, str], int] = field(default_factory=dict)  #: by function and name
    slots: int = 0  #: how many variables have their address taken
    parameters: dict[int, int] = field(default_factory=dict)  #: positions, by scalar variable
    work: list[InstructionCounts] = field(default_factory=list)  #: for a sample
    #: The private arrays with an index that is no constant. They cannot be kept in registers.
    indexed: set[int] = field(default_factory=set)

    def in_index(self, array: int) -> set[int]:
        """Return the parameters that an index into parameter `array` uses. It needs a history."""
        return {x for used in self._in_addresses if array in used for x in used}

    @cached_property
    def _in_addresses(self) -> list[set[int]]:
        """For each access, the parameters that its address is computed from."""
        writers: dict[int, list[Site]] = {}
        for at, site in enumerate(self.sites):
            for operand in {at, site.scalar or at}:
                writers.setdefault(operand, []).append(site)

        def parameters(operands: Sequence[int]) -> set[int]:
            found = list(operands)
            for operand in found:
                own = (y for x in writers.get(operand, ()) for _, y, _ in x.value_from)
                found += set(own).difference(found)
            return {self.parameters[x] for x in found if x in self.parameters}

        return [parameters(site.index_from) for site in self.sites if site.role == "access"]
