"""Two kernels on one problem: their counts, and a stepper for each."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import ipywidgets as widgets
import numpy as np

from labkit.bench.harness import Choice
from labkit.core.figures import rounded
from labkit.core.kernel import Kernel, Size, round_up
from labkit.estimating.estimator import USUAL_SIZE, rate_or_reason
from labkit.ladder import find_kernel
from labkit.tracing.flow import Flow
from labkit.tracing.record import WATCHED, Trace
from labkit.views.canvas import Drawing
from labkit.views.panel import Panel, compact
from labkit.views.playback import CACHE, Playback
from labkit.views.plot import Plot, as_text
from labkit.views.scene import Scene, result_of
from labkit.views.source import diff, with_settings
from labkit.views.stepper import ORDERS, fitted, labelled_trace, size_controls
from labkit.views.steps import Steps

#: The size of the first trace in which tiles are looked for, and the largest tile.
_PROBE, _LARGEST_TILE = 24, 256
_ESTIMATES = f"estimated GFLOP/s: H100, n = {USUAL_SIZE}"


class _Side(NamedTuple):
    kernel: Kernel
    settings: Mapping[str, object]

    def trace(self, **chosen: object) -> Trace:
        return labelled_trace(self.kernel, self.settings, **chosen)


def compare(
    first: Choice,
    second: Choice,
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    *,
    order: str = "C",
    cache: tuple[int, int, int] = CACHE,
    **options: object,
) -> Panel:
    """Two kernels on one problem, with their counts and the difference between their sources.

    Each may be a pair of a kernel and its settings. A rung takes the other kernel's value for any
    setting that they share. A size that is left out is one at which both have whole tiles.
    """
    given = [_Side(find_kernel(x), own) for x, own in map(with_settings, (first, second))]
    sides = [_matched(given[0], given[1], options), _matched(given[1], given[0], options)]
    kernels, tile = [side.kernel for side in sides], (1, 1, 1)
    if None in (m, n, k):
        rows, cols, depth = map(math.lcm, *(_tile_of(side, options) for side in sides))
        tile = rows, cols, depth
    m, n, k = (x or round_up(8, side) for x, side in zip((m, n, k), tile, strict=True))

    rates = []
    if all(kernel.backend != "cpu" for kernel in kernels):  # with the settings that are traced
        settings = [{**x.kernel.trace_settings, **options, **x.settings} for x in sides]
        rates = list(map(rate_or_reason, kernels, [USUAL_SIZE] * 2, settings))

    def draw(**chosen: object) -> Comparison:
        traces = [side.trace(**fitted(kernels[0], chosen), **options) for side in sides]
        return Comparison(traces, cache, rates)

    panel = compact(draw, **size_controls(kernels, (m, n, k), tile, 64), order=(ORDERS, order))
    changes = widgets.Accordion([widgets.HTML(diff(first, second)._repr_html_())])
    changes.set_title(0, "The difference between their sources")
    panel.children += (changes,)
    return panel


class Comparison(Drawing):
    def __init__(
        self, traces: Sequence[Trace], cache: tuple[int, int, int], rates: Sequence[float | str]
    ) -> None:
        self.sides = [Playback(trace, 0, cache) for trace in traces]
        #: For each thing that is counted, its count in each trace.
        self.counts = {
            name: list(map(count, traces)) for name, count in _counters(traces, cache).items()
        }

        #: The estimate of each, on a large problem.
        self.rates = [rounded(x) for x in rates if not isinstance(x, str)]
        self.rates = self.rates if len(self.rates) == len(traces) else []

    def scene(self) -> Scene:
        sides = [side.scene() for side in self.sides]
        return {
            "kind": "comparison",
            "sides": sides,
            "counts": list(self.counts.items()),
            "estimates": [_ESTIMATES, self.rates],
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
        heads = [textwrap.fill(x, 9) for x in ["", *self.counts]] + [textwrap.fill(_ESTIMATES, 20)]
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


def _matched(side: _Side, other: _Side, options: Mapping[str, object]) -> _Side:
    """With the other's value for each setting that they share, unless it was given its own."""
    kernel, theirs = side.kernel, dict[str, object]()
    if kernel.by_learner:
        return side
    if other.kernel.by_learner:
        theirs = _as_settings(other, options)
    elif other.kernel is not kernel:  # of two defaults, the larger suits both
        larger = {x: y for x, y in other.kernel.trace_settings.items() if _exceeds(y, kernel, x)}
        theirs = {**larger, **other.settings}
        if "tile" in other.kernel.choices and "depth" not in other.kernel.choices:  # a square tile
            theirs["depth"] = {**kernel.trace_settings, **theirs, **side.settings, **options}.get(
                "tile"
            )
    shared = {name: x for name, x in theirs.items() if x in kernel.choices.get(name, ())}
    # The name shows them. A trace has a smaller tile than a real run, so that is always shown.
    chosen = {
        name: x
        for name, x in {**kernel.trace_settings, **shared}.items()
        if name not in options and (name == "tile" or x != kernel.trace_settings.get(name))
    }
    return _Side(kernel, {**chosen, **side.settings})


def _exceeds(value: object, kernel: Kernel, name: str) -> bool:
    own = kernel.trace_settings.get(name)
    return isinstance(value, int) and isinstance(own, int) and value > own


def _as_settings(side: _Side, options: Mapping[str, object]) -> dict[str, object]:
    """A learner's settings in the rungs' names, with the tile and the group that it really has."""
    found = {x.lower(): y for x, y in {**side.kernel.trace_settings, **side.settings}.items()}
    rows, cols, depth = _tile_of(side, options)
    found |= {"tile": max(rows, cols, depth if side.kernel.backend == "cpu" else 1)}
    if side.kernel.backend != "cpu":
        size = dict(zip("mnk", side.kernel.fit((1, 1, 1)), strict=True))
        across, down, *_ = *side.trace(**size, **options).launches[-1].group, 1, 1
        found |= {
            "tile_m": rows,
            "tile_n": cols,
            "depth": depth,
            "group_x": across,
            "group_y": down,
        }
    return found


def _tile_of(side: _Side, options: Mapping[str, object]) -> Size:
    """The rows and columns of C in one block of work, and how much of K it takes at a time.

    An axis along which the kernel has no blocks counts as 1.
    """
    if not side.kernel.any_shape:
        return 1, 1, 1
    m, n, k = side.kernel.fit((_PROBE, _PROBE, _PROBE))
    while True:
        trace = side.trace(m=m, n=n, k=k, **options)
        rows, cols, depth = _first_block(trace)
        grows = [x >= whole and whole <= _LARGEST_TILE for x, whole in ((rows, m), (cols, n))]
        if not trace.on_device or not any(grows) or len(trace) > 4 * WATCHED:
            break
        m, n, k = side.kernel.fit((m * (1 + grows[0]), n * (1 + grows[1]), k))
    rows, cols, depth = (x if x < whole else 1 for x, whole in ((rows, m), (cols, n), (depth, k)))
    if trace.on_device and depth == 1 and trace.ids(space="local") and k <= _LARGEST_TILE:
        depth = _first_block(
            side.trace(**fitted(side.kernel, {"m": 1, "n": 1, "k": 4 * k}), **options)
        )[2]
    rows, cols, depth = map(math.lcm, (rows, cols, depth), side.kernel.multiple)
    return rows, cols, depth


def _first_block(trace: Trace) -> Size:
    """How many rows and columns of C it writes, and how many columns of A it reads together."""
    moments, blocks = trace.events, trace.events["group"] + (trace.events["launch"] << 20)
    if not trace.on_device:
        steps = Steps(trace, Flow())
        moments, blocks = steps.moments, steps.blocks
    is_stored = (moments["array"] == result_of(trace)) & moments["write"] & ~moments["outside"]
    computing = moments["launch"] == moments["launch"][is_stored].max(initial=0)
    stages = blocks * (int(moments["phase"].max(initial=0)) + 1) + moments["phase"]

    def extent(chosen: np.ndarray, parts: np.ndarray) -> tuple[int, int]:
        """Of the part with the most of these accesses, other than one that covers the array."""
        if not chosen.any():
            return 1, 1
        memory = trace.arrays[moments["array"][chosen][0]]
        sizes = []
        for part in np.unique(parts[chosen])[:8]:
            cells = moments["index"][chosen & (parts == part)]
            axes = np.unravel_index(
                cells, memory.as_matrix(np.empty(memory.size)).shape, memory.order
            )
            sizes.append((len(np.unique(axes[0])), len(np.unique(axes[1]))))
        return min(sizes[:2], key=math.prod) if not trace.on_device else sizes[0]

    of_a = [at for at, x in enumerate(trace.arrays) if x.name in ("A", "padded A")]
    is_read = np.isin(moments["array"], of_a) & computing & ~moments["outside"]
    return *extent(is_stored, blocks), extent(is_read, stages)[1]
