"""Looking into a learner's Python or Numba function: its source, its parameters and its result."""

import inspect
import linecache
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import TypeVar, cast

import numpy as np

T = TypeVar("T")
_GPU_LIBRARIES = {"numba.cuda": "Numba CUDA", "numba_cuda": "Numba CUDA", "triton": "Triton"}
#: The module name under which a learner's file is loaded. Its lines count from the file's top.
WHOLE_FILE = "learners_file"


def source_of(function: FunctionType) -> tuple[str, int]:
    """Return a learner's function as text, and how many lines of its file come before that text."""
    code = function.__code__
    if function.__module__ == WHOLE_FILE:
        return "".join(linecache.getlines(code.co_filename)), 0
    try:
        return inspect.getsource(function), code.co_firstlineno - 1
    except OSError:  # typed at a prompt, or made by exec
        return "", code.co_firstlineno - 1


def plain_function(function: object) -> FunctionType | None:
    """Return the Python function inside a Numba function, a partial, a method or an object."""
    for wrapped in ("py_func", "func", "__func__"):
        if hasattr(function, wrapped):
            return plain_function(getattr(function, wrapped))
    if isinstance(function, FunctionType):
        return function
    call: object = type(function).__call__
    if isinstance(call, FunctionType) and not call.__module__.startswith(("numba", "numpy")):
        return call  # the method of a learner's own class
    return None


def codes(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def parameters_of(function: Callable[..., object], arrays: int) -> list[str]:
    """Return the names under which a function gets its arrays, as far as they are known."""
    names = [x.name for x in _positional(function) if x.kind != x.VAR_POSITIONAL]
    return names[: arrays - 1 if returns_result(function, arrays) else arrays]


def returns_result(function: Callable[..., object], arrays: int) -> bool:
    """Say whether a function is f(a, b), perhaps with settings, and not f(a, b, c)."""
    parameters, inputs = _positional(function), arrays - 1
    if len(parameters) < inputs or any(x.kind == x.VAR_POSITIONAL for x in parameters):
        return False
    if len(parameters) == inputs:
        return True
    after = parameters[inputs]  # it is the result if it has no default, or is as in `c=None`
    return after.default is not None and after.default is not after.empty


def taken(function: Callable[..., object], arrays: Sequence[T]) -> Sequence[T]:
    """Return the arrays that a function is called with: the inputs, and perhaps the result."""
    return arrays[:-1] if returns_result(function, len(arrays)) else arrays


def store(returned: object, c: np.ndarray) -> None:
    """Copy what a function f(a, b) returned into `c`."""
    if returned is None:
        raise TypeError("it has no parameter for its result, and returns nothing")
    shape = returned.shape if hasattr(returned, "shape") else np.asarray(returned).shape
    if shape != c.shape:
        raise ValueError(f"it returns an array of shape {shape}, and should return {c.shape}")
    c[...] = returned


def compile_for(function: object, arrays: Sequence[np.ndarray]) -> None:
    """Have Numba compile a jitted function for the arrays that it takes, without running it."""
    import numba

    dispatcher = cast(numba.core.dispatcher.Dispatcher, function)
    if dispatcher._can_compile:  # with explicit signatures, it has all that it ever will
        omitted = [numba.types.Omitted(x.default) for x in _positional(dispatcher)[len(arrays) :]]
        dispatcher.compile((*map(numba.typeof, arrays), *omitted))


def for_a_gpu(kind: str) -> str:
    return (
        f"it is a {kind} kernel, which labkit cannot run. labkit takes a Python or @numba.njit "
        "function for the CPU, OpenCL C (%%opencl) and CUDA C (%%cuda), which needs no GPU"
    )


def gpu_library(function: object) -> str:
    """Return the name of the library whose GPU kernel this is, or an empty text."""
    module = type(function).__module__
    return next((kind for start, kind in _GPU_LIBRARIES.items() if module.startswith(start)), "")


def launches_on_a_gpu(function: object) -> str:
    """Return the library of a GPU kernel that this function names, or an empty text."""
    plain = plain_function(function) if function else None
    used = [plain.__globals__.get(name) for name in plain.__code__.co_names] if plain else []
    return next(filter(None, map(gpu_library, filter(callable, used))), "")


def _positional(function: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(getattr(function, "py_func", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x for x in parameters if x.kind not in (x.KEYWORD_ONLY, x.VAR_KEYWORD)]
