"""Tests that are brief enough for an emulator: see tools/platforms.py."""

import re
import threading

import numba
import numpy as np
import pytest
from styles import load
from support import assert_product, guarded_product, loops, operands, python, semiring_reference

import labkit as lk
from labkit.cli import main
from labkit.core import hardware


@pytest.mark.parametrize("rung", [x.name for x in lk.kernels() if x.backend == "cpu"])
def test_each_rung_on_a_ragged_size(rung, rng):
    m, n, k = {"python.naive": (5, 6, 7), "cpu.unrolled": (7, 9, 5)}.get(rung, (67, 131, 45))
    a, b = operands(rung, rng, m, n, k)
    assert_product(guarded_product(a, b, "f4", kernel=rung), a, b)


@pytest.mark.parametrize(
    "dtype, semiring",
    [("f8", "plus_times"), ("f4", "min_plus"), ("i4", "plus_times"), ("i1", "plus_times")],
)
def test_the_top_rung_in_other_arithmetic(dtype, semiring, rng):
    a, b = (rng.integers(-128, 128, shape).astype(dtype) for shape in ((19, 70), (70, 37)))
    wide = "i4" if dtype == "i1" else dtype
    expected = semiring_reference(semiring, a.astype(wide), b.astype(wide))
    np.testing.assert_array_equal(lk.matmul(a, b, semiring=semiring), expected)


@pytest.mark.parametrize("types", [("i1", "u1"), ("u1", "i1"), ("u1", "u1")])
def test_the_cpus_own_dot_product_with_either_sign(types, rng):
    a, b = (rng.integers(0, 256, (41, 41), "u1").view(dtype) for dtype in types)
    np.testing.assert_array_equal(lk.matmul(a, b, kernel="cpu.int8"), a.astype("i8") @ b)


def test_8_bit_products_use_a_dot_product_instruction():
    wanted = {("int8", "int8"): "sdot", ("uint8", "int8"): "vpdpbusd"}
    plain = "smull|smlal" if hardware.vector_unit().name == "NEON" else "pmaddwd"
    assert re.search(wanted.get(hardware.byte_dot_types(), plain), lk.assembly("cpu.int8"))


def test_a_trace_after_a_driver_has_started():
    """PoCL has an LLVM of its own, which must not mix with Numba's."""
    code = "import labkit as lk; lk.devices(); print(lk.trace('cl.naive', 2, 3, 4).reads())"
    assert int(python(code)) == 2 * 2 * 3 * 4


def test_threads_from_several_callers(rng):
    a = rng.integers(0, 5, (200, 200)).astype("f4")
    right = []

    def multiply():
        right.extend((lk.matmul(a, a, threads=n) == a @ a).all() for n in (2, 3, 5))

    callers = [threading.Thread(target=multiply) for _ in range(3)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert right == [True] * 9


def test_the_caches_are_read():
    caches = hardware.caches()
    assert caches.known and 16 << 10 <= caches.l1 < caches.l2 and caches.line in (64, 128)


def test_a_benchmark():
    assert lk.benchmark("cpu.packed", 64, budget=0.5).find("cpu.packed").error < 1e-6


def test_a_right_kernel_may_print_any_character(capsys):
    def talks(a, b, c):
        print("A·B → C")
        loops(a, b, c)

    assert lk.check(talks, sizes=[(2, 3, 4)]).ok
    assert capsys.readouterr().out.startswith("A·B → C\n")


def test_a_compiled_kernel_passes():
    assert lk.check(numba.njit(loops), sizes=[(3, 4, 5)]).ok


def test_a_wrong_line_is_named_in_a_file(tmp_path, capsys):
    text = (
        "def matmul(a, b, c):  # é\n    for i in range(c.shape[0] + 1):\n        c[i] = a[i] @ b\n"
    )
    (path := tmp_path / "Zoë's kernel.py").write_text(text, "utf-8-sig", newline="\r\n")
    assert main(["check", str(path)]) == 1
    assert "Line 2: for i in range(c.shape[0] + 1)" in capsys.readouterr().out


def test_a_stuck_line_is_named_while_the_gil_is_held():
    def stuck(a, b, c):
        loops(a, b, c)
        sum(range(10**13))

    report = lk.check(stuck, timeout=1)
    assert (report.problem, report.code) == ("timeout", "sum(range(10**13))")


def test_a_crash_is_reported():
    def crashes(a, b, c):
        import faulthandler

        faulthandler._sigsegv()

    report = lk.check(crashes)
    assert report.problem == "exception" and "ended its process" in report.message


@pytest.mark.parametrize("name", ["structs.cu", "wmma.cu", "intrinsics.c", "packed.c"])
def test_compiled_code_runs_and_is_traced(name):
    kernel = load(name)
    trace = lk.trace(kernel, *kernel.fit((5, 9, 3)))
    a, b = trace.operand("A"), trace.operand("B")
    np.testing.assert_array_equal(trace.result, a.astype(float) @ b)
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel), trace.result)


def test_compiled_code_has_maths_printf_and_a_large_stack(capfd):
    source = """void f(int n, float *A, float *B, float *C) {
        volatile float room[40000];
        room[39999] = expf(A[0]) + (_Float16)(double)B[0];
        printf("%d %s %.1f\\n", n, "and", C[0] = room[39999]);
    }"""
    got = lk.matmul(np.zeros((1, 1), "f4"), np.ones((1, 1), "f4"), kernel=lk.from_c(source))
    assert got[0, 0] == 2 and capfd.readouterr().out.split() == ["1", "and", "2.0"]


def test_opencl_is_traced_and_cuda_is_checked():
    assert lk.trace("cl.register", 8, 8, 8).reads() == 128
    assert lk.check(load("syncwarp.cu", "__syncwarp();", ""), sizes=[(1, 1, 2)]).problem == "race"
