"""One step of a trace as a still picture: for a saved notebook, a slide or an exam."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import SubplotSpec

from labkit.tracing import analysis
from labkit.tracing.record import Cell, Memory, Place, Trace
from labkit.views.plot import Plot, as_text, grid

_BANKS = 128  # bytes in one word of each


class Sketch(NamedTuple):
    trace: Trace
    access: int
    blamed: Place | None = None
    marked: Sequence[Cell] = ()
    #: Without them, it shows neither what the kernel touches nor what it has written.
    answers: bool = True
    #: Where in the trace it is. By default, the number of the access.
    position: str = ""

    def draw(self, figure: Plot, area: SubplotSpec, columns: int = 104, line: int = 0) -> None:
        """`columns` is the width in letters. Given a cache's `line`, it draws memory too."""
        trace = self.trace
        # A local array has no size in a launch that does not use it.
        names = array_names(trace)[: columns // 20]
        ids = [max(trace.ids(name), key=lambda i: trace.arrays[i].size) for name in names]
        heights = [1, 1.5, 1.5][: 3 if line else 2]
        cells = area.subgridspec(len(heights), len(ids), height_ratios=heights)
        ax = figure.add_subplot(cells[0, :], frameon=False, xticks=[], yticks=[], ylim=(6.5, -0.5))
        self._lines(ax, columns)
        for column, number in enumerate(ids):
            memory, flat = trace.arrays[number], self._state(number)
            values, shade, lit = map(memory.as_matrix, flat)
            ax = figure.add_subplot(cells[1, column])
            grid(ax, values, memory.name, shade=shade, lit=lit, title=memory.label)
            if line:
                self._strips(figure.add_subplot(cells[2, column]), memory, flat, line)

    def variables(self) -> str:
        known = [self.trace.variables(self.access)] if self.access < self.trace.watched else []
        # A whole number says where the kernel is. Any other value may be an answer.
        shown = (x for each in known for x in each.items() if self.answers or type(x[1]) is int)
        return ", ".join(f"{name} = {value}" for name, value in shown)

    def _lines(self, ax: Axes, columns: int) -> None:
        trace, now = self.trace, self.trace.events[self.access]
        source, line = self.blamed or (now["source"], now["line"])
        position = self.position or f"access {self.access + 1:,} of {len(trace):,}"
        ax.set_title(as_text(f"{trace.kernel}, {position}"), size=10, loc="left")
        lines, first = trace.sources[source].text.split("\n"), max(0, line - 5)
        style: dict = {"family": "monospace", "size": 8.5, "clip_on": True, "in_layout": False}
        for row, text in enumerate(lines[first : first + 7]):
            ax.text(
                0, row, as_text(f"{first + row + 1:3} {text[: columns - 4]}"), va="center", **style
            )
        ax.axhspan(line - first - 1.5, line - first - 0.5, color="#F0E442", alpha=0.4, lw=0)

    def _state(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An array's values, shades and lit cells, in the order of memory."""
        memory, events, end = self.trace.arrays[number], self.trace.events, self.access + 1
        now, every = events[self.access], np.arange(memory.size)
        mine = (events["array"] == number) & ~events["outside"] & self.answers
        mine &= (events["group"] == now["group"]) | (memory.space != "local")
        past, values = events[:end][mine[:end]], initial_values(memory)
        values[past["index"][past["write"]]] = past["value"][past["write"]]
        lit = np.isin(every, events["index"][mine & (events["request"] == now["request"])])
        lit |= np.isin(every, [at for x, at in self.marked if x == number and self.answers])
        return values, np.where(lit, 0.8, np.where(np.isin(every, past["index"]), 0.35, 0.08)), lit

    def _strips(self, ax: Axes, memory: Memory, flat: Sequence[np.ndarray], line: int) -> None:
        unit, size = ("sector", analysis.SECTOR) if self.trace.on_device else ("line", line)
        title = f"in memory: a row is\none {size}-byte {unit}"
        if memory.space == "local":
            size, title = _BANKS, "in memory: a row is\nthe 32 banks"
        run = max(1, size // memory.dtype.itemsize)
        values, shade, lit = (
            np.pad(x, (0, -len(x) % run), constant_values=blank).reshape(-1, run)
            for x, blank in zip(flat, (np.nan, 0, False), strict=True)
        )
        grid(ax, values, memory.name, shade=shade, lit=lit)
        ax.set_title(title, size=8)
        ax.set_anchor("N")


def array_names(trace: Trace) -> list[str]:
    return list(dict.fromkeys(memory.name for memory in trace.arrays if memory.size))


def initial_values(memory: Memory) -> np.ndarray:
    return np.full(memory.size, np.nan) if memory.initial is None else memory.initial.astype(float)
