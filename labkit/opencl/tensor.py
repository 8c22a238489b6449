"""How the rungs for tensor cores are launched. For float32, both operands are split first."""

import numpy as np

from labkit.core.errors import DoesNotFit, Unsupported
from labkit.core.integers import pieces, round_up
from labkit.core.kernel import Params
from labkit.core.machine import Array
from labkit.opencl import hopper
from labkit.opencl.gpu import Gpu
from labkit.opencl.program import Program
from labkit.opencl.rungs import check_sums, sizes

GROUP = 128  # rows and columns of C for one work-group
ITEMS = 128  # work-items that find the largest element of one row
SHARE = 64  # elements of a column among which one item finds the largest
#: cl.warpgroup's buffers in local memory: how many there are, and how much of K each holds.
STAGES, STAGE_DEPTH = 3, 64


def capability(gpu: Gpu) -> tuple[int, int]:
    """Return an NVIDIA GPU's compute capability, or zeros for any other device."""
    return gpu.generation


def available(gpu: Gpu) -> bool:
    return capability(gpu) >= (8, 0)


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
    a_largest, a_packed = split(gpu, "A", a, m, k, line_stride=k, k_stride=1)
    b_largest, b_packed = split(gpu, "B", b, n, k, line_stride=1, k_stride=n)
    gpu.call(
        gpu.program("tensor", np.float32, WARPS=4, MODEL=model), "matmul",
        (pieces(n, GROUP) * 64, pieces(m, GROUP) * 2), (64, 2),
        m, n, a_packed.shape[1], a_packed, b_packed, a_largest, b_largest, c,
    )  # fmt: skip


def warpgroup(gpu: Gpu, a: Array, b: Array, c: Array) -> None:
    if capability(gpu) != (9, 0):
        raise Unsupported(
            "cl.warpgroup needs an NVIDIA GPU of compute capability 9.0, such as an H100, and this "
            f"is {gpu.name}. cl.pipelined runs on any device"
        )
    m, n, k = sizes(a, b)
    a_largest, a_packed = split_stages(gpu, "A", a, m, k, line_stride=k, k_stride=1)
    b_largest, b_packed = split_stages(gpu, "B", b, n, k, line_stride=1, k_stride=n)
    registers = '"' + ", ".join(f"%{i}" for i in range(64)) + '"'
    plain = gpu.program(
        "warpgroup", np.float32, STAGES=STAGES, REGISTERS=registers, **hopper.MACROS
    )
    stage = 2 * GROUP * STAGE_DEPTH * a.itemsize
    gpu.call(
        Program(plain.source._replace(edit=hopper.edit(STAGES * stage))), "matmul",
        (pieces(n, GROUP) * 288, pieces(m, GROUP)), (288, 1),
        m, n, a_packed.shape[1], a_packed, b_packed, a_largest, b_largest, c,
    )  # fmt: skip


def split(
    gpu: Gpu, name: str, x: Array, lines: int, k: int, line_stride: int, k_stride: int
) -> tuple[Array, Array]:
    """Split an operand for cl.tensor. Return each line's largest size, and the fragments.

    Their axes are [warp, step, fragment, high or low, lane, 8].
    """
    fragments, steps = round_up(lines, GROUP) // 16, pieces(k, 16)
    program, largest = _measure(gpu, name, x, lines, k, k_stride)
    packed = gpu.empty(f"split {name}", (fragments // 4, steps, 4, 2, 32, 8), np.float16)
    gpu.call(
        program, "split", (steps * 32, fragments), None,
        lines, k, line_stride, k_stride, steps, fragments, int(name == "B"), x, largest, packed,
    )  # fmt: skip
    return largest, packed


def split_stages(
    gpu: Gpu, name: str, x: Array, lines: int, k: int, line_stride: int, k_stride: int
) -> tuple[Array, Array]:
    """Split an operand for cl.warpgroup. Return each line's largest size, and the stages.

    Their axes are [group, step, high or low, K / 8, line, 8].
    """
    steps = pieces(k, STAGE_DEPTH)
    program, largest = _measure(gpu, name, x, lines, k, k_stride)
    packed = gpu.empty(f"split {name}", (pieces(lines, GROUP), steps, 2, 8, GROUP, 8), np.float16)
    group = (8, 32) if k_stride == 1 else (GROUP, 2)  # long in the direction that memory runs
    gpu.call(
        program, "split_stages", (round_up(lines, GROUP), 8 * steps), group,
        lines, k, line_stride, k_stride, steps, x, largest, packed,
    )  # fmt: skip
    return largest, packed


def _measure(
    gpu: Gpu, name: str, x: Array, lines: int, k: int, k_stride: int
) -> tuple[Program, Array]:
    largest = gpu.empty(f"sizes of {name}", (lines,), np.float32)
    program = gpu.program("split", np.float32, ITEMS=ITEMS, SHARE=SHARE)
    if k_stride == 1:
        gpu.call(program, "measure_rows", (ITEMS, lines), (ITEMS, 1), k, x, largest)
    else:
        gpu.call(program, "clear", (lines,), None, lines, largest)
        gpu.call(program, "measure_columns", (lines, pieces(k, SHARE)), None, lines, k, x, largest)
    return program, largest


def _check_cores(gpu: Gpu, name: str, model: int) -> None:
    if not (model or available(gpu)):
        raise Unsupported(
            f"{name} needs an NVIDIA GPU of compute capability 8.0 or more, and this is "
            f"{gpu.name}. cl.pipelined runs on any device, and model=1 imitates tensor cores slowly"
        )
