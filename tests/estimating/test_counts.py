"""What an estimate counts in a sample, against formulas and against whole traces."""

import numpy as np
import pytest

import labkit as lk

PRODUCT = """\
__global__ void matmul(int M, int N, int K, const float *A, const float *B, float *C) {{
    int col = blockIdx.x * 16 + threadIdx.x, row = blockIdx.y * 16 + threadIdx.y;
    if (row >= M || col >= N) return;
    float sum = 0;
    {}
    C[row * N + col] = sum;
}}"""
TERM = "sum += A[row * K + k] * B[k * N + col];"
LOOPS = [
    f"for (int k = 0; k < K; k++) {TERM}",
    f"for (long k = 0; k <= K - 1; ++k) {TERM}",
    f"for (int k = K - 1; k >= 0; k--) {TERM}",
    f"for (unsigned k = 0; k != K; k++) {TERM}",
    f"int k = 0; while (k < K) {{ {TERM} k++; }}",
    f"int k = 0; do {{ {TERM} }} while (++k < K);",
    f"for (int k = 0; k < K && row < M; k++) {TERM}",
    f"for (int k = 0;; k++) {{ if (k >= K) break; {TERM} }}",
    f"for (int t = 0; t < K; t += 7) for (int k = t; k < min(t + 7, K); k++) {TERM}",
    f"int k = 0; for (; k + 2 <= K; k++) {{ {TERM} k++; {TERM} }} for (; k < K; k++) {TERM}",
    "const float *b = B + col; for (const float *a = A + row * K; a < A + row * K + K; a++, b += N)"
    " sum = fmaf(*a, *b, sum);",
]


def total(found, name):
    return sum(work.groups * work.counts[name].sum() for work, _ in found.parts)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_of_any_form_is_counted_in_full(loop):
    kernel = lk.from_cuda(PRODUCT.format(loop))
    for k in (1, 23, 100, 40_001):
        found = lk.estimate(kernel, (64, 48, k))
        assert total(found, "operations") == pytest.approx(2 * 64 * 48 * k, rel=1e-5)
        assert total(found, "global_requests") == pytest.approx(96 * (2 * k + 1), rel=1e-5)


@pytest.mark.parametrize(
    "rung, settings",
    [
        ("cl.naive", {"group_x": 32, "group_y": 2}),
        ("cl.coalesced", {"group_x": 16, "group_y": 4}),
        ("cl.transposed", {"tile": 16, "pad": 0}),
        ("cl.column", {"tile": 16, "per_item": 4}),
    ],
)
def test_a_sample_agrees_with_a_whole_trace(rung, settings):
    found = lk.estimate(rung, (32, 32, 256), **settings)
    trace = lk.trace(rung, 32, 32, 256, **settings)
    assert total(found, "sectors") == pytest.approx(trace.sectors())
    assert total(found, "conflicts") == pytest.approx(trace.bank_conflicts())


def test_arithmetic_comes_from_the_code_and_the_result_from_the_spec():
    source = """kernel void f(int N, global const float *x, global float *y) {
        int i = get_global_id(0);
        if (i < N - 2) y[i] = 0.5f * x[i] + x[i + 1] * x[i + 2];
    }"""
    spec = lk.Spec(lambda x: x[:-2] / 2 + x[1:-1] * x[2:], lambda m, n, k: [(n,)])
    found = lk.estimate(lk.from_opencl(source), n := 1 << 30, spec=spec)
    assert found.operations == pytest.approx(3 * n, rel=1e-3) and found.bytes == 4 * (2 * n - 2)
    assert found.unit == "GB/s" and found.rate == pytest.approx(found.bytes / found.seconds / 1e9)


def test_integer_arithmetic_counts_only_on_integer_arrays():
    for dtype in ("int32", "float64"):
        found = lk.estimate("cl.tiled", 512, dtype=dtype)
        assert total(found, "operations") == pytest.approx(2 * 512**3, rel=0.02)


def test_skipping_zeros_gains_nothing():
    loop = f"for (int k = 0; k < K; k++) if (A[row * K + k] != 0) {TERM}"
    found = lk.estimate(lk.from_cuda(PRODUCT.format(loop)), 1024)
    assert total(found, "operations") >= 2 * 1024**3


def test_what_is_not_modelled_is_refused_by_name():
    gather = """kernel void f(int N, global const int *x, global int *y) {
        y[get_global_id(0)] = x[x[get_global_id(0)]];
    }"""
    spec = lk.Spec(np.negative, lambda m, n, k: [(n,)], "int32")
    with pytest.raises(lk.Unsupported, match="line 2"):
        lk.estimate(lk.from_opencl(gather), 4096, spec=spec)
    uneven = "for (int k = 0, j = 0; k + j < K; k++, j++) sum += A[k];"
    for kernel, says in (
        ("cl.mma", "tensor cores"),
        ("cl.warpgroup", "tensor cores"),
        ("cpu.naive", "lk.benchmark"),
        (lk.from_cuda(PRODUCT.format(uneven)), "line 5"),
        (lk.from_cuda(PRODUCT.format(LOOPS[0]).replace("if (row >= M ||", "if (")), "Line 5"),
    ):
        with pytest.raises(lk.Unsupported, match=says):
            lk.estimate(kernel, (3, 16, 100_000))
    with pytest.raises(ValueError, match="size"):
        lk.estimate("cl.tiled", (4, 4))
