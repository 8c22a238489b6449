"""What this machine has, and what to install for anything that it lacks."""

from __future__ import annotations

import ctypes.util
import os
import textwrap
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from labkit.bench.results import ACCELERATE, ACCELERATE_CAVEAT, describe_blas
from labkit.core import hardware, isolation, tuned
from labkit.core.limits import Limits
from labkit.machines import nvidia
from labkit.opencl import discovery, driver, proof

if TYPE_CHECKING:
    import pyopencl as cl

#: The modules that the lessons need.
_MODULES = (
    "numba", "jupyterlab", "ipywidgets", "anywidget", "matplotlib", "scipy", "sklearn", "ziglang",
)  # fmt: skip
_PIP_NAMES = {"sklearn": "scikit-learn"}


class Hardware(NamedTuple):
    """The CPU's figures, in bytes. Printed, it is the report of `labkit doctor`."""

    cores: int
    vector_bytes: int
    vector_registers: int
    l1: int
    l2: int
    l3: int
    line: int

    def __repr__(self) -> str:
        return report()


def machine() -> Hardware:
    return Hardware(hardware.default_threads(), *hardware.vector_unit()[1:], *hardware.caches()[:4])


def report(again: bool = False) -> str:
    """Return the text of `labkit doctor`. With `again`, repeat each device's tests."""
    unit, caches = hardware.vector_unit(), hardware.caches()
    levels = ", ".join(f"L{n} {size >> 10:,} KiB" for n, size in enumerate(caches[:3], 1) if size)
    rows = [
        ("CPU", f"{hardware.cpu_name()}, {hardware.default_threads()} usable cores"),
        ("Vectors", f"{unit.name}: {unit.registers} registers of {unit.bytes // 4} float32"),
        ("Caches", levels + ("" if caches.known else " (assumed: this system does not say)")),
        ("BLAS", describe_blas()),
    ]
    if describe_blas() == ACCELERATE:
        rows.append(("Note", ACCELERATE_CAVEAT))
    if core := os.environ.get("OPENBLAS_CORETYPE"):
        rows.append(
            ("Note", f"OPENBLAS_CORETYPE={core} may slow NumPy. Unset it for fair timings.")
        )
    rows += _opencl_rows_isolated() if again else _opencl_rows(again)
    rows.append(("CUDA", _cuda()))
    if not ctypes.util.find_library("clblast"):
        hint = "`conda install -c conda-forge clblast` or `apt install libclblast1`"
        rows.append(("CLBlast", f"Not found. Only `labkit bench clblast` uses it: {hint}."))
    if winners := tuned.winners():
        rows += [("Tuned", str(winner)) for winner in winners]
        rows.append(("", f"To return to the defaults, delete {tuned.path()}"))
    if missing := [_PIP_NAMES.get(x, x) for x in _MODULES if not find_spec(x)]:
        rows.append(("Missing", f"The lessons need: pip install {' '.join(missing)}"))
    lines = (f"{label:9} {text}" for label, text in rows)
    return "\n".join(
        textwrap.fill(
            line, 96, subsequent_indent=" " * 10, break_long_words=False, break_on_hyphens=False
        )
        for line in lines
    )


def _cuda() -> str:
    if nvidia.gpu_count():
        return f"It is timed on {nvidia.NvidiaGpu().name}."
    return "It runs on the CPU. To time it on an NVIDIA GPU, install labkit[cuda]."


def _opencl_rows_isolated() -> list[tuple[str, str]]:
    """Return OpenCL's rows from another process, since a broken driver can crash or hang."""
    try:
        return isolation.call(_opencl_rows, True, limits=Limits(timeout=30))
    except isolation.Stopped as stop:
        cause = "did not answer" if stop.excess else "crashed"
        return [("OpenCL", f"A driver {cause} while it listed its devices. Update or remove it.")]


def _opencl_rows(again: bool) -> list[tuple[str, str]]:
    listed = driver.listing().devices
    failures = {device: proof.failure(proof.runs, device, again) for device in listed}
    if not (working := discovery.devices()):
        return [("OpenCL", f"No device. The CPU rungs need none. {discovery.advice()}")]
    rows = []
    for number, device in enumerate(working):
        clock = proof.failure(proof.keeps_time, device, again)
        results = (
            "It runs a kernel.",
            f"The host times its kernels, since {clock}." if clock else "Its clock is right.",
        )
        rows += [(f"OpenCL {number}", _describe(device)), ("", " ".join(results))]
    if len(working) > 1:
        place = working.index(min(working, key=driver.is_gpu))
        rows.append(("", f"Products run on device 0, and checks on device {place}."))
    rows += [
        ("Not used", f"{_describe(x)}. It fails: {why}.") for x, why in failures.items() if why
    ]
    if not any(map(driver.is_gpu, listed)):
        hint = f"If you have one, {discovery.GPU_HINT}."
        rows.append(("GPU", f"None found, and the course needs none. {hint}"))
    return rows


def _describe(device: cl.Device) -> str:
    return (
        f"{driver.name_of(device)} ({'GPU' if driver.is_gpu(device) else 'CPU'}, "
        f"{device.platform.name}): {device.max_compute_units} compute units, work-groups of up to "
        f"{device.max_work_group_size:,}, {device.local_mem_size >> 10:,} KiB of local memory, "
        f"buffers of up to {device.max_mem_alloc_size >> 20:,} MiB, "
        f"{'with' if device.double_fp_config else 'no'} float64"
    )
