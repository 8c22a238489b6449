import numpy as np
import pytest
from support import SPLITTING, assert_product, guarded_product, split, usable

import labkit as lk
from labkit.core.semiring import SEMIRINGS
from labkit.ladder import fastest
from labkit.opencl import device as devices
from labkit.opencl import hopper, warpgroups
from labkit.opencl.device import Device


@pytest.fixture
def pretend(device, monkeypatch, fresh_plans):
    """Give the device another compute capability."""
    facts = devices._facts

    def give(generation):
        monkeypatch.setattr(devices, "_facts", lambda x: (*facts(x)[:2], generation))

    return give


@pytest.mark.parametrize("scale", [1, 1e-15, 1e15])
@pytest.mark.parametrize("k", [1, 128, 2100])
def test_splitting_loses_almost_nothing(device, scale, k, rng):
    m, n = 37, 70
    lines = rng.standard_normal((m + n, k)) * scale * 10.0 ** rng.integers(-3, 4, (m + n, 1))
    lines = lines.astype("f4")
    lines[[5, m + 5]], lines[[6, m + 6], -1] = 0, np.inf
    a, a_largest, b, b_largest = split(Device(), lines[:m], lines[m:].T)
    largest = np.r_[a_largest[:m], b_largest[:n]]
    np.testing.assert_array_equal(largest, np.where(np.isfinite(lines), abs(lines), 0).max(axis=1))

    high, low = np.r_[a[:m, :k], b[:, :n].T], np.r_[a[m:, :k], b[:, b.shape[1] // 2 :][:, :n].T]
    with np.errstate(invalid="ignore"):
        back = np.ldexp(high.astype("f8") + low, np.frexp(largest)[1][:, None] - 15)
    np.testing.assert_array_equal(np.isnan(back), np.isinf(lines))
    allowed = 2.0**-22 * abs(lines) + 2.0**-39 * largest[:, None].astype("f8")
    assert (abs(back - lines) <= allowed)[np.isfinite(lines)].all()


@pytest.mark.parametrize("rung", SPLITTING)
@pytest.mark.parametrize(
    "scales", [(1e-15, 1e-15), (1e15, 1e15), (1e-15, 1e15), (1e-36, 1e36), (1e-18, 1e-17)]
)
def test_scaled_inputs(rung, scales, rng):
    usable(rung)
    a, b = (rng.standard_normal((300, 300), "f4") * np.float32(scale) for scale in scales)
    exact = a.astype("f8") @ b
    assert np.linalg.norm(lk.matmul(a, b, kernel=rung) - exact) < 6e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("rung", SPLITTING)
def test_infinities_and_nan_never_become_numbers(rung, rng):
    usable(rung)
    a, b = rng.standard_normal((2, 70, 70), "f4")
    a[3, 5], a[9, 0], b[7, 11] = np.inf, np.nan, -np.inf
    spoiled = np.zeros((70, 70), bool)
    spoiled[[3, 9]] = spoiled[:, 11] = True
    np.testing.assert_array_equal(np.isnan(lk.matmul(a, b, kernel=rung)), spoiled)


@pytest.mark.parametrize("rung", SPLITTING)
def test_the_ends_of_float32(rung):
    usable(rung)
    x = np.float32([0, 2.0**-149, 2.0**-126, 2.0**-70, 1, 2.0**70, -(2.0**127)])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(lk.matmul(x[:, None], x[None], kernel=rung), np.outer(x, x))


@pytest.mark.parametrize("rung", SPLITTING)
def test_many_stages_give_the_same_bits_each_time(rung, rng):
    usable(rung)
    a, b = rng.standard_normal((1700, 4099), "f4"), rng.standard_normal((4099, 2301), "f4")
    assert_product(first := lk.matmul(a, b, kernel=rung), a, b)
    assert all((lk.matmul(a, b, kernel=rung) == first).all() for _ in range(5))


@pytest.mark.parametrize("rung", [*SPLITTING, "cl.wgmma"])
@pytest.mark.parametrize("generation", [(0, 0), (7, 5)])
def test_elsewhere_it_is_unsupported(rung, generation, pretend):
    pretend(generation)
    with pytest.raises(lk.Unsupported, match="NVIDIA.*cl.pipelined"):
        lk.matmul(np.ones((2, 2), "f2"), np.ones((2, 2), "f2"), kernel=rung)


def test_warpgroups_refuse_a_later_gpu_and_a_binary_that_they_cannot_use(pretend):
    pretend((10, 0))
    with pytest.raises(lk.Unsupported, match="capability 9.0"):
        lk.matmul(np.ones((2, 2), "f4"), np.ones((2, 2), "f4"), kernel="cl.warpgroup")
    with pytest.raises(lk.Unsupported, match="edits the driver's PTX"):
        hopper.edit(1024)(b"\x7fELF")
    with pytest.raises(lk.Unsupported, match="driver 570"):
        hopper.edit(1024)(b".version 8.4\n.target sm_90")


@pytest.mark.parametrize(
    "generation, is_accepted, rung",
    [((9, 0), True, "cl.wgmma"), ((9, 0), False, "cl.mma"), ((8, 6), True, "cl.mma"),
     ((7, 5), True, None)],
)  # fmt: skip
def test_auto_takes_tensor_cores_for_float16_alone(
    generation, is_accepted, rung, pretend, monkeypatch
):
    def compile_source(*arguments):
        if not is_accepted:
            raise lk.Unsupported("the driver refuses it")

    def choice(*types, semiring="plus_times"):
        given = [np.dtype(x) for x in types]
        return fastest((300,) * 3, (), np.dtype("f4"), given, SEMIRINGS[semiring], Device())

    pretend(generation)
    monkeypatch.setattr(warpgroups, "compile_source", compile_source)
    assert (choice("f2", "f2").name if choice("f2", "f2").tensor_cores else None) == rung
    for other in choice("f4", "f4"), choice("f2", "f4"), choice("f2", "f2", semiring="min_plus"):
        assert not other.tensor_cores


RAGGED = [
    (1, 1, 1), (128, 64, 64), (129, 65, 63), (3, 700, 9), (300, 4, 1030), (257, 520, 136),
    (2051, 2306, 131), (17100, 20, 70),
]  # fmt: skip


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "rung, dtype, tile_n",
    [*(("cl.wgmma", "f2", x) for x in (None, 64, 128, 192, 256)), ("cl.warpgroup", "f2", None),
     ("cl.warpgroup", "f4", 64), ("cl.warpgroup", "f4", 128)],
)  # fmt: skip
def test_warpgroups_on_ragged_sizes(rung, dtype, tile_n, order, to_device, rng):
    usable(rung)
    for m, n, k in RAGGED:
        a, b = (rng.integers(-3, 4, shape).astype(dtype, order) for shape in ((m, k), (k, n)))
        # Whatever is written beyond the result lands in the rest of its buffer.
        memory = to_device(np.full(m * n + 4096, np.nan, dtype))
        out = memory[: m * n].reshape((m, n), order=order)
        lk.matmul(to_device(a), to_device(b), out=out, kernel=rung, tile_n=tile_n)
        np.testing.assert_array_equal(out.get(), a.astype("f4") @ b.astype("f4"))
        assert np.isnan(memory.get()[m * n :]).all()


@pytest.mark.parametrize("rung", ["auto", "cl.mma", "cl.wgmma", "cl.warpgroup"])
def test_float16_views_stacks_and_empty_products(rung, to_device, rng):
    usable(rung)
    x = rng.integers(-3, 4, (2, 40, 48)).astype("f2")
    there, wide = to_device(x), x.astype("f4")
    for view in (
        lambda x: (x[0, ::2, 1:30], x[1, 3:32, ::-3]), lambda x: (x[0].T, x[1]),
        lambda x: (x[:, :, :40], x), lambda x: (x[1, 2], x[0].T),
    ):  # fmt: skip
        got = lk.matmul(*view(there), kernel=rung).get()
        np.testing.assert_array_equal(got, np.matmul(*view(wide)).astype("f2"), strict=True)
    out = to_device(np.full((3, 5), np.nan, "f2"))
    lk.matmul(x[0, :3, :0], x[0, :0, :5], out=out, kernel=rung)
    assert not out.get().any()


@pytest.mark.parametrize("rung", ["auto", "cl.mma", "cl.wgmma"])
def test_gemm_scales_the_sums_before_they_are_rounded_to_float16(rung, device, to_device):
    usable(rung)
    a = np.full((20, 32), 256, "f2")  # each sum is 2 ** 21, far beyond float16
    expected = np.full((20, 20), 2048, "f2")
    got = lk.gemm(a, a.T, alpha=2**-10, kernel=rung, device=device)
    np.testing.assert_array_equal(got, expected, strict=True)
    got = lk.gemm(to_device(a), to_device(a).T, alpha=2**-10, kernel=rung).get()
    np.testing.assert_array_equal(got, expected, strict=True)


def test_wgmma_is_as_accurate_as_float16_allows_and_gives_the_same_bits_each_time(rng):
    usable("cl.wgmma")
    a, b = (rng.standard_normal(shape, "f4").astype("f2") for shape in ((1700, 4096), (4096, 2304)))
    first, exact = lk.matmul(a, b, kernel="cl.wgmma"), a.astype("f8") @ b.astype("f8")
    assert np.linalg.norm(first - exact) < 1.01 * np.linalg.norm(exact.astype("f2") - exact)
    assert all((lk.matmul(a, b, kernel="cl.wgmma") == first).all() for _ in range(5))


@pytest.mark.parametrize("n", [70, 72])
def test_wgmma_keeps_infinities_and_nan_where_they_belong(n, rng):
    usable("cl.wgmma")
    a, b = rng.integers(1, 4, (2, n, n)).astype("f2")
    a[3, -1], a[9, 0], b[7, 11], b[0, -1] = np.inf, np.nan, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(lk.matmul(a, b, kernel="cl.wgmma"), a @ b)


@pytest.mark.parametrize("tile", [16, 32, 64])
@pytest.mark.parametrize("order, settings", [("C", {"warps": 2}), ("F", {"warps": 1, "model": 1})])
def test_mma_on_ragged_sizes(device, tile, order, settings, rng):
    for m, n, k in [(1, 1, 1), (16, 8, 16), (17, 9, 15), (67, 131, 45), (130, 3, 257)]:
        a, b = (rng.standard_normal(shape).astype("f2", order) for shape in ((m, k), (k, n)))
        got = guarded_product(a, b, "f2", order, kernel="cl.mma", tile=tile, **settings)
        np.testing.assert_allclose(got, a.astype("f8") @ b, rtol=2**-10, atol=1e-5)


def test_mma_on_a_size_that_fills_a_gpu(rng):
    usable("cl.tensor")
    a, b = (rng.integers(-3, 4, shape).astype("f2") for shape in ((2051, 131), (131, 2305)))
    assert_product(guarded_product(a, b, "f2", kernel="cl.mma"), a, b)


@pytest.mark.parametrize("rung", ["cl.mma", "cl.wgmma"])
def test_the_ends_of_float16(rung):
    usable(rung)
    a = np.float16([[65504, -65504, 1], [2**-24, 0, 0], [np.inf, 1, 1], [np.nan, 0, 0]])
    b = np.float16([[256, 2**15], [256, 0], [0, 0]])
    expected = np.float16([[0, np.inf], [2**-16, 2**-9], [np.inf, np.inf], [np.nan, np.nan]])
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=rung), expected)


def test_the_model_runs_cl_tensor_on_any_device(device, rng):
    a, b = rng.standard_normal((37, 150), "f4"), rng.standard_normal((150, 141), "f4")
    assert_product(guarded_product(a, b, "f4", kernel="cl.tensor", model=1), a, b)


def test_the_model_is_not_timed_as_if_it_were_tensor_cores(pretend):
    pretend((0, 0))
    assert "no tensor cores" in lk.benchmark("cl.mma", 16, budget=0.1).find("cl.mma").note
