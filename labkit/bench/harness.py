"""The one benchmark harness: verify, then time the contenders in turn, within a budget."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from labkit.bench import runner
from labkit.bench.cases import BenchSizes, cases_for, check_memory, for_case, usual_type
from labkit.bench.contenders import Contender, KernelChoice, contenders_for
from labkit.bench.load import Load
from labkit.bench.problem import Problem
from labkit.bench.progress import progress_bar
from labkit.bench.results import Case, Results, Timing, describe_hardware
from labkit.bench.screening import screen
from labkit.builtin import Rung
from labkit.core import isolation, jobs
from labkit.core.kernel import Kernel
from labkit.core.limits import TIMEOUT, Limits
from labkit.core.spec import Spec
from labkit.learner.adoption import KernelLike
from labkit.learner.own import OwnKernel
from labkit.machines.choice import gpu_for
from labkit.opencl import discovery
from labkit.opencl.discovery import DeviceName

MOST_ROUNDS = 21


def benchmark(
    kernels: KernelLike | Iterable[KernelChoice] | None = None,
    sizes: BenchSizes = 256,
    *,
    dtype: DTypeLike | None = None,
    semiring: str = "plus_times",
    order: str = "C",
    threads: int | None = None,
    device: DeviceName = None,
    budget: float = 5.0,
    out: bool = False,
    spec: str | Spec | None = None,
) -> Results:
    """Time `kernels` (by default every rung) beside NumPy.

    A kernel is what `matmul` takes, a pair (kernel, settings), "mkl", "clblast", "cublas",
    "cublas.tf32" or "cublas.float16". `sizes` is n, a tuple (m, n, k), or a list of either.
    `budget` is about how many seconds to spend, compiling aside. `order` is "C" or "F", or one
    letter for each operand.
    With `out`, or if any kernel runs on a device, every call is given an array to write to.
    `dtype` is float32, unless your own kernels are for another type. Beside float32, a rung that
    is for a narrower type runs in that. With a `spec`, as in `check`, kernels of your own that are
    no product are timed beside its reference, in GB/s.
    """
    contenders = contenders_for(kernels, dtype)
    own = [x.kernel for x in contenders if isinstance(x.kernel, OwnKernel)]
    cases = cases_for(sizes, dtype or usual_type(own, spec), semiring, order, threads, spec)
    return run(contenders, [replace(case, out=bool(out)) for case in cases], device, budget)


def check_budget(budget: float) -> float:
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise ValueError(f"a budget is a positive number of seconds, not {budget!r}")
    return budget


@jobs.alone()
def run(
    contenders: list[Contender], cases: Sequence[Case], device: DeviceName, budget: float
) -> Results:
    check_budget(budget)
    if not cases:
        raise ValueError("a benchmark needs at least one size")
    for case in cases:
        check_memory(case, len(contenders))
    on_device = any(contender.uses_device(device) for contender in contenders)
    info = discovery.find_device(device) if device is not None else None
    if on_device and discovery.devices():
        info = discovery.find_device(device)
        # To be fair, nobody allocates: PyTorch has a pool for results, but labkit asks the driver.
        cases = [replace(case, out=not case.spec) for case in cases]
    about = describe_hardware(info if on_device else None)  # it tests the device's clock

    own = {x.label: x.kernel for x in contenders if isinstance(x.kernel, OwnKernel)}
    caveats = {label: said for label, kernel in own.items() if (said := kernel.caveat_on(device))}
    for kernel in own.values():
        if kernel.language == "cuda" and (gpu := gpu_for(kernel, device)).is_gpu:
            about.setdefault("device", gpu.name)
    refused: dict[str, str] = {}
    contenders = [_screened(x, cases[0], refused) for x in contenders]
    timings: list[Timing] = []

    def remaining_work() -> isolation.Work[Timing | float]:
        left = cases[len(timings) // len(contenders) :]
        return partial(
            _measure, contenders, left, discovery.portable(device), budget / len(cases), refused
        )

    def recover(stop: isolation.Stopped) -> isolation.Work[Timing | float]:
        # A stray write may crash the process later, in the turn of a kernel that is not at fault.
        blamed = [x for x in ([stop.step] if stop.step in own else own) if x not in refused]
        if not blamed:
            raise stop
        refused.update(dict.fromkeys(map(str, blamed), str(stop)))
        return remaining_work()

    limits = Limits(TIMEOUT + budget / len(cases))
    work, runs_own = remaining_work(), bool(own.keys() - refused.keys())
    with progress_bar("Timing", len(cases)) as bar:
        for step in isolation.stream(work, limits=limits, recover=recover) if runs_own else work():
            if isinstance(step, Timing):
                timings.append(step)
            else:
                bar.update(max(0, step - bar.n))
    return Results(timings, about, extras={"caveats": caveats} if caveats else {})


def _screened(contender: Contender, case: Case, refused: dict[str, str]) -> Contender:
    """Check a learner's kernel. If it must not be timed, add its reason to `refused`."""
    kernel = contender.kernel
    if not isinstance(kernel, OwnKernel):
        return contender
    if kernel.language == "opencl" and not discovery.devices():
        return contender
    failure, is_refused = screen(kernel, contender.params, case.spec or case.semiring)
    if is_refused:
        refused[contender.label] = failure
    return contender._replace(kernel=for_case(kernel, case), failure=failure)


def _measure(
    contenders: list[Contender],
    cases: Sequence[Case],
    device: DeviceName,
    budget: float,
    refused: dict[str, str],
) -> Iterator[Timing | float]:
    """Yield the timings. Between them, yield how many cases are done, for the progress bar."""
    for done, case in enumerate(cases):
        problem_of, runners = cache(Problem), {}
        left_out = {label: Timing(label, case, note=note) for label, note in refused.items()}
        allowance = budget / len(contenders) / runner.FEWEST_ROUNDS * 2
        with threadpool_limits(case.threads, "blas"):
            for position, contender in enumerate(contenders):
                isolation.begin_step(label := contender.label)
                try:
                    if label not in left_out:
                        problem = problem_of(_own_case(contender.kernel, case))
                        runners[label] = runner.prepare(contender, problem, device, allowance)
                except Exception as reason:  # `why_not` raises it again if it is labkit's own
                    note = runner.why_not(contender, reason)
                    too_slow = isinstance(reason, runner.TooSlow)
                    left_out[label] = Timing(label, case, note=note, too_slow=too_slow)
                yield done + (position + 1) / len(contenders) / 2

            runner.settle()
            load = Load(runner.threads_needed(contenders, case, device))
            start = time.perf_counter()
            for round_ in range(1, MOST_ROUNDS + 1):
                # Taking turns spreads any drift in the machine's speed evenly over everyone.
                for label, each in runners.items():
                    isolation.begin_step(label)
                    each.take_turn()
                    if case.threads > 1 and each.may_use_threads:
                        runner.settle()
                spent = (time.perf_counter() - start) / (0.7 * budget)
                yield done + 0.5 + min(1, max(spent, round_ / MOST_ROUNDS)) / 2
                if round_ >= runner.FEWEST_ROUNDS and spent * (round_ + 1) / round_ > 1:
                    break

            busy = load.taken()
            for label, *_ in contenders:
                if label in runners:
                    yield replace(runner.summarise(label, runners[label], case), busy=busy)
                else:
                    yield left_out[label]


def _own_case(kernel: str | Kernel, case: Case) -> Case:
    """Return the case in the kernel's own type, which may be narrower than float32."""
    if (case.dtype, case.semiring) != ("float32", "plus_times"):
        return case
    if kernel == "cublas.float16":
        return replace(case, dtype="float16")
    return replace(case, dtype=kernel.usual_type()) if isinstance(kernel, Rung) else case
