"""Which values in unoptimised IR an optimising compiler would know, once it has unrolled loops."""

import re
from collections.abc import Callable, Mapping
from functools import cache

from labkit.compiler.debug import DebugInfo
from labkit.compiler.flatten import VALUE, split, typed
from labkit.compiler.ir import Line
from labkit.compiler.loops import Loops

#: Two sources of a value that are not variables: memory, and anything else that only a run knows.
MEMORY, RUN = "memory", "run"
#: How many times NVIDIA's compiler unrolls a loop whose length it does not know.
_USUAL_UNROLLING = 8


class Dependence:
    """The variables that each value of one function depends on.

    A value is *known* if the compiler could make it a constant. A loop is *rolled* if the compiler
    cannot unroll it fully. `base` gives the pointer that another pointer was computed from.
    """

    def __init__(
        self, loops: Loops, definitions: Mapping[str, str], base: Callable[[str], str],
        debug: DebugInfo,
    ) -> None:  # fmt: skip
        self.loops, self.definitions, self.base, self.debug = loops, definitions, base, debug
        self._open: set[str] = set()
        self.sources = cache(self._sources)
        #: For each variable, the sources of all that is stored in it.
        self.stored: dict[str, set[str]] = {}
        for line in (x for lines in loops.blocks.values() for x in lines):
            if target := self.target_of(line):
                self.stored.setdefault(target, set()).update(*map(self.sources, self._used(line)))

        self.from_memory = self._spread({MEMORY})
        self.unknown: set[str] = set()
        while len(self.unknown) < len(found := self._spread(self._carried(self._is_rolled))):
            self.unknown = found
        self._unpredictable = self._spread(self._carried(lambda loop: self._hint(loop) == 1))

    def is_known(self, value: str) -> bool:
        return not self.sources(value) & self.unknown

    def is_counter(self, value: str) -> bool:
        """Say whether a value would be known if loops of unknown length were unrolled too."""
        return not self.sources(value) & self._unpredictable

    def unrolling(self, loop: str) -> int:
        """Return how many rounds of a loop become one stretch of straight code. 0 means all."""
        if hint := self._hint(loop):
            return hint
        if self._has_known_length(loop):
            return 0
        # To unroll it, the compiler must be able to count its rounds without a division.
        latch = self.loops.blocks[self.loops.last[loop]]
        steps = (
            set().union(*map(self.sources, self._used(x))) - {self.target_of(x)}
            for x in latch
            if self.target_of(x) in self.loops.counters[loop]
        )
        return 1 if any(step & self.unknown for step in steps) else _USUAL_UNROLLING

    def target_of(self, line: Line) -> str:
        """Return the variable that an instruction writes, or "" if it writes none."""
        if line.operation == "store":
            pointer = typed(split(line.text)[1])[1]
        elif "@llvm.mem" in line.text:
            pointer = typed(split(line.text.partition("(")[2])[0])[1]
        else:
            return ""
        return base if self._is_variable(base := self.base(pointer)) else ""

    def changed_in(self, loop: str) -> set[str]:
        return set(map(self.target_of, self.loops.lines_in(loop)))

    def _used(self, line: Line) -> list[str]:
        return VALUE.findall(split(line.text)[0]) if line.operation == "store" else [MEMORY]

    def _is_variable(self, pointer: str) -> bool:
        return self.definitions.get(pointer, "").startswith("alloca")

    def _sources(self, value: str) -> frozenset[str]:
        """Return the variables that a value directly depends on, and perhaps MEMORY or RUN."""
        text = self.definitions.get(value, "")
        if not text:
            return frozenset([value] if value == MEMORY else [])  # a constant, a label or a type
        if value in self._open or "@lk_" in text or text.startswith("alloca"):
            return frozenset([RUN])
        if text.startswith("load"):
            base = self.base(typed(split(text)[1])[1])
            if self._is_variable(base):
                return frozenset([base])
            return frozenset([RUN if base == "%all" else MEMORY])  # %all holds the arguments
        self._open.add(value)
        found = frozenset[str]().union(*map(self.sources, VALUE.findall(text)))
        self._open.remove(value)
        return found

    def _spread(self, found: set[str]) -> set[str]:
        """Add every variable that is computed from a member of `found`, and return that set."""
        while new := {x for x, own in self.stored.items() if x not in found and own & found}:
            found |= new
        return found

    def _has_known_length(self, loop: str) -> bool:
        if not (test := self.loops.test_of(loop)):
            return False
        branch = self.loops.blocks[test][-1].text
        return all(map(self.is_known, VALUE.findall(branch)[:1]))

    def _is_rolled(self, loop: str) -> bool:
        return self._hint(loop) == 1 or not self._has_known_length(loop)

    def _hint(self, loop: str) -> int:
        """Return the number in a loop's `#pragma unroll`, or 0 if it has no number."""
        hints = " ".join(map(self.debug.text, self.debug.items(self.loops.records[loop])))
        found = re.search(r'unroll\.count", i32 (\d+)|unroll\.disable', hints)
        return int(found[1] or 1) if found else 0

    def _carried(self, is_rolled: Callable[[str], bool]) -> set[str]:
        """Return MEMORY, RUN, and the variables that a rolled loop carries between its rounds."""
        found = {MEMORY, RUN}
        for loop in filter(is_rolled, self.loops.records):
            set_first, read_first = set[str](), set[str]()
            for line in self.loops.lines_in(loop):
                if line.operation == "load":
                    read_first |= self.sources(line.result) - set_first
                set_first.add(self.target_of(line))
            found |= read_first & set_first
        return found
