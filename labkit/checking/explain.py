"""A wrong result in words: what is wrong with its first wrong element, and which line did that."""

import numpy as np

from labkit.checking.flow import Blame, Flow
from labkit.checking.spec import tolerance
from labkit.checking.terms import Change, Terms
from labkit.checking.trial import Case, Trial
from labkit.tracing.record import Cell, Fault, Trace


def explain(trial: Trial, case: Case, got: np.ndarray, trace: Trace | None) -> Fault:
    """`trace` shows the same wrong result. Without one, no line is blamed."""
    wrong, names = np.flatnonzero(case.wrong(got)), trial.names(case, trace)
    index = int(wrong[0])

    def element(at: int) -> str:
        return f"{names[-1]}{[int(x) for x in np.unravel_index(at, got.shape)]}"

    said = [
        f"With {case.corner}," * bool(case.corner),
        f"{element(index)} is {got.flat[index]:.6g} but should be {case.expected.flat[index]:.6g}.",
        f"Wrong elements: {len(wrong)} of {got.size}.",
    ]
    flow, blame = trace and Flow(trial, case, index), None
    overflow = next((x for x in trace.faults if x.problem == "overflow"), None) if trace else None
    if overflow and got.dtype.kind != "f":
        advice = f"{overflow.message} Widen a number before you compute with it."
        return overflow._replace(problem="wrong_value", message=_join(*said, advice))
    if (swapped := _swapped_with(case, got, index)) is not None:
        belongs, went = map(element, swapped)
        said.append(f"It holds what belongs in {belongs}, and its own value went to {went}.")
        if flow:
            blame = Blame(
                flow.store, "This line stores it.", [Cell(len(case.inputs), x) for x in swapped]
            )
    else:
        try:
            terms = Terms(trial, case, index)
            said.append(terms.describe(names))
            blame = _blame(terms, flow) if flow else None
        except (ArithmeticError, LookupError, ValueError):
            pass  # the kernel or the reference fails on the changed inputs, so no more is known
    if not (flow and blame):
        return Fault(
            "wrong_value", _join(*said), step=int(flow.rows["step"][flow.store]) if flow else 0
        )
    fault = flow.fault(blame)
    return fault._replace(message=f"{_join(*said)}\n{fault.message}")


def _blame(terms: Terms, flow: Flow) -> Blame | None:
    if terms.missing:
        # When one factor is lost, the other has no effect either, but it gets further.
        firsts = {cell.array: cell for cell in terms.missing[::-1]}.values()
        blames = []
        for cell in firsts:
            witness, partner = terms.witness(cell), terms.partner(cell)
            is_foreign = witness in terms.foreign
            blame = flow.lost(cell, witness, is_foreign)
            if blame and partner and witness in blame.cells and not is_foreign:
                blame = flow.unpaired(blame, cell, partner)
            blames += [blame] if blame else []
        return min(blames, key=lambda blame: (blame.stage, blame.row), default=None)
    if terms.foreign:
        return flow.fetched(terms.foreign[0])
    if terms.is_constant and (blame := flow.constant()):
        return blame
    for cell in [*terms.repeated, *terms.misused][:1]:
        again = cell in terms.repeated and flow.fetched(cell, again=True)
        change: Change = "slight" if terms.effect((cell,))[0] else "up"
        return again or flow.miscomputed(cell, change, terms.effect((cell,), change)[1])
    return None


def _swapped_with(case: Case, got: np.ndarray, index: int) -> tuple[int, int] | None:
    """If the result has the right values in the wrong places: where this one belongs, and where
    its own went. Equal values would prove nothing."""
    allowed = tolerance(case.expected, case.size[2])
    belongs = np.flatnonzero(np.isclose(case.expected, got.flat[index], 0, allowed))
    went = np.flatnonzero(np.isclose(got, case.expected.flat[index], 0, allowed))
    is_shuffled = not case.wrong(_like(case.expected, got)).any()
    return (
        (int(belongs[0]), int(went[0])) if is_shuffled and len(belongs) == len(went) == 1 else None
    )


def _like(expected: np.ndarray, got: np.ndarray) -> np.ndarray:
    """`got`, with its elements in the order of size that `expected` has."""
    arranged = np.empty_like(got)
    arranged.flat[np.argsort(expected, axis=None)] = np.sort(got, axis=None)
    return arranged


def _join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
