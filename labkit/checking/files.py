"""Checking kernels that are saved as files, and OpenCL that is typed in a notebook cell."""

import ast
import importlib.util
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path

import cloudpickle

from labkit.checking.checker import MEMORY, check, limits_of, stopped
from labkit.checking.report import Report
from labkit.core import isolation
from labkit.core.kernel import Kernel
from labkit.core.limits import TIMEOUT
from labkit.core.transfer import CannotCopy
from labkit.cpu.learner import WHOLE_FILE
from labkit.opencl.discovery import DeviceName
from labkit.opencl.learner import LONGEST_SOURCE, from_opencl

#: A comment that gives from_opencl's arguments: // labkit: local=(8, 8), TILE=8
_SETTINGS = re.compile(r"^\s*//\s*labkit:(.*)$", re.MULTILINE)


def opencl_with_settings(source: str, name: str, settings: str, names: dict[str, object]) -> Kernel:
    """`settings` is from_opencl's keyword arguments, as Python. `local` is (16, 16) by default."""
    try:
        options = eval(f"dict({settings.strip()})", names)
    except (SyntaxError, NameError, TypeError) as error:
        raise ValueError(
            f"cannot read the settings `{settings.strip()}` ({error}). They are keyword "
            "arguments, such as: local=(8, 8), TILE=8"
        ) from None
    return from_opencl(source, name=name, **{"local": (16, 16)} | options)


def check_file(
    path: Path, spec: str, function: str | None, device: DeviceName, timeout: float = TIMEOUT
) -> Report:
    """Lines in the report count from the top of the file."""
    if path.suffix.lower() not in (".py", ".cl"):
        raise ValueError("only .py and .cl files can be checked")
    if path.stat().st_size > LONGEST_SOURCE:
        raise ValueError(f"it is larger than the limit of {LONGEST_SOURCE:,} bytes")
    if b"\0" in path.read_bytes():
        said = f"{path} is not UTF-8 text. It may be UTF-16, or no text at all. Save it as UTF-8."
        return Report(str(path), "compile", said)
    if path.suffix.lower() == ".cl":
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        settings = ",".join(_SETTINGS.findall(source))
        return check(
            opencl_with_settings(source, str(path), settings, {}),
            spec,
            device=device,
            timeout=timeout,
        )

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
        return Report(str(path), "exception", f"{error}.")
    if isinstance(loaded, Report):
        return loaded
    report = check(loaded, spec, device=device, timeout=timeout)
    return replace(report, kernel=str(path))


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
