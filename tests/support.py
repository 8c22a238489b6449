"""What several test files share. The references here use nothing from labkit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labkit as lk
from labkit.core.machine import Array
from labkit.core.recording import Recording
from labkit.opencl import splitting, tensor, warpgroups
from labkit.opencl.device import Device
from labkit.planning.planner import layout_of, plan_for

ROOT = Path(__file__).parent.parent
RUNGS = [rung.name for rung in lk.kernels()]
SEMIRING_RUNGS = [rung.name for rung in lk.kernels() if rung.semirings is None]
#: cpu.int8, cl.mma and cl.wgmma have tests of their own.
FLOAT_RUNGS = [rung.name for rung in lk.kernels() if "float32" in rung.dtypes]
SPLITTING = ("cl.tensor", "cl.warpgroup")
GUARD = 77
APPLE = str(ROOT / "tests" / "mocks" / "apple")


def need(found, what):
    """Skip where `what` is missing. In CI, fail."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def usable(rung, dtype="float32"):
    if rung.startswith("cl."):
        need(lk.devices(), "an OpenCL device")
    if rung in SPLITTING and np.dtype(dtype) != np.float32:
        pytest.skip(f"{rung} takes only float32")
    if rung == "cl.tensor" and not tensor.available(Device()):
        pytest.skip("cl.tensor needs an NVIDIA GPU")
    if rung in ("cl.wgmma", "cl.warpgroup") and not warpgroups.available(Device()):
        pytest.skip(f"{rung} needs a Hopper GPU")


def python(code, *before, **env):
    """Run `code` in a fresh interpreter, and return what it printed."""
    path = os.pathsep.join(sys.path)
    done = subprocess.run(
        [*before, sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "utf-8"} | env,
        capture_output=True,
        encoding="utf-8",
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def oclgrind(code, folder, *options):
    """Run `code` with the simulator as its only device. Returns its output and the reports."""
    program, log = need(shutil.which("oclgrind"), "Oclgrind"), folder / "oclgrind.log"
    options += ("--data-races", "--max-errors", "99999", "--log", str(log))
    said = python(code, program, *options, PYOPENCL_NO_CACHE="1")
    return said, log.read_text()


def operands(rung, rng, m, n, k):
    """Of the rung's own type. In a narrow one they are small whole numbers, with exact sums."""
    shapes = (m, k), (k, n)
    if rung == "auto" or rung in FLOAT_RUNGS:
        return [rng.standard_normal(shape, "f4") for shape in shapes]
    dtype = lk.kernels()[RUNGS.index(rung)].dtypes[0]
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def plan_of(a, b, kernel, **params):
    return plan_for(kernel, (layout_of(a), layout_of(b)), params=params)


def split(gpu, a, b):
    """Return the halves and the largest sizes of A, and then of B. This runs on any device."""
    given = [Array.dense("x", x.shape, x.dtype) for x in (a, b)]
    recording = gpu.record(splitting.split, *given)
    results = recording.temporaries
    buffers = [gpu.upload("x", a), gpu.upload("x", b), *map(gpu.allocate, results)]
    Recording((*given, *results), [], recording.calls).replay(gpu)(*buffers)
    return [
        gpu.download(x, like.allocator()()) for x, like in zip(buffers[2:], results, strict=True)
    ]


def guarded_product(a, b, dtype, order="C", **options):
    """lk.matmul into a poisoned, contiguous `out` with guard cells on both sides."""
    shape = (a.shape[0], b.shape[1])
    memory = np.full(shape[0] * shape[1] + 128, GUARD, dtype)
    out = memory[64:-64].reshape(shape, order=order)
    out[...] = np.nan if out.dtype.kind == "f" else GUARD
    before = a.copy(), b.copy()
    assert lk.matmul(a, b, out=out, **options) is out
    assert (memory[:64] == out.dtype.type(GUARD)).all()
    assert (memory[-64:] == out.dtype.type(GUARD)).all()
    np.testing.assert_array_equal(a, before[0])
    np.testing.assert_array_equal(b, before[1])
    return out


def loops(a, b, c):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def assert_product(got, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    bound = 16 * np.finfo("f8" if got.dtype == np.float64 else "f4").eps * (np.abs(a) @ np.abs(b))
    assert got.shape == (a @ b).shape
    assert (np.abs(got - a @ b) <= bound).all()


def semiring_reference(name, a, b):
    """By broadcasting, in Python's own numbers, so that nothing overflows."""
    if name == "or_and":
        return ((a != 0)[:, :, None] & (b != 0)[None]).any(axis=1).astype(a.dtype)
    integer = a.dtype.kind == "i"
    low, high = (np.iinfo(a.dtype).min, np.iinfo(a.dtype).max) if integer else (-np.inf, np.inf)
    x, y = a.astype(object)[:, :, None], b.astype(object)[None]
    outer, inner = name.split("_")
    identity = {"plus": 0, "min": high, "max": low}[outer]
    with np.errstate(invalid="ignore"):
        terms = {"plus": np.add, "times": np.multiply, "min": np.minimum, "max": np.maximum}[inner](
            x, y
        )
        if inner == "plus":
            terms = np.where((x == identity) | (y == identity), identity, np.clip(terms, low, high))
    reduce = {"plus": np.add, "min": np.minimum, "max": np.maximum}[outer]
    return reduce.reduce(terms, axis=1, initial=identity).astype(a.dtype)
