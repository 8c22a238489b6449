"""Explicit vectors for Numba kernels.

Each operation is a plain Python function, which is what the tracer runs. `vector_lowering` makes
it LLVM vector instructions. A vector may be wider than a register: LLVM uses several.
"""

import operator
from collections.abc import Callable

import numpy as np

from labkit.core import interrupts


class Vector(np.ndarray):
    """A value, like a number: `x += y` makes a new one."""

    def __iadd__(self, other: "Value") -> np.ndarray:  # type: ignore[override, misc]
        return self + other


Value = np.ndarray | np.number  # a vector, or one number


def splat(value: float | np.number, lanes: int) -> np.ndarray:
    """A vector with `value` in every lane."""
    return np.full(lanes, value).view(Vector)


def load(array: np.ndarray, row: int, col: int, lanes: int) -> np.ndarray:
    """array[row, col : col + lanes] in one instruction, if they lie side by side in memory."""
    return array[row, range(col, col + lanes)].view(Vector)  # a slice would hide an overrun


def store(array: np.ndarray, row: int, col: int, vector: np.ndarray) -> None:
    array[row, range(col, col + len(vector))] = vector


def prefetch(array: np.ndarray, row: int, col: int) -> None:
    """Ask for an element's cache line ahead of need. Only a hint: any index is safe."""


def where(test: Value, yes: Value, no: Value) -> Value:
    if isinstance(test, np.ndarray):
        return np.where(test, yes, no).view(Vector)
    return yes if test else no


def add_sat(x: Value, y: Value) -> Value:
    """x + y on integers, clamped to their type."""
    limits = np.iinfo(x.dtype)
    exact = np.add(x, y, dtype=object)
    clamped = np.array(np.clip(exact, limits.min, limits.max), x.dtype)
    return clamped.view(Vector) if clamped.ndim else clamped[()]


def _wrapping(operation: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: operation(x, y)


#: Integer arithmetic that keeps its type and wraps. Numba's operators widen a scalar to 64 bits.
add, sub, mul = map(_wrapping, (operator.add, operator.sub, operator.mul))
and_, or_, xor = map(_wrapping, (operator.and_, operator.or_, operator.xor))

with interrupts.deferred():
    from labkit.cpu.vector_lowering import register

register(globals())
