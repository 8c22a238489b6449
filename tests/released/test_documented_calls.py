"""The calls that the user docs of release a5a2de7 show still work, written as they are there."""

import importlib

import numpy as np
import pytest
from support import assert_product, loops, semiring_reference

import labkit as lk
from labkit import views

NAMES = {
    "labkit": """Budget CompileError Local NegativeCycle Program Quant Rule Semiring Spec
        Unsupported assembly benchmark check choose closure devices fixed_gemm from_cuda from_fixed
        from_launch from_opencl gemm have_opencl interleave_4x4 kernels load_results machine matmul
        pixelwise_mul pixelwise_mul_quantized recording roofline rules to_fixed trace transpose_1xw
        tune""",
    "labkit.views": """COLOURS address_plot chart climb colour compare diff explore grid heat_map
        ladder landscape layout misses_by_cache misses_by_tile reshapes roofline source stepper
        subplots tuner warn""",
    "labkit.checking.rules": """any_size avoids launch loops no_library parallel reuse tokens types
        uses widths""",
    "labkit.classic": "TABLE",
    "labkit.classroom.assignment": "own runs_on_gpu speed_marks variant",
    "labkit.colab": "set_up",
    "labkit.course": "copy_lessons",
    "labkit.cpu.kernels": "Array compiled inlined",
    "labkit.cpu.kernels.packed": "add_parts blocks direct micro_kernel pack pack_a write_row",
    "labkit.cpu.vector": "load splat store",
}
OPENCL = """
kernel void matmul(int M, int N, int K, global const float *A, global const float *B,
                   global float *C)
{
    int col = get_group_id(0) * TILE + get_local_id(0), row = get_global_id(1);
    if (row >= M || col >= N) return;
    float total = 0;
    for (int k = 0; k < K; k++) total += A[row * K + k] * B[k * N + col];
    C[row * N + col] = total;
}"""
CUDA = """
__global__ void sgemm(int M, int N, int K, const float *A, const float *B, float *C) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M || col >= N) return;
    float total = 0;
    for (int k = 0; k < K; k++) total += A[row * K + k] * B[k * N + col];
    C[row * N + col] = total;
}"""


@pytest.fixture
def ab(rng):
    return rng.standard_normal((9, 5), "f4"), rng.standard_normal((5, 7), "f4")


@pytest.mark.parametrize("module", NAMES)
def test_each_name_keeps_its_path(module):
    assert set(NAMES[module].split()) <= set(dir(importlib.import_module(module)))


def test_multiplying(ab, device):
    a, b = ab
    c = lk.matmul(a, b, kernel="auto", semiring="plus_times", out=None, threads=None, device=None)
    assert_product(c, a, b)
    assert_product(lk.matmul(a, b, kernel="cl.tiled", tile=8), a, b)
    np.testing.assert_allclose(lk.gemm(a, b, c, alpha=2, beta=-1), c, atol=1e-5)
    assert (lk.matmul(a, b, semiring="min_plus") == semiring_reference("min_plus", a, b)).all()

    tiled = next(x for x in lk.kernels() if x.name == "cl.tiled")
    assert tiled.idea and "barrier" in tiled.source and not tiled.side_path
    assert tiled.params == {"tile": None} and 16 in tiled.choices["tile"]
    choice = lk.choose(64, 64, "float32", "C")
    assert choice.name == "cpu.threaded" and choice.reason


def test_what_the_lessons_import(ab):
    from labkit.classic import TABLE
    from labkit.cpu import partition, unrolled
    from labkit.cpu.host import Host
    from labkit.cpu.kernels.interpreted import interpreted

    interpreted(*ab, c := np.empty((9, 7), "f4"))
    assert_product(c, *ab)
    assert partition.defaults(Host(), *ab)[0].keys() >= {"width", "block_m", "block_n", "block_k"}
    assert "c11 += a1 * b1" in unrolled.generate(2)
    assert TABLE[0].case and TABLE[0].row_major.name == TABLE[0].column_major.name
    assert [x.shape for x in lk.Spec(np.matmul).inputs((2, 3, 4))] == [(2, 4), (4, 3)]


def test_tracing():
    t = lk.trace("cl.tiled", 8, 8, 8, order="C", dtype="float32", tile=4)
    assert (t.reads("A"), t.writes("C"), t.bank_conflicts()) == (128, 64, 0)
    assert t.sectors("B") >= t.requests("B") > 0 and not t.unseen
    cache = t.cache(size=1024, line=64, ways=4)
    assert cache.hits + cache.misses == 320 and sum(cache.misses_by_array.values()) == cache.misses
    assert t.bytes_moved() == 4 * 320 and t.intensity() == 2 * 8**3 / t.bytes_moved()
    assert len(t.events) > 320 and (t.result == t.operand("A") @ t.operand("B")).all()


def test_checking():
    options = {"sizes": [(8, 8, 8)], "rules": [lk.rules.no_library], "timeout": 14, "memory": 2e9}
    r = lk.check(loops, **options)
    assert r.ok and r.require() is r and (r.problem, r.line) == (None, None)
    r = lk.check(loops, "min_plus", sizes=[(8, 8, 8)], budget=lk.Budget(reads_per_output=4))
    assert (r.problem, r.size) == ("wrong_value", (8, 8, 8)) and r.line
    with pytest.raises(AssertionError):
        r.require()


def test_timing(tmp_path, quiet):
    results = lk.benchmark(["cpu.simd", ("cpu.blocked", {"tile": 64})], [16, (5, 7, 20)], budget=1)
    assert results.find("cpu.simd").gflops > 0 and results.ratio("cpu.simd") > 0
    results.select("cpu.simd", n=16).save(tmp_path / "results.json")
    assert len(lk.load_results(tmp_path / "results.json").timings) == 1
    views.chart(results, lk.recording("h100").select("cl.tiled")).savefig(tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size


def test_own_kernels(ab, device):
    a, b = ab
    mine = lk.from_opencl(OPENCL, local=lambda TILE: (TILE, TILE), TILE=16)
    program = lk.Program(OPENCL, TILE=16)

    def launch(gpu, a, b, c):
        (m, k), n = a.shape, b.shape[1]
        gpu.clear(gpu.empty("Bt", (n, k), "float32"))
        gpu.call(program, "matmul", (n, m), (16, 16), m, n, k, a, b, c)

    assert_product(lk.matmul(a, b, kernel=mine, TILE=8), a, b)
    for kernel in (lk.from_cuda(CUDA, local=(16, 16)), lk.from_launch(launch), loops):
        assert_product(lk.matmul(a, b, kernel=kernel), a, b)
    assert "get_group_id" in views.source(mine).text and "+" in views.diff(mine, "cl.tiled").text
