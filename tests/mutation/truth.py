"""Whether a kernel is really wrong, found without the checker or the tracer.

It is run as it stands on large ragged sizes, between guard cells. OpenCL that passes is then run
on Oclgrind, which finds races and overruns. So is CUDA, which a few macros make OpenCL here.
"""

import ctypes
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIZES = [(23, 29, 31), (1109, 7, 5), (5, 1109, 7), (7, 5, 1109), (45, 147, 41), (139, 43, 47)]
SIZES += [(61, 1, 53), (1, 61, 53)]
COMPILED_SIZES = [(523, 541, 7), (7, 541, 523), (269, 271, 277)]
SIMULATED_SIZES = [(9, 11, 37), (35, 5, 3), (3, 35, 5)]
GUARD, RIGHT, WRONG, BROKEN = 4096, 0, 10, 11
CUDA_WORDS = """
#define __global__ kernel
#define __shared__ local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define threadIdx (uint2)(get_local_id(0), get_local_id(1))
#define blockIdx (uint2)(get_group_id(0), get_group_id(1))
#define blockDim (uint2)(get_local_size(0), get_local_size(1))
"""
REFERENCES = {
    "plus_times": lambda a, b: a @ b,
    "min_plus": lambda a, b: np.stack([(row[:, None] + b).min(0) for row in a]),
    "max_min": lambda a, b: np.stack([np.minimum(row[:, None], b).max(0) for row in a]),
    "elementwise": np.multiply,
    "transpose": np.transpose,
}


def truth(kernel):
    """ "right", "wrong", or "broken" if it does not compile or uses a name that it lacks."""
    status = _in_a_process(kernel)
    if status == RIGHT and kernel.language in ("OpenCL", "CUDA"):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log"
            simulator = [
                shutil.which("oclgrind"),
                "--local-mem-size",
                "65536",
                "--data-races",
                "--max-errors",
                "1",
                "--log",
                log,
            ]
            status = _in_a_process(kernel, *simulator)
            status = WRONG if log.exists() and log.read_text() else status
    return {RIGHT: "right", BROKEN: "broken"}.get(status, "wrong")


def _in_a_process(kernel, *simulator):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYOPENCL_NO_CACHE": "1"}
    env["NUMBA_BOUNDSCHECK"] = "1"
    command = [*simulator, sys.executable, __file__, *["simulated"] * bool(simulator)]
    done = subprocess.run(command, input=pickle.dumps(kernel), env=env, capture_output=True)
    return done.returncode


def _guarded(array):
    memory = np.full(array.size + 2 * GUARD, np.nan if array.dtype.kind == "f" else 77, array.dtype)
    view = memory[GUARD:-GUARD].reshape(array.shape)
    view[...] = array
    return memory, view


def _opencl(kernel):
    import pyopencl as cl

    options, context = kernel.options(), cl.create_some_context(False)
    local, grid = options.pop("local"), options.pop("grid", lambda m, n: (n, m))
    macros = "".join(f"#define {name} {value}\n" for name, value in options.items())
    text = kernel.text
    if kernel.language == "CUDA":
        text = CUDA_WORDS + re.sub(r"float \*", "global float *", text)
    try:
        (function,) = cl.Program(context, macros + text).build(["-w"]).all_kernels()
    except cl.Error:
        sys.exit(BROKEN)
    queue = cl.CommandQueue(context)

    def run(*arrays):
        m, k = arrays[0].shape
        sizes = (m, arrays[1].shape[1], k) if len(arrays) == 3 else (m, k)
        items = [
            -(-size // part) * part for size, part in zip(grid(*sizes[:2]), local, strict=True)
        ]
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffers = [cl.Buffer(context, flags, hostbuf=x) for x in arrays]
        function(queue, items, local, *map(np.int32, sizes), *buffers)
        for array, buffer in zip(arrays, buffers, strict=True):
            cl.enqueue_copy(queue, array, buffer)

    return run


def _c(kernel, folder):
    macros = [f"-D{name}={value}" for name, value in kernel.options().items()]
    (source := Path(folder, "kernel.c")).write_text(kernel.text)
    library = source.with_suffix(".so")
    compiler = [sys.executable, "-m", "ziglang", "cc", "-O1", "-shared", "-nostdlib", *macros]
    if subprocess.run([*compiler, source, "-o", library]).returncode:
        sys.exit(BROKEN)
    function = ctypes.CDLL(str(library)).matmul
    return lambda a, b, c: function(*c.shape, len(b), *(x.ctypes for x in (a, b, c)))


def main(kernel, is_simulated, folder):
    import resource

    resource.setrlimit(resource.RLIMIT_CPU, (200 if is_simulated else 40,) * 2)
    signal.alarm(600)  # an overrun can leave a driver waiting for ever
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    spec, rng = kernel.specification(), np.random.default_rng(7)
    if isinstance(spec, str):
        reference, dtype = REFERENCES[spec], np.dtype("float32")
        others = {
            "transpose": lambda m, n, k: [(m, n)],
            "elementwise": lambda m, n, k: [(m, n)] * 2,
        }
        shapes = others.get(spec, lambda m, n, k: [(m, k), (k, n)])
    else:
        reference, shapes, dtype = spec.reference, spec.shapes, np.dtype(spec.dtype)
    if kernel.language in ("OpenCL", "CUDA"):
        run = _opencl(kernel)
    else:
        run = _c(kernel, folder) if kernel.language == "C" else kernel.load(folder)
    sizes = SIZES + COMPILED_SIZES * (kernel.language != "Python")
    if is_simulated:  # past two tiles along K, where a missing barrier shows
        sizes = [*SIMULATED_SIZES, (3, 2, 2 * kernel.options().get("DEPTH", 1) + 1)]
    scale = 200 if spec in ("min_plus", "max_min") else 1  # past any finite "infinity"
    for size in sizes:
        if dtype.kind == "f":
            inputs = [(scale * rng.standard_normal(x)).astype(dtype) for x in shapes(*size)]
            expected = reference(*(x.astype(float) for x in inputs))
        else:
            ends = np.iinfo(dtype)
            inputs = [rng.integers(ends.min, ends.max, x, dtype, True) for x in shapes(*size)]
            expected = reference(*inputs)
        arrays = [_guarded(x) for x in (*inputs, np.zeros(expected.shape, dtype))]
        arrays[-1][0][:] = arrays[-1][0][0]
        before = [memory.copy() for memory, _ in arrays]
        try:
            run(*(view for _, view in arrays))
        except Exception as error:
            is_broken = isinstance(error, NameError) or type(error).__module__.startswith("numba")
            return BROKEN if is_broken else WRONG
        got = before[-1][GUARD:-GUARD] = arrays[-1][1].ravel()
        if not np.allclose(
            got, expected.ravel(), 0, 2e-5 * np.abs(expected).max() * (dtype.kind == "f")
        ):
            return WRONG
        if not all(np.array_equal(x[0], old, True) for x, old in zip(arrays, before, strict=True)):
            return WRONG
    return RIGHT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(pickle.load(sys.stdin.buffer), len(sys.argv) > 1, temporary))
