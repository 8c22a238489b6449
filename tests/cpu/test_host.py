import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support import assert_product, python, usable

import labkit as lk
from labkit.core import hardware


@pytest.mark.parametrize("rung", ["cpu.threaded", "cpu.packed"])
def test_threads_are_obeyed_and_do_not_change_the_bits(rung):
    code = f"""
import threading, numpy as np, labkit as lk
a, b = np.random.default_rng(0).standard_normal((2, 301, 301), "f4")
alone = lk.matmul(a, b, kernel="{rung}", threads=1)
for threads in (1, 2, 6):
    assert (lk.matmul(a, b, kernel="{rung}", threads=threads) == alone).all()
    print(threading.active_count())
"""
    assert python(code).split() == ["1", "2", "6"]


@pytest.mark.parametrize(
    "sizes", [(40, 50, 30_001), (100, 100, 100), (130, 1, 9000), (1, 700, 900), (250, 900, 1300)]
)
def test_no_short_cut_makes_the_bits_depend_on_the_threads(sizes, rng):
    m, n, k = sizes
    a, b = rng.standard_normal((m, k), "f4"), rng.standard_normal((k, n), "f4")
    alone = lk.matmul(a, b, threads=1)
    assert all((lk.matmul(a, b, threads=threads) == alone).all() for threads in (2, 3, 16))


def test_shares_are_each_done_once_under_contention(rng):
    a, b = rng.integers(-9, 9, (2, 160, 160)).astype("f4")
    a = np.tile(a, 4)  # a second block of K adds to C, so a share done twice would show
    b, exact = np.tile(b, (4, 1)), 4 * a[:, :160] @ b
    for threads in rng.integers(1, 12, 300).tolist():
        assert (lk.matmul(a, b, threads=threads) == exact).all()


def test_default_threads_respect_a_shared_server(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert hardware.default_threads() == 1
    monkeypatch.delenv("NUMBA_NUM_THREADS")
    if hasattr(os, "sched_getaffinity"):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 4, 9})
        assert hardware.default_threads() == 3


@pytest.mark.parametrize("rung", ["cpu.threaded", "cpu.packed", "cl.tiled", "cl.reshaped"])
def test_calls_from_many_threads(rung):
    usable(rung)

    rng = np.random.default_rng(0)
    pairs = [(rng.random((150 + i, 170), "f4"), rng.random((170, 190), "f4")) for i in range(36)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda pair: lk.matmul(*pair, kernel=rung, threads=2), pairs))
    for result, pair in zip(results, pairs, strict=True):
        assert_product(result, *pair)


def test_the_workqueue_layer_and_a_forked_child():
    code = """
import os, numpy as np, labkit as lk
from concurrent.futures import ThreadPoolExecutor
a = np.ones((200, 200), "f4")
def right(_=None): return (lk.matmul(a, a, threads=2) == 200).all()
print(all(ThreadPoolExecutor(4).map(right, range(20))))
if hasattr(os, "fork"):
    if os.fork() == 0: os._exit(0 if right() else 1)
    assert os.wait()[1] == 0
"""
    assert python(code, NUMBA_THREADING_LAYER="workqueue").strip() == "True"


@pytest.mark.parametrize("rung", ["cpu.packed", "cl.reshaped"])
def test_a_thousand_calls_leak_nothing(rung):
    usable(rung)
    a = np.ones((192, 192), "f4")  # one leaked operand per call would be 147 MB
    lk.matmul(a, a, kernel=rung)
    process = psutil.Process()
    before, threads = process.memory_info().rss, process.num_threads()
    gc.disable()  # buffers must go when the call returns, not when the collector gets to them
    try:
        for _ in range(1000):
            lk.matmul(a, a, kernel=rung)
        arrays = [x for x in gc.get_objects() if type(x).__module__ == "pyopencl.array"]
    finally:
        gc.enable()
    assert process.memory_info().rss - before < 30e6
    assert process.num_threads() <= threads + hardware.default_threads()
    assert len(arrays) < 100


def test_the_avx2_path():
    if hardware.vector_unit().name not in ("AVX2", "AVX-512"):
        pytest.skip("needs a CPU with AVX2")
    code = """
import numpy as np, labkit as lk
from labkit.core import hardware
from support import assert_product
rng = np.random.default_rng(0)
a, b = rng.random((67, 401), "f4"), rng.random((401, 131), "f4")
assert_product(lk.matmul(a, b, kernel="cpu.packed"), a, b)
assert_product(lk.matmul(a, b[:, :1], kernel="cpu.packed"), a, b[:, :1])
text = lk.assembly("cpu.simd")
print(hardware.vector_unit().name, "vfmadd231ps" in text, "ymm" in text, "zmm" in text)
"""
    said = python(code, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")
    assert said.split() == ["AVX2", "True", "True", "False"]
