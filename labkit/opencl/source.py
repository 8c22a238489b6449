"""The text of an OpenCL kernel: its file, the macros set before it, and its semiring."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labkit.semiring import PLUS_TIMES, Semiring

C_TYPES = {
    "float16": "half", "float32": "float", "float64": "double", "bool": "uchar",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}  # fmt: skip


class Source(NamedTuple):
    name: str
    text: str
    macros: tuple[tuple[str, Any], ...] = ()

    def prelude(self) -> str:
        """What the compiler gets before `text`. Some ignore #line, so messages count it too."""
        doubles = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
        return doubles + "".join(f"#define {name} {value}\n" for name, value in self.macros)


@cache
def read(file: str) -> str:
    return (Path(__file__).parent / "kernels" / f"{file}.cl").read_text(encoding="utf-8")


@cache
def specialise(
    file: str, dtype: np.dtype, semiring: Semiring, macros: tuple[tuple[str, Any], ...]
) -> Source:
    """A built-in kernel for elements of type T, where ZERO is the semiring's identity."""
    text, algebra = read(file), {}
    if semiring is not PLUS_TIMES:
        text = _with_semiring(text)
        extremum = "f{0}({1}, {2})" if dtype.kind == "f" else "{0}((T){1}, (T){2})"
        reduce, combine = semiring.translate(dtype, _number, extremum)
        algebra = {
            "where(test, yes, no)": "((test) ? (yes) : (no))",
            "reduce(x, y)": reduce,
            "combine(x, y)": combine,
        }
    elif dtype.kind == "i":  # the same bits, but C defines overflow only for unsigned types
        dtype = np.dtype(f"u{dtype.itemsize}")
    basics = {"T": C_TYPES[dtype.name], "ZERO": _number(semiring.zero(dtype))}
    return Source(f"{file}.cl", text, (*(basics | algebra).items(), *macros))


def vector_macros(prefix: str, dtype: np.dtype, lanes: int) -> dict[str, str]:
    """A vector type, with its load and store. OpenCL has no vector of one, so that is a scalar."""
    scalar = C_TYPES[dtype.name]
    if lanes == 1:
        load, store = "(*(p))", "(*(p) = (v))"
    else:
        load, store = f"vload{lanes}(0, p)", f"vstore{lanes}(v, 0, p)"
    return {
        prefix: scalar if lanes == 1 else f"{scalar}{lanes}",
        f"LOAD_{prefix}(p)": load,
        f"STORE_{prefix}(v, p)": store,
    }


def parse(text: bytes) -> Any:
    """The root of the C syntax tree."""
    import tree_sitter
    import tree_sitter_c

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_c.language())).parse(text).root_node


def walk(node: Any) -> Iterator[Any]:
    yield node
    for child in node.children:
        yield from walk(child)


def _with_semiring(text: str) -> str:
    """Rewrite each `total… += x * y`, and leave every line where it was."""
    source = text.encode()
    for node in reversed(list(walk(parse(source)))):
        if node.type == "assignment_expression" and node.text.startswith(b"total"):
            total, operator, product = node.children
            if operator.type == "+=":
                x, _, y = product.children
                new = b"%s = reduce(%s, combine(%s, %s))" % (total.text, total.text, x.text, y.text)
                source = source[: node.start_byte] + new + source[node.end_byte :]
    return source.decode()


def _number(value: Any) -> str:
    number = value.item()
    if math.isinf(number):
        return "((T)INFINITY)" if number > 0 else "((T)-INFINITY)"
    if value.dtype.kind == "f":
        return f"((T){number!r}{'' if value.dtype == np.float64 else 'f'})"
    return f"((T)({number + 1} - 1))" if number < 0 else f"((T){number})"  # no literal is LONG_MIN
