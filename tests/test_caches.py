"""Whatever happens to the caches on disk costs only time."""

import os
import platform
import shutil
import threading
import time

import pytest
from support import ROOT, python

import labkit as lk
from labkit import precompile
from labkit.core import background, cache
from labkit.cpu import calling
from labkit.ladder import RUNGS
from labkit.planning import planner

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="uses XDG_CACHE_HOME")
CPU = """
import numpy as np, labkit as lk
from numba.core import event
with event.install_recorder("numba:run_pass") as compiling:
    assert (lk.matmul(np.ones((3, 3)), np.ones((3, 3)), kernel="cpu.axpy") == 3).all()
print("compiled" if compiling.buffer else "loaded")
"""
OPENCL = """
import numpy as np, labkit as lk
print(lk.matmul(np.float32([2]), np.float32([3]), kernel="cl.naive"))
"""


def run(code, folder):
    return python(code, XDG_CACHE_HOME=str(folder)).strip()


def cut_short(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)


@pytest.mark.slow
def test_an_entry_is_loaded_or_if_damaged_rebuilt(tmp_path):
    assert [run(CPU, tmp_path) for _ in range(2)] == ["compiled", "loaded"]
    cut_short(tmp_path)
    assert [run(CPU, tmp_path) for _ in range(2)] == ["compiled", "loaded"]


@pytest.mark.slow
def test_a_damaged_opencl_binary_is_rebuilt(tmp_path, device):
    assert run(OPENCL, tmp_path) == "6.0"
    cut_short(tmp_path)
    assert run(OPENCL, tmp_path) == "6.0"


def test_a_start_leaves_what_another_process_is_compiling(tmp_path):
    linking = tmp_path / "labkit/pocl/AB/CDEF/matmul/8-8-1/parallel_vi9ClV.so"
    linking.parent.mkdir(parents=True)
    linking.touch()
    run("from labkit.opencl import driver; driver.listing()", tmp_path)
    assert linking.exists()


@pytest.mark.slow
def test_a_launch_that_the_driver_cannot_compile_gives_no_wrong_result(tmp_path, device):
    # PoCL compiles once more at the first launch. By then, no large file can be written.
    code = """
import resource, numpy as np, labkit as lk
from labkit.planning.planner import layout_of, plan_for
a = np.ones((4, 4), "f4")
plan_for("cl.tiled", (layout_of(a), layout_of(a))).compile()
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
try:
    print("right" if (lk.matmul(a, a, kernel="cl.tiled") == 4).all() else "wrong")
except lk.Unsupported:
    print("refused")
"""
    said = python(code, XDG_CACHE_HOME=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert said.split()[0] in ("right", "refused")


@pytest.mark.slow
def test_a_cache_that_cannot_be_written(tmp_path, device):
    (tmp_path / "file").touch()  # which stops root too
    assert run(CPU + OPENCL, tmp_path / "file").split() == ["compiled", "6.0"]


def test_a_full_disk_leaves_no_part_of_an_entry(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert (
        python(limit + CPU, XDG_CACHE_HOME=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
        == "compiled\n"
    )
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_only_a_change_to_its_own_code_recompiles_a_kernel(tmp_path):
    kernels = shutil.copytree(ROOT / "labkit", tmp_path / "labkit") / "cpu" / "kernels"
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + CPU

    def after_adding(file, line):
        with open(kernels / file, "a") as source:
            print(line, file=source)
        return run(code, tmp_path / "cache")

    assert after_adding("axpy.py", "") == "compiled"
    (kernels / "simd.py").write_text("OTHER = 1")
    assert after_adding("axpy.py", "# a comment") == "loaded"
    assert after_adding("__init__.py", "IMPORTED = 1") == "compiled"


def test_old_entries_go_first(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = cache.folder() / "kernels"
    for name, days in {"unused": 40, "old": 9, "read": 20, "new": 1}.items():
        cache.write(name, bytes(1000))
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    cache.prune(folder.iterdir())
    assert sorted(os.listdir(folder)) == ["new", "old", "read"]
    assert cache.read("read") == bytes(1000)
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    cache.write("newest", b"")
    cache.prune(folder.iterdir())
    assert sorted(os.listdir(folder)) == ["new", "newest", "read"]


def test_background_work_ends_before_a_measurement_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    begun, ended, first = [], [], threading.Event()

    def step():
        begun.append(1)
        first.set()
        time.sleep(0.05)
        ended.append(1)

    worker = threading.Thread(target=background.run, args=([step] * 1000,))
    worker.start()
    first.wait()
    background.run([lambda: pytest.fail("two processes would compile the same kernels")])
    seen = []
    lk.time_calls({"look": lambda: seen.append((len(begun), len(ended)))}, 1, threads=1)
    worker.join()
    assert seen == [(len(begun), len(begun))] and len(begun) < 1000


def test_the_precompiled_kernels_are_those_that_the_first_chart_loads(monkeypatch, fresh_plans):
    loaded, callable_for = set(), calling.callable_for
    monkeypatch.setattr(
        calling, "callable_for", lambda x, work: loaded.add(x) or callable_for(x, work)
    )
    monkeypatch.setattr(precompile, "LADDER", [RUNGS["cpu.packed"], RUNGS["python.naive"]])
    for step in precompile.steps():
        step()
    ahead = loaded.copy()
    planner._kept_plan.cache_clear()
    lk.benchmark("cpu.packed", [256, 512], budget=0.2)
    assert ahead and loaded == ahead
