"""A kernel and its spec, ready to be run or traced on any inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labkit.checking.report import Report
from labkit.core import isolation
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel, Params, Size
from labkit.core.machine import Array, poisoned
from labkit.core.semiring import PLUS_TIMES
from labkit.core.spec import Spec, operand_names, wrong_cells
from labkit.learner.adoption import function_of
from labkit.learner.functions import parameters_of
from labkit.learner.guard import guard
from labkit.learner.launch import BoundLaunch, OneLaunch
from labkit.learner.own import OwnKernel
from labkit.opencl.discovery import DeviceName
from labkit.planning.plan import Plan
from labkit.planning.planner import layout_of, plan_for
from labkit.tracing.record import Detail, Trace
from labkit.tracing.tracer import record

#: The most accesses in one trace. Reading a log of that length takes about a gigabyte.
_LONGEST = 2_500_000


class CheckCase(NamedTuple):
    """The inputs of one run, and the result that the kernel should give for them."""

    size: Size
    inputs: list[np.ndarray]
    expected: np.ndarray
    allowed: float  #: how far a right result may be from `expected`
    corner: str  #: what is extreme about the inputs. Empty if they are random
    work: int  #: about how many multiply-adds it takes

    def wrong(self, got: np.ndarray) -> np.ndarray:
        return wrong_cells(got, self.expected, self.allowed)

    @property
    def many_accesses(self) -> int:
        """A count that a right kernel stays far below, unless its tiles are mostly padding."""
        return 20 * self.work + 300_000


@dataclass
class Trial:
    """The kernel that is being checked, with its spec, its device and its settings."""

    kernel: Kernel
    spec: Spec
    device: DeviceName
    params: Params
    guarded: bool = False  #: a run that would overrun raises an error, as in `matmul`
    condition: str = ""  #: what is special about the kernel's arguments
    checked: str = ""  #: the text for `Report.checked`, once it is known

    @property
    def is_own(self) -> bool:
        return isinstance(self.kernel, OwnKernel)

    @property
    def function(self) -> Callable[..., object] | None:
        return function_of(self.kernel)

    @property
    def has_one_grid(self) -> bool:
        """Whether the kernel is a learner's OpenCL or CUDA with a single launch."""
        return isinstance(self.kernel.launch, OneLaunch) and self.kernel.backend != "cpu"

    def case(
        self, size: Size, inputs: list[np.ndarray] | None = None, corner: str = ""
    ) -> CheckCase:
        self.begin(size)
        inputs = self.spec.inputs(size) if inputs is None else inputs
        with np.errstate(all="ignore"):
            expected = self.spec.expected(inputs)
        allowed, volume = self.spec.allowed_error(size, inputs, expected), self.spec.volume(size)
        work = max(volume, expected.size * volume // self.spec.volume((size[0], size[1], 1)))
        return CheckCase(size, inputs, expected, allowed, corner, work)

    def expected(self, case: CheckCase) -> np.ndarray:
        """Compute the right result for changed inputs. It is NaN if the reference refuses them."""
        try:
            with np.errstate(all="ignore"):
                return self.spec.expected(case.inputs)
        except (ArithmeticError, LookupError, ValueError):
            return np.full(case.expected.shape, np.nan)

    def begin(self, size: Size) -> None:
        """Start a step. If the process is stopped during it, the report names this size."""
        isolation.begin_step(Report(self.kernel.name, size=size, checked=self.checked))

    def takes(self, size: Size) -> bool:
        try:
            self.kernel.check_size(size)
            self.kernel.limit(*size, PLUS_TIMES)
        except Unsupported:
            return False
        return True

    def names(self, case: CheckCase, trace: Trace | None) -> list[str]:
        """Return the kernel's own names for its inputs and its result."""
        count = len(case.inputs) + 1
        if trace and len(trace.arrays) >= count:
            return [memory.label for memory in trace.arrays[:count]]
        own = parameters_of(self.function, count) if self.function else []
        return [*own, *operand_names(len(case.inputs))[len(own) :]]

    def plan(self, case: CheckCase, for_trace: bool = False) -> Plan:
        kernel = self.kernel
        if isinstance(kernel, OwnKernel):
            kernel = kernel.for_spec(self.spec, len(case.inputs))
        inputs, result = tuple(map(layout_of, case.inputs)), layout_of(self._unset_result(case))
        ring, device = self.spec.semiring or PLUS_TIMES, None if for_trace else self.device
        return plan_for(
            kernel, inputs, result, ring, device=device, params=self.params, for_trace=for_trace
        )

    def launch_at(self, size: Size) -> BoundLaunch:
        """Return the arguments, the group and the grid of a kernel that has a single launch."""
        assert isinstance(launch := self.kernel.launch, OneLaunch)
        case, settings = self.case(size), {**self.kernel.trace_settings, **self.params}
        arrays = [Array.dense("", x.shape, x.dtype) for x in (*case.inputs, case.expected)]
        return launch.call_for(arrays, {name: x for name, x in settings.items() if type(x) is int})

    def run(self, case: CheckCase) -> np.ndarray:
        """Run the real kernel, with no tracer, and return its result."""
        plan, start = self.plan(case), self._unset_result(case)
        if self.guarded:
            guard(plan)
        with np.errstate(all="ignore"):
            return plan.task.deliver(plan.compute_from(case.inputs, start), start)

    def trace(
        self, case: CheckCase, detail: Detail = Detail.COVERAGE, poison_sign: int = 0
    ) -> Trace:
        # Interpreting is slow, so a loop without end is left long before a trace is full.
        most = case.many_accesses if self.kernel.is_python else _LONGEST
        trace = Trace(self.kernel.name, 2 * math.prod(case.size), poison_sign=poison_sign)
        start = None if self.spec.start(case.expected.shape) is None else self._unset_result(case)
        plan = self.plan(case, for_trace=True)
        return record(plan, case.inputs, trace, min(most, _LONGEST), detail, start)

    def _unset_result(self, case: CheckCase) -> np.ndarray:
        """Return the result's array before a run. It holds the spec's start, or else poison."""
        order = self.kernel.order if self.is_own else None
        if (start := self.spec.start(case.expected.shape)) is not None:
            return np.asarray(start, order=order)
        return poisoned(case.expected.shape, case.expected.dtype, order or "C")
