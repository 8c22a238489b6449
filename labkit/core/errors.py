"""The errors that labkit adds to Python's."""


class Unsupported(ValueError):
    """This rung or device cannot do that. The message says what can."""


class DoesNotFit(Unsupported):
    """A tile or work-group size is beyond a limit. Smaller sizes may work."""


class Overrun(Unsupported):
    """At this size, a learner's kernel would leave its arrays, fail an assert, or have only a part
    of a group reach a barrier."""

    def __init__(
        self, message: str, line: int | None = None, problem: str = "exception", cause: str = ""
    ) -> None:
        """`problem` and `cause` are as a check's report would give them."""
        super().__init__(message)
        self.line, self.problem, self.cause = line, problem, cause or message


class Interrupted(Exception):
    """Compiled code gave up, because a product was stopped. It never reaches a caller."""


class CompileError(ValueError):
    """A source did not build. `line` is the first one at fault, and `cause` what is wrong there."""

    def __init__(self, message: str, line: int | None = None, cause: str = "") -> None:
        super().__init__(message)
        self.line, self.cause = line, cause or message


class SeveralKernels(CompileError):
    """More than one function of a source could be the kernel, and none was chosen."""


class Untraceable(Unsupported):
    """OpenCL that a driver builds, but labkit's compiler does not."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line

    def __str__(self) -> str:
        where = f"line {self.line}" if self.line else "it"
        return f"the tracer cannot follow {where}: {self.args[0]}"
