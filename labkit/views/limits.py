"""How near a kernel comes to the machine's limits: the roofline, and the tuning landscape."""

import itertools
import textwrap

import ipywidgets as widgets
import numpy as np
from matplotlib.lines import Line2D

from labkit.bench.results import Results, figure
from labkit.bench.roofline import Roofline
from labkit.bench.tuning import NOT_REACHED, Landscape, tune
from labkit.ladder import LADDER, KernelLike
from labkit.views.panel import Panel, explore
from labkit.views.plot import Plot, as_text, plain_ticks, short_name, subplots, warn
from labkit.views.styles import styles


def roofline(*roofs: Roofline | Results) -> Plot:
    """What `lk.roofline` measured, or a recording's. Each gets a panel."""
    if not roofs:
        raise TypeError("give it something to draw, as in views.roofline(lk.roofline())")
    plot, axes = subplots(1, len(roofs), 3.9, squeeze=False)
    marks: dict[str, Line2D] = {}
    shown = [Roofline.stored_in(x) if isinstance(x, Results) else x for x in roofs]
    style = styles(point.kernel for roof in shown for point in roof.points)
    warn(plot, *(roof.warning for roof in shown))
    for ax, roof in zip(axes[0], shown, strict=True):
        x = np.geomspace(0.08, 100, 200)
        for name, rate, dashes in (("cache", roof.cache, "--"), ("memory", roof.memory, "-")):
            ax.plot(
                x,
                np.minimum(roof.peak, rate * x),
                color="0.3",
                ls=dashes,
                label=f"{name}: {figure(rate)} GB/s",
            )
        peak = f"arithmetic: {figure(roof.peak)} GFLOP/s"
        ax.legend(loc="lower right", fontsize=8, frameon=False, title=peak, title_fontsize=8)
        for kernel, gflops, intensity, _ in roof.points:
            (marks[kernel],) = ax.plot(intensity, gflops, ls="", markersize=7, **style[kernel])
        ax.set(xscale="log", yscale="log")
        ax.set_ylim(bottom=ax.get_ylim()[0] / 3)  # room for the legend
        ax.set_xlabel("operations per byte that the source asks for", size=9)
        where = "RECORDED on" if roof.recorded else "Measured on"
        name, comma, threads = roof.machine.partition(",")
        title = f"{where} {short_name(name)}\nn = {roof.n}, float32{comma}{threads}"
        ax.set_title(as_text(title), size=9, loc="left")
        ax.tick_params(labelsize=8.5)
        plain_ticks(ax.xaxis)
        plain_ticks(ax.yaxis)
    axes[0, 0].set_ylabel("GFLOP/s", size=9)
    plot.legend(
        marks.values(), map(as_text, marks), loc="outside right center", frameon=False, fontsize=8.5
    )
    if beyond := ", ".join(x.name for x in LADDER if x.tensor_cores and x.name in marks):
        plot.supxlabel(f"The float32 roof does not bound tensor cores: {beyond}.", size=8)
    return plot


def landscape(found: Landscape) -> Plot:
    """A search by `lk.tune` as a heat map."""
    *down, across = found.axes
    rows = [", ".join(map(str, x)) for x in itertools.product(*(found.axes[name] for name in down))]
    cells = np.array(list(found.cells.values()), object).reshape(-1, len(found.axes[across]))
    rates = np.array([[np.nan if isinstance(x, str) else x for x in row] for row in cells])
    plot, ax = subplots(height=1.6 + 0.36 * min(len(cells), 40))
    best = np.nanmax(rates, initial=0) or 1
    plot.colorbar(
        ax.imshow(rates, cmap="viridis", aspect="auto", vmin=0, vmax=best), label=found.case.unit
    )
    for (row, col), cell in np.ndenumerate(cells):
        text = figure(cell) if not isinstance(cell, str) else "·" if cell == NOT_REACHED else "×"
        ink = "white" if rates[row, col] < 0.6 * best else "black"
        ax.text(
            col,
            row,
            text,
            ha="center",
            va="center",
            color=ink,
            size=9,
            weight="bold" if cell == best else None,
        )
    ax.set_xticks(range(cells.shape[1]), found.axes[across])
    ax.set_yticks(range(len(cells)), rows)
    ax.set(xlabel=across, ylabel=", ".join(down))
    ax.set_title(
        as_text(f"{found.kernel}, {found.case.label}, on {found.machine}"), size=9, loc="left"
    )
    key = "× does not fit, is wrong or is far too slow. · was not reached in time."
    plot.supxlabel(textwrap.fill(f"{found.verdict} {key}", 125), size=8.5)
    warn(plot, found.warning, found.caveat)
    return plot


def tuner(
    kernel: KernelLike = "cpu.packed", size: int = 512, *, budget: float = 6.0, **options: object
) -> Panel:
    """Search a rung's settings at a size that a slider picks. A button stores the winner."""

    def draw(size: int, seconds: float) -> list[Plot | widgets.Button]:
        found = tune(kernel, size, budget=seconds, **options)  # type: ignore[arg-type]
        if found.by_learner:  # their settings are in their own source
            return [landscape(found)]
        button = widgets.Button(
            description="Keep the winner for this machine",
            disabled=not found.best,
            layout={"width": "300px"},
        )

        def keep(_: object) -> None:
            try:
                found.store()
                button.description, button.disabled = "Stored, and used near this size", True
            except OSError as error:
                button.description = f"Not stored: {error.strerror}"

        button.on_click(keep)
        return [landscape(found), button]

    return explore(draw, size=((128, 256, 512), size), seconds=((3, 6, 12), budget))
