"""The rungs, in teaching order."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from labkit import classic
from labkit.cpu import build, partition, unrolled
from labkit.cpu import rungs as cpu
from labkit.cpu.learner import from_function
from labkit.kernel import Kernel
from labkit.opencl import rungs as cl
from labkit.opencl import source, tensor


def _cpu(name: str, idea: str, launch: Any, *files: str, **more: Any) -> Kernel:
    more.setdefault("read_source", lambda: "\n\n".join(map(build.read, files)))
    return Kernel(name, idea, "cpu", launch, **more)


def _cl(name: str, idea: str, launch: Any, *files: str, **more: Any) -> Kernel:
    more.setdefault("read_source", lambda: "\n".join(map(source.read, files)))
    return Kernel(name, idea, "opencl", launch, **more)


def _classic_cl(m: int, n: int, dtype: Any, order: str) -> str:
    """cl.private if all operands are column-major, else cl.naive."""
    return "cl.private" if order == "F" else "cl.naive"


_ANYTHING: dict[str, Any] = {"order": None, "strided": True, "batched": True, "semirings": True}
_GROUPS = {"group_x": (1, 2, 4, 8, 16, 32, 64), "group_y": (1, 2, 4, 8, 16)}
_WARPS: dict[str, Any] = {
    "choices": _GROUPS, "defaults": cl.group_defaults, "small": {"group_x": 32, "group_y": 2},
}  # fmt: skip
_WIDTHS = (2, 4, 8, 16, 32, 64)

# fmt: off
LADDER = (
    _cpu("python.naive", "the triple loop, interpreted", cpu.interpreted, "interpreted",
         limit=cpu.interpreted_limit, **_ANYTHING),
    _cpu("cpu.naive", "the same loop, compiled", cpu.naive, "naive", traffic="2", **_ANYTHING),
    _cpu("cpu.reordered", "the loops in another order", cpu.reordered, "reordered", order=None,
         choices={"loops": ("ijk", "ikj", "jik", "jki", "kij", "kji")},
         defaults=cpu.reordered_defaults, small={"loops": "ikj"}, traffic="4"),
    _cpu("cpu.dot", "one DOT per element", cpu.dot, "dot", order=None, strided=True, traffic="2"),
    _cpu("cpu.axpy", "one AXPY per k and line of C", cpu.axpy, "axpy", traffic="3"),
    _cpu("cpu.unrolled", "small results held in scalars", cpu.unrolled,
         read_source=partial(unrolled.generate, 4), limit=cpu.unrolled_limit,
         order=None, strided=True, batched=True),
    _cpu("cpu.threaded", "AXPY on a range of lines per thread", cpu.threaded, "threaded", "axpy",
         traffic="3"),
    _cpu("cpu.classic", "a table picks a kernel for the shape", None,
         read_source=partial(inspect.getsource, classic),
         hand_over=lambda *case: classic.choose(*case).name),
    _cpu("cpu.blocked", "tiles that stay in the cache", cpu.blocked, "blocked",
         choices={"tile": (2, 4, 8, 16, 32, 64, 128, 256, 512)},
         defaults=cpu.blocked_defaults, small={"tile": 4}, traffic="3 + 1/tile"),
    _cpu("cpu.simd", "a tile of C in vector registers", cpu.simd, "simd",
         choices={"width": _WIDTHS}, defaults=cpu.simd_defaults, small={"width": 4},
         traffic="1/6 + 1/width"),
    _cpu("cpu.packed", "packed panels, cache blocks and threads", partition.packed,
         "packed", "matvec", "stack", strided=True, batched=True, semirings=True,
         defaults=partition.defaults, traffic="1/6 + 1/width",
         choices={"block_k": (64, 128, 192, 256, 384, 512, 768),
                  "block_n": (64, 128, 192, 256, 384, 512, 1024),
                  "block_m": (96, 384, 1026, 2052, 4098), "width": _WIDTHS,
                  "narrow": (0, 128, 512, 2048)},
         small={"width": 4, "block_m": 12, "block_n": 8, "block_k": 8, "narrow": 0}),
    _cl("cl.naive", "one work-item per element", cl.naive, "naive", semirings=True,
        traffic="2", **_WARPS),
    _cl("cl.coalesced", "neighbouring items read neighbouring elements", cl.coalesced, "coalesced",
        traffic="2", **_WARPS),
    _cl("cl.tiled", "tiles in local memory", cl.tiled, "tiled", semirings=True, traffic="2/tile",
        choices={"tile": (2, 4, 8, 16, 32)}, defaults=cl.tiled_defaults, small={"tile": 4}),
    _cl("cl.transposed", "B transposed first, through local memory", cl.transposed, "transposed",
        choices={"tile": (2, 4, 8, 16, 32), "pad": (0, 1)},
        defaults=cl.transposed_defaults, small={"tile": 4, "pad": 1}, traffic="2/tile"),
    _cl("cl.reshaped", "both operands reshaped, and a block of C per item", cl.reshaped,
        "reshaped", "reshape", dtypes=("float16", "float32", "float64"), traffic="1/4 + 1/4"),
    _cl("cl.private", "column-major blocks in private memory", cl.private, "private", order="F",
        choices=_GROUPS, defaults=cl.private_defaults, small={"group_x": 32, "group_y": 2},
        traffic="1/16 + 1/8"),
    _cl("cl.classic", "the order of the operands picks a kernel", None,
        read_source=partial(inspect.getsource, _classic_cl), hand_over=_classic_cl),
    _cl("cl.register", "a tile of C in each item's registers", cl.register, "register",
        semirings=True, defaults=cl.register_defaults, traffic="2/tile",
        choices={"tile": (8, 16, 32, 64, 128), "per_item": (1, 2, 4, 8),
                 "depth": (4, 8, 16, 32, 64)},
        small={"tile": 8, "per_item": 2, "depth": 4}),
    _cl("cl.pipelined", "the next tiles arrive while these are multiplied", cl.pipelined,
        "pipelined", padded_semirings=True, defaults=cl.pipelined_defaults,
        choices={"tile_m": (16, 32, 64, 128, 256), "tile_n": (32, 64, 128, 256),
                 "item_m": (4, 8, 16), "item_n": (4, 8, 16), "depth": (8, 16, 32)},
        small={"tile_m": 16, "tile_n": 32, "item_m": 4, "item_n": 4, "depth": 8},
        traffic="1/tile_m + 1/tile_n"),
    _cl("cl.tensor", "tensor cores, on operands split into float16 pairs", tensor.tensor,
        "tensor", "split", dtypes=("float32",), traffic="2/64"),
)
# fmt: on
RUNGS = {rung.name: rung for rung in LADDER}


def kernels() -> list[Kernel]:
    """The rungs in teaching order."""
    return list(LADDER)


def find_kernel(kernel: str | Kernel | Callable[..., Any]) -> Kernel:
    """The rung of that name, or a learner's function f(a, b, c) in the shape of one."""
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return from_function(kernel)
    if not isinstance(kernel, str) or kernel not in RUNGS:
        raise ValueError(
            f"unknown kernel {kernel!r}. Give a function f(a, b, c), or one of {', '.join(RUNGS)}"
        )
    return RUNGS[kernel]
