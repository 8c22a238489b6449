"""Paths of any length, by repeated squaring."""

from typing import Any

import numpy as np

from labkit import operands
from labkit.multiply import matmul
from labkit.semiring import SEMIRINGS, Semiring, find_semiring

#: The worth of the empty path: what leaves a value as it is under combine.
_EMPTY_PATH = {"min_plus": 0, "max_plus": 0, "max_min": np.inf, "min_max": -np.inf, "or_and": 1}


class NegativeCycle(ValueError):
    """Going round a cycle improves a path without end. `nodes` lie on such a walk."""

    def __init__(self, message: str, nodes: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


def closure(
    edges: Any, semiring: str | Semiring = "min_plus", *, one: Any = None, **options: Any
) -> np.ndarray:
    """The best path between every two nodes. edges[i, j] is the identity where there is no edge.

    A semiring of your own needs `one`, the worth of the empty path. `options` go to `matmul`.
    """
    ring, edges = find_semiring(semiring), operands.on_host("edges", edges)
    if edges.ndim != 2 or edges.shape[0] != edges.shape[1]:
        raise ValueError(f"edges must be a square matrix, not of shape {edges.shape}")
    if one is None and SEMIRINGS.get(ring.name) is ring:
        one = _EMPTY_PATH.get(ring.name)
    if one is None or ring.reduce == "x + y":
        raise ValueError(
            f"closure takes {', '.join(_EMPTY_PATH)}, or a semiring of your own that picks the "
            f"better of two paths, with one= for the empty path. It cannot take {ring.name}"
        )
    product = operands.describe(edges, edges, ring)
    operands.refuse_nan("edges", edges, product)
    one = Semiring("empty path", "x", "x", one).zero(product.work)

    def better(x: Any, y: Any) -> Any:
        """reduce(x, y), element by element, as the semiring itself computes it."""
        pairs = np.stack(np.broadcast_arrays(x, y), axis=-1).astype(product.work)
        return matmul(pairs, np.full(2, one), semiring=ring)

    # With the empty path on the diagonal, each squaring doubles the length of the paths tried.
    paths = (edges != 0 if ring.name == "or_and" else edges).astype(product.work)
    np.fill_diagonal(paths, better(paths.diagonal(), one))
    for _ in range(max(len(paths) - 1, 0).bit_length()):
        paths, shorter = matmul(paths, paths, semiring=ring, **options), paths
        if np.array_equal(paths, shorter) or (paths.diagonal() != one).any():
            break
    if nodes := tuple(np.flatnonzero(paths.diagonal() != one).tolist()):
        kind = {"min_plus": "a negative", "max_plus": "a positive"}.get(ring.name, "an improving")
        raise NegativeCycle(
            f"there is {kind} cycle: a walk from node {nodes[0]} back to itself is worth "
            f"{paths[nodes[0], nodes[0]]}, so no path is the best",
            nodes,
        )
    return paths.astype(product.result, copy=False)
