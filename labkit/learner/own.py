"""What all kernels of a learner have in common."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from labkit.core.errors import Unsupported
from labkit.core.kernel import LARGEST_PARAM, PRODUCT, Kernel
from labkit.core.spec import Spec, operand_names
from labkit.machines.choice import gpu_for
from labkit.opencl.device import DeviceOrQueue


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OwnKernel(Kernel):
    """A kernel that a learner wrote. It may be wrong, so it is run in another process."""

    options: tuple[str, ...] = ("accumulate",)
    caveat: str = ""  #: what a reader of its verdict or its times must know

    def __repr__(self) -> str:
        return f"<{self.name}: a learner's kernel>"

    def caveat_on(self, device: DeviceOrQueue) -> str:
        """Return what a reader of its times must know, as a sentence without its subject."""
        return gpu_for(self, device).caveat if self.language == "cuda" else self.caveat

    def for_spec(self, spec: Spec, inputs: int = 0) -> Self:
        """Return the same kernel for the arrays of `spec`, under none of a product's rules.

        `inputs` is how many inputs it gets, if the spec's `shapes` does not say.
        """
        shapes = spec.shapes(2, 2, 2)
        operation = PRODUCT._replace(names=operand_names(inputs or len(shapes)), is_product=False)
        is_square = self.square and len(shapes[0]) > 1
        # Each call makes a new kernel, whose plan would never be found again.
        return replace(self, operation=operation, square=is_square, repeatable=False)


def with_spec(kernel: Kernel, spec: Spec, inputs: int = 0) -> OwnKernel:
    """Return `kernel.for_spec(spec)`. Raise Unsupported if the kernel is labkit's own."""
    if not isinstance(kernel, OwnKernel):
        raise Unsupported(f"spec= is for a kernel of your own. {kernel.name} has its own")
    return kernel.for_spec(spec, inputs)


def is_setting(value: object) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_PARAM


def choices_around(defaults: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Return the values to try for each setting: its default, half of that, and twice that."""
    return {name: tuple(sorted({x // 2 or x, x, 2 * x or 1})) for name, x in defaults.items()}


def keyword_settings(function: Callable[..., object]) -> dict[str, int]:
    """Return the parameters whose default is a whole number, as in `tile=16`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is not written in Python
        return {}
    return {x.name: x.default for x in parameters if is_setting(x.default)}
