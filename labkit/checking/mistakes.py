"""Comparing a result with what it should be, and recognising the usual mistakes."""

from collections.abc import Iterator

import numpy as np

from labkit.checking.spec import Spec
from labkit.core.semiring import SEMIRINGS


def wrong_cells(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if got.dtype.kind != "f":
        return got != expected
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return ~np.isclose(got, expected, rtol=0, atol=200 * np.finfo(got.dtype).eps * scale)


def describe(got: np.ndarray, expected: np.ndarray) -> str:
    wrong = np.argwhere(wrong_cells(got, expected))
    at = tuple(wrong[0].tolist())
    return (
        f"C{list(at)} is {got[at]:.6g} but should be {expected[at]:.6g}. "
        f"Wrong elements: {len(wrong)} of {got.size}."
    )


def recognise(spec: Spec, inputs: list[np.ndarray], got: np.ndarray) -> str | None:
    """The mistake that gives exactly this wrong result."""
    for mistake, result in _mistakes(spec, inputs):
        if result.size == got.size and not wrong_cells(got, result.reshape(got.shape)).any():
            return mistake
    return None


def _mistakes(spec: Spec, inputs: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    expected = spec.expected(inputs)
    if expected.ndim == 2:
        yield "The result is transposed: rows and columns trade places somewhere.", expected.T
    if spec.semiring is None:
        return
    (a, b), ring = inputs, SEMIRINGS[spec.semiring]
    k = len(b)
    if ring.identity != 0:
        with_zero = (np.minimum if ring.identity > 0 else np.maximum)(expected, 0)
        yield f"It starts from 0, but the identity of {ring.name} is {ring.identity}.", with_zero
        yield (
            f"It starts from the wrong infinity: the identity of {ring.name} is {ring.identity}.",
            np.full_like(expected, -ring.identity),
        )
    elif ring.name != "or_and":
        yield f"It starts from 1, but the identity of {ring.name} is 0.", expected + 1
    yield "It reads A transposed.", spec.expected([a.reshape(a.shape[::-1]).T, b])
    yield "It reads B transposed.", spec.expected([a, b.reshape(b.shape[::-1]).T])
    if a.shape == b.shape:
        yield "It computes B·A, not A·B.", spec.expected([b, a])
    if k > 1:
        yield (
            "Only the last k counts: it assigns where it should add.",
            spec.expected([a[:, -1:], b[-1:]]),
        )
        yield "It skips k = 0.", spec.expected([a[:, 1:], b[1:]])
    for done in range(k - 1, 0, -1):
        yield (
            f"It sums only the first {done} of K's {k} terms: K's last step or tile is missed.",
            spec.expected([a[:, :done], b[:done]]),
        )
    yield (
        "It sums no terms at all. Is a last, partial tile of K missed?",
        np.full_like(expected, ring.identity),
    )
