"""What can be read from a kernel's source: its whole numbers, and the type of its elements."""

import dis
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from types import MethodType

from labkit.compiler import declarations, front
from labkit.compiler.flatten import constants_of
from labkit.core.errors import CompileError, Unsupported
from labkit.core.kernel import Kernel
from labkit.learner.adoption import function_of
from labkit.learner.functions import codes, plain_function
from labkit.opencl.gpu import Launch
from labkit.opencl.program import Program
from labkit.planning.plan import Plan

#: A larger number is taken for something other than a size.
_LARGEST = 1 << 24


def constants(plan: Plan) -> set[int]:
    """Return the numbers that may be the size of a tile or a work-group, or a limit on a size."""
    found = [*plan.settings.values(), *referred_to(function_of(plan.kernel))]
    for launch in launches(plan):
        found += [*launch.groups[0], *_in_source(launch)]
    return {int(x) for x in found if isinstance(x, Integral) and 1 < int(x) <= _LARGEST}


def launches(plan: Plan) -> list[Launch]:
    return [call.program for call in plan.recording.calls if isinstance(call.program, Launch)]


def element_types(kernel: Kernel) -> Sequence[str]:
    """Return the only types that a learner's kernel takes, or none if it does not say."""
    function = function_of(kernel)
    if not getattr(function, "_can_compile", True):  # Numba, with explicit signatures
        return [str(getattr(x[0], "dtype", "")) for x in getattr(function, "signatures", ())]
    return () if kernel.is_python else kernel.dtypes


def _in_source(launch: Launch) -> Iterator[int]:
    source = launch.source
    try:
        yield from constants_of(front.prepare(source.unit, launch.function))
    except (CompileError, Unsupported):  # only a driver builds it
        yield from Program(source).numbers().values()
        yield from map(int, filter(str.isdecimal, declarations.words(source.text)))


def referred_to(value: object, seen: set[int] | None = None) -> Iterator[object]:
    """Yield all that a function refers to, through its closure, its globals and its helpers."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[object] = []
    if isinstance(value, tuple | list | dict) and len(value) <= 16:
        parts += value.values() if isinstance(value, dict) else value
    if isinstance(value, partial):
        parts += [*value.args, *value.keywords.values()]
    owner = value.__self__ if isinstance(value, MethodType) else value
    if callable(value) and (function := plain_function(value)):
        parts += [x for x in getattr(owner, "__dict__", {}).values() if isinstance(x, Integral)]
        parts += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is not set yet
                parts.append(cell.cell_contents)
        for code in codes(function.__code__):
            loads = (x for x in dis.get_instructions(code) if x.opname.startswith("LOAD"))
            parts += [x.argval for x in loads if isinstance(x.argval, int | tuple)]
            used = (function.__globals__.get(name) for name in code.co_names)
            parts += [x for x in used if not callable(x) or _is_helper(x, function.__module__)]
    yield value
    for part in parts:
        yield from referred_to(part, seen)


def _is_helper(function: object, module: str) -> bool:
    return hasattr(function, "py_func") or getattr(function, "__module__", None) == module
