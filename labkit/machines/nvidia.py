"""An NVIDIA GPU as a machine for CUDA. NVRTC compiles the source, through CuPy."""

from __future__ import annotations

import importlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from importlib import util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from labkit.compiler import clang, front
from labkit.compiler.front import Prepared
from labkit.compiler.unit import MAIN
from labkit.core import interrupts, isolation
from labkit.core.errors import CompileError, DoesNotFit, Unsupported
from labkit.core.integers import pieces
from labkit.core.machine import Array, Local, Order
from labkit.core.recording import Clear
from labkit.opencl.gpu import Capacity, Gpu, Launch

if TYPE_CHECKING:
    from cupy import RawKernel, ndarray

#: Where one of labkit's headers covers two of CUDA's, NVRTC needs the second one too.
_MORE_HEADERS = {"cooperative_groups.h": "cooperative_groups/reduce.h"}


@cache
def gpu_count() -> int:
    """Return the number of NVIDIA GPUs, or 0 without CuPy or without NVIDIA's driver."""
    with suppress(ImportError, RuntimeError):
        return int(_cupy().cuda.runtime.getDeviceCount()) if util.find_spec("cupy") else 0
    return 0


class NvidiaGpu(Gpu["ndarray"]):
    is_gpu = True

    def __init__(self, number: int = 0) -> None:
        self.cupy, self.number, facts = _cupy(), number, _properties(number)
        self.name = facts["name"].decode()
        self.capacity = Capacity(
            facts["maxThreadsPerBlock"], facts["maxThreadsDim"], facts["sharedMemPerBlockOptin"],
            facts["totalGlobalMem"], units=facts["multiProcessorCount"],
        )  # fmt: skip

    def allocate(self, array: Array) -> ndarray:
        with self._in_use():
            return self.cupy.empty(array.size, array.dtype)

    def upload(self, name: str, array: np.ndarray, order: Order = "C") -> ndarray:
        with self._in_use():
            return self.cupy.asarray(array.ravel(order))

    def download(self, array: ndarray, out: np.ndarray) -> np.ndarray:
        with self._in_use():
            order: Order = "C" if out.flags.c_contiguous else "F"
            out[...] = array.get().reshape(out.shape, order=order)
        return out

    def bind(self, program: Launch | Clear, work: float = 0) -> Callable[..., object]:
        if isinstance(program, Clear):
            return self._clear
        if program.source.language != "cuda":
            raise Unsupported("one launch cannot call both CUDA and OpenCL on a GPU")
        with self._in_use():
            kernel = _compile(front.prepare(program.source.unit, program.function), self.number)
            self.check_local_memory(
                kernel.shared_size_bytes + program.local_bytes, program.source.words
            )
            if program.local_bytes > kernel.max_dynamic_shared_size_bytes:
                kernel.max_dynamic_shared_size_bytes = program.local_bytes
            if np.prod(program.groups[0]) > kernel.max_threads_per_block:
                raise DoesNotFit(
                    f"with {kernel.num_regs} registers for each thread, a block on {self.name} "
                    f"has at most {kernel.max_threads_per_block} threads"
                )
        return partial(self._launch, kernel, program)

    def time(self, work: Callable[[], object]) -> float:
        """Return the seconds that `work` takes, by the GPU's own clock."""
        with self._in_use():
            start, end = self.cupy.cuda.Event(), self.cupy.cuda.Event()
            start.record()
            work()
            end.record()
            end.synchronize()
            return float(self.cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def _clear(self, array: ndarray) -> None:
        with self._in_use():
            array.data.memset_async(0, array.nbytes)

    def _launch(self, kernel: RawKernel, launch: Launch, *args: object) -> None:
        block, values = launch.groups[0], tuple(x for x in args if not isinstance(x, Local))
        with self._in_use():
            blocks = tuple(map(pieces, launch.grid, block))
            kernel(blocks, block, values, shared_mem=launch.local_bytes)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        cuda = self.cupy.cuda
        try:
            with cuda.Device(self.number):
                yield
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, MemoryError) as error:
            raise Unsupported(f"{self.name} failed: {error}") from None


@lru_cache(maxsize=256)
def _compile(kernel: Prepared, gpu: int) -> RawKernel:
    cupy = _cupy()
    headers = [*kernel.cuda_headers, *filter(None, map(_MORE_HEADERS.get, kernel.cuda_headers))]
    lines = [
        *(f"#include <{name}>" for name in headers),
        "#define LK_FUNCTION inline __device__",
        *((clang.FOLDER / "headers" / name).read_text("utf-8") for name in ("std.h", "nvrtc.h")),
        re.sub(r"(?m)^# (?=\d)", "#line ", kernel.text),
    ]
    options = ("-std=c++17", *(["-DNDEBUG"] if "NDEBUG" in kernel.includes else []))
    options += _nvcc_headers() if "mma.h" in headers else ()
    module = cupy.RawModule(
        code="\n".join(lines), options=options, name_expressions=[kernel.expression]
    )
    try:
        with isolation.compiling():
            return module.get_function(kernel.expression)
    except cupy.cuda.compiler.CompileException as error:
        said = error.get_message()
    if not (first := re.search(r"(?m)^(.+)\((\d+)\): [a-z ]*error: (.*)", said)):
        raise CompileError(f"NVRTC did not compile {kernel.unit.name}:\n{said[:500]}")
    file, line, complaint = first.groups()
    is_own = kernel.unit.file(file)
    raise kernel.unit.error(int(line) if is_own else 1, complaint, file if is_own else MAIN)


def _nvcc_headers() -> tuple[str, ...]:
    """Return the option that finds crt/mma.h, which comes with nvcc and not with NVRTC."""
    package, nvcc = util.find_spec("nvidia"), shutil.which("nvcc")
    homes = package.submodule_search_locations if package else None
    folders = [x for home in homes or () for x in Path(home).glob("*/include")]
    folders += [Path(nvcc).resolve().parents[1] / "include"] if nvcc else []
    return tuple(f"-I{x}" for x in folders if (x / "crt" / "mma.h").exists())[:1]


@cache
def _properties(number: int) -> dict:
    return dict(_cupy().cuda.runtime.getDeviceProperties(number))


def _cupy() -> ModuleType:
    with interrupts.deferred():
        return importlib.import_module("cupy")
