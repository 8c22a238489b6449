"""Limits on what a correct kernel may do, in counts that are the same on every machine."""

from dataclasses import dataclass

from labkit.core.kernel import Size
from labkit.tracing.record import Fault, Trace

_WORDS = {
    "reads_per_output": "global reads for each element of C",
    "misses": "cache misses",
    "sectors": "sectors",
    "bank_conflicts": "bank conflicts",
}


@dataclass(frozen=True)
class Budget:
    """The most that a kernel may use on one problem of `size`, (m, n, k)."""

    size: Size = (16, 16, 16)
    reads_per_output: float | None = None
    misses: int | None = None  #: in `cache`
    sectors: int | None = None
    bank_conflicts: int | None = None
    cache: tuple[int, int, int] = (1024, 64, 4)  #: size, line and ways

    def count(self, trace: Trace) -> dict[str, float]:
        counters = {
            "reads_per_output": lambda: trace.reads() / trace.result.size,
            "misses": lambda: trace.cache(*self.cache).misses,
            "sectors": trace.sectors,
            "bank_conflicts": trace.bank_conflicts,
        }
        return {name: counters[name]() for name in _WORDS if getattr(self, name) is not None}

    def uncounted(self, trace: Trace) -> Fault | None:
        """Work that the tracer did not see."""
        for fault in trace.unseen[:1]:
            said = f"{fault.message} Those accesses cannot be counted, so they meet no budget."
            return fault._replace(problem="budget", message=said)
        return None

    def exceeded(self, counts: dict[str, float]) -> bool:
        return any(count > getattr(self, name) for name, count in counts.items())

    def describe(self, counts: dict[str, float]) -> str:
        said = (
            f"{count:,.6g} {_WORDS[name]} (the budget is {getattr(self, name):,})"
            for name, count in counts.items()
        )
        return f"It takes {', and '.join(said)}."
