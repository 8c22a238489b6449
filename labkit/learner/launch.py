"""The one launch of a learner's kernel: its arguments, its groups and its grid."""

import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast

from labkit.compiler import front
from labkit.compiler.signature import Parameter
from labkit.core.errors import CompileError
from labkit.core.kernel import Size
from labkit.core.machine import Array, Local, Order, Shape
from labkit.learner import binding, host_code
from labkit.learner.binding import FACTORS, SIZES, STRIDES, Role
from labkit.learner.host_code import HostLaunch
from labkit.opencl.gpu import Extent, Gpu, sizes_of
from labkit.opencl.program import EntryPoint, Program

#: A group's sizes, or a function that returns them and gets each macro that it names.
Group: TypeAlias = Extent | Callable[..., Extent]
Origin = Literal["keyword", "launch", "attribute", "default"]


class HostLaunchSizes(NamedTuple):
    """The sizes that the launch in the host code gives, for one size of product."""

    local: Shape = ()
    grid: Shape = ()  #: in threads
    bytes: int | None = None
    remark: str = ""  #: why a part is missing


class BoundLaunch(NamedTuple):
    """A launch at one size, with its arguments, its group and its grid decided."""

    program: Program
    entry: EntryPoint
    roles: dict[str, Role]
    arguments: list[object]
    local: Shape
    grid: Shape
    local_from: Origin
    grid_from: Origin
    remark: str


@dataclass(frozen=True, eq=False)
class OneLaunch:
    """The launch of what `from_opencl`, `from_cuda` and `from_c` return."""

    program: Program
    function: str | None
    local: Group | None
    grid: Callable[..., Extent] | None
    order: Order
    given: Mapping[str, object]  #: keywords that name its parameters

    # Only the checker changes these.
    counts_groups: bool = False  #: the grid counts groups, and not threads
    extra_groups: int = 0  #: how many groups to add along each axis
    factors: tuple[int, int] | None = None  #: alpha and beta
    padding: Size = (0, 0, 0)  #: the unused elements that end each row of A, B and C

    def __call__(self, gpu: Gpu, *arrays: Array, **settings: int) -> None:
        call = self.call_for(arrays, settings)
        has_beta = any(binding.role_of(x.name) == "beta" for x in call.entry.parameters)
        if has_beta and not (self.factors or any(self.padding)):
            gpu.clear(arrays[-1])  # 0 × NaN would be NaN
        gpu.call(call.program, self.function, call.grid, call.local, *call.arguments)

    @property
    def written(self) -> HostLaunch | None:
        """The launch in the source's host code, if it has one."""
        source = self.program.source
        if source.language != "cuda" or "<<<" not in source.text:
            return None
        return host_code.find(source.text, front.kernel_name(source.unit, self.function))

    def entry(self) -> EntryPoint:
        return self._instantiated(self.program).entry(self.function)

    def call_for(self, arrays: Sequence[Array], settings: Mapping[str, int]) -> BoundLaunch:
        program = self._instantiated(self.program.with_numbers(settings))
        entry, (m, n, k) = program.entry(self.function), self._sizes(arrays)
        roles = binding.bind(entry, [x.ndim for x in arrays], self.order, self.given)
        is_flat = arrays[0].ndim == 1 and len(binding.size_types(entry)) < 2
        known = program.numbers() | {"m": m, "n": m if is_flat else n, "k": k}
        written = self._evaluate_host_launch(
            program, entry, roles, dict(zip(SIZES, (m, n, k), strict=True))
        )

        keyword = () if self.local is None else sizes_of("local", _evaluated(self.local, known))
        groups: dict[Origin, Shape] = {
            "keyword": keyword,
            "launch": written.local,
            "attribute": _trimmed(entry.required_group),
            "default": (256,) if is_flat else (16, 16),
        }
        local_from, local = next((origin, x) for origin, x in groups.items() if x)
        if written.local and _trimmed(local) != written.local:
            written = HostLaunchSizes(remark="`local` differs from its block")

        keyword = sizes_of("grid(m, n)", _evaluated(self.grid, known, m, n), 0) if self.grid else ()
        grids: dict[Origin, Shape] = {
            "keyword": keyword,
            "launch": written.grid,
            "default": (m,) if is_flat and len(local) == 1 else (n, m),
        }
        grid_from, grid = next((origin, x) for origin, x in grids.items() if x)
        pairs = list(zip(grid, (*local, 1, 1), strict=False))
        if self.counts_groups:
            grid = tuple(count * step for count, step in pairs)
        if self.extra_groups:
            grid = tuple(count + self.extra_groups * step for count, step in pairs)

        # CUDA's single array usually holds two tiles.
        tiles = math.prod(local) * (2 if entry.source.language == "cuda" else 1)
        room = tiles * arrays[0].itemsize if written.bytes is None else written.bytes
        arguments = [self._argument(x, roles, arrays, known, room) for x in entry.parameters]
        return BoundLaunch(
            program, entry, roles, arguments, local, grid, local_from, grid_from, written.remark
        )

    def _argument(
        self, parameter: Parameter, roles: Mapping[str, Role], arrays: Sequence[Array],
        known: Mapping[str, int], room: int,
    ) -> object:  # fmt: skip
        """Return a parameter's value. Local memory gets `room` bytes, unless it has a keyword."""
        value = roles[parameter.name].value if parameter.name in roles else room
        if parameter.kind == "array":
            assert isinstance(value, int)
            return arrays[value]
        if parameter.kind == "local":
            size = _evaluated(value, known)
            return size if isinstance(size, Local) else Local(cast(int, size))
        matrices = arrays[0], arrays[1 if len(arrays) > 2 else 0], arrays[-1]
        strides = ((*x.shape, 1, 1)[1 if self.order == "C" else 0] for x in matrices)
        numbers = (*self._sizes(arrays), *strides, *(self.factors or FACTORS.values()))
        named = dict(zip((*SIZES, *STRIDES, *FACTORS), numbers, strict=True))
        return named.get(value, value) if isinstance(value, str) else _evaluated(value, known)

    def _sizes(self, arrays: Sequence[Array]) -> Size:
        """Return M, N and K. If the arrays are no product's, M and N are the first one's shape."""
        shapes = [[*x.shape, 1, 1][:2] for x in arrays]
        for shape, extra in zip(shapes, self.padding, strict=False):
            shape[1 if self.order == "C" else 0] -= extra
        (m, k), n = shapes[0], shapes[1 if len(arrays) == 3 else 0][1]
        is_by_element = len(arrays) == 3 and shapes[0] == shapes[1] and m != k
        return m, n, 1 if is_by_element else k

    def _instantiated(self, program: Program) -> Program:
        """Add the template arguments of the source's own launch, unless keywords give them."""
        if not ((written := self.written) and written.template):
            return program
        unit, macros = program.source.unit, dict(program.source.macros)
        parameters = front.template_parameters(unit, self.function)
        for (name, is_type), text in zip(parameters.items(), written.template, strict=False):
            if is_type and re.search(rf"(typename|class)\s+{re.escape(text)}\b", unit.text):
                continue  # the launcher is a template too, so the compiler asks for a keyword
            if is_type or text.isdecimal() or text in ("true", "false"):
                macros.setdefault(name, text)
            elif name not in macros:
                with suppress(CompileError):  # then the compiler asks for a keyword
                    macros[name] = str(written.evaluate(unit, [text], {})[0][0])
        return Program(program.source._replace(macros=tuple(macros.items())))

    def _evaluate_host_launch(
        self, program: Program, entry: EntryPoint, roles: Mapping[str, Role], sizes: dict[str, int]
    ) -> HostLaunchSizes:
        """Work out the source's own launch, with the host's variables set to these sizes."""
        if not (written := self.written) or (self.local is not None and self.grid):
            return HostLaunchSizes()
        known, remark = dict[str, int](), ""
        passed = [x for x in entry.parameters if x.kind != "local"][: len(written.arguments)]
        for position, x in enumerate(passed):
            if isinstance(size := roles[x.name].value, str) and size in SIZES:
                for name in (names := written.variables_of(position)):
                    known[name] = max(known.get(name, 0), sizes[size])
                remark = remark if names else f"it passes `{written.arguments[position]}` as {size}"
        # A size that the kernel does not take goes by the name of the host's variable.
        unbound = set(SIZES) - {x.value for x in roles.values() if isinstance(x.value, str)}
        for name in sorted(written.names() - known.keys()):
            if name.upper() in unbound:
                known[name] = sizes[name.upper()]
        # A keyword for a template parameter also holds for the host's constant that it came from.
        unit, macros = program.source.unit, dict(program.source.macros)
        templates = front.template_parameters(unit, self.function)
        for name, text in zip(templates, written.template, strict=False):
            if text.isidentifier() and isinstance(value := macros.get(name), int):
                known[text] = value

        grid, block, room = (*written.configuration, "0")[:3]
        attempts = [[block, room]] if remark or self.grid else [[block, room, grid], [block, room]]
        for texts in attempts:
            try:
                local, (nbytes, *_), *blocks = written.evaluate(unit, texts, known)
            except CompileError as error:
                remark = f"labkit cannot work it out ({error.cause})"
                continue
            threads = tuple(map(operator.mul, blocks[0], local)) if blocks else ()
            return HostLaunchSizes(
                _trimmed(local), _trimmed(threads), nbytes, "" if self.grid else remark
            )
        return HostLaunchSizes(remark=remark)


def _trimmed(sizes: Shape) -> Shape:
    """Remove the axes of length 1 from the end, but keep the first axis."""
    return _trimmed(sizes[:-1]) if len(sizes) > 1 and sizes[-1] == 1 else sizes


def _evaluated(value: object, known: Mapping[str, int], *first: int) -> Extent:
    """Return `value` or, if it is a function, call it with `first` and the names that it needs."""
    if not callable(value):
        return value  # type: ignore[return-value]
    names = required(value)
    if names[:1] == ["n"] and all(x.isupper() and x in known for x in names[1:]):
        first = ()  # for square sizes and for vectors, `lambda n: ...` will do
    return value(*first, **{x: known[x] for x in names[len(first) :] if x in known})


def required(function: object) -> list[str]:
    """Return the names of a function's parameters that have no default."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    return [x.name for x in parameters if x.default is x.empty]
