"""Checking kernels that are saved as files, and reading the settings of a file or a cell."""

import ast
import importlib.util
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import SimpleNamespace

import cloudpickle

from labkit.checking.checker import MEMORY, check, limits_of, stopped
from labkit.checking.report import Report
from labkit.core import isolation
from labkit.core.kernel import Kernel, Size
from labkit.core.limits import TIMEOUT
from labkit.core.machine import Local
from labkit.core.transfer import CannotCopy
from labkit.cpu.learner import WHOLE_FILE, for_a_gpu
from labkit.learner import from_cuda, from_opencl
from labkit.opencl.discovery import DeviceName
from labkit.opencl.program import LONGEST_SOURCE

#: A comment that gives from_opencl's arguments: // labkit: local=(8, 8), TILE=8
_SETTINGS = re.compile(r"^\s*//\s*labkit:(.*)$", re.MULTILINE)
_LANGUAGES = {".py": "python", ".cl": "opencl", ".cu": "cuda", ".cuh": "cuda"}
_GPU_DECORATORS = {"cuda.jit": "Numba CUDA", "triton.jit": "Triton"}


def with_settings(
    language: str,
    source: str,
    name: str,
    settings: str,
    names: dict[str, object],
    **more: object,
) -> Kernel:
    """`settings` is from_opencl's keyword arguments, as Python that may use `names`."""
    try:
        options = eval(
            f"dict({settings.strip()})",
            names,
        )
    except (SyntaxError, NameError, TypeError) as error:
        raise ValueError(
            f"cannot read the settings `{settings.strip()}` ({error}). They are keyword "
            "arguments, such as: local=(8, 8), TILE=8"
        ) from None
    make = from_cuda if language == "cuda" else from_opencl
    return make(source, **{"name": name} | options | more)


def check_file(
    path: Path,
    spec: str,
    function: str | None,
    device: DeviceName,
    timeout: float = TIMEOUT,
    sizes: Sequence[Size] | None = None,
) -> Report:
    """Lines in the report count from the top of the file."""
    language = _LANGUAGES.get(path.suffix.lower())
    if language is None:
        raise ValueError("only .py, .cl and .cu files can be checked")
    judge = partial(check, spec=spec, sizes=sizes, device=device, timeout=timeout)
    if path.stat().st_size > LONGEST_SOURCE:
        raise ValueError(f"it is larger than the limit of {LONGEST_SOURCE:,} bytes")
    if b"\0" in path.read_bytes():
        said = f"{path} is not UTF-8 text. It may be UTF-16, or no text at all. Save it as UTF-8."
        return Report(str(path), "compile", said)
    if language != "python":
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        settings = ",".join(_SETTINGS.findall(source))
        chosen = {"function": function} if function else {}
        known: dict[str, object] = {"math": math, "lk": SimpleNamespace(Local=Local)}
        return judge(with_settings(language, source, str(path), settings, known, **chosen))

    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        where = f"Line {error.lineno}: " if error.lineno else ""
        said = f"{path} does not compile.\n{where}{error.msg}"
        return Report(str(path), "compile", said, error.lineno or None)
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    name = function or ("matmul" if "matmul" in names or not names else names[-1])
    try:  # a file's top level is a learner's code too
        loaded = isolation.call(_load, path.resolve(), name, limits=limits_of(timeout, MEMORY))
    except isolation.Stopped as stop:
        return replace(stopped(stop, str(path)), message=f"While the file was loading, {stop}.")
    except CannotCopy as error:
        loaded = Report(str(path), "exception", f"{error}.")
    report = loaded if isinstance(loaded, Report) else judge(loaded)
    if report.problem in ("compile", "exception") and (kind := _gpu_decorator(tree)):
        report = Report(str(path), "compile", f"{path} cannot be checked: {for_a_gpu(kind)}.")
    return replace(report, kernel=str(path))


def _gpu_decorator(tree: ast.Module) -> str:
    """Its library need not be installed, so the text has to tell."""
    decorators = (x for node in ast.walk(tree) for x in getattr(node, "decorator_list", ()))
    names = [ast.unparse(getattr(x, "func", x)) for x in decorators]
    return next(
        (kind for end, kind in _GPU_DECORATORS.items() if any(x.endswith(end) for x in names)), ""
    )


def _load(path: Path, name: str) -> Callable[..., object] | Report:
    spec = importlib.util.spec_from_loader(WHOLE_FILE, SourceFileLoader(WHOLE_FILE, str(path)))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    if b"numba" in path.read_bytes():  # with a signature, a function is compiled as it is defined
        with isolation.compiling():
            isolation.allow_for_numba()
    try:
        spec.loader.exec_module(module)
        for other in list(sys.modules.values()):  # their own helpers, which no one else can import
            if Path(getattr(other, "__file__", None) or "/").parent == path.parent:
                cloudpickle.register_pickle_by_value(other)
        return getattr(module, name)
    except (Exception, SystemExit) as error:
        return Report(str(path), "exception", f"{type(error).__name__}: {error}")
