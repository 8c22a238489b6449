"""Operations that have one kernel for the CPU and one for OpenCL, chosen with `backend=`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from labkit.builtin import BuiltIn
from labkit.core.kernel import Kernel, Operation
from labkit.cpu.host import Host
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName
from labkit.planning.planner import layout_of, plan_for


class Backends(NamedTuple):
    cpu: BuiltIn
    opencl: BuiltIn

    def choose(self, backend: object, device: DeviceName) -> Kernel:
        check_backend(backend, device)
        return self.cpu if backend == "cpu" else self.opencl


def check_backend(backend: object, device: DeviceName) -> None:
    if backend not in Backends._fields:
        raise ValueError(f'backend is "cpu" or "opencl", not {backend!r}')
    if backend == "cpu" and device is not None:
        raise ValueError('device= goes with backend="opencl"')


def machine_for(backend: str, device: DeviceName) -> Host | Device:
    check_backend(backend, device)
    return Host() if backend == "cpu" else Device(device)


def on_both(
    name: str, operation: Operation, cpu: Callable[..., None], opencl: Callable[..., None],
    file: str, options: tuple[str, ...] = (), trace_settings: Mapping[str, object] | None = None,
) -> Backends:  # fmt: skip
    """Return the kernels for these two launches. Their sources are `file` with .py and with .cl."""
    small = trace_settings or {}
    kernel = partial(BuiltIn, name=name, operation=operation, options=options, trace_settings=small)
    return Backends(
        kernel(backend="cpu", launch=cpu, files=(f"{file}.py",)),
        kernel(backend="opencl", launch=opencl, files=(f"{file}.cl",)),
    )


def apply(
    kernel: Kernel, inputs: Sequence[np.ndarray], out: np.ndarray, device: DeviceName,
    **params: object,
) -> np.ndarray:  # fmt: skip
    """Run a kernel that is no product, and return `out`."""
    if not out.size:
        return out
    layouts = tuple(map(layout_of, inputs))
    return plan_for(kernel, layouts, layout_of(out), device=device, params=params).run(inputs, out)
