"""The errors that labkit adds to Python's."""


class Unsupported(ValueError):
    """A rung or a device cannot do what was asked. The message says which one can."""


class DoesNotFit(Unsupported):
    """A tile or work-group size is beyond a limit. Smaller sizes may work."""


class Overrun(Unsupported):
    """A learner's kernel cannot run safely at this size.

    It would leave its arrays, fail an assert, or reach a barrier with only a part of a group.
    `problem` and `cause` have the meanings that they have in a check's report.
    """

    def __init__(
        self, message: str, line: int | None = None, problem: str = "exception", cause: str = ""
    ) -> None:
        super().__init__(message)
        self.line, self.problem, self.cause = line, problem, cause or message


class Interrupted(Exception):
    """Compiled code ended early, because its product was stopped. No caller ever sees this."""


class CompileError(ValueError):
    """A source did not build. `line` is the first one at fault, and `cause` what is wrong there."""

    def __init__(self, message: str, line: int | None = None, cause: str = "") -> None:
        super().__init__(message)
        self.line, self.cause = line, cause or message


class SeveralKernels(CompileError):
    """More than one function of a source could be the kernel, and none was chosen."""


class Untraceable(Unsupported):
    """A driver can build this OpenCL source, but labkit's compiler cannot."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line

    def __str__(self) -> str:
        where = f"line {self.line}" if self.line else "it"
        return f"the tracer cannot follow {where}: {self.args[0]}"
