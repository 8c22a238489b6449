"""The C preprocessor's work, with every token kept on the line that it came from."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import pcpp

from labkit.opencl.source import Source

# OpenCL's keywords are swapped for C qualifiers that OpenCL lacks, and so survive parsing.
GLOBAL, LOCAL, CONSTANT, KERNEL = "_Atomic", "_Nonnull", "constexpr", "_Noreturn"
_KEYWORDS = {
    "global": GLOBAL,
    "local": LOCAL,
    "constant": CONSTANT,
    "kernel": KERNEL,
    "private": "",
}
_KEYWORDS |= {f"__{word}": stand_in for word, stand_in in _KEYWORDS.items()}
_KEYWORDS |= {"inline": "", "static": "", "__inline": "", "restrict": "", "__restrict": ""}
_HINTS = ("__attribute__(x)", "_Pragma(x)")
_VERSIONS = ("__OPENCL_VERSION__ 120", "__OPENCL_C_VERSION__ 120", "CL_VERSION_1_2 120")


class Expanded(NamedTuple):
    text: str
    #: The line and text of each #include, #pragma, #error or wrong directive. They are left out.
    skipped: list[tuple[int, str]]


class _Token(Protocol):
    value: str
    type: str
    lineno: int


class _Preprocessor(pcpp.Preprocessor):
    def __init__(self) -> None:
        super().__init__()
        self.skipped: list[tuple[int, str]] = []

    def on_error(self, file: str, line: int, message: str) -> None:
        self.skipped.append((line, f"this directive ({message})"))

    def on_directive_handle(
        self, directive: _Token, tokens: list[_Token], *rest: object
    ) -> bool | None:
        if directive.value in ("include", "pragma"):
            self._skip(directive, tokens)
        return super().on_directive_handle(directive, tokens, *rest)

    def on_directive_unknown(self, directive: _Token, tokens: list[_Token], *rest: object) -> bool:
        if directive.value == "error":
            self._skip(directive, tokens)
        return True

    def _skip(self, directive: _Token, tokens: list[_Token]) -> None:
        rest = "".join(x.value for x in tokens if not x.type.startswith("CPP_COMMENT"))
        self.skipped.append((directive.lineno, f"#{directive.value} {rest}".strip()))
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def tokens(self, text: str) -> Iterator[_Token]:
        self.parse(text + "\n")
        while token := self.token():
            if token.value.isspace() or token.type.startswith("CPP_COMMENT"):
                token.value = " "
            yield token


@lru_cache(maxsize=256)
def preprocess(source: Source, doubles: bool = True) -> Expanded:
    """From OpenCL C to plain C, which a C parser reads."""
    return expand(source, [*_VERSIONS, *["cl_khr_fp64 1"] * doubles], _KEYWORDS)


def expand(source: Source, predefined: Sequence[str], renamed: Mapping[str, str]) -> Expanded:
    preprocessor = _Preprocessor()
    for macro in (*_HINTS, *predefined):
        preprocessor.define(macro)
    text, line = io.StringIO(), 1
    for token in preprocessor.tokens("".join(source.definitions())):  # all on the first line
        text.write(renamed.get(token.value, token.value))
    for token in preprocessor.tokens(source.body()):
        if token.lineno > line and token.value != " ":
            text.write("\n" * (token.lineno - line))
            line = token.lineno
        text.write(renamed.get(token.value, token.value))
    return Expanded(text.getvalue(), preprocessor.skipped)
