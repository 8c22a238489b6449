"""Whether other programs took the cores that a measurement needed."""

import time

import psutil

from labkit.core import background, hardware

_TICKS = 0.03  # seconds: the system's counts are only this exact
_SHORTEST = 0.3  # seconds: a shorter watch cannot show the load


class Load:
    """Watches other programs from the moment that it is made, for a measurement on `threads`.

    It first ends labkit's own compiling in the background.
    """

    def __init__(self, threads: int) -> None:
        background.end()
        self.cores = hardware.usable_cores()
        self.needed = min(threads, len(self.cores))
        self.start, self.before = time.perf_counter(), self._used_by_others()

    def taken(self) -> float:
        """Return how many of the needed cores others took on average, or 0 if that is very few."""
        time.sleep(max(0, self.start + _SHORTEST - time.perf_counter()))
        used = self._used_by_others() - self.before - _TICKS
        taken = used / (time.perf_counter() - self.start) - (len(self.cores) - self.needed)
        # A desktop is never quite idle.
        return min(taken, self.needed) if taken > 0.25 + 0.04 * self.needed else 0.0

    def _used_by_others(self) -> float:
        """Return the processor seconds that other programs and other virtual machines used."""
        each = psutil.cpu_times(percpu=True)
        kinds = ("user", "nice", "system", "steal")
        mine = (times for core, times in enumerate(each) if core in self.cores)
        return sum(getattr(x, kind, 0) for x in mine for kind in kinds) - time.process_time()


def busy_warning(taken: float) -> str:
    if not taken:
        return ""
    return (
        f"The machine was busy: other programs took {taken:.1f} of the cores that this needed. "
        "These timings cannot be compared. Measure again when it is quiet."
    )
