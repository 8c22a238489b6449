"""`check`: trace a kernel on many sizes, run it for real, and name the cause of any failure."""

import linecache
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from labkit import dispatch, isolation, operands
from labkit.checking import hazards, slips
from labkit.checking.budget import Budget
from labkit.checking.report import Report
from labkit.checking.spec import LARGE_SIZES, SIZES, Size, Spec, find_spec
from labkit.cpu.host import Host
from labkit.cpu.learner import source_of
from labkit.errors import CompileError, Unsupported
from labkit.kernel import Kernel, Params, whole_number
from labkit.ladder import find_kernel
from labkit.opencl.device import Device
from labkit.opencl.discovery import find_device, portable
from labkit.semiring import PLUS_TIMES, SEMIRINGS
from labkit.tracing.record import LIMIT, WATCHED, Fault, Trace, poison
from labkit.tracing.tracer import record

#: These may be only the effect of a cause that a larger size will show. The first is most telling.
SYMPTOMS = ("uninitialized", "unwritten", "wrong_value")
LARGEST_SIZE = LIMIT // 5  # of m·n·k


def check(
    kernel: Any,
    spec: str | Spec = "plus_times",
    *,
    sizes: Sequence[Size] | None = None,
    budget: Budget | None = None,
    device: Any = None,
    **params: Any,
) -> Report:
    """Try `kernel` on random, ragged inputs with a poisoned output, in a process of its own.

    `spec` is a semiring's name, "transpose", "elementwise" or a Spec. `sizes` replaces the usual
    (m, n, k)s. `budget` limits what a correct kernel may use.
    """
    rung = find_kernel(kernel)
    if rung.backend == "opencl":
        find_device(device)
    chosen = [] if sizes is None else sorted(map(_size, sizes), key=math.prod)
    if sizes is not None and not chosen:
        raise ValueError("sizes is empty, so there would be nothing to check")
    if budget:
        _size(budget.size)
    trial = _Trial(rung, find_spec(spec), portable(device), rung.check_params(params))
    # Each step announces what a crash or a hang in it would mean. The last one is the verdict.
    report = Report(rung.name, "exception")
    try:
        for report in isolation.stream(trial.steps, chosen, budget):  # noqa: B007
            pass
    except isolation.Stopped as stop:
        problem = "timeout" if stop.timed_out else "exception"
        report = replace(report, problem=problem, message=f"{str(stop).capitalize()}.")
        _place(report, rung.function, stop.stack)
    if not report.ok and rung.learners and (todo := re.search(r"// *TODO: *(.*)", rung.source)):
        report.todo = todo[1]
    return report


@dataclass
class _Trial:
    rung: Kernel
    spec: Spec
    device: Any
    params: Params

    def steps(self, sizes: list[Size], budget: Budget | None) -> Iterator[Report]:
        name, traced = self.rung.name, sizes or [size for size in SIZES if self.takes(size)]
        if self.is_compiled:
            yield Report(name, size=traced[0])
            if (failure := self.compile(traced[0])) is not None:
                yield failure
                return

        symptoms: list[Report] = []
        for size in traced if self.rung.name != "cl.tensor" else ():
            yield Report(name, size=size)
            if (failure := self.judge(size)) is not None:
                if failure.problem not in SYMPTOMS:
                    yield self.with_variables(failure)
                    return
                symptoms.append(failure)
        if symptoms:
            yield self.with_variables(self.most_telling(symptoms))
            return

        # The trace is clean, so it is safe to run what was really compiled.
        large = [size for size in LARGE_SIZES if self.takes(size) and not sizes]
        large = large if self.rung.name != "python.naive" else []
        real = [*traced, *large] if self.is_compiled else []
        for size in real:
            yield Report(name, size=size)
            if (failure := self.run_for_real(size)) is not None:
                yield failure
                return

        tried = f"all {len(real or traced)} sizes" if len(real or traced) > 1 else "the one size"
        report = Report(name, message=f"It is right on {tried} tried.")
        if budget:
            yield Report(name, size=budget.size)
            if (failure := self.judge(budget.size)) is not None:
                yield failure
                return
            trace = self.trace(budget.size, watch=True)
            report.counts = budget.count(trace)
            report.message += " " + budget.describe(report.counts)
            if budget.exceeded(report.counts):
                said = budget.describe(report.counts)
                report = replace(
                    report, problem="budget", message=said, size=budget.size, trace=trace
                )
        yield report

    @property
    def is_compiled(self) -> bool:
        return self.rung.function is None or hasattr(self.rung.function, "py_func")

    def takes(self, size: Size) -> bool:
        try:
            self.rung.limit(*size, PLUS_TIMES)
        except Unsupported:
            return False
        return True

    def launch(self, machine: Any, inputs: list[np.ndarray], c: Any) -> list[Any]:
        """Returns the inputs as the machine holds them."""
        held = [machine.upload(name, x.copy()) for name, x in zip("AB", inputs, strict=False)]
        if self.rung.learners:
            self.rung.launch(machine, *held, c)
        else:
            if self.spec.semiring is None:
                raise Unsupported(f"{self.rung.name} multiplies matrices, which this spec does not")
            product = operands.describe(inputs[0], inputs[1], SEMIRINGS[self.spec.semiring])
            plan = dispatch.plan(self.rung, product, "C", self.params)
            machine.semiring = plan.semiring
            plan._replace(params=plan.rung.small | plan.params).run(machine, held[0], held[1], c)
        return held

    def trace(self, size: Size, watch: bool = False) -> Trace:
        inputs = self.spec.inputs(size)
        expected = self.spec.expected(inputs)

        def work(machine: Any) -> Any:
            c = machine.empty("C", expected.shape, expected.dtype)
            self.launch(machine, inputs, c)
            return c

        # Far more than any kernel needs, with room for large tiles that are mostly padding.
        limit = min(
            LIMIT, 20 * math.prod(size) + (200_000 if self.rung.backend == "cpu" else LIMIT)
        )
        trace = Trace(self.rung.name, 2 * math.prod(size))
        return record(trace, self.rung.backend, work, device=self.device, limit=limit, watch=watch)

    def judge(self, size: Size) -> Report | None:
        trace, inputs = self.trace(size), self.spec.inputs(size)
        expected, faults = self.spec.expected(inputs), {f.problem: f for f in trace.faults[::-1]}
        if "too_long" in faults:
            lines = trace.events["line"][-1000:]
            line = int(np.bincount(lines).argmax()) if len(lines) else None
            message = f"{faults['too_long'].message} Does a loop go round without end?"
            faults.setdefault("timeout", Fault("timeout", message, 0, line))
        if "untraceable" in faults:
            message = f"{self.rung.name} cannot be checked. {faults['untraceable'].message}"
            faults["compile"] = faults["untraceable"]._replace(problem="compile", message=message)

        causes = ("compile", "out_of_bounds", "exception", "timeout", "barrier")
        fault = next((faults[cause] for cause in causes if cause in faults), None)
        fault = fault or hazards.modified_input(trace) or hazards.race(trace)
        if not fault:
            wrong = slips.wrong_cells(trace.result, expected).any()
            # Unset memory holds NaN, which spoils any sum that uses it. So if a sum is right,
            # such a read was harmless. Min and max, and integers, would hide it.
            if wrong or self.spec.semiring != "plus_times":
                fault = faults.get("uninitialized") or hazards.uninitialized(trace)
            fault = fault or hazards.unwritten(trace)
            if wrong and not fault:
                fault = self.wrong_value(trace, expected)
        if not fault:
            return None
        text = trace.sources[fault.source].text.split("\n") if trace.sources else []
        code = text[fault.line - 1].strip() if fault.line and fault.line <= len(text) else ""
        return Report(
            self.rung.name, fault.problem, fault.message, fault.line, code, size, fault.step,
            trace, trace.result, expected,
        )  # fmt: skip

    def wrong_value(self, trace: Trace, expected: np.ndarray) -> Fault:
        cell, events = slips.wrong_cells(trace.result, expected).argmax(), trace.events
        is_c = events["write"] & (events["array"] == trace.ids("C")[0])
        step = int(np.flatnonzero(is_c & (events["index"] == cell))[-1])
        place = int(events["source"][step]), int(events["line"][step])
        return Fault("wrong_value", slips.describe(trace.result, expected), *place, step)

    def most_telling(self, symptoms: list[Report]) -> Report:
        report = min(symptoms, key=lambda report: SYMPTOMS.index(report.problem or ""))
        if report.line is None and any(other.line for other in symptoms):
            # It writes nothing at this size but something at others, so an edge is missed.
            report.message = "It writes nothing at this size. Is a last, partial piece missed?"
        if report.problem == "wrong_value":
            # On a tiny problem many slips look alike, so the largest failure names the slip.
            size, got = symptoms[-1].size, symptoms[-1].got
            assert size and got is not None
            report.message += " " + (slips.recognise(self.spec, self.spec.inputs(size), got) or "")
        report.message = report.message.strip()
        return report

    def with_variables(self, report: Report) -> Report:
        """The same failure, with a trace that the stepper can show."""
        if report.size and report.trace and len(report.trace) <= WATCHED:
            report.trace = self.trace(report.size, watch=True)
        return report

    def compile(self, size: Size) -> Report | None:
        """Build it as it stands, without running it."""
        if not self.rung.learners:
            return None
        inputs = self.spec.inputs(size)
        arrays = [*inputs, np.zeros_like(self.spec.expected(inputs), order="C")]
        try:
            if self.rung.backend == "opencl":
                self.rung.launch(_BuildOnly(self.device), *arrays)
            else:
                import numba

                self.rung.function.compile(tuple(map(numba.typeof, arrays)))
        except CompileError as error:
            return Report(self.rung.name, "compile", str(error), error.line)
        except Unsupported as error:
            return Report(
                self.rung.name, "compile", f"{self.rung.name} cannot be launched: {error}"
            )
        except Exception as error:
            if self.rung.backend == "opencl":  # their grid function
                return Report(self.rung.name, "exception", f"{type(error).__name__}: {error}")
            return self.numba_error(error)
        return None

    def numba_error(self, error: Exception) -> Report:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        said = [line for line in text.splitlines() if line.strip() and "Failed in" not in line][:4]
        said = [line for line in said if not line.startswith(("File ", "During"))]
        report = Report(self.rung.name, "compile")
        stack = [(file, int(n)) for file, n in re.findall(r'File "(.*)", line (\d+)', text)]
        _place(report, self.rung.function, stack)
        where = [f"Line {report.line}: {report.code}"] if report.line else []
        report.message = "\n".join([f"Numba cannot compile {self.rung.name}.", *where, *said])
        return report

    def run_for_real(self, size: Size) -> Report | None:
        machine: Any = Device(self.device) if self.rung.backend == "opencl" else Host()
        inputs = self.spec.inputs(size)
        expected = self.spec.expected(inputs)
        c = machine.upload("C", poison(expected.size, expected.dtype).reshape(expected.shape))
        try:
            self.launch(machine, inputs, c)
        except Exception as error:
            if not self.rung.learners:
                raise
            return Report(
                self.rung.name, "exception", f"{type(error).__name__}: {error}", size=size
            )
        got = machine.download(c)
        if not slips.wrong_cells(got, expected).any():
            return None
        if math.prod(size) <= LARGEST_SIZE and (cause := self.judge(size)) is not None:
            return self.most_telling([cause]) if cause.problem in SYMPTOMS else cause
        said = slips.describe(got, expected)
        report = Report(self.rung.name, "wrong_value", said, size=size, got=got, expected=expected)
        return self.most_telling([report])


class _BuildOnly(Device):
    def enqueue(self, source: Any, function: str, grid: Any, group: Any, args: Any) -> None:
        self.build(source, function, group)


def _size(size: Any) -> Size:
    if np.shape(size) != (3,):
        raise ValueError(f"a size is (m, n, k), not {size!r}")
    m, n, k = (whole_number("a size", x, 1) for x in size)
    if m * n * k > LARGEST_SIZE:
        raise Unsupported(
            f"a checked size is limited to m·n·k = {LARGEST_SIZE:,}, and {size} is more"
        )
    return m, n, k


def _place(report: Report, function: Any, stack: list[tuple[str, int]]) -> None:
    """Point the report at the first of these places that is inside `function`."""
    function = getattr(function, "py_func", function)
    if (code := getattr(function, "__code__", None)) is None:
        return
    last = max(line or 0 for *_, line in code.co_lines())
    for file, line in stack:
        if Path(file).name == Path(code.co_filename).name and code.co_firstlineno <= line <= last:
            report.line = line - source_of(function)[1]
            report.code = linecache.getline(code.co_filename, line).strip()
            return
