"""`estimate`: a kernel's speed on an H100, with no GPU."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labkit.builtin import Rung
from labkit.core import jobs
from labkit.core.errors import CompileError, DoesNotFit, Unsupported
from labkit.core.figures import about, duration, figure, rounded
from labkit.core.integers import whole_number
from labkit.core.kernel import Size
from labkit.core.recording import Clear
from labkit.core.spec import Spec, find_spec
from labkit.estimating.advice import LIMITS, Advice, advise
from labkit.estimating.launches import LOCAL_BYTES_IN_OPENCL, record
from labkit.estimating.model import H100, Prediction, time_of
from labkit.estimating.sampling import SourceLine, Workload, sample
from labkit.learner.adoption import KernelLike, find_kernel

#: The default size. It fills the GPU, and the rungs' recorded timings have this size too.
USUAL_SIZE = 4096
#: Keywords of `trace` that have no meaning for an estimate. `rate_or_reason` ignores them.
_ONLY_FOR_A_TRACE = ("device", "threads", "order")


class EstimatedLaunch(NamedTuple):
    """The counts of one launch, and the time that the model gives it."""

    work: Workload
    timing: Prediction


class LineCost(NamedTuple):
    place: SourceLine
    share: float  #: the line's share of the whole time
    counts: np.void  #: the line's COUNTS for one group, as in counts.py


@dataclass(repr=False)
class Estimate:
    kernel: str
    problem: str  #: its sizes and its type
    seconds: float  #: the time of all its launches together
    operations: float  #: 2·M·N·K for a product, and otherwise as counted in the code
    bytes: int  #: the size of the inputs and the result, or 0 for a product
    parts: list[EstimatedLaunch]

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9

    @property
    def unit(self) -> str:
        return "GB/s" if self.bytes else "GFLOP/s"

    @property
    def rate(self) -> float:
        """The speed, in the unit that `unit` names."""
        return (self.bytes or self.operations) / self.seconds / 1e9

    @property
    def limits(self) -> dict[str, float]:
        """The rate that each limit alone would allow, from the lowest up."""
        seconds = {x: sum(part.timing.limits[x].sum() for part in self.parts) for x in LIMITS}
        found = {name: float(self.rate * self.seconds / x) for name, x in seconds.items() if x}
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    @property
    def limit(self) -> str:
        """The name of the limit that slows the kernel most."""
        return next(iter(self.limits))

    @property
    def occupancy(self) -> float:
        """The occupancy of the longest launch, from 0 to 1."""
        return max(self.parts, key=lambda part: part.timing.seconds).timing.occupancy

    @property
    def line(self) -> int | None:
        """The line of the source that is most responsible for the limit, if there is one."""
        part, advice = self._advice()
        return None if advice.place is None else part.work.places[advice.place].line

    @property
    def lesson(self) -> int:
        return self._advice()[1].lesson

    def lines(self) -> Iterator[LineCost]:
        """Yield each line's share of the time. The limits are weighted by their squares."""
        for work, timing in self.parts:
            costs = [
                cost * cost.sum() for name, cost in timing.limits.items() if name != "arithmetic"
            ]
            shares = np.sum(costs, axis=0) / np.sum(costs) * timing.seconds / self.seconds
            yield from map(LineCost, work.places, shares.tolist(), work.counts)

    def sentences(self) -> list[str]:
        (work, _), advice = self._advice()
        words = work.places[0].source.words._asdict()
        rate, time = about(figure(rounded(self.rate))), about(duration(rounded(self.seconds)))
        said = [
            f"ESTIMATE for {self.kernel} on an {H100.name}, {self.problem}: about {rate} "
            f"{self.unit}, or {time}, at an occupancy of {self.occupancy:.0%}.",
            f"Its limit is {self.limit}: {LIMITS[self.limit].format(**words)}.",
        ]
        if advice.place is not None:
            source, file, line = work.places[advice.place]
            where = f", in {work.function}" if len(self.parts) > 1 else ""
            said.append(f"Line {line}{where}: {source.unit.code(line, file)}")
        return [*said, f"{advice.cause} See {advice.reading}."]

    def __repr__(self) -> str:
        return "\n".join(textwrap.fill(sentence, 100) for sentence in self.sentences())

    def _advice(self) -> tuple[EstimatedLaunch, Advice]:
        part = max(self.parts, key=lambda part: part.timing.limits[self.limit].sum())
        return part, advise(*part, self.limit)


def rate_or_reason(
    kernel: KernelLike, size: int | Size, settings: Mapping[str, object]
) -> float | str:
    """Return the estimated rate at the nearest size that the kernel takes, or why there is none."""
    found = find_kernel(kernel)
    settings = {name: x for name, x in settings.items() if name not in _ONLY_FOR_A_TRACE}
    try:
        return estimate(found, found.fit(_lengths(size)), **settings).rate  # type: ignore[arg-type]
    except (Unsupported, CompileError) as reason:
        return str(reason).partition("\n")[0].rstrip(".:")


def _lengths(size: int | Size) -> Size:
    if np.shape(size) not in ((), (3,)):
        raise ValueError(f"a size is n or (m, n, k), not {size!r}")
    lengths = size if isinstance(size, tuple | list | np.ndarray) else (size,) * 3
    m, n, k = (whole_number("a size", length, 1) for length in lengths)
    return m, n, k


def estimate(
    kernel: KernelLike,
    size: int | Size = USUAL_SIZE,
    *,
    spec: str | Spec | None = None,
    **settings: object,
) -> Estimate:
    """Estimate how fast an OpenCL or CUDA kernel would run on an NVIDIA H100, and what limits it.

    `size` is n, or (M, N, K). `spec`, `dtype` and `semiring` are as in `trace`. A rung takes the
    settings that it would have on that GPU, unless they are given. It runs a few of the kernel's
    groups on the CPU, so it needs no GPU and no driver. It does not check the result.
    """
    found = find_kernel(kernel)
    if found.backend == "cpu":
        raise Unsupported(
            f"an estimate is for OpenCL and CUDA, and {found.name} runs on the CPU. Time it with "
            "lk.benchmark"
        )
    if isinstance(found, Rung) and found.tensor_cores:
        raise Unsupported(f"the estimate does not model tensor cores, which {found.name} uses")
    m, n, k = _lengths(size)
    recording = record(found, (m, n, k), spec, settings).recording
    parts, seconds = [], 0.0
    for program, arguments in recording.calls:
        jobs.checkpoint()
        if isinstance(program, Clear):
            seconds += program.nbytes / H100.dram_rate + H100.launch_seconds["cuda"]
            continue
        work = sample(program, arguments, recording.operands)
        if program.source.language == "opencl" and work.local_bytes > LOCAL_BYTES_IN_OPENCL:
            raise DoesNotFit(
                f"{found.name} needs {work.local_bytes:,} bytes of local memory, and OpenCL on an "
                f"{H100.name} allows {LOCAL_BYTES_IN_OPENCL:,}"
            )
        parts.append(EstimatedLaunch(work, time_of(work)))
    if not parts:
        raise Unsupported(f"{found.name} launches nothing at this size")
    seconds += sum(part.timing.seconds for part in parts)

    first = recording.operands[0]
    if spec is None or find_spec(spec).semiring:
        return Estimate(found.name, f"{m}×{n}×{k} {first.dtype}", seconds, 2 * m * n * k, 0, parts)
    operations = float(sum(work.groups * work.counts["operations"].sum() for work, _ in parts))
    problem = f"{'×'.join(map(str, first.shape))} {first.dtype}"
    return Estimate(
        found.name, problem, seconds, operations, sum(x.nbytes for x in recording.operands), parts
    )
