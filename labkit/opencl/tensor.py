"""How cl.tensor is launched: both operands are split and packed, then tensor cores multiply."""

from typing import Any

import numpy as np

from labkit.errors import Unsupported
from labkit.kernel import pieces, round_up
from labkit.opencl.device import Device

GROUP = 128  # rows and columns of C for one work-group
RUN = 8  # steps of 16 along K that the tensor core sums by itself
SHARE = 64  # elements of a line that one item measures
#: The power of two that takes a line's largest element, given as bits, to just under 2^15.
_SHIFT = {"SHIFT(bits)": "(141 - ((bits) >> 23))"}


def available(device: Device) -> bool:
    extension = "cl_nv_device_attribute_query" in device.info.extensions
    return extension and device.info.compute_capability_major_nv >= 8


def tensor(device: Device, a: Any, b: Any, c: Any) -> None:
    if not available(device):
        raise Unsupported(
            f"cl.tensor needs an NVIDIA GPU of compute capability 8.0 or more, and this is "
            f"{device.name}. cl.pipelined runs on any device"
        )
    (m, k), n = a.shape, b.shape[1]
    a_largest, a_packed = split(device, "A", a, m, k, line_stride=k, k_stride=1)
    b_largest, b_packed = split(device, "B", b, n, k, line_stride=1, k_stride=n)
    device.run(
        "tensor", (pieces(n, GROUP) * 64, pieces(m, GROUP) * 2), (64, 2),
        m, n, a_packed.shape[1], a_packed, b_packed, a_largest, b_largest, c,
        dtype=np.float32, RUN=RUN, BAND=16, **_SHIFT,
    )  # fmt: skip


def split(
    device: Device, name: str, x: Any, lines: int, k: int, line_stride: int, k_stride: int
) -> tuple[Any, Any]:
    """Each line's largest size, and the fragments: [warp, step, fragment, half, lane, 8]."""
    fragments, steps = round_up(lines, GROUP) // 16, pieces(k, 16)
    largest = device.empty(f"sizes of {name}", (lines,), np.float32)
    packed = device.empty(f"split {name}", (fragments // 4, steps, 4, 2, 32, 8), np.float16)
    shape = (lines, k, line_stride, k_stride)
    options: dict[str, Any] = {"dtype": np.float32, "SHARE": SHARE, **_SHIFT}

    device.run("split.clear", (lines,), None, lines, largest, **options)
    grid = (pieces(k, 32 * SHARE) * 32, lines) if k_stride == 1 else (lines, pieces(k, SHARE))
    device.run("split.measure", grid, None, *shape, x, largest, **options)
    arguments = (*shape, steps, fragments, int(name == "B"), x, largest, packed)
    device.run("split.split", (steps * 32, fragments), None, *arguments, **options)
    return largest, packed
