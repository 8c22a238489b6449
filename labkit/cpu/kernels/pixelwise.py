"""Element-wise multiplies along one contiguous run. The compiler makes vectors of these loops."""

import numpy as np

from labkit.cpu.kernels import Array, compiled

LOWEST = 0  # the range of the output type
HIGHEST = 255
SATURATE = True


@compiled
def pixelwise(a: Array, b: Array, c: Array, shift: int) -> None:
    for i in range(len(c)):
        wide = (np.int64(a[i]) * np.int64(b[i])) >> shift
        if SATURATE:
            c[i] = min(max(wide, LOWEST), HIGHEST)
        else:
            c[i] = ((wide - LOWEST) & (HIGHEST - LOWEST)) + LOWEST  # only the low bits survive


@compiled
def quantized(
    a: Array,
    b: Array,
    c: Array,
    a_scale: np.float32,
    a_zero: np.int32,
    b_scale: np.float32,
    b_zero: np.int32,
    c_scale: np.float32,
    c_zero: np.int32,
    scale: np.float32,
) -> None:
    for i in range(len(c)):
        x = np.float32(np.int32(a[i] - a_zero)) * a_scale
        y = np.float32(np.int32(b[i] - b_zero)) * b_scale
        # Every step rounds to float32, so folding the scales into one would change results.
        level = np.rint(((x * y) * scale) / c_scale + np.float32(c_zero))
        level = level if level == level else np.float32(0)  # NaN is 0, as OpenCL converts it
        level = level if level > np.float32(LOWEST) else np.float32(LOWEST)
        level = level if level < np.float32(HIGHEST) else np.float32(HIGHEST)
        c[i] = np.int32(level)
