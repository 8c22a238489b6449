"""Searching a rung's settings for the fastest on this machine."""

import itertools
import math
import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from labkit.bench import harness
from labkit.bench.problem import Problem, WrongResult
from labkit.bench.results import Case, figure
from labkit.core import storage
from labkit.core.errors import Unsupported
from labkit.core.kernel import Params, Size
from labkit.ladder import LADDER, find_kernel
from labkit.opencl.discovery import DeviceName
from labkit.ops.backends import machine_for

TUNABLE = [rung.name for rung in LADDER if rung.tunable]
NOT_REACHED = "not reached within the time budget"


@dataclass
class Landscape:
    kernel: str
    machine: str
    case: Case
    axes: dict[str, tuple[int, ...]]
    #: For each combination along the axes, its GFLOP/s, or why it has none.
    cells: dict[tuple[int, ...], float | str]
    best: Params  #: empty where nothing beat the present settings
    gflops: float  #: of the best
    present: float  #: GFLOP/s with the present settings, timed in turn with the best

    def store(self) -> Path | None:
        """Make the winner this machine's default. Returns the file, or None with no winner."""
        if not self.best:
            return None
        return storage.store_tuned(self.machine, self.kernel, self.case.dtype, self.best)

    def __repr__(self) -> str:
        tried = sum(not isinstance(cell, str) for cell in self.cells.values())
        head = f"{self.kernel} on {self.machine}, {self.case.label}"
        head += f": timed {tried} of {len(self.cells)} settings"
        return f"{head}.\n{self.verdict}"

    @property
    def verdict(self) -> str:
        present = f"the present settings, at {figure(self.present)} GFLOP/s"
        if not self.best:
            return f"In a play-off none clearly beats {present}."
        settings = ", ".join(f"{name}={size}" for name, size in self.best.items())
        return f"In a play-off {settings}, at {figure(self.gflops)}, beats {present}."


def tune(
    kernel: str,
    size: int | Size = 512,
    *,
    axes: Mapping[str, Sequence[int]] | None = None,
    dtype: DTypeLike = "float32",
    threads: int | None = None,
    device: DeviceName = None,
    budget: float = 20.0,
) -> Landscape:
    """Time every combination along one or two `axes`, by default the rung's first two settings.

    `budget` is in seconds, compiling included. Nothing is kept until `.store()` is called.
    """
    rung, deadline = find_kernel(kernel), time.perf_counter() + 0.8 * harness.check_budget(budget)
    if not rung.tunable:
        raise Unsupported(f"{rung.name} has no sizes to tune. These have: {', '.join(TUNABLE)}")
    given: Mapping = dict(itertools.islice(rung.choices.items(), 2)) if axes is None else axes
    grid = {name: tuple(sizes) for name, sizes in given.items()}
    if len(grid) not in (1, 2) or not 0 < math.prod(map(len, grid.values())) <= 1000:
        raise ValueError(f"axes names one or two settings, with 1 to 1000 combinations, not {axes}")
    cells: dict[tuple[int, ...], float | str]
    cells = dict.fromkeys(itertools.product(*grid.values()), NOT_REACHED)
    settings = {cell: rung.check_params(dict(zip(grid, cell, strict=True))) for cell in cells}
    machine = machine_for(rung.backend, device)
    (case,) = harness.cases_for(size, dtype, threads=threads)
    harness.check_memory(case, 4)
    problem, allowance = Problem(case), budget / 20

    def prepare(params: Params) -> harness.Runner:
        entry = harness.Entry(rung.name, rung.name, params)
        return harness.prepare(entry, problem, device, allowance)

    # With one BLAS thread for the reference, none is left spinning while kernels are timed.
    with threadpool_limits(1, "blas"), harness.progress_bar("Tuning", len(cells)) as bar:
        present = prepare({})
        # In a shuffled order, a search that runs out of time has still seen every region.
        for cell in random.Random(0).sample(list(cells), len(cells)):
            if time.perf_counter() > deadline:
                break
            try:
                cells[cell] = _rates([prepare(settings[cell])], case, rounds=2)[0]
            except (Unsupported, WrongResult) as reason:
                cells[cell] = str(reason)
            bar.update()

        # The best of many noisy timings is partly luck, so the leaders meet again, in turn.
        timed = {cell: rate for cell, rate in cells.items() if not isinstance(rate, str)}
        leaders = [settings[cell] for cell in sorted(timed, key=timed.__getitem__)[-2:]]
        rates = _rates([present, *map(prepare, leaders)], case, rounds=5)
    rates_and_settings = zip(rates, [{}, *leaders], strict=True)
    rate, best = max(rates_and_settings, key=lambda pair: pair[0] * (1 if pair[1] else 1.03))
    return Landscape(rung.name, machine.name, case, grid, cells, best, rate, rates[0])


def _rates(runners: list[harness.Runner], case: Case, rounds: int) -> list[float]:
    for _ in range(rounds):
        for runner in runners:
            runner.take_turn()
    return [case.operations / sorted(r.samples)[(rounds - 1) // 2] / 1e9 for r in runners]
