import numpy as np
import pytest
from support import split, usable

import labkit as lk
from labkit.opencl import tensor
from labkit.opencl.device import Device


@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
@pytest.mark.parametrize("name, along_rows", [("A", True), ("B", False)])
def test_splitting_and_packing_lose_almost_nothing(device, scale, name, along_rows, rng):
    lines, k = 37, 2100
    x = (rng.standard_normal((lines, k)) * scale * 10.0 ** rng.integers(-3, 4, (lines, 1))).astype(
        "f4"
    )
    x[5], x[6, 7] = 0, np.inf
    gpu = Device()
    strides = (k, 1) if along_rows else (1, lines)
    largest, packed = split(gpu, name, x if along_rows else x.T, lines, k, *strides)
    np.testing.assert_array_equal(largest, np.where(np.isfinite(x), abs(x), 0).max(axis=1))

    # The layout of mma.m16n8k16's A fragment: lane = (row, pair), value = (k half, row half, 0|1).
    with np.errstate(invalid="ignore"):
        whole = packed.astype("f8").sum(axis=3).reshape(len(packed), -1, 4, 8, 4, 2, 2, 2)
    if name == "B":
        whole = whole.swapaxes(5, 6)
    matrix = whole.transpose(0, 2, 6, 3, 1, 5, 4, 7).reshape(64 * len(packed), -1)
    assert not matrix[lines:].any() and not matrix[:, k:].any()
    back = np.ldexp(matrix[:lines, :k], np.frexp(largest)[1][:, None] - 15)
    assert np.isnan(back[6, 7])
    back[6, 7] = x[6, 7] = 0
    assert (abs(back - x) <= 2.0**-22 * abs(x) + 2.0**-39 * largest[:, None].astype("f8")).all()


@pytest.mark.parametrize("scales", [(1e-15, 1e-15), (1e15, 1e15), (1e-15, 1e15)])
def test_scaled_inputs(scales, rng):
    usable("cl.tensor")
    a, b = (rng.standard_normal((300, 300), "f4") * np.float32(scale) for scale in scales)
    exact = a.astype("f8") @ b
    assert np.linalg.norm(lk.matmul(a, b, kernel="cl.tensor") - exact) < 6e-7 * np.linalg.norm(
        exact
    )


def test_elsewhere_it_is_unsupported(device, monkeypatch, fresh_plans):
    monkeypatch.setattr(tensor, "available", lambda device: False)
    with pytest.raises(lk.Unsupported, match="NVIDIA.*cl.pipelined"):
        lk.matmul(np.ones((2, 2), "f4"), np.ones((2, 2), "f4"), kernel="cl.tensor")


def test_infinities_and_nan_never_become_numbers(rng):
    usable("cl.tensor")
    a, b = rng.standard_normal((2, 70, 70), "f4")
    a[3, 5], a[9, 0], b[7, 11] = np.inf, np.nan, -np.inf
    spoiled = np.zeros((70, 70), bool)
    spoiled[[3, 9]] = spoiled[:, 11] = True
    np.testing.assert_array_equal(np.isnan(lk.matmul(a, b, kernel="cl.tensor")), spoiled)
    huge = np.full((2, 2), 1e30, "f4")
    assert np.isposinf(lk.matmul(huge, huge, kernel="cl.tensor")).all()
