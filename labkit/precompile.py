"""Compiles the first lesson's kernels into the cache. `labkit lab` runs this in the background."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import psutil

from labkit.core import background
from labkit.core.errors import Unsupported
from labkit.ladder import LADDER
from labkit.ops.multiply import matmul

#: The sizes at which the lesson's charts run a rung. Each may need other machine code.
SIZES = (512, 256, 128, 64, 32)


def steps() -> Iterator[Callable[[], object]]:
    """Start at the top of the ladder, since a lesson that already runs starts at the bottom."""
    for rung in reversed(LADDER):
        if rung.compiled and rung.any_shape and not (rung.dispatch or rung.tensor_cores):
            yield from (partial(_multiply, rung.name, rung.usual_type(), n) for n in SIZES)
    yield from (partial(_multiply, name, "float32", 2) for name in ("cpu.packed", "auto"))


def _multiply(kernel: str, dtype: str, n: int) -> None:
    ones = np.ones((n, n), dtype)
    with suppress(Unsupported):  # the machine may have no OpenCL
        matmul(ones, ones, kernel=kernel)


if __name__ == "__main__":
    psutil.Process().nice(psutil.IDLE_PRIORITY_CLASS if sys.platform == "win32" else 19)
    background.run(steps())
    os._exit(0)  # an orderly exit takes time on a core, and a measurement may have begun
