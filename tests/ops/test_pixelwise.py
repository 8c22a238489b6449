import numpy as np
import pytest

import labkit as lk
from labkit import Quant


def plain(a, b, shift, overflow, dtype):
    wide = (a.astype(np.int64) * b) >> shift
    limits = np.iinfo(dtype)
    return (wide if overflow == "wrap" else np.clip(wide, limits.min, limits.max)).astype(dtype)


def quantised(a, b, qa, qb, qout, scale):
    f, limits = np.float32, np.iinfo(a.dtype)
    x = (a.astype("i4") - qa.zero_point).astype(f) * f(qa.scale)
    y = (b.astype("i4") - qb.zero_point).astype(f) * f(qb.scale)
    level = np.rint(((x * y) * f(scale)) / f(qout.scale) + f(qout.zero_point))
    return np.clip(level, limits.min, limits.max).astype(a.dtype)


def all_pairs(dtype):
    every = np.arange(256).astype(dtype)
    return every[:, None], every[None, :]


EXAMPLES = [
    ("u1", [200, 16, 255, 3], [2, 16, 255, 5], 0, "u1", [255, 255, 255, 15], [144, 0, 1, 15]),
    ("u1", [255, 200], [255, 200], 0, "i2", [32767, 32767], [-511, -25536]),
    ("i2", [-3, 3, -1, 300], [1, 1, 1, 300], 1, "i2", [-2, 1, -1, 32767], [-2, 1, -1, -20536]),
]


@pytest.mark.parametrize(("given", "a", "b", "shift", "dtype", "saturate", "wrap"), EXAMPLES)
def test_worked_examples(backend, given, a, b, shift, dtype, saturate, wrap):
    a, b = np.array(a, given), np.array(b, given)
    for overflow, expected in (("saturate", saturate), ("wrap", wrap)):
        got = lk.pixelwise_mul(a, b, shift=shift, overflow=overflow, dtype=dtype, backend=backend)
        assert got.tolist() == expected


def test_quantised_worked_examples(backend):
    def run(dtype, a, b, *quants):
        a, b = np.array(a, dtype), np.array(b, dtype)
        return lk.pixelwise_mul_quantized(a, b, *(Quant(*q) for q in quants), backend=backend)

    got = run("u1", [130, 138, 0, 255], [14, 30, 255, 255], (0.5, 128), (0.25, 10), (0.5, 100))
    assert got.tolist() == [102, 150, 0, 255]
    odd = [1, 3, 5, -1, -3]
    assert run("i1", odd, [1] * 5, (0.5, 0), (1, 0), (1, 0)).tolist() == [0, 2, 2, 0, -2]
    assert run("i1", odd, [1] * 5, (0.5, 0), (1, 0), (1, 1)).tolist() == [2, 2, 4, 0, 0]


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_all_65536_pairs(backend, dtype):
    a, b = all_pairs(dtype)
    for overflow in ("saturate", "wrap"):
        for shift in range(16):
            got = lk.pixelwise_mul(a, b, shift=shift, overflow=overflow, backend=backend)
            np.testing.assert_array_equal(got, plain(a, b, shift, overflow, dtype), strict=True)
    for *quants, scale in [
        (Quant(0.1, 3), Quant(0.3, 100), Quant(7 / 3, 17), 1 / 3),
        (Quant(1 / 255), Quant(1 / 255), Quant(1 / 255), 1),
        (Quant(1e9, 127), Quant(1e9), Quant(1e-9), 1),  # far beyond int32
    ]:
        got = lk.pixelwise_mul_quantized(a, b, *quants, scale=scale, backend=backend)
        np.testing.assert_array_equal(got, quantised(a, b, *quants, scale), strict=True)


@pytest.mark.parametrize("types", [("i4", "i4", "i4"), ("u1", "i2", "i1"), ("i4", "i1", "u1")])
@pytest.mark.parametrize("overflow", ["saturate", "wrap"])
def test_mixed_and_wide_types(backend, types, overflow, rng):
    a, b = (rng.integers(np.iinfo(t).min, np.iinfo(t).max, (9, 37), t) for t in types[:2])
    got = lk.pixelwise_mul(a, b, shift=3, overflow=overflow, dtype=types[2], backend=backend)
    np.testing.assert_array_equal(got, plain(a, b, 3, overflow, types[2]), strict=True)


@pytest.mark.parametrize("width", [1, 2, 3, 5, 8, 15, 16, 17, 37])
def test_leftovers_strides_and_in_place(backend, width, rng):
    quants = Quant(0.01, -5), Quant(0.02, 7), Quant(0.5, 1)
    memory = rng.integers(-999, 999, (2, 3, 2 * width), np.int16)
    a, kept = memory[:, ::-1, ::2], memory.copy()
    for b in (a[0, 0].copy(), a[:, :1, :1].copy(), a[::-1], np.int16(3), a.astype(">i2")):
        expected = quantised(a, b, *quants, 1)
        assert lk.pixelwise_mul_quantized(a, b, *quants, out=a, backend=backend) is a
        np.testing.assert_array_equal(a, expected)
        assert (memory[..., 1::2] == kept[..., 1::2]).all()
        memory[...] = kept


def test_long_runs_that_overlap_their_output(backend, rng):
    x = rng.integers(0, 256, 200_001, np.uint8)
    expected = plain(x[:-1], x[1:], 7, "saturate", "u1")
    assert (lk.pixelwise_mul(x[:-1], x[1:], shift=7, out=x[1:], backend=backend) == expected).all()
    assert lk.pixelwise_mul(x[:0], x[:1], backend=backend).shape == (0,)


def test_refusals():
    x, one = np.ones(3, "u1"), Quant(1)
    for scale in (0, -1, np.inf, np.nan, 1e-60, 1e60):
        with pytest.raises(ValueError, match="scale"):
            Quant(scale)
    with pytest.raises(ValueError, match="qb.*255"):
        lk.pixelwise_mul_quantized(x, x, one, Quant(1, -1), one)
    with pytest.raises(TypeError, match="int8"):
        lk.pixelwise_mul_quantized(x, x.astype("i1"), one, one, one)
    with pytest.raises(ValueError, match="shift"):
        lk.pixelwise_mul(x, x, shift=16)
    with pytest.raises(TypeError, match="float64"):
        lk.pixelwise_mul(x, np.ones(3))
    with pytest.raises(ValueError, match="broadcast"):
        lk.pixelwise_mul(x, x[:2])
