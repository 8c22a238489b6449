"""The problems of a benchmark, made from its arguments."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import psutil
from numpy.typing import DTypeLike

from labkit.bench.results import Case
from labkit.core import hardware
from labkit.core.errors import Unsupported
from labkit.core.integers import whole_number
from labkit.core.kernel import Kernel, Size
from labkit.core.semiring import SEMIRINGS
from labkit.core.spec import Spec, find_spec
from labkit.learner.own import OwnKernel
from labkit.planning import operands

BenchSizes = int | Iterable[int | Iterable[int]]


def usual_type(kernels: Sequence[Kernel], spec: str | Spec | None) -> str:
    """Return the spec's type, or the one type that all the kernels are for, or else float32."""
    if isinstance(spec, Spec):
        return spec.dtype
    types = {x.usual_type() for x in kernels}
    return types.pop() if len(types) == 1 else "float32"


def cases_for(
    sizes: BenchSizes,
    dtype: DTypeLike,
    semiring: str = "plus_times",
    order: str = "C",
    threads: int | None = None,
    spec: str | Spec | None = None,
) -> list[Case]:
    if isinstance(spec, str) and spec in SEMIRINGS:
        semiring, spec = spec, None
    if semiring not in SEMIRINGS:
        raise ValueError(f"benchmark takes the semirings {', '.join(SEMIRINGS)}, not {semiring!r}")
    if order not in ("C", "F", "CC", "CF", "FC", "FF"):
        raise ValueError(f'order is "C" or "F", or one letter for each operand, not {order!r}')
    threads = hardware.default_threads() if threads is None else whole_number("threads", threads, 1)
    shapes = _shapes(sizes)
    if spec is not None:
        own = replace(find_spec(spec), dtype=np.dtype(dtype).name)
        name = spec if isinstance(spec, str) else "spec"
        base = Case(1, 1, 1, own.dtype, "", threads=threads, operation=name, spec=own)
        return [resized(base, shape) for shape in shapes]
    about = (np.dtype(dtype).name, semiring, (order * 2)[:2])
    operands.check_type("a", np.dtype(dtype))
    operands.types_for(np.dtype(dtype), SEMIRINGS[semiring])  # refuses a wrong type
    return [Case(*shape, *about, threads=threads) for shape in shapes]


def for_case(kernel: Kernel, case: Case) -> Kernel:
    """Let a learner's kernel run in the case's semiring. Each result is verified anyway."""
    if isinstance(kernel, OwnKernel) and not case.spec:
        return replace(kernel, semirings=(SEMIRINGS[case.semiring],))
    return kernel


def resized(case: Case, size: Size) -> Case:
    case = replace(case, m=size[0], n=size[1], k=size[2])
    if not case.spec:
        return case
    check_memory(case, 1)
    inputs = case.spec.inputs(size)
    moved = sum(x.nbytes for x in (*inputs, case.spec.expected(inputs)))
    return replace(case, bytes=moved, shape="×".join(map(str, inputs[0].shape)))


def smaller_cases(case: Case) -> list[Case]:
    """Return cases that grow toward this one. N stays wide enough for the same compiled code."""
    cases: list[Case] = []
    while case.is_product or case.spec:
        floors = zip((case.m, case.n, case.k), (16, 64, 16), strict=True)
        m, n, k = (min(x, max(x // 32 * 16, floor)) for x, floor in floors)
        if (m, n, k) == (case.m, case.n, case.k):
            break
        case = resized(case, (m, n, k))
        cases.append(case)
    return cases[::-1]


def _shapes(sizes: BenchSizes) -> list[Size]:
    if not isinstance(sizes, Iterable) or (isinstance(sizes, tuple) and len(sizes) == 3):
        return [_shape(sizes)]
    return [_shape(size) for size in sizes]


def _shape(size: object) -> Size:
    sizes = tuple(size) if isinstance(size, Iterable) else (size,) * 3
    if len(sizes) != 3:
        raise ValueError(f"a size is n or (m, n, k), not {size!r}")
    m, n, k = (whole_number("a size", x, 1) for x in sizes)
    return m, n, k


def check_memory(case: Case, contenders: int) -> None:
    """Raise Unsupported unless the operands, the reference and each contender's result fit."""
    inputs, output = case.k * (case.m + case.n), case.m * case.n
    if case.spec:  # its result is taken to be as large as its inputs
        inputs = output = sum(map(math.prod, case.spec.shapes(case.m, case.n, case.k)))
    size = np.dtype(case.dtype).itemsize
    needed = case.batch * (inputs * (8 + size) + output * (16 + size * contenders))
    if needed > (free := psutil.virtual_memory().available):
        raise Unsupported(
            f"timing {case.label} needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} are free"
        )
