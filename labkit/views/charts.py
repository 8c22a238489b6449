"""Measured speed as bars or lines, with what a reader must know to compare them."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

from labkit.bench.results import Case, Results, Timing, figure
from labkit.ladder import RUNGS
from labkit.views.plot import Plot, as_text, plain_ticks, short_name, subplots, warn
from labkit.views.styles import colour, styles


def chart(*results: Results) -> Plot:
    """Bars for one size, or lines for several. Each further result gets a panel of its own.

    Of a recording or a suite it draws the ladder. `.select()` picks other cases.
    """
    if not results or not all(each.timings for each in results):
        raise ValueError("there are no timings to draw")
    shown = [r.select(group="ladder") if r.select(group="ladder").timings else r for r in results]
    return (bars if all(len(each.cases) == 1 for each in shown) else _lines)(*shown)


def bars(*results: Results, order: Sequence[str] = ()) -> Plot:
    """Each result's last case. A kernel left out of that one shows its latest earlier timing."""
    labels = list(dict.fromkeys([*order, *(label for each in results for label in each.kernels)]))
    plot, axes = subplots(1, len(results), 1.6 + 0.24 * len(labels), sharey=True, squeeze=False)
    for ax, each in zip(axes[0], results, strict=True):
        case, in_calls = each.cases[-1], _is_in_calls(each)
        latest = {t.kernel: t for t in each.timings} | {
            t.kernel: t for t in each.timings if t.seconds
        }
        drawn = {label: t.whole_call() if in_calls else t for label, t in latest.items()}
        rates = [t.rate for t in drawn.values() if t.rate] or [1]
        left, right = min(rates) / 3, 3 * max(rates)
        for label, timing in drawn.items():
            row = labels.index(label)
            if timing.seconds:
                end, alone = _bar(ax, row, left, timing, each), latest[label]
                text = _figures(timing, each, with_ratio=len(results) == 1)
                if timing.seconds > 1.25 * (alone.seconds or 0):
                    text += f", kernel alone {figure(alone.rate)}"
                ax.annotate(text, (end, row), (5, 0), textcoords="offset points", **_BESIDE)
                room = min(0.7, (len(text) + 2) * len(results) / _LETTERS_ACROSS)
                right = max(right, left * (end / left) ** (1 / (1 - room)))
            else:
                note = textwrap.shorten(timing.note, 100 // len(results), placeholder="…")
                ax.text(left, row, as_text(f" {note}"), color="0.4", **_BESIDE)
        ax.set(xscale="log", xlim=(left, right))
        ax.set_yticks(range(len(labels)), map(as_text, labels), size=9)
        _mark_side_paths(labels, ax.get_yticklabels())
        ax.set_ylim(len(labels) - 0.4, -0.6)
        has_ratios = len(results) == 1 and any(map(each.fair_ratio, drawn.values()))
        ax.set_xlabel(f"{case.unit} (log scale)" + ", and the ratio to NumPy" * has_ratios, size=9)
        mixed = any(t.seconds and t.case != case for t in drawn.values())
        _finish(ax, ax.xaxis, each, case.label + " (hollow bars: a smaller n)" * mixed)
        ax.set_xticks([x for x in ax.get_xticks() if left <= x <= min(right, 10 * max(rates))])
    _add_notes(plot, results)
    return plot


_LETTERS_ACROSS = 112  # of a bar's text, in the width of a figure's axes
_BESIDE: dict = {"va": "center", "size": 8.5, "in_layout": False}


def _is_side_path(label: str) -> bool:
    rung = RUNGS.get(label.partition(" ")[0].rstrip(","))
    return bool(rung and rung.side_path)


def _mark_side_paths(labels: Iterable[str], texts: Iterable[Text]) -> None:
    for label, text in zip(labels, texts, strict=False):  # a panel that shares its axis has none
        if _is_side_path(label):
            text.set(style="italic", color="0.45")


def _bar(ax: Axes, row: int, left: float, timing: Timing, results: Results) -> float:
    """Returns the rate at which its marks end."""
    assert timing.rate
    look: dict = {"hatch": "///", "edgecolor": "white"} if results.recorded else {}
    if timing.case != results.cases[-1]:
        look = {"fill": False, "edgecolor": colour(timing.kernel), "linewidth": 1.5}
    ax.barh(row, timing.rate - left, 0.72, left, color=colour(timing.kernel), **look)
    middle = [timing.case.operations / x / 1e9 for x in (timing.high, timing.low) if x]
    ax.plot(middle, [row] * len(middle), color="black", lw=1)
    return max([timing.rate, *middle])


def _figures(timing: Timing, results: Results, with_ratio: bool) -> str:
    text = figure(timing.rate)
    if timing.case != results.cases[-1]:
        text += f" at n = {timing.case.n}"
    elif with_ratio and timing.kernel != "numpy" and (ratio := results.fair_ratio(timing)):
        text += f" ({ratio:.0f}×)" if ratio >= 10 else f" ({ratio:.2g}×)" * (ratio >= 0.001)
    return text + _unlike_the_rest([timing], results)


def _unlike_the_rest(own: list[Timing], results: Results) -> str:
    """Its type, its threads and what was timed, where the panel's title cannot say so for all."""
    timed, most = [t for t in results.timings if t.seconds], max(own, key=lambda t: t.threads)
    tags = [most.runs_on] if most.threads and len({t.runs_on for t in timed}) > 1 else []
    if most.own_type:
        tags.insert(0, f"in {most.own_type}")
    if not (_is_in_calls(results) or most.is_kernel_time):
        tags.append("whole call")
    return "".join(f", {tag}" for tag in tags)


def _is_in_calls(results: Results) -> bool:
    """The CPU is timed in whole calls, so a device beside it is too, if that was recorded."""
    timed = [t for t in results.timings if t.seconds]
    cublas = [t for t in timed if t.kernel.startswith("cublas")]
    lacks_calls = cublas and not any(t.call for t in cublas)
    return not lacks_calls and not all(t.is_kernel_time for t in timed)


def _lines(*results: Results) -> Plot:
    style = styles(label for each in results for label in each.kernels)
    height = max(3.7, 0.8 + 0.22 * len(style))
    plot, axes = subplots(1, len(results), height, sharey=True, squeeze=False)
    lines = {}
    for ax, each in zip(axes[0], results, strict=True):
        cases, in_calls = each.cases, _is_in_calls(each)
        first = cases[0]
        same = (replace(first, m=c.n, n=c.n, k=c.n, bytes=c.bytes, shape=c.shape) for c in cases)
        squares = cases == list(same)
        places = {case: case.n if squares else i for i, case in enumerate(cases)}
        for label in each.kernels:
            timed = [t for t in each.select(label).timings if t.seconds]
            if timed:
                drawn = (t.whole_call() if in_calls else t for t in timed)
                x, y = zip(*sorted((places[t.case], t.rate) for t in drawn), strict=True)
                name = as_text(label + _unlike_the_rest(timed, each))
                dashes = "--" if each.recorded else "-"
                (lines[name],) = ax.plot(x, y, ls=dashes, markersize=5, **style[label])
        ax.set(xscale="log" if squares else "linear", yscale="log")
        ax.xaxis.minorticks_off()
        shared, names = _described(cases)
        _finish(ax, ax.yaxis, each, shared)
        tilt: dict = {} if squares and len(cases) < 9 else {"rotation": 45, "ha": "right"}
        ticks = [str(case.n) for case in cases] if squares else names
        ax.set_xticks(list(places.values()), ticks, **tilt)
        ax.set_xlabel("n" if squares else "M × N × K", size=9)
    axes[0, 0].set_ylabel(f"{results[0].cases[0].unit} (log scale)", size=9)
    key = plot.legend(
        lines.values(), lines, loc="outside right center", frameon=False, fontsize=8.5
    )
    _mark_side_paths(lines, key.get_texts())
    _add_notes(plot, results)
    return plot


def _described(cases: list[Case]) -> tuple[str, list[str]]:
    """What the cases share, and for each what is left."""
    with_threads = len({case.threads for case in cases}) > 1
    words = [[*case.label.split(), *[f"threads={case.threads}"] * with_threads] for case in cases]
    shared = [word for word in words[0] if all(word in each for each in words)]
    return " ".join(shared), [" ".join(x for x in each if x not in shared) for each in words]


def _finish(ax: Axes, rates: Axis, results: Results, problem: str) -> None:
    timed = [t for t in results.timings if t.seconds]
    what = "whole calls" if _is_in_calls(results) else "kernel time"
    if len({t.runs_on for t in timed}) == 1 and timed[0].threads:
        what += f", {timed[0].runs_on}"
    title = f"{'RECORDED' if results.recorded else 'Measured'} on {_where(results)}\n{problem}"
    title += (", " if len(ax.figure.axes) == 1 else "\n") + what
    ax.set_title(as_text(title), size=9, loc="left")
    ax.tick_params(labelsize=8.5)
    ax.set_axisbelow(True)
    rates.set_major_locator(LogLocator(numticks=5 if rates is ax.xaxis else 9))
    rates.grid(color="0.92")
    plain_ticks(rates)


def _where(results: Results) -> str:
    """Each processor that one of the timings ran on."""
    cpu, device = (
        str(results.hardware.get(key, "an unknown machine")) for key in ("cpu", "device")
    )
    on_device = [t.runs_on == "device" for t in results.timings if t.seconds]
    if not any(on_device):
        return short_name(cpu)
    if cpu.partition(",")[0] in device:  # a driver for a CPU gives its device that CPU's name
        return f"{short_name(cpu)}, with {'PoCL' if 'Portable Computing' in device else 'OpenCL'}"
    return short_name(device) + ("" if all(on_device) else f"\nthe CPU is {short_name(cpu)}")


def _add_notes(plot: Plot, results: Sequence[Results]) -> None:
    notes = [each.caveat for each in results if each.caveat]
    if any(t.transfer for each in results for t in each.timings):
        notes.insert(0, "A device's rates leave out the copies to and from the device.")
    if any(_is_side_path(label) for each in results for label in each.kernels):
        notes.insert(0, "Names in grey italics are side paths.")
    if notes:
        plot.supxlabel(textwrap.fill(" ".join(notes), 135), size=8, color="0.3")
    warn(plot, *(each.warning for each in results))
