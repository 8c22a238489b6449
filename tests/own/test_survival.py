"""No mistake in a kernel ends the process that calls it, or passes for a product."""

import importlib
import os
import subprocess
import sys

import numba
import numpy as np
import psutil
import pytest
from styles import load

import labkit as lk
from labkit import views
from labkit.cpu.vector import load as load_vector
from labkit.cpu.vector import store

slow = pytest.mark.slow
A, B = np.ones((3, 5), "f4"), np.ones((5, 6), "f4")


@numba.njit
def add_row(x, y, scale):
    for j in range(len(y) + 1):
        y[j] += scale * x[j]


@numba.njit(parallel=True)
def overruns_in_a_helper(a, b, c):
    c[:] = 0
    for i in numba.prange(len(a)):
        for k in range(len(b)):
            add_row(b[k], c[i], a[i, k])


@numba.njit
def overruns_with_a_vector(a, b, c):
    for i in range(len(a)):
        for j in range(0, b.shape[1], 4):
            store(c, i, j, a[i, 0] * load_vector(b, 0, j, 4))


def aborts(a, b, c):
    os.abort()


def forgets_a_row(a, b, c):
    c[1:] = a[1:] @ b


#: It is safe on zeros, and on the ones here it writes far away.
BY_DATA = """void matmul(int M, int N, int K, const float *A, const float *B, float *C) {
    C[(long)A[0] << 36] = 1;
}"""
BAD = {
    "helper": lambda: overruns_in_a_helper,
    "vector": lambda: overruns_with_a_vector,
    "wrapper": lambda: lambda a, b, c: add_row(b[0], c[0], 1.0),
    "abort": lambda: aborts,
    "unwritten": lambda: forgets_a_row,
    "by data": lambda: lk.from_c(BY_DATA),
    "grid in blocks, with beta": lambda: load("naive.cu", local=(2, 2), grid=lambda m, n: (2, 3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BAD)
def test_matmul_raises_an_error_and_leaves_out_as_it_was(name):
    out = np.full((3, 6), 7, "f4")
    with pytest.raises(lk.Unsupported, match="3 × 5.* 5 × 6"):
        lk.matmul(A, B, kernel=BAD[name](), out=out)
    assert (out == 7).all()
    assert (lk.gemm(A, B, out, beta=1, kernel=load("naive.cu")) == 12).all()


def test_arrays_on_a_device(to_device):
    kernel = load("blas.cl", local=(1, 1), grid=lambda m, n: (1, 1))
    with pytest.raises(lk.Unsupported, match="does not set"):
        lk.matmul(to_device(A.astype("f8")), to_device(B.astype("f8")), kernel=kernel)


def test_a_product_may_hold_any_value():
    def mine(a, b):
        return a @ b

    assert lk.matmul([[113]], [[1]], kernel=mine) == 113
    assert lk.matmul(np.ones((1, 113), int), np.ones((113, 1), int), kernel=mine) == 113
    assert np.isnan(lk.matmul(A * np.nan, B, kernel=mine)).all()
    assert not lk.matmul(0 * A, B, kernel=load("naive.cu")).any()


@slow
def test_every_other_call_survives():
    kernel = lk.from_c("#define TILE 1\n" + BY_DATA.replace("(long)A[0]", "(long)(A[0] != 0)"))
    assert not lk.benchmark(kernel, 32, budget=0.2).find(kernel.name).seconds
    with pytest.raises(lk.Unsupported):
        lk.tune(kernel, 32, budget=1)
    assert lk.trace(kernel, 2, 2, 2).faults and views.stepper(kernel)
    with pytest.raises(RuntimeError, match="ended its process"):
        lk.trace(aborts, 2, 2, 2)


def test_plain_python_runs_here_and_the_rest_still_prints(capsys):
    calls = []

    def counted(a, b):
        calls.append(a.shape)
        return a @ b

    def prints(a, b):
        print("in", os.getpid())
        return a @ b

    for kernel in (counted, prints, prints):
        assert (lk.matmul(A, B, kernel=kernel) == 5).all()
    first, second = capsys.readouterr().out.splitlines()
    assert calls == [(3, 5)] and first == second != f"in {os.getpid()}"


def test_a_module_that_is_loaded_again_is_the_one_that_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    text = "import os\ndef mine(a, b):\n    return os.getpid() and {} * a @ b\n"
    for factor in (1, 20):
        (tmp_path / "edited_kernel.py").write_text(text.format(factor))
        module = importlib.reload(importlib.import_module("edited_kernel"))
        assert (lk.matmul(A, B, kernel=module.mine) == 5 * factor).all()


@slow
def test_the_kept_process_ends_with_its_caller():
    code = """import labkit as lk, numpy as np, os
lk.matmul(np.eye(2), np.eye(2), kernel=lambda a, b: print(os.getpid()) or a @ b)
os._exit(0)"""
    pid = int(subprocess.check_output([sys.executable, "-c", code]))
    alive = [psutil.Process(pid)] if psutil.pid_exists(pid) else []
    assert all(x.status() == "zombie" for x in psutil.wait_procs(alive, 10)[1])
