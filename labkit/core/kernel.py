"""What a kernel is: source text, and a function that launches it."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal, NamedTuple, Protocol

import numpy as np

from labkit.core import tuned
from labkit.core.errors import Unsupported
from labkit.core.machine import Array, Order, Shape
from labkit.core.semiring import PLUS_TIMES, SEMIRINGS, Semiring

#: Which rungs a kernel stands beside. CUDA's are OpenCL's, and plain C's are the CPU's.
Backend = Literal["cpu", "opencl"]
CLanguage = Literal["opencl", "cuda", "c"]
Size = tuple[int, int, int]  #: M, N and K
Params = dict[str, int | str]
LARGEST_PARAM = 1 << 16


class Operation(NamedTuple):
    """What a kernel computes, as far as its arrays show it."""

    names: tuple[str, ...]  #: of the inputs, and last of the result
    shapes: Callable[[int, int, int, np.dtype], Sequence[Shape]]  #: of the same, for M, N and K
    flops: Callable[[int, int, int], int]  #: how many arithmetic operations
    dtype: str = "float32"  #: the usual type of its elements
    is_product: bool = False  #: so it follows numpy.matmul's rules for shapes and types


PRODUCT = Operation(
    ("A", "B", "C"),
    lambda m, n, k, dtype: ((m, k), (k, n), (m, n)),
    lambda m, n, k: 2 * m * n * k,
    is_product=True,
)


class Named(Protocol):
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A rung of the ladder, another built-in operation, or a learner's kernel.

    `launch(machine, *inputs, result, **settings)` does all its work through `machine`, which is a
    `Host` or a `Gpu`. A plan records that work once, and then runs it or traces it.
    """

    name: str
    idea: str
    backend: Backend
    launch: Callable[..., None] | None
    read_source: Callable[[], str]
    files: tuple[str, ...] = ()  #: in its back end's `kernels/`, which make up the source
    read_language: Callable[[], CLanguage] | None = None  #: unless it is its back end's own
    operation: Operation = PRODUCT
    #: On the main path, each rung adds one idea to the one before and is faster. This is off it.
    side_path: bool = False
    #: In place of a launch: the rung that it passes (m, n, dtype, order) on to.
    dispatch: "Callable[[int, int, np.dtype, Order], Kernel] | None" = None

    # Settings
    #: Values worth trying for each setting: the stops of a slider, the axes of a search.
    choices: Mapping[str, Sequence[int] | Sequence[str]] = field(default_factory=dict)
    #: Settings for (machine, a, b), best first. The first that fits is used.
    defaults: Callable[..., Iterable[Params]] = lambda machine, *inputs: [{}]
    #: For a trace: sizes that are small enough to watch, and the same on every machine.
    trace_settings: Mapping[str, object] = field(default_factory=dict)
    options: tuple[str, ...] = ()  #: further keywords, which its launch checks

    # What it takes
    #: The order that the source assumes. The other one runs as Cᵀ = BᵀAᵀ. None: it assumes none.
    order: Order | None = "C"
    strided: bool = False  #: it reads views of its inputs where they lie
    #: Whether it takes these stacks, A and B, in one launch. If not, it gets a product at a time.
    takes_stack: Callable[[Array, Array], bool] = lambda a, b: False
    semirings: bool = False  #: it takes every semiring, with all their types
    #: It pads K with the identity, which is harmless in the built-in semirings. It takes those.
    padded_semirings: bool = False
    dtypes: tuple[str, ...] = ("float32", "float64")
    result_type: str = ""  #: of a learner's kernel, where NumPy's rules would give another
    accumulates: bool = False  #: it adds to its result, which therefore starts as zeros
    #: Raises Unsupported for an (m, n, k, semiring) that it will not take.
    limit: Callable[[int, int, int, Semiring], None] = lambda m, n, k, semiring: None
    any_shape: bool = True  #: false where `limit` refuses most shapes
    multiple: Size = (1, 1, 1)  #: it takes only an M, N and K that are multiples of these
    square: bool = False  #: it takes only M = N = K

    # How it runs
    #: Elements read or written per multiply-add, as a function of the settings that it names.
    traffic: Callable[..., float] | None = None
    compiled: bool = True
    threaded: bool = False
    tensor_cores: bool = False
    repeatable: bool = True  #: its launch does the same for the same layouts, so plans can be kept
    caveat: str = ""  #: what a reader of its verdict or its times must know
    untraceable: str = ""  #: why it cannot be traced, if it cannot
    #: It may be wrong. So it gets copies of its inputs, and is examined in another process.
    by_learner: bool = False
    #: Given a device and what the launch recorded, raises Unsupported if that would overrun.
    guard: Callable[..., None] | None = None
    function: Callable[..., object] | None = None  #: the Python or Numba function of a learner

    @property
    def source(self) -> str:
        return self.read_source()

    @property
    def language(self) -> CLanguage | Literal["python"]:
        if self.read_language:
            return self.read_language()
        return "python" if self.backend == "cpu" else "opencl"

    @property
    def is_python(self) -> bool:
        return self.backend == "cpu" and not self.read_language

    @property
    def params(self) -> dict[str, None]:
        """The keyword arguments that it takes. None leaves each to suit the hardware."""
        return dict.fromkeys(self.choices)

    @property
    def tunable(self) -> bool:
        return any(isinstance(values[0], int) for values in self.choices.values())

    def __repr__(self) -> str:
        return f"<{self.name}: {self.idea}>"

    def check_params(self, params: Mapping[str, object]) -> Params:
        """The settings that the caller really made, once known to be valid."""
        asked: dict = {}
        for name, value in params.items():
            if name in self.options or (name == "accumulate" and self.by_learner):
                asked[name] = value
            elif name not in self.choices:
                takes = ", ".join([*self.choices, *self.options]) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it takes {takes}")
            elif value is None:
                continue
            elif isinstance(first := self.choices[name][0], int):
                least = 0 if self.by_learner else min(first, 1)
                asked[name] = whole_number(name, value, least, LARGEST_PARAM)
            elif value in self.choices[name]:
                asked[name] = value
            else:
                known = ", ".join(map(str, self.choices[name]))
                raise ValueError(f"{name} is one of {known}, not {value!r}")
        return asked

    def fit(self, size: Size) -> Size:
        """The next size, from this one up, that `multiple` and `square` allow."""
        if self.square:
            return (side := round_up(max(size), math.lcm(*self.multiple))), side, side
        m, n, k = map(round_up, size, self.multiple)
        return m, n, k

    @property
    def restriction(self) -> str:
        """The sizes that it takes, in words. Empty for all."""
        axes: dict[int, list[str]] = {}
        for axis, step in zip("MNK", self.multiple, strict=True):
            axes.setdefault(step, []).append(axis)
        said = ["square sizes"] * self.square + [
            f"multiples of {step}" + f" for {' and '.join(names)}" * (len(names) < 3)
            for step, names in axes.items()
            if step > 1
        ]
        return " that are ".join(said) if self.square and len(said) == 2 else " and ".join(said)

    def check_size(self, size: Size) -> None:
        if self.fit(size) != size:
            raise Unsupported(
                f"{self.name} takes only {self.restriction}, and not M, N, K = {size}. "
                f"The next is {self.fit(size)}"
            )

    def usual_type(self, preferred: str = "float32") -> str:
        """That one, unless this kernel is for another."""
        is_for_another = self.by_learner or "float32" not in self.dtypes
        return self.dtypes[0] if is_for_another and preferred not in self.dtypes else preferred

    def reads(self, given: Sequence[np.dtype]) -> bool:
        """Whether it reads these operands as they are, although its sums may be wider."""
        return all(x.name in self.dtypes and x.itemsize == given[0].itemsize for x in given)

    def check_algebra(self, semiring: Semiring, dtype: np.dtype, given: Sequence[np.dtype]) -> None:
        """`dtype` is the working type, and `given` those of the operands."""
        takes = list(SEMIRINGS.values()) if self.padded_semirings else [PLUS_TIMES]
        has_type = dtype.name in self.dtypes or (self.reads(given) and not self.by_learner)
        has_type = self.reads(given) if self.result_type else has_type
        if self.semirings or (semiring in takes and has_type):
            return
        other = "cpu.packed" if self.backend == "cpu" else "cl.register"
        raise Unsupported(
            f"{self.name} takes {'built-in semirings' if self.padded_semirings else 'plus_times'} "
            f"on {' or '.join(self.dtypes)}, not {semiring.name} on {dtype}. "
            f'{other} and "auto" take every semiring and type'
        )

    def candidates(self, machine: Named, *inputs: Array) -> list[Params]:
        """The tuned settings, if there are any, and then the defaults."""
        candidates = list(self.defaults(machine, *inputs))
        if self.by_learner or not self.tunable:  # a learner's name says nothing of its source
            return candidates
        a, b = inputs
        size = a.shape[-2], b.shape[-1], a.shape[-1]
        if winner := tuned.winner_for(machine.name, self.name, a.dtype.name, size):
            try:
                candidates.insert(0, candidates[0] | self.check_params(winner.params))
            except (TypeError, ValueError) as error:
                warnings.warn(f"ignoring settings in {tuned.path()}: {error}", stacklevel=2)
        return candidates

    def traffic_with(self, settings: Mapping[str, object]) -> tuple[float, dict[str, object]]:
        """Elements per multiply-add, and the settings which that depends on."""
        if self.traffic is None:
            return 2, {}
        used = {name: settings[name] for name in inspect.signature(self.traffic).parameters}
        return self.traffic(**used), used


def is_setting(value: object) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_PARAM


def choices_round(defaults: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Values worth trying for a learner's settings: each as it is, halved and doubled."""
    return {name: tuple(sorted({x // 2 or x, x, 2 * x or 1})) for name, x in defaults.items()}


def keyword_settings(function: Callable[..., object]) -> dict[str, int]:
    """The parameters whose default is a whole number, as in `tile=16`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is not written in Python
        return {}
    return {x.name: x.default for x in parameters if is_setting(x.default)}


def check_order(order: str) -> Order:
    if order not in ("C", "F"):
        raise ValueError(f'order is "C" (row-major) or "F" (column-major), not {order!r}')
    return "C" if order == "C" else "F"


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """`value` as an int, or an error that names it and its range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least or (most is not None and int(value) > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def pieces(length: int, size: int) -> int:
    """How many pieces of `size` it takes to cover `length`."""
    return -(-length // size)


def round_up(length: int, size: int) -> int:
    return pieces(length, size) * size
