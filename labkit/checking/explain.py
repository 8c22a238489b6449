"""A failure in words: what is wrong, and the line at which it begins."""

import re
from collections.abc import Iterator

import numpy as np

from labkit.checking.blame import Inquiry, Slip
from labkit.checking.indices import Indices, bounds
from labkit.checking.terms import Terms, changed
from labkit.checking.trial import Case, Trial
from labkit.tracing.history import READ, WRITE
from labkit.tracing.record import Cell, Detail, Fault, Trace

#: A result that is right to this share of the largest one has all its terms.
_NEARLY = 0.01


def explain(trial: Trial, case: Case, got: np.ndarray, trace: Trace | None) -> Fault:
    """A wrong result. `trace` shows the same one. Without it, no line is blamed."""
    wrong, names = np.flatnonzero(case.wrong(got)), trial.names(case, trace)
    index = int(wrong[0])

    def element(at: int) -> str:
        position = [int(x) for x in np.unravel_index(at, got.shape)] if got.shape else ""
        return f"{names[-1]}{position}"

    said = [f"With {case.corner},"] if case.corner else []
    values = _told_apart(got.flat[index], case.expected.flat[index])
    said += [f"{element(index)} is {values}. Wrong elements: {len(wrong)} of {got.size}."]
    overflows = [x for x in trace.faults if x.problem == "overflow"] if trace else []
    if overflows and got.dtype.kind != "f":
        said += [overflows[0].message, "Widen a number before you compute with it."]
        return overflows[0]._replace(problem="wrong_value", message=" ".join(said))

    terms = Terms(trial, case, index)
    if swapped := _swapped_with(case, got, index):
        belongs, went = map(element, swapped)
        said.append(f"It holds what belongs in {belongs}, and its own value went to {went}.")
    else:
        said.append(_precision(case, got, terms) or terms.describe(names))
    fault = Fault("wrong_value", " ".join(filter(None, said)))
    if trace is None or (trace := _with_history(trial, case)) is None:
        return fault
    inquiry = Inquiry(trace, terms)
    fault = fault._replace(cells=(inquiry.target,), step=int(inquiry.steps["event"][inquiry.store]))
    slips = [Slip(inquiry.store, "This line stores it.")] if swapped else inquiry.slips()
    if not slips:
        return fault
    slip = slips[0]
    source, line, step = inquiry.steps[["source", "line", "event"]][slip.step].tolist()
    fault = Fault(
        "wrong_value",
        f"{fault.message}\n{slip.message}",
        source,
        line,
        step,
        (inquiry.target, *slip.cells),
    )
    return _at_cause(fault, trial, case, trace, slips)


def trace_back(trial: Trial, case: Case, fault: Fault) -> Fault:
    """A fault of one access, moved to the variable or the test that is its cause."""
    if (
        fault.problem not in ("out_of_bounds", "unwritten", "uninitialized", "race")
        or not fault.line
    ):
        return fault
    if (trace := _with_history(trial, case)) is None or trace.history is None:
        return fault
    steps = trace.history.steps
    on_line = (steps["source"] == fault.source) & (steps["line"] == fault.line)
    slips = []
    if fault.problem == "out_of_bounds":
        outside = np.flatnonzero(on_line & steps["outside"])
        slips = [Slip(int(x), "", access="extra") for x in outside[:1]]
    elif fault.problem == "race":
        own = np.flatnonzero(on_line & (steps["event"] == fault.step) & (steps["holder"] >= 0))
        is_shared = (
            trace.arrays[fault.cells[0].array].space == "local" and " reads " in fault.message
        )
        slips = [Slip(int(x), "", access="wrong") for x in own[:1] if not is_shared]
    elif slip := _unset(trace, fault, on_line):
        fault, slips = _moved(fault, trace, slip), [slip]
    return _at_cause(fault, trial, case, trace, slips) if slips else fault


def at_idle_loop(trial: Trial, case: Case, fault: Fault, trace: Trace) -> Fault:
    """If an operand is never touched, and just one loop does not run, that loop is the cause."""
    idle = [place for place, rounds in trace.coverage.rounds.items() if rounds == 0]
    operands = trace.arrays[: len(case.inputs) + 1]
    unused = [x.label for n, x in enumerate(operands) if n not in trace.events["array"]]
    if len(idle) != 1 or not unused or trace.unseen:
        return fault
    said = f"It never touches {unused[-1]}, and the loop on this line has no iteration."
    said = f"{fault.message}\n{said}" if fault.problem == "wrong_value" else said
    fault = Fault(fault.problem, said, *idle[0], fault.step)
    if (followed := _with_history(trial, case)) and followed.history:
        steps = followed.history.steps
        own = np.flatnonzero((steps["source"] == fault.source) & (steps["line"] == fault.line))
        for bound in bounds(followed, own[:4].tolist())[:1]:
            said = f"The loop ends at `{followed.history.name(bound)}`, which this line sets."
            return _moved(fault, followed, Slip(bound, said))
    return fault


def _unset(trace: Trace, fault: Fault, on_line: np.ndarray) -> Slip | None:
    """The line that should have written what nothing wrote."""
    assert (history := trace.history)
    steps = history.steps
    writes = steps["kind"] == WRITE
    if fault.problem == "unwritten":
        holder, element = fault.cells[0]
    else:
        reads = np.flatnonzero(
            (steps["kind"] == READ) & (history.previous < 0) & (on_line | (not fault.cells))
        )
        reads = reads[
            (steps["holder"][reads] == fault.cells[0].array)
            if fault.cells
            else (steps["holder"][reads] < -1)
        ]
        if not len(reads):
            return None
        holder, element, worker = steps[["holder", "index", "worker"]][reads[0]].tolist()
        if (
            holder < 0
            and (
                writes
                & (steps["holder"] == holder)
                & (steps["index"] == element)
                & (steps["worker"] != worker)
                & (history.previous < 0)
                & (steps["line"] != steps["line"][reads[0]])
            ).any()
        ):
            return None
        writes[reads[0] :] = False
        writes &= ~np.isin(
            steps["line"], steps["line"][(steps["holder"] == holder) & (steps["kind"] == READ)]
        )
    own = np.flatnonzero(writes & (steps["holder"] == holder))
    if not len(own):
        return None
    nearest = int(own[abs(steps["index"][own] - element).argmin()])
    said = "This line fills the array, but leaves that element out."
    return Slip(nearest, said, access="gap", wanted=element)


def _with_history(trial: Trial, case: Case) -> Trace | None:
    trial.begin(case.size)
    trace = trial.trace(case, Detail.HISTORY)
    return trace if trace.history and len(trace.history.steps) else None


def _at_cause(fault: Fault, trial: Trial, case: Case, trace: Trace, slips: list[Slip]) -> Fault:
    cause = Indices(trace, slips, list(_gaps(trial, case, trace))).cause()
    return _moved(fault, trace, cause) if cause else fault


def _gaps(trial: Trial, case: Case, trace: Trace) -> Iterator[int]:
    """Each input of which a needed element is never read, and the result if an element of it is
    wrong and is computed from nothing."""
    assert trace.history
    steps, has_sources = trace.history.steps, np.diff(trace.history.sources.starts) > 0
    for array, memory in enumerate(trace.arrays[: len(case.inputs) + 1]):
        own = (steps["holder"] == array) & ~steps["outside"]
        if is_result := array == len(case.inputs):
            own &= (steps["kind"] == WRITE) & has_sources
        is_left = memory.as_matrix(~np.isin(np.arange(memory.size), steps["index"][own]))
        if is_result:
            wrong = case.wrong(trace.result) if trace.result.size else True
            has_gap = (is_left.reshape(case.expected.shape) & wrong).any()
        else:
            cells = [Cell(array, int(x)) for x in np.flatnonzero(is_left)]
            others = (trial.case(case.size, changed(case, cells, x).inputs) for x in ("up", "down"))
            has_gap = cells and not all(np.array_equal(x.expected, case.expected) for x in others)
        if has_gap:
            yield array


def _moved(fault: Fault, trace: Trace, cause: Slip) -> Fault:
    """The same fault, on the line of its cause. The stepper still opens where it shows."""
    assert trace.history
    source, line = trace.history.steps[["source", "line"]][cause.step].tolist()
    if (source, line) == (fault.source, fault.line):
        return fault
    other = f"Line {fault.line}" + (
        "" if source == fault.source else f" of {trace.sources[fault.source].name}"
    )
    said = re.sub(
        r"\b[Tt]his line\b", lambda x: other if x[0][0] == "T" else f"l{other[1:]}", fault.message
    )
    if said == fault.message:
        said += f" That is on l{other[1:]}."
    return fault._replace(message=f"{said}\n{cause.message}", source=source, line=line)


def _told_apart(got: np.generic, right: np.generic) -> str:
    """With enough digits to show that they differ."""
    styles = [f".{digits}g" for digits in (6, 9, 12, 17)] if got.dtype.kind == "f" else ["d"]
    style = next((x for x in styles if f"{got:{x}}"[:-1] != f"{right:{x}}"[:-1]), styles[-1])
    return f"{got:{style}} but should be {right:{style}}"


def _precision(case: Case, got: np.ndarray, terms: Terms) -> str:
    """Empty unless every element is nearly right."""
    error = float(np.abs(got.astype(float) - case.expected).max())
    largest = float(np.abs(case.expected.astype(float)).max())
    if terms.foreign or terms.repeated or (terms.missing and got.dtype.kind == "f"):
        return ""
    if got.dtype.kind != "f":
        return (
            "No element is off by more than 1, so precision is lost in the rounding."
            if error == 1 < largest
            else ""
        )
    if not error < _NEARLY * largest / max(1, case.size[2] / 25):
        return ""
    return (
        f"This is a loss of precision: the largest error is {error:.2g}, and rounding in "
        f"{got.dtype} explains at most {case.allowed:.2g}."
    )


def _swapped_with(case: Case, got: np.ndarray, index: int) -> tuple[int, int] | None:
    """If the result has the right values in the wrong places: where this one belongs, and where
    its own went. Equal values would prove nothing."""
    belongs = np.flatnonzero(np.isclose(case.expected, got.flat[index], 0, case.allowed))
    went = np.flatnonzero(np.isclose(got, case.expected.flat[index], 0, case.allowed))
    arranged = np.empty_like(got)  # in the order of size that the right result has
    arranged.flat[np.argsort(case.expected, axis=None)] = np.sort(got, axis=None)
    if case.wrong(arranged).any() or not len(belongs) == len(went) == 1:
        return None
    return int(belongs[0]), int(went[0])
