"""The kernels in a source, and the parameters that each takes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from tree_sitter import Node

from labkit.core.errors import CompileError, SeveralKernels
from labkit.opencl.c_types import Scopes, Type, scalar_type
from labkit.opencl.preprocess import KERNEL, preprocess
from labkit.opencl.source import Source, line_of, parse, part, text_of, walk


class Parameter(NamedTuple):
    name: str
    kind: Type
    is_const: bool
    line: int

    @property
    def dtype(self) -> np.dtype | None:
        return scalar_type(self.kind.base)

    @property
    def is_local(self) -> bool:
        return bool(self.kind.levels) and self.kind.space == "local"

    @property
    def is_array(self) -> bool:
        return bool(self.kind.levels) and not self.is_local


@lru_cache(maxsize=256)
def signatures(source: Source) -> dict[str, list[Parameter]]:
    scopes, found = Scopes(), {}

    def parameter(node: Node) -> Parameter:
        name, kind = scopes.declared(node, node.child_by_field_name("declarator"))
        return Parameter(
            name, kind, "const" in map(text_of, node.children), source.origin(line_of(node))
        )

    for node in parse(preprocess(source).text.encode()).children:
        if node.type == "type_definition":
            scopes.add_typedef(node)
        elif node.type == "function_definition" and KERNEL in map(text_of, node.children):
            header = part(node, "declarator")
            nodes = [x for x in walk(header) if x.type == "parameter_declaration"]
            name = scopes.declared(node, header)[0]
            found[name] = [parameter(x) for x in nodes if text_of(x) != "void"]
    return found


def with_size_t(source: Source) -> Source:
    """OpenCL forbids a kernel's parameter of that type, because its width is the device's."""
    kinds = (x.kind for parameters in signatures(source).values() for x in parameters)
    is_used = any(kind.base == "size_t" and not kind.levels for kind in kinds)
    return source._replace(macros=(*source.macros, ("size_t", "ulong"))) if is_used else source


def entry_point(source: Source, names: list[str], function: str | None, marker: str) -> str:
    """Which of a source's kernels to launch. `marker` is the keyword that makes one."""
    if function in names or (not function and "matmul" in names):
        return function or "matmul"
    if not function and len(names) == 1:
        return names[0]
    if not names:
        raise CompileError(f"{source.name} has no function marked `{marker}`")
    if function:
        raise CompileError(f"{source.name} has no kernel {function}. It has {', '.join(names)}")
    raise SeveralKernels(
        f"{source.name} has several kernels. Choose one of {', '.join(names)}, as in "
        f'function="{names[0]}". In `labkit check`, that is --function'
    )
