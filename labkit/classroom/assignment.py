"""What an assignment's cells use. A student needs no nbgrader for it."""

import hashlib
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace

from labkit.bench.contenders import PEERS, contenders_for
from labkit.bench.harness import benchmark
from labkit.bench.load import busy_warning
from labkit.checking.checker import check
from labkit.core.errors import DoesNotFit, Overrun, Unsupported
from labkit.core.kernel import Kernel
from labkit.core.spec import Spec
from labkit.estimating import estimator
from labkit.learner.adoption import KernelLike, find_kernel
from labkit.learner.own import OwnKernel
from labkit.machines.choice import gpu_for
from labkit.opencl.discovery import devices

#: The environment variable that holds the student's id while a hand-in is marked.
STUDENT = "LABKIT_STUDENT"
_TRIES = 3
#: `lk.check` as it is in a lesson. Marking adds no rule to it, and a failure alone costs nothing.
verdict = check


class CannotMark(RuntimeError):
    """No true mark can be given here and now. That is no fault of the hand-in's."""


def variant(student: str, **choices: Sequence[object]) -> SimpleNamespace:
    """Pick one value from each list. A student's id is the seed, so any machine picks the same.

    The id is the one that marking sets, or else `student`, or else the user's name on a hub.
    """
    name = os.getenv(STUDENT) or student.strip() or os.getenv("JUPYTERHUB_USER")
    if not name:
        raise ValueError("write your student id in STUDENT, in the cell above")
    seed = unicodedata.normalize("NFC", name).casefold()

    def chosen(key: str) -> object:
        number = int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest())
        return choices[key][number % len(choices[key])]

    return SimpleNamespace(student=name, **{key: chosen(key) for key in choices})


def own(kernel: KernelLike) -> Kernel:
    """Return the student's kernel. Raise AssertionError for a rung, which would pass any check."""
    found = find_kernel(kernel)
    if not isinstance(found, OwnKernel):
        raise AssertionError(f"{found.name} is labkit's own kernel. Write one of your own.")
    return found


def runs_on_gpu(kernel: KernelLike) -> bool:
    found = find_kernel(kernel)
    if found.is_python or (found.language == "opencl" and not devices()):
        return False
    return gpu_for(found, None).is_gpu


def speed_marks(
    kernel: KernelLike,
    rungs: Mapping[KernelLike, float],
    size: int,
    spec: str | Spec | None = None,
    *,
    estimate: bool | None = None,
) -> float:
    """Return marks for speed. Each rung gives all its marks for its speed, and a share for less.

    With `estimate`, the speeds are those of `lk.estimate`, which are the same on every machine.
    By default, that is so for GPU kernels where there is no GPU. Otherwise all are timed in turn
    in one run, so a mark depends little on how fast the machine is. With a `spec`, the rivals are
    "numpy", which is its reference, or kernels of the instructor's own.
    """
    mine, (_, *rivals) = own(kernel), contenders_for([kernel, *rungs])
    if estimate is None:
        kernels = [mine, *rungs]
        is_for_a_gpu = all(
            x not in (*PEERS, "auto") and find_kernel(x).backend != "cpu" for x in kernels
        )
        estimate = is_for_a_gpu and not runs_on_gpu(mine)
    labels = [entry.label for entry in rivals[: len(rungs)]]
    ratios = (
        _estimated_ratios(mine, rungs, size, spec)
        if estimate
        else _timed_ratios(mine, rungs, labels, size, spec)
    )
    marks, speed = 0.0, "estimated speed" if estimate else "speed"
    for label, most, ratio in zip(labels, rungs.values(), ratios, strict=True):
        marks += (earned := most * min(1, ratio))
        print(f"{ratio:.2f}× the {speed} of {label}: {earned:.1f} of {most:g} marks")
    return round(marks, 1)


def _estimated_ratios(
    mine: Kernel, rungs: Iterable[KernelLike], size: int, spec: str | Spec | None
) -> list[float]:
    """Return how many times as fast as each rung the kernel is, by the estimate."""
    try:
        found = estimator.estimate(mine, size, spec=spec)
    except (DoesNotFit, Overrun) as fault:
        raise AssertionError(f"{mine.name} has no estimate: {fault}") from None
    except Unsupported as reason:
        raise CannotMark(f"{mine.name} has no estimate: {reason}.") from None
    print(found)
    return [estimator.estimate(rung, size, spec=spec).seconds / found.seconds for rung in rungs]


def _timed_ratios(
    mine: Kernel, rungs: Iterable[KernelLike], labels: list[str], size: int, spec: str | Spec | None
) -> list[float]:
    if mine.language == "cuda" and not runs_on_gpu(mine):
        raise CannotMark("CUDA is timed only on an NVIDIA GPU, with labkit[cuda].")
    for _ in range(_TRIES):
        results = benchmark(
            [mine, *rungs], size, dtype=None if spec else "float32", budget=10, spec=spec
        )
        if not results.busy:
            break
    else:
        raise CannotMark(busy_warning(results.busy))
    if not (timing := results.find(mine.name)).seconds:
        raise AssertionError(f"{mine.name} was not timed: {timing.note}")
    for rival in map(results.find, labels):
        if not rival.seconds:
            raise CannotMark(f"{rival.kernel} was not timed: {rival.note}.")
    return [results.ratio(mine.name, label) or 0 for label in labels]
