"""The OpenCL devices that work, and choosing one."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from labkit.core import isolation
from labkit.core.errors import Unsupported
from labkit.opencl import driver, proof
from labkit.opencl.driver import name_of

if TYPE_CHECKING:
    import pyopencl as cl

#: None for the first device, a position in devices(), part of a name, or the device itself.
DeviceName: TypeAlias = "cl.Device | int | str | None"
#: pip's PyOpenCL does not see conda's PoCL, so both come from conda.
INSTALL_POCL = '`conda install -c conda-forge pocl-cpu "pyopencl>2026.1.1"`'
_POCL = f"For OpenCL on the CPU, install PoCL: {INSTALL_POCL}"
GPU_HINT = {
    "linux": "install its maker's driver, and with conda also `ocl-icd-system`",
    "darwin": "with conda, install `ocl_icd_wrapper_apple`",
}.get(sys.platform, "install its maker's driver")


def devices() -> list[cl.Device]:
    """Return the pyopencl devices that can run a test kernel. GPUs come first."""
    return list(_working())


def have_opencl(what: str) -> bool:
    """Say whether there is an OpenCL device. If there is none, print that `what` is skipped."""
    if not _working():
        print(f"Skipped, with no OpenCL device: {what}. `labkit doctor` says what to install.")
    return bool(_working())


def find_device(device: DeviceName = None) -> cl.Device:
    driver.check_not_forked()
    found = _working()
    if not found:
        raise Unsupported(f"no OpenCL device was found. The CPU rungs need none. {advice()}")
    import pyopencl as cl

    if isinstance(device, cl.Device):
        return device
    is_name = isinstance(device, str) and not device.isdigit()
    for position, candidate in enumerate(found):
        if _has_name(candidate, device) if is_name else str(device or 0) == str(position):
            return candidate
    for candidate in driver.listing().devices:
        if is_name and _has_name(candidate, device):
            raise Unsupported(_why_unused(candidate))
    known = "; ".join(f"{position}: {name_of(each)}" for position, each in enumerate(found))
    raise ValueError(f"unknown device {device!r}. Give a number or part of a name from: {known}")


def portable(device: DeviceName) -> int | str | None:
    """Return a name or a number for `device` that another process understands too."""
    if device is None or isinstance(device, int | str):
        return device
    if device not in _working():
        raise Unsupported(f"{name_of(device)} is not one of lk.devices()")
    return _working().index(device)


def advice() -> str:
    """Return what to install or mend on a machine where no device works."""
    listed, error = driver.listing()
    if error:
        return f"{error}. Install its newest release, and restart Python."
    apt = ", or `apt install pocl-opencl-icd`" if sys.platform == "linux" else ""
    cure = f"{_POCL}{apt}. For a GPU, {GPU_HINT}. Then restart Python."
    return " ".join([*(f"{_why_unused(x)}." for x in listed), cure])


@cache
def _working() -> tuple[cl.Device, ...]:
    listed = driver.listing().devices
    working = tuple(x for x in listed if not proof.failure(proof.runs, x))
    for device in listed:
        if device not in working and not isolation.is_inside():
            print(f"{_why_unused(device)}. `labkit doctor` tests it again.", file=sys.stderr)
    return working


def _why_unused(device: cl.Device) -> str:
    return f"labkit does not use {name_of(device)}: {proof.failure(proof.runs, device)}"


def _has_name(device: cl.Device, name: object) -> bool:
    return str(name).lower() in f"{device.platform.name} {device.name}".lower()
