"""Measuring one contender: getting it ready, taking its turns, and summing them up."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from labkit.bench.cases import smaller_cases
from labkit.bench.contenders import Contender
from labkit.bench.problem import Problem, WrongResult
from labkit.bench.results import Case, Timing
from labkit.bench.timers import Timer
from labkit.core import hardware, jobs
from labkit.core.errors import Overrun, Unsupported
from labkit.core.figures import duration
from labkit.learner.adoption import PythonKernel
from labkit.learner.own import OwnKernel
from labkit.opencl import discovery, driver
from labkit.opencl.discovery import DeviceName

FEWEST_ROUNDS = 3
SAMPLE = 0.02  # seconds. A quicker kernel is repeated, to rise above the clock's own noise
#: Whole calls on a device are timed too, where the kernels take less than this many seconds.
_SHORT = 0.05
#: Up to this many operations, NumPy is timed on one thread too. A collapse shows in short calls.
_MAY_COLLAPSE = 2 * 1024**3
#: A little longer than the tick by which the system counts other threads' time.
_TICK = 0.017 if sys.platform == "win32" else 0.011


class TooSlow(Unsupported):
    """One run would take more time than the budget allows."""


@dataclass
class Runner:
    """A contender that is ready to be timed, and its timings so far."""

    timer: Timer
    problem: Problem
    repeats: int
    may_use_threads: bool = False
    samples: list[float] = field(default_factory=list)
    transfers: list[float] = field(default_factory=list)
    calls: list[float] = field(default_factory=list)

    @property
    def is_brief(self) -> bool:
        return self.repeats > 1 or min(self.samples, default=math.inf) < SAMPLE

    def take_turn(self) -> None:
        jobs.checkpoint()
        if self.is_brief:
            self.timer.clock(1)  # its threads are asleep, and the caches hold another's data
        self.samples.append(self.timer.clock(self.repeats))
        if self.samples[0] < _SHORT and (call := self.timer.clock_calls(self.repeats)):
            self.calls.append(call)
        if len(self.transfers) < FEWEST_ROUNDS and (transfer := self.timer.transfer()):
            self.transfers.append(transfer)


def threads_needed(contenders: Sequence[Contender], case: Case, device: DeviceName) -> int:
    """Return how many cores they use. An OpenCL device that is the CPU takes every core."""
    on_device = any(x.uses_device(device) for x in contenders) and discovery.devices()
    if on_device and not driver.is_gpu(discovery.find_device(device)):
        return hardware.default_threads()
    return case.threads if any(x.may_use_threads for x in contenders) else 1


def why_not(contender: Contender, error: Exception) -> str:
    """Return why a contender could not be prepared. Raise the error if it is labkit's own."""
    if isinstance(error, Overrun):
        return f"it cannot run at this size: see line {error.line}, and lk.check"
    if isinstance(error, Unsupported):
        return str(error)
    if not (isinstance(error, WrongResult) or isinstance(contender.kernel, OwnKernel)):
        raise error
    said = str(error) if isinstance(error, WrongResult) else f"{type(error).__name__}: {error}"
    return ", and ".join(filter(None, (said, contender.failure)))


def prepare(contender: Contender, problem: Problem, device: DeviceName, allowance: float) -> Runner:
    """Compile a contender, verify its result, and choose how many runs make one sample."""
    case, kernel = problem.case, contender.kernel
    # BLAS is the baseline, so it always runs. So does "auto" on the CPU, which takes as long.
    is_blas = kernel in ("numpy", "mkl") or (kernel == "auto" and device is None)
    is_blas &= case.suits_blas
    # Numba's code, if it is wrong at some sizes, may crash at a smaller one.
    is_risky = contender.failure and isinstance(kernel, PythonKernel) and kernel.compiled
    if not (is_blas or is_risky):
        _check_speed(contender, case, device, allowance)
    jobs.checkpoint()
    timer = contender.timer(problem, device)
    problem.verify(timer.first_result(), timer.epsilon)
    if case.threads > 1 and contender.may_use_threads:
        settle()  # BLAS made the reference, and its threads may still spin
    start = time.perf_counter()
    timer.clock(1)
    if time.perf_counter() - start < SAMPLE:  # time a short run again, with warm caches
        timer.clock_calls(1)
        timer.clock(1)
        start = time.perf_counter()
        timer.clock(1)
    repeats = max(1, int(min(SAMPLE, allowance / 4) / (time.perf_counter() - start)))
    return Runner(timer, problem, repeats, contender.may_use_threads)


def _check_speed(contender: Contender, case: Case, device: DeviceName, allowance: float) -> None:
    """Raise TooSlow if smaller cases show that one run would take more than `allowance`."""
    for small in smaller_cases(case):
        jobs.checkpoint()
        try:
            probe = contender.timer(Problem(small), device)
            took, scale = probe.clock(1), case.operations / small.operations
            if took * scale > allowance:
                took = min(took, probe.clock(1))  # the first run may have been compiling
        except Exception as error:  # it may not take this size, and yet take the real one
            why_not(contender, error)  # this raises the error if it is labkit's own
            continue
        # A short run is mostly overhead, and says little about a long one.
        if took > allowance / 8 and took * scale > allowance:
            raise TooSlow(f"too slow for the time budget (about {duration(took * scale)} a run)")


def summarise(label: str, runner: Runner, case: Case) -> Timing:
    try:
        error = runner.problem.verify(runner.timer.last_result(), runner.timer.epsilon)
    except WrongResult as reason:
        return Timing(label, case, note=str(reason))
    low, median, high = np.percentile(runner.samples, [25, 50, 75]).tolist()
    transfer = float(np.median(runner.transfers)) if runner.transfers else None
    timing = Timing(label, case, median, low, high, transfer, error, len(runner.samples))
    if runner.problem.case != case:
        timing = replace(timing, own_type=runner.problem.case.dtype)
    if runner.calls:
        low, median, high = np.percentile(runner.calls, [25, 50, 75]).tolist()
        return replace(timing, call=median, call_low=low, call_high=high)
    if not runner.timer.is_on_host:
        return timing
    is_numpy_alone = label == "numpy" and not case.suits_blas
    if case.threads == 1 or is_numpy_alone or not runner.may_use_threads:
        return replace(timing, threads=1)
    if label == "numpy" and case.operations <= _MAY_COLLAPSE:
        with threadpool_limits(1, "blas"):
            alone = float(np.median([runner.timer.clock(runner.repeats) for _ in range(3)]))
        timing = replace(timing, one_thread=alone)
    return replace(timing, threads=case.threads)


def settle() -> None:
    """Wait until the threads of the last call stop spinning, since they would slow the next."""
    for _ in range(25):
        before = time.process_time()
        time.sleep(_TICK)
        if time.process_time() - before < 0.002:
            return
