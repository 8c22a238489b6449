"""Two kernels on one problem: their counts, and a stepper for each."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import ipywidgets as widgets

from labkit.bench.contenders import KernelChoice
from labkit.builtin import Rung
from labkit.core.errors import CompileError, Unsupported
from labkit.core.figures import rounded
from labkit.core.integers import round_up
from labkit.estimating.estimator import USUAL_SIZE, Estimate, estimate
from labkit.learner.adoption import find_kernel
from labkit.tracing.record import Trace
from labkit.views.canvas import Drawing
from labkit.views.listing import diff, with_settings
from labkit.views.matching import Side, matched, tile_of
from labkit.views.panel import Panel, compact
from labkit.views.playback import CACHE, Playback
from labkit.views.plot import Plot, as_text
from labkit.views.scene import Scene
from labkit.views.stepper import ORDERS, fitted, size_controls

#: The options that `trace` takes and `estimate` does not.
_ONLY_FOR_A_TRACE = ("device", "order", "threads")


def compare(
    first: KernelChoice,
    second: KernelChoice,
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    *,
    order: str = "C",
    cache: tuple[int, int, int] = CACHE,
    **options: object,
) -> Panel:
    """Show two kernels on one problem, with their counts and the difference between their sources.

    Each may be a pair of a kernel and its settings. A rung takes the other kernel's value for any
    setting that they share. A size that is left out is one at which both have whole tiles.
    """
    given = [Side(find_kernel(x), own) for x, own in map(with_settings, (first, second))]
    sides = [matched(given[0], given[1], options), matched(given[1], given[0], options)]
    kernels, tile = [side.kernel for side in sides], (1, 1, 1)
    if None in (m, n, k) and all(x.any_shape for x in kernels if isinstance(x, Rung)):
        rows, cols, depth = map(math.lcm, *(tile_of(side, options) for side in sides))
        tile = rows, cols, depth
    m, n, k = (x or round_up(8, side) for x, side in zip((m, n, k), tile, strict=True))
    estimates = _estimates(sides, options)

    def draw(**chosen: object) -> Comparison:
        traces = [side.trace(**fitted(kernels[0], chosen), **options) for side in sides]
        return Comparison(traces, cache, estimates)

    panel = compact(draw, **size_controls(kernels, (m, n, k), tile, 64), order=(ORDERS, order))
    changes = widgets.Accordion([widgets.HTML(diff(first, second)._repr_html_())])
    changes.set_title(0, "The difference between their sources")
    panel.children += (changes,)
    return panel


def _estimates(sides: Sequence[Side], options: Mapping[str, object]) -> list[Estimate]:
    """Estimate each side with the settings that are traced. Return [] unless both have one."""
    if any(side.kernel.backend == "cpu" for side in sides):
        return []
    found = []
    for kernel, own in sides:
        given = {**kernel.trace_settings, **options, **own}
        settings: dict = {name: x for name, x in given.items() if name not in _ONLY_FOR_A_TRACE}
        try:
            found.append(estimate(kernel, kernel.fit((USUAL_SIZE,) * 3), **settings))
        except (Unsupported, CompileError):
            return []
    return found


class Comparison(Drawing):
    def __init__(
        self, traces: Sequence[Trace], cache: tuple[int, int, int], estimates: Sequence[Estimate]
    ) -> None:
        self.sides = [Playback(trace, 0, cache) for trace in traces]
        #: For each thing that is counted, its count in each trace.
        self.counts = {
            name: list(map(count, traces)) for name, count in _counters(traces, cache).items()
        }
        self.rates = [rounded(x.rate) for x in estimates]
        unit = estimates[0].unit if estimates else ""
        self.heading = f"estimated {unit}: H100, n = {USUAL_SIZE}"

    def scene(self) -> Scene:
        sides = [side.scene() for side in self.sides]
        return {
            "kind": "comparison",
            "sides": sides,
            "counts": list(self.counts.items()),
            "estimates": [self.heading, self.rates],
        }

    def still(self) -> Plot:
        figure = Plot(5.4)
        cells = figure.add_gridspec(3, 2, height_ratios=[0.75, 1.7, 3])
        ax = figure.add_subplot(cells[0, :], frameon=False, xticks=[], yticks=[])
        names = [as_text(side.trace.kernel) for side in self.sides]
        rows = [
            [name, *(f"{x[at]:,}" for x in self.counts.values())] for at, name in enumerate(names)
        ]
        for row, rate in zip(rows, self.rates, strict=False):
            row.append(f"{rate:,.0f}")
        heads = [textwrap.fill(x, 9) for x in ["", *self.counts]] + [
            textwrap.fill(self.heading, 20)
        ]
        table = ax.table(rows, colLabels=heads[: len(rows[0])], edges="horizontal", loc="center")
        table.auto_set_font_size(False)
        table.set_fontsize(8.5)
        for column in range(len(rows[0])):
            table[0, column].set_height(2 * table[1, column].get_height())
        table.auto_set_column_width(range(len(rows[0])))
        for column, side in enumerate(self.sides):
            if len(side.trace):
                side.sketch().draw_source(figure, cells[1, column], 10)
                side.sketch().draw_arrays(figure, cells[2, column])
        return figure


def _counters(
    traces: Sequence[Trace], cache: tuple[int, int, int]
) -> dict[str, Callable[[Trace], int]]:
    if not any(trace.on_device for trace in traces):
        found: dict[str, Callable[[Trace], int]] = {"reads": Trace.reads, "writes": Trace.writes}
    else:
        found = {
            "global reads": Trace.reads,
            "sectors read": _sectors_read,
            "global writes": Trace.writes,
        }
    if any(trace.ids(space="local") for trace in traces):
        found["local reads"] = lambda t: int((~t.accesses(space="local")["write"]).sum())
        found["local writes"] = lambda t: int(t.accesses(space="local")["write"].sum())
        found["bank conflicts"] = Trace.bank_conflicts
    if not all(trace.on_device for trace in traces):
        found["cache misses"] = lambda t: t.cache(*cache).misses
    return found


def _sectors_read(trace: Trace) -> int:
    return replace(trace, events=trace.events[~trace.events["write"]]).sectors()
