"""The loops of one function in unoptimised IR, whose blocks lie in the order of the source."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from labkit.compiler.flatten import NAME
from labkit.compiler.ir import Line

#: clang's names for the blocks that test a loop's counter or advance it.
_CONTROL = ("for.cond", "for.inc", "while.cond", "do.cond")


class Loops:
    """The blocks and loops of a function. A loop has the name of its first block."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.blocks: dict[str, list[Line]] = {}
        #: Each loop's debug record, or "". A loop starts at a block that a later one jumps back to.
        self.records: dict[str, str] = {}
        last: dict[str, str] = {}
        self._before: defaultdict[str, set[str]] = defaultdict(set)
        for line in lines:
            if line.operation == "label":
                block = self.blocks[name := line.text[:-1]] = []
            block.append(line)
            for target in re.findall(f"label %({NAME})", line.text):
                self._before[target].add(name)
                if target in self.blocks:
                    self.records[target] = line.loop or self.records.get(target, "")
                    last[target] = name

        #: For each block, the allocas that count the loops around it, from the outermost in.
        self.counters: dict[str, list[str]] = {name: [] for name in self.blocks}
        #: For each block, the loops around it, from the outermost in.
        self.around: dict[str, list[str]] = {name: [] for name in self.blocks}
        self.last, names = last, list(self.blocks)
        for first in sorted(last, key=names.index):
            inside = self._leading_to(last[first], names[names.index(first) :])
            control = [x for x in (first, last[first]) if x.startswith(_CONTROL)]
            stored = self._pointers(inside, "store")
            own = [x for x in self._pointers(control, "load") if x in stored]
            for name in inside:
                self.around[name].append(first)
                self.counters[name] += [x for x in own if x not in self.counters[name]]

    def blocks_in(self, loop: str) -> list[str]:
        return [name for name in self.blocks if loop in self.around[name]]

    def lines_in(self, loop: str) -> list[Line]:
        return [line for name in self.blocks_in(loop) for line in self.blocks[name]]

    def test_of(self, loop: str) -> str:
        """Return the block that ends with a loop's first test, or "" if the loop has no test."""
        if self.last[loop].startswith("do.cond"):
            return self.last[loop]
        own = (name for name in self.blocks if self.around[name][-1:] == [loop])
        return next((name for name in own if self.exit_of(name, loop) is not None), "")

    def exit_of(self, block: str, loop: str) -> bool | None:
        """Return the outcome of a block's test that ends the loop, or None if neither ends it."""
        if len(targets := self._targets(block)) != 2:
            return None
        if loop not in self.around[targets[0]]:
            return True
        ends = loop not in self.around[targets[1]] or targets[1].startswith("land.end")
        return False if ends else None  # land.end is where the left side of && jumps if it fails

    def _leading_to(self, last: str, blocks: Sequence[str]) -> list[str]:
        """Return the blocks from which `last` can be reached without a jump to `blocks[0]`."""
        found = [last]
        for name in found:
            found += [x for x in self._before[name] if name != blocks[0] and x not in found]
        return [x for x in blocks if x in found]

    def _targets(self, block: str) -> list[str]:
        return re.findall(f"label %({NAME})", self.blocks[block][-1].text)

    def _pointers(self, blocks: Iterable[str], operation: str) -> list[str]:
        """Return the pointers that these blocks use in `operation`, which is a load or a store."""
        texts = (x.text for name in blocks for x in self.blocks[name] if x.operation == operation)
        return list(dict.fromkeys(re.findall(rf", ptr (%{NAME}),", "\n".join(texts))))
