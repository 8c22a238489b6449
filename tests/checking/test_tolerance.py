"""Rounding is allowed for, and nothing more."""

import numpy as np
import pytest

import labkit as lk
from labkit.bench.problem import Problem, WrongResult
from labkit.bench.results import Case
from labkit.core.spec import wrong_cells

SIZES = [(1, 1, 1), (3, 2, 7), (1, 1, 200), (8, 8, 200), (40, 30, 64), (4, 4, 1500), (2, 3, 9000)]


def in_order(a, b):
    """The least exact honest product: every product and every sum is rounded to the type."""
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=a.dtype)[:, -1]


def passes(spec, size, kernel):
    def is_right(inputs):
        expected = spec.expected(inputs)
        allowed = spec.allowed_error(size, inputs, expected)
        return not wrong_cells(kernel(*inputs).astype(spec.dtype), expected, allowed).any()

    return all(map(is_right, [spec.inputs(size), *(x for _, x in spec.corners(size))]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_product(size, dtype):
    spec = lk.Spec(np.matmul, dtype=dtype)
    assert passes(spec, size, in_order) and passes(spec, size, np.matmul)
    assert not passes(spec, size, lambda a, b: 0.85 * (a @ b))
    assert not passes(spec, size, lambda a, b: a[:, 1:] @ b[1:])


def test_honest_float16_at_random_sizes(rng):
    spec = lk.Spec(np.matmul, dtype="float16")
    for _ in range(150):
        size = (*map(int, rng.integers(1, 12, 2)), int(2 ** rng.uniform(0, 11)))
        assert passes(spec, size, in_order), size


@pytest.mark.parametrize("size", [(5, 3, 900), (900, 3, 5)])
def test_a_sum_along_another_axis(size):
    spec = lk.Spec(lambda a: a.sum(axis=0), lambda m, n, k: [(m, n)], "float16")
    assert passes(spec, size, lambda a: np.cumsum(a, axis=0, dtype=a.dtype)[-1])
    assert not passes(spec, size, lambda a: a[1:].sum(axis=0))


def test_through_the_whole_check():
    spec, kernels = lk.Spec(np.matmul, dtype="float16"), [in_order, lambda a, b: a[:, 1:] @ b[1:]]
    assert [lk.check(x, spec, sizes=[(4, 4, 2000)]).ok for x in kernels] == [True, False]


def test_the_benchmark_times_no_float16_result_that_is_too_small():
    problem = Problem(Case(16, 16, 4096, "float16"))
    problem.verify(right := in_order(problem.a, problem.b))
    with pytest.raises(WrongResult):
        problem.verify(right * np.float16(0.85))
