"""A kernel's parameters and its limits, as the compiler sees them."""

import math
import re
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from labkit.compiler import front
from labkit.compiler.debug import DebugInfo
from labkit.compiler.declarations import without_bodies
from labkit.compiler.flatten import definition_of
from labkit.compiler.front import Prepared

_LOCAL = "8"  # the number of that address space in NVIDIA's debug records


class Parameter(NamedTuple):
    name: str
    kind: Literal["number", "array", "local"]
    dtype: np.dtype | None  #: the type of the number or of the elements. None for any other type
    type_name: str = ""
    is_const: bool = False
    line: int = 1


class Signature(NamedTuple):
    function: str
    #: CUDA's `extern __shared__` array counts as the last parameter.
    parameters: tuple[Parameter, ...]
    most_threads: int = 0  #: from __launch_bounds__
    required_group: tuple[int, ...] = ()  #: from reqd_work_group_size


@lru_cache(maxsize=256)
def signature(kernel: Prepared) -> Signature:
    if kernel.unit.language == "opencl":  # its bodies may use what only a driver has
        kernel = kernel._replace(text=without_bodies(kernel.text))
    ir = front.to_ir(kernel)
    debug, definition = DebugInfo(ir), definition_of(ir, kernel)
    attached = dict(re.findall(r"!(\w+) (!\d+)", definition))
    parameters = [_parameter(debug, x) for x in debug.parameters(attached["dbg"])]
    line = int(debug.fields(attached["dbg"])["line"])
    if shared := re.search(r"(?m)^@(\w+) = external .*addrspace\(3\)", ir):
        parameters.append(Parameter(unmangled(shared[1]), "local", None, line=line))
    group = re.findall(r"#\d+", definition)[-1]
    bounds = re.findall(rf'(?m)^attributes {group} = .*"nvvm.maxntid"="([\d,]+)"', ir)
    most = math.prod(map(int, bounds[0].split(","))) if bounds else 0
    required = re.findall(rf"(?m)^{attached.get('reqd_work_group_size')} = (.*)", ir)
    sizes = tuple(map(int, re.findall(r"i32 (\d+)", "".join(required))))
    return Signature(kernel.function, tuple(parameters), most, sizes)


def unmangled(symbol: str) -> str:
    """Return the name in a C++ symbol, without its namespaces and parameters."""
    name, rest = symbol, re.sub(r"^_Z[NL]*(?=\d)", "", symbol)
    while rest != symbol and (length := re.match(r"\d+", rest)):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:] if symbol[2] == "N" else ""
    return name


def _parameter(debug: DebugInfo, found: dict[str, str]) -> Parameter:
    name, kind = found.get("name", f"parameter {found['arg']}"), debug.type(found["type"])
    line = int(found.get("line", 1))
    if not kind.is_pointer:
        return Parameter(name, "number", None if kind.lanes else kind.dtype, kind.name, line=line)
    pointer = debug.pointer(found["type"])
    target, is_local = debug.type(pointer["baseType"]), pointer.get("dwarfAddressSpace") == _LOCAL
    if target.is_pointer:
        return Parameter(name, "number", None, "pointer to pointers", line=line)
    is_const = target.is_const or pointer.get("dwarfAddressSpace") == "4"  # OpenCL's `constant`
    return Parameter(
        name, "local" if is_local else "array", target.dtype, target.name, is_const, line
    )
