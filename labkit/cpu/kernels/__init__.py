"""One file per CPU kernel.

A name in capitals at the top of a file is a compile-time constant, like a macro in C. labkit
sets it to suit the operands and the machine before Numba sees the file, unless it is `Final`.
In a kernel that takes semirings, every `+=` is a sum of the product, and is rewritten for them.
"""

import numpy as np

from labkit.core import interrupts

with interrupts.deferred():
    import numba

    from labkit.cpu.polling import PollingCompiler

#: nogil lets threads run side by side. Without fastmath, sums keep the order that is written.
#: Kernels allocate nothing, so _nrt=False can spare each slice an atomic reference count.
#: PollingCompiler lets the stop button end them.
compiled = numba.njit(nogil=True, error_model="numpy", _nrt=False, pipeline_class=PollingCompiler)
#: This is for a helper so short that calling it would cost as much as running it.
inlined = numba.njit(inline="always")

Array = np.ndarray


@inlined
def pieces(length: int, size: int) -> int:
    """Return how many pieces of `size` it takes to cover `length`."""
    return (length + size - 1) // size


@inlined
def share(length: int, step: int, parts: int, part: int) -> tuple[int, int]:
    """Cut `length` into `parts` even ranges at multiples of `step`, and return range `part`."""
    steps = pieces(length, step)
    return steps * part // parts * step, min(steps * (part + 1) // parts * step, length)
