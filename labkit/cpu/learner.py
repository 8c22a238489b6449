"""A learner's Python or Numba function, in the shape of a rung."""

import inspect
import linecache
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import cast

import numpy as np

from labkit.core.kernel import Kernel

#: The module name under which a learner's file is loaded. Its lines count from the file's top.
WHOLE_FILE = "learners_file"


def source_of(function: FunctionType) -> tuple[str, int]:
    """A learner's function as text, and how many lines of its file come before that text."""
    code = function.__code__
    if function.__module__ == WHOLE_FILE:
        return "".join(linecache.getlines(code.co_filename)), 0
    try:
        return inspect.getsource(function), code.co_firstlineno - 1
    except OSError:  # typed at a prompt, or made by exec
        return "", code.co_firstlineno - 1


def compile_for(function: object, arrays: Sequence[np.ndarray]) -> None:
    """Have Numba compile a jitted function, without running it."""
    import numba

    cast(numba.core.dispatcher.Dispatcher, function).compile(tuple(map(numba.typeof, arrays)))


def from_function(function: Callable[..., object]) -> Kernel:
    plain = cast(FunctionType, getattr(function, "py_func", function))
    return Kernel(
        getattr(plain, "__name__", "your kernel"),
        "a learner's kernel",
        "cpu",
        lambda host, *arrays: host.run_function(function, *arrays),
        lambda: source_of(plain)[0],
        order=None,
        dtypes=("float32", "float64", "int32", "int64"),
        compiled=plain is not function,
        by_learner=True,
        function=function,
    )
