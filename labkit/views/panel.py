"""A view with controls: redraw when one moves, and show any error in the picture's place."""

import html
import io
from collections.abc import Callable, Iterable

import ipywidgets as widgets
from matplotlib.figure import Figure

from labkit.views.plot import WIDTH, Bundle, Plot, as_bundle


class Panel(widgets.VBox):
    """`draw(**values)` returns a figure, text, a widget, or a list of those."""

    def __init__(self, draw: Callable[..., object], controls: dict[str, widgets.Widget]) -> None:
        self.draw, self.controls = draw, controls
        self.stage, self.status, self.progress = widgets.VBox(), widgets.HTML(), widgets.Output()
        self.error = ""
        row = widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"})
        super().__init__([row, self.status, self.progress, self.stage])
        self.add_class("labkit-panel")
        self._redraw()
        for control in controls.values():
            control.observe(self._moved, "value")

    def _moved(self, _: object) -> None:
        self._say("working", "Working. A kernel's first run includes compiling it.")
        with self.progress:
            self._redraw()
        self.progress.clear_output()

    def _redraw(self) -> None:
        try:
            drawn = self.draw(**{name: control.value for name, control in self.controls.items()})
            parts = list(map(_as_widget, drawn if isinstance(drawn, list | tuple) else [drawn]))
            self.error = ""
        except Exception as error:  # raised in a callback, it would go where no learner looks
            parts, self.error = [], f"{type(error).__name__}: {error}"
        old, self.stage.children = self.stage.children, parts
        for part in old:
            if part not in parts:
                _close(part)
        self._say("error" if self.error else "ready", self.error)

    def _say(self, state: str, text: str) -> None:
        edge = "border-left: 4px solid #D55E00; padding-left: 8px" if state == "error" else ""
        style = f"line-height: 1.4; min-height: 1.4em; white-space: pre-wrap; {edge}"
        self.status.value = f'<div class="labkit-{state}" style="{style}">{html.escape(text)}</div>'

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        """The live widget, and for a saved notebook the first picture that it shows."""
        data = super()._repr_mimebundle_(**options)
        metadata: dict[str, object] = {}
        data["text/plain"] = self.error or "<interactive view: run this cell to use it>"
        for part in self.stage.children:
            if isinstance(part, widgets.Image) or hasattr(part, "still"):
                picture, metadata = as_bundle(
                    part.still().png() if hasattr(part, "still") else part.value
                )
                data |= picture
                break
        return data, metadata


def explore(draw: Callable[..., object], **controls: object) -> Panel:
    """Call `draw` whenever a control moves, and show the figure or text that it returns.

    A control is a range or list of its values, a pair (values, first), a bool, or a widget.
    Numbers get a slider, and anything else a menu.
    """
    return Panel(draw, {name: control(name, given) for name, given in controls.items()})


def control(name: str, given: object) -> widgets.Widget:
    if isinstance(given, widgets.Widget):
        return given
    options: dict[str, object] = {"description": name.upper() if name in ("m", "n", "k") else name}
    options["style"] = {"description_width": "initial"}
    if isinstance(given, bool):
        return widgets.Checkbox(
            given, indent=False, layout={"width": "auto", "margin": "2px 12px"}, **options
        )
    match given:
        case tuple(((list() | tuple() | range() | dict()) as values, first)):
            pass
        case Iterable():
            values = given if isinstance(given, dict) else list(given)
            first = next(iter(values.values() if isinstance(values, dict) else values))
        case _:
            raise TypeError(
                f"{name} is a range or list of values, a bool or a widget, not {given!r}"
            )
    listed = list(values.values() if isinstance(values, dict) else values)
    if not isinstance(values, dict) and all(isinstance(x, int | float) for x in listed):
        layout = {"width": "250px", "margin": "2px 8px"}
        stops = sorted({*listed, first})
        return widgets.SelectionSlider(
            options=stops, value=first, continuous_update=False, layout=layout, **options
        )
    if first not in listed:
        raise ValueError(f"{name} is one of {', '.join(map(repr, listed))}, not {first!r}")
    menu = list(values.items()) if isinstance(values, dict) else listed
    layout = {"width": "auto", "max_width": "330px", "margin": "2px 8px"}
    return widgets.Dropdown(options=menu, value=first, layout=layout, **options)


def _as_widget(drawn: object) -> widgets.Widget:
    if isinstance(drawn, widgets.Widget):
        return drawn
    if isinstance(drawn, Figure):
        if isinstance(drawn, Plot):
            png = drawn.png()
        else:
            drawn.savefig(file := io.BytesIO(), format="png", facecolor="white")
            png = file.getvalue()
        return widgets.Image(
            value=png, layout={"width": f"{int(100 * WIDTH)}px", "max_width": "100%"}
        )
    style = "line-height: 1.35; font-family: monospace; margin: 4px 0; white-space: pre-wrap"
    return widgets.HTML(f'<pre style="{style}">{html.escape(str(drawn))}</pre>')


def _close(widget: widgets.Widget) -> None:
    """Jupyter keeps every widget until it is closed, and a trace can be megabytes."""
    for child in getattr(widget, "children", ()):
        _close(child)
    widget.layout.close()
    widget.close()
