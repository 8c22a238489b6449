"""Run lessons and save their outputs: ./run exec python tools/refresh.py [NOTEBOOK...]"""

import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, kernel_name="python3", timeout=600, coalesce_streams=True)
    client.store_widget_state = client.record_timing = False
    client.execute()
    notebook.metadata = nbformat.from_dict(
        {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    )
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            # Without this a reader sees the widget's picture, and not a widget with no kernel.
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ["LABKIT_QUIET"] = "1"
    everything = [*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("solutions/*.ipynb")]
    for path in [Path(name) for name in sys.argv[1:]] or sorted(everything):
        start = time.perf_counter()
        refresh(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size >> 10} KB")
