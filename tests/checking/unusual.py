"""Correct kernels, in styles that must not confuse the tracer or the checker."""

import functools
import math
import sys
import threading

import cloudpickle
import numba
import numpy as np
from broken import DEEP, HEAD, NAIVE, POINTERS, TILED
from numba import prange

import labkit as lk

SOURCES = {
    "naive": NAIVE,
    "tiled": TILED,
    "pointers": POINTERS,
    "saved on Windows": "\ufeff// Größe × 行列 — A[0] = 1; /*\r\n" + NAIVE.replace("\n", "\r\n"),
    "macros": f"""#define AT(m, r, c, w) ((m)[(r) * (w) + (c)])
        #define EACH(i, n) \\
            for (int i = 0; i < (n); i++)
        #if defined(NOTHING) || 0
        this is not C
        #endif
        typedef global float *out_t;
        kernel void f{HEAD} {{
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            if (at.x >= N || at.y >= M) return;
            out_t out = C;
            AT(out, at.y, at.x, N) = 0;
            #pragma unroll 2
            EACH(k, K) AT(C, at.y, at.x, N) += AT(A, at.y, k, K) * AT(B, k, at.x, N);
        }}""",
    "vectors": f"""kernel void f{HEAD} {{
            int j = 4 * get_global_id(0), i = get_global_id(1);
            if (i >= M) return;
            if (j + 4 <= N) {{
                float4 s = (float4)(0.0f);
                for (int k = 0; k < K; k++) s = fma((float4)A[i*K + k], vload4(0, B + k*N + j), s);
                vstore4(s, 0, &C[i * N + j]);
            }} else for (; j < N; j++) {{
                float s = 0;
                int k = 0;
                for (; k + 2 <= K; k += 2)
                    s += dot(vload2(k / 2, A + i * K), (float2)(B[k*N + j], B[(k + 1)*N + j]));
                if (k < K) s += k[A + i * K] * B[k * N + j];
                C[i * N + j] = s;
            }}
        }}""",
    "casts": f"""static inline float get(const __global uchar *restrict bytes, unsigned int n) {{
            return as_float(((const __global int *)bytes)[n]);
        }}
        kernel void f{HEAD} {{
            const uint j = get_global_id(0), i = get_global_id(1);
            if (!(i < M && j < N)) return;
            global const float *a = A + i * K, *const end = a + K, *b = B + j;
            float s = 0;
            do {{ s += (float)(*a) * get((global const uchar *)b, 0); b += N; }} while (++a != end);
            *(global float *)((global char *)C + sizeof(float) * (i * N + j)) = s;
        }}""",
    "two buffers": f"""void fill(local float *to, global const float *from, int at, bool inside) {{
            to[get_local_id(1) * 4 + get_local_id(0)] = inside ? from[at] : 0.0f;
        }}
        void wait_for_all(void) {{ barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }}
        kernel void f{HEAD} {{
            local float tiles[2][2][16];
            local int steps;
            int x = get_local_id(0), y = get_local_id(1);
            int j = get_global_id(0), i = get_global_id(1);
            if (x == 0 && y == 0) steps = (K + 3) / 4;
            wait_for_all();
            struct {{ float sum; }} state = {{0}};
            for (int t = 0; t < steps; t++) {{
                local float *a = tiles[t & 1][0], *b = &tiles[t & 1][1][0];
                fill(a, A, i * K + 4 * t + x, i < M && 4 * t + x < K);
                fill(b, B, (4 * t + y) * N + j, j < N && 4 * t + y < K);
                wait_for_all();
                for (int k = 0; k < 4; k++) state.sum += a[4 * y + k] * b[4 * k + x];
            }}
            if (i < M && j < N) C[i * N + j] = state.sum;
        }}""",
    "one item does it all": f"""constant float ONE[] = {{1.0f}};
        kernel void f{HEAD} {{
            if (get_global_id(0) + get_global_id(1)) return;
            for (int e = M * N; e--; ) {{
                float s;
                s = 0;
                for (int k = 0; k < K; k++) switch (k & 1) {{
                    case 0: s += A[e / N * K + k] * B[k * N + e % N]; break;
                    default: s -= -ONE[0] * A[e / N * K + k] * B[k * N + e % N];
                }}
                C[e] = s;
            }}
        }}""",
    "clamps in place of guarding": NAIVE.replace(
        "if (i >= M || j >= N) return;", "i = min(i, M - 1), j = min(j, N - 1);"
    ),
    "a cast before a star": NAIVE.replace("A[i * K + k]", "(float)*(A + i * K + k)"),
    "a variable named lk": NAIVE.replace("sum", "lk"),
    "deep tiles": DEEP,
    "set before it is used": NAIVE.replace(
        "float sum = 0.0f;", "float sum, spare[2]; int k; sum = 0;"
    ).replace("int k = 0", "k = 0"),
    "components": NAIVE.replace("float sum = 0.0f;", "float2 s; s.x = s.y = 0;")
    .replace("sum +=", "s.y +=")
    .replace("= sum", "= s.x + s.y"),
    "reads unset cells and drops them": TILED.replace(
        "As[y][x] = (row < M && t + x < K)", "if (row < M) As[y][x] = (t + x < K)"
    ),
}
OPENCL = {name: lk.from_opencl(source, local=(4, 4)) for name, source in SOURCES.items()}

#: These are checked in the type that they take.
TYPED = {
    name: lk.from_opencl(NAIVE.replace("float", c_type).replace("0.0f", "0"), local=(4, 4))
    for name, c_type in (("float64", "double"), ("int32", "int"))
}


def whole_arrays(a, b, c):
    np.matmul(a, b, out=c)


def rows_and_generators(a, b, c):
    for row, out in zip(a, c, strict=True):
        out[:] = [sum(x * y for x, y in zip(row, column, strict=True)) for column in b.T]


def backwards_in_slices(a, b, c):
    c.fill(0)
    for k in reversed(range(len(b))):
        c[::-1] += a[::-1, k, None] * b[k][None]


def flat_indices(a, b, c):
    (m, k), n, x, y, z = a.shape, b.shape[1], a.ravel(), b.reshape(-1), c.ravel()
    for at in range(m * n):
        z[at] = np.dot(x[at // n * k :][:k], y[at % n :: n])


@numba.njit
def _dot(x, y):
    total = 0.0
    for k in range(x.size):
        total += x[k] * y[k]
    return total


@numba.njit(parallel=True)
def a_scratch_row_for_each_thread(a, b, c):
    for i in prange(a.shape[0]):
        row = np.empty(b.shape[1], np.float32)
        for j in range(len(row)):
            row[j] = _dot(a[i], b[:, j])
        c[i, :] = row


@numba.njit
def prange_that_is_serial(a, b, c):
    c[:, :] = 0
    for k in prange(len(b)):
        for i in range(len(a)):
            c[i] += a[i, k] * b[k]


@numba.njit("void(float32[:, ::1], float32[:, ::1], float32[:, ::1])")
def has_a_signature(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = _dot(a[i], b[:, j])


@numba.njit(parallel=True)
def reduces_a_whole_array(a, b, c):
    total = np.zeros(c.shape)
    for k in prange(len(b)):
        total += np.outer(a[:, k], b[k])
    for i, j in np.ndindex(c.shape):
        c[i, j] = total[i, j]


def counts_from_the_end(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = a[i, -1] * b[-1, j] + np.dot(a[i, :-1], b[:-1, j])


def in_lists(a, b, c):
    rows, columns = a.tolist(), b.T.tolist()
    c[:] = [[math.fsum(map(float.__mul__, x, y)) for y in columns] for x in rows]


def pads_to_whole_tiles(a, b, c, tile=8):
    left, right = (np.pad(x, [(0, -n % tile) for n in x.shape]) for x in (a, b))
    whole = np.zeros((len(left), right.shape[1]))
    for k in range(0, len(right), tile):
        whole += np.einsum("ik,kj", left[:, k : k + tile], right[k : k + tile])
    c[:] = whole[: len(c), : c.shape[1]]


def halves_the_longest_axis(a, b, c):
    (m, k), n = a.shape, b.shape[1]
    if max(m, n, k) <= 8:
        c[:] = (a[:, :, None] * b).sum(axis=1)
    elif k >= max(m, n):
        other = np.empty_like(c)
        halves_the_longest_axis(a[:, : k // 2], b[: k // 2], c)
        halves_the_longest_axis(a[:, k // 2 :], b[k // 2 :], other)
        c += other
    elif m >= n:
        halves_the_longest_axis(a[: m // 2], b, c[: m // 2])
        halves_the_longest_axis(a[m // 2 :], b, c[m // 2 :])
    else:
        halves_the_longest_axis(b.T, a.T, c.T)


def skips_zeros(a, b, c):
    c[...] = 0
    for i, row in enumerate(a):
        for k in np.flatnonzero(row != 0):
            np.add.at(c, (i, np.arange(b.shape[1])), row[k] * b[k])


def asks_what_it_is_given(a, b, c):
    assert isinstance(a, np.ndarray)
    c[:] = a @ b


@numba.njit
def pads_to_a_huge_tile(a, b, c):
    c[:] = 0
    for i, j in np.ndindex(c.shape):
        for k in range(len(b)):
            c[i, j] += a[i, k] * b[k, j]
    tile = np.empty((600, 600), np.float32)
    for i, j in np.ndindex(tile.shape):
        tile[i, j] = 0


LOCK = threading.Lock()


def holds_a_lock(a, b, c):
    with LOCK:
        c[:] = a @ b


class Blocked:
    def __init__(self, tile):
        self.tile = tile

    def multiply(self, a, b, c):
        for i in range(0, len(a), self.tile):
            c[i : i + self.tile] = a[i : i + self.tile] @ b

    __call__ = multiply


@numba.guvectorize("void(f4[:, :], f4[:, :], f4[:, :])", "(m,k),(k,n)->(m,n)")
def generalised(a, b, c):
    for i, j in np.ndindex(c.shape):
        c[i, j] = _dot(a[i], b[:, j])


PYTHON = {
    f.__name__: f
    for f in (
        whole_arrays, rows_and_generators, backwards_in_slices, flat_indices,
        a_scratch_row_for_each_thread, prange_that_is_serial, has_a_signature,
        reduces_a_whole_array, counts_from_the_end, in_lists, pads_to_whole_tiles,
        halves_the_longest_axis, skips_zeros, asks_what_it_is_given, pads_to_a_huge_tile,
        holds_a_lock, generalised, np.matmul,
    )
} | {
    "a partial": functools.partial(pads_to_whole_tiles, tile=40),
    "a method": Blocked(5).multiply,
    "an object": Blocked(70),
}  # fmt: skip
KERNELS = PYTHON | OPENCL | TYPED

# A kernel then goes to the checker's process alone, as one from a notebook does. Importing this
# whole file there would take a second.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
