"""The text of a CPU kernel: its file, with the constants and the semiring filled in."""

import ast
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from labkit.core.semiring import PLUS_TIMES, Language, Semiring
from labkit.cpu import unrolled

_WRAPPING = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
_ALGEBRA = """

# The semiring
from labkit.cpu.vector import add, add_sat, and_, mul, or_, sub, where, xor


{decorator}def reduce(x, y):
    return {0}


{decorator}def combine(x, y):
    return {1}
"""


@cache
def read(file: str) -> str:
    return (Path(__file__).parent / "kernels" / f"{file}.py").read_text(encoding="utf-8")


def specialise(file: str, dtype: np.dtype, semiring: Semiring, constants: Mapping[str, int]) -> str:
    """Return the source that runs. Its lines are numbered as in the file."""
    source = unrolled.generate(constants["M"]) if file == "unrolled" else read(file)
    tree = ast.parse(source)
    values = {name: repr(value) for name, value in constants.items()}
    values["ZERO"] = _number(semiring.zero(dtype))
    edits = _set_constants(tree, values)
    if semiring is not PLUS_TIMES:
        edits |= _rewrite_sums(tree, file)

    lines = source.encode().splitlines(keepends=True)
    for node, new in edits.items():
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = (
            line[: node.col_offset] + new.encode() + line[node.end_col_offset :]
        )
    text = b"".join(lines).decode()
    if semiring is not PLUS_TIMES:
        decorator = "@compiled\n" if "@compiled" in source else ""
        text += _ALGEBRA.format(*_in_python(semiring, dtype), decorator=decorator)
    return text


def _set_constants(tree: ast.Module, values: dict[str, str]) -> dict[ast.stmt, str]:
    edits: dict[ast.stmt, str] = {}
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)]) if name in values:
                edits[node] = f"{name} = {values[name]}"
            case ast.AnnAssign(ast.Name(name)) if name in values:
                raise ValueError(f"{name} is Final: the kernel is written for that one value")
    return edits


def _rewrite_sums(tree: ast.Module, file: str) -> dict[ast.stmt, str]:
    """Return the new text for each `+=`. Each is taken as a sum of the product, by any name."""
    edits: dict[ast.stmt, str] = {}
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        subscripts = (x.slice for x in ast.walk(function) if isinstance(x, ast.Subscript))
        indices = {x.id for part in subscripts for x in ast.walk(part) if isinstance(x, ast.Name)}
        for node in ast.walk(function):
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
                total, term = ast.unparse(node.target), node.value
                if total in indices or node.end_lineno != node.lineno:
                    raise ValueError(
                        f"{file}.py, line {node.lineno}: in a kernel that takes semirings, += is "
                        "only for the product's sums, each on one line"
                    )
                if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult):
                    term = ast.Call(ast.Name("combine"), [term.left, term.right], [])
                edits[node] = f"{total} = reduce({total}, {ast.unparse(term)})"
    if not edits:
        raise ValueError(f"{file}.py has no sum of the form `total += x * y` for a semiring")
    return edits


def _in_python(semiring: Semiring, dtype: np.dtype) -> tuple[str, str]:
    """Return `reduce` and `combine` as Python expressions that suit scalars and vectors."""

    def arithmetic(x: str, operator: str, y: str) -> str:
        # Numba would widen a scalar to 64 bits, where a vector's lanes wrap.
        return f"({x} {operator} {y})" if dtype.kind == "f" else f"{_WRAPPING[operator]}({x}, {y})"

    def extremum(name: str, x: str, y: str) -> str:
        # If y is NaN, from inf - inf, the test fails and x wins. So a missing edge stays missing.
        return f"where({y} {'<' if name == 'min' else '>'} {x}, {y}, {x})"

    def number(value: float) -> str:
        return _number(semiring.constant(value, dtype))

    return semiring.translate(dtype, Language(number, arithmetic, extremum))


def _number(value: np.generic) -> str:
    return f"np.{value.dtype}({str(value) if np.isinf(value) else value.item()!r})"
