"""The variables behind the indices and the loops of a history."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from labkit.tracing.history import WRITE
from labkit.tracing.record import Trace

#: A variable or a slice, and the source and line that set it.
Definition = tuple[str, int, int]


class IndexVariables:
    """Answers questions about the variables that a history's indices are computed from.

    A variable is given as the step that writes it. The value of a pointer or a slice is NaN.
    """

    def __init__(self, trace: Trace) -> None:
        assert trace.history
        self.trace, self.history, self.steps = trace, trace.history, trace.history.steps

    @cached_property
    def sites(self) -> dict[int, np.ndarray]:
        """The steps of each instruction that has an index."""
        indexed = np.flatnonzero(np.diff(self.history.indices.starts))
        sites = self.steps["site"][indexed]
        return {int(site): indexed[sites == site] for site in np.unique(sites)}

    def definition(self, step: int) -> Definition:
        return self.history.name(step) or f"<{self.steps['site'][step]}>", *self.place(step)

    def direct(self, access: int) -> list[int]:
        """Return the variables that the index of an access names."""
        return [x for x in self.history.indices[access] if self._is_variable(x)]

    def used_by(self, accesses: Sequence[int]) -> dict[Definition, int]:
        return self.closure([x for step in accesses for x in self.history.indices[step]])

    def closure(self, steps: list[int]) -> dict[Definition, int]:
        """Return the last write of each variable that these steps are computed from."""
        found: dict[Definition, int] = {}
        waiting, sites = sorted(set(steps), reverse=True), self.steps["site"]
        seen: set[tuple[int, int]] = set()
        for step in waiting:
            if self._is_variable(step):
                found.setdefault(self.definition(step), step)
            for source in self.history.sources[step] if self.steps["holder"][step] < 0 else ():
                if (link := (sites[step], sites[source])) not in seen:
                    seen.add(link)  # once is enough for a counter's k = k + 1
                    waiting.append(source)
        return found

    def values(self, access: int) -> dict[str, float]:
        """Return the value of each variable that the index of an access is computed from."""
        found = self.used_by([access]).items()
        return {name: self.steps["value"][step] for (name, *_), step in reversed(found)}

    def values_at(self, step: int) -> np.ndarray:
        """Return all the values that a step's line gives to the step's variable."""
        fields = ["kind", "holder", "source", "line"]
        return self.steps["value"][self.steps[fields] == self.steps[fields][step]]

    def operands(self, steps: Sequence[int]) -> list[int]:
        """Return the step that made the value of each variable in these steps, the last first."""
        used = self.history.variables(x for step in steps for x in self.history.sources[step])
        return sorted(map(self.history.origin, used), reverse=True)

    def bounds(self, steps: Sequence[int]) -> list[int]:
        """Return the computed variables, then the slices, that limit this loop or test."""
        hidden = [x for step in steps for x in (step, *self.history.sources[step])]
        unnamed = (step for step in hidden if not self.history.name(step))
        indices = sorted({x for step in unnamed for x in self.history.indices[step]})
        slices = [x for x in indices if np.isnan(self.steps["value"][x])]
        computed = (x for x in self.operands([*steps, *slices]) if self.history.sources[x])
        return [*(x for x in computed if not self.is_loop(x)), *slices]

    def is_loop(self, step: int) -> bool:
        return bool(re.match(r"(for|while)\b", self.trace.code(*self.place(step))))

    def place(self, step: int) -> tuple[int, int]:
        return int(self.steps["source"][step]), int(self.steps["line"][step])

    def _is_variable(self, step: int) -> bool:
        is_slice = self.trace.language == "python" and np.isnan(self.steps["value"][step])
        is_write = self.steps["holder"][step] < 0 and self.steps["kind"][step] == WRITE
        return bool(is_write and (self.history.name(step) or is_slice))
