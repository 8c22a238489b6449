"""Kernels with one mistake each. The line that must be blamed ends in `here`."""

import sys
from typing import Any, NamedTuple

import cloudpickle
import numba
import numpy as np

import labkit as lk
from labkit.cpu.vector import load, splat, store


class Broken(NamedTuple):
    kernel: Any
    problem: str
    says: str  # a fact that the report must carry, such as an element or a name
    spec: str = "plus_times"


PYTHON, OPENCL = {}, {}


def broken(problem, says, spec="plus_times"):
    def keep(function):
        PYTHON[function.__name__] = Broken(function, problem, says, spec)

    return keep


@broken("compile", "summ")
@numba.njit
def a_typo_that_numba_rejects(a, b, c):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[i, j] = (a[i] * b[:, j]).summ()  # here


@broken("wrong_value", "parts[1, 0, 0]")
def leaves_out_a_partial_sum(a, b, c):
    parts = np.zeros((2, *c.shape), c.dtype)
    for i, k in np.ndindex(a.shape):
        parts[k % 2, i] += a[i, k] * b[k]
    c[:] = parts[0]  # here


@broken("exception", "ZeroDivisionError")
def divides_by_zero(a, b, c):
    c[:] = a @ b
    return 1 // (len(c) - 2)  # here


@broken("exception", "NameError")
def misspells_a_name(a, b, c):
    c[:] = a @ bb  # noqa: F821  # here


@broken("out_of_bounds", "[0, 5] of a")
def runs_k_one_too_far(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1] + 1))  # here


@broken("out_of_bounds", "negative index")
@numba.njit
def counts_from_minus_one(a, b, c):
    c[:] = 0
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            c[i] += a[i, k - 1] * b[k - 1]  # here


@broken("out_of_bounds", "[3, :] of a")
@numba.njit
def assumes_squares(a, b, c):
    n = b.shape[1]
    for i in range(n):  # here
        for j in range(n):
            c[i, j] = np.sum(a[i, :] * b[:, j])


@broken("race", "iteration 1")
@numba.njit(parallel=True)
def splits_k_among_threads(a, b, c):
    c[:] = 0
    for k in numba.prange(a.shape[1]):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]  # here


@broken("race", "row[0]")
@numba.njit(parallel=True)
def shares_a_scratch_row(a, b, c):
    row = np.empty(b.shape[1], np.float32)
    for i in numba.prange(a.shape[0]):
        for j in range(b.shape[1]):
            row[j] = np.sum(a[i] * b[:, j])  # here
        c[i] = row  # or here


@broken("uninitialized", "c[0, 0]")
def adds_to_what_c_held(a, b, c):
    for k in range(len(b)):
        c += np.outer(a[:, k], b[k])  # here


@broken("wrong_value", "replaces c[0, 0]")
def clears_c_again_and_again(a, b, c):
    for i in range(len(a)):
        for j in range(b.shape[1]):
            c[:] = 0  # here
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]


@broken("uninitialized", "sums[0]")
def sums_into_an_empty_array(a, b, c):
    for i in range(len(a)):
        sums = np.empty(b.shape[1], np.float32)
        for k in range(len(b)):
            sums[:] = sums + a[i, k] * b[k]  # here
        c[i] = sums


@broken("unwritten", "c[i, j] = ")
def rebinds_c(a, b, c):
    c = a @ b
    return c


@broken("unwritten", "never written")
def leaves_the_odd_row(a, b, c):
    for i in range(0, len(a) - 1, 2):
        c[i : i + 2] = a[i : i + 2] @ b
    if len(a) == 1:
        c[:] = a @ b


@broken("modified_input", "b[0, 0]")
def scales_b_in_place(a, b, c):
    b *= 2  # here
    c[:] = a @ b / 2


@broken("wrong_value", "a[0, 8] * b[8, 0]")
def drops_the_last_tile_of_k(a, b, c):
    whole = len(b) if len(b) < 8 else len(b) // 8 * 8  # here
    c[:] = a[:, :whole] @ b[:whole]  # or here


@broken("wrong_value", "c[1, 0]")
def transposes_the_result(a, b, c):
    c[:] = (a @ b).T.reshape(c.shape)  # here


@broken("wrong_value", "identity", "min_plus")
def starts_min_plus_at_zero(a, b, c):
    for i, j in np.ndindex(c.shape):
        best = 0  # here
        for k in range(len(b)):
            best = min(best, a[i, k] + b[k, j])
        c[i, j] = best


@broken("wrong_value", "c[0, 0]")
def assigns_in_place_of_adding(a, b, c):
    for i, j, k in np.ndindex(*c.shape, len(b)):
        c[i, j] = a[i, k] * b[k, j]  # here


@broken("wrong_value", "is nan")
def makes_nan(a, b, c):
    c[:] = np.nan  # here


def shares(make):
    def kernel(a, b, c):
        row = make(b)
        for i in numba.prange(len(a)):
            for j in range(len(row)):
                row[j] = np.dot(a[i], b[:, j])  # here
            c[i] = row  # or here

    return kernel


SHARED = np.zeros(9999, np.float32)
for how, make in {
    "a copy": lambda b: b[0].copy(),
    "astype": lambda b: b[0].astype(np.float64),
    "a list": lambda b: np.array([0.0] * b.shape[1]),
    "arithmetic": lambda b: 0 * b[0],
    "a global": lambda b: SHARED[: b.shape[1]],
}.items():
    PYTHON[f"shares a row from {how}"] = Broken(shares(make), "race", "they run at the same time")


@broken("out_of_bounds", "[0, 0:4] of b")
def loads_a_vector_past_the_row(a, b, c):
    for i in range(len(a)):
        for j in range(0, b.shape[1], 4):  # here
            total = splat(np.float32(0), 4)
            for k in range(len(b)):
                total += a[i, k] * load(b, k, j, 4)
            store(c, i, j, total)


@broken("wrong_value", "-1e+09", "max_min")
def starts_from_a_large_finite_number(a, b, c):
    for i, j in np.ndindex(c.shape):
        widest = -1e9  # here
        for k in range(len(b)):
            widest = max(widest, min(a[i, k], b[k, j]))
        c[i, j] = widest


@broken("wrong_value", "missing", "max_min")
def swaps_min_and_max(a, b, c):
    for i, j in np.ndindex(c.shape):
        total = min(a[i, 0], b[0, j])
        for k in range(1, len(b)):
            total = min(total, min(a[i, k], b[k, j]))  # here
        c[i, j] = total


@broken("wrong_value", "c[0, 0]")
@numba.njit
def keeps_only_the_last_block(a, b, c):
    for start in range(0, len(b), 384):
        for i, j in np.ndindex(c.shape):
            total = 0.0
            for k in range(start, min(start + 384, len(b))):
                total += a[i, k] * b[k, j]
            c[i, j] = total  # here


@broken("wrong_value", "M, N, K = 1, 1, 1001")
def stops_at_a_thousand_terms(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = np.dot(a[i, :1000], b[:1000, j])  # here


@broken("wrong_value", "c[0, 0]")
def has_a_block_that_no_constant_shows(a, b, c):
    block = len("block" * 30) * a.itemsize
    for k in range(0, len(b), block):
        c[:] = a[:, k : k + block] @ b[k : k + block]  # here


@broken("wrong_value", "b[4, 0]")
def pairs_the_wrong_factors(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = np.dot(a[i], b[::-1, j])  # here


GAPS = lk.Spec(lambda x: x.reshape(-1, 3)[:, 0], lambda m, n, k: [(3 * m,)])
PIXELS = lk.Spec(lambda a, b: a.astype(int) * b // 255, lambda m, n, k: [(m, n)] * 2, "uint8")
SUMS = lk.Spec(lambda a: a.sum(axis=0), lambda m, n, k: [(m, n)])
HALVES = lk.Spec(lambda x: x // 2, lambda m, n, k: [(m,)], "int16")


@broken("wrong_value", "memory[3]", GAPS)
def forgets_a_gap(memory, out):
    for i in range(len(out)):
        value = memory[i]  # here
        out[i] = value


@broken("wrong_value", "overflow", PIXELS)
def does_not_widen(a, b, c):
    for at in np.ndindex(c.shape):
        product = a[at] * b[at]  # here
        c[at] = product // 255


@broken("wrong_value", "`total`", SUMS)
def assigns_in_a_spec_of_its_own(table, sums):
    for j in range(len(sums)):
        for i in range(len(table)):
            total = table[i, j]  # here
        sums[j] = total


@broken("wrong_value", "largest integers", HALVES)
def fails_at_the_end_of_its_type(x, halves):
    for i in range(len(x)):
        halves[i] = max(x[i], -30_000) // 2


@broken("timeout", "never ends")
def forgets_to_advance(a, b, c):
    k = total = 0
    while k < len(b):  # here
        total += a[0, k] * b[k, 0]


@broken("timeout", "stopped after")
def spins_without_touching_memory(a, b, c):
    while True:  # here
        continue  # or here


@broken("exception", "ended its process")
def crashes_the_interpreter(a, b, c):
    import ctypes

    ctypes.string_at(0)  # here


HEAD = "(int M, int N, int K, global const float *A, global const float *B, global float *C)"
NAIVE = f"""kernel void matmul{HEAD} {{
    int j = get_global_id(0), i = get_global_id(1);
    if (i >= M || j >= N) return;
    float sum = 0.0f;
    for (int k = 0; k < K; ++k)
        sum += A[i * K + k] * B[k * N + j];
    C[i * N + j] = sum;
}}"""
TILED = f"""#define T 4
__kernel void tiled{HEAD}
{{
    __local float As[T][T], Bs[T][T];
    const int x = get_local_id(0), y = get_local_id(1);
    const int col = get_global_id(0), row = get_global_id(1);
    float acc = 0;
    for (int t = 0; t < K; t += T) {{
        As[y][x] = (row < M && t + x < K) ? A[row * K + t + x] : 0;
        Bs[y][x] = (col < N && t + y < K) ? B[(t + y) * N + col] : 0;
        barrier(CLK_LOCAL_MEM_FENCE); /* filled */
        for (int k = 0; k < T; k++) acc = mad(As[y][k], Bs[k][x], acc);
        barrier(CLK_LOCAL_MEM_FENCE); /* used */
    }}
    if (row < M && col < N) C[row * N + col] = acc;
}}"""
POINTERS = f"""float inner(global const float *p, global const float *q, int n, int step) {{
    float s = 0;
    while (n-- > 0) {{
        s += *p++ * *q;
        q += step;
    }}
    return s;
}}
kernel void walk{HEAD} {{
    size_t c = get_global_id(0), r = get_global_id(1);
    global float *out = C + r * N;
    if (r < M && c < N) *(out + c) = inner(&A[r * K], B + c, K, N);
}}"""


def edited(name, source, old, new, blamed, problem, says, **options):
    """`source` with one change. `blamed` is part of each line that may be blamed."""
    assert source.count(old) == 1, name
    lines = source.replace(old, new).split("\n")
    marks = [" // here" * any(part in line for part in blamed.split("|") if part) for line in lines]
    text = "\n".join(map(str.__add__, lines, marks))
    OPENCL[name] = Broken(lk.from_opencl(text, local=(4, 4), **options), problem, says)


# fmt: off
edited("no_semicolon", NAIVE, "0.0f;", "0.0f", "0.0f", "compile", "expected")
edited("undeclared", TILED, "= acc;", "= sum;", "= sum", "compile", "sum")
edited("unknown_parameter", NAIVE, "int K, global const float *A",
       "int K, int L, global const float *A", "", "compile", "`L`")
edited("no_guard", NAIVE, "if (i >= M || j >= N) return;", "", "sum +=", "out_of_bounds", "reads")
edited("guard_off_by_one", NAIVE, "j >= N", "j > N", "j > N", "out_of_bounds", "of B")
edited("wrong_stride", NAIVE, "A[i * K + k]", "A[i * N + k]", "sum +=", "out_of_bounds", "of A")
edited("unguarded_store", TILED, "if (row < M && col < N) C", "C", "= acc;", "out_of_bounds",
       "writes")
edited("local_overrun", TILED, "k < T;", "k <= T;", "mad(", "out_of_bounds", "As")
edited("pointer_overrun", POINTERS, "n-- > 0", "n-- >= 0", "s +=|n--", "out_of_bounds", "of A")
edited("private_overrun", NAIVE, "C[i * N + j] = sum;",
       "float keep[2];\n keep[j] = sum;\n C[i * N + j] = keep[j];", "keep[j]", "out_of_bounds",
       "index 2 of keep")
edited("no_first_barrier", TILED, "barrier(CLK_LOCAL_MEM_FENCE); /* filled */", "",
       "mad(|s[y][x] =", "race", "no barrier")
edited("no_second_barrier", TILED, "barrier(CLK_LOCAL_MEM_FENCE); /* used */", "",
       "mad(|s[y][x] =", "race", "on line 12")
edited("wrong_fence", TILED, "LOCAL_MEM_FENCE); /* filled", "GLOBAL_MEM_FENCE); /* filled",
       "mad(|s[y][x] =", "race", "fence")
edited("items_share_an_element", NAIVE, "C[i * N + j]", "C[i * N + j / 2]", "= sum;", "race",
       "work-item (1, 0)")
edited("groups_share_an_element", NAIVE, "C[i * N + j]", "C[i * N + j % 4]", "= sum;", "race",
       "two work-groups")
edited("early_return", TILED, "float acc = 0;", "if (row >= M || col >= N) return;\nfloat acc = 0;",
       "filled", "barrier", "line 7")
edited("barrier_in_a_branch", TILED, "barrier(CLK_LOCAL_MEM_FENCE); /* used",
       "if (x < 2) barrier(CLK_LOCAL_MEM_FENCE); /* used", "used|filled", "barrier", "8 of")
edited("sum_never_set", NAIVE, "sum = 0.0f", "sum", "float sum", "uninitialized", "`sum`")
edited("adds_to_c", NAIVE, "] = sum", "] += sum", "+= sum", "uninitialized", "C[0, 0]")
edited("tile_half_filled", TILED, "As[y][x] = (row < M && t + x < K) ? A[row * K + t + x] : 0;",
       "if (row < M && t + x < K) As[y][x] = A[row * K + t + x];", "As[y][x] =", "uninitialized",
       "As[")
edited("grid_the_wrong_way", NAIVE, "++k", "k++", "", "unwritten", "grid", grid=lambda m, n: (m, n))
edited("clears_a", POINTERS, "    return s;", "*(global float *)(p - 1) = 0;\nreturn s;", "(p - 1)",
       "modified_input", "writes A")
edited("misses_the_last_tile", TILED, "t < K;", "t + T <= K;", "t + T", "wrong_value",
       "A[0, 4] * B[4, 0]")
edited("column_major_b", NAIVE, "B[k * N + j]", "B[j * K + k]", "sum +=", "wrong_value",
       "B[2, 0]")
edited("tile_indices_swapped", TILED, "mad(As[y][k]", "mad(As[k][y]", "mad(", "wrong_value",
       "As[0, 1]")
edited("offset_left_out", TILED, "A[row * K + t + x]", "A[row * K + x]", "As[y][x] =",
       "wrong_value", "A[0, 4]")
edited("steps_by_one", TILED, "t += T", "t++", "t++", "wrong_value", "2 times")
edited("sums_in_an_int", NAIVE, "float sum", "int sum", "int sum", "wrong_value", "`sum` = 2")
edited("assigns", NAIVE, "sum +=", "sum =", "sum = A", "wrong_value", "`sum`")
edited("starts_from_one", NAIVE, "0.0f", "1.0f", "1.0f", "wrong_value", "identity")
edited("guards_the_wrong_index", TILED, "(col < N && t + y < K)", "(col < N && t + y < min(K, N))",
       "Bs[y][x] =", "wrong_value", "missing")
edited("tiles_are_private", TILED, "__local float", "float", "float As", "uninitialized",
       "`local`")
edited("counter_never_set", NAIVE, "int k = 0", "int k", "for (", "uninitialized", "`k`")
edited("copied_from_a_listing", NAIVE, "float sum = 0.0f", "T sum = ZERO", "ZERO", "compile",
       "T stands for float")
edited("skips_columns_of_a_third_group", NAIVE, "int j = get_global_id(0),",
       "int j = get_global_id(0) % 200,", "% 200", "unwritten", "C[0, 200]")
edited("endless", NAIVE, "++k)\n        sum += A[i * K + k] * B[k * N + j];", ") sum += 1;",
       "for (", "timeout", "never ends")
edited("endless_with_barriers", TILED, "t += T", "t += 0", "for (int t",
       "timeout", "never ends")
# fmt: on

DEEP = (
    TILED.replace("T][T]", "T][64]", 1)
    .replace("Bs[T][T]", "Bs[64][T]")
    .replace("t += T", "t += 64")
)
DEEP = DEEP.replace("k < T", "k < 64")
DEEP = DEEP.replace("As[y][x] =", "for (int x = get_local_id(0); x < 64; x += T) As[y][x] =")
DEEP = DEEP.replace("Bs[y][x] =", "for (int y = get_local_id(1); y < 64; y += T) Bs[y][x] =")
edited(
    "deep_tile_race",
    DEEP,
    "barrier(CLK_LOCAL_MEM_FENCE); /* used */",
    "",
    "mad(|s[y][x] =",
    "race",
    "M, N, K = 2, 3, 67",
)

ROUTES = TILED.replace("acc = 0", "acc = INFINITY").replace(": 0;", ": 1e6f; // here")
ROUTES = ROUTES.replace("mad(As[y][k], Bs[k][x], acc)", "fmin(acc, As[y][k] + Bs[k][x])")
OPENCL["pads_with_a_finite_number"] = Broken(
    lk.from_opencl(ROUTES, local=(4, 4)), "wrong_value", "identity", "min_plus"
)
ROUTES = ROUTES.replace("1e6f; // here", "INFINITY;")
OPENCL["reads_the_wrong_column_of_a_right_tile"] = Broken(
    lk.from_opencl(ROUTES.replace("Bs[k][x]);", "Bs[k][y]); // here"), local=(4, 4)),
    "wrong_value", "from Bs[", "min_plus",
)  # fmt: skip

# A kernel then goes to the checker's process alone, as one from a notebook does. Importing this
# whole file there would take a second.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
