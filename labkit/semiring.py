"""The algebras: what a product uses in place of + and ×.

Every kernel says `total += x * y`. For another semiring, labkit rewrites that statement to
`total = reduce(total, combine(x, y))` and adds the two functions, translated from here.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

NUMBERS = ("float32", "float64", "int32", "int64")
_ARITHMETIC: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITWISE: dict[type, str] = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_COMPARISONS = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip


@dataclass(frozen=True)
class Semiring:
    """C[i, j] = reduce over k of combine(A[i, k], B[k, j]), starting from `identity`.

    `reduce` and `combine` are expressions in x and y. They may use numbers, ZERO (the identity),
    + - *, min, max, `p if q < r else s`, and on integers & | ^ and add_sat. `reduce` must be
    associative and commutative, since fast kernels regroup it.

    >>> likeliest = Semiring("max_times", reduce="max(x, y)", combine="x * y", identity=0)
    """

    name: str
    reduce: str
    combine: str
    identity: float
    dtypes: tuple[str, ...] = NUMBERS
    integer_combine: str | None = field(default=None, repr=False, kw_only=True)
    mirrored: bool = field(default=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        names = tuple(np.dtype(dtype).name for dtype in self.dtypes)
        if not names or not set(names) <= {*NUMBERS, "uint8"}:
            raise ValueError(f"a semiring's dtypes are among {(*NUMBERS, 'uint8')}, not {names}")
        if not isinstance(self.identity, int | float | np.number) or math.isnan(self.identity):
            raise ValueError(f"a semiring's identity is a number, not {self.identity!r}")
        object.__setattr__(self, "dtypes", names)
        for name in names:
            self.translate(np.dtype(name), _python_number)

    @property
    def ordered(self) -> bool:
        """Whether it takes a min or a max, which NaN has no place in."""
        return any(word in self.reduce + self.combine for word in ("min", "max"))

    def zero(self, dtype: np.dtype) -> Any:
        """The identity in `dtype`. An integer type's extremes stand in for the infinities."""
        if dtype.kind != "f" and math.isinf(self.identity):
            limits = np.iinfo(dtype)
            return dtype.type(limits.max if self.identity > 0 else limits.min)
        return dtype.type(self.identity)

    def transposed(self) -> "Semiring":
        """The semiring for Cᵀ = BᵀAᵀ, where combine meets its arguments the other way round."""
        return self if self in SEMIRINGS.values() else replace(self, mirrored=not self.mirrored)

    def python(self, dtype: np.dtype) -> tuple[str, str]:
        """reduce and combine as Python that works on scalars and vectors alike."""
        return self.translate(dtype, _python_number)

    def translate(
        self, dtype: np.dtype, number: Callable[[Any], str], extremum: str | None = None
    ) -> tuple[str, str]:
        """reduce and combine, fully bracketed so that Python and C read them alike.

        `number` spells a constant. `extremum` is a pattern for min and max, where the language
        has better than a comparison.
        """
        integer = dtype.kind != "f"
        operators = _ARITHMETIC | (_BITWISE if integer else {})

        def spell(node: ast.expr, x: str, y: str) -> str:
            def part(child: ast.expr) -> str:
                return spell(child, x, y)

            match node:
                case ast.Name(id="x" | "y" | "ZERO" as name):
                    return {"x": x, "y": y}.get(name, name)
                case ast.Constant(value=int() | float() as value):
                    return number(dtype.type(value))
                case ast.UnaryOp(op=ast.USub(), operand=operand):
                    return f"({number(dtype.type(0))} - {part(operand)})"
                case ast.BinOp(left, op, right) if type(op) in operators:
                    return f"({part(left)} {operators[type(op)]} {part(right)})"
                case ast.Call(ast.Name(id="min" | "max" as name), [left, right], []):
                    p, q, sign = part(left), part(right), "<" if name == "min" else ">"
                    if extremum:
                        return extremum.format(name, p, q)
                    # A NaN on the right, from inf - inf, loses the comparison: no edge absorbs.
                    return f"where({q} {sign} {p}, {q}, {p})"
                case ast.Call(ast.Name(id="add_sat"), [left, right], []) if integer:
                    return f"add_sat({part(left)}, {part(right)})"
                case ast.IfExp(ast.Compare(left, [op], [right]), yes, no) if (
                    type(op) in _COMPARISONS
                ):
                    test = f"{part(left)} {_COMPARISONS[type(op)]} {part(right)}"
                    return f"where({test}, {part(yes)}, {part(no)})"
            raise ValueError(
                f"semiring {self.name!r} cannot use `{ast.unparse(node)}` on {dtype}. It may use "
                "x, y, ZERO, numbers, + - *, min, max and `p if q < r else s`, and where dtypes= "
                "lists only integer types, & | ^ and add_sat"
            )

        combine = (integer and self.integer_combine) or self.combine
        x, y = ("y", "x") if self.mirrored else ("x", "y")
        return spell(self._parse(self.reduce), "x", "y"), spell(self._parse(combine), x, y)

    def _parse(self, text: str) -> ast.expr:
        try:
            return ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, AttributeError):
            raise ValueError(
                f'semiring {self.name!r} needs expressions as text, like "max(x, y)", not {text!r}'
            ) from None


def _python_number(value: Any) -> str:
    return f"np.{value.dtype}({value.item()!r})"


PLUS_TIMES = Semiring("plus_times", "x + y", "x * y", 0)
OR_AND = Semiring("or_and", "x | y", "x & y", 0, ("uint8",))
SEMIRINGS = {
    ring.name: ring
    for ring in (
        PLUS_TIMES,
        # An integer "no edge" is only a large number, so it has to be told to absorb.
        Semiring(
            "min_plus",
            "min(x, y)",
            "x + y",
            math.inf,
            integer_combine="ZERO if max(x, y) == ZERO else add_sat(x, y)",
        ),
        Semiring(
            "max_plus",
            "max(x, y)",
            "x + y",
            -math.inf,
            integer_combine="ZERO if min(x, y) == ZERO else add_sat(x, y)",
        ),
        Semiring("max_min", "max(x, y)", "min(x, y)", -math.inf),
        Semiring("min_max", "min(x, y)", "max(x, y)", math.inf),
        Semiring("plus_max", "x + y", "max(x, y)", 0),
        OR_AND,
    )
}


def find_semiring(semiring: str | Semiring) -> Semiring:
    if isinstance(semiring, Semiring):
        return semiring
    if not isinstance(semiring, str) or semiring not in SEMIRINGS:
        raise ValueError(
            f"unknown semiring {semiring!r}: give one of {', '.join(SEMIRINGS)}, or a lk.Semiring"
        )
    return SEMIRINGS[semiring]
