"""The steps of nbgrader that labkit replaces. `configure(c)` puts them in place."""

import copy
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO

from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbconvert.exporters import NotebookExporter
from nbformat import NotebookNode, reads, v4
from nbgrader import preprocessors, utils
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from traitlets import Bool, Enum, Integer, List
from traitlets.config import Config

from labkit.checking.strict import ALLOWANCES
from labkit.classroom import answers
from labkit.classroom.assignment import STUDENT, CannotMark
from labkit.classroom.preparation import SourceCell, preparation
from labkit.core import accounts
from labkit.saving import keep_pictures


def configure(c: Config) -> None:
    """Replace nbgrader's steps with labkit's. Call it in nbgrader_config.py."""
    swaps = {
        preprocessors.ClearSolutions: ClearSolutions,
        preprocessors.DeduplicateIds: RestoreCells,
        preprocessors.Execute: RunChecks,
    }
    for app, name in (
        (GenerateAssignment, "preprocessors"),
        (Autograde, "sanitize_preprocessors"),
        (Autograde, "autograde_preprocessors"),
    ):
        c[app.__name__][name] = [swaps.get(step, step) for step in getattr(app, name).default()]
    c.Autograde.exporter_class = NotebookReader


class ClearSolutions(preprocessors.ClearSolutions):
    """nbgrader's step, with a stub in C for an %%opencl, %%cuda or %%c cell."""

    def preprocess_cell(
        self, cell: NotebookNode, resources: dict, cell_index: int
    ) -> tuple[NotebookNode, dict]:
        self.code_stub.setdefault("c", "// TODO: write your code here")
        is_c = cell.source.startswith(("%%opencl", "%%cuda", "%%c "))
        super().preprocess_cell(
            cell, resources | {"language": "c"} if is_c else resources, cell_index
        )
        return cell, resources


class NotebookReader(NotebookExporter):
    """nbconvert's exporter, which also reads a notebook that starts with a byte order mark."""

    def from_file(  # type: ignore[override]
        self, file_stream: IO[str], resources: dict | None = None, **options: object
    ) -> tuple[str, dict]:
        notebook = reads(file_stream.read().removeprefix("\ufeff"), 4)
        return self.from_notebook_node(notebook, resources, **options)


class _Step(preprocessors.NbGraderPreprocessor):
    @property
    def course(self) -> CourseDirectory:
        return CourseDirectory(config=self.config)

    def folder(self, step: str, student: str, resources: dict) -> Path:
        return Path(self.course.format_path(step, student, resources["nbgrader"]["assignment"]))

    def source_cells(self, resources: dict) -> list[NotebookNode]:
        """Return the cells of the instructor's notebook."""
        folder = self.folder(self.course.source_directory, ".", resources)
        path = folder / f"{resources['nbgrader']['notebook']}.ipynb"
        return list(reads(path.read_text("utf-8-sig"), 4).cells)


class RestoreCells(_Step):
    """Gives each cell the role that it has in the instructor's notebook, and puts back those that
    were deleted. nbgrader's next step restores the text of the read-only ones."""

    def preprocess(self, nb: NotebookNode, resources: dict) -> tuple[NotebookNode, dict]:
        found = {_grade_id(cell): cell for cell in nb.cells}  # the last copy of a cell counts
        for cell in nb.cells:
            cell.metadata.pop("nbgrader", None)
        position = len(nb.cells)
        for original in reversed(list(filter(_grade_id, self.source_cells(resources)))):
            if (cell := found.get(_grade_id(original))) is None:
                is_code = original.cell_type == "code"
                cell = v4.new_code_cell() if is_code else v4.new_markdown_cell()
                if nb.nbformat_minor < 5:
                    del cell["id"]
                nb.cells.insert(position, cell)
            cell.metadata.nbgrader = copy.deepcopy(original.metadata.nbgrader)
            position = next(n for n, other in enumerate(nb.cells) if other is cell)
        return nb, resources


class RunChecks(_Step):
    """Runs each check cell in a new kernel, after the given code and the definitions that it needs.
    So an experiment is never run, and a part that hangs or crashes costs no other part."""

    timeout = Integer(600, help="Seconds for a check, and for its definitions.").tag(config=True)
    allow = List(Enum(ALLOWANCES), help="As for `labkit check --allow`.").tag(config=True)
    same_user = Bool(False, help="Run hand-ins with your own permissions.").tag(config=True)

    def preprocess(self, nb: NotebookNode, resources: dict) -> tuple[NotebookNode, dict]:
        if not self.same_user:
            self._close_course()
        student = resources["nbgrader"]["student"]
        position = {_grade_id(cell): n for n, cell in enumerate(nb.cells)}
        source: list[SourceCell] = []
        with accounts.for_hand_in(not self.same_user) as account:
            self._copy_files(account, student, resources)
            for original in self.source_cells(resources):
                if original.cell_type != "code":
                    continue
                if utils.is_solution(original) or not utils.is_locked(original):
                    is_answer = utils.is_solution(original)
                    source.append(SourceCell("answer" if is_answer else "plain", original.source))
                    continue
                cell = nb.cells[end := position[_grade_id(original)]]
                source.append(SourceCell("check" if utils.is_grade(cell) else "given", cell.source))
                if utils.is_grade(cell):
                    above = enumerate(nb.cells[:end], 1)
                    code = {f"cell {n}": x.source for n, x in above if x.cell_type == "code"}
                    self._mark(cell, preparation(source, code, self.allow), account, student)
        keep_pictures(nb)
        return nb, resources

    def _close_course(self) -> None:
        """Keep the course's files from other users. Raise CannotMark if that is not possible."""
        course, obstacle = self.course, accounts.obstacle()
        if Path(sys.prefix).resolve().is_relative_to(Path(course.root).resolve()):
            obstacle = obstacle or f"labkit is installed inside {course.root}, which must be closed"
        if obstacle:
            raise CannotMark(
                f"A hand-in could read the solutions and the gradebook, since {obstacle}. "
                "--RunChecks.same_user=True accepts that."
            )
        steps = ("source", "submitted", "autograded", "feedback")
        names = [getattr(course, f"{step}_directory") for step in steps]
        names += ["", course.db_url.removeprefix("sqlite:///")]
        accounts.keep_from_others(Path(course.root, name) for name in names)

    def _copy_files(self, account: accounts.Account, student: str, resources: dict) -> None:
        """Copy the files that go with the notebook, except links, which nbgrader has followed."""
        marked = self.folder(self.course.autograded_directory, student, resources)
        submitted = self.folder(self.course.submitted_directory, student, resources)

        def left_out(folder: str, names: list[str]) -> list[str]:
            original = submitted / os.path.relpath(folder, marked)
            return [x for x in names if x.endswith(".ipynb") or (original / x).is_symlink()]

        shutil.copytree(marked, account.work, ignore=left_out, dirs_exist_ok=True)
        account.give(account.work)

    def _mark(
        self, cell: NotebookNode, steps: answers.Preparation, account: accounts.Account,
        student: str,
    ) -> None:  # fmt: skip
        """Give the check cell its outputs. They begin with an error unless it ran to a pass."""
        check, failure = _run(cell.source, steps, account, student, self.timeout)
        if failure and failure.ename == CannotMark.__name__:
            raise CannotMark(f"{student} is not marked. {failure.evalue}")
        for output in check.outputs:
            if output.get("name") == "stderr":  # nbgrader would give no marks for a warning
                output.name = "stdout"
                self.log.warning("%s, %s: %s", student, _grade_id(cell), output.text)
        cell.outputs, cell.execution_count = check.outputs, check.execution_count
        if failure:  # the first result or error decides the marks
            shown = [x for x in cell.outputs if x.output_type not in ("execute_result", "error")]
            cell.outputs = [failure, *shown]


def _run(
    text: str, steps: answers.Preparation, account: accounts.Account, student: str, timeout: int
) -> tuple[NotebookNode, NotebookNode | None]:
    """Run a check in a new kernel. Return its cell, and the error that ended it, if one did."""
    folder = Path(tempfile.mkdtemp(dir=account.base))
    (file := folder / "steps").write_bytes(pickle.dumps(steps))
    # Any user can listen to a kernel's TCP ports. These sockets are files in a private folder.
    manager = AsyncKernelManager(transport="ipc", ip=f"{folder}/s", connection_file=f"{folder}/c")
    manager.write_connection_file()
    account.give(folder)
    module = f"__import__('importlib').import_module({answers.__name__!r})"
    texts = [f"{module}.prepare({str(file)!r}, globals())", text, f"{module}.require_passes()"]
    notebook = v4.new_notebook(cells=[*map(v4.new_code_cell, texts)])
    client = NotebookClient(
        notebook, manager, timeout=timeout, store_widget_state=False, shutdown_kernel="immediate",
        extra_arguments=["--InteractiveShellApp.ignore_cwd=True", "--HistoryManager.enabled=False"],
    )  # fmt: skip
    variables = {STUDENT: student, "LABKIT_QUIET": "1", "PYTHONSAFEPATH": "1"}
    try:
        client.execute(cleanup_kc=True, **account.options(**variables))
        return notebook.cells[1], None
    except CellExecutionError as error:
        # Some errors, such as the wrong use of a magic, leave no output.
        outputs = (x for cell in notebook.cells for x in cell.outputs if x.output_type == "error")
        return notebook.cells[1], next(outputs, _error(error.ename, error.evalue))
    except CellTimeoutError:
        return notebook.cells[1], _error("Stopped", f"Your code was stopped after {timeout} s.")
    except DeadKernelError:
        return notebook.cells[1], _error("Stopped", "Your code crashed.")
    finally:
        account.end_processes()


def _error(name: str, message: str) -> NotebookNode:
    return v4.new_output("error", ename=name, evalue=message, traceback=[f"{name}: {message}"])


def _grade_id(cell: NotebookNode) -> str | None:
    about = cell.metadata.get("nbgrader")
    return str(about["grade_id"]) if isinstance(about, dict) and about.get("grade_id") else None
