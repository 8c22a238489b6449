"""Single slips, of the kinds that people make."""

import ast
import re
from typing import NamedTuple

from originals import MAKERS, Kernel

#: Names that are mistaken for one another.
FAMILIES = [
    "M N K", "m n", "i j k", "row col", "x y", "row0 col0", "tile_row tile_col", "a_k b_k", "k0 k",
    "item_row item_col", "k0 j0", "k1 j1", "first last", "first second", "a0 a1", "b0 b1",
    "whole_m whole_n", "total0 total1 total2", "sum0 sum1", "c00 c01 c10", "depth width",
    "a_tile b_tile", "ROWS WIDTH", "min max", "fmin fmax", "block_m block_n block_k", "p lane",
]  # fmt: skip
SLIPS = [
    (r" < ", " <= "), (r" <= ", " < "), (r" >= ", " > "), (r" \+= ", " = "), (r" \+= ", " -= "),
    (r" \+ ", " - "), (r" \* ", " + "), (r" && ", " || "), (r" \|\| ", " && "),
    (r" [+-] \w+(?=[\],;)]| [+<])", ""),  # an offset is left out
    (r"\[([\w +]+)\]\[([\w +]+)\]", r"[\2][\1]"), (r"\[([\w +]+), ([\w +]+)\]", r"[\2, \1]"),
    (r"(?<![\w.])\d+(?![\w.])", lambda x: str(int(x[0]) + 1)),
    (r"(?<![\w.])[1-9]\d*(?![\w.])", lambda x: str(int(x[0]) - 1)),
    (r"range\(([^,]+)\):", r"range(\1 - 1):"), (r"range\(([^,]+)\):", r"range(1, \1):"),
    (r"\b(ZERO|0\.0)\b", "1"), (r"INFINITY|np\.inf", "100"), (r"k0 \+= \w+", "k0++"),
    (r"(k0 < K)", "k0 + 4 <= K"), (r"\b(float|T) total", "int total"), (r"\blocal ", ""),
    (r"(?<=total) = \w+;", ";"), (r"\w+ < \w+ && ", ""), (r"barrier\(.*;", ";"),
    (r"c\[[:i, ]+\] = 0", "pass"), (r"\bint\((\w\[.*?\])\)", r"\1"),
    (r"__syncthreads.*;", ";"), (r"__shared__ ", ""),
]  # fmt: skip
for family in map(str.split, FAMILIES):
    SLIPS += [(rf"\b{old}\b", new) for old in family for new in family if new != old]


class Mutant(NamedTuple):
    original: Kernel
    line: int
    code: str  # what that line becomes

    @property
    def kernel(self):
        lines = self.original.text.split("\n")
        lines[self.line - 1] = self.code
        return self.original._replace(text="\n".join(lines))

    def __str__(self):
        name, language = self.original[:2]
        return f"{name} ({language}), line {self.line}: {self.code.strip()}"


def mutants(kernel):
    found = []
    for number in _lines_that_run(kernel):
        code = _code(kernel.text.split("\n")[number - 1], kernel)
        for pattern, new in SLIPS:
            for match in re.finditer(pattern, code):
                changed = new(match) if callable(new) else match.expand(new)
                found.append(
                    Mutant(kernel, number, code[: match.start()] + changed + code[match.end() :])
                )
    unchanged = kernel.text.split("\n")
    return [x for x in dict.fromkeys(found) if x.code != _code(unchanged[x.line - 1], kernel)]


def _code(line, kernel):
    return line.partition("//" if kernel.language in MAKERS else "#")[0].rstrip()


def _functions(kernel):
    if kernel.language in MAKERS:
        return []
    return [x for x in ast.parse(kernel.text).body if isinstance(x, ast.FunctionDef)]


def _lines_that_run(kernel):
    if kernel.language in MAKERS:
        lines = kernel.text.split("\n")
        return [n + 1 for n in range(lines.index("{"), len(lines)) if "#" not in lines[n]]
    functions, used, numbers = {x.name: x for x in _functions(kernel)}, [kernel.entry], []
    for name in used:
        function = functions[name]
        calls = {x.id for x in ast.walk(function) if isinstance(x, ast.Name)}
        used += sorted(calls & functions.keys() - set(used))
        body = function.body[bool(ast.get_docstring(function)) :]
        if name != "matmul":  # which only calls a built-in kernel
            numbers += range(body[0].lineno, function.end_lineno + 1)
    return numbers
