"""Handing out the lessons."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = "labkit-course"


def lessons_folder() -> Path:
    """A wheel carries them inside the package. A checkout has them beside it."""
    inside = Path(__file__).parent / "lessons"
    return inside if inside.is_dir() else inside.parent.parent / "notebooks"


def copy_lessons(folder: Path) -> Path:
    """Add the lessons that `folder` lacks, and return the first."""
    lessons = lessons_folder()
    for lesson in (*lessons.glob("[0-9]*.ipynb"), *lessons.glob("solutions/*.ipynb")):
        copy = folder / lesson.relative_to(lessons)
        if not os.path.lexists(copy):  # what is there is the learner's own work
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(lesson, copy)
    return folder / min(lessons.glob("[0-9]*.ipynb")).name


def open_lab(folder: Path, jupyter_options: list[str]) -> int:
    first = copy_lessons(folder.expanduser().resolve())
    command = [
        sys.executable, "-m", "jupyterlab",
        f"--ServerApp.root_dir={first.parent}",
        f"--LabApp.default_url=/lab/tree/{first.name}",
        *jupyter_options,
    ]  # fmt: skip
    if sys.platform == "win32":
        return subprocess.call(command)
    os.execv(sys.executable, command)  # so that Ctrl-C, and any other signal, goes to Jupyter
