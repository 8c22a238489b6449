"""The CPU in the place of a GPU. It runs one group at a time, and checks every access."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from labkit.compiler import front
from labkit.compiler.running import Compiled, Options, Run, compile_checked
from labkit.core import hardware
from labkit.core.errors import Overrun
from labkit.core.integers import pieces
from labkit.core.machine import Array, Local, Order
from labkit.core.recording import Clear
from labkit.cpu.host import aligned
from labkit.machines.faults import Finding, findings
from labkit.opencl.gpu import Capacity, Gpu, Launch


class HostBuffer(NamedTuple):
    array: Array
    contents: np.ndarray  #: its elements, along one axis


SimulatorArgument = HostBuffer | Local | np.generic


class Simulator(Gpu[HostBuffer]):
    capacity = Capacity(4096, (4096,) * 3, 2 << 20)
    checks_bounds = True
    caveat = (
        "ran on the CPU with every access checked. That time tells nothing about a GPU, but "
        "lk.estimate does. To time CUDA on an NVIDIA GPU, install labkit[cuda]."
    )

    def __init__(self, options: Options | None = None) -> None:
        self.name, self.options = hardware.cpu_name(), options or Options()

    def allocate(self, array: Array) -> HostBuffer:
        return HostBuffer(array, aligned((array.size,), array.dtype))

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> HostBuffer:
        buffer = self.allocate(Array.dense(name, array.shape, array.dtype, order))
        buffer.contents.reshape(array.shape, order=order)[...] = array
        return buffer

    def download(self, array: HostBuffer, out: np.ndarray) -> np.ndarray:
        order: Order = "C" if array.array.is_dense("C") else "F"
        out[...] = array.contents.reshape(out.shape, order=order)
        return out

    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., object]:
        return self._clear if isinstance(program, Clear) else self._bind(program)

    def _clear(self, buffer: HostBuffer) -> None:
        buffer.contents.fill(0)

    def _bind(self, launch: Launch) -> Callable[..., object]:
        compiled = compile_checked(front.prepare(launch.source.unit, launch.function), "checked")
        return partial(self._run_checked, compiled, launch)

    def _run_checked(self, compiled: Compiled, launch: Launch, *args: SimulatorArgument) -> None:
        if found := checked(compiled, launch, args, self.options):
            arrays = [x.array for x in args if isinstance(x, HostBuffer)]
            arrays.sort(key=lambda x: x.name)
            raise overrun(launch.source.name, launch, arrays[:-1] or arrays, found[0])


def run(
    compiled: Compiled, launch: Launch, args: Sequence[SimulatorArgument], options: Options
) -> Run:
    group = launch.groups[0]
    arrays = [x.contents if isinstance(x, HostBuffer) else x for x in args]
    return compiled.run(tuple(map(pieces, launch.grid, group)), group, arrays, options)


def checked(
    compiled: Compiled, launch: Launch, args: Sequence[SimulatorArgument], options: Options
) -> list[Finding]:
    """Run a launch as far as its first fault, and return what was found."""
    done = run(compiled, launch, args, options)
    arrays = [x.array if isinstance(x, HostBuffer) else None for x in args]
    return findings(done, launch, arrays) if len(done.log) else []


def overrun(name: str, launch: Launch, inputs: Sequence[Array], finding: Finding) -> Overrun:
    shapes = " and ".join(" × ".join(map(str, x.shape)) for x in inputs)
    site = finding.site
    return Overrun(
        f"{name} cannot run on {shapes}.\nLine {site.line}: "
        f"{launch.source.unit.code(site.line, site.file)}\n{finding.message}\n"
        "lk.check says which sizes it is right on",
        site.line,
        finding.problem,
        finding.message,
    )
