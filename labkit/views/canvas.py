"""The widget of the views that draw in the browser."""

from abc import ABC, abstractmethod
from pathlib import Path

import anywidget
import ipywidgets as widgets
import traitlets

from labkit.core.errors import Unsupported
from labkit.views.lifetime import tie_to_cell
from labkit.views.plot import Bundle, Plot, as_saved_view
from labkit.views.view import NO_PICTURE, View

_FOLDER = Path(__file__).parent / "browser"


class Drawing(ABC):
    """What a canvas shows."""

    @abstractmethod
    def scene(self) -> dict[str, object]:
        """Return the data for browser/widget.js, which picks a script by its "kind"."""

    @abstractmethod
    def still(self) -> Plot:
        """Return the picture that a saved notebook shows."""

    def picture(self, step: int | None, answers: bool) -> Plot:
        raise Unsupported(NO_PICTURE)


class _Feed(widgets.Widget):
    """What sends a canvas's scenes to the browser.

    The canvas cannot do that itself. If a busy browser takes over two seconds to load its script,
    anywidget drops every later message to it.
    """

    scene = traitlets.Dict().tag(sync=True)


class Canvas(View, anywidget.AnyWidget):
    # A widget's script is one module, with no imports.
    _esm = "\n".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.js")))
    _css = (_FOLDER / "style.css").read_text("utf-8")
    feed = traitlets.Instance(_Feed).tag(sync=True, **widgets.widget_serialization)

    def __init__(self, drawing: Drawing) -> None:
        self.drawing: Drawing | None = drawing
        super().__init__(feed=_Feed(scene=drawing.scene()))
        tie_to_cell(self)

    def show(self, drawing: Drawing) -> None:
        self.drawing, self.feed.scene = drawing, drawing.scene()

    def close(self) -> None:
        """Close the widget and drop its data, because a notebook's `Out` keeps this object."""
        super().close()
        self.feed.close()
        self.drawing, self.feed.scene = None, {}

    def still(self) -> Plot:
        return self._shown().still()

    def picture(self, step: int | None = None, answers: bool = True) -> Plot:
        return self._shown().picture(step, answers)

    def saved(self) -> Bundle:
        return as_saved_view(self.still().png() if self.drawing else None)

    def _shown(self) -> Drawing:
        if not self.drawing:
            raise ValueError("this view was closed when its cell ran again")
        return self.drawing
