"""Paths of any length, by repeated squaring."""

import numpy as np
from numpy.typing import ArrayLike

from labkit.core.machine import Array
from labkit.core.semiring import SEMIRINGS, Semiring, find_semiring
from labkit.ops.multiply import matmul
from labkit.planning import operands

#: The value of the empty path in each semiring. To combine a number with it changes nothing.
_EMPTY_PATH = {"min_plus": 0, "max_plus": 0, "max_min": np.inf, "min_max": -np.inf, "or_and": 1}


class NegativeCycle(ValueError):
    """Repeating a cycle improves a path without end. `nodes` lie on such a walk."""

    def __init__(self, message: str, nodes: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


def closure(
    edges: ArrayLike,
    semiring: str | Semiring = "min_plus",
    *,
    one: float | None = None,
    **options: object,
) -> np.ndarray:
    """Return the value of the best path between every two nodes.

    edges[i, j] is the identity where there is no edge. A semiring of your own needs `one`, the
    value of the empty path. `options` go to `matmul`.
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
    layout = Array.dense("edges", edges.shape, edges.dtype)
    task = operands.describe(layout, layout, ring)
    if ring.ordered and (position := operands.find_nan(edges)):
        raise operands.nan_error("edges", position, ring)
    empty_path = Semiring("empty path", "x", "x", one).zero(task.work)

    def better(x: np.ndarray, y: np.generic) -> np.ndarray:
        """Return reduce(x, y), element by element, as the semiring itself computes it."""
        pairs = np.stack(np.broadcast_arrays(x, y), axis=-1).astype(task.work)
        return matmul(pairs, np.full(2, empty_path), semiring=ring)

    # With the empty path on the diagonal, each squaring doubles the length of the paths tried.
    paths = operands.convert(edges, np.empty(edges.shape, task.work), ring)
    np.fill_diagonal(paths, better(paths.diagonal(), empty_path))
    for _ in range(max(len(paths) - 1, 0).bit_length()):
        paths, shorter = matmul(paths, paths, semiring=ring, **options), paths  # type: ignore[arg-type]
        if np.array_equal(paths, shorter) or (paths.diagonal() != empty_path).any():
            break
    if nodes := tuple(np.flatnonzero(paths.diagonal() != empty_path).tolist()):
        kind = {"min_plus": "a negative", "max_plus": "a positive"}.get(ring.name, "an improving")
        raise NegativeCycle(
            f"there is {kind} cycle: a walk from node {nodes[0]} back to itself is worth "
            f"{paths[nodes[0], nodes[0]]}, so no path is the best",
            nodes,
        )
    return paths.astype(task.result, copy=False)
