"""Plots of measured speed."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

import ipywidgets as widgets
import traitlets
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator

from labkit.bench.contenders import PEERS
from labkit.bench.harness import Choice, benchmark, entries_for, run
from labkit.bench.results import Results, figure, recording
from labkit.ladder import LADDER, RUNGS, KernelLike, find_kernel
from labkit.opencl.discovery import devices, name_of
from labkit.views.panel import Panel, explore
from labkit.views.plot import Plot, as_text, plain_ticks, subplots

#: Apart from the colours of A, B and C.
KINDS = {"CPU": "#7B5EA7", "OpenCL": "#D55E00", "library": "#8C8C8C", "yours": "#222222"}
_LINES = ("#7B5EA7", "#D55E00", "#56B4E9", "#222222", "#CC79A7", "#B8A900", "#8C510A")
_SIZES = (1, 2, 4, 8, 16, 32, 64, 100, 128, 200, 256, 384, 500, 512, 768, 1000, 1024)
_FOR_ANY_SHAPE = [rung.name for rung in LADDER if rung.any_shape and not rung.dispatch]
_FIRST_CHOICE = ("cpu.naive", "cpu.reordered", "cpu.simd", "cpu.packed", "cl.naive", "cl.register")


def line_style(number: int) -> dict:
    """Markers differ too, so that no two lines are told apart by colour alone."""
    return {
        "color": _LINES[number % len(_LINES)],
        "marker": "osv^DXP*<>"[number % 10],
        "markersize": 5,
    }


def chart(*results: Results) -> Plot:
    """Bars for one size, or lines for several. Each further result gets a panel of its own.

    Of a recording or a suite it draws the ladder. `.select()` picks other cases.
    """
    if not results or not all(each.timings for each in results):
        raise ValueError("there are no timings to draw")
    shown = [r.select(group="ladder") if r.select(group="ladder").timings else r for r in results]
    return (bars if len(shown[0].cases) == 1 else _lines)(*shown)


def climb(
    upto: KernelLike = LADDER[-1].name,
    *,
    also: Sequence[Choice] = (),
    n: int = 512,
    budget: float = 4.0,
) -> Plot:
    """The running chart: every rung as far as `upto` and any others `also`, timed now.

    Once OpenCL rungs are among them, a GPU's recording stands beside. If `upto` is a kernel of
    your own, it joins all the rungs of its kind.
    """
    if (top := find_kernel(upto)).by_learner:
        top, also = (
            [x for x in LADDER if x.backend == top.backend and not x.tensor_cores][-1],
            [top, *also],
        )
    last = LADDER.index(top)
    names = [rung.name for rung in LADDER[: last + 1] if rung.name in _FOR_ANY_SHAPE]
    # What is too slow for the budget at n is shown at the largest size that it managed.
    entries = entries_for([*names, *also])
    results = [benchmark([*names, *also], n, budget=0.7 * budget)]
    for size in (n // 4, 32):
        slow = [x for x in entries if x.label != "numpy" and _was_too_slow(results[0], x.label)]
        if slow and 0 < size < n:
            smaller = run(
                slow, [replace(results[0].cases[-1], m=size, n=size, k=size)], None, 0.15 * budget
            )
            results[0].timings[:0] = smaller.timings
    if LADDER[last].backend == "opencl":
        peers = ("clblast", "cublas", "cublas.tf32") if LADDER[last].tensor_cores else ("cublas",)
        results.append(recording("h100").select(*names, *peers, group="ladder"))
    return bars(*results, order=names)


def _was_too_slow(results: Results, label: str) -> bool:
    return all("too slow" in timing.note for timing in results.select(label).timings)


def ladder(
    kernels: Sequence[KernelLike] = _FIRST_CHOICE,
    m: int = 256,
    n: int = 256,
    k: int = 256,
    *,
    menu: Sequence[KernelLike] = _FOR_ANY_SHAPE,
) -> Panel:
    """Pick rungs from `menu`, a device, a type and sizes, and see them timed beside NumPy."""
    offered = {getattr(x, "name", None) or find_kernel(x).name: x for x in [*menu, *kernels]}
    ticked = [find_kernel(x).name for x in kernels]
    controls: dict = {name: (_SIZES, size) for name, size in zip("mnk", (m, n, k), strict=True)}
    controls["dtype"] = ["float32", "float64"]
    if devices() and any(find_kernel(x).backend == "opencl" for x in offered.values()):
        controls["device"] = {f"{i}: {name_of(each)}": i for i, each in enumerate(devices())}

    def draw(
        m: int, n: int, k: int, rungs: tuple[str, ...], dtype: str, device: int | None = None
    ) -> Plot:
        chosen = [offered[name] for name in rungs]
        return bars(benchmark(chosen, (m, n, k), dtype=dtype, device=device, budget=1.5))

    return explore(draw, **controls, rungs=_Ticks(list(offered), ticked))


class _Ticks(widgets.Box):
    value = traitlets.Tuple()

    def __init__(self, names: list[str], ticked: Sequence[str]) -> None:
        style = {"indent": False, "layout": {"width": "128px", "height": "22px"}}
        boxes = [widgets.Checkbox(name in ticked, description=name, **style) for name in names]
        super().__init__(
            boxes, layout={"flex_flow": "row wrap", "width": "100%", "margin": "0 6px"}
        )
        self._gather()
        for box in boxes:
            box.observe(self._gather, "value")

    def _gather(self, _: object = None) -> None:
        self.value = tuple(box.description for box in self.children if box.value)


def bars(*results: Results, order: Sequence[str] = ()) -> Plot:
    """Each result's last case. A kernel left out of that one shows its latest earlier timing."""
    labels = list(dict.fromkeys([*order, *(label for each in results for label in each.kernels)]))
    plot, axes = subplots(1, len(results), 1.5 + 0.24 * len(labels), sharey=True, squeeze=False)
    for ax, each in zip(axes[0], results, strict=True):
        case, rates = each.cases[-1], [t.gflops for t in each.timings if t.gflops] or [1]
        left = min(rates) / 3
        ax.set(xscale="log", xlim=(left, max(rates) * (max(rates) / left) ** (0.2 * len(results))))
        for row, label in enumerate(labels):
            timings = each.select(label).timings
            timed = next((t for t in timings[::-1] if t.seconds), None)
            if timed and timed.gflops and timed.low and timed.high:
                rate, text = timed.gflops, figure(timed.gflops)
                low, high = (timed.case.operations / x / 1e9 for x in (timed.high, timed.low))
                hatch = {"hatch": "///", "edgecolor": "white"} if each.recorded else {}
                ax.barh(row, rate - left, 0.72, left, color=KINDS[_kind(label)], **hatch)
                ax.plot([low, high], [row, row], color="black", lw=1)
                if timed.case != case:
                    text += f" at n = {timed.case.n}"
                elif (
                    label != "numpy"
                    and len(results) == 1
                    and (ratio := each.ratio(label) or 0) >= 0.001
                ):
                    text += f" ({ratio:.2g}×)" if ratio < 10 else f" ({ratio:.0f}×)"
                ax.annotate(
                    text, (high, row), (4, 0), textcoords="offset points", va="center", size=8.5
                )
            elif timings:
                note = textwrap.shorten(timings[-1].note, 100 // len(results), placeholder="…")
                ax.text(
                    left,
                    row,
                    as_text(f" {note}"),
                    va="center",
                    size=8,
                    color="0.4",
                    in_layout=False,
                )
        ax.set_yticks(range(len(labels)), map(as_text, labels), size=9)
        ax.set_ylim(len(labels) - 0.4, -0.6)
        ax.set_xlabel(
            "GFLOP/s (log scale)" + (", and the ratio to NumPy" if len(results) == 1 else ""),
            size=9,
        )
        _finish(ax, ax.xaxis, each, case.label)
    _footnote(plot, results)
    return plot


def _lines(*results: Results) -> Plot:
    labels = list(dict.fromkeys(label for each in results for label in each.kernels))
    plot, axes = subplots(
        1, len(results), max(3.6, 0.8 + 0.22 * len(labels)), sharey=True, squeeze=False
    )
    lines = {}
    for ax, each in zip(axes[0], results, strict=True):
        cases = each.cases
        squares = all(c.m == c.n == c.k for c in cases) and len({c.n for c in cases}) == len(cases)
        places = {case: case.n if squares else i for i, case in enumerate(cases)}
        for number, label in enumerate(labels):
            points = sorted(
                (places[t.case], t.gflops) for t in each.select(label).timings if t.gflops
            )
            if points:
                dashes = "--" if each.recorded else "-"
                style = line_style(number) | ({"color": KINDS["library"]} if label in PEERS else {})
                (lines[as_text(label)],) = ax.plot(*zip(*points, strict=True), ls=dashes, **style)
        ax.set(xscale="log" if squares else "linear", yscale="log")
        ax.xaxis.minorticks_off()
        _finish(ax, ax.yaxis, each, cases[0].dtype)
        names = [str(c.n) if squares else c.label.replace(f" {c.dtype}", "") for c in cases]
        tilt: dict = {} if squares and len(cases) < 9 else {"rotation": 45, "ha": "right"}
        ax.set_xticks(list(places.values()), names, **tilt)
        ax.set_xlabel("n" if squares else "M × N × K", size=9)
    axes[0, 0].set_ylabel("GFLOP/s (log scale)", size=9)
    plot.legend(lines.values(), lines, loc="outside right upper", frameon=False, fontsize=8.5)
    _footnote(plot, results)
    return plot


def _kind(label: str) -> str:
    name = label.partition(" ")[0]
    if name in PEERS:
        return "library"
    if name in RUNGS:
        return "OpenCL" if RUNGS[name].backend == "opencl" else "CPU"
    return "CPU" if name == "auto" else "yours"


def _finish(ax: Axes, rates: Axis, results: Results, problem: str) -> None:
    on_device = results.recorded and any(t.transfer for t in results.timings)
    machine = results.hardware["device" if on_device else "cpu"].partition(" (")[0]
    machine = machine.replace("(R)", "").replace(" Processor", "")
    where = f"RECORDED on {machine}" if results.recorded else "Measured on this machine"
    ax.set_title(as_text(f"{where}\n{problem}"), size=9, loc="left")
    ax.tick_params(labelsize=8.5)
    ax.set_axisbelow(True)
    rates.set_major_locator(LogLocator(numticks=5 if rates is ax.xaxis else 9))
    rates.grid(color="0.92")
    plain_ticks(rates)


def _footnote(plot: Plot, results: Sequence[Results]) -> None:
    notes = [each.caveat for each in results if each.caveat]
    if any(t.transfer for each in results for t in each.timings):
        notes.insert(
            0, "OpenCL rates count kernel time, without the copies to and from the device."
        )
    if notes:
        plot.supxlabel(textwrap.fill(" ".join(notes), 135), size=8, color="0.3")
