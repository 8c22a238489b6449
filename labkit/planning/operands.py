"""numpy.matmul's rules for shapes and types. They are applied once for each plan."""

import sys
from dataclasses import replace
from typing import Literal, NamedTuple, Protocol, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from labkit.core.kernel import Size
from labkit.core.machine import Array, Order, Shape
from labkit.core.semiring import OR_AND, PLUS_TIMES, Semiring


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...


class Task(NamedTuple):
    """What is to be computed. A product's inputs are at least 2-D here, and not yet broadcast."""

    inputs: tuple[Array, ...]
    shape: Shape  #: the result's shape, which lacks the axis of a 1-D operand
    work: np.dtype  #: the type that the kernel computes in
    result: np.dtype  #: the type that the caller gets
    semiring: Semiring = PLUS_TIMES
    batch: Shape = ()
    vectors: tuple[bool, bool] = (False, False)  #: whether a and b were given as 1-D

    @property
    def sizes(self) -> Size:
        a, b = self.inputs
        return a.shape[-2], b.shape[-1], a.shape[-1]

    @property
    def given(self) -> list[np.dtype]:
        return [x.dtype for x in self.inputs]

    def with_both_axes(self, result: Array) -> Array:
        """Return a view of `result` with the axes that 1-D operands left out."""
        if self.vectors[1]:
            result = new_axis(result, result.ndim)
        return new_axis(result, result.ndim - 1) if self.vectors[0] else result

    def without_added_axes(self, strides: Shape) -> Shape:
        kept = zip(strides[-2:], self.vectors, strict=True)
        return (*strides[:-2], *(stride for stride, added in kept if not added))

    def deliver(self, result: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        """Return a kernel's result in the shape and type that the caller gets, or in `out`."""
        with np.errstate(over="ignore"):  # overflow gives infinity here, as it does in the kernels
            result = result.reshape(self.shape).astype(self.result, copy=False)
        if out is None:
            return result if result.ndim else result[()]
        return convert(result, out, self.semiring)

    def nan_error(self, number: int, index: ArrayLike) -> ValueError:
        """Return the error for a NaN in input `number`, with its index as the caller writes it."""
        index = tuple(np.ravel(index).tolist())[-self.inputs[number].ndim :]
        return nan_error(
            "ab"[number], (sum(index),) if self.vectors[number] else index, self.semiring
        )


class Scaling(NamedTuple):
    """What gemm does after the product."""

    alpha: float
    beta: float
    work: np.dtype
    result: np.dtype


def on_device(x: object) -> TypeGuard[np.ndarray]:
    """Say whether `x` is a pyopencl array, which has the shape and type of a NumPy array."""
    return isinstance(x, getattr(sys.modules.get("pyopencl.array"), "Array", ()))


def on_host(name: str, x: ArrayLike) -> np.ndarray:
    if on_device(x):
        raise TypeError(f"{name} is a device array, which only matmul and gemm take. Use .get()")
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array. Choose what the gaps hold with .filled()")
    if hasattr(x, "toarray"):
        raise TypeError(
            f"{name} is a sparse matrix. Make it dense with .toarray(), and set the missing "
            "entries to the semiring's identity if that is not 0"
        )
    array = np.asarray(x)
    if array.dtype == object and not array.ndim:
        raise TypeError(f"{name} must be an array or a list of numbers, not {type(x).__name__}")
    check_type(name, array.dtype)
    return array


def check_type(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(
            f"{name} has type {dtype}. labkit takes bool, integers, float16, float32 and float64"
        )


def describe(a: Array, b: Array, semiring: Semiring) -> Task:
    check_type("a", a.dtype)
    check_type("b", b.dtype)
    if not a.ndim or not b.ndim:
        raise ValueError(
            f"operands need at least one axis, but the shapes are {a.shape}, {b.shape}"
        )
    given = f"{a.shape} @ {b.shape}"
    rows, cols = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    vectors = (a.ndim == 1, b.ndim == 1)
    a, b = new_axis(a, 0) if vectors[0] else a, new_axis(b, 1) if vectors[1] else b
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"shapes {given} do not fit: a has {a.shape[-1]} columns, and b has {b.shape[-2]} rows"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"the leading axes of {given} do not broadcast") from None
    semiring, work, result = types_for(np.promote_types(a.dtype, b.dtype), semiring)
    return Task((a, b), (*batch, *rows, *cols), work, result, semiring, batch, vectors)


def factor(name: str, value: float) -> float:
    """Return alpha or beta as a Python number, which does not widen the result's type."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a real number, not {value!r}")
    return np.asarray(value).item()


def describe_scaling(
    task: Task, c: Shaped | None, out: Shaped | None, alpha: float, beta: float
) -> Scaling | None:
    """Check gemm's arguments, and return its scaling, or None if it is a plain product."""
    if c is not None:
        check_type("c", c.dtype)
        axes = zip(c.shape[::-1], task.shape[::-1], strict=False)
        if len(c.shape) > len(task.shape) or any(size not in (1, wanted) for size, wanted in axes):
            raise ValueError(f"c has shape {c.shape}, but a @ b has shape {task.shape}")
    elif beta != 0:
        raise ValueError(f"beta is {beta}, but no c was given for it to scale")
    if alpha == 1 and beta == 0:
        return None
    result = np.result_type(
        task.result, alpha, *((c.dtype, beta) if c is not None and beta else ())
    )
    if out is not None:
        check_out(out, task.shape, result, "same_kind")
    return Scaling(alpha, beta, np.dtype("f4") if result == np.float16 else result, result)


def new_axis(x: Array, axis: int) -> Array:
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    return replace(x, shape=shape, strides=(*x.strides[:axis], x.itemsize, *x.strides[axis:]))


def broadcast(x: Array, shape: Shape) -> Array:
    strides = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True)]
    return replace(x, shape=shape, strides=(*[0] * (len(shape) - x.ndim), *strides))


def last_axes(x: Array, count: int) -> Array:
    return replace(x, shape=x.shape[-count:], strides=x.strides[-count:])


def types_for(common: np.dtype, semiring: Semiring) -> tuple[Semiring, np.dtype, np.dtype]:
    """Return the semiring that runs, the type that it works in, and the type of the result."""
    common = np.dtype(common.type)  # in this machine's byte order
    if semiring is PLUS_TIMES and common in (np.float32, np.float64):
        return semiring, common, common
    if common.kind == "b" and semiring is PLUS_TIMES:
        semiring = OR_AND
    if common.name in ("bool", "uint8") and "uint8" in semiring.dtypes:
        return semiring, np.dtype(np.uint8), common
    work = result = common
    if common == np.float16:
        work = np.dtype(np.float32)
    elif common.kind in "iu" and common.itemsize < 4:
        work = result = np.dtype(np.int32)
    elif common.kind == "u" and semiring is PLUS_TIMES:  # the same bits as the signed product
        work = np.dtype(f"i{common.itemsize}")
    if work.name not in semiring.dtypes:
        takes = ", ".join(semiring.dtypes).replace("uint8", "bool, uint8")
        raise TypeError(f"{semiring.name} takes {takes}, not {common}")
    return semiring, work, result


def check_out(
    out: Shaped, shape: Shape, dtype: np.dtype, casting: Literal["same_kind", "equiv"]
) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype.kind not in "biuf" or not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"out has type {out.dtype}, but the result has type {dtype}")


def writable(out: object) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    return out


def convert(x: np.ndarray, out: np.ndarray, semiring: Semiring) -> np.ndarray:
    """Copy `x` into `out`, whatever their types. "No edge" stays "no edge"."""
    identity = semiring.stand_in(x.dtype) if x.dtype != out.dtype else None
    with np.errstate(over="ignore"):  # overflow gives infinity here, as it does in the kernels
        if semiring is OR_AND:
            out[...] = x != 0
        elif identity is None:
            out[...] = x
        else:
            out[...] = x if out.dtype.kind == "f" else x.clip(*common_range(x.dtype, out.dtype))
            out[x == identity] = semiring.zero(out.dtype)
    return out


def common_range(first: np.dtype, second: np.dtype) -> tuple[int, int]:
    ranges = np.iinfo(first), np.iinfo(second)
    return max(x.min for x in ranges), min(x.max for x in ranges)


def find_nan(x: np.ndarray) -> Shape | None:
    if x.dtype.kind == "f" and x.size and np.isnan(x.min()):
        return tuple(np.argwhere(np.isnan(x))[0].tolist())
    return None


def nan_error(name: str, position: Shape, semiring: Semiring) -> ValueError:
    return ValueError(
        f"{name} holds NaN at {position}. NaN has no order, so {semiring.name} "
        f"cannot take it. A missing entry is written as the identity, {semiring.identity}"
    )


def order_of(*matrices: Array | None) -> Order:
    """Return "F" if a matrix is column-major and none is row-major. A row or column is both."""
    found: Order = "C"
    for x in matrices:
        if x is not None and x.shape[-1] > 1 and x.shape[-2] > 1:
            if abs(x.strides[-1]) <= abs(x.strides[-2]):
                return "C"
            found = "F"
    return found
