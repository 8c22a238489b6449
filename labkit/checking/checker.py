"""`check`: its arguments, and the separate process in which a learner's kernel runs."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from labkit.checking import further
from labkit.checking.budget import Budget
from labkit.checking.building import placed
from labkit.checking.report import Report
from labkit.checking.rule import Rule
from labkit.checking.trial import Trial
from labkit.checking.verdict import Verdict
from labkit.core import isolation
from labkit.core.errors import Unsupported
from labkit.core.integers import whole_number
from labkit.core.kernel import Kernel, Size
from labkit.core.limits import TIMEOUT, Limits
from labkit.core.spec import Spec, find_spec
from labkit.core.transfer import CannotCopy
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.functions import for_a_gpu, gpu_library, launches_on_a_gpu
from labkit.learner.own import OwnKernel
from labkit.machines.choice import SIMULATOR
from labkit.opencl.discovery import DeviceName, devices, find_device, portable
from labkit.opencl.driver import is_gpu
from labkit.tracing.record import LIMIT

LARGEST_SIZE = LIMIT // 5  #: the most that m·n·k may be
MEMORY = 2e9
#: The problem for each limit that a process can exceed. None stands for a crash.
_PROBLEMS = {None: "exception", "compiling": "compile", "memory": "memory"}


def check(
    kernel: KernelLike,
    spec: str | Spec = "plus_times",
    *,
    sizes: Sequence[Size] | None = None,
    budget: Budget | None = None,
    rules: Sequence[Rule] = (),
    timeout: float = TIMEOUT,
    memory: float = MEMORY,
    device: DeviceName = None,
    **params: int | str | None,
) -> Report:
    """Try `kernel` on sizes that suit its tiles, with random and extreme inputs.

    `spec` is a semiring's name, "transpose", "elementwise" or a Spec. `sizes` replaces the
    (m, n, k)s that the check would choose. A correct kernel must also keep to `budget` and to
    `rules`, which come from `lk.rules`. A learner's kernel runs in a process of its own, with
    `timeout` seconds of processor time for each size, and `memory` bytes. Unless `device` is given,
    CUDA runs on the CPU with its bounds checked. So does OpenCL if there is no OpenCL device.
    """
    if kind := gpu_library(kernel):
        name = getattr(kernel, "__name__", "your kernel")
        return Report(name, "compile", f"{name} cannot be checked: {for_a_gpu(kind)}.")
    rung = find_kernel(kernel)
    wanted = find_spec(spec)
    rung = rung.for_spec(wanted) if isinstance(rung, OwnKernel) else rung
    first, *others = _devices_for(rung, device)
    chosen = [] if sizes is None else sorted((_size(x, wanted) for x in sizes), key=math.prod)
    if sizes is not None and not chosen:
        raise ValueError("sizes is empty, so there would be nothing to check")
    if not isinstance(rules, Sequence) or not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError(f"rules is a list such as [lk.rules.no_library], not {rules!r}")
    for each in chosen:
        if (rules or budget) and rung.fit(each) != each:  # the exercise chose it, not the caller
            said = f"It takes only {rung.restriction}. This exercise asks for M, N, K = {each}."
            return Report(rung.name, "rule", said)
        rung.check_size(each)
    budget = replace(budget, size=_size(budget.size, wanted)) if budget else None
    rules = [replace(x, size=_size(x.size, wanted)) if x.size else x for x in rules]
    limits = limits_of(timeout, memory)
    trial = Trial(rung, wanted, first, rung.check_params(params))
    verdict = Verdict(trial, chosen, rules, budget, isinstance(spec, str), device is None)
    if not isinstance(rung, OwnKernel):
        if trial.spec.semiring is None:
            raise Unsupported(f"{rung.name} multiplies matrices, which this spec does not")
        trial.spec = _in_own_type(trial.spec, rung) if verdict.any_type else trial.spec
        return verdict.reach()

    report = _in_another_process(verdict, limits)
    for other in others if report.problem == "compile" else ():
        there = _in_another_process(replace(verdict, trial=replace(trial, device=other)), limits)
        report = report if there.problem == "compile" else there
    if report.problem == "exception" and (kind := launches_on_a_gpu(trial.function)):
        report.message += f"\nWhat it launches cannot be checked: {for_a_gpu(kind)}."
    is_idle = report.problem == "unwritten" and report.trace is not None and not len(report.trace)
    if rung.caveat:
        report.message += f"\nIt {rung.caveat}"
    if is_idle and (todo := re.search(r"// *TODO: *(\S.*)", rung.source)):
        report.todo = todo[1]
    return report


def _in_own_type(spec: Spec, rung: Kernel) -> Spec:
    """Return the spec in the rung's usual type. Sums of a narrow type get a wider one."""
    if spec.semiring != "plus_times" or (dtype := rung.usual_type(spec.dtype)) == spec.dtype:
        return spec
    return replace(
        spec, dtype=dtype, reference=lambda a, b: a @ b.astype(np.promote_types(b.dtype, np.int32))
    )


def _devices_for(rung: Kernel, device: DeviceName) -> list[int | str | None]:
    """Return the devices to try, in order. The next is used only if the kernel does not compile.

    A CPU comes first. A GPU cannot be stopped, and may be drawing the screen.
    """
    if rung.backend == "cpu":
        return [None]
    if device is not None:
        return [SIMULATOR if device == SIMULATOR else portable(find_device(device))]
    if rung.untraceable and not isinstance(rung, OwnKernel):
        return [portable(find_device())]
    return [*map(portable, sorted(devices(), key=is_gpu))] or [SIMULATOR]


def _in_another_process(verdict: Verdict, limits: Limits) -> Report:
    trial, kernel, reports = verdict.trial, verdict.trial.kernel, list[Report]()

    def if_it_finds_a_line(again: Verdict) -> isolation.Work[Report]:
        return lambda: (report for report in [again.reach()] if report.line)

    def recover(stop: isolation.Stopped) -> isolation.Work[Report] | None:
        if reports:  # there is a verdict, and only the search for advice was stopped
            return None
        report = stopped(stop, kernel.name)
        reports.append(report if report.line else placed(report, trial.function, stop.stack))
        if stop.excess is None and not kernel.is_python:  # the crash may follow an earlier overrun
            return if_it_finds_a_line(replace(verdict, trial=replace(trial, guarded=True)))
        # At a size that was only run, an overrun can crash, and a device shows no stack. A trace
        # of that size finds the line.
        is_placed = verdict.chosen or (reports[0].line and stop.excess)
        size = report.size if stop.excess in (None, "running") and not is_placed else None
        if size is None or trial.spec.volume(size) > LARGEST_SIZE:
            return None
        return if_it_finds_a_line(replace(verdict, chosen=[size], rules=[], budget=None))

    work = partial(further.reports, verdict)
    try:
        for report in isolation.stream(work, limits=limits, recover=recover):
            reports.append(report)
    except CannotCopy as error:
        return Report(kernel.name, "exception", _sentence(error))
    return reports[-1]


def limits_of(timeout: float, memory: float) -> Limits:
    for name, value, unit in (("timeout", timeout, "seconds"), ("memory", memory, "bytes")):
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < value < math.inf:
            raise ValueError(f"{name} is a positive number of {unit}, not {value!r}")
    return Limits(float(timeout), float(memory))


def stopped(stop: isolation.Stopped, name: str) -> Report:
    report = stop.step if isinstance(stop.step, Report) else Report(name)
    message = _sentence(stop)
    if stop.excess == "running":
        message += " Is there a loop that never ends?"
    problem = _PROBLEMS.get(stop.excess, "timeout")
    return replace(report, problem=problem, message=message, todo=None)


def _sentence(error: Exception) -> str:
    return f"{str(error)[0].upper()}{str(error)[1:]}."


def _size(size: Size, spec: Spec) -> Size:
    if np.shape(size) != (3,):
        raise ValueError(f"a size is (m, n, k), not {size!r}")
    m, n, k = (whole_number("a size", x, 1) for x in size)
    if spec.volume((m, n, k)) > LARGEST_SIZE:
        raise Unsupported(
            f"a checked size is limited to m·n·k = {LARGEST_SIZE:,}, and {size} is more"
        )
    return m, n, k
