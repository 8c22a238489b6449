"""Which keywords a failing kernel in OpenCL, CUDA or C may only lack: `order`, `square`,
`multiple`, `accumulate`, `grid`, or the meaning of its sizes. A few guarded runs suggest them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from labkit.checking.sizes import Sizes
from labkit.checking.trial import Trial
from labkit.core.kernel import Kernel, Size
from labkit.core.machine import Order
from labkit.learner import OneLaunch
from labkit.opencl.binding import SIZES, size_types

_LARGEST_TILE = 256


class Variant(NamedTuple):
    kernel: Kernel
    keywords: tuple[str, ...] = ()  #: as they are typed
    conditions: tuple[str, ...] = ()  #: the same, in words

    def changed(self, kernel: Kernel, keyword: str, condition: str = "") -> "Variant":
        conditions = (*self.conditions, condition) if condition else self.conditions
        return Variant(kernel, (*self.keywords, keyword), conditions)

    @property
    def advice(self) -> str:
        sizes = f"on {self.kernel.restriction}" * bool(self.kernel.restriction)
        conditions = f"if {' and '.join(self.conditions)}" * bool(self.conditions)
        return (
            f"But it is right {', '.join(filter(None, (sizes, conditions)))}. "
            f"If that is what you mean, give {', '.join(self.keywords)}."
        )


def suggest(trial: Trial, sizes: Sizes) -> Variant | None:
    """The kernel, declared so that it is right on some sizes. A whole check has to confirm it."""
    whole = whole_tile(sizes)
    divisors = [x for x in range(1, whole + 1) if whole % x == 0]
    case_at = cache(trial.case)

    def is_right(variant: Variant, *tried: Size) -> bool:
        run = replace(trial, kernel=variant.kernel, guarded=True)
        try:
            return not any(case.wrong(run.run(case)).any() for case in map(case_at, tried))
        except Exception:  # an overrun, or an error in their launch
            return False

    ordered = next(
        (
            x
            for start in _starts(trial.kernel)
            for each in _grid_units(start)
            for x in _orders(each)
            if is_right(x, (whole,) * 3)
        ),
        None,
    )
    if ordered is None:
        return None
    found = ordered
    unit = next((x for x in divisors if is_right(found, (x,) * 3, (whole + x,) * 3)), whole)
    oblong = (whole, 2 * whole, 3 * whole), (2 * whole, whole, whole)
    others = (x for x in _meanings(found) if not x.kernel.square and is_right(x, *oblong))
    if general := next(others, None):
        found = general
    elif not found.kernel.square:
        found = found.changed(replace(found.kernel, square=True), "square=True")

    def step(axis: int) -> int:
        def size(length: int) -> Size:
            m, n, k = (length if x == axis else unit for x in range(3))
            return m, n, k

        fitting = (x for x in divisors if x < unit and is_right(found, size(x), size(whole + x)))
        return next(fitting, unit) if general else unit

    m, n, k = (math.lcm(step(axis), own) for axis, own in enumerate(trial.kernel.multiple))
    if (m, n, k) != trial.kernel.multiple:
        found = found.changed(replace(found.kernel, multiple=(m, n, k)), f"multiple={m, n, k}")
    return found if found.keywords else None


def whole_tile(sizes: Sizes) -> int:
    """A length that all its tiles are likely to divide."""
    whole, numbers = 1, sorted(sizes.constants, reverse=True)
    tiles = [x for x in numbers if x & (x - 1) == 0]  # another number is less likely a tile's
    for x in (*sizes.trial.kernel.multiple, sizes.period(0), sizes.period(1), *tiles, *numbers):
        whole = math.lcm(whole, x) if math.lcm(whole, x) <= _LARGEST_TILE else whole
    return max(whole, 2)


def _starts(kernel: Kernel) -> Iterator[Variant]:
    """As it is, and then with a result that starts as zeros."""
    yield Variant(kernel)
    if not kernel.accumulates:
        adding = replace(kernel, accumulates=True)
        yield Variant(kernel).changed(adding, "accumulate=True", "C starts as zeros")


def _grid_units(variant: Variant) -> Iterator[Variant]:
    """As it is, and then as if its grid counted groups, as CUDA's does."""
    yield variant
    kernel, launch = variant.kernel, variant.kernel.launch
    if isinstance(launch, OneLaunch) and launch.grid and kernel.backend != "cpu":
        words = launch.program.source.words
        yield variant.changed(
            replace(kernel, launch=replace(launch, counts_groups=True)),
            f"a `grid` that is multiplied by `local`, since it counts {words.item}s",
            f"its grid counts {words.group}s",
        )


def _orders(variant: Variant) -> Iterator[Variant]:
    yield variant
    kernel, launch = variant.kernel, variant.kernel.launch
    order: Order = "F" if kernel.order == "C" else "C"
    launch = replace(launch, order=order) if isinstance(launch, OneLaunch) else launch
    words = "column-major" if order == "F" else "row-major"
    yield variant.changed(replace(kernel, order=order, launch=launch), f'order="{order}"', words)


def _meanings(variant: Variant) -> Iterator[Variant]:
    """As it is, and then with its grid or its sizes the other way round."""
    yield variant
    launch = variant.kernel.launch
    if not isinstance(launch, OneLaunch):
        return
    grids = [(variant, launch)]
    if launch.grid is None:
        turned = replace(launch, grid=lambda m, n: (m, n))
        kernel = replace(variant.kernel, launch=turned)
        grids += [
            (
                variant.changed(kernel, "grid=lambda m, n: (m, n)", "its first index counts rows"),
                turned,
            )
        ]
        yield grids[-1][0]
    names = size_types(launch.program.entry(launch.function))
    for (each, own), sizes in itertools.product(grids, itertools.permutations(SIZES, len(names))):
        given = dict(zip(names, sizes, strict=True))
        kernel = replace(each.kernel, launch=replace(own, given={**own.given, **given}))
        typed = ", ".join(f'{name}="{size}"' for name, size in given.items())
        yield each.changed(
            kernel, typed, f"its sizes are {', '.join(sizes)}, for an M × K by K × N product"
        )
