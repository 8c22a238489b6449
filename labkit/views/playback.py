"""One trace in the stepper: live, or as a picture of one step."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labkit.core.errors import Unsupported
from labkit.core.integers import whole_number
from labkit.tracing.analysis import check_cache
from labkit.tracing.record import WATCHED, Cell, Place, Trace
from labkit.views.canvas import Drawing
from labkit.views.plot import Plot
from labkit.views.scene import Scene, scene_of
from labkit.views.sketch import Sketch
from labkit.views.steps import Steps, flow_of

#: The default cache's size, line and ways. Even a problem that one can follow by eye overflows it.
CACHE = (256, 32, 8)
_MOST_CELLS = 1 << 18


class Playback(Drawing):
    def __init__(
        self,
        trace: Trace,
        access: int = 0,
        cache: tuple[int, int, int] = CACHE,
        blamed: Place | None = None,
        marked: Sequence[Cell] = (),
    ) -> None:
        """Open the trace at `access`. `blamed` and `marked` are the line and cells of a report."""
        check_cache(*cache)
        if not can_play(trace):
            cells = sum(memory.size for memory in trace.arrays)
            raise Unsupported(
                f"the stepper shows arrays of up to {_MOST_CELLS:,} elements in all, and this "
                f"trace has {cells:,}. Use smaller sizes"
            )
        self.trace, self.cache, self.blamed, self.marked = trace, cache, blamed, marked
        shown = replace(trace, events=trace.events[:WATCHED])
        self.steps = Steps(shown, flow_of(shown))
        self.opening = int(self.steps.of_event[min(access, len(shown) - 1)]) if len(shown) else 0
        self._scene = scene_of(self.steps, cache) | {
            "kind": "stepper", "start": self.opening, "remark": self._remark(),
            "blamed": list(blamed) if blamed else None,
            "marked": [list(cell) for cell in marked],
        }  # fmt: skip

    def scene(self) -> Scene:
        return self._scene

    def still(self) -> Plot:
        figure = Plot(3.7)
        if len(self.trace):
            self.sketch().draw(figure, figure.add_gridspec()[0])
        return figure

    def sketch(self) -> Sketch:
        """Return the opening step if one was chosen, or else one a third of the way through."""
        is_chosen = self.opening or self.blamed
        step = self._step_of(self.opening) if is_chosen else len(self.steps.firsts) // 3
        return Sketch(self.steps, step, self.blamed, self.marked)

    def picture(self, step: int | None, answers: bool) -> Plot:
        """Draw `step`, counted from 1 as in the stepper. By default, draw the opening step."""
        if not len(self.trace):
            raise Unsupported("the kernel touched no memory, so it has no step to draw")
        if step is None:
            sketch = Sketch(self.steps, self._step_of(self.opening), self.blamed, self.marked)
        else:
            sketch = Sketch(self.steps, whole_number("step", step, 1, len(self.steps.firsts)) - 1)
        figure = Plot(5.6)
        sketch._replace(answers=answers).draw(figure, figure.add_gridspec()[0], self.cache[1])
        return figure

    def _step_of(self, moment: int) -> int:
        return int(np.searchsorted(self.steps.firsts, moment, "right")) - 1

    def _remark(self) -> str:
        flow, shown, said = self.steps.flow, len(self.steps.trace), [self.trace.remark]
        if shown < len(self.trace):
            said.append(f"These are the first {shown:,} of {len(self.trace):,} accesses.")
        if (known := int((flow.accesses[1] >= 0).sum())) < shown:
            only = f"Values are followed only through the first {known:,} accesses."
            said.append(only if known else "The values in this run cannot be followed.")
        if not flow.has_every_worker:
            item = self.trace.words.item
            said.append(f"Only a warp's first {item} has steps on lines that make no access.")
        if self.blamed or self.marked:
            said.append("Red marks what the report names.")
        return " ".join(filter(None, said))


def can_play(trace: Trace) -> bool:
    return sum(memory.size for memory in trace.arrays) <= _MOST_CELLS
