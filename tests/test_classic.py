import numpy as np
import pytest
from support import plan_of

import labkit as lk
from labkit.opencl.rungs import private_block

CASES = [
    (33, 33, "f4", "threaded", "threaded"),
    (33, 32, "f8", "axpy", "axpy"),
    (1, 1, "f8", "dot", "unrolled"),
    (5, 5, "f8", "axpy", "unrolled"),
    (5, 5, "f4", "axpy", "axpy"),
    (7, 1, "f8", "dot", "axpy"),
    (6, 40, "f8", "axpy", "unrolled"),
    (10, 2, "f8", "axpy", "unrolled"),
    (11, 2, "f8", "axpy", "axpy"),
    (1, 40, "f4", "axpy", "dot"),
]


@pytest.mark.parametrize(("m", "n", "dtype", "row_major", "column_major"), CASES)
def test_choose_names_what_runs(m, n, dtype, row_major, column_major):
    for order, name in (("C", row_major), ("F", column_major)):
        choice = lk.choose(m, n, dtype, order)
        assert choice.name == f"cpu.{name}" and "major" in choice.reason
        if m * n > 1:  # a single row and a single column have no order
            a, b = np.ones((m, 3), dtype, order), np.ones((3, n), dtype, order)
            (call,) = plan_of(a, b, "cpu.classic").recording.calls
            assert call.program.file == name


def test_choose_refuses_nonsense():
    with pytest.raises(ValueError, match="order"):
        lk.choose(3, 3, "f4", "X")
    with pytest.raises(TypeError, match="int32"):
        lk.choose(3, 3, "i4", "C")


def test_cl_classic_is_private_only_when_all_are_column_major(device):
    for orders, file in (("FF", "private.cl"), ("FC", "naive.cl"), ("CC", "naive.cl")):
        a, b = np.ones((4, 3), "f4", orders[0]), np.ones((3, 5), "f4", orders[1])
        (call,) = plan_of(a, b, "cl.classic").recording.calls
        assert call.program.source.name == file


def test_private_block():
    assert private_block(m=24, n=20, k=12) == (8, 4)
    assert private_block(m=33, n=64, k=63) == (1, 1)
    assert private_block(m=64, n=64, k=64) == (16, 8)
