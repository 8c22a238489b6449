"""A kernel's source, and the difference between two."""

import difflib
import html
from collections.abc import Mapping
from dataclasses import dataclass

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from labkit.bench.contenders import KernelChoice
from labkit.builtin import Rung
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.ops.catalogue import OTHERS
from labkit.views.excerpts import excerpt


@dataclass(repr=False)
class Listing:
    text: str
    language: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        """Return the text, escaped and highlighted. JupyterLab colours it to suit the theme."""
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


def source(kernel: KernelLike, *functions: str) -> Listing:
    """Return the real source of a rung or a learner's kernel, or only these functions of it.

    Its constants and macros have the values that run on this machine, for a large product.
    Name a file that is not a rung: "reshape", "fixed" or "pixelwise", with .py or .cl.
    """
    found = next((x for x in OTHERS if kernel in x.files), None) or find_kernel(kernel)
    is_c = not (found.is_python or (isinstance(found, Rung) and found.dispatch))
    return Listing(excerpt(found, is_c, functions).rstrip(), "c" if is_c else "python")


def diff(first: KernelChoice, second: KernelChoice) -> Listing:
    """Return the changes from one kernel's source to another's. Each may be (kernel, settings)."""
    names, texts = [], []
    for kernel, settings in map(with_settings, (first, second)):
        rung = find_kernel(kernel)
        # A setting that is a word picks one function of the source.
        words = [x for name, x in settings.items() if name in rung.choices and isinstance(x, str)]
        names.append(rung.name)
        texts.append((source(rung, *words).text if words else rung.source).rstrip().splitlines())
    lines = difflib.unified_diff(texts[0], texts[1], names[0], names[1], lineterm="")
    return Listing("\n".join(lines) or "The two have the same source.", "diff")


def with_settings(given: KernelChoice) -> tuple[KernelLike, Mapping[str, object]]:
    return given if isinstance(given, tuple) else (given, {})
