"""The check that gives marks. It is stricter than a learner's own check."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from labkit.checking.checker import check
from labkit.checking.library import OWN_PRODUCT
from labkit.checking.report import Report
from labkit.checking.rule import Rule
from labkit.core.kernel import Kernel
from labkit.core.spec import Spec
from labkit.learner.adoption import KernelLike
from labkit.learner.own import OwnKernel

ALLOWANCES = ("library", "sizes")  #: each lifts one of the two extra demands


def check_for_marks(
    kernel: KernelLike,
    spec: str | Spec = "plus_times",
    *,
    allow: Collection[str] = (),
    rules: Sequence[Rule] = (),
    **options: object,
) -> Report:
    """Check a kernel, which must also do its own arithmetic and take every size."""
    claim = ""
    if "sizes" not in allow and isinstance(kernel, OwnKernel):
        claim = kernel.restriction
        kernel = replace(kernel, multiple=(1, 1, 1), square=False, limit=Kernel.limit)
    if "library" not in allow:
        rules = [*rules, OWN_PRODUCT]
    report = check(kernel, spec, rules=rules, **options)  # type: ignore[arg-type]
    if claim and not report.ok:
        report.message += f"\nIt is written for {claim}, but for marks it must take every size."
    return report
