"""How cl.tensor is launched: both operands are split and packed, then tensor cores multiply."""

import numpy as np

from labkit.core.errors import Unsupported
from labkit.core.kernel import pieces, round_up
from labkit.core.machine import Array
from labkit.opencl.device import Device

GROUP = 128  # rows and columns of C for one work-group
ITEMS = 128  # that measure one row
SHARE = 64  # elements of a column that one item measures


def available(gpu: Device) -> bool:
    extension = "cl_nv_device_attribute_query" in gpu.info.extensions
    return extension and gpu.info.compute_capability_major_nv >= 8


def tensor(gpu: Device, a: Array, b: Array, c: Array) -> None:
    if not available(gpu):
        raise Unsupported(
            f"cl.tensor needs an NVIDIA GPU of compute capability 8.0 or more, and this is "
            f"{gpu.name}. cl.pipelined runs on any device"
        )
    (m, k), n = a.shape, b.shape[1]
    a_largest, a_packed = split(gpu, "A", a, m, k, line_stride=k, k_stride=1)
    b_largest, b_packed = split(gpu, "B", b, n, k, line_stride=1, k_stride=n)
    gpu.call(
        gpu.program("tensor", np.float32), "matmul",
        (pieces(n, GROUP) * 64, pieces(m, GROUP) * 2), (64, 2),
        m, n, a_packed.shape[1], a_packed, b_packed, a_largest, b_largest, c,
    )  # fmt: skip


def split(
    gpu: Device, name: str, x: Array, lines: int, k: int, line_stride: int, k_stride: int
) -> tuple[Array, Array]:
    """Each line's largest size, and the fragments: [warp, step, fragment, half, lane, 8]."""
    fragments, steps = round_up(lines, GROUP) // 16, pieces(k, 16)
    largest = gpu.empty(f"sizes of {name}", (lines,), np.float32)
    packed = gpu.empty(f"split {name}", (fragments // 4, steps, 4, 2, 32, 8), np.float16)
    shape = (lines, k, line_stride, k_stride)
    program = gpu.program("split", np.float32, ITEMS=ITEMS, SHARE=SHARE)

    if k_stride == 1:
        gpu.call(program, "measure_rows", (ITEMS, lines), (ITEMS, 1), k, x, largest)
    else:
        gpu.call(program, "clear", (lines,), None, lines, largest)
        gpu.call(program, "measure_columns", (lines, pieces(k, SHARE)), None, lines, k, x, largest)
    arguments = (*shape, steps, fragments, int(name == "B"), x, largest, packed)
    gpu.call(program, "split", (steps * 32, fragments), None, *arguments)
    return largest, packed
