"""Kernels as people write them run unchanged, and a missing keyword is named."""

import numpy as np
import pytest
from styles import FILES, line_with, load, operands
from support import guarded_product

import labkit as lk

pytestmark = pytest.mark.usefixtures("device")
QUICK = ("blas.cl", "column_major.cl", "local_arguments.cl", "helpers.cu", "vectors.cu")
slow = pytest.mark.slow


@pytest.mark.parametrize("name", [x if x in QUICK else pytest.param(x, marks=slow) for x in FILES])
def test_multiplies(name):
    kernel = load(name)
    for size, order in (((37, 150, 21), "C"), ((130, 9, 50), "F")):
        a, b = operands(kernel, size)
        got = guarded_product(a, b, a.dtype, order, kernel=kernel)
        np.testing.assert_array_equal(got, a @ b)


@slow
@pytest.mark.parametrize("name", FILES)
@pytest.mark.sampled(every=4)
def test_passes_its_check_and_is_timed(name):
    kernel = load(name)
    report = lk.check(kernel).require()
    assert "No trace" not in report.message and kernel.restriction in report.message
    assert lk.benchmark(kernel, 128, budget=2).find(name).gflops


def test_beta_gets_zeros_on_device_arrays_too(to_device):
    a, b = operands(kernel := load("blas.cl"), (5, 7, 3))
    out = to_device(np.full((5, 7), np.nan))
    lk.matmul(to_device(a), to_device(b), out=out, kernel=kernel)
    np.testing.assert_array_equal(out.get(), a @ b)


@pytest.mark.parametrize(
    "name, edit, without, advice",
    [
        ("column_major.cl", (), ("order", "multiple", "grid"),
         'order="F", grid=lambda m, n: (m, n), multiple=(8, 8, 8)'),
        pytest.param("local_arguments.cl", (), ("multiple",),
                     "multiple=(8, 8, 8)", marks=slow),
        pytest.param("strips.cu", (), ("multiple",), "multiple=(64, 64, 8)", marks=slow),
        pytest.param("result_first.cu", (), ("local",), "local=(8, 8)", marks=slow),
        pytest.param("naive.cu", ("A[row * K + k]", "A[row * N + k]"), (), "square=True",
                     marks=slow),
    ],
)  # fmt: skip
def test_a_missing_keyword_is_named(name, edit, without, advice):
    report = lk.check(load(name, *edit, without=without))
    assert not report.ok and advice in str(report), str(report)
    keywords = eval(f"dict({str(report).rpartition('mean, give ')[2].splitlines()[0][:-1]})")
    lk.check(load(name, *edit, without=without, **keywords)).require()


@slow
def test_no_keyword_is_offered_for_a_race_and_it_is_not_timed():
    racy = load(
        "walking.cu",
        "__syncthreads(); // used",
        "",
        multiple=1,
        grid=lambda m, n: (-(-m // 16) * 256, -(-n // 16)),
    )
    assert "But it is right" not in lk.check(racy).message
    assert "race" in lk.benchmark(racy, 64, budget=1).timings[0].note


@slow
def test_sizes_in_a_narrow_type():
    assert " 255 " in lk.check(load("blas.cl", "short k", "uchar k")).require().message


def test_two_sizes_and_two_arrays_go_by_position():
    source = """kernel void turn(int K, int N, global const float *B, global float *Bt) {
        int j = get_global_id(0), k = get_global_id(1);
        if (k < K && j < N) Bt[j * K + k] = B[k * N + j];
    }"""
    lk.check(lk.from_opencl(source, local=(4, 4)), "transpose", sizes=[(3, 7, 1)]).require()


def test_other_sizes_are_refused():
    kernel, x = load("local_arguments.cl"), np.ones((8, 16), "f4")
    for call in (
        lambda: lk.matmul(x, x.T, kernel=kernel),
        lambda: lk.trace(kernel, 4, 4, 4),
        lambda: lk.check(kernel, sizes=[(8, 8, 9)]),
    ):
        with pytest.raises(lk.Unsupported, match="square.* 8"):
            call()
    assert lk.check(kernel, rules=[lk.rules.any_size]).problem == "rule"
    for exercise in ({"rules": [lk.rules.any_size]}, {"budget": lk.Budget(reads_per_output=99)}):
        assert lk.check(kernel, sizes=[(8, 8, 8), (5, 6, 7)], **exercise).problem == "rule"


def test_an_overrun_is_an_error_with_its_line():
    kernel = load("column_major.cl", without=["multiple"])
    for n in (5, 1001):
        x = np.ones((n, 8), "f4")
        with pytest.raises(lk.Unsupported, match=r"Line \d+: .*\[.*\n.*element"):
            lk.matmul(x, x.T, kernel=kernel)
    x = np.ones((16, 16), "f4")
    assert (lk.matmul(x, x, kernel=kernel) == 16).all()


@slow
@pytest.mark.parametrize(
    "name, edit, settings, says",
    [
        ("dynamic.cu", ("    __syncthreads();\n  }", "    if (row < M) __syncthreads();\n  }"), {},
         "Line "),
        ("vectors.cu", (), {"grid": lambda m, n: (256, 1)}, "Line "),  # many faults fill the log
    ],
)  # fmt: skip
def test_what_would_crash_is_refused(name, edit, settings, says):
    kernel = load(name, *edit, without=["multiple"], **settings)
    for n in range(20, 100, 8):
        x = np.ones((n, n), kernel.dtypes[0])
        with pytest.raises(lk.Unsupported, match=says):
            lk.matmul(x, x, kernel=kernel)


@slow
def test_a_grid_that_counts_blocks_is_named():
    report = lk.check(load("naive.cu", grid=lambda m, n: (-(-m // 8), -(-n // 8))))
    assert "`grid`" in report.message


def test_a_keyword_that_changes_nothing_warns():
    with pytest.warns(UserWarning, match="SIZE"):
        load("column_major.cl", SIZE=4)


def test_a_column_major_mistake_is_explained_in_rows_and_columns():
    report = lk.check(kernel := load("column_major.cl", "k < SIDE;", "k < SIDE - 1;"))
    assert "A[0, 7] * B[7, 0]" in report.message
    assert report.line == line_with(kernel, "k < SIDE - 1")
    assert {"A[0, 7]", "B[7, 0]"} & set(map(report.trace.element, report.cells))


@slow
def test_sizes_that_go_by_position_against_their_names():
    source = """kernel void f(int n, int m, int k,
            global float *x, global float *y, global float *z) {
        int j = get_global_id(0), i = get_global_id(1);
        if (i >= n || j >= m) return;
        z[i * m + j] = 0;
        for (int p = 0; p < k; p++) z[i * m + j] += x[i * k + p] * y[p * m + j];
    }"""
    a, b = operands(kernel := lk.from_opencl(source, local=(4, 4)), (3, 9, 5))
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel), a @ b)


@pytest.mark.parametrize(
    "name, edit, settings, says",
    [
        ("blas.cl", (), {"function": None}, "scale, dgemm"),
        ("blas.cl", (), {"function": "sgemm"}, "sgemm"),
        ("blas.cl", ("int ldc", "int ldc, float gain"), {}, "`gain`"),
        ("blas.cl", ("int ldc", "int ldc, global real *d"), {}, "4 arrays"),
        ("blas.cl", ("void dgemm", "__attribute__((reqd_work_group_size(2, 2, 1))) void dgemm"),
         {}, "(2, 2, 1)"),
        ("blas.cl", ("sum += a", "sum += missing(p) * a"), {}, "missing"),
        ("shared_column.cl", (), {"column": lk.Local(1 << 30)}, "local memory"),
        ("naive.cu", (), {"local": (256, 256)}, "65,536"),
    ],
)  # fmt: skip
def test_what_cannot_be_launched_says_why(name, edit, settings, says):
    a, b = operands(kernel := load(name, *edit, **settings), (4, 4, 4))
    with pytest.raises(ValueError) as caught:
        lk.matmul(a, b, kernel=kernel)
    assert says in str(caught.value)
    assert not any(
        raw in str(caught.value) for raw in ("clBuild", "clEnqueue", "INVALID_", "FAILURE")
    )
