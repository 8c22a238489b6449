"""The rungs, in teaching order, and which of them is fastest for a product."""

import copyreg
import inspect
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from labkit import classic
from labkit.builtin import Rung
from labkit.core.kernel import Backend, Size
from labkit.core.machine import Order, Shape
from labkit.core.semiring import PLUS_TIMES, SEMIRINGS, Semiring
from labkit.cpu import partition, unrolled
from labkit.cpu import rungs as cpu
from labkit.opencl import rungs as cl
from labkit.opencl import tensor, warpgroups
from labkit.opencl.device import Device
from labkit.opencl.driver import is_gpu

#: Below this many multiply-adds, packing costs more than it saves.
TINY = 8192


def _rung(name: str, idea: str, launch: Callable[..., None], *files: str) -> partial[Rung]:
    """Start a rung whose source is these files. Call the result with any further fields."""
    backend: Backend = "opencl" if name.startswith("cl.") else "cpu"
    return partial(Rung, name=name, idea=idea, backend=backend, launch=launch, files=files)


def _no_launch(*arguments: object) -> None:
    raise AssertionError("a plan launches the rung that `dispatch` returns")


def _classic_cl(m: int, n: int, dtype: np.dtype, order: Order) -> Rung:
    """Return cl.private if all operands are column-major, and cl.naive if not."""
    return RUNGS["cl.private" if order == "F" else "cl.naive"]


#: These stay right when K is padded with the identity. A learner's own semiring may not.
_BUILT_IN_SEMIRINGS = tuple(SEMIRINGS.values())
_GROUPS = {"group_x": (1, 2, 4, 8, 16, 32, 64), "group_y": (1, 2, 4, 8, 16)}
_TWO_WARPS = {"group_x": 32, "group_y": 2}
_TILES, _WIDTHS = (2, 4, 8, 16, 32), (2, 4, 8, 16, 32, 64)
_BLOCKS = {
    "block_k": (64, 128, 192, 256, 384, 512, 768),
    "block_n": (64, 128, 192, 256, 384, 512, 1024),
    "block_m": (96, 384, 1026, 2052, 4098),
    "width": _WIDTHS,
}
_SMALL_BLOCKS = {"width": 4, "block_m": 12, "block_n": 8, "block_k": 8}
_TOGETHER = "four warps run each of its instructions together"

# fmt: off
LADDER = (
    _rung("python.naive", "the triple loop, interpreted", cpu.interpreted, "interpreted.py")(
        order=None, strided=True, takes_stack=lambda a, b: True, semirings=None,
        limit=cpu.interpreted_limit, compiled=False),
    _rung("cpu.naive", "the same loop, compiled", cpu.naive, "naive.py")(
        order=None, strided=True, takes_stack=lambda a, b: True, semirings=None, traffic=lambda: 2),
    _rung("cpu.reordered", "the loops in another order", cpu.reordered, "reordered.py")(
        order=None, choices={"loops": ("ijk", "ikj", "jik", "jki", "kij", "kji")},
        defaults=cpu.reordered_defaults, trace_settings={"loops": "ikj"}, traffic=lambda: 4),
    _rung("cpu.dot", "one DOT per element", cpu.dot, "dot.py")(
        order=None, strided=True, traffic=lambda: 2, side_path=True),
    _rung("cpu.axpy", "one AXPY per k and line of C", cpu.axpy, "axpy.py")(traffic=lambda: 3,
        side_path=True),
    _rung("cpu.unrolled", "small results held in scalars", cpu.unrolled)(
        generate=partial(unrolled.generate, 4), order=None, strided=True,
        takes_stack=lambda a, b: True, limit=cpu.unrolled_limit, any_shape=False, side_path=True),
    _rung("cpu.threaded", "AXPY on a range of lines per thread", cpu.threaded,
          "threaded.py", "axpy.py")(threaded=True, traffic=lambda: 3, side_path=True),
    _rung("cpu.classic", "a table picks a kernel for the shape", _no_launch)(
        generate=partial(inspect.getsource, classic), threaded=True,
        dispatch=lambda *case: RUNGS[classic.choose(*case).name], side_path=True),
    _rung("cpu.blocked", "blocks that stay in the cache", cpu.blocked, "blocked.py")(
        choices={"tile": (2, 4, 8, 16, 32, 64, 128, 256, 512)}, defaults=cpu.blocked_defaults,
        trace_settings={"tile": 4}, traffic=lambda tile: 3 + 1 / tile, side_path=True),
    _rung("cpu.simd", "a tile of C in vector registers", cpu.simd, "simd.py")(
        choices={"width": _WIDTHS}, defaults=cpu.simd_defaults, trace_settings={"width": 4},
        traffic=lambda width: 1 / 6 + 1 / width),
    _rung("cpu.panels", "blocks of A and B, packed into panels", cpu.panels, "panels.py")(
        choices=_BLOCKS, defaults=partition.block_defaults, trace_settings=_SMALL_BLOCKS,
        traffic=lambda width: 1 / 6 + 1 / width),
    _rung("cpu.packed", "panels on every core, or a kernel for an odd shape", partition.packed,
          "packed.py", "matvec.py", "stack.py")(
        strided=True, takes_stack=partition.takes_stack, semirings=None, threaded=True,
        choices=_BLOCKS | {"narrow": (0, 128, 512, 2048), "small": (0, 32, 128, 512)},
        defaults=partition.defaults, traffic=lambda width: 1 / 6 + 1 / width,
        trace_settings=_SMALL_BLOCKS | {"narrow": partition.NARROW, "small": 0}),
    _rung("cpu.int8", "four 8-bit products in each lane", partition.int8, "int8.py")(
        dtypes=("int8", "uint8"), threaded=True, defaults=partition.int8_defaults,
        choices=_BLOCKS | {"block_k": (256, 512, 1024, 2048, 3072), "group": (2, 4)},
        trace_settings=_SMALL_BLOCKS | {"group": 4}, traffic=lambda width: 1 / 6 + 1 / width),
    _rung("cl.naive", "one work-item per element", cl.naive, "naive.cl")(
        semirings=None, choices=_GROUPS, defaults=cl.group_defaults, trace_settings=_TWO_WARPS,
        traffic=lambda: 2),
    _rung("cl.coalesced", "neighbouring items read neighbouring elements", cl.coalesced,
          "coalesced.cl")(
        choices=_GROUPS, defaults=cl.group_defaults, trace_settings=_TWO_WARPS, traffic=lambda: 2),
    _rung("cl.tiled", "tiles in local memory", cl.tiled, "tiled.cl")(
        semirings=None, choices={"tile": _TILES}, defaults=cl.tiled_defaults,
        trace_settings={"tile": 4}, traffic=lambda tile: 2 / tile),
    _rung("cl.transposed", "B transposed first, through local memory", cl.transposed,
          "transposed.cl")(
        choices={"tile": _TILES, "pad": (0, 1)}, defaults=cl.transposed_defaults,
        trace_settings={"tile": 4, "pad": 1}, traffic=lambda tile: 2 / tile, side_path=True),
    _rung("cl.reshaped", "both operands reshaped, and a tile of C per item", cl.reshaped,
          "reshaped.cl", "reshape.cl")(
        dtypes=("float16", "float32", "float64"), traffic=lambda: 1 / 4 + 1 / 4, side_path=True),
    _rung("cl.private", "column-major tiles in private memory", cl.private, "private.cl")(
        order="F", choices=_GROUPS, defaults=cl.private_defaults, trace_settings=_TWO_WARPS,
        traffic=lambda: 1 / 16 + 1 / 8, side_path=True),
    _rung("cl.classic", "the order of the operands picks a kernel", _no_launch)(
        generate=partial(inspect.getsource, _classic_cl), dispatch=_classic_cl, side_path=True),
    _rung("cl.column", "a column of results for each item", cl.column, "column.cl")(
        choices={"tile": (4, 8, 16, 32, 64), "per_item": (1, 2, 4, 8, 16)},
        defaults=cl.column_defaults, trace_settings={"tile": 4, "per_item": 2},
        traffic=lambda tile: 2 / tile),
    _rung("cl.register", "a tile of C in each item's registers", cl.register, "register.cl")(
        semirings=None, defaults=cl.register_defaults, traffic=lambda tile: 2 / tile,
        choices={"tile": (8, 16, 32, 64, 128), "per_item": (1, 2, 4, 8),
                 "depth": (4, 8, 16, 32, 64)},
        trace_settings={"tile": 8, "per_item": 2, "depth": 4}),
    _rung("cl.vector", "four elements in each load and store", cl.vector, "vector.cl")(
        defaults=cl.vector_defaults, traffic=lambda tile: 2 / tile,
        choices={"tile": (8, 16, 32, 64, 128), "per_item": (4, 8), "depth": (4, 8, 16, 32)},
        trace_settings={"tile": 8, "per_item": 4, "depth": 4}),
    _rung("cl.pipelined", "the next tiles arrive while these are multiplied", cl.pipelined,
          "pipelined.cl")(
        semirings=_BUILT_IN_SEMIRINGS, defaults=cl.pipelined_defaults,
        choices={"tile_m": (16, 32, 64, 128, 256), "tile_n": (32, 64, 128, 256),
                 "item_m": (4, 8, 16), "item_n": (4, 8, 16), "depth": (8, 16, 32),
                 "parts": (1, 2, 3, 4, 8)},
        trace_settings={"tile_m": 16, "tile_n": 32, "item_m": 4, "item_n": 4, "depth": 8,
                        "parts": 1},
        traffic=lambda tile_m, tile_n: 1 / tile_m + 1 / tile_n),
    _rung("cl.mma", "tensor cores, on float16", tensor.mma, "mma.cl")(
        dtypes=("float16",), defaults=tensor.mma_defaults, tensor_cores=True,
        choices={"tile": (16, 32, 64), "warps": (1, 2), "model": (0, 1)},
        trace_settings={"tile": 16, "warps": 1, "model": 1}, traffic=lambda tile: 2 / tile),
    _rung("cl.tensor", "cl.mma on float32, split into pairs of float16", tensor.tensor,
          "tensor.cl", "split.cl", "fragments.cl")(
        dtypes=("float32",), traffic=lambda: 2 / 64, tensor_cores=True, side_path=True,
        choices={"model": (0, 1)}, defaults=lambda gpu, a, b: [{"model": 0}],
        untraceable="its smallest launch is too long for a trace. cl.mma has its instruction"),
    _rung("cl.wgmma", "four warps in each instruction, fed by a copy engine", warpgroups.wgmma,
          "wgmma.cl")(
        dtypes=("float16",), rounds_to_float16=True, tensor_cores=True,
        choices={"tile_n": warpgroups.WIDTHS}, defaults=warpgroups.defaults,
        traffic=lambda tile_n: 1 / 128 + 1 / tile_n, untraceable=_TOGETHER),
    _rung("cl.warpgroup", "float32, split into pairs of float16", warpgroups.warpgroup,
          "warpgroup.cl", "split.cl")(
        dtypes=("float32", "float16"), rounds_to_float16=True, tensor_cores=True,
        choices={"tile_n": warpgroups.WIDTHS[:2]}, defaults=warpgroups.defaults,
        traffic=lambda tile_n: 1 / 128 + 1 / tile_n, untraceable=_TOGETHER),
)
# fmt: on
RUNGS: dict[str, Rung] = {rung.name: rung for rung in LADDER}
#: The rungs that "auto" gives large products to.
TOP = (RUNGS["cpu.packed"], RUNGS["cl.register"], RUNGS["cl.pipelined"])


def kernels() -> list[Rung]:
    """Return the rungs in teaching order."""
    return list(LADDER)


def find_rung(name: object) -> Rung:
    if not isinstance(name, str) or name not in RUNGS:
        raise ValueError(
            f"unknown kernel {name!r}. Give a function f(a, b, c), or one of {', '.join(RUNGS)}"
        )
    return RUNGS[name]


# Another process has its own ladder, so a rung goes there by its name.
copyreg.pickle(Rung, lambda rung: (find_rung, (rung.name,)))


def fastest(
    sizes: Size, batch: Shape, dtype: np.dtype, given: Sequence[np.dtype], semiring: Semiring,
    device: Device | None,
) -> Rung:  # fmt: skip
    """Return the rung for kernel="auto". The sums have `dtype`, and the operands types `given`."""
    (m, n, k), floats = sizes, dtype.kind == "f"
    if device is None:
        if m * n * k > TINY and semiring is PLUS_TIMES and RUNGS["cpu.int8"].reads(given):
            return RUNGS["cpu.int8"]
        if m * n * k > TINY or (batch and partition.is_stack(batch[-1], m, n, k)):
            return RUNGS["cpu.packed"]
        unrolls = batch and floats and semiring is PLUS_TIMES and cpu.can_unroll(m, n)
        return RUNGS["cpu.unrolled" if unrolls else "cpu.naive"]
    if semiring is PLUS_TIMES and RUNGS["cl.mma"].reads(given) and tensor.available(device):
        # Only for float16 are tensor cores as accurate as ordinary arithmetic, whatever the values.
        return RUNGS["cl.wgmma" if warpgroups.works(device) else "cl.mma"]
    if min(m, n) < 16 and max(m, n) < 128:
        return RUNGS["cl.tiled"]
    if floats and semiring is PLUS_TIMES and not is_gpu(device.info):
        return RUNGS["cl.reshaped"]  # a CPU has caches, so tiles and barriers only cost it time
    roomy = device.info.max_work_group_size >= 64 and device.info.local_mem_size >= 16 << 10
    return RUNGS[
        "cl.pipelined" if floats and roomy and semiring in SEMIRINGS.values() else "cl.register"
    ]
