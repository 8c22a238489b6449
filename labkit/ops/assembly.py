"""What a CPU rung compiles to."""

import numpy as np
from numpy.typing import DTypeLike

from labkit.builtin import Rung
from labkit.core import interrupts
from labkit.core.errors import Unsupported
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.planning.planner import layout_of, plan_for


def assembly(kernel: KernelLike, dtype: DTypeLike = "float32", **params: int | str | None) -> str:
    """Return a rung's machine code for this CPU, as text. Compiling it takes a few seconds."""
    rung = find_kernel(kernel)
    if not (isinstance(rung, Rung) and rung.is_python and rung.compiled and not rung.dispatch):
        raise Unsupported(f"{rung.name} has no machine code of its own. Try cpu.naive or cpu.simd")
    own = rung.usual_type(np.dtype(dtype).name)
    layouts = tuple(layout_of(np.empty(shape, own)) for shape in ((6, 6), (6, 256)))
    program = plan_for(rung, layouts, threads=1, params=params).recording.calls[-1].program
    with interrupts.deferred():
        from labkit.cpu import build

    return interrupts.in_background(lambda: build.assembly(program))
