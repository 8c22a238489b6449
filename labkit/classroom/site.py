"""`labkit site`: the lessons as static pages, made by nbconvert."""

import base64
import html
import re
from collections.abc import Sequence
from pathlib import Path

from IPython import InteractiveShell
from jinja2 import DictLoader
from nbconvert import HTMLExporter
from nbformat import NotebookNode, read, v4

from labkit import course
from labkit.classroom.lessons import run_lessons
from labkit.core import hardware, storage
from labkit.saving import keep_pictures
from labkit.views.page import fragment
from labkit.views.panel import Panel
from labkit.views.plot import alt_text
from labkit.views.view import View

_HOME = "[All lessons](index.html)"
_NOTE = (
    f"{_HOME}\n\n"
    "> **The outputs on this page are saved.** They come from another computer ({}), also where "
    'they say "this machine". The steppers work here. For the sliders and the exercises, run the '
    "lesson in JupyterLab."
)
#: This template adds alt text, and drops RequireJS and Mermaid, which would come from the web.
_TEMPLATE = """{% extends "lab/index.html.j2" %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block data_png scoped -%}
{{ super() | replace("<img ", '<img alt="' ~ output.metadata.alt | e ~ '" ') }}
{%- endblock %}
{% block notebook_css %}{{ super() }}
<style>main { max-width: 1100px; margin: auto; }</style>
{% endblock %}"""


def build(folder: Path, numbers: Sequence[int]) -> Path:
    """Run these lessons, or all of them, and write the site. Return the path of the first page."""
    folder.mkdir(parents=True, exist_ok=True)
    lessons = dict(run_lessons(numbers, [f"--ext={__name__}"]))
    glossary = course.lessons_folder() / course.GLOSSARY
    notes = dict.fromkeys(lessons, _NOTE.format(hardware.cpu_name())) | {glossary: _HOME}
    lessons[glossary] = read(glossary, 4)
    pages = {lesson.name: f"{lesson.stem}.html" for lesson in lessons}
    index = ["# How matrix multiplication becomes fast\n"]
    for lesson, notebook in lessons.items():
        _for_the_web(notebook, pages)
        index.append(f"- [{_title(notebook)}]({pages[lesson.name]})")
        note = v4.new_markdown_cell(notes[lesson])
        _write(folder / pages[lesson.name], _title(notebook), [note, *notebook.cells])
    _write(folder / "index.html", "labkit", [v4.new_markdown_cell("\n".join(index))])
    return folder / "index.html"


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Make each view in a lesson's kernel also give HTML that works without that kernel."""
    assert shell.display_formatter
    formatter = shell.display_formatter.formatters["text/html"]
    formatter.for_type(View, _as_html)


def _as_html(view: View) -> str:
    if not isinstance(view, Panel):
        return fragment(view.contents())
    note = (
        f"Fixed on this page: {view.settings()}. Where the text asks you to change one of these, "
        "run the lesson in JupyterLab."
    )
    return f"<p><em>{html.escape(note)}</em></p>{fragment(view.contents())}"


def _title(notebook: NotebookNode) -> str:
    return str(notebook.cells[0].source.partition("\n")[0].lstrip("# "))


def _for_the_web(notebook: NotebookNode, pages: dict[str, str]) -> None:
    def link(found: re.Match[str]) -> str:  # a lesson that was left out is only named
        return f"[{found[1]}]({pages[found[2]]})" if found[2] in pages else found[1]

    keep_pictures(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\[([^][]+)\]\((\w+\.ipynb)\)", link, cell.source)
        for output in cell.get("outputs", ()):
            if png := output.get("data", {}).get("image/png"):
                output.metadata["alt"] = alt_text(base64.b64decode(png))


def _write(path: Path, title: str, cells: list[NotebookNode]) -> None:
    exporter = HTMLExporter(
        extra_loaders=[DictLoader({"lesson": _TEMPLATE})],
        template_file="lesson",
        extra_template_basedirs=[],  # by default, a folder "lab" in the current one is a template
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    notebook = v4.new_notebook(cells=cells, metadata={"title": title})
    storage.write_atomically(path, exporter.from_notebook_node(notebook)[0])
