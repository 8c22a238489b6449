"""The rule that a kernel does its own arithmetic, and leaves none of it to a library."""

import dis
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType

from labkit.checking.constants import referred_to
from labkit.checking.judge import Judge, Outcome
from labkit.checking.rule import Rule
from labkit.checking.trial import CheckCase
from labkit.core.kernel import Kernel
from labkit.learner.functions import codes, plain_function
from labkit.tracing.arrays import LIBRARY, PRODUCTS
from labkit.tracing.record import Fault

_LIBRARY_NAMES = {*LIBRARY, *PRODUCTS, "gemm", "sgemm", "dgemm"}


@dataclass(frozen=True)
class NoLibrary(Rule):
    #: Whether elements may be kept in Python's lists, where a trace does not see their reads.
    allows_lists: bool = False

    def needs_trace(self, kernel: Kernel) -> bool:
        return kernel.is_python and not self.allows_lists

    def failure(self, judge: Judge, case: CheckCase) -> Outcome | None:
        for kind, outcome in judge.unseen.items():
            if outcome.fault and not (kind == "list" and self.allows_lists):
                said = f"{outcome.fault.message} {self.text}"
                return outcome._replace(fault=outcome.fault._replace(problem="rule", message=said))
        if said := next(_unseen_products(judge), ""):
            return Outcome(case, Fault("rule", f"{said} {self.text}"))
        return None


def _unseen_products(judge: Judge) -> Iterator[str]:
    """Yield a sentence for each library product that no trace could show."""
    trial = judge.trial
    if trial.is_own and not trial.kernel.is_python:
        return
    if not _is_own(plain_function(trial.function)):
        yield "It is a kernel of labkit's or of another library."
    for function in (plain_function(x) for x in referred_to(trial.function) if callable(x)):
        if function and _is_own(function):
            file = function.__code__.co_filename
            for line in _product_lines(function):
                if (file, line) not in judge.lines_run:
                    code = linecache.getline(file, line).strip()
                    yield f"It has a library's product, in `{code}`."


def _product_lines(function: FunctionType) -> Iterator[int]:
    for code in codes(function.__code__):
        for instruction in dis.get_instructions(code):
            kind, name = instruction.opname, instruction.argval
            if kind == "LOAD_GLOBAL":
                value = function.__globals__.get(name)
                is_product = getattr(value, "__name__", None) in _LIBRARY_NAMES
                is_product &= not _is_own(plain_function(value))
            elif kind == "BINARY_OP":
                is_product = instruction.argrepr in ("@", "@=")
            else:
                is_lookup = kind in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
                is_product = is_lookup and name in _LIBRARY_NAMES
            if is_product and instruction.positions and instruction.positions.lineno:
                yield instruction.positions.lineno


def _is_own(function: FunctionType | None) -> bool:
    package = str(function.__module__).partition(".")[0] if function else None
    return package not in (None, "labkit", "numpy", "scipy", "torch")


#: The rule that marking adds by default.
OWN_PRODUCT = NoLibrary(
    "For marks, your own code must do that work.", lambda _: True, allows_lists=True
)
