"""What `check` returns: whether a kernel passed, and if not, what is wrong and where."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from labkit.core.kernel import Size
from labkit.opencl.source import OPENCL
from labkit.tracing.record import Cell, Fault, Trace

HEADLINES = {
    "compile": "does not compile",
    "exception": "raises an error",
    "out_of_bounds": "goes out of bounds",
    "misaligned": "moves a vector that is not aligned",
    "barrier": "has a barrier that only some {item}s reach",
    "modified_input": "changes an input",
    "race": "has a race",
    "timeout": "does not end",
    "uninitialized": "reads memory that nothing wrote",
    "unwritten": "leaves part of its result unwritten",
    "wrong_value": "gives a wrong result",
    "memory": "takes too much memory",
    "rule": "is right, but breaks a rule of the exercise",
    "budget": "is right, but not within its budget",
}


@dataclass(repr=False)
class Report:
    kernel: str
    problem: str | None = None  #: a key of HEADLINES
    message: str = ""
    line: int | None = None  #: the line that is blamed. The source starts at line 1
    code: str = ""  #: the text of that line
    size: Size | None = None  #: a small (m, n, k) that shows the problem
    step: int = 0  #: the access in `trace` at which the problem shows
    trace: Trace | None = None
    got: np.ndarray | None = None
    expected: np.ndarray | None = None
    allowed: float = 0  #: how far `got` may be from `expected`
    counts: dict[str, float] = field(default_factory=dict)  #: what the budget asked to be counted
    #: What is left to do in a stub, from its NotImplementedError or its `// TODO:` comment.
    todo: str | None = None
    source: int = 0  #: which of the trace's sources `line` is in
    cells: tuple[Cell, ...] = ()  #: the elements that the message is about
    doubt: str = ""  #: how labkit's own choices may have led to this verdict. It is said first
    checked: str = ""  #: the function, its arguments and its launch

    def showing(self, fault: Fault, trace: Trace | None = None) -> Self:
        """Return a copy of the report that describes `fault`."""
        code = trace.code(fault.source, fault.line) if trace is not None else ""
        return replace(self, **fault._asdict(), code=code, trace=trace)

    def require(self) -> Self:
        """Raise AssertionError unless the kernel passed. Use it in a test or a marking script."""
        if not self.ok:
            raise AssertionError(str(self))
        return self

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def unfinished(self) -> bool:
        """Whether the kernel is still the stub that an exercise starts with."""
        return self.todo is not None

    def __str__(self) -> str:
        if self.problem is None:
            said = " ".join(filter(None, (f"{self.kernel} passes.", self.doubt, self.message)))
            return f"{said}\n{self.checked}".rstrip()
        if self.unfinished:
            return f"{self.kernel} is not written yet. {self.todo}".strip()
        size = " with M, N, K = {}, {}, {}".format(*self.size) if self.size else ""
        where = [f"Line {self.line}: {self.code}".rstrip(": ")] if self.line else []
        words = OPENCL if self.trace is None else self.trace.words
        headline = HEADLINES[self.problem].format(item=words.item)
        head = [f"{self.kernel} {headline}{size}.", self.doubt, *where]
        lines = [*([] if self.problem == "compile" else head), self.message, self.checked]
        return "\n".join(filter(None, lines))

    __repr__ = __str__

    def as_json(self) -> dict[str, object]:
        names = ("kernel", "ok", "problem", "line", "size", "counts")
        return {name: getattr(self, name) for name in names} | {"message": str(self)}


def fault_of(error: BaseException) -> Fault:
    todo = str(error) if isinstance(error, NotImplementedError) else None
    return Fault("exception", f"{type(error).__name__}: {error}", todo=todo)
