"""What a benchmark returns, and the JSON file that holds it."""

from __future__ import annotations

import json
import math
import platform
import textwrap
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, get_type_hints

import numpy as np
import threadpoolctl

from labkit.bench.load import busy_warning
from labkit.core import hardware, storage
from labkit.core.figures import duration, figure
from labkit.core.spec import Spec
from labkit.ladder import LADDER, RUNGS
from labkit.opencl import proof
from labkit.opencl.driver import name_of

if TYPE_CHECKING:
    import pyopencl as cl

FORMAT = 3
ACCELERATE = "Apple Accelerate"
ACCELERATE_CAVEAT = (
    "NumPy uses Apple Accelerate. On Apple silicon that has a matrix unit, which no rung can use, "
    "and it chooses its own number of threads."
)
CPU_CAVEAT = (
    "The OpenCL device is a CPU, so its times do not tell which kernel is faster on a GPU. "
    "lk.estimate tells that."
)
RECORDINGS = Path(__file__).parent / "recordings"


@dataclass(frozen=True)
class Case:
    """One problem to time: its sizes, its type and the conditions of the run."""

    m: int
    n: int
    k: int
    dtype: str = "float32"
    semiring: str = "plus_times"  #: empty where the operation is no product
    orders: str = "CC"  #: the orders of A and of B
    batch: int = 1
    threads: int = 1
    group: str = ""  #: which table of a suite it belongs to
    out: bool = False  #: every call is given the same array to write to
    #: "matmul", "pixelwise" for the quantised multiply of two M × N arrays, or the name of a spec.
    operation: str = "matmul"
    bytes: int = 0  #: with a spec, the size of the inputs and the result
    shape: str = ""  #: with a spec, the shape of the first input
    spec: Spec | None = field(default=None, compare=False, repr=False)  #: it is not saved

    @property
    def is_product(self) -> bool:
        return self.operation == "matmul"

    @property
    def suits_blas(self) -> bool:
        return self.semiring == "plus_times" and self.dtype in ("float32", "float64")

    @property
    def operations(self) -> int:
        """The number of operations that a rate counts. With a spec, it counts bytes."""
        return self.bytes or self.batch * self.m * self.n * (2 * self.k if self.is_product else 1)

    @property
    def unit(self) -> str:
        return "GB/s" if self.bytes else "GFLOP/s"

    @property
    def label(self) -> str:
        sizes = (self.m, self.n, self.k) if self.is_product else (self.m, self.n)
        extras = [
            f"{self.batch} of" if self.batch > 1 else "",
            self.shape or "×".join(map(str, sizes)),
            self.dtype,
            self.semiring if self.semiring != "plus_times" else "",
            "" if self.operation in ("matmul", "spec") else self.operation,
            f"order {self.orders}" if self.orders != "CC" else "",
            "with out=" if self.out else "",
        ]
        return " ".join(filter(None, extras))


@dataclass(frozen=True)
class Timing:
    """One contender on one problem. For OpenCL, `seconds` is kernel time alone."""

    kernel: str
    case: Case
    seconds: float | None = None  #: the median. None if it was left out
    low: float | None = None  #: the lower quartile
    high: float | None = None  #: the upper quartile
    transfer: float | None = None  #: the seconds to copy A and B to the device, and C back
    error: float | None = None  #: ‖result - exact‖ / ‖exact‖
    rounds: int = 0
    note: str = ""  #: why it was left out
    call: float | None = None  #: the seconds for a whole `matmul` of device arrays, with the wait
    call_low: float | None = None
    call_high: float | None = None
    threads: int = 0  #: how many threads it was allowed. It is 0 on a device
    busy: float = 0  #: how many of the needed cores other programs took
    one_thread: float | None = None  #: NumPy's median on one thread, where it was allowed more
    own_type: str = ""  #: the type of its operands, if that is not the case's type
    too_slow: bool = False  #: it was left out because one run would not fit the time budget

    @property
    def rate(self) -> float | None:
        """The speed in its case's unit: GFLOP/s or, with a spec, GB/s."""
        return self.case.operations / self.seconds / 1e9 if self.seconds else None

    @property
    def gflops(self) -> float | None:
        return None if self.case.bytes else self.rate

    @property
    def is_kernel_time(self) -> bool:
        """Whether a device's own clock timed it, which leaves out the cost of a call."""
        return self.kernel.startswith("cublas") or bool(self.transfer and self.kernel != "clblast")

    @property
    def has_collapsed(self) -> bool:
        """Whether its threads waited for each other so long that one alone was much faster."""
        return bool(self.seconds and self.one_thread and self.seconds > 1.5 * self.one_thread)

    @property
    def runs_on(self) -> str:
        if self.threads:
            return "1 thread" if self.threads == 1 else f"up to {self.threads} threads"
        return "device" if self.transfer or self.is_kernel_time else "CPU"

    def whole_call(self) -> Timing:
        """Return this timing with the time of a whole call in the place of the kernel time."""
        if not self.call:
            return self
        return replace(self, seconds=self.call, low=self.call_low, high=self.call_high)


@dataclass
class Results:
    timings: list[Timing]
    hardware: dict
    command: str = ""
    extras: dict = field(default_factory=dict)  #: figures that are not times
    recorded: bool = False  #: shipped with labkit, not measured here

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(timing.case for timing in self.timings))

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(timing.kernel for timing in self.timings))

    @property
    def caveat(self) -> str:
        """What a fair comparison of these figures has to say."""
        said = [self._about_tensor_cores(), self.own_caveats]
        if self.device_is_cpu and any(t.seconds and t.runs_on == "device" for t in self.timings):
            said.append(CPU_CAVEAT)
        if self.hardware.get("blas") == ACCELERATE and "numpy" in self.kernels:
            said.append(ACCELERATE_CAVEAT)
        if self.hardware.get("clock") == "host":
            said.append("The device's clock is wrong, so kernel times include their launch.")
        return " ".join(filter(None, said))

    @property
    def device_is_cpu(self) -> bool:
        """Whether the OpenCL device is the CPU. A driver gives such a device the CPU's name."""
        cpu, device = (str(self.hardware.get(key, "")) for key in ("cpu", "device"))
        return bool(cpu) and cpu.partition(",")[0] in device

    @property
    def own_caveats(self) -> str:
        """The caveats for learners' kernels that did not run as they would elsewhere."""
        caveats, labels = self.extras.get("caveats", {}), dict[str, list[str]]()
        for label in dict.fromkeys(t.kernel for t in self.timings if t.seconds):
            if label in caveats:
                labels.setdefault(caveats[label], []).append(label)
        return " ".join(f"{' and '.join(names)} {text}" for text, names in labels.items())

    def _about_tensor_cores(self) -> str:
        ours = [
            x.name for x in LADDER if x.tensor_cores and self.cases and self.find(x.name).seconds
        ]
        if not (ours and self.find("cublas").seconds and self.cases[-1].dtype == "float32"):
            return ""
        peers = [name for name in self.kernels if name.startswith("cublas")]
        timed = [t for t in map(self.find, (*ours, *peers)) if t.seconds]
        errors = ", ".join(f"{t.kernel} {t.error:.1e}" for t in timed)
        users = ", ".join(t.kernel for t in timed if t.kernel != "cublas")
        return (
            f"cuBLAS's float32 does not use tensor cores, and these do: {users}. "
            f"Relative errors at n = {self.cases[-1].n}: {errors}."
        )

    @property
    def busy(self) -> float:
        """The most cores that other programs took from a timing. Zero if too few to matter."""
        return max((t.busy for t in self.timings), default=0)

    @property
    def warning(self) -> str:
        """Why these figures should not be trusted, if there is a reason."""
        said = [busy_warning(self.busy)]
        for t in [t for t in self.timings if t.has_collapsed][-1:]:
            said.append(
                f"NumPy is no fair baseline at {t.case.label}: it took {duration(t.seconds)} on "
                f"{t.runs_on}, and {duration(t.one_thread)} on one. So no ratio to it is shown."
            )
        return " ".join(filter(None, said))

    def fair_ratio(self, timing: Timing) -> float | None:
        """Return how many times faster than NumPy a timing is, or None if that would be unfair."""
        numpy = self.find("numpy", timing.case)
        if self.busy or numpy.has_collapsed or not (numpy.seconds and timing.seconds):
            return None
        return numpy.seconds / timing.seconds

    def find(self, kernel: str, case: Case | None = None) -> Timing:
        """Return a contender's timing on `case`, by default the last, or else a blank timing."""
        case = case or self.cases[-1]
        matches = (t for t in self.timings if t.kernel == kernel and t.case == case)
        return next(matches, Timing(kernel, case, note="not run"))

    def ratio(self, kernel: str, to: str = "numpy", case: Case | None = None) -> float | None:
        """Return how many times faster `kernel` was than `to`."""
        ours, theirs = self.find(kernel, case).seconds, self.find(to, case).seconds
        return theirs / ours if ours and theirs else None

    def select(self, *kernels: str, **case: object) -> Results:
        """Keep only these kernels, and the cases with these values: select("cl.tiled", n=4096)."""
        kept = [
            timing
            for timing in self.timings
            if timing.kernel in (kernels or self.kernels)
            and all(getattr(timing.case, key) == value for key, value in case.items())
        ]
        return replace(self, timings=kept)

    def save(self, path: str | Path) -> None:
        stored = {"format": FORMAT, **asdict(self)}
        del stored["recorded"]
        for timing in stored["timings"]:
            del timing["case"]["spec"]
        timings = ",\n".join(f"  {json.dumps(timing)}" for timing in stored.pop("timings"))
        head = json.dumps(stored, indent=1).removesuffix("\n}")
        storage.write_atomically(Path(path), f'{head},\n "timings": [\n{timings}\n ]\n}}\n')

    def __repr__(self) -> str:
        facts = self.hardware
        lines = [f"{key}: {facts[key]}" for key in ("cpu", "blas", "device") if key in facts]
        width = max(map(len, ["kernel", *self.kernels]))
        for case in self.cases:
            lines += [
                "",
                f"{case.label}, {case.threads} {'threads' if case.threads > 1 else 'thread'}",
                f"{'kernel':{width}} {case.unit:>9}   × NumPy     median  spread   transfer"
                "     error  what is timed",
            ]
            for t in (t for t in self.timings if t.case == case):
                what = "kernel time" if t.is_kernel_time else f"call, {t.runs_on}"
                what += f", in {t.own_type}" if t.own_type else ""
                lines.append(f"{t.kernel:{width}} {self._row(t, what)}")
                if t.call:
                    lines.append(f"{'':{width}} {self._row(t.whole_call(), 'call, device')}")
        notes = (f"WARNING. {self.warning}" if self.warning else "", self.caveat)
        return "\n".join([*lines, "", *(textwrap.fill(x, 100) for x in notes if x)]).rstrip()

    def _row(self, t: Timing, what: str) -> str:
        if not t.seconds:
            return f"  left out: {t.note}"
        spread = f"{(t.high - t.low) / t.seconds:.0%}" if t.low and t.high else "-"
        return (
            f"{figure(t.rate):>9} {figure(self.fair_ratio(t)):>9} {duration(t.seconds):>10} "
            f"{spread:>7} {duration(t.transfer):>10} {t.error:9.1e}  {what}"
        )


Row = TypeVar("Row", Case, Timing)
_FIELDS = {kind: get_type_hints(kind) for kind in (Case, Timing)}


def load_results(path: str | Path) -> Results:
    try:
        stored = storage.read_versioned(Path(path), FORMAT)
        timings = [_timing(row) for row in stored["timings"]]
        results = Results(timings, stored["hardware"], stored["command"], stored["extras"])
        if not all(isinstance(x, dict) for x in (results.hardware, results.extras)):
            raise ValueError("`hardware` and `extras` must each hold names and values")
        if any(t.seconds and None in (t.low, t.high, t.error) for t in timings):
            raise ValueError("a timing lacks its quartiles or its error")
        return results
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a benchmark that labkit can read: {error}") from None


def _timing(row: dict) -> Timing:
    case = row["case"]
    if case.get("semiring") == "pixelwise":  # format 1 has no `operation`
        case = case | {"semiring": "", "operation": "pixelwise"}
    timing = _checked(Timing(**row | {"case": _checked(Case(**case))}))
    if "too_slow" not in row:  # an older file says this only in the note
        timing = replace(timing, too_slow=timing.note.startswith("too slow"))
    rung = RUNGS.get(name := timing.kernel.partition(" ")[0])
    if "threads" in row or timing.transfer or not (rung or name in ("numpy", "auto")):
        return timing
    # An older file does not say who used threads, so this is who was offered them.
    return replace(timing, threads=timing.case.threads if not rung or rung.threaded else 1)


def _checked(row: Row) -> Row:
    """Raise ValueError for a field of the wrong type, or a negative, infinite or NaN number."""
    for name, kind in _FIELDS[type(row)].items():
        value = getattr(row, name)
        is_number = isinstance(value, int | float)
        has_type = isinstance(value, kind) or (is_number and isinstance(0.0, kind))
        if not has_type or (is_number and not 0 <= value < math.inf):
            raise ValueError(f"{name} cannot be {value!r}")
    return row


def recording(name: str) -> Results:
    """Return a benchmark that ships with labkit, such as "h100" or "xeon"."""
    known = sorted(path.stem for path in RECORDINGS.glob("*.json"))
    if name not in known:
        raise ValueError(f"unknown recording {name!r}. There are: {', '.join(known)}")
    results = load_results(RECORDINGS / f"{name}.json")
    results.recorded = True
    return results


def describe_hardware(device: cl.Device | None = None) -> dict[str, object]:
    unit = hardware.vector_unit()
    facts: dict[str, object] = {
        "cpu": f"{hardware.cpu_name()}, {hardware.default_threads()} cores, {unit.name}",
        "blas": describe_blas(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {name: metadata.version(name) for name in ("numpy", "numba")},
    }
    if device is not None:
        facts["device"] = f"{name_of(device)} ({device.platform.name} {device.driver_version})"
        if proof.failure(proof.keeps_time, device):
            facts["clock"] = "host"
    return facts


def describe_blas() -> str:
    """Name NumPy's BLAS, and the set of kernels ("core") that it chose for this CPU."""
    built_with = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
    if built_with.lower() == "accelerate":  # which threadpoolctl cannot see
        return ACCELERATE
    found = [x for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"]
    if not found:
        return "not recognised"
    blas = min(found, key=lambda x: "scipy.libs" in x["filepath"])
    return f"{blas['internal_api']} {blas['version']}, core {blas.get('architecture', 'unknown')}"
