"""`check`: trace a kernel on many sizes, run it for real, and name the cause of any failure."""

import linecache
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType

import numpy as np

from labkit.checking import hazards, mistakes
from labkit.checking.budget import Budget
from labkit.checking.report import Report
from labkit.checking.spec import LARGE_SIZES, SIZES, Spec, find_spec
from labkit.core import isolation
from labkit.core.errors import CompileError, Unsupported
from labkit.core.kernel import PRODUCT, Kernel, Params, Size, whole_number
from labkit.core.semiring import PLUS_TIMES
from labkit.cpu.learner import compile_for, source_of
from labkit.ladder import KernelLike, find_kernel
from labkit.opencl.discovery import DeviceName, find_device, portable
from labkit.ops.plan import Plan, layout_of, plan_for
from labkit.tracing.record import LIMIT, WATCHED, Fault, Trace, poison
from labkit.tracing.tracer import record

#: These may be only the effect of a cause that a larger size will show. The first is most telling.
SYMPTOMS = ("uninitialized", "unwritten", "wrong_value")
LARGEST_SIZE = LIMIT // 5  # of m·n·k


def check(
    kernel: KernelLike,
    spec: str | Spec = "plus_times",
    *,
    sizes: Sequence[Size] | None = None,
    budget: Budget | None = None,
    device: DeviceName = None,
    **params: int | str | None,
) -> Report:
    """Try `kernel` on random, ragged inputs with a poisoned output.

    `spec` is a semiring's name, "transpose", "elementwise" or a Spec. `sizes` replaces the usual
    (m, n, k)s. `budget` limits what a correct kernel may use. A learner's kernel runs in a process
    of its own.
    """
    rung = find_kernel(kernel)
    device = portable(find_device(device)) if rung.backend == "opencl" else None
    chosen = [] if sizes is None else sorted(map(_size, sizes), key=math.prod)
    if sizes is not None and not chosen:
        raise ValueError("sizes is empty, so there would be nothing to check")
    if budget:
        _size(budget.size)
    spec = find_spec(spec)
    if not rung.by_learner and spec.semiring is None:
        raise Unsupported(f"{rung.name} multiplies matrices, which this spec does not")
    trial = _Trial(rung, spec, device, rung.check_params(params))
    if not rung.by_learner:
        return list(trial.steps(chosen, budget))[-1]

    # Each step announces what a crash or a hang in it would mean. The last one is the verdict.
    report = Report(rung.name, "exception")
    try:
        for report in isolation.stream(trial.steps, chosen, budget):  # noqa: B007
            pass
    except isolation.Stopped as stop:
        problem = "timeout" if stop.timed_out else "exception"
        report = replace(report, problem=problem, message=f"{str(stop).capitalize()}.")
        _place(report, rung.function, stop.stack)
    if not report.ok and (todo := re.search(r"// *TODO: *(.*)", rung.source)):
        report.todo = todo[1]
    return report


@dataclass
class _Trial:
    rung: Kernel
    spec: Spec
    device: DeviceName
    params: Params

    def steps(self, sizes: list[Size], budget: Budget | None) -> Iterator[Report]:
        name, traced = self.rung.name, sizes or [size for size in SIZES if self.takes(size)]
        if self.rung.by_learner and self.rung.compiled:
            yield Report(name, size=traced[0])
            if (failure := self.compile(traced[0])) is not None:
                yield failure
                return

        symptoms: list[Report] = []
        for size in () if self.rung.untraceable else traced:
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
        real = [*traced, *large] if self.rung.compiled else []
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

    def takes(self, size: Size) -> bool:
        try:
            self.rung.limit(*size, PLUS_TIMES)
        except Unsupported:
            return False
        return True

    def operands(self, size: Size) -> tuple[list[np.ndarray], np.ndarray]:
        """The inputs, and a poisoned output."""
        inputs = self.spec.inputs(size)
        expected = self.spec.expected(inputs)
        return inputs, poison(expected.size, expected.dtype).reshape(expected.shape)

    def plan(self, inputs: list[np.ndarray], out: np.ndarray, for_trace: bool = False) -> Plan:
        rung, layouts = self.rung, tuple(map(layout_of, inputs))
        if rung.by_learner:  # it computes whatever the spec says, under none of a product's rules
            names = (*"ABDEFGH"[: len(inputs)], "C")
            rung = replace(rung, operation=PRODUCT._replace(names=names, is_product=False))
        return plan_for(
            rung, layouts, layout_of(out), self.spec.semiring or PLUS_TIMES,
            device=self.device, params=self.params, for_trace=for_trace,
        )  # fmt: skip

    def trace(self, size: Size, watch: bool = False) -> Trace:
        inputs, out = self.operands(size)
        # Far more than any kernel needs, with room for large tiles that are mostly padding.
        limit = min(
            LIMIT, 20 * math.prod(size) + (200_000 if self.rung.backend == "cpu" else LIMIT)
        )
        trace = Trace(self.rung.name, 2 * math.prod(size))
        return record(self.plan(inputs, out, for_trace=True), inputs, trace, limit, watch)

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
            wrong = mistakes.wrong_cells(trace.result, expected).any()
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
        cell, events = mistakes.wrong_cells(trace.result, expected).argmax(), trace.events
        is_c = events["write"] & (events["array"] == trace.ids("C")[0])
        step = int(np.flatnonzero(is_c & (events["index"] == cell))[-1])
        place = int(events["source"][step]), int(events["line"][step])
        return Fault("wrong_value", mistakes.describe(trace.result, expected), *place, step)

    def most_telling(self, symptoms: list[Report]) -> Report:
        report = min(symptoms, key=lambda report: SYMPTOMS.index(report.problem or ""))
        if report.line is None and any(other.line for other in symptoms):
            # It writes nothing at this size but something at others, so an edge is missed.
            report.message = "It writes nothing at this size. Is a last, partial piece missed?"
        if report.problem == "wrong_value":
            # On a tiny problem many mistakes look alike, so the largest failure names the mistake.
            size, got = symptoms[-1].size, symptoms[-1].got
            assert size and got is not None
            report.message += " " + (
                mistakes.recognise(self.spec, self.spec.inputs(size), got) or ""
            )
        report.message = report.message.strip()
        return report

    def with_variables(self, report: Report) -> Report:
        """The same failure, with a trace that the stepper can show."""
        if report.size and report.trace and len(report.trace) <= WATCHED:
            report.trace = self.trace(report.size, watch=True)
        return report

    def compile(self, size: Size) -> Report | None:
        """Build it as it stands, without running it."""
        inputs, out = self.operands(size)
        try:
            if self.rung.backend == "opencl":
                self.plan(inputs, out).compile()
            else:
                compile_for(self.rung.function, [*inputs, out])
        except CompileError as error:
            return Report(self.rung.name, "compile", str(error), error.line)
        except Unsupported as error:
            why = str(error).removeprefix(f"{self.rung.name}: ")
            return Report(self.rung.name, "compile", f"{self.rung.name} cannot be launched: {why}")
        except Exception as error:
            if self.rung.backend == "opencl":  # their grid function
                return Report(self.rung.name, "exception", f"{type(error).__name__}: {error}")
            return self.numba_error(error)
        return None

    def numba_error(self, error: Exception) -> Report:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        # The cause is in the first lines, or else in an error that some overload raised.
        said = re.findall(r"raised a specific error:\s+(?:\w+Error: )?(?!Failed in)(.*)", text)[-1:]
        said = (
            said
            or [line for line in text.splitlines() if line.strip() and "Failed in" not in line][:4]
        )
        said = [line for line in said if not line.startswith(("File ", "During"))]
        report = Report(self.rung.name, "compile")
        stack = [(file, int(n)) for file, n in re.findall(r'File "(.*)", line (\d+)', text)]
        _place(report, self.rung.function, stack)
        where = [f"Line {report.line}: {report.code}"] if report.line else []
        report.message = "\n".join([f"Numba cannot compile {self.rung.name}.", *where, *said])
        return report

    def run_for_real(self, size: Size) -> Report | None:
        inputs, got = self.operands(size)
        expected = self.spec.expected(inputs)
        try:
            plan = self.plan(inputs, got)
            plan.on(plan.machine, uploads_result=True).run(inputs, got)
        except Exception as error:
            if not self.rung.by_learner:
                raise
            return Report(
                self.rung.name, "exception", f"{type(error).__name__}: {error}", size=size
            )
        if not mistakes.wrong_cells(got, expected).any():
            return None
        if math.prod(size) <= LARGEST_SIZE and (cause := self.judge(size)) is not None:
            return self.most_telling([cause]) if cause.problem in SYMPTOMS else cause
        said = mistakes.describe(got, expected)
        report = Report(self.rung.name, "wrong_value", said, size=size, got=got, expected=expected)
        return self.most_telling([report])


def _size(size: Size) -> Size:
    if np.shape(size) != (3,):
        raise ValueError(f"a size is (m, n, k), not {size!r}")
    m, n, k = (whole_number("a size", x, 1) for x in size)
    if m * n * k > LARGEST_SIZE:
        raise Unsupported(
            f"a checked size is limited to m·n·k = {LARGEST_SIZE:,}, and {size} is more"
        )
    return m, n, k


def _place(report: Report, function: object, stack: list[tuple[str, int]]) -> None:
    """Point the report at the first of these places that is inside `function`."""
    function = getattr(function, "py_func", function)
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    last = max(line or 0 for *_, line in code.co_lines())
    for file, line in stack:
        if Path(file).name == Path(code.co_filename).name and code.co_firstlineno <= line <= last:
            report.line = line - source_of(function)[1]
            report.code = linecache.getline(code.co_filename, line).strip()
            return
