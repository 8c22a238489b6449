"""The one benchmark harness: verify, then time the contenders in turn, within a budget."""

import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np
import psutil
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from labkit.bench import contenders
from labkit.bench.load import Load
from labkit.bench.problem import Problem, WrongResult
from labkit.bench.progress import progress_bar
from labkit.bench.results import Case, Results, Timing, describe_hardware
from labkit.bench.screening import screen
from labkit.core import hardware, isolation, jobs
from labkit.core.errors import Overrun, Unsupported
from labkit.core.figures import duration
from labkit.core.kernel import Kernel, Params, Size, whole_number
from labkit.core.limits import TIMEOUT, Limits
from labkit.core.semiring import SEMIRINGS
from labkit.core.spec import Spec, find_spec
from labkit.ladder import LADDER, RUNGS, KernelLike, find_kernel
from labkit.machines.choice import caveat_of, gpu_for
from labkit.opencl import discovery, driver
from labkit.opencl.discovery import DeviceName
from labkit.ops import operands

FEWEST_ROUNDS, MOST_ROUNDS = 3, 21
SAMPLE = 0.02  # seconds. A quicker kernel is repeated, to rise above the clock's own noise
#: Whole calls on a device are timed too, where the kernels take less than this many seconds.
_SHORT = 0.05
#: Up to this many operations, NumPy is timed on one thread too. A collapse shows in short calls.
_MAY_COLLAPSE = 2 * 1024**3
#: A little longer than the tick by which the system counts other threads' time.
_TICK = 0.017 if sys.platform == "win32" else 0.011
#: A kernel, alone or with its settings.
Choice = KernelLike | tuple[KernelLike, Mapping[str, object]]
Sizes = int | Iterable[int | Iterable[int]]


class Entry(NamedTuple):
    label: str
    kernel: contenders.Contender
    params: Params
    failure: str = ""  #: what its check found, if it is a learner's


def benchmark(
    kernels: KernelLike | Iterable[Choice] | None = None,
    sizes: Sizes = 256,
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

    A kernel is what `matmul` takes, a pair (kernel, settings), "mkl", "clblast", "cublas" or
    "cublas.tf32". `sizes` is n, a tuple (m, n, k), or a list of either. `budget` is about how many
    seconds to spend, compiling aside. `order` is "C" or "F", or one letter for each operand.
    With `out`, or if any kernel runs on a device, every call is given an array to write to.
    `dtype` is float32, unless your own kernels are for another type. Beside float32, a rung that
    is for a narrower type runs in that. With a `spec`, as in `check`, kernels of your own that are
    no product are timed beside its reference, in GB/s.
    """
    entries = entries_for(kernels)
    dtype = dtype or usual_type([x.kernel for x in entries], spec)
    cases = cases_for(sizes, dtype, semiring, order, threads, spec)
    return run(entries, [replace(case, out=bool(out)) for case in cases], device, budget)


def usual_type(kernels: Sequence[contenders.Contender], spec: str | Spec | None) -> str:
    """A Spec's type. Otherwise float32, unless the kernels are all for one other type."""
    if isinstance(spec, Spec):
        return spec.dtype
    types = {x.usual_type() for x in kernels if isinstance(x, Kernel)}
    return types.pop() if len(types) == 1 else "float32"


def cases_for(
    sizes: Sizes,
    dtype: DTypeLike,
    semiring: str = "plus_times",
    order: str = "C",
    threads: int | None = None,
    spec: str | Spec | None = None,
) -> list[Case]:
    if isinstance(spec, str) and spec in SEMIRINGS:
        semiring, spec = spec, None
    if semiring not in SEMIRINGS:
        raise ValueError(f"benchmark takes the semirings {', '.join(SEMIRINGS)}, not {semiring!r}")
    if order not in ("C", "F", "CC", "CF", "FC", "FF"):
        raise ValueError(f'order is "C" or "F", or one letter for each operand, not {order!r}')
    threads = hardware.default_threads() if threads is None else whole_number("threads", threads, 1)
    if isinstance(sizes, tuple) and len(sizes) == 3 or not isinstance(sizes, Iterable):
        sizes = [cast(Size, sizes)]
    if spec is not None:
        own = replace(find_spec(spec), dtype=np.dtype(dtype).name)
        name = spec if isinstance(spec, str) else "spec"
        base = Case(1, 1, 1, own.dtype, "", threads=threads, operation=name, spec=own)
        return [_resized(base, _shape(size)) for size in sizes]
    about = (np.dtype(dtype).name, semiring, (order * 2)[:2])
    operands.check_type("a", np.dtype(dtype))
    operands.types_for(np.dtype(dtype), SEMIRINGS[semiring])  # refuses a wrong type
    return [Case(*_shape(size), *about, threads=threads) for size in sizes]


def _resized(case: Case, size: Size) -> Case:
    case = replace(case, m=size[0], n=size[1], k=size[2])
    if not case.spec:
        return case
    check_memory(case, 1)
    inputs = case.spec.inputs(size)
    moved = sum(x.nbytes for x in (*inputs, case.spec.expected(inputs)))
    return replace(case, bytes=moved, shape="×".join(map(str, inputs[0].shape)))


def check_budget(budget: float) -> float:
    if not isinstance(budget, int | float) or not 0 < budget < math.inf:
        raise ValueError(f"a budget is a positive number of seconds, not {budget!r}")
    return budget


def entries_for(kernels: KernelLike | Iterable[Choice] | None) -> list[Entry]:
    """Each contender under a label of its own, and NumPy last."""
    if kernels is None:
        kernels = [rung.name for rung in LADDER if not rung.dispatch]
    entries: dict[str, Entry] = {}
    if isinstance(kernels, str) or not isinstance(kernels, Iterable):
        kernels = [kernels]
    kernels = list(kernels)
    if "cublas" in kernels and any(rung.tensor_cores and rung.name in kernels for rung in LADDER):
        kernels.append("cublas.tf32")  # the fair rival
    for given in [*kernels, "numpy"]:
        chosen, settings = given if isinstance(given, tuple) else (given, {})
        kernel: contenders.Contender
        if chosen in (*contenders.PEERS, "auto"):
            kernel = name = str(chosen)
            params = cast(Params, dict(settings))
        else:
            rung = find_kernel(chosen)
            name, params = rung.name, rung.check_params(settings)
            kernel = rung if rung.by_learner else name
        label = " ".join([name, *(f"{key}={value}" for key, value in params.items())])
        while label in entries and entries[label].kernel != kernel:
            label += "′"
        entries[label] = Entry(label, kernel, params)
    return list(entries.values())


@jobs.alone()
def run(entries: list[Entry], cases: Sequence[Case], device: DeviceName, budget: float) -> Results:
    check_budget(budget)
    if not cases:
        raise ValueError("a benchmark needs at least one size")
    for case in cases:
        check_memory(case, len(entries))
    on_device = any(contenders.uses_device(entry.kernel, device) for entry in entries)
    info = discovery.find_device(device) if device is not None else None
    if on_device and discovery.devices():
        info = discovery.find_device(device)
        # cuBLAS, through PyTorch, takes its results from a pool, and we ask the driver for ours.
        cases = [replace(case, out=not case.spec) for case in cases]
    about = describe_hardware(info if on_device else None)  # it tests the device's clock

    entries, learners = list(entries), []
    refused: dict[str, str] = {}
    caveats: dict[str, str] = {}
    for position, (label, kernel, params, _) in enumerate(entries):
        if isinstance(kernel, Kernel):
            learners.append(label)
            if kernel.language == "cuda" and (gpu := gpu_for(kernel, device)).is_gpu:
                about.setdefault("device", gpu.name)
            if caveat := caveat_of(kernel, device):
                caveats[label] = caveat
            if kernel.language != "opencl" or discovery.devices():
                failure, is_refused = screen(kernel, params, cases[0].spec or cases[0].semiring)
                # Its results are verified, so it may be timed in any semiring.
                entries[position] = Entry(
                    label, replace(kernel, padded_semirings=True), params, failure
                )
                refused |= {label: failure} if is_refused else {}
    timings: list[Timing] = []

    def rest() -> isolation.Work[Timing | float]:
        left = cases[len(timings) // len(entries) :]
        return partial(
            _measure, entries, left, discovery.portable(device), budget / len(cases), refused
        )

    def recover(stop: isolation.Stopped) -> isolation.Work[Timing | float]:
        # A stray write may bring the process down only later, under another's name.
        blamed = [
            x for x in ([stop.step] if stop.step in learners else learners) if x not in refused
        ]
        if not blamed:
            raise stop
        refused.update(dict.fromkeys(map(str, blamed), str(stop)))
        return rest()

    limits = Limits(TIMEOUT + budget / len(cases))
    is_apart = not set(learners) <= set(refused)
    with progress_bar("Timing", len(cases)) as bar:
        for step in (
            isolation.stream(rest(), limits=limits, recover=recover) if is_apart else rest()()
        ):
            if isinstance(step, Timing):
                timings.append(step)
            else:
                bar.update(max(0, step - bar.n))
    return Results(timings, about, extras={"caveats": caveats} if caveats else {})


@dataclass
class Runner:
    trial: contenders.Trial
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
            self.trial.clock(1)  # its threads are asleep, and the caches hold another's data
        self.samples.append(self.trial.clock(self.repeats))
        if self.samples[0] < _SHORT and (call := self.trial.clock_calls(self.repeats)):
            self.calls.append(call)
        if len(self.transfers) < FEWEST_ROUNDS and (transfer := self.trial.transfer()):
            self.transfers.append(transfer)


def _measure(
    entries: list[Entry],
    cases: Sequence[Case],
    device: DeviceName,
    budget: float,
    refused: dict[str, str],
) -> Iterator[Timing | float]:
    """Timings, and between them how many cases are done."""
    for done, case in enumerate(cases):
        problem_of, notes, runners = cache(Problem), dict(refused), {}
        allowance = budget / len(entries) / FEWEST_ROUNDS * 2
        with threadpool_limits(case.threads, "blas"):
            for position, entry in enumerate(entries):
                isolation.begin_step(entry.label)
                try:
                    if entry.label not in notes:
                        problem = problem_of(_own_case(entry.kernel, case))
                        runners[entry.label] = prepare(entry, problem, device, allowance)
                except Exception as reason:
                    notes[entry.label] = why_not(entry, reason)
                yield done + (position + 1) / len(entries) / 2

            settle()
            load = Load(threads_needed([x.kernel for x in entries], case, device))
            start = time.perf_counter()
            for round_ in range(1, MOST_ROUNDS + 1):
                # Taking turns spreads any drift in the machine's speed evenly over everyone.
                for label, runner in runners.items():
                    isolation.begin_step(label)
                    runner.take_turn()
                    if case.threads > 1 and runner.may_use_threads:
                        settle()
                spent = (time.perf_counter() - start) / (0.7 * budget)
                yield done + 0.5 + min(1, max(spent, round_ / MOST_ROUNDS)) / 2
                if round_ >= FEWEST_ROUNDS and spent * (round_ + 1) / round_ > 1:
                    break

            busy = load.taken()
            for label, *_ in entries:
                if label in runners:
                    yield replace(_summarise(label, runners[label], case), busy=busy)
                else:
                    yield Timing(label, case, note=notes[label])


def _own_case(kernel: contenders.Contender, case: Case) -> Case:
    """cpu.int8 and cl.mma gain their speed from a narrow type, and so race float32 in that."""
    if kernel in RUNGS and (case.dtype, case.semiring) == ("float32", "plus_times"):
        return replace(case, dtype=RUNGS[str(kernel)].usual_type())
    return case


def threads_needed(kernels: list[contenders.Contender], case: Case, device: DeviceName) -> int:
    """An OpenCL device that is the CPU takes every core, whatever `threads` is."""
    on_device = any(contenders.uses_device(x, device) for x in kernels) and discovery.devices()
    if on_device and not driver.is_gpu(discovery.find_device(device)):
        return hardware.default_threads()
    return case.threads if any(map(contenders.may_use_threads, kernels)) else 1


def why_not(entry: Entry, error: Exception) -> str:
    """The note for a contender that could not be prepared."""
    if isinstance(error, Overrun):
        return f"it cannot run at this size: see line {error.line}, and lk.check"
    if isinstance(error, Unsupported):
        return str(error)
    if not (isinstance(error, WrongResult) or isinstance(entry.kernel, Kernel)):
        raise error
    said = str(error) if isinstance(error, WrongResult) else f"{type(error).__name__}: {error}"
    return ", and ".join(filter(None, (said, entry.failure)))


def prepare(entry: Entry, problem: Problem, device: DeviceName, allowance: float) -> Runner:
    """Compile it and verify it, unless smaller sizes show that it would take too long."""
    case, kernel = problem.case, entry.kernel
    # BLAS is the yardstick, so it always runs. So does "auto" on the CPU, which takes as long.
    is_blas = kernel in ("numpy", "mkl") or (kernel == "auto" and device is None)
    is_blas &= case.suits_blas
    # Numba's code, if it is wrong at some sizes, may crash at a smaller one.
    is_risky = entry.failure and isinstance(kernel, Kernel) and kernel.function and kernel.compiled
    for small in () if is_blas or is_risky else _smaller(case):
        jobs.checkpoint()
        try:
            probe = contenders.set_up(entry.kernel, entry.params, Problem(small), device)
            took, scale = probe.clock(1), problem.case.operations / small.operations
            if took * scale > allowance:
                took = min(took, probe.clock(1))  # the first run may have been compiling
        except Exception:  # it may not take this size. The real one will show
            continue
        # A short run is mostly overhead, and says little about a long one.
        if took > allowance / 8 and took * scale > allowance:
            raise Unsupported(
                f"too slow for the time budget (about {duration(took * scale)} a run)"
            )
    jobs.checkpoint()
    trial = contenders.set_up(entry.kernel, entry.params, problem, device)
    problem.verify(trial.first_result(), trial.epsilon)
    if case.threads > 1 and contenders.may_use_threads(kernel):
        settle()  # BLAS made the reference
    start = time.perf_counter()
    trial.clock(1)
    if time.perf_counter() - start < SAMPLE:  # a second opinion, now that all is warm
        trial.clock_calls(1)
        trial.clock(1)
        start = time.perf_counter()
        trial.clock(1)
    repeats = max(1, int(min(SAMPLE, allowance / 4) / (time.perf_counter() - start)))
    return Runner(trial, problem, repeats, contenders.may_use_threads(kernel))


def _smaller(case: Case) -> list[Case]:
    """Cases that grow toward this one. N stays wide enough to use the same compiled code."""
    cases: list[Case] = []
    while case.is_product or case.spec:
        floors = zip((case.m, case.n, case.k), (16, 64, 16), strict=True)
        m, n, k = (min(x, max(x // 32 * 16, floor)) for x, floor in floors)
        if (m, n, k) == (case.m, case.n, case.k):
            break
        case = _resized(case, (m, n, k))
        cases.append(case)
    return cases[::-1]


def _summarise(label: str, runner: Runner, case: Case) -> Timing:
    try:
        error = runner.problem.verify(runner.trial.last_result(), runner.trial.epsilon)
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
    if not runner.trial.is_on_host:
        return timing
    is_numpy_alone = label == "numpy" and not case.suits_blas
    if case.threads == 1 or is_numpy_alone or not runner.may_use_threads:
        return replace(timing, threads=1)
    if label == "numpy" and case.operations <= _MAY_COLLAPSE:
        with threadpool_limits(1, "blas"):
            alone = float(np.median([runner.trial.clock(runner.repeats) for _ in range(3)]))
        timing = replace(timing, one_thread=alone)
    return replace(timing, threads=case.threads)


def settle() -> None:
    """BLAS's threads and ours spin for a while after a call, and would slow the next contender."""
    for _ in range(25):
        before = time.process_time()
        time.sleep(_TICK)
        if time.process_time() - before < 0.002:
            return


def _shape(size: int | Iterable[int]) -> Size:
    sizes = tuple(size) if isinstance(size, Iterable) else (size,) * 3
    if len(sizes) != 3:
        raise ValueError(f"a size is n or (m, n, k), not {size!r}")
    m, n, k = (whole_number("a size", x, 1) for x in sizes)
    return m, n, k


def check_memory(case: Case, contenders: int) -> None:
    """Operands and a result for each contender, and the float64 reference."""
    inputs, output = case.k * (case.m + case.n), case.m * case.n
    if case.spec:  # its result is taken to be as large as its inputs
        inputs = output = sum(map(math.prod, case.spec.shapes(case.m, case.n, case.k)))
    size = np.dtype(case.dtype).itemsize
    needed = case.batch * (inputs * (8 + size) + output * (16 + size * contenders))
    if needed > (free := psutil.virtual_memory().available):
        raise Unsupported(
            f"timing {case.label} needs about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} are free"
        )
