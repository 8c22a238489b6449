"""Just enough of C's types to tell which expressions touch global or local memory."""

import operator
from collections import ChainMap
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from tree_sitter import Node

from labkit.opencl.preprocess import CONSTANT, GLOBAL, LOCAL
from labkit.opencl.source import C_TYPES, part, text_of

_SPACES = {GLOBAL: "global", LOCAL: "local", CONSTANT: "constant"}
_FOLDS = {"*": operator.mul, "/": operator.floordiv, "<<": operator.lshift}
_WRAPPERS = {"pointer_declarator": "*", "array_declarator": "["}
_SCALARS = {c: np.dtype(name) for name, c in C_TYPES.items()} | {
    "size_t": np.dtype(np.uint64), "ptrdiff_t": np.dtype(np.int64),
}  # fmt: skip


class Type(NamedTuple):
    base: str = ""  #: float4
    levels: str = ""  #: outermost first: "*" for a pointer, "[[" for a 2-D array
    space: str = "private"  #: where the values of type `base` live
    unset: bool = False  #: a variable that was declared with no value

    @property
    def traced(self) -> bool:
        return self.space != "private"

    def inner(self) -> "Type":
        return self._replace(levels=self.levels[1:])

    def pointer(self) -> "Type":
        return self._replace(levels="*" + self.levels)


def scalar_type(base: str) -> np.dtype | None:
    """The type of a C type's lanes. A struct has none."""
    words = base.rstrip("0123456789").split()
    sized = [word for word in words if word not in ("unsigned", "signed", "int")]
    return _SCALARS.get("u" * ("unsigned" in words) + (sized[0] if sized else "int"))


def lane_type(base: str) -> np.dtype:
    """The same, where a struct counts as 4-byte words."""
    dtype = scalar_type(base)
    return np.dtype(np.uint32) if dtype is None else dtype


def unwrap(node: Node) -> Node:
    while node.type == "parenthesized_expression":
        node = node.named_children[0]
    return node


def constant(node: Node) -> int | None:
    """The value of an expression of whole numbers alone, such as `4 * 64`."""
    node = unwrap(node)
    if node.type == "number_literal":
        with suppress(ValueError):
            return int(text_of(node).rstrip("uUlL"), 0)
    elif node.type == "cast_expression":
        return constant(part(node, "value"))
    elif node.type == "binary_expression" and (operation := _FOLDS.get(node.children[1].type)):
        left, right = constant(part(node, "left")), constant(part(node, "right"))
        if left and right and abs(right) < 1 << 16:
            return operation(left, abs(right))
    return None


class Scopes:
    def __init__(self) -> None:
        self.names: ChainMap[str, Type] = ChainMap()  # variables, typedefs and functions' results
        self.fields: dict[str, Type] = {}

    def declared(self, owner: Node, declarator: Node | None) -> tuple[str, Type]:
        """The name and type that one declarator of a declaration, parameter or cast gives."""
        base = text_of(part(owner, "type"))
        named = self.names.get(f"typedef {base}", Type(base))
        spaces = [_SPACES[text_of(c)] for c in owner.children if text_of(c) in _SPACES]
        levels, name = "", ""
        while declarator is not None:
            if declarator.type.endswith("identifier") or declarator.type == "primitive_type":
                name = text_of(declarator)
                break
            levels = _WRAPPERS.get(declarator.type.removeprefix("abstract_"), "") + levels
            bracketed = declarator.type.endswith("parenthesized_declarator")
            declarator = (
                declarator.named_children[0]
                if bracketed
                else declarator.child_by_field_name("declarator")
            )
        return name, Type(named.base, levels + named.levels, spaces[0] if spaces else named.space)

    def add_typedef(self, node: Node) -> None:
        for declarator in node.children_by_field_name("declarator"):
            name, kind = self.declared(node, declarator)
            is_struct = part(node, "type").type in ("struct_specifier", "union_specifier")
            self.names[f"typedef {name}"] = kind._replace(base=name) if is_struct else kind

    def type_of(self, node: Node) -> Type:
        """For an lvalue, `space` is where it lives. What is unknown counts as a private number."""
        node = unwrap(node)
        match node.type:
            case "identifier":
                return self.names.get(text_of(node), Type())
            case "subscript_expression":
                return self._indirect(part(node, "argument"), part(node, "index")).inner()
            case "pointer_expression":
                argument = self.type_of(part(node, "argument"))
                return argument.inner() if node.children[0].type == "*" else argument.pointer()
            case "field_expression":
                owner = self.type_of(part(node, "argument"))
                member = self.fields.get(text_of(part(node, "field")))
                if member is None or owner.base[-1:].isdigit():  # a vector's component
                    return Type(owner.base.rstrip("0123456789"), "", owner.space)
                return member if "*" in member.levels else member._replace(space=owner.space)
            case "cast_expression":
                descriptor = part(node, "type")
                return self.declared(descriptor, descriptor.child_by_field_name("declarator"))[1]
            case "binary_expression" if part(node, "operator").type in ("+", "-"):
                sides = [self.type_of(part(node, side)) for side in ("left", "right")]
                pointers = [side for side in sides if side.levels]
                return pointers[0].inner().pointer() if len(pointers) == 1 else Type()
            case "conditional_expression":
                return self._indirect(part(node, "consequence"), part(node, "alternative"))
            case (
                "assignment_expression"
                | "update_expression"
                | "comma_expression"
                | "call_expression"
            ):
                field = {"assi": "left", "upda": "argument", "comm": "right", "call": "function"}
                return self._indirect(part(node, field[node.type[:4]]))
        return Type()

    def _indirect(self, *nodes: Node) -> Type:
        """The type of the first that is a pointer or an array."""
        return next((found for found in map(self.type_of, nodes) if found.levels), Type())
