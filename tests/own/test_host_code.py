"""The launch that a source has in its own text is the one that is run and checked."""

import numpy as np
import pytest

import labkit as lk

slow = pytest.mark.slow
KERNEL = """#include <iostream>
#define SIDE 8
template <typename T, int TILE>
__global__ void tiled(const T *A, const T *B, T *C, int rows, int cols, int depth) {
    extern __shared__ float tiles[];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.x * TILE + y, col = blockIdx.y * TILE + x;
    T total = 0;
    for (int k0 = 0; k0 < depth; k0 += TILE) {
        tiles[y * TILE + x] = row < rows && k0 + x < depth ? A[row * depth + k0 + x] : 0;
        tiles[(TILE + y) * TILE + x] = k0 + y < depth && col < cols ? B[(k0 + y) * cols + col] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += tiles[y * TILE + k] * tiles[(TILE + k) * TILE + x];
        __syncthreads();
    }
    if (row < rows && col < cols) C[row * cols + col] = total;
}
"""
HOSTS = {
    "main": """int main(int count, char **words) {
        int m = count > 1 ? atoi(words[1]) : 1000, n = 300, k = 20;
        std::vector<float> host(m * k);
        dim3 block(SIDE, SIDE), grid((m + block.x - 1) / block.x, (n + block.y - 1) / block.y);
        for (int run = 0; run < 3; run++) { std::cout << "grid = " << run; }
        tiled<float, SIDE><<<grid, block, 2 * SIDE * SIDE * sizeof(float)>>>(a, b, c, m, n, k);
    }""",
    "launcher": """template <class T> static T up(T x, T y) { return (x + y - 1) / y; }
    void run(size_t M, size_t N, size_t K, float *A, float *B, float *C, cudaStream_t stream) {
        const unsigned THREADS{SIDE}, BM = THREADS;
        dim3 grid;
        grid.x = up<size_t>(M, BM);
        grid.y = (unsigned)std::ceil(N / double(BM));
        if (M) {
            // tiled<float, 2><<<1, 1>>>(A, B, C, M, N, K);
            tiled<float, BM> <<<grid, dim3(BM, BM), 8 * BM * BM, stream>>> (A, B, C, (int)M, N, K);
        }
    }""",
    "macros": """#define HEIGHT 512
    #define BLOCKS(x) (((x) + SIDE - 1) / SIDE)
    const int WIDTH = 256;
    const int across = BLOCKS(WIDTH);
    int main() {
        int h = HEIGHT, d = 9;
        dim3 block = {SIDE, SIDE};
        tiled<float, SIDE><<<dim3(BLOCKS(HEIGHT), across), block, 8 * SIDE * SIDE>>>(
            a, b, c, h, WIDTH, d);
    }""",
}


def source(host="main", old="", new=""):
    assert old in HOSTS[host]
    return KERNEL + HOSTS[host].replace(old, new)


@pytest.mark.parametrize("host", HOSTS)
def test_the_launch_follows_the_size_and_the_settings(host):
    kernel = lk.from_cuda(source(host))
    for side, (m, n, k) in ((8, (21, 9, 11)), (4, (3, 30, 2))):
        trace = lk.trace(kernel, m, n, k, SIDE=side)
        (launch,) = trace.launches
        assert launch.group == (side, side) and not trace.faults
        assert launch.grid == (-(-m // side) * side, -(-n // side) * side)
        np.testing.assert_array_equal(trace.result, trace.operand("A") @ trace.operand("B"))


@pytest.mark.parametrize(
    "old, new, problem, blamed",
    [
        ("(n + block.y - 1) / block.y", "n / block.y", "unwritten", "<<<"),
        pytest.param(
            "2 * SIDE * SIDE * sizeof(float)",
            "2 * SIDE * SIDE",
            "out_of_bounds",
            "tiles[",
            marks=slow,
        ),
        pytest.param("(m + block.x - 1) / block.x", "125", "unwritten", "<<<", marks=slow),
    ],
)
@pytest.mark.sampled(every=2)
def test_a_wrong_launch_fails(old, new, problem, blamed):
    report = lk.check(lk.from_cuda(source("main", old, new)))
    assert report.problem == problem and blamed in report.code, str(report)


@slow
def test_a_grid_for_whole_tiles_is_blamed_and_the_keyword_is_named():
    text = source("main", "(m + block.x - 1)", "m").replace("row < rows && ", "")
    report = lk.check(lk.from_cuda(text))
    assert "<<<" in report.code and "multiple=(8, 1, 1)" in report.message, str(report)


def test_keywords_override_it_and_the_verdict_says_where_each_part_came_from():
    text, sizes = source("main", "(n + block.y - 1) / block.y", "n / block.y"), [(9, 10, 11)]
    line = next(n for n, x in enumerate(text.split("\n"), 1) if "<<<" in x)
    report = lk.check(lk.from_cuda(text, grid=lambda m, n: (m, n)), sizes=sizes).require()
    for part in ("tiled(", "rows=M", "depth=K", "position", "8 × 8", f"line {line}", "keyword"):
        assert part in report.checked and part in str(report)


@pytest.mark.parametrize(
    "old, new, reason",
    [
        ("m, n, k);", "m, shape.cols, k);", "shape.cols"),
        ("(m + block.x - 1)", "padded(m)", "padded"),
    ],
)
def test_a_grid_that_cannot_be_worked_out_is_said_to_be_assumed(old, new, reason):
    report = lk.check(lk.from_cuda(source("main", old, new)), sizes=[(3, 20, 4)])
    assert "8 × 8 from the launch" in report.checked and reason in report.checked
    assert "assumed" in str(report).split("\n")[1]


def test_a_required_group_size_is_the_default():
    text = """__attribute__((reqd_work_group_size(4, 2, 1)))
    kernel void twice(int M, int N, global const float *A, global float *C) { C[0] = A[0]; }"""
    assert lk.trace(lk.from_opencl(text), 3, 3, spec="transpose").launches[0].group == (4, 2)
