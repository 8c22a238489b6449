import numpy as np
import pytest

import labkit as lk


def test_worked_example(backend):
    a, b = np.arange(1, 11, dtype="f4").reshape(5, 2), np.arange(1, 13, dtype="f4").reshape(2, 6)
    assert lk.interleave_4x4(a, backend=backend).tolist() == [
        [1, 3, 5, 7, 2, 4, 6, 8],
        [9, 0, 0, 0, 10, 0, 0, 0],
    ]
    assert lk.transpose_1xw(b, backend=backend).tolist() == [
        [1, 2, 3, 4, 7, 8, 9, 10],
        [5, 6, 0, 0, 11, 12, 0, 0],
    ]


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (4, 16), (5, 17), (35, 33), (0, 3), (3, 0)])
def test_bits_move_as_the_maps_say(backend, dtype, shape, rng):
    size = np.dtype(dtype).itemsize
    bits = rng.integers(0, 256**size, shape, f"u{size}").copy("F")  # NaN payloads among them
    (rows, cols), w = shape, 16 // size
    i, j = np.indices(shape)
    interleaved = np.zeros((-(-rows // 4), 4 * cols), bits.dtype)
    interleaved[i // 4, 4 * j + i % 4] = bits
    transposed = np.zeros((-(-cols // w), rows * w), bits.dtype)
    transposed[j // w, i * w + j % w] = bits
    for function, expected in ((lk.interleave_4x4, interleaved), (lk.transpose_1xw, transposed)):
        got = function(bits.view(dtype), backend=backend)
        assert got.dtype == dtype
        np.testing.assert_array_equal(got.view(bits.dtype), expected, strict=True)


def test_refusals():
    with pytest.raises(ValueError, match="matrix"):
        lk.transpose_1xw(np.ones(3))
    with pytest.raises(ValueError, match="'gpu'"):
        lk.interleave_4x4(np.ones((2, 2)), backend="gpu")
