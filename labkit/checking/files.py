"""Checking a kernel that is saved in a file."""

import ast
import math
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple, cast

import cloudpickle

from labkit.checking import notebooks
from labkit.checking.candidates import candidates
from labkit.checking.cells import MAKERS, with_settings
from labkit.checking.checker import stopped
from labkit.checking.report import Report, fault_of
from labkit.compiler.unit import LONGEST_SOURCE
from labkit.core import isolation
from labkit.core.errors import CompileError, SeveralKernels
from labkit.core.kernel import Kernel
from labkit.core.limits import Limits
from labkit.core.machine import Local
from labkit.core.transfer import CannotCopy
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.functions import WHOLE_FILE, for_a_gpu
from labkit.learner.launch import OneLaunch

#: A comment that gives from_opencl's arguments: // labkit: local=(8, 8), TILE=8
_SETTINGS = re.compile(r"^\s*//\s*labkit:(.*)$", re.MULTILINE)
_LONGEST_NOTEBOOK = 100 << 20  # bytes, most of which are pictures
_LANGUAGES = {
    ".py": "python", ".ipynb": "notebook", ".cl": "opencl", ".cu": "cuda", ".cuh": "cuda", ".c": "c"
}  # fmt: skip
_GPU_DECORATORS = {"cuda.jit": "Numba CUDA", "triton.jit": "Triton"}


class FileReport(NamedTuple):
    report: Report
    function: str | None = None  #: the name of the function that was checked, if one was found


class FileChecker(NamedTuple):
    """Finds the kernel in a file and checks it, in the same way for each of many files."""

    check: Callable[[KernelLike], Report]
    inputs: int  #: how many arrays the kernel reads
    function: str | None  #: the kernel's name, if the marker gave it
    limits: Limits  #: for loading a file, whose top level is a learner's code too

    def __call__(self, path: Path) -> FileReport:
        """Check a file. Call this in a process of its own, since it changes `sys.path`.

        Lines count from the top of the file. In a notebook, they are as `check` gives them there.
        """
        language = language_of(path)
        if b"\0" in path.read_bytes():
            said = "is not UTF-8 text. It may be UTF-16, or no text at all. Save it as UTF-8."
            return FileReport(Report(str(path), "compile", f"{path} {said}"))
        if language in MAKERS:
            return self._check_c(path, language)
        sys.path.append(str(path.parent))  # last, so that a numpy.py there hides nothing
        return self._check_python(path, language == "notebook")

    def _check_c(self, path: Path, language: str) -> FileReport:
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        settings = ",".join(_SETTINGS.findall(source))
        chosen = {"folder": str(path.parent)}
        if self.function:
            chosen["function"] = self.function
        known: dict[str, object] = {"math": math, "lk": SimpleNamespace(Local=Local)}
        load = partial(with_settings, language, source, str(path), settings, known, **chosen)
        if isinstance(kernel := self._loaded(path, load), Report):
            return FileReport(kernel)
        assert isinstance(kernel, Kernel) and isinstance(launch := kernel.launch, OneLaunch)
        try:
            function = launch.entry().function
        except SeveralKernels:
            raise
        except CompileError:  # the check reports it
            function = None
        return FileReport(self.check(kernel), function)

    def _check_python(self, path: Path, is_notebook: bool) -> FileReport:
        if is_notebook:
            pieces = notebooks.pieces_of(notebooks.read_cells(path))
        else:
            try:
                tree = ast.parse(path.read_bytes(), str(path))
            except SyntaxError as error:
                return FileReport(_syntax_report(path, error))
            statements = (ast.unparse(x) for x in tree.body if not _is_main_block(x))
            pieces = notebooks.pieces_of({str(path): "\n".join(statements)})

        def check(name: str) -> Report:
            own = notebooks.needed(pieces, [name])
            for piece in own:
                if isinstance(piece.code, SyntaxError):
                    return _syntax_report(path, piece.code, f" in {piece.cell}")
                notebooks.publish(piece)  # the check needs it, and runs in another process
            load = partial(_run_cells, own) if is_notebook else partial(_run_file, path)
            uses_numba = any("numba" in piece.text for piece in pieces)
            kernel = self._loaded(path, lambda: _kernel_named(name, load()), uses_numba)
            report = kernel if isinstance(kernel, Report) else self.check(kernel)
            if report.problem in ("compile", "exception") and (kind := _gpu_decorator(own)):
                return Report(str(path), "compile", f"{path} cannot be checked: {for_a_gpu(kind)}.")
            return report

        names, helpers = ([self.function], []) if self.function else candidates(pieces, self.inputs)
        if not names:
            said = f"{path} defines no function that could be the kernel. Call yours matmul."
            return FileReport(Report(str(path), "compile", said))
        if len(names) == 1 and not (report := check(names[0])).ok:
            # A function that only tests or times the kernel looks like a kernel with a helper.
            names += [name for name in helpers if check(name).ok]
        if len(names) > 1:
            raise SeveralKernels(
                f"its kernel could be {' or '.join(names)}. Choose one with --function, or call "
                "it matmul"
            )
        return FileReport(report, names[0])

    def _loaded(
        self, path: Path, load: Callable[[], KernelLike], uses_numba: bool = False
    ) -> KernelLike | Report:
        try:
            return isolation.call(_load, path, load, uses_numba, limits=self.limits)
        except isolation.Stopped as stop:
            return replace(stopped(stop, str(path)), message=f"While the file was loading, {stop}.")
        except CannotCopy as error:
            return Report(str(path), "exception", f"{error}.")


def language_of(path: Path) -> str:
    """Return a file's language. Raise ValueError if that is unknown, or the file is too large."""
    language = _LANGUAGES.get(path.suffix.lower())
    if language is None:
        raise ValueError("only .py, .ipynb, .cl, .cu and .c files can be checked")
    longest = _LONGEST_NOTEBOOK if language == "notebook" else LONGEST_SOURCE
    if path.stat().st_size > longest:
        raise ValueError(f"it is larger than the limit of {longest:,} bytes")
    return language


def _syntax_report(path: Path, error: SyntaxError, cell: str = "") -> Report:
    where = f"Line {error.lineno}: " if error.lineno else ""
    said = f"{path} does not compile{cell}.\n{where}{error.msg}"
    return Report(str(path), "compile", said, error.lineno or None)


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def _gpu_decorator(pieces: list[notebooks.Piece]) -> str:
    """Name the GPU library whose decorator is in the text, since it may not be installed."""
    nodes = (node for x in pieces if isinstance(x.code, ast.stmt) for node in ast.walk(x.code))
    decorators = (x for node in nodes for x in getattr(node, "decorator_list", ()))
    names = [ast.unparse(getattr(x, "func", x)) for x in decorators]
    kinds = (kind for end, kind in _GPU_DECORATORS.items() if any(x.endswith(end) for x in names))
    return next(kinds, "")


def _run_file(path: Path) -> dict[str, object]:
    module = sys.modules[WHOLE_FILE] = ModuleType(WHOLE_FILE)  # a dataclass looks for it there
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    del sys.modules[WHOLE_FILE]  # or its functions would go to the next process only by name
    return vars(module)


def _run_cells(pieces: list[notebooks.Piece]) -> dict[str, object]:
    notebooks.run(pieces, names := dict[str, object](__name__="__main__"))
    return names


def _kernel_named(name: str, names: dict[str, object]) -> KernelLike:
    if name not in names:
        raise NameError(f"it does not define {name}")
    find_kernel(kernel := cast(KernelLike, names[name]))  # raises an error if it is no kernel
    return kernel


def _load(path: Path, load: Callable[[], KernelLike], uses_numba: bool) -> KernelLike | Report:
    if uses_numba:  # with a signature, a function is compiled as it is defined
        with isolation.compiling():
            isolation.allow_for_numba()
    try:
        kernel = load()
    except CompileError as error:
        return Report(str(path), "compile", str(error), error.line)
    except (Exception, SystemExit) as error:  # the file's top level is a learner's code
        report = Report(str(path)).showing(fault_of(error))
        if isinstance(error, ModuleNotFoundError):
            report.message += (
                ". A file can import those beside it, but none that is marked with it."
            )
        return report
    for module in list(sys.modules.values()):  # so that their top levels do not run again
        if Path(getattr(module, "__file__", None) or "/").parent == path.parent:
            cloudpickle.register_pickle_by_value(module)
    return kernel
