"""A check's verdict in a notebook: the sentences, the wrong cells, and the stepper."""

import textwrap

import numpy as np
from IPython.display import display

from labkit.checking.mistakes import wrong_cells
from labkit.checking.report import Report
from labkit.views.player import Player, can_play
from labkit.views.plot import Plot, grid, subplots


def show_report(report: Report) -> None:
    print(*(textwrap.fill(line, 100) for line in str(report).split("\n")), sep="\n")
    if report.ok or report.unfinished or (report.todo and report.problem == "unwritten"):
        return
    got, expected = report.got, report.expected
    if got is not None and expected is not None and (wrong := wrong_cells(got, expected)).any():
        display(_wrong_cells(got, expected, wrong))
    if report.trace is not None and len(report.trace) and can_play(report.trace):
        display(Player(report.trace, report.step))


def _wrong_cells(got: np.ndarray, expected: np.ndarray, wrong: np.ndarray) -> Plot:
    got, expected, wrong = (x.reshape(-1, *x.shape[-1:] or (1,)) for x in (got, expected, wrong))
    figure, (left, right) = subplots(1, 2, min(3, 1 + 0.35 * len(got)))
    grid(
        left,
        got.round(1),
        "wrong",
        shade=0.55 * wrong,
        title="Your C. Shaded is wrong, blank is NaN",
    )
    grid(right, expected.round(1), "C", shade=0.12 + 0.3 * wrong, title="What it should be")
    return figure
