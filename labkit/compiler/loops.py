"""The loops of one function in unoptimised IR, whose blocks lie in the order of the source."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from labkit.compiler.flatten import NAME
from labkit.compiler.ir import Line

#: clang's names for the blocks that test a loop's counter or advance it.
_CONTROL = ("for.cond", "for.inc", "while.cond", "do.cond")


class Loops:
    def __init__(self, lines: Sequence[Line]) -> None:
        self.blocks: dict[str, list[Line]] = {}
        #: By its first block, which a later one jumps back to: each loop's debug record, if any.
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

        #: For each block, the allocas that count the loops round it, from the outermost in.
        self.counters: dict[str, list[str]] = {name: [] for name in self.blocks}
        #: For each block, the loops round it, from the outermost in. Each goes by its first block.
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
        """The block that ends with its first test, if it has one."""
        if self.last[loop].startswith("do.cond"):
            return self.last[loop]
        own = (name for name in self.blocks if self.around[name][-1:] == [loop])
        return next((name for name in own if self.exit_of(name, loop) is not None), "")

    def exit_of(self, block: str, loop: str) -> bool | None:
        """The outcome of a block's test with which the loop ends. None if it goes on with both."""
        if len(targets := self._targets(block)) != 2:
            return None
        if loop not in self.around[targets[0]]:
            return True
        ends = loop not in self.around[targets[1]] or targets[1].startswith("land.end")  # of &&
        return False if ends else None

    def _leading_to(self, last: str, blocks: Sequence[str]) -> list[str]:
        """Those of `blocks` from which `last` can be reached without a jump to the first."""
        found = [last]
        for name in found:
            found += [x for x in self._before[name] if name != blocks[0] and x not in found]
        return [x for x in blocks if x in found]

    def _targets(self, block: str) -> list[str]:
        return re.findall(f"label %({NAME})", self.blocks[block][-1].text)

    def _pointers(self, blocks: Iterable[str], operation: str) -> list[str]:
        """Those that these blocks load from, or store to."""
        texts = (x.text for name in blocks for x in self.blocks[name] if x.operation == operation)
        return list(dict.fromkeys(re.findall(rf", ptr (%{NAME}),", "\n".join(texts))))
