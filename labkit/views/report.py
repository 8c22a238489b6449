"""A check's verdict in a notebook: the sentences, the wrong cells, and the stepper."""

import textwrap

import numpy as np
from IPython.display import display

from labkit.checking.report import Report
from labkit.core.spec import wrong_cells
from labkit.tracing.record import WATCHED, Place
from labkit.views.canvas import Canvas
from labkit.views.playback import Playback, can_play
from labkit.views.plot import Plot, grid, subplots


def show_report(report: Report) -> None:
    print(*(textwrap.fill(line, 100) for line in str(report).split("\n")), sep="\n")
    if report.problem in (None, "rule") or report.unfinished:
        return
    got, expected, trace = report.got, report.expected, report.trace
    if got is not None and expected is not None:
        name = trace.arrays[trace.ids("C")[0]].label if trace else "result"
        if (wrong := wrong_cells(got, expected, report.allowed)).any():
            display(_wrong_cells(name, got, expected, wrong))
    if not trace:
        return
    if report.step < WATCHED and can_play(trace):
        place = Place(report.source, report.line) if report.line else None
        display(Canvas(Playback(trace, report.step, blamed=place, marked=report.cells)))
    else:
        print(
            f"There is no stepper, because this trace is too large for it: the fault is at access "
            f"{report.step + 1:,}.\nSmaller tiles should show the same fault sooner."
        )


def _wrong_cells(name: str, got: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> Plot:
    got, expected, wrong = (x.reshape(-1, *x.shape[-1:] or (1,)) for x in (got, expected, wrong))
    figure, (left, right) = subplots(1, 2, min(3, 1 + 0.35 * len(got)))
    title = f"Your {name}. Shaded is wrong, blank is NaN"
    grid(left, got.round(1), "wrong", shade=0.55 * wrong, title=title)
    grid(right, expected.round(1), "C", shade=0.12 + 0.3 * wrong, title="What it should be")
    return figure
