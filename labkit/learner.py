"""A learner's OpenCL C or CUDA C, in the shape of a rung."""

import inspect
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from labkit.core.errors import CompileError, Unsupported
from labkit.core.kernel import (
    Kernel,
    Size,
    check_order,
    choices_round,
    is_setting,
    keyword_settings,
)
from labkit.core.machine import Array, Local, Order
from labkit.core.semiring import Semiring
from labkit.opencl import binding
from labkit.opencl.binding import SIZES, Roles
from labkit.opencl.device import Device, Launch, Sizes, sizes_of
from labkit.opencl.program import Entry, Program
from labkit.opencl.signature import Parameter
from labkit.opencl.source import Source
from labkit.tracing.guard import guard

#: Or a function that gives them. It gets each macro that it has a parameter for.
Group: TypeAlias = Sizes | Callable[..., Sizes]


def from_opencl(
    source: str,
    *,
    local: Group = (16, 16),
    grid: Callable[..., Sizes] | None = None,
    function: str | None = None,
    order: str = "C",
    multiple: Sizes = (1, 1, 1),
    square: bool = False,
    name: str = "your kernel",
    **defines: object,
) -> Kernel:
    """One launch of an OpenCL kernel, which goes wherever a rung's name does.

    Its parameters are bound by name (M, N, K, A, B, C, alpha, beta), or else by position. `local`
    is the work-group's size. `grid(m, n)` gives the global size, (n, m) by default, which is
    rounded up to whole groups. `function` picks one of several kernels. order="F" says that its
    arrays are column-major. `multiple` and `square` say which (M, N, K) it takes. `defines` become
    macros, and replace the source's own. One with a parameter's name is that parameter's value.
    """
    return _kernel(False, source, local, grid, function, order, multiple, square, name, defines)


def from_cuda(
    source: str,
    *,
    local: Group = (16, 16),
    grid: Callable[..., Sizes] | None = None,
    function: str | None = None,
    order: str = "C",
    multiple: Sizes = (1, 1, 1),
    square: bool = False,
    name: str = "your kernel",
    **defines: object,
) -> Kernel:
    """As `from_opencl`, for CUDA C. It runs on any OpenCL device.

    `local` is the block's size, and `grid` counts threads, not blocks. Template parameters come
    from `defines`.
    """
    return _kernel(True, source, local, grid, function, order, multiple, square, name, defines)


def from_launch(
    launch: Callable[..., None],
    *,
    order: str = "C",
    multiple: Sizes = (1, 1, 1),
    square: bool = False,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Kernel:
    """A kernel made of any launches and scratch arrays, as the built-in rungs are.

    `launch(gpu, a, b, c)` uses `gpu.call`, `gpu.empty` and `gpu.clear`. Its arrays have a shape
    and a dtype, but no elements. Parameters such as `tile=16` are settings, which can be tuned.
    """
    if not callable(launch):
        raise TypeError(f"launch is a function launch(gpu, a, b, c), not {launch!r}")
    settings = keyword_settings(launch)
    name = name or str(getattr(launch, "__name__", "your kernel"))
    kernel = Kernel(
        name, "a learner's kernel", "opencl", launch,
        lambda: _sources(kernel), choices=choices_round(settings), trace_settings=settings,
        order=check_order(order), dtypes=(np.dtype(dtype).name,), multiple=_multiple(multiple),
        square=bool(square), by_learner=True, guard=guard,
        repeatable=False,  # it may read a notebook's variables
    )  # fmt: skip
    return kernel


@dataclass(frozen=True, eq=False)
class OneLaunch:
    """The launch of what `from_opencl` and `from_cuda` return."""

    program: Program
    is_cuda: bool
    function: str | None
    local: Group
    grid: Callable[..., Sizes] | None
    order: Order
    given: Mapping[str, object]  #: keywords that name its parameters
    counts_groups: bool = False  #: its grid does. Only the checker sets this, to try it
    _goes_by_position: dict[Source, bool] = field(default_factory=dict, init=False)

    def __call__(self, gpu: Device, *arrays: Array, **settings: int) -> None:
        name = self.program.source.name
        if self.program.is_cuda and not self.is_cuda:
            raise CompileError(f"{name} is CUDA C. Use lk.from_cuda, %%cuda or a .cu file")
        if self.is_cuda and not self.program.is_cuda:
            raise CompileError(
                f"{name} has no function marked `__global__`. For OpenCL C, use lk.from_opencl, "
                "%%opencl or a .cl file"
            )
        program = self.program.with_numbers(settings)
        self._call(gpu, program, self.roles(gpu, program, arrays), *arrays)

    def roles(self, gpu: Device, program: Program, arrays: Sequence[Array]) -> Roles:
        entry = gpu.entry(program, self.function)
        for name in self.given.keys() - {x.name for x in entry.parameters}:
            raise entry.error(f"the keyword {name} names no parameter of {entry.function}")
        named = binding.by_name(entry, len(arrays), self.order, self.given)
        placed = binding.by_position(entry)
        if placed is None or placed == named or self.given:
            return named
        if len(arrays) != 3:  # it is no product, so M, N and K have no fixed meaning
            return placed
        # In (N, M, K, A, B, C), N may well mean the rows. Only a run can tell.
        if entry.source not in self._goes_by_position:
            is_right = self._multiplies(Device(gpu.queue), program, placed, arrays[0].dtype)
            self._goes_by_position[entry.source] = is_right
        return placed if self._goes_by_position[entry.source] else named

    def _multiplies(self, gpu: Device, program: Program, roles: Roles, dtype: np.dtype) -> bool:
        rng, shapes = np.random.default_rng(0), ((128, 384), (384, 256), (128, 256))
        a, b, c = (rng.integers(0, 3, shape).astype(dtype, self.order) for shape in shapes)
        arrays = (Array.dense("", shape, dtype, self.order) for shape in shapes)
        try:
            recording = gpu.record(lambda gpu, *x: self._call(gpu, program, roles, *x), *arrays)
            run = recording.replay(gpu)
            guard(recording, "")
        except Unsupported:
            return False
        # Each has room for any two of the sizes, in case the guard cannot follow this kernel.
        buffers = [gpu.upload("", np.resize(x.ravel(self.order), 384 * 384)) for x in (a, b, c)]
        run(*buffers)
        return np.array_equal(gpu.download(buffers[2], c), a @ b)

    def _call(self, gpu: Device, program: Program, roles: Roles, *arrays: Array) -> None:
        entry, (m, n, k) = program.entry(self.function), _sizes(arrays)
        known = program.numbers() | {"m": m, "n": n, "k": k}
        local = sizes_of("local", _evaluated(self.local, known))
        grid = (
            sizes_of("grid(m, n)", _evaluated(self.grid, known, m, n), 0) if self.grid else (n, m)
        )
        if self.counts_groups:
            grid = tuple(map(operator.mul, grid, (*local, 1, 1)))

        def argument(parameter: Parameter) -> object:
            role = roles.get(parameter.name)
            if parameter.is_array:
                return arrays[cast(int, role)]
            if parameter.is_local:  # CUDA's single array usually holds two tiles
                tiles = math.prod(local) * arrays[0].itemsize * (1 + self.is_cuda)
                size = _evaluated(role or tiles, known)
                return size if isinstance(size, Local) else Local(cast(int, size))
            is_size = isinstance(role, str) and role in SIZES
            return known[str(role).lower()] if is_size else _evaluated(role, known)

        arguments = map(argument, entry.parameters)
        if any(x.name.lower().strip("_") == "beta" for x in entry.parameters):
            gpu.clear(arrays[-1])  # 0 × NaN would be NaN
        gpu.call(program, self.function, grid, local, *arguments)


def _kernel(
    is_cuda: bool, source: str, local: Group, grid: Callable[..., Sizes] | None,
    function: str | None, order: str, multiple: Sizes, square: bool, name: str,
    defines: Mapping[str, object],
) -> Kernel:  # fmt: skip
    if grid is not None and not callable(grid):
        raise TypeError(f"grid is a function such as `lambda m, n: (n, m)`, not {grid!r}")
    if not callable(local):
        sizes_of("local", local)
    program, given = _program(source, name, function, defines)
    dtypes: tuple[str, ...] = ("float32",)
    largest = math.inf
    with suppress(CompileError):  # it is reported when the kernel is used
        entry = program.entry(function)
        dtypes = _element_types(entry)
        square = square or binding.is_square(entry, given)
        largest = binding.largest_size(entry)

    def limit(m: int, n: int, k: int, semiring: Semiring) -> None:
        if max(m, n, k) > largest:
            raise Unsupported(f"{name} has a parameter for a size that holds at most {largest:,}")

    launch = OneLaunch(program, is_cuda, function, local, grid, check_order(order), given)
    kernel = from_launch(launch, order=order, multiple=multiple, square=square, name=name)
    in_launch = [name for x in (local, grid, *given.values()) for name in _required(x)]
    _warn_of_idle_keywords(program, in_launch)
    # Those that the launch follows come first, and so are tuned by default.
    found = program.numbers()
    numbers = {name: found[name] for name in (*in_launch, *found) if is_setting(found.get(name))}
    return replace(
        kernel, read_source=lambda: program.source.text, choices=choices_round(numbers),
        dtypes=dtypes, limit=limit, trace_settings=numbers,
        repeatable=not any(map(callable, (local, grid, *given.values()))),
    )  # fmt: skip


def _program(
    source: str, name: str, function: str | None, defines: Mapping[str, object]
) -> tuple[Program, dict[str, object]]:
    """With the keywords that are macros. And the others, which name parameters."""

    def without(names: Collection[str]) -> Program:
        return Program(source, name=name, **{x: defines[x] for x in defines if x not in names})

    own = {key for key, x in defines.items() if callable(x) or isinstance(x, Local)}
    for key in defines.keys() - own:
        with suppress(CompileError):
            parameters = without({key, *own}).entry(function).parameters
            own |= {x.name for x in parameters if x.name == key}
    return without(own), {key: defines[key] for key in own}


def _warn_of_idle_keywords(program: Program, in_launch: Sequence[str]) -> None:
    words = {*re.findall(r"\w+", program.source.text), *in_launch}
    for name, value in program.source.macros:
        if name not in words:
            warnings.warn(f"{name}={value} changes nothing: the source has no {name}", stacklevel=4)


def _element_types(entry: Entry) -> tuple[str, ...]:
    """Those of its inputs. An unsigned sum has the same bits as a signed one."""
    arrays = sorted((x for x in entry.parameters if x.is_array), key=lambda x: not x.is_const)
    if not arrays or (dtype := arrays[0].dtype) is None:
        return ("float32",)
    return tuple(dict.fromkeys((dtype.name.removeprefix("u"), dtype.name)))


def _evaluated(value: object, known: Mapping[str, int], *first: int) -> Sizes:
    """A function's result. After `first`, it gets the macros and sizes that it names."""
    if not callable(value):
        return value  # type: ignore[return-value]
    names = _required(value)
    if names[:1] == ["n"] and all(x.isupper() and x in known for x in names[1:]):
        first = ()  # for square sizes, `lambda n: ...` will do
    return value(*first, **{x: known[x] for x in names[len(first) :] if x in known})


def _required(function: object) -> list[str]:
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    return [x.name for x in parameters if x.default is x.empty]


def _sizes(arrays: Sequence[Array]) -> Size:
    """With other arrays than a product's, M and N are the first one's shape."""
    m, k = (*arrays[0].shape, 1)[:2]
    return m, (*arrays[1].shape, 1)[1] if len(arrays) == 3 else k, k


def _multiple(given: Sizes) -> Size:
    steps = sizes_of("multiple", given)
    if len(steps) == 2:
        raise ValueError(f"multiple is one number, or one each for M, N and K, not {given!r}")
    m, n, k = (steps * 3)[:3]
    return m, n, k


def _sources(kernel: Kernel) -> str:
    """Of the programs that it calls. Only running the launch shows which they are."""
    assert kernel.launch
    m, n, k = kernel.fit((64, 64, 64))
    count = len(_required(kernel.launch)) - 1
    shapes = [(m, k), (k, n), *[(m, n)] * count][:count]
    arrays = (Array.dense("", shape, kernel.dtypes[0], kernel.order or "C") for shape in shapes)
    calls = Device().record(kernel.launch, *arrays).calls
    texts = (x.program.source.text for x in calls if isinstance(x.program, Launch))
    return "\n".join(dict.fromkeys(texts))
