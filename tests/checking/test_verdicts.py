"""A verdict says what was checked and what was assumed, and tries all that a kernel takes."""

import re

import broken
import numba
import numpy as np
import pytest
from styles import line_with, load

import labkit as lk

slow = pytest.mark.slow
TILED = """#define TS 8
__global__ void tiled(const float *A, const float *B, float *C, int M, int N, int K) {
    __shared__ float As[TS][TS], Bs[TS][TS];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TS + ty;
    int col = blockIdx.x * TS + tx;
    float sum = 0;
    for (int t = 0; t * TS < K; t++) {
        As[ty][tx] = row < M && t * TS + tx < K ? A[row * K + t * TS + tx] : 0;
        Bs[ty][tx] = col < N && t * TS + ty < K ? B[(t * TS + ty) * N + col] : 0;
        __syncthreads();
        for (int k = 0; k < TS; k++)
            sum += As[ty][k] * Bs[k][tx];
        __syncthreads();
    }
    if (row < M && col < N) C[row * N + col] = sum;
}"""
UNGUARDED = re.sub(
    r"= \w+ < .*\? (.*) : 0|if \(.*\) ", lambda x: f"= {x[1]}" if x[1] else "", TILED
)


def edited(old, new, source=TILED, **keywords):
    assert source.count(old) == 1
    return lk.from_cuda(source.replace(old, new), **{"local": (8, 8)} | keywords)


@pytest.mark.parametrize(
    "old, new, taken, wanted",
    [
        ("K + t * TS + tx]", "K + tx]", "A[0, 0]", "A[0, 8]"),
        pytest.param("B[(t * TS + ty) * N", "B[ty * N", "B[0, 0]", "B[8, 0]", marks=slow),
        pytest.param("Bs[k][tx];", "Bs[ty][tx];", "B[0, 0]", "B[1, 0]", marks=slow),
    ],
)
def test_names_the_element_that_was_taken_and_the_one_that_was_wanted(old, new, taken, wanted):
    report = lk.check(kernel := edited(old, new))
    assert report.line == line_with(kernel, new), str(report)
    assert [*map(report.trace.element, report.cells)][1:3] == [taken, wanted]
    assert taken in report.message and wanted in report.message


@slow
@pytest.mark.parametrize(
    "old, new",
    [
        ("t++", "t + 1"),
        ("int t = 0", "int t = 1"),
        ("k < TS; k++", "k < TS; k += 2"),
        ("blockIdx.x * TS + tx", "blockIdx.x + tx"),
        ("float sum = 0", "float sum"),
    ],
)
def test_the_line_that_sets_a_variable_is_blamed(old, new):
    report = lk.check(kernel := edited(old, new))
    assert report.line == line_with(kernel, new), str(report)


def test_statements_on_one_line_are_told_apart():
    def mine(a, b, c):
        for i in range(len(a)):
            first = second = 0
            for k in range(len(b)):
                first += a[i, k] * b[k, 0]; second += a[i, k] * b[k, 0]  # noqa: E702 # fmt: skip
            c[i, 0], c[i, 1] = first, second

    report = lk.check(mine, sizes=[(2, 2, 3)])
    assert report.line == 5 and {"c[0, 1]", "b[0, 1]"} <= {*map(report.trace.element, report.cells)}


@slow
@pytest.mark.parametrize("old, new", [("B[(t * TS + ty)", "B[(t + ty)"), ("sum +=", "sum -=")])
def test_a_slip_and_the_assumption_of_whole_tiles_are_both_told(old, new):
    report = lk.check(kernel := edited(old, new, UNGUARDED))
    assert report.line == line_with(kernel, new) and "multiple=8" in report.message, str(report)


def test_a_default_launch_that_may_be_the_cause_is_said_first():
    lines = str(lk.check(lk.from_cuda(TILED))).split("\n")
    assert "16 × 16" in lines[1] and "local=(8, 8)" in lines[1]
    assert not lk.check(edited("sum +=", "sum -="), sizes=[(3, 4, 5)]).doubt


def test_a_grid_that_is_too_small_is_blamed_and_no_line_of_the_kernel():
    def checked(source, grid):
        return lk.check(lk.from_opencl(source, local=(4, 4), grid=grid), sizes=[(9, 9, 2)])

    short = checked(broken.NAIVE, lambda m, n: (n // 4 * 4, m))
    assert (short.problem, short.line) == ("unwritten", None) and "2 × 3" in short.message
    # More groups would not mend this kernel, so its own line is blamed.
    guarded = checked(broken.NAIVE.replace("j >= N", "j >= N - 1"), lambda m, n: (n, m))
    assert (guarded.problem, guarded.line) == ("unwritten", 3)


def test_work_that_the_default_grid_repeats_is_said_first():
    by_rows = broken.NAIVE.replace(
        "j = get_global_id(0), i = get_global_id(1)", "i = get_global_id(0)"
    )
    by_rows = (
        by_rows.replace(" || j >= N) return;", ") return; for (int j = 0; j < N; j++) {") + "}"
    )
    sizes = [(4, 4, 4)]
    assert "repeat" in lk.check(lk.from_opencl(by_rows), sizes=sizes).require().doubt
    assert not lk.check(lk.from_opencl(by_rows, local=4, grid=lambda m, n: m), sizes=sizes).doubt


@pytest.mark.parametrize(
    "old, new, says",
    [
        ("alpha * sum", "sum", "alpha = 2"),
        pytest.param("+ beta *", "- beta *", "beta = 3", marks=slow),
        ("* lda", "* k", "lda"),
        pytest.param("* ldc", "* n", "ldc", marks=slow),
    ],
)
def test_factors_and_leading_dimensions_are_varied(old, new, says):
    assert says in lk.check(load("blas.cl"), sizes=[(3, 4, 5)]).require().message
    report = lk.check(kernel := load("blas.cl", old, new), sizes=[(3, 4, 5)])
    assert not report.ok and says in report.message, str(report)
    assert report.line == line_with(kernel, new if new != "sum" else "beta * c")


@slow
def test_sizes_reach_past_a_large_constant_or_the_pass_names_it():
    assert lk.check(edited("t * TS < K", "t * TS < min(K, 20000)")).size[2] > 20_000
    assert (
        "9,000,000" in lk.check(edited("t * TS < K", "t * TS < min(K, 9000000)")).require().message
    )


@slow
@pytest.mark.parametrize("kind", ["short", "ushort"])
@pytest.mark.sampled(every=2)
def test_an_index_of_16_bits_is_caught(kind):
    assert lk.check(edited("int row =", f"{kind} row =")).size[0] > 65_536
    narrow = broken.NAIVE.replace("C[i * N + j]", f"C[({kind})(i * N + j)]")
    report = lk.check(lk.from_opencl(narrow))
    assert not report.ok and report.line == 7, str(report)


def test_k_is_not_n_for_arrays_of_one_shape():
    text = re.sub(r"float sum[^}]*", "C[i * N + j] = A[i * K + j] * B[i * N + j];", broken.NAIVE)
    assert not lk.check(lk.from_opencl(text), "elementwise", sizes=[(3, 4, 1)]).ok


@pytest.mark.parametrize(
    "head, roles",
    [
        ("int N, int M, int K", "N, M, K"),
        ("int M, int K, int N", "M, K, N"),
        ("int n, int m, int k", "n=M, m=N, k"),
        ("int m, int n, int k", "m, n=K, k=N"),
        ("int m, int p, int n", "m, p=N, n=K"),
    ],
)
def test_names_count_unless_the_indices_contradict_them(head, roles):
    text = re.sub(r"\bk\b", "at", broken.NAIVE)
    text = text.replace("int M, int N, int K", head)
    for name, _, size in (x.partition("=") for x in roles.split(", ")):
        text = re.sub(rf"\b{size or name.upper()}\b", name, text)
    assert (
        f"({roles}, A, B, C)" in lk.check(lk.from_opencl(text), sizes=[(3, 4, 5)]).require().checked
    )


def test_a_loss_of_precision_is_called_that():
    def narrow(a, b, c):
        c[:] = a.astype("f4") @ b

    def truncates(a, b, c):
        c[:] = a.astype(int) * b // 255

    report = lk.check(narrow, lk.Spec(np.matmul, dtype="float64", semiring="plus_times"))
    got, right = map(float, re.search(r"is (\S+) but should be (\S+)\. ", report.message).groups())
    assert "precision" in report.message and got != right
    rounded = lk.Spec(
        lambda a, b: (a.astype(int) * b + 127) // 255, lambda m, n, k: [(m, n)] * 2, "uint8"
    )
    assert "precision" in lk.check(truncates, rounded).message
    assert "precision" not in lk.check(broken.PYTHON["drops_the_last_tile_of_k"].kernel).message


@pytest.mark.parametrize("limit", [{"reads_per_output": 3}, {"misses": 1}, {"sectors": 1}])
def test_an_exceeded_budget_names_what_spent_it(limit):
    def mine(a, b, c):
        for i, j in np.ndindex(c.shape):
            row = a[i].copy()
            c[i, j] = sum(row[k] * b[k, j] + 0 * b[k, j] for k in range(len(b)))

    report = lk.check(mine, sizes=[(2, 2, 2)], budget=lk.Budget((4, 64, 4), **limit))
    assert (report.problem, report.line) == ("budget", 4)
    assert re.search(r"`b`[^,]* line 4", report.message)


def test_a_branch_that_never_runs_on_a_line_that_does():
    never = "if (M > 0) C[i * N + j] = sum; else C[0] = 0;"
    kernel = lk.from_opencl(broken.NAIVE.replace("C[i * N + j] = sum;", never))
    assert "line 7" in lk.check(kernel, sizes=[(3, 3, 3)]).require().message


def test_a_buffer_for_each_thread_and_an_index_of_minus_one_are_no_faults():
    def last(x, at):
        return x[at]

    def kernel(own):
        def mine(a, b, c):
            rows = np.empty((numba.get_num_threads(), b.shape[1]), a.dtype)
            for i in numba.prange(len(a)):
                row = rows[numba.get_thread_id() * own]
                row[:] = last(a[i], -1) * last(b, -1)
                for k in range(len(b) - 1):
                    row += a[i, k] * b[k]
                c[i] = row

        return mine

    assert lk.check(kernel(1), sizes=[(5, 3, 4)]).ok
    assert numba.get_num_threads() == 1 or lk.check(kernel(0), sizes=[(5, 3, 4)]).problem == "race"


def test_a_small_term_that_a_large_sum_rounds_away_is_a_loss_of_precision():
    def row_sums(a, c):
        for i in range(len(a)):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[i, k]
            c[i, 0] = total

    class Cancelling(lk.Spec):
        def inputs(self, size):
            return [np.array([[1e8, 3, -1e8]] * size[0], np.float32)]

    report = lk.check(row_sums, Cancelling(lambda a: a.sum(1, keepdims=True)), sizes=[(2, 1, 3)])
    assert report.code == "total += a[i, k]"
    assert "precision" in report.message and "100000003" in report.message


def test_padding_that_is_not_the_identity_is_named():
    def padded(a, b, c):
        for i, j in np.ndindex(c.shape):
            terms, best = np.full(len(b) + 1, -50.0), np.inf
            for k in range(len(b)):
                terms[k] = a[i, k] + b[k, j]
            for k in range(len(terms)):
                best = min(best, terms[k])
            c[i, j] = best

    report = lk.check(padded, "min_plus", sizes=[(2, 3, 4)])
    assert "terms[4]" in report.message and "-50" in report.message and "identity" in report.message
