"""How the rungs that use the instruction mma are launched."""

import numpy as np

from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import pieces, round_up
from labkit.core.kernel import Params
from labkit.core.machine import Array, Shape
from labkit.opencl.gpu import Gpu
from labkit.opencl.rungs import check_sums, sizes
from labkit.opencl.splitting import split

GROUP = 128  # rows and columns of C for one work-group


def available(gpu: Gpu) -> bool:
    return gpu.generation >= (8, 0)


def mma(gpu: Gpu, a: Array, b: Array, c: Array, tile: int, warps: int, model: int) -> None:
    """Launch cl.mma with groups of `warps` × `warps` warps."""
    _check_cores(gpu, "cl.mma", model)
    if tile % 16:
        raise DoesNotFit(f"tile ({tile}) must be a multiple of 16, the instruction's height")
    check_sums(tile * tile // 32)
    m, n, k = sizes(a, b)
    group = gpu.check_group((32 * warps, warps))
    program = gpu.program("mma", np.float32, TILE=tile, WARPS=warps**2, MODEL=model)
    gpu.call(program, "matmul", (pieces(n, tile) * 32, pieces(m, tile)), group, m, n, k, a, b, c)


def mma_defaults(gpu: Gpu, a: Array, b: Array) -> list[Params]:
    if not available(gpu):
        return [{"tile": 16, "warps": 1, "model": 1}]
    is_large = a.shape[0] * b.shape[1] >= GROUP**2 * gpu.capacity.units
    return [{"tile": 64 if is_large else 32, "warps": 2, "model": 0}]


def tensor(gpu: Gpu, a: Array, b: Array, c: Array, model: int) -> None:
    _check_cores(gpu, "cl.tensor", model)
    m, n, k = sizes(a, b)
    left, right = split(gpu, a, b)
    a_pitch, b_pitch = left.halves.shape[1], right.halves.shape[1]
    a_packed = _fragments(gpu, "A", left.halves, m, k, (a_pitch, 1, m * a_pitch))
    b_packed = _fragments(gpu, "B", right.halves, n, k, (1, b_pitch, b_pitch // 2))
    gpu.call(
        gpu.program("tensor", np.float32, WARPS=4, MODEL=model), "matmul",
        (pieces(n, GROUP) * 64, pieces(m, GROUP) * 2), (64, 2),
        m, n, a_packed.shape[1], a_packed, b_packed, left.largest, right.largest, c,
    )  # fmt: skip


def _fragments(gpu: Gpu, name: str, halves: Array, lines: int, k: int, strides: Shape) -> Array:
    """Return a split operand with the axes [warp, step, fragment, high or low, lane, 8].

    `strides` count the elements to the next line, to the next k, and to the low piece.
    """
    fragments, steps = round_up(lines, GROUP) // 16, pieces(k, 16)
    packed = gpu.empty(f"fragments of {name}", (fragments // 4, steps, 4, 2, 32, 8), np.float16)
    gpu.call(
        gpu.program("fragments", np.uint16), "pack_fragments", (steps * 32, fragments), None,
        lines, k, *strides, steps, fragments, int(name == "B"), halves, packed,
    )  # fmt: skip
    return packed


def _check_cores(gpu: Gpu, name: str, model: int) -> None:
    if not (model or available(gpu)):
        raise Unsupported(
            f"{name} needs an NVIDIA GPU of compute capability 8.0 or more, and this is "
            f"{gpu.name}. cl.pipelined runs on any device, and model=1 imitates tensor cores slowly"
        )
