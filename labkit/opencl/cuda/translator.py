"""The translation itself: a walk over the syntax tree of one kernel, and of all that it uses."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tree_sitter import Node

from labkit.core.errors import CompileError
from labkit.opencl.cuda import names, syntax
from labkit.opencl.signature import entry_point
from labkit.opencl.source import Source, line_of, part, text_of, walk

#: In the text that is being made: where a line of the source begins, and a pointer's memory.
_LINE, _SPACE = re.compile("\0(\\d+)\0"), re.compile("\1(\\d+)\1")


@dataclass
class Name:
    """What a name in the CUDA stands for."""

    text: str
    space: str = ""  #: "global" or "local", if it is in that memory or points to it
    is_constant: bool = False
    is_type: bool = False


class Translator:
    """`emit` gives a node's new text. A method named after a kind of node handles that kind."""

    def __init__(self, source: Source, root: Node, skipped: list[tuple[int, str]]) -> None:
        self.source, self.root = source, root
        self.unrolls = [pair for pair in skipped if pair[1].startswith("#pragma unroll")]
        self.outer = dict(syntax.definitions(root))
        self.scope: ChainMap[str, Name] = ChainMap()
        self.pointers: list[Name] = []  # whose memory may show only when they are assigned
        self.helpers: dict[tuple, str] = {}  # each one's name, for its template and its pointers
        self.functions: list[str] = []
        self.shared: dict[str, str] = {}  # OpenCL wants these at the top of the kernel
        self.dynamic: tuple[str, str] | None = None  # the name and parameter for extern __shared__

    def kernel(self, function: str | None) -> tuple[str, Iterator[tuple[int, str]]]:
        """Its new name, and its lines."""
        kernels = [
            x for x, node in self.outer.items() if "__global__" in map(text_of, node.children)
        ]
        if not kernels or (function and function not in kernels):
            syntax.check(self.source, self.root)
        node = self.outer[function := entry_point(self.source, kernels, function, "__global__")]
        syntax.check(self.source, node)
        self.fill_template(node, [], ChainMap())
        parameters = [self.parameter(x, "global") for x in syntax.parameters_of(node)]
        body, name = self.emit(part(node, "body")), names.unreserved(function)
        parameters += self.dynamic[1:] if self.dynamic else ()
        header = f"{_mark(node)}kernel void {name}({', '.join(parameters)})"
        text = f"{''.join(self.functions)}{header} {{ {''.join(self.shared.values())} {body} }}"
        return name, _lines(_SPACE.sub(lambda x: self.pointers[int(x[1])].space, text))

    def emit(self, node: Node) -> str:
        if node.type in names.REFUSED:
            raise self.refusal(node, names.REFUSED[node.type])
        return _mark(node) + getattr(self, node.type, self.children)(node)

    def children(self, node: Node) -> str:
        if not node.children or node.type.endswith("_literal"):
            return names.TOKENS.get(text_of(node), text_of(node))
        return " ".join(map(self.emit, node.children))

    def refusal(self, node: Node, what: str) -> CompileError:
        return self.source.error(line_of(node), f"labkit does not translate {what} from CUDA")

    @contextmanager
    def inside(self, scope: ChainMap[str, Name]) -> Iterator[None]:
        before, self.scope = self.scope, scope
        yield
        self.scope = before

    # Names

    def find(self, node: Node) -> Name:
        word = text_of(node)
        if word in self.scope:
            return self.scope[word]
        if (definition := self.outer.get(word)) is None:
            if names.is_untranslated(word):
                if meant := names.misspelt(word):
                    raise self.source.error(line_of(node), f"there is no {word}. Is it {meant}?")
                raise self.refusal(node, word)
            return Name(names.RENAMED.get(word, word), is_type=word in names.TYPES)
        is_constant = definition.type == "declaration" and syntax.is_const(definition)
        if not (is_constant or definition.type in ("type_definition", "alias_declaration")):
            raise self.refusal(node, f"{word}, a class or a variable outside the kernel,")
        syntax.check(self.source, definition)
        with self.inside(ChainMap()):
            self.emit(definition)
            if not (self.scope[word].is_constant or self.scope[word].is_type):
                raise self.refusal(node, f"{word}, an array or a pointer outside the kernel,")
            return self.scope[word]

    def identifier(self, node: Node) -> str:
        return self.find(node).text

    type_identifier = primitive_type = identifier

    def qualified_identifier(self, node: Node) -> str:
        return self.emit(self.unqualified(node))

    def unqualified(self, node: Node) -> Node:
        """std::min is min, and a namespace of the source's own changes nothing."""
        if node.type != "qualified_identifier":
            return node
        last = self.unqualified(part(node, "name"))
        if not (text_of(node).startswith("std") or syntax.declared_name(last) in self.outer):
            raise self.refusal(node, text_of(node).partition("<")[0].strip())
        return last

    def sized_type_specifier(self, node: Node) -> str:
        return " ".join(dict.fromkeys(text_of(node).split()))  # OpenCL's long is long long

    def number_literal(self, node: Node) -> str:
        return re.sub("(?i)ll", "l", text_of(node)).replace("'", "")

    def field_expression(self, node: Node) -> str:
        owner, field = part(node, "argument"), text_of(part(node, "field"))
        if text_of(owner) in names.INDICES and field in ("x", "y", "z"):
            return f"((uint){names.INDICES[text_of(owner)]}({'xyz'.index(field)}))"
        return f"({'*' * (node.children[1].type == '->')}{self.emit(owner)}).{field}"

    def space_of(self, node: Node | None) -> str:
        """The memory that this leads to or lies in. It is that of its first pointer or array."""
        if node is None or node.type == "identifier":
            return self.scope[text_of(node)].space if node and text_of(node) in self.scope else ""
        operands = node.named_children
        if node.type == "subscript_expression":
            operands = operands[:1]
        elif node.type == "conditional_expression":
            operands = operands[1:]
        return next(filter(None, map(self.space_of, operands)), "")

    # Expressions

    def assignment_expression(self, node: Node) -> str:
        pointer = self.scope.get(text_of(part(node, "left")))
        if pointer and any(x is pointer for x in self.pointers):
            pointer.space = pointer.space or self.space_of(part(node, "right"))
        return self.children(node)

    def cast_expression(self, node: Node) -> str:
        return self.cast(part(node, "type"), part(node, "value"))

    def cast(self, descriptor: Node, value: Node) -> str:
        base, declarator = self.base(descriptor), descriptor.child_by_field_name("declarator")
        if declarator is None:
            return f"(({base})({self.emit(value)}))"
        if declarator.type == "abstract_reference_declarator":
            return f"(*({self.space_of(value)} {base} *)&({self.emit(value)}))"
        return f"(({self.space_of(value)} {base} {self.emit(declarator)})({self.emit(value)}))"

    def compound_literal_expression(self, node: Node) -> str:
        return self.vector(self.emit(part(node, "type")), part(node, "value").named_children)

    def vector(self, base: str, lanes: list[Node]) -> str:
        scalar = _plain(base).rstrip("0123456789")
        return f"(({base})({', '.join(f'({scalar})({self.emit(x)})' for x in lanes) or 0}))"

    def call_expression(self, node: Node) -> str:
        if any(x.type == "kernel_call_syntax" for x in node.children):
            raise self.refusal(node, "a launch inside a kernel")
        callee, template = self.unqualified(part(node, "function")), []
        if callee.type == "template_function":
            callee, template = part(callee, "name"), part(callee, "arguments").named_children
        values = part(node, "arguments").named_children
        word = text_of(callee)
        if word in ("static_cast", "reinterpret_cast", "const_cast") and template and values:
            return self.cast(template[0], values[0])
        if self.is_helper(callee):
            return self.helper(node, self.outer[word], template, values)
        if callee.type == "field_expression":
            raise self.refusal(node, "a method")
        if word in names.MAKERS:
            return self.vector(names.MAKERS[word], values)
        name, texts = self.find(callee), list(map(self.emit, values))
        if name.is_type or callee.type == "primitive_type":
            return f"(({name.text})({', '.join(texts) or 0}))"
        if word in ("min", "max") and len(texts) == 2 and not self.space_of(node):
            x, y = texts  # OpenCL's own refuse a signed number beside an unsigned one
            return f"(({x}) {'<' if word == 'min' else '>'} ({y}) ? ({x}) : ({y}))"
        if word in names.CALLS:
            return names.CALLS[word].format(", ".join(texts))
        return f"{name.text}({', '.join(texts)})"

    # Functions

    def helper(self, call: Node, node: Node, template: list[Node], values: list[Node]) -> str:
        """A call of a __device__ function, which is copied for each way that it is called."""
        parameters = syntax.parameters_of(node)
        defaults = (x.child_by_field_name("default_value") for x in parameters[len(values) :])
        values = [*values, *filter(None, defaults)]
        if len(values) != len(parameters):
            raise self.source.error(
                line_of(call), f"{syntax.declared_name(node)} takes {len(parameters)} arguments"
            )
        pairs = list(zip(parameters, values, strict=True))
        spaces = [
            self.space_of(x) if syntax.is_indirect(parameter) else "" for parameter, x in pairs
        ]
        given = [_plain(self.emit(x)) for x in template]
        texts = [
            f"&({self.emit(x)})" if syntax.is_reference(parameter) else self.emit(x)
            for parameter, x in pairs
        ]

        key, caller = (node.id, *given, *spaces), self.scope
        if self.helpers.get(key) == "" or len(self.helpers) > 200:
            raise self.refusal(call, "recursion")
        if key not in self.helpers:
            self.helpers[key], name = "", f"{syntax.declared_name(node)}_{len(self.helpers)}"
            syntax.check(self.source, node)
            if part(node, "declarator").type == "reference_declarator":
                raise self.refusal(node, "a function that returns a reference")
            with self.inside(ChainMap()):
                self.fill_template(node, given, caller)
                result = self.base(node)
                if part(node, "declarator").type == "pointer_declarator":
                    result = f"{next(filter(None, spaces), '')} {result} *"
                listed = ", ".join(map(self.parameter, parameters, spaces))
                header = f"{result} {name}({listed or 'void'})"
                self.functions.append(f"{_mark(node)}{header} {self.emit(part(node, 'body'))}")
            self.helpers[key] = name
        return f"{self.helpers[key]}({', '.join(texts)})"

    def fill_template(self, node: Node, given: list[str], caller: ChainMap[str, Name]) -> None:
        """Each parameter is what the call gives, what the caller or a keyword means by its name,
        or else its default."""
        parameters = syntax.template_of(node)
        known = {name: str(x) for name, x in self.source.macros}
        known |= {name: x.text for name, x in caller.items() if x.is_constant or x.is_type}
        known |= dict(zip(map(syntax.declared_name, parameters), given, strict=False))
        for parameter in parameters:
            word, is_type = syntax.declared_name(parameter), "type_parameter" in parameter.type
            default = parameter.child_by_field_name("default_type" if is_type else "default_value")
            if not (text := known.get(word) or (default and _plain(self.emit(default)))):
                example = '"float"' if is_type else "16"
                said = f"give the template parameter {word} as a keyword, such as {word}={example}"
                raise self.source.error(line_of(parameter), said)
            self.scope[word] = (
                Name(text, is_type=True) if is_type else self.constant(parameter, text)
            )

    def parameter(self, node: Node, space: str) -> str:
        base, declarator = self.base(node), node.child_by_field_name("declarator")
        word = syntax.declared_name(node) if declarator else f"unnamed{node.start_byte}"
        name, space = names.unreserved(word), space * syntax.is_indirect(node)
        if syntax.is_reference(node):
            self.scope[word] = Name(f"(*{name})", space)
            return f"{_mark(node)}{space} {base} *{name}"
        self.scope[word] = Name(name, space)
        declared = self.declarator(declarator, name) if declarator else name
        return f"{_mark(node)}{space} {base} {declared}"

    # Statements

    def compound_statement(self, node: Node) -> str:
        with self.inside(self.scope.new_child()):
            return self.children(node)

    def for_statement(self, node: Node) -> str:
        hint = ""
        for line, pragma in self.unrolls:  # only comments may lie between it and its loop
            between = self.source.text.split("\n")[line : line_of(node) - 1]
            if line < line_of(node) and not any(x.partition("//")[0].strip() for x in between):
                hint = "\n#pragma unroll" + pragma[14:] * pragma[14:].strip().isdigit() + "\n"
        with self.inside(self.scope.new_child()):
            start = node.child_by_field_name("initializer")
            if start and len(start.children_by_field_name("declarator")) > 1:
                first = self.emit(start)  # each variable has become a declaration of its own
                rest = " ".join(";" if x == start else self.emit(x) for x in node.children)
                return f"{{ {first} {hint}{rest} }}"
            return hint + self.children(node)

    def if_statement(self, node: Node) -> str:
        return " ".join(self.emit(x) for x in node.children if x.type != "constexpr")

    def static_assert_declaration(self, node: Node) -> str:
        return f"lk_assert({self.emit(part(node, 'condition'))});"

    def using_declaration(self, node: Node) -> str:
        return ""

    # Declarations

    def base(self, owner: Node) -> str:
        qualifiers = {names.TOKENS.get(x, x) for x in syntax.qualifiers(owner)}
        kept = [x for x in ("const", "volatile") if x in qualifiers]
        return " ".join([*kept, self.emit(part(owner, "type"))])

    def constant(self, owner: Node, value: str) -> Name:
        """It is written out wherever it is used, so that it can be an array's size."""
        return Name(_plain(f"(({self.emit(part(owner, 'type'))})({value}))"), is_constant=True)

    def alias_declaration(self, node: Node) -> str:
        meaning = _plain(self.emit(part(node, "type")))
        if any(x.type.endswith("_declarator") for x in walk(node)):
            raise self.refusal(node, "a name for a pointer's or an array's type")
        self.scope[syntax.declared_name(node)] = Name(meaning, is_type=True)
        return ""

    type_definition = alias_declaration

    def declaration(self, node: Node) -> str:
        return " ".join(self.variable(node, x) for x in node.children_by_field_name("declarator"))

    def variable(self, owner: Node, declarator: Node) -> str:
        value = declarator.child_by_field_name("value")
        declarator = part(declarator, "declarator") if value else declarator
        word, base = syntax.declared_name(declarator), self.base(owner)
        name, is_plain = names.unreserved(word), declarator.type == "identifier"
        if "__shared__" in syntax.qualifiers(owner):
            return self.shared_variable(owner, declarator, base)
        start = self.initial_value(owner, value, is_plain) if value else ""
        is_fixed = "constexpr" in syntax.qualifiers(owner) or (value and self.is_constant(value))
        if is_plain and is_fixed and syntax.is_const(owner):
            self.scope[word] = self.constant(owner, start)
            return ""

        entry = Name(name, self.space_of(value))
        if declarator.type == "reference_declarator" and not syntax.is_const(owner):
            entry.text, start, text = f"(*{name})", f"&({start})", f"{entry.space} {base} *{name}"
        elif any(x.type == "pointer_declarator" for x in walk(declarator)):
            text = f"\1{len(self.pointers)}\1 {base} {self.declarator(declarator, name)}"
            self.pointers.append(entry)
        else:
            entry.space, text = "", f"{base} {self.declarator(declarator, name)}"
            text += names.ALIGNED * (declarator.type == "array_declarator")
        self.scope[word] = entry
        return f"{text} = {start};" if value else f"{text};"

    def initial_value(self, owner: Node, value: Node, is_plain: bool) -> str:
        if value.type != "initializer_list":
            return self.emit(value)
        if is_plain:
            return self.vector(self.emit(part(owner, "type")), value.named_children)
        return self.emit(value) if value.named_children else "{0}"

    def shared_variable(self, owner: Node, declarator: Node, base: str) -> str:
        if "" in self.helpers.values():
            raise self.refusal(owner, "__shared__ outside the kernel's own function")
        word = syntax.declared_name(declarator)
        name = names.unreserved(word) + "_" * len(self.shared) * (word in self.shared)
        self.scope[word] = Name(name, "local")
        if "extern" not in syntax.qualifiers(owner):
            self.shared[name] = (
                f"{_mark(owner)}local {base} {self.declarator(declarator, name)}{names.ALIGNED};"
            )
        elif self.dynamic:  # they all begin at one address
            self.scope[word].text = f"((local {_plain(base)} *){self.dynamic[0]})"
        else:
            self.dynamic = name, f"{_mark(owner)}local {base} *{name}"
        return ""

    def declarator(self, node: Node, name: str) -> str:
        """With `name` for the name that it declares. A constant reference becomes a copy."""
        if node.type in ("identifier", "reference_declarator"):
            return name
        inner = node.child_by_field_name("declarator") or node.named_children[0]
        return " ".join(
            self.declarator(x, name) if x == inner else self.emit(x) for x in node.children
        )

    def is_constant(self, value: Node) -> bool:
        words = [x for x in walk(value) if x.type == "identifier"]
        calls = any(text_of(x) in names.INDICES or self.is_helper(x) for x in words)
        used = (self.find(x) for x in words if text_of(x) not in ("static_cast", "min", "max"))
        return not calls and all(name.is_constant or name.is_type for name in used)

    def is_helper(self, node: Node) -> bool:
        word = text_of(node)
        return word not in self.scope and self.outer.get(word, node).type == "function_definition"


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Cut the text wherever it comes from another line."""
    parts = _LINE.split(text)[1:]
    pairs = zip(map(int, parts[::2]), parts[1::2], strict=True)
    for line, run in itertools.groupby(pairs, key=lambda pair: pair[0]):
        for code in "".join(piece for _, piece in run).split("\n"):
            yield line, code


def _mark(node: Node) -> str:
    return f"\0{line_of(node)}\0"


def _plain(text: str) -> str:
    """To be used on other lines."""
    return _LINE.sub("", text)
