"""The three steps of "Adding a rung" are all that a new rung needs. They are done on a copy."""

import os
import re
import shutil
import sys

import pytest
from support import ROOT, python, usable

SECTION = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## Adding a rung")[2]
DOCUMENTED = [re.sub(r"(?m)^   ", "", x) for x in re.findall(r"(?s)```\w+\n(.*?) *```", SECTION)]
ON_THE_CPU = [
    """
import numpy as np

from labkit.cpu.kernels import Array, compiled

ZERO = np.float32(0)


@compiled
def backward(a: Array, b: Array, c: Array) -> None:
    for i, j in np.ndindex(c.shape):
        total = ZERO
        for k in range(len(b) - 1, -1, -1):
            total += a[i, k] * b[k, j]
        c[i, j] = total
""",
    'def backward(host, a, b, c):\n    host.run("backward", a, b, c)\n',
    '_rung("cpu.backward", "sums from the end", cpu.backward, "backward.py")(semirings=None),\n',
]
USE = """
import numpy as np
from support import assert_product, guarded_product, semiring_reference

import labkit as lk
from labkit import views

rng = np.random.default_rng(0)
a, b = rng.standard_normal((19, 5), "f4"), rng.standard_normal((5, 37), "f4")
assert_product(guarded_product(a, b, "f4", kernel=RUNG), a, b)
shortest = lk.matmul(a, b, kernel=RUNG, semiring="min_plus")
assert (shortest == semiring_reference("min_plus", a, b)).all()
assert lk.check(RUNG, sizes=[(5, 3, 4)]).ok and lk.trace(RUNG, 3, 4, 5).reads("A") == 60
assert "total +=" in views.source(RUNG).text
views.stepper(RUNG).save(f"{FOLDER}/stepper.html")
results = lk.benchmark(RUNG, 16, budget=1)
views.chart(results).savefig(f"{FOLDER}/chart.png")
print(results.find(RUNG).error < 1e-6, views.colour(RUNG) == views.colour(NEIGHBOUR))
"""


@pytest.mark.parametrize(
    "rung, file, steps",
    [
        ("cl.backward", "opencl/kernels/backward.cl", DOCUMENTED),
        ("cpu.backward", "cpu/kernels/backward.py", ON_THE_CPU),
    ],
    ids=["opencl", "cpu"],
)
def test_a_new_rung_works_everywhere(rung, file, steps, tmp_path):
    usable(rung)
    package, (source, launch, entry) = tmp_path / "labkit", steps
    shutil.copytree(ROOT / "labkit", package)

    (package / file).write_text(source, "utf-8")
    with open(package / file.partition("/")[0] / "rungs.py", "a", encoding="utf-8") as launches:
        launches.write(f"\n\n{launch}")
    ladder = (package / "ladder.py").read_text("utf-8")
    (package / "ladder.py").write_text(
        ladder.replace("LADDER = (\n", f"LADDER = (\n{entry}"), "utf-8"
    )

    neighbour = rung.replace("backward", "naive")
    code = f"RUNG, NEIGHBOUR, FOLDER = {rung!r}, {neighbour!r}, {str(tmp_path)!r}{USE}"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert python(code, PYTHONPATH=path, PYTHONSAFEPATH="1").split() == ["True", "True"]
    assert (tmp_path / "stepper.html").stat().st_size and (tmp_path / "chart.png").stat().st_size
