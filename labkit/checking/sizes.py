"""Choosing the sizes for a check, from a kernel's constants, its grid and what has not yet run."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from labkit.checking.constants import constants, launches
from labkit.checking.judge import Outcome
from labkit.checking.trial import CheckCase, Trial
from labkit.core.errors import Unsupported
from labkit.core.integers import pieces, round_up
from labkit.core.kernel import Size
from labkit.planning.plan import Plan
from labkit.tracing.record import MANY_ROUNDS, Coverage, Text

#: Every kernel starts with these sizes, square and not, odd and even. Three different lengths
#: come first, since they show best which index is wrong.
SMALL = ((3, 4, 5), (5, 3, 4), (7, 9, 5), (1, 1, 1), (2, 2, 2), (16, 16, 16), (19, 13, 11))
#: Primes, each just past a power of two. So no tile divides them, and one of half that power
#: fits twice, with a piece left over.
LENGTHS = (37, 67, 131, 263, 521, 1031, 2053, 4099, 8209, 16411)
_SHORT = (2, 3, 5)  # the lengths of the axes that are not being grown
_M, _N, _K = range(3)
#: A larger constant is no tile's size, and only one length past it is tried.
_LARGEST_TILE = 8192
#: A length, and the side of a square, that an index of 16 bits does not reach.
PAST_16_BITS, _SIDE_PAST_16_BITS = 65_539, 263
_LARGE = ((64, 64, 64), (70, 131, 67), (133, 66, 259))

# Effort is counted in accesses and multiply-adds, and never in seconds, so that it is the same on
# every machine.
#: The most accesses to trace, for compiled code (False) and for Python (True). The first limit is
#: for all the traces that the constants give no reason for, and the second is for one trace.
_SEARCH = {False: 400_000, True: 60_000}
_LONGEST_TRACE = {False: 2_000_000, True: 300_000}
#: The most multiply-adds in one run, for interpreted (False) and for compiled (True) kernels.
_MOST_WORK = {False: 900_000, True: 20_000_000}
_FAR_ACCESSES = 60_000_000  # the most in a run with one very long axis
_MOST_ELEMENTS = 1 << 21  # the most in one matrix


class SizeSearch:
    """Chooses the sizes to trace and to run, and learns from each trace what is still untried."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.coverage = trial, Coverage()
        self.costs: dict[Size, int] = {}  # the accesses in the trace of each size
        self.sources: list[Text] = []  # the sources that the coverage refers to

    def note(self, outcome: Outcome) -> Outcome:
        trace, size = outcome.trace, outcome.case.size
        if trace is None:
            self.costs[size] = _LONGEST_TRACE[self.is_python]
            return outcome
        self.coverage.add(trace.coverage)
        self.sources = trace.sources
        self.costs[size] = len(trace)
        return outcome

    def small(self) -> list[Size]:
        sizes = dict.fromkeys(map(self.trial.kernel.fit, SMALL))
        return [size for size in sizes if self.trial.takes(size)]

    def along(self, length: int, *axes: int) -> Size:
        m, n, k = (length if axis in axes else _SHORT[axis] for axis in range(3))
        return self.trial.kernel.fit((m, n, k))

    def grown(self) -> Iterator[CheckCase]:
        """Yield ever longer cases to trace. Call `note` on each before asking for the next."""
        yield from self.cases(self._several_groups(axis) for axis in (_M, _N))
        longest, spent = 0, sum(self.costs.values())
        for length in LENGTHS:
            is_spent = sum(self.costs.values()) - spent > _SEARCH[self.is_python]
            if longest and (self._is_covered() or (is_spent and longest > 2 * self.largest)):
                break
            for axes in ((_K,), (_M,), (_N,), (_M, _N), (_M, _K), (_N, _K), (_M, _N, _K)):
                # A loop shows along one axis. A path for whole tiles may need several.
                needed = self.coverage.unreached() if len(axes) > 1 else not self._is_covered()
                if (needed or (not longest and len(axes) == 1)) and self._can_trace(length, axes):
                    yield from self.cases([self.along(length, *axes)])
            longest = length

    def to_run(self) -> Iterator[CheckCase]:
        """Return the cases to run untraced: each axis near each constant, then several axes."""
        sizes = [self.along(length, axis) for length in self.lengths for axis in (_K, _M, _N)]
        for length in {_prime_above(self.largest), _prime_above(2 * self.largest), self.largest}:
            sizes += [self.along(length, *axes) for axes in itertools.combinations(range(3), 2)]
            sizes += [self.along(length, _M, _N, _K)]
        return self.cases([*sorted(sizes, key=math.prod), *_LARGE, *self._far()])

    def _far(self) -> Iterator[Size]:
        """Yield sizes past the large constants and past 16-bit indices, where those are quick."""
        lengths = [x + 1 for x in sorted(self.numbers) if x > _LARGEST_TILE][:3]
        if self.trial.kernel.compiled:
            lengths.append(PAST_16_BITS)
            for axes in itertools.combinations(range(3), 2):
                yield self.along(_SIDE_PAST_16_BITS, *axes)
        short = 2 if self.trial.kernel.compiled else 1
        for length, axis in itertools.product(lengths, range(3)):
            m, n, k = (length if x == axis else short for x in range(3))
            size = self.trial.kernel.fit((m, n, k))
            traced = [x for x in self.costs if x[axis] == max(x)] or list(self.costs)
            known = max(traced, key=lambda x: x[axis])
            if self.costs[known] * length / known[axis] <= _FAR_ACCESSES and self._fits(size):
                yield size

    def _fits(self, size: Size) -> bool:
        """Say whether the size is within the limits of the kernel's own launch."""
        try:
            for case in self.cases([size]):
                self.trial.plan(case).compile()
        except Exception as error:  # an error in a learner's launch is reported when it is run
            return not isinstance(error, Unsupported)
        return True

    @cached_property
    def lengths(self) -> list[int]:
        """The lengths just below, at and just above each constant, and just above its double."""
        periods = (self.period(axis) for axis in (_M, _N))
        centres = {*sorted(self.constants)[-24:], *periods, *(4 << i for i in range(9))}
        return sorted({x for c in centres for x in (c - 1, c, c + 1, 2 * c + 1)} - {0})

    @cached_property
    def constants(self) -> set[int]:
        return {x for x in self.numbers if x <= _LARGEST_TILE}

    @cached_property
    def numbers(self) -> set[int]:
        plan = self._plan(self.small()[0])
        if not self.is_python and not launches(plan):  # its grid rounds down to nothing
            with suppress(Exception):  # an error in a learner's `grid` is reported when it is run
                plan = self._plan(self.trial.kernel.fit((256, 256, 1)))
        return constants(plan)

    @property
    def largest(self) -> int:
        return max(self.constants, default=2)

    @property
    def is_python(self) -> bool:
        return self.trial.kernel.is_python

    def cases(self, sizes: Iterable[Size]) -> Iterator[CheckCase]:
        """Yield a case for each size that the kernel takes, unless it is too large or a repeat."""
        seen, most = set(), _MOST_WORK[self.trial.kernel.compiled]
        for size in map(self.trial.kernel.fit, sizes):
            shapes = tuple(map(tuple, self.trial.spec.shapes(*size)))
            if shapes in seen or self.trial.spec.volume(size) > most or not self.trial.takes(size):
                continue
            seen.add(shapes)
            is_product = self.trial.spec.semiring
            largest = math.prod(sorted(size)[1:]) if is_product else max(map(math.prod, shapes))
            if largest > _MOST_ELEMENTS:
                continue
            if max(size) ** 2 > _MOST_ELEMENTS and self._result_grows_fast(size):
                continue
            if (case := self.trial.case(size)).work <= most:
                yield case

    def _result_grows_fast(self, size: Size) -> bool:
        """Say whether the result would be too large at this size, as AAᵀ is for a long M."""
        if self.trial.spec.semiring:
            return False
        scale = pieces(max(size), 64)
        m, n, k = (pieces(length, scale) if length > 64 else length for length in size)
        short = self.trial.case((min(m, 32), min(n, 32), min(k, 32))).expected.size
        elements = self.trial.case((m, n, k)).expected.size
        power = round(math.log2(max(1, elements) / max(1, short)))
        return elements * scale**power > _MOST_ELEMENTS

    def _is_covered(self) -> bool:
        return not (self.coverage.unreached() or self.coverage.loops_below(MANY_ROUNDS))

    def _can_trace(self, length: int, axes: tuple[int, ...]) -> bool:
        """Say whether this trace is new and short enough, judged by the cost of each axis alone."""
        if self.along(length, *axes) in self.costs:
            return False
        if self.trial.kernel.restriction:
            return self._whole_cost(self.along(length, *axes)) <= _SEARCH[self.is_python]
        least, cost = max(1, self.costs.get(SMALL[0], 1) // 2), 1.0
        for axis in axes:
            known = [x for x in LENGTHS if x <= length and self.along(x, axis) in self.costs]
            if known:
                growth = self.costs[self.along(known[-1], axis)] * length / known[-1]
                cost *= max(1, growth / least)
        most = _LONGEST_TRACE if len(axes) == 1 else _SEARCH
        return cost * least <= most[self.is_python]

    def _whole_cost(self, size: Size) -> float:
        """Estimate a trace's accesses. Whole tiles have no padding, so those follow the work."""
        largest = max(self.costs, key=math.prod)
        return self.costs[largest] * math.prod(size) / math.prod(largest)

    def _plan(self, size: Size) -> Plan:
        return self.trial.plan(self.trial.case(size), for_trace=True)

    def _groups(self, length: int, axis: int) -> tuple[int, ...]:
        if self.trial.kernel.backend == "cpu":
            return ()
        steps = self.trial.kernel.multiple  # not made square, which would take long for nothing
        m, n, k = (round_up(length if x == axis else _SHORT[x], steps[x]) for x in range(3))
        try:
            found = launches(self._plan((m, n, k)))
        except Exception:  # an error in a learner's `grid` is reported when it is run
            return ()
        return tuple(n for x in found for n in map(pieces, x.grid, x.groups[0]))

    def _several_groups(self, axis: int) -> Size:
        """Return a size with three groups along an axis, or two if three take too long."""
        period = self.period(axis)
        three, two = self.along(_prime_above(2 * period), axis), self.along(period + 1, axis)
        if self.trial.kernel.restriction and self._whole_cost(three) > 2 * _SEARCH[self.is_python]:
            return two
        return three

    def period(self, axis: int) -> int:
        """Return how much of this axis one work-group covers."""
        first, lengths = self._groups(1, axis), range(1, 1026)
        if self._groups(lengths[-1], axis) == first:
            return 1
        same = bisect.bisect_left(lengths, True, key=lambda x: self._groups(x, axis) != first)
        return same if first else same + 1  # a grid that rounds down is empty at first


def _prime_above(length: int) -> int:
    return next((x for x in LENGTHS if x > length), LENGTHS[-1])
