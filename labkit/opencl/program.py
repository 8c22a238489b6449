"""A source of kernels, and the arguments that a launch gives them."""

import copy
import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from labkit.compiler import declarations, front
from labkit.compiler.instrument import instrument
from labkit.compiler.opencl_library import DTYPES
from labkit.compiler.signature import Parameter, signature
from labkit.compiler.sites import LOCAL
from labkit.compiler.unit import plain_text, read_headers
from labkit.core.errors import CompileError, Unsupported
from labkit.core.machine import Array, Local, Shape
from labkit.opencl import syntax
from labkit.opencl.source import Source

#: A macro with no parameters. Its value ends before a comment that ends its line or goes past it.
_DEFINE = re.compile(
    r"(?m)(?P<head>^[ \t]*#[ \t]*define[ \t]+(?P<name>\w+))(?![\w(])"
    r"(?P<value>(?:\\\n|/\*[^\n]*?\*/|.)*?)(?=[ \t]*(?://|/\*(?!.*\*/.*\S)|$))"
)


class EntryPoint(NamedTuple):
    """One kernel of a program."""

    source: Source
    function: str
    parameters: tuple[Parameter, ...]
    most_threads: int = 0  #: from __launch_bounds__
    required_group: Shape = ()  #: from reqd_work_group_size
    static_bytes: int = 0  #: the size of CUDA's static shared memory

    def error(self, complaint: str, line: int | None = None) -> CompileError:
        first = self.parameters[0].line if self.parameters else 1
        return self.source.unit.error(line or first, complaint)

    def converted(self, arguments: tuple[object, ...]) -> list[object]:
        """Convert each number to its parameter's type. Raise TypeError for a wrong argument."""
        has_spare = len(arguments) > len(self.parameters) and isinstance(arguments[-1], Local)
        if has_spare and self.source.language == "cuda":  # any launch may ask for shared memory
            arguments = arguments[:-1]
        if len(arguments) != len(self.parameters):
            names = ", ".join(x.name for x in self.parameters)
            raise TypeError(
                f"{self.function}({names}) takes {len(self.parameters)} arguments, and was "
                f"given {len(arguments)}"
            )
        return list(map(self._converted, self.parameters, arguments))

    def _converted(self, parameter: Parameter, value: object) -> object:
        dtype, what = parameter.dtype, f"`{parameter.name}` of {self.function}"
        if parameter.kind == "local":
            suits, wanted = isinstance(value, Local), "lk.Local(bytes)"
        elif parameter.kind == "array":
            suits = not isinstance(value, Real | Local | np.ndarray | list | tuple | str | None)
            wanted = "one of the launch's arrays, or what gpu.empty returns"
            if isinstance(value, Array) and dtype is not None and not self.source.built_in:
                suits = _can_point_to(dtype, value.dtype)
                wanted, value = f"an array of {dtype}", value if suits else f"one of {value.dtype}"
        elif dtype is None:
            said = f"labkit can pass numbers and arrays, but not a {parameter.type_name}"
            raise self.error(said, parameter.line)
        elif isinstance(value, np.generic) and self.source.built_in:
            return value.astype(dtype)  # built-in kernels add signed numbers as unsigned ones
        elif isinstance(value, Real if dtype.kind == "f" else Integral):
            try:
                return dtype.type(value if dtype.kind == "f" else int(value))  # type: ignore[call-overload]
            except OverflowError:
                raise Unsupported(f"{what} is {dtype}, which cannot hold {value}") from None
        else:
            suits, wanted = False, "a number" if dtype.kind == "f" else "a whole number"
        if not suits:
            given = f"the array {value.name}" if isinstance(value, Array) else str(value)[:60]
            raise TypeError(f"{what} takes {wanted}, not {given}")
        return value


class Program:
    """OpenCL C or CUDA C, with any number of kernels, for `gpu.call`.

    `defines` become macros or, in CUDA, the template parameters of the same names. Each replaces
    any `#define` of its name in the source. The source's own headers are read from `folder`.
    """

    def __init__(
        self,
        source: str | Source,
        *,
        name: str = "your program",
        folder: str | Path = ".",
        **defines: object,
    ) -> None:
        if isinstance(source, Source):
            self.source = source
            return
        if not isinstance(source, str):
            raise TypeError(f"source is OpenCL C or CUDA C as text, not {type(source).__name__}")
        text = plain_text(source)
        macros = {key: int(x) if isinstance(x, Integral) else str(x) for key, x in defines.items()}
        is_opencl = not declarations.words(text).isdisjoint(("kernel", "__kernel"))
        is_cuda = "__global__" in declarations.words(text) or (
            not is_opencl and "__global__" in "".join(declarations.directives(text))
        )
        self.source = Source(
            name, _redefined(text, macros), tuple(macros.items()),
            language="cuda" if is_cuda else "opencl", headers=read_headers(text, Path(folder)),
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"<Program: {self.source.name}>"

    def entry(self, function: str | None) -> EntryPoint:
        return _entry(self.source, function)

    def numbers(self) -> dict[str, int]:
        """Return the macros that are whole numbers."""
        given = {name: x for name, x in self.source.macros if isinstance(x, int)}
        return given | _own_numbers(self.source.text) | given

    def with_numbers(self, numbers: Mapping[str, int]) -> Self:
        """Return the same program with other values of those macros, wherever they are defined."""
        present = self.numbers()
        numbers = {name: x for name, x in numbers.items() if x != present[name]}
        other = copy.copy(self)
        other.source = self.source._replace(
            text=_redefined(self.source.text, numbers),
            macros=tuple((dict(self.source.macros) | numbers).items()),
        )
        return other


@lru_cache(maxsize=512)
def _entry(source: Source, function: str | None) -> EntryPoint:
    if source.built_in:
        return _built_in_entry(source, function or "matmul")
    if source.language == "opencl":  # an #error is left to the driver, whose macros may differ
        unit = source.unit._replace(
            text=re.sub(r"(?m)^[ \t]*#[ \t]*error\b", "//", source.unit.text)
        )
        return EntryPoint(source, *signature(front.prepare(unit, function)))
    kernel = front.prepare(source.unit, function)
    shared = (x.type.nbytes for x in instrument(kernel, "traced").globals if x.space == LOCAL)
    return EntryPoint(source, *signature(kernel), static_bytes=sum(shared))


def _built_in_entry(source: Source, function: str) -> EntryPoint:
    """Read a built-in kernel's parameters from its text, so that a product does not need clang."""
    macros, parameters = dict(source.macros), []
    for text in re.findall(rf"\bvoid {function}\((.*?)\)", source.text, re.DOTALL)[0].split(","):
        *_, kind, name = re.findall(r"\w+", text)
        dtype = DTYPES.get(str(macros.get(kind, kind)))
        parameters.append(Parameter(name, "array" if "*" in text else "number", dtype))
    return EntryPoint(source, function, tuple(parameters))


def _redefined(text: str, macros: Mapping[str, object]) -> str:
    """Return the source with these values in its own `#define`s. Each line keeps its number."""

    def replaced(found: re.Match[str]) -> str:
        if found["name"] not in macros:
            return found[0]
        value = str(macros[found["name"]])
        return f"{found['head']} {value}" + "\n" * found["value"].count("\n")

    return _DEFINE.sub(replaced, text)


@lru_cache(maxsize=64)
def _own_numbers(text: str) -> dict[str, int]:
    """Return the whole numbers that the source defines, as in `#define NAME 16`, only once."""
    defined = [x for x in map(_DEFINE.match, declarations.directives(text)) if x]
    names, found = [x["name"] for x in defined], {}
    for macro in defined:
        number = syntax.constant(macro["value"])
        if number is not None and names.count(macro["name"]) == 1:
            found[macro["name"]] = number
    return found


def _can_point_to(declared: np.dtype, actual: np.dtype) -> bool:
    """Say whether a pointer suits an array. An unsigned one suits any type of the same width."""
    return declared == actual or (declared.kind == "u" and declared.itemsize == actual.itemsize)
