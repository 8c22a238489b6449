"""Time every case on an NVIDIA GPU, and probe its limits. It needs CuPy and NVIDIA's OpenCL:

./run exec python tools/gpu_study/measure.py tools/gpu_study/h100.json
"""

import json
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median

import cupy
import numpy as np
from cases import cases
from families import FOLDER, Case

import labkit as lk
from labkit.core.spec import find_spec
from labkit.estimating.launches import record
from labkit.learner.adoption import find_kernel
from labkit.learner.own import OwnKernel
from labkit.machines.choice import gpu_for
from labkit.machines.nvidia import NvidiaGpu
from labkit.opencl.device import Device

#: Filling it keeps the GPU busy while Python queues the timed work, so no gap is timed.
_BALLAST = cupy.empty(1 << 30, np.uint8)


def typical(time: Callable[[], float]) -> float:
    """The median of as many runs as fit in a fifth of a second, after one that warms up."""
    first = time()
    return median(time() for _ in range(max(3, min(15, int(0.2 / first)))))


def queued(work: Callable[[], object]) -> float:
    """The first run brings the data back into L2, and the second is timed."""
    _BALLAST.data.memset_async(0, _BALLAST.nbytes)
    work()
    return NvidiaGpu().time(work)


@cache
def numbers(size: int, dtype: np.dtype) -> np.ndarray:
    return np.random.default_rng(size).random(size, np.float32).astype(dtype) - 0.4


def seconds(case: Case, size: int) -> float:
    kernel = find_kernel(case.kernel)
    gpu = gpu_for(kernel, None)
    recording = record(kernel, (size,) * 3, case.spec, case.settings).recording
    *inputs, result = recording.operands
    values = [numbers(x.size, x.dtype).reshape(x.shape) for x in inputs]
    buffers = [gpu.upload("", x) for x in values] + [gpu.allocate(result)]
    work = partial(recording.replay(gpu), *buffers)
    found = typical(partial(queued if kernel.language == "cuda" else gpu.time, work))
    if size == case.sizes[0] and isinstance(kernel, OwnKernel):
        reference = find_spec(case.spec).reference if case.spec else np.matmul
        got = gpu.download(buffers[-1], np.empty(result.shape, result.dtype))
        assert np.allclose(got, reference(*values), 1e-2, 1e-3), case.name
    return found


def limits() -> dict[str, float]:
    module = cupy.RawModule(code=(FOLDER / "probes.cu").read_text("utf-8"))
    result = cupy.zeros(2, np.int64)

    def time(name: str, blocks: int, threads: int, *args: object) -> float:
        launch = partial(module.get_function(name), (blocks,), (threads,), args)
        return typical(partial(queued, launch))

    def latency(nbytes: int, steps: int) -> float:
        lines = np.random.default_rng(0).permutation(nbytes // 128).astype(np.uint32) * 32
        chain = np.zeros(nbytes // 4, np.uint32)
        chain[lines] = np.roll(lines, -1)
        on_gpu = cupy.asarray(chain)
        for start in (lines[0], lines[len(lines) // 2]):
            module.get_function("chase")((1,), (1,), (on_gpu, start, np.int32(steps), result))
        return int(result[0]) / steps

    def bandwidth(nbytes: int, rounds: int) -> float:
        args = cupy.zeros(nbytes, np.uint8), np.int32(nbytes // 16), np.int32(rounds), result
        return nbytes * rounds / time("stream", 1056, 256, *args)

    nothing = lk.Program("kernel void nothing(int unused) {}")
    empty = partial(Device().call, nothing, "nothing", 32, 32, 0)
    near = cupy.zeros(1 << 22, np.float32), np.int32(1 << 22)
    return {
        "L2 latency, cycles": latency(1 << 20, 8192),
        "DRAM latency, cycles": latency(1 << 28, 20_000),
        "L2, bytes/s": bandwidth(1 << 24, 200),
        "DRAM, bytes/s": bandwidth(1 << 31, 1),
        "sectors written, 1/s": (1 << 24) / time("scatter", 1 << 16, 256, *near),
        "atomics on one address, 1/s": (1 << 20) / time("contend", 4096, 256, result),
        "groups started, 1/s": (1 << 20) / time("nothing", 1 << 20, 32),
        "an empty launch, s": time("nothing", 1, 32),
        "an empty launch in OpenCL, s": typical(partial(Device().time, empty)),
    }


if __name__ == "__main__":
    found: dict = {"gpu": NvidiaGpu().name, "limits": limits(), "seconds": {}}
    for case in cases():
        try:
            times = {size: float(f"{seconds(case, size):.4g}") for size in case.sizes}
        except (ValueError, AssertionError) as error:
            print(f"{case.name} was not timed: {error!r}")
            continue
        found["seconds"][case.name] = times
        Path(sys.argv[1]).write_text(json.dumps(found, indent=1) + "\n", "utf-8")
