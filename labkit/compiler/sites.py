"""An instrumented kernel, and the places and variables that its log refers to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from labkit.compiler.debug import Type
from labkit.compiler.unit import MAIN

# These mirror runtime.c.
READ, WRITE, ATOMIC, NUMBER = 0, 1, 64, 128
PRIVATE, GLOBAL, LOCAL = range(3)
#: Whether the code only checks its accesses, or also logs them, or logs every load and store.
#: Or it logs the accesses of a sample, as in sampling.c.
Mode = Literal["checked", "traced", "history", "sampled"]
#: In place of a lane: each of them, paired with the operand's lane at the same place.
SAME_LANE = -1


def tag_of(region: int) -> int:
    """The pointer that a kernel has to the start of a region."""
    return ((4096 + region) << 40) + (1 << 39)


class Site(NamedTuple):
    """A place in the code that calls the runtime."""

    file: str
    line: int
    column: int = 0
    #: "access", "division", "parameter" if it sets one of the kernel's, or a loop: "loop" if the
    #: size may decide its rounds, "fixed" if not, and "do" with no test before its first round.
    role: str = ""
    dtype: np.dtype | None = None  #: of what is moved, where the instruction says
    is_pointer: bool = False  #: what is moved is one
    visible: tuple[int, ...] = ()  #: the variables in scope, the innermost first
    counters: tuple[int, ...] = ()  #: those of them that count a loop, the outermost first
    #: For a history: each lane, a site or scalar that it is computed from, and the lane there.
    value_from: tuple[tuple[int, int, int], ...] = ()
    index_from: tuple[int, ...] = ()
    scalar: int = 0  #: the one that it writes, as a negative number


class Variable(NamedTuple):
    name: str
    type: Type
    space: int = PRIVATE
    skew: int = 0  #: as in runtime.c
    alignment: int = 1  #: in bytes, if it is in local memory
    is_dynamic: bool = False  #: the launch gives its size
    place: tuple[str, int] = (MAIN, 1)  #: the file and line of its declaration


class InstructionCounts(NamedTuple):
    """What one line of a block of code does, other than its accesses to memory."""

    site: int  #: of the block
    file: str
    line: int
    #: "single", "double" or "integer" arithmetic, a "special" function such as exp or a division,
    #: or a "shuffle". Or the number of a private array, whose elements it reads or writes.
    kind: str | int
    instructions: float  #: a multiply-add is one
    operations: int = 0  #: and two of these
    is_store: bool = False  #: in a loop that is not unrolled, so that each one goes to L2


@dataclass
class Instrumented:
    text: str = ""
    sites: list[Site] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    globals: list[Variable] = field(default_factory=list)  #: each is the region of that number
    scalars: dict[tuple[str, str], int] = field(default_factory=dict)  #: by function and name
    slots: int = 0  #: how many variables have their address taken
    parameters: dict[int, int] = field(default_factory=dict)  #: the position of each, by its scalar
    work: list[InstructionCounts] = field(default_factory=list)  #: for a sample
    #: The private arrays with an index that the compiler cannot know. Registers have no index.
    indexed: set[int] = field(default_factory=set)

    def in_index(self, array: int) -> set[int]:
        """With a history: the parameters that an index into this one is computed from."""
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
