"""Plain C goes wherever a kernel goes."""

import json
from functools import partial

import numpy as np
import pytest
from styles import FEATURES, line_with, load, operands

import labkit as lk
from labkit.checking.cells import from_cell
from labkit.cli import main

slow = partial(pytest.param, marks=pytest.mark.slow)
LOOPS = """void mm(int M, int N, int K, const float *A, const float *B, float *C) {
    for (int i = 0; i < M; i++)
        for (int k = 0; k < K; k++)
            for (int j = 0; j < N; j++) C[i * N + j] += A[i * K + k] * B[k * N + j];
}"""
ONE_ITEM = {"local": 1, "grid": lambda m, n: 1}


@pytest.mark.parametrize("name", [x for x in FEATURES if x.endswith(".c")])
def test_it_runs_and_is_traced(name):
    kernel = load(name)
    for size in ((1, 1, 1), (21, 35, 18)):
        a, b = operands(kernel, size)
        out = np.full((len(a), b.shape[1]), np.nan, a.dtype)
        np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel, out=out), a @ b)
    trace = lk.trace(kernel, *kernel.fit((5, 9, 3)))
    assert not trace.faults and not trace.on_device and trace.cache().misses
    np.testing.assert_array_equal(trace.result, trace.operand("A") @ trace.operand("B"))


def test_buffers_are_arrays_of_the_trace():
    trace = lk.trace(load("packed.c"), 9, 9, 9)
    assert [(x.name, x.shape) for x in trace.arrays[3:]] == [
        ("a_block", (8, 8)),
        ("b_panel", (72,)),
    ]
    assert trace.writes("a_block") == trace.reads("A") == trace.writes("b_panel") == 81


def test_a_vector_is_one_access():
    trace = lk.trace(load("intrinsics.c"), 2, 16, 3)
    assert trace.reads("B") == 2 * 16 * 3 and trace.requests("B") in (12, 24)


@pytest.mark.parametrize(
    "name, old, new, problem, line",
    [
        ("packed.c", "n * BLOCK * sizeof(double)", "n * BLOCK", "out_of_bounds", "memcpy"),
        ("intrinsics.c", "sums[LANES] = {0}", "sums[LANES]", "uninitialized", "sums"),
        slow("packed.c", "depth * sizeof(double))", "depth * 4)", "uninitialized", "depth * 4"),
        slow("packed.c", "    for (int k0", "    free(b_panel);\n    for (int k0",
             "out_of_bounds", "memcpy"),
        slow("packed.c", "free(b_panel);", "free(b_panel + 1);", "exception", "free("),
        slow("packed.c", "min(BLOCK, n - i0)", "min(BLOCK, n - i0 / k0)", "exception", "/ k0"),
        slow("packed.c", "a_block[k][i] = A", "a_block[k][i + 1] = A", "out_of_bounds", "i + 1"),
        slow("recursive.c", "half = k / 2", "half = k", "exception", ""),
        slow("recursive.c", "*c += *a * *b;", "while (k) m++;", "timeout", "while"),
        slow("recursive.c", "*c += *a * *b;", "*c = *a * *b;", "wrong_value", "*c ="),
    ],
)  # fmt: skip
def test_a_mistake_is_found_at_its_line(name, old, new, problem, line):
    report = lk.check(kernel := load(name, old, new))
    assert report.problem == problem, str(report)
    assert line in kernel.source.split("\n")[report.line - 1]


def test_an_overrun_does_not_reach_the_real_code():
    kernel, a = (
        lk.from_c(LOOPS.replace("j < N", "j < N << 20"), accumulate=True),
        np.ones((9, 9), "f4"),
    )
    with pytest.raises(lk.Unsupported, match="Line 4"):
        lk.matmul(a, a, kernel=kernel)


def test_it_cannot_call_a_library():
    source = "void cblas_sgemm(float *);\n" + LOOPS.replace("{", "{ cblas_sgemm(C);", 1)
    report = lk.check(lk.from_c(source))
    assert (report.problem, report.line) == ("compile", 2) and "cblas_sgemm" in report.message


def adds(a, b, c):
    for i, j, k in np.ndindex(*c.shape, len(b)):
        c[i, j] += a[i, k] * b[k, j]


@pytest.mark.parametrize("language", ["python", "c", "cuda", "opencl"])
def test_a_kernel_that_adds_to_c_gets_zeros(language, request):
    kernel, settings = adds, {"accumulate": True}
    if language == "c":
        kernel, settings = lk.from_c(LOOPS, **settings), {}
    elif language == "cuda":
        kernel, settings = lk.from_cuda(f"__global__ {LOOPS}", **ONE_ITEM, **settings), {}
    elif language == "opencl":
        request.getfixturevalue("device")
        source = "kernel " + LOOPS.replace("float *", "global float *")
        kernel, settings = lk.from_opencl(source, **ONE_ITEM, **settings), {}
    a, b = np.arange(6, dtype="f4").reshape(2, 3), np.arange(12, dtype="f4").reshape(3, 4)
    out = np.full((2, 4), np.nan, "f4")
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel, out=out, **settings), a @ b)
    assert lk.check(kernel, sizes=[(2, 3, 4)], **settings).ok


@pytest.mark.slow
def test_the_report_gives_the_keyword_that_is_missing():
    report = lk.check(lk.from_c(LOOPS))
    assert report.problem == "uninitialized" and "accumulate=True" in report.message


@pytest.mark.slow
def test_it_is_timed_beside_the_rungs_and_openmp_is_said_to_be_ignored():
    source = LOOPS.replace("    for (int i", "#pragma omp parallel for\n    for (int i")
    names = {}
    from_cell("c", "mine accumulate=True", source, names)
    results = lk.benchmark([names["mine"], "cpu.axpy"], 48, budget=0.5)
    assert results.ratio("mine") and results.find("mine").threads == 1
    assert "OpenMP" in results.caveat and "OpenMP" in str(lk.check(names["mine"]))
    assert "OpenMP" not in str(lk.check(lk.from_c(LOOPS, accumulate=True), sizes=[(2, 2, 2)]))


@pytest.mark.parametrize(
    "suffix, head", [(".c", "static"), slow(".cu", "__device__"), slow(".cl", "")]
)
@pytest.mark.sampled(every=2)
def test_a_header_beside_a_file_is_read(suffix, head, tmp_path, monkeypatch, capsys):
    source = LOOPS.replace("A[i * K + k] * B[k * N + j]", "times(A[i * K + k], B[k * N + j])")
    if suffix != ".c":
        source = "// labkit: local=1, grid=lambda m, n: 1\n" + (
            f"__global__ {source}" if suffix == ".cu" else f"kernel {source}"
        ).replace("float *", "float *" if suffix == ".cu" else "global float *")
    (folder := tmp_path / "Zoë").mkdir()
    (file := folder / f"mine{suffix}").write_text(
        f'#include "my.h"\n// labkit: accumulate=True\n{source}'
    )

    def message():
        main(["check", str(file), "--sizes", "3", "--json", str(tmp_path / "out.json")])
        return json.dumps(json.loads((tmp_path / "out.json").read_text("utf-8")))

    assert "my.h" in message() and "passes" not in message()
    header = f"#pragma once\r\n{head} float times(float x, float y) {{\r\n return x * y; }}"
    (folder / "my.h").write_bytes(header.encode("utf-8-sig"))
    assert "passes" in message()
    (folder / "my.h").write_bytes(header.replace("* y", "* z").encode("utf-8-sig"))
    assert "line 3 of my.h" in message()


def test_the_variables_of_a_recursive_call_are_its_own():
    trace = lk.trace(kernel := load("recursive.c"), 2, 1, 1)
    assert set(trace.events["line"]) == {line_with(kernel, "*c +=")}
    assert [trace.variables(i).get("a") for i in (0, -1)] == ["&A[0, 0]", "&A[1, 0]"]
