"""The verdict on a kernel."""

from dataclasses import dataclass, field

import numpy as np

from labkit.core.kernel import Size
from labkit.tracing.record import Trace

HEADLINES = {
    "compile": "does not compile",
    "exception": "raises an error",
    "out_of_bounds": "goes out of bounds",
    "barrier": "has a barrier that only some work-items reach",
    "modified_input": "changes an input",
    "race": "has a race",
    "timeout": "does not end",
    "uninitialized": "reads memory that nothing wrote",
    "unwritten": "leaves part of C unwritten",
    "wrong_value": "gives a wrong result",
    "budget": "is right, but over its budget",
}


@dataclass(repr=False)
class Report:
    kernel: str
    problem: str | None = None  #: a key of HEADLINES
    message: str = ""
    line: int | None = None  #: 1 is the source's first
    code: str = ""  #: the text of that line
    size: Size | None = None  #: the smallest (m, n, k) that showed the problem
    step: int = 0  #: of `trace`, where it happens
    trace: Trace | None = None
    got: np.ndarray | None = None
    expected: np.ndarray | None = None
    counts: dict[str, float] = field(default_factory=dict)  #: what the budget asked to be counted
    todo: str = ""  #: from a `// TODO:` comment that is still in a failing OpenCL source

    @property
    def ok(self) -> bool:
        return self.problem is None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def unfinished(self) -> bool:
        """Whether this is an exercise's stub, as yet untouched."""
        return self.message.startswith("NotImplementedError")

    def __str__(self) -> str:
        if self.problem is None:
            return f"{self.kernel} passes. {self.message}"
        if self.unfinished:
            return f"{self.kernel} is not written yet. {self.message.partition(': ')[2]}".strip()
        size = " with M, N, K = {}, {}, {}".format(*self.size) if self.size else ""
        where = [f"Line {self.line}: {self.code}".rstrip(": ")] if self.line else []
        head = [f"{self.kernel} {HEADLINES[self.problem]}{size}.", *where]
        todo = (
            [f"{self.kernel} is not written yet. {self.todo}", "As it stands:"] if self.todo else []
        )
        return "\n".join([*todo, *head * (self.problem != "compile"), self.message])

    __repr__ = __str__

    def as_json(self) -> dict[str, object]:
        names = ("kernel", "ok", "problem", "line", "size", "counts")
        return {name: getattr(self, name) for name in names} | {"message": str(self)}
