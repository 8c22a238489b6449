"""Finding OpenCL devices, and choosing one."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

from labkit.core.errors import Unsupported
from labkit.opencl import driver

if TYPE_CHECKING:
    import pyopencl as cl

#: None for the first device, a position in devices(), part of a name, or the device itself.
DeviceName: TypeAlias = "cl.Device | int | str | None"
INSTALL_HINT = (
    "For OpenCL on the CPU, install PoCL: `conda install -c conda-forge pocl-cpu`, or on Debian "
    "and Ubuntu `apt install pocl-opencl-icd`. For a GPU, install its maker's driver, and in a "
    "conda environment on Linux also `ocl-icd-system`. Then restart Python."
)


def devices() -> list[cl.Device]:
    """The pyopencl devices, GPUs first, none twice. Empty where there is no driver."""
    return list(_find())


def have_opencl(what: str) -> bool:
    """Whether there is a device. If not, it says that `what` is skipped."""
    if not _find():
        print(
            f"Skipped for want of an OpenCL device: {what}. `labkit doctor` says what to install."
        )
    return bool(_find())


def find_device(device: DeviceName = None) -> cl.Device:
    driver.check_not_forked()
    found = _find()
    if not found:
        raise Unsupported(f"no OpenCL device was found. The CPU rungs need none. {INSTALL_HINT}")
    import pyopencl as cl

    if isinstance(device, cl.Device):
        return device
    for position, candidate in enumerate(found):
        if isinstance(device, str) and not device.isdigit():
            if device.lower() in f"{candidate.platform.name} {candidate.name}".lower():
                return candidate
        elif device is None or str(device) == str(position):
            return candidate
    known = "; ".join(f"{position}: {name_of(each)}" for position, each in enumerate(found))
    raise ValueError(f"unknown device {device!r}. Give a number or part of a name from: {known}")


def portable(device: DeviceName) -> int | str | None:
    """A way to name `device` that another process understands too."""
    return device if device is None or isinstance(device, int | str) else _find().index(device)


def name_of(device: cl.Device) -> str:
    return str(device.name).strip()


def is_gpu(device: cl.Device) -> bool:
    import pyopencl as cl

    return bool(device.type & cl.device_type.GPU)


@cache
@driver.starting()
def _find() -> tuple[cl.Device, ...]:
    try:
        import pyopencl as cl
        import pyopencl.array  # noqa: F401
    except ImportError:  # pyopencl cannot load where the system has no OpenCL library
        return ()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return ()
    # A driver that is registered twice lists its devices twice. Twin GPUs share one platform.
    unique: dict[tuple[str, str, int], cl.Device] = {}
    for platform in platforms:
        seen: Counter[str] = Counter()
        try:
            for device in platform.get_devices():
                seen[device.name] += 1
                unique.setdefault((platform.name, device.name, seen[device.name]), device)
        except cl.Error:  # a driver whose hardware is absent
            continue
    return tuple(sorted(unique.values(), key=lambda d: (not is_gpu(d), d.host_unified_memory)))
