import shutil
import zipfile

import nbformat
import pytest
from support import ROOT

from labkit import course
from labkit.cli import main


def write(path, *sources, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), path)


def contents(folder):
    return {
        path.relative_to(folder).as_posix()[:-6]: nbformat.read(path, 4).cells[0].source
        for path in folder.rglob("*.ipynb")
    }


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Makes a release with these lessons, and hands it out to the learner's folder."""
    monkeypatch.setattr(course, "lessons_folder", lambda: tmp_path / "package")

    def upgrade(text, names="12", flags=()):
        for name in names:
            write(tmp_path / "package" / f"{name}.ipynb", text)
            write(tmp_path / "package" / "solutions" / f"{name}.ipynb", text)
        assert main(["lessons", str(tmp_path / "Zoë"), *flags]) == 0
        return contents(tmp_path / "Zoë")

    return upgrade


def test_an_upgrade_refreshes_what_is_unchanged_and_puts_the_rest_beside(release, tmp_path):
    release("v1", flags=["--no-solutions"])
    write(tmp_path / "Zoë/1.ipynb", "v1", language_info={"name": "python", "version": "3.11"})
    write(tmp_path / "Zoë/2.ipynb", "mine")
    assert release("v1") == {"1": "v1", "2": "mine"}
    assert release("v2") == {"1": "v2", "2": "mine", "2 (new)": "v2"}
    assert release("v3") == {"1": "v3", "2": "mine", "2 (new)": "v3"}
    write(tmp_path / "Zoë/2 (new).ipynb", "mine too")
    assert release("v4") == {"1": "v4", "2": "mine", "2 (new)": "mine too", "2 (new 2)": "v4"}
    (tmp_path / "Zoë/2 (new 2).ipynb").unlink()
    (tmp_path / "Zoë/1.ipynb").unlink()
    assert release("v4") == {"1": "v4", "2": "mine", "2 (new)": "mine too"}


def test_results_and_damaged_files_count_as_work(release, tmp_path):
    release("v1")
    notebook = nbformat.read(ran := tmp_path / "Zoë/1.ipynb", 4)
    notebook.cells[0].outputs = [nbformat.v4.new_output("stream", text="12 GFLOP/s")]
    nbformat.write(notebook, ran)
    (damaged := tmp_path / "Zoë/2.ipynb").write_bytes(b"\xff{")
    write(tmp_path / "package/1.ipynb", "v2")
    write(tmp_path / "package/2.ipynb", "v2")
    course.copy_lessons(ran.parent)
    assert "12 GFLOP/s" in ran.read_text() and damaged.read_bytes() == b"\xff{"
    assert len(list(ran.parent.glob("* (new).ipynb"))) == 2


EDITS = {
    "slides": lambda nb: nb.cells[-1].metadata.update(slideshow={"slide_type": "slide"}),
    "tags": lambda nb: nb.cells[-1].metadata.update(tags=["exam"]),
    "picture": lambda nb: nb.cells[0].update(attachments={"a.png": {"image/png": "AAAA"}}),
    "author": lambda nb: nb.metadata.update(authors=[{"name": "Zoë"}]),
    "kernel": lambda nb: nb.metadata.kernelspec.update(name="gpu"),
}


@pytest.mark.parametrize("record", ["format 1", "deleted"])
def test_every_kind_of_edit_outlives_an_upgrade_from_the_last_release(record, tmp_path):
    zipfile.ZipFile(ROOT / "tests/released/a5a2de7/lessons.zip").extractall(tmp_path)
    *edited, untouched = sorted(tmp_path.glob("*.ipynb"))
    for path, edit in zip(edited, EDITS.values(), strict=True):
        edit(notebook := nbformat.read(path, 4))
        nbformat.write(notebook, path)
    before = [path.read_bytes() for path in edited]
    if record == "deleted":
        (tmp_path / course.RECORD).unlink()
    for _ in range(2):
        course.copy_lessons(tmp_path)
        assert [path.read_bytes() for path in edited] == before
        assert untouched.read_text("utf-8") == course.not_yet_run(
            ROOT / "notebooks" / untouched.name
        )


@pytest.mark.parametrize("edit", ["slides", "tags", "author"])
def test_an_edit_to_metadata_alone_is_work(edit, release, tmp_path):
    release("v1", flags=["--no-solutions"])
    notebook = nbformat.read(path := tmp_path / "Zoë/1.ipynb", 4)
    EDITS[edit](notebook)
    nbformat.write(notebook, path)
    assert release("v2") == {"1": "v1", "1 (new)": "v2", "2": "v2"}


def test_deleted_solutions_stay_away(release, tmp_path):
    release("v1")
    (tmp_path / "Zoë/solutions/1.ipynb").unlink()
    assert {x for x in release("v2", "123") if "/" in x} == {"solutions/2", "solutions/3"}
    shutil.rmtree(tmp_path / "Zoë/solutions")
    assert set(release("v3", "1234")) == set("1234")


def test_a_folder_from_the_first_release(tmp_path):
    (tmp_path / "solutions").mkdir()
    old = tmp_path / "solutions" / "00_start_here.ipynb"
    shutil.copy(ROOT / "tests/released/7cb1614/solution.ipynb", old)
    shutil.copy(old, copy := tmp_path / "00_my_copy.ipynb")
    write(first := tmp_path / "00_start_here.ipynb", "mine")
    assert course.copy_lessons(tmp_path) == first and contents(tmp_path)["00_start_here"] == "mine"
    assert [x.name for x in tmp_path.rglob("*(new)*")] == ["00_start_here (new).ipynb"]
    assert copy.exists() and not any(cell.get("outputs") for cell in nbformat.read(old, 4).cells)


def test_a_damaged_record_is_named(tmp_path, capsys):
    (tmp_path / course.RECORD).write_text("{")
    assert main(["lessons", str(tmp_path)]) == 2 and course.RECORD in capsys.readouterr().err


def test_a_lesson_with_a_new_name_replaces_the_old_one_unless_that_holds_work(release, tmp_path):
    release("v1", "123")
    write(tmp_path / "Zoë/2.ipynb", "mine")
    write(tmp_path / "Zoë/9 notes.ipynb", "v1")
    release("v2", "123")
    shutil.rmtree(tmp_path / "package")
    kept = {"2": "mine", "9 notes": "v1"}
    assert release("v3", "14") == kept | dict.fromkeys(
        ["1", "4", "solutions/1", "solutions/4"], "v3"
    )
