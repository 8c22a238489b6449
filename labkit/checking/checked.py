"""What was checked, in words: the function, its arguments, its launch, and where each came from."""

import numpy as np

from labkit.checking.constants import launches
from labkit.checking.trial import CheckCase, Trial
from labkit.compiler.declarations import words
from labkit.core.machine import Local
from labkit.core.spec import operand_names
from labkit.learner.functions import parameters_of
from labkit.learner.launch import BoundLaunch, OneLaunch, Origin
from labkit.tracing.record import Trace

#: A kernel that has none of these words does the same in groups of any shape.
_BY_GROUP = {"get_local_id", "get_group_id", "get_local_size", "get_global_size", "__shared__"}


def checked(trial: Trial, case: CheckCase) -> str:
    kernel, names = trial.kernel, operand_names(len(case.inputs))
    if function := trial.function:
        own = parameters_of(function, len(names))
        arguments = ", ".join(map(_describe_argument, own, names))
        return f"Checked: {kernel.name}({arguments}), bound by position."
    if not isinstance(launch := kernel.launch, OneLaunch):
        calls = dict.fromkeys(x.function for x in launches(trial.plan(case, for_trace=True)))
        return f"Checked: {' and '.join(calls)}, as {kernel.name} launches them."
    call, origins = trial.launch_at(case.size), dict[str, list[str]]()
    shown = []
    for parameter, argument in zip(call.entry.parameters, call.arguments, strict=True):
        role = call.roles.get(parameter.name)
        value = role.value if role else None
        if parameter.kind == "array" and isinstance(value, int):
            value = names[value]
        elif isinstance(argument, Local):
            value = f"{argument.nbytes:,} bytes"
        text = "a function" if callable(value) else str(value)
        shown.append(_describe_argument(parameter.name, text))
        if role:
            origins.setdefault(role.origin, []).append(parameter.name)
    usual = max(origins, key=lambda x: len(origins[x]), default="name")
    others = "".join(
        f", but {', '.join(x)} by {origin}" for origin, x in origins.items() if origin != usual
    )
    said = f"Checked: {call.entry.function}({', '.join(shown)}), bound by {usual}{others}."
    return said if kernel.backend == "cpu" else f"{said} {_describe_launch(launch, call)}"


def doubt(trial: Trial, case: CheckCase, problem: str) -> str:
    """Return a warning if labkit's default launch could cause this problem, or else ""."""
    if not trial.has_one_grid:
        return ""
    call = trial.launch_at(case.size)
    used, (item, group, *_) = words(call.entry.source.text), call.entry.source.words
    minds_groups = bool(used & _BY_GROUP) or ("threadIdx" in used and "blockDim" not in used)
    minds_grid = problem == "unwritten" or not _uses_axes(call)
    assumed = {}
    if call.local_from == "default" and minds_groups:
        assumed["`local`"] = f"{group}s of {_shape(call.local)}"
    if call.grid_from == "default" and (minds_grid or assumed):
        assumed["`grid`"] = f"one {item} for each element of the result"
    if not assumed:
        return ""
    return (
        f"labkit assumed {', and '.join(assumed.values())}. If the kernel is written for another "
        f"launch, that may be the cause: give {' and '.join(assumed)}."
    )


def repeated_work(trial: Trial, case: CheckCase, trace: Trace) -> str:
    """Return a warning if the default grid makes work-items store the same element, or else ""."""
    if not trial.has_one_grid:
        return ""
    stores = trace.accesses("C")
    writers = np.unique(stores[stores["write"] & ~stores["atomic"]][["index", "group", "worker"]])
    most = np.bincount(writers["index"]).max(initial=0)
    if most < 2 or trial.launch_at(case.size).grid_from != "default":
        return ""
    return (
        f"In the grid that labkit assumed, up to {most} {trace.words.item}s repeat each other's "
        "work, so its counts and its times are too high. Give `local` and `grid`."
    )


def _uses_axes(call: BoundLaunch) -> bool:
    """Say whether the source has an index along each axis of the grid."""
    text = "".join(call.entry.source.text.split())
    return len(call.grid) < 2 or any(x in text for x in ("_id(1)", "Idx.y"))


def _describe_launch(launch: OneLaunch, call: BoundLaunch) -> str:
    line = launch.written.line if launch.written else 0
    origins: dict[Origin, str] = {
        "keyword": "from a keyword",
        "launch": f"from the launch on line {line}",
        "attribute": "from reqd_work_group_size",
        "default": "by default",
    }
    group = f"{call.entry.source.words.group.capitalize()}s of {_shape(call.local)}"
    grid = "a grid of N × M" if len(call.grid) > 1 else "a grid as long as the array"
    grid = grid if call.grid_from == "default" else "the grid"
    first = "" if call.local_from == call.grid_from else f" {origins[call.local_from]},"
    said = f"{group}{first} and {grid} {origins[call.grid_from]}."
    if call.remark:
        said += f" The launch on line {line} is not used in full: {call.remark}."
    return said


def _describe_argument(name: str, role: str) -> str:
    return name if name.lower().strip("_") == role.lower() else f"{name}={role}"


def _shape(sizes: tuple[int, ...]) -> str:
    return " × ".join(map(str, sizes))
