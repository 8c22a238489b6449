"""`labkit.cpu.vector`, as a learner uses it."""

import numba
import numpy as np
import pytest
from support import python

import labkit as lk
from labkit.cpu.vector import load, splat, store


@numba.njit
def double(a, c):
    for i in range(len(a)):
        store(c, i, 1, load(a, i, 1, 4) * 2)


@pytest.mark.parametrize("view", [np.asfortranarray, lambda x: x[:, ::-2], lambda x: x[::2, 1:]])
def test_lanes_follow_the_row_in_any_layout(view, rng):
    a, c = view(rng.random((6, 12), "f4")), view(np.zeros((6, 12), "f4"))
    double(a, c)
    np.testing.assert_array_equal(c[:, 1:5], 2 * a[:, 1:5])
    assert not c[:, 0].any() and not c[:, 5:].any()


def test_vectors_can_be_kept_in_a_list():
    code = """
import numba, numpy as np
from labkit.cpu.vector import load, splat, store
@numba.njit
def sums(a, c):
    totals = [splat(np.float32(0), 16) for _ in range(3)]
    for i in range(len(a)):
        totals[i % 3] += load(a, i, 0, 16)
    for i in range(3):
        store(c, i, 0, totals[i])
a, c = np.arange(144, dtype="f4").reshape(9, 16), np.zeros((3, 16), "f4")
for _ in range(50): sums(a, c)
print((c == a.reshape(3, 3, 16).sum(axis=0)).all())
"""
    assert python(code).strip() == "True"


@pytest.mark.parametrize("zero", [0.0, 0])
def test_a_plain_number_can_start_a_sum(zero):
    def total(a, c):
        totals = splat(zero, 8)
        for i in range(len(a)):
            totals += load(a, i, 0, 8)
        store(c, 0, 0, totals)

    for kernel in (total, numba.njit(total)):
        kernel(np.full((3, 8), 0.5, "f4"), c := np.zeros((1, 8), "f4"))
        assert (c == 1.5).all()


def test_a_mistake_with_vectors_is_named():
    @numba.njit
    def mine(a, b, c):
        store(c, 0, 0, load(a, 0, 0, 4) + load(b, 0, 0, 8))

    report = lk.check(mine)
    assert (report.problem, report.line) == ("compile", 3) and "lanes" in str(report)
