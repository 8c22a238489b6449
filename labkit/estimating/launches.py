"""The launches that a kernel would make on an H100, at a size that need not fit in memory."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from labkit.core.kernel import Kernel, Size
from labkit.core.machine import Shape
from labkit.core.recording import Clear
from labkit.core.semiring import SEMIRINGS
from labkit.core.spec import Spec, find_spec
from labkit.estimating.model import H100
from labkit.learner.own import OwnKernel, with_spec
from labkit.machines.simulator import Simulator
from labkit.opencl.gpu import Capacity, Launch
from labkit.planning import operands
from labkit.planning.plan import Plan
from labkit.planning.planner import Layout, dense_layout, plan_for

#: A spec's reference is run at sizes up to twice this, to learn the shape of its result.
_SMALL = 48
LOCAL_BYTES_IN_OPENCL = 48 << 10  # the most for one work-group


class _ModelGpu(Simulator):
    """An H100 as its OpenCL driver describes it, so that a rung takes the settings it has there."""

    capacity = Capacity(1024, (1024, 1024, 64), LOCAL_BYTES_IN_OPENCL, units=H100.multiprocessors)
    is_gpu = True

    def __init__(self) -> None:
        self.name = f"an {H100.name}"

    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., object]:
        return lambda *arguments: None


def record(
    kernel: Kernel, size: Size, spec: str | Spec | None, settings: Mapping[str, object]
) -> Plan:
    """Return the plan that a kernel has on an H100. `settings` may hold `dtype` and `semiring`."""
    settings = dict(settings)
    dtype, semiring = settings.pop("dtype", None), settings.pop("semiring", "plus_times")
    if isinstance(spec, str) and spec in SEMIRINGS:
        semiring, spec = spec, None
    elif isinstance(spec, Spec) and spec.semiring and not isinstance(kernel, OwnKernel):
        semiring, dtype, spec = spec.semiring, dtype or spec.dtype, None
    own_type = spec.dtype if isinstance(spec, Spec) else kernel.usual_type()
    element, order = np.dtype(dtype or own_type), kernel.order or "C"  # type: ignore[call-overload]

    out: Layout | None = None
    if spec is None:
        operands.check_type("a", element)
        m, n, k = size
        inputs = [dense_layout(shape, element, order) for shape in ((m, k), (k, n))]
    else:
        wanted = replace(find_spec(spec), dtype=element.name)
        *inputs, out = (dense_layout(*array) for array in _arrays_of(wanted, size))
        kernel = with_spec(kernel, wanted, len(inputs))
        kernel.check_size(size)
    return plan_for(kernel, tuple(inputs), out, semiring, None, _ModelGpu(), settings)  # type: ignore[arg-type]


def _arrays_of(spec: Spec, size: Size) -> list[tuple[Shape, np.dtype]]:
    """Return the shape and type of each input and the result, from how they grow at small sizes."""

    def at(lengths: Mapping[int, int]) -> list[np.ndarray]:
        m, n, k = (lengths.get(length, length) for length in size)
        inputs = spec.inputs((m, n, k))
        with np.errstate(all="ignore"):
            return [*inputs, spec.expected(inputs)]

    small = {length: _SMALL for length in size if length > 2 * _SMALL}
    arrays = at(small)
    shapes = [np.array(x.shape, float) for x in arrays]
    for length in small:
        for shape, x, doubled in zip(shapes, arrays, at(small | {length: 2 * _SMALL}), strict=True):
            for axis, (low, high) in enumerate(zip(x.shape, doubled.shape, strict=True)):
                if (power := math.log2(high / low)).is_integer():
                    shape[axis] *= (length / _SMALL) ** power
                else:  # such as N - 2
                    shape[axis] += (high - low) * (length / _SMALL - 1)
    return [(tuple(map(round, shape)), x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
