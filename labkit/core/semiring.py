"""The algebras: what a product uses in place of + and ×.

A kernel says `total += x * y`. For another semiring, labkit rewrites each such sum to
`total = reduce(total, combine(x, y))` and adds the two functions, translated from here.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

NUMBERS = ("float32", "float64", "int32", "int64")
_ARITHMETIC: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITWISE: dict[type, str] = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}
_COMPARISONS = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip


class Language(NamedTuple):
    """How Python or C spells the parts of a semiring, for one type of element."""

    number: Callable[[float], str]
    arithmetic: Callable[[str, str, str], str]  #: it takes (x, operator, y)
    extremum: Callable[[str, str, str], str]  #: it takes ("min" or "max", x, y)


@dataclass(frozen=True)
class Semiring:
    """C[i, j] = reduce over k of combine(A[i, k], B[k, j]), starting from `identity`.

    `reduce` and `combine` are expressions in x and y. They may use numbers, ZERO (the identity),
    + - *, min, max, `p if q < r else s`, and on integers & | ^ and add_sat. `reduce` must be
    associative and commutative, since fast kernels regroup it. Integer arithmetic wraps.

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
        for name in names:  # this raises an error for an expression that is not allowed
            self.translate(np.dtype(name), Language(str, "".format, "".format))

    @cached_property
    def ordered(self) -> bool:
        """Whether it takes a min or a max, and so cannot take NaN."""
        return any(word in self.reduce + self.combine for word in ("min", "max"))

    def zero(self, dtype: np.dtype) -> np.generic:
        """Return the identity in `dtype`. An integer type's extremes stand for the infinities."""
        if dtype.kind != "f" and math.isinf(self.identity):
            limits = np.iinfo(dtype)
            return dtype.type(limits.max if self.identity > 0 else limits.min)
        return self.constant(self.identity, dtype)

    def constant(self, value: float, dtype: np.dtype) -> np.generic:
        """Return `value` in `dtype`. Raise TypeError if an integer type cannot hold it exactly."""
        if dtype.kind in "iu" and (
            value % 1 or not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        ):
            raise TypeError(
                f"semiring {self.name!r} uses the number {value}, which {dtype} cannot hold. "
                "Convert the operands first, as in a.astype(float)"
            )
        return dtype.type(value)

    def stand_in(self, dtype: np.dtype) -> np.generic | None:
        """Return the integer that stands for an infinite identity in `dtype`, or None.

        That integer must stay the identity when its type changes. An unsigned type has none for
        minus infinity, since its 0 is an ordinary number.
        """
        if dtype.kind in "iu" and math.isinf(self.identity):
            return self.zero(dtype) or None
        return None

    def transposed(self) -> "Semiring":
        """Return the semiring for Cᵀ = BᵀAᵀ, in which `combine` has its arguments swapped."""
        return self if self in SEMIRINGS.values() else replace(self, mirrored=not self.mirrored)

    def translate(self, dtype: np.dtype, language: Language) -> tuple[str, str]:
        """Return `reduce` and `combine` in `language`, as expressions in x and y."""
        integer = dtype.kind != "f"
        operators = _ARITHMETIC | (_BITWISE if integer else {})

        def spell(node: ast.expr, x: str, y: str) -> str:
            def part(child: ast.expr) -> str:
                return spell(child, x, y)

            match node:
                case ast.Name(id="x" | "y" | "ZERO" as name):
                    return {"x": x, "y": y}.get(name, name)
                case ast.Constant(value=int() | float() as value):
                    return language.number(value)
                case ast.UnaryOp(op=ast.USub(), operand=operand):
                    return language.arithmetic(language.number(0), "-", part(operand))
                case ast.BinOp(left, op, right) if type(op) in operators:
                    return language.arithmetic(part(left), operators[type(op)], part(right))
                case ast.Call(ast.Name(id="min" | "max" as name), [left, right], []):
                    return language.extremum(name, part(left), part(right))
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

        combine = self.integer_combine if integer and self.integer_combine else self.combine
        x, y = ("y", "x") if self.mirrored else ("x", "y")
        return spell(self._parse(self.reduce), "x", "y"), spell(self._parse(combine), x, y)

    def _parse(self, text: str) -> ast.expr:
        try:
            return ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, AttributeError):
            raise ValueError(
                f'semiring {self.name!r} needs expressions as text, like "max(x, y)", not {text!r}'
            ) from None


PLUS_TIMES = Semiring("plus_times", "x + y", "x * y", 0)
OR_AND = Semiring("or_and", "x | y", "x & y", 0, ("uint8",))
SEMIRINGS = {
    ring.name: ring
    for ring in (
        PLUS_TIMES,
        # In integers, "no edge" is only a large number. So a sum with it is set to "no edge".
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
    if isinstance(semiring, Semiring):  # a copy of a built-in one is that one
        return SEMIRINGS[semiring.name] if semiring in SEMIRINGS.values() else semiring
    if not isinstance(semiring, str) or semiring not in SEMIRINGS:
        raise ValueError(
            f"unknown semiring {semiring!r}: give one of {', '.join(SEMIRINGS)}, or a lk.Semiring"
        )
    return SEMIRINGS[semiring]
