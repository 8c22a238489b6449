"""CUDA C is spoken of in its own lines and words, and gives what a CUDA compiler gives."""

from functools import partial

import numpy as np
import pytest
from styles import FILES, line_with, load, operands

import labkit as lk
from labkit.core.machine import Array, Local
from labkit.opencl.device import Launch
from labkit.ops.plan import layout_of, plan_for

slow = partial(pytest.param, marks=pytest.mark.slow)
HEAD = """#include <mma.h>
struct Pair { float x, y; };
__device__ float table[4];
__device__ int depth(int n) { return n ? depth(n - 1) : 0; } // itself
template <int TILE = 4>
__global__ void f(int M, int N, int K, const float *A, const float *B, float *C) {
"""


@pytest.mark.parametrize(
    "code, says",
    [
        ("C[0] = __shfl_down_sync(~0u, A[0], 1);", "__shfl_down_sync"),
        ("atomicAdd(C, 1.0f);", "atomicAdd"),
        (
            "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> x;",
            "wmma::fragment",
        ),
        ("Pair p;", "Pair"),
        ("C[0] = table[0];", "table"),
        ("auto x = A[0];", "auto"),
        ("half x;", "half"),
        ("__syncthread();", "Is it __syncthreads"),
        ('asm volatile("nop;");', "assembly"),
        ("C[0] = A[0] +;", "cannot read"),
        ("#error no", "#error no"),
    ],
)
def test_the_rest_of_cuda_is_refused_at_its_line(code, says):
    with pytest.raises(lk.CompileError, match=f"line 7: .*{says}") as caught:
        lk.Program(f"{HEAD}{code}\n}}").entry(None)
    assert caught.value.line == 7 and code in str(caught.value)


def test_recursion_and_a_missing_template_parameter():
    with pytest.raises(lk.CompileError, match="line 4: .*recursion"):
        lk.Program(HEAD + "C[0] = depth(K); }").entry(None)
    with pytest.raises(lk.CompileError, match="line 5: .*TILE=16"):
        lk.Program(HEAD.replace(" = 4", "") + "}").entry(None)


def test_a_file_as_windows_saves_it():
    text = FILES["helpers.cu"].read_text("utf-8") + "// größer\n"
    plain, saved = (lk.Program(x, T="float") for x in (text, "\ufeff" + text.replace("\n", "\r\n")))
    assert plain.entry(None) == saved.entry(None)


@pytest.mark.parametrize(
    "name, old, new, problem, line, says",
    [
        ("walking.cu", "__syncthreads(); // filled", "", "race", "tile[", "of block (0, 0)"),
        ("helpers.cu", "x[k], y[at]", "x[k], y[ta]", "compile", "y[ta]", "'ta'"),
        slow("helpers.cu", "row < rows && ", "", "out_of_bounds", "__ldg", "of d_A"),
        slow("dynamic.cu", "  for (int done", "  if (row >= M) return;\n  for (int done",
             "barrier", "__sync", "only some threads"),
        slow("strips.cu", "BM * BK ==", "BM ==", "exception", "assert(BM ==", "fails this assert"),
        slow("walking.cu", "__shared__ float b", "float b", "uninitialized", "sum +=",
             "not declared `__shared__`"),
        slow("vectors.cu", "K + a_col]", "K + a_col / 2]", "misaligned", "a_col / 2", "16 bytes"),
    ],
)  # fmt: skip
def test_a_report_has_its_lines_and_its_words(device, name, old, new, problem, line, says):
    report = lk.check(kernel := load(name, old, new))
    assert report.problem == problem, str(report)
    assert line in kernel.source.split("\n")[report.line - 1] and line in str(report)
    assert says in str(report)
    assert not any(word in str(report) for word in ("work-", "group", "local", "__global ", "lk_"))


def test_ceil_takes_a_whole_number(device):
    a, b = operands(kernel := load("dynamic.cu", "K / (float)side", "(K + 7) / 8"), (3, 4, 9))
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel), a @ b)


def test_blocks_of_1024_threads(device):
    a, b = operands(kernel := load("naive.cu", local=(32, 32)), (70, 40, 9))
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=kernel), a @ b)


def test_a_trace_is_of_the_cuda_source(device):
    trace = lk.trace(kernel := load("helpers.cu"), 8, 8, 16)
    assert trace.sources[0].text == kernel.source
    assert set(trace.accesses("A")["line"]) == {line_with(kernel, "__ldg")}
    assert trace.reads() == 2 * 8 * 16 and trace.words.local == "shared"
    np.testing.assert_array_equal(trace.result, trace.operand("A") @ trace.operand("B"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in FILES if x.endswith(".cu")])
def test_agrees_with_cupy(device, name):
    """NVIDIA's compiler gets the same text, and the same launch."""
    cupy = pytest.importorskip("cupy")
    kernel = load(name)
    a, b = operands(kernel, (200, 333, 77))
    if a.dtype.kind == "f":
        a, b = (x * np.random.default_rng(0).random(x.shape).astype(x.dtype) for x in (a, b))
    recording = plan_for(kernel, (layout_of(a), layout_of(b))).recording
    launch, arguments = next(x for x in recording.calls if isinstance(x.program, Launch))
    instances = {
        "walking.cu": "walking<16>", "strips.cu": "strips<64, 64, 8, 8>",
        "helpers.cu": "kernel<double>", "vectors.cu": "vectors<128, 128, 8, 8, 8>",
        "result_first.cu": "tiled<8>",
    }  # fmt: skip
    function = instances.get(name, launch.function)
    # NVRTC has no standard headers, and compiles no host code.
    lines = kernel.source.partition("class Buffer")[0].split("\n")
    text = "typedef unsigned uint; namespace std { typedef long long int64_t; }\n"
    text += "\n".join(x for x in lines if not x.startswith(("#include", "#pragma once")))
    module = cupy.RawModule(code=text, options=("-std=c++17",), name_expressions=[function])

    c = cupy.zeros((len(a), b.shape[1]), a.dtype)
    arrays = {"A": cupy.asarray(a), "B": cupy.asarray(b), "C": c}
    values = [
        arrays[x.name] if isinstance(x, Array) else x for x in arguments if not isinstance(x, Local)
    ]
    block = launch.groups[0]
    blocks = tuple(-(-x // y) for x, y in zip(launch.grid, block, strict=True))
    module.get_function(function)(blocks, block, tuple(values), shared_mem=launch.local_bytes)
    np.testing.assert_allclose(lk.matmul(a, b, kernel=kernel), c.get(), rtol=0, atol=1e-3)
    np.testing.assert_allclose(c.get(), a @ b, rtol=0, atol=1e-2)
