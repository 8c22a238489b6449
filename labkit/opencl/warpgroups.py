"""How the rungs for Hopper's warpgroups are launched."""

from functools import partial

import numpy as np

from labkit.core.errors import CompileError, DoesNotFit, Unsupported
from labkit.core.integers import pieces
from labkit.core.kernel import Params
from labkit.core.machine import Array
from labkit.opencl import hopper
from labkit.opencl.build import compile_source
from labkit.opencl.device import Device
from labkit.opencl.gpu import Gpu
from labkit.opencl.program import Program
from labkit.opencl.rungs import padded
from labkit.opencl.splitting import ALIGNMENT, split

TILE_M = 128
WIDTHS = (64, 128, 192, 256)
ITEMS = 288  # two warpgroups, and the loading warp
RING_BYTES = 192 << 10
MAP_BYTES = 128
_PIECES = {"wgmma": 1, "warpgroup": 2}  # how many float16 stand for one element


def available(gpu: Gpu) -> bool:
    return gpu.generation == (9, 0)


def works(device: Device) -> bool:
    """Say whether this is a Hopper GPU whose driver accepts cl.wgmma."""
    if not available(device):
        return False
    source = _program(device, "wgmma", WIDTHS[-1], is_aligned=True, is_half=True).source
    try:
        compile_source(device.queue.context, device.info, source)
    except (CompileError, Unsupported):
        return False
    return True


def wgmma(gpu: Gpu, a: Array, b: Array, c: Array, tile_n: int) -> None:
    _check(gpu, "cl.wgmma", tile_n, WIDTHS)
    k = a.shape[1]
    # The copy engine needs each row to start at a multiple of 16 bytes.
    copier = gpu.program("edges", np.uint16, T4="ushort4")
    tiles = [(1, ALIGNMENT if x.shape[1] % 8 else 1) for x in (a, b)]
    a, b = padded(gpu, copier, a, b, *tiles)
    _multiply(gpu, "wgmma", tile_n, k, a, b, c)


def warpgroup(gpu: Gpu, a: Array, b: Array, c: Array, tile_n: int) -> None:
    if a.dtype == np.float16:  # there is nothing to split
        return wgmma(gpu, a, b, c, tile_n)
    _check(gpu, "cl.warpgroup", tile_n, WIDTHS[:2])
    left, right = split(gpu, a, b)
    _multiply(
        gpu, "warpgroup", tile_n, a.shape[1], left.halves, right.halves, c,
        left.largest, right.largest,
    )  # fmt: skip


def defaults(gpu: Gpu, a: Array, b: Array) -> list[Params]:
    """Choose the width of tile with which the busiest compute unit ends first."""
    # With float32, the totals take half of the registers.
    widths = WIDTHS if a.dtype == np.float16 else WIDTHS[:2]
    return [{"tile_n": min(widths, key=partial(_cost, gpu, a.shape[0], b.shape[1]))}]


def _cost(gpu: Gpu, m: int, n: int, tile_n: int) -> int:
    waves = pieces(pieces(m, TILE_M) * pieces(n, tile_n), gpu.capacity.units)
    return waves * (tile_n + 40)  # a narrow tile loads as much of A as a wide one


def _multiply(
    gpu: Gpu, file: str, tile_n: int, k: int, a: Array, b: Array, c: Array,
    *more: Array,
) -> None:  # fmt: skip
    """Launch one group for each compute unit. Each takes several tiles, if there are that many."""
    m, n = c.shape
    groups = min(pieces(m, TILE_M) * pieces(n, tile_n), gpu.capacity.units)
    program = _program(gpu, file, tile_n, n % 4 == 0, c.dtype == np.float16)
    maps = gpu.empty("tensor maps", (groups, 2, MAP_BYTES), np.int8)
    gpu.call(
        program, "matmul", groups * ITEMS, ITEMS,
        m, n, k, a, a.shape[1], b, b.shape[1], maps, c, *more,
    )  # fmt: skip


def _program(gpu: Gpu, file: str, tile_n: int, is_aligned: bool, is_half: bool) -> Program:
    plain = gpu.program(
        file, np.float32, TILE_N=tile_n, PIECES=_PIECES[file], RING_BYTES=RING_BYTES,
        ALIGNED=int(is_aligned), HALF_RESULT=int(is_half), **hopper.macros(tile_n),
    )  # fmt: skip
    return Program(plain.source._replace(edit=hopper.edit(RING_BYTES + 1024)))  # room to align it


def _check(gpu: Gpu, name: str, tile_n: int, widths: tuple[int, ...]) -> None:
    if not available(gpu):
        raise Unsupported(
            f"{name} needs an NVIDIA GPU of compute capability 9.0, such as an H100, and this "
            f"is {gpu.name}. cl.pipelined runs on any device"
        )
    if tile_n not in widths:
        raise DoesNotFit(f"tile_n is one of {', '.join(map(str, widths))}, not {tile_n}")
