"""The part of a history that carries the arrays' values, small enough to send to a browser."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from labkit.tracing.analysis import WARP, run_starts
from labkit.tracing.history import READ, UNNAMED, WRITE, History
from labkit.tracing.scope import Scope

#: One value in one place: it was written there, or was there before the kernel began.
NODE = np.dtype(
    [
        ("value", "f8"),
        ("holder", "i4"),  # as in a history's steps
        ("index", "i8"),
        ("event", "i8"),
        ("worker", "i4"),
        ("statement", "i4"),  # position in Flow.statements, or -1 if nothing wrote it
        ("is_first", "?"),  # it is the first of the lanes that one instruction wrote
    ]
)
#: Says that the node `user` was computed from `node`, at a position in Flow.uses.
OPERAND = np.dtype([("user", "i8"), ("node", "i8"), ("use", "i4")])
#: If a GPU's kernel has more computations, only those of one work-item in each warp are kept.
_MOST_COMPUTATIONS = 16_384
#: A temporary with more operands than this stays a node, so that the operands stay few.
_MOST_PASSED_ON = 64


class Use(NamedTuple):
    """Where the source reads an operand: at a line and a column, or else by its holder's name."""

    line: int
    column: int
    holder: int


class Statement(NamedTuple):
    """Where the source writes a value."""

    source: int
    line: int
    column: int


@dataclass
class Flow:
    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, NODE))
    operands: np.ndarray = field(default_factory=lambda: np.empty(0, OPERAND))
    names: list[str] = field(default_factory=list)  #: the variables' names, as in a history
    statements: list[Statement] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    #: For each of the first accesses: its element, the node that it moves, and the node that is
    #: computed with it, or -1.
    accesses: np.ndarray = field(default_factory=lambda: np.empty((3, 0), int))
    #: The nodes that are computed in registers alone, each with the worker's scope after it.
    computations: dict[int, Scope] = field(default_factory=dict)
    has_every_worker: bool = True  #: false if the computations of some workers are left out

    def of_first(self, count: int) -> "Flow":
        """Return the flow of the first `count` accesses, without the computations after them."""
        nodes = self.nodes.copy()
        nodes["event"] = np.minimum(nodes["event"], count - 1)
        early = {x: y for x, y in self.computations.items() if self.nodes["event"][x] < count}
        return replace(self, nodes=nodes, accesses=self.accesses[:, :count], computations=early)


def flow_of(history: History, on_device: bool) -> Flow:
    steps = history.steps
    is_access, is_write = steps["holder"] >= 0, steps["kind"] == WRITE
    is_data = _is_data(history)
    users, used = _operands(history, np.flatnonzero(is_write & (is_data | is_access)), is_data)

    # A read stands for the write that it finds, if there is one.
    previous = history.previous
    is_same = np.isclose(steps["value"], steps["value"][previous], 0, 0, equal_nan=True)
    is_found = (steps["kind"] == READ) & (previous >= 0) & is_same
    stands_for = np.where(is_found, previous, np.arange(len(steps)))
    accesses = np.flatnonzero(is_access)
    kept = np.unique(np.concatenate([users, stands_for[used], stands_for[accesses]]))
    node_of = np.searchsorted(kept, stands_for)

    flow = Flow(names=list(history.names))
    flow.nodes, flow.statements = _nodes(history, kept)
    flow.operands = np.zeros(len(users), OPERAND)
    flow.operands["user"], flow.operands["node"] = node_of[users], node_of[used]
    flow.operands["use"], flow.uses = _uses(history, used)

    user = np.where(is_write, node_of, -1)
    is_read = ~is_write[used]
    user[used[is_read][::-1]] = node_of[users[is_read][::-1]]  # the first, if there are several
    flow.accesses = np.full((3, steps["event"][accesses].max(initial=-1) + 1), -1)
    columns = steps["index"][accesses], node_of[accesses], user[accesses]
    flow.accesses[:, steps["event"][accesses]] = columns

    chosen = _computations(flow, node_of[users[is_access[used]]])
    if on_device and len(chosen) > _MOST_COMPUTATIONS:
        chosen, flow.has_every_worker = chosen[flow.nodes["worker"][chosen] % WARP == 0], False
    flow.computations = dict(zip(chosen.tolist(), history.scopes(kept[chosen]), strict=True))
    return flow


def _is_data(history: History) -> np.ndarray:
    """Say for each step whether its instruction ever handles a value that comes from an array."""
    steps, count = history.steps, int(history.steps["site"].max(initial=0)) + 1
    users, sources = history.sources.of_each(np.arange(len(steps)))
    sites = steps["site"].astype(np.int64)
    users, sources = np.divmod(np.unique(sites[users] * count + sites[sources]), count)
    found = np.zeros(count, bool)
    found[sites[(steps["holder"] >= 0) & (steps["kind"] == READ)]] = True
    while len(new := users[found[sources] & ~found[users]]):
        found[new] = True
    return found[sites]


def _operands(
    history: History, writes: np.ndarray, is_data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return pairs of one of these writes and a step that it used.

    The temporaries of the write's own line have no name in the source, so they are replaced by what
    they were computed from.
    """
    steps, counts = history.steps, np.diff(history.sources.starts)
    is_unnamed = steps["holder"] == UNNAMED
    is_passed_on = is_unnamed & (counts <= _MOST_PASSED_ON)
    pairs, waiting = [np.empty(0, np.int64)], writes[~is_unnamed[writes]]
    seen = np.zeros(len(steps), bool)
    while len(waiting):
        seen[waiting] = True
        users, used, temporaries = waiting, waiting, [waiting[:0]]
        while len(users):
            of, used = history.sources.of_each(used)
            users, used = np.divmod(np.unique(users[of] * len(steps) + used), len(steps))
            goes_on = is_passed_on[used] & (steps["line"][used] == steps["line"][users])
            goes_on |= is_unnamed[used] & (steps["kind"][used] == READ)
            is_operand = ~goes_on & (is_data[used] | ~is_unnamed[used])
            pairs.append(users[is_operand] * len(steps) + used[is_operand])
            temporaries.append(used[is_operand & is_unnamed[used]])
            users, used = users[goes_on], used[goes_on]
        waiting = np.unique(np.concatenate(temporaries))
        waiting = waiting[~seen[waiting]]
    return np.divmod(np.unique(np.concatenate(pairs)), max(len(steps), 1))


def _nodes(history: History, kept: np.ndarray) -> tuple[np.ndarray, list[Statement]]:
    steps = history.steps[kept]
    nodes = np.zeros(len(kept), NODE)
    for name in ("value", "holder", "index", "event"):
        nodes[name] = steps[name]
    nodes["worker"] = steps["worker"] - (steps["group"] << 12)
    nodes["is_first"] = run_starts(steps["site"], steps["worker"], kept - np.arange(len(kept)))
    sites, first, nodes["statement"] = np.unique(steps["site"], True, True)
    nodes["statement"][steps["kind"] == READ] = -1
    places = zip(steps[["source", "line"]][first].tolist(), sites.tolist(), strict=True)
    return nodes, [Statement(file, line, history.column(site)) for (file, line), site in places]


def _uses(history: History, used: np.ndarray) -> tuple[np.ndarray, list[Use]]:
    """Return the position of each of these steps in a list of the distinct uses, and that list."""
    steps, uses = history.steps, dict[Use, int]()
    sites, first, position = np.unique(steps["site"][used], True, True)
    numbers = []
    for site, step in zip(sites.tolist(), used[first].tolist(), strict=True):
        line, holder, kind = steps[["line", "holder", "kind"]][step].tolist()
        use = Use(line, history.column(site), holder) if kind == READ else Use(0, 0, holder)
        numbers.append(uses.setdefault(use, len(uses)))
    return np.array(numbers, int)[position], list(uses)


def _computations(flow: Flow, with_accesses: np.ndarray) -> np.ndarray:
    """Return the first lane of each write to a variable that is no copy and makes no access."""
    nodes, operands = flow.nodes, flow.operands
    counts = np.bincount(operands["user"], minlength=len(nodes))
    differs = nodes["value"][operands["user"]] != nodes["value"][operands["node"]]
    computes = counts > 1
    computes[operands["user"][differs]] = True
    firsts = np.maximum.accumulate(np.where(nodes["is_first"], np.arange(len(nodes)), 0))
    return np.setdiff1d(firsts[computes & (nodes["holder"] < UNNAMED)], firsts[with_accesses])
