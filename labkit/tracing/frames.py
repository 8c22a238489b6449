"""The variables of a running Python kernel, as the stepper shows them."""

from collections.abc import Container, Sequence
from types import CodeType, FrameType

import numpy as np

from labkit.tracing.arrays import Recorded
from labkit.tracing.lines import counters, left_over
from labkit.tracing.record import Memory
from labkit.tracing.scope import Scope, Variables, VariableValue

#: How many numbers registers could hold. A larger list is memory, whose reads are not seen.
REGISTERS = 64


def scope_of(
    frame: FrameType | None, kernel: Container[CodeType], arrays: Sequence[Memory]
) -> Scope:
    """Return the variables of this call and of its callers in `kernel`. Inner names come first."""
    if frame is None or frame.f_code not in kernel:
        return Scope({})
    code, line = frame.f_code, frame.f_lineno
    stale, own = left_over(code).get(line, ()), Variables()
    for name, value in frame.f_locals.items():
        is_current = name not in stale and name.isidentifier()
        if is_current and (shown := _shown(name, value, arrays)) is not None:
            own[name] = shown
    loops = tuple((x, own[x]) for x in counters(code, line) if type(own.get(x)) is int)
    outer = scope_of(frame.f_back, kernel, arrays)
    return Scope(own | outer.variables | own, outer.counters + loops)


def count_elements(value: object, depth: int = 4) -> int:
    """Count the numbers in nested lists.

    A Python int does not count, since it is probably an index. A vector counts once, since it fits
    in one register.
    """
    if isinstance(value, list | tuple | dict) and depth:
        items = value.values() if isinstance(value, dict) else value
        return sum(count_elements(item, depth - 1) for item in items)
    return isinstance(value, float | np.generic | np.ndarray)


def _shown(name: str, value: object, arrays: Sequence[Memory], depth: int = 3) -> VariableValue:
    """Return a value as the stepper shows it, or None if it is not shown, as for a function."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist() if value.size <= REGISTERS else f"{value.size:,} elements"
    if isinstance(value, list | tuple) and depth:
        if len(value) > REGISTERS:
            return f"{len(value):,} items"
        if value and all(type(item) is Recorded and item.ndim > 1 for item in value):
            return None  # an array for each thread
        return [_shown("", item, arrays, depth - 1) for item in value]
    if type(value) is not Recorded or not value.size:
        return None
    if value._storage.number is None:
        return _shown(name, value._unrecorded(), arrays)
    memory = arrays[value._storage.number]
    if value.shape == memory.shape and value._index.item(0) == 0:
        is_own_name = name.lower() in memory.label.lower().replace(" ", "_").split("′")
        return None if is_own_name else memory.label
    return value._described(memory)
