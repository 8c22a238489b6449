"""A view with controls: redraw when one moves, and show any error in the picture's place."""

import contextvars
import html
import io
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

import ipywidgets as widgets
from matplotlib.figure import Figure

from labkit.core import jobs
from labkit.views.canvas import Canvas, Drawing
from labkit.views.lifetime import close, tie_to_cell
from labkit.views.plot import WIDTH, Bundle, Plot, as_saved_view
from labkit.views.stopping import on_stop
from labkit.views.view import View

#: All the notebook's views share one thread, so only one of them redraws at a time.
_redraws = ThreadPoolExecutor(1, "labkit redraws")
_working: set["Panel"] = set()


def _cancel_all() -> None:
    """Cancel each redraw from a new thread, since a signal's handler must not wait for a lock."""
    for panel in list(_working):
        threading.Thread(target=panel.cancel.click).start()


on_stop(_cancel_all)


def wait_for_redraws() -> None:
    _redraws.submit(lambda: None).result()


def _in_colab() -> bool:
    """Say whether this is Colab, which shows a change only while the kernel answers a message."""
    return "google.colab" in sys.modules


class Panel(View, widgets.VBox):
    """Controls above what `draw(**values)` returns: a figure, text, a widget, or a list of those.

    A moved control only cancels the last redraw and queues another, so it always answers at once,
    on whichever thread Jupyter calls it.
    """

    def __init__(self, draw: Callable[..., object], controls: dict[str, widgets.Widget]) -> None:
        self.draw, self.controls, self.error = draw, controls, ""
        #: All drawings share one canvas, since closing a widget that a browser is loading fails.
        self._canvas: Canvas | None = None
        self.stage, self.status = widgets.VBox(), widgets.HTML(layout={"flex": "1"})
        self.cancel = widgets.Button(description="Cancel", layout={"width": "90px", "flex": "none"})
        row = widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"})
        self._job, self._lock = jobs.Job(self._show_progress), threading.RLock()
        super().__init__([row, widgets.HBox([self.status, self.cancel]), self.stage])
        self.add_class("labkit-panel")
        tie_to_cell(self)
        with jobs.alone():  # the first picture is drawn by the cell, so that it can be saved
            self._show(*self._call_draw())
        self.cancel.on_click(self._on_cancel)
        for control in controls.values():
            control.observe(self._on_move, "value")

    def close(self) -> None:
        self._job.is_cancelled = True
        _working.discard(self)
        if self._canvas:
            close(self._canvas)
        super().close()

    def _on_move(self, _: object) -> None:
        with self._lock:
            self._job.is_cancelled = True
            self._job = jobs.Job(self._show_progress)
            self._set_status("working", "Working. A kernel's first run includes compiling it.")
            # The context tells Jupyter that what `draw` prints belongs to no cell.
            redraw = _redraws.submit(contextvars.copy_context().run, self._redraw, self._job)
        if _in_colab():
            redraw.result()

    def _on_cancel(self, _: object) -> None:
        with self._lock:
            self._job.is_cancelled = True
            self._show([], "")  # the old picture is not of the present settings
            self._set_status("ready", "Cancelled. Move a control to draw again.")

    def _redraw(self, job: jobs.Job) -> None:
        jobs.current.set(job)
        with suppress(jobs.Cancelled), jobs.alone():
            parts, error = self._call_draw()
            with self._lock:
                if job.is_cancelled:
                    self._discard(parts)
                else:
                    self._show(parts, error)

    def _call_draw(self) -> tuple[list[widgets.Widget | Drawing], str]:
        try:
            drawn = self.draw(**{name: control.value for name, control in self.controls.items()})
            return list(map(_as_widget, drawn if isinstance(drawn, list | tuple) else [drawn])), ""
        except (Exception, SystemExit) as error:  # `draw` may be a learner's, and no cell shows it
            return [], f"{type(error).__name__}: {error}"

    def _show(self, parts: list[widgets.Widget | Drawing], error: str) -> None:
        shown = [self._on_canvas(x) if isinstance(x, Drawing) else x for x in parts]
        old, self.stage.children, self.error = self.stage.children, shown, error
        self._discard(old)
        self._set_status("error" if error else "ready", error)

    def _on_canvas(self, drawing: Drawing) -> Canvas:
        if self._canvas:
            self._canvas.show(drawing)
        else:
            self._canvas = Canvas(drawing)
        return self._canvas

    def _discard(self, parts: Iterable[widgets.Widget | Drawing]) -> None:
        in_use = (*self.stage.children, self._canvas)
        for part in parts:
            if isinstance(part, widgets.Widget) and part not in in_use:
                close(part)

    def _show_progress(self, text: str) -> None:
        with self._lock:
            if (job := jobs.current.get()) and not job.is_cancelled:
                self._set_status("working", f"Working. {text}")

    def _set_status(self, state: Literal["ready", "working", "error"], text: str) -> None:
        if state == "working":
            _working.add(self)
        else:
            _working.discard(self)
        edge = "border-left: 4px solid #D55E00; padding-left: 8px" if state == "error" else ""
        style = f"line-height: 1.4; min-height: 28px; white-space: pre-wrap; {edge}"
        self.cancel.layout.display = None if state == "working" and not _in_colab() else "none"
        self.status.value = f'<div class="labkit-{state}" style="{style}">{html.escape(text)}</div>'

    def contents(self) -> list[widgets.Widget]:
        wait_for_redraws()
        if not self.stage.children:
            raise ValueError(f"this view shows nothing to save. {self.error}".strip())
        return [*self.stage.children, *self.children[self.children.index(self.stage) + 1 :]]

    def settings(self) -> str:
        """Return the values of its visible controls, in words."""
        shown = (x for x in self.controls.values() if x.layout.display != "none")
        named = (x for x in shown if getattr(x, "description", ""))
        return ", ".join(f"{x.description} = {getattr(x, 'label', x.value)}" for x in named)

    def picture(self, step: int | None = None, answers: bool = True) -> Plot:
        first = self.contents()[0]
        if isinstance(first, View):
            return first.picture(step, answers)
        return super().picture(step, answers)

    def saved(self) -> Bundle:
        """Return the first picture that it shows, for a saved notebook."""
        pictures = (
            part.still().png() if isinstance(part, Canvas) else bytes(part.value)
            for part in self.stage.children
            if isinstance(part, widgets.Image | Canvas)
        )
        saved, metadata = as_saved_view(next(pictures, None))
        saved["text/plain"] = self.error or saved["text/plain"]
        return saved, metadata


def explore(draw: Callable[..., object], **controls: object) -> Panel:
    """Call `draw` whenever a control moves, and show the figure or text that it returns.

    A control is a range or list of its values, a pair (values, first), a bool, or a widget.
    Numbers get a slider, and anything else a menu.
    """
    return Panel(draw, {name: _control(name, given) for name, given in controls.items()})


def compact(draw: Callable[..., Drawing], **controls: object) -> Panel:
    """Do as `explore` does, with smaller controls, for a drawing that needs most of the window."""
    panel = explore(draw, **controls)
    panel.add_class("labkit-compact")
    for each in panel.controls.values():
        if isinstance(each, widgets.SelectionSlider):
            each.layout.width = f"{124 + 7 * len(each.description)}px"
        each.layout.margin = "0 8px 0 2px"
    return panel


def _control(name: str, given: object) -> widgets.Widget:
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


def _as_widget(drawn: object) -> widgets.Widget | Drawing:
    if isinstance(drawn, widgets.Widget | Drawing):
        return drawn
    if isinstance(drawn, Figure):
        if isinstance(drawn, Plot):
            png = drawn.png(transparent=True)
        else:
            drawn.savefig(file := io.BytesIO(), format="png", facecolor="white")
            png = file.getvalue()
        return widgets.Image(
            value=png, layout={"width": f"{int(100 * WIDTH)}px", "max_width": "100%"}
        )
    style = "line-height: 1.35; font-family: monospace; margin: 4px 0; white-space: pre-wrap"
    return widgets.HTML(f'<pre style="{style}">{html.escape(str(drawn))}</pre>')
