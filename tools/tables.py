"""Rewrite the tables of docs/performance.md from the recordings:

./run exec python tools/tables.py
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import labkit as lk
from labkit.bench.results import Case, Results
from labkit.bench.roofline import Roofline
from labkit.core.figures import duration, figure

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
RECORDINGS = {name: lk.recording(name) for name in ("epyc", "xeon", "pocl", "h100")}
EPYC, XEON, POCL, H100 = RECORDINGS.values()
CPUS = {"EPYC": EPYC, "Xeon": XEON}
#: Each CPU on one thread, and on all.
COLUMNS = {
    f"{name}, {threads} thread{'s' * (threads > 1)}": results.select(threads=threads)
    for name, results in CPUS.items()
    for threads in (1, max(case.threads for case in results.cases))
}
CALLS = replace(H100, timings=[timing.whole_call() for timing in H100.timings])
Measure = Callable[[Results], float]


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows]
    )


def times(value: float) -> str:
    return f"{figure(value)}×" if value else "not timed"


def ratio(results: Results, kernel: str = "auto", to: str = "numpy", **case: object) -> float:
    return results.select(**case).ratio(kernel, to) or 0


def to_blas(results: Results, case: Case) -> float:
    """Our speed, relative to the faster of OpenBLAS and MKL."""
    return min(results.ratio("auto", peer, case) or 0 for peer in ("numpy", "mkl"))


def rate(results: Results, kernel: str, **case: object) -> float:
    return results.select(**case).find(kernel).gflops or 0


def machines() -> str:
    rows = [
        [f"`{name}`", r.hardware.get("device") or r.hardware["cpu"], r.hardware["blas"]]
        + [f"`{r.command.split()[-1]}`"]
        for name, r in RECORDINGS.items()
    ]
    return table(["Recording", "Hardware", "NumPy's BLAS", "Suite"], rows)


def by_machine(title: str, rows: Iterable[tuple[str, Measure]]) -> str:
    cells = [[name, *(times(measure(r)) for r in COLUMNS.values())] for name, measure in rows]
    return table([title, *COLUMNS], cells)


def beside_blas() -> str:
    def over(group: str, summary: Callable[[list[float]], float]) -> Measure:
        return lambda r: summary([to_blas(r, case) for case in r.select(group=group).cases])

    groups = {
        "squares": "squares", "shapes": "DeepBench shapes", "small": "small sizes",
        "long": "a small C with a long K",
    }  # fmt: skip
    rows = []
    for group, name in groups.items():
        rows.append((f"{name}: mean", over(group, geometric_mean)))
        rows.append((f"{name}: worst", over(group, min)))
    return by_machine("Speed beside the faster of OpenBLAS and MKL", rows)


def other_work() -> str:
    def special(kernel: str = "auto", to: str = "numpy", **case: object) -> Measure:
        return lambda r: ratio(r, kernel, to, group="special", **case)

    def min_plus(r: Results) -> float:
        ours = r.select(group="special", n=1024)
        return rate(ours, "auto", semiring="min_plus") / rate(ours, "auto", semiring="plus_times")

    rows = [
        ("`cpu.int8`, n = 2048, beside our float32", special("cpu.int8", "auto", n=2048)),
        ("min-plus, n = 1024, beside our float32", min_plus),
        ("int32, n = 512, beside NumPy", special(dtype="int32")),
        ("10,000 of 4 × 4 float64, beside NumPy", special(batch=10_000)),
        ("one 4 × 4 call, beside NumPy", special(n=4, batch=1)),
        ("n = 96 with `out=`, beside NumPy", special(n=96)),
        ("quantised multiply, 16 million uint8, beside NumPy", special(operation="pixelwise")),
    ]
    return by_machine("Speed of other work", rows)


def all_threads() -> str:
    def slow_core(r: Results) -> str:
        kept, cores = r.extras["slow core"], max(case.threads for case in r.cases)
        share = (1 - kept["alone"]) / cores
        return f"{1 - kept['all']:.0%} (that core's own loss is {share:.0%} of the whole)"

    rows: dict[str, Callable[[Results], str]] = {
        "loss with one core slowed, n = 4096": slow_core,
        "`fixed_gemm`, n = 1024": lambda r: f"{figure(r.extras['fixed_gemm at 1024'])} Gop/s",
        "working memory, n = 8192": lambda r: f"{figure(r.extras['megabytes at 8192'])} MB",
    }
    cells = [[name, *map(cell, CPUS.values())] for name, cell in rows.items()]
    return table(["On all threads", *CPUS], cells)


def cpu_cases(*groups: str) -> str:
    def cases(r: Results) -> list[Case]:
        return [case for case in r.cases if case.group in groups]

    cells = [
        [f"{to_blas(r, c):.2f}× ({figure(r.find('auto', c).gflops)})" for c in cases(r)]
        for r in COLUMNS.values()
    ]
    labels = [case.label for case in cases(XEON.select(threads=1))]
    return table(["M×N×K", *COLUMNS], zip(labels, *cells, strict=True))


def overhead() -> str:
    columns = {
        f"{name}{', `out=`' * out}": results.select(group="overhead", out=out)
        for name, results in CPUS.items()
        for out in (False, True)
    }
    rows = [
        [f"`{x}`", *(figure(1e6 * (r.find(x).seconds or 0)) for r in columns.values())]
        for x in ("auto", "cpu.naive", "cpu.packed", "numpy")
    ]
    return table(["µs", *columns], rows)


def scaling() -> str:
    r = XEON.select(group="scaling")
    rows = [
        [c.threads, *(figure(r.find(x, c).gflops) for x in ("auto", "numpy", "mkl"))]
        for c in r.cases
    ]
    return table(["Threads", "labkit", "OpenBLAS", "MKL"], rows)


def beside_cublas(group: str, *kernels: str) -> str:
    """Return cuBLAS's time at each size, and each kernel's speed as a multiple of cuBLAS's."""
    calls = CALLS.select(group=group)
    rows = [
        [case.n, duration(calls.find("cublas", case).seconds)]
        + [times(calls.ratio(x, "cublas", case) or 0) for x in kernels]
        for case in calls.cases
    ]
    return table(["n", "cuBLAS", *(f"`{x}`" for x in kernels)], rows)


def errors() -> str:
    def cell(group: str, kernel: str, n: int) -> str:
        return f"{H100.select(group=group, n=n).find(kernel).error:.1e}"

    kernels = {
        "float16": ("cublas", "cl.wgmma"),
        "float32": ("cublas", "cl.pipelined", "cl.warpgroup", "cublas.tf32"),
    }
    sizes = (1024, 2048, 3001, 4096, 8192)
    rows = [
        [f"`{x}`, {group}", *(cell(group, x, n) for n in sizes)]
        for group, names in kernels.items()
        for x in names
    ]
    return table(["Relative error", *(f"n = {n}" for n in sizes)], rows)


def min_plus() -> str:
    rates = [figure(rate(r, "cl.pipelined", group="min_plus")) for r in (CALLS, H100)]
    return table(
        ["Min-plus, n = 4096, Gop/s", "Whole call", "Kernel time"], [["`cl.pipelined`", *rates]]
    )


def ladder(*columns: tuple[str, Results, int]) -> str:
    sides = {rung.name for rung in lk.kernels() if rung.side_path}
    rows = [
        [f"`{x}`" + " (side path)" * (x.split()[0] in sides)]
        + [figure(rate(r, x, group="ladder", n=n)) for _, r, n in columns]
        for x in columns[0][1].select(group="ladder").kernels
    ]
    return table(["GFLOP/s", *(f"{name}, n = {n}" for name, _, n in columns)], rows)


def roofs() -> str:
    found = {name: Roofline.stored_in(r) for name, r in RECORDINGS.items()}
    rows = [[f"`{x}`", *map(figure, (r.peak, r.memory, r.cache))] for x, r in found.items()]
    return table(["Recording", "float32 GFLOP/s", "Memory GB/s", "Nearest cache GB/s"], rows)


def page() -> str:
    """The page, with the table after each <!-- name --> brought up to date."""
    tables = {
        "machines": machines(), "beside-blas": beside_blas(), "other-work": other_work(),
        "all-threads": all_threads(), "scaling": scaling(), "overhead": overhead(),
        "cpu-cases": cpu_cases("squares", "shapes", "small", "long"),
        "float16": beside_cublas("float16", "auto", "cl.mma", "cl.wgmma"),
        "float32": beside_cublas("float32", "cl.pipelined", "cl.warpgroup", "cublas.tf32"),
        "errors": errors(), "min-plus": min_plus(), "roofs": roofs(),
        "cpu-ladder": ladder(*((name, r, n) for name, r in CPUS.items() for n in (64, 512, 2048))),
        "opencl-ladder": ladder(("H100", H100, 1024), ("H100", H100, 4096), ("PoCL", POCL, 512)),
    }  # fmt: skip
    pattern = r"(<!-- ([\w-]+) -->\n)\n*(?:\|.*\n)*\n*"
    return re.sub(
        pattern, lambda m: f"{m[1]}\n{tables[m[2]]}\n\n", PAGE.read_text(encoding="utf-8")
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
