"""What a kernel is supposed to compute, and the inputs that it is tried on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from labkit.core.kernel import Size
from labkit.core.machine import Shape
from labkit.core.reference import semiring_product
from labkit.core.semiring import SEMIRINGS, Semiring


@dataclass(frozen=True)
class Spec:
    """What a kernel must compute. `reference` takes the inputs, and returns what C must hold.

    `shapes` gives the inputs' shapes for (m, n, k). With one input, the kernel is f(a) or
    f(a, c), or in OpenCL (int M, int N, A, C).
    """

    reference: Callable[..., np.ndarray]
    shapes: Callable[[int, int, int], Sequence[Shape]] = lambda m, n, k: ((m, k), (k, n))
    dtype: str = "float32"
    #: The built-in semiring that it multiplies in, which lets a report speak of terms.
    semiring: str | None = None
    result_type: str = ""  #: the result's type, if that is wider than `dtype`

    def inputs(self, size: Size) -> list[np.ndarray]:
        """Return random inputs of both signs. Floats are far from 0, so a missing term shows."""
        rng, dtype = np.random.default_rng(size), np.dtype(self.dtype)

        def draw(shape: Shape) -> np.ndarray:
            if self.semiring == "or_and":
                return (rng.random(shape) < (size[2] + 1) ** -0.5).astype(dtype)
            if dtype.kind != "f":
                limits = np.iinfo(dtype)
                return rng.integers(max(limits.min, -999), min(limits.max, 999), shape, dtype, True)
            return (rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)

        return [draw(shape) for shape in self.shapes(*size)]

    def start(self, shape: Shape) -> np.ndarray | None:
        """Return what the result holds before the kernel runs, or None if it may hold anything."""
        return None

    def volume(self, size: Size) -> int:
        """Return M · N · K, without the sizes that the inputs' shapes do not depend on."""
        longer = ((*size[:axis], size[axis] + 1, *size[axis + 1 :]) for axis in range(3))
        shapes = self.shapes(*size)
        return math.prod(
            x for x, other in zip(size, longer, strict=True) if self.shapes(*other) != shapes
        )

    def expected(self, inputs: list[np.ndarray]) -> np.ndarray:
        wide = [
            x.astype(np.float64 if x.dtype.kind == "f" else self.result_type or x.dtype)
            for x in inputs
        ]
        result = np.asarray(self.reference(*wide))
        is_rounded = result.dtype == np.float64 or self.result_type
        return result.astype(self.result_type or self.dtype) if is_rounded else result

    def allowed_error(self, size: Size, inputs: list[np.ndarray], expected: np.ndarray) -> float:
        """Return how far a right result may be from `expected`."""
        sums_along_k = self.shapes(*size) != self.shapes(*size[:2], size[2] + 1)
        # With a wider result, the products may still be rounded to the inputs' type.
        is_narrow = self.result_type and inputs[0].dtype.kind == "f"
        epsilon = float(np.finfo(inputs[0].dtype).eps) if is_narrow else None
        terms = size[2] if sums_along_k else max(*size[:2], inputs[0].size // max(expected.size, 1))
        allowed = tolerance(expected, terms, epsilon)
        # Small whole numbers are added with no rounding, so one term shows in a sum of any length.
        is_exact = all((abs(x) == 1).all() for x in inputs) and expected.dtype.kind == "f"
        if is_exact and ((expected == np.rint(expected)) & (abs(expected) < 1024)).all():
            return min(allowed, 0.5)
        return allowed

    @property
    def ring(self) -> Semiring | None:
        return SEMIRINGS[self.semiring] if self.semiring else None

    def corners(self, size: Size) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield special inputs, such as zeros or very large numbers, each with a description.

        A subclass that makes its own inputs has none, since only it knows what is allowed.
        """
        if type(self).inputs is not Spec.inputs:
            return
        inputs, rng, ring = self.inputs(size), np.random.default_rng(size), self.ring
        zero = ring.zero(np.dtype(self.dtype)) if ring else 0
        some = [np.where(rng.random(x.shape) < 0.4, zero, x) for x in inputs]
        corners = {
            f"some inputs equal to {zero:g}": some,
            f"all inputs equal to {zero:g}": [np.full_like(x, zero) for x in inputs],
        }
        if np.dtype(self.dtype).kind == "f":
            # A min or a max is exact for any number. A product must not overflow, even in float16.
            large = 1e30 if ring and ring.ordered else 1024
            corners["large positive inputs"] = [large * abs(x) for x in inputs]
            corners["large negative inputs"] = [-large * abs(x) for x in inputs]
        elif self.semiring != "or_and":
            ends = np.array([np.iinfo(self.dtype).min, np.iinfo(self.dtype).max], self.dtype)
            corners["the smallest and largest integers"] = [
                rng.choice(ends, x.shape) for x in inputs
            ]
            corners["the largest integer"] = [np.full_like(x, ends[1]) for x in inputs]
        yield from (corner for corner in corners.items() if self._is_fair(corner[1]))
        signs = [np.sign(x) for x in inputs]
        if np.dtype(self.dtype) == np.float16 and self._is_fair(signs, is_exact=True):
            yield "inputs equal to 1 or -1", signs  # with others, rounding can hide a term

    def _is_fair(self, inputs: list[np.ndarray], is_exact: bool = False) -> bool:
        """Say whether the reference has one clear answer, with no error, overflow or near tie."""
        with np.errstate(all="ignore"):
            try:
                expected = self.expected(inputs)
            except (ArithmeticError, LookupError, ValueError):
                return False
            if inputs[0].dtype.kind == "f":
                steps = 0 if is_exact else 1 if inputs[0].dtype == np.float16 else 16
                nearby = self.expected(
                    [np.where(np.isinf(x), x, x + steps * np.spacing(x)) for x in inputs]
                )
                allowed = tolerance(expected)
                is_finite = bool(self.ring) or np.isfinite(expected).all()
                return bool(is_finite and not wrong_cells(nearby, expected, allowed).any())
            try:
                exact = np.asarray(self.reference(*(x.astype(np.float64) for x in inputs)))
            except (TypeError, LookupError):  # it works on bits, which have no overflow
                return True
            return exact.shape != expected.shape or np.allclose(exact, expected, atol=1)


def operand_names(inputs: int) -> tuple[str, ...]:
    return (*"ABDEFGH"[:inputs], "C")


def tolerance(expected: np.ndarray, terms: int = 1, epsilon: float | None = None) -> float:
    """Return the largest rounding error for a sum of this many terms, each of them near 1.

    `epsilon` is for a kernel that rounds more coarsely than the result's type.
    """
    if expected.dtype.kind != "f":
        return 0
    epsilon = epsilon or float(np.finfo(expected.dtype).eps)
    largest, spread = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), terms**0.5
    # Each addition rounds a partial sum, up or down, so the errors add up as √K. A sum that
    # cancels is small, but its partial sums were not.
    in_order = epsilon * (4 + spread) * max(largest, 3 * spread)
    # A wide type has room for methods that lose more, such as Strassen's.
    return max(in_order, min(200 * epsilon, 1e-4) * max(largest, spread))


def wrong_cells(got: np.ndarray, expected: np.ndarray, allowed: float) -> np.ndarray:
    if got.dtype.kind != "f":
        return got != expected
    with np.errstate(all="ignore"):
        return ~np.isclose(got.astype(np.float64), expected, rtol=0, atol=allowed)


def _product(a: np.ndarray, b: np.ndarray, name: str) -> np.ndarray:
    return semiring_product(a, b, name).astype(a.dtype)  # NumPy widens a sum of integers


SPECS = {
    name: Spec(partial(_product, name=name), dtype=ring.dtypes[0], semiring=name)
    for name, ring in SEMIRINGS.items()
} | {
    "transpose": Spec(np.transpose, lambda m, n, k: [(m, n)]),
    "elementwise": Spec(np.multiply, lambda m, n, k: [(m, n), (m, n)]),
}


def find_spec(spec: str | Spec) -> Spec:
    if isinstance(spec, Spec):
        return spec
    if not isinstance(spec, str) or spec not in SPECS:
        raise ValueError(f"unknown spec {spec!r}. Give one of {', '.join(SPECS)}, or a lk.Spec")
    return SPECS[spec]
