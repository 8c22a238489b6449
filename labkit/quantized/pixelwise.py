"""Element-wise multiplies of small integers, plain and quantised, on either back end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from labkit.kernel import pieces, whole_number
from labkit.opencl.device import Device
from labkit.opencl.source import C_TYPES, vector_macros
from labkit.operands import check_out, on_host
from labkit.reshape import machine_for

_PLAIN = ("uint8", "int8", "int16", "int32")
_QUANTISED = ("uint8", "int8", "int16")
Launch = Callable[[Any, Any, Any, Any], None]  # of (machine, a, b, c)


@dataclass(frozen=True)
class Quant:
    """An integer q stands for (q - zero_point) * scale."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        _scale(self.scale)
        whole_number("zero_point", self.zero_point, -(2**15), 2**15 - 1)


def pixelwise_mul(
    a: Any,
    b: Any,
    *,
    shift: int = 0,
    overflow: str = "saturate",
    dtype: Any = None,
    out: Any = None,
    backend: str = "cpu",
    device: Any = None,
) -> np.ndarray:
    """(a * b) >> shift, computed wide and then narrowed by saturating or wrapping."""
    a, b = _integers("a", a, _PLAIN), _integers("b", b, _PLAIN)
    if dtype is None:
        dtype = out.dtype if isinstance(out, np.ndarray) else np.result_type(a, b)
    dtype = _among("the result", np.dtype(dtype), _PLAIN)
    return _apply(
        plain_kernel(dtype, shift, overflow), machine_for(backend, device), a, b, dtype, out
    )


def pixelwise_mul_quantized(
    a: Any,
    b: Any,
    qa: Quant,
    qb: Quant,
    qout: Quant,
    *,
    scale: float = 1.0,
    out: Any = None,
    backend: str = "cpu",
    device: Any = None,
) -> np.ndarray:
    """The product of the real numbers that a and b stand for, times `scale`, quantised by qout."""
    a, b = _integers("a", a, _QUANTISED), _integers("b", b, _QUANTISED)
    if a.dtype.name != b.dtype.name:
        raise TypeError(f"a and b must share one type, but they are {a.dtype} and {b.dtype}")
    dtype = np.dtype(a.dtype.name)
    kernel = quantized_kernel(dtype, qa, qb, qout, scale)
    return _apply(kernel, machine_for(backend, device), a, b, dtype, out)


def plain_kernel(dtype: np.dtype, shift: int = 0, overflow: str = "saturate") -> Launch:
    _among("the result", dtype, _PLAIN)
    if overflow not in ("saturate", "wrap"):
        raise ValueError(f'overflow is "saturate" or "wrap", not {overflow!r}')
    return partial(_plain, shift=whole_number("shift", shift, 0, 15), overflow=overflow)


def quantized_kernel(
    dtype: np.dtype, qa: Quant, qb: Quant, qout: Quant, scale: float = 1
) -> Launch:
    numbers: list[Any] = []
    limits = np.iinfo(_among("the result", dtype, _QUANTISED))
    for name, quant in (("qa", qa), ("qb", qb), ("qout", qout)):
        if not isinstance(quant, Quant):
            raise TypeError(f"{name} must be a lk.Quant(scale, zero_point), not {quant!r}")
        zero = whole_number(f"the zero point of {name}", quant.zero_point, limits.min, limits.max)
        numbers += [_scale(quant.scale), np.int32(zero)]
    return partial(_quantized, numbers=[*numbers, _scale(scale)])


def vector_lanes(width: int, itemsize: int) -> int:
    """V: 16 bytes of output, halved until it fits the row."""
    return min(16 // itemsize, 1 << (width.bit_length() - 1))


def _plain(machine: Any, a: Any, b: Any, c: Any, shift: int, overflow: str) -> None:
    if not isinstance(machine, Device):
        return machine.run("pixelwise", a, b, c, shift, SATURATE=overflow != "wrap", **_range(c))
    wide = "long" if 4 in (a.dtype.itemsize, b.dtype.itemsize) else "int"
    macros = {
        "A_TYPE": C_TYPES[a.dtype.name],
        "B_TYPE": C_TYPES[b.dtype.name],
        "WIDE": wide + "{v}",
        "WIDEN": f"convert_{wide}{{v}}",
        "NARROW": "convert_{out}" + ("" if overflow == "wrap" else "_sat"),
    }
    _on_device(machine, "pixelwise", a, b, c, [shift], macros)


def _quantized(machine: Any, a: Any, b: Any, c: Any, numbers: list[Any]) -> None:
    if not isinstance(machine, Device):
        return machine.run("pixelwise.quantized", a, b, c, *numbers, **_range(c))
    macros = {
        "REAL": "float{v}",
        "TO_REAL": "convert_float{v}",
        "WIDEN": "convert_int{v}",
        "ROUND": "convert_{out}_sat_rte",
    }
    _on_device(machine, "quantized", a, b, c, numbers, macros)


def _on_device(
    device: Device, function: str, a: Any, b: Any, c: Any, numbers: Any, macros: dict[str, str]
) -> None:
    rows, width = c.shape
    lanes = vector_lanes(width, c.dtype.itemsize)
    out = vector_macros("OUT", c.dtype, lanes)
    names = {"v": lanes if lanes > 1 else "", "out": out["OUT"]}
    steps = [width if x.shape[0] > 1 else 0 for x in (a, b)]
    device.run(
        f"pixelwise.{function}", (pieces(width, lanes), rows), None,
        rows, width, *steps, a, b, c, *numbers,
        dtype=np.uint8, V=lanes, C_TYPE=C_TYPES[c.dtype.name], **out,
        **{name: text.format(**names) for name, text in macros.items()},
    )  # fmt: skip


def _apply(kernel: Launch, machine: Any, a: Any, b: Any, dtype: np.dtype, out: Any) -> np.ndarray:
    """Broadcast the operands, and give the kernel contiguous runs of them."""
    try:
        shape = np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not broadcast") from None
    if out is None:
        out = np.empty(shape, dtype)
    check_out(out, shape, dtype, "equiv")
    on_host("out", out)
    if not out.size:
        return out
    if isinstance(machine, Device):
        width = shape[-1] if shape else 1
        c = machine.empty("the result", (out.size // width, width), dtype)
        kernel(machine, _as_rows(machine, "a", a, shape), _as_rows(machine, "b", b, shape), c)
        out[...] = machine.download(c).reshape(shape)
        return out
    # NumPy's iterator buffers whatever is strided, broadcast or byte-swapped, a piece at a time.
    each: Any = ["contig", "aligned", "overlap_assume_elementwise"]
    with np.nditer(
        [a, b, out],
        ["external_loop", "buffered", "grow_inner", "copy_if_overlap"],
        [["readonly", *each], ["readonly", *each], ["writeonly", *each]],
        [a.dtype.name, b.dtype.name, dtype.name],
        buffersize=1 << 16,
    ) as runs:
        for run in runs:
            kernel(machine, *run)
    return out


def _as_rows(device: Device, name: str, x: np.ndarray, shape: tuple[int, ...]) -> Any:
    """A single row stays one, and the kernel repeats it. Anything else is spelled out."""
    width = shape[-1] if shape else 1
    wanted = (*(1 for _ in shape[:-1]), width) if math.prod(x.shape[:-1]) == 1 else shape
    return device.upload(name, np.broadcast_to(x, wanted).astype(x.dtype.name).reshape(-1, width))


def _range(c: Any) -> dict[str, int]:
    return {"LOWEST": np.iinfo(c.dtype).min, "HIGHEST": np.iinfo(c.dtype).max}


def _integers(name: str, x: Any, types: tuple[str, ...]) -> np.ndarray:
    x = on_host(name, x)
    _among(name, x.dtype, types)
    return x


def _among(name: str, dtype: np.dtype, types: tuple[str, ...]) -> np.dtype:
    if dtype.name not in types:
        raise TypeError(f"{name} has type {dtype}, but must be one of {', '.join(types)}")
    return np.dtype(dtype.name)


def _scale(scale: Any) -> np.float32:
    with np.errstate(over="ignore"):
        if not isinstance(scale, Real) or not 0 < np.float32(float(scale)) < np.inf:
            raise ValueError(f"a scale must be positive and finite in float32, not {scale!r}")
    return np.float32(float(scale))
