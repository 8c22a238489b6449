"""A trace in the order of the stepper's steps, with its variables and the flow of its values."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from labkit.core.isolation import Stopped
from labkit.tracing.analysis import WARP, run_starts
from labkit.tracing.flow import Flow
from labkit.tracing.record import Trace
from labkit.tracing.scope import Scope, VariableValue


class Steps:
    """A trace's moments in order, and the steps that they form.

    A *moment* is one access, or one computation that a worker makes in its registers. A *step* is
    the accesses of one request, or one computation. In a warp, only the computations of the
    leading work-item are steps, unless the stepper follows another.
    """

    def __init__(self, trace: Trace, flow: Flow) -> None:
        self.trace, self.flow, events = trace, flow, trace.events
        computed = np.array(list(flow.computations), int)

        # A request's accesses gather where the last of them was made.
        latest = np.zeros(events["request"].max(initial=0) + 1, int)
        latest[events["request"]] = np.arange(len(events))
        times, nodes = latest[events["request"]], flow.nodes
        before = self._accesses_before(nodes)
        after = np.maximum(nodes["event"], times[before])[computed] + 0.5
        order = np.argsort(np.concatenate([times, after]), kind="stable")

        #: For each moment, its position in the trace's events, and the node that it computes.
        #: One of the two is -1.
        self.event = np.where(order < len(events), order, -1)
        self.computed = np.concatenate([np.full(len(events), -1), computed])[order]
        self.is_access = self.event >= 0
        self.of_event, of_computed = np.split(np.argsort(order), [len(events)])
        #: The moment of each node's write, or else of its worker's last access before that.
        self.of_node = self.of_event[before]
        self.of_node[computed] = of_computed

        own, places = events[nodes["event"][computed]], np.array([*flow.statements, (0, 0, 0)])
        own["array"], own["worker"], own["write"] = -1, nodes["worker"][computed], False
        own["request"], own["outside"] = len(latest) + np.arange(len(own)), False
        own["source"], own["line"], _ = places[nodes["statement"][computed]].T
        self.moments = np.concatenate([events, own])[order]

    @cached_property
    def leads(self) -> np.ndarray:
        """Whether each moment is among the steps when no single work-item is followed."""
        if not self.trace.on_device:
            return np.ones(len(self.moments), bool)
        own, found = self.moments[~self.is_access], self.is_access.copy()
        warps = np.unique(_worker_ids(own, own["worker"] // WARP), return_inverse=True)[1]
        lowest = np.full(len(own), 1 << 30)
        np.minimum.at(lowest, warps, own["worker"])
        found[~self.is_access] = own["worker"] == lowest[warps]
        return found

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first moment of each step."""
        return np.flatnonzero(run_starts(self.moments["request"]) & self.leads)

    @cached_property
    def scopes(self) -> list[Scope]:
        trace, watched = self.trace, self.trace.watched
        return [
            self.flow.computations[node] if node >= 0 else
            trace.scope(event) if event < watched else Scope({})
            for event, node in zip(self.event.tolist(), self.computed.tolist(), strict=True)
        ]  # fmt: skip

    @cached_property
    def blocks(self) -> np.ndarray:
        """For each moment, the number of the block of work that it belongs to.

        On a GPU that is a work-group. On a CPU it is one round of the loops that advance by more
        than 1, or else one thread's work, or else one run of the innermost loop.
        """
        moments = self.moments
        if self.trace.on_device:
            return np.cumsum(run_starts(moments["launch"], moments["group"])) - 1
        counters = [scope.counters for scope in self.scopes]
        strided = _strided_loops(counters)
        depth = 0 if moments["worker"].any() else max(map(len, counters), default=0) - 1
        keys: dict[tuple, int] = {}

        def key(loops: Sequence[tuple[str, VariableValue]]) -> int:
            names = tuple(name for name, _ in loops)
            ends = (end for end in range(len(names) + 1) if names[:end] in strided)
            return keys.setdefault(
                (*loops[: max(ends, default=0) if strided else depth],), len(keys)
            )

        known = {loops: key(loops) for loops in set(counters)}
        return np.cumsum(run_starts(moments["worker"], np.array([*map(known.get, counters)]))) - 1

    def _accesses_before(self, nodes: np.ndarray) -> np.ndarray:
        """Return, for each node, the last access that its own worker had made."""
        events = self.trace.events
        if not len(nodes):
            return np.empty(0, int)
        both = [
            _worker_ids(events, events["worker"]),
            _worker_ids(events[nodes["event"]], nodes["worker"]),
        ]
        threads = np.unique(np.concatenate(both), return_inverse=True)[1] * len(events)
        keys = np.sort(threads[: len(events)] + np.arange(len(events)))
        wanted = threads[len(events) :] + nodes["event"]
        found = keys[np.searchsorted(keys, wanted, "right") - 1]
        return np.where(found // len(events) == wanted // len(events), found, wanted) % len(events)


def flow_of(trace: Trace) -> Flow:
    """Return the flow of a trace's values. It is empty if a second run of the kernel differs."""
    with suppress(Stopped):
        flow = trace.follow()
        indices, nodes, _ = flow.accesses[:, : len(trace)]
        events, is_known = trace.events[: len(nodes)], nodes >= 0
        values = flow.nodes["value"][nodes[is_known]], events["value"][is_known]
        if np.array_equal(*values, equal_nan=True) and (indices == events["index"])[is_known].all():
            return flow.of_first(len(trace))
    return Flow()


def _worker_ids(events: np.ndarray, workers: np.ndarray) -> np.ndarray:
    """Return a distinct number for each worker of each group of each launch."""
    launches, groups = events["launch"].astype(np.int64), events["group"].astype(np.int64)
    return (launches << 52) + (groups << 31) + workers


def _strided_loops(counters: Sequence[Sequence[tuple[str, VariableValue]]]) -> set[tuple[str, ...]]:
    """Return the loops that advance by more than 1, each as its outer counters and its own."""
    found = set[tuple[str, ...]]()
    for old, new in set(zip(counters, counters[1:], strict=False)):
        changes = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
        if (at := next(changes, None)) is not None:
            (name, low), (other, high) = old[at], new[at]
            if name == other and isinstance(low, int) and isinstance(high, int) and high - low > 1:
                found.add(tuple(name for name, _ in new[: at + 1]))
    return found
