"""What a kernel is: a source text, a function that launches it, and the operands that it takes.

`labkit/builtin.py` adds what the course says of labkit's own kernels. `labkit/learner/` makes
kernels from a learner's code.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from labkit.core.errors import Unsupported
from labkit.core.integers import round_up, whole_number
from labkit.core.machine import Array, Order, Shape
from labkit.core.semiring import PLUS_TIMES, Semiring

#: Which rungs a kernel is compared with. CUDA goes with OpenCL, and plain C with the CPU.
Backend = Literal["cpu", "opencl"]
CLanguage = Literal["opencl", "cuda", "c"]
KernelLanguage = CLanguage | Literal["python"]
Size = tuple[int, int, int]  #: M, N and K
Params = dict[str, int | str]
LARGEST_PARAM = 1 << 16


class Operation(NamedTuple):
    """What a kernel computes, as far as its arrays show it."""

    names: tuple[str, ...]  #: the names of the inputs, and last the name of the result
    shapes: Callable[[int, int, int, np.dtype], Sequence[Shape]]  #: their shapes for M, N and K
    flops: Callable[[int, int, int], int]  #: the number of arithmetic operations
    dtype: str = "float32"  #: the usual type of the elements
    is_product: bool = False  #: a product follows numpy.matmul's rules for shapes and types


PRODUCT = Operation(
    ("A", "B", "C"),
    lambda m, n, k, dtype: ((m, k), (k, n), (m, n)),
    lambda m, n, k: 2 * m * n * k,
    is_product=True,
)


class Named(Protocol):
    name: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Kernel:
    """All that a plan needs to know to run a kernel.

    `launch(machine, *inputs, result, **settings)` does all its work through `machine`, which is a
    `Host` or a `Gpu`. A plan records that work once, and then runs it or traces it.
    """

    name: str
    backend: Backend
    launch: Callable[..., None]
    operation: Operation = PRODUCT
    compiled: bool = True  #: false if Python interprets it
    repeatable: bool = True  #: the same layouts always give the same launch, so plans can be kept
    untraceable: str = ""  #: why it cannot be traced, if it cannot

    # Its settings
    #: The values of each setting that a slider offers and a search tries.
    choices: Mapping[str, Sequence[int] | Sequence[str]] = field(default_factory=dict)
    #: The settings for a trace. They are small enough to watch, and the same on every machine.
    trace_settings: Mapping[str, object] = field(default_factory=dict)
    options: tuple[str, ...] = ()  #: further keywords, which the launch checks for itself
    smallest_setting: ClassVar[int] = 0

    # The operands that it takes
    order: Order | None = "C"  #: the order that the source assumes, if it assumes one
    strided: bool = False  #: it reads views with any strides, and so needs no copy of them
    #: Says whether one launch takes these stacks, A and B. If not, each product has its own launch.
    takes_stack: Callable[[Array, Array], bool] = lambda a, b: False
    #: None stands for every semiring, with all the types of each.
    semirings: Collection[Semiring] | None = (PLUS_TIMES,)
    dtypes: tuple[str, ...] = ("float32", "float64")
    result_type: str = ""  #: empty if the result has the type that NumPy's rules give
    #: It can round its float32 sums to float16 as it stores them, which saves a pass over C.
    rounds_to_float16: bool = False
    accumulates: bool = False  #: it adds to its result, which must therefore start as zeros
    multiple: Size = (1, 1, 1)  #: M, N and K must be multiples of these
    square: bool = False  #: M, N and K must be equal
    #: Raises Unsupported for any other (m, n, k, semiring) that it does not take.
    limit: Callable[[int, int, int, Semiring], None] = lambda m, n, k, semiring: None

    @property
    def source(self) -> str:
        raise NotImplementedError

    @property
    def language(self) -> KernelLanguage:
        return "python" if self.backend == "cpu" else "opencl"

    @property
    def is_python(self) -> bool:
        return self.backend == "cpu" and self.language == "python"

    # What a plan asks. labkit's own kernels give other answers than these.

    def for_product(self, m: int, n: int, dtype: np.dtype, order: Order) -> "Kernel":
        """Return the kernel that is launched for an M × N result."""
        return self

    def order_for(self, given: Order) -> Order:
        """Return the order in which the kernel gets operands that the caller has in `given`."""
        return self.order or given

    def candidates(self, machine: Named, *inputs: Array) -> list[Params]:
        """Return the settings to try, the best first. A plan uses the first that fit."""
        return [{}]

    def work(self, arrays: Sequence[Array], settings: Params) -> float:
        """Return about how many elements one launch reads, or 0 if that is not known."""
        return 0

    # Settings

    @property
    def params(self) -> dict[str, None]:
        """The names of its settings. A value of None leaves a setting to suit the hardware."""
        return dict.fromkeys(self.choices)

    @property
    def tunable(self) -> bool:
        return any(isinstance(values[0], int) for values in self.choices.values())

    def check_params(self, params: Mapping[str, object]) -> Params:
        """Return the settings that are not None. Raise an error for one that is not valid."""
        asked: dict = {}
        for name, value in params.items():
            if name in self.options:
                asked[name] = value
            elif name not in self.choices:
                takes = ", ".join([*self.choices, *self.options]) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it takes {takes}")
            elif value is None:
                continue
            elif isinstance(first := self.choices[name][0], int):
                least = min(first, self.smallest_setting)
                asked[name] = whole_number(name, value, least, LARGEST_PARAM)
            elif value in self.choices[name]:
                asked[name] = value
            else:
                known = ", ".join(map(str, self.choices[name]))
                raise ValueError(f"{name} is one of {known}, not {value!r}")
        return asked

    # Sizes

    def fit(self, size: Size) -> Size:
        """Round a size up to the next one that `multiple` and `square` allow."""
        if self.square:
            side = round_up(max(size), math.lcm(*self.multiple))
            return side, side, side
        m, n, k = map(round_up, size, self.multiple)
        return m, n, k

    @property
    def restriction(self) -> str:
        """The sizes that it takes, in words. The text is empty if it takes all sizes."""
        axes: dict[int, list[str]] = {}
        for axis, step in zip("MNK", self.multiple, strict=True):
            if step > 1:
                axes.setdefault(step, []).append(axis)
        multiples = " and ".join(
            f"multiples of {step}" + ("" if len(names) == 3 else f" for {' and '.join(names)}")
            for step, names in axes.items()
        )
        if not self.square:
            return multiples
        return f"square sizes that are {multiples}" if multiples else "square sizes"

    def check_size(self, size: Size) -> None:
        if self.fit(size) != size:
            raise Unsupported(
                f"{self.name} takes only {self.restriction}, and not M, N, K = {size}. "
                f"The next is {self.fit(size)}"
            )

    # Types and semirings

    def usual_type(self, preferred: str = "float32") -> str:
        """Return the preferred type of element if the kernel takes it, or else the kernel's own."""
        return preferred if preferred in self.dtypes else self.dtypes[0]

    def reads(self, given: Sequence[np.dtype]) -> bool:
        """Say whether it reads operands of these types as they are. Its sums may be wider."""
        return all(x.name in self.dtypes and x.itemsize == given[0].itemsize for x in given)

    def check_algebra(self, semiring: Semiring, work: np.dtype, given: Sequence[np.dtype]) -> None:
        """Raise Unsupported unless it takes this semiring on operands of the `given` types.

        `work` is the type that the operands are converted to, if it cannot read them as they are.
        """
        if self.semirings is None:
            return
        can_convert = work.name in self.dtypes and not self.result_type
        if semiring in self.semirings and (can_convert or self.reads(given)):
            return
        other = "cpu.packed" if self.backend == "cpu" else "cl.register"
        raise Unsupported(
            f"{self.name} takes {', '.join(x.name for x in self.semirings)} "
            f"on {' or '.join(self.dtypes)}, not {semiring.name} on {work}. "
            f'{other} and "auto" take every semiring and type'
        )
