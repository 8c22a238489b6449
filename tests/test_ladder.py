"""Every rung against independent references."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FLOAT_RUNGS, SPLITTING, assert_product, guarded_product, usable

import labkit as lk

EDGES = st.sampled_from(
    [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 127, 128, 129]
)
FLOATS = ["float32", "float64"]


def unrollable(m, n):
    return m == n <= 5 or 6 <= m <= 10


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rung", FLOAT_RUNGS)
@given(m=EDGES, n=EDGES, k=EDGES, orders=st.sampled_from(["CCC", "FFF", "CFC", "FCF"]))
def test_ragged_sizes(rung, dtype, m, n, k, orders):
    usable(rung, dtype)
    if rung == "python.naive":
        m, n, k = m % 17 + 1, n % 19 + 1, k % 23 + 1
    if rung == "cpu.unrolled":
        m = m % 10 + 1
        n = m if m <= 5 else n
    rng = np.random.default_rng([m, n, k])
    a = rng.standard_normal((m, k)).astype(dtype, order=orders[0])
    b = rng.standard_normal((k, n)).astype(dtype, order=orders[1])
    assert_product(guarded_product(a, b, dtype, orders[2], kernel=rung), a, b)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rung", [*FLOAT_RUNGS, "auto"])
@pytest.mark.sampled(every=3)
def test_reference_blas(rung, dtype, rng):
    usable(rung, dtype)

    def padded(rows, cols):
        memory = np.full((rows + 1, cols), -1e10, dtype, order="F")
        memory[:rows] = rng.uniform(-1, 1, (rows, cols))
        return memory

    # Scaling is the same code for every rung. "auto" gets every pair, and the rest take turns.
    factors = itertools.cycle(itertools.product([0, 1, 0.7], [0, 1, 1.3]))
    for m, n, k in itertools.product([0, 1, 2, 3, 5, 9], repeat=3):
        if rung == "cpu.unrolled" and m and n and k and not unrollable(m, n):
            continue
        for flip_a, flip_b in itertools.product([False, True], repeat=2):
            a_memory = padded(k, m) if flip_a else padded(m, k)
            b_memory = padded(n, k) if flip_b else padded(k, n)
            a = a_memory[:-1].T if flip_a else a_memory[:-1]
            b = b_memory[:-1].T if flip_b else b_memory[:-1]
            kept = a_memory.copy(), b_memory.copy()
            wide_a, wide_b = a.astype(np.longdouble), b.astype(np.longdouble)
            product, size = wide_a @ wide_b, abs(wide_a) @ abs(wide_b)
            for alpha, beta in [(1, 0), *itertools.islice(factors, 9 if rung == "auto" else 1)]:
                c_memory = padded(m, n)
                c, old = c_memory[:-1], c_memory[:-1].astype(np.longdouble)
                lk.gemm(a, b, c, alpha=alpha, beta=beta, out=c, kernel=rung)
                bound = 16 * np.finfo(dtype).eps * (alpha * size + beta * abs(old))
                assert (abs(c - (alpha * product + beta * old)) <= bound).all(), (m, n, k)
                assert (c_memory[-1] == -1e10).all()
            assert (a_memory == kept[0]).all() and (b_memory == kept[1]).all()


@pytest.mark.parametrize("rung", FLOAT_RUNGS)
def test_nan_and_infinity_propagate(rung, rng):
    usable(rung)
    a, b = rng.uniform(1, 2, (7, 19)).astype("f4"), rng.uniform(1, 2, (19, 21)).astype("f4")
    a[1, 2], a[3, 4], b[4, 5], b[6, 20] = np.nan, 0, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b[None]).sum(axis=1)
    got = lk.matmul(a, b, kernel=rung)
    if rung in SPLITTING:  # an infinity becomes NaN there, but never a number
        expected[np.isinf(expected)] = np.nan
    np.testing.assert_allclose(got, expected, rtol=1e-5)


SETTINGS = [
    *(("cpu.reordered", {"loops": "".join(p)}) for p in itertools.permutations("ijk")),
    ("cpu.blocked", {"tile": 7}),
    ("cpu.simd", {"width": 4}),
    ("cpu.packed", {"block_m": 13, "block_n": 20, "block_k": 5, "width": 4}),
    ("cpu.packed", {"narrow": 0}),
    ("cpu.panels", {"block_m": 13, "block_n": 20, "block_k": 5, "width": 4}),
    ("cl.column", {"tile": 6, "per_item": 3}),
    ("cl.vector", {"tile": 24, "per_item": 8, "depth": 12}),
    ("cl.naive", {"group_x": 3, "group_y": 5}),
    ("cl.tiled", {"tile": 5}),
    ("cl.transposed", {"tile": 8, "pad": 0}),
    ("cl.register", {"tile": 12, "per_item": 3, "depth": 5}),
    ("cl.register", {"tile": 128, "per_item": 8, "depth": 16}),
    ("cl.pipelined", {"tile_m": 128, "tile_n": 128, "item_m": 8, "item_n": 8, "depth": 8}),
]


@pytest.mark.parametrize(("rung", "params"), SETTINGS)
def test_settings(rung, params, rng):
    usable(rung)
    a, b = rng.standard_normal((133, 37), "f4"), rng.standard_normal((37, 141), "f4")
    assert_product(guarded_product(a, b, "f4", kernel=rung, **params), a, b)


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize(
    "sizes",
    [
        (2061, 37, 390), (301, 1100, 771), (3001, 1, 700), (1, 3001, 701), (1, 1, 9000),
        (33, 67, 20_011), (7, 600, 5003),
    ],
)  # fmt: skip
@pytest.mark.parametrize("order", "CF")
def test_packed_across_its_cache_blocks(sizes, threads, order, rng):
    m, n, k = sizes
    a = rng.standard_normal((m, k), "f4").copy(order)
    b = rng.standard_normal((k, n), "f4").copy(order)
    assert_product(guarded_product(a, b, "f4", order, kernel="cpu.packed", threads=threads), a, b)


@pytest.mark.parametrize(
    "rung", ["cl.column", "cl.register", "cl.vector", "cl.pipelined", *SPLITTING]
)
@pytest.mark.parametrize("sizes", [(1537, 1665, 131), (2048, 2304, 64), (600_001, 3, 2)])
def test_sizes_that_fill_a_gpu(rung, sizes, rng):
    usable(rung)
    m, n, k = sizes
    a, b = rng.standard_normal((m, k), "f4"), rng.standard_normal((k, n), "f4")
    assert_product(guarded_product(a, b, "f4", kernel=rung), a, b)


def test_every_rung_describes_itself():
    for rung in lk.kernels():
        assert rung.idea and len(rung.source.splitlines()) > 2
        assert rung.untraceable or set(rung.trace_settings) == set(rung.params)


def test_dot_keeps_four_sums():
    x, ones = np.array([1e8, 1, 1, 1, -1e8, 1, 1, 1], "f4"), np.ones(8, "f4")
    assert lk.matmul(x, ones, kernel="cpu.dot") == 6
    assert lk.matmul(x, ones, kernel="cpu.naive") == 3
    leftovers_join_sum_0 = np.array([1e8, 1, 1, 1, 1, -1e8], "f4")
    assert lk.matmul(leftovers_join_sum_0, ones[:6], kernel="cpu.dot") == 3


def test_float16_is_summed_in_float32(device, rng):
    for m in (1, 7):
        a, b = (
            rng.integers(0, 4, (m, 3001)).astype("f2"),
            rng.integers(0, 4, (3001, 19)).astype("f2"),
        )
        for rung in ("cl.reshaped", "cl.mma", "auto"):
            got = lk.matmul(a, b, kernel=rung)
            np.testing.assert_array_equal(got, (a.astype("f8") @ b).astype("f2"), strict=True)
