"""Trying a kernel with other values of alpha, beta, lda, ldb and ldc than `matmul` gives it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from labkit.checking.trial import Trial
from labkit.core.kernel import Size
from labkit.core.machine import Shape
from labkit.core.spec import Spec
from labkit.learner.binding import STRIDES
from labkit.learner.launch import OneLaunch

#: What is added to lda, ldb and ldc. With multiples of 8, vectors and WMMA's rows stay aligned.
_PADDING = (8, 16, 24)


def variations(trial: Trial, size: Size) -> Iterator[Trial]:
    """Yield a trial with other factors, and one with other strides, if the kernel takes them."""
    launch, spec = trial.kernel.launch, trial.spec
    is_product = spec.semiring == "plus_times" and spec.shapes(2, 3, 4) == ((2, 4), (4, 3))
    if not (isinstance(launch, OneLaunch) and is_product and type(spec) is Spec):
        return
    roles = trial.launch_at(size).roles.values()
    has = {x.value for x in roles if x.origin == "name"}
    is_cleared = bool(trial.params.get("accumulate", trial.kernel.accumulates))

    def varied(condition: str, factors: tuple[int, int] | None, padding: Size) -> Trial:
        own = _Varied(
            spec.reference, spec.shapes, spec.dtype, None, spec.result_type,
            factors=factors or (1, 0), padding=padding, axis=1 if launch.order == "C" else 0,
            is_cleared=is_cleared,
        )  # fmt: skip
        kernel = replace(trial.kernel, launch=replace(launch, factors=factors, padding=padding))
        return replace(trial, kernel=kernel, spec=own, condition=condition)

    if has & {"alpha", "beta"}:
        alpha, beta = (2 if "alpha" in has else 1), (3 if "beta" in has else 0)
        said = " and ".join(f"{x} = {y}" for x, y in (("alpha", alpha), ("beta", beta)) if x in has)
        yield varied(said, (alpha, beta), (0, 0, 0))
    a, b, c = (x if name in has else 0 for name, x in zip(STRIDES, _PADDING, strict=True))
    if a or b or c:
        lines = "row" if launch.order == "C" else "column"
        strides = ", ".join(x for x in STRIDES if x in has)
        yield varied(f"{strides} longer than a {lines}", None, (a, b, c))


@dataclass(frozen=True)
class _Varied(Spec):
    """The spec for alpha · A · B + beta · C, where each matrix starts a wider array."""

    factors: tuple[int, int] = (1, 0)
    padding: Size = (0, 0, 0)
    axis: int = 1  #: the axis that is padded
    is_cleared: bool = False  #: the kernel gets a C of zeros

    def inputs(self, size: Size) -> list[np.ndarray]:
        pairs = zip(super().inputs(size), self.padding, strict=False)
        return [np.pad(x, self._widths(extra), "wrap") for x, extra in pairs]

    def start(self, shape: Shape) -> np.ndarray:
        rng = np.random.default_rng(shape)
        numbers = np.zeros(shape) if self.is_cleared else rng.integers(1, 10, shape)
        return numbers.astype(self.result_type or self.dtype)

    def expected(self, inputs: list[np.ndarray]) -> np.ndarray:
        pairs = zip(inputs, self.padding, strict=False)
        product = super().expected(
            [np.take(x, range(x.shape[self.axis] - extra), self.axis) for x, extra in pairs]
        )
        result = self.start(np.pad(product, self._widths(self.padding[2])).shape)
        (alpha, beta), own = self.factors, result[: product.shape[0], : product.shape[1]]
        own[...] = alpha * product + beta * own
        return result

    def _widths(self, extra: int) -> list[tuple[int, int]]:
        return [(0, extra if axis == self.axis else 0) for axis in range(2)]
