"""The settings and the sizes with which two kernels can be compared fairly."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from labkit.core.kernel import Kernel, Size
from labkit.learner.own import OwnKernel
from labkit.tracing.flow import Flow
from labkit.tracing.record import WATCHED, Trace
from labkit.views.scene import result_of
from labkit.views.stepper import fitted, labelled_trace
from labkit.views.steps import Steps

#: The size of the first trace in which tiles are looked for, and the largest tile.
_PROBE, _LARGEST_TILE = 24, 256


class Side(NamedTuple):
    kernel: Kernel
    settings: Mapping[str, object]

    def trace(self, **chosen: object) -> Trace:
        return labelled_trace(self.kernel, self.settings, **chosen)


def matched(side: Side, other: Side, options: Mapping[str, object]) -> Side:
    """Return `side` with the other's value for each shared setting that it was not given itself."""
    kernel, theirs = side.kernel, dict[str, object]()
    if isinstance(kernel, OwnKernel):
        return side
    if isinstance(other.kernel, OwnKernel):
        theirs = _as_settings(other, options)
    elif other.kernel is not kernel:  # of two defaults, the larger suits both
        larger = {x: y for x, y in other.kernel.trace_settings.items() if _exceeds(y, kernel, x)}
        theirs = {**larger, **other.settings}
        if "tile" in other.kernel.choices and "depth" not in other.kernel.choices:  # a square tile
            settings = {**kernel.trace_settings, **theirs, **side.settings, **options}
            theirs["depth"] = settings.get("tile")
    shared = {name: x for name, x in theirs.items() if x in kernel.choices.get(name, ())}
    # The trace's name shows these settings. Its tile is always shown, since a real run's is larger.
    chosen = {
        name: x
        for name, x in {**kernel.trace_settings, **shared}.items()
        if name not in options and (name == "tile" or x != kernel.trace_settings.get(name))
    }
    return Side(kernel, {**chosen, **side.settings})


def _exceeds(value: object, kernel: Kernel, name: str) -> bool:
    own = kernel.trace_settings.get(name)
    return isinstance(value, int) and isinstance(own, int) and value > own


def _as_settings(side: Side, options: Mapping[str, object]) -> dict[str, object]:
    """Return a learner's settings under the rungs' names, with the traced tile and group."""
    found = {x.lower(): y for x, y in {**side.kernel.trace_settings, **side.settings}.items()}
    rows, cols, depth = tile_of(side, options)
    found |= {"tile": max(rows, cols, depth if side.kernel.backend == "cpu" else 1)}
    if side.kernel.backend != "cpu":
        size = dict(zip("mnk", side.kernel.fit((1, 1, 1)), strict=True))
        across, down, *_ = *side.trace(**size, **options).launches[-1].group, 1, 1
        found |= {"tile_m": rows, "tile_n": cols, "depth": depth}
        found |= {"group_x": across, "group_y": down}
    return found


def tile_of(side: Side, options: Mapping[str, object]) -> Size:
    """Return the rows and columns of C in one block of work, and how much of K it takes at a time.

    An axis along which the kernel has no blocks counts as 1.
    """
    may_have_tiles = isinstance(side.kernel, OwnKernel) or side.kernel.tunable
    if side.kernel.backend == "cpu" and not may_have_tiles:
        return 1, 1, 1
    m, n, k = side.kernel.fit((_PROBE, _PROBE, _PROBE))
    while True:
        trace = side.trace(m=m, n=n, k=k, **options)
        rows, cols, depth = _first_block(trace)
        grows = [x >= whole and whole <= _LARGEST_TILE for x, whole in ((rows, m), (cols, n))]
        if not trace.on_device or not any(grows) or len(trace) > 4 * WATCHED:
            break
        m, n, k = side.kernel.fit((2 * m if grows[0] else m, 2 * n if grows[1] else n, k))
    rows, cols, depth = (x if x < whole else 1 for x, whole in ((rows, m), (cols, n), (depth, k)))
    if trace.on_device and depth == 1 and trace.ids(space="local") and k <= _LARGEST_TILE:
        longer = fitted(side.kernel, {"m": 1, "n": 1, "k": 4 * k})
        depth = _first_block(side.trace(**longer, **options))[2] % (4 * k) or 1
    rows, cols, depth = map(math.lcm, (rows, cols, depth), side.kernel.multiple)
    return rows, cols, depth


def _first_block(trace: Trace) -> Size:
    """Count the first block's rows and columns of C, and the columns of A that it reads at once."""
    moments, blocks = trace.events, trace.events["group"] + (trace.events["launch"] << 20)
    if not trace.on_device:
        steps = Steps(trace, Flow())
        moments, blocks = steps.moments, steps.blocks
    is_stored = (moments["array"] == result_of(trace)) & moments["write"] & ~moments["outside"]
    computing = moments["launch"] == moments["launch"][is_stored].max(initial=0)
    stages = blocks * (int(moments["phase"].max(initial=0)) + 1) + moments["phase"]

    def extent(chosen: np.ndarray, parts: np.ndarray) -> tuple[int, int]:
        """Count the rows and columns that the `chosen` accesses touch in their first part."""
        if not chosen.any():
            return 1, 1
        memory = trace.arrays[moments["array"][chosen][0]]
        sizes = []
        for part in np.unique(parts[chosen])[: 1 if trace.on_device else 2]:
            cells = moments["index"][chosen & (parts == part)]
            axes = np.unravel_index(
                cells, memory.as_matrix(np.empty(memory.size)).shape, memory.order
            )
            sizes.append((len(np.unique(axes[0])), len(np.unique(axes[1]))))
        return min(sizes, key=math.prod)  # on a CPU, the first part may only clear the array

    of_a = [at for at, x in enumerate(trace.arrays) if x.name in ("A", "padded A")]
    is_read = np.isin(moments["array"], of_a) & computing & ~moments["outside"]
    return *extent(is_stored, blocks), extent(is_read, stages)[1]
