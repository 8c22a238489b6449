"""Starting OpenCL, so that neither a bad cache nor a fork can crash it, and its errors in words."""

from __future__ import annotations

import os
import struct
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from labkit.core import cache, hardware, interrupts
from labkit.core.errors import Unsupported

if TYPE_CHECKING:
    import pyopencl as cl

_started = False
#: Whether a driver was started before this process was forked. None means that it is not known.
_inherited: bool | None = False


@contextmanager
def starting() -> Iterator[None]:
    """Set the drivers' settings for a block that imports pyopencl and lists the devices."""
    global _started
    pocl = cache.writable_folder("pocl")
    with suppress(OSError):
        cache.prune(pocl.glob("*/*"), damaged=_is_cut_short)
    # pyopencl's own cache saves little, and fails if it is damaged or cannot be written.
    settings = {"POCL_CACHE_DIR": str(pocl), "PYOPENCL_NO_CACHE": "1"}
    settings["POCL_MAX_PTHREAD_COUNT"] = str(hardware.core_count())  # PoCL does not see a quota
    added = {name: value for name, value in settings.items() if name not in os.environ}
    with interrupts.deferred():
        os.environ.update(added)
        try:
            yield
        finally:
            _started = True
            for name in added:
                os.environ.pop(name, None)


class DeviceList(NamedTuple):
    """What the drivers offer, whether or not it works."""

    devices: tuple[cl.Device, ...] = ()
    error: str = ""  #: why pyopencl did not load


@lru_cache(1)
@starting()
def listing() -> DeviceList:
    try:
        import pyopencl as cl
        import pyopencl.array  # noqa: F401
    except Exception as error:  # with the wrong NumPy, the import raises other errors
        return DeviceList(error=f"pyopencl does not load ({type(error).__name__}: {error})")
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return DeviceList()
    # A driver that is registered twice lists its devices twice. Twin GPUs share one platform.
    unique: dict[tuple[str, str, int], cl.Device] = {}
    for platform in platforms:
        seen: Counter[str] = Counter()
        with suppress(cl.Error):  # a driver whose hardware is absent
            for device in platform.get_devices():
                seen[device.name] += 1
                unique.setdefault((platform.name, device.name, seen[device.name]), device)
    return DeviceList(tuple(sorted(unique.values(), key=_rank)))


def _rank(device: cl.Device) -> tuple[bool, ...]:
    # Windows lists each GPU a second time through Direct3D, and a slow one made of software too.
    is_translated = "OpenCLOn12" in device.platform.name
    return is_translated, not is_gpu(device), bool(device.host_unified_memory)


def name_of(device: cl.Device) -> str:
    return str(device.name).strip()


def is_gpu(device: cl.Device) -> bool:
    import pyopencl as cl

    return bool(device.type & cl.device_type.GPU)


def new_queue(device: cl.Device) -> tuple[cl.Context, cl.CommandQueue]:
    """Return a new context and its queue. Keep both: Intel's queue does not hold its context."""
    import pyopencl as cl

    context = cl.Context([device])
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    return context, cl.CommandQueue(context, properties=profiling)


def check_not_forked() -> None:
    global _inherited
    if _inherited is None:
        _inherited = not _responds()
    if _inherited:
        raise Unsupported(
            "this process was forked from one that had started OpenCL, and a driver does not "
            'survive a fork. Start workers with multiprocessing.get_context("spawn"), or use '
            "a CPU rung"
        )


def explained(error: Exception, device: str) -> Unsupported:
    """Return an error that explains the OpenCL status, such as INVALID_WORK_GROUP_SIZE."""
    status = str(error).partition("failed: ")[2].split(" ")[0]
    if any(word in status for word in ("WORK", "GLOBAL")):
        why = "it does not take a grid or a work-group of this size"
    elif any(word in status for word in ("MEM_OBJECT_ALLOC", "HOST_MEMORY")):
        why = "it has too little memory free"
    elif "ARG" in status:
        why = "the arguments do not suit its parameters"
    else:
        why = (
            "its group needs too many registers or too much memory, it touched memory outside its "
            "arrays, or the driver could not finish compiling it, as on a full disk. If nothing "
            "runs on the device now, restart Python"
        )
    return Unsupported(f"{device} could not run the kernel: {why}")


def _responds() -> bool:
    import pyopencl as cl

    def run_a_command() -> None:
        with suppress(cl.Error):
            for device in (x for platform in cl.get_platforms() for x in platform.get_devices()):
                context, queue = new_queue(device)
                cl.enqueue_copy(queue, cl.Buffer(context, 0, 4), b"test")
                break
            done.set()

    done = threading.Event()
    with starting():
        threading.Thread(target=run_a_command, daemon=True).start()
        return done.wait(10)


def _after_fork() -> None:
    global _inherited
    _inherited = True if _started else None if "pyopencl" in sys.modules else False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _is_cut_short(path: Path) -> bool:
    """Say whether a file in PoCL's cache is shorter than its own headers say. PoCL would crash."""
    # PoCL loads only program.bc and KERNEL/GROUP/KERNEL.so, which get those names when they are
    # complete. Any other file may be one that another process is still writing.
    if path.name not in ("program.bc", f"{path.parents[1].name}.so"):
        return False
    data = path.read_bytes()
    if len(data) < 64:
        return True
    if data.startswith(b"\x7fELF\x02"):  # a library ends with its table of sections
        table, entry, entries = struct.unpack_from("<Q10xHH", data, 40)
        return table + entry * entries > len(data)
    end = 4  # LLVM bitcode is a row of blocks, each with its length in words
    while data.startswith(b"BC") and end + 8 <= len(data):
        end += 8 + 4 * struct.unpack_from("<I", data, end + 4)[0]
    return end > len(data)
