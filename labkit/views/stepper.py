"""The stepper with its controls, and two kernels side by side."""

import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import ipywidgets as widgets

from labkit.bench.harness import Choice
from labkit.core.kernel import PRODUCT, Kernel, Size, round_up
from labkit.core.spec import Spec, find_spec
from labkit.ladder import LADDER, KernelLike, find_kernel
from labkit.ops import catalogue
from labkit.tracing.record import Trace
from labkit.tracing.tracer import trace
from labkit.views.panel import Panel, explore
from labkit.views.player import CACHE, Player, beginning
from labkit.views.plot import Plot
from labkit.views.source import diff, with_settings

ORDERS = {"row-major": "C", "column-major": "F"}
#: Up to 16 × 16 × 16, every rung's trace fits the stepper.
SIZES = range(1, 17)
_TILES = (2, 4, 8, 16)


def stepper(
    kernel: KernelLike | Trace = "cpu.naive",
    m: int = 4,
    n: int = 4,
    k: int = 4,
    *,
    kernels: Sequence[KernelLike] | None = None,
    order: str = "C",
    cache: tuple[int, int, int] = CACHE,
    step: int = 0,
    **options: object,
) -> Player | Panel:
    """Step through a kernel's real source, or through a trace that you already have.

    `kernels` fills the menu, by default with every rung. `cache` is (size, line, ways) in bytes.
    `options` go to `lk.trace`: for a kernel that is no product, give its `spec`.
    """
    if isinstance(kernel, Trace):
        return Player(kernel, step, cache)
    first = catalogue.find(kernel, dict(options))
    if not first.operation.is_product or "spec" in options:
        has_k = first.operation.flops is PRODUCT.flops and _depends_on_k(options.get("spec"))
        return explore(
            lambda **size: _player(
                labelled_trace(kernel, {}, **_fitted(first, size), **options), step, cache
            ),
            **_sizes([first], m, n, k if has_k else None),
        )

    if kernels is None:
        kernels = [x.name for x in LADDER if not x.untraceable]
    menu = {rung.name: rung for rung in map(find_kernel, kernels)}
    menu[first.name] = first
    settings = {name for rung in menu.values() for name in rung.choices}
    controls: dict[str, object] = {"kernel": (menu, first), "order": (ORDERS, order)}
    for rung in menu.values():  # a setting that is a word gets a menu
        for name, words in rung.choices.items():
            if isinstance(words[0], str):
                controls[name] = words, options.pop(name, rung.trace_settings[name])
    if "tile" in settings:
        controls["tile"] = _TILES, options.pop("tile", first.trace_settings.get("tile", 4))
    if "threads" in options:
        controls["threads"] = range(1, 9), options.pop("threads")

    def draw(kernel: Kernel, **chosen: object) -> Player:
        given = {
            x: v for x, v in (options | chosen).items() if x in kernel.choices or x not in settings
        }
        return _player(labelled_trace(kernel, {}, **_fitted(kernel, given)), step, cache)

    def hide_unused(_: object = None) -> None:
        for name in settings & set(controls):
            used = name in panel.controls["kernel"].value.choices
            panel.controls[name].layout.display = None if used else "none"

    def fit_tile(change: Mapping[str, Kernel]) -> None:
        tiles = cast(Sequence[int], change["new"].choices.get("tile", ()))
        if tiles and panel.controls["tile"].value < tiles[0] <= _TILES[-1]:
            panel.controls["tile"].value = min(x for x in _TILES if x >= tiles[0])

    panel = explore(draw, **_sizes([first], m, n, k), **controls)
    panel.controls["kernel"].observe(fit_tile, "value")
    panel.controls["kernel"].observe(hide_unused, "value")
    hide_unused()
    return panel


class _Pair(widgets.HBox):
    def __init__(self, players: list[Player]) -> None:
        self.players, halves = players, []
        for player in players:
            title = widgets.HTML(f"<b>{html.escape(player.recorded.kernel)}</b>")
            halves.append(widgets.VBox([title, player], layout={"width": "50%"}))
        super().__init__(halves)

    def still(self) -> Plot:
        figure = Plot(3.0)
        halves = figure.add_gridspec(1, 2)
        for side, player in enumerate(self.players):
            player.sketch(figure, halves[side], columns=60)
        return figure


def compare(
    first: Choice,
    second: Choice,
    m: int = 8,
    n: int = 8,
    k: int = 8,
    *,
    order: str = "C",
    cache: tuple[int, int, int] = CACHE,
    **options: object,
) -> Panel:
    """Two kernels on one problem, with their counts and the diff. Each may be a pair of a
    kernel and its settings."""
    pair = [with_settings(first), with_settings(second)]
    both = [find_kernel(kernel) for kernel, _ in pair]
    notes = [_unnamed_settings(*each, options) for each in pair]
    changes = widgets.Accordion([widgets.HTML(diff(first, second)._repr_html_())])
    changes.set_title(0, "The difference between their sources")

    def draw(**chosen: object) -> list[str | _Pair]:
        traces = [labelled_trace(*each, **_fitted(both[0], chosen), **options) for each in pair]
        counts = "\n".join(filter(None, [_counts(traces, cache), *dict.fromkeys(notes)]))
        return [counts, _Pair([_player(t, 0, cache) for t in traces])]

    panel = explore(draw, **_sizes(both, m, n, k), order=(ORDERS, order))
    panel.children += (changes,)
    return panel


def labelled_trace(
    kernel: KernelLike, settings: Mapping[str, object], /, *sizes: int, **options: object
) -> Trace:
    keywords: dict = {**options, **settings}
    found = trace(kernel, *sizes, **keywords)
    found.kernel = " ".join([found.kernel, *(f"{name}={x}" for name, x in settings.items())])
    return found


def _unnamed_settings(
    kernel: KernelLike, own: Mapping[str, object], shared: Mapping[str, object]
) -> str:
    """A trace has smaller tiles than a real run, and the counts depend on them."""
    rung = find_kernel(kernel)
    used = {x: shared.get(x, size) for x, size in rung.trace_settings.items() if x not in own}
    listed = ", ".join(f"{name} = {size}" for name, size in used.items())
    return listed and f"{rung.name} is traced with {listed}."


def _sizes(
    kernels: Sequence[Kernel], m: int, n: int, k: int | None
) -> dict[str, tuple[Sequence[int], int]]:
    """Sliders over the sizes that all these kernels take. For square sizes, there is only N."""
    steps = [math.lcm(*each) for each in zip(*(x.multiple for x in kernels), strict=True)]
    sizes = dict(zip("mnk", (m, n, k), strict=True))
    if any(x.square for x in kernels):
        steps, sizes = [math.lcm(*steps)], {"n": max(m, n, k or 1)}
    return {
        name: (range(step, max(SIZES[-1], 3 * step) + 1, step), round_up(size, step))
        for (name, size), step in zip(sizes.items(), steps, strict=True)
        if size is not None
    }


def _fitted(kernel: Kernel, chosen: Mapping[str, object]) -> dict[str, object]:
    """With all three sizes, where the sliders give fewer or the menu has a kernel with limits."""
    n = cast(int, chosen["n"])
    size = cast(Size, (chosen.get("m", n), n, chosen.get("k", 1 if "m" in chosen else n)))
    return {**chosen, **dict(zip("mnk", kernel.fit(size), strict=True))}


def _depends_on_k(spec: object) -> bool:
    shapes = find_spec(cast(Spec, spec or "plus_times")).shapes
    return list(shapes(2, 3, 4)) != list(shapes(2, 3, 5))


def _player(trace: Trace, step: int, cache: tuple[int, int, int]) -> Player:
    return Player(beginning(trace), step, cache)


def _counts(traces: list[Trace], cache: tuple[int, int, int]) -> str:
    rows: dict[str, Callable[[Trace], int]] = {"reads": Trace.reads, "writes": Trace.writes}
    if any(t.launches[0].grid for t in traces):
        rows |= {"sectors": Trace.sectors, "bank conflicts": Trace.bank_conflicts}
    if not all(t.launches[0].grid for t in traces):
        rows["cache misses"] = lambda t: t.cache(*cache).misses
    width = max(len(t.kernel) for t in traces)
    lines = [" " * width + "".join(f"{name:>16}" for name in rows)]
    lines += [
        f"{t.kernel:{width}}" + "".join(f"{count(t):16,}" for count in rows.values())
        for t in traces
    ]
    return "\n".join(lines)
