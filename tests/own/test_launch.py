"""Several launches and scratch arrays, and a learner's kernel in every instrument."""

import numpy as np
import pytest
from styles import load, operands

import labkit as lk
from labkit.opencl import rungs

pytestmark = pytest.mark.usefixtures("device")
OPENCL = """
kernel void turn(int rows, long cols, global const float *x, global float *y, local float *unused) {
    int j = get_global_id(0), i = get_global_id(1);
    if (i < rows && j < cols) y[j * rows + i] = x[i * cols + j];
}
kernel void dots(uint M, uint N, uint K, float gain,
                 global float *x, global float *y, global float *z) {
    int j = get_global_id(0), i = get_global_id(1);
    if (i < M && j < N) for (int k = 0; k < K; k++)
        z[i * N + j] += gain * x[i * K + k] * y[j * K + k];
}"""
CUDA = """
__global__ void turn(int rows, long cols, const float *x, float *y) {
    extern __shared__ float unused[];
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < rows && j < cols) y[j * rows + i] = x[i * cols + j];
}
__global__ void dots(uint M, uint N, uint K, float gain, float *x, float *y, float *z) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < M && j < N) for (int k = 0; k < K; k++)
        z[i * N + j] += gain * x[i * K + k] * y[j * K + k];
}"""


def two_launches(source, spare_rows=0):
    program = lk.Program(source)

    def launch(gpu, a, b, c, side=4):
        (m, k), n = a.shape, b.shape[1]
        bt = gpu.empty("Bt", (n + spare_rows, k), "float32")
        gpu.call(program, "turn", (n, k), (side, side), k, n, b, bt, lk.Local(64))
        gpu.clear(c)
        gpu.call(program, "dots", (n, m), (side, side), m, n, k, 1, a, bt, c)

    return lk.from_launch(launch)


@pytest.mark.parametrize("source", [OPENCL, pytest.param(CUDA, marks=pytest.mark.slow)])
def test_two_launches(source):
    a, b = operands(kernel := two_launches(source), (9, 14, 5))
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel, side=2), a @ b)
    assert "No trace" not in lk.check(kernel).require().message
    trace = lk.trace(kernel, 3, 4, 5)
    assert [x.name for x in trace.launches] == ["turn", "dots"]
    assert (trace.writes("Bt"), trace.reads("Bt")) == (20, 60)
    assert kernel.source == source
    with pytest.raises(lk.Unsupported, match="13 × 5"):
        lk.matmul(a, b, kernel=two_launches(source, spare_rows=-1))


@pytest.mark.slow
def test_a_built_in_launch_is_one_that_a_learner_could_write():
    def transposed(gpu, a, b, c, tile=4, pad=1):
        rungs.transposed(gpu, a, b, c, tile, pad)

    lk.check(lk.from_launch(transposed)).require()


@pytest.mark.parametrize(
    "arguments, says",
    [
        (lambda b, bt: (1, 1, b, bt), "turn.* 5"),
        (lambda b, bt: (1.5, 1, b, bt, lk.Local(4)), "`rows`.* 1.5"),
        (lambda b, bt: (b, 1, b, bt, lk.Local(4)), "`rows`.* B"),
        (lambda b, bt: (1, 1, np.ones(3), bt, lk.Local(4)), "`x`"),
        (lambda b, bt: (1, 1, b, bt, 4), r"lk.Local\(bytes\)"),
        (lambda b, bt: (1 << 40, 1, b, bt, lk.Local(4)), "int32"),
    ],
)
def test_arguments_that_do_not_suit(arguments, says):
    def launch(gpu, a, b, c):
        gpu.call(lk.Program(OPENCL), "turn", (1, 1), (1, 1), *arguments(b, gpu.empty("Bt", (1, 1))))

    with pytest.raises((TypeError, ValueError), match=says):
        lk.matmul(np.ones((1, 1), "f4"), np.ones((1, 1), "f4"), kernel=lk.from_launch(launch))


def test_a_setting_replaces_a_macro_wherever_it_is_defined():
    kernel = load("column_major.cl", local=lambda SIDE: (SIDE, SIDE))
    assert kernel.params == {"SIDE": None}
    trace = lk.trace(kernel, 8, 8, 8, SIDE=4)
    assert trace.launches[0].group == (4, 4) and "#define SIDE 4" in trace.sources[0].text
    np.testing.assert_array_equal(trace.result, trace.operand("A") @ trace.operand("B"))


@pytest.mark.slow
def test_tuning_macros():
    kernel = load("column_major.cl", local=lambda SIDE: (SIDE, SIDE))
    found = lk.tune(kernel, 96, axes={"SIDE": (4, 16, 64, 1024)}, budget=300)
    assert found.cells[4,] > 0 and found.cells[16,] > 0
    assert all(isinstance(found.cells[x,], str) for x in (64, 1024))
    with pytest.raises(lk.Unsupported):
        found.store()


@pytest.mark.parametrize(
    "definition",
    [
        "#define GAIN 3",
        "  #  define GAIN (1 + 2)  // a comment",
        "#define GAIN 3 /* a comment\n that goes on */",
        "#define GAIN /* why */ 1 + \\\n 2",
        "#ifndef GAIN\n#define GAIN 3\n#endif",
        "#if 1\n#define GAIN 3\n#else\n#define GAIN 4\n#endif",
        "#define GAIN_TOO 5\n#define GAIN GAIN_TOO",
    ],
)
@pytest.mark.parametrize("is_cuda", [False, True])
@pytest.mark.sampled(every=2)
def test_a_keyword_replaces_the_sources_own_macro(definition, is_cuda):
    head = (
        "__global__ void matmul(int M, int N, int K, float *A, float *B, float *C)"
        if is_cuda
        else "kernel void matmul(int M, int N, int K, global float *A, global float *B, "
        "global float *C)"
    )
    source = f"{definition}\n{head} {{ C[0] = GAIN; }}"
    kernel = (lk.from_cuda if is_cuda else lk.from_opencl)(source, local=1, GAIN=7)
    one = np.ones((1, 1), "f4")
    assert (
        lk.matmul(one, one, kernel=kernel) == 7 and lk.matmul(one, one, kernel=kernel, GAIN=8) == 8
    )
    assert kernel.source.count("\n") == source.count("\n")
