import numpy as np
import pytest

import labkit as lk


def reference(a, b, c, p, alpha, beta):
    def times(x, y):
        return (np.int64(x) * np.int64(y) + 2 ** (p - 1)) // 2**p

    total = np.zeros(c.shape, np.int64)
    for k in range(a.shape[1]):
        total = np.clip(total + times(a[:, [k]], b[[k]]), -32768, 32767)
    d = np.clip(times(np.clip(total, -128, 127), alpha), -128, 127)
    return np.clip(d + np.clip(times(beta, c), -128, 127), -128, 127).astype(np.int8)


def test_worked_examples(backend):
    def run(*args, **kwargs):
        return lk.fixed_gemm(*args, frac_bits=4, backend=backend, **kwargs).tolist()

    a, b = [[24, -8], [4, 32]], [[16, 40], [-12, 3]]
    assert run(a, b) == [[30, 59], [-20, 16]]
    assert run(a, b, np.full((2, 2), 10), alpha=0.5, beta=1.25) == [[28, 43], [3, 21]]
    assert run([[1] * 16], [[7]] * 16) == [[0]]
    assert run([[64, 64]], [[64], [64]], alpha=0.25) == [[32]]


@pytest.mark.parametrize("p", range(1, 7))
@pytest.mark.parametrize("sizes", [(1, 1, 1), (4, 16, 3), (5, 17, 40), (35, 31, 9), (2, 3, 0)])
@pytest.mark.parametrize("top", [8, 128])
def test_against_the_formula(backend, p, sizes, top, rng):
    m, n, k = sizes
    a, b, c = (rng.integers(-top, top, shape, np.int8) for shape in ((m, k), (k, n), (m, n)))
    alpha, beta = rng.integers(-128, 128, 2)
    kept = c.copy()
    got = lk.fixed_gemm(a, b, c, frac_bits=p, alpha=alpha / 2**p, beta=beta / 2**p, backend=backend)
    np.testing.assert_array_equal(got, reference(a, b, kept, p, alpha, beta), strict=True)
    assert (c == kept).all()


def test_the_sum_saturates_in_order(backend):
    # Five terms of 8065 stop at 32767, and four of -8128 and one of -254 leave 1, not 7559.
    a, b = np.full((1, 10), 127), np.array([[127]] * 5 + [[-128]] * 4 + [[-4]])
    assert lk.fixed_gemm(a, b, frac_bits=1, backend=backend).tolist() == [[1]]


def test_conversions():
    x = [0.25, -0.25, 0.75, 0.49999999999999994 / 2, 100, -np.inf]
    assert lk.to_fixed(x, 1).tolist() == [1, -1, 2, 0, 127, -128]
    every = np.arange(-128, 128, dtype=np.int8)
    np.testing.assert_array_equal(lk.to_fixed(lk.from_fixed(every, 6), 6), every, strict=True)


def test_refusals():
    with pytest.raises(ValueError, match="frac_bits"):
        lk.to_fixed(1, 7)
    with pytest.raises(ValueError, match=r"NaN.*\(1,\)"):
        lk.to_fixed([0, np.nan], 4)
    with pytest.raises(TypeError, match="to_fixed"):
        lk.fixed_gemm([[0.5]], [[1]], frac_bits=4)
    with pytest.raises(ValueError, match="300"):
        lk.fixed_gemm([[300]], [[1]], frac_bits=4)
