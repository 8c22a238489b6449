"""Finding the keywords that would make a failing kernel in OpenCL, CUDA or C right.

A few guarded runs try `local`, `grid`, `order`, `square`, `multiple` and `accumulate`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from labkit.checking.sizes import SizeSearch
from labkit.checking.trial import CheckCase, Trial
from labkit.core.kernel import Kernel, Size
from labkit.core.machine import Order
from labkit.learner.launch import OneLaunch

_LARGEST_TILE = 256


class Suggestion(NamedTuple):
    """A kernel with further keywords, and the words in which to suggest them."""

    kernel: Kernel
    keywords: tuple[str, ...] = ()  #: as the learner would type them
    conditions: tuple[str, ...] = ()  #: what those keywords mean, in words
    has_other_launch: bool = False  #: a keyword gives another `local` or `grid`

    def changed(self, kernel: Kernel, keyword: str, condition: str = "") -> "Suggestion":
        conditions = (*self.conditions, condition) if condition else self.conditions
        return Suggestion(kernel, (*self.keywords, keyword), conditions, self.has_other_launch)

    def launched(self, launch: OneLaunch, keyword: str, condition: str) -> "Suggestion":
        kernel = replace(self.kernel, launch=launch)
        return self.changed(kernel, keyword, condition)._replace(has_other_launch=True)

    @property
    def advice(self) -> str:
        sizes = f"on {self.kernel.restriction}" if self.kernel.restriction else ""
        conditions = f"if {' and '.join(self.conditions)}" if self.conditions else ""
        return (
            f"But it is right {', '.join(filter(None, (sizes, conditions)))}. "
            f"If that is what you mean, give {', '.join(self.keywords)}."
        )


def suggest(trial: Trial, sizes: SizeSearch) -> Suggestion | None:
    """Find keywords that make the kernel right on a few sizes. A whole check must confirm them."""
    whole = whole_tile(sizes)
    divisors = [x for x in range(1, whole + 1) if whole % x == 0]
    case_at = cache(trial.case)

    def is_right(variant: Suggestion, *tried: Size) -> bool:
        return is_right_on(replace(trial, kernel=variant.kernel), *map(case_at, tried))

    variants = (
        x
        for start in _starts(trial.kernel)
        for each in _launches(start, trial, sizes)
        for x in _orders(each)
    )
    if (ordered := next((x for x in variants if is_right(x, (whole,) * 3)), None)) is None:
        return None
    found = ordered
    unit = next((x for x in divisors if is_right(found, (x,) * 3, (whole + x,) * 3)), whole)
    oblong = (whole, 2 * whole, 3 * whole), (2 * whole, whole, whole)
    others = (x for x in _grids(found) if not x.kernel.square and is_right(x, *oblong))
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


def is_right_on(trial: Trial, *cases: CheckCase) -> bool:
    run = replace(trial, guarded=True)
    try:
        return not any(case.wrong(run.run(case)).any() for case in cases)
    except Exception:  # an overrun, or an error in the learner's launch
        return False


def whole_tile(sizes: SizeSearch) -> int:
    """Return a length that all the kernel's tiles are likely to divide."""
    whole, numbers = 1, sorted(sizes.constants, reverse=True)
    tiles = [x for x in numbers if x & (x - 1) == 0]  # another number is less likely a tile's
    for x in (*sizes.trial.kernel.multiple, sizes.period(0), sizes.period(1), *tiles, *numbers):
        whole = math.lcm(whole, x) if math.lcm(whole, x) <= _LARGEST_TILE else whole
    return max(whole, 2)


def _starts(kernel: Kernel) -> Iterator[Suggestion]:
    """Yield the kernel as it is, and then with a result that starts as zeros."""
    yield Suggestion(kernel)
    if not kernel.accumulates:
        adding = replace(kernel, accumulates=True)
        yield Suggestion(kernel).changed(adding, "accumulate=True", "C starts as zeros")


def _launches(variant: Suggestion, trial: Trial, sizes: SizeSearch) -> Iterator[Suggestion]:
    """Yield the variant, then with a grid that counts groups, then with other sizes of group."""
    yield variant
    if (
        not isinstance(launch := variant.kernel.launch, OneLaunch)
        or variant.kernel.backend == "cpu"
    ):
        return
    call = trial.launch_at(sizes.small()[0])
    words = call.program.source.words
    if call.grid_from == "keyword":
        keyword = f"a `grid` that is multiplied by `local`, since it counts {words.item}s"
        kernel = replace(variant.kernel, launch=replace(launch, counts_groups=True))
        yield variant.changed(kernel, keyword, f"its grid counts {words.group}s")
    if call.local_from == "default":
        sides = (x for x in sizes.constants if x ** len(call.local) <= 1024)
        for side in sorted(sides, reverse=True)[:4]:
            local = (side,) * len(call.local)
            condition = f"a {words.group} is {' × '.join(map(str, local))}"
            yield variant.launched(replace(launch, local=local), f"local={local}", condition)


def _orders(variant: Suggestion) -> Iterator[Suggestion]:
    yield variant
    kernel, launch = variant.kernel, variant.kernel.launch
    order: Order = "F" if kernel.order == "C" else "C"
    launch = replace(launch, order=order) if isinstance(launch, OneLaunch) else launch
    words = "column-major" if order == "F" else "row-major"
    yield variant.changed(replace(kernel, order=order, launch=launch), f'order="{order}"', words)


def _grids(variant: Suggestion) -> Iterator[Suggestion]:
    """Yield the variant, and then the same with the axes of labkit's default grid swapped."""
    yield variant
    if isinstance(launch := variant.kernel.launch, OneLaunch) and launch.grid is None:
        swapped = replace(launch, grid=lambda m, n: (m, n))
        yield variant.launched(swapped, "grid=lambda m, n: (m, n)", "its first index counts rows")
