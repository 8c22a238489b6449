"""The right kernels that mutants are made from: rungs, solutions, and those in `kernels/`."""

import ast
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import nbformat

import labkit as lk
from labkit.learner.functions import WHOLE_FILE

PACKAGE = Path(lk.__file__).parent
#: A fixed copy of some solutions, so that the study's kernels do not change with the lessons.
NOTEBOOKS = Path(__file__).with_name("solutions.zip")
MAKERS = {"OpenCL": lk.from_opencl, "CUDA": lk.from_cuda, "C": lk.from_c}


class Kernel(NamedTuple):
    name: str
    language: str  # Python, Numba or one of MAKERS
    text: str
    entry: str  # the Python function's name, or else its maker's keywords
    spec: str = '"plus_times"'  # as Python
    setup: str = ""  # Python that the spec needs

    def load(self, folder):
        """What lk.check takes. Lines count from the top of `text`."""
        if self.language in MAKERS:
            return MAKERS[self.language](self.text, **self.options())
        path = Path(folder) / f"kernel_{abs(hash(self.text))}.py"
        path.write_text(self.text, encoding="utf-8")
        names = {"__name__": WHOLE_FILE}
        exec(compile(self.text, str(path), "exec"), names)
        return names[self.entry]

    def options(self):
        return eval(f"dict({self.entry})")

    def specification(self):
        names = {}
        exec(f"import numpy as np, labkit as lk\n{self.setup}", names)
        return eval(self.spec, names)


def _cpu_file(name):
    """A built-in kernel's file, with the helpers that it imports written in."""
    folder = Path(__file__).parent if name == "packed" else PACKAGE / "cpu" / "kernels"
    text = (folder / f"{name}.py").read_text("utf-8")
    text = re.sub(r"from labkit.cpu.kernels.(\w+) import .*", lambda x: _cpu_file(x[1]), text)
    return re.sub(r"from labkit.cpu.kernels import .*", "", text)


def _cpu(name, call, **constants):
    text = _cpu_file(name)
    for constant, value in constants.items():
        text = re.sub(rf"^{constant} = \d+", f"{constant} = {value}", text, flags=re.MULTILINE)
    label = " ".join(
        [
            f"cpu.{name}",
            *re.findall(r"\b\d+\b|\b[ijk]{3}\b", call)[:1],
            *map(str, constants.values()),
        ]
    )
    for language, decorator in (("Python", "lambda f: f"), ("Numba", "numba.njit")):
        head = f"import numba, numpy as np\nArray = np.ndarray\ncompiled = inlined = {decorator}\n"
        entry = (
            "@numba.njit(parallel=True)"
            if "prange" in call and language == "Numba"
            else "@compiled"
        )
        yield Kernel(
            label,
            language,
            f"{head}{text}\n\n{entry}\ndef matmul(a, b, c):\n    {call}\n",
            "matmul",
        )


def _opencl(name, launch):
    text = (PACKAGE / "opencl" / "kernels" / f"{name}.cl").read_text("utf-8")
    label = " ".join([f"cl.{name}", *re.findall(r"[A-Z]+=(\d+)", launch)])
    return Kernel(label, "OpenCL", text, f'{launch}, T="float", ZERO="0.0f"')


def built_in():
    yield from _cpu("naive", "naive(a, b, c)")
    yield from _cpu("dot", "by_dot(a, b, c)")
    yield from _cpu("reordered", "kij(a, b, c)")
    yield from _cpu("threaded", "for w in numba.prange(4):\n        threaded(a, b, c, 4, w)")
    for tile in (4, 48, 128, 512):
        yield from _cpu("blocked", f"blocked(a, b, c, {tile})")
    for width in (4, 32):
        yield from _cpu("simd", "simd(a, b, c)", WIDTH=width)
    for depth in (8, 512):
        panels = f"np.empty(({2 * depth}, 6), np.float32), np.empty(({2 * depth}, 8), np.float32)"
        yield next(
            _cpu(
                "packed",
                f"depth = {depth}\n    blocks(a, b, c, {panels}, depth)",
                WIDTH=8,
                NARROW=0,
            )
        )._replace(name=f"cpu.packed {depth}")
    yield _opencl("naive", "local=(32, 2), grid=lambda m, n: (m, n)")
    yield _opencl("coalesced", "local=(16, 16)")
    for tile in (4, 16, 32):
        yield _opencl("tiled", f"local=({tile}, {tile}), TILE={tile}")
    for tile, each, depth in ((8, 2, 4), (64, 4, 16), (128, 8, 8), (8, 2, 512)):
        grid = f"grid=lambda m, n: (-(-n // {each}), -(-m // {each}))"
        launch = f"local=({tile // each},) * 2, {grid}, TILE={tile}, PER_ITEM={each}, DEPTH={depth}"
        yield _opencl("register", launch)


#: Their exercises limit the sizes or the inputs, so large ragged sizes are no test of them.
_LIMITED = ("two_by_three", "four_by_eight", "by_fours", "row_sums")


def solutions():
    for path in sorted(zipfile.Path(NOTEBOOKS, "solutions/").iterdir(), key=str):
        notebook = nbformat.reads(path.read_text("utf-8"), 4)
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        for number, cell in enumerate(cells):
            if "check" in cell.metadata.get("tags", ()):
                yield from _solution(
                    path.name[:2], cells[0].source, cells[number - 1].source, cell.source
                )


def _solution(lesson, imports, source, check):
    tree = ast.parse(check)
    call = next(
        x for x in ast.walk(tree) if isinstance(x, ast.Call) and ast.unparse(x.func) == "lk.check"
    )
    name, spec = [*map(ast.unparse, call.args), '"plus_times"'][:2]
    setup = "".join(x for x in map(ast.unparse, tree.body) if x.startswith(f"{spec} = "))
    if name in _LIMITED:
        return
    if source.startswith("%%opencl"):
        first, _, text = source.partition("\n")
        yield Kernel(f"{lesson} {name}", "OpenCL", text, first.split(" ", 2)[2], spec, setup)
        return
    kernel = Kernel(
        f"{lesson} {name}", "Python", f"{imports}\n{source}\n", name, spec, f"{source}\n{setup}"
    )
    yield kernel
    if name == "my_blocked":
        for tile in (100, 384):
            yield kernel._replace(
                name=f"{kernel.name} {tile}",
                text=kernel.text.replace("tile = 16", f"tile = {tile}"),
            )


def _own(name, launch=""):
    text = (Path(__file__).parent / "kernels" / name).read_text("utf-8")
    label = " ".join([name, *re.findall(r"[A-Z]+=(\d+)", launch)])
    return Kernel(label, "C" if name.endswith(".c") else "CUDA", text, launch)


def cuda_and_c():
    yield _own("naive.cu", "local=(32, 4)")
    for tile in (4, 16, 32):
        yield _own("tiled.cu", f"local=({tile}, {tile}), TILE={tile}")
    for tile, rows, depth in ((8, 2, 4), (32, 8, 8)):
        threads = tile * tile // rows
        grid = f"grid=lambda m, n: (-(-n // {tile}) * {threads}, -(-m // {tile}))"
        launch = f"local=({threads}, 1), {grid}, TILE={tile}, ROWS={rows}, DEPTH={depth}"
        yield _own("strips.cu", launch)
    yield _own("rows.c")
    for tile in (4, 48):
        yield _own("blocked.c", f"TILE={tile}")
    for depth, width in ((24, 4), (128, 16)):
        yield _own("panels.c", f"DEPTH={depth}, WIDTH={width}")


def originals():
    return [*built_in(), *solutions(), *cuda_and_c()]
