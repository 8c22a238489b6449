"""From OpenCL C to plain C that a C parser reads, with every token on the line it came from."""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import Protocol

import pcpp

from labkit.core.errors import Untraceable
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


class _Token(Protocol):
    value: str
    type: str
    lineno: int


class _Preprocessor(pcpp.Preprocessor):
    def on_error(self, file: str, line: int, message: str) -> None:
        raise Untraceable(f"this directive ({message})", line)

    def on_directive_handle(self, directive: _Token, tokens: object, *rest: object) -> bool | None:
        if directive.value == "include":
            raise Untraceable("#include. Paste the text in", directive.lineno)
        if directive.value == "pragma":
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        return super().on_directive_handle(directive, tokens, *rest)

    def on_directive_unknown(self, directive: _Token, *rest: object) -> bool:
        if directive.value == "error":
            raise Untraceable("#error", directive.lineno)
        return True

    def tokens(self, text: str) -> Iterator[_Token]:
        self.parse(text + "\n")
        while token := self.token():
            if token.value.isspace() or token.type.startswith("CPP_COMMENT"):
                token.value = " "
            yield token


@lru_cache(maxsize=64)
def preprocess(source: Source, doubles: bool) -> str:
    preprocessor = _Preprocessor()
    for macro in (*_HINTS, *_VERSIONS, *["cl_khr_fp64 1"] * doubles):
        preprocessor.define(macro)
    text, line = io.StringIO(), 1
    for token in preprocessor.tokens("".join(source.definitions())):  # all on the first line
        text.write(_KEYWORDS.get(token.value, token.value))
    for token in preprocessor.tokens(source.body()):
        if token.lineno > line and token.value != " ":
            text.write("\n" * (token.lineno - line))
            line = token.lineno
        text.write(_KEYWORDS.get(token.value, token.value))
    return text.getvalue()
