"""Moving a fault from the access at which it shows to the line that causes it."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from labkit.checking.blame import Slip
from labkit.checking.indices import Indices
from labkit.checking.terms import changed
from labkit.checking.trial import CheckCase, Trial
from labkit.checking.variables import IndexVariables
from labkit.tracing.history import READ, UNNAMED, WRITE, History
from labkit.tracing.record import Cell, Detail, Fault, Trace


def with_history(trial: Trial, case: CheckCase) -> Trace | None:
    """Trace a case with its history. Return None if that is too long, or the run does not end."""
    trial.begin(case.size)
    trace = trial.trace(case, Detail.HISTORY)
    return trace if trace.history and len(trace.history.steps) and trace.result.size else None


def trace_back(trial: Trial, case: CheckCase, fault: Fault) -> Fault:
    """Return the fault of one access, moved to the variable or the test that causes it."""
    is_of_access = fault.problem in ("out_of_bounds", "unwritten", "uninitialized", "race")
    if not (is_of_access and fault.line and (trace := with_history(trial, case)) and trace.history):
        return fault
    steps = trace.history.steps
    on_line = (steps["source"] == fault.source) & (steps["line"] == fault.line)
    if fault.problem == "out_of_bounds":
        slips = [Slip(x, "", access="extra") for x in _first(on_line & steps["outside"])]
    elif fault.problem == "race":  # between a write and a read of a tile, a barrier is missing
        own = _first(on_line & (steps["event"] == fault.step) & (steps["holder"] >= 0))
        rivals = trace.history.previous[own]
        is_twice = (
            (rivals >= 0)
            & (steps["site"][rivals] == steps["site"][own])
            & (steps["worker"][rivals] != steps["worker"][own])
        )
        is_index = is_twice | (steps["holder"][own] == len(case.inputs))
        slips = [Slip(x, "", access="wrong") for x in own if is_index.all()]
    elif slips := _left_unset(trace.history, fault):
        fault = _moved(fault, trace, slips[0])
    return at_cause(fault, trial, case, trace, slips) if slips else fault


def at_cause(
    fault: Fault, trial: Trial, case: CheckCase, trace: Trace, slips: Sequence[Slip]
) -> Fault:
    cause = Indices(trace, slips, list(_gaps(trial, case, trace))).cause()
    return _moved(fault, trace, cause) if cause else fault


def at_idle_loop(trial: Trial, case: CheckCase, fault: Fault, trace: Trace) -> Fault:
    """Blame the only loop that never runs, if there is one and an operand is never touched."""
    idle = [place for place, rounds in trace.coverage.rounds.items() if rounds == 0]
    operands = trace.arrays[: len(case.inputs) + 1]
    unused = [x.label for n, x in enumerate(operands) if n not in trace.events["array"]]
    if len(idle) != 1 or not unused or trace.unseen:
        return fault
    said = f"It never touches {unused[-1]}, and the loop on this line has no iteration."
    said = f"{fault.message}\n{said}" if fault.problem == "wrong_value" else said
    fault = Fault(fault.problem, said, *idle[0], fault.step)
    if (followed := with_history(trial, case)) and followed.history:
        steps = followed.history.steps
        own = np.flatnonzero((steps["source"] == fault.source) & (steps["line"] == fault.line))
        if bounds := IndexVariables(followed).bounds(own[:4].tolist()):
            what = f"`{name}`" if (name := followed.history.name(bounds[0])) else "a slice"
            said = f"Its range comes from {what}, which this line sets."
            return _moved(fault, followed, Slip(bounds[0], said))
    return fault


def _left_unset(history: History, fault: Fault) -> list[Slip]:
    """Blame the write that comes nearest to an element which nothing writes."""
    steps = history.steps
    writes, reads = steps["kind"] == WRITE, steps["kind"] == READ
    holder, element = fault.cells[0] if fault.cells else (UNNAMED, 0)
    if fault.problem == "uninitialized":
        is_held = steps["holder"] == holder if fault.cells else steps["holder"] < UNNAMED
        if not (found := _first(reads & is_held & (history.previous < 0))):
            return []
        holder, element, worker = steps[["holder", "index", "worker"]][found[0]].tolist()
        own = steps["holder"] == holder
        writes &= ~np.isin(steps["line"], steps["line"][own & reads])  # a sum sets nothing
        by_others = writes & own & (steps["index"] == element) & (steps["worker"] != worker)
        if holder < 0 and by_others.any():
            return []  # each worker sets its own copy, so the declaration is at fault
        writes[found[0] :] = False
    fills = np.flatnonzero(writes & (steps["holder"] == holder))
    nearest = fills[np.argsort(abs(steps["index"][fills] - element), kind="stable")[:1]].tolist()
    said = "This line fills the array, but leaves that element out."
    return [Slip(x, said, access="gap", wanted=element) for x in nearest]


def _gaps(trial: Trial, case: CheckCase, trace: Trace) -> Iterator[int]:
    """Yield each input with a needed element unread, and the result if one is never computed."""
    assert trace.history
    steps, result = trace.history.steps, len(case.inputs)

    def left_out(array: int, counted: np.ndarray) -> np.ndarray:
        memory, used = trace.arrays[array], steps["index"][counted & (steps["holder"] == array)]
        return memory.as_matrix(~np.isin(np.arange(memory.size), used)).ravel()

    for array in range(result):
        cells = [Cell(array, int(x)) for x in np.flatnonzero(left_out(array, ~steps["outside"]))]
        others = (trial.expected(changed(case, cells, change)) for change in ("up", "down"))
        if cells and not all(np.array_equal(x, case.expected) for x in others):
            yield array
    is_computed = (steps["kind"] == WRITE) & (np.diff(trace.history.sources.starts) > 0)
    if (left_out(result, is_computed & ~steps["outside"]) & case.wrong(trace.result).ravel()).any():
        yield result


def _moved(fault: Fault, trace: Trace, cause: Slip) -> Fault:
    """Return the fault on the line of its cause. The stepper still opens where it shows."""
    assert trace.history
    source, line = trace.history.steps[["source", "line"]][cause.step].tolist()
    if (source, line) == (fault.source, fault.line):
        return fault
    where = str(fault.line)
    if source != fault.source:
        where += f" of {trace.sources[fault.source].name}"
    said = numbered(fault.message, where)
    if not re.search(rf"[Ll]ine {fault.line}\b", said):
        said += f" That is on line {where}."
    message = f"{said}\n{numbered(cause.message, str(line))}"
    return fault._replace(message=message, source=source, line=line)


def numbered(message: str, line: str) -> str:
    """Replace "this line" by its number, for a report that is about two lines."""
    return message.replace("this line", f"line {line}").replace("This line", f"Line {line}")


def _first(chosen: np.ndarray) -> list[int]:
    return np.flatnonzero(chosen)[:1].tolist()
