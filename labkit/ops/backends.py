"""Operations that have one kernel for the CPU and one for OpenCL, chosen with `backend=`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from labkit.core.kernel import Kernel, Operation
from labkit.cpu.host import Host
from labkit.ladder import built_in
from labkit.opencl.device import Device
from labkit.opencl.discovery import DeviceName


class Backends(NamedTuple):
    cpu: Kernel
    opencl: Kernel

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
    name: str, idea: str, operation: Operation, cpu: Callable[..., None],
    opencl: Callable[..., None], file: str, options: tuple[str, ...] = (),
    trace_settings: Mapping[str, object] | None = None,
) -> Backends:  # fmt: skip
    """From the two launches. The sources are `file` with .py and with .cl."""
    kernels = built_in(name, idea, cpu, f"{file}.py"), built_in(name, idea, opencl, f"{file}.cl")
    settings = trace_settings or {}
    return Backends(
        *(x(operation=operation, options=options, trace_settings=settings) for x in kernels)
    )
