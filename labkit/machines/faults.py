"""The faults in the log of a checked run, in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.compiler import running as kinds
from labkit.compiler.running import OUTSIDE, WRITE, Run
from labkit.compiler.sites import Site
from labkit.core.integers import round_up
from labkit.core.machine import Array
from labkit.machines.named_arrays import RunArrays
from labkit.opencl.gpu import Launch


class Finding(NamedTuple):
    problem: str  #: the kind of fault, as a check's report names it
    message: str
    site: Site
    record: int  #: position in the log
    cell: tuple[int, int] | None = None  #: a position in `RunArrays.parts`, and an element


def findings(run: Run, launch: Launch, arrays: Sequence[Array | None]) -> list[Finding]:
    """Return the faults of a run, in order. Of the accesses outside arrays, give only the first."""
    kind = run.log["kind"]
    outside = np.flatnonzero(kind & OUTSIDE)[:1]
    others = np.flatnonzero((kind >= kinds.PRIVATE_OUTSIDE) & (kind < OUTSIDE))
    return [_Fault(run, launch, arrays, int(at)).finding() for at in sorted([*outside, *others])]


class _Fault:
    def __init__(self, run: Run, launch: Launch, arrays: Sequence[Array | None], at: int) -> None:
        self.run, self.launch, self.arrays, self.at = run, launch, arrays, at
        self.record, self.words = run.log[at], launch.source.words
        self.site = run.code.sites[self.record["site"]]
        self.cell: tuple[int, int] | None = None

    def finding(self) -> Finding:
        problem, what = self._outside() if self.record["kind"] & OUTSIDE else self._other()
        who = self._who(int(self.record["thread"]))
        said = what if problem == "timeout" else f"{who[0].upper()}{who[1:]} {what}"
        return Finding(problem, said, self.site, self.at, self.cell)

    def _who(self, thread: int) -> str:
        if self.launch.source.language == "c":
            return "it"
        group = self.launch.groups[0]
        grid = tuple(map(round_up, self.launch.grid, group))
        return self.words.who(grid, group, int(self.record["group"]), thread)

    def _outside(self) -> tuple[str, str]:
        record = self.record
        verb, left_row = "writes" if record["kind"] & WRITE else "reads", record["other"] >= 0
        if record["region"] < 0:
            return "out_of_bounds", f"{verb} through a pointer that leads to none of the arrays."
        layout = RunArrays(self.run, self.launch, self.arrays)
        anchor = record["other" if left_row else "offset"]
        number = int(layout.find(np.array(record["region"]), np.array(anchor)))
        part, field = layout.parts[number], layout.parts[number].field
        first = (int(record["offset"]) - field.offset) // field.dtype.itemsize
        last = first + max(int(record["size"]) // field.dtype.itemsize, 1) - 1
        shape, self.cell = " × ".join(map(str, field.shape)), (number, first)
        span = f"element {first}" if first == last else f"elements {first} to {last}"
        what = f"{verb} {span} of {field.name}, which is {shape} and ends at {part.size - 1}."
        if first >= 0 and last < part.size:
            what = f"{verb} {field.name}, which it has freed."
        if left_row:
            index, length = self.run.row
            what = (
                f"{verb} {field.name}, which is {shape}, with index {index} on an axis of {length}."
            )
        if part.is_sized_by_launch:
            what += f" Its size comes from the launch: {field.name}=lk.Local(bytes)."
        return "out_of_bounds", what

    def _other(self) -> tuple[str, str]:
        record, words = self.record, self.words
        first, other = int(record["offset"]), int(record["other"])
        second = int(self.run.values[record["value"] :][:8].view(np.int64)[0])
        match record["kind"]:
            case kinds.PRIVATE_OUTSIDE:
                name = self.run.code.variables[other].name if other >= 0 else "an array"
                return "out_of_bounds", f"uses index {first} of {name}, whose length is {second}."
            case kinds.MISALIGNED:
                return (
                    "misaligned",
                    f"moves {first} bytes at once, from an address that is no multiple of that.",
                )
            case kinds.UNSET:
                return "uninitialized", self._unset(other, bool(first))
            case kinds.BARRIER:
                why = "does not come"
                if other >= 0:
                    why = f"has left at the `return` on line {self.run.code.sites[other].line}"
                return "barrier", (
                    f"waits at this barrier, but {self._who(first)} {why}. Only {second} of the "
                    f"{words.group}'s {math.prod(self.launch.groups[0])} {words.item}s reach it, "
                    "and all must."
                )
            case kinds.WARP_BARRIER:
                return "barrier", (
                    f"waits here for the lanes of the mask {first:#010x}. Each of them, and no "
                    "other, must come with the same mask, unless it has returned."
                )
            case kinds.ENDLESS:
                return "timeout", f"A loop in {self.launch.function} never ends."
            case kinds.TOO_DEEP:
                return "exception", f"makes calls that are more than {first} deep."
            case kinds.NO_MEMORY:
                return "exception", f"asks for {first:,} bytes, which is too much memory."
            case kinds.BAD_FREE:
                return "exception", "frees memory that it did not allocate, or frees it twice."
        is_division = self.site.role == "division"
        return "exception", "divides by zero." if is_division else "fails this assert."

    def _unset(self, number: int, has_set_others: bool) -> str:
        """Describe the use of an unset variable, and move the fault to its declaration."""
        variable, line = self.run.code.variables[number], self.site.line
        self.site, name = Site(*variable.place), variable.name
        if not variable.type.shape:
            return f"uses `{name}` on line {line}, before anything has given it a value."
        what = f"uses an element of `{name}` on line {line} that it has not set."
        if self.launch.source.language == "c" or not (has_set_others and self.record["phase"]):
            return what
        return (
            f"{what} If other {self.words.item}s are meant to set it, declare it "
            f"`{self.words.keyword}`: without that, each has its own."
        )
