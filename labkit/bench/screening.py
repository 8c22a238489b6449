"""Whether a learner's kernel may be timed.

Each result is verified at the size that is timed, and an overrun there is refused. So a kernel that
fails its check at other sizes still counts. But a race can give the right result by luck.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

from labkit.checking.checker import check
from labkit.core.kernel import Kernel
from labkit.opencl.discovery import DeviceName

_AT_ANY_SIZE = ("compile", "race", "barrier", "modified_input")


class Screening(NamedTuple):
    failure: str = ""  #: empty if it passed its check
    is_refused: bool = False


def screen(
    kernel: Kernel, params: Mapping[str, object], semiring: str, device: DeviceName
) -> Screening:
    report = check(kernel, semiring, device=device, **cast(dict, params))
    if report.ok:
        return Screening()
    deepest = report if report.declared is None else report.declared
    problem = deepest.problem or report.problem
    return Screening(
        f"it fails its check ({problem}). See lk.check", deepest.problem in _AT_ANY_SIZE
    )
