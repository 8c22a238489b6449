"""A learner's OpenCL C, CUDA or plain C, in the shape of a rung."""

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from labkit.compiler import front
from labkit.core.errors import CompileError, Unsupported
from labkit.core.kernel import Backend, CLanguage, Size
from labkit.core.machine import Array, Local, check_order
from labkit.core.semiring import Semiring
from labkit.learner import binding
from labkit.learner.launch import Group, OneLaunch, required
from labkit.learner.own import OwnKernel, choices_around, is_setting, keyword_settings
from labkit.machines.simulator import Simulator
from labkit.opencl.gpu import Extent, Launch, sizes_of
from labkit.opencl.program import EntryPoint, Program
from labkit.opencl.source import Source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SourceKernel(OwnKernel):
    """One function of one source text, which is launched once."""

    launch: OneLaunch

    @property
    def source(self) -> str:
        return self.launch.program.source.text

    @property
    def language(self) -> CLanguage:
        return self.launch.program.source.language


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LaunchKernel(OwnKernel):
    """A learner's own launch function, which may call any number of programs."""

    @property
    def source(self) -> str:
        return "\n".join(x.text for x in self._sources())

    @property
    def language(self) -> CLanguage:
        with suppress(Exception):  # a fault of the launch is reported when the kernel is used
            if any(x.language == "cuda" for x in self._sources()):
                return "cuda"
        return "opencl"

    def _sources(self) -> list[Source]:
        """Record the launch at a small size, and return the sources that it calls."""
        m, n, k = self.fit((64, 64, 64))
        count = len(required(self.launch)) - 1
        shapes = [(m, k), (k, n), *[(m, n)] * count][:count]
        arrays = (Array.dense("", shape, self.dtypes[0], self.order or "C") for shape in shapes)
        programs = (call.program for call in Simulator().record(self.launch, *arrays).calls)
        return list(dict.fromkeys(x.source for x in programs if isinstance(x, Launch)))


def from_opencl(
    source: str,
    *,
    local: Group | None = None,
    grid: Callable[..., Extent] | None = None,
    function: str | None = None,
    order: str = "C",
    multiple: Extent = (1, 1, 1),
    square: bool = False,
    accumulate: bool = False,
    name: str = "your kernel",
    folder: str | Path = ".",
    **defines: object,
) -> OwnKernel:
    """Make a kernel from one function in OpenCL C. It goes wherever a rung's name does.

    Its parameters are bound by name (M, N, K, A, B, C, alpha, beta), or else by position. `local`
    is the work-group's size: by default reqd_work_group_size, or else 16 × 16. `grid(m, n)` gives
    the global size, (n, m) by default, which is rounded up to whole groups. `function` picks one of
    several kernels. order="F" says that its arrays are column-major. `multiple` and `square` say
    which (M, N, K) it takes. With `accumulate` it adds to C, which therefore starts as zeros. Its
    own headers are read from `folder`. `defines` become macros, and replace the source's own. One
    with a parameter's name is that parameter's value.
    """
    launch = _one_launch("opencl", source, name, folder, function, local, grid, order, defines)
    return _kernel(launch, multiple, square, accumulate)


def from_cuda(
    source: str,
    *,
    local: Group | None = None,
    grid: Callable[..., Extent] | None = None,
    function: str | None = None,
    order: str = "C",
    multiple: Extent = (1, 1, 1),
    square: bool = False,
    accumulate: bool = False,
    name: str = "your kernel",
    folder: str | Path = ".",
    **defines: object,
) -> OwnKernel:
    """Make a CUDA kernel, as in `from_opencl`. Without an NVIDIA GPU and CuPy, it runs on the CPU.

    `local` is the block's size, and `grid` counts threads, not blocks. If the host code launches
    the kernel, that launch gives them both, and the template arguments. Keywords override it.
    """
    launch = _one_launch("cuda", source, name, folder, function, local, grid, order, defines)
    return _kernel(launch, multiple, square, accumulate)


def from_c(
    source: str,
    function: str | None = None,
    order: str = "C",
    multiple: Extent = (1, 1, 1),
    square: bool = False,
    *,
    accumulate: bool = False,
    name: str = "your kernel",
    folder: str | Path = ".",
    **defines: object,
) -> OwnKernel:
    """Make a kernel from plain C, as `from_opencl` does. It is compiled at -O3 for this CPU."""
    launch = _one_launch("c", source, name, folder, function, 1, lambda m, n: 1, order, defines)
    kernel = _kernel(launch, multiple, square, accumulate, backend="cpu")
    with suppress(CompileError):  # it is reported when the kernel is used
        if front.prepare(launch.program.source.unit, function).uses_openmp:
            kernel = replace(
                kernel, caveat="ran on one thread, because labkit ignores OpenMP's pragmas."
            )
    return replace(kernel, repeatable=not any(map(callable, launch.given.values())))


def from_launch(
    launch: Callable[..., None],
    *,
    order: str = "C",
    multiple: Extent = (1, 1, 1),
    square: bool = False,
    accumulate: bool = False,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> OwnKernel:
    """Make a kernel from any launches and scratch arrays, as the built-in rungs are made.

    `launch(gpu, a, b, c)` uses `gpu.call`, `gpu.empty` and `gpu.clear`. Its arrays have a shape
    and a dtype, but no elements. Parameters such as `tile=16` are settings, which can be tuned.
    """
    if not callable(launch):
        raise TypeError(f"launch is a function launch(gpu, a, b, c), not {launch!r}")
    settings = keyword_settings(launch)
    return LaunchKernel(
        name=name or str(getattr(launch, "__name__", "your kernel")), backend="opencl",
        launch=launch, choices=choices_around(settings), trace_settings=settings,
        order=check_order(order), dtypes=(np.dtype(dtype).name,), multiple=_multiple(multiple),
        square=bool(square), accumulates=bool(accumulate),
        repeatable=False,  # it may read a notebook's variables
    )  # fmt: skip


def _one_launch(
    language: CLanguage, source: str, name: str, folder: str | Path, function: str | None,
    local: Group | None, grid: Callable[..., Extent] | None, order: str,
    defines: Mapping[str, object],
) -> OneLaunch:  # fmt: skip
    if grid is not None and not callable(grid):
        raise TypeError(f"grid is a function such as `lambda m, n: (n, m)`, not {grid!r}")
    if local is not None and not callable(local):
        sizes_of("local", local)
    # A keyword is a macro, unless it names a parameter.
    unit = Program(source).source._replace(language=language).unit
    names = front.parameter_names(unit, function)
    given = {
        key: x for key, x in defines.items() if callable(x) or isinstance(x, Local) or key in names
    }
    macros = {key: x for key, x in defines.items() if key not in given}
    program = Program(source, name=name, folder=folder, **macros)
    program.source = program.source._replace(language=language)
    return OneLaunch(program, function, local, grid, check_order(order), given)


def _kernel(
    launch: OneLaunch, multiple: Extent, square: bool, accumulate: bool, backend: Backend = "opencl"
) -> SourceKernel:
    program, given, name = launch.program, launch.given, launch.program.source.name
    result_type = ""
    dtypes: tuple[str, ...] = ("float32",)
    largest = math.inf
    with suppress(CompileError):  # it is reported when the kernel is used
        entry = launch.entry()
        dtypes, result_type = _element_types(entry)
        square = square or binding.is_square(entry, given)
        largest = binding.largest_size(entry)

    def limit(m: int, n: int, k: int, semiring: Semiring) -> None:
        if max(m, n, k) > largest:
            raise Unsupported(f"{name} has a parameter for a size that holds at most {largest:,}")

    functions = (launch.local, launch.grid, *given.values())
    in_launch = [name for x in functions for name in required(x)]
    _warn_of_unused_keywords(program, in_launch)
    # The macros that `local` and `grid` depend on come first, and so are tuned by default.
    found = program.numbers()
    numbers = {name: found[name] for name in (*in_launch, *found) if is_setting(found.get(name))}
    return SourceKernel(
        name=name, backend=backend, launch=launch, choices=choices_around(numbers),
        trace_settings=numbers, order=launch.order, dtypes=dtypes, result_type=result_type,
        multiple=_multiple(multiple), square=bool(square), accumulates=bool(accumulate),
        limit=limit, repeatable=not any(map(callable, functions)),
    )  # fmt: skip


def _warn_of_unused_keywords(program: Program, in_launch: Sequence[str]) -> None:
    texts = (program.source.text, *dict(program.source.headers).values())
    words = {*re.findall(r"\w+", "\n".join(texts)), *in_launch}
    for name, value in program.source.macros:
        if name not in words:
            warnings.warn(f"{name}={value} changes nothing: the source has no {name}", stacklevel=4)


def _element_types(entry: EntryPoint) -> tuple[tuple[str, ...], str]:
    """Return the types that the inputs may have, and the result's type if it is not NumPy's.

    An unsigned sum has the same bits as a signed one.
    """
    arrays = binding.in_order([x for x in entry.parameters if x.kind == "array"])
    if not arrays or (dtype := arrays[0].dtype) is None:
        return ("float32",), ""
    result = arrays[-1].dtype or dtype
    is_usual = dtype.itemsize == result.itemsize > 2
    names = (dtype.name.removeprefix("u"), dtype.name) if is_usual else (dtype.name,)
    return tuple(dict.fromkeys(names)), "" if is_usual else result.name


def _multiple(given: Extent) -> Size:
    steps = sizes_of("multiple", given)
    if len(steps) == 2:
        raise ValueError(f"multiple is one number, or one each for M, N and K, not {given!r}")
    m, n, k = steps * 3 if len(steps) == 1 else steps
    return m, n, k
