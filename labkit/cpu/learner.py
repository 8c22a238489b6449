"""A learner's Python or Numba function, in the shape of a rung."""

import inspect
import linecache
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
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


def plain_function(function: object) -> FunctionType | None:
    """The Python function inside a Numba function, a partial, a method or an object."""
    for wrapped in ("py_func", "func", "__func__"):
        if hasattr(function, wrapped):
            return plain_function(getattr(function, wrapped))
    if isinstance(function, FunctionType):
        return function
    call = type(function).__call__  # of a learner's own class, and not of a compiled function
    is_own = isinstance(call, FunctionType) and not call.__module__.startswith(("numba", "numpy"))
    return cast(FunctionType, call) if is_own else None


def codes(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def parameters_of(function: Callable[..., object]) -> list[str]:
    """The names under which it gets its arrays, as far as they are known."""
    try:
        parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def compile_for(function: object, arrays: Sequence[np.ndarray]) -> None:
    """Have Numba compile a jitted function, without running it."""
    import numba

    dispatcher = cast(numba.core.dispatcher.Dispatcher, function)
    if dispatcher._can_compile:  # with explicit signatures, it has all that it ever will
        dispatcher.compile(tuple(map(numba.typeof, arrays)))


def from_function(function: Callable[..., object]) -> Kernel:
    plain = plain_function(function)
    return Kernel(
        getattr(function, "__name__", plain.__qualname__ if plain else "your kernel"),
        "a learner's kernel",
        "cpu",
        lambda host, *arrays: host.run_function(function, *arrays),
        lambda: source_of(plain)[0] if plain else "",
        order=None,
        dtypes=("float32", "float64", "int32", "int64"),
        compiled=hasattr(function, "py_func"),
        untraceable="" if plain else "it is not written as a Python function f(a, b, c)",
        by_learner=True,
        function=function,
    )
