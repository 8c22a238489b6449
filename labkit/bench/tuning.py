"""Searching a kernel's settings for the fastest on this machine."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from labkit.bench import cases, harness, runner
from labkit.bench.contenders import Contender
from labkit.bench.load import Load, busy_warning
from labkit.bench.problem import Problem
from labkit.bench.progress import progress_bar
from labkit.bench.results import CPU_CAVEAT, Case
from labkit.bench.screening import screen
from labkit.core import background, isolation, jobs, tuned
from labkit.core.errors import Unsupported
from labkit.core.figures import figure
from labkit.core.kernel import Kernel, Params, Size
from labkit.core.limits import TIMEOUT, Limits
from labkit.core.spec import Spec
from labkit.estimating import estimator
from labkit.estimating.model import H100
from labkit.ladder import LADDER
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.own import OwnKernel, with_spec
from labkit.machines.choice import gpu_for
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName, portable
from labkit.ops.backends import machine_for
from labkit.planning.planner import dense_layout, plan_for

T = TypeVar("T")
TUNABLE = [rung.name for rung in LADDER if rung.tunable]
NOT_REACHED = "not reached within the time budget"


@dataclass
class Landscape:
    kernel: str
    machine: str
    case: Case
    axes: dict[str, tuple[int, ...]]
    #: For each combination along the axes, its rate in the case's unit, or why it has none.
    cells: dict[tuple[int, ...], float | str]
    best: Params  #: empty if nothing beat the present settings, or if the machine was busy
    gflops: float  #: the rate with the best settings
    present: float  #: GFLOP/s with the present settings, timed in turn with the best
    by_learner: bool = False
    #: All that the best was timed with: its own settings, and those that were not searched.
    settings: Params = field(default_factory=dict)
    warning: str = ""  #: why the second timing should not be trusted
    caveat: str = ""  #: what a reader of these times must know
    is_estimate: bool = False

    def store(self) -> Path | None:
        """Make the winner this machine's default near this size, and return the file's path.

        If there is no winner, print why and return None.
        """
        if self.is_estimate:
            raise Unsupported("only a winner that was timed on this machine is stored")
        if self.by_learner:
            raise Unsupported(
                "only a built-in rung's settings are stored. Write `best` into your kernel"
            )
        if self.case.semiring != "plus_times":
            raise Unsupported("only the settings for an ordinary product are stored")
        if not self.best:
            print(f"Nothing was stored. {self.verdict}")
            return None
        case, params = self.case, {name: int(x) for name, x in (self.settings | self.best).items()}
        size = case.m, case.n, case.k
        return tuned.store(tuned.Winner(self.machine, self.kernel, case.dtype, params, size))

    def __repr__(self) -> str:
        tried = sum(not isinstance(cell, str) for cell in self.cells.values())
        head = f"{self.kernel} on {self.machine}, {self.case.label}"
        how = "ESTIMATED" if self.is_estimate else "timed"
        head += f": {how} {tried} of {len(self.cells)} settings"
        reasons = Counter(cell for cell in self.cells.values() if isinstance(cell, str))
        left_out = [f"{n} left out: {why.splitlines()[0]}" for why, n in reasons.most_common(3)]
        warning = f"WARNING. {self.warning}" if self.warning else ""
        lines = [f"{head}.", *left_out] if self.by_learner else [f"{head}."]
        return "\n".join(filter(None, [*lines, self.verdict, self.caveat, warning]))

    @property
    def verdict(self) -> str:
        present = f"the present settings, at {figure(self.present)} {self.case.unit}"
        how = "By the estimate" if self.is_estimate else "In a second timing"
        if all(isinstance(cell, str) for cell in self.cells.values()):
            return f"None of these settings has a rate, so there is no winner. Only {present}, ran."
        if self.warning:
            return "The machine was busy, so there is no winner."
        if not self.best:
            return f"{how}, none is clearly faster than {present}."
        settings = ", ".join(f"{name}={size}" for name, size in self.best.items())
        return f"{how}, {settings}, at {figure(self.gflops)}, is faster than {present}."


@jobs.alone()
def tune(
    kernel: KernelLike,
    size: int | Size = 512,
    *,
    axes: Mapping[str, Sequence[int]] | None = None,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    device: DeviceName = None,
    budget: float = 20.0,
    spec: str | Spec | None = None,
    estimate: bool = False,
) -> Landscape:
    """Time every combination along the `axes`, by default the kernel's first two settings.

    The settings of a kernel of your own are its macros, or parameters such as `tile=16`. `budget`
    is in seconds, compiling included. `spec` is as in `benchmark`. Nothing is kept until
    `.store()` is called. With `estimate`, a GPU kernel is not timed: the rates are those of
    `lk.estimate`, for an H100.
    """
    rung, seconds = find_kernel(kernel), harness.check_budget(budget)
    if not rung.tunable:
        raise Unsupported(
            f"{rung.name} has no sizes to tune. These have: {', '.join(TUNABLE)}, and a kernel of "
            "your own with a macro such as TILE=16, or a parameter such as tile=16"
        )
    given: Mapping = dict(itertools.islice(rung.choices.items(), 2)) if axes is None else axes
    grid = {name: tuple(sizes) for name, sizes in given.items()}
    if not grid or not 0 < math.prod(map(len, grid.values())) <= 1000:
        raise ValueError(f"axes names settings, with 1 to 1000 combinations of them, not {axes}")
    cells: dict[tuple[int, ...], float | str]
    cells = dict.fromkeys(itertools.product(*grid.values()), NOT_REACHED)
    settings = {cell: rung.check_params(dict(zip(grid, cell, strict=True))) for cell in cells}
    dtype = dtype or cases.usual_type([rung], spec)
    if estimate:
        return _by_estimate(rung, size, dtype, spec, grid, settings, seconds)
    machine = machine_for("cpu", device) if rung.backend == "cpu" else gpu_for(rung, device)
    caveat = ""
    if isinstance(rung, OwnKernel) and (said := rung.caveat_on(device)):
        caveat = f"{rung.name} {said}"
    elif isinstance(machine, Device) and not machine.is_gpu:
        caveat = CPU_CAVEAT.replace("lk.estimate", "estimate=True")
    (case,) = cases.cases_for(size, dtype, threads=threads, spec=spec)
    cases.check_memory(case, 4)
    rung = cases.for_case(rung, case)
    (with_spec(rung, case.spec) if case.spec else rung).check_size((case.m, case.n, case.k))
    search = _Search(rung, case, portable(device), seconds / 20, time.time() + 0.8 * seconds)

    background.end()
    (present,) = replace(search, deadline=math.inf).rates([{}])
    if isinstance(present, str):
        raise Unsupported(f"{rung.name} cannot be tuned at {case.label}: {present}")

    # In a shuffled order, a search that runs out of time has still seen every region.
    order = random.Random(0).sample(list(cells), len(cells))
    with progress_bar("Tuning", len(cells)) as bar:
        for cell, rate in zip(order, search.rates([settings[x] for x in order]), strict=False):
            cells[cell] = rate
            bar.update()

    # The best of many noisy timings is partly luck, so the two best are timed again, in turn.
    timed = {cell: rate for cell, rate in cells.items() if not isinstance(rate, str)}
    leaders: list[Params] = []
    in_use = search.all_settings({})
    for cell in sorted(timed, key=timed.__getitem__, reverse=True):
        if len(leaders) == 2 or search.all_settings(settings[cell]) == in_use:
            continue
        if refusal := search.refusal(settings[cell]):
            cells[cell] = refusal
        else:
            leaders.append(settings[cell])
    ((rates, taken),) = search.run(partial(search.time_again, [{}, *leaders]))
    rates_and_settings = zip(rates, [{}] if taken else [{}, *leaders], strict=False)
    rate, best = max(rates_and_settings, key=lambda pair: pair[0] * (1 if pair[1] else 1.03))
    return Landscape(
        rung.name, machine.name, case, grid, cells, best, rate, rates[0],
        isinstance(rung, OwnKernel), search.all_settings(best), busy_warning(taken), caveat,
    )  # fmt: skip


def _by_estimate(
    kernel: Kernel, size: int | Size, dtype: DTypeLike, spec: str | Spec | None,
    grid: dict[str, tuple[int, ...]], settings: dict[tuple[int, ...], Params], seconds: float,
) -> Landscape:  # fmt: skip
    fixed: dict = {"dtype": dtype, "spec": spec}
    present, deadline = estimator.estimate(kernel, size, **fixed), time.time() + seconds
    cells: dict[tuple[int, ...], float | str] = dict.fromkeys(settings, NOT_REACHED)
    with progress_bar("Estimating", len(cells)) as bar:
        for cell in random.Random(0).sample(list(cells), len(cells)):
            if time.time() < deadline:
                cells[cell] = estimator.rate_or_reason(kernel, size, fixed | settings[cell])
            bar.update()

    # An estimate does not look at the result, so a winner of the learner's is checked.
    best, rate = Params(), present.rate
    faster = {cell: x for cell, x in cells.items() if not isinstance(x, str) and x > 1.03 * rate}
    for cell in sorted(faster, key=faster.__getitem__, reverse=True):
        is_own = isinstance(kernel, OwnKernel)
        if is_own and (failure := screen(kernel, settings[cell], spec or "plus_times").failure):
            cells[cell] = failure
        else:
            best, rate = settings[cell], faster[cell]
            break
    m, n, k = np.broadcast_to(size, 3).tolist()
    case = Case(m, n, k, np.dtype(dtype).name)
    if present.bytes:
        shape = present.problem.split()[0]
        case = replace(case, operation="spec", bytes=present.bytes, shape=shape)
    return Landscape(
        kernel.name, f"an {H100.name}", case, grid, cells, best, rate, present.rate,
        isinstance(kernel, OwnKernel), is_estimate=True,
    )  # fmt: skip


@dataclass
class _Search:
    kernel: Kernel
    case: Case
    device: DeviceName
    allowance: float  #: seconds for one run
    deadline: float

    def rates(self, settings: list[Params]) -> Iterator[float | str]:
        """Yield the rate with each of the settings, or why there is none, until the deadline."""
        done: list[float | str] = []

        def recover(stop: isolation.Stopped) -> isolation.Work[float | str]:
            if stop.step is None:  # it did not even start
                raise stop
            rest = settings[len(done) + 1 :]
            return partial(self._each_alone, rest, [str(stop)])

        for rate in self.run(partial(self._each_alone, settings), recover):
            done.append(rate)
            yield rate

    def all_settings(self, params: Params) -> Params:
        """Return `params`, with the settings that the kernel would choose for the rest."""
        if isinstance(self.kernel, OwnKernel):
            return self.kernel.check_params(self.kernel.trace_settings) | params
        (m, n, k), dtype = (self.case.m, self.case.n, self.case.k), np.dtype(self.case.dtype)
        layouts = dense_layout((m, k), dtype), dense_layout((k, n), dtype)
        threads = self.case.threads if self.kernel.backend == "cpu" else None
        return plan_for(
            self.kernel, layouts, None, self.case.semiring, threads, self.device, params
        ).settings

    def refusal(self, params: Params) -> str:
        """Return why a learner's kernel may not win with these settings, or an empty text."""
        if not isinstance(self.kernel, OwnKernel):
            return ""
        failure, is_refused = screen(self.kernel, params, self.case.spec or self.case.semiring)
        return failure if is_refused else ""

    def run(
        self,
        work: isolation.Work[T],
        recover: Callable[[isolation.Stopped], isolation.Work[T]] | None = None,
    ) -> Iterator[T]:
        """Yield what `work` yields. A learner's kernel runs in a process that can be stopped."""
        if not isinstance(self.kernel, OwnKernel):
            return work()
        return isolation.stream(work, limits=Limits(TIMEOUT + 20 * self.allowance), recover=recover)

    def time_again(self, settings: list[Params]) -> Iterator[tuple[list[float], float]]:
        """Time the settings in turn. Yield their rates, and how many cores other programs took."""
        problem, kernels = Problem(self.case), [self._contender({})]
        with threadpool_limits(1, "blas"):
            runners = [self._prepare(x, problem) for x in settings]
            load = Load(runner.threads_needed(kernels, self.case, self.device))
            yield _rates(runners, self.case, rounds=5), load.taken()

    def _each_alone(
        self, settings: list[Params], first: Sequence[str] = ()
    ) -> Iterator[float | str]:
        yield from first
        problem = Problem(self.case)
        # With one BLAS thread for the reference, none is left spinning while kernels are timed.
        with threadpool_limits(1, "blas"):
            for params in itertools.takewhile(lambda _: time.time() < self.deadline, settings):
                isolation.begin_step(params)
                try:
                    yield _rates([self._prepare(params, problem)], self.case, rounds=2)[0]
                except Exception as reason:  # `why_not` raises it again if it is labkit's own
                    yield runner.why_not(self._contender(params), reason)

    def _contender(self, params: Params) -> Contender:
        return Contender(self.kernel.name, self.kernel, params)

    def _prepare(self, params: Params, problem: Problem) -> runner.Runner:
        return runner.prepare(self._contender(params), problem, self.device, self.allowance)


def _rates(runners: list[runner.Runner], case: Case, rounds: int) -> list[float]:
    for _ in range(rounds):
        for each in runners:
            each.take_turn()
    return [case.operations / sorted(r.samples)[(rounds - 1) // 2] / 1e9 for r in runners]
