"""Making a kernel from a source and its keywords as text: a cell's first line, or a comment."""

from collections.abc import Callable

from labkit.core.kernel import Kernel
from labkit.learner.makers import from_c, from_cuda, from_opencl

MAKERS: dict[str, Callable[..., Kernel]] = {"opencl": from_opencl, "cuda": from_cuda, "c": from_c}


def with_settings(
    language: str, source: str, name: str, settings: str, names: dict[str, object], **more: object
) -> Kernel:
    """Make a kernel. `settings` is the text of its keyword arguments, and may use `names`."""
    try:
        options = eval(f"dict({settings.strip()})", names)
    except (SyntaxError, NameError, TypeError) as error:
        raise ValueError(
            f"cannot read the settings `{settings.strip()}` ({error}). They are keyword "
            "arguments, such as: local=(8, 8), TILE=8"
        ) from None
    return MAKERS[language](source, **{"name": name} | options | more)


def from_cell(language: str, line: str, body: str, names: dict[str, object]) -> None:
    """Add the kernel of an %%opencl, %%cuda or %%c cell to `names`."""
    name, _, settings = line.strip().partition(" ")
    if not name.isidentifier():
        raise ValueError(f"name the kernel first, as in: %%{language} mine TILE=8")
    # The first line stays, as a comment, so that line numbers are the cell's own.
    names[name] = with_settings(language, f"// %%{language} {line}\n{body}", name, settings, names)
