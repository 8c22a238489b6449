"""What a CPU rung compiles to."""

from typing import Any

import numpy as np

from labkit.cpu import build
from labkit.cpu.host import Host, kinds_of
from labkit.errors import Unsupported
from labkit.ladder import find_kernel


def assembly(kernel: str, dtype: Any = "float32", **params: Any) -> str:
    """The rung's machine code for this CPU, as text. It is compiled afresh, in a few seconds."""
    rung, texts = find_kernel(kernel), []
    if not rung.name.startswith("cpu.") or rung.hand_over:
        raise Unsupported(f"{rung.name} has no machine code of its own. Try cpu.naive or cpu.simd")

    class Listing(Host):
        def compile(self, name: str, *args: Any, strided: bool = False, **constants: Any) -> Any:
            texts.append(
                build.assembly(self.variant(name, args, constants), kinds_of(args, strided))
            )
            return lambda *args: None

        def parallel(self, name: str, *args: Any, **options: Any) -> Any:
            return self.compile(name, *args, 0, **options)

    a, b = np.zeros((6, 6), dtype), np.zeros((6, 256), dtype)
    host = Listing(threads=1)
    rung.check_algebra(host.semiring, a.dtype)
    rung.run(host, a, b, b.copy(), rung.check_params(params))
    return texts[0]
