"""labkit's own kernels, and what the course says of those that are rungs of the ladder."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from labkit.core import tuned
from labkit.core.kernel import Kernel, Named, Params
from labkit.core.machine import Array, Order
from labkit.cpu import specialising
from labkit.opencl import source


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BuiltIn(Kernel):
    """A kernel whose source is in `cpu/kernels/` or `opencl/kernels/`."""

    files: tuple[str, ...] = ()
    generate: Callable[[], str] | None = None  #: returns the source, if no file has it
    #: Returns the settings for (machine, a, b), the best first.
    defaults: Callable[..., Iterable[Params]] = lambda machine, *inputs: [{}]
    #: Returns the elements read or written for each multiply-add. It gets the settings it names.
    traffic: Callable[..., float] | None = None
    smallest_setting = 1

    @property
    def source(self) -> str:
        if self.generate:
            return self.generate()
        return ("\n\n" if self.is_python else "\n").join(map(read_file, self.files))

    def order_for(self, given: Order) -> Order:
        """Take either order with no copy. In the other order, a plan computes Cᵀ = BᵀAᵀ."""
        return given

    def candidates(self, machine: Named, *inputs: Array) -> list[Params]:
        """Return the tuned settings, if there are any, and then the defaults."""
        candidates = list(self.defaults(machine, *inputs))
        if not self.tunable:
            return candidates
        a, b = inputs
        size = a.shape[-2], b.shape[-1], a.shape[-1]
        if winner := tuned.winner_for(machine.name, self.name, a.dtype.name, size):
            try:
                candidates.insert(0, candidates[0] | self.check_params(winner.params))
            except (TypeError, ValueError) as error:
                warnings.warn(f"ignoring settings in {tuned.path()}: {error}", stacklevel=2)
        return candidates

    def work(self, arrays: Sequence[Array], settings: Params) -> float:
        *rows, cols = arrays[-1].shape
        multiply_adds = self.operation.flops(math.prod(rows), cols, arrays[0].shape[-1]) / 2
        return multiply_adds * self.traffic_with(settings)[0]

    def traffic_with(self, settings: Mapping[str, object]) -> tuple[float, dict[str, object]]:
        """Return the elements for each multiply-add, and the settings that decide that number."""
        if self.traffic is None:
            return 2, {}
        used = {name: settings[name] for name in inspect.signature(self.traffic).parameters}
        return self.traffic(**used), used

    def usual_type(self, preferred: str = "float32") -> str:
        """Return another type than the preferred one only for a kernel that has no float32."""
        return preferred if "float32" in self.dtypes else super().usual_type(preferred)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rung(BuiltIn):
    """A built-in product that has a place in the course."""

    idea: str
    #: It is off the main path, where each rung adds one idea and is the fastest yet for its type.
    side_path: bool = False
    any_shape: bool = True  #: false if `limit` refuses most shapes
    threaded: bool = False
    tensor_cores: bool = False
    #: Returns the rung that runs in its place, for (m, n, dtype, order).
    dispatch: "Callable[[int, int, np.dtype, Order], Rung] | None" = None

    def __repr__(self) -> str:
        return f"<{self.name}: {self.idea}>"

    def for_product(self, m: int, n: int, dtype: np.dtype, order: Order) -> Kernel:
        return self.dispatch(m, n, dtype, order) if self.dispatch else self


def read_file(name: str) -> str:
    """Return the text of a file in `cpu/kernels/` or `opencl/kernels/`."""
    return specialising.read(name[:-3]) if name.endswith(".py") else source.read(name)
