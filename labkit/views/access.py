"""Plots of a trace's accesses."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from labkit.bench.contenders import KernelChoice
from labkit.learner.adoption import KernelLike
from labkit.tracing.record import Trace
from labkit.views.listing import with_settings
from labkit.views.plot import Plot, as_text, colour_of, grid, plain_ticks, subplots
from labkit.views.stepper import labelled_trace
from labkit.views.styles import label_lines, styles


def heat_map(trace: Trace, *, misses: tuple[int, int, int] | None = None) -> Plot:
    """Plot how often each element is touched, or how often it misses a (size, line, ways) cache."""
    events, what = trace.events[~trace.events["outside"]], "accesses"
    if misses:
        events = events[np.isin(events["array"], trace.ids(space="global"))]
        events, what = events[~trace.cache(*misses).hit], "misses"
    names = dict.fromkeys(
        x.name for x in trace.arrays if x.size and not (misses and x.space == "local")
    )
    counts = {}
    for name in names:
        memory = max((trace.arrays[i] for i in trace.ids(name)), key=lambda x: x.size)
        touched = events["index"][np.isin(events["array"], trace.ids(name))]
        counts[name] = memory.as_matrix(np.bincount(touched, minlength=memory.size))
    figure, axes = subplots(1, len(counts), 3.2 if len(counts) <= 3 else 2.6, squeeze=False)
    spaces = {name: trace.arrays[trace.ids(name)[0]].space for name in counts}
    for ax, (name, count) in zip(axes[0], counts.items(), strict=True):
        most = max(counts[other].max() for other in counts if spaces[other] == spaces[name]) or 1
        grid(ax, count, name, shade=0.85 * count / most, title=f"{name}\n{count.sum():,} {what}")
    figure.suptitle(as_text(f"{trace.kernel}: {what} for each element. Darker is more."), size=10)
    return figure


def address_plot(*traces: Trace, steps: int = 20_000) -> Plot:
    """Plot address against time, for the first `steps` accesses to global memory."""
    figure, axes = subplots(1, len(traces), 3.4, sharey=True, squeeze=False)
    for ax, trace in zip(axes[0], traces, strict=True):
        events = trace.accesses(space="global")
        events = events[~events["outside"]][:steps]
        addresses, size = trace.addresses(events, 64), 12 if len(events) < 500 else 2
        for name in dict.fromkeys(trace.arrays[i].name for i in trace.ids(space="global")):
            when = np.flatnonzero(np.isin(events["array"], trace.ids(name)))
            ax.scatter(
                when, addresses[when], size, colour_of(name), label=as_text(name), linewidths=0
            )
        ax.set_title(as_text(trace.kernel), size=10)
        ax.set_xlabel("access")
    axes[0, 0].set_ylabel("address (bytes)")
    figure.legend(
        *ax.get_legend_handles_labels(),
        loc="outside right upper",
        markerscale=7 / size**0.5,
        frameon=False,
    )
    return figure


def misses_by_cache(
    kernels: Sequence[KernelChoice],
    n: int = 16,
    *,
    sizes: Sequence[int] = (256, 512, 1024, 2048, 4096, 8192),
    line: int = 64,
    ways: int = 4,
    order: str = "C",
) -> Plot:
    """Plot misses against cache size, for M = N = K = n. A kernel may be (kernel, settings)."""
    figure, ax = _misses_axes(
        f"{n} × {n} × {n}, {line}-byte lines, {ways} ways", "cache size (bytes)", sizes
    )
    traces = [labelled_trace(*with_settings(given), n, n, n, order=order) for given in kernels]
    style = styles(trace.kernel for trace in traces)
    for trace in traces:
        misses = [trace.cache(size, line, ways).misses for size in sizes]
        ax.plot(sizes, misses, label=as_text(trace.kernel), markersize=5, **style[trace.kernel])
    label_lines(ax)
    return figure


def misses_by_tile(
    kernel: KernelLike = "cpu.blocked",
    n: int = 24,
    *,
    tiles: Sequence[int] = (2, 4, 6, 8, 12, 24),
    sizes: Sequence[int] = (256, 512, 1024),
    line: int = 32,
    ways: int = 8,
) -> Plot:
    """Plot misses against tile size on an n × n × n product, with a curve for each cache size."""
    traces = [labelled_trace(kernel, {}, n, n, n, tile=tile) for tile in tiles]
    title = f"{traces[0].kernel}, {n} × {n} × {n}, {line}-byte lines, {ways} ways"
    figure, ax = _misses_axes(title, "tile", tiles)
    style = styles(labels := [f"{traces[0].kernel} in {size:,} bytes" for size in sizes])
    for size, label in zip(sizes, labels, strict=True):
        misses = [trace.cache(size, line, ways).misses for trace in traces]
        ax.plot(tiles, misses, label=f"{size:,}-byte cache", markersize=5, **style[label])
    label_lines(ax)
    return figure


def _misses_axes(title: str, label: str, ticks: Sequence[int]) -> tuple[Plot, Axes]:
    figure, ax = subplots()
    ax.set(xscale="log", xlabel=label, ylabel="simulated misses")
    ax.set_yscale("log", base=2)
    ax.set_title(as_text(title), size=10)
    ax.set_xticks(ticks)
    ax.minorticks_off()
    ax.grid(color="0.92")
    plain_ticks(ax.xaxis)
    plain_ticks(ax.yaxis)
    return figure, ax
