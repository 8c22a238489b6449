"""The text of a kernel in OpenCL C, CUDA or C: its file, its macros and its semiring."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tree_sitter_c
from tree_sitter import Language as Grammar
from tree_sitter import Node, Parser

from labkit.compiler.opencl_library import C_TYPES
from labkit.compiler.unit import Headers, Unit
from labkit.core.kernel import CLanguage
from labkit.core.machine import Shape
from labkit.core.semiring import PLUS_TIMES, Language, Semiring

Macros = tuple[tuple[str, object], ...]
#: Of the binary that the driver has made.
Edit = Callable[[bytes], bytes]

_DOUBLES = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
#: As many lines. Apple's compiler defines this name for GPUs that have no float64.
_NO_DOUBLES = "#undef cl_khr_fp64\n\n\n"
#: A slice of a launch starts at an offset, which OpenCL leaves out of a group's number.
_SLICED = (
    "#undef get_group_id\n"
    "#define get_group_id(d) "
    "(get_group_id(d) + (uint)get_global_offset(d) / (uint)get_local_size(d))\n"
)
_INCLUDE = re.compile(r'^#include "(vectors\.h|shift\.h)"', re.MULTILINE)
#: OpenCL forbids a kernel's parameter of this type, because its width is the device's.
_SIZE_T = "#define size_t ulong\n"


class Words(NamedTuple):
    """What a language calls things."""

    item: str
    group: str
    local: str
    keyword: str  #: for that memory

    def who(self, grid: Shape, group: Shape, group_number: int, worker: int) -> str:
        """Such as: work-item (0, 1) of group (2, 0)."""
        groups = [size // part for size, part in zip(grid, group, strict=True)]
        places = np.unravel_index(worker, group, "F"), np.unravel_index(group_number, groups, "F")
        item, within = (", ".join(map(str, position)) for position in places)
        return f"{self.item} ({item}) of {self.group.removeprefix('work-')} ({within})"


OPENCL = Words("work-item", "work-group", "local", "local")
CUDA = Words("thread", "block", "shared", "__shared__")


class Source(NamedTuple):
    name: str
    text: str
    macros: Macros = ()
    built_in: bool = False  #: so it may run in slices
    language: CLanguage = "opencl"
    headers: Headers = ()
    edit: Edit | None = None

    @property
    def words(self) -> Words:
        return CUDA if self.language == "cuda" else OPENCL

    def definitions(self) -> list[str]:
        """The macros, and the headers in `kernels/`, that `text` relies on."""
        macros = (f"#define {name} {value}\n" for name, value in self.macros)
        return [*macros, *map(read, _INCLUDE.findall(self.text))]

    @property
    def unit(self) -> Unit:
        """As clang gets it. The headers in `kernels/` come before the text."""
        before = "".join(map(read, _INCLUDE.findall(self.text)))
        text = _INCLUDE.sub("", self.text)
        return Unit(self.language, self.name, text, self.macros, self.headers, before)

    def prelude(self, doubles: bool = True) -> str:
        """What a driver gets before the text. Some ignore #line, so messages count it too."""
        extras = _SLICED if self.built_in else _SIZE_T if "size_t" in self.text else ""
        return (_DOUBLES if doubles else _NO_DOUBLES) + extras + "".join(self.definitions())


@cache
def read(name: str) -> str:
    """An included .cl file has code to step through, so it becomes a part of the text."""
    text = (Path(__file__).parent / "kernels" / name).read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "(\w+\.cl)"\n', lambda found: f"\n{read(found[1])}", text)


@cache
def specialise(file: str, dtype: np.dtype, semiring: Semiring, macros: Macros) -> Source:
    """A built-in kernel for elements of type T, where ZERO is the semiring's identity."""
    text, algebra = read(name := f"{file}.cl"), {}
    if semiring is not PLUS_TIMES:
        text = _rewrite_sums(text, name)
        reduce, combine = _in_c(semiring, dtype)
        algebra = {
            "where(test, yes, no)": "((test) ? (yes) : (no))",
            "reduce(x, y)": reduce,
            "combine(x, y)": combine,
        }
    elif dtype.kind == "i":  # the same bits, but C defines overflow only for unsigned types
        dtype = np.dtype(f"u{dtype.itemsize}")
    basics = {"T": C_TYPES[dtype.name], "ZERO": c_number(semiring.zero(dtype))}
    return Source(name, text, (*(basics | algebra).items(), *macros), built_in=True)


def vector_type(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"{scalar}{lanes}"


def c_number(value: np.generic, c_type: str = "T") -> str:
    number = value.item()
    if math.isinf(number):
        text = "INFINITY" if number > 0 else "-INFINITY"
    elif value.dtype.kind == "f":
        text = f"{number!r}{'' if value.dtype == np.float64 else 'f'}"
    else:
        text = f"({number + 1} - 1)" if number < 0 else str(number)  # no literal is LONG_MIN
    return f"(({c_type}){text})"


def parse(text: bytes) -> Node:
    """The root of the syntax tree."""
    return Parser(Grammar(tree_sitter_c.language())).parse(text).root_node


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)


def part(node: Node, name: str) -> Node:
    """A child that this kind of node always has."""
    child = node.child_by_field_name(name)
    assert child, f"a {node.type} has no {name}"
    return child


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def _rewrite_sums(text: str, name: str) -> str:
    """Every += on a variable of type T or T4 is a sum of the product, whatever it is called."""
    source = text.encode()
    nodes = list(walk(parse(source)))
    elements = {
        _variable(declarator)
        for node in nodes
        if node.type == "declaration" and text_of(node.children[0]) in ("T", "T4")
        for declarator in node.children_by_field_name("declarator")
    }
    for node in reversed(nodes):
        if node.type == "assignment_expression":
            total, operator, term = (part(node, name) for name in ("left", "operator", "right"))
            if operator.type == "+=" and _variable(total) in elements:
                added = text_of(term)
                if term.type == "binary_expression" and term.children[1].type == "*":
                    added = "combine({0}, {2})".format(*map(text_of, term.children))
                new = f"{text_of(total)} = reduce({text_of(total)}, {added})"
                source = source[: node.start_byte] + new.encode() + source[node.end_byte :]
    if source.decode() == text:
        raise ValueError(f"{name} has no sum of the form `total += x * y` for a semiring")
    return source.decode()


def _variable(node: Node) -> str:
    """Of `totals[i][j]`, or of `total = ZERO`. A pointer has none."""
    return _variable(node.children[0]) if node.children else text_of(node)


def _in_c(semiring: Semiring, dtype: np.dtype) -> tuple[str, str]:
    def arithmetic(x: str, operator: str, y: str) -> str:
        if dtype.kind == "f":
            return f"(({x}) {operator} ({y}))"
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"  # for which C defines overflow
        return f"((T)(({unsigned})({x}) {operator} ({unsigned})({y})))"

    def extremum(name: str, x: str, y: str) -> str:
        return f"f{name}({x}, {y})" if dtype.kind == "f" else f"{name}((T)({x}), (T)({y}))"

    def number(value: float) -> str:
        return c_number(semiring.constant(value, dtype))

    return semiring.translate(dtype, Language(number, arithmetic, extremum))
