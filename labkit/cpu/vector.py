"""Explicit vectors for Numba kernels.

Each operation is a plain Python function, which is what the tracer runs. `vector_lowering` makes
it LLVM vector instructions. A vector may be wider than a register: LLVM uses several.
"""

import operator
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from labkit.core import interrupts


class Vector(np.ndarray):
    """A vector is a value, as a number is: `x += y` makes a new vector."""

    def __iadd__(self, other: "Value") -> np.ndarray:  # type: ignore[override, misc]
        return self + other


Value = np.ndarray | np.number  # a vector, or one number
Ints = TypeVar("Ints", np.ndarray, np.integer)


def splat(value: float | np.number, lanes: int) -> np.ndarray:
    """Return a vector with `value` in every lane."""
    return np.full(lanes, value).view(Vector)


def load(array: np.ndarray, row: int, col: int, lanes: int) -> np.ndarray:
    """Load array[row, col : col + lanes]. Elements that lie side by side take one instruction."""
    return array[row, range(col, col + lanes)].view(Vector)  # a slice would hide an overrun


def store(array: np.ndarray, row: int, col: int, vector: np.ndarray) -> None:
    array[row, range(col, col + len(vector))] = vector


def prefetch(array: np.ndarray, row: int, col: int) -> None:
    """Ask for an element's cache line before it is needed. Any index is safe: it is only a hint."""


def rotate(vector: np.ndarray, count: int) -> np.ndarray:
    """Return a vector whose lane i holds lane (i + count) % lanes of `vector`."""
    return np.roll(vector, -count).view(Vector)


def interleave(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the vector x[0], y[0], x[1], y[1], and so on."""
    return np.stack([x, y], axis=1).ravel().view(Vector)


def dot(totals: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Add to each lane of `totals` the dot product of `x` and that lane's part of `y`.

    `totals` is int32. `x` holds 4 bytes of integers, and `y` holds 4 bytes for each lane.
    """
    products = np.reshape(y, (len(totals), len(x))) * np.asarray(x, np.int32)
    return (totals + np.sum(products, axis=1, dtype=np.int32)).view(Vector)


def where(test: Value, yes: Value, no: Value) -> Value:
    if isinstance(test, np.ndarray):
        return np.where(test, yes, no).view(Vector)
    return yes if test else no


def add_sat(x: Ints, y: Value) -> Ints:
    """Return x + y for integers, clamped to the range of their type."""
    limits = np.iinfo(x.dtype)
    exact = np.asarray(np.add(x, y, dtype=object), object)
    clamped = np.array(np.clip(exact, limits.min, limits.max), x.dtype)
    return cast(Ints, clamped.view(Vector) if clamped.ndim else clamped[()])


def _wrapping(operation: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: operation(x, y)


#: Integer arithmetic that keeps its type and wraps. Numba's operators widen a scalar to 64 bits.
add, sub, mul = map(_wrapping, (operator.add, operator.sub, operator.mul))
and_, or_, xor = map(_wrapping, (operator.and_, operator.or_, operator.xor))

with interrupts.deferred():
    from labkit.cpu.dot_lowering import register as register_dot
    from labkit.cpu.vector_lowering import register

register(globals())
register_dot(dot)
