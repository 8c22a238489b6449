"""numpy.matmul's rules for shapes and types, applied once before any kernel runs."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from labkit.kernel import Order
from labkit.semiring import OR_AND, PLUS_TIMES, Semiring


@dataclass
class Product:
    """`a` and `b` are at least 2-D, and not yet converted or broadcast."""

    a: Any
    b: Any
    batch: tuple[int, ...]
    shape: tuple[int, ...]  #: of the result, which lacks the axis of a 1-D operand
    vectors: tuple[bool, bool]  #: whether a and b were given as 1-D
    semiring: Semiring
    work: np.dtype  #: what the kernel computes in
    result: np.dtype  #: what the caller gets

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.a.shape[-2], self.b.shape[-1], self.a.shape[-1]

    @property
    def full_shape(self) -> tuple[int, ...]:
        return (*self.batch, *self.sizes[:2])

    def position(self, name: str, index: Any) -> tuple[int, ...]:
        """An index into `a` or `b`, as the caller would write it."""
        index = tuple(map(int, index))[-(self.b if name == "b" else self.a).ndim :]
        return (sum(index),) if self.vectors[name == "b"] else index


class Scaling(NamedTuple):
    """What gemm does after the product."""

    alpha: Any
    beta: Any
    c: Any
    work: np.dtype
    result: np.dtype


def on_device(x: Any) -> bool:
    arrays = sys.modules.get("pyopencl.array")
    return isinstance(x, getattr(arrays, "Array", ()))


def as_numbers(name: str, x: Any) -> Any:
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array. Choose what the gaps hold with .filled()")
    x = x if on_device(x) else np.asarray(x)
    if x.dtype.kind not in "biuf" or x.dtype.itemsize > 8:
        raise TypeError(
            f"{name} has type {x.dtype}. labkit takes bool, integers, float16, float32 and float64"
        )
    return x


def on_host(name: str, x: Any) -> np.ndarray:
    if on_device(x):
        raise TypeError(f"{name} is a device array, which only matmul and gemm take. Use .get()")
    return as_numbers(name, x)


def describe(a: Any, b: Any, semiring: Semiring) -> Product:
    a, b = as_numbers("a", a), as_numbers("b", b)
    if not a.ndim or not b.ndim:
        raise ValueError(
            f"operands need at least one axis, but the shapes are {a.shape}, {b.shape}"
        )
    given = f"{a.shape} @ {b.shape}"
    rows, cols = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    vectors = (a.ndim == 1, b.ndim == 1)
    a, b = _new_axis(a, 0) if vectors[0] else a, _new_axis(b, 1) if vectors[1] else b
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"shapes {given} do not fit: a has {a.shape[-1]} columns, and b has {b.shape[-2]} rows"
        )
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    except ValueError:
        raise ValueError(f"the leading axes of {given} do not broadcast") from None
    types = _types(np.promote_types(a.dtype, b.dtype), semiring)
    return Product(a, b, batch, (*batch, *rows, *cols), vectors, *types)


def describe_scaling(product: Product, c: Any, alpha: Any, beta: Any) -> Scaling | None:
    """None where gemm is a plain product."""
    for name, factor in (("alpha", alpha), ("beta", beta)):
        if np.ndim(factor) or np.asarray(factor).dtype.kind not in "biuf":
            raise TypeError(f"{name} must be a real number, not {factor!r}")
    alpha, beta = np.asarray(alpha).item(), np.asarray(beta).item()
    if c is not None:
        c = as_numbers("c", c)
        axes = zip(c.shape[::-1], product.shape[::-1], strict=False)
        if c.ndim > len(product.shape) or any(size not in (1, wanted) for size, wanted in axes):
            raise ValueError(f"c has shape {c.shape}, but a @ b has shape {product.shape}")
    elif beta != 0:
        raise ValueError(f"beta is {beta}, but no c was given for it to scale")
    if alpha == 1 and beta == 0:
        return None
    result = np.result_type(product.result, alpha, *((c.dtype, beta) if beta != 0 else ()))
    return Scaling(alpha, beta, c, np.dtype("f4") if result == np.float16 else result, result)


def with_both_axes(result: Any, product: Product) -> Any:
    """A view of `result` with the axes that 1-D operands left out."""
    if product.vectors[1]:
        result = _new_axis(result, result.ndim)
    return _new_axis(result, result.ndim - 1) if product.vectors[0] else result


def restride(x: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0) -> Any:
    """Another view of a device array's buffer."""
    where = {"data": x.base_data, "offset": x.offset + offset, "strides": strides}
    return type(x)(x.queue or x.context, shape, x.dtype, events=x.events, **where)


def _new_axis(x: Any, axis: int) -> Any:
    if not on_device(x):
        return np.expand_dims(x, axis)
    shape, strides = list(x.shape), list(x.strides)
    shape.insert(axis, 1)
    strides.insert(axis, x.dtype.itemsize)
    return restride(x, tuple(shape), tuple(strides))


def _types(common: np.dtype, semiring: Semiring) -> tuple[Semiring, np.dtype, np.dtype]:
    """The semiring that runs, the type that it works in, and the type of the result."""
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


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype, casting: Any) -> None:
    if not (isinstance(out, np.ndarray) or on_device(out)):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype.kind not in "biuf" or not np.can_cast(dtype, out.dtype, casting):
        raise TypeError(f"out has type {out.dtype}, but the result has type {dtype}")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")


def refuse_nan(name: str, x: np.ndarray, product: Product) -> None:
    if product.semiring.ordered and x.dtype.kind == "f" and x.size and np.isnan(x.min()):
        position = product.position(name, np.argwhere(np.isnan(x))[0])
        raise nan_error(name, position, product.semiring)


def nan_error(name: str, position: Any, semiring: Semiring) -> ValueError:
    return ValueError(
        f"{name} holds NaN at {position}. NaN has no order, so {semiring.name} "
        f"cannot take it. A missing entry is written as the identity, {semiring.identity}"
    )


def order_of(*matrices: Any) -> Order:
    """Column-major if one is and none is row-major. A single row or column is both."""
    found: Order = "C"
    for x in matrices:
        if x is not None and x.shape[-1] > 1 and x.shape[-2] > 1:
            if abs(x.strides[-1]) <= abs(x.strides[-2]):
                return "C"
            found = "F"
    return found
