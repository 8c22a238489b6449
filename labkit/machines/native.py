"""Plain C as it is timed: compiled at -O3 for this CPU, with no checks."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from labkit.compiler import clang, front, loading, running
from labkit.compiler.front import Prepared
from labkit.compiler.signature import signature
from labkit.core import interrupts
from labkit.machines.simulator import HostBuffer, Simulator
from labkit.opencl.gpu import Launch

_REALS = {"float16": "_Float16", "float32": "float", "float64": "double"}
#: A call on more elements than this may be long, so the stop button must work while it runs.
_MANY = 1 << 18


class Native(Simulator):
    checks_bounds = False
    caveat = ""

    def _bind(self, launch: Launch) -> Callable[..., object]:
        return partial(_call, _library(front.prepare(launch.source.unit, launch.function)))


def _call(library: loading.Library, *args: HostBuffer | np.generic) -> None:
    values = (np.uint64(x.contents.ctypes.data) if isinstance(x, HostBuffer) else x for x in args)
    slots = np.frombuffer(b"".join(x.tobytes().ljust(8, b"\0") for x in values), np.int64)

    def call() -> object:
        running.call(library["lk_main"], slots)
        return args  # their memory must outlive a call that is no longer waited for

    if any(isinstance(x, HostBuffer) and x.contents.size > _MANY for x in args):
        interrupts.in_background(call)
    else:
        call()


@lru_cache(maxsize=64)
def _library(kernel: Prepared) -> loading.Library:
    kinds = (
        "void *" if x.kind == "array" else _REALS.get(str(x.dtype), f"{x.dtype}_t")
        for x in signature(kernel).parameters
    )
    passed = ", ".join(f"*({kind} *)&all[{i}]" for i, kind in enumerate(kinds))
    main = f"\nvoid lk_main(char (*all)[8]) {{ {kernel.function}({passed}); }}"
    flags = ("-O3", "-DLK_TIMED", *clang.OBJECT)
    return loading.load(front.build(kernel._replace(text=kernel.text + main), *flags), "lk_main")
