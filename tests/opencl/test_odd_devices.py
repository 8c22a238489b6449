"""Devices that are small, have a wrong clock, or fail. Each test has a process of its own."""

import os
import sys

import pytest
from support import APPLE, python

import labkit as lk

HEAD = """
import sys, numpy as np, labkit as lk
from labkit.cli import main
sys.stderr = sys.stdout
x = np.arange(4900, dtype="f4").reshape(70, 70) % 5
def naive(extra="", before=""):
    return lk.from_opencl(before + '''
        kernel void f(int M, int N, int K, global float *A, global float *B, global float *C) {
            int j = get_global_id(0), i = get_global_id(1);
            if (i >= M || j >= N) return;
            float t = 0;
            for (int k = 0; k < K; k++) t += A[i * K + k] * B[k * N + j];
            %s
            C[i * N + j] = t;
        }''' % extra, local=(4, 4))
"""
WITH_A_CPU = {"POCL_DEVICES": "pthread basic"}


@pytest.fixture
def on_apple(device, tmp_path):
    if [x.platform.name for x in lk.devices()] != ["Portable Computing Language"]:
        pytest.skip("the mock is made from PoCL, as the only driver")
    path = os.pathsep.join([APPLE, *sys.path])
    pocl = str(tmp_path.parent / "pocl")  # so that these tests share what they compile
    fixed = {"PYTHONPATH": path, "XDG_CACHE_HOME": str(tmp_path), "POCL_CACHE_DIR": pocl}
    return lambda code, **env: " ".join(python(HEAD + code, **fixed, **env).split())


@pytest.mark.parametrize("rate", ["0.024", "0"])
@pytest.mark.slow
def test_a_wrong_clock_is_not_used(on_apple, rate):
    code = """
from labkit.opencl.device import Device
import time
print(Device().time(lambda: time.sleep(0.05)) >= 0.05)
results = lk.benchmark("cl.tiled", 64, budget=0.3)
print(results.find("cl.tiled").seconds > 0, results)
"""
    said = on_apple(code, MOCK_CLOCK=rate)
    assert said.startswith("True True") and "clock" in said


@pytest.mark.slow
def test_doctor_says_what_each_device_can_do(on_apple):
    said = on_apple("main(['doctor'])", **WITH_A_CPU)
    assert "Apple M1 (GPU" in said and "0.02" in said and "device 1" in said


@pytest.mark.slow
def test_a_device_that_fails_is_passed_over(on_apple):
    code = """
print(len(lk.devices()), (lk.matmul(x, x, kernel="cl.naive") == x @ x).all())
try: lk.matmul(x, x, device="apple")
except lk.Unsupported as error: print("Refused:", error)
"""
    said = on_apple(code, MOCK_REFUSES="kernel", **WITH_A_CPU)
    warning, _, refusal = said.partition("1 True Refused:")
    assert "Apple M1" in warning and "compiler refuses it" in warning and "Apple M1" in refusal
    # Once the driver is mended, the doctor's word holds.
    assert "Not used" not in on_apple("main(['doctor'])", **WITH_A_CPU)
    assert on_apple("print(len(lk.devices()))", **WITH_A_CPU) == "2"


@pytest.mark.slow
def test_traces_and_checks_keep_off_the_gpu(on_apple):
    code = """
lk.devices()
import os; os.environ["MOCK_REFUSES"] = "float t"
print(lk.trace(naive(), 2, 2, 2).reads(), lk.check(naive()).ok, lk.check(naive(), device=0).problem)
"""
    assert on_apple(code, **WITH_A_CPU) == "16 True compile"


@pytest.mark.slow
def test_a_kernel_that_only_the_gpu_builds_is_checked_there(on_apple):
    only_without_doubles = "#ifdef cl_khr_fp64\n#error not here\n#endif\n"
    code = f"print(lk.check(naive(before={only_without_doubles!r}), sizes=[(3, 4, 5)]).ok)"
    assert on_apple(code, **WITH_A_CPU) == "True"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_small_gpu_alone(on_apple):
    code = """
print(lk.check(naive("for (int n = 0; n < 100000; n++) t += 0;"), sizes=[(1, 2, 1)]).ok)
print(lk.check(naive("while (t == t) {}")).problem)
print([p.reason for p in lk.roofline("opencl", 64, budget=1).points if p.kernel == "cl.pipelined"])
"""
    said = on_apple(code)
    assert "True timeout" in said and "tile_m = 64" in said


def test_a_driver_that_crashes_does_not_end_the_doctor(tmp_path):
    (tmp_path / "pyopencl.py").write_text("import os; os.abort()")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert "crashed" in python(HEAD + "main(['doctor'])", PYTHONPATH=path)


def test_a_pyopencl_that_does_not_load_is_named(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise AttributeError('np.float_ was removed')")
    said = python(HEAD + "main(['doctor'])", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert "np.float_ was removed" in " ".join(said.split()) and "PoCL" not in said
