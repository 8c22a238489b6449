"""What the CPU runs: one function of a kernel's file, for one kind of arguments."""

import ast
import hashlib
import linecache
import sys
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from labkit.core.semiring import Semiring
from labkit.cpu import specialising

Constants = tuple[tuple[str, int], ...]
#: How a kernel is called.
#:   once      with the launch's arguments.
#:   for_each  for each item along the first axis of its first three arguments.
#:   parallel  by all workers at once. The launch's last argument is how many workers there are,
#:             and the kernel gets its own number after that.
#:   in_tasks  for each task, by whichever worker is free. The launch's last arguments are how many
#:             tasks and workers there are. In their place, the kernel gets `task`, `previous` and
#:             `worker`, where `previous` is that worker's last task or -1.
Mode = Literal["once", "for_each", "parallel", "in_tasks"]


class ArrayType(NamedTuple):
    dtype: np.dtype
    ndim: int
    layout: str  #: "C", "F", or "A" for any strides


class Variant(NamedTuple):
    """A built-in kernel, with everything that is fixed before it is compiled."""

    file: str
    function: str
    dtype: np.dtype
    semiring: Semiring
    constants: Constants
    kinds: tuple[ArrayType | type, ...]  #: the types of its arguments
    mode: Mode = "once"

    @property
    def is_threaded(self) -> bool:
        return self.mode in ("parallel", "in_tasks")

    def text(self) -> str:
        return specialising.specialise(self.file, self.dtype, self.semiring, dict(self.constants))

    def load(self) -> Callable[..., None]:
        """Return the kernel's function, which is not yet compiled."""
        return getattr(_module(self.file, self.dtype, self.semiring, self.constants), self.function)


#: A built-in kernel, or any function of the launch's arguments.
HostProgram = Variant | Callable[..., object]


@cache
def _module(
    file: str, dtype: np.dtype, semiring: Semiring, constants: Constants
) -> types.ModuleType:
    text = specialising.specialise(file, dtype, semiring, dict(constants))
    module = types.ModuleType(name := f"labkit_{file}_{digest(text)}")
    module.__file__ = path = f"{name}/{file}.py"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(text, path, "exec"), module.__dict__)
    return sys.modules.setdefault(name, module)


@cache
def digest(text: str) -> str:
    """Return a hash of the code, and of the files in `labkit.cpu` that it imports.

    Comments and layout do not change the hash.
    """
    tree = ast.parse(text)
    parts = [ast.dump(tree)]
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.ImportFrom)
            and node.module
            and node.module.startswith("labkit.cpu.")
        ):
            path = Path(__file__).parent.joinpath(*node.module.split(".")[2:])
            path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            parts.append(digest(path.read_text(encoding="utf-8")))
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
