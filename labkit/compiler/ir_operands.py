"""Which loads a value in unoptimised IR is computed from, lane by lane."""

import re
from collections.abc import Mapping

from labkit.compiler.flatten import VALUE, split, typed

#: A load, by the name of its result, and one of its lanes.
Lane = tuple[str, int]


def lanes_of(kind: str) -> int:
    return int(found[1]) if (found := re.match(r"<(\d+) x", kind)) else 1


class Operands:
    """Finds the loads behind a value, from each value's instruction and each load's type."""

    def __init__(self, definitions: Mapping[str, str], loads: Mapping[str, str]) -> None:
        self.definitions, self.loads = definitions, loads

    def of(self, value: str, lane: int | None = None, within: tuple[str, ...] = ()) -> set[Lane]:
        """Return the loaded lanes that one lane of a value needs, or that all need if no `lane`."""
        if value in self.loads:
            count = lanes_of(self.loads[value])
            return {(value, x) for x in (range(count) if lane is None else [lane % count])}
        if value in within or value not in self.definitions:
            return set()
        parts = self._parts(self.definitions[value], lane)
        return {x for part, its_lane in parts for x in self.of(part, its_lane, (*within, value))}

    def _parts(self, text: str, lane: int | None) -> list[tuple[str, int | None]]:
        """Return the values and lanes that one lane of an instruction is computed from."""
        operation, _, rest = text.partition(" ")
        if operation in ("extractelement", "insertelement", "shufflevector", "select"):
            operands = [typed(x) for x in split(re.sub("^(contract|fast) ", "", rest))]
            (kind, first), (_, second), (_, last) = operands[0], operands[1], operands[-1]
            if operation == "select":  # the condition is no part of the value
                return [(second, lane), (last, lane)]
            if operation == "extractelement" and last.isdigit():
                return [(first, int(last))]
            if operation == "insertelement" and last.isdigit() and lane is not None:
                return [(second, None) if lane == int(last) else (first, lane)]
            if operation == "shufflevector" and lane is not None:
                mask = [typed(x)[1] for x in split(last[1:])] if last[0] == "<" else ["0"]
                if not (chosen := mask[lane % len(mask)]).isdigit():
                    return []
                side, its_lane = divmod(int(chosen), lanes_of(kind))
                return [(second if side else first, its_lane)]
        widths = set(re.findall(r"<(\d+) x", text))
        is_by_lane = len(widths) == 1 and "reduce" not in text and operation != "extractelement"
        return [(x, lane if is_by_lane else None) for x in VALUE.findall(text)]
