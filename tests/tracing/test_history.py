"""An element of the result is computed from its own row and column, and from nothing else."""

import numpy as np
import pytest
from styles import load

from labkit.checking.trial import Trial
from labkit.core.spec import Spec, find_spec
from labkit.cpu.vector import load as load_vector
from labkit.cpu.vector import splat, store
from labkit.learner.adoption import find_kernel
from labkit.tracing.history import WRITE
from labkit.tracing.record import Detail


def in_pairs(a, b, c):
    def both(i, k):
        return a[i, k] * b[k, j]

    for i, j in np.ndindex(c.shape):
        even = odd = 0
        for k in range(0, len(b) - 1, 2):
            even, odd = even + both(i, k), odd + both(i, k + 1)
        c[i, j] = even + odd


def by_vectors(a, b, c):
    for i in range(0, len(a), 2):
        for j in range(0, b.shape[1], 4):
            upper = lower = splat(np.float32(0), 4)
            for k in range(len(b)):
                row = load_vector(b, k, j, 4)
                upper += a[i, k] * row; lower += a[i + 1, k] * row  # noqa: E702 # fmt: skip
            for offset, total in enumerate((upper, lower)):
                store(c, i + offset, j, total)


def by_slices(a, b):
    c = np.empty((len(a), b.shape[1]))
    for i in range(len(a)):
        c[i] = 0
        for k, x in enumerate(a[i]):
            scaled = x * b[k]
            c[i] += scaled
    return c


def test_a_history_names_arrays_from_a_tuple_assignment_as_the_source_does():
    def kernel(a, b, c):
        made, computed = np.zeros(2), 2 * a[0]
        first, second = computed, b[0] + 1
        c[0, 0] = made[0] + first[0] + second[0]

    trial = Trial(find_kernel(kernel), find_spec("plus_times"), None, {})
    trace = trial.trace(trial.case((2, 2, 2)), Detail.HISTORY)
    assert [x.name for x in trace.arrays[3:]] == ["made", "computed", "second"]


FILES = ["walking.cu", "structs.cu", "syncwarp.cu", "atomics.cu", "intrinsics.c"]


@pytest.mark.parametrize(
    "kernel", [in_pairs, by_vectors, by_slices, "cl.vector", "cl.transposed", *FILES]
)
def test_an_element_comes_from_its_row_and_its_column(kernel):
    kernel = load(kernel) if kernel in FILES else find_kernel(kernel)
    spec = Spec(find_spec("plus_times").reference, dtype=kernel.usual_type(), semiring="plus_times")
    trial, (m, n, k) = Trial(kernel, spec, None, {}), kernel.fit((4, 8, 6))
    history = trial.trace(trial.case((m, n, k)), Detail.HISTORY).history
    steps = history.steps
    for i, j in ((0, 0), (1, 2), (m - 1, n - 1)):
        stores = (steps["holder"] == 2) & (steps["index"] == i * n + j) & (steps["kind"] == WRITE)
        past = steps[history.sources.reach(np.flatnonzero(stores)[-1:].tolist())]
        assert set(past["index"][past["holder"] == 0]) == set(range(i * k, i * k + k))
        assert set(past["index"][past["holder"] == 1]) == set(range(j, k * n, n))
