"""What this machine has, and what to install for anything that it lacks."""

from __future__ import annotations

import ctypes.util
import os
import textwrap
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from labkit.bench.results import describe_blas
from labkit.core import hardware, tuned
from labkit.opencl import discovery

if TYPE_CHECKING:
    import pyopencl as cl

_PACKAGES = ("numba", "jupyterlab", "ipywidgets", "anywidget", "matplotlib", "scipy", "sklearn")


class Hardware(NamedTuple):
    """The CPU's figures, in bytes. Printed, it is the whole of `labkit doctor`."""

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


def report() -> str:
    unit, caches = hardware.vector_unit(), hardware.caches()
    levels = ", ".join(f"L{n} {size >> 10:,} KiB" for n, size in enumerate(caches[:3], 1) if size)
    rows = [
        ("CPU", f"{hardware.cpu_name()}, {hardware.default_threads()} usable cores"),
        ("Vectors", f"{unit.name}: {unit.registers} registers of {unit.bytes // 4} float32"),
        ("Caches", levels + ("" if caches.known else " (assumed: this system does not say)")),
        ("BLAS", describe_blas()),
    ]
    if core := os.environ.get("OPENBLAS_CORETYPE"):
        rows.append(
            ("Note", f"OPENBLAS_CORETYPE={core} may slow NumPy. Unset it for fair timings.")
        )
    rows += [(f"OpenCL {n}", _describe(device)) for n, device in enumerate(discovery.devices())]
    if not discovery.devices():
        rows.append(("OpenCL", f"No device. The CPU rungs need none. {discovery.INSTALL_HINT}"))
    if discovery.devices() and not any(map(discovery.is_gpu, discovery.devices())):
        hint = "Install its maker's driver, and with conda on Linux `ocl-icd-system`."
        rows.append(("GPU", f"None found, and the course needs none. If you have one: {hint}"))
    if not ctypes.util.find_library("clblast"):
        hint = "`conda install -c conda-forge clblast` or `apt install libclblast1`"
        rows.append(("CLBlast", f"Not found. Only `labkit bench clblast` uses it: {hint}."))
    if winners := tuned.winners():
        rows += [("Tuned", str(winner)) for winner in winners]
        rows.append(("", f"To return to the defaults, delete {tuned.path()}"))
    if missing := [name.replace("sk", "scikit-") for name in _PACKAGES if not find_spec(name)]:
        rows.append(("Missing", f"The lessons need: pip install {' '.join(missing)}"))
    lines = (f"{label:9} {text}" for label, text in rows)
    return "\n".join(
        textwrap.fill(
            line, 96, subsequent_indent=" " * 10, break_long_words=False, break_on_hyphens=False
        )
        for line in lines
    )


def _describe(device: cl.Device) -> str:
    return (
        f"{discovery.name_of(device)} ({'GPU' if discovery.is_gpu(device) else 'CPU'}, "
        f"{device.platform.name}): {device.max_compute_units} compute units, work-groups of up to "
        f"{device.max_work_group_size:,}, {device.local_mem_size >> 10:,} KiB of local memory, "
        f"buffers of up to {device.max_mem_alloc_size >> 20:,} MiB, "
        f"{'with' if device.double_fp_config else 'no'} float64"
    )
