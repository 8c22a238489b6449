"""Making a kernel from a learner's Python or Numba function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from labkit.core import interrupts
from labkit.core.errors import Unsupported
from labkit.core.kernel import Kernel
from labkit.core.machine import Array
from labkit.cpu.host import Host
from labkit.ladder import find_rung
from labkit.learner import functions
from labkit.learner.own import OwnKernel, choices_around, keyword_settings

#: A rung's name, a learner's function, or a kernel itself.
KernelLike = str | Kernel | Callable[..., object]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PythonKernel(OwnKernel):
    function: Callable[..., object]

    @property
    def source(self) -> str:
        plain = functions.plain_function(self.function)
        return functions.source_of(plain)[0] if plain else ""


def find_kernel(kernel: KernelLike) -> Kernel:
    """Return the rung of that name, or a kernel that calls a learner's function."""
    if isinstance(kernel, Kernel):
        return kernel
    return from_function(kernel) if callable(kernel) else find_rung(kernel)


def function_of(kernel: Kernel) -> Callable[..., object] | None:
    """Return the learner's Python or Numba function, or None for any other kernel."""
    return kernel.function if isinstance(kernel, PythonKernel) else None


def from_function(function: Callable[..., object]) -> PythonKernel:
    plain = functions.plain_function(function)
    name = getattr(function, "__name__", plain.__qualname__ if plain else "your kernel")
    if library := functions.gpu_library(function):
        raise Unsupported(f"{name}: {functions.for_a_gpu(library)}")
    settings = keyword_settings(getattr(function, "py_func", function))

    def launch(host: Host, *arrays: Array, **given: int) -> None:
        changed = {key: x for key, x in given.items() if x != settings[key]}
        chosen = partial(function, **changed) if changed else function
        host.run_function(FunctionCall(chosen, len(arrays)), *arrays)

    return PythonKernel(
        name=name,
        backend="cpu",
        launch=launch,
        function=function,
        choices=choices_around(settings),
        trace_settings=settings,
        order=None,
        dtypes=("float32", "float64", "int32", "int64"),
        compiled=hasattr(function, "py_func"),
        untraceable="" if plain else "it is not written as a Python function",
        repeatable=False,  # each call makes a new kernel, whose plan would never be found again
    )


class FunctionCall:
    """Calls f(a, b, c) to fill c, or calls f(a, b) and stores what that returns in c."""

    def __init__(self, function: Callable[..., object], arrays: int) -> None:
        self.function, self.returns_result = function, functions.returns_result(function, arrays)
        self.is_known_to_fill = False

    def __call__(self, *arrays: np.ndarray) -> None:
        given, c = arrays[:-1] if self.returns_result else arrays, arrays[-1]
        if getattr(self.function, "signatures", None) == []:  # Numba has yet to compile it
            interrupts.in_background(partial(functions.compile_for, self.function, given))
        returned = self.function(*given)
        if self.returns_result:
            functions.store(returned, c)
        elif returned is not None and not self.is_known_to_fill and _is_other_array(returned, c):
            _check_that_it_fills(partial(self.function, *given), c)
            self.is_known_to_fill = True


def _is_other_array(returned: object, c: np.ndarray) -> bool:
    is_array = isinstance(returned, list) or bool(getattr(returned, "shape", ()))
    return is_array and not (isinstance(returned, np.ndarray) and np.may_share_memory(returned, c))


def _check_that_it_fills(call: Callable[[], object], c: np.ndarray) -> None:
    """Raise TypeError if the call leaves `c` as it was.

    New memory may hold anything, even the last result. So this marks `c`, and calls again.
    """
    before = c.copy()

    def keeps(mark: int) -> bool:
        c[...] = mark
        call()
        return bool((c == mark).all())

    if keeps(113) and keeps(57):
        raise TypeError(
            "it returns an array, but leaves its last parameter unset. Store into that, as in "
            "`c[:] = ...`, or else remove that parameter and only return the result"
        )
    c[...] = before
