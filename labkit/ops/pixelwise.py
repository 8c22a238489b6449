"""Element-wise multiplies of small integers, plain and quantised, on either back end."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from labkit.core.integers import pieces, whole_number
from labkit.core.kernel import Kernel, Operation
from labkit.core.machine import Array, Shape
from labkit.core.recording import Argument
from labkit.cpu.host import Host
from labkit.opencl.discovery import DeviceName
from labkit.opencl.gpu import Gpu
from labkit.opencl.source import C_TYPES, vector_type
from labkit.ops.backends import apply, on_both
from labkit.planning.operands import check_out, on_host, writable

_PLAIN = ("uint8", "int8", "int16", "int32")
_QUANTISED = ("uint8", "int8", "int16")
PIXELWISE = Operation(
    ("A", "B", "C"), lambda m, n, k, dtype: [(m, n)] * 3, lambda m, n, k: m * n, "uint8"
)


@dataclass(frozen=True)
class Quant:
    """An integer q stands for (q - zero_point) * scale."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        _scale(self.scale)
        whole_number("zero_point", self.zero_point, -(2**15), 2**15 - 1)


def pixelwise_mul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    shift: int = 0,
    overflow: str = "saturate",
    dtype: DTypeLike | None = None,
    out: np.ndarray | None = None,
    backend: str = "cpu",
    device: DeviceName = None,
) -> np.ndarray:
    """Return (a * b) >> shift. It is computed in a wide type, and then saturated or wrapped."""
    a, b = _integers("a", a, _PLAIN), _integers("b", b, _PLAIN)
    if dtype is None:
        dtype = out.dtype if isinstance(out, np.ndarray) else np.result_type(a, b)
    dtype = _checked_type("the result", np.dtype(dtype), _PLAIN)
    _check_plain(dtype, shift, overflow)  # empty arrays have no launch to check them
    kernel = PLAIN.choose(backend, device)
    return _broadcast(kernel, a, b, dtype, out, device, shift=shift, overflow=overflow)


def pixelwise_mul_quantized(
    a: ArrayLike,
    b: ArrayLike,
    qa: Quant,
    qb: Quant,
    qout: Quant,
    *,
    scale: float = 1.0,
    out: np.ndarray | None = None,
    backend: str = "cpu",
    device: DeviceName = None,
) -> np.ndarray:
    """Multiply `scale` and the real numbers that a and b stand for, and quantise that by `qout`."""
    a, b = _integers("a", a, _QUANTISED), _integers("b", b, _QUANTISED)
    if a.dtype.name != b.dtype.name:
        raise TypeError(f"a and b must share one type, but they are {a.dtype} and {b.dtype}")
    dtype = np.dtype(a.dtype.name)
    _numbers(dtype, qa, qb, qout, scale)  # empty arrays have no launch to check them
    kernel = QUANTIZED.choose(backend, device)
    return _broadcast(kernel, a, b, dtype, out, device, qa=qa, qb=qb, qout=qout, scale=scale)


def _broadcast(
    kernel: Kernel, a: np.ndarray, b: np.ndarray, dtype: np.dtype, out: np.ndarray | None,
    device: DeviceName, **options: object,
) -> np.ndarray:  # fmt: skip
    """Broadcast the operands, and give the kernel contiguous rows of them."""
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not broadcast") from None
    out = np.empty(shape, dtype) if out is None else writable(out)
    check_out(on_host("out", out), shape, dtype, "equiv")
    if not out.size:
        return out
    if kernel.backend == "opencl":
        width = shape[-1] if shape else 1
        c = np.empty((out.size // width, width), dtype)
        rows = [_as_rows(x, shape) for x in (a, b)]
        out[...] = apply(kernel, rows, c, device, **options).reshape(shape)
        return out
    # NumPy's iterator buffers whatever is strided, broadcast or byte-swapped, a piece at a time.
    each: list = ["contig", "aligned", "overlap_assume_elementwise"]
    with np.nditer(
        [a, b, out],
        ["external_loop", "buffered", "grow_inner", "copy_if_overlap"],
        [["readonly", *each], ["readonly", *each], ["writeonly", *each]],
        [a.dtype.name, b.dtype.name, dtype.name],
        buffersize=1 << 16,
    ) as runs:
        for x, y, z in runs:
            apply(kernel, (x[None], y[None]), z[None], device, **options)
    return out


def _as_rows(x: np.ndarray, shape: Shape) -> np.ndarray:
    """Return `x` broadcast to rows of the result's width. One row stays one, and is repeated."""
    width = shape[-1] if shape else 1
    wanted = (*(1 for _ in shape[:-1]), width) if math.prod(x.shape[:-1]) == 1 else shape
    return np.broadcast_to(x, wanted).reshape(-1, width)


# The launches


def _plain_on_cpu(
    host: Host, a: Array, b: Array, c: Array, shift: int = 0, overflow: str = "saturate"
) -> None:
    _check_plain(c.dtype, shift, overflow)
    constants = _range(c) | {"SATURATE": overflow != "wrap"}
    host.run("pixelwise", a, b, c, int(shift), mode="for_each", constants=constants)


def _plain_on_device(
    device: Gpu, a: Array, b: Array, c: Array, shift: int = 0, overflow: str = "saturate"
) -> None:
    _check_plain(c.dtype, shift, overflow)
    lanes = vector_lanes(c.shape[1], c.itemsize)
    wide = vector_type("long" if 4 in (a.itemsize, b.itemsize) else "int", lanes)
    _launch(
        device, "pixelwise", a, b, c, int(shift),
        A_TYPE=C_TYPES[a.dtype.name], B_TYPE=C_TYPES[b.dtype.name],
        WIDE=wide, WIDEN=f"convert_{wide}",
        NARROW=f"convert_{_vector_of(c)}{'' if overflow == 'wrap' else '_sat'}",
    )  # fmt: skip


def _quantized_on_cpu(
    host: Host, a: Array, b: Array, c: Array, qa: Quant, qb: Quant, qout: Quant, scale: float = 1
) -> None:
    numbers = _numbers(c.dtype, qa, qb, qout, scale)
    host.run("pixelwise.quantized", a, b, c, *numbers, mode="for_each", constants=_range(c))


def _quantized_on_device(
    device: Gpu, a: Array, b: Array, c: Array, qa: Quant, qb: Quant, qout: Quant, scale: float = 1
) -> None:
    lanes = vector_lanes(c.shape[1], c.itemsize)
    real, whole = vector_type("float", lanes), vector_type("int", lanes)
    _launch(
        device, "quantized", a, b, c, *_numbers(c.dtype, qa, qb, qout, scale),
        REAL=real, TO_REAL=f"convert_{real}", WIDEN=f"convert_{whole}",
        ROUND=f"convert_{_vector_of(c)}_sat_rte",
    )  # fmt: skip


def _launch(
    device: Gpu, function: str, a: Array, b: Array, c: Array, *numbers: Argument, **macros: str
) -> None:
    rows, width = c.shape
    lanes = vector_lanes(width, c.itemsize)
    steps = [width if x.shape[0] > 1 else 0 for x in (a, b)]
    macros |= {"V": str(lanes), "C_TYPE": C_TYPES[c.dtype.name], "OUT": _vector_of(c)}
    program, grid = device.program("pixelwise", np.uint8, **macros), (pieces(width, lanes), rows)
    device.call(program, function, grid, None, rows, width, *steps, a, b, c, *numbers)


def vector_lanes(width: int, itemsize: int) -> int:
    """Return V, the lanes in a vector: 16 bytes of output, halved until it fits in the row."""
    return min(16 // itemsize, 1 << (width.bit_length() - 1))


def _vector_of(c: Array) -> str:
    return vector_type(C_TYPES[c.dtype.name], vector_lanes(c.shape[1], c.itemsize))


def _range(c: Array) -> dict[str, int]:
    return {"LOWEST": np.iinfo(c.dtype).min, "HIGHEST": np.iinfo(c.dtype).max}


# Checks


def _check_plain(dtype: np.dtype, shift: int, overflow: str) -> None:
    _checked_type("the result", dtype, _PLAIN)
    whole_number("shift", shift, 0, 15)
    if overflow not in ("saturate", "wrap"):
        raise ValueError(f'overflow is "saturate" or "wrap", not {overflow!r}')


def _numbers(dtype: np.dtype, qa: Quant, qb: Quant, qout: Quant, scale: float) -> list[np.generic]:
    numbers: list[np.generic] = []
    limits = np.iinfo(_checked_type("the result", dtype, _QUANTISED))
    for name, quant in (("qa", qa), ("qb", qb), ("qout", qout)):
        if not isinstance(quant, Quant):
            raise TypeError(f"{name} must be a lk.Quant(scale, zero_point), not {quant!r}")
        zero = whole_number(f"the zero point of {name}", quant.zero_point, limits.min, limits.max)
        numbers += [_scale(quant.scale), np.int32(zero)]
    return [*numbers, _scale(scale)]


def _integers(name: str, x: ArrayLike, types: tuple[str, ...]) -> np.ndarray:
    x = on_host(name, x)
    _checked_type(name, x.dtype, types)
    return x


def _checked_type(name: str, dtype: np.dtype, types: tuple[str, ...]) -> np.dtype:
    if dtype.name not in types:
        raise TypeError(f"{name} has type {dtype}, but must be one of {', '.join(types)}")
    return np.dtype(dtype.name)


def _scale(scale: float) -> np.float32:
    with np.errstate(over="ignore"):
        if not isinstance(scale, Real) or not 0 < np.float32(float(scale)) < np.inf:
            raise ValueError(f"a scale must be positive and finite in float32, not {scale!r}")
    return np.float32(float(scale))


PLAIN = on_both(
    "pixelwise_mul", PIXELWISE, _plain_on_cpu, _plain_on_device, "pixelwise",
    options=("shift", "overflow"),
)  # fmt: skip
QUANTIZED = on_both(
    "pixelwise_mul_quantized", PIXELWISE, _quantized_on_cpu, _quantized_on_device, "pixelwise",
    options=("qa", "qb", "qout", "scale"),
    trace_settings=dict.fromkeys(("qa", "qb", "qout"), Quant(1)),
)  # fmt: skip
