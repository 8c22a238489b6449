"""Running lessons without a browser."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from labkit import course
from labkit.bench.progress import progress_bar


def run_lessons(
    numbers: Sequence[int], kernel_options: Sequence[str] = (), **variables: str
) -> Iterator[tuple[Path, nbformat.NotebookNode]]:
    """Run the lessons one at a time, since they take timings. Yield each with its outputs."""
    lessons = course.find_lessons(numbers)
    with progress_bar("Running lessons", len(lessons)) as bar:
        for lesson in lessons:
            client = NotebookClient(
                nbformat.reads(course.not_yet_run(lesson), 4),
                extra_arguments=list(kernel_options),
                store_widget_state=False,
                coalesce_streams=True,
            )
            try:
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    client.execute(cwd=folder, env=os.environ | {"LABKIT_QUIET": "1"} | variables)
            except CellExecutionError as error:
                raise ValueError(f"{lesson.name} failed: {error.ename}: {error.evalue}") from None
            yield lesson, client.nb
            bar.update()
