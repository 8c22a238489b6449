"""The facts about this CPU that kernels are sized by."""

import ctypes
import math
import os
import platform
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from labkit.core import interrupts


class VectorUnit(NamedTuple):
    name: str
    bytes: int
    registers: int


class Caches(NamedTuple):
    """Data cache sizes in bytes. `known` is False where they are typical values, not readings."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20
    line: int = 64
    known: bool = False


#: A cache's level, its size and the length of its lines.
_Cache = tuple[int, int, int]


@cache
def _features() -> list[str]:
    """Return the features of the CPU that Numba compiles for. NUMBA_CPU_FEATURES can set them."""
    with interrupts.deferred():
        from numba import config
        from numba.core.codegen import get_host_cpu_features

    told = config.CPU_FEATURES
    return str(get_host_cpu_features() if told is None else told).split(",")


def has_feature(name: str) -> bool:
    """Say whether Numba compiles for a CPU with this feature of LLVM's, such as "avx2"."""
    return f"+{name}" in _features()


def byte_dot_types() -> tuple[str, str] | None:
    """Return the types that the CPU's dot product of four bytes takes, or None if it has none."""
    if has_feature("dotprod") or (sys.platform, vector_unit().name) == ("darwin", "NEON"):
        return "int8", "int8"
    wanted = "avx512vnni" if vector_unit().name == "AVX-512" else "avxvnni"
    return ("uint8", "int8") if has_feature(wanted) else None


@cache
def vector_unit() -> VectorUnit:
    """Return the CPU's widest vector unit."""
    if platform.machine().lower() in ("arm64", "aarch64"):
        return VectorUnit("NEON", 16, 32)
    if has_feature("avx512f"):
        return VectorUnit("AVX-512", 64, 32)
    if has_feature("avx2") or has_feature("avx"):
        return VectorUnit("AVX2" if has_feature("avx2") else "AVX", 32, 16)
    return VectorUnit("SSE", 16, 16)


@cache
def caches() -> Caches:
    """Return the sizes of the CPU's caches. Where cores differ, these are of the fast cores."""
    found = {"darwin": _mac_caches, "win32": _windows_caches}.get(sys.platform, _linux_caches)()
    levels = [max((size for at, size, _ in found if at == n), default=0) for n in (1, 2, 3)]
    if not all(levels[:2]):
        return Caches()
    return Caches(levels[0], levels[1], levels[2], max(x[2] for x in found) or 64, known=True)


def _linux_caches() -> list[_Cache]:
    return [
        (
            int(_read(x / "level")),
            int(_read(x / "size").rstrip("K") or 0) << 10,
            int(_read(x / "coherency_line_size") or 0),
        )
        for x in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
        if _read(x / "type") in ("Data", "Unified")
    ]


def _mac_caches() -> list[_Cache]:
    def size(key: str) -> int:  # on Apple silicon, the plain keys describe the slow cores
        return int(_sysctl(f"hw.perflevel0.{key}") or _sysctl(f"hw.{key}") or 0)

    line, keys = size("cachelinesize"), ("l1dcachesize", "l2cachesize", "l3cachesize")
    return [(level, size(key), line) for level, key in enumerate(keys, 1)]


def _windows_caches() -> list[_Cache]:
    ask = ctypes.windll.kernel32.GetLogicalProcessorInformation  # type: ignore[attr-defined]
    ask(None, ctypes.byref(length := ctypes.c_uint32()))
    ask(table := ctypes.create_string_buffer(length.value), ctypes.byref(length))
    # Each row is a SYSTEM_LOGICAL_PROCESSOR_INFORMATION. Relation 2 is a cache, and kind 1 is code.
    rows = struct.iter_unpack("<8xI4xBxHII4x", table.raw)
    return [(level, size, line) for rel, level, line, size, kind in rows if rel == 2 and kind != 1]


@cache
def cpu_name() -> str:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    if sys.platform == "linux":
        for line in _read(Path("/proc/cpuinfo")).splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def cpu_flags() -> str:
    """Return the CPU's flags as Linux lists them. Virtual CPUs of one name may differ in them."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def usable_cores() -> set[int]:
    """Return the cores that this process may run on. On a shared server that may not be all."""
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def core_count() -> int:
    """Return how many cores this process can keep busy, within any quota of its container."""
    return math.ceil(min(len(usable_cores()), cpu_quota()))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """Return how many cores' worth of time the control groups (v1 or v2) allow this process."""
    quotas = [math.inf]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for each in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / each.relative_to("/")
            files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            with suppress(ValueError):  # no limit is "max", or no file
                allowed, period = map(int, " ".join(_read(folder / x) for x in files).split())
                if allowed > 0:
                    quotas.append(allowed / period)
    return min(quotas)


def default_threads() -> int:
    cores = core_count()
    return max(1, min(cores, int(os.environ.get("NUMBA_NUM_THREADS") or cores)))


def _read(path: Path) -> str:
    """Return the text of a system file, or an empty text if it cannot be read."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _sysctl(key: str) -> str:
    return subprocess.run(
        ["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True
    ).stdout.strip()
