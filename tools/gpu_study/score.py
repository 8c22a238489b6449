"""Compare the estimates with the H100's timings, and draw the plot of docs/estimate.md:

./run exec python tools/gpu_study/score.py
"""

import itertools
import json
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cases import cases
from families import FOLDER, Case

import labkit as lk
from labkit.views.plot import INK, Plot, plain_ticks, subplots
from labkit.views.styles import GPU

MEASURED = json.loads((FOLDER / "h100.json").read_text("utf-8"))["seconds"]


class Row(NamedTuple):
    case: Case
    size: int
    estimated: float  #: seconds
    measured: float

    @property
    def miss(self) -> float:
        return max(self.estimated / self.measured, self.measured / self.estimated)


def row(case: Case, size: int) -> Row:
    found = lk.estimate(case.kernel, size, spec=case.spec, **case.settings)
    return Row(case, size, found.seconds, MEASURED[case.name][str(size)])


def ordered(rows: Sequence[Row]) -> list[bool]:
    """For each pair on the same problem that differs by a quarter: whether it is in order."""
    return [
        (x.estimated < y.estimated) == (x.measured < y.measured)
        for x, y in itertools.combinations(rows, 2)
        if (x.case.task, x.size) == (y.case.task, y.size)
        and max(x.measured, y.measured) > 1.25 * min(x.measured, y.measured)
    ]


def summary(name: str, rows: Sequence[Row]) -> str:
    pairs, misses = ordered(rows), np.array([x.miss for x in rows])
    cells = [
        f"{name}: {len({x.case.name for x in rows})} kernels",
        f"{np.mean(pairs):.1%} of {len(pairs):,}",
        f"{np.median(misses):.2f}×",
        f"{np.mean(misses <= 1.5):.1%} of {len(rows)}",
        f"{misses.max():.1f}×",
    ]
    return f"| {' | '.join(cells)} |"


def draw(rows: Sequence[Row]) -> Plot:
    plot, (left, right) = subplots(1, 2, 4.0)
    products = [x for x in rows if x.case.task == "product"]
    rates = [[2 * x.size**3 / seconds / 1e9 for seconds in x[2:]] for x in products]
    times = [[1e6 * seconds for seconds in x[2:]] for x in rows if x not in products]
    for ax, points, unit, title, colour in (
        (left, rates, "GFLOP/s", "Products", GPU),
        (right, times, "µs", "Other kernels", GPU),
    ):
        estimated, measured = np.transpose(points)
        ends = np.array([measured.min() / 2, 2 * measured.max()])
        ax.fill_between(ends, ends / 1.5, 1.5 * ends, color=INK, alpha=0.15, lw=0)
        ax.loglog(measured, estimated, "o", color=colour, markersize=3.5, alpha=0.7, mew=0)
        ax.set(xlabel=f"measured, {unit}", ylabel=f"estimated, {unit}", xlim=ends, ylim=ends)
        ax.set_title(f"{title}, held out.\nThe band is within 1.5×", size=10, loc="left")
        plain_ticks(ax.xaxis)
        plain_ticks(ax.yaxis)
    return plot


if __name__ == "__main__":
    rows, longest = [], 0.0
    for case in (x for x in cases() if x.name in MEASURED):  # the GPU refused to launch the rest
        for size in case.sizes:
            start = time.perf_counter()
            rows.append(row(case, size))
            longest = max(longest, time.perf_counter() - start)
    held_out = [x for x in rows if x.case.is_held_out]
    print(summary("Held out", held_out))
    print(summary("Used to fit", [x for x in rows if not x.case.is_held_out]))
    print(f"The longest estimate took {longest:.1f} s. Held out, and beyond 1.5×:")
    for x in sorted((x for x in held_out if x.miss > 1.5), key=lambda x: x.case.name):
        print(f"{x.estimated / x.measured:6.2f}× the time: {x.case.name}, n = {x.size}")
    (FOLDER.parent.parent / "docs" / "estimate.png").write_bytes(draw(held_out).png())
