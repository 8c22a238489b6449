"""A progress bar that is plain text, in a terminal, a cell or a view."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from labkit.core import jobs


class _Line(io.StringIO):
    """A file of one line, which each write replaces."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self.show = show

    def write(self, text: str) -> int:
        if text:
            self.show(text.strip())
        return len(text)


@contextmanager
def progress_bar(what: str, total: float) -> Iterator[tqdm]:
    """Show a progress bar once the work has taken two seconds, and remove it at the end."""
    job = jobs.current.get()
    show = job.show_progress if job else _in_a_cell()
    quiet = bool(os.environ.get("LABKIT_QUIET")) or not (show or sys.stderr.isatty())
    with tqdm(
        desc=what, total=total, disable=quiet, file=_Line(show) if show else sys.stderr,
        delay=2, leave=False, ascii=False, bar_format="{l_bar}{bar:20}| {elapsed}",
    ) as bar:  # fmt: skip
        yield bar


def _in_a_cell() -> Callable[[str], None] | None:
    """Return a function that shows a line of text in the running cell, or None outside Jupyter."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        return None
    from IPython.display import DisplayHandle

    handle, is_shown = DisplayHandle(), False  # a widget would show as an error in a saved notebook

    def show(text: str) -> None:
        nonlocal is_shown
        (handle.update if is_shown else handle.display)({"text/plain": text}, raw=True)
        is_shown = True

    return show
