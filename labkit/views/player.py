"""One trace, packed up for the browser to play."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.gridspec import SubplotSpec

from labkit.core.errors import Unsupported
from labkit.core.kernel import pieces, whole_number
from labkit.tracing import analysis
from labkit.tracing.record import WATCHED, Cell, Place, Trace
from labkit.views.canvas import Canvas, read
from labkit.views.plot import COLOURS, Plot, as_text, colour_of
from labkit.views.sketch import Sketch, array_names, initial_values

#: Size, line and ways. So small that a problem one can follow by eye already overflows it.
CACHE = (256, 32, 8)
_MOST_CELLS = 1 << 16
_NOT_SHOWN = ("epoch", "warp_epoch", "atomic")  # fields of an event


class Player(Canvas):
    _esm = read("surface.js", "replay.js", "memory.js", "stepper.js")

    def __init__(
        self,
        trace: Trace,
        step: int = 0,
        cache: tuple[int, int, int] = CACHE,
        blamed: Place | None = None,
        marked: Sequence[Cell] = (),
    ) -> None:
        """`blamed` and `marked` are the line and the elements that a report is about."""
        if not can_play(trace):
            cells = sum(memory.size for memory in trace.arrays)
            raise Unsupported(
                f"the stepper shows up to {WATCHED:,} accesses to {_MOST_CELLS:,} elements, and "
                f"this trace has {len(trace):,} to {cells:,}. Use smaller sizes"
            )
        self.recorded, self.step, self.blamed, self.marked = trace, step, blamed, marked
        self.cache = cache
        marks = {"blamed": blamed and list(blamed), "marked": [list(cell) for cell in marked]}
        super().__init__(scene=_scene(trace, step, cache) | marks)

    def close(self) -> None:
        super().close()
        self.recorded = Trace("", 0)

    def still(self) -> Plot:
        figure = Plot(3.7)
        self.sketch(figure, figure.add_gridspec()[0])
        return figure

    def sketch(self, figure: Plot, area: SubplotSpec, columns: int = 104) -> None:
        """The source and the arrays at the opening step, or else a third of the way through."""
        if len(self.recorded):
            access = min(self.step, len(self.recorded) - 1)
            access = access if access or self.blamed else len(self.recorded) // 3
            Sketch(self.recorded, access, self.blamed, self.marked).draw(figure, area, columns)

    def picture(self, step: int | None = None, answers: bool = True) -> Plot:
        """`step` is as the stepper counts, from 1. By default it is the one that it opens at."""
        requests = self.recorded.events["request"]
        ends = np.sort(len(requests) - 1 - np.unique(requests[::-1], return_index=True)[1])
        if not len(ends):
            raise Unsupported("the kernel touched no memory, so it has no step to draw")
        if step is None:
            sketch = Sketch(self.recorded, min(self.step, ends[-1]), self.blamed, self.marked)
        else:
            last = ends[whole_number("step", step, 1, len(ends)) - 1]
            sketch = Sketch(self.recorded, last, position=f"step {step:,} of {len(ends):,}")
        sketch, figure = sketch._replace(answers=answers), Plot(5.6)
        sketch.draw(figure, figure.add_gridspec()[0], line=self.cache[1])
        figure.supxlabel(as_text(textwrap.fill(sketch.variables(), 120, max_lines=3)), size=9)
        return figure


def beginning(trace: Trace) -> Trace:
    """As much of it as the stepper shows."""
    if len(trace) <= WATCHED:
        return trace
    remark = f"These are the first {WATCHED:,} of {len(trace):,} accesses."
    return replace(trace, events=trace.events[:WATCHED], remark=remark)


def can_play(trace: Trace) -> bool:
    return len(trace) <= WATCHED and sum(memory.size for memory in trace.arrays) <= _MOST_CELLS


def _scene(trace: Trace, step: int, cache: tuple[int, int, int]) -> dict[str, object]:
    opencl = trace.on_device
    in_cache = np.isin(trace.events["array"], trace.ids(space="global")) & ~trace.events["outside"]
    hit = np.zeros(len(trace), bool)
    hit[in_cache] = trace.cache(*cache).hit

    # A warp's request is one step, so its accesses gather where the last of them was made.
    latest = np.zeros(trace.events["request"].max(initial=0) + 1, int)
    latest[trace.events["request"]] = np.arange(len(trace))
    order = np.argsort(latest[trace.events["request"]], kind="stable")
    events, costs = trace.events[order], np.zeros_like(latest)
    if opencl:
        far = trace.accesses(space="global")
        for requests, cost in (
            analysis.sectors(far["request"], trace.addresses(far)),
            trace.conflicts_by_request(),
        ):
            costs[requests] = cost

    columns = {name: events[name] for name in events.dtype.names or () if name not in _NOT_SHOWN}
    columns |= {
        "hit": hit[order],
        "cost": costs[events["request"]] * (np.diff(events["request"], prepend=-1) != 0),
    }
    scopes, variables = _variables(trace)
    columns |= scopes | {"scope": scopes["scope"][order]}

    line, first_line, arrays = analysis.SECTOR if opencl else cache[1], 0, []
    for memory in trace.arrays:
        arrays.append({
            "name": memory.name, "label": memory.label, "shape": memory.shape,
            "columnMajor": memory.order == "F",
            "itemsize": memory.dtype.itemsize, "local": memory.space == "local",
            "colour": colour_of(memory.name), "initial": _column(initial_values(memory)),
            "firstLine": first_line, "perLine": max(1, line // memory.dtype.itemsize),
        })  # fmt: skip
        first_line += pieces(memory.size * memory.dtype.itemsize, line)
    names = array_names(trace)
    return {
        "columns": {name: _column(values) for name, values in columns.items()},
        "arrays": arrays,
        "variables": variables,
        "sources": [source.text.rstrip() for source in trace.sources],
        "launches": [
            {"group": x.group, "groups": list(map(pieces, x.grid, x.group))} for x in trace.launches
        ],
        "colours": {x.label: COLOURS[x.name] for x in trace.arrays if x.name in ("A", "B", "C")},
        "result": trace.ids("C" if "C" in names else names[-1])[0],
        "workers": int(events["worker"].max(initial=0)) + 1,
        "start": int(np.argmax(order == min(step, len(order) - 1))) if len(order) else 0,
        "opencl": opencl, "cache": cache, "lines": first_line, "remark": trace.remark,
        "words": trace.words._asdict(),
    }  # fmt: skip


def _shown(value: object) -> str:
    """A part that has no value yet is a question mark."""
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_shown(x)}" for name, x in value.items()) + "}"
    return "?" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


def _variables(trace: Trace) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each distinct "name = value" once, and for each access a run of positions in that list."""
    texts: dict[tuple[str, object], int] = {}
    scope, starts, entries, previous = np.zeros(len(trace), int), [0, 0], [], None
    for step, variables in enumerate(map(trace.variables, range(trace.watched))):
        if variables != previous:
            pairs = (
                (name, _shown(x) if isinstance(x, list | dict) else x)
                for name, x in variables.items()
            )
            entries += [texts.setdefault(pair, len(texts)) for pair in pairs]
            starts.append(len(entries))
        scope[step], previous = len(starts) - 2, variables
    shown = [f"{name} = {_shown(x)}" for name, x in texts]
    return {
        "scope": scope,
        "scopeStarts": np.array(starts),
        "scopeEntries": np.array(entries, int),
    }, shown


def _column(values: np.ndarray) -> dict[str, object]:
    if values.dtype.kind == "f":
        return {"kind": "Float64Array", "bytes": values.astype("<f8").tobytes()}
    return {"kind": "Int32Array", "bytes": values.astype("<i4").tobytes()}
