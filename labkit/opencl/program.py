"""A source of kernels, and the arguments that a launch gives them."""

import copy
import re
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral, Real
from typing import NamedTuple, Self

import numpy as np

from labkit.core.errors import CompileError, Unsupported
from labkit.core.machine import Array, Local
from labkit.opencl import cuda
from labkit.opencl.c_types import constant
from labkit.opencl.signature import Parameter, entry_point, signatures, with_size_t
from labkit.opencl.source import Source, parse, part, text_of, walk

LONGEST_SOURCE = 200_000
#: A macro with no parameters. Its value ends before a comment that ends its line or goes past it.
_DEFINE = re.compile(
    r"(?m)(?P<head>^[ \t]*#[ \t]*define[ \t]+(?P<name>\w+))(?![\w(])"
    r"(?P<value>(?:\\\n|/\*[^\n]*?\*/|.)*?)(?=[ \t]*(?://|/\*(?!.*\*/.*\S)|$))"
)


class Entry(NamedTuple):
    """One kernel of a program, as OpenCL C."""

    source: Source
    function: str
    parameters: list[Parameter]

    def error(self, complaint: str) -> CompileError:
        return self.source.error(self.parameters[0].line if self.parameters else 1, complaint)

    def converted(self, arguments: tuple[object, ...]) -> list[object]:
        """Each number in its parameter's type. Raises TypeError if any does not suit."""
        if len(arguments) != len(self.parameters):
            names = ", ".join(x.name for x in self.parameters)
            raise TypeError(
                f"{self.function}({names}) takes {len(self.parameters)} arguments, and was "
                f"given {len(arguments)}"
            )
        return list(map(self._converted, self.parameters, arguments))

    def _converted(self, parameter: Parameter, value: object) -> object:
        dtype, what = parameter.dtype, f"`{parameter.name}` of {self.function}"
        if parameter.is_local:
            suits, wanted = isinstance(value, Local), "lk.Local(bytes)"
        elif parameter.is_array:
            suits = not isinstance(value, Real | Local | np.ndarray | list | tuple | str | None)
            wanted = "one of the launch's arrays, or what gpu.empty returns"
            if isinstance(value, Array) and dtype is not None and not self.source.built_in:
                suits = _can_point_to(dtype, value.dtype)
                wanted, value = f"an array of {dtype}", value if suits else f"one of {value.dtype}"
        elif dtype is None or parameter.kind.base[-1].isdigit():
            said = f"labkit can pass numbers and arrays, but not a {parameter.kind.base}"
            raise self.source.error(parameter.line, said)
        elif isinstance(value, np.generic) and self.source.built_in:
            return value.astype(dtype)  # these add signed numbers as unsigned ones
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
    any `#define` of its name in the source.
    """

    def __init__(
        self, source: str | Source, *, name: str = "your program", **defines: object
    ) -> None:
        if isinstance(source, Source):
            self.source = source
            return
        if not isinstance(source, str):
            raise TypeError(f"source is OpenCL C or CUDA C as text, not {type(source).__name__}")
        if len(source) > LONGEST_SOURCE:
            raise ValueError(
                f"the source has {len(source):,} characters; the limit is {LONGEST_SOURCE:,}"
            )
        text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        macros = {key: int(x) if isinstance(x, Integral) else str(x) for key, x in defines.items()}
        self.source = Source(name, _redefined(text, macros), tuple(macros.items()))

    def __repr__(self) -> str:
        return f"<Program: {self.source.name}>"

    @property
    def is_cuda(self) -> bool:
        return cuda.is_cuda(self.source)

    def entry(self, function: str | None) -> Entry:
        return _entry(self.source, function)

    def numbers(self) -> dict[str, int]:
        """The macros that are whole numbers."""
        given = {name: x for name, x in self.source.macros if isinstance(x, int)}
        return given | _own_numbers(self.source.text) | given

    def with_numbers(self, numbers: Mapping[str, int]) -> Self:
        """The same program with other values of those macros, wherever they were defined."""
        present = self.numbers()
        numbers = {name: x for name, x in numbers.items() if x != present[name]}
        other = copy.copy(self)
        other.source = self.source._replace(
            text=_redefined(self.source.text, numbers),
            macros=tuple((dict(self.source.macros) | numbers).items()),
        )
        return other


@lru_cache(maxsize=512)
def _entry(source: Source, function: str | None) -> Entry:
    if not source.built_in and cuda.is_cuda(source):
        source, function = cuda.translate(source, function)
        if function not in signatures(source):
            raise CompileError(f"labkit cannot read the parameters of {function}")
    source = with_size_t(source)
    function = entry_point(source, list(signatures(source)), function, "kernel")
    return Entry(source, function, signatures(source)[function])


def _redefined(text: str, macros: Mapping[str, object]) -> str:
    """The source with these values in its own `#define`s. Each line keeps its number."""

    def replaced(found: re.Match[str]) -> str:
        if found["name"] not in macros:
            return found[0]
        value = str(macros[found["name"]])
        return f"{found['head']} {value}" + "\n" * found["value"].count("\n")

    return _DEFINE.sub(replaced, text)


@lru_cache(maxsize=64)
def _own_numbers(text: str) -> dict[str, int]:
    """Each `#define NAME 16` that is the only one of its name."""
    nodes = [x for x in walk(parse(text.encode(), cuda=True)) if x.type == "preproc_def"]
    names, found = [text_of(part(x, "name")) for x in nodes], {}
    for name, node in zip(names, nodes, strict=True):
        value = node.child_by_field_name("value")
        expression = value and parse(f"{text_of(value)}\n;".encode()).children[0].named_children
        if (
            expression
            and names.count(name) == 1
            and (number := constant(expression[0])) is not None
        ):
            found[name] = number
    return found


def _can_point_to(declared: np.dtype, actual: np.dtype) -> bool:
    """Or as its bits, as an unsigned type may."""
    return declared == actual or (declared.kind == "u" and declared.itemsize == actual.itemsize)
