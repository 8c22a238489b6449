"""A product by a learner's kernel, made so that no mistake in it can end the notebook."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from labkit.core import isolation
from labkit.core.errors import Overrun, Unsupported
from labkit.core.kernel import Kernel
from labkit.core.limits import Limits
from labkit.core.machine import Shape, poison
from labkit.core.recording import Clear
from labkit.core.semiring import Semiring
from labkit.core.transfer import CannotCopy
from labkit.cpu import bounds
from labkit.opencl.discovery import DeviceName
from labkit.ops.plan import Plan, layout_of, plan_for


class Product(NamedTuple):
    """The arguments of `matmul`, other than its arrays."""

    kernel: Kernel
    semiring: str | Semiring
    threads: int | None
    device: DeviceName
    params: Mapping[str, object]

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """As `Plan.compute`. Compiled code runs in another process, which is kept for the next."""
        function = self.kernel.function
        if function and bounds.is_plain_python(function):
            return self._checked(a, b)
        try:
            return isolation.call(self._checked, a, b, limits=Limits(math.inf), keep=True)
        except CannotCopy:
            return self._checked(a, b)
        except isolation.Stopped as stop:
            raise Overrun(
                f"{self.kernel.name} cannot run on {_shapes(a, b)}: {stop}. lk.check may show why"
            ) from None

    def _checked(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        layouts, (kernel, *rest) = (layout_of(a), layout_of(b)), self
        plan = plan_for(kernel, layouts, None, *rest)  # type: ignore[arg-type]
        if plan.is_empty:
            return plan.compute((a, b))
        if self.kernel.function and (twin := bounds.with_checks(self.kernel.function, layouts)):
            try:
                _run(plan_for(twin, layouts, None, *rest), a, b)  # type: ignore[arg-type]
            except IndexError:
                raise Overrun(
                    f"{self.kernel.name} cannot run on {_shapes(a, b)}: an index is out of bounds. "
                    "lk.check shows the line"
                ) from None
            bounds.note_safe(self.kernel.function, layouts)
        result = _run(plan, a, b)
        # A product may hold any value by chance. One of ones holds K.
        if (unset := _as_at_start(plan, result)).any():
            ones = _run(plan, np.ones_like(a), np.ones_like(b))
            unset &= _as_at_start(plan, ones) & (ones != plan.task.sizes[2])
        if unset.any():
            first = [int(x) for x in np.argwhere(unset)[0]]
            raise Unsupported(
                f"{self.kernel.name} cannot run on {_shapes(a, b)}: it does not set "
                f"{unset.sum():,} of the result's {unset.size:,} elements, such as C{first}. A "
                "`grid` counts threads and not blocks, and a kernel that adds to C needs "
                "accumulate=True. lk.check says more"
            )
        return result


@lru_cache(maxsize=256)
def try_once(
    kernel: Kernel, shapes: tuple[Shape, Shape], dtypes: tuple[np.dtype, np.dtype],
    device: DeviceName, settings: tuple[tuple[str, object], ...],
) -> None:  # fmt: skip
    """For arrays on a device, which cannot go to another process: a trial on ones of their size."""
    a, b = map(np.ones, shapes, dtypes)
    Product(kernel, "plus_times", None, device, dict(settings)).compute(a, b)


def _run(plan: Plan, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    like = plan.result
    start = poison(like.size, like.dtype).reshape(like.shape, order=plan.order)
    return plan.on(plan.machine, uploads_result=True).compute_into((a, b), start)  # type: ignore[arg-type]


def _as_at_start(plan: Plan, result: np.ndarray) -> np.ndarray:
    """The elements that hold what they held when the kernel began."""
    calls = plan.recording.calls
    if any(
        isinstance(x.program, Clear) and x.arguments[0] == plan.recording.operands[-1]
        for x in calls
    ):
        return result == 0
    return np.isnan(result) if result.dtype.kind == "f" else result == poison(1, result.dtype)


def _shapes(*arrays: np.ndarray) -> str:
    return " and ".join(" × ".join(map(str, x.shape)) for x in arrays)
