"""A wrong result in words: what is wrong with its first wrong element, and which line did that."""

from contextlib import suppress

import numpy as np

from labkit.checking.blame import Blame, Inquiry
from labkit.checking.terms import Change, Terms
from labkit.checking.trial import Case, Trial
from labkit.tracing.record import Fault, Trace


def explain(trial: Trial, case: Case, got: np.ndarray, trace: Trace | None) -> Fault:
    """`trace` shows the same wrong result. Without one, no line is blamed."""
    wrong, names = np.flatnonzero(case.wrong(got)), trial.names(case, trace)
    index = int(wrong[0])

    def element(at: int) -> str:
        return f"{names[-1]}{[int(x) for x in np.unravel_index(at, got.shape)]}"

    digits = ".6g" if got.dtype.kind == "f" else "d"
    values = f"{got.flat[index]:{digits}} but should be {case.expected.flat[index]:{digits}}"
    said = [f"With {case.corner},"] if case.corner else []
    said += [f"{element(index)} is {values}. Wrong elements: {len(wrong)} of {got.size}."]
    overflows = [x for x in trace.faults if x.problem == "overflow"] if trace else []
    if overflows and got.dtype.kind != "f":
        said += [overflows[0].message, "Widen a number before you compute with it."]
        return overflows[0]._replace(problem="wrong_value", message=_join(*said))

    fault = Fault("wrong_value", "")
    # The kernel or the reference may fail on the changed inputs. Then no more is known.
    with suppress(Exception):
        inquiry = None if trace is None else Inquiry(trial, case, index)
        if swapped := _swapped_with(case, got, index):
            belongs, went = map(element, swapped)
            said.append(f"It holds what belongs in {belongs}, and its own value went to {went}.")
            blame = inquiry.misplaced(*swapped) if inquiry else None
        else:
            said.append((terms := Terms(trial, case, index)).describe(names))
            blame = _blame(terms, inquiry) if inquiry else None
        fault = inquiry.fault(blame) if inquiry else fault
    return fault._replace(message=f"{_join(*said)}\n{fault.message}".strip())


def _blame(terms: Terms, inquiry: Inquiry) -> Blame | None:
    if terms.missing:
        # When one factor is lost, the other has no effect either, but it gets further.
        firsts = {cell.array: cell for cell in terms.missing[::-1]}.values()
        blames = []
        for cell in firsts:
            witness, partner = terms.witness(cell), terms.partner(cell)
            is_foreign = witness in terms.foreign
            blame = inquiry.lost(cell, witness, is_foreign)
            if blame and partner and witness in blame.cells and not is_foreign:
                blame = inquiry.unpaired(blame, cell, partner)
            blames += [blame] if blame else []
        return min(blames, key=lambda blame: (blame.stage, blame.row), default=None)
    if terms.foreign:
        return inquiry.fetched(terms.foreign[0])
    if terms.is_constant and (blame := inquiry.constant()):
        return blame
    for cell in [*terms.repeated, *terms.misused][:1]:
        again = cell in terms.repeated and inquiry.repeated(cell)
        change: Change = "slight" if terms.effect((cell,))[0] else "up"
        return again or inquiry.miscomputed(cell, change, terms.effect((cell,), change)[1])
    return None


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


def _join(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
