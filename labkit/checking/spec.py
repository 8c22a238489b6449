"""What a kernel is supposed to compute, and on which sizes it is tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from labkit.core.kernel import Size
from labkit.core.machine import Shape
from labkit.core.reference import semiring_product
from labkit.core.semiring import SEMIRINGS

#: (m, n, k), smallest first: square and not, ragged, and longer than a tile along each axis.
SIZES = (
    (1, 1, 1), (2, 2, 2), (2, 3, 4), (5, 3, 2), (7, 9, 5), (3, 2, 37), (131, 2, 3), (2, 133, 3),
    (16, 16, 16), (17, 19, 35),
)  # fmt: skip
#: Too large to trace quickly. Compiled kernels run on these as they are.
LARGE_SIZES = ((64, 64, 64), (70, 131, 67), (133, 66, 259))


@dataclass(frozen=True)
class Spec:
    """`reference` takes the inputs as NumPy arrays, and returns what C must hold.

    `shapes` gives the inputs' shapes for (m, n, k). With one input, the kernel is f(a, c), or in
    OpenCL (int M, int N, A, C).
    """

    reference: Callable[..., np.ndarray]
    shapes: Callable[[int, int, int], Sequence[Shape]] = lambda m, n, k: ((m, k), (k, n))
    dtype: str = "float32"
    #: The built-in semiring that it multiplies in, which lets the checker recognise usual mistakes.
    semiring: str | None = None

    def inputs(self, size: Size) -> list[np.ndarray]:
        """Random, of both signs, and far enough from 0 that any missing term shows."""
        rng, dtype = np.random.default_rng(size), np.dtype(self.dtype)

        def draw(shape: Shape) -> np.ndarray:
            if self.semiring == "or_and":
                return (rng.random(shape) < (size[2] + 1) ** -0.5).astype(dtype)
            if dtype.kind != "f":
                limits = np.iinfo(dtype)
                return rng.integers(max(limits.min, -999), min(limits.max, 999), shape, dtype, True)
            return (rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)).astype(dtype)

        return [draw(shape) for shape in self.shapes(*size)]

    def expected(self, inputs: list[np.ndarray]) -> np.ndarray:
        wide = [x.astype(np.float64) if x.dtype.kind == "f" else x.copy() for x in inputs]
        result = np.asarray(self.reference(*wide))
        return result.astype(self.dtype) if result.dtype == np.float64 else result


SPECS = {
    name: Spec(partial(semiring_product, name=name), dtype=ring.dtypes[0], semiring=name)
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
