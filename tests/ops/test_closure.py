import numpy as np
import pytest
from scipy.sparse import csgraph

import labkit as lk


def graph(rng, n):
    return np.where(rng.random((n, n)) < 3 / n, rng.integers(1, 20, (n, n)), np.inf)


@pytest.mark.parametrize("n", [1, 2, 9, 70])
def test_shortest_paths_and_reachability_match_scipy(n, rng):
    edges = graph(rng, n)
    expected = csgraph.shortest_path(edges)
    np.testing.assert_array_equal(lk.closure(edges), expected)
    np.testing.assert_array_equal(lk.closure(np.isfinite(edges), "or_and"), np.isfinite(expected))
    none = 2**31 - 1
    whole = lk.closure(np.minimum(edges, none).astype("i4"))
    np.testing.assert_array_equal(whole, np.minimum(expected, none).astype("i4"), strict=True)


@pytest.mark.parametrize("n", [1, 2, 4, 5, 8, 9, 17])
def test_a_negative_cycle_through_every_node_is_found(n):
    edges = np.full((n, n), np.inf)
    edges[np.arange(n), (np.arange(n) + 1) % n] = 1
    edges[-1, 0] = -(n - 1)  # a cycle of weight 0 is fine
    assert lk.closure(edges)[0].tolist() == list(range(n))
    edges[-1, 0] -= 1
    with pytest.raises(lk.NegativeCycle) as caught:
        lk.closure(edges)
    assert caught.value.nodes == tuple(range(n))


def test_bottlenecks_and_an_own_semiring():
    edges = np.array([[0, 0.5, 0.1], [0, 0, 0.5], [0, 0, 0]])
    assert lk.closure(edges, "max_min")[0].tolist() == [np.inf, 0.5, 0.5]
    likeliest = lk.Semiring("max_times", "max(x, y)", "x * y", 0)
    assert lk.closure(edges, likeliest, one=1)[0].tolist() == [1, 0.5, 0.25]


def test_refusals():
    with pytest.raises(ValueError, match="square"):
        lk.closure(np.ones((2, 3)))
    with pytest.raises(ValueError, match="plus_max"):
        lk.closure(np.ones((2, 2)), "plus_max")
    with pytest.raises(ValueError, match=r"edges.*NaN.*\(0, 0\)"):
        lk.closure([[np.nan]])
