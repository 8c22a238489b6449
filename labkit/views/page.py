"""A view as one HTML file, which needs neither Python nor a network."""

import base64
import html
import json
from collections.abc import Iterable

import anywidget
import ipywidgets as widgets

from labkit.views.plot import WIDTH, alt_text

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>labkit</title>
<style>body {{ font: 14px sans-serif; max-width: 1300px; margin: auto; padding: 12px; }}</style>
{}
</html>
"""
#: This script starts a view. It follows the widget's own script, which defines `showScene`.
_START = """
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const scene = JSON.parse(document.getElementById("scene-{0}").textContent, (key, value) =>
  value?.base64 === undefined ? value : bytes(value.base64));
showScene(document.getElementById("view-{0}"), scene);
"""


def page(parts: Iterable[widgets.Widget]) -> str:
    return _PAGE.format(fragment(parts))


def fragment(parts: Iterable[widgets.Widget]) -> str:
    """Return the widgets as HTML that can go inside another page."""
    return "\n".join(map(_html, parts))


def _html(part: widgets.Widget) -> str:
    if isinstance(part, anywidget.AnyWidget):
        state, key = part.get_state(), part.model_id
        scene = json.dumps(part.feed.scene, default=lambda data: {"base64": _base64(data)})
        scene = scene.replace("<", "\\u003c")  # so that a source cannot end the script
        return (
            f'<style>{state["_css"]}</style><div id="view-{key}"></div>'
            f'<script type="application/json" id="scene-{key}">{scene}</script>'
            f'<script type="module">{state["_esm"]}{_START.format(key)}</script>'
        )
    if isinstance(part, widgets.HTML):
        return str(part.value)
    if isinstance(part, widgets.Image):
        return (
            f'<img alt="{html.escape(alt_text(part.value))}" width="{100 * WIDTH:.0f}" '
            f'style="max-width: 100%" src="data:image/png;base64,{_base64(part.value)}">'
        )
    children = [_html(child) for child in getattr(part, "children", ())]
    if isinstance(part, widgets.Accordion):
        title = html.escape(part.get_title(0))
        return f"<details><summary>{title}</summary>{''.join(children)}</details>"
    return f"<div>{''.join(children)}</div>"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
