"""Reads C with tree-sitter, to rewrite sums for a semiring and to find the values of macros."""

import operator
from collections.abc import Iterator
from contextlib import suppress

import tree_sitter_c
from tree_sitter import Language, Node, Parser

_FOLDS = {"*": operator.mul, "/": operator.floordiv, "<<": operator.lshift}


def rewrite_sums(text: str, name: str) -> str:
    """Rewrite each += on a variable of type T or T4, so that it calls `reduce` and `combine`."""
    source = text.encode()
    nodes = list(_walk(_parse(source)))
    elements = {
        _variable(declarator)
        for node in nodes
        if node.type == "declaration" and _text_of(node.children[0]) in ("T", "T4")
        for declarator in node.children_by_field_name("declarator")
    }
    for node in reversed(nodes):
        if node.type == "assignment_expression":
            total, sign, term = (_part(node, x) for x in ("left", "operator", "right"))
            if sign.type == "+=" and _variable(total) in elements:
                added = _text_of(term)
                if term.type == "binary_expression" and term.children[1].type == "*":
                    added = "combine({0}, {2})".format(*map(_text_of, term.children))
                new = f"{_text_of(total)} = reduce({_text_of(total)}, {added})"
                source = source[: node.start_byte] + new.encode() + source[node.end_byte :]
    if source.decode() == text:
        raise ValueError(f"{name} has no sum of the form `total += x * y` for a semiring")
    return source.decode()


def constant(text: str) -> int | None:
    """Return the value of an expression of whole numbers alone, such as `4 * 64`, or None."""
    expression = _parse(f"{text}\n;".encode()).children[0].named_children
    return _value(expression[0]) if expression else None


def _value(node: Node) -> int | None:
    if node.type == "number_literal":
        with suppress(ValueError):
            return int(_text_of(node).rstrip("uUlL"), 0)
    elif node.type in ("parenthesized_expression", "cast_expression"):
        return _value(node.named_children[-1])
    elif node.type == "binary_expression" and (fold := _FOLDS.get(node.children[1].type)):
        left, right = _value(_part(node, "left")), _value(_part(node, "right"))
        if left and right and 0 < right < 1 << 16:
            return int(fold(left, right))
    return None


def _variable(node: Node) -> str:
    """Return the first token, which is the variable in `totals[i][j]` or `total = ZERO`."""
    return _variable(node.children[0]) if node.children else _text_of(node)


def _parse(text: bytes) -> Node:
    return Parser(Language(tree_sitter_c.language())).parse(text).root_node


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from _walk(child)


def _part(node: Node, name: str) -> Node:
    """Return a child that this kind of node always has."""
    child = node.child_by_field_name(name)
    assert child, f"a {node.type} has no {name}"
    return child


def _text_of(node: Node) -> str:
    return (node.text or b"").decode()
