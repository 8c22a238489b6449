import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SEMIRING_RUNGS, guarded_product, semiring_reference, usable

import labkit as lk

NAMES = ["min_plus", "max_plus", "max_min", "min_max", "plus_max"]
# Each pair costs a compile per rung, so the wide types go where their arithmetic differs.
PAIRS = [
    *((name, dtype) for name in NAMES for dtype in ("float32", "int32")),
    ("min_plus", "float64"), ("max_plus", "int64"), ("plus_times", "int32"),
    ("plus_times", "int64"), ("or_and", "bool"), ("or_and", "uint8"),
]  # fmt: skip
ROWS = st.sampled_from([1, 5, 6, 7, 15, 16, 17, 65])
COLUMNS = st.sampled_from([1, 63, 64, 65, 129])
DEPTHS = st.sampled_from([1, 7, 15, 16, 17, 33, 65])


def operand(rng, shape, name, dtype):
    if name == "or_and":
        return (rng.integers(1, 256, shape) * (rng.random(shape) < 0.2)).astype(dtype)
    x = rng.integers(-50, 50, shape).astype(dtype)
    if not name.startswith("plus"):
        integer = x.dtype.kind == "i"
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if integer else (-np.inf, np.inf)
        for extreme in (low, high, low + 9, high - 9):
            x[rng.random(shape) < 0.02] = extreme
    return x


@pytest.mark.parametrize(
    ("rung", "name", "dtype"),
    [(rung, *pair) for rung in SEMIRING_RUNGS for pair in PAIRS]
    + [("cl.pipelined", name, "float32") for name in NAMES],
)
@settings(max_examples=8)
@given(m=ROWS, n=COLUMNS, k=DEPTHS)
@pytest.mark.sampled(every=3)
def test_against_broadcasting(rung, name, dtype, m, n, k):
    usable(rung)
    if rung == "python.naive":
        m, n, k = m % 7 + 1, n % 5 + 1, k % 11 + 1
    rng = np.random.default_rng([m, n, k])
    a, b = operand(rng, (m, k), name, dtype), operand(rng, (k, n), name, dtype)
    params = {"block_k": 16} if rung == "cpu.packed" else {}
    got = guarded_product(a, b, dtype, kernel=rung, semiring=name, **params)
    np.testing.assert_array_equal(got, semiring_reference(name, a, b), strict=True)


EXAMPLES = [
    ("min_plus", "f4", [[0, 3], [7, 1]], [[0, 2], [5, 0]], [[0, 2], [6, 1]]),
    ("min_plus", "i4", [[0, 3], [7, 1]], [[0, 2], [5, 0]], [[0, 2], [6, 1]]),
    ("max_plus", "f4", [[0, 3], [7, 1]], [[0, 2], [5, 0]], [[8, 3], [7, 9]]),
    ("max_min", "f4", [[5, 3], [2, 8]], [[4, 1], [6, 7]], [[4, 3], [6, 7]]),
    ("min_max", "f4", [[5, 3], [2, 8]], [[4, 1], [6, 7]], [[5, 5], [4, 2]]),
    ("min_plus", "f4", [[1, 2, 3], [4, 5, 6]], [[7, 8], [9, 10], [11, 12]], [[8, 9], [11, 12]]),
    ("plus_max", "f4", [[1, 5, -2], [4, 0, 3]], [[2, 7], [1, -1], [6, 3]], [[13, 15], [11, 10]]),
    ("min_plus", "f4", [[np.inf, -np.inf]], [[-np.inf], [np.inf]], [[np.inf]]),
    ("min_plus", "i4", [[2**31 - 1, 2**31 - 9]], [[-5], [100]], [[2**31 - 1]]),
]


@pytest.mark.parametrize(("name", "dtype", "a", "b", "c"), EXAMPLES)
@pytest.mark.parametrize("rung", ["auto", "python.naive", "cl.tiled"])
def test_worked_examples(rung, name, dtype, a, b, c):
    usable(rung)
    assert (
        lk.matmul(np.array(a, dtype), np.array(b, dtype), semiring=name, kernel=rung).tolist() == c
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rung", SEMIRING_RUNGS)
def test_own_semiring_that_minds_order_and_padding(rung, order, rng):
    usable(rung)
    ring = lk.Semiring("lopsided", "x + y", "x * 2 + 1 if x > y else -y + 3", identity=0)
    for n in (67, 1):
        a = rng.integers(-9, 9, (67, 5)).astype("f4", order=order)
        b = rng.integers(-9, 9, (5, n)).astype("f4", order=order)
        x, y = a[:, :, None], b[None]
        expected = np.where(x > y, x * 2 + 1, 3 - y).sum(axis=1)
        got = lk.matmul(a, b, semiring=ring, kernel=rung)
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("combine", ["x / y", "__import__('os')", "x +", "x & y", max])
def test_own_semiring_is_refused_when_it_cannot_be_compiled(combine):
    with pytest.raises(ValueError, match="mine"):
        lk.Semiring("mine", "max(x, y)", combine, 0)


@pytest.mark.parametrize("name", NAMES)
def test_nan_is_refused_with_its_position(name):
    b = np.ones((3, 4))
    b[2, 1] = np.nan
    with pytest.raises(ValueError, match=r"b .*NaN.*\(2, 1\)"):
        lk.matmul(np.ones((2, 3)), b, semiring=name)


def test_an_empty_sum_is_the_identity():
    a, b = np.ones((2, 0), "i4"), np.ones((0, 3), "i4")
    assert (lk.matmul(a, b, semiring="min_plus") == 2**31 - 1).all()
    assert (lk.matmul(a.astype("f4"), b, semiring="max_min") == -np.inf).all()


def test_wrong_types_and_rungs_are_named():
    x = np.ones((2, 2), "f4")
    with pytest.raises(TypeError, match="or_and.*uint8.*float32"):
        lk.matmul(x, x, semiring="or_and")
    with pytest.raises(lk.Unsupported, match="cpu.packed"):
        lk.matmul(x, x, semiring="min_plus", kernel="cpu.blocked")
    with pytest.raises(ValueError, match="min_plus"):
        lk.matmul(x, x, semiring="tropical")


INT32 = np.iinfo("i4")


@pytest.mark.parametrize("where", ["host", "device"])
@pytest.mark.parametrize(("name", "sign"), [("min_plus", 1), ("max_plus", -1)])
@pytest.mark.parametrize(
    ("narrow", "wide"), [("i4", "i8"), ("i2", "i2"), ("i1", "i4"), ("i4", "f8"), ("i2", "f4")]
)
def test_no_edge_stays_no_edge_in_a_wider_type(narrow, wide, name, sign, where, request):
    def no_edge(dtype):
        if np.dtype(dtype).kind == "f":
            return sign * np.inf
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min

    a, b = np.array([[no_edge(narrow)], [7]], narrow), np.array([[-5 * sign]], wide)
    if where == "host":
        got = lk.matmul(a, b, semiring=name)
    else:
        got = lk.matmul(request.getfixturevalue("to_device")(a), b, semiring=name).get()
    assert got.tolist() == [[no_edge(got.dtype)], [7 - 5 * sign]]


@pytest.mark.parametrize("where", ["host", "device"])
def test_no_edge_stays_no_edge_in_out(where, request):
    move = request.getfixturevalue("to_device") if where == "device" else np.asarray
    a, b = np.array([[INT32.max], [7], [70_000]], "i4"), np.zeros((1, 1), "i4")
    for dtype, expected in (("f8", [np.inf, 7, 70_000]), ("i2", [32767, 7, 32767])):
        out = lk.matmul(move(a), b, semiring="min_plus", out=move(np.zeros((3, 1), dtype)))
        assert (out.get() if where == "device" else out).ravel().tolist() == expected


def test_closure_of_short_integers():
    none = np.iinfo("i2").max
    paths = lk.closure(np.array([[0, -5, none], [none, 0, none], [none, none, 0]], "i2"))
    assert paths.tolist() == [[0, -5, INT32.max], [INT32.max, 0, INT32.max], [INT32.max] * 2 + [0]]


@pytest.mark.parametrize(
    ("combine", "identity"), [("0.5 * x * y", 0), ("x * y", 0.5), ("x + 3000000000", 0)]
)
def test_a_number_that_the_type_cannot_hold_is_refused(combine, identity):
    ring, x = lk.Semiring("mine", "x + y", combine, identity), np.ones((2, 2), "i4")
    with pytest.raises(TypeError, match="int32"):
        lk.matmul(x, x, semiring=ring)
    assert lk.matmul(x.astype(float), x, semiring=ring).all()


@pytest.mark.parametrize("rung", SEMIRING_RUNGS)
def test_own_integer_semiring_wraps_alike_on_every_rung(rung, rng):
    usable(rung)
    ring = lk.Semiring("max_times", "max(x, y)", "x * y", -np.inf)
    a, b = rng.integers(0, 1 << 20, (7, 9), "i4"), rng.integers(0, 1 << 20, (9, 67), "i4")
    expected = (a[:, :, None] * b[None]).max(axis=1)
    np.testing.assert_array_equal(lk.matmul(a, b, semiring=ring, kernel=rung), expected)


def test_memory_is_in_proportion_to_the_operands(rng):
    a = rng.random((400, 400), "f4")
    lk.matmul(a, a, semiring="min_plus")
    tracemalloc.start()
    lk.matmul(a, a, semiring="min_plus")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * a.nbytes
