"""A trial of a learner's launch on zeros. It turns what would crash the process into an error.

It runs at the real size with every access checked. In a large grid, a sample of the groups runs,
the first and the last among them.
"""

import math
from functools import lru_cache
from typing import cast

import numpy as np

from labkit.compiler import front
from labkit.compiler.running import NO_LIMIT, Options, compile_checked
from labkit.core import isolation
from labkit.core.errors import CompileError
from labkit.core.machine import Array
from labkit.cpu.host import Host
from labkit.machines.faults import Finding
from labkit.machines.simulator import HostBuffer, SimulatorArgument, checked, overrun
from labkit.opencl.gpu import Launch
from labkit.planning.plan import Plan

#: The limit on a sample's work-items times the longest size. Eight groups are always allowed.
_WORK = 1 << 22
#: The rounds of loops that one group may make. Beyond this the trial ends with no finding.
_ROUNDS = 1 << 29
#: The recordings that have passed. Some kernels get a new plan for each call, with the same calls.
_safe: set[tuple] = set()


@lru_cache(maxsize=16)
def guard(plan: Plan) -> None:
    """Raise Overrun if the launch would leave its arrays on a machine that does not check."""
    if isinstance(plan.machine, Host) or plan.machine.checks_bounds:
        return
    plan.compile()  # an error in the source comes first
    recording, name = plan.recording, plan.kernel.name
    key = tuple(
        (call.program, *((x.shape, x.dtype) if isinstance(x, Array) else x for x in call.arguments))
        for call in recording.calls
    )
    if key in _safe:
        return
    arrays = (*recording.operands, *recording.temporaries)
    buffers = {x: HostBuffer(x, np.zeros(x.size, x.dtype)) for x in arrays}
    longest = max(length for x in arrays for length in (1, *x.shape))
    for launch, given in recording.calls:
        if isinstance(launch, Launch):
            args = [buffers[x.transpose_of or x] if isinstance(x, Array) else x for x in given]
            with isolation.compiling():  # it is no part of the kernel's own time
                found = _run_sample(launch, cast(list[SimulatorArgument], args), longest)
            if faults := [x for x in found if x.problem != "timeout"]:
                raise overrun(name, launch, recording.operands[:-1], faults[0])
    if len(_safe) > 1000:
        _safe.clear()
    _safe.add(key)


def _run_sample(launch: Launch, args: list[SimulatorArgument], longest: int) -> list[Finding]:
    try:
        compiled = compile_checked(front.prepare(launch.source.unit, launch.function), "checked")
    except CompileError:  # OpenCL may use what only its driver has
        return []
    options = Options(
        most_rounds=NO_LIMIT if launch.source.language == "c" else _ROUNDS,
        most_groups=max(8, _WORK // longest // math.prod(launch.groups[0])),
        prints=False,
    )
    return checked(compiled, launch, args, options)
