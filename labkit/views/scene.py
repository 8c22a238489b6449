"""One trace as the data that the browser plays."""

from collections.abc import Sequence

import numpy as np

from labkit.core.integers import pieces
from labkit.tracing import analysis
from labkit.tracing.flow import Flow
from labkit.tracing.record import Memory, Trace
from labkit.tracing.scope import Scope, VariableValue
from labkit.views.plot import colour_of
from labkit.views.statements import Mention, ParsedSource, Template
from labkit.views.steps import Steps

Scene = dict[str, object]
_FIELDS = "write outside array index value source line launch group worker phase request"


def scene_of(steps: Steps, cache: tuple[int, int, int]) -> Scene:
    trace, flow = steps.trace, steps.flow
    codes = [ParsedSource(source.text, trace.language) for source in trace.sources]
    moments = {name: steps.moments[name] for name in _FIELDS.split()}
    moments |= _costs(steps, cache) | _nodes_of_moments(steps)
    moments["scope"], scopes = _scopes(steps.scopes)
    moments |= {"block": steps.blocks, "leads": steps.leads}
    nodes = {name: flow.nodes[name] for name in ("value", "holder", "index", "statement")}
    nodes |= {
        "isFirst": flow.nodes["is_first"], "moment": steps.of_node,
        "starts": np.searchsorted(flow.operands["user"], np.arange(len(flow.nodes) + 1)),
        "operand": flow.operands["node"], "use": flow.operands["use"],
    }  # fmt: skip

    line, first_line, arrays = analysis.SECTOR if trace.on_device else cache[1], 0, []
    for memory in trace.arrays:
        arrays.append({
            "name": memory.name, "label": memory.label, "shape": memory.shape,
            "columnMajor": memory.order == "F", "itemsize": memory.dtype.itemsize,
            "local": memory.space == "local", "colour": colour_of(memory.name),
            "initial": _column(initial_values(memory)),
            "firstLine": first_line, "perLine": max(1, line // memory.dtype.itemsize),
        })  # fmt: skip
        first_line += pieces(memory.size * memory.dtype.itemsize, line)
    return {
        "kernel": trace.kernel, "onDevice": trace.on_device, "words": trace.words._asdict(),
        "moments": {name: _column(values) for name, values in moments.items()},
        "nodes": {name: _column(values) for name, values in nodes.items()},
        "scopes": scopes, "arrays": arrays, "cache": cache, "lines": first_line,
        "names": flow.names, "templates": _templates(trace, flow, codes),
        "sources": [
            {"name": source.name, "lines": code.highlighted()}
            for source, code in zip(trace.sources, codes, strict=True)
        ],
        "launches": [
            {"name": x.name, "group": x.group, "groups": list(map(pieces, x.grid, x.group))}
            for x in trace.launches
        ],
        "result": result_of(trace),
    }  # fmt: skip


def result_of(trace: Trace) -> int:
    """Return the position of the result among the trace's arrays."""
    names = [memory.name for memory in trace.arrays]
    return names.index("C") if "C" in names else len(names) - 1


def initial_values(memory: Memory) -> np.ndarray:
    return np.full(memory.size, np.nan) if memory.initial is None else memory.initial.astype(float)


def as_written(value: VariableValue) -> str:
    """Return a variable's value as text. A part that has no value yet is a question mark."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_written, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {as_written(x)}" for name, x in value.items()) + "}"
    return "?" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


def _costs(steps: Steps, cache: tuple[int, int, int]) -> dict[str, np.ndarray]:
    """Return whether each access hits the cache, and each request's sectors or conflicts.

    A request's cost is stored with its first access.
    """
    trace, requests = steps.trace, steps.moments["request"]
    hit, costs = np.zeros(len(requests), bool), np.zeros(requests.max(initial=0) + 1, int)
    if trace.on_device:
        in_global = trace.accesses(space="global")
        sectors = analysis.sectors(in_global["request"], trace.addresses(in_global))
        for which, cost in (sectors, trace.conflicts_by_request()):
            costs[which] = cost
    else:
        is_global = np.isin(trace.events["array"], trace.ids(space="global"))
        hit[steps.of_event[is_global & ~trace.events["outside"]]] = trace.cache(*cache).hit
    return {"hit": hit, "cost": costs[requests] * analysis.run_starts(requests)}


def _nodes_of_moments(steps: Steps) -> dict[str, np.ndarray]:
    """Return the node that each moment moves, and the node that is computed from it."""
    node, user = steps.computed.copy(), steps.computed.copy()
    known = steps.of_event[: steps.flow.accesses.shape[1]]
    _, node[known], user[known] = steps.flow.accesses
    return {"node": node, "user": user}


def _scopes(scopes: Sequence[Scope]) -> tuple[np.ndarray, Scene]:
    """Return the number of each moment's scope, and the distinct scopes.

    Each distinct pair of a name and a value is sent once. A scope is a run of positions in that
    list of pairs, and begins with its counters.
    """
    pairs: dict[tuple[str, str], int] = {}
    seen: dict[tuple[str, int], int] = {}  # most values are the same object in many scopes
    numbers, starts, counts, entries = [], [0], [], []
    previous = None
    for scope in scopes:
        if scope is not previous and scope != previous:
            for name, value in (*scope.counters, *scope.variables.items()):
                if (key := (name, id(value))) not in seen:
                    seen[key] = pairs.setdefault((name, as_written(value)), len(pairs))
                entries.append(seen[key])
            starts.append(len(entries))
            counts.append(len(scope.counters))
        numbers.append(len(counts) - 1)
        previous = scope
    columns = {"starts": starts, "counters": counts, "entries": entries}
    found: Scene = {name: _column(np.array(values, int)) for name, values in columns.items()}
    found["pairs"] = list(pairs)
    return np.array(numbers, int), found


def _templates(trace: Trace, flow: Flow, codes: Sequence[ParsedSource]) -> list[Template | None]:
    """Return a template for each of the flow's statements."""
    uses: list[dict[int, Mention]] = [{} for _ in flow.statements]
    statements = flow.nodes["statement"][flow.operands["user"]].astype(np.int64)
    for key in np.unique(statements * len(flow.uses) + flow.operands["use"]).tolist():
        statement, use = divmod(key, len(flow.uses))
        line, column, holder = flow.uses[use]
        name = trace.arrays[holder].label if holder >= 0 else flow.names[-1 - holder]
        uses[statement][use] = Mention(line, column, name, holder >= 0)
    templates = [
        codes[source].template(line, column, own)
        for (source, line, column), own in zip(flow.statements, uses, strict=True)
    ]
    if trace.language == "python":
        # In `total = f(a[i])`, the write to f's parameter is not what the statement computes.
        for statement, holder in set(flow.nodes[["statement", "holder"]].tolist()):
            if statement >= 0 and holder < 0 and (template := templates[statement]):
                target, name = template["target"], flow.names[-1 - holder]
                if target and name and name not in map(str.strip, target):
                    templates[statement] = None
    return templates


def _column(values: np.ndarray) -> Scene:
    """Pack the values into the smallest of JavaScript's typed arrays that holds them exactly."""
    kinds = {"Int8Array": "i1", "Int16Array": "<i2", "Int32Array": "<i4", "Float32Array": "<f4"}
    with np.errstate(all="ignore"):
        for name, kind in kinds.items():
            if np.array_equal(narrow := values.astype(kind), values, equal_nan=True):
                return {"kind": name, "bytes": narrow.tobytes()}
    return {"kind": "Float64Array", "bytes": values.astype("<f8").tobytes()}
