"""The shapes for which cpu.packed packs nothing, or prefetches its next block."""

import numpy as np
import pytest
from support import assert_product, guarded_product

import labkit as lk


@pytest.mark.parametrize(
    "m, n, k",
    [(301, 70, 101), (5, 1001, 200), (23, 449, 211), (30_000, 65, 31), (35, 1100, 1030)],
)
def test_threads_do_not_change_the_bits(m, n, k, rng):
    a, b = rng.standard_normal((m, k), "f4"), rng.standard_normal((k, n), "f4")
    assert_product(alone := guarded_product(a, b, "f4", threads=1), a, b)
    for threads in (2, 3, 7):
        np.testing.assert_array_equal(guarded_product(a, b, "f4", threads=threads), alone)


def test_a_repeated_call_follows_the_layout_and_the_type_of_its_operands(rng):
    x = rng.integers(-9, 9, (12, 12)).astype("f4")
    unaligned = np.ndarray(x.shape, "f4", np.empty(x.nbytes + 1, "u1"), 1)
    unaligned[:] = x
    for a in [x, x.T, x[::-1], x.astype("i4"), x.astype(">f4"), unaligned, x[0]] * 2:
        first, second = lk.matmul(a, x), lk.matmul(a, x)
        assert not np.shares_memory(first, second)
        np.testing.assert_array_equal(second, a @ x)
    assert (lk.matmul(x, x, semiring="min_plus") == (x[:, :, None] + x).min(axis=1)).all()
