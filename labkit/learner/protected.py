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
from labkit.core.machine import Shape, poison, poisoned
from labkit.core.recording import Clear
from labkit.core.semiring import Semiring
from labkit.core.transfer import CannotCopy
from labkit.learner import bounds
from labkit.learner.adoption import from_function, function_of
from labkit.learner.guard import guard
from labkit.opencl.discovery import DeviceName
from labkit.planning.plan import Plan
from labkit.planning.planner import layout_of, plan_for


class Product(NamedTuple):
    """The arguments of `matmul`, other than its arrays."""

    kernel: Kernel
    semiring: str | Semiring
    threads: int | None
    device: DeviceName
    params: Mapping[str, object]

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the product in the working type.

        Compiled code runs in another process, which is kept for the next call.
        """
        function = function_of(self.kernel)
        if isolation.is_inside() or (function and bounds.is_plain_python(function)):
            return self._checked(a, b)
        try:
            return isolation.call(self._checked, a, b, limits=Limits(math.inf), keep=True)
        except CannotCopy:
            return self._checked(a, b)
        except isolation.Stopped as stop:
            raise Overrun(f"{self._cannot_run(a, b)}: {stop}. lk.check may show why") from None

    def _checked(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the product. Raise an error for an overrun, or for a part of C that is not set."""
        plan = self._plan(self.kernel, a, b)
        if plan.is_empty:
            return plan.compute((a, b))
        guard(plan)
        self._check_numba_indices(a, b)
        result = _compute_from_poison(plan, a, b)
        # A product may hold any value by chance. A product of ones holds K.
        if (unset := _looks_unset(plan, result)).any():
            ones = _compute_from_poison(plan, np.ones_like(a), np.ones_like(b))
            unset &= _looks_unset(plan, ones) & (ones != plan.task.sizes[2])
        if unset.any():
            first = [int(x) for x in np.argwhere(unset)[0]]
            raise Unsupported(
                f"{self._cannot_run(a, b)}: it does not set {unset.sum():,} of the result's "
                f"{unset.size:,} elements, such as C{first}. A `grid` counts threads and not "
                "blocks, and a kernel that adds to C needs accumulate=True. lk.check says more"
            )
        return result

    def _check_numba_indices(self, a: np.ndarray, b: np.ndarray) -> None:
        function, layouts = function_of(self.kernel), (layout_of(a), layout_of(b))
        if function and (twin := bounds.with_checks(function, layouts)):
            try:
                _compute_from_poison(self._plan(from_function(twin), a, b), a, b)
            except IndexError:
                raise Overrun(
                    f"{self._cannot_run(a, b)}: an index is out of bounds. lk.check shows the line"
                ) from None
            bounds.note_safe(function, layouts)

    def _plan(self, kernel: Kernel, a: np.ndarray, b: np.ndarray) -> Plan:
        layouts = layout_of(a), layout_of(b)
        return plan_for(
            kernel, layouts, None, self.semiring, self.threads, self.device, self.params
        )

    def _cannot_run(self, *inputs: np.ndarray) -> str:
        shapes = " and ".join(" × ".join(map(str, x.shape)) for x in inputs)
        return f"{self.kernel.name} cannot run on {shapes}"


@lru_cache(maxsize=256)
def try_once(
    kernel: Kernel, shapes: tuple[Shape, Shape], dtypes: tuple[np.dtype, np.dtype],
    device: DeviceName, settings: tuple[tuple[str, object], ...],
) -> None:  # fmt: skip
    """Try a kernel on arrays of ones, since device arrays cannot go to another process."""
    a, b = map(np.ones, shapes, dtypes)
    Product(kernel, "plus_times", None, device, dict(settings)).compute(a, b)


def _compute_from_poison(plan: Plan, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return plan.compute_from((a, b), poisoned(plan.result.shape, plan.result.dtype))


def _looks_unset(plan: Plan, result: np.ndarray) -> np.ndarray:
    """Return, for each element, whether it holds what it held when the kernel began."""
    calls, c = plan.recording.calls, plan.recording.operands[-1]
    if any(isinstance(x.program, Clear) and x.arguments[0] == c for x in calls):
        return result == 0
    return np.isnan(result) if result.dtype.kind == "f" else result == poison(1, result.dtype)
