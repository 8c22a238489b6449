"""A kernel's source, and the difference between two."""

import ast
import difflib
import html
import re
from dataclasses import dataclass
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from labkit.cpu import build
from labkit.ladder import find_kernel
from labkit.opencl import source as opencl


@dataclass(repr=False)
class Listing:
    text: str
    language: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        """Pygments escapes the text, and JupyterLab colours its classes to suit the theme."""
        style = "font-size: 12px; line-height: 17px; white-space: pre; overflow-x: auto; margin: 0"
        if self.language == "diff":  # the themes have no colours for these
            tints = {"+": "rgba(0, 158, 115, 0.22)", "-": "rgba(213, 94, 0, 0.22)"}
            lines = (
                f'<span style="background-color: {tints.get(line[:1], "transparent")}">'
                f"{html.escape(line)}</span>"
                for line in self.text.splitlines(keepends=True)
            )
            return f'<pre style="{style}">{"".join(lines)}</pre>'
        lexer = get_lexer_by_name(self.language)
        return str(highlight(self.text, lexer, HtmlFormatter(prestyles=style)))


def source(kernel: Any, *functions: str) -> Listing:
    """The real source of a rung or a learner's kernel, or only these functions of it.

    The files that are no rung go by name: "reshape", "fixed" or "pixelwise", with .py or .cl.
    """
    if kernel in [
        f"{name}.{end}" for name in ("reshape", "fixed", "pixelwise") for end in ("py", "cl")
    ]:
        is_c = kernel.endswith(".cl")
        text = (opencl if is_c else build).read(kernel[:-3])
    else:
        rung = find_kernel(kernel)
        text, is_c = rung.source, rung.backend == "opencl" and not rung.hand_over
    if functions:
        found = _c_functions(text) if is_c else _python_functions(text)
        if missing := set(functions) - set(found):
            raise ValueError(f"there is no function {missing.pop()}. There are: {', '.join(found)}")
        text = "\n\n".join(found[name] for name in functions)
    return Listing(text.rstrip(), "c" if is_c else "python")


def diff(first: Any, second: Any) -> Listing:
    """What changes from one kernel's source to another's. Each may be (kernel, settings)."""
    names, texts = [], []
    for kernel, settings in map(with_settings, (first, second)):
        loops = [settings["loops"]] if "loops" in settings else []  # one file holds all six
        names.append(find_kernel(kernel).name)
        texts.append(source(kernel, *loops).text.splitlines())
    lines = difflib.unified_diff(texts[0], texts[1], names[0], names[1], lineterm="")
    return Listing("\n".join(lines) or "The two have the same source.", "diff")


def with_settings(given: Any) -> tuple[Any, dict[str, Any]]:
    return given if isinstance(given, tuple) else (given, {})


def _python_functions(text: str) -> dict[str, str]:
    lines = text.split("\n")
    return {
        node.name: "\n".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef)
    }


def _c_functions(text: str) -> dict[str, str]:
    """Each with the comment above it. In labkit's files a function's braces stand at the margin."""
    found = re.finditer(
        r"^(?://.*\n)*(?:[^\s#/{}].*\n(?: .*\n)*)+\{\n(?:.*\n)*?\}", text, re.MULTILINE
    )
    heads = (
        (re.search(r"^(?:kernel )?\w+ (?!__)(\w+)\(", f[0], re.MULTILINE), f[0]) for f in found
    )
    return {head[1]: body for head, body in heads if head}
