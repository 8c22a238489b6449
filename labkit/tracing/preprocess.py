"""From OpenCL C to plain C that a C parser reads, with every token on the line it came from."""

import io
from typing import Any

import pcpp

from labkit.errors import Untraceable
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


class _Preprocessor(pcpp.Preprocessor):
    def on_error(self, file: str, line: int, message: str) -> None:
        raise Untraceable(f"this directive ({message})", line)

    def on_directive_handle(self, directive: Any, tokens: Any, *rest: Any) -> Any:
        if directive.value == "include":
            raise Untraceable("#include. Paste the text in", directive.lineno)
        if directive.value == "pragma":
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        return super().on_directive_handle(directive, tokens, *rest)

    def on_directive_unknown(self, directive: Any, *rest: Any) -> Any:
        if directive.value == "error":
            raise Untraceable("#error", directive.lineno)
        return True


def preprocess(source: Source, doubles: bool) -> str:
    preprocessor = _Preprocessor()
    macros = [f"{name} {value}" for name, value in source.macros]
    for macro in (*_HINTS, *_VERSIONS, *["cl_khr_fp64 1"] * doubles, *macros):
        preprocessor.define(macro)
    preprocessor.parse(source.text + "\n")
    text, line = io.StringIO(), 1
    while token := preprocessor.token():
        if token.value.isspace() or token.type.startswith("CPP_COMMENT"):
            text.write(" ")
            continue
        if token.lineno > line:
            text.write("\n" * (token.lineno - line))
            line = token.lineno
        text.write(_KEYWORDS.get(token.value, token.value))
    return text.getvalue()
