"""A benchmark's operands, the same work in NumPy, and the test that a result must pass."""

from functools import cached_property
from types import EllipsisType

import numpy as np

from labkit.bench.results import Case
from labkit.core.machine import check_order, poisoned
from labkit.core.reference import semiring_product
from labkit.core.semiring import find_semiring
from labkit.core.spec import tolerance
from labkit.ops.pixelwise import Quant
from labkit.planning import operands

QUANTS = Quant(0.02, 128), Quant(0.03, 100), Quant(0.05, 120)
#: A semiring has no fast reference. Beyond this many steps, only a sample of rows is compared.
_FULL_COMPARISON = 1 << 30


class WrongResult(Exception):
    """A contender's result is not the right one, so it is not timed."""


class Problem:
    def __init__(self, case: Case) -> None:
        self.case, dtype, rng = case, np.dtype(case.dtype), np.random.default_rng(0)

        def operand(rows: int, cols: int, letter: str) -> np.ndarray:
            order = check_order(letter)
            shape = (case.batch, rows, cols) if case.batch > 1 else (rows, cols)
            if dtype.kind == "f":
                return rng.standard_normal(shape, np.float32).astype(dtype, order)
            if case.semiring == "or_and" or dtype.kind == "b":  # so that about half of C is true
                return (rng.random(shape) < case.k**-0.5).astype(dtype, order)
            return rng.integers(0, 256 if dtype == np.uint8 else 100, shape, dtype).copy(order)

        if case.spec:
            self.inputs = case.spec.inputs((case.m, case.n, case.k))
            return
        if not case.is_product:
            self.a, self.b = operand(case.m, case.n, "C"), operand(case.m, case.n, "C")
        else:
            self.a = operand(case.m, case.k, case.orders[0])
            self.b = operand(case.k, case.n, case.orders[1])
        self.inputs = [self.a, self.b]

    def new_out(self) -> np.ndarray:
        """Return a poisoned array for the result."""
        if self.case.spec:
            return poisoned(self.expected.shape, self.expected.dtype)
        dtype = operands.types_for(self.a.dtype, find_semiring(self.case.semiring))[2]
        order = "F" if self.case.orders == "FF" else "C"
        return poisoned((*self.a.shape[:-1], self.case.n), dtype, check_order(order))

    def in_numpy(self) -> np.ndarray:
        if self.case.spec:  # a transpose is only a view until it is copied
            return np.asarray(self.case.spec.reference(*self.inputs), order="C")
        if self.case.semiring == "plus_times":
            return self.a @ self.b
        if self.case.is_product:
            return semiring_product(self.a, self.b, self.case.semiring)
        qa, qb, qc = QUANTS
        x = (self.a.astype(np.int32) - qa.zero_point).astype(np.float32) * qa.scale
        y = (self.b.astype(np.int32) - qb.zero_point).astype(np.float32) * qb.scale
        return np.clip(np.rint(x * y / qc.scale + qc.zero_point), 0, 255).astype(np.uint8)

    def verify(self, result: np.ndarray, epsilon: float | None = None) -> float:
        """Return the result's relative error. Raise WrongResult if it is too far from the exact."""
        if np.isnan(result.max()):
            raise WrongResult("its result holds NaN")
        rows, exact = self._exact
        difference = result[rows] - exact
        allowed = 0.0
        if spec := self.case.spec:
            size = self.case.m, self.case.n, self.case.k
            allowed = spec.allowed_error(size, self.inputs, self.expected)
        elif result.dtype.kind == "f":
            allowed = tolerance(exact, self.case.k, epsilon or float(np.finfo(result.dtype).eps))
        worst = max(difference.max(), -difference.min())
        if not worst <= allowed:
            raise WrongResult(f"its result is wrong, by up to {worst:.3g}")
        return float(np.linalg.norm(difference) / (np.linalg.norm(exact) or 1))

    @cached_property
    def expected(self) -> np.ndarray:
        """The result that the case's spec expects."""
        assert self.case.spec
        return self.case.spec.expected(self.inputs)

    @cached_property
    def _exact(self) -> tuple[np.ndarray | EllipsisType, np.ndarray]:
        case = self.case
        if case.spec:
            return ..., self.expected.astype(np.float64)
        if case.semiring == "plus_times":
            exact = self.a.astype(np.float64) @ self.b.astype(np.float64)
            return ..., np.minimum(exact, 1) if case.dtype == "bool" else exact
        if case.operations <= 2 * _FULL_COMPARISON:
            return ..., self.in_numpy().astype(np.float64)
        rows = np.linspace(0, case.m - 1, 131).astype(int)
        return rows, semiring_product(self.a[rows], self.b, case.semiring).astype(np.float64)
