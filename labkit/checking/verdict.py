"""The steps of a check: first traces, then real runs, and last the rules and the budget."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from labkit.checking.budget import Budget
from labkit.checking.building import build
from labkit.checking.causes import at_idle_loop, trace_back
from labkit.checking.checked import checked, doubt, repeated_work
from labkit.checking.constants import element_types
from labkit.checking.explain import explain
from labkit.checking.judge import Judge, Outcome
from labkit.checking.report import Report
from labkit.checking.rule import Rule
from labkit.checking.sizes import SizeSearch
from labkit.checking.summary import summary
from labkit.checking.trial import CheckCase, Trial
from labkit.checking.varied import variations
from labkit.core.errors import Unsupported
from labkit.core.figures import figure
from labkit.core.kernel import Size
from labkit.core.semiring import PLUS_TIMES
from labkit.estimating.estimator import estimate
from labkit.machines.choice import SIMULATOR
from labkit.tracing.record import WATCHED, Detail, Fault, Trace
from labkit.tracing.tracer import follower

#: Problems whose cause may show at another size. The first says the most about that cause.
SYMPTOMS = ("uninitialized", "unwritten", "wrong_value")
#: Problems that a right kernel may have at a size, or in an order, that it was not written for.
CURABLE = (*SYMPTOMS, "out_of_bounds", "misaligned", "race", "barrier", "exception")
#: How many failing sizes are looked into, in search of one that shows the line at fault.
_MOST_TRIES = 8


@dataclass
class Verdict:
    """One whole check of one kernel. `reach` takes its steps, and returns the report."""

    trial: Trial
    chosen: list[Size]  #: the caller's sizes, if there are any
    rules: Sequence[Rule]
    budget: Budget | None
    any_type: bool  #: the spec was given by name, and so holds for every type of element
    any_device: bool  #: the caller named no device

    def reach(self) -> Report:
        self.judge, self.sizes = Judge(self.trial), SizeSearch(self.trial)
        self.small = self.chosen or self.sizes.small()
        self.repeated = ""  # a warning, if work-items repeat each other's work
        self._full_trace = cache(self._trace_in_full)
        asked = self.trial.spec.dtype
        if not self.trial.is_own:
            return self._take_steps(asked)
        refusal = self._prepare()
        with suppress(Exception):  # if the learner's launch fails, the report says so
            self.trial.checked = checked(self.trial, self.trial.case(self.small[0]))
        report = self._take_steps(asked) if refusal is None else refusal
        report.checked = self.trial.checked
        if report.problem in CURABLE and self.trial.checked:
            report.doubt = doubt(self.trial, self.trial.case(self.small[0]), report.problem)
        return report

    def _take_steps(self, asked_type: str) -> Report:
        for failures in (self._by_traces(), self._by_values()):
            if (report := self._best_report(failures)) is not None:
                return report
        varied = list(variations(self.trial, self.small[0]))
        for trial in varied:
            sizes = self.chosen or [self.small[0], self.small[-1]]
            if not (report := Verdict(trial, sizes, [], None, False, False).reach()).ok:
                said = f"It fails only with {trial.condition}.\n{report.message}"
                return replace(report, message=said)
        if (report := self._best_report(self._by_exercise())) is not None:
            return report

        conditions = [x.condition for x in varied]
        said = summary(self.judge, self.sizes, asked_type, conditions, not self.chosen)
        report = Report(self.trial.kernel.name, message=said, doubt=self.repeated)
        if self.budget and (counted := self._full_trace(self.budget.size)).trace is not None:
            trace = counted.trace
            report.counts = self.budget.count(trace)
            said = self.budget.describe(report.counts)
            if fault := self.budget.excess(trace, report.counts):
                self._let_follow(trace, counted.case)
                return replace(report, size=self.budget.size).showing(fault, trace)
            report.message = f"{said} {report.message}".lstrip()
        if self.budget and self.budget.estimated_rate is not None:
            return self._by_estimate(report, self.budget)
        return report

    def _by_estimate(self, report: Report, budget: Budget) -> Report:
        trial = self.trial
        try:
            found = estimate(trial.kernel, budget.estimated_size, spec=trial.spec, **trial.params)
        except Unsupported as reason:
            said = f"Its budget is an estimated speed, but {reason}."
            return report.showing(Fault("budget", said))
        report.counts["estimated_rate"] = found.rate
        if fault := budget.shortfall(found):
            return report.showing(fault)
        said = f"Its estimate is {figure(found.rate)} {found.unit}"
        report.message = f"{said} (it needs {budget.estimated_rate:,g}). {report.message}"
        return report

    def _prepare(self) -> Report | None:
        """Choose the device and the types, and build the kernel. Return a report if that fails."""
        trial, ring = self.trial, self.trial.spec.ring
        own = element_types(trial.kernel)
        given = np.dtype(trial.spec.dtype)
        if self.any_device and trial.kernel.language == "cuda":
            trial.device = SIMULATOR
        if own and given.name not in own:
            if not self.any_type or (ring and own[0] not in ring.dtypes and ring is not PLUS_TIMES):
                name = trial.kernel.name
                said = f"{name} takes arrays of {own[0]}, but this check gives it {given}."
                return Report(name, "compile", said)
            trial.spec = replace(trial.spec, dtype=own[0])
        if trial.kernel.result_type and self.any_type:
            trial.spec = replace(trial.spec, result_type=trial.kernel.result_type)
        return build(trial, trial.case(self.small[0]))

    # Each of these methods yields the failures that it finds, the most informative first.

    def _by_traces(self) -> Iterator[Outcome]:
        symptoms: dict[str, list[Outcome]] = {problem: [] for problem in SYMPTOMS}
        for size in self.small:
            outcome = self.sizes.note(self.judge.by_trace(self.trial.case(size)))
            if outcome.trace is not None and not (outcome.fault or self.repeated):
                self.repeated = repeated_work(self.trial, outcome.case, outcome.trace)
            if outcome.fault and outcome.fault.problem in SYMPTOMS:
                symptoms[outcome.fault.problem].append(outcome)
            elif outcome.fault:
                yield outcome
        found = list(itertools.chain(*symptoms.values()))
        yield from found[:3] + found[3:][-2:]
        for case in self.sizes.grown() if self.judge.can_trace and not self.chosen else ():
            if (outcome := self.sizes.note(self.judge.by_trace(case))).fault:
                yield outcome

    def _by_values(self) -> Iterator[Outcome]:
        """Run the real kernel. That is safe at this point, because its traces had no fault."""
        trial, judge = self.trial, self.judge
        corners = (
            trial.case(size, inputs, corner)
            for size in self.small
            for corner, inputs in trial.spec.corners(size)
        )
        others = () if self.chosen else self.sizes.to_run()
        for case in itertools.chain(map(trial.case, list(judge.traced)), corners, others):
            if (failure := judge.by_values(case)).fault:
                for found in (self._shrunk(failure), failure):
                    traced = judge.by_trace(found.case)
                    yield traced if traced.fault else found
                if not case.corner:
                    return

    def _by_exercise(self) -> Iterator[Outcome]:
        usual = self.budget.size if self.budget else self.small[-1]
        for rule in self.rules:
            if rule.needs_trace(self.trial.kernel):
                yield from self._by_requirement("rule", rule.size or usual, rule.breach)
            if failure := rule.failure(self.judge, self.trial.case(self.small[-1])):
                yield failure
        if self.budget:
            yield from self._by_requirement("budget", usual, self.budget.uncounted)

    def _by_requirement(
        self, problem: str, size: Size, breach: Callable[[Trace], Fault | None]
    ) -> Iterator[Outcome]:
        if not self.trial.takes(size):
            said = "The kernel must take this size in this exercise, but it refuses it."
            yield Outcome(self.trial.case(size), Fault(problem, said))
        elif (outcome := self._full_trace(size)).fault:
            yield outcome
        elif outcome.trace is None:
            said = f"Only a trace can show that it keeps to the {problem}."
            yield outcome._replace(fault=Fault(problem, said))
        elif fault := breach(outcome.trace):
            yield outcome._replace(fault=fault)

    def _trace_in_full(self, size: Size) -> Outcome:
        return self.judge.by_trace(self.trial.case(size), Detail.TYPES | Detail.VARIABLES)

    def _shrunk(self, failure: Outcome) -> Outcome:
        """Return the failure at the smallest size that can be found, one axis at a time."""
        if self.chosen or failure.case.corner:
            return failure
        for axis in range(3):
            size = failure.case.size
            lengths = [x for x in sorted({1, 2, *self.sizes.lengths}) if x < size[axis]]
            shorter = ((*size[:axis], x, *size[axis + 1 :]) for x in lengths)
            outcomes = map(self.judge.by_values, self.sizes.cases((m, n, k) for m, n, k in shorter))
            failure = next((x for x in outcomes if x.fault), failure)
        return failure

    # Reporting

    def _best_report(self, failures: Iterator[Outcome]) -> Report | None:
        """Report the first failure that shows a cause or a line, or else the first of all."""
        first: tuple[Outcome, Fault] | None = None
        for failure in itertools.islice(failures, _MOST_TRIES):
            fault = self._explained(failure)
            if fault.line or fault.problem not in SYMPTOMS or not self.judge.can_trace:
                return self._report(failure, fault)
            first = first or (failure, fault)
        if first is None:
            return None
        failure, fault = first
        if failure.trace is not None:
            fault = at_idle_loop(self.trial, failure.case, fault, failure.trace)
        return self._report(failure, fault)

    def _explained(self, failure: Outcome) -> Fault:
        case, fault, got, trace = failure
        assert fault
        if fault.problem == "wrong_value" and got is not None:
            return explain(self.trial, case, got, trace)
        has_ended = trace is not None and trace.result.size
        return trace_back(self.trial, case, fault) if has_ended else fault

    def _let_follow(self, trace: Trace, case: CheckCase) -> None:
        """Let a stepper follow the values in this trace."""
        again = partial(self.trial.trace, case, poison_sign=trace.poison_sign)
        trace.follow = follower(again, self.trial.kernel)

    def _report(self, failure: Outcome, fault: Fault) -> Report:
        case, _, got, trace = failure
        if trace is not None and 0 < len(trace) <= 4 * WATCHED and not trace.watched:
            self.trial.begin(case.size)
            trace = self.trial.trace(case, Detail.VARIABLES)  # for the stepper
        if trace is not None:
            self._let_follow(trace, case)
        report = Report(self.trial.kernel.name, size=case.size, got=got, expected=case.expected)
        report = replace(report, allowed=case.allowed).showing(fault, trace)
        if trace is None and fault.line:
            lines = self.trial.kernel.source.split("\n")
            report.code = "".join(lines[fault.line - 1 : fault.line]).strip()
        if trace is None and self.judge.untraced and fault.problem != "exception":
            report.message += f"\nIt could not be traced: {self.judge.untraced}."
        return report
