"""Questions about the syntax tree of CUDA C."""

import itertools
from collections.abc import Iterator

from tree_sitter import Node

from labkit.opencl.source import Source, line_of, parse, part, text_of, walk

_CONTAINERS = ("namespace_definition", "linkage_specification", "declaration_list")


def tree(code: str) -> Node:
    """The parser takes `float (*p)[8]` for a conversion, unless a qualifier comes first."""
    text = code.encode()
    statements = [x for x in walk(parse(text, cuda=True)) if x.type == "expression_statement"]
    for node in reversed(statements):
        tokens = (x.type for x in walk(node) if not x.children)
        if list(itertools.islice(tokens, 3)) == ["primitive_type", "(", "*"]:
            text = text[: node.start_byte] + b"register " + text[node.start_byte :]
    return parse(text, cuda=True)


def check(source: Source, node: Node) -> None:
    """Raises CompileError at the first syntax error."""
    for x in walk(node):
        if x.is_missing:
            raise source.error(line_of(x), f"expected `{x.type}`")
        if x.is_error and not any(child.has_error for child in x.children):
            shown = text_of(x).partition("\n")[0][:50].strip()
            raise source.error(line_of(x), f"cannot read `{shown}`")


def definitions(node: Node) -> Iterator[tuple[str, Node]]:
    """What is defined outside any function, by name."""
    for child in node.named_children:
        if child.type in (*_CONTAINERS, "template_declaration"):
            yield from definitions(child)
        elif child.type == "declaration":
            for declarator in child.children_by_field_name("declarator"):
                if all(x.type != "function_declarator" for x in walk(declarator)):
                    yield declared_name(declarator), child
        elif child.type.endswith(("_definition", "_declaration", "_specifier")):
            yield declared_name(child), child


def declared_name(node: Node) -> str:
    while node.named_children:
        inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
        node = inner or node.named_children[-1]
    return text_of(node)


def parameters_of(function: Node) -> list[Node]:
    listed = next(x for x in walk(part(function, "declarator")) if x.type == "parameter_list")
    return [x for x in listed.named_children if text_of(x) != "void"]


def template_of(function: Node) -> list[Node]:
    """Its template parameters."""
    if function.parent and function.parent.type == "template_declaration":
        return part(function.parent, "parameters").named_children
    return []


def template_names(code: str) -> set[str]:
    lists = (
        x for x in walk(parse(code.encode(), cuda=True)) if x.type == "template_parameter_list"
    )
    return {declared_name(x) for listed in lists for x in listed.named_children}


def qualifiers(owner: Node) -> set[str]:
    kinds = ("type_qualifier", "storage_class_specifier")
    return {text_of(x) for x in owner.children if x.type in kinds}


def is_const(owner: Node) -> bool:
    return bool({"const", "constexpr"} & qualifiers(owner))


def is_reference(parameter: Node) -> bool:
    """One that is const counts as a copy."""
    is_marked = any(x.type == "reference_declarator" for x in parameter.children)
    return is_marked and not is_const(parameter)


def is_indirect(parameter: Node) -> bool:
    kinds = {x.type for x in parameter.children}
    return bool(kinds & {"pointer_declarator", "array_declarator"}) or is_reference(parameter)
