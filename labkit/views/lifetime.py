"""Closing each view when the cell that made it runs again.

Jupyter keeps every widget until it is closed, and a trace can be megabytes.
"""

from collections import defaultdict

import ipywidgets as widgets
from IPython import get_ipython

from labkit.core import jobs

_made_by: defaultdict[str, list[widgets.Widget]] = defaultdict(list)


def tie_to_cell(view: widgets.Widget) -> None:
    """Close `view` when this cell runs again, unless a redraw made it. Then its panel does so."""
    if (cell := _this_cell()) and not jobs.current.get():
        _made_by[cell].append(view)


def close(widget: widgets.Widget) -> None:
    """Close a widget with its children, its layout and its style."""
    parts = (getattr(widget, name, None) for name in ("layout", "style"))
    for part in (*getattr(widget, "children", ()), *filter(None, parts)):
        close(part)
    widget.close()


def _this_cell() -> str:
    kernel = getattr(get_ipython(), "kernel", None)
    about = kernel.get_parent().get("metadata", {}) if kernel else {}
    return about.get("cellId") or about.get("colab", {}).get("cell_id", "")


def _before_a_cell(_: object) -> None:
    for view in _made_by.pop(_this_cell(), ()):
        close(view)


if _shell := get_ipython():
    _shell.events.register("pre_run_cell", _before_a_cell)
