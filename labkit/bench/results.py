"""What a benchmark returns, and the JSON file that holds it."""

from __future__ import annotations

import json
import math
import platform
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, get_type_hints

import threadpoolctl

from labkit.core import hardware, storage
from labkit.ladder import LADDER
from labkit.opencl.discovery import name_of

if TYPE_CHECKING:
    import pyopencl as cl

FORMAT = 2
RECORDINGS = Path(__file__).parent / "recordings"


@dataclass(frozen=True)
class Case:
    """One problem."""

    m: int
    n: int
    k: int
    dtype: str = "float32"
    semiring: str = "plus_times"  #: empty where the operation is no product
    orders: str = "CC"  #: of A and of B
    batch: int = 1
    threads: int = 1
    group: str = ""  #: which table of a suite it belongs to
    out: bool = False  #: every call is given the same array to write to
    operation: str = "matmul"  #: or "pixelwise", the quantised multiply of two M × N arrays

    @property
    def is_product(self) -> bool:
        return self.operation == "matmul"

    @property
    def operations(self) -> int:
        return self.batch * self.m * self.n * (2 * self.k if self.is_product else 1)

    @property
    def label(self) -> str:
        sizes = (self.m, self.n, self.k) if self.is_product else (self.m, self.n)
        extras = [
            f"{self.batch} of" if self.batch > 1 else "",
            "×".join(map(str, sizes)),
            self.dtype,
            self.semiring if self.semiring != "plus_times" else "",
            "" if self.is_product else self.operation,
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
    transfer: float | None = None  #: to copy A and B to the device, and C back
    error: float | None = None  #: ‖result - exact‖ / ‖exact‖
    rounds: int = 0
    note: str = ""  #: why it was left out
    call: float | None = None  #: a whole `matmul` of device arrays, and the wait for its result

    @property
    def gflops(self) -> float | None:
        return self.case.operations / self.seconds / 1e9 if self.seconds else None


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
        """What a fair comparison of tensor cores with cuBLAS has to say, if there is one here."""
        ours = [rung.name for rung in LADDER if rung.tensor_cores and rung.name in self.kernels]
        timings = [self.find(name) for name in (*ours, "cublas", "cublas.tf32")] if ours else []
        if not (timings and timings[0].seconds and self.find("cublas").seconds):
            return ""
        errors = ", ".join(f"{t.kernel} {t.error:.1e}" for t in timings if t.seconds)
        return (
            f"{', '.join(ours)} and cublas.tf32 use tensor cores, and cuBLAS's float32 does not. "
            f"Relative errors at n = {self.cases[-1].n}: {errors}."
        )

    def find(self, kernel: str, case: Case | None = None) -> Timing:
        """A contender's timing on `case`, by default the last. Blank if it did not take part."""
        case = case or self.cases[-1]
        matches = (t for t in self.timings if t.kernel == kernel and t.case == case)
        return next(matches, Timing(kernel, case, note="not run"))

    def ratio(self, kernel: str, to: str = "numpy", case: Case | None = None) -> float | None:
        """How many times faster `kernel` was than `to`."""
        ours, theirs = self.find(kernel, case).seconds, self.find(to, case).seconds
        return theirs / ours if ours and theirs else None

    def select(self, *kernels: str, **case: object) -> Results:
        """Only these contenders, on the cases with these values: select("cl.tiled", n=4096)."""
        kept = [
            timing
            for timing in self.timings
            if timing.kernel in (kernels or self.kernels)
            and all(getattr(timing.case, key) == value for key, value in _upgraded(case).items())
        ]
        return Results(kept, self.hardware, self.command, self.extras, self.recorded)

    def save(self, path: str | Path) -> None:
        stored = {"format": FORMAT, **asdict(self)}
        del stored["recorded"]
        timings = ",\n".join(f"  {json.dumps(timing)}" for timing in stored.pop("timings"))
        head = json.dumps(stored, indent=1).removesuffix("\n}")
        storage.write_atomically(Path(path), f'{head},\n "timings": [\n{timings}\n ]\n}}\n')

    def __repr__(self) -> str:
        lines = [
            f"{key}: {self.hardware[key]}"
            for key in ("cpu", "blas", "device")
            if key in self.hardware
        ]
        width = max(map(len, ["kernel", *self.kernels]))
        calls = any(t.call for t in self.timings)
        for case in self.cases:
            lines += [
                "",
                f"{case.label}, {case.threads} thread{'s' * (case.threads > 1)}",
                f"{'kernel':{width}}   GFLOP/s   × NumPy     median  spread   transfer     error"
                + " whole call" * calls,
            ]
            lines += [f"{t.kernel:{width}} {self._row(t)}" for t in self.timings if t.case == case]
        return "\n".join([*lines, "", self.caveat]).rstrip()

    def _row(self, t: Timing) -> str:
        if not (t.seconds and t.low and t.high):
            return f"  left out: {t.note}"
        ratio = self.ratio(t.kernel, case=t.case)
        return (
            f"{figure(t.gflops):>9} {figure(ratio):>9} {duration(t.seconds):>10} "
            f"{(t.high - t.low) / t.seconds:7.0%} {duration(t.transfer):>10} {t.error:9.1e}"
            + (f" {duration(t.call):>10}" if t.call else "")
        )


Row = TypeVar("Row", Case, Timing)
_FIELDS = {kind: get_type_hints(kind) for kind in (Case, Timing)}


def load_results(path: str | Path) -> Results:
    try:
        stored = storage.read_versioned(Path(path), FORMAT)
        timings = [
            _checked(Timing(**row | {"case": _checked(Case(**_upgraded(row["case"])))}))
            for row in stored["timings"]
        ]
        results = Results(timings, stored["hardware"], stored["command"], stored["extras"])
        if not all(isinstance(x, dict) for x in (results.hardware, results.extras)):
            raise ValueError("`hardware` and `extras` must each hold names and values")
        if any(t.seconds and None in (t.low, t.high, t.error) for t in timings):
            raise ValueError("a timing lacks its quartiles or its error")
        return results
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a benchmark that labkit can read: {error}") from None


def _checked(row: Row) -> Row:
    """Each field has its type, and no number is negative, infinite or NaN."""
    for name, kind in _FIELDS[type(row)].items():
        value = getattr(row, name)
        is_number = isinstance(value, int | float)
        has_type = isinstance(value, kind) or (is_number and isinstance(0.0, kind))
        if not has_type or (is_number and not 0 <= value < math.inf):
            raise ValueError(f"{name} cannot be {value!r}")
    return row


def _upgraded(case: dict) -> dict:
    """Format 1 had no `operation`, and gave "pixelwise" as a semiring."""
    is_old = case.get("semiring") == "pixelwise"
    return case | {"semiring": "", "operation": "pixelwise"} if is_old else case


def recording(name: str) -> Results:
    """A benchmark that ships with labkit, such as "h100" or "xeon"."""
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
    return facts


def describe_blas() -> str:
    """NumPy's BLAS, which is loaded first, and the set of kernels ("core") that it picked."""
    found = [x for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"]
    if not found:
        return "not recognised"
    blas = min(found, key=lambda x: "scipy.libs" in x["filepath"])
    return f"{blas['internal_api']} {blas['version']}, core {blas.get('architecture', 'unknown')}"


def figure(value: float | None) -> str:
    """Three digits, and never an exponent."""
    if not value:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1e-3 else f"{value:.6f}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"
