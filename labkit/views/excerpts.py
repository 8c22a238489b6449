"""Parts of a kernel's source, with the definitions that they need and the values that run."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from labkit.builtin import BuiltIn, read_file
from labkit.compiler.declarations import declarations, directives
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel
from labkit.cpu.variant import Variant
from labkit.opencl import source as opencl
from labkit.opencl.gpu import Launch
from labkit.planning.planner import dense_layout, plan_for

#: A listing's values are for a square product of this size, or else for a matrix times a vector.
_SIZE = 512


class Snippet(NamedTuple):
    names: tuple[str, ...]  #: the names that it defines
    text: str
    is_function: bool = False


def excerpt(kernel: Kernel, is_c: bool, functions: Sequence[str]) -> str:
    """Return these functions, or else the whole source, with the definitions that they use."""
    shown: list[str] = []
    known: list[str] = []
    for text, before in _files(kernel):
        if functions:
            parts = list(_c_parts(text) if is_c else _python_parts(text))
            found = [part for part in parts if part.is_function]  # an #if may repeat a name
            text = "\n\n".join(x.text for name in functions for x in found if name in x.names)
            before += [part for part in parts if not part.is_function]
            known += dict.fromkeys(part.names[0] for part in found)
        shown.append("\n".join([*_definitions_used(before, text), "", text]).strip("\n"))
    if missing := set(functions) - set(known):
        raise ValueError(f"there is no function {missing.pop()}. There are: {', '.join(known)}")
    return "\n\n".join(filter(None, shown))


def _definitions_used(definitions: list[Snippet], text: str) -> list[str]:
    """Return the definitions that `text` uses, directly or through another definition."""
    used: list[Snippet] = []
    while True:
        words = set(re.findall(r"\w+", " ".join([text, *(part.text for part in used)])))
        before, used = used, [part for part in definitions if words.intersection(part.names)]
        if used == before:
            return [part.text for part in used]


def _programs(kernel: BuiltIn) -> Iterator[Variant | Launch]:
    """Yield the programs that a built-in kernel runs here, or none if no device suits it."""
    operation, dtype = kernel.operation, np.dtype(kernel.usual_type(kernel.operation.dtype))
    for n in (_SIZE, 1)[: len(kernel.files)]:
        shapes = operation.shapes(_SIZE, n, _SIZE, dtype)
        *inputs, out = (dense_layout(x, dtype, kernel.order or "C") for x in shapes)
        with suppress(Unsupported):
            plan = plan_for(kernel, tuple(inputs), out, for_trace=not operation.is_product)
            yield from (call.program for call in plan.recording.calls)


def _files(kernel: Kernel) -> Iterator[tuple[str, list[Snippet]]]:
    """Yield the text of each of the kernel's files, with the macros that are defined before it."""
    if not (isinstance(kernel, BuiltIn) and kernel.files):
        yield kernel.source, []
        return
    programs = list(_programs(kernel))
    variants = {f"{x.file}.py": x for x in programs if isinstance(x, Variant)}
    sources = {x.source.name: x.source for x in programs if isinstance(x, Launch)}
    for file in kernel.files:
        if kernel.backend == "cpu":
            yield variants[file].text() if file in variants else read_file(file), []
        else:
            source = sources.get(file) or opencl.Source(file, read_file(file), built_in=True)
            text = re.sub(r"\n{3,}", "\n\n", source.unit.text)  # where an #include was
            yield text, [_definition(x.rstrip()) for x in source.definitions()]


def _definition(text: str) -> Snippet:
    return Snippet(tuple(re.findall(r"#define (\w+)", text)), text)


def _python_parts(text: str) -> Iterator[Snippet]:
    lines = text.split("\n")
    for node in ast.parse(text).body:
        first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
        code = "\n".join(lines[first - 1 : node.end_lineno])
        match node:
            case ast.FunctionDef(name):
                yield Snippet((name,), code, is_function=True)
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield Snippet((name,), code)


def _c_parts(text: str) -> Iterator[Snippet]:
    """Yield the macros outside functions, and then each function with the comment above it."""
    lines, outside = text.split("\n"), text
    for x in reversed(declarations(text)):
        outside = outside[: x.start] + outside[x.end :] if x.body else outside
    yield from map(_definition, (x.strip() for x in directives(outside) if "define" in x))
    for x in declarations(text):
        if x.function and x.body:
            first, last = (text.count("\n", 0, at) for at in (x.start, x.end))
            while first and lines[first - 1].startswith("//"):
                first -= 1
            yield Snippet((x.function,), "\n".join(lines[first : last + 1]), is_function=True)
