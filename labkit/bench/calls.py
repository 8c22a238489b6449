"""Timing any Python call, with the harness's care for threads and for a busy machine."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from labkit.bench.load import Load, busy_warning
from labkit.bench.runner import settle
from labkit.core import hardware, jobs
from labkit.core.figures import duration
from labkit.core.integers import whole_number


@dataclass
class Times:
    samples: dict[Hashable, np.ndarray]  #: for each name, the seconds of every run, in order
    warning: str  #: why they should not be trusted, if there is a reason

    @property
    def medians(self) -> dict[Hashable, float]:
        return {name: float(np.median(seconds)) for name, seconds in self.samples.items()}

    def __repr__(self) -> str:
        width = max(len(str(name)) for name in self.samples)
        rows = [f"{name!s:{width}} {duration(x):>10}" for name, x in self.medians.items()]
        return "\n".join([*rows, self.warning]).rstrip()


@jobs.alone()
def time_calls(
    calls: Mapping[Hashable, Callable[[], object]], runs: int = 11, *, threads: int | None = None
) -> Times:
    """Call each function `runs` times, and time every run, the first one too.

    `threads` is how many cores the calls need, by default all. NumPy gets that many threads.
    """
    if not isinstance(calls, Mapping) or not calls or not all(map(callable, calls.values())):
        raise TypeError(f'calls is a dictionary such as {{"NumPy": lambda: a @ b}}, not {calls!r}')
    runs = whole_number("runs", runs, 1)
    threads = hardware.default_threads() if threads is None else whole_number("threads", threads, 1)
    samples = {name: np.empty(runs) for name in calls}
    with threadpool_limits(threads, "blas"):
        load = Load(threads)
        for name, call in calls.items():
            if threads > 1:
                settle()
            for run in range(runs):
                jobs.checkpoint()
                start = time.perf_counter()
                call()
                samples[name][run] = time.perf_counter() - start
    return Times(samples, busy_warning(load.taken()))
