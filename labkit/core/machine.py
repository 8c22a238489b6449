"""What a kernel runs on, and the arrays that its launch sees."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Literal, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

Order = Literal["C", "F"]
Shape = tuple[int, ...]
#: A kernel, with all that is fixed before it runs: its types, its constants and its grid.
Runnable = TypeVar("Runnable", bound=Hashable, contravariant=True)
#: A machine's own memory for one array.
Buffer = TypeVar("Buffer")


def check_order(order: str) -> Order:
    if order not in ("C", "F"):
        raise ValueError(f'order is "C" (row-major) or "F" (column-major), not {order!r}')
    return "C" if order == "C" else "F"


def dense_strides(shape: Shape, itemsize: int, order: Order) -> Shape:
    """Return the strides of a stack of matrices that are each contiguous in `order`."""
    if order == "F" and len(shape) > 1:
        *stack, column, row = dense_strides((*shape[:-2], shape[-1], shape[-2]), itemsize, "C")
        return (*stack, row, column)
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Array:
    """An array as a launch sees it: a name and a layout, but no elements."""

    name: str
    shape: Shape
    dtype: np.dtype
    strides: Shape
    is_kept: bool = False  #: its memory is aligned, and serves the next call too
    per_worker: bool = False  #: its first axis gives each thread working memory of its own
    transpose_of: "Array | None" = None

    @classmethod
    def dense(cls, name: str, shape: Shape, dtype: DTypeLike, order: Order = "C") -> Self:
        dtype = np.dtype(dtype)
        return cls(name, shape, dtype, dense_strides(shape, dtype.itemsize, order))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def mT(self) -> "Array":
        """The transpose, as in NumPy: the same memory, with the last two axes swapped."""
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (self.shape, self.strides))
        return self.transpose_of or replace(self, shape=shape, strides=strides, transpose_of=self)

    def allocator(self) -> Callable[[], np.ndarray]:
        """Return a function that makes a NumPy array of this layout, which must have no gaps."""
        if self.is_dense("C"):
            return partial(np.empty, self.shape, self.dtype)
        return lambda: np.ndarray(self.shape, self.dtype, strides=self.strides)

    def is_dense(self, order: Order) -> bool:
        wanted = dense_strides(self.shape, self.itemsize, order)
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return all(length == 1 or stride == dense for length, stride, dense in axes)


@dataclass(frozen=True)
class Local:
    """The bytes of local memory that each group gets for a parameter, or `extern __shared__`."""

    nbytes: int

    def __post_init__(self) -> None:
        if not isinstance(self.nbytes, Integral) or self.nbytes < 1:
            raise ValueError(f"lk.Local takes a positive number of bytes, not {self.nbytes!r}")


class Machine(Protocol[Runnable, Buffer]):
    """What a recorded launch is replayed on: the CPU, a device, or a tracer."""

    def allocate(self, array: Array) -> Buffer: ...

    def transpose(self, array: Buffer) -> Buffer:
        """Return the same memory, with the last two axes swapped."""

    def bind(self, program: Runnable, work: float = 0) -> Callable[..., object]:
        """Compile `program`, and return a function of its arguments.

        `work` is about how many elements it reads. A long program is run so that it can be stopped.
        """


class SeparateMemory(Machine[Runnable, Buffer], Protocol):
    """A machine that cannot work in NumPy's arrays, so operands are copied to it and back."""

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> Buffer: ...

    def download(self, array: Buffer, out: np.ndarray) -> np.ndarray:
        """Copy into `out`, which has the layout that `array` was allocated with."""


def poison(size: int, dtype: np.dtype, sign: int = 0) -> np.ndarray:
    """Return values that stand for unset memory. With a `sign`, they are huge numbers of it."""
    if dtype.kind == "f":
        return np.full(size, sign * np.sqrt(np.finfo(dtype).max) if sign else np.nan, dtype)
    if sign and dtype.kind != "b":
        limits = np.iinfo(dtype)
        return np.full(size, (limits.max if sign > 0 else limits.min) // 2, dtype)
    return np.full(size, 113, dtype)


def poisoned(shape: Shape, dtype: np.dtype, order: Order = "C") -> np.ndarray:
    """Return an array in which an element that a kernel leaves unset is easy to see."""
    return poison(math.prod(shape), dtype).reshape(shape, order=order)
