"""The stop button sends SIGINT. That a product ended early shows in what it left unwritten."""

import signal
import threading
import time

import numpy as np
import pytest
from support import assert_product, operands, python, usable

import labkit as lk
from labkit.builtin import BuiltIn
from labkit.opencl.device import Device

CPU = [x.name for x in lk.kernels() if x.backend == "cpu" and x.compiled and x.any_shape]
OPENCL = [x.name for x in lk.kernels() if x.backend == "opencl"]


@pytest.mark.parametrize("rung", CPU)
def test_a_cpu_product_ends_and_the_next_is_right(rung, rng):
    x, y = operands(rung, rng, 200, 200, 200)
    a, out = np.ones((4096, 4096), x.dtype), np.zeros((4096, 4096), f"{x.dtype.kind}4")

    def stop_once_it_runs():
        while not out[0, 0]:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=stop_once_it_runs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        lk.matmul(a, a, kernel=rung, out=out, threads=2)
    left = out.copy()
    assert_product(lk.matmul(x, y, kernel=rung, threads=2), x, y)
    assert (out != 4096).any() and (out == left).all()  # and nothing is still running


def test_a_stop_leaves_the_products_of_other_threads_alone():
    a, out = np.ones((4096, 4096), "f4"), np.zeros((4096, 4096), "f4")
    x, results = np.ones((256, 256), "f4"), []

    def stop_once_it_runs():
        while not out[0, 0]:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)
        results.extend(lk.matmul(x, x, kernel="cpu.threaded", threads=2) for _ in range(20))

    (other := threading.Thread(target=stop_once_it_runs, daemon=True)).start()
    with pytest.raises(KeyboardInterrupt):
        lk.matmul(a, a, kernel="cpu.threaded", out=out, threads=2)
    other.join()
    assert len(results) == 20 and (np.array(results) == 256).all()


@pytest.fixture
def every_launch_is_long(monkeypatch, fresh_plans):
    monkeypatch.setattr(BuiltIn, "work", lambda *_: 1e18)


@pytest.mark.parametrize("rung", OPENCL)
def test_slices_of_a_launch_make_the_whole(rung, every_launch_is_long, rng):
    usable(rung)
    a, b = operands(rung, rng, 2100, 1700, 21)
    assert_product(lk.matmul(a, b, kernel=rung), a, b)


def test_an_opencl_product_ends_between_slices(every_launch_is_long, to_device, monkeypatch):
    def launch_and_stop(*args):
        enqueue(*args)
        monkeypatch.setattr(Device, "_enqueue", enqueue)
        signal.raise_signal(signal.SIGINT)

    enqueue = Device._enqueue
    monkeypatch.setattr(Device, "_enqueue", launch_and_stop)
    a, out = to_device(np.ones((500, 500), "f4")), to_device(np.zeros((500, 500), "f4"))
    with pytest.raises(KeyboardInterrupt):
        lk.matmul(a, a, kernel="cl.tiled", out=out)
    assert 0 < np.count_nonzero(out.get()) < out.size
    assert (lk.matmul(a, a, kernel="cl.tiled", out=out).get() == 500).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rung", "when"),
    [
        ("cpu.axpy", "event == 'import' and args[0] == 'labkit.planning.plan'"),
        ("cpu.axpy", "event == 'import' and args[0] == 'numba.core.typing'"),
        ("cpu.axpy", "event == 'import' and threading.current_thread().name.startswith('labkit')"),
        ("cl.naive", "event == 'import' and args[0] == 'pyopencl._cl'"),
    ],
    ids=["importing labkit", "importing numba", "compiling", "importing pyopencl"],
)
def test_a_stop_at_the_first_use_leaves_labkit_working(rung, when, tmp_path):
    usable(rung)
    code = f"""
import signal, sys, threading, numpy as np
stops = []
def stop(event, args):
    if not stops and {when}:
        stops.append(event)
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(stop)
for attempt in range(2):
    try:
        import labkit as lk
        print(lk.matmul(np.float32([2]), np.float32([3]), kernel="{rung}"))
    except KeyboardInterrupt:
        print("stopped")
"""
    assert python(code, XDG_CACHE_HOME=str(tmp_path)).split() == ["stopped", "6.0"]
