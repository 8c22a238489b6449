"""What a rule of an exercise is. `rules` has the usual ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labkit.checking.judge import Judge, Outcome
from labkit.checking.trial import CheckCase
from labkit.core.kernel import Kernel, Size
from labkit.tracing.record import Fault, Trace


@dataclass(frozen=True)
class Rule:
    """A demand of an exercise, beyond the right result. `text` states it for the learner.

    `holds` gets a trace of the kernel at `size`. It returns one bool, or one for each access, and
    then the first access that breaks the rule is shown.
    """

    text: str
    holds: Callable[[Trace], bool | np.bool_ | np.ndarray]
    size: Size | None = None  #: by default the budget's, or else one that the check has traced

    def breach(self, trace: Trace) -> Fault | None:
        kept = np.asarray(self.holds(trace), bool)
        if kept.all():
            return None
        if kept.shape == (len(trace),):
            return trace.fault_at(int(kept.argmin()), "rule", self.text)
        return Fault("rule", self.text)

    def needs_trace(self, kernel: Kernel) -> bool:
        """Say whether this kernel breaks the rule if it cannot be traced."""
        return True

    def failure(self, judge: Judge, case: CheckCase) -> Outcome | None:
        """Return a breach that only the whole check shows. `case` is one that the check tried."""
        return None
