"""How near a kernel comes to the machine's limits: the roofline, and the tuning landscape."""

import itertools
import re

import ipywidgets as widgets
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle

from labkit.bench.results import Results
from labkit.bench.roofline import Roofline
from labkit.bench.tuning import NOT_REACHED, Landscape, tune
from labkit.core.figures import figure
from labkit.ladder import LADDER
from labkit.learner.adoption import KernelLike
from labkit.views.panel import Panel, explore
from labkit.views.plot import Plot, as_text, footnote, plain_ticks, subplots, warn
from labkit.views.styles import colour, label_points, short_name, styles


def roofline(*roofs: Roofline | Results) -> Plot:
    """Plot the rooflines that `lk.roofline` measured or that recordings hold, each in a panel."""
    if not roofs:
        raise TypeError("give it something to draw, as in views.roofline(lk.roofline())")
    plot, axes = subplots(1, len(roofs), 4.2, squeeze=False)
    shown = [Roofline.stored_in(x) if isinstance(x, Results) else x for x in roofs]
    style = styles(point.kernel for roof in shown for point in roof.points)
    warn(plot, *(roof.warning for roof in shown))
    for ax, roof in zip(axes[0], shown, strict=True):
        _draw_roofs(ax, roof)
        for kernel, gflops, intensity, _ in roof.points:
            ax.plot(intensity, gflops, ls="", markersize=6, **style[kernel] | {"marker": "o"})
        ax.set_xlabel("operations per byte that the source asks for", size=9)
        where = "RECORDED on" if roof.recorded else "Measured on"
        threads = "".join(re.findall(r", \d+ threads?$", roof.machine))
        title = f"{where} {short_name(roof.machine)}\nn = {roof.n}, float32{threads}"
        ax.set_title(title, size=9, loc="left")
        ax.tick_params(labelsize=9)
        plain_ticks(ax.xaxis)
        plain_ticks(ax.yaxis)
        ax.autoscale_view()
        to_axes = ax.transData - ax.transAxes
        places = [to_axes.transform((x.intensity, x.gflops)) for x in roof.points]
        names = [x.kernel for x in roof.points]
        # The labels move down, away from the roofs.
        label_points(ax, places, [*map(as_text, names)], [*map(colour, names)], direction=-1)
    axes[0, 0].set_ylabel("GFLOP/s", size=9)
    if beyond := ", ".join(x.name for x in LADDER if x.tensor_cores and x.name in style):
        footnote(plot, f"The float32 roof does not bound tensor cores: {beyond}.")
    return plot


def _draw_roofs(ax: Axes, roof: Roofline) -> None:
    """Draw and label the limits of the cache, of memory and of arithmetic."""
    x = np.geomspace(min(0.04, roof.peak / roof.cache / 8), 100, 200)
    ax.set(xscale="log", yscale="log")
    for name, rate, dashes in (("cache", roof.cache, "--"), ("memory", roof.memory, "-")):
        label = f"{name}: {figure(rate)} GB/s"
        ax.plot(x, np.minimum(roof.peak, rate * x), color="0.65", ls=dashes, lw=1.2, label=label)
    ax.legend(loc="lower right", fontsize=9, frameon=False)
    label = f"arithmetic: {figure(roof.peak)} GFLOP/s"
    ax.text(roof.peak / roof.cache, 1.12 * roof.peak, label, size=9, ha="center")
    ax.margins(y=0.1)


def landscape(found: Landscape) -> Plot:
    """Plot a search by `lk.tune` as a heat map. The winner, if there is one, has a frame."""
    *down, across = found.axes
    rows = [", ".join(map(str, x)) for x in itertools.product(*(found.axes[name] for name in down))]
    cells = np.array(list(found.cells.values()), object).reshape(-1, len(found.axes[across]))
    rates = np.array([[np.nan if isinstance(x, str) else x for x in row] for row in cells])
    plot, ax = subplots(height=1.1 + 0.36 * min(len(cells), 40))
    shades = 0.06 + 0.8 * np.nan_to_num(rates / (np.nanmax(rates, initial=0) or 1)) ** 2
    ax.imshow(1 - shades[..., None] * (1 - np.array(to_rgb(colour(found.kernel)))), aspect="auto")
    winner = tuple(map(found.best.get, found.axes))
    for ((row, col), cell), key in zip(np.ndenumerate(cells), found.cells, strict=True):
        text = figure(cell) if not isinstance(cell, str) else "·" if cell == NOT_REACHED else "×"
        weight = "bold" if key == winner else "normal"
        ax.text(col, row, text, ha="center", va="center", size=9, weight=weight)
        if key == winner:
            ax.add_patch(Rectangle((col - 0.48, row - 0.46), 0.96, 0.92, fill=False, lw=2))
    ax.set_xticks(range(cells.shape[1]), found.axes[across])
    ax.set_yticks(range(len(cells)), rows)
    ax.set(xlabel=across, ylabel=", ".join(down))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    title = as_text(f"{found.kernel}, {found.case.label}, in {found.case.unit}")
    how = "ESTIMATED for" if found.is_estimate else "Measured on"
    ax.set_title(f"{how} {short_name(found.machine)}\n{title}", size=9, loc="left")
    notes = [] if found.is_estimate else ["The map shows the first timing."]
    notes += [found.verdict, found.caveat]
    reasons = {cell for cell in cells.flat if isinstance(cell, str)}
    if reasons - {NOT_REACHED}:
        notes.append("× does not fit, is wrong or is far too slow.")
    if NOT_REACHED in reasons:
        notes.append("· was not reached in time.")
    footnote(plot, *notes)
    warn(plot, found.warning)
    return plot


def tuner(
    kernel: KernelLike = "cpu.packed", size: int = 512, *, budget: float = 6.0, **options: object
) -> Panel:
    """Search a rung's settings at a size that a slider picks. A button stores the winner."""

    def draw(size: int, seconds: float) -> list[Plot | widgets.Button]:
        found = tune(kernel, size, budget=seconds, **options)  # type: ignore[arg-type]
        if found.by_learner or found.is_estimate:  # neither can be stored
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
