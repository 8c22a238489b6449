import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import guarded_product, plan_of

import labkit as lk

SIGNS = list(itertools.product(["i1", "u1"], repeat=2))
EDGES = st.sampled_from([1, 2, 3, 5, 6, 7, 15, 16, 17, 33, 64, 65, 131])


def any_bytes(rng, shape, dtype, order="C"):
    return rng.integers(0, 256, shape, "u1").view(dtype).copy(order)


@pytest.mark.parametrize("group", [2, 4])
@pytest.mark.parametrize("types", SIGNS)
@given(m=EDGES, n=EDGES, k=EDGES, orders=st.sampled_from(["CCC", "FFF", "CFC"]))
@pytest.mark.sampled(every=3)
def test_ragged_sizes_and_blocks(types, group, m, n, k, orders):
    rng = np.random.default_rng([m, n, k])
    a, b = any_bytes(rng, (m, k), types[0], orders[0]), any_bytes(rng, (k, n), types[1], orders[1])
    blocks = {"block_m": 24, "block_n": 32, "block_k": 21, "width": 16, "group": group}
    got = guarded_product(a, b, "i4", orders[2], kernel="cpu.int8", **blocks)
    np.testing.assert_array_equal(got, a.astype("i8") @ b)


@pytest.mark.parametrize("types", SIGNS)
def test_the_ends_of_each_type_neither_saturate_nor_stop_wrapping(types):
    k = 140_001  # the largest sums pass 2³¹
    x, y = (np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in types)
    got = lk.matmul(np.tile(x[:, None], k), np.tile(y, (k, 1)), kernel="cpu.int8")
    np.testing.assert_array_equal(got, (np.outer(x.astype("i8"), y) * k).astype("i4"), strict=True)


@pytest.mark.parametrize("types", SIGNS)
def test_auto_takes_it_on_any_number_of_threads(types, rng):
    a, b = any_bytes(rng, (301, 4200), types[0]), any_bytes(rng, (4200, 290), types[1])
    assert plan_of(a, b, "auto").kernel.name == "cpu.int8"
    for threads in (1, 5):
        np.testing.assert_array_equal(lk.matmul(a, b, threads=threads), a.astype("f8") @ b)


def test_other_types_are_refused():
    with pytest.raises(lk.Unsupported, match="uint8"):
        lk.matmul(np.ones((2, 2), "i2"), np.ones((2, 2), "i1"), kernel="cpu.int8")
