"""The time and memory that a process may use, counted so that other work does not change them."""

import contextlib
import os
import signal
import sys
import time
from dataclasses import dataclass
from typing import Literal

import psutil

#: Seconds of processor time that one step may take before it counts as endless.
TIMEOUT = 14.0
#: Seconds of processor time for all the starting up and compiling in one step.
COMPILE_TIMEOUT = 120.0
#: A process that gets less than this share of a core is taken to be waiting, and not working.
_LEAST_SHARE = 1 / 50
#: Seconds over which that share is taken. The system counts processor time in hundredths.
_WINDOW = 0.5

Excess = Literal["running", "waiting", "compiling", "memory"]


@dataclass(frozen=True)
class Limits:
    timeout: float = TIMEOUT
    memory: float | None = None  #: bytes

    def describe(self, excess: Excess) -> str:
        return {
            "running": f"the kernel was stopped after {self.timeout:g} s of processor time",
            "waiting": f"the kernel was stopped after it had waited for {self.timeout:g} s",
            "compiling": f"compiling was stopped after {self.compiling:g} s",
            "memory": f"the kernel was stopped at {(self.memory or 0) / 1e9:g} GB of memory",
        }[excess]

    @property
    def compiling(self) -> float:
        return max(self.timeout, COMPILE_TIMEOUT)


@dataclass
class _Seconds:
    worked: float = 0  #: the sum over all processors
    elapsed: float = 0
    waited: float = 0


class Meter:
    """Watches a process and all that it starts, one step at a time."""

    def __init__(self, pid: int, limits: Limits) -> None:
        self.process, self.limits = psutil.Process(pid), limits
        self.is_compiling = True
        self.read_at, self.processor = time.monotonic(), 0.0
        self.begin_step()

    def begin_step(self) -> None:
        self.running, self.compiling, self.window = _Seconds(), _Seconds(), _Seconds()

    def excess(self) -> Excess | None:
        """Return the limit that the process has passed, or None."""
        processor = memory = 0.0
        suspended = False
        for process in family(self.process):
            with contextlib.suppress(psutil.Error), process.oneshot():
                processor += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
                suspended |= process.status() == psutil.STATUS_STOPPED
        if self.limits.memory and memory > self.limits.memory:
            return "memory"

        now = time.monotonic()
        worked, elapsed = max(0, processor - self.processor), now - self.read_at
        self.processor, self.read_at = processor, now
        # A long gap means that this process was paused too, as when a laptop sleeps.
        elapsed = 0 if suspended and not worked else min(elapsed, 1)
        spent, window = self.compiling if self.is_compiling else self.running, self.window
        for each in (spent, window):
            each.worked, each.elapsed = each.worked + worked, each.elapsed + elapsed
        if window.elapsed >= _WINDOW:
            if window.worked < _LEAST_SHARE * window.elapsed:
                spent.waited += window.elapsed
            self.window = _Seconds()
        allowed = self.limits.compiling if self.is_compiling else self.limits.timeout
        # Many threads use processor time faster than the clock runs, which is no fault.
        if min(spent.worked, spent.elapsed) > allowed:
            return "compiling" if self.is_compiling else "running"
        if spent.waited > allowed:
            return "compiling" if self.is_compiling else "waiting"
        return None


def peak_memory() -> int:
    """Return the most bytes that this process has held, or 0 if the system does not say."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        return sum(1024 * int(line.split()[1]) for line in status if line.startswith(b"VmHWM"))
    return 0


def family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def end(pid: int) -> None:
    """End a process that leads a session of its own, and all that it started."""
    with contextlib.suppress(psutil.Error):
        for process in family(psutil.Process(pid)):
            with contextlib.suppress(psutil.Error):
                process.kill()
    if sys.platform != "win32":  # this also finds those whose own parent has ended
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
