"""The text of a kernel in OpenCL C, CUDA or C: its file, its macros and its semiring."""

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labkit.compiler.opencl_library import C_TYPES
from labkit.compiler.unit import Headers, Unit
from labkit.core.kernel import CLanguage
from labkit.core.machine import Shape
from labkit.core.semiring import PLUS_TIMES, Language, Semiring
from labkit.opencl import syntax

Macros = tuple[tuple[str, object], ...]
#: A change to the binary that the driver has made.
Edit = Callable[[bytes], bytes]

_DOUBLES = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
#: Apple's compiler defines this name for GPUs with no float64. Both texts have three lines.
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
    keyword: str  #: the keyword that declares local memory

    def who(self, grid: Shape, group: Shape, group_number: int, worker: int) -> str:
        """Name a work-item in words, such as "work-item (0, 1) of group (2, 0)"."""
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
    built_in: bool = False  #: only labkit's own sources may run in slices
    language: CLanguage = "opencl"
    headers: Headers = ()
    edit: Edit | None = None

    @property
    def words(self) -> Words:
        return CUDA if self.language == "cuda" else OPENCL

    def definitions(self) -> list[str]:
        """Return the macros, and the headers in `kernels/`, that `text` relies on."""
        macros = (f"#define {name} {value}\n" for name, value in self.macros)
        return [*macros, *map(read, _INCLUDE.findall(self.text))]

    @property
    def unit(self) -> Unit:
        """The source as clang gets it. The headers in `kernels/` come before the text."""
        before = "".join(map(read, _INCLUDE.findall(self.text)))
        text = _INCLUDE.sub("", self.text)
        return Unit(self.language, self.name, text, self.macros, self.headers, before)

    def prelude(self, doubles: bool = True) -> str:
        """Return what a driver gets before the text. Some count its lines in their messages."""
        extras = _SLICED if self.built_in else _SIZE_T if "size_t" in self.text else ""
        return (_DOUBLES if doubles else _NO_DOUBLES) + extras + "".join(self.definitions())


@cache
def read(name: str) -> str:
    """Return a file of `kernels/`, with any .cl file that it includes, so that both are stepped."""
    text = (Path(__file__).parent / "kernels" / name).read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "(\w+\.cl)"\n', lambda found: f"\n{read(found[1])}", text)


@cache
def specialise(file: str, dtype: np.dtype, semiring: Semiring, macros: Macros) -> Source:
    """Return a built-in kernel for elements of type T, where ZERO is the semiring's identity."""
    text, algebra = read(name := f"{file}.cl"), {}
    if semiring is not PLUS_TIMES:
        text = syntax.rewrite_sums(text, name)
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
