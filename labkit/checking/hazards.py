"""Mistakes that show in the pattern of a trace's accesses, whatever the result."""

import numpy as np

from labkit.tracing.analysis import WARP, run_starts
from labkit.tracing.record import Cell, Fault, Trace


def modified_input(trace: Trace) -> Fault | None:
    result = trace.ids("C")[0]  # the inputs come before it
    steps = np.flatnonzero(trace.events["write"] & (trace.events["array"] < result))
    if not steps.size:
        return None
    what = f"It writes {_element(trace, steps[0])}. The inputs are the caller's: write only to"
    return trace.fault_at(steps[0], "modified_input", f"{what} {trace.arrays[result].label}.")


def race(trace: Trace) -> Fault | None:
    """Find two workers that touch one element with no barrier between, where one writes."""
    events = trace.events
    steps = np.flatnonzero(np.isin(events["array"], events["array"][events["write"]]))
    events = events.take(steps)  # much faster than indexing, for records
    cell = _cells(trace, events)
    launch, group, epoch = events["launch"], events["group"], events["epoch"]
    # Barriers order the items of one group, and __syncwarp the lanes of one warp. Nothing orders
    # two groups of one launch.
    worker, between_barriers = events["worker"], [cell, launch, group, epoch]
    within_groups = [(between_barriers, worker)]
    if events["warp_epoch"].any():
        in_warps = [*between_barriers, worker // WARP, events["warp_epoch"]]
        within_groups = [(in_warps, worker), (between_barriers, worker // WARP)]
    for stretch, who in (*within_groups, ([cell, launch], group)):
        if pair := _clash(events, stretch, who):
            first, second = (int(steps[i]) for i in pair)
            verbs = ["writes" if trace.events["write"][s] else "reads" for s in (first, second)]
            cure = "and no barrier lies between them"
            if who is group:
                cure = f"and no barrier can order two {trace.words.group}s"
            elif not trace.launches[trace.events["launch"][first]].grid:
                cure = "and they run at the same time"
            elif trace.events["phase"][first] != trace.events["phase"][second]:
                cure = "and the barrier between them does not fence this kind of memory"
            what = (
                f"{_who(trace, first, capital=True)} {verbs[0]} {_element(trace, first)} on line "
                f"{trace.events['line'][first]}, {_who(trace, second)} {verbs[1]} it on line "
                f"{trace.events['line'][second]}, {cure}. The result depends on which is first."
            )
            return trace.fault_at(first if verbs == ["writes", "reads"] else second, "race", what)
    return None


def uninitialized(trace: Trace) -> Fault | None:
    """Find the first read of an element that nothing has written."""
    blank = [i for i, memory in enumerate(trace.arrays) if memory.initial is None]
    steps = np.flatnonzero(np.isin(trace.events["array"], blank) & ~trace.events["outside"])
    firsts = steps[np.unique(_cells(trace, trace.events.take(steps)), return_index=True)[1]]
    if not (reads := firsts[~trace.events["write"][firsts]]).size:
        return None
    step = reads.min()
    what = f"It reads {_element(trace, step)} before anything has written it."
    if (memory := trace.arrays[trace.events["array"][step]]).name == "C":
        what += f" {memory.label} does not start at zero: it holds whatever was in that memory."
    return trace.fault_at(step, "uninitialized", what)


def written_cells(trace: Trace) -> np.ndarray:
    """Return the indices in the result that were written."""
    events = trace.accesses("C")
    return np.unique(events["index"][events["write"]])


def unwritten(trace: Trace) -> Fault | None:
    memory = trace.arrays[trace.ids("C")[0]]
    writes = np.flatnonzero(trace.events["write"] & (trace.events["array"] == trace.ids("C")[0]))
    missing = np.setdiff1d(np.arange(memory.size), written_cells(trace))
    if not missing.size:
        return None
    name, cell = memory.label, Cell(trace.ids("C")[0], int(missing[0]))
    if not writes.size:
        what = f"It never writes to {name}."
        if not trace.launches:
            what = "It launches nothing. Is its grid empty at this size?"
        elif trace.language == "python":
            what += (
                f" Store into it, as in `{name}[i, j] = ...`: `{name} = ...` and `return` change "
                "nothing."
            )
        return Fault("unwritten", what)
    nearest = writes[np.abs(trace.events["index"][writes] - cell.element).argmin()]
    what = (
        f"This line writes {_element(trace, nearest)}, but nothing writes {trace.element(cell)}. "
        f"Elements never written: {missing.size} of {memory.size}. Do the loops or the grid cover "
        "every row and column?"
    )
    return trace.fault_at(nearest, "unwritten", what)._replace(cells=(cell,))


def _clash(
    events: np.ndarray, stretch: list[np.ndarray], who: np.ndarray
) -> tuple[int, int] | None:
    """Return the earliest write and other access with equal `stretch` keys but different `who`.

    Two writes of the same value do no harm, and do not count. Nor do two atomic operations.
    """
    if not len(who) or who.min() == who.max():
        return None
    order = np.lexsort((~events["write"], *stretch))  # in each run, the writes come first
    starts = run_starts(*(key[order] for key in stretch))
    if events["atomic"].any():
        order = order[_without_safe_atomics(events[order], starts, who[order])]
        starts = run_starts(*(key[order] for key in stretch))
    write, who, value = events["write"][order], who[order], events["value"][order].view(np.int64)
    run = np.cumsum(starts) - 1
    leader = np.flatnonzero(starts)[run]
    # A read clashes with the first write by another, or else with the first write by anyone else.
    rivals = np.flatnonzero(write & (who != who[leader]))[::-1]
    rival = np.full(len(order), -1)
    rival[run[rivals]] = rivals
    other = np.where(who != who[leader], leader, rival[run])
    clashes = np.flatnonzero(write[leader] & (other >= 0) & (~write | (value != value[other])))
    if not clashes.size:
        return None
    pairs = np.sort([order[clashes], order[other[clashes]]], axis=0)
    first, second = pairs[:, pairs[1].argmin()]
    return int(first), int(second)


def _without_safe_atomics(events: np.ndarray, starts: np.ndarray, who: np.ndarray) -> np.ndarray:
    """Select the plain accesses, and beside them one atomic write that may race with them."""
    run, plain = np.cumsum(starts) - 1, np.flatnonzero(~events["atomic"])[::-1]
    first_plain = np.full(len(run), -1)
    first_plain[run[plain]] = who[plain]
    is_rival = (first_plain[run] >= 0) & (who != first_plain[run])
    rivals = np.flatnonzero(events["atomic"] & events["write"] & is_rival)
    own = np.flatnonzero(events["atomic"] & events["write"] & (who == first_plain[run]))
    own = own[~np.isin(run[own], run[rivals])]
    firsts = [x[np.unique(run[x], return_index=True)[1]] for x in (rivals, own)]
    return np.sort(np.concatenate([plain, *firsts]))


def _cells(trace: Trace, events: np.ndarray) -> np.ndarray:
    """Give each element of memory a number. Each work-group has its own local arrays."""
    local = np.isin(events["array"], trace.ids(space="local"))
    everything = sum(memory.size * memory.dtype.itemsize + 128 for memory in trace.arrays)
    return trace.addresses(events) + local * events["group"].astype(np.int64) * everything


def _element(trace: Trace, step: int) -> str:
    return trace.element(trace.cell(step))


def _who(trace: Trace, step: int, capital: bool = False) -> str:
    event = trace.events[step]
    launch = trace.launches[event["launch"]]
    who = launch.who(int(event["group"]), int(event["worker"]))
    who = who if launch.grid else who.replace("worker", "iteration")
    return who[0].upper() + who[1:] if capital else who
