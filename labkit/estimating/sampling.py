"""Runs a few groups of a launch, and averages what they do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.compiler import front
from labkit.compiler.debug import Type
from labkit.compiler.running import Compiled, Options, Run, Unstored, compile_checked
from labkit.compiler.sites import GLOBAL, LOCAL
from labkit.core.errors import Unsupported
from labkit.core.integers import pieces
from labkit.core.machine import Array
from labkit.core.recording import Argument
from labkit.estimating.counts import COUNTS, count
from labkit.machines.faults import findings
from labkit.machines.simulator import overrun
from labkit.opencl.gpu import Launch
from labkit.opencl.source import Source
from labkit.tracing.analysis import WARP

#: More groups are sampled until there are this many, or they have made this many accesses.
_GROUPS, _ACCESSES = 8, 100_000
#: The limits for one group, after its long loops are cut short.
_MOST_ACCESSES, _MOST_ROUNDS = 1_500_000, 1 << 22
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, whatever the grid's shape


class SourceLine(NamedTuple):
    source: Source
    file: str
    line: int


class Workload(NamedTuple):
    """All that the model knows of one launch."""

    function: str
    groups: int
    items: int  #: the work-items in each group
    local_bytes: int  #: the local memory of each group
    private_words: int  #: the 4-byte words of data that a work-item would keep in registers
    places: list[SourceLine]
    counts: np.ndarray  #: one group's COUNTS, for each of the `places`
    footprint: float  #: the bytes of global memory that the launch touches


def sample(launch: Launch, arguments: Sequence[Argument], operands: Sequence[Array]) -> Workload:
    kernel, group = front.prepare(launch.source.unit, launch.function), launch.groups[0]
    if "mma.h" in kernel.cuda_headers:
        raise Unsupported("the estimate does not model tensor cores, which WMMA uses")
    compiled, grid = compile_checked(kernel, "sampled"), tuple(map(pieces, launch.grid, group))
    arrays = [x.transpose_of or x if isinstance(x, Array) else None for x in arguments]
    has_integers = any(x.dtype.kind != "f" for x in operands)

    runs: list[Run] = []
    for number in dict.fromkeys(
        int(math.prod(grid) * (i * _GOLDEN % 1)) for i in range(1, _GROUPS + 1)
    ):
        run = _run(compiled, launch, arguments, number, -1 if has_integers else 1)
        faults = findings(run, launch, arrays)
        if (faults or has_integers) and not runs:
            other = _run(compiled, launch, arguments, number, -2 if has_integers else 2)
            _refuse_if_different(run, other, launch)
        if faults:
            raise overrun(launch.source.name, launch, operands[:-1], faults[0])
        runs.append(run)
        if sum(len(x.log) for x in runs) > _ACCESSES:
            break

    first, private_words = runs[0], _private_words(runs[0])
    samples = [count(run, compiled.is_cuda, private_words) for run in runs]
    code, given = first.code, len(first.origins)
    where = [*(x[:2] for x in code.sites), *(x[1:3] for x in code.work)]
    places = {place: number for number, place in enumerate(sorted(set(where)))}
    counts = np.zeros(len(places), COUNTS)
    for name in COUNTS.names or ():
        by_site = np.mean([x.by_site[name] for x in samples], axis=0)
        np.add.at(counts[name], [places[x[:2]] for x in code.sites], by_site)
    if len({x.hottest for x in samples}) == len(samples) > 1:  # groups do not compete
        counts["atomics"] = 0
    for run in runs:
        _add_work(counts, places, run, has_integers, 1 / len(runs))

    sizes, spaces = first.regions["size"][:given], first.regions["space"][:given]
    traffic = math.prod(grid) * np.mean([x.traffic[:given] for x in samples], axis=0)
    return Workload(
        launch.function, math.prod(grid), math.prod(group), int(sizes[spaces == LOCAL].sum()),
        private_words, [SourceLine(launch.source, *x) for x in places], counts,
        float(np.minimum(traffic, sizes)[spaces == GLOBAL].sum()),
    )  # fmt: skip


def _run(
    compiled: Compiled, launch: Launch, arguments: Sequence[Argument], group: int, fill: int
) -> Run:
    memory = {x.transpose_of or x: Unstored(x.nbytes) for x in arguments if isinstance(x, Array)}
    values: list = [memory[x.transpose_of or x] if isinstance(x, Array) else x for x in arguments]
    options = Options(
        most_accesses=_MOST_ACCESSES, most_rounds=_MOST_ROUNDS, most_groups=1, prints=False,
        first_group=group, fill=fill,
    )  # fmt: skip
    grid = tuple(map(pieces, launch.grid, launch.groups[0]))
    run = compiled.run(grid, launch.groups[0], values, options)
    if run.is_full:
        site = run.code.sites[np.bincount(run.log["site"]).argmax()]
        raise Unsupported(
            f"the estimate cannot foresee how long the loop round line {site.line} runs, and it "
            "is too long to follow. It needs a counter that moves evenly towards a bound, "
            "as in `for (int k = 0; k < K; k += TILE)`"
        )
    return run


def _refuse_if_different(run: Run, other: Run, launch: Launch) -> None:
    """Raise Unsupported if two runs of one group, with different data, use different addresses."""
    length = min(len(run.log), len(other.log))
    one, two = run.log[:length], other.log[:length]
    differs = (one["site"] != two["site"]) | (one["offset"] != two["offset"])
    if differs.any() and one["site"][differs][0] == two["site"][differs][0]:
        site = run.code.sites[one["site"][differs][0]]
        raise Unsupported(
            f"the estimate does not model an address that depends on the data, as on line "
            f"{site.line}: {launch.source.unit.code(site.line, site.file)}"
        )


def _add_work(
    counts: np.ndarray, places: dict[tuple, int], run: Run, has_integers: bool, share: float
) -> None:
    """Add a run's instructions to `counts`. A warp runs a block as often as its busiest lane."""
    by_warp = np.maximum.reduceat(run.visits, np.arange(0, len(run.visits), WARP)).sum(axis=0)
    by_item = run.visits.sum(axis=0)
    for site, file, line, kind, instructions, operations, is_store in run.code.work:
        if isinstance(kind, int):
            kind = "indexed" if kind in run.code.indexed else "private"
        if kind == "indexed" and is_store:
            counts["indexed_stores"][places[file, line]] += share * instructions * by_warp[site]
        if kind != "integer" or has_integers:
            counts[kind][places[file, line]] += share * instructions * by_warp[site]
            counts["operations"][places[file, line]] += share * operations * by_item[site]


def _private_words(run: Run) -> int:
    """Return the most words of data that are in scope at once, without indices and pointers."""

    def words(kind: Type) -> int:
        is_data = kind.shape or kind.lanes or (kind.dtype is not None and kind.dtype.kind == "f")
        return pieces(kind.nbytes, 4) if is_data else sum(words(x) for *_, x in kind.members)

    code = run.code
    each = [0 if at in code.indexed else words(x.type) for at, x in enumerate(code.variables)]
    return max((sum(each[x] for x in site.visible) for site in code.sites), default=0)
