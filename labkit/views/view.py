"""What every interactive view does to be shown, and to be saved."""

import io
from pathlib import Path

import ipywidgets as widgets
from anywidget._util import repr_mimebundle

from labkit.core import storage
from labkit.core.errors import Unsupported
from labkit.views.page import page
from labkit.views.plot import SAVED_TEXT, Bundle, Plot

NO_PICTURE = "only a stepper is saved as a picture. Save this view as .html"


class View(widgets.DOMWidget):
    _ipython_display_ = None  # in ipywidgets 7, it would take the place of the bundle below

    def save(self, path: str | Path, *, step: int | None = None, answers: bool = True) -> None:
        """Write the view as an .html page that works offline, or a stepper's step as a picture.

        A picture is a .svg, .pdf or .png file, and `step` is the number that the stepper's counter
        shows. `answers=False` makes the picture a question.
        """
        path, kind = Path(path).expanduser(), Path(path).suffix.lower()[1:]
        if kind in ("svg", "pdf", "png"):
            self.picture(step, answers).savefig(file := io.BytesIO(), format=kind)
            storage.write_atomically(path, file.getvalue())
        elif kind not in ("html", "htm"):
            raise ValueError(f"a view is saved as .html, .svg, .pdf or .png, not as {path.name}")
        elif step is not None or not answers:
            raise ValueError("step and answers are for a picture. A page has every step")
        else:
            storage.write_atomically(path, page(self.contents()))

    def contents(self) -> list[widgets.Widget]:
        """Return the widgets that it shows, without the controls that need Python."""
        return [self]

    def picture(self, step: int | None = None, answers: bool = True) -> Plot:
        raise Unsupported(NO_PICTURE)

    def saved(self) -> Bundle:
        """Return the output that stands for the view in a saved notebook."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **_: object) -> Bundle:
        live, needed = repr_mimebundle(self.model_id, "")  # Colab needs this metadata
        picture, metadata = self.saved()
        return live | picture, needed | metadata

    def __repr__(self) -> str:
        return SAVED_TEXT
