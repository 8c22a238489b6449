"""A Jupyter Server extension that saves labkit's views as their pictures.

A widget lives in its kernel. A notebook that was saved with a link to one shows "model not found"
when it is opened again. jupyter-config.json turns this on wherever labkit is installed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp

_WIDGET = "application/vnd.jupyter.widget-view+json"


def keep_pictures(notebook: dict) -> None:
    """Remove the links to labkit's widgets, so that their pictures show. Other widgets stay."""
    for cell in notebook.get("cells", ()):
        for output in cell.get("outputs", ()):
            if "labkit" in output.get("metadata", {}):
                output["data"].pop(_WIDGET, None)


def _before_saving(model: dict, **_: object) -> None:
    if model.get("type") == "notebook" and model.get("content"):
        keep_pictures(model["content"])


def _load_jupyter_server_extension(server: ServerApp) -> None:
    server.contents_manager.register_pre_save_hook(_before_saving)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
