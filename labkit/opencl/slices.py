"""Runs a long launch in slices of its grid, because a running OpenCL kernel cannot be stopped.

A stop takes effect between slices. Work-groups are independent, so the result is the same.
"""

import time
from collections.abc import Callable

from labkit.core.interrupts import LONGEST_RUN
from labkit.core.machine import Shape


def run_in_slices(launch: Callable[[Shape, Shape], None], groups: Shape, count: int) -> None:
    """Call `launch(first, size)`, which waits, on rectangles that cover a 2-D grid of `groups`.

    The first rectangle has about `count` groups. The time of each decides the size of the next.
    """
    across, down = groups
    done = 0
    while done < across * down:
        y, x = divmod(done, across)
        if x == 0 and count >= across:
            size = across, min(count // across, down - y)
        else:
            size = min(count, across - x), 1
        start = time.perf_counter()
        launch((x, y), size)
        took, finished = time.perf_counter() - start, size[0] * size[1]
        done += finished
        if took > LONGEST_RUN:
            count = max(1, int(finished * LONGEST_RUN / took))
        elif took < LONGEST_RUN / 2:
            count = max(count, 2 * finished)
