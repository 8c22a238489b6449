"""Draw the README's chart from the recordings:

./run exec python tools/ladder.py
"""

from pathlib import Path

import labkit as lk
from labkit.bench.results import Results, Timing
from labkit.core.figures import figure
from labkit.views.plot import INK, Plot, footnote, plain_ticks, subplots
from labkit.views.styles import CPU, GPU, QUIET

#: The rungs that it shows, each with its idea in a few words.
ON_THE_CPU = {
    "python.naive": "three loops in Python",
    "cpu.naive": "compile them",
    "cpu.reordered": "reorder the loops",
    "cpu.simd": "keep a tile in registers",
    "cpu.panels": "pack blocks for the cache",
    "cpu.packed": "use every core",
}
ON_THE_GPU = {
    "cl.naive": "one work-item per element",
    "cl.coalesced": "coalesce the reads",
    "cl.tiled": "tiles in local memory",
    "cl.register": "keep a tile in registers",
    "cl.pipelined": "fetch while multiplying",
    "cl.warpgroup": "use the tensor cores",
}
_LEFT = 1e-3


def largest(results: Results, kernel: str) -> Timing:
    """Its whole call, at the largest size at which it was timed."""
    return [t for t in results.select(kernel).timings if t.seconds][-1].whole_call()


def draw() -> Plot:
    xeon = lk.recording("xeon").select(group="ladder")
    h100 = lk.recording("h100").select(group="ladder", n=4096)
    sections = [
        ("CPU: a 16-core Xeon", CPU, xeon, ON_THE_CPU, "numpy", "OpenBLAS"),
        ("GPU: an NVIDIA H100", GPU, h100, ON_THE_GPU, "cublas", "cuBLAS"),
    ]
    plot, axes = subplots(2, 1, 4.7, sharex=True)
    for ax, (title, colour, results, ideas, library, name) in zip(axes, sections, strict=True):
        rates = [largest(results, kernel).rate or 0 for kernel in ideas]
        for row, rate in enumerate(rates):
            is_top = row == len(rates) - 1
            ax.barh(row, rate - _LEFT, 0.7, _LEFT, color=colour, alpha=1 if is_top else QUIET + 0.1)
            style: dict = {"weight": "bold", "color": "white"} if is_top else {}
            is_inside = rate > 0.1
            offset, side = ((-4, -0.5), "right") if is_inside else ((4, -0.5), "left")
            style |= {"textcoords": "offset points", "ha": side, "va": "center", "size": 9.5}
            ax.annotate(figure(rate), (rate, row), offset, **style)
        peer = largest(results, library).rate or 0
        ax.plot(
            [peer, peer],
            [-0.5, len(rates) - 0.5 if rates[-1] < 2 * peer else len(rates) - 1.4],
            color=INK,
            ls=":",
            lw=1.3,
        )
        ax.text(1.2 * peer, 0.4, f"{name}\n{figure(peer)}", color=INK, size=9.5, va="center")
        ax.set_yticks(range(len(ideas)), ideas.values(), size=10)
        ax.set_title(title, loc="left", size=10, weight="bold", color=colour, pad=3)
        ax.set(xscale="log", xlim=(_LEFT, 6e5), ylim=(len(ideas) - 0.5, -0.6))
        ax.spines[:].set_visible(False)
        ax.tick_params(which="both", length=0)
    axes[-1].set_xticks([0.01, 1, 100, 10_000])
    axes[-1].tick_params(axis="x", labelcolor=INK, labelsize=9)
    plain_ticks(axes[-1].xaxis)
    axes[-1].set_xlabel("GFLOP/s (log scale)", size=9, color=INK)
    gain = (largest(h100, "cl.warpgroup").rate or 0) / (largest(xeon, "python.naive").rate or 1)
    plot.suptitle(
        f"Matrix multiplication, {gain / 1e6:.0f} million times as fast", size=14, weight="bold"
    )
    sizes = [
        sorted({largest(x, kernel).case.n for kernel in ideas}) for _, _, x, ideas, *_ in sections
    ]
    footnote(
        plot,
        f"Whole calls in float32. On the CPU n is {sizes[0][-1]}, or down to {sizes[0][0]} for the",
        f"slow rungs. On the GPU n is {sizes[1][-1]}. cuBLAS's float32 does not use tensor cores.",
    )
    return plot


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "ladder.png").write_bytes(draw().png())
