"""A kernel and its spec, ready to be run or traced on any inputs."""

import math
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
from labkit.opencl.gpu import Launch
from labkit.planning.plan import Plan
from labkit.planning.planner import layout_of, plan_for
from labkit.tracing.record import Detail, Trace
from labkit.tracing.tracer import record

#: Accesses in a trace. It then takes about a gigabyte to read the device's log.
_LONGEST = 2_500_000


class CheckCase(NamedTuple):
    size: Size
    inputs: list[np.ndarray]
    expected: np.ndarray
    allowed: float  #: how far a right result may be from that
    corner: str  #: what is special about the inputs
    work: int  #: about how many multiply-adds it takes

    def wrong(self, got: np.ndarray) -> np.ndarray:
        return wrong_cells(got, self.expected, self.allowed)

    @property
    def many_accesses(self) -> int:
        """Far more than a kernel needs, unless its tiles are large and mostly padding."""
        return 20 * self.work + 300_000


@dataclass
class Trial:
    kernel: Kernel
    spec: Spec
    device: DeviceName
    params: Params
    guarded: bool = False  #: a run that would overrun raises an error, as in `matmul`
    condition: str = ""  #: what is special about the kernel's arguments
    checked: str = ""  #: as in a report, once it is known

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
        """For its inputs, which have been changed. NaN if the reference does not take them."""
        try:
            with np.errstate(all="ignore"):
                return self.spec.expected(case.inputs)
        except (ArithmeticError, LookupError, ValueError):
            return np.full(case.expected.shape, np.nan)

    def begin(self, size: Size) -> None:
        """If the process is stopped now, the report is about this size."""
        isolation.begin_step(Report(self.kernel.name, size=size, checked=self.checked))

    def takes(self, size: Size) -> bool:
        try:
            self.kernel.check_size(size)
            self.kernel.limit(*size, PLUS_TIMES)
        except Unsupported:
            return False
        return True

    def names(self, case: CheckCase, trace: Trace | None) -> list[str]:
        """What the kernel calls its inputs and its result."""
        count = len(case.inputs) + 1
        if trace and len(trace.arrays) >= count:
            return [memory.label for memory in trace.arrays[:count]]
        function = function_of(self.kernel)
        own = parameters_of(function, count) if function else []
        return [*own, *operand_names(len(case.inputs))[len(own) :]]

    def plan(self, case: CheckCase, for_trace: bool = False) -> Plan:
        kernel = self.kernel
        if isinstance(kernel, OwnKernel):
            kernel = kernel.for_spec(self.spec, len(case.inputs))
        return plan_for(
            kernel, tuple(map(layout_of, case.inputs)), layout_of(self._poisoned(case)),
            self.spec.semiring or PLUS_TIMES,
            device=None if for_trace else self.device, params=self.params, for_trace=for_trace,
        )  # fmt: skip

    def launches(self, case: CheckCase) -> list[Launch]:
        calls = self.plan(case, for_trace=True).recording.calls
        return [call.program for call in calls if isinstance(call.program, Launch)]

    def call(self, size: Size) -> BoundLaunch:
        """Of a kernel that is one launch."""
        assert isinstance(launch := self.kernel.launch, OneLaunch)
        case, settings = self.case(size), {**self.kernel.trace_settings, **self.params}
        arrays = [Array.dense("", x.shape, x.dtype) for x in (*case.inputs, case.expected)]
        return launch.call_for(arrays, {name: x for name, x in settings.items() if type(x) is int})

    def run(self, case: CheckCase) -> np.ndarray:
        """The kernel as it really runs, into a poisoned result."""
        plan, start = self.plan(case), self._poisoned(case)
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
        start = None if self.spec.start(case.expected.shape) is None else self._poisoned(case)
        plan = self.plan(case, for_trace=True)
        return record(plan, case.inputs, trace, min(most, _LONGEST), detail, start)

    def _poisoned(self, case: CheckCase) -> np.ndarray:
        order = self.kernel.order if isinstance(self.kernel, OwnKernel) else None
        if (start := self.spec.start(case.expected.shape)) is not None:
            return np.asarray(start, order=order)
        return poisoned(case.expected.shape, case.expected.dtype, order or "C")
