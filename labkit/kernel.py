"""What a rung is: source text, and a function that launches it."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

import numpy as np

from labkit import storage
from labkit.errors import DoesNotFit, Unsupported
from labkit.semiring import PLUS_TIMES, SEMIRINGS, Semiring

Order = Literal["C", "F"]
Params = dict[str, Any]
LARGEST_PARAM = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """One rung of the ladder, or a learner's kernel.

    `launch(machine, a, b, c, **params)` does all its work through `machine`, a `cpu.host.Host`
    or an `opencl.device.Device`. The tracer hands it a machine that records, and so follows the
    very launch that gets timed.
    """

    name: str
    idea: str
    backend: Literal["cpu", "opencl"]
    launch: Callable[..., None]
    read_source: Callable[[], str]
    #: Values worth trying for each parameter: the stops of a slider, the axes of a search.
    choices: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    #: Settings for (machine, a, b), best first. The first that fits is used.
    defaults: Callable[..., Iterable[Params]] = lambda machine, a, b: [{}]
    #: Settings for the tracer: small enough to watch, and the same on every machine.
    small: Params = field(default_factory=dict)
    #: For the roofline: float32 elements read or written per multiply-add, in terms of settings.
    traffic: str = ""
    #: The order that the source assumes. The other one runs as Cᵀ = BᵀAᵀ. None: it assumes none.
    order: Order | None = "C"
    strided: bool = False  #: it reads views of A and B where they lie
    batched: bool = False  #: it takes a whole stack of products in one launch
    semirings: bool = False  #: it takes every semiring, with all their types
    #: It pads K with the identity, which is harmless in the built-in semirings. It takes those.
    padded_semirings: bool = False
    dtypes: tuple[str, ...] = ("float32", "float64")
    #: Raises Unsupported for an (m, n, k, semiring) that the rung will not take.
    limit: Callable[[int, int, int, Semiring], None] = lambda m, n, k, semiring: None
    #: For the two dispatchers: the name of the rung for (m, n, dtype, order).
    hand_over: Callable[[int, int, np.dtype, Order], str] | None = None
    #: A learner's own: it may be wrong, so it is traced, checked and timed in another process.
    learners: bool = False
    function: Any = None  #: the Python or Numba function, where a learner gave one

    @property
    def source(self) -> str:
        return self.read_source()

    @property
    def params(self) -> Params:
        """The keyword arguments that it takes. None leaves each to suit the hardware."""
        return dict.fromkeys(self.choices)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.idea}>"

    def check_params(self, params: Params) -> Params:
        """The settings that the caller really made, once known to be valid."""
        asked = {}
        for name, value in params.items():
            if name not in self.choices:
                takes = ", ".join(self.choices) or "none"
                raise TypeError(f"{self.name} has no parameter {name!r}; it takes {takes}")
            if value is None:
                continue
            first = self.choices[name][0]
            if not isinstance(first, str):
                asked[name] = whole_number(name, value, min(first, 1), LARGEST_PARAM)
            elif value in self.choices[name]:
                asked[name] = value
            else:
                raise ValueError(f"{name} is one of {', '.join(self.choices[name])}, not {value!r}")
        return asked

    def check_algebra(self, semiring: Semiring, dtype: np.dtype) -> None:
        takes = list(SEMIRINGS.values()) if self.padded_semirings else [PLUS_TIMES]
        if self.semirings or (semiring in takes and dtype.name in self.dtypes):
            return
        other = "cpu.packed" if self.backend == "cpu" else "cl.register"
        raise Unsupported(
            f"{self.name} takes {'built-in semirings' if self.padded_semirings else 'plus_times'} "
            f"on {' or '.join(self.dtypes)}, not {semiring.name} on {dtype}. "
            f'{other} and "auto" take every semiring and type'
        )

    def candidates(self, machine: Any, a: Any, b: Any) -> list[Params]:
        """The tuned settings, if there are any, and then the defaults."""
        candidates = list(self.defaults(machine, a, b))
        if self.choices and (winner := storage.tuned(machine.name, self.name, a.dtype.name)):
            try:
                candidates.insert(0, candidates[0] | self.check_params(winner))
            except (TypeError, ValueError) as error:
                warnings.warn(f"ignoring the tuned settings: {error}", stacklevel=2)
        return candidates

    def run(self, machine: Any, a: Any, b: Any, c: Any, asked: Params) -> None:
        """Launch with what was asked for, beside the first tuned or default settings that fit."""
        refusals = []
        for defaults in self.candidates(machine, a, b):
            try:
                return self.launch(machine, a, b, c, **defaults | asked)
            except DoesNotFit as refusal:
                refusals.append(str(refusal))
        raise DoesNotFit(f"{self.name}: {refusals[0]}")


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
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
