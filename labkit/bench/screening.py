"""Whether a learner's kernel may be timed.

Each result is verified at the size that is timed, and an overrun there is refused. So a kernel that
fails its check at other sizes still counts. But a race can give the right result by luck.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from labkit.checking.checker import check
from labkit.core.kernel import Kernel, Size
from labkit.core.spec import Spec

#: A kernel with one of these problems is never timed.
_AT_ANY_SIZE = ("compile", "race", "modified_input")
#: The problems of a kernel for whole tiles at a ragged size. Any of them may hide a race.
_RAGGED = ("out_of_bounds", "misaligned", "barrier", "unwritten", "exception")
#: Sizes that are whole numbers of tiles. Python is slow to trace, and gets only the first.
_WHOLE_TILES = ((16, 16, 32), (32, 32, 64), (64, 64, 128), (128, 128, 32))


class Screening(NamedTuple):
    failure: str = ""  #: empty if it passed its check
    is_refused: bool = False


def screen(kernel: Kernel, params: Mapping[str, object], spec: str | Spec) -> Screening:
    problem_at = partial(_problem, kernel, params, spec)
    problem = deeper = problem_at(None)
    for size in _WHOLE_TILES if not kernel.is_python else _WHOLE_TILES[:1]:
        if deeper in _RAGGED and kernel.fit(size) == size:
            deeper = problem_at([size])
    if deeper in _AT_ANY_SIZE:
        return Screening(f"it fails its check ({deeper}). See lk.check", is_refused=True)
    return Screening(f"it fails its check ({problem}). See lk.check" if problem else "")


def _problem(
    kernel: Kernel, params: Mapping[str, object], spec: str | Spec, sizes: list[Size] | None
) -> str | None:
    settings: dict = dict(params)
    return check(kernel, spec, sizes=sizes, **settings).problem
