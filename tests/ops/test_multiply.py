"""Operands behave as in numpy.matmul, on the host and as device arrays."""

import numba
import numpy as np
import pytest
import scipy.sparse
from support import assert_product, python, usable

import labkit as lk

SOME = ["auto", "cpu.naive", "cpu.axpy", "cpu.packed", "cl.tiled"]
SHAPES = [
    ((5,), (5,)), ((5,), (5, 70)), ((3, 5), (5,)), ((2, 3, 5), (5,)), ((5,), (2, 5, 3)),
    ((4, 4, 4), (4, 4, 4)), ((2, 1, 3, 5), (4, 5, 70)), ((3, 5), (2, 5, 70)),
    ((0, 5), (5, 3)), ((3, 0), (0, 4)), ((0, 3, 5), (5, 2)), ((0,), (0,)),
]  # fmt: skip


def unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 1, "u1")[1:])
    copy[...] = x
    return copy


def read_only(x):
    x.flags.writeable = False
    return x


VIEWS = {
    "fortran": np.asfortranarray,
    "sliced": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "unaligned": unaligned,
    "read-only": read_only,
}


def small(rng, shape, dtype="f4"):
    return rng.integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("rung", SOME)
@pytest.mark.parametrize("shapes", SHAPES)
def test_shapes(rung, shapes, rng):
    usable(rung)
    a, b = (small(rng, shape) for shape in shapes)
    got = lk.matmul(a, b, kernel=rung)
    np.testing.assert_array_equal(got, a @ b, strict=True)
    assert type(got) is type(a @ b)
    out = np.full(np.shape(got), np.nan, "f4")
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=rung, out=out), a @ b)


@pytest.mark.parametrize("rung", SOME)
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("sizes", [(67, 70, 9), (140, 1, 90), (1, 140, 90)])
def test_views(rung, view, sizes, rng):
    usable(rung)
    m, n, k = sizes
    a, b = VIEWS[view](small(rng, (m, k))), VIEWS[view](small(rng, (k, n)))
    np.testing.assert_array_equal(lk.matmul(a, b, kernel=rung), a @ b)
    if view not in ("broadcast", "read-only"):
        out = VIEWS[view](np.full((m, n), np.nan, "f4"))
        np.testing.assert_array_equal(lk.matmul(a, b, kernel=rung, out=out), a @ b)


@pytest.mark.parametrize("rung", SOME)
def test_out_may_be_strided_or_an_operand(rung, rng):
    usable(rung)
    a, b = small(rng, (70, 70)), small(rng, (70, 70))
    memory = np.full((141, 141), -1, "f4")
    lk.matmul(a, b, out=memory[1::2, 1::2], kernel=rung)
    assert (memory[1::2, 1::2] == a @ b).all()
    assert (memory[::2] == -1).all() and (memory[:, ::2] == -1).all()
    expected = a @ a.T
    assert (lk.matmul(a, a.T, out=a, kernel=rung) == expected).all()


TYPES = [
    ("f4", "f8", "f8"), ("i4", "f4", "f8"), ("i4", "i8", "i8"), ("?", "?", "?"), ("?", "f4", "f4"),
    ("f2", "f2", "f2"), ("i1", "i1", "i4"), ("u1", "u1", "i4"), ("u2", "i2", "i4"),
    ("u4", "u4", "u4"), ("u8", "u8", "u8"), ("i4", "i4", "i4"),
]  # fmt: skip


@pytest.mark.parametrize(("first", "second", "result"), TYPES)
@pytest.mark.parametrize("where", ["host", "device"])
def test_types(first, second, result, where, rng, request):
    a, b = small(rng, (5, 40), first), small(rng, (40, 3), second)
    if first == "i4" == second:
        a *= 1 << 26  # wraps, as in NumPy
    expected = a.astype(result) @ b.astype(result)
    if where == "host":
        got = lk.matmul(a, b)
    else:
        got = lk.matmul(*map(request.getfixturevalue("to_device"), (a, b))).get()
    np.testing.assert_array_equal(got, expected, strict=True)


def test_lists():
    assert lk.matmul([[1, 2]], [[3], [4]]).tolist() == [[11]]


X = np.ones((2, 2), "f4")
REFUSALS = [
    (TypeError, "complex64", (X.astype("c8"), X), {}),
    (TypeError, "object", (X, X.astype(object)), {}),
    (TypeError, "<U1", ([["a"]], X), {}),
    (TypeError, "sparse.*toarray", (scipy.sparse.csr_array(X), X), {}),
    (TypeError, "masked", (np.ma.masked_array(X), X), {}),
    (ValueError, r"\(2, 3\) @ \(2, 2\)", (np.ones((2, 3)), X), {}),
    (ValueError, "broadcast", (np.ones((3, 2, 2)), np.ones((4, 2, 2))), {}),
    (ValueError, "axis", (3, X), {}),
    (ValueError, "'cpu.fast'.*cpu.packed", (X, X), {"kernel": "cpu.fast"}),
    (TypeError, "'tiles'.*tile", (X, X), {"kernel": "cpu.blocked", "tiles": 4}),
    (ValueError, "tile", (X, X), {"kernel": "cpu.blocked", "tile": 0}),
    (TypeError, "tile.*2.5", (X, X), {"kernel": "cpu.blocked", "tile": 2.5}),
    (ValueError, "ikj", (X, X), {"kernel": "cpu.reordered", "loops": "iik"}),
    (TypeError, "rung", (X, X), {"tile": 4}),
    (ValueError, "threads", (X, X), {"threads": 0}),
    (lk.Unsupported, "int32", (X.astype("i4"), X.astype("i4")), {"kernel": "cpu.simd"}),
    (lk.Unsupported, "CPU", (X, X), {"kernel": "cpu.naive", "device": 0}),
]


@pytest.mark.parametrize(("error", "message", "operands", "options"), REFUSALS)
def test_refusals_leave_out_alone(error, message, operands, options):
    out = np.full((2, 2), 5.0)
    with pytest.raises(error, match=message):
        lk.matmul(*operands, out=out, **options)
    assert (out == 5).all()


def test_a_bad_out_is_named():
    for out, message in [
        (np.ones((2, 3)), "shape"), (np.ones((2, 2), "i4"), "int32"),
        (read_only(X.copy()), "read-only"), ([[0, 0], [0, 0]], "list"),
    ]:  # fmt: skip
        with pytest.raises((TypeError, ValueError), match=message):
            lk.matmul(X, X, out=out)


def test_limits_are_refused_before_any_work():
    big = np.broadcast_to(np.float32(1), (1000, 1000))
    with pytest.raises(lk.Unsupported, match="200,000,000"):
        lk.matmul(big, big, kernel="python.naive")
    with pytest.raises(lk.Unsupported, match="M = 1000"):
        lk.matmul(big, big, kernel="cpu.unrolled")


def test_gemm_does_not_read_what_is_scaled_by_zero():
    nans = np.full((2, 2), np.nan, "f4")
    assert (lk.gemm(X, X, nans, alpha=2, beta=0) == 4).all()
    assert (lk.gemm(nans, nans, X, alpha=0, beta=3) == 3).all()
    assert (X == 1).all()


def test_gemm_types_and_shapes():
    assert lk.gemm(X, X, X, alpha=np.float64(0.5), beta=2).dtype == np.float32
    assert lk.gemm([[1]], [[3]], alpha=0.5).tolist() == [[1.5]]
    assert lk.gemm(X, X, [10, 20], beta=1).tolist() == [[12, 22], [12, 22]]
    with pytest.raises(ValueError, match="beta"):
        lk.gemm(X, X, beta=1)
    with pytest.raises(ValueError, match=r"c .*\(3,\)"):
        lk.gemm(X, X, np.ones(3), beta=1)
    with pytest.raises(TypeError, match="alpha"):
        lk.gemm(X, X, alpha=1j)


@pytest.mark.parametrize("wrap", [lambda f: f, numba.njit])
def test_a_learners_function(wrap, rng):
    def mine(a, b, c):
        for i in range(len(c)):
            for j in range(c.shape[1]):
                c[i, j] = (a[i] * b[:, j]).sum()
        a[:] = 0  # their mistake must not reach the caller's array

    a, b = rng.random((3, 4)), rng.random((4, 5))
    assert_product(lk.matmul(a, b, kernel=wrap(mine)), a, b)
    assert a.all()


@pytest.mark.parametrize("shapes", SHAPES)
def test_device_arrays_stay_on_their_queue(shapes, to_device, rng):
    a, b = (small(rng, shape) for shape in shapes)
    on_device = to_device(a)
    got = lk.matmul(on_device, b)
    assert got.queue is on_device.queue
    np.testing.assert_array_equal(got.get(), a @ b, strict=True)


def test_device_views_out_and_gemm(to_device, rng):
    a, b, c = small(rng, (20, 20)), small(rng, (20, 20)), small(rng, (20, 20))
    da, db, dc = map(to_device, (a, b, c))
    assert (lk.matmul(da[1::2, 3:], db.T[3:, ::-1]).get() == a[1::2, 3:] @ b.T[3:, ::-1]).all()
    assert (lk.matmul(da.T, db.T, kernel="cl.classic").get() == a.T @ b.T).all()
    assert (lk.gemm(da, db, dc[0], alpha=2, beta=3).get() == 2 * a @ b + 3 * c[0]).all()
    lk.matmul(da[::2], db, out=da[1::2])
    a[1::2] = a[::2] @ b
    assert (da.get() == a).all()
    with pytest.raises(lk.Unsupported, match="device arrays"):
        lk.matmul(da, db, kernel="cpu.packed")
    b[4, 7] = np.nan
    with pytest.raises(ValueError, match=r"b .*NaN.*\(4, 7\)"):
        lk.matmul(da, to_device(b), semiring="min_plus")


@pytest.mark.parametrize("stack", [(), (2,)])
def test_a_device_result_is_row_major(stack, to_device, rng):
    a, b = small(rng, (*stack, 4, 3)), small(rng, (5, 4))
    columns = to_device(a).transpose((0, 2, 1) if stack else (1, 0))
    for result in (lk.matmul(columns, to_device(b).T), lk.gemm(columns, b.T, alpha=-1) * -1):
        assert result.flags.c_contiguous
        np.testing.assert_array_equal(result.get(), a.mT @ b.T)


def test_a_device_array_that_is_not_read_does_not_move_the_work(to_device):
    assert lk.gemm(X, X, to_device(X), kernel="cpu.naive").tolist() == [[2, 2], [2, 2]]


def test_import_is_light():
    code = "import sys, labkit; print({'numba', 'pyopencl', 'matplotlib'} & set(sys.modules))"
    assert python(code).strip() == "set()"


@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.swapaxes(1, 2), lambda x: x[:, ::-1]])
def test_a_large_stack_of_tiny_products(turn, rng):
    a, b = (turn(rng.integers(-9, 9, (5001, 3, 3)).astype("f8")) for _ in range(2))
    np.testing.assert_array_equal(lk.matmul(a, b, threads=2), a @ b)
    np.testing.assert_array_equal(lk.matmul(a[0], b), a[0] @ b)
    np.testing.assert_array_equal(lk.matmul(a, b[0, :, ::-1]), a @ b[0, :, ::-1])


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("shape", [(1, 700, 600), (700, 1, 600), (61, 1100, 801), (3, 4, 5)])
def test_the_plan_follows_the_operands(shape, orders, rng):
    m, n, k = shape
    for _ in range(2):
        a = rng.integers(-9, 9, (m, k)).astype("f4", orders[0])
        b = rng.integers(-9, 9, (k, n)).astype("f4", orders[1])
        np.testing.assert_array_equal(lk.matmul(a, b, threads=2), a @ b)
