"""A wrong result in words: what is wrong with its first wrong element, and which line did that."""

import numpy as np

from labkit.checking.blame import Inquiry, Slip
from labkit.checking.causes import at_cause, with_history
from labkit.checking.terms import Terms
from labkit.checking.trial import CheckCase, Trial
from labkit.tracing.record import Fault, Trace

#: A short sum has all its terms if its error is below this share of the largest result.
_NEARLY = 0.01


def explain(trial: Trial, case: CheckCase, got: np.ndarray, trace: Trace | None) -> Fault:
    """Return the fault for a wrong result. A line is blamed only if `trace` shows that result."""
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
    followed = None if trace is None else with_history(trial, case)
    inquiry = None if followed is None else Inquiry(followed, terms)
    if swapped := _swapped_with(case, got, index):
        belongs, went = map(element, swapped)
        said.append(f"It holds what belongs in {belongs}, and its own value went to {went}.")
    elif terms.missing or not (inquiry and inquiry.lost):  # or else the history says it better
        said.append(_precision(case, got, terms) or terms.describe(names))
    message = " ".join(filter(None, said))
    if inquiry is None:
        return Fault("wrong_value", message)
    if inquiry.store < 0:  # it still holds what it held at the start
        return Fault("wrong_value", message, cells=(inquiry.target,))
    slips = [Slip(inquiry.store, "This line stores it.")] if swapped else inquiry.slips()
    if not slips:  # the stepper opens at the store, but no line is named
        step = int(inquiry.steps["event"][inquiry.store])
        return Fault("wrong_value", message, step=step, cells=(inquiry.target,))
    place = inquiry.steps[["source", "line", "event"]][slips[0].step].tolist()
    fault = Fault("wrong_value", f"{message}\n{slips[0].message}", *place)
    fault = fault._replace(cells=(inquiry.target, *slips[0].cells))
    return at_cause(fault, trial, case, inquiry.trace, slips)


def _told_apart(got: np.generic, right: np.generic) -> str:
    """Describe the two values, with enough digits to show that they differ."""
    styles = [f".{digits}g" for digits in (6, 9, 12, 17)] if got.dtype.kind == "f" else ["d"]
    style = next((x for x in styles if f"{got:{x}}"[:-1] != f"{right:{x}}"[:-1]), styles[-1])
    return f"{got:{style}} but should be {right:{style}}"


def _precision(case: CheckCase, got: np.ndarray, terms: Terms) -> str:
    """Describe a loss of precision, if every element is nearly right. Otherwise return ""."""
    with np.errstate(invalid="ignore"):
        error = float(np.abs(got.astype(float) - case.expected).max())
    largest, is_real = float(np.abs(case.expected.astype(float)).max()), got.dtype.kind == "f"
    if terms.foreign or terms.repeated or (terms.missing and is_real):
        return ""
    if not is_real and error == 1 < largest:
        return "No element is off by more than 1, so precision is lost in the rounding."
    if is_real and error < _NEARLY * largest / max(1, case.size[2] / 25):
        return (
            f"This is a loss of precision: the largest error is {error:.2g}, and rounding in "
            f"{got.dtype} explains at most {case.allowed:.2g}."
        )
    return ""


def _swapped_with(case: CheckCase, got: np.ndarray, index: int) -> tuple[int, int] | None:
    """Return where the value at `index` belongs, and where the right value for it went.

    Return None unless the result has all the right values, and these two occur only once.
    """
    belongs = np.flatnonzero(np.isclose(case.expected, got.flat[index], 0, case.allowed))
    went = np.flatnonzero(np.isclose(got, case.expected.flat[index], 0, case.allowed))
    arranged = np.empty_like(got)  # in the order of size that the right result has
    arranged.flat[np.argsort(case.expected, axis=None)] = np.sort(got, axis=None)
    if case.wrong(arranged).any() or not len(belongs) == len(went) == 1:
        return None
    return int(belongs[0]), int(went[0])
