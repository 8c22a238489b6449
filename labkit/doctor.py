"""What this machine has, and what to install for anything that it lacks."""

import ctypes.util
import os
from importlib.util import find_spec
from typing import Any

from labkit import hardware
from labkit.bench.results import describe_blas
from labkit.opencl import discovery

_PACKAGES = ("numba", "jupyterlab", "ipywidgets", "anywidget", "matplotlib", "scipy", "sklearn")


def facts() -> list[tuple[str, str]]:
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
    return rows


def report() -> str:
    rows = facts()
    if discovery.devices() and not any(map(discovery.is_gpu, discovery.devices())):
        hint = "Install its maker's driver, and with conda on Linux `ocl-icd-system`."
        rows.append(("GPU", f"None found, and the course needs none. If you have one: {hint}"))
    if not ctypes.util.find_library("clblast"):
        hint = "`conda install -c conda-forge clblast` or `apt install libclblast1`"
        rows.append(("CLBlast", f"Not found. Only `labkit bench clblast` uses it: {hint}."))
    if missing := [name.replace("sk", "scikit-") for name in _PACKAGES if not find_spec(name)]:
        rows.append(("Missing", f"The lessons need: pip install {' '.join(missing)}"))
    return "\n".join(f"{label:9} {text}" for label, text in rows)


def _describe(device: Any) -> str:
    return (
        f"{discovery.name_of(device)} ({'GPU' if discovery.is_gpu(device) else 'CPU'}, "
        f"{device.platform.name}): {device.max_compute_units} compute units, work-groups of up to "
        f"{device.max_work_group_size:,}, {device.local_mem_size >> 10:,} KiB of local memory, "
        f"buffers of up to {device.max_mem_alloc_size >> 20:,} MiB, "
        f"{'with' if device.double_fp_config else 'no'} float64"
    )
