"""Finding the top-level declarations of a C or CUDA source, and those that a kernel needs.

Host code often needs headers that nobody has, so it is left out of the build.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""//.*|(?s:/\*.*?\*/)|(?m:^[ \t]*\#(?:\\\n|.)*)"""
    r"""|(?P<token>"(?:\\.|[^"\\\n])*"|\d[\w.']*|'(?:\\.|[^'\\\n])*'|\w+|::|\S)"""
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
#: Words that come before brackets, as a function's name does, but that name no function.
_ATTRIBUTES = {
    "__launch_bounds__", "__attribute__", "__align__", "alignas", "_Alignas", "decltype",
    "__declspec", "noexcept",
}  # fmt: skip
_TYPES = {"struct", "class", "union", "enum"}
_ON_DEVICE = {"__global__", "__device__", "__constant__", "__shared__", "constexpr"}
_LIBRARIES = {"std", "nvcuda", "wmma", "cooperative_groups"}


@dataclass(eq=False)
class Declaration:
    start: int
    end: int
    tokens: list[str]
    outer: list[int]  #: the positions of the tokens that are inside no brackets
    namespace: str  #: such as "steps::"
    body: int | None = None  #: where in the text a function's body starts

    @property
    def head(self) -> list[str]:
        """The tokens that are inside no brackets."""
        return [self.tokens[at] for at in self.outer]

    @property
    def function(self) -> str | None:
        """The name of the function that it declares or defines. None if it is no function."""
        return self._parameters()[0]

    @property
    def parameters(self) -> list[list[str]]:
        """The tokens of each of a function's parameters."""
        return _listed(self.tokens, self._parameters()[1])

    @property
    def template(self) -> list[list[str]]:
        """The tokens of each of its template parameters."""
        return _listed(self.tokens, 1) if self.tokens[:2] == ["template", "<"] else []

    @property
    def names(self) -> set[str]:
        """Every name that it may declare. The set can hold other words too."""
        if self.function:
            return {self.function}
        head = self.head
        if "enum" in head or "typedef" in head:
            return set(self.tokens)
        pairs = zip(["", *head], head, [*head[1:], ""], strict=False)
        return {word for before, word, after in pairs if before in _TYPES or after in "=;,[{:"}

    def _parameters(self) -> tuple[str | None, int]:
        """Return the function's name, and the position of the bracket after that name."""
        first = _end_of_list(self.tokens, 1) if self.tokens[:2] == ["template", "<"] else 0
        name, depth = None, 0
        for at in (at for at in self.outer if at >= first):
            token = self.tokens[at]
            depth += (token == "<") - (token == ">") if name != "operator" else 0
            if token in ("=", "{", "typedef") and name != "operator":
                break
            if token == "(" and name not in _ATTRIBUTES and not depth:
                return name, at
            if token.isidentifier() and name != "operator" and not depth:
                name = token
        return None, 0


def declarations(text: str) -> list[Declaration]:
    """Return the top-level declarations in order. Those in a namespace are listed one by one."""
    found: list[Declaration] = []
    namespaces: list[str] = []
    current, closing = None, list[str]()
    for match in tokens(text):
        token = match["token"]
        if current is None and token == "}" and namespaces:
            namespaces.pop()
            continue
        if current is None:
            found.append(current := Declaration(match.start(), 0, [], [], "".join(namespaces)))
        current.end, is_outer = match.end(), not closing
        if is_outer and token == "{":
            head = [word for word in current.tokens if word != "inline"]
            if head[:1] == ["namespace"] or head == ["extern", '"C"']:
                name = "".join(head[1:]) if head[0] == "namespace" else ""
                namespaces.append(f"{name}::" if name else "")
                found.pop()
                current = None
                continue
            current.body = match.start() if current.function else None
        if is_outer:
            current.outer.append(len(current.tokens))
        current.tokens.append(token)
        if token in _CLOSING:
            closing.append(_CLOSING[token])
        elif token in closing:  # after a missing bracket, a later one closes both
            del closing[len(closing) - 1 - closing[::-1].index(token) :]
        if not closing and (token == ";" or (token == "}" and current.body is not None)):
            current = None
    return found


def without_host_code(text: str, kernel: Declaration, is_cuda: bool, also: Sequence[str]) -> str:
    """Keep only the kernel, the names in `also` and what they need. Line numbers do not change."""
    everything = declarations(text)
    known = _LIBRARIES | {word for x in everything for word in re.findall(r"\w+", x.namespace)}
    known |= {x.tokens[1] for x in everything if x.tokens[0] == "namespace" and x.tokens[1:]}
    on_device = {x.function for x in everything if _ON_DEVICE.intersection(x.head)}
    kept: dict[Declaration, int] = {}  # where the part that is kept of each declaration ends
    named, called = {*also}, set[str]()

    def is_needed(x: Declaration) -> bool:
        if x.start == kernel.start or x.tokens[0] in ("static_assert", "_Static_assert", "}"):
            return True
        if x.tokens[:2] == ["using", "namespace"]:
            return known.issuperset(word for word in x.tokens[2:] if word.isidentifier())
        if not is_cuda:
            return not named.isdisjoint(x.names)
        if _ON_DEVICE.intersection(x.head):
            return x.function == "operator" or not named.isdisjoint(x.names)
        if x.function:  # the compiler will say that a kernel cannot call it
            return x.function in called - on_device
        is_variable = not {*_TYPES, "const", "typedef", "using", "namespace"} & {*x.head}
        return not (is_variable or named.isdisjoint(x.names))

    while more := [x for x in everything if x not in kept and is_needed(x)]:
        for x in more:
            is_host = is_cuda and not _ON_DEVICE.intersection(x.head) and x.start != kernel.start
            kept[x] = x.body if x.body and is_host else x.end
            if kept[x] == x.end:
                named |= {word for word in x.tokens if word.isidentifier()}
                called |= {a for a, b in zip(x.tokens, x.tokens[1:], strict=False) if b == "("}
    for x in reversed(everything):
        start = kept.get(x, x.start)
        semicolon = ";" if x.start < start < x.end else ""
        text = text[:start] + semicolon + _blanked(text[start : x.end]) + text[x.end :]
    return text


def tokens(text: str) -> list[re.Match[str]]:
    """Return the tokens that are outside comments and directives."""
    return [found for found in _TOKEN.finditer(text) if found["token"]]


def words(text: str) -> set[str]:
    """Return the distinct tokens that are outside comments and directives."""
    return {found[0] for found in tokens(text)}


def directives(text: str) -> list[str]:
    """Return the preprocessor's directives that are outside comments."""
    return [found[0] for found in _TOKEN.finditer(text) if found[0].lstrip().startswith("#")]


def without_bodies(text: str) -> str:
    """Make the body of each function empty. Every line keeps its number."""
    for x in reversed(declarations(text)):
        if x.body is not None:
            text = f"{text[: x.body]}{{{_blanked(text[x.body : x.end])}}}{text[x.end :]}"
    return text


def _blanked(text: str) -> str:
    """Remove all but the line ends, and the preprocessor's marks of files and lines."""
    return "\n".join(line if re.match(r"# \d", line) else "" for line in text.split("\n"))


def _end_of_list(tokens: Sequence[str], opening: int) -> int:
    return max(at for at, _ in _in_list(tokens, opening)) + 1


def _listed(tokens: Sequence[str], opening: int) -> list[list[str]]:
    """Return the tokens of each item between the bracket at `opening` and its closing bracket."""
    items: list[list[str]] = [[]]
    for at, depth in _in_list(tokens, opening):
        if tokens[at] == "," and depth == 1:
            items.append([])
        elif at != opening and depth:
            items[-1].append(tokens[at])
    return [item for item in items if item]


def _in_list(tokens: Sequence[str], opening: int) -> Iterator[tuple[int, int]]:
    """Yield each position from the bracket at `opening` to its end, with the depth after it."""
    stack: list[str] = []
    for at in range(opening, len(tokens)):
        token, in_angles = tokens[at], stack[-1:] in ([], ["<"])
        if token in "([{" or (token == "<" and in_angles):
            stack.append(token)
        elif token in ")]}" or (token == ">" and in_angles):
            del stack[-1:]
        yield at, len(stack)
        if not stack:
            return
