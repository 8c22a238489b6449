"""Python as people write it."""

import numba
import numpy as np
import pytest
from numba import cuda

import labkit as lk
from labkit.cli import main

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


def in_lists(a, b):
    return [
        [sum(a[i][k] * b[k][j] for k in range(len(b))) for j in range(len(b[0]))]
        for i in range(len(a))
    ]


def in_blocks(a, b, block=4, unused=10**9):
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for k in range(0, len(b), block):
        for i in range(len(a)):
            for p in range(k, min(k + block, len(b))):
                c[i] += a[i, p] * b[p]
    return c


def optional_out(a, b, out=None):
    out = np.empty((len(a), b.shape[1])) if out is None else out
    out[:] = a @ b
    return out


def fills_and_returns_a_copy(a, b, c):
    c[:] = a @ b
    return c.copy()


def only_returns(a, b, c):
    return a @ b


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [in_lists, in_blocks, numba.njit(in_blocks), optional_out, fills_and_returns_a_copy]
)
@pytest.mark.sampled(every=2)
def test_a_function_may_return_its_product(function):
    np.testing.assert_array_equal(lk.matmul(A, B, kernel=function), A @ B)
    lk.check(function, sizes=[(3, 2, 9)]).require()
    trace = lk.trace(function, 2, 3, 4)
    np.testing.assert_array_equal(trace.result, trace.operand("A") @ trace.operand("B"))
    assert trace.events["line"].all()


def test_a_returned_product_never_leaves_unset_memory():
    out = A @ B  # even where that memory holds the right result by chance
    with pytest.raises(TypeError):
        lk.matmul(A, B, kernel=only_returns, out=out)
    with pytest.raises(TypeError):
        lk.matmul(A, B, kernel=lambda a, b: None)
    with pytest.raises(ValueError, match=r"\(4,\).*\(2, 4\)"):
        lk.matmul(A, B, kernel=lambda a, b: a[0] @ b)


def test_a_wrong_function_that_returns_is_explained():
    def short(a, b):
        c = np.zeros((len(a), b.shape[1]))
        for i, j in np.ndindex(c.shape):
            for k in range(1, len(b)):
                c[i, j] += a[i, k] * b[k, j]
        return c

    report = lk.check(short)
    assert "a[0, 0] * b[0, 0]" in report.message and report.line in (4, 5)


def test_it_is_timed_at_a_size_where_it_is_right():
    def pairs(a, b):
        return sum(a[:, k : k + 2] @ b[k : k + 2] for k in range(0, len(b) - 1, 2)) + 0 * (a @ b)

    even, odd = lk.benchmark(pairs, [8, 9], budget=1).select("pairs").timings
    assert even.seconds and not odd.seconds and "check" in odd.note


@pytest.mark.slow
def test_its_keywords_can_be_tuned():
    found = lk.tune(in_blocks, 16, axes={"block": (0, 2, 8)}, budget=60)
    assert "ValueError" in found.cells[0,] and found.cells[2,] > 0 and found.cells[8,] > 0


def test_kernels_for_other_gpu_libraries_are_recognised(tmp_path, capsys):
    @cuda.jit
    def on_a_gpu(a, b, c):
        c[cuda.grid(2)] = 0

    assert "Numba CUDA" in lk.check(on_a_gpu).message
    with pytest.raises(lk.Unsupported, match="%%cuda"):
        lk.matmul(A, B, kernel=on_a_gpu)
    (path := tmp_path / "tiles.py").write_text(
        "import triton\n@triton.jit\ndef matmul(a, b, c): ..."
    )
    assert main(["check", str(path)]) == 1 and "Triton" in capsys.readouterr().out
