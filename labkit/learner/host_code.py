"""The launch that a CUDA source has in its host code: kernel<...><<<grid, block, bytes>>>(...).

The statements that it depends on are put into a small kernel of their own. The compiler then
works out their values, for any size.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from labkit.compiler import front
from labkit.compiler.declarations import declarations, tokens
from labkit.compiler.running import Options, compile_checked
from labkit.compiler.unit import Unit
from labkit.core.errors import Unsupported

Tokens = Sequence[re.Match[str]]
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_NOT_TYPES = {"return", "else", "do", "using", "delete", "goto", "case"}
_ASSIGNED = re.compile(r"(\w+)(?:\. [xyz])?(?:[-+*/]?=(?!=)|\+\+|--)")
_OPTIONS = Options(most_rounds=1 << 20, prints=False)


class HostStatement(NamedTuple):
    text: str
    sets: frozenset[str]
    is_declaration: bool


class HostLaunch(NamedTuple):
    line: int
    template: tuple[str, ...]
    configuration: tuple[str, ...]  #: the grid, the block, and perhaps the bytes and the stream
    arguments: tuple[str, ...]
    before: tuple[HostStatement, ...]  #: the statements that are in scope at the launch

    def evaluate(
        self, unit: Unit, expressions: Sequence[str], known: Mapping[str, int]
    ) -> list[tuple[int, int, int]]:
        """Return each expression as a dim3, with the host's variables set to `known`.

        Raise CompileError if an expression needs more than the source's own text.
        """
        program = _program(self, unit, tuple(expressions), tuple(known))
        values = np.array([*known.values(), *[0] * 3 * len(expressions)], np.int64)
        if len(compile_checked(program, "checked").run((1,), (1,), [values], _OPTIONS).log):
            raise Unsupported(
                f"the host code for the launch on line {self.line} fails at this size"
            )
        return [(x, y, z) for x, y, z in values[len(known) :].reshape(-1, 3).tolist()]

    def names(self) -> set[str]:
        """Return all the names that the grid, the block and the bytes depend on."""
        needed = _needed(self.before, self.configuration[:3], ())
        return _words([*self.configuration[:3], *(x.text for x in needed)])

    def variables_of(self, position: int) -> list[str]:
        """Return the host's variable that is this argument, and those that it is a copy of."""
        found = re.fullmatch(r"(?:\([\w\s]+\)\s*)?([A-Za-z_]\w*)", self.arguments[position])
        names = [found[1]] if found else []
        for x in reversed(self.before):
            if names and (copied := re.search(rf"\b{names[-1]}\s*=\s*([A-Za-z_]\w*);$", x.text)):
                names.append(copied[1])
        return names


@lru_cache(maxsize=64)
def find(text: str, function: str) -> HostLaunch | None:
    """Return the first launch of this kernel in the host code, or None."""
    found = tokens(text)
    for at, token in enumerate(found):
        if token[0] != function:
            continue
        template, after = list[Tokens](), at + 1
        if _has_at(found, after, "<") and not _has_at(found, after, "<<<"):
            template, after = _split_at_commas(found, after + 1, ">")
        if _has_at(found, after, "<<<"):
            configuration, after = _split_at_commas(found, after + 3, ">>>")
            arguments, _ = _split_at_commas(found, after + 1, ")")
            if len(configuration) > 1:
                return HostLaunch(
                    text.count("\n", 0, token.start()) + 1, tuple(map(_text, template)),
                    tuple(map(_text, configuration)), tuple(map(_text, arguments)),
                    tuple(_in_scope(found[:at])),
                )  # fmt: skip
    return None


def _has_at(found: Tokens, at: int, signs: str) -> bool:
    return "".join(x[0] for x in found[at : at + len(signs)]) == signs


def _text(part: Tokens) -> str:
    return part[0].string[part[0].start() : part[-1].end()] if part else ""


def _words(texts: Sequence[str]) -> set[str]:
    return {x[0] for text in texts for x in tokens(text) if x[0].isidentifier()}


def _split_at_commas(found: Tokens, start: int, end: str) -> tuple[list[Tokens], int]:
    """Return the items that commas separate, as far as `end`, and the position after `end`."""
    items, depth, first = list[Tokens](), 0, start
    for at in range(start, len(found)):
        if not depth and (found[at][0] == "," or _has_at(found, at, end)):
            items.append(found[first:at])
            first = at + 1
            if found[at][0] != ",":
                return items, at + len(end)
        depth += (found[at][0] in _CLOSING) - (found[at][0] in _CLOSING.values())
    return items, len(found)


def _in_scope(found: Tokens) -> Iterator[HostStatement]:
    """Yield the statements of the blocks that are still open after these tokens."""
    # Each open block has the position where it began, and the statements inside it.
    blocks: list[tuple[int, list[Tokens]]] = [(0, [])]
    start = brackets = 0
    for at, token in enumerate(x[0] for x in found):
        brackets += (token in "([") - (token in ")]")
        if token == "{" and not brackets:
            blocks.append((start, []))
            start = at + 1
        elif token == "}" and not brackets and len(blocks) > 1:
            start = blocks.pop()[0]
            is_initialiser = _has_at(found, at + 1, ";") or _has_at(found, at + 1, ",")
            if not is_initialiser:
                if len(blocks) > 1:
                    blocks[-1][1].append(found[start : at + 1])
                start = at + 1
        elif token == ";" and not brackets:
            blocks[-1][1].append(found[start : at + 1])
            start = at + 1
    for _, statements in blocks:
        for statement in statements:
            yield from _parts(statement)


def _parts(statement: Tokens) -> Iterator[HostStatement]:
    """Yield a statement or, if it declares several variables, one declaration for each."""
    first, *others = _split_at_commas(statement, 0, ";")[0] or [statement]
    count = next((i for i, x in enumerate(first) if not re.fullmatch(r"\w+|::", x[0])), len(first))
    if count < 2 or first[0][0] in _NOT_TYPES or first[count - 2][0] == "::":
        text = _text(statement)
        sets = _ASSIGNED.findall(
            "".join(f" {x[0]}" if x[0].isidentifier() else x[0][0] for x in statement)
        )
        yield HostStatement(text, frozenset(sets), False)
        return
    for part in filter(None, (first[count - 1 :], *others)):
        yield HostStatement(
            f"{_text(first[: count - 1])} {_text(part)};", frozenset([part[0][0]]), True
        )


def _needed(
    before: Sequence[HostStatement], expressions: Sequence[str], known: Sequence[str]
) -> list[HostStatement]:
    wanted, kept = _words(expressions), list[HostStatement]()
    for x in reversed(before):
        if x.sets & wanted - set(known):
            kept.insert(0, x)
            wanted = wanted - (x.sets if x.is_declaration else set()) | _words([x.text]) - x.sets
    return kept


@lru_cache(maxsize=64)
def _program(
    launch: HostLaunch, unit: Unit, expressions: tuple[str, ...], known: tuple[str, ...]
) -> front.Prepared:
    """Return a kernel that reads `known` from its array, and writes the results after them."""
    needed = [re.sub(r"^static\b", "", x.text) for x in _needed(launch.before, expressions, known)]
    lines = [f"#undef {name}" for name in known]
    lines.append("__global__ void lk_host(long long *lk_values) {")
    lines += [f"const int {name} = *lk_values++;" for name in known]
    lines += [f"{{ {text}" for text in needed]
    for text in expressions:
        lines.append(f"{{ dim3 lk = {text};")
        lines.append("*lk_values++ = lk.x, *lk_values++ = lk.y, *lk_values++ = lk.z; }")
    text = _with_helpers(unit.text, _words([*needed, *expressions]))
    text = "\n".join([text, *lines, "}" * (len(needed) + 1)])
    return front.prepare(unit._replace(text=text), "lk_host")


def _with_helpers(text: str, used: set[str]) -> str:
    """Return the source with `__device__` on the `used` host functions, and on those they call."""
    for x in reversed(declarations(text)):
        if x.function in used and "__global__" not in x.head:
            used = used | set(x.tokens)
            head = re.sub(
                rf"\b(?={x.function}\s*\()", "__device__ ", text[x.start : x.end], count=1
            )
            text = text[: x.start] + head + text[x.end :]
    return text
