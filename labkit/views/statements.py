"""A source as the stepper shows it: highlighted, and with places in its statements for values."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

_STYLES = {
    Comment.Preproc: "meta", Comment: "comment", String: "string", Keyword: "keyword",
    Number: "number", Name.Builtin: "keyword", Name.Decorator: "meta",
}  # fmt: skip
_OPENCL_KEYWORD = re.compile(r"(__)?(kernel|global|local|constant|private)|barrier")
_TOKEN = re.compile(
    r"\d[\w.]*|\w+|(?:<<|>>|//|\*\*|[-+*/%&|^<>=!@])=|->|::|<<|>>|&&|\|\||\*\*|\n|\S"
)
_ASSIGNS = re.compile(r"(<<|>>|//|\*\*|[-+*/%&|^@])?=")


class Token(NamedTuple):
    line: int
    column: int  #: 1 is the line's first byte, as compilers count
    text: str
    spaced: str  #: the text with one space in front, if the source has any
    depth: int  #: how many pairs of brackets are round it


class Mention(NamedTuple):
    """Where a statement has an operand. With no column, it is found by its name."""

    line: int
    column: int
    name: str
    is_element: bool  #: it is an element of an array, and so more than a bare name


class Slot(TypedDict):
    """An operand, whose value is shown above its text."""

    use: int
    tokens: list[str]


class Template(TypedDict):
    lines: tuple[int, int]  #: the statement's first and last line
    target: list[str]  #: what it assigns to, if anything
    parts: list[str | Slot]  #: what it computes


class ParsedSource:
    def __init__(self, text: str, language: str) -> None:
        self.is_python = language == "python"
        lexer = get_lexer_by_name("c" if language == "opencl" else language)
        #: The style and the text of each piece.
        self.pieces: list[tuple[str, str]] = []
        for _, kind, piece in lexer.get_tokens_unprocessed(text + "\n"):
            style = next((x for parent, x in _STYLES.items() if kind in parent), "")
            is_keyword = language == "opencl" and kind in Name and _OPENCL_KEYWORD.fullmatch(piece)
            self.pieces.append(("keyword" if is_keyword else style, piece))
        self.statements = [x for x in self._split(list(self._tokens())) if x]

    def highlighted(self) -> list[list[tuple[str, str]]]:
        """Return the pieces of each line."""
        lines: list[list[tuple[str, str]]] = [[]]
        for style, text in self.pieces:
            for number, piece in enumerate(text.split("\n")):
                if number:
                    lines.append([])
                if lines[-1] and lines[-1][-1][0] == style:
                    piece = lines[-1].pop()[1] + piece
                if piece:
                    lines[-1].append((style, piece))
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def template(self, line: int, column: int, uses: Mapping[int, Mention]) -> Template | None:
        """Return the template of the statement here. A use with no single place gets no slot."""
        found = bisect.bisect_right(self.statements, (line, column), key=lambda x: x[0][:2]) - 1
        if found < 0 or self.statements[found][-1].line < line:
            found += 1
        if found >= len(self.statements) or self.statements[found][0].line > line:
            return None
        tokens = self.statements[found]
        signs = [i for i, x in enumerate(tokens) if not x.depth and _ASSIGNS.fullmatch(x.text)]
        sign = signs[-1] if signs else -1
        starts = (
            i for i in range(sign) if _begins_operand(tokens, i) and _operand_end(tokens, i) == sign
        )
        target = tokens[next(starts, 0) : max(sign, 0)]
        operator = tokens[sign].text[:-1] if signs else ""

        places = {
            number: _operand_starts(tokens, use, sign, target if operator else [])
            for number, use in uses.items()
        }
        claims = Counter(at for own in places.values() for at in own)
        slots = {at: number for number, own in places.items() for at in own if claims[at] == 1}
        parts: list[str | Slot] = []
        at = sign + 1
        while at < len(tokens):
            if at in slots:
                end = _operand_end(tokens, at)
                parts.append(Slot(use=slots[at], tokens=_texts(tokens[at:end])))
                at = end
            else:
                parts.append(tokens[at].spaced)
                at += 1
        if operator:
            parts = ["(", *parts, ")"] if operator != "+" and len(parts) > 1 else parts
            old = (
                [Slot(use=slots[sign], tokens=_texts(target))] if sign in slots else _texts(target)
            )
            parts = [*old, f" {operator} ", *parts]
        return Template(lines=(tokens[0].line, tokens[-1].line), target=_texts(target), parts=parts)

    def _tokens(self) -> Iterator[Token]:
        """Yield the tokens outside comments, strings and directives. Python's line ends count."""
        hidden = ("comment", "string") if self.is_python else ("comment", "string", "meta")
        text = "".join(
            re.sub(r".", lambda x: " " * len(x[0].encode()), piece) if style in hidden else piece
            for style, piece in self.pieces
        )
        opening, closing = ("([{", ")]}") if self.is_python else ("([", ")]")
        depth = 0
        for number, line in enumerate(text.replace("\\\n", "\r").splitlines(True), 1):
            for found in _TOKEN.finditer(line):
                word, before = found[0], line[: found.start()]
                if word in closing:
                    depth -= 1
                if word != "\n" or (self.is_python and not depth):
                    spaced = word if before[-1:].strip() else f" {word}"
                    yield Token(number, len(before.encode()) + 1, word, spaced, max(depth, 0))
                if word in opening:
                    depth += 1

    def _split(self, tokens: list[Token]) -> Iterator[list[Token]]:
        """Yield the statements. The head of a loop or an `if` is one, and so is each declarator."""
        own: list[Token] = []
        braces = 0  # how many braces of an initialiser are open
        for token, following in zip(tokens, [*tokens[1:], *tokens[-1:]], strict=True):
            is_initialiser = braces or (own and own[-1].text == "=")
            if not self.is_python and token.text == "{" and is_initialiser:
                braces += 1
            token = token._replace(depth=token.depth + braces)
            if braces and token.text == "}":
                braces -= 1
            is_block = bool(own) and own[0].text in ("if", "elif", "else", "for", "while")
            if self.is_python:
                ends = token.text in "\n;" or (token.text == ":" and is_block)
            else:
                ends = token.text in (";", ",", "{", "}", "else", "do")
            if ends and not token.depth:
                yield own
                own = []
                continue
            own.append(token)
            is_head = token.text == ")" and not token.depth and _operand_end(own, 0) == len(own)
            if is_head and not self.is_python and (is_block or following.text.isidentifier()):
                yield own
                own = []
        yield own


def _texts(tokens: Sequence[Token]) -> list[str]:
    return [x.spaced if at else x.text for at, x in enumerate(tokens)]


def _operand_starts(tokens: list[Token], use: Mention, sign: int, target: list[Token]) -> list[int]:
    """Return where a use's operand begins. `sign` stands for the old value of a += `target`."""
    starts = [at for at in range(sign + 1, len(tokens)) if _begins_operand(tokens, at)]
    if not use.column:
        named = [at for at in starts if tokens[at].text == use.name]
        if target and target[0].text == use.name:
            named.append(sign)
        is_ambiguous = len(named) > 1 and any(_operand_end(tokens, at) > at + 1 for at in named)
        return [] if is_ambiguous else named
    anchor = next((at for at, x in enumerate(tokens) if x[:2] == use[:2]), -1)
    if anchor <= sign:
        return [sign] if target and anchor >= 0 else []
    around = [at for at in starts if at <= anchor < _operand_end(tokens, at)]
    return [at for at in around if _operand_end(tokens, at) - at >= (2 if use.is_element else 1)][
        -1:
    ]


def _begins_operand(tokens: Sequence[Token], at: int) -> bool:
    """Say whether a name or a dereference begins at `at`."""
    before = tokens[at - 1].text if at else "="
    if tokens[at].text == "*":
        return not (before[-1].isalnum() or before[-1] in "_.)]")
    return tokens[at].text.isidentifier() and before not in (".", "->", "::")


def _operand_end(tokens: Sequence[Token], at: int) -> int:
    """Return the end of the operand at `at`, with its casts, indices, arguments and members."""

    def past_brackets(start: int) -> int:
        closing = (
            i for i in range(start + 1, len(tokens)) if tokens[i].depth <= tokens[start].depth
        )
        return next(closing, len(tokens) - 1) + 1

    def text(position: int) -> str:
        return tokens[position].text if position < len(tokens) else ";"

    while text(at) in ("*", "&") or (text(at) == "(" and text(past_brackets(at) - 2) == "*"):
        at = past_brackets(at) if text(at) == "(" else at + 1
    if text(at).endswith("_cast"):
        at = next((i for i in range(at, len(tokens)) if text(i) == "("), at)
    at = past_brackets(at) if text(at) == "(" else at + 1
    while text(at) in ("[", "(", ".", "->", "::"):
        at = past_brackets(at) if text(at) in "[(" else at + 2
    return min(at, len(tokens))
