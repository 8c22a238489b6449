"""The loops of one function in unoptimised IR, whose blocks lie in the order of the source."""

import re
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
        for line in lines:
            if line.operation == "label":
                block = self.blocks[name := line.text[:-1]] = []
            block.append(line)
            for target in re.findall(f"label %({NAME})", line.text):
                if target in self.blocks:
                    self.records[target] = line.loop or self.records.get(target, "")
                    last[target] = name

        #: For each block, the allocas that count the loops round it, from the outermost in.
        self.counters: dict[str, list[str]] = {name: [] for name in self.blocks}
        names = list(self.blocks)
        for first in sorted(last, key=names.index):
            inside = names[names.index(first) : names.index(last[first]) + 1]
            control = [x for x in (first, last[first]) if x.startswith(_CONTROL)]
            stored = self._pointers(inside, "store")
            own = [x for x in self._pointers(control, "load") if x in stored]
            for name in inside:
                self.counters[name] += [x for x in own if x not in self.counters[name]]

    def _pointers(self, blocks: Iterable[str], operation: str) -> list[str]:
        """Those that these blocks load from, or store to."""
        texts = (x.text for name in blocks for x in self.blocks[name] if x.operation == operation)
        return list(dict.fromkeys(re.findall(rf", ptr (%{NAME}),", "\n".join(texts))))
